"""The metric by which each task ranks models (AUC, mean AUC or RMSE), and weighted moments with their gradients."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from hepmva.evaluation.inputs import ScoredEvents
from hepmva.evaluation.performance.roc import RocCurve
from hepmva.evaluation.statistics.weighted_sample import ClassRows, Measurement, WeightedSample
from hepmva.evaluation.statistics.weights import sum_products
from hepmva.utils.arrays import Floats


@dataclass(frozen=True)
class Metric:
    """The metric of a task."""

    key: str
    """Its name in results.json."""
    sign: int
    """1 if higher is better, and -1 if lower is better."""
    measure: Callable[[WeightedSample, Floats], Measurement | None]
    """The function that computes it from a sample and the scores of that sample's rows."""

    def evaluate(self, weighted_sample: WeightedSample, scores: Floats) -> Measurement | None:
        """Compute the metric on `weighted_sample`, from `scores` for all rows of `ScoredEvents`."""
        return self.measure(weighted_sample, weighted_sample.rows.take(scores))


def get_metric(events: ScoredEvents) -> Metric:
    """Return the RMSE if `events` has a regression target, and otherwise the AUC (the mean AUC for multiclass)."""
    target = events.target
    if target is None:
        return Metric("auc", 1, _measure_auc)

    def measure_rmse(weighted_sample: WeightedSample, predictions: Floats) -> Measurement | None:
        return measure_square_root(
            measure_mean(weighted_sample.rows, (predictions - weighted_sample.rows.take(target)) ** 2)
        )

    return Metric("rmse", -1, measure_rmse)


def _measure_auc(weighted_sample: WeightedSample, scores: Floats) -> Measurement:
    def build_curve(pair: WeightedSample, values: Floats) -> RocCurve:
        return RocCurve(pair, *np.split(values, [len(pair.signal)]))

    if scores.ndim == 1:
        return build_curve(weighted_sample, scores).compute_auc()
    curves = (
        build_curve(pair, pair.reorder(column, weighted_sample))
        for pair, column in zip(weighted_sample.one_vs_rest, scores.T, strict=True)
    )
    return average_over_classes(weighted_sample, (curve.compute_auc() for curve in curves))


def average_over_classes(weighted_sample: WeightedSample, measurements: Iterable[Measurement]) -> Measurement:
    """Return the unweighted mean of `measurements`, which has one entry for each of `weighted_sample.one_vs_rest`."""
    value, gradient = 0.0, np.zeros(len(weighted_sample.rows))
    for pair, measurement in zip(weighted_sample.one_vs_rest, measurements, strict=True):
        value += measurement.value
        gradient += weighted_sample.reorder(measurement.gradient, pair)
    return Measurement(value / len(weighted_sample.classes), gradient / len(weighted_sample.classes))


def measure_mean(rows: ClassRows, values: Floats) -> Measurement:
    """Return the mean of `values`, one for each of `rows`, using the signed weights."""
    # Subtracting a value that occurs makes the mean of a constant exact.
    value = float(values[0]) + sum_products(rows.weight, values - values[0]) / rows.total
    return Measurement(value, (values - value) / rows.total)


def measure_variance(rows: ClassRows, values: Floats) -> Measurement:
    """Return the variance of `values`, one for each of `rows`, using the signed weights."""
    return measure_mean(rows, (values - measure_mean(rows, values).value) ** 2)


def measure_square_root(square: Measurement) -> Measurement | None:
    """Return the square root of `square`, or None if negative weights have made it negative."""
    if square.value < 0:
        return None
    value = math.sqrt(square.value)
    return Measurement(value, square.gradient / (2 * value) if value else square.gradient * 0)


def measure_r2(residual_square: Measurement, target_variance: Measurement) -> Measurement | None:
    """Return R^2 = 1 - `residual_square` / `target_variance`, or None if that variance is not positive."""
    if not target_variance.value > 0:
        return None
    ratio = residual_square.value / target_variance.value
    return Measurement(1 - ratio, (ratio * target_variance.gradient - residual_square.gradient) / target_variance.value)
