"""The flatness loss: the cross entropy plus a penalty on the dependence of the score on the spectators.

The efficiency of every cut is uniform if the quantiles of the score do not depend on the spectators. So the
protected class is divided among the nodes b of a grid in the spectators, with linear interpolation, and each node's
events into slices j between fixed quantiles of the score. With the weight fraction P_bj and mean raw score m_bj,

    penalty = sum_bj c_j P_bj (m_bj - m_j)^2 / 2,

where m_j is the mean over the nodes and c_j a fixed factor. This is a squared Wasserstein distance. Unlike a penalty
on the efficiencies themselves (Rogozhnikov et al., arXiv:1410.4140), it is piecewise quadratic in the scores, so its
hessian is bounded and Newton steps apply. It takes linear time.
"""

import math
from dataclasses import dataclass
from typing import override

import numpy as np

from hepmva.methods.losses import LogisticLoss, Loss, LossData
from hepmva.runtime.jit import kernel, subroutine
from hepmva.utils.arrays import Array, Floats

_NODE_COUNT, _JOINT_NODE_COUNT = 12, 5
_CELL_COUNT, _SCORE_RANGE = 256, 5.0
"""Scores are ordered by histogram cells, which cover this many standard deviations on each side of the mean."""
_SLICE_EDGES = np.array([0, 0.1, 0.25, 0.4, 0.55, 0.7, 0.8, 0.88, 0.94, 0.98, 1])
_SLICE_FACTORS = np.array([[0.01, 0.03, 0.2, 0.5, 0.5, 0.7, 1, 1, 1, 0.5], np.ones(10)])
"""The factors c_j for background and for signal. Every useful cut rejects the background's lowest scores."""


def compute_quantile_coordinates(values: Array, weight: Floats) -> Floats:
    """Return the mid-rank in [0, 1] of each of `values` by |`weight`|, or NaN if it is missing or its weight is 0."""
    rows, coordinates = np.isfinite(values) & (weight != 0), np.full(len(values), np.nan)
    _, ranks = np.unique(values[rows], return_inverse=True)
    totals = np.bincount(ranks, np.abs(weight[rows]))
    coordinates[rows] = ((np.cumsum(totals) - totals / 2) / totals.sum())[ranks]
    return coordinates


@dataclass(frozen=True)
class FlatnessLoss(Loss):
    """The cross entropy plus `strength` times the penalty. Weights must not be negative."""

    spectators: tuple[str, ...]
    """One or two auxiliary columns from `compute_quantile_coordinates`, which are NaN in rows without a penalty."""
    protected_class_index: int
    strength: float
    hessian_factor: float = 1.0
    """The factor on the upper bound of the penalty's hessian. Boosting is stable down to its learning rate."""

    @override
    def evaluate(self, raw: Array, data: LossData) -> tuple[float, Array]:
        value, gradient = LogisticLoss().evaluate(raw, data)
        return value + self._add_penalties(raw, data, gradient, np.zeros_like(gradient)), gradient

    @override
    def compute_hessian(self, raw: Array, data: LossData) -> Array:
        return self.differentiate(raw, data)[1][None]

    @override
    def differentiate(self, raw: Array, data: LossData) -> tuple[Array, Array]:
        # Trees store derivatives in float32, in which the cross entropy is several times faster.
        raw = raw.astype(np.float32)
        gradient, hessian = LogisticLoss().differentiate(raw, data)
        self._add_penalties(raw, data, gradient, hessian)
        return gradient, hessian

    @override
    def get_initial_prediction(self, data: LossData) -> Floats:
        return LogisticLoss().get_initial_prediction(data)

    def _add_penalties(self, raw: Array, data: LossData, gradient: Array, hessian: Array) -> float:
        """Average the penalty over each spectator's grid and their joint one, and add its derivatives in place."""
        columns = [data.auxiliary[name] for name in self.spectators]
        grids = [(column, column, _NODE_COUNT, 1) for column in columns]
        if len(columns) == 2:
            grids.append((columns[0], columns[1], _JOINT_NODE_COUNT, _JOINT_NODE_COUNT))
        factors = _SLICE_FACTORS[self.protected_class_index] * (self.strength * data.weight.sum() / len(grids))
        unit_hessian = self.hessian_factor * factors.max()
        return sum(
            _add_penalty(raw[0], data.weight, *grid, factors, unit_hessian, gradient[0], hessian[0]) for grid in grids
        )


@subroutine
def _find_nodes(first: float, second: float, first_count: int, second_count: int) -> tuple[int, float, float]:
    """Return the grid node below two coordinates, and the distances from it in units of the node spacing."""
    first, second = first * (first_count - 1), second * (second_count - 1)
    first_node, second_node = min(int(first), first_count - 2), min(int(second), max(second_count - 2, 0))
    return second_node * first_count + first_node, first - first_node, second - second_node


