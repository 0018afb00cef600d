"""Selection of each variable's bin edges, and encoding of the training events as bin codes."""

from dataclasses import dataclass

import numpy as np

from hepmva.predictors.tree_kernels import BLOCK_SIZE, build_search_tables, encode_bins
from hepmva.runtime import threads
from hepmva.utils.arrays import Array, Floats, Ints, Matrix

_TAIL_FRACTION = 0.3
"""The fraction of the edges that is spaced evenly in the logit of the quantile level."""
_OUTER_BIN_EVENT_COUNT = 5
_BLOCKS_PER_TASK = 8


@dataclass(frozen=True, eq=False)
class BinnedEvents:
    """Bin codes in two layouts: histograms read whole events, and cuts read one variable."""

    input_count: int
    variables: Array
    """The columns of the input that are binned. Constant ones are left out."""
    edges: list[Array]
    by_event: Array
    """Shape (events, variables)."""
    by_variable: Array
    """Shape (blocks, variables, BLOCK_SIZE)."""

    @property
    def code_counts(self) -> Ints:
        """The number of codes of each variable, including the code for missing values."""
        return np.array([len(edges) + 2 for edges in self.edges])

    def get_thresholds(self, variable: Ints, cut: Ints) -> Array:
        """Return the value of each `cut` on a `variable`. A cut above the last bin separates only missing values."""
        table = np.minimum(build_search_tables(self.edges), np.finfo(np.float32).max)
        return np.asarray(table[variable, cut - 1])


def bin_events(x: Matrix, samples: list[Ints], max_bins: int) -> BinnedEvents:
    """Find the bin edges of each variable, and encode all events.

    Args:
        x: The variables, of shape (events, variables).
        samples: For each class, the rows from which the edges are estimated.
        max_bins: The maximum number of bins per variable.

    Returns:
        The edges and codes.
    """
    # The classes count about equally, so that a rare class's peak gets its bins.
    max_size = max(map(len, samples))
    class_samples = [x[np.repeat(rows, round(max_size / len(rows)))] for rows in samples]
    common_min = np.fmax.reduce([np.fmin.reduce(rows) for rows in class_samples])
    common_max = np.fmin.reduce([np.fmax.reduce(rows) for rows in class_samples])
    sample = np.concatenate(class_samples)
    levels = _compute_quantile_levels(max_bins - 2, len(sample))
    all_edges = threads.parallel_map(
        lambda i: _find_edges(sample[:, i], levels, common_min[i], common_max[i]), range(x.shape[1])
    )
    varying = [i for i, edges in enumerate(all_edges) if len(edges) or _is_partly_missing(sample[:, i])]
    variables = np.array(varying or [0], np.uint32)
    edges = [all_edges[variable] for variable in variables]
    tables, blocks = build_search_tables(edges), threads.split_into_blocks(len(x), BLOCK_SIZE)
    by_event = np.empty((len(x), len(variables)), np.uint8)
    by_variable = np.empty((len(blocks), len(variables), BLOCK_SIZE), np.uint8)

    def encode_blocks(task: slice) -> None:
        for block, codes in zip(blocks[task], by_variable[task], strict=True):
            encode_bins(x[block], variables, tables, codes)
            by_event[block] = codes[:, : block.stop - block.start].T

    threads.parallel_map(encode_blocks, threads.split_into_blocks(len(blocks), _BLOCKS_PER_TASK))
    return BinnedEvents(x.shape[1], variables, edges, by_event, by_variable)


def _is_partly_missing(values: Array) -> bool:
    return bool(0 < np.isnan(values).sum() < len(values))


def _compute_quantile_levels(bin_count: int, event_count: int) -> Floats:
    """Return `bin_count - 1` levels: evenly spaced in the bulk, and denser in the tails, where analyses cut."""
    max_logit = np.log(max(event_count / _OUTER_BIN_EVENT_COUNT, 2))
    logits = np.linspace(-max_logit, max_logit, 1001)
    levels = 1 / (1 + np.exp(-logits))
    position = (1 - _TAIL_FRACTION) * levels + _TAIL_FRACTION * (logits + max_logit) / (2 * max_logit)
    return np.asarray(np.interp(np.arange(1, bin_count) / bin_count, position, levels))


def _find_edges(values: Array, levels: Floats, common_min: np.float32, common_max: np.float32) -> Array:
    """Return float32 edges midway between neighbouring values, with at most one for each quantile level.

    Both ends of the range common to all classes are edges too, so that a class's endpoint can be cut exactly.
    """
    values = np.sort(values)
    values = values[: np.searchsorted(values, np.float32(np.nan))]
    below = np.flatnonzero(values[1:] != values[:-1])
    if len(below) > len(levels) + 2:
        quantiles = below[_select_gaps(levels, np.diff(below, prepend=-1, append=len(values) - 1))]
        ends = np.array([np.searchsorted(values, common_min), np.searchsorted(values, common_max, "right")])
        below = np.union1d(quantiles, ends[(ends > 0) & (ends < len(values))] - 1)
    low, high = values[below], values[below + 1]
    middle = ((low.astype(np.float64) + high) / 2).astype(np.float32)
    return np.where(middle < high, middle, low)


def _select_gaps(levels: Floats, counts: Ints) -> Ints:
    """Return the indices of the gaps between distinct values that get an edge, from each value's count."""
    # A spike, such as a sentinel, needs an edge on each side and no more, so its count is capped.
    non_spike_count = counts[counts <= counts.sum() // len(levels)].sum()
    total = np.cumsum(np.minimum(counts, 3 * max(int(non_spike_count), len(counts)) // len(levels)))
    positions = (levels * total[-1]).astype(np.int64)
    value = np.searchsorted(total, positions)
    start = np.where(value > 0, total[value - 1], 0)
    nearer_to_start = positions - start < total[value] - positions
    return np.asarray(np.clip(value - nearer_to_start, 0, len(counts) - 2))
