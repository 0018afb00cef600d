"""The two-sample Kolmogorov-Smirnov test for signed weights, tied values and events of several rows.

Putting the effective number of events into Kolmogorov's formula fails where weights depend on the value:
if the heavy events lie at one end, the difference of two cumulative shapes is no Brownian bridge. So the
probability that it crosses a level a is computed from its own variance v and quadratic variation q,

    P(a) = 1/2 integral a v^(-3/2) phi(a / sqrt(v)) nu dq,

which is the expected number of first crossings of a locally Brownian process, with nu <= 1 for the finite
steps of tied values. For equal weights P(a) = exp(-2 n a^2), so P at one level near the usual thresholds
gives the n that belongs in Kolmogorov's formula.
"""

import math
from dataclasses import dataclass

import numpy as np

from hepmva.evaluation.performance.roc import EfficiencyCurve
from hepmva.evaluation.statistics.binning import isolate_ties
from hepmva.evaluation.statistics.weighted_histogram import WeightedHistogram, divide_or_zero, fill_histogram
from hepmva.evaluation.statistics.weighted_sample import ClassRows
from hepmva.runtime.threads import split_into_blocks
from hepmva.utils.arrays import Floats

_GRID_POINTS = 100
_MATCHED_SIGMAS = 2.8


@dataclass(frozen=True)
class KSResult:
    """The distance and the p-value of a Kolmogorov-Smirnov test."""

    distance: float
    p_value: float


def _compute_kolmogorov_survival(scaled_distance: float) -> float:
    if scaled_distance < 0.1:
        return 1.0
    terms = np.arange(1, 101)
    return float(np.clip(-2 * np.sum((-1.0) ** terms * np.exp(-2 * (terms * scaled_distance) ** 2)), 0, 1))


def _compute_overshoot_correction(step: Floats) -> Floats:
    """Return Siegmund's nu: the fraction of a Brownian motion's crossings that a walk in finite steps also makes."""
    half = np.maximum(step / 2, 1e-6)
    below = np.array([math.erfc(-x / math.sqrt(2)) / 2 for x in half.tolist()])
    density = np.exp(-(half**2) / 2) / math.sqrt(2 * math.pi)
    return np.asarray((below - 0.5) / half / (half * below + density))


def compute_ks_p_value(
    distance: float, first: WeightedHistogram, second: WeightedHistogram, values_per_bin: Floats
) -> float:
    """Compute the p-value of a KS distance between two weighted distributions.

    Args:
        distance: The maximum absolute difference between the cumulative distributions.
        first: The cumulative histogram of the first sample.
        second: The cumulative histogram of the second sample, in the same bins.
        values_per_bin: The number of distinct values in each bin.

    Returns:
        The probability of a distance at least this large if the distributions are equal.
    """
    variance = (first.fraction_variances + second.fraction_variances)[1:]
    if distance < 1e-9:
        return 1.0
    if not variance.any():
        return 0.0
    variation = first.own_squares / first.total**2 + second.own_squares / second.total**2
    level = _MATCHED_SIGMAS * math.sqrt(variance.max())
    variance = np.maximum(variance, 1e-4 * variance.max())
    rate = level * variance**-1.5 * np.exp(-(level**2) / (2 * variance)) / math.sqrt(2 * math.pi) / 2
    step = np.sqrt(divide_or_zero(variation, values_per_bin))
    crossings = sum(
        np.sum(rate * variation[side] * _compute_overshoot_correction(level * step[side] / variance)) / 2
        for side in (slice(None, -1), slice(1, None))
    )
    at_one_point = math.erfc(_MATCHED_SIGMAS / math.sqrt(2)) / 2
    bounded = min(max(float(crossings), at_one_point), 0.5)
    return _compute_kolmogorov_survival(distance / level * math.sqrt(-math.log(bounded) / 2))


def _compute_distance(first: EfficiencyCurve, second: EfficiencyCurve) -> float:
    differences = (
        np.abs(first.evaluate(curve.scores[block]) - second.evaluate(curve.scores[block])).max()
        for curve in (first, second)
        for block in split_into_blocks(len(curve.scores), 1 << 18)
    )
    return float(max(differences))


def _count_distinct_per_bin(scores: Floats, cuts: Floats) -> Floats:
    distinct = scores[np.append(True, scores[1:] != scores[:-1])]
    return np.diff(np.searchsorted(distinct, cuts), prepend=0, append=len(distinct)).astype(np.float64)


def run_ks_test(first: tuple[ClassRows, EfficiencyCurve], second: tuple[ClassRows, EfficiencyCurve]) -> KSResult:
    """Test whether the independent samples `first` and `second` have the same score distribution.

    Each is a set of rows with the efficiency curve of their scores. The distance is unbinned.
    """
    distance = _compute_distance(first[1], second[1])
    fractions = np.arange(1, _GRID_POINTS) / _GRID_POINTS
    cuts = isolate_ties(np.concatenate([efficiency.find_cuts_reaching(fractions) for _, efficiency in (first, second)]))
    first_histogram, second_histogram = (
        fill_histogram(rows, efficiency.assign_bins(cuts), len(cuts) + 1, cumulative=True)
        for rows, efficiency in (first, second)
    )
    values = _count_distinct_per_bin(first[1].scores, cuts) + _count_distinct_per_bin(second[1].scores, cuts)
    return KSResult(distance, compute_ks_p_value(distance, first_histogram, second_histogram, values))
