"""`hepmva train`: load, split, fit, score, evaluate, report."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from hepmva import report
from hepmva.config.auxiliary_columns import AUXILIARY_COLUMNS
from hepmva.config.loader import LoadedConfig
from hepmva.config.schema import Config
from hepmva.config.templates import resolve_templates
from hepmva.data.event_table import EventTable
from hepmva.data.folds import SplitAssignment
from hepmva.evaluation.hypotheses import add_hypothesis_results, select_hypothesis
from hepmva.evaluation.inputs import ScoredEvents
from hepmva.evaluation.records import AnyResults, Results
from hepmva.evaluation.summary import evaluate_run
from hepmva.execution.executors import ClusterChoice, open_executor
from hepmva.execution.shards import Shard, ShardStatus
from hepmva.loading import splits
from hepmva.loading.blinded_source import is_blinded
from hepmva.loading.chunks import check_and_get_signatures, strip_inputs
from hepmva.models.archive import write_model
from hepmva.pipeline.outputs import results, scores_file
from hepmva.pipeline.outputs.directory import OutputDirectory, write_files
from hepmva.pipeline.outputs.templates import write_templates
from hepmva.pipeline.start import ConfigSource
from hepmva.pipeline.training import blinding, reweighting, run_info, signal_region
from hepmva.pipeline.training.analysis_spec import build_analysis_spec
from hepmva.pipeline.training.assembly import ScoredModel, assemble_models
from hepmva.pipeline.training.existing_models import score_existing_models
from hepmva.pipeline.training.fit_runner import FitRunner, compute_marker_names, fit_and_score
from hepmva.pipeline.training.fit_store import FitStore
from hepmva.pipeline.training.fit_tasks import list_fit_tasks
from hepmva.pipeline.training.hypotheses import score_hypotheses
from hepmva.pipeline.training.run import CONFIG_NAME, Output, Run, get_file_signatures, prepare_run, read_events
from hepmva.pipeline.training.sensitivity import add_sensitivity
from hepmva.pipeline.training.systematics import add_systematics
from hepmva.pipeline.training.varied_training import add_varied_training_records
from hepmva.predictors.links import logit_to_score
from hepmva.report.tables.hypotheses import list_labelled_cuts
from hepmva.report.workers import Worker, start_workers
from hepmva.runtime.threads import limit_threads
from hepmva.utils.arrays import Array
from hepmva.utils.progress import Monitor


@dataclass(frozen=True, eq=False)
class _ScoredRun:
    branches: dict[str, Array]
    """The branches of scores.root."""
    events: ScoredEvents
    models: dict[str, ScoredModel]
    directory: OutputDirectory


def _get_run_name(loaded: LoadedConfig) -> str:
    """Return the run's name, which is the name of the parent directory for a file called `config`."""
    return loaded.path.parent.name if loaded.path and loaded.name == "config" else loaded.name


def _build_bookkeeping_branches(table: EventTable, split: SplitAssignment) -> dict[str, Array]:
    lengths = [file.rows.stop - file.rows.start for file in table.files]
    return {
        "entry": table.entry,
        **({} if table.object_index is None else {"object_index": table.object_index}),
        "file_index": np.repeat(np.array([file.index for file in table.files], np.int32), lengths),
        "event_id": table.ids,
        "event_key": splits.compute_event_keys(table),
        "weight": table.weight,
        "eval_weight": splits.compute_evaluation_weights(table, split),
        "is_test": split.is_test,
        "is_train": split.is_train,
        "fold": split.fold,
    }


