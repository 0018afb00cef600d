"""The records of a method that has one model for each category."""

from hepmva.evaluation.records.common import Estimate, HistogramRecord, Numbers, WeightSummary
from hepmva.evaluation.records.cuts import WorkingPoint
from hepmva.evaluation.records.performance import Roc
from hepmva.predictors.diagnostics import Record


class CategoryScore(Record):
    """The performance of a binary classifier on the test events of one category."""

    auc: float
    """The AUC within the category."""
    auc_error: float
    """The uncertainty of `auc`."""
    separation: Estimate
    """The separation of the two score distributions, from 0 to 1."""
    working_points: tuple[WorkingPoint, ...]
    """Each request, solved for this category alone. Efficiencies are relative to the category."""
    at_overall_cuts: tuple[WorkingPoint, ...]
    """The category's efficiencies and yields at the cut of each overall working point that has one."""
    roc: Roc
    """The ROC curve within the category."""
    score_edges: Numbers
    """The bin edges of `shapes`."""
    shapes: dict[str, HistogramRecord]
    """The shape of the score, by class."""


class CategoryResult(Record):
    """The results of a method in one category."""

    cut: str
    """The expression that defines the category."""
    yields: dict[str, WeightSummary]
    """The yield of each class in the category, estimated from the test set."""
    figure: Estimate | None
    """The AUC, mean AUC or RMSE. None if the test weights of a class have no positive sum."""
    score: CategoryScore | None = None
    """None if `figure` is None, and for multiclass and regression."""


class CategoryCoverage(Record):
    """The numbers of selected rows that are not in exactly one category. Blinded data is not counted."""

    rows: int
    """The number of selected rows."""
    in_none: int
    """The number of rows in no category."""
    in_several: int
    """The number of rows in several categories, which are assigned to the first."""
