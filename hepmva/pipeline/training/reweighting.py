"""The key `reweight`: fitting each sample's factors, applying them to the event table, and testing their closure."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hepmva.config import reweighting
from hepmva.config.auxiliary_columns import AUXILIARY_COLUMNS
from hepmva.config.loader import LoadedConfig
from hepmva.config.schema import Config
from hepmva.data.event_table import EventTable, stack_columns
from hepmva.evaluation.diagnostics.reweighting import check_reweighting, measure_auc, measure_closure, pair_samples
from hepmva.evaluation.findings import sort_findings
from hepmva.evaluation.records import AnyResults, Estimate, Reweighting
from hepmva.evaluation.statistics.weights import summarise_weights
from hepmva.loading import splits
from hepmva.loading.chunks import SampleInputs
from hepmva.methods.base import FitResult
from hepmva.methods.fitting import fit_learner
from hepmva.methods.reweighting import fitting
from hepmva.methods.trees.bdt import BDTLearner
from hepmva.models.archive import write_model
from hepmva.models.input_spec import InputSpec
from hepmva.models.reweighter import build_reweighter_model
from hepmva.models.verification import attach_test_vectors
from hepmva.pipeline.training.fit_store import FitStore
from hepmva.pipeline.training.fit_tasks import FoldResult, RunEvents
from hepmva.pipeline.training.reweighted_sample import ReweightedSample
from hepmva.utils import hashing
from hepmva.utils.arrays import Floats, Ints
from hepmva.utils.fingerprints import compute_fingerprint
from hepmva.utils.names import REWEIGHT_FACTOR, make_identifier
from hepmva.utils.progress import Monitor
from hepmva.utils.statistics import count_effective_events

_MIN_TEST_EVENTS = 20
_MAX_TEST_ROWS = 200_000


def get_reweighter_path(name: str) -> str:
    """Return the relative path of the model file that reweights the sample `name`."""
    return f"reweighters/{make_identifier(name)}.hepmva"


def _select_events(config: Config, table: EventTable, name: str, rows: Ints, weight: Floats) -> fitting.WeightedEvents:
    columns = [table.reweighting_inputs[path] for path in reweighting.resolve_variables(config, name)]
    keys = splits.compute_split_keys(table, config.seed)
    return fitting.WeightedEvents(stack_columns(columns, len(table), rows), weight[rows], keys[rows])


def _find_comparable_rows(config: Config, inputs: SampleInputs, table: EventTable, name: str) -> Ints:
    """Return the sample's rows that are fitted. A correction to blinded data omits the window that the data lacks."""
    rows = np.arange(len(table))[table.samples[name].rows]
    is_target_data = inputs[reweighting.get_requests(config)[name].to][0].is_data
    if reweighting.is_training_only(config, name) or not is_target_data or "passes_blind" not in table.auxiliary:
        return rows
    event = splits.compute_event_keys(table)[rows]
    return rows[~np.isin(event, event[table.auxiliary["passes_blind"][rows]])]


def _fit_sample(
    config: Config, inputs: SampleInputs, table: EventTable, name: str, store: FitStore | None
) -> tuple[ReweightedSample, Floats]:
    """Return the reweighter of one sample, and the out-of-fold factor of each of its rows."""
    request, indices = reweighting.get_requests(config)[name], np.arange(len(table))
    weight = table.weight.copy()
    if reweighting.is_training_only(config, name):
        for member in (name, request.to):
            weight[table.samples[member].rows] = splits.get_training_weights(config, table, member)
    original_rows = _find_comparable_rows(config, inputs, table, name)
    target_rows = indices[table.samples[request.to].rows]
    sample, original, target = (
        _select_events(config, table, name, rows, weight)
        for rows in (indices[table.samples[name].rows], original_rows, target_rows)
    )
    options = request.model_dump(mode="json")
    fingerprint = compute_fingerprint(options, config.seed, original_rows, vars(sample), vars(target))
    if not (result := store and store.load(fingerprint)):
        log_ratio = fitting.fit_log_ratio(original, target, config.seed)
        out_of_fold = log_ratio.predict(sample.x, fitting.assign_reweighting_folds(sample.key))
        lookup = fitting.fit_factor_lookup(out_of_fold, sample.weight, request)
        fit = FitResult(fitting.build_factor_predictor(log_ratio, lookup))
        result = FoldResult(fit, fitting.compute_factors(lookup, out_of_fold), None, 0.0, 0.0)
        if store:
            store.save(fingerprint, result)
    variables = tuple(reweighting.resolve_variables(config, name).values())
    spec = InputSpec(variables=variables, define=config.define, per_object=config.per_object, cuts_compare_nan=True)
    model = build_reweighter_model(REWEIGHT_FACTOR, options, spec, result.fit.predictor)
    return ReweightedSample(
        name, attach_test_vectors(model, sample.x), original_rows, target_rows, weight
    ), result.scores


