"""`hepmva tune`: search each method's hyperparameters, and write the best ones as a config."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hepmva.config.auxiliary_columns import list_required_columns
from hepmva.config.consistency import BOOKING_NOT_TUNABLE
from hepmva.config.extra_inputs import list_extra_inputs
from hepmva.config.loader import LoadedConfig
from hepmva.config.schema import Config
from hepmva.data.training_set import TrainingSet
from hepmva.execution.executors import ClusterChoice, open_executor
from hepmva.loading import splits
from hepmva.loading.chunks import strip_inputs
from hepmva.loading.events import load_events
from hepmva.methods import fitting
from hepmva.methods.base import Learner
from hepmva.pipeline.start import ConfigSource, load_config_and_inputs
from hepmva.pipeline.training import run_info
from hepmva.pipeline.training.fit_tasks import MAIN, FitTask, RunEvents, describe_fold
from hepmva.pipeline.training.reweighting import reweight_samples
from hepmva.pipeline.training.varied_training import add_varied_events
from hepmva.pipeline.trial_store import TrialStore, compute_sha256
from hepmva.pipeline.tuning_significance import SignificanceMetric, check_significance_metric
from hepmva.runtime.executor import Executor
from hepmva.tmva.booking import Booking
from hepmva.tuning.cross_validation import assign_inner_folds, compute_metric
from hepmva.tuning.ranges import SearchRange, get_search_ranges
from hepmva.tuning.search import Budget, Trial, require_optuna, run_search
from hepmva.utils.arrays import Ints
from hepmva.utils.errors import InputError, prefix_errors
from hepmva.utils.fingerprints import compute_fingerprint, get_code_fingerprint
from hepmva.utils.paths import expand_user
from hepmva.utils.progress import Monitor, Progress, log

_DEFAULT_TRIAL_COUNT = 30


@dataclass(frozen=True)
class Search:
    """The hyperparameter search of one method in one fold.

    Attributes:
        method: The method's name.
        fold: The index of the config's fold, or None if it has no folds.
        trials: All trials. The first uses the config's own options.
        best: The trial with the best metric.
    """

    method: str
    fold: int | None
    trials: list[Trial]
    best: Trial


@dataclass(frozen=True)
class TuningResult:
    """The result of `tune`.

    Attributes:
        config: The path of the tuned config, which `train` accepts.
        metric: The name of the optimised metric: AUC, RMSE or Significance.
        searches: The search of each method and fold.
    """

    config: Path
    metric: str
    searches: list[Search]


def _collect_search_ranges(config: Config) -> dict[str, dict[str, SearchRange]]:
    learners = {name: config.learners[name] for name in config.tune.methods or config.learners}
    ranges = {
        name: get_search_ranges(learner, config.tune.ranges.get(name), config.task)
        for name, learner in learners.items()
    }
    for name in (name for name, options in ranges.items() if not options):
        reason = (
            BOOKING_NOT_TUNABLE
            if isinstance(learners[name], Booking)
            else "its options are set. Give 'tune: {ranges: ...}'."
        )
        if not any(ranges.values()):
            raise InputError(f"there is nothing to search for '{name}': {reason}")
        log.warning("%s is not tuned: %s", name, reason)
    return {name: options for name, options in ranges.items() if options}


@dataclass(frozen=True, eq=False)
class _OuterFold:
    """The training events of one of the config's folds, without their variables."""

    index: int
    data: TrainingSet
    inner_fold: Ints
    digest: str


def _iter_outer_folds(events: RunEvents) -> Iterator[_OuterFold]:
    for index in range(events.config.split.folds or 1):
        data = events.get_training_set(MAIN, index)
        with prefix_errors("tune.folds"):
            fold = assign_inner_folds(data, events.config.tune.folds)
        arrays = (np.ravel(array).data for array in (data.x, data.target, data.weight, data.key, fold))
        digest = compute_sha256(data.task, *arrays, *map(compute_fingerprint, data.structures.items()))
        yield _OuterFold(index, replace(data, x=data.x[:, :0].copy(), structures={}), fold, digest)


