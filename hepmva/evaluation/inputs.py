"""The inputs of the evaluation: scored events, trained methods, and run metadata that is copied to the results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from hepmva.data.structure_definitions import StructureDefinition
from hepmva.evaluation.splot.records import MassFit
from hepmva.predictors.diagnostics import Diagnostics, Record
from hepmva.utils.arrays import Array, Bools, Floats, Ints
from hepmva.utils.errors import InputError, suggest_name

if TYPE_CHECKING:
    # It imports numba, which rebuilding a report does not need.
    from hepmva.data.features import Features, Structure

type SampleClass = str
""""signal", "background" or "data"; one of a multiclass run's `classes`; or any name in a regression."""


OTHER_HYPOTHESIS = "other hypothesis"
"""The class of the signal samples that `select_hypothesis` excludes."""
UNEVALUATED_CLASSES = ("data", OTHER_HYPOTHESIS)
"""The classes whose rows enter no metric."""


class CutStage(Record):
    """One stage of a cut flow."""

    name: str
    """The name of the cut."""
    entries: int
    """The number of rows that remain after the cut."""
    sum_weights: float
    """The yield that remains after the cut."""
    sum_weights_error: float
    """The uncertainty of `sum_weights`."""
    undecided: int = 0
    """The number of rows that failed this cut because its value was missing."""


class Extrapolation(Record):
    """The fit of a sideband, and the factor that converts its yield to one in the signal region."""

    variable: str
    """The expression of the fitted variable."""
    shape: str
    """"exponential", "linear" or "flat"."""
    sidebands: tuple[tuple[float, float], ...]
    """The intervals of the variable that are fitted."""
    window: tuple[tuple[float, float], ...]
    """The intervals of the variable that are in the signal region."""
    factor: float
    """The transfer factor: the integral of the fit over `window`, divided by that over `sidebands`."""
    factor_error: float
    """The uncertainty of `factor`, from that of the slope."""
    p_value: float | None
    """The p-value of a chi-square test of the fit. None if there are too few events."""
    points: tuple[tuple[float, float, float], ...]
    """The centre of each sideband bin, its yield per unit of the variable, and the uncertainty of that."""
    curve: tuple[tuple[float, float], ...]
    """Pairs of the variable and the fitted yield per unit."""
    shared_fraction: float = 0.0
    """With blinding or `best_candidate`, the fraction of the fitted rows that share their event with another."""


class SampleSummary(Record):
    """The event counts and the yield of one sample."""

    sample_class: SampleClass
    """The class that the sample belongs to."""
    files: tuple[str, ...]
    """The input files."""
    entries: int
    """The number of entries before the selection."""
    selected: int
    """The number of rows after the selection."""
    train_events: int
    """The number of selected rows in the training set."""
    test_events: int
    """The number of selected rows in the test set."""
    sum_weights: float
    """The yield after the selection."""
    sum_weights_error: float
    """The uncertainty of `sum_weights`."""
    effective_events: float
    """(sum_weights / sum_weights_error)^2."""
    negative_share: float
    """The fraction of selected rows that have a negative weight."""
    missing: dict[str, int]
    """The number of selected rows in which each variable and spectator is missing."""
    cut_flow: tuple[CutStage, ...]
    """The stages of the selection, in order."""
    has_repeats: bool = False
    """Whether several of its events occur more than once. A count could reveal blinded events."""
    splot: MassFit | None = None
    """The mass fit from which its sWeights were computed."""
    hypothesis: dict[str, float] | None = None
    """The parameter values of a signal sample."""
    extrapolation: Extrapolation | None = None
    """The fit of a sample that has `extrapolate`."""


class VariableInfo(Record):
    """The expression and the axis label of a variable."""

    expression: str
    """The expression that defines the variable."""
    label: str
    """The axis label, which may contain matplotlib's mathtext."""


class RunInfo(Record):
    """The metadata of a run."""

    name: str
    """The name of the run."""
    created: str
    """The UTC time of the run, in ISO 8601 format."""
    seed: int
    """The random seed."""
    versions: dict[str, str]
    """The software versions, by package name."""
    config: str
    """The text of config.yaml."""
    split: str
    """A description of the train/test split."""
    folds: int
    """The number of cross-validation folds, or 0 for a single split."""
    normalised: bool
    """Whether every class is normalised. Significances are not meaningful otherwise."""
    blinding: str
    """A description of the blinding rule. Empty if there are no data samples."""
    variables: dict[str, VariableInfo]
    """The input variables, by name."""
    spectators: dict[str, VariableInfo]
    """The spectators, by name."""
    style: str
    """An mplhep style, or "plain"."""
    label: str
    """Text after the experiment's name on figures, such as "Internal". Empty for no label."""
    luminosity: float | None
    """The integrated luminosity, in inverse femtobarns."""
    normalised_classes: tuple[str, ...] = ()
    """The classes in which every sample has a weight, a scale or a cross section."""
    classes: tuple[str, ...] = ()
    """The class names of a multiclass run. Empty for other tasks."""
    target: VariableInfo | None = None
    """The target of a regression."""
    signal_region: str | None = None
    """The cut that rows must pass to count in yields and metrics."""
    best_candidate: str | None = None
    """"score", or the expression that is highest in the one row of each event that counts."""
    is_unblinded: bool = False
    """Whether the run has data, and excludes none of it by a blinding rule."""
    naming_version: int = 1
    """How the names of trees, branches and model files are spelt. See `hepmva.utils.names`."""


