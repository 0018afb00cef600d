"""Penalised spline regression on one or two spectators, with signed weights and automatic smoothness."""

import math
from collections.abc import Sequence

import numpy as np
import scipy  # Its submodules are slow to import, and are loaded on first use.

from hepmva.predictors.quantile_map import iterate_corners
from hepmva.utils.arrays import Array, Floats, Ints, Keys

_KNOT_COUNTS = {1: 48, 2: 18}
_TAIL_FRACTION = 5e-4
_PENALTY_STRENGTHS = np.logspace(-6, 8, 57)
# Above 1, so that repeated fits to the same residuals do not accumulate noise.
_NOISE_FACTOR = 1.4
_MIN_NET_WEIGHT_FRACTION = 0.05


def choose_knots(spectators: Array) -> tuple[Floats, ...]:
    """Return the knots of each column of `spectators`. Their spacing is between equal counts and equal widths."""
    knot_count, knots = _KNOT_COUNTS[spectators.shape[1]], []
    fractions = np.linspace(_TAIL_FRACTION, 1 - _TAIL_FRACTION, 1000)
    for column in spectators.T:
        values = column[np.isfinite(column)].astype(np.float64)
        if len(distinct := np.unique(values)) > knot_count:
            quantiles = np.quantile(values, fractions)
            position = 2 * fractions + (quantiles - quantiles[0]) / (np.ptp(quantiles) or 1.0)
            distinct = np.unique(np.interp(np.linspace(position[0], position[-1], knot_count), position, quantiles))
        knots.append(distinct if len(distinct) > 1 else np.array([0.0, 1.0]))
    return tuple(knots)


def _build_penalty(shape: Sequence[int]) -> Floats:
    """Return the quadratic form of the squared second differences, plus a weak one of the first differences."""

    def build_term(orders: Ints) -> Floats:
        differences = [np.diff(np.eye(size), order, axis=0) for size, order in zip(shape, orders, strict=True)]
        first, *others = (difference.T @ difference for difference in differences)
        return np.asarray(np.kron(first, *others) if others else first)

    axes = np.eye(len(shape), dtype=int)
    second_order = np.sum([build_term(first + second) for first in axes for second in axes], axis=0)
    return np.asarray(second_order + np.sum([build_term(axis) for axis in axes], axis=0) * (2 / max(shape)) ** 2)


class SplineSmoother:
    """Estimates the weighted mean of a per-row value at the nodes of a grid.

    Nodes without events, as outside a Dalitz plot or between two sidebands, continue their neighbours smoothly.

    Args:
        knots: The node positions of each spectator.
        spectators: The rows' values, without NaN.
        weight: The rows' signed weights.
        key: A value that the rows of one event share.
    """

    def __init__(self, knots: Sequence[Floats], spectators: Array, weight: Floats, key: Keys) -> None:
        self.shape = tuple(map(len, knots))
        rows, size = np.arange(len(weight)), (len(weight), math.prod(self.shape))
        first, *others = (
            scipy.sparse.csr_array((coefficient, (rows, np.ravel_multi_index(node, self.shape))), size)
            for node, coefficient in iterate_corners(knots, spectators)
        )
        self.basis = sum(others, first)
        """The matrix that interpolates from the nodes to the rows."""
        weight = weight * size[1] / np.abs(weight).sum()
        self._event_weights = scipy.sparse.csr_array((weight, (np.unique(key, return_inverse=True)[1], rows)))
        # Signed weights could make the Gram matrix indefinite, so it has |weight| scaled to the local signed sum.
        net_fraction = (weight @ self.basis) / np.maximum(np.abs(weight) @ self.basis, 1e-300)
        local_weight = np.abs(weight) * np.maximum(self.basis @ net_fraction, _MIN_NET_WEIGHT_FRACTION)
        gram = (self.basis.T @ (self.basis * local_weight[:, None])).toarray()
        roughness, self._modes = scipy.linalg.eigh(penalty := _build_penalty(self.shape), gram + penalty)
        self._roughness = np.clip(roughness, 0, 1)

    def fit_values(self, values: Floats) -> Floats:
        """Return the smoothed `values` at each node, with the smoothness that minimises Mallows' estimate of risk."""
        by_event = self._event_weights @ (self.basis * values[:, None])
        projections = by_event.sum(axis=0) @ self._modes
        variances = np.sum(self._modes * ((by_event.T @ by_event) @ self._modes), axis=0)
        mass = 1 - self._roughness
        gains = 1 / (mass + _PENALTY_STRENGTHS[:, None] * self._roughness)
        risks = (gains**2 * mass - 2 * gains) @ projections**2 + 2 * _NOISE_FACTOR * gains @ variances
        return np.asarray(self._modes @ (gains[np.argmin(risks)] * projections))
