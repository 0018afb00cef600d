"""Encoding of events as one-byte codes, and tree traversal. Training and scoring both use these kernels.

A value's code is 1 plus the number of its column's edges below it, or 0 if it is missing. So
`code > cut` is exactly `value > edges[cut - 1]`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hepmva.runtime.intrinsics import LANES, count_below
from hepmva.runtime.jit import kernel, subroutine
from hepmva.utils.arrays import Array, Floats, Matrix

MAX_EDGES = 254

BLOCK_SIZE = 2048
"""The number of events that are processed together, small enough for their codes to stay in cache."""

NODE_DTYPE = np.dtype(
    [("value", "f8"), ("column", "u4"), ("left", "u4"), ("cut", "u1"), ("missing_right", "u1")], align=True
)
"""`left` counts from the tree's root, and the right child follows it. A leaf is its own left child,
with the cut LEAF_CUT, which no code exceeds."""

LEAF_CUT = 255

_TABLE_SIZE = LANES * (LANES + 1)
_MAX_SLOTS = 256


def build_search_tables(edges: Sequence[Array]) -> Array:
    """Arrange each column's sorted `edges` as 16 groups of 16, followed by the last edge of each group."""
    tables = np.full((len(edges), _TABLE_SIZE), np.inf, np.float32)
    for table, column_edges in zip(tables, edges, strict=True):
        table[: len(column_edges)] = column_edges
    tables[:, -LANES:] = tables[:, LANES - 1 : -LANES : LANES]
    return tables


@kernel
def encode_bins(x: Matrix, variables: Array, tables: Array, codes: Array) -> None:
    """Set `codes[column, event]` from `x[event, variables[column]]`, by a search in the column's `tables` row."""
    for column in range(len(variables)):
        variable, table = variables[column], column * _TABLE_SIZE
        for event in range(len(x)):
            value = x[event, variable]
            group = LANES * count_below(tables, table + LANES * LANES, value)
            codes[column, event] = group + count_below(tables, table + group, value) + (value == value)


@subroutine
def goes_right(code: int, cut: int, missing_right: int) -> bool:
    """Return whether `code` goes to the right child of a node with this `cut` and `missing_right` flag."""
    # Subtracting 1 from both sides wraps the missing code to 255, and leaves the others in order.
    return bool(np.uint8(code - missing_right) > np.uint8(cut - missing_right))


def allocate_scratch(event_count: int) -> Array:
    """Allocate the buffer that `add_tree` needs for `event_count` events."""
    return np.empty(_MAX_SLOTS + 2 * event_count, np.uint32)


@subroutine
def add_tree(tree: Array, depth: int, codes: Array, scores: Floats, scratch: Array) -> None:
    """Add to each event's score the value of the leaf that it reaches.

    Args:
        tree: The nodes, of type NODE_DTYPE.
        depth: The depth of the tree.
        codes: The events' codes, with shape (columns, events).
        scores: The scores to update in place.
        scratch: A buffer from `allocate_scratch`.
    """
    event_count = len(scores)
    if event_count < 8:
        for event in range(event_count):
            node = tree[0]
            for _ in range(depth):
                node = tree[node.left + goes_right(codes[node.column, event], node.cut, node.missing_right)]
            scores[event] += node.value
        return
    slot_nodes, node_index, slot = (
        scratch,
        scratch[_MAX_SLOTS:],
        scratch[_MAX_SLOTS + event_count :].view(np.uint8)[:event_count],
    )
    for event in range(event_count):
        slot[event] = 0
    # A small tree is fastest node by node.
    if len(tree) < _MAX_SLOTS and len(tree) * (event_count + 512) < 64 * depth * event_count:
        for index in range(len(tree)):
            if tree[index].left != index:
                _advance_events(tree[index], codes, np.uint8(index), np.uint8(tree[index].left), slot)
        for event in range(event_count):
            scores[event] += tree[slot[event]].value
        return
    # So are the narrow levels of a large one. `slot_nodes` lists their nodes, breadth first, to assign slots.
    slot_nodes[0], first, count = 0, 0, 1
    while (
        depth > 0 and (count - first) * (event_count + 512) < 48 * event_count and 3 * count - 2 * first <= _MAX_SLOTS
    ):
        level, first, depth = range(first, count), count, depth - 1
        for index in level:
            node = tree[slot_nodes[index]]
            if node.left != slot_nodes[index]:
                _advance_events(node, codes, np.uint8(index), np.uint8(count), slot)
                slot_nodes[count], slot_nodes[count + 1] = node.left, node.left + 1
                count += 2
    # The rest goes level by level, so that the processor can overlap the look-ups of different events.
    for event in range(event_count):
        node_index[event] = slot_nodes[slot[event]]
    for _ in range(depth):
        for event in range(event_count):
            node = tree[node_index[event]]
            node_index[event] = node.left + goes_right(codes[node.column, event], node.cut, node.missing_right)
    for event in range(event_count):
        scores[event] += tree[node_index[event]].value


@subroutine
def _advance_events(node: Any, codes: Array, node_slot: np.uint8, left: np.uint8, slot: Array) -> None:
    """Move the events in `node_slot` to the slots of the node's children, in a vectorisable loop."""
    column, cut, missing_right = node.column, node.cut, node.missing_right
    for event in range(len(slot)):
        child = np.uint8(left + goes_right(codes[column, event], cut, missing_right))
        slot[event] = child if slot[event] == node_slot else slot[event]