def _apply_factors(config: Config, table: EventTable, name: str, factors: Floats) -> None:
    rows = table.samples[name].rows
    table.auxiliary[REWEIGHT_FACTOR][rows] = factors
    if not reweighting.is_training_only(config, name):
        table.weight[rows] *= factors
        for column_name, column in table.auxiliary.items():
            if AUXILIARY_COLUMNS[column_name].rule == "weight":
                column[rows] *= factors


def reweight_samples(
    loaded: LoadedConfig, inputs: SampleInputs, table: EventTable, store: FitStore | None, monitor: Monitor
) -> list[ReweightedSample]:
    """Fit the reweighters of a config, targets first, and change the weights of `table` in place.

    Args:
        loaded: The config.
        inputs: Each sample's files.
        table: The selected rows.
        store: The store of finished fits, if the command has one.
        monitor: Receives the progress.

    Returns:
        The reweighters.
    """
    fitted = []
    for name, request in reweighting.sort_requests(loaded.config).items():
        with (
            loaded.problems.collect_at(("samples", name, "reweight")),
            monitor.track_step(f"Reweighting {name} to {request.to}"),
        ):
            sample, factors = _fit_sample(loaded.config, inputs, table, name, store)
            _apply_factors(loaded.config, table, name, factors)
            fitted.append(sample)
        loaded.problems.raise_if_any()
    return fitted


def _run_two_sample_test(
    config: Config, table: EventTable, sample: ReweightedSample, weight: Floats
) -> Estimate | None:
    """Train a `bdt` on half of the events to separate the samples, and return its AUC on the other half."""
    keys = splits.compute_split_keys(table, config.seed)
    training, test_rows = [], []
    for rows in (sample.original_rows, sample.target_rows):
        draw = hashing.hash_to_uniform(keys[rows], "two-sample test")
        is_used = np.abs(draw - 0.5) < _MAX_TEST_ROWS / len(rows)
        training.append(_select_events(config, table, sample.name, rows[is_used & (draw < 0.5)], weight))
        test_rows.append(rows[is_used & (draw >= 0.5)])
    parts = [*(events.weight for events in training), *(weight[rows] for rows in test_rows)]
    if not all(part.sum() > 0 and count_effective_events(part) >= _MIN_TEST_EVENTS for part in parts):
        return None
    predictor = fit_learner(BDTLearner.model_validate({}), fitting.join_samples(*training), config.seed).predictor
    scores, rows = np.zeros(len(table)), np.concatenate(test_rows)
    scores[rows] = predictor.predict_raw(_select_events(config, table, sample.name, rows, weight).x)[:, 0]
    return measure_auc(pair_samples(test_rows[1], test_rows[0], weight, splits.compute_event_keys(table)), scores)


def _evaluate_sample(config: Config, table: EventTable, sample: ReweightedSample) -> Reweighting:
    rows, event = table.samples[sample.name].rows, splits.compute_event_keys(table)
    factors, new_weight = table.auxiliary[REWEIGHT_FACTOR][rows], sample.weight.copy()
    new_weight[rows] *= factors
    before, after = (
        pair_samples(sample.target_rows, sample.original_rows, weight, event) for weight in (sample.weight, new_weight)
    )
    matched = reweighting.resolve_variables(config, sample.name)
    columns = [(variable, table.reweighting_inputs[path], True) for path, variable in matched.items()]
    used = {text for variable in matched.values() for text in (variable.expr, variable.name)}
    request = reweighting.get_requests(config)[sample.name]
    others = () if reweighting.is_blinded_by_score(config, request.to) else config.variables
    columns += [(item, table.variables[item.branch], False) for item in others if not used & {item.expr, item.name}]
    closure = {
        variable.name: measure_closure(before, after, column, variable.label or variable.name, is_matched)
        for variable, column, is_matched in columns
    }
    limit = 0.999 * fitting.get_max_factor(request, sample.weight[rows])
    return Reweighting(
        target=request.to,
        training_only=reweighting.is_training_only(config, sample.name),
        model=get_reweighter_path(sample.name),
        effective_events_before=summarise_weights(sample.weight[rows], event[rows]).effective_events,
        effective_events_after=summarise_weights(new_weight[rows], event[rows]).effective_events,
        max_factor=factors.max(),
        truncated_fraction=new_weight[rows][factors >= limit].sum() / new_weight[rows].sum(),
        auc_before=_run_two_sample_test(config, table, sample, sample.weight),
        auc_after=_run_two_sample_test(config, table, sample, new_weight),
        closure={name: record for name, record in closure.items() if record},
    )


def add_closure_results(record: AnyResults, events: RunEvents) -> AnyResults:
    """Return `record` with the closure and the findings of the reweighted samples of `events`."""
    results = {sample.name: _evaluate_sample(events.config, events.table, sample) for sample in events.reweighted}
    findings = sort_findings([*record.findings, *check_reweighting(results)])
    return record.model_copy(update={"reweighting": results, "findings": findings})


def write_reweighters(directory: Path, samples: Sequence[ReweightedSample]) -> None:
    """Write the model file of each of `samples` below `directory`."""
    for sample in samples:
        path = directory / get_reweighter_path(sample.name)
        path.parent.mkdir(exist_ok=True)
        write_model(sample.model, path)