@dataclass(frozen=True, eq=False)
class ScoredEvents:
    """The selected rows of all samples, concatenated sample by sample, without blinded data."""

    samples: Mapping[str, SampleSummary]
    """The samples in row order. Each has `selected` rows."""
    weight: Floats
    eval_weight: Floats
    """`weight`, scaled so that a sample's test rows sum to its yield. 0 for all other rows."""
    is_test: Bools
    """True for all rows of data, of evaluation-only samples and of runs with folds."""
    is_train: Bools
    """With folds, true for each row that the other folds' models trained on."""
    visible: Bools
    """True for the rows of any sample that would pass the blinding rule if they were data."""
    fold: Ints
    event: Ints
    """An identifier that is equal for the rows of one event, even across samples, and unique to that event."""
    variables: Mapping[str, Array]
    """The input variables as float32, with NaN for missing values."""
    spectators: Mapping[str, Array]
    """The spectators in any numeric type, with NaN for missing values."""
    scores: Mapping[str, Floats]
    """The scores by method name. In a multiclass run, each array has one column per class."""
    target: Floats | None = None
    auxiliary: Mapping[str, Array] = field(default_factory=dict)
    """The run's auxiliary columns. After reading scores.root, only those that are saved in it."""
    hypothesis_scores: Mapping[str, Floats] = field(default_factory=dict)
    """The scores of each parameterised method at each hypothesis, by branch name. See `select_hypothesis`."""


@dataclass(frozen=True, eq=False)
class InputStructure:
    """An object list or an image that a method takes as input."""

    definition: StructureDefinition
    structure: Structure
    rows: Bools | slice = field(default_factory=lambda: slice(None))
    """The rows of `structure` that `ScoredEvents` has. Dropping the blinded rows up front would copy all the others."""

    def count_objects(self) -> Ints:
        """Return the number of objects or filled pixels in each row of `ScoredEvents`."""
        return np.diff(self.structure.offsets)[self.rows]

    def get_indices(self, indices: Ints) -> Ints:
        """Convert row `indices` of `ScoredEvents` to row indices of `structure`."""
        return np.arange(len(self.structure))[self.rows][indices]

    def select_rows(self, indices: Ints) -> Structure:
        """Return the lists or images at the row `indices` of `ScoredEvents`."""
        return self.structure[self.get_indices(indices)]


@dataclass(frozen=True)
class InputCategory:
    """A category for which a method has a separate model."""

    cut: str
    column: str
    """The key of its flag in `TrainedMethod.extra_inputs`."""


@dataclass(frozen=True, eq=False)
class TrainedMethod:
    """The outputs of training one method that the evaluation needs."""

    type: str
    fit_seconds: float
    score_seconds: float
    diagnostics: Diagnostics
    rescore: Callable[[Features, Ints], Floats] | None
    """A function that scores modified inputs, given the fold of each row."""
    train_scores: Floats
    """For each `is_train` row, its score from a model that trained on it. Other rows are undefined."""
    learning_curve: tuple[tuple[float, Floats], ...] = ()
    """Pairs of a training-set size and the scores of all rows from a model trained on that many rows."""
    without: Mapping[str, Floats] = field(default_factory=dict)
    """By variable name, the scores of all rows from a model trained without that variable."""
    pretrained: bool = False
    """Whether it was trained outside this run, on unknown events. Its scores may then be any real numbers."""
    structures: Mapping[str, InputStructure] = field(default_factory=dict)
    uniform_in: Mapping[str, str] = field(default_factory=dict)
    """The protected class, by the name of a spectator, a variable or one of `extra_inputs`."""
    is_quantile: bool = False
    """Whether its score is a quantile of the protected class instead of a probability."""
    baseline_method: str | None = None
    """The name of a method that differs from this one only by having no `uniform_in`."""
    baseline_scores: Mapping[str, Floats] = field(default_factory=dict)
    """By option name, the scores of all rows from the method without that option, unless the run has that method."""
    extra_inputs: Mapping[str, Array] = field(default_factory=dict)
    """The inputs that follow the run's variables in the argument of `rescore`, for each row of `ScoredEvents`."""
    categories: Mapping[str, InputCategory] = field(default_factory=dict)
    hypothesis_train_scores: Mapping[str, Floats] = field(default_factory=dict)
    """The `train_scores` for each of a parameterised method's `ScoredEvents.hypothesis_scores`."""


def make_one_vs_rest(events: ScoredEvents, classes: Sequence[str], name: str) -> ScoredEvents:
    """Convert multiclass events to a binary problem of one class against the rest.

    Args:
        events: The scored events of the run.
        classes: The class names, in the order of the score columns.
        name: The class to use as the signal.

    Returns:
        The events with that class's scores, and with all other classes as the background.
    """
    if name not in classes:
        raise InputError(f"There is no class '{name}'. {suggest_name(name, classes)}")
    column = classes.index(name)
    return replace(
        events,
        samples={
            key: sample.model_copy(update={"sample_class": "signal" if sample.sample_class == name else "background"})
            for key, sample in events.samples.items()
        },
        scores={method: scores[:, column] for method, scores in events.scores.items()},
    )
