"""Records of the distributions of scores, variables and spectators.

A shape is a `HistogramRecord` normalised to a sum of 1. It is None if it has no entries.
"""

from hepmva.evaluation.records.common import Binning, Estimate, HistogramRecord, Numbers, OptionalNumbers
from hepmva.predictors.diagnostics import Record


class ScoreDistributions(Record):
    """The score shapes of each class in the test and training sets, which the overtraining test compares."""

    edges: Numbers
    """The bin edges of all four shapes."""
    signal_test: HistogramRecord
    """The signal shape in the test set."""
    background_test: HistogramRecord
    """The background shape in the test set."""
    signal_train: HistogramRecord | None
    """The signal shape in the training set. None if there are no training events to compare with."""
    background_train: HistogramRecord | None
    """The background shape in the training set, or None."""


class Calibration(Record):
    """The calibration curve, in bins of the score, with both classes normalised to equal weight."""

    mean_score: Numbers
    """The weighted mean score in each bin."""
    signal_share: Numbers
    """The signal fraction in each bin."""
    signal_share_error: Numbers
    """The uncertainty of the signal fraction."""


class DataComparison(Record):
    """Histograms of data and simulation, both restricted to the unblinded region."""

    binning: Binning
    """Bins that cover both data and simulation, and so differ from the variable's own."""
    data: HistogramRecord
    """The observed yield in each bin."""
    samples: dict[str, HistogramRecord]
    """The yields of each simulated sample, including signal."""
    background: HistogramRecord
    """The sum of the background samples."""
    ratio: Estimate | None
    """The total data yield divided by the total background yield."""
    chi2: float | None
    """The chi-square between the shapes of data and background, with sparse bins merged."""
    degrees_of_freedom: int
    """The number of merged bins minus 1, or 0 if there is no test."""
    p_value: float | None
    """The p-value of `chi2`, with statistical uncertainties only."""


class VariableSummary(Record):
    """The distribution of one input variable or spectator in the test set of a binary classification."""

    binning: Binning | None
    """The bins of the shapes. None if the value is always missing."""
    signal: HistogramRecord | None
    """The signal shape, without missing values."""
    background: HistogramRecord | None
    """The background shape, without missing values."""
    signal_missing: float
    """The weighted fraction of the signal in which the value is missing."""
    background_missing: float
    """The weighted fraction of the background in which the value is missing."""
    separation: Estimate
    """The separation, from 0 for equal shapes to 1 for disjoint ones. Missing values form an extra bin."""
    data: DataComparison | None = None
    """The comparison with data. None without data samples."""

    @property
    def shapes(self) -> dict[str, HistogramRecord | None]:
        return {"signal": self.signal, "background": self.background}

    @property
    def missing(self) -> dict[str, float]:
        return {"signal": self.signal_missing, "background": self.background_missing}


class Distribution(Record):
    """The distribution of one quantity in each class. A regression has the single class "all"."""

    binning: Binning | None
    """The bins of the shapes. None if the value is always missing."""
    shapes: dict[str, HistogramRecord | None]
    """The shape without missing values, by class name."""
    missing: dict[str, float]
    """The weighted fraction in which the value is missing, by class name."""


class ClassVariable(Distribution):
    """The distribution of one input variable or spectator in a multiclass classification."""

    separations: dict[str, Estimate]
    """The one-vs-rest separation, by class name."""


class Profile(Record):
    """The mean and standard deviation of y in bins of x, with their uncertainties. None in sparse bins."""

    position: OptionalNumbers
    """The mean of x in each bin."""
    mean: OptionalNumbers
    """The mean of y in each bin."""
    mean_error: OptionalNumbers
    """The uncertainty of `mean`."""
    deviation: OptionalNumbers
    """The standard deviation of y in each bin."""
    deviation_error: OptionalNumbers
    """The uncertainty of `deviation`."""


class RegressionVariable(Distribution):
    """The distribution of one input variable or spectator in a regression."""

    target: Profile | None
    """The profile of the target in the bins of `binning`."""
    explained: Estimate | None
    """The fraction of the target's variance that this variable alone explains. None for a constant target."""


class Histogram2D(Record):
    """A histogram of the prediction against the target. Events outside its range are not shown."""

    edges: Numbers
    """The bin edges of both axes."""
    shares: tuple[Numbers, ...]
    """The fraction of the total weight in each cell, indexed by target bin and then by prediction bin."""


class Spectator(VariableSummary):
    """The distribution of a spectator before cuts. Its shapes after cuts are in each method's `sculpting`."""


class Sculpting(Record):
    """The effect of one working point on the background shape of one spectator."""

    spectator: str
    """The name of the spectator."""
    working_point: int
    """An index into the method's `working_points`. Points without a cut have no record."""
    after: HistogramRecord
    """The shape after the cut, in the spectator's binning. The shape before is the spectator's `background`."""
    distance: Estimate
    """The binned Kolmogorov-Smirnov distance between the shapes before and after the cut, from 0 to 1."""
    p_value: float | None
    """The p-value for a cut that is independent of the spectator. None if too few events pass or fail."""
    sculpted: bool | None
    """Whether `p_value` < 0.01 and `distance` > 0.05. None if there is no `p_value`."""
    sweights: bool = False
    """Whether the weights are sWeights of this spectator. If so, all fields exclude the subtracted signal's effect."""


class Correlations(Record):
    """Weighted Pearson correlations of the input variables, each from the rows that have both values."""

    variables: tuple[str, ...]
    """The variable names, in the order of the rows and columns."""
    signal: tuple[OptionalNumbers, ...]
    """The signal correlation matrix. None where a variable has no variance."""
    background: tuple[OptionalNumbers, ...]
    """The background correlation matrix."""
    signal_error: float
    """The uncertainty of a signal coefficient near 0. For Gaussian variables it scales as 1 - r^2."""
    background_error: float
    """The same for the background."""

    @property
    def matrices(self) -> dict[str, tuple[OptionalNumbers, ...]]:
        return {"signal": self.signal, "background": self.background}

    @property
    def errors(self) -> dict[str, float]:
        return {"signal": self.signal_error, "background": self.background_error}


class ClassCorrelations(Record):
    """The contents of `Correlations` for any set of classes."""

    variables: tuple[str, ...]
    """The variable names, in the order of the rows and columns."""
    matrices: dict[str, tuple[OptionalNumbers, ...]]
    """The correlation matrix, by class name."""
    errors: dict[str, float]
    """The uncertainty of a coefficient near 0, by class name."""


class RankedVariable(Record):
    """An entry in a ranking: a variable's name, and the ranked quantity with its uncertainty."""

    name: str
    value: float
    error: float
