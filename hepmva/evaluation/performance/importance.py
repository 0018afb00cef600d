"""Variable importance: the degradation of the metric when an input is shuffled or removed."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from hepmva.data.features import Features
from hepmva.evaluation.inputs import ScoredEvents, TrainedMethod
from hepmva.evaluation.performance.metrics import Metric
from hepmva.evaluation.records import Estimate, RankedVariable
from hepmva.evaluation.statistics.weighted_sample import Measurement, WeightedSample
from hepmva.runtime import threads
from hepmva.utils import hashing
from hepmva.utils.arrays import Floats

_SLOW_TYPES = {"knn", "kde", "svm"}
_SLOW_ROW_DIVISOR = 10
_BATCH_ROWS = 16_384


def rank_variables(estimates: Mapping[str, Estimate]) -> tuple[RankedVariable, ...]:
    """Return `estimates`, which are keyed by variable name, as a ranking with the largest value first."""
    ranking = (RankedVariable(name=name, **dict(estimate)) for name, estimate in estimates.items())
    return tuple(sorted(ranking, key=lambda variable: -variable.value))


def _choose_rows_per_class(method_type: str, test: WeightedSample, input_count: int) -> int:
    """Aim at a tenth of the test rows in total, within limits that keep the uncertainties and the cost small."""
    rows = int(np.clip(min(len(test.rows) / 10, 200_000 / input_count), 2000, 20_000))
    if method_type in _SLOW_TYPES:
        rows = max(rows // _SLOW_ROW_DIVISOR, 400)
    return rows // min(len(test.classes), 4)


def _rank_degradations(
    weighted_sample: WeightedSample, metric: Metric, scores: Floats, changed: Iterable[tuple[str, Measurement | None]]
) -> tuple[RankedVariable, ...]:
    unchanged = metric.evaluate(weighted_sample, scores)
    degradations = {
        name: weighted_sample.estimate(unchanged - measurement if metric.sign > 0 else measurement - unchanged)
        for name, measurement in changed
        if unchanged and measurement
    }
    return rank_variables(degradations)


def compute_permutation_importance(
    events: ScoredEvents, test: WeightedSample, metric: Metric, method: TrainedMethod, scores: Floats, seed: int
) -> tuple[RankedVariable, ...]:
    """Measure the degradation of the metric when each input is shuffled, on a subsample of the test set.

    Args:
        events: The scored events of the run.
        test: The simulated test sample.
        metric: The metric of the task.
        method: The trained method.
        scores: One score for each row of `ScoredEvents`.
        seed: The seed of the permutation.

    Returns:
        The inputs by decreasing importance. Empty if the method cannot score modified inputs.
    """
    rescore = method.rescore
    input_count = len(events.variables) + len(method.structures)
    if rescore is None or not input_count:
        return ()
    weighted_sample = test.draw_subsample(_choose_rows_per_class(method.type, test, input_count))
    rows = weighted_sample.rows
    columns = [*events.variables.values(), *method.extra_inputs.values()]
    x = np.empty((len(rows), len(columns)), np.float32)
    for index, column in enumerate(columns):
        x[:, index] = rows.take(column)
    structures = {name: source.select_rows(rows.indices) for name, source in method.structures.items()}
    fold = rows.take(events.fold)
    # Pairing rows by their events' numbers makes the result independent of the order of the files.
    by_event = np.argsort(hashing.hash_integers(rows.take(events.event), seed), kind="stable")
    donors = np.empty_like(by_event)
    donors[by_event] = np.roll(by_event, len(by_event) // 2)

    def measure_permutations() -> Iterator[tuple[str, Measurement | None]]:
        names, features = list(events.variables), Features(x, structures)
        # Neighbour searches are inefficient for small batches, so several permutations are scored together.
        for group in threads.split_into_blocks(len(names), max(_BATCH_ROWS // max(len(x), 1), 1)):
            repeated = np.tile(np.arange(len(x)), group.stop - group.start)
            shuffled = features[repeated]
            for copy, index in enumerate(range(group.start, group.stop)):
                shuffled.x[copy * len(x) : (copy + 1) * len(x), index] = x[donors, index]
            batches = np.split(rescore(shuffled, fold[repeated]), group.stop - group.start)
            yield from (
                (name, metric.measure(weighted_sample, batch))
                for name, batch in zip(names[group], batches, strict=True)
            )
        for name, structure in structures.items():
            swapped = Features(x, structures | {name: structure[donors]})
            yield name, metric.measure(weighted_sample, rescore(swapped, fold))

    return _rank_degradations(weighted_sample, metric, scores, measure_permutations())


def compute_retraining_importance(
    test: WeightedSample, metric: Metric, method: TrainedMethod, scores: Floats
) -> tuple[RankedVariable, ...]:
    """Measure the degradation of the metric when the method is retrained without each variable.

    Args:
        test: The simulated test sample.
        metric: The metric of the task.
        method: The trained method.
        scores: One score for each row of `ScoredEvents`.

    Returns:
        The variables by decreasing importance. Empty unless the method was retrained.
    """
    if not method.without:
        return ()
    measurements = ((name, metric.evaluate(test, reduced_scores)) for name, reduced_scores in method.without.items())
    return _rank_degradations(test, metric, scores, measurements)
