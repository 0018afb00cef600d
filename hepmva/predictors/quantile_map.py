"""The form that maps a score to its quantile at the event's spectator values."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import override

import numpy as np

from hepmva.data.features import Features
from hepmva.predictors.base import Predictor, require
from hepmva.predictors.transforms import require_finite
from hepmva.utils.arrays import Array, Floats, Ints, Matrix


def _locate_values(knots: Floats, values: Array) -> tuple[Ints, Floats]:
    """Return the interval of `knots` nearest to each value, and the value's position in it, from 0 to 1 inside."""
    left = np.searchsorted(knots[1:-1], values, side="right")
    return left, (values - knots[left]) / (knots[left + 1] - knots[left])


def iterate_corners(knots: Sequence[Floats], spectators: Array) -> Iterator[tuple[tuple[Ints, ...], Floats]]:
    """Yield the terms of a multilinear interpolation on a grid.

    Args:
        knots: The increasing node positions of each axis. A value beyond them is moved to the nearest one.
        spectators: The values, with one column for each axis. NaN selects the index `len(knots[axis])`.

    Yields:
        For each corner of the rows' grid cells, its index on each axis and its coefficient.
    """
    axes = []
    for axis_knots, values in zip(knots, spectators.T, strict=True):
        left, fraction = _locate_values(axis_knots, values)
        is_missing = np.isnan(values)
        fraction = np.where(is_missing, 1.0, np.clip(fraction, 0, 1))
        left = np.where(is_missing, len(axis_knots) - 1, left)
        axes.append(((left, 1 - fraction), (left + 1, fraction)))
    for corner in itertools.product(*axes):
        yield tuple(index for index, _ in corner), np.prod([factor for _, factor in corner], axis=0)


@dataclass(frozen=True, eq=False)
class QuantileMap(Predictor):
    """A multilinear interpolation of `logits` in the spectator `columns` and in the output of `predictor`.

    It is constant beyond the outer knots of a spectator, and linear beyond those of the score.
    """

    form = "quantile_map"
    predictor: Predictor
    columns: tuple[int, ...]
    spectator_knots: tuple[Floats, ...]
    score_knots: Floats
    logits: Floats
    """One axis for each spectator, whose additional last entry is for a missing value, and then one for the score."""

    def __post_init__(self) -> None:
        require(isinstance(self.predictor, Predictor), "a quantile map has no predictor")
        require(0 < len(self.columns) == len(self.spectator_knots) <= 2, "a quantile map needs one or two spectators")
        is_known = (isinstance(column, int) and 0 <= column < self.input_count for column in self.columns)
        require(all(is_known), "a quantile map names an unknown column")
        for knots in (*self.spectator_knots, self.score_knots):
            require_finite(knots, 1, "a quantile map's knots")
            require(len(knots) > 1 and (np.diff(knots) > 0).all(), "a quantile map's knots do not increase")
        shape = (*(len(knots) + 1 for knots in self.spectator_knots), len(self.score_knots))
        require_finite(self.logits, len(shape), "a quantile map's logits")
        require(self.logits.shape == shape, "a quantile map's logits do not match its knots")

    @property
    @override
    def input_count(self) -> int:
        return self.predictor.input_count

    @property
    @override
    def structures(self) -> tuple[str, ...]:
        return self.predictor.structures

    def map_scores(self, scores: Floats, spectators: Array) -> Floats:
        """Return the logit of the quantile of each of `scores`, at its row of `spectators`."""
        left, fraction = _locate_values(self.score_knots, scores)
        total = np.zeros(len(scores))
        for node, coefficient in iterate_corners(self.spectator_knots, spectators):
            first = self.logits[*node, left]
            total += coefficient * (first + fraction * (self.logits[*node, left + 1] - first))
        return total

    @override
    def predict_raw(self, x: Matrix) -> Floats:
        return self.predict_raw_features(Features(x))

    @override
    def predict_raw_features(self, features: Features) -> Floats:
        scores = self.predictor.predict_raw_features(features)
        require(scores.shape[1] == 1, "a quantile map needs a predictor with one output")
        return self.map_scores(scores[:, 0], features.x[:, self.columns])[:, None]
