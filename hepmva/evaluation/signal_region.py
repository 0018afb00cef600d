"""The weights with which rows count in S and B: in the signal region, and for one candidate per event."""

import math
from dataclasses import replace

import numpy as np

from hepmva.evaluation.inputs import UNEVALUATED_CLASSES, SampleSummary, ScoredEvents
from hepmva.evaluation.statistics.weighted_sample import Measurement, WeightedSample
from hepmva.evaluation.statistics.weights import index_events, make_weight_summary, sum_by_event, sum_products
from hepmva.utils.arrays import Floats, count_true
from hepmva.utils.names import BEST_CANDIDATE, REGION_FACTOR, get_best_candidate_branch


def has_candidates_by_score(events: ScoredEvents) -> bool:
    """Return whether each method of `events` chooses its own best candidates."""
    return any(get_best_candidate_branch(method) in events.auxiliary for method in events.scores)


def compute_region_factors(events: ScoredEvents, method: str | None = None) -> Floats | None:
    """Compute the factor on each row's weight with which it counts in S or B.

    It is 1 in the signal region, the transfer factor in a sideband, and 0 elsewhere and for all but the best candidate.

    Args:
        events: The scored events of the run.
        method: The method whose scores choose the best candidates, with `best_candidate: score`. With None, an
            event's candidates count equally instead, so the factors do not depend on any score.

    Returns:
        The factors, or None if the run has neither `signal_region` nor `best_candidate`.
    """
    factors = [events.auxiliary[name] for name in (REGION_FACTOR, BEST_CANDIDATE) if name in events.auxiliary]
    if has_candidates_by_score(events) and method is not None:
        factors.append(events.auxiliary[get_best_candidate_branch(method)])
    elif has_candidates_by_score(events):
        samples = events.samples.values()
        # Samples of class data are excluded, since their rows depend on the blinding by score.
        is_counted = np.repeat(
            [item.sample_class not in UNEVALUATED_CLASSES for item in samples], [item.selected for item in samples]
        )
        _, event_index = np.unique(events.event, return_inverse=True)
        factors.append(1 / np.maximum(np.bincount(event_index, is_counted), 1)[event_index])
    return np.prod(factors, axis=0, dtype=np.float64) if factors else None


def _restrict_sample(
    events: ScoredEvents, sample: SampleSummary, rows: slice, weight: Floats, reference: Floats
) -> tuple[SampleSummary, Floats]:
    """Return the summary and evaluation weights. The test rows' `reference` weights are scaled to all rows' sum."""
    is_test = events.is_test[rows]
    total, test_total = float(reference.sum()), float(reference[is_test].sum())
    scale = total / test_total if total * test_total > 0 else len(is_test) / max(count_true(is_test), 1)
    eval_weight = scale * weight * is_test
    value = float(eval_weight.sum()) if test_total else total
    # The influence of each row on this ratio estimator.
    influence = eval_weight + (value / total if total * test_total > 0 else 0) * reference * (1 - scale * is_test)
    by_event = sum_by_event(influence if test_total else reference, index_events(events.event[rows]))
    variance = sum_products(by_event, by_event)
    if fit := sample.extrapolation:
        variance += (value * fit.factor_error / fit.factor) ** 2
    update = {
        "sum_weights": value,
        "sum_weights_error": math.sqrt(variance),
        "effective_events": make_weight_summary(value, variance).effective_events,
    }
    return sample.model_copy(update=update), eval_weight


def restrict_events(events: ScoredEvents, method: str | None = None) -> ScoredEvents:
    """Return the events with the weights, evaluation weights and sample yields from which S and B are computed.

    Args:
        events: The scored events of the run, with the weights of all selected rows.
        method: As in `compute_region_factors`.

    Returns:
        The same rows with those factors applied, or `events` itself if there are none.
    """
    factors = compute_region_factors(events, method)
    if factors is None:
        return events
    weight = events.weight * factors
    # The scores of training rows are biased, so the choice of candidates among them must not enter the yields.
    reference = events.weight * np.asarray(compute_region_factors(events))
    samples, eval_weight, stop = {}, np.zeros(len(weight)), 0
    for name, sample in events.samples.items():
        rows = slice(stop, stop := stop + sample.selected)
        samples[name], eval_weight[rows] = _restrict_sample(events, sample, rows, weight[rows], reference[rows])
    applied = {REGION_FACTOR, BEST_CANDIDATE, *map(get_best_candidate_branch, events.scores)}
    auxiliary = {name: column for name, column in events.auxiliary.items() if name not in applied}
    return replace(events, samples=samples, weight=weight, eval_weight=eval_weight, auxiliary=auxiliary)


def transfer_measurement(measurement: Measurement, source: WeightedSample, target: WeightedSample) -> Measurement:
    """Express a measurement on one method's best candidates as one on all candidates, so that methods can be paired.

    Args:
        measurement: A measurement on `source`.
        source: The test sample of one method's `restrict_events`.
        target: The test sample of `restrict_events` without a method, which contains the rows of `source`.

    Returns:
        The same value, with the gradient for the rows of `target`.
    """
    if source is target:
        return measurement
    influence = np.zeros(len(source.event_numbers))
    influence[source.rows.indices] = measurement.gradient * source.rows.weight
    return replace(measurement, gradient=target.rows.take(influence) / target.rows.weight)
