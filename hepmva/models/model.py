"""A trained method, ready to score events."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import awkward as ak
import numpy as np

from hepmva.data.features import Features, as_features
from hepmva.io import is_table, open_memory_source
from hepmva.models.analysis import AnalysisSpec
from hepmva.models.archive import write_model
from hepmva.models.blinding import BlindingRules
from hepmva.models.hypotheses import fix_hypothesis
from hepmva.models.input_problems import InputProblems
from hepmva.models.input_spec import InputSpec, ModelInputReader
from hepmva.models.overlap import TrainingDigests
from hepmva.models.verification import TestVectors
from hepmva.predictors.base import Predictor, require
from hepmva.predictors.links import LINKS, Link
from hepmva.runtime import threads
from hepmva.utils.arrays import Array, Floats, Ints, Keys, Matrix
from hepmva.utils.errors import InputError, warn
from hepmva.utils.hypotheses import Hypothesis
from hepmva.utils.names import NAMING_VERSION, get_score_branches
from hepmva.utils.tasks import TASK_DESCRIPTIONS, Task


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A trained method: an input specification, and a predictor for each fold."""

    name: str
    options: dict[str, Any]
    """The method's type and options, for information only."""
    input_spec: InputSpec
    predictors: tuple[Predictor, ...]
    """One for each fold, or one without folds. Predictor k was not trained on any event of fold k."""
    trained_on: Keys
    """Fingerprints of some training events, in order. See `hepmva.models.overlap`."""
    task: Task = "binary"
    classes: tuple[str, ...] = ()
    """The name of each output, or empty if there is only one."""
    link: Link = "logistic"
    working_points: tuple[tuple[str, float], ...] = ()
    """The label and score cut of each working point."""
    test_vectors: TestVectors | None = None
    naming_version: int = NAMING_VERSION
    training_digests: TrainingDigests | None = None
    blinding: BlindingRules = field(default_factory=BlindingRules)
    analysis: AnalysisSpec = field(default_factory=AnalysisSpec)

    def __post_init__(self) -> None:
        require(self.link in LINKS and self.task in TASK_DESCRIPTIONS, "its task or link is not known")
        require(len(self.predictors) == max(self.input_spec.folds, 1), "its folds and predictors differ in number")
        for predictor in self.predictors:
            require(
                predictor.input_count == len(self.input_spec.variables), "its variables and inputs differ in number"
            )
            require(set(predictor.structures) <= self.input_spec.structures.keys(), "it lacks a list or an image")
        if self.test_vectors:
            self.test_vectors.require_structures(self.input_spec.structures)
            self.test_vectors.require_shape(len(self.variables), len(self.predictors), len(self.branches))

    def __repr__(self) -> str:
        return f"<hepmva model {self.name!r} of {', '.join(self.inputs)}>"

    @property
    def variables(self) -> list[str]:
        """The names of the ordinary input variables."""
        return [variable.name for variable in self.input_spec.variables]

    @property
    def inputs(self) -> list[str]:
        """The names of its variables, lists and images."""
        return [*self.variables, *self.input_spec.structures]

    @property
    def sentinels(self) -> list[Array]:
        """For each variable, the finite float32 values that mean missing."""
        with np.errstate(over="ignore"):
            rounded = [np.array(variable.missing, np.float32) for variable in self.input_spec.variables]
        return [np.unique(values[np.isfinite(values)]) for values in rounded]

    def predict(self, events: Any, hypothesis: Hypothesis | None = None) -> Any:
        r"""Score each event, whether or not it passes the training cut.

        A HepmvaWarning counts the events whose score is a placeholder, such as TMVA's -999, and those that lack a
        variable that was never missing in training.

        Args:
            events: A DataFrame, a dict of arrays or an awkward array, whose columns are matched by name.
            hypothesis: The parameter values, such as `{"mass": 350}`, which a parameterised model requires.

        Returns:
            A NumPy array, with a column for each of `classes` if there are any. For a per-object model, a
            jagged awkward array.
        """
        if hypothesis is not None:
            return self.fix_hypothesis(hypothesis).predict(events)
        problems = InputProblems()

        def score_chunk(features: Features, fold: Ints) -> Floats:
            scores = self.score_features(features, fold)
            problems.add_rows(self, features.x, scores)
            return scores

        scores = self._map_events(events, score_chunk)
        for message in problems.format_messages():
            warn(f"{self.name}: {message}")
        return scores

    def fix_hypothesis(self, hypothesis: Hypothesis) -> Model:
        """Fix the parameters of a parameterised model. A HepmvaWarning reports a value outside the trained range.

        Args:
            hypothesis: The value of each parameter, such as `{"mass": 350}`.

        Returns:
            A model that needs no hypothesis, with a name such as `mlp_mass_350`.
        """
        return fix_hypothesis(self, hypothesis)

    def log_density(self, events: Any) -> Any:
        """Return the log density of each class, for a method that estimates densities.

        Args:
            events: A table, as for `predict`.

        Returns:
            An array with the classes on its last axis: background and signal, or those of `classes`.
        """

        def compute_log_density(predictor: Predictor, features: Features) -> Floats:
            return predictor.log_density(features.x)

        return self._map_events(
            events, lambda features, fold: self._compute_by_fold(features, fold, compute_log_density)
        )

    def density(self, events: Any) -> Any:
        """Return the density of each class, for a method that estimates densities.

        Args:
            events: A table, as for `predict`.

        Returns:
            The exponential of `log_density`.
        """
        return np.exp(self.log_density(events))

    def score_features(self, rows: Features | Matrix, fold: Ints) -> Floats:
        """Score each of `rows` with the predictor of its `fold`, with a column for each of `classes`."""
        raw = self._compute_by_fold(
            as_features(rows), fold, lambda predictor, features: predictor.predict_raw_features(features)
        )
        scores = LINKS[self.link](raw)
        require(scores.shape[1] == len(self.branches), "its classes and outputs differ in number")
        return scores if self.classes else scores[:, 0]

    @property
    def branches(self) -> list[str]:
        """The names of the output branches that hold the scores."""
        return get_score_branches(self.name, self.classes, self.naming_version)

    def allocate_scores(self, row_count: int) -> Floats:
        """Return an uninitialised array for the scores of `row_count` rows."""
        return np.empty((row_count, len(self.classes)) if self.classes else row_count, order="F")

    def split_by_branch(self, scores: Floats) -> dict[str, Floats]:
        """Return the column of `scores` for each name in `branches`."""
        return dict(zip(self.branches, scores.T if self.classes else [scores], strict=True))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file that `hepmva.load` reads.

        Args:
            path: The output file.
        """
        write_model(self, path)

    def _compute_by_fold(
        self, features: Features, fold: Ints, compute: Callable[[Predictor, Features], Floats]
    ) -> Floats:
        if len(self.predictors) == 1:
            return compute(self.predictors[0], features)
        parts = [compute(predictor, features[fold == index]) for index, predictor in enumerate(self.predictors)]
        result = np.empty((len(features), parts[0].shape[1]))
        result[np.argsort(fold, kind="stable")] = np.concatenate(parts)
        return result

    def _map_events(self, events: Any, compute: Callable[[Features, Ints], Floats]) -> Any:
        if not is_table(events):
            raise InputError(
                f"a {type(events).__name__} has no column names. Give a DataFrame, a dict of arrays or an "
                f"awkward array that holds what these inputs need: {', '.join(self.inputs)}."
            )
        input_spec = self.input_spec.model_copy(update={"cut": None})
        reader = ModelInputReader(input_spec, open_memory_source(events, "the events"))
        parts = []
        for inputs in threads.parallel_imap(reader.read_inputs, reader.reader.get_chunk_ranges() or [range(0)]):
            values = compute(inputs.features, inputs.fold)
            parts.append(values if inputs.rows.counts is None else ak.unflatten(values, inputs.rows.counts))
        return ak.concatenate(parts) if isinstance(parts[0], ak.Array) else np.concatenate(parts)