def _train_and_score(run: Run, runner: FitRunner) -> _ScoredRun:
    config, inputs, table, split = run.loaded.config, run.inputs, runner.events.table, runner.events.split
    region_columns, extrapolations = signal_region.extrapolate_sidebands(run.loaded, inputs, table)
    models = score_existing_models(
        run.loaded, run.existing, inputs, table, split.is_test & ~runner.events.is_data, runner.monitor
    )
    models |= assemble_models(config, table, split, fit_and_score(runner))
    models = {name: score_hypotheses(config, table, split, scored) for name, scored in models.items()}
    analysis = build_analysis_spec(config, inputs, table)
    models = {name: replace(scored, model=replace(scored.model, analysis=analysis)) for name, scored in models.items()}
    branches = _build_bookkeeping_branches(table, split) | table.variables | table.spectators

    models = {
        name: blinding.attach_rules(config, table, branches["eval_weight"], scored) for name, scored in models.items()
    }
    visible = blinding.find_visible_rows(table, branches["event_key"], models.values())
    is_saved = visible | ~blinding.get_search_data_mask(config, table)
    saved_rows = slice(None) if is_saved.all() else is_saved
    branches = {name: column[saved_rows] for name, column in branches.items()}
    auxiliary = {name: column[saved_rows] for name, column in (table.auxiliary | region_columns).items()}
    branches |= {name: column for name, column in auxiliary.items() if AUXILIARY_COLUMNS[name].is_saved}
    branches["event_key"] = blinding.renumber_data_events(
        config, branches["event_key"], runner.events.is_data[saved_rows]
    )
    models = {name: models[name].select_rows(saved_rows) for name in config.methods}
    for scored in models.values():
        branches |= scored.model.split_by_branch(scored.scores) | scored.hypothesis_scores

    counts = {name: int(is_saved[sample.rows].sum()) for name, sample in table.samples.items()}
    samples = {
        name: run_info.summarise_sample(
            config, name, inputs[name], table.samples[name], {key: column[rows] for key, column in branches.items()}
        ).model_copy(update={"extrapolation": extrapolations.get(name)})
        for name, rows in scores_file.iter_sample_slices(counts)
    }
    scores = {name: model.scores for name, model in models.items()}
    hypothesis_scores = {name: column for model in models.values() for name, column in model.hypothesis_scores.items()}
    flags = signal_region.flag_best_candidates(
        config, branches | auxiliary, scores | hypothesis_scores, runner.events.is_data[saved_rows]
    )
    branches |= flags
    events = scores_file.build_scored_events(
        branches, samples, scores, auxiliary | flags, table.variables, table.spectators, visible[saved_rows]
    )
    events = select_hypothesis(replace(events, hypothesis_scores=hypothesis_scores))
    sample_is_blinded = [is_blinded(config, name, inputs[name][0].is_data) for name in counts]
    branches = blinding.mask_positions(branches, np.repeat(sample_is_blinded, list(counts.values())))
    return _ScoredRun(branches, events, models, run.get_fingerprinted_directory(get_file_signatures(table)))


def _write_report(directory: Path, record: AnyResults, workers: Sequence[Worker], figures: bool) -> None:
    files = {CONFIG_NAME: record.run.config.encode(), results.RESULTS_NAME: record.model_dump_json().encode()}
    write_files(directory, files | report.render_report(record, workers, figures=figures))


def _write_scores_and_models(directory: Path, scored: _ScoredRun, record: AnyResults, config: Config) -> None:
    scores_file.write_scores(directory / scores_file.SCORES_NAME, scored.branches, scored.events.samples, config)
    (directory / "models").mkdir()
    for name, method in scored.models.items():
        cuts = list_labelled_cuts(record, name) if isinstance(record, Results) else ()
        write_model(replace(method.model, working_points=cuts), directory / results.get_model_path(name))
    if record.task != "regression":
        write_templates(directory / "templates", record)


