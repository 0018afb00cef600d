"""The records of a complete run, and of a comparison of runs."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from hepmva.evaluation.inputs import RunInfo, SampleSummary
from hepmva.evaluation.records.common import Estimate, Finding, WeightSummary
from hepmva.evaluation.records.distributions import (
    ClassCorrelations,
    ClassVariable,
    Correlations,
    Distribution,
    RankedVariable,
    RegressionVariable,
    Spectator,
    VariableSummary,
)
from hepmva.evaluation.records.hypotheses import HypothesisResult
from hepmva.evaluation.records.lists_and_images import ImageSummary, ListSummary
from hepmva.evaluation.records.methods import MethodBase, MethodResult, MulticlassMethod, RegressionMethod
from hepmva.evaluation.records.performance import Difference, OptimalPerformance
from hepmva.evaluation.records.reweighting import Reweighting
from hepmva.evaluation.splot.records import MassFit
from hepmva.predictors.diagnostics import Record


class ResultsBase(Record):
    """The results that all tasks have."""

    figure_name: ClassVar[str]
    """The name of the metric that each method's `figure` holds."""

    format: Literal[1] = 1
    """The version of the results.json format."""
    task: str
    """"binary", "multiclass" or "regression"."""
    run: RunInfo
    """The metadata of the run."""
    samples: dict[str, SampleSummary]
    """The event counts and yields, by sample name."""
    methods: Mapping[str, MethodBase]
    """The results of each method, in the order of the config."""
    ranking: tuple[str, ...]
    """Method names, best first."""
    ranked_by: str
    """The ranked quantity: `figure_name`, or text such as "background efficiency at 80% signal efficiency"."""
    findings: tuple[Finding, ...] = ()
    """The problems, warnings and notes, most severe first."""
    test_fingerprint: str
    """A hash of the test events with their classes or targets and weights, independent of their order."""
    objects: dict[str, ListSummary] = {}  # noqa: RUF012
    """The summary of each object list, by name."""
    images: dict[str, ImageSummary] = {}  # noqa: RUF012
    """The summary of each image, by name."""
    reweighting: dict[str, Reweighting] = {}  # noqa: RUF012
    """The closure of each reweighted sample, by name."""

    def group_mass_fits(self) -> list[tuple[tuple[str, ...], MassFit]]:
        """Return each distinct mass fit, after the names of the samples that share it."""
        fits = {name: sample.splot for name, sample in self.samples.items() if sample.splot}
        return list({tuple(name for name in fits if fits[name] == fit): fit for fit in fits.values()}.items())


class Results(ResultsBase):
    """The results of a binary classification."""

    figure_name: ClassVar[str] = "AUC"

    task: Literal["binary"] = "binary"
    methods: dict[str, MethodResult]
    signal: WeightSummary
    """The signal yield before any cut on a score. With a `region` in the methods, that of the best method."""
    background: WeightSummary
    """The background yield, defined like `signal`."""
    variables: dict[str, VariableSummary]
    """The distribution of each input variable, by name."""
    separation_ranking: tuple[RankedVariable, ...]
    """The input variables by decreasing separation."""
    correlations: Correlations
    """The correlations of the input variables."""
    spectators: dict[str, Spectator]
    """The distribution of each spectator, by name."""
    limit: OptimalPerformance | None = None
    """The performance of the true likelihood ratio, if that is known."""
    min_background_events: float
    """The minimum number of effective background events that must pass a cut for a curve to be quoted there."""
    hypotheses: tuple[HypothesisResult, ...] = ()
    """The results of each signal hypothesis. All other fields are for that of the first training sample alone."""


class MulticlassResults(ResultsBase):
    """The results of a multiclass classification. Fields without a description are as in `Results`."""

    figure_name: ClassVar[str] = "mean AUC"

    task: Literal["multiclass"] = "multiclass"
    methods: dict[str, MulticlassMethod]
    classes: dict[str, WeightSummary]
    """The yield of each class, by name."""
    variables: dict[str, ClassVariable]
    separation_ranking: tuple[RankedVariable, ...]
    """The input variables by their largest one-vs-rest separation, in decreasing order."""
    correlations: ClassCorrelations
    spectators: dict[str, ClassVariable]
    min_background_events: float


class RegressionResults(ResultsBase):
    """The results of a regression. Fields without a description are as in `Results`."""

    figure_name: ClassVar[str] = "RMSE"

    task: Literal["regression"] = "regression"
    methods: dict[str, RegressionMethod]
    total: WeightSummary
    """The yield of all samples."""
    target: Distribution
    """The distribution of the target."""
    target_mean: Estimate
    """The weighted mean of the target."""
    target_deviation: Estimate | None
    """The standard deviation of the target, which is the RMSE of a constant prediction at its mean."""
    variables: dict[str, RegressionVariable]
    variable_ranking: tuple[RankedVariable, ...]
    """The input variables by decreasing `explained`, with None counted as 0."""
    correlations: ClassCorrelations
    spectators: dict[str, RegressionVariable]


type AnyResults = Annotated[Results | MulticlassResults | RegressionResults, Field(discriminator="task")]


class ComparedMethod(Record):
    """One method of one run in a comparison."""

    run: str
    """The name of the run."""
    method: str
    """The name of the method."""
    figure: Estimate | None
    """The metric on the test set."""
    difference: Difference | None
    """The metric minus the best method's. None for the best method, and for a run with a different test set."""
    verdict: str
    """The overtraining verdict."""


class Comparison(Record):
    """A ranking of the methods of several runs."""

    figure_name: str
    """The name of the metric."""
    same_test_events: bool
    """Whether all runs have the same test set."""
    message: str
    """Complete sentences on whether and how the test sets differ."""
    methods: tuple[ComparedMethod, ...]
    """Every method of every run, best first."""
