"""Running a config's fits, or loading them from the store, and collecting them by method."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from hepmva.config.loader import LoadedConfig
from hepmva.config.schema import Config
from hepmva.config.varied_training import list_training_sources
from hepmva.data.training_set import TrainingSet
from hepmva.loading.splits import count_smallest_class
from hepmva.methods.base import FitResult
from hepmva.pipeline.training.assembly import MethodFits
from hepmva.pipeline.training.fit_store import FitStore
from hepmva.pipeline.training.fit_tasks import (
    MAIN,
    FitTask,
    FoldResult,
    RunEvents,
    Study,
    describe_fold,
    list_fit_tasks,
    run_fit,
)
from hepmva.runtime.executor import Executor
from hepmva.utils.arrays import Bools, Floats, count_true
from hepmva.utils.fingerprints import compute_fingerprint, get_code_fingerprint
from hepmva.utils.progress import Monitor, log

_MIN_CLASS_ROWS = 50
_KEYS_NOT_AFFECTING_FITS = {
    "cluster", "fold_options", "methods", "output", "report", "systematics", "templates", "tune", "working_points",
}  # fmt: skip


def compute_marker_names(config: Config, file_signatures: Sequence[Sequence[str]]) -> dict[FitTask, str]:
    """Compute the name of each fit's completion marker.

    Args:
        config: The config, with its inputs removed by `strip_inputs`.
        file_signatures: The signatures of each sample's files.

    Returns:
        The marker name of each task.
    """
    events = compute_fingerprint(
        get_code_fingerprint(), config.model_dump(mode="json", exclude=_KEYS_NOT_AFFECTING_FITS), file_signatures
    )
    return {
        task: compute_fingerprint(
            events,
            task.study,
            task.fold,
            task.get_learner(config),
            [config.systematics[name].model_dump(mode="json") for name in list_training_sources(config, task.method)],
        )
        for task in list_fit_tasks(config)
    }


def _log_explanations(config: Config, data: TrainingSet) -> None:
    rows = count_true(data.weight != 0)
    for name, learner in config.learners.items():
        if explanation := learner.describe_translation(rows, len(data.names), config.task):
            log.warning("%s: %s", name, explanation)


@dataclass(frozen=True, eq=False)
class FitRunner:
    """Runs fit tasks on an executor, and reuses the results in a `FitStore`."""

    loaded: LoadedConfig
    events: RunEvents
    store: FitStore
    marker_names: dict[FitTask, str]
    executor: Executor
    monitor: Monitor

    def _is_too_small(self, study: Study) -> bool:
        events = self.events
        is_train = events.get_split(study).is_train
        return study.fraction < 1 and count_smallest_class(events.config, events.table, is_train) < _MIN_CLASS_ROWS

    def _fingerprint_tasks(self, tasks: Sequence[FitTask]) -> Iterator[tuple[FitTask, str]]:
        """Yield each task with its fingerprint, fold by fold, so that only one training set is in memory."""
        config, (scored, scored_structures) = self.events.config, self.events.fingerprint_scored_rows()
        groups: dict[tuple[Study, int], list[FitTask]] = defaultdict(list)
        for task in tasks:
            groups[task.study, task.fold].append(task)
        for (study, fold), group in groups.items():
            if self._is_too_small(study):
                for task in group:
                    self.store.write_completion_marker(self.marker_names[task], None)
                continue
            data = self.events.get_training_set(study, fold)
            if (study, fold) == (MAIN, 0):
                _log_explanations(config, data)
            # A list, image or auxiliary column enters the fingerprints of only the methods that use it.
            structures = {
                name: compute_fingerprint(name, structure, scored_structures[name])
                for name, structure in data.structures.items()
            }
            common = compute_fingerprint(
                get_code_fingerprint(),
                config.seed,
                replace(data, structures={}),
                scored,
                study,
                fold,
                config.split.folds,
            )
            del data
            for task in group:
                learner = task.get_learner(config)
                used_structures = [structures[name] for name in learner.select_structures(config.structure_kinds)]
                auxiliary = self.events.select_auxiliary(study, fold, learner.get_auxiliary_names())
                extra_inputs = self.events.fingerprint_extra_inputs(task.method)
                varied = task.method in self.events.varied and self.events.get_method_training_set(task, learner)
                yield task, compute_fingerprint(common, used_structures, auxiliary, extra_inputs, varied, learner)

    def _run_task(self, job: tuple[FitTask, str]) -> tuple[FitTask, FoldResult]:
        task, key = job
        description = f"{task.method}{task.study}{describe_fold(self.events.config, task.fold)}"
        if result := self.store.load(key):
            log.info("Reusing the stored fit of %s", description)
        else:
            problems = self.loaded.problems
            with (
                problems.collect_at(("methods", task.method)),
                self.monitor.track_step(f"Training {description}") as progress,
            ):
                result = self.executor.call(run_fit, self.events, task, progress=progress)
            if result is None:
                raise problems.build_error()
            self.store.save(key, result)
        self.store.write_completion_marker(self.marker_names[task], key)
        return task, result

    def run_tasks(self, tasks: Sequence[FitTask]) -> Iterator[tuple[FitTask, FoldResult]]:
        """Yield each of `tasks` with its result, which is loaded from the store, or computed and stored."""
        return self.executor.map(self._run_task, self._fingerprint_tasks(tasks))


@dataclass(eq=False)
class _FoldCollector:
    """The fits of one method in one study, with their scores in the row order of the event table."""

    events: RunEvents
    fits: list[FitResult] = field(default_factory=list)
    fit_seconds: float = 0.0
    score_seconds: float = 0.0

    def __post_init__(self) -> None:
        config, rows = self.events.config, len(self.events.table)
        allocate_scores = partial(np.zeros, (rows, len(config.classes)) if config.classes else rows, order="F")
        self.scores: Floats = allocate_scores()
        self.train_scores: Floats = allocate_scores() if config.split.folds else self.scores

    def _assign_scores(self, destination: Floats, rows: Bools, scores: Floats) -> None:
        destination[rows] = scores if self.events.config.classes else scores[:, 0]

    def add_fold(self, fold: int, result: FoldResult) -> None:
        self.fits.append(result.fit)
        self.fit_seconds += result.fit_seconds
        self.score_seconds += result.score_seconds
        self._assign_scores(self.scores, self.events.get_simulated_mask(fold), result.scores)
        if result.train_scores is not None:
            self._assign_scores(self.train_scores, self.events.get_simulated_mask(fold - 1), result.train_scores)

    def score_data(self, name: str, monitor: Monitor) -> None:
        events, start = self.events, time.perf_counter()
        for fold, fit in enumerate(self.fits):
            rows = events.is_data & (events.split.fold == fold)
            with monitor.track_step(f"Scoring data with {name}{describe_fold(events.config, fold)}") as progress:
                scores = events.score_rows(fit.predictor, FitTask(MAIN, name, fold), rows, progress)
                self._assign_scores(self.scores, rows, scores)
        self.score_seconds += time.perf_counter() - start


def fit_and_score(runner: FitRunner) -> dict[str, MethodFits]:
    """Run all fits with `runner`, and return the fits and scores by method name."""
    events, config = runner.events, runner.events.config
    collectors: dict[str, dict[Study, _FoldCollector]] = {
        name: defaultdict(partial(_FoldCollector, events)) for name in config.learners
    }
    for task, result in runner.run_tasks(list_fit_tasks(config)):
        collectors[task.method][task.study].add_fold(task.fold, result)

    def count_rows_per_fit(study: Study) -> float:
        folds = config.split.folds
        return count_true(events.get_split(study).is_train) * (1 - 1 / folds if folds else 1.0)

    methods = {}
    for name, studies in collectors.items():
        main = studies[MAIN]
        if config.has_data:
            main.score_data(name, runner.monitor)
        curve_studies = [study for study in studies if study == Study(study.fraction)]
        curve_studies.sort(key=lambda study: study.fraction)
        methods[name] = MethodFits(
            main.fits,
            main.scores,
            main.train_scores,
            main.fit_seconds,
            main.score_seconds,
            tuple(
                (count_rows_per_fit(study), studies[study].scores)
                for study in curve_studies
                if config.report.learning_curve
            ),
            {study.without: folds.scores for study, folds in studies.items() if study.without},
            {study.without_option: folds.scores for study, folds in studies.items() if study.without_option},
        )
    return methods
