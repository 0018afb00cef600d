"""Bins for a variable of any kind: continuous, integer, discrete or constant."""

import math

import numpy as np

from hepmva.evaluation.records import Binning
from hepmva.evaluation.statistics.weighted_sample import ClassRows, WeightedSample
from hepmva.runtime.threads import split_into_blocks
from hepmva.utils.arrays import Array, Floats, Ints

_MAX_BINS = 40
_MIN_BINS = 10
_MAX_DISCRETE_VALUES = 25
_TAIL_FRACTION = 0.002
"""The fraction of each class that may lie beyond either end of the range."""
_MAX_VECTORISED_CUTS = 100


def make_uniform_edges(low: float, high: float, bin_count: int) -> Floats:
    """Return the edges of `bin_count` equal bins from `low` to `high`, or of fewer if float precision merges edges."""
    if low == high:
        margin = max(0.5, 1e-6 * abs(low))
        return np.array([low - margin, high + margin])
    return np.unique(np.linspace(low, high, bin_count + 1))


def assign_bins(values: Array, cuts: Floats) -> Ints:
    """Return the number of increasing `cuts` that each of `values` reaches, or `len(cuts) + 1` if it is missing."""
    bins = np.empty(len(values), np.int16)
    for block in split_into_blocks(len(values), 1 << 17):
        part = values[block]
        bins[block] = np.where(np.isfinite(part), _count_cuts_reached(part, cuts), len(cuts) + 1)
    return bins


def _count_cuts_reached(values: Array, cuts: Floats) -> Ints:
    """Count the cuts at or below each value. For float32 and few cuts, vectorised comparisons beat a binary search."""
    if values.dtype != np.float32 or len(cuts) > _MAX_VECTORISED_CUTS or len(values) < 10_000:
        return np.searchsorted(cuts, values, "right")
    with np.errstate(over="ignore"):
        nearest = cuts.astype(np.float32)
        rounded_up = np.where(nearest < cuts, np.nextafter(nearest, np.float32(np.inf)), nearest)
    reached = np.zeros(len(values), np.int8)
    for cut in rounded_up:
        reached += (values >= cut).view(np.int8)
    return reached


def get_inner_edges(binning: Binning) -> Floats:
    """Return the edges of `binning` without the first and the last."""
    return np.array(binning.edges[1:-1])


def compute_quantiles(rows: ClassRows, column: Array, fractions: Floats) -> Floats:
    """Compute quantiles of a column, using the absolute weights and no interpolation.

    Args:
        rows: The rows of one class.
        column: One value for each row of `ScoredEvents`.
        fractions: The probabilities of the quantiles.

    Returns:
        One value of the column for each probability, or an empty array if all values are missing.
    """
    values = rows.take(column).astype(np.float64)
    is_finite = np.isfinite(values)
    if not is_finite.any():
        return np.empty(0)
    return np.quantile(values[is_finite], fractions, weights=np.abs(rows.weight[is_finite]), method="inverted_cdf")


def isolate_ties(quantile_values: Floats) -> Floats:
    """Return the distinct `quantile_values` as cuts, giving each repeated value, such as -999, its own bin."""
    cuts, repeats = np.unique(quantile_values, return_counts=True)
    return np.union1d(cuts, np.nextafter(cuts[repeats > 1], np.inf))


def _find_distinct_values(values: Array) -> Floats:
    return np.unique(np.unique(values[np.isfinite(values)]).astype(np.float64))


def flag_overflow(binning: Binning, values: Array) -> Binning:
    """Return `binning` with `underflow` and `overflow` also set if `values` exceed its range."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (math.inf, -math.inf)
    flags = {
        "underflow": binning.underflow or low < binning.edges[0],
        "overflow": binning.overflow or high > binning.edges[-1],
    }
    return binning.model_copy(update=flags)


def choose_binning(column: Array, weighted_sample: WeightedSample, subsample: WeightedSample) -> Binning | None:
    """Choose histogram bins for a continuous, integer or discrete column.

    Args:
        column: One value for each row of `ScoredEvents`.
        weighted_sample: The rows that the histogram will contain.
        subsample: A subsample of these rows, from which quantiles are computed.

    Returns:
        The binning, or None if all values are missing.
    """
    distinct = _find_distinct_values(subsample.rows.take(column))
    if len(distinct) <= _MAX_DISCRETE_VALUES:
        distinct = _find_distinct_values(weighted_sample.rows.take(column))
    if len(distinct) == 0:
        return None
    if len(distinct) <= _MAX_DISCRETE_VALUES and (discrete := _make_discrete_binning(distinct)):
        return discrete
    bounds = np.concatenate(
        [compute_quantiles(rows, column, np.array([_TAIL_FRACTION, 1 - _TAIL_FRACTION])) for rows in subsample.classes]
    )
    if len(np.unique(bounds)) < 2:
        bounds = distinct
    low, high = float(bounds.min()), float(bounds.max())
    event_count = min(rows.effective_events for rows in weighted_sample.classes)
    bin_count = int(np.clip(math.sqrt(event_count), _MIN_BINS, _MAX_BINS))
    if np.all(distinct == np.round(distinct)) and max(abs(low), abs(high)) < 2**51:
        # Bins that contain unequal numbers of integers would give the histogram a spurious periodic pattern.
        width = math.ceil((high - low + 1) / bin_count)
        edges = low - 0.5 + width * np.arange(math.ceil((high - low + 1) / width) + 1)
    else:
        edges = make_uniform_edges(low, high, bin_count)
    return flag_overflow(Binning(edges=tuple(edges.tolist())), weighted_sample.rows.take(column))


def _make_discrete_binning(values: Floats) -> Binning | None:
    """Return one bin for each value, or None if two values are too close to have an edge between them."""
    if len(values) == 1:
        edges = make_uniform_edges(values[0], values[0], 1)
    else:
        middles = values[:-1] / 2 + values[1:] / 2
        edges = np.concatenate([[2 * values[0] - middles[0]], middles, [2 * values[-1] - middles[-1]]])
    if not np.all((edges[:-1] < values) & (values < edges[1:])):
        return None
    return Binning(edges=tuple(edges.tolist()), values=tuple(values.tolist()))
