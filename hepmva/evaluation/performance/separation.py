"""The separation 1/2 integral (s - b)^2 / (s + b) of the two classes' densities of one quantity."""

import numpy as np

from hepmva.evaluation.records import Estimate
from hepmva.evaluation.statistics.binning import assign_bins, compute_quantiles, isolate_ties
from hepmva.evaluation.statistics.weighted_histogram import divide_or_zero, fill_histogram
from hepmva.evaluation.statistics.weighted_sample import WeightedSample
from hepmva.utils.arrays import Array, Floats, Ints

_EVENTS_PER_BIN = 25
_MAX_BINS_PER_CLASS = 20


def choose_separation_cuts(column: Array, subsample: WeightedSample) -> Floats:
    """Return cuts at each class's quantiles of `column` in `subsample`, which are invariant under rescaling."""
    event_count = min(rows.effective_events for rows in subsample.classes)
    bin_count = int(np.clip(event_count / _EVENTS_PER_BIN, 1, _MAX_BINS_PER_CLASS))
    fractions = np.linspace(0, 1, bin_count + 1)
    return isolate_ties(np.concatenate([compute_quantiles(rows, column, fractions) for rows in subsample.classes]))


def estimate_separation(column: Array, weighted_sample: WeightedSample, subsample: WeightedSample) -> Estimate:
    """Estimate the separation of a column between signal and background. Missing values form an extra bin.

    Args:
        column: One value for each row of `ScoredEvents`.
        weighted_sample: The weighted sample to evaluate.
        subsample: A subsample of the test rows, from which bin edges are chosen.

    Returns:
        The separation, from 0 to 1.
    """
    cuts = choose_separation_cuts(column, subsample)
    return estimate_binned_separation(
        weighted_sample, assign_bins(weighted_sample.rows.take(column), cuts), len(cuts) + 2
    )


def estimate_binned_separation(weighted_sample: WeightedSample, bins: Ints, bin_count: int) -> Estimate:
    """Estimate the separation from binned values, corrected for the second-order bias of bin fluctuations.

    Args:
        weighted_sample: The weighted sample to evaluate.
        bins: The bin index of each row.
        bin_count: The number of bins.

    Returns:
        The separation, from 0 to 1.
    """
    boundary = len(weighted_sample.signal)
    signal = fill_histogram(weighted_sample.signal, bins[:boundary], bin_count)
    background = fill_histogram(weighted_sample.background, bins[boundary:], bin_count)
    s, b = np.maximum(signal.fractions, 0), np.maximum(background.fractions, 0)
    asymmetry = divide_or_zero(s - b, s + b)
    bias = 2 * divide_or_zero(b**2 * signal.fraction_variances + s**2 * background.fraction_variances, (s + b) ** 3)
    # The second-order expansion fails in a bin where signed weights nearly cancel.
    bias = np.minimum(bias, (s + b) / 2)
    value = np.sum(asymmetry * (s - b)) / 2 - bias.sum()
    gradient = np.empty(len(bins))
    for part, histogram, sign in ((slice(boundary), signal, 1), (slice(boundary, None), background, -1)):
        derivative = sign * asymmetry - asymmetry**2 / 2
        gradient[part] = ((derivative - np.sum(derivative * histogram.fractions)) / histogram.total)[bins[part]]
    return Estimate(value=float(np.clip(value, 0, 1)), error=weighted_sample.compute_error(gradient))
