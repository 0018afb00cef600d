"""Exact efficiencies of the cut `score >= cut`, from one sort of each class's scores."""

import decimal
import math
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from hepmva.evaluation.statistics.weighted_histogram import WeightedHistogram, fill_histogram
from hepmva.evaluation.statistics.weighted_sample import Measurement, WeightedSample
from hepmva.evaluation.statistics.weights import ROUNDING_TOLERANCE, sum_products
from hepmva.runtime.threads import split_into_blocks
from hepmva.utils.arrays import Array, Bools, Floats, Ints


class EfficiencyCurve:
    """The efficiency of one class as a function of the cut, with signed weights."""

    def __init__(self, scores: Floats, weight: Floats) -> None:
        order = np.argsort(scores)
        self.scores = scores[order]
        from_top = np.zeros(len(scores) + 1)
        np.cumsum(weight[order[::-1]], out=from_top[1:])
        from_top /= from_top[-1]
        self._fractions = from_top[::-1]
        self.order = order.astype(np.min_scalar_type(len(order)))
        self._signed = bool(weight.min() < 0)

    def evaluate(self, cuts: ArrayLike) -> Floats:
        """Return the weighted fraction of scores at or above each of `cuts`."""
        return np.asarray(self._fractions[np.searchsorted(self.scores, np.asarray(cuts))])

    def evaluate_above(self, cuts: ArrayLike) -> Floats:
        """Return the weighted fraction of scores strictly above each of `cuts`."""
        return np.asarray(self._fractions[np.searchsorted(self.scores, np.asarray(cuts), "right")])

    @cached_property
    def _running_max(self) -> Floats:
        """From the highest score down, the largest efficiency of that or any tighter cut."""
        fractions = self._fractions[:-1]
        if self._signed:
            within_tie = np.append(False, self.scores[1:] == self.scores[:-1])
            return np.maximum.accumulate(np.where(within_tie, -np.inf, fractions)[::-1])
        return fractions[::-1]

    def _find_first_above(self, fractions: Floats) -> Floats:
        """Return the highest score whose efficiency exceeds each of `fractions`, or minus infinity."""
        index = len(self.scores) - 1 - np.searchsorted(self._running_max, fractions, "right")
        return np.where(index >= 0, self.scores[index], -np.inf)

    def find_cuts_reaching(self, targets: ArrayLike) -> Floats:
        """Return the tightest cuts whose efficiencies are at least `targets`."""
        return self._find_first_above(np.minimum(targets, 1.0) * (1 - ROUNDING_TOLERANCE))

    def find_cuts_exceeding(self, targets: ArrayLike) -> Floats:
        """Return the tightest cuts whose efficiencies exceed `targets`, or minus infinity if there is none."""
        return self._find_first_above(np.asarray(targets) * (1 + ROUNDING_TOLERANCE))

    def find_next_score(self, cuts: Floats) -> Floats:
        """Return the lowest score above each of `cuts`, or infinity."""
        index = np.searchsorted(self.scores, cuts, "right")
        return np.where(index < len(self.scores), self.scores.take(index, mode="clip"), np.inf)

    def find_neighbours(self, cuts: Floats) -> tuple[Floats, Floats]:
        """Return the highest score that fails and the lowest that passes each of `cuts`, infinite if there is none."""
        index = np.searchsorted(self.scores, cuts)
        return (
            np.where(index > 0, self.scores[index - 1], -np.inf),
            np.where(index < len(self.scores), self.scores.take(index, mode="clip"), np.inf),
        )

    def assign_bins(self, cuts: ArrayLike) -> Ints:
        """Return the number of increasing `cuts` that each row passes."""
        starts = np.searchsorted(self.scores, np.asarray(cuts))
        sizes = np.diff(starts, prepend=0, append=len(self.scores))
        bins = np.empty(len(self.scores), np.int16)
        bins[self.order] = np.repeat(np.arange(len(sizes), dtype=np.int16), sizes)
        return bins


def find_blinding_cut(scores: Floats, eval_weight: Floats) -> float:
    """Return the cut with 50% efficiency for signal `scores` with `eval_weight`.

    If the weights have no positive sum, return minus infinity, which blinds every event.
    """
    has_weight = eval_weight != 0
    if not eval_weight.sum() > 0:
        return -math.inf
    return float(EfficiencyCurve(scores[has_weight], eval_weight[has_weight]).find_cuts_reaching(0.5))


