"""The records of one method, for each task."""

from hepmva.evaluation.records.categories import CategoryCoverage, CategoryResult
from hepmva.evaluation.records.common import Binning, Estimate, HistogramRecord, Numbers
from hepmva.evaluation.records.cuts import CutScan, WorkingPoint
from hepmva.evaluation.records.distributions import (
    Calibration,
    DataComparison,
    Histogram2D,
    Profile,
    RankedVariable,
    ScoreDistributions,
    Sculpting,
)
from hepmva.evaluation.records.performance import (
    Benchmark,
    Difference,
    FoldSpread,
    LearningPoint,
    Overtraining,
    OvertrainingVerdict,
    RegressionFoldSpread,
    RegressionOvertraining,
    Roc,
)
from hepmva.evaluation.records.sensitivity import Sensitivity
from hepmva.evaluation.records.signal_region import RegionYields
from hepmva.evaluation.records.templates import ScoreBins
from hepmva.evaluation.records.uniformity import Uniformity
from hepmva.evaluation.records.varied_training import VariedTraining
from hepmva.predictors.diagnostics import Diagnostics, Record


class MethodBase(Record):
    """The results of a method that all tasks have. Its metric is the AUC, the mean AUC or the RMSE."""

    type: str
    """The method type, such as "bdt"."""
    pretrained: bool
    """Whether the model was trained outside this run."""
    fit_seconds: float
    """The time spent on training."""
    score_seconds: float
    """The time spent on scoring."""
    ranking_value: Estimate | None = None
    """The value of the quantity that the results' `ranked_by` names."""
    ranking_difference: Difference | None = None
    """`ranking_value` minus that of the best method. None for the best method, or if either value is None."""
    folds: FoldSpread | RegressionFoldSpread | None
    """The metric in each fold. None without k-fold cross-validation."""
    overtraining: OvertrainingVerdict
    """The result of the overtraining test."""
    importance: tuple[RankedVariable, ...]
    """Permutation importance: the degradation of the metric when a variable is shuffled, largest first."""
    without: tuple[RankedVariable, ...]
    """The degradation of the metric after retraining without each variable. Empty unless requested."""
    learning_curve: tuple[LearningPoint, ...]
    """The metric for smaller training sets. Empty unless requested."""
    diagnostics: Diagnostics
    """The training diagnostics, of the first fold if there are folds. Fitted densities are in variable order."""
    categories: dict[str, CategoryResult] = {}  # noqa: RUF012
    """The results in each category. Empty without `categories`."""
    category_coverage: CategoryCoverage | None = None
    """The numbers of rows in no category and in several. None without `categories`."""
    varied_training: VariedTraining | None = None
    """The comparison with the same method trained on nominal events. None without `train_on_systematics`."""


class AucResult(Record):
    """The area under the ROC curve. Each `<name>_error` is the uncertainty of `<name>`."""

    auc: float
    """The AUC on the test set."""
    auc_error: float
    auc_train: float | None
    """The AUC on the training set. None if there is no training set to compare with."""
    auc_train_error: float | None
    auc_difference: Difference | None = None
    """The test AUC minus that of the first method in `ranking`. None for that method."""

    @property
    def figure(self) -> Estimate | None:
        return Estimate(value=self.auc, error=self.auc_error)


class ScoreResult(AucResult):
    """The performance of one score for signal against background, or for one class against the rest."""

    separation: Estimate
    """The separation of the two score distributions, from 0 to 1."""
    benchmarks: tuple[Benchmark, ...]
    """The signal efficiencies at 1%, 10% and 30% background efficiency."""
    overtraining: Overtraining
    """The result of the overtraining test."""
    working_points: tuple[WorkingPoint, ...]
    """One entry for each request, in the same order for every method."""
    roc: Roc
    """The ROC curve on the test set."""


class MethodResult(ScoreResult, MethodBase):
    """The results of one method in a binary classification."""

    overtraining: Overtraining
    scores: ScoreDistributions
    """The score distributions of the test and training sets."""
    scan: CutScan
    """The efficiencies, purity and significance as a function of the cut."""
    calibration: Calibration | None
    """The calibration curve. None if the score need not be a probability: a pretrained method's, or a quantile."""
    score_bins: ScoreBins
    """The templates for a binned fit."""
    sensitivity: Sensitivity | None = None
    """The expected results of that fit. None without `systematics` or a binning in `templates`."""
    sculpting: tuple[Sculpting, ...]
    """One entry for each working point and spectator."""
    data: DataComparison | None
    """The comparison of the score with data. None without data samples."""
    region: RegionYields | None = None
    """The yields to which the efficiencies refer. None without `signal_region` and `best_candidate`."""
    uniformity: Uniformity | None = None
    """The dependence of the efficiency on the spectators. None unless a method of the run has `uniform_in`."""


class ClassResult(ScoreResult):
    """The one-vs-rest results of one class's score, with that class as the signal."""

    score_edges: Numbers
    """The bin edges of the shapes."""
    test_shapes: dict[str, HistogramRecord]
    """The shape of the score in the test set, by true class."""
    train_shapes: dict[str, HistogramRecord]
    """The same in the training set. Empty if there are no training events to compare with."""


class MulticlassMethod(AucResult, MethodBase):
    """The results of one method in a multiclass classification. Its AUCs are unweighted means over the classes."""

    classes: dict[str, ClassResult]
    """The one-vs-rest results, by class name."""
    confusion_matrix: dict[str, dict[str, Estimate]]
    """The fraction of each true class (outer key) in which each class (inner key) has the highest score."""
    confusion_yields: dict[str, dict[str, Estimate]]
    """The confusion matrix in yields instead of fractions."""
    balanced_accuracy: float
    """The mean of the diagonal of `confusion_matrix`."""
    balanced_accuracy_error: float
    """The uncertainty of `balanced_accuracy`."""
    score_bins: ScoreBins | None = None
    """The templates for a binned fit, with a channel for each class. None unless the config requests a fit."""
    sensitivity: Sensitivity | None = None
    """The expected results of that fit. None without `systematics` or a binning in `templates`."""


class Residuals(Record):
    """The shapes of the residual (prediction minus target), which the overtraining test compares."""

    binning: Binning
    """The bins of both shapes."""
    test: HistogramRecord
    """The shape in the test set."""
    train: HistogramRecord | None
    """The shape in the training set. None if there are no training events to compare with."""


class RegressionMethod(MethodBase):
    """The results of one method in a regression. A residual is the prediction minus the target.

    Each `<name>_error` is the uncertainty of `<name>`. `rmse` and `resolution` are None if negative weights make
    their square negative.
    """

    rmse: float | None
    """The root mean squared residual on the test set."""
    rmse_error: float | None
    rmse_train: float | None
    """The same on the training set."""
    rmse_train_error: float | None
    mae: float
    """The mean absolute residual."""
    mae_error: float
    bias: float
    """The mean residual."""
    bias_error: float
    resolution: float | None
    """The standard deviation of the residuals."""
    resolution_error: float | None
    r2: float | None
    """1 - RMSE^2 / (the target's variance). None if that variance is not positive."""
    r2_error: float | None
    overtraining: RegressionOvertraining
    residuals: Residuals
    """The residual distributions of the test and training sets."""
    by_target: Profile
    """The profile of the residual in bins of the target: its mean is the bias, and its deviation the resolution."""
    by_prediction: Profile
    """The same in bins of the prediction."""
    response: Histogram2D
    """The histogram of the prediction against the target."""

    @property
    def figure(self) -> Estimate | None:
        return None if self.rmse is None else Estimate(value=self.rmse, error=self.rmse_error or 0.0)