def train(
    config: ConfigSource,
    output: Output = None,
    *,
    threads: int | None = None,
    cluster: ClusterChoice = None,
    overrides: Sequence[str] = (),
    force: bool = False,
    fresh: bool = False,
    monitor: Monitor | None = None,
) -> results.SavedResults:
    """Train and compare the methods of a config, and write the models, scores and report.

    Each finished fit is stored in the results directory, so a repeated call resumes an interrupted run and retrains
    only the methods that changed.

    Args:
        config: The path of a YAML file, or a dict with the same keys, in which a sample's files may be a DataFrame or
            an awkward array.
        output: The results directory. The default is the config's `output`, or else `results/<config name>`.
        threads: The maximum number of threads. The default is the number of available CPUs.
        cluster: The Dask cluster to run on, which replaces the config's `cluster` key.
        overrides: Settings that replace the config's, such as `"methods.bdt.trees=200"`.
        force: Whether to replace another config's results, or files that hepmva did not write.
        fresh: Whether to ignore stored fits and train everything again.
        monitor: The receiver of progress updates.

    Returns:
        The results, with access to the metrics, models and scores.

    Raises:
        InputError: The config or an input file is invalid, or `output` cannot be written.
    """
    monitor = monitor or Monitor()
    run = prepare_run(config, output, overrides, force)
    settings, store = run.loaded.config, FitStore(run.directory.path, fresh)
    store.warn_about_other_versions()
    with open_executor(threads, cluster, settings.cluster) as executor:
        runner = read_events(run, store, executor, monitor)
        scored = _train_and_score(run, runner)
    figures = settings.report.figures
    figure_pool: AbstractContextManager[list[Worker]] = start_workers() if figures else nullcontext([])
    with limit_threads(threads), figure_pool as figure_workers:
        with monitor.track_step("Evaluating"):
            methods = {name: model.trained for name, model in scored.models.items()}
            info = run_info.build_run_info(_get_run_name(run.loaded), settings, run.config_text)
            log_ratio = scored.events.auxiliary.get("true_log_ratio")
            true_scores = None if log_ratio is None else logit_to_score(log_ratio)
            templates = resolve_templates(settings)
            record = evaluate_run(info, scored.events, methods, settings.working_points, templates, true_scores)
            record = add_varied_training_records(record, settings)
            record = reweighting.add_closure_results(record, runner.events)
            evaluate = partial(evaluate_run, info, requests=settings.working_points, templates=templates)
            record = add_hypothesis_results(record, scored.events, methods, evaluate)
            models = {name: item.model for name, item in scored.models.items()}
            record = add_systematics(record, run, runner.events, scored.events, models, monitor)
        record = add_sensitivity(record, scored.events, settings, monitor)
        with monitor.track_step("Writing the report"), scored.directory.replace_files() as staging:
            reweighting.write_reweighters(staging, runner.events.reweighted)
            _write_scores_and_models(staging, scored, record, settings)
            _write_report(staging, record, figure_workers, figures)
    store.remove_outdated()
    return results.SavedResults(run.directory.path, record)


def train_shard(
    config: ConfigSource,
    output: Output,
    shard: Shard,
    *,
    threads: int | None,
    cluster: ClusterChoice,
    overrides: Sequence[str],
    force: bool,
    fresh: bool,
    monitor: Monitor,
) -> int:
    """Run and store the fits of `shard` for a later `train` to gather, and return their number.

    The other arguments are those of `train`.
    """
    run = prepare_run(config, output, overrides, force)
    if not (tasks := shard.select_tasks(list_fit_tasks(run.loaded.config))):
        return 0
    # A shard is itself a job, and does not start the config's cluster.
    with open_executor(threads, cluster) as executor:
        runner = read_events(run, FitStore(run.directory.path, fresh), executor, monitor)
        return sum(1 for _ in runner.run_tasks(tasks))


def get_training_status(
    config: ConfigSource, output: Output, *, overrides: Sequence[str], force: bool, fresh: bool
) -> ShardStatus:
    """Return which fits of a `train` call with these arguments are complete, without reading events."""
    run = prepare_run(config, output, overrides, force)
    file_signatures, store = check_and_get_signatures(run.loaded, run.inputs), FitStore(run.directory.path, fresh)
    is_done = not fresh and run.get_fingerprinted_directory(file_signatures).is_up_to_date()
    names = compute_marker_names(strip_inputs(run.loaded.config), file_signatures).values()
    return ShardStatus(
        run.directory.path, [is_done or store.has_completion_marker(name) for name in names], not is_done
    )
