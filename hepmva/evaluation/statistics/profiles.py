"""The dependence of one quantity on another: profiles, correlation ratios and the response histogram."""

import numpy as np

from hepmva.evaluation.performance.metrics import measure_mean, measure_r2
from hepmva.evaluation.records import Estimate, Histogram2D, Profile
from hepmva.evaluation.statistics.binning import assign_bins, compute_quantiles, isolate_ties, make_uniform_edges
from hepmva.evaluation.statistics.weighted_histogram import (
    compute_bin_errors,
    divide_or_zero,
    fill_histogram,
    round_finite_values,
    round_values,
)
from hepmva.evaluation.statistics.weighted_sample import ClassRows, Measurement, WeightedSample
from hepmva.evaluation.statistics.weights import is_at_least
from hepmva.utils.arrays import Array, Floats, Ints

_EVENTS_PER_BIN = 100
_MIN_EVENTS = 10
_MAX_PROFILE_BINS = 12
_MAX_CORRELATION_RATIO_BINS = 50
_RESPONSE_BINS = 40
_RESPONSE_TAIL_FRACTION = 0.001


def choose_quantile_cuts(column: Array, subsample: ClassRows, max_bins: int = _MAX_PROFILE_BINS) -> Floats:
    """Choose the inner edges of bins with about equal weight. A frequent value gets its own bin.

    Args:
        column: One value for each row of `ScoredEvents`.
        subsample: A subsample of the test rows, from which bin edges are chosen.
        max_bins: The maximum number of bins.

    Returns:
        The edges, in increasing order.
    """
    bin_count = int(np.clip(subsample.effective_events / _EVENTS_PER_BIN, 3, max_bins))
    return isolate_ties(compute_quantiles(subsample, column, np.arange(1, bin_count) / bin_count))


def _compute_bin_means(weight: Floats, bins: Ints, bin_count: int, values: Array) -> Floats:
    """Return each bin's weighted mean, or 0 without positive weight. An extra last bin holds the missing values."""
    return divide_or_zero(np.bincount(bins, weight * values, bin_count + 1), np.bincount(bins, weight, bin_count + 1))


def compute_profile(rows: ClassRows, x: Array, cuts: Floats, y: Floats) -> Profile:
    """Compute the weighted mean and standard deviation of `y` in bins of `x`.

    Args:
        rows: The rows and their weights.
        x: The binned quantity, one value for each of `rows`.
        cuts: The inner bin edges.
        y: The averaged quantity, one value for each of `rows`.

    Returns:
        The profile, with None in bins that have too few effective events.
    """
    bins, bin_count, weight = assign_bins(x, cuts).astype(np.intp), len(cuts) + 1, rows.weight
    histogram = fill_histogram(rows, bins, bin_count)
    scale = np.append(divide_or_zero(np.ones(bin_count), histogram.sums), 0)[bins]
    means = _compute_bin_means(weight, bins, bin_count, y)
    centred = y - means[bins]
    variances = _compute_bin_means(weight, bins, bin_count, centred**2)
    # A bin's mean is fitted to its own events, which makes their spread too small (Bessel's correction).
    event_counts = np.where(is_at_least(histogram.effective_events, _MIN_EVENTS), histogram.effective_events, np.nan)
    correction = np.sqrt(event_counts / (event_counts - 1))
    deviations = np.sqrt(np.where(variances < 0, np.nan, variances)[:bin_count])
    variance_errors = compute_bin_errors(rows, bins, bin_count, (centred**2 - variances[bins]) * scale)
    mask = np.where(np.isnan(event_counts), np.nan, 1.0)
    return Profile(
        position=round_finite_values(
            mask * _compute_bin_means(np.abs(weight), bins, bin_count, np.nan_to_num(x))[:bin_count]
        ),
        mean=round_finite_values(mask * means[:bin_count]),
        mean_error=round_finite_values(correction * compute_bin_errors(rows, bins, bin_count, centred * scale)),
        deviation=round_finite_values(correction * deviations),
        deviation_error=round_finite_values(correction * divide_or_zero(variance_errors, 2 * deviations)),
    )


def compute_correlation_ratio(
    column: Array, test: WeightedSample, subsample: WeightedSample, target: Floats, target_variance: Measurement
) -> Estimate | None:
    """Compute the fraction of the target's variance that a column alone explains.

    This is the R^2 of the target's mean in bins of the column, minus its expected value for an independent column.
    Missing values form an extra bin.

    Args:
        column: One value for each row of `ScoredEvents`.
        test: The simulated test sample.
        subsample: A subsample of the test rows, from which bin edges are chosen.
        target: The target of each test row.
        target_variance: The variance of the target.

    Returns:
        The fraction, or None for a constant target.
    """
    rows, cuts = test.rows, choose_quantile_cuts(column, subsample.rows, _MAX_CORRELATION_RATIO_BINS)
    bins, bin_count = assign_bins(rows.take(column), cuts).astype(np.intp), len(cuts) + 2
    centred = target - measure_mean(rows, target).value
    residuals = centred - _compute_bin_means(rows.weight, bins, bin_count, centred)[bins]
    r2 = measure_r2(measure_mean(rows, residuals**2), target_variance)
    if r2 is None:
        return None
    sums = np.bincount(bins, rows.weight, bin_count)
    bias = divide_or_zero(compute_bin_errors(rows, bins, bin_count, residuals) ** 2, sums).sum() / (
        rows.total * target_variance.value
    )
    filled_count = np.count_nonzero(sums > 0)
    value = r2.value - bias * (filled_count - 1) / filled_count
    return Estimate(value=float(np.clip(value, 0, 1)), error=test.compute_error(r2.gradient))


def compute_response(rows: ClassRows, subsample: ClassRows, target: Floats, predictions: Floats) -> Histogram2D:
    """Histogram the prediction against the target.

    Args:
        rows: The test rows.
        subsample: A subsample of the test rows, from which bin edges are chosen.
        target: The true value for each row of `ScoredEvents`.
        predictions: The predicted value for each row of `ScoredEvents`.

    Returns:
        The fraction of the total weight in each cell.
    """
    fractions = np.array([_RESPONSE_TAIL_FRACTION, 1 - _RESPONSE_TAIL_FRACTION])
    bounds = np.concatenate([compute_quantiles(subsample, column, fractions) for column in (target, predictions)])
    edges = make_uniform_edges(bounds.min(), bounds.max(), _RESPONSE_BINS)
    sums, _, _ = np.histogram2d(rows.take(target), rows.take(predictions), [edges, edges], weights=rows.weight)
    return Histogram2D(edges=tuple(edges.tolist()), shares=tuple(map(round_values, sums / rows.total)))
