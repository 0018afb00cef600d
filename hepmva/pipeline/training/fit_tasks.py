"""The task of `train`: fit one method on one fold, and score that fold."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from hepmva.config.baselines import list_missing_baselines, remove_option
from hepmva.config.extra_inputs import list_extra_inputs, resolve_extra_inputs
from hepmva.config.schema import Config
from hepmva.data.event_table import EventTable
from hepmva.data.extra_inputs import HYPOTHESIS_INPUT
from hepmva.data.folds import SplitAssignment
from hepmva.data.training_set import TrainingSet
from hepmva.loading.splits import build_training_set, compute_split_keys
from hepmva.methods import fitting
from hepmva.methods.base import FitResult, Learner
from hepmva.methods.wrappers.parameterised import assign_background_hypotheses
from hepmva.pipeline.training.blinding import get_class_mask
from hepmva.pipeline.training.reweighted_sample import ReweightedSample
from hepmva.predictors.base import Predictor
from hepmva.predictors.links import LINK_OF_TASK, LINKS
from hepmva.runtime import threads
from hepmva.utils import hashing
from hepmva.utils.arrays import Array, Bools, Floats, count_true
from hepmva.utils.fingerprints import compute_fingerprint
from hepmva.utils.progress import Progress, ignore_progress

_VALUES_PER_BLOCK = 1 << 23
_LEARNING_CURVE_FRACTIONS = (1 / 16, 1 / 8, 1 / 4, 1 / 2)
_FIT_PROGRESS_FRACTION = 0.8


@dataclass(frozen=True)
class Study:
    """A change to a fit: a `fraction` of its events, `without` one variable, or the method `without_option`."""

    fraction: float = 1.0
    without: str | None = None
    without_option: str | None = None

    def __str__(self) -> str:
        if removed := self.without or self.without_option:
            return f" without {removed}"
        return f" on {self.fraction:.0%} of the events" if self.fraction < 1 else ""


MAIN = Study()


@dataclass(frozen=True)
class FitTask:
    """One fit: a method on one fold in one study."""

    study: Study
    method: str
    fold: int

    def get_learner(self, config: Config) -> Learner:
        """Return the learner of `config` that this task fits."""
        learner, option = config.get_learner(self.method, self.fold), self.study.without_option
        return remove_option(learner, option) if option else learner


def list_fit_tasks(config: Config) -> list[FitTask]:
    """Return the tasks of `config`, ordered so that the folds of a slow method go to different shards."""
    fractions = _LEARNING_CURVE_FRACTIONS if config.report.learning_curve else ()
    variables = config.variables if config.report.drop_variables else ()
    studies = [MAIN, *map(Study, fractions), *(Study(without=variable.branch) for variable in variables)]
    folds = range(config.split.folds or 1)
    pairs = [(study, name) for study in studies for name in config.learners]
    pairs += [(Study(without_option=option), name) for name, option in list_missing_baselines(config)]
    return [FitTask(study, name, fold) for study, name in pairs for fold in folds]


def describe_fold(config: Config, fold: int) -> str:
    """Return the suffix that names `fold` in progress messages, which is empty if `config` has no folds."""
    return f" (fold {fold + 1} of {config.split.folds})" if config.split.folds else ""


@dataclass(frozen=True, eq=False)
class RunEvents:
    """The config, event table and split assignment that all fits of a run share."""

    config: Config
    table: EventTable
    split: SplitAssignment
    varied: Mapping[str, RunEvents] = field(default_factory=dict)
    """By method name, the training events of each method that has `train_on_systematics`."""
    reweighted: Sequence[ReweightedSample] = field(default=(), kw_only=True)
    """The reweighters that have changed the weights of `table`. Workers do not receive them."""
    _training_set_cache: dict[tuple[Study, int], TrainingSet] = field(default_factory=dict, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return RunEvents, (self.config, self.table, self.split, self.varied)

    def get_table(self, study: Study) -> EventTable:
        """Return the table for `study`. A dropped variable is set to 0, so options that count variables stay valid."""
        if not study.without:
            return self.table
        zeros = np.zeros(len(self.table), np.float32)
        return replace(self.table, variables=self.table.variables | {study.without: zeros})

    def get_split(self, study: Study) -> SplitAssignment:
        """Return the split assignment for `study`. The training subsets of increasing fractions are nested."""
        if study.fraction == 1:
            return self.split
        draw = hashing.hash_to_uniform(compute_split_keys(self.table, self.config.seed), "learning curve")
        return replace(self.split, is_train=self.split.is_train & (draw < study.fraction))

    def get_training_set(self, study: Study, fold: int) -> TrainingSet:
        """Return the training set of `study` and `fold`. The latest is cached for the next method of that fold."""
        if (data := self._training_set_cache.get((study, fold))) is None:
            self._training_set_cache.clear()
            data = build_training_set(self.config, self.get_table(study), self.get_split(study), fold)
            self._training_set_cache[study, fold] = data
        return data

    def get_method_training_set(self, task: FitTask, learner: Learner) -> TrainingSet:
        """Return the training set of `task`, with the extra inputs and the other columns that `learner` uses."""
        if varied := self.varied.get(task.method):
            return replace(varied.get_method_training_set(task, learner), has_varied_events=True)
        return self.get_nominal_training_set(task, learner)

    def get_nominal_training_set(self, task: FitTask, learner: Learner) -> TrainingSet:
        """Return the result of `get_method_training_set` for `task` and `learner`, without any varied events."""
        data = self.get_training_set(task.study, task.fold)
        used_structures = learner.select_structures(self.config.structure_kinds)
        inputs = resolve_extra_inputs(self.config, task.method)
        data = replace(
            data,
            structures=data.features.select_structures(used_structures).structures,
            auxiliary=self.select_auxiliary(task.study, task.fold, learner.get_auxiliary_names()),
            requested_names=inputs.column_names,
        )
        if not inputs.variables:
            return data
        rows = np.flatnonzero(self.get_split(task.study).get_training_rows(task.fold))
        names = tuple(variable.branch for variable in inputs.variables)
        data = replace(
            data,
            x=self.get_table(task.study).with_inputs(inputs.variables).get_matrix(rows),
            names=data.names + names,
            expressions=data.expressions + tuple(variable.expr for variable in inputs.variables),
            sentinel_tests=data.sentinel_tests + (None,) * len(names),
            reserved_names=names,
        )
        # Tuning and stacking score these rows, so the hypothesis must not reveal their class.
        return assign_background_hypotheses(data) if HYPOTHESIS_INPUT in inputs.column_names else data

    def fingerprint_extra_inputs(self, method: str) -> str:
        """Return the fingerprint of the extra inputs of `method`, in the rows that are not data."""
        inputs = list_extra_inputs(self.config, method)
        return compute_fingerprint([(item, self.table.extra_inputs[item][~self.is_data]) for item in inputs])

    def select_auxiliary(self, study: Study, fold: int, names: Iterable[str]) -> dict[str, Array]:
        """Select spectators and auxiliary columns for `TrainingSet.auxiliary`.

        Args:
            study: The study, as for `build_training_set`.
            fold: The fold, as for `build_training_set`.
            names: The columns that a learner declares.

        Returns:
            Each column's values in the rows of the training set.
        """
        branches = {item.name: item.branch for item in self.config.spectators}
        columns = self.table.auxiliary | self.table.spectators
        rows = self.get_split(study).get_training_rows(fold)
        return {name: columns[branches.get(name, name)][rows] for name in names}

    @cached_property
    def is_data(self) -> Bools:
        """The mask of the rows of class data."""
        return get_class_mask(self.config, self.table, "data")

    def get_simulated_mask(self, fold: int) -> Bools:
        """Return the mask of the rows in `fold` that are not data, whose scores are never stored due to blinding."""
        in_fold: Bools = self.split.fold == fold % (self.config.split.folds or 1)
        return in_fold & ~self.is_data

    def fingerprint_scored_rows(self) -> tuple[str, dict[str, str]]:
        """Return the fingerprints of the scored rows: one of the variables and folds, and one per list and image."""
        table, samples = self.table, self.config.samples
        row_slices = [table.samples[name].rows for name in samples if samples[name].sample_class != "data"]
        columns = [self.split.fold, *table.variables.values()]
        return compute_fingerprint([column[rows] for column in columns for rows in row_slices]), {
            name: compute_fingerprint([structure[rows] for rows in row_slices])
            for name, structure in table.structures.items()
        }

    def score_rows(self, predictor: Predictor, task: FitTask, mask: Bools, progress: Progress) -> Floats:
        """Score rows of the table in blocks.

        Args:
            predictor: The fitted predictor.
            task: The task that fitted it.
            mask: The rows to score.
            progress: Receives the completed fraction.

        Returns:
            The scores, of shape (selected rows, outputs).
        """
        used_structures = {name: self.table.structures[name] for name in predictor.structures}
        table = self.get_table(task.study).with_inputs(list_extra_inputs(self.config, task.method))
        table, link = replace(table, structures=used_structures), LINKS[LINK_OF_TASK[self.config.task]]
        scores, offset = np.empty((count_true(mask), len(self.config.classes) or 1)), 0
        for block in threads.split_into_blocks(len(table), _VALUES_PER_BLOCK // (len(table.variables) or 1)):
            if row_count := count_true(mask[block]):
                indices = block if mask[block].all() else block.start + np.flatnonzero(mask[block])
                scores[offset : offset + row_count] = link(predictor.predict_raw_features(table.get_features(indices)))
                offset += row_count
                progress(offset / len(scores))
        return scores


@dataclass(frozen=True, eq=False)
class FoldResult:
    """The result of a `FitTask`."""

    fit: FitResult
    scores: Floats
    """The scores of the simulated rows of this fold."""
    train_scores: Floats | None
    """With folds, the scores of the previous fold, which is part of this fit's training set."""
    fit_seconds: float
    score_seconds: float


def run_fit(events: RunEvents, task: FitTask, progress: Progress) -> FoldResult:
    """Fit and score `task` on `events`, and report the completed fraction to `progress`."""
    config, study, fold = events.config, task.study, task.fold
    learner = task.get_learner(config)
    data = events.get_method_training_set(task, learner)
    start = time.perf_counter()
    fit = fitting.fit_learner(learner, data, config.seed, lambda fraction: progress(_FIT_PROGRESS_FRACTION * fraction))
    fit_end = time.perf_counter()
    scores = events.score_rows(
        fit.predictor,
        task,
        events.get_simulated_mask(fold),
        lambda fraction: progress(_FIT_PROGRESS_FRACTION + (1 - _FIT_PROGRESS_FRACTION) * fraction),
    )
    score_end, train_scores = time.perf_counter(), None
    if config.split.folds and study == MAIN:
        train_scores = events.score_rows(fit.predictor, task, events.get_simulated_mask(fold - 1), ignore_progress)
    return FoldResult(fit, scores, train_scores, fit_end - start, score_end - fit_end)
