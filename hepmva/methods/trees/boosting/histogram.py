"""Sums of gradients and hessians in each bin of each variable.

The sums are 64-bit fixed point. Integers add up the same in any order, so trees do not depend on the
number of threads, and a parent less one child is exactly the other child.
"""

import numpy as np

from hepmva.runtime.intrinsics import add_pair, prefetch
from hepmva.runtime.jit import subroutine
from hepmva.utils.arrays import Array

FULL_SCALE = 2.0**62
"""The fixed-point sum of all gradient magnitudes: half of the int64 range."""

CELL_COUNT = 260
"""The capacity for one variable's bins. At 256, all variables would compete for the same cache sets."""

DERIVATIVES_DTYPE = np.dtype([("gradient", "f4"), ("hessian", "f4")], align=True)
"""One event's negative gradient of the loss, and its hessian, which must not be negative."""

CELL_DTYPE = np.dtype([("gradient", "i8"), ("hessian", "i8")], align=True)

_PREFETCH_DISTANCE = 24


@subroutine
def fill_histogram(histogram: Array, codes: Array, derivatives: Array, events: Array, scale: float) -> None:
    """Add the derivatives of some events to a histogram.

    Args:
        histogram: The cells, of shape (variables, CELL_COUNT).
        codes: The bin codes, of shape (all events, variables).
        derivatives: The derivatives of all events.
        events: The indices of the events to add.
        scale: The factor that converts a derivative to fixed point.
    """
    variable_count = codes.shape[1]
    for position in range(len(events)):
        prefetched_event = np.int64(events[np.uint64(min(position + _PREFETCH_DISTANCE, len(events) - 1))])
        prefetch(codes, prefetched_event * variable_count)
        prefetch(codes, prefetched_event * variable_count + variable_count - 1)
        prefetch(derivatives, prefetched_event)
        event = events[position]
        gradient = np.int64(scale * derivatives[event].gradient)
        hessian = np.int64(scale * derivatives[event].hessian)
        # Four at a time is a tenth faster than the compiler's own unrolling.
        for group in range(variable_count // 4):
            for offset in range(4):
                variable = 4 * group + offset
                add_pair(histogram, variable * CELL_COUNT + codes[event, np.uint64(variable)], gradient, hessian)
        for offset in range(variable_count % 4):
            variable = variable_count - 1 - offset
            add_pair(histogram, variable * CELL_COUNT + codes[event, np.uint64(variable)], gradient, hessian)


@subroutine
def clear_histogram(histogram: Array, code_counts: Array) -> None:
    """Zero the first `code_counts[variable]` cells of each variable in `histogram`."""
    for variable in range(len(code_counts)):
        for code in range(code_counts[variable]):
            histogram[variable, code].gradient = histogram[variable, code].hessian = 0


@subroutine
def accumulate_histograms(histograms: Array, variable: int, code_count: int, cumulative: Array) -> None:
    """Sum one variable's cells over all shards, and cumulatively over its codes.

    Args:
        histograms: The cells, of shape (shards, variables, CELL_COUNT).
        variable: The variable's index.
        code_count: Its number of codes.
        cumulative: Receives the sums of gradients and hessians, with shape (2, CELL_COUNT).
    """
    next_variable = min(variable + 1, histograms.shape[1] - 1)
    for shard in range(len(histograms)):
        cells, gradient, hessian = histograms[shard, variable], 0, 0
        for code in range(code_count):
            # Prefetch the next variable, which is in another core's cache.
            prefetch(histograms, (shard * histograms.shape[1] + next_variable) * CELL_COUNT + code)
            gradient += cells[code].gradient
            hessian += cells[code].hessian
            cumulative[0, code] = gradient + (cumulative[0, code] if shard else 0)
            cumulative[1, code] = hessian + (cumulative[1, code] if shard else 0)


@subroutine
def subtract_histogram(parent: Array, child: Array, code_count: int) -> None:
    """Subtract the first `code_count` cumulative sums of `child` from `parent`, leaving those of the sibling."""
    for row in range(2):
        for code in range(code_count):
            parent[row, code] -= child[row, code]
