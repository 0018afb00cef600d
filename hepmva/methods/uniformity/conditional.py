"""The distribution of a score as a smooth function of the spectators.

The score is transformed step by step until it is a standard normal variable at every spectator value. Each step
smooths one moment over the spectators and removes it with an increasing map: first the mean, the width and the skew,
and then the fractions above several levels. All quantiles thus share the events' information, and each moment is
only as flexible as the events require.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import scipy

from hepmva.methods.uniformity.smoothing import SplineSmoother, choose_knots
from hepmva.predictors.base import Predictor
from hepmva.predictors.quantile_map import QuantileMap
from hepmva.utils.arrays import Array, Bools, Floats, Keys
from hepmva.utils.nonuniformity import find_quantiles
from hepmva.utils.statistics import count_effective_events

MIN_EVENTS = 50
"""The minimum effective event count from which a distribution is estimated."""
_SCORE_KNOT_COUNT = 129
_TAIL_EVENTS = 5
_TAIL_OFFSETS = np.array([0.25, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0])
_LEVELS = (0.0, -0.65, 0.65, -1.3, 1.3, -2.1, 2.1)
_EDGE_WIDTH = 0.12
_BUMP_WIDTH = 0.6
# Polynomials are constant beyond this many standard deviations, so that single events cannot dominate a moment.
_POLYNOMIAL_LIMIT = 2.75
_MAX_SLOPE_CHANGE = 0.7


@dataclass(frozen=True, eq=False)
class ScoreSample:
    """The events of the protected class. Each has several scores, whose `coefficients` sum to 1."""

    scores: Floats
    coefficients: Floats
    spectators: Array
    weight: Floats
    key: Keys

    def select_rows(self, rows: Bools) -> Self:
        """Return the sample of the mask `rows`."""
        return type(self)(*(column[rows] for column in vars(self).values()))

    @property
    def is_sufficient(self) -> bool:
        """Whether it has a positive sum of weights and `MIN_EVENTS` effective events."""
        return bool(self.weight.sum() > 0) and count_effective_events(self.weight) >= MIN_EVENTS


def _fit_normal_scores(values: Floats, sample: ScoreSample, knot_count: int) -> tuple[Floats, Floats]:
    """Return the knots and values of the increasing function that makes `values` standard normal overall."""
    limit = -scipy.special.ndtri(_TAIL_EVENTS / max(count_effective_events(sample.weight), MIN_EVENTS))
    levels = np.linspace(-limit, limit, knot_count)
    quantiles = find_quantiles(
        values.ravel(), (sample.coefficients * sample.weight[:, None]).ravel(), scipy.special.ndtr(levels)
    )
    # Tied values get the middle of their levels.
    knots, groups = np.unique(quantiles, return_inverse=True)
    levels = np.bincount(groups, levels) / np.bincount(groups)
    # Each tail continues with the slope of the outermost standard deviation.
    low, high = np.interp([levels[0] + 1, levels[-1] - 1], levels, knots)
    min_slope = 1e-3 * (np.ptp(knots) or max(abs(knots[0]), 1.0))
    lower = knots[0] - max(low - knots[0], min_slope) * _TAIL_OFFSETS[::-1]
    upper = knots[-1] + max(knots[-1] - high, min_slope) * _TAIL_OFFSETS
    return np.r_[lower, knots, upper], np.r_[levels[0] - _TAIL_OFFSETS[::-1], levels, levels[-1] + _TAIL_OFFSETS]


def _interpolate_levels(values: Floats, knots: Floats, levels: Floats) -> Floats:
    """Interpolate linearly, with a slope of 1 beyond the outer `knots`."""
    return np.asarray(np.interp(values, knots, levels) + values - np.clip(values, knots[0], knots[-1]))


def _evaluate_hermite(degree: int, z: Floats) -> Floats:
    clipped = np.clip(z, -_POLYNOMIAL_LIMIT, _POLYNOMIAL_LIMIT)
    return z if degree == 1 else np.asarray(scipy.special.eval_hermitenorm(degree, clipped))


@dataclass(frozen=True)
class _Moment:
    """A `statistic` of the normal score, and the `displacement` of that score which changes the statistic's mean."""

    statistic: Callable[[Floats], Floats]
    displacement: Callable[[Floats], Floats]

    @classmethod
    def from_degree(cls, degree: int) -> Self:
        """Return the moment of the Hermite polynomial of `degree`."""
        return cls(partial(_evaluate_hermite, degree), partial(_evaluate_hermite, degree - 1))

    @classmethod
    def from_level(cls, level: float) -> Self:
        """Return the fraction above `level`, with a smoothed step."""
        return cls(
            lambda z: np.tanh((z - level) / _EDGE_WIDTH), lambda z: 1 / (1 + np.square((z - level) / _BUMP_WIDTH))
        )

    def compute_steps(self, deviations: Floats) -> Floats:
        """Return the multiples of `displacement` that remove `deviations` of the mean, and keep the map increasing."""
        z = np.linspace(-5, 5, 501)
        response = np.average(np.gradient(self.statistic(z), z) * self.displacement(z), weights=np.exp(-z * z / 2))
        max_step = _MAX_SLOPE_CHANGE / max(np.abs(np.gradient(self.displacement(z), z)).max(), 1e-9)
        return np.asarray(np.clip(deviations / response, -max_step, max_step))


