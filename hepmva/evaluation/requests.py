"""Options that request working points and the binning of fit templates."""

import re
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, FiniteFloat, field_validator, model_validator

from hepmva.utils.options import Options, UnitFraction

type FigureOfMeritName = Literal["asimov", "s_over_sqrt_b", "s_over_sqrt_s_plus_b", "punzi", "efficiency_times_purity"]

MIN_BACKGROUND_EVENTS = 10.0

_FIGURE_OF_MERIT_LABELS: dict[FigureOfMeritName, str] = {
    "asimov": "Asimov significance",
    "s_over_sqrt_b": "S/sqrt(B)",
    "s_over_sqrt_s_plus_b": "S/sqrt(S+B)",
    "punzi": "Punzi figure",
    "efficiency_times_purity": "efficiency times purity",
}

_SYMBOLS = {"over": "/", "plus": "+", "times": "*", "x": "*", "√": "sqrt", "efficiency": "eff"}
_KINDS = ("signal_efficiency", "background_efficiency", "background_rejection", "rejection_factor", "best", "cut")


def _normalise_formula(spelling: str) -> str:
    """Return the canonical form of the `spelling` of a figure of merit.

    >>> _normalise_formula("S / √(S + B)"), _normalise_formula("s_over_sqrt_s_plus_b")
    ('s/sqrts+b', 's/sqrts+b')
    """
    formula = re.sub(r"[\s_(){}-]|significance|figure", "", spelling.lower())
    for word, symbol in _SYMBOLS.items():
        formula = formula.replace(word, symbol)
    return formula


class WorkingPointRequest(Options):
    """A fixed cut, a target for the cut, or a figure of merit to maximise."""

    signal_efficiency: UnitFraction | None = Field(
        None, gt=0, le=1, description="The minimum fraction of the signal that passes the cut."
    )
    background_efficiency: UnitFraction | None = Field(
        None, gt=0, le=1, description="The maximum fraction of the background that passes the cut."
    )
    background_rejection: UnitFraction | None = Field(
        None, ge=0, lt=1, description="The minimum fraction of the background that fails the cut."
    )
    rejection_factor: float | None = Field(None, ge=1, description="The minimum value of 1 / background efficiency.")
    best: FigureOfMeritName | None = Field(None, description="The figure of merit to maximise.")
    cut: float | None = Field(None, description="A fixed cut: events pass if their score is at least this value.")
    background_systematic: UnitFraction = Field(
        0.0, ge=0, le=1, description="The relative uncertainty of the background yield in significances."
    )
    min_background_events: float | None = Field(
        None,
        ge=1,
        description=(
            "The minimum number of effective background test events that pass the cut: by default 20 for `best`, "
            "and 3 for a background target or for a significance at a signal target."
        ),
    )
    sigma: float = Field(3.0, gt=0, le=100, description="The target significance of the Punzi figure of merit.")

    @field_validator("best", mode="before")
    @classmethod
    def _read_formula(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        return next(
            (name for name in _FIGURE_OF_MERIT_LABELS if _normalise_formula(name) == _normalise_formula(value)), value
        )

    @model_validator(mode="after")
    def _check_one_target(self) -> Self:
        kinds = [kind for kind in _KINDS if getattr(self, kind) is not None]
        if not kinds:
            raise ValueError(f"a working point needs one of {', '.join(_KINDS)}")
        if len(kinds) > 1:
            raise ValueError(f"{' and '.join(kinds)} cannot be combined in one working point; list them separately")
        return self

    @property
    def kind(self) -> str:
        return next(kind for kind in _KINDS if getattr(self, kind) is not None)

    @property
    def target(self) -> float | str:
        target: float | str = getattr(self, self.kind)
        return target

    @property
    def target_efficiency(self) -> float:
        """The target efficiency of the signal or the background. Undefined for `best` and `cut`."""
        if self.rejection_factor is not None:
            return 1 / self.rejection_factor
        return float(self.target) if self.background_rejection is None else 1 - self.background_rejection

    @property
    def required_background_events(self) -> float:
        """`min_background_events`, or its default for this kind."""
        return self.min_background_events or (2 * MIN_BACKGROUND_EVENTS if self.best else 3.0)

    @property
    def label(self) -> str:
        """The request as text.

        >>> WorkingPointRequest(background_rejection="99.9%").label
        '99.9% background rejection'
        """
        if self.best:
            label = f"best {_FIGURE_OF_MERIT_LABELS[self.best]}"
        elif self.cut is not None:
            label = f"cut at {self.cut:.15g}"
        elif self.rejection_factor:
            label = f"rejection factor {self.rejection_factor:.10g}"
        else:
            label = f"{100 * float(self.target):.10g}% {self.kind.replace('_', ' ')}"
        if self.best == "punzi" and self.sigma != type(self).model_fields["sigma"].default:
            label += f" at {self.sigma:.10g} sigma"
        if self.min_background_events:
            label += f" with at least {self.min_background_events:.10g} background events"
        return label


def _check_edges(edges: tuple[float, ...]) -> tuple[float, ...]:
    if len(edges) < 2 or any(low >= high for low, high in pairwise(edges)):
        raise ValueError(f"expected two or more bin edges in increasing order, not {list(edges)}")
    return edges


_Edges = Annotated[tuple[FiniteFloat, ...], AfterValidator(_check_edges)]


class TemplateRequest(Options):
    """How to bin a score for a fit."""

    bins: int = Field(10, ge=1, le=200, description="The maximum number of bins.")
    min_background_events: float = Field(
        MIN_BACKGROUND_EVENTS, ge=1, description="The minimum number of effective background test events in each bin."
    )
    min_background_yield: float = Field(0.0, ge=0, description="The minimum background yield in each bin.")
    binning: Literal["equal_signal", "optimal"] | None = Field(
        None,
        description="How the edges on the score are chosen: for equal signal yields (the default), or for the highest "
        "expected significance.",
    )
    edges: _Edges | None = Field(
        None, description="Fixed edges on the score, of bins or of channels. Scores beyond them are excluded."
    )
    channels: int | None = Field(
        None, ge=1, le=20, description="The maximum number of score ranges in which `observable` is binned. Default: 1."
    )
    observable: dict[str, _Edges] | None = Field(
        None, description="A spectator or variable with its bin edges, which is binned instead of the score."
    )
    signal: str | None = Field(
        None, description="The signal class of a multiclass fit. Default: the class `signal`, or else the first."
    )

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        has_bins = self.bins != type(self).model_fields["bins"].default
        if self.observable is not None and len(self.observable) != 1:
            raise ValueError("'observable' needs one name with its bin edges, such as {mass: [110, 120, 130]}")
        if self.channels and not self.observable:
            raise ValueError("'channels' needs an 'observable' to bin in each. To bin only the score, use 'bins'")
        if self.edges and (self.binning or self.channels or has_bins):
            raise ValueError("'edges' fixes the bins, so it cannot be combined with 'binning', 'bins' or 'channels'")
        if self.observable and has_bins:
            raise ValueError("'bins' has no effect with an 'observable'. Set the number of 'channels' instead")
        return self

    @property
    def requests_fit(self) -> bool:
        """Whether any of `binning`, `edges`, `observable` and `signal` is set."""
        return any((self.binning, self.edges, self.observable, self.signal))

    @property
    def max_score_bins(self) -> int:
        """The maximum number of score ranges, which are channels if there is an observable."""
        return (self.channels or 1) if self.observable else self.bins