@kernel
def _add_penalty(
    score: Array,
    weight: Floats,
    first: Floats,
    second: Floats,
    first_count: int,
    second_count: int,
    factors: Floats,
    unit_hessian: float,
    gradient: Array,
    hessian: Array,
) -> float:
    """Return the penalty on one grid of two coordinates, and add its derivatives to `gradient` and `hessian`."""
    rows, row_count = np.empty(len(score), np.uint32), 0
    for index in range(len(score)):
        rows[row_count] = index
        row_count += first[index] + second[index] >= 0
    rows = rows[:row_count]
    total, mean, mean_square = 0.0, 0.0, 0.0
    for row in rows:
        total += weight[row]
        mean += weight[row] * score[row]
        mean_square += weight[row] * score[row] ** 2
    if not total > 0:
        return 0.0
    normalisation, mean = 1 / total, mean / total
    scale = _CELL_COUNT / (2 * _SCORE_RANGE * math.sqrt(max(mean_square / total - mean**2, 1e-12)))
    layer_count, cells = min(second_count, 2), np.empty(row_count, np.uint32)
    histogram = np.zeros((first_count * second_count, _CELL_COUNT, 2))
    for index, row in enumerate(rows):
        position = _CELL_COUNT / 2 + scale * (score[row] - mean)
        cells[index] = cell = int(min(position, _CELL_COUNT - 1)) if position > 0 else 0
        node, first_offset, second_offset = _find_nodes(first[row], second[row], first_count, second_count)
        for layer in range(layer_count):
            layer_weight = weight[row] * (second_offset if layer else 1 - second_offset)
            for side in range(2):
                node_weight = layer_weight * (first_offset if side else 1 - first_offset)
                histogram[node + layer * first_count + side, cell, 0] += node_weight
                histogram[node + layer * first_count + side, cell, 1] += node_weight * score[row]
    value, residuals = _compare_quantiles(histogram, factors)
    for index, row in enumerate(rows):
        node, first_offset, second_offset = _find_nodes(first[row], second[row], first_count, second_count)
        residual = 0.0
        for layer in range(layer_count):
            lower, upper = residuals[node, cells[index]], residuals[node + 1, cells[index]]
            residual += (lower + first_offset * (upper - lower)) * (second_offset if layer else 1 - second_offset)
            node += first_count
        gradient[row] += normalisation * weight[row] * residual
        hessian[row] += normalisation * weight[row] * unit_hessian
    return normalisation * value


@kernel
def _compare_quantiles(histogram: Floats, factors: Floats) -> tuple[float, Floats]:
    """Compare the nodes' mean scores in each slice of `_SLICE_EDGES`.

    Args:
        histogram: The sums of weights and of weighted scores, of shape (nodes, cells, 2).
        factors: The factor on each slice.

    Returns:
        Half the weighted sum of squared residuals, and the mean residual of the slices that each cell overlaps.
    """
    node_count, slice_count = len(histogram), len(_SLICE_EDGES) - 1
    overlaps = np.empty((node_count * (_CELL_COUNT + slice_count), 3), np.int64)
    fractions, overlap_count = np.empty(len(overlaps)), 0
    weights, sums = np.zeros((node_count, slice_count)), np.zeros((node_count, slice_count))
    for node in range(node_count):
        node_weight, lower, index = histogram[node, :, 0].sum(), 0.0, 0
        for cell in range(_CELL_COUNT):
            cell_weight = histogram[node, cell, 0]
            upper, remaining = lower + cell_weight, 1.0 if cell_weight > 0 else 0.0
            while remaining > 0:
                edge = _SLICE_EDGES[index + 1] * node_weight
                is_split = upper > edge and index + 1 < slice_count
                fraction = min((edge - lower) / cell_weight, remaining) if is_split else remaining
                overlaps[overlap_count, 0], overlaps[overlap_count, 1], overlaps[overlap_count, 2] = node, cell, index
                fractions[overlap_count] = fraction
                weights[node, index] += fraction * cell_weight
                sums[node, index] += fraction * histogram[node, cell, 1]
                overlap_count, remaining = overlap_count + 1, remaining - fraction
                lower, index = edge if is_split else upper, index + is_split
    value, slice_residuals = 0.0, np.zeros((node_count, slice_count))
    for index in range(slice_count):
        overall = sums[:, index].sum() / weights[:, index].sum()
        for node in range(node_count):
            if weights[node, index] > 0:
                residual = sums[node, index] / weights[node, index] - overall
                slice_residuals[node, index] = factors[index] * residual
                value += factors[index] * weights[node, index] * residual**2 / 2
    residuals = np.zeros((node_count, _CELL_COUNT))
    for overlap in range(overlap_count):
        node, cell, index = overlaps[overlap, 0], overlaps[overlap, 1], overlaps[overlap, 2]
        residuals[node, cell] += fractions[overlap] * slice_residuals[node, index]
    return value, residuals
