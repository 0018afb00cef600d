"""Nonuniformity: the RMS relative deviation of a cut's efficiency over quantile bins of a spectator."""

import math
from dataclasses import dataclass

import numpy as np

from hepmva.utils.arrays import Array, Bools, Floats, Ints

EFFICIENCIES = (0.5, 0.1)
"""The overall efficiencies of the cuts that the measure averages over."""
BIN_COUNT = 8
"""The number of quantile bins of one spectator."""
_JOINT_BIN_COUNT = 4


@dataclass(frozen=True)
class Nonuniformity:
    """The measured nonuniformity, and its `floor`: the RMS value that a uniform score has on the same events."""

    value: float
    floor: float


def find_quantiles(values: Array, weight: Floats, fractions: Floats) -> Array:
    """Return the smallest of `values` at which the signed cumulative `weight` reaches each of `fractions`."""
    order = np.argsort(values, kind="stable")
    cumulative = np.maximum.accumulate(np.cumsum(weight[order]))
    indices = np.searchsorted(cumulative, fractions * weight.sum())
    return np.asarray(values[order[np.minimum(indices, len(order) - 1)]])


def assign_quantile_bins(values: Array, weight: Floats, bin_count: int = BIN_COUNT) -> Ints:
    """Return each row's bin, of at most `bin_count` bins of equal weight. Equal values share a bin."""
    return np.searchsorted(find_quantiles(values, weight, np.arange(1, bin_count) / bin_count), values)


def assign_spectator_bins(spectators: Array, weight: Floats) -> Ints:
    """Assign rows to bins of equal weight.

    Args:
        spectators: Finite values, of shape (rows, 1) or (rows, 2).
        weight: The signed weights.

    Returns:
        Each row's bin: one of 8 for one spectator. For two, each of 4 bins of the first is divided into 4 bins of
        the second, so that no bin lies outside a region such as a Dalitz plot.
    """
    if spectators.shape[1] == 1:
        return assign_quantile_bins(spectators[:, 0], weight)
    outer = assign_quantile_bins(spectators[:, 0], weight, _JOINT_BIN_COUNT)
    bins = outer * _JOINT_BIN_COUNT
    for index in np.unique(outer):
        rows = outer == index
        bins[rows] += assign_quantile_bins(spectators[rows, 1], weight[rows], _JOINT_BIN_COUNT)
    return bins


def select_at_efficiency(score: Array, weight: Floats, efficiency: float) -> Bools:
    """Return the mask of the tightest cut on `score` that keeps at least the fraction `efficiency` of `weight`."""
    return np.asarray(score >= -find_quantiles(-score, weight, np.array([efficiency]))[0])


def measure_nonuniformity(
    score: Array, spectators: Array, weight: Floats, event_indices: Ints | None = None
) -> Nonuniformity | None:
    """Measure the RMS of (bin efficiency / overall efficiency - 1) over the bins and over `EFFICIENCIES`.

    Args:
        score: The scores of the events of one class.
        spectators: Their spectator values, of shape (rows,), (rows, 1) or (rows, 2). Rows with a NaN are skipped.
        weight: Their signed weights.
        event_indices: Small non-negative integers that the rows of one event share. By default rows are independent.

    Returns:
        The result, or None if fewer than two bins have a positive sum of weights.
    """
    spectators = np.column_stack([spectators])
    rows = np.isfinite(spectators).all(axis=1)
    score, spectators, weight = score[rows], spectators[rows], weight[rows]
    total = weight.sum()
    if not total > 0:
        return None
    bins = assign_spectator_bins(spectators, weight)
    bin_totals = np.bincount(bins, weight)
    filled_bins = np.flatnonzero(bin_totals > 0)
    if len(filled_bins) < 2:
        return None
    squares, variances = [], []
    for target in EFFICIENCIES:
        passes = select_at_efficiency(score, weight, target)
        residuals = weight * (passes * (total / weight[passes].sum()) - 1)
        for index in filled_bins:
            # Each row's contribution to the bin's deviation. The second term accounts for the cut being fitted.
            terms = residuals * ((bins == index) / bin_totals[index] - 1 / total)
            squares.append(terms.sum() ** 2)
            variances.append(
                np.square(terms if event_indices is None else np.bincount(event_indices[rows], terms)).sum()
            )
    return Nonuniformity(math.sqrt(np.mean(squares)), math.sqrt(np.mean(variances)))
