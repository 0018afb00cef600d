"""The samples' weights and the systematic variations of a model's config, which `apply` can write."""

from typing import Literal

from hepmva.data.variables import Variable
from hepmva.predictors.diagnostics import Record


class SampleSpec(Record):
    """The selection and the physical weight of one sample."""

    cut: str | None = None
    weight: str = "1"
    factor: float = 1.0
    """The normalisation that multiplies `weight`."""
    uses_tree_weight: bool = True
    """Whether the factor of `TTree::SetWeight` multiplies it too."""
    unsupported_key: str | None = None
    """The sample's config key, if any, due to which its weight is not an expression times `factor`."""


class VariationSpec(Record):
    """One direction of a source of systematic uncertainty."""

    source: str
    direction: Literal["up", "down"]
    samples: tuple[str, ...]
    """The samples that it affects."""
    factor: float = 1.0
    """The factor on the weights, for a normalisation."""
    weight: str | None = None
    """The expression that replaces the sample's `weight`."""
    is_mirrored: bool = False
    """Whether `weight` is that of the other direction, to be reflected about the nominal weight."""
    shifts: dict[str, str] = {}  # noqa: RUF012
    """The expression that replaces each name."""
    is_alternative: bool = False
    """Whether its events come from other trees or files."""

    @property
    def suffix(self) -> str:
        """The text that its branch names end in."""
        return f"_{self.source}_{self.direction}"


class AnalysisSpec(Record):
    """The parts of a config that do not define the model's inputs."""

    cut: str | None = None
    spectators: tuple[Variable, ...] = ()
    samples: dict[str, SampleSpec] = {}  # noqa: RUF012
    variations: tuple[VariationSpec, ...] = ()
