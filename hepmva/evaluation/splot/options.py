"""The `splot` key of a sample, and the names that it defines for the sample's expressions."""

from typing import Literal, Self, override

from pydantic import Field, model_validator

from hepmva.data.variables import Text
from hepmva.utils.options import Options

SWEIGHT_NAMES = ("sweight_signal", "sweight_background")
MASS = "splot_variable"
"""The name of the fitted variable in generated expressions."""


class SplotOptions(Options):
    """A mass fit that provides `sweight_signal` and `sweight_background` to a sample's weights."""

    variable: Text = Field(description="The expression to fit, usually an invariant mass.")
    range: tuple[float, float] = Field(description="The fit range, as `[low, high]`. Rows outside it are not selected.")
    signal: Literal["gaussian", "double_gaussian", "crystal_ball"] = Field(
        "gaussian", description="The shape of the peak."
    )
    background: Literal["exponential", "polynomial"] = Field("exponential", description="The shape of the background.")
    degree: int = Field(2, ge=0, le=6, description="The degree of a `polynomial` background.")
    max_chi2: float = Field(
        3.0, gt=0, description="The run stops if the fit's chi-square per degree of freedom is significantly higher."
    )

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.range[0] >= self.range[1]:
            raise ValueError(f"'range' must be [low, high] with low < high, not {list(self.range)}.")
        if self.background != "polynomial" and self.degree != SplotOptions.model_fields["degree"].default:
            raise ValueError("'degree' applies only to 'background: polynomial'. Set that, or remove 'degree'.")
        return self

    @property
    def range_cut(self) -> str:
        """The expression that is true inside the fit range."""
        name = self.variable if self.variable.isidentifier() else MASS
        return f"{name} >= {self.range[0]!r} && {name} <= {self.range[1]!r}"

    def get_sweight_expressions(self) -> tuple[str, str]:
        """Return placeholders for the sWeights, which let expressions be checked before the fit.

        Like real sWeights, they sum to 1 and are not proportional to each other.
        """
        low, high = self.range
        signal = f"0.25 + 0.5 * ({MASS} - {low!r}) / {high - low!r}"
        return signal, f"1 - ({signal})"

    def build_definitions(self) -> dict[str, str]:
        """Return the expressions of the fitted variable and of both sWeights, by name."""
        sweights = (f"({self.range_cut}) ? ({text}) : 0" for text in self.get_sweight_expressions())
        return {MASS: self.variable, **dict(zip(SWEIGHT_NAMES, sweights, strict=True))}


class FittedSplotOptions(SplotOptions):
    """The options of a finished fit, whose definitions are the real sWeights."""

    expressions: tuple[str, str]

    @override
    def get_sweight_expressions(self) -> tuple[str, str]:
        return self.expressions
