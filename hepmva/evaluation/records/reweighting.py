"""The records of a sample's reweighting."""

from hepmva.evaluation.records.common import Binning, Estimate, HistogramRecord
from hepmva.predictors.diagnostics import Record


class Closure(Record):
    """The normalised distributions of one variable in the target, and in the original before and after reweighting."""

    label: str
    """The axis label."""
    is_matched: bool
    """Whether the reweighter uses the variable. The others are inputs of the methods."""
    binning: Binning
    """The bins of the histograms."""
    target: HistogramRecord
    """The target's distribution."""
    before: HistogramRecord
    """The original's distribution with its own weights."""
    after: HistogramRecord
    """The original's distribution with the new weights."""
    distance_before: float
    """The largest difference between the cumulative distributions of `before` and `target`."""
    distance_after: float
    """The same for `after`."""


class Reweighting(Record):
    """The result of matching one sample to a target."""

    target: str
    """The name of the target sample."""
    training_only: bool
    """Whether yields and efficiencies keep the original weights."""
    model: str
    """The path of the reweighter's model file, relative to the results directory."""
    effective_events_before: float
    """The effective event count with the original weights."""
    effective_events_after: float
    """The effective event count with the new weights."""
    max_factor: float
    """The largest weight factor. Their weighted mean is 1."""
    truncated_fraction: float
    """The fraction of the new yield in events whose factor was truncated."""
    auc_before: Estimate | None
    """The test AUC of a `bdt` that separates the original from the target. None with too few events."""
    auc_after: Estimate | None
    """The same with the new weights, for which 0.5 means that the samples match."""
    closure: dict[str, Closure]
    """The distributions, by variable name."""
