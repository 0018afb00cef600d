"""The empirical distribution function of each variable, which the density methods use instead of its values.

Ranks do not depend on units, and are not stretched by heavy tails or sentinels such as -999.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from hepmva.data.training_set import TrainingSet
from hepmva.methods.preprocessing import moments
from hepmva.utils.arrays import Bools, Floats, Ints

_MIN_SPIKE_FRACTION = 0.01
# With equal weights, fractions fall exactly on round levels, where rounding would select the value.
_EPSILON = 1e-9


@dataclass(frozen=True, eq=False)
class Ranks:
    """One variable's sorted distinct values, and the fraction of absolute weight at or below each."""

    values: Floats
    fractions: Floats

    @property
    def is_spike(self) -> Bools:
        """The mask of the values that hold over 1% of the weight, as discrete values and sentinels do."""
        return np.diff(self.fractions, prepend=0.0) > _MIN_SPIKE_FRACTION + _EPSILON

    def find_quantile_indices(self, levels: Floats) -> Ints:
        """Return the index of the first value whose cumulative fraction reaches each of the `levels`."""
        return np.searchsorted(self.fractions[:-1], levels - _EPSILON)

    def compute_normal_scores(self, starts: Ints, stops: Ints) -> Floats:
        """Return the standard normal quantile of the middle of each range of values from `starts` to `stops`."""
        below = np.where(starts > 0, self.fractions[starts - 1], 0.0)
        middles = np.clip((below + self.fractions[stops - 1]) / 2, _EPSILON, 1 - _EPSILON)
        return np.array(list(map(NormalDist().inv_cdf, middles.tolist())))

    def compute_edges(self, cuts: Ints) -> Floats:
        """Return the edges just below the values at the indices `cuts`, where `len(values)` is the upper end.

        Each lies midway between two values, so that an integer has a bin of width 1.
        """
        values = self.values
        gaps = np.diff(values)[[0, -1]] if len(values) > 1 else np.full(2, max(1.0, abs(values[0]) * 1e-6))
        padded = np.concatenate(([values[0] - gaps[0]], values, [values[-1] + gaps[1]]))
        return np.asarray((padded[cuts] + padded[cuts + 1]) / 2)


def compute_ranks(data: TrainingSet) -> Iterator[Ranks]:
    """Yield the ranks of each variable of `data`."""
    return (Ranks(*distribution) for distribution in moments.compute_cdfs(data.x, np.abs(data.weight)))


def compute_normal_cdf(scores: Floats) -> Floats:
    """Return the standard normal distribution function at `scores`."""
    return np.array(list(map(NormalDist().cdf, scores.tolist())))