def _fit_inner_fold(
    events: RunEvents, task: FitTask, inner: int, learner: Learner, progress: Progress
) -> tuple[Any, float]:
    """Fit one inner fold, and return what the metric needs and the elapsed seconds.

    The significance needs the predictor, to score the varied rows. Other metrics need only the raw predictions for
    the validation rows.
    """
    start, data = time.perf_counter(), events.get_nominal_training_set(task, learner)
    is_validation = assign_inner_folds(data, events.config.tune.folds) == inner
    if task.method in events.varied:
        varied = events.get_method_training_set(task, learner)
        training = varied.select_rows(np.isin(varied.key, data.key[~is_validation]))
    else:
        training = data.select_rows(~is_validation)
    predictor = fitting.fit_learner(learner, training, events.config.seed).predictor
    if events.config.tune.metric == "significance":
        return predictor, time.perf_counter() - start
    return predictor.predict_raw_features(data.features[is_validation]), time.perf_counter() - start


@dataclass(frozen=True, eq=False)
class _Tuner:
    """Runs searches. The trials of a search are sequential; inner folds and other searches run concurrently."""

    events: RunEvents
    ranges: Mapping[str, Mapping[str, SearchRange]]
    store: TrialStore
    executor: Executor
    monitor: Monitor
    significance: SignificanceMetric | None

    def _run_trial(self, name: str, options: dict[str, Any], outer: _OuterFold) -> Trial:
        task, learner = FitTask(MAIN, name, outer.index), self.events.config.learners[name]

        def fit_fold(inner: int) -> tuple[Any, float]:
            return self.executor.call(_fit_inner_fold, self.events, task, inner, learner.with_options(options))

        start = time.perf_counter()
        try:
            outputs, seconds = zip(*self.executor.map(fit_fold, range(outer.inner_fold.max() + 1)), strict=True)
        except InputError as error:
            return Trial(options=options, figure=None, seconds=time.perf_counter() - start, refusal=str(error))
        start = time.perf_counter()
        if self.significance:
            training_rows = self.events.split.get_training_rows(outer.index)
            metric = self.significance.compute_value(name, outer.index, outputs, training_rows, outer.inner_fold)
        else:
            metric = compute_metric(outer.data, outer.inner_fold, outputs)
        return Trial(options=options, figure=metric, seconds=sum(seconds) + time.perf_counter() - start)

    def _get_or_run_trial(self, name: str, outer: _OuterFold, options: dict[str, Any]) -> Trial:
        learner = self.events.config.learners[name]
        key = compute_fingerprint(get_code_fingerprint(), outer.digest, learner, options, self.events.config.seed)
        return self.store.get_or_run(key, partial(self._run_trial, name, options, outer))

    def search_method(self, job: tuple[_OuterFold, str]) -> tuple[int, str, list[Trial]]:
        """Run a search, or return the stored trials of a method that this command does not tune."""
        (outer, name), config = job, self.events.config
        learner, minutes = config.learners[name], config.tune.minutes
        if auxiliary := self.events.select_auxiliary(MAIN, outer.index, list_required_columns(config, name)):
            outer = replace(outer, digest=compute_fingerprint(outer.digest, auxiliary))
        if list_extra_inputs(config, name):
            outer = replace(outer, digest=compute_fingerprint(outer.digest, self.events.fingerprint_extra_inputs(name)))
        if name in self.events.varied:
            varied = self.events.get_method_training_set(FitTask(MAIN, name, outer.index), learner)
            outer = replace(outer, digest=compute_fingerprint(outer.digest, varied))
        if self.significance:
            outer = replace(outer, digest=compute_fingerprint(outer.digest, self.significance.compute_fingerprint()))
        if name in self.ranges:
            search_count = len(self.ranges) * (config.split.folds or 1)
            budget = Budget(
                config.tune.trials or (None if minutes else _DEFAULT_TRIAL_COUNT),
                minutes and 60 * minutes / search_count,
            )
            with self.monitor.track_step(f"Tuning {name}{describe_fold(config, outer.index)}") as progress:
                run_trial = partial(self._get_or_run_trial, name, outer)
                trials = run_search(
                    self.ranges[name], run_trial, budget, _get_metric_sign(config), config.seed, progress
                )
            self.store.record_search(learner, name, outer.digest, trials)
        return outer.index, name, self.store.get_last_search(learner, name, outer.digest)


def _get_metric_sign(config: Config) -> int:
    return -1 if config.target else 1


