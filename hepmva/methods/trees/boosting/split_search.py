"""Boosting's search for cuts, in sums of gradients and hessians.

Its trees are shallow and try most variables, so it fills all of them for the smaller child, and
subtracts those sums from the parent's for the larger.
"""

from typing import NamedTuple

import numpy as np

from hepmva.methods.trees.binning import BinnedEvents
from hepmva.methods.trees.boosting.bounds import bound_children
from hepmva.methods.trees.boosting.histogram import (
    CELL_COUNT,
    CELL_DTYPE,
    DERIVATIVES_DTYPE,
    accumulate_histograms,
    clear_histogram,
    fill_histogram,
    subtract_histogram,
)
from hepmva.methods.trees.boosting.params import BoostingParams
from hepmva.methods.trees.grower import COMPLETE, PARTITION, Grower, advance_random_state
from hepmva.methods.trees.splitting import compute_constrained_gain, compute_gain, update_best_split
from hepmva.runtime.jit import subroutine
from hepmva.utils.arrays import Array, Floats

_MIN_VARIABLES = 4


class GradientSearch(NamedTuple):
    """The derivatives, histograms and options of the search."""

    by_event: Array
    code_counts: Array
    derivatives: Array
    histograms: Array
    """Each shard's histogram of the node that is being filled."""
    cumulative: Array
    """Shape (stack, variables, 2, CELL_COUNT): each open node's sums."""
    scale: Floats
    """The factor that converts this tree's derivatives to fixed point, as an array of one element."""
    variables_per_node: int
    cuts_per_variable: int
    min_leaf_events: float
    l2: float
    directions: Array
    """Each variable's monotone direction: 1, -1 or 0."""
    bounds: Floats
    """Shape (nodes, 2): each node's minimum and maximum step. Empty without monotone constraints."""


def create_search(binned: BinnedEvents, params: BoostingParams, grower: Grower, max_nodes: int) -> GradientSearch:
    """Allocate the search in `binned`, with `params` and the shards of `grower`, for trees of up to `max_nodes`."""
    directions = np.array(params.directions or [0] * binned.input_count, np.int64)[binned.variables]
    event_count, variable_count = binned.by_event.shape
    shard_count, stack_size = grower.best_splits.shape
    return GradientSearch(
        binned.by_event,
        binned.code_counts,
        np.empty(event_count, DERIVATIVES_DTYPE),
        np.zeros((shard_count, variable_count, CELL_COUNT), CELL_DTYPE),
        np.zeros((stack_size, variable_count, 2, CELL_COUNT), np.int64),
        np.ones(1),
        min(max(round(params.variable_share * variable_count), _MIN_VARIABLES), variable_count),
        params.cuts_per_variable,
        float(params.min_leaf_events),
        float(params.l2),
        directions,
        np.full((max_nodes if directions.any() else 0, 2), (-np.inf, np.inf)),
    )


@subroutine
def update_bounds(search: GradientSearch, grower: Grower, tree: Array, sums: Array) -> None:
    """Bound the children of the node of `tree` that `grower` partitions next, or all nodes of a complete tree."""
    state, l2 = grower.state[0], search.l2 * search.scale[0]
    first = stop = 0
    if state.phase == PARTITION:
        node = grower.stack[state.top]
        first, stop, left = node.index, node.index + 1, tree[node.index].left
        for column, value in enumerate((node.split.gradient, node.split.hessian)):
            sums[left, column], sums[left + 1, column] = value, sums[node.index, column] - value
    elif state.phase == COMPLETE:
        stop = state.size
    for index in range(first, stop):
        if tree[index].left != index:
            bound_children(search.bounds, tree, index, sums, l2, search.directions, search.code_counts)


@subroutine
def fill_top_node(search: GradientSearch, grower: Grower, shard: int) -> None:
    """Fill the histogram of `shard` in `search` with the events of the top node on the stack of `grower`."""
    span = grower.spans[shard, grower.state[0].top]
    events = grower.events[shard, 0, span[0] : span[1]]
    clear_histogram(search.histograms[shard], search.code_counts)
    fill_histogram(search.histograms[shard], search.by_event, search.derivatives, events, search.scale[0])


@subroutine
def search_top_nodes(search: GradientSearch, grower: Grower, shard: int, sums: Array) -> None:
    """Find the best cuts of the top two nodes on the stack.

    Args:
        search: Holds the histograms of the top node.
        grower: Receives the cuts in `best_splits`.
        shard: The shard of the variables to search.
        sums: Receives each node's sums of gradients and hessians.
    """
    state, variable_count, shard_count = grower.state[0], len(search.code_counts), len(grower.spans)
    top, first, last = state.top, shard * variable_count // shard_count, (shard + 1) * variable_count // shard_count
    for variable in range(first, last):
        code_count, cumulative = search.code_counts[variable], search.cumulative[top, variable]
        accumulate_histograms(search.histograms, variable, code_count, cumulative)
        if top > 0:
            subtract_histogram(search.cumulative[top - 1, variable], cumulative, code_count)
    l2 = search.l2 * search.scale[0]
    for slot in range(max(top - 1, 0), top + 1):
        node, best = grower.stack[slot], grower.best_splits[shard, slot]
        best.quality = 0
        if last == variable_count:
            for row in range(2):
                sums[node.index, row] = search.cumulative[slot, last - 1, row, search.code_counts[last - 1] - 1]
        if node.events < max(2 * search.min_leaf_events, 2):
            continue
        random_state, remaining_count = state.seed + np.uint64(slot), search.variables_per_node
        for variable in range(last):
            # Selection sampling. Every shard makes the same draws.
            random_state = advance_random_state(random_state)
            if float(random_state >> np.uint64(32)) * (variable_count - variable) < remaining_count * 2.0**32:
                remaining_count -= 1
                if variable >= first:
                    code_count, cumulative = search.code_counts[variable], search.cumulative[slot, variable]
                    min_hessian = int(cumulative[1, code_count - 1] / node.events * search.min_leaf_events) + 1
                    spacing, shift = 1, np.int64(random_state >> np.uint64(24)).item()
                    while 2 * spacing * search.cuts_per_variable <= code_count:
                        spacing *= 2
                    if len(search.bounds):
                        low, high = search.bounds[node.index, 0], search.bounds[node.index, 1]
                        constraint = (low, high, search.directions[variable])
                        update_best_split(
                            best,
                            cumulative,
                            variable,
                            code_count,
                            l2,
                            min_hessian,
                            spacing,
                            shift,
                            compute_constrained_gain,
                            constraint,
                        )
                    else:
                        update_best_split(
                            best,
                            cumulative,
                            variable,
                            code_count,
                            l2,
                            min_hessian,
                            spacing,
                            shift,
                            compute_gain,
                            (0.0, 0.0, 0),
                        )
