"""Records of the yields in the signal region."""

from hepmva.evaluation.records.common import Estimate, WeightSummary
from hepmva.predictors.diagnostics import Record


class SlopeCheck(Record):
    """The fit of a sideband's slope, repeated on the test events that pass a working point."""

    sample: str
    """The name of the sideband."""
    working_point: int
    """The index of the working point."""
    yield_ratio: Estimate | None
    """The extrapolated yield with the slope after the cut, over that with the slope before it. None if a fit fails."""
    biased: bool | None
    """Whether the slopes of passing and failing events differ by 3 standard deviations, and `yield_ratio` by 5%."""


class RegionYields(Record):
    """One method's yields before any cut on its score: in the signal region, and of the best candidates."""

    signal: WeightSummary
    """The signal yield."""
    background: WeightSummary
    """The background yield. Its uncertainty includes that of any extrapolation."""
    samples: dict[str, WeightSummary]
    """The yield of each sample of these two classes, by name."""
    slope_checks: tuple[SlopeCheck, ...]
    """One entry for each extrapolated sideband and working point."""
