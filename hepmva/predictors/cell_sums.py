"""Conversion of the weight sums in a bin or neighbourhood to likelihood ratios or to a mean target.

The last axis of `cell_sums` holds the sum of weights in each class, and then the sum of all squared weights. For
regression it holds the sums of weight times target, of weights, and of squared weights.
"""

from functools import reduce

import numpy as np

from hepmva.utils.arrays import Array, Floats

MIN_EVENTS = 1e-6
"""The floor of a density, which keeps its logarithm finite."""
TINY = 1e-100


def sum_by_cell(cell: Array, cell_count: int, target: Array, weight: Floats, class_count: int) -> Floats:
    """Accumulate the weight sums of each cell.

    Args:
        cell: Each event's cell index.
        cell_count: The number of cells.
        target: Each event's class index or regression target.
        weight: Each event's weight.
        class_count: The number of classes, or 0 for regression.

    Returns:
        One row of sums for each cell.
    """
    if class_count:
        sums = np.bincount(class_count * cell + target, weight, class_count * cell_count).reshape(
            cell_count, class_count
        )
    else:
        sums = np.column_stack((np.bincount(cell, weight * target, cell_count), np.bincount(cell, weight, cell_count)))
    return np.column_stack((sums, np.bincount(cell, weight**2, cell_count)))


def _sum_last_axis(sums: Floats) -> Floats:
    """Sum over the last axis. This is several times faster than `np.sum` for a short axis."""
    return np.asarray(reduce(np.add, np.moveaxis(sums, -1, 0)))[..., None]


def add_prior(cell_sums: Floats, events: float = 1.0) -> Floats:
    """Return the class sums in `cell_sums`, clipped at 0, plus a number of `events` split equally among classes.

    An added event has the local effective weight sum(w^2) / sum(w) (Bohm and Zech, arXiv:1309.1287).
    That grows where weights cancel or one dominates, and so pulls an uncertain ratio towards 1.
    """
    sums, squares = np.maximum(cell_sums[..., :-1], 0.0), np.maximum(cell_sums[..., -1:], TINY)
    total = np.maximum(_sum_last_axis(sums), np.sqrt(squares))
    return np.asarray(sums + events / sums.shape[-1] * squares / total)


def compute_logits(cell_sums: Floats) -> Floats:
    """Return the finite log(signal / background) of `cell_sums`, or each class's log fraction for multiclass."""
    sums = add_prior(cell_sums)
    return np.log(sums[..., 1:] / sums[..., :1] if sums.shape[-1] == 2 else sums / _sum_last_axis(sums))


def compute_mean_target(cell_sums: Floats) -> Floats:
    """Return the mean target of `cell_sums`, shrunk to 0 where the weight sum is below half its uncertainty."""
    error = np.sqrt(np.maximum(cell_sums[..., 2], TINY))
    return np.asarray(cell_sums[..., 0] / np.maximum(cell_sums[..., 1], error / 2))


def compute_log_probabilities(raw_sums: Floats, smoothed: Floats) -> Floats:
    """Return each class's log probability per cell: totals from `raw_sums`, class fractions from `smoothed`."""
    # Where weights cancel, the content is known only to within its uncertainty.
    content = np.maximum(_sum_last_axis(raw_sums[:, :-1]), np.sqrt(raw_sums[:, -1:])).clip(min=MIN_EVENTS)
    sums = add_prior(smoothed)
    sums *= content / _sum_last_axis(sums)
    return np.asarray(np.log(sums / sums.sum(axis=0)))
