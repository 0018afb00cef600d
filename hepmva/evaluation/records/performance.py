"""Records of a method's performance and of its overtraining test."""

from typing import Literal

from hepmva.evaluation.records.common import Estimate, Numbers
from hepmva.predictors.diagnostics import Record

type Verdict = Literal["fine", "scores differ", "performance lost", "not tested"]


class Roc(Record):
    """A few hundred exact points of a ROC curve, from the tightest cut to the loosest.

    The points are dense at low background efficiency. With negative weights, efficiencies may be non-monotonic and
    outside [0, 1]. A yield is the efficiency times the class's total in `Results`, or in the method's `region`.
    Each `<name>_error` is the
    uncertainty of `<name>`.
    """

    cut: Numbers
    """The threshold on the score at each point."""
    short_cut: Numbers
    """The shortest decimal that selects the same simulated test events as `cut`."""
    signal_efficiency: Numbers
    """The weighted fraction of the signal that passes."""
    signal_efficiency_error: Numbers
    background_efficiency: Numbers
    """The weighted fraction of the background that passes."""
    background_efficiency_error: Numbers
    signal_yield_error: Numbers
    background_yield_error: Numbers
    background_effective_events: Numbers
    """The effective number of passing background events. Do not quote a point below `min_background_events`."""


class OptimalPerformance(Record):
    """The AUC and ROC curve of the true likelihood ratio on the same test set: the Neyman-Pearson limit."""

    auc: float
    """The AUC of the true likelihood ratio."""
    auc_error: float
    """The uncertainty of `auc`."""
    roc: Roc
    """The ROC curve of the true likelihood ratio."""


class Benchmark(Record):
    """The signal efficiency at a standard background efficiency. None if too few background events pass."""

    background_efficiency: float
    """The background efficiency that defines the cut."""
    test: Estimate | None
    """The signal efficiency on the test set."""
    train: Estimate | None
    """The signal efficiency on the training set."""


class Difference(Record):
    """A metric minus that of a reference model, paired on the same events."""

    value: float
    """The signed difference."""
    error: float
    """The uncertainty of `value`, which accounts for the correlation of the two metrics."""
    significant: bool
    """Whether `value` is more than 2 standard deviations from 0."""


class Spread(Record):
    """The variation of the metric across folds. The values are None if fewer than two folds have a metric."""

    spread: float | None
    """The standard deviation of the per-fold metrics."""
    expected_spread: float | None
    """The standard deviation that their statistical uncertainties alone would give."""


class FoldSpread(Spread):
    """The variation of a classifier's AUC across folds."""

    auc: tuple[Estimate | None, ...]
    """The AUC, or mean AUC, of each fold."""

    @property
    def figures(self) -> tuple[Estimate | None, ...]:
        return self.auc


class RegressionFoldSpread(Spread):
    """The variation of a regression's RMSE across folds."""

    rmse: tuple[Estimate | None, ...]
    """The RMSE of each fold."""

    @property
    def figures(self) -> tuple[Estimate | None, ...]:
        return self.rmse


class LearningPoint(Record):
    """One point of a learning curve: the test performance after training on a subset of the rows."""

    train_rows: float
    """The number of training rows."""
    figure: Estimate
    """The metric: the AUC, mean AUC or RMSE."""
    difference: Difference
    """The metric minus that of the final model."""


class OvertrainingVerdict(Record):
    """The comparison of the training and test sets, using the samples that are in both, in equal proportions."""

    overtrained: bool
    """True for the verdicts "scores differ" and "performance lost"."""
    verdict: Verdict
    """"scores differ" if a test fails, and "performance lost" if the loss on unseen events rose above its minimum."""
    message: str
    """The verdict and its consequences, in complete sentences."""
    validation_loss_rise: float | None = None
    """The final model's validation loss divided by its minimum during training, minus 1."""


class Overtraining(OvertrainingVerdict):
    """The overtraining test of a classifier: Kolmogorov-Smirnov (KS) tests of training against test scores."""

    ks_signal_p: float | None
    """The KS p-value for the signal. None if there are too few events."""
    ks_background_p: float | None
    """The KS p-value for the background."""
    ks_signal_distance: float | None = None
    """The KS distance for the signal."""
    ks_background_distance: float | None = None
    """The KS distance for the background."""
    auc_gap: Estimate | None = None
    """Training AUC minus test AUC."""


class RegressionOvertraining(OvertrainingVerdict):
    """The overtraining test of a regression."""

    ks_p: float | None
    """The Kolmogorov-Smirnov p-value of training against test residuals. None if there are too few events."""
    ks_distance: float | None
    """The Kolmogorov-Smirnov distance of the residuals."""
    rmse_gap: Estimate | None
    """Test RMSE minus training RMSE."""