class RocCurve:
    """The ROC curve of one score on one weighted sample."""

    def __init__(self, weighted_sample: WeightedSample, signal_scores: Floats, background_scores: Floats) -> None:
        self.weighted_sample = weighted_sample
        self.signal = EfficiencyCurve(signal_scores, weighted_sample.signal.weight)
        self.background = EfficiencyCurve(background_scores, weighted_sample.background.weight)

    @classmethod
    def from_scores(cls, weighted_sample: WeightedSample, scores: Floats) -> RocCurve:
        """Build the curve of `weighted_sample` from `scores` for all rows of `ScoredEvents`."""
        return cls(weighted_sample, weighted_sample.signal.take(scores), weighted_sample.background.take(scores))

    @property
    def min_score(self) -> float:
        return float(min(self.signal.scores[0], self.background.scores[0]))

    @property
    def max_score(self) -> float:
        return float(max(self.signal.scores[-1], self.background.scores[-1]))

    def find_background_cuts(self, targets: ArrayLike) -> Floats:
        """Return the loosest cuts from which on the background efficiency is at most `targets`, or infinity."""
        too_loose = self.background.find_cuts_exceeding(targets)
        return np.minimum(self.signal.find_next_score(too_loose), self.background.find_next_score(too_loose))

    def assign_bins(self, cuts: ArrayLike) -> Ints:
        """Return the number of increasing `cuts` that each row of the sample passes."""
        return np.concatenate([self.signal.assign_bins(cuts), self.background.assign_bins(cuts)])

    def find_neighbours(self, cuts: ArrayLike) -> list[tuple[float, float]]:
        """Return, for each of `cuts`, the interval (low, high] of cuts that select the same rows."""
        values = np.asarray(cuts, np.float64)
        lows, highs = zip(self.signal.find_neighbours(values), self.background.find_neighbours(values), strict=True)
        return list(zip(np.maximum(*lows).tolist(), np.minimum(*highs).tolist(), strict=True))

    def shorten_cuts(self, cuts: ArrayLike) -> tuple[float, ...]:
        """Return, for each of `cuts`, the shortest decimal that selects the same rows."""
        return tuple(find_shortest_decimal(low, high) for low, high in self.find_neighbours(cuts))

    def apply_cut(self, cut: float) -> Bools:
        """Return whether each row of the sample passes `cut`."""
        return self.assign_bins([cut]) > 0

    def fill_histograms(self, cuts: Floats, *, cumulative: bool = False) -> tuple[WeightedHistogram, WeightedHistogram]:
        """Return the signal and background histograms between increasing `cuts`, which may be `cumulative`.

        Bin 0 lies below the first cut.
        """
        bin_count = len(cuts) + 1
        return (
            fill_histogram(
                self.weighted_sample.signal, self.signal.assign_bins(cuts), bin_count, cumulative=cumulative
            ),
            fill_histogram(
                self.weighted_sample.background, self.background.assign_bins(cuts), bin_count, cumulative=cumulative
            ),
        )

    def compute_auc(self) -> Measurement:
        """Compute the area under the curve.

        The gradient is that of DeLong, DeLong and Clarke-Pearson, Biometrics 44 (1988) 837.
        """
        signal, background = self.weighted_sample.classes
        gradient = np.empty(len(signal) + len(background))
        signal_gradient, background_gradient = gradient[: len(signal)], gradient[len(signal) :]
        auc = compute_auc(self.signal, self.background, signal.weight, signal_gradient)
        _fill_fraction_above(background_gradient, self.background, self.signal)
        signal_gradient -= 1 - auc
        signal_gradient /= -signal.total
        background_gradient -= auc
        background_gradient /= background.total
        return Measurement(auc, gradient)


def compute_auc(signal: EfficiencyCurve, background: EfficiencyCurve, signal_weight: Floats, out: Floats) -> float:
    """Compute the weighted fraction of pairs in which the signal scores higher, with ties as half.

    Args:
        signal: The sorted signal scores.
        background: The sorted background scores.
        signal_weight: The weights that `signal` was built from.
        out: Receives, for each signal row, the fraction of the background that scores higher.

    Returns:
        The area under the ROC curve.
    """
    _fill_fraction_above(out, signal, background)
    return 1 - sum_products(out, signal_weight) / float(signal_weight.sum())


def find_shortest_decimal(low: float, high: float) -> float:
    """Return the number with the fewest significant digits that is above `low` and at most `high`.

    >>> find_shortest_decimal(0.71283, 0.71356), find_shortest_decimal(-0.2591, -0.2417)
    (0.713, -0.25)
    >>> find_shortest_decimal(0.3, 0.4)
    0.4
    """
    if low < 0 <= high:
        return 0.0
    for digits in range(1, 17):
        rounded = float(decimal.Context(digits, decimal.ROUND_FLOOR).create_decimal(repr(high)))
        if rounded > low:
            return rounded
    return high


def _fill_fraction_above(out: Array, curve: EfficiencyCurve, other: EfficiencyCurve) -> None:
    for block in split_into_blocks(len(curve.scores), 1 << 18):
        scores = curve.scores[block]
        out[curve.order[block]] = (other.evaluate(scores) + other.evaluate_above(scores)) / 2
