"""The comparison of several runs."""

import math
from collections.abc import Mapping

import numpy as np

from hepmva.evaluation.hypotheses import get_headline_hypothesis
from hepmva.evaluation.inputs import ScoredEvents
from hepmva.evaluation.performance.metrics import get_metric
from hepmva.evaluation.records import AnyResults, ComparedMethod, Comparison
from hepmva.evaluation.signal_region import has_candidates_by_score, restrict_events, transfer_measurement
from hepmva.evaluation.statistics.weighted_sample import Measurement, WeightedSample, select_test_sample
from hepmva.utils import hashing
from hepmva.utils.arrays import Ints, Keys
from hepmva.utils.errors import InputError
from hepmva.utils.hypotheses import format_hypothesis
from hepmva.utils.tasks import TASK_DESCRIPTIONS


def _hash_rows(events: ScoredEvents, test: WeightedSample) -> Keys:
    """Hash each test row's event, class or target, and weight. Floats are hashed as float32, to ignore rounding."""
    rows = test.rows
    keys = hashing.hash_integers(rows.take(events.event), "event")
    keys ^= rows.take(events.weight).astype(np.float32).view(np.uint32)
    for name, (_, part) in zip(test.names, test.split(keys), strict=True):
        part ^= np.uint64(sorted(test.names).index(name) << 32)
    if events.target is not None:
        keys = hashing.hash_integers(keys, "target") ^ rows.take(events.target).astype(np.float32).view(np.uint32)
    return hashing.hash_integers(keys, "row")


def fingerprint_test_set(events: ScoredEvents, test: WeightedSample) -> str:
    """Return a hash of the `test` rows of `events` that is independent of the order of rows and samples."""
    return f"{int(_hash_rows(events, test).sum()):016x}"


def _sort_canonically(events: ScoredEvents, test: WeightedSample) -> Ints:
    """Return the order of the test rows by hash, with ties broken by sample name."""
    samples = test.rows.samples
    name_ranks = np.argsort(np.argsort([sample.name for sample in samples]))
    return np.lexsort((np.repeat(name_ranks, [len(sample.rows) for sample in samples]), _hash_rows(events, test)))


def _describe_test_sets(groups: list[list[str]]) -> str:
    if len(groups) == 1:
        return "The runs have the same test events, so differences between methods are paired."
    description = "; ".join(" and ".join(group) for group in groups)
    return (
        "The test events differ between the runs, in selection, signal region, split, weights, classes or target. "
        f"Runs grouped by test set: {description}. Metrics may differ for that reason alone, so no differences are "
        "quoted between these groups."
    )


def _check_same_task(runs: Mapping[str, tuple[AnyResults, ScoredEvents]]) -> None:
    tasks = {results.task: run for run, (results, _) in runs.items()}
    if len(tasks) > 1:
        description = ", and ".join(f"'{run}' is for {TASK_DESCRIPTIONS[task]}" for task, run in tasks.items())
        raise InputError(f"these runs have no metric in common: {description}. Compare runs of the same task.")


def build_comparison(runs: Mapping[str, tuple[AnyResults, ScoredEvents]]) -> Comparison:
    """Rank the methods of several runs by their metric.

    Args:
        runs: The results and scored events of each run, by name. An event must have the same `event` in each.

    Returns:
        The ranking, with paired differences for the runs that have the best method's test set.

    Raises:
        InputError: If the runs have different tasks.
    """
    _check_same_task(runs)
    selected = {run: events for run, (_, events) in runs.items()}
    runs = {run: (results, restrict_events(events)) for run, (results, events) in runs.items()}
    tests = {run: select_test_sample(events, results.run.classes) for run, (results, events) in runs.items()}
    metrics = {run: get_metric(events) for run, (_, events) in runs.items()}
    groups: dict[str, list[str]] = {}
    for run, (_, events) in runs.items():
        groups.setdefault(fingerprint_test_set(events, tests[run]), []).append(run)
    entries = (
        ComparedMethod(run=run, method=name, figure=method.figure, difference=None, verdict=method.overtraining.verdict)
        for run, (results, _) in runs.items()
        for name, method in results.methods.items()
    )
    first, *others = sorted(
        entries, key=lambda entry: -metrics[entry.run].sign * entry.figure.value if entry.figure else math.inf
    )
    paired = next(group for group in groups.values() if first.run in group)
    orders = {run: _sort_canonically(runs[run][1], tests[run]) for run in paired}

    def measure_entry(entry: ComparedMethod) -> Measurement | None:
        """Return the entry's metric, with its gradient in the row order of the best run."""
        run, events, test = entry.run, selected[entry.run], tests[entry.run]
        if has_candidates_by_score(events):
            test = select_test_sample(restrict_events(events, entry.method))
        measurement = metrics[run].evaluate(test, events.scores[entry.method]) if run in paired else None
        if measurement is None:
            return None
        measurement = transfer_measurement(measurement, test, tests[run])
        influence = np.empty_like(measurement.gradient)
        influence[orders[first.run]] = (measurement.gradient * tests[run].rows.weight)[orders[run]]
        return Measurement(measurement.value, influence / tests[first.run].rows.weight)

    best = measure_entry(first)
    for index, entry in enumerate(others):
        if best and (measurement := measure_entry(entry)):
            others[index] = entry.model_copy(
                update={"difference": tests[first.run].compute_difference(measurement, best)}
            )
    return Comparison(
        figure_name=runs[first.run][0].figure_name,
        same_test_events=len(groups) == 1,
        message=_describe_test_sets(list(groups.values()))
        + "".join(
            f" The metrics of {run} are for {format_hypothesis(hypothesis)}."
            for run, (results, _) in runs.items()
            if (hypothesis := get_headline_hypothesis(results.samples))
        ),
        methods=(first, *others),
    )