def _list_passes() -> list[list[_Moment]]:
    polynomials = [_Moment.from_degree(degree) for degree in (1, 2, 3)]
    return [polynomials[:2], polynomials, *[polynomials + list(map(_Moment.from_level, _LEVELS))] * 2]


def _fit_table(sample: ScoreSample, z: Floats, levels: Floats, knots: Sequence[Floats]) -> Floats:
    """Return the conditional normal score at each node and at each of the overall normal scores `levels`."""
    if not knots:
        return _interpolate_levels(levels, *_fit_normal_scores(z, sample, _SCORE_KNOT_COUNT // 8))
    smoother = SplineSmoother(knots, sample.spectators, sample.weight, sample.key)
    table = np.tile(levels, (math.prod(smoother.shape), 1))
    for moments in _list_passes():
        for moment in moments:
            values = np.sum(sample.coefficients * moment.statistic(z), axis=1)
            steps = moment.compute_steps(smoother.fit_values(values - np.average(values, weights=sample.weight)))
            z = z - (smoother.basis @ steps)[:, None] * moment.displacement(z)
            table -= steps[:, None] * moment.displacement(table)
        normal_scores = _fit_normal_scores(z, sample, _SCORE_KNOT_COUNT // 8)
        z, table = _interpolate_levels(z, *normal_scores), _interpolate_levels(table, *normal_scores)
    return table.reshape(*smoother.shape, -1)


def fit_quantile_map(predictor: Predictor, columns: Sequence[int], sample: ScoreSample) -> QuantileMap:
    """Fit the map from a predictor's score to its quantile in the protected class.

    Events that lack a spectator get their own distribution, as a function of the other spectator if there is one.
    If there are too few of them, they get that of all events.

    Args:
        predictor: The predictor whose scores are mapped.
        columns: The input columns that hold the spectators.
        sample: The scores, which must be sufficient.

    Returns:
        The predictor of the quantile's logit.
    """
    spectator_knots, is_present = choose_knots(sample.spectators), ~np.isnan(sample.spectators)
    score_knots, levels = _fit_normal_scores(sample.scores, sample, _SCORE_KNOT_COUNT)
    table = np.empty((*(len(knots) + 1 for knots in spectator_knots), len(levels)))
    for pattern in itertools.product((True, False), repeat=len(columns)):
        axes = np.flatnonzero(pattern)
        candidates = map(sample.select_rows, ((is_present == pattern).all(axis=1), is_present[:, axes].all(axis=1)))
        nodes = tuple(slice(-1) if has_axis else -1 for has_axis in pattern)
        if subset := next((candidate for candidate in candidates if candidate.is_sufficient), None):
            subset = ScoreSample(**vars(subset) | {"spectators": subset.spectators[:, axes]})
            z = np.interp(subset.scores, score_knots, levels)
            table[nodes] = _fit_table(subset, z, levels, [spectator_knots[axis] for axis in axes])
        else:
            table[nodes] = levels
    return QuantileMap(
        predictor,
        tuple(columns),
        spectator_knots,
        score_knots,
        scipy.special.log_ndtr(table) - scipy.special.log_ndtr(-table),
    )
