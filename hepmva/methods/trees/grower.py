"""Growth of one tree, independent of the search that finds its cuts.

Nodes are split depth first, so memory grows with the depth and not with the number of nodes. Each
split takes three phases, which several threads can share: partition the events, fill histograms, and
search both children. The caller does each phase's work, and `advance_phase` steps to the next.

A search sets `best_splits` for the top two nodes on the stack, and writes their rows of sums.
"""

from typing import NamedTuple

import numpy as np

from hepmva.methods.trees.binning import BinnedEvents
from hepmva.methods.trees.splitting import SPLIT_DTYPE, partition_events
from hepmva.predictors.tree_kernels import BLOCK_SIZE, LEAF_CUT
from hepmva.runtime.jit import subroutine
from hepmva.utils.arrays import Array

COMPLETE, PARTITION, FILL, SEARCH = range(4)

_STATE_DTYPE = np.dtype([(name, "i8") for name in ("phase", "top", "size", "depth", "max_depth")] + [("seed", "u8")])
_OPEN_NODE_DTYPE = np.dtype(
    [(name, "i8") for name in ("index", "depth", "events")] + [("split", SPLIT_DTYPE)], align=True
)


class Grower(NamedTuple):
    """The working memory for growing one tree, divided into shards that threads process independently."""

    by_variable: Array
    events: Array
    """Shape (shards, 2, capacity): each shard's events, grouped by node, and a buffer of the same size."""
    spans: Array
    """Shape (shards, stack, 2): where each open node starts and stops in each shard's events."""
    best_splits: Array
    """Shape (shards, stack): each open node's best cut in each shard of the variables."""
    stack: Array
    """The open nodes, which may yet be split."""
    state: Array


def create_grower(binned: BinnedEvents, max_depth: int, seed: int, shard_count: int) -> Grower:
    """Allocate a grower.

    Args:
        binned: The training events.
        max_depth: The maximum depth of a tree.
        seed: The initial state of the random number generator.
        shard_count: The number of shards.

    Returns:
        A grower with no events selected.
    """
    capacity = -(-len(binned.by_variable) // shard_count) * BLOCK_SIZE
    # The smaller child is split first, so each open node has at most half the events of the one below.
    stack_size = min(max_depth, len(binned.by_event).bit_length()) + 1
    state = np.zeros(1, _STATE_DTYPE)
    state["seed"], state["max_depth"] = seed, max_depth
    return Grower(
        binned.by_variable,
        np.empty((shard_count, 2, capacity), np.uint32),
        np.zeros((shard_count, stack_size, 2), np.int64),
        np.zeros((shard_count, stack_size), SPLIT_DTYPE),
        np.zeros(stack_size, _OPEN_NODE_DTYPE),
        state,
    )


@subroutine
def advance_random_state(state: np.uint64) -> np.uint64:
    """Return the next `state` of Knuth's MMIX linear congruential generator. Use only its high bits."""
    return state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)


@subroutine
def start_tree(grower: Grower) -> None:
    """Start a tree on the events in `grower.spans[:, 0]`."""
    state, root = grower.state[0], grower.stack[0]
    state.phase, state.top, state.size, state.depth = FILL, 0, 1, 0
    root.index = root.depth = root.events = 0
    for shard in range(len(grower.spans)):
        root.events += grower.spans[shard, 0, 1]


@subroutine
def partition_shard(grower: Grower, shard: int) -> None:
    """Partition the events in `shard` of the node on top of the stack of `grower`."""
    top, spans = grower.state[0].top, grower.spans[shard]
    events = grower.events[shard, 0, spans[top, 0] : spans[top, 1]]
    left_count = partition_events(events, grower.events[shard, 1], grower.by_variable, grower.stack[top].split)
    spans[top + 1, 0], spans[top + 1, 1] = spans[top, 0] + left_count, spans[top, 1]
    spans[top, 1] = spans[top + 1, 0]


@subroutine
def advance_phase(grower: Grower, tree: Array, sums: Array) -> None:
    """Advance `grower` by one phase, writing to `tree` and `sums`. A complete tree has `state.size` nodes."""
    state = grower.state[0]
    if state.phase == PARTITION:
        _open_children(grower, tree)
        state.phase = FILL
    elif state.phase == FILL:
        state.seed = advance_random_state(state.seed)
        state.phase = SEARCH
    else:
        state.phase = _split_next_node(grower, tree, sums)


@subroutine
def _open_children(grower: Grower, tree: Array) -> None:
    """Replace the parent on the stack by its children, with the smaller on top."""
    state, spans = grower.state[0], grower.spans
    top = state.top
    larger, smaller = grower.stack[top], grower.stack[top + 1]
    left_count = 0
    for shard in range(len(spans)):
        left_count += spans[shard, top, 1] - spans[shard, top, 0]
    right_count, left = larger.events - left_count, tree[larger.index].left
    swap = left_count < right_count
    if swap:
        for shard in range(len(spans)):
            for end in range(2):
                pair = spans[shard, top, end], spans[shard, top + 1, end]
                spans[shard, top + 1, end], spans[shard, top, end] = pair
    larger.index, smaller.index = left + swap, left + 1 - swap
    larger.events, smaller.events = max(left_count, right_count), min(left_count, right_count)
    larger.depth = smaller.depth = larger.depth + 1
    state.top += 1


@subroutine
def _split_next_node(grower: Grower, tree: Array, sums: Array) -> int:
    """Write open nodes to the tree until one has children that need searching. Return the next phase."""
    state = grower.state[0]
    while state.top >= 0:
        node, best_shard = grower.stack[state.top], 0
        for shard in range(len(grower.best_splits)):
            if grower.best_splits[shard, state.top].quality > grower.best_splits[best_shard, state.top].quality:
                best_shard = shard
        best = grower.best_splits[best_shard, state.top]
        _write_leaf(tree, node.index)
        if best.quality > 0:
            parent, left = tree[node.index], state.size
            parent.column, parent.cut, parent.missing_right = best.variable, best.cut, best.missing_right
            parent.left = left
            state.size, state.depth = left + 2, max(state.depth, node.depth + 1)
            if node.depth + 1 < state.max_depth:
                node.split = best
                return PARTITION
            # The last level needs no search, as the split holds its sums of gradients and hessians.
            for column, value in enumerate((best.gradient, best.hessian)):
                sums[left, column], sums[left + 1, column] = value, sums[node.index, column] - value
            _write_leaf(tree, left)
            _write_leaf(tree, left + 1)
        state.top -= 1
    return COMPLETE


@subroutine
def _write_leaf(tree: Array, index: int) -> None:
    leaf = tree[index]
    leaf.left, leaf.cut, leaf.column, leaf.missing_right = index, LEAF_CUT, 0, 0