def _run_searches(loaded: LoadedConfig, tuner: _Tuner) -> Iterator[Search]:
    config = loaded.config
    jobs = ((outer, name) for outer in _iter_outer_folds(tuner.events) for name in config.learners)
    for fold, name, trials in tuner.executor.map(tuner.search_method, jobs):
        if valid_trials := [trial for trial in trials if trial.figure is not None]:
            best = max(valid_trials, key=lambda trial: _get_metric_sign(config) * (trial.figure or 0.0))
            yield Search(name, fold if config.split.folds else None, trials, best)
        elif trials:
            loaded.problems.add(("methods", name), f"no trial could be fitted: {trials[0].refusal}")
            raise loaded.problems.build_error()


def _build_tuned_config(config: Config, searches: Sequence[Search]) -> Config:
    methods, fold_options = dict(config.methods), dict(config.fold_options)
    for name in dict.fromkeys(search.method for search in searches):
        learner, best = (config.learners[name], [search.best.options for search in searches if search.method == name])
        if len(best) == (config.split.folds or 1) == 1:
            methods[name] = learner.with_options(best[0])
        elif len(best) == config.split.folds:
            # Each option is set either for all folds in `methods`, or per fold in `fold_options`.
            changed = {option for options in best for option in options}
            configured_options = learner.model_dump(mode="json")
            fold_options[name] = tuple(
                {option: configured_options[option] for option in sorted(changed)} | options for options in best
            )
            methods[name] = type(learner).model_validate(
                {key: value for key, value in configured_options.items() if key not in changed}
            )
    return config.model_copy(update={"methods": methods, "fold_options": fold_options})


def tune(
    config: ConfigSource,
    output: str | os.PathLike[str] | None = None,
    *,
    threads: int | None = None,
    cluster: ClusterChoice = None,
    overrides: Sequence[str] = (),
    force: bool = False,
    monitor: Monitor | None = None,
) -> TuningResult:
    """Search the methods' hyperparameters, and write a config with the best ones.

    The config's `tune` section defines the search. Trials are cross-validated on the training events only. With
    folds, each fold gets its own options from its own training events. Finished trials are stored next to `output`,
    so a repeated call resumes. This requires optuna.

    Args:
        config: The path of a YAML file, or a dict with the same keys.
        output: The YAML file to write. The default is `<config name>_tuned.yaml`.
        threads: The maximum number of threads. The default is the number of available CPUs.
        cluster: The Dask cluster to run on, which replaces the config's `cluster` key.
        overrides: Settings that replace the config's, such as `"tune.trials=50"`.
        force: Whether to replace an `output` that `tune` did not write, or that has been edited.
        monitor: The receiver of progress updates.

    Returns:
        The path of the tuned config, and the trials of each search.

    Raises:
        InputError: The config or `output` is invalid, or a method has no successful trial.
    """
    require_optuna()
    monitor = monitor or Monitor()
    loaded, inputs = load_config_and_inputs(config, overrides)
    settings = loaded.config
    ranges, uses_significance = _collect_search_ranges(settings), settings.tune.metric == "significance"
    if uses_significance:
        check_significance_metric(loaded)
    path = expand_user(output or f"{loaded.name}_tuned.yaml")
    if path.suffix.lower() not in (".yaml", ".yml") or (loaded.path and path.resolve() == loaded.path.resolve()):
        raise InputError(f"output '{path}' must be a new config file, ending in .yaml.")
    store = TrialStore(path, force)
    with open_executor(threads, cluster, settings.cluster) as executor:
        with monitor.track_step("Reading events") as progress:
            table = load_events(loaded, inputs, progress, executor)
        reweighted = reweight_samples(loaded, inputs, table, None, monitor)
        events = RunEvents(strip_inputs(settings), table, splits.assign_split(loaded, table), reweighted=reweighted)
        events = add_varied_events(events, loaded, inputs, monitor)
        significance = SignificanceMetric.read(loaded, inputs, events) if uses_significance else None
        searches = list(_run_searches(loaded, _Tuner(events, ranges, store, executor, monitor, significance)))
    store.write_config(
        run_info.dump_full_config(replace(loaded, config=_build_tuned_config(settings, searches)), inputs, None)
    )
    return TuningResult(path, "Significance" if uses_significance else "RMSE" if settings.target else "AUC", searches)
