"""A method's yields in the signal region, and the test of whether its cuts change the slope of a sideband."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from hepmva.evaluation.inputs import UNEVALUATED_CLASSES, Extrapolation, ScoredEvents
from hepmva.evaluation.records import Estimate, WorkingPoint
from hepmva.evaluation.records.signal_region import RegionYields, SlopeCheck
from hepmva.evaluation.statistics.sideband_fit import SidebandFit, SidebandModel
from hepmva.evaluation.statistics.weighted_sample import ProcessRows, WeightedSample
from hepmva.evaluation.statistics.weights import make_weight_summary
from hepmva.utils.arrays import Bools, Floats
from hepmva.utils.names import SIDEBAND_VARIABLE
from hepmva.utils.statistics import count_effective_events

_MIN_EVENTS = 10
_FALSE_ALARM_PROBABILITY = 0.001
"""The bound for all slope tests of a run together."""
_MIN_BIAS = 0.05


def _check_slopes(
    events: ScoredEvents, rows: ProcessRows, fit: Extrapolation, scores: Floats, points: Sequence[WorkingPoint]
) -> Iterator[SlopeCheck]:
    # A flat shape has no slope to compare, and a linear one often has no positive fit after a cut.
    model = SidebandModel("exponential", np.array(fit.sidebands), np.array(fit.window))
    x, event = events.auxiliary[SIDEBAND_VARIABLE][rows.rows], events.event[rows.rows]

    def fit_rows(mask: Bools) -> SidebandFit | None:
        has_enough = count_effective_events(rows.weight[mask]) >= _MIN_EVENTS
        return model.fit(x[mask], rows.weight[mask], event[mask]) if has_enough else None

    sideband_count = sum(bool(sample.extrapolation) for sample in events.samples.values())
    test_count = sideband_count * len(events.scores) * len(points)
    uncut = fit_rows(np.ones(len(x), np.bool_))
    for index, point in enumerate(points):
        if point.cut is None:
            continue
        passes = scores[rows.rows] >= point.cut
        passing, failing, ratio, biased = fit_rows(passes), fit_rows(~passes), None, None
        if uncut and passing:
            value = passing.factor / uncut.factor
            # The passing events are a subset of all events, so the variances subtract.
            variance = (passing.factor_error / passing.factor) ** 2 - (uncut.factor_error / uncut.factor) ** 2
            ratio, biased = Estimate(value=value, error=value * math.sqrt(max(variance, 0))), False
            if failing and abs(value - 1) > _MIN_BIAS:
                error = math.hypot(passing.slope_error, failing.slope_error)
                p_value = math.erfc(abs(passing.slope - failing.slope) / (math.sqrt(2) * error))
                biased = p_value < _FALSE_ALARM_PROBABILITY / test_count
        yield SlopeCheck(sample=rows.name, working_point=index, yield_ratio=ratio, biased=biased)


def summarise_region(
    events: ScoredEvents, test: WeightedSample, scores: Floats, points: Sequence[WorkingPoint]
) -> RegionYields:
    """Collect one method's yields in the signal region, and test the sidebands' slopes at its working points.

    Args:
        events: The method's result of `restrict_events`.
        test: Their test sample.
        scores: The method's score for each row of `events`.
        points: The method's working points.

    Returns:
        The record.
    """
    return RegionYields(
        signal=test.signal.summarise_weights(),
        background=test.background.summarise_weights(),
        samples={
            name: make_weight_summary(sample.sum_weights, sample.sum_weights_error**2)
            for name, sample in events.samples.items()
            if sample.sample_class not in UNEVALUATED_CLASSES
        },
        slope_checks=tuple(
            check
            for rows in test.background.samples
            if (fit := events.samples[rows.name].extrapolation)
            for check in _check_slopes(events, rows, fit, scores, points)
        ),
    )
