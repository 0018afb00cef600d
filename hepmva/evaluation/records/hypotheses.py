"""The records of a scan over signal hypotheses."""

from hepmva.evaluation.records.common import WeightSummary
from hepmva.evaluation.records.cuts import WorkingPoint
from hepmva.evaluation.records.performance import Verdict
from hepmva.evaluation.records.sensitivity import Sensitivity
from hepmva.evaluation.records.templates import ScoreBins
from hepmva.predictors.diagnostics import Record


class HypothesisMethod(Record):
    """The performance of one method for one hypothesis. Fields are as in `MethodResult`."""

    auc: float
    auc_error: float
    working_points: tuple[WorkingPoint, ...]
    score_bins: ScoreBins
    sensitivity: Sensitivity | None = None
    overtraining: Verdict
    """The verdict of the overtraining test."""


class HypothesisResult(Record):
    """The results for the signal samples of one hypothesis, against the full background."""

    hypothesis: dict[str, float]
    """The value of each parameter."""
    samples: tuple[str, ...]
    """The signal samples that are summed."""
    is_trained: bool
    """Whether any of them has training events."""
    signal: WeightSummary
    """Their yield before any cut on a score."""
    methods: dict[str, HypothesisMethod]
    """The performance of each method, by name."""
