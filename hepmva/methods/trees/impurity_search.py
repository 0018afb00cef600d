"""The search for cuts in single trees and forests, by the Gini index, entropy or variance.

These trees are deep, so most nodes hold a few events and try a few variables. Each node therefore
fills only the variables that it draws, and visits only the bins that are occupied.

A row of sums holds a count of events, their weight W, and then S: each class's weight or, for
regression, the sum of weight times target. W and S are in fixed point, so order does not matter.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hepmva.data.training_set import TrainingSet
from hepmva.methods.trees.boosting.histogram import FULL_SCALE
from hepmva.methods.trees.grower import (
    COMPLETE,
    PARTITION,
    SEARCH,
    Grower,
    advance_phase,
    advance_random_state,
    partition_shard,
    start_tree,
)
from hepmva.runtime.jit import kernel, subroutine
from hepmva.utils.arrays import Array

COUNT, WEIGHT, FIRST_SUM = range(3)

_ENTRY_DTYPE = np.dtype([("weight", "i8"), ("amount", "i8"), ("column", "u4"), ("target", "f4")], align=True)
"""An event adds its `amount` at this `column` in a row of sums."""


class ImpuritySearch(NamedTuple):
    """The training events and the options of the search."""

    by_event: Array
    code_counts: Array
    entries: Array
    max_depth: int
    min_leaf_events: int
    variables_per_node: int
    entropy: bool
    random_cuts: bool


class Workspace(NamedTuple):
    """One thread's working space."""

    entries: Array
    """The entries of the node that is being searched."""
    codes: Array
    """That node's codes of one variable."""
    order: Array
    """The variables, shuffled."""
    histogram: Array
    """A row of sums for each code. It is all zeros between searches."""
    occupied: Array
    """The codes in the histogram, except the missing one."""
    left: Array


def create_workspace(event_count: int, variable_count: int, width: int) -> Workspace:
    """Return a workspace for `event_count` events, `variable_count` variables and `width` sums per node."""
    histogram, left = np.zeros((256, width), np.int64), np.empty(width, np.int64)
    return Workspace(
        np.empty(event_count, _ENTRY_DTYPE),
        np.empty(event_count, np.uint8),
        np.arange(variable_count),
        histogram,
        np.empty(257, np.uint64),
        left,
    )


def to_fixed_point(data: TrainingSet) -> tuple[Array, float]:
    """Return an entry for each event of `data`, and the fixed-point value of a weight of 1."""
    amount = data.weight if data.classes else data.weight * data.target
    scale = FULL_SCALE / max(data.weight.sum(), np.abs(amount).sum())
    entries = np.empty(len(amount), _ENTRY_DTYPE)
    entries["weight"] = np.maximum(scale * data.weight, 1)
    entries["amount"] = entries["weight"] if data.classes else scale * amount
    entries["column"] = FIRST_SUM + (data.target if data.classes else 0)
    entries["target"] = data.target
    return entries, float(scale)


@kernel
def grow_tree(search: ImpuritySearch, grower: Grower, workspace: Workspace, tree: Array, sums: Array) -> None:
    """Grow one tree.

    Args:
        search: The events and options.
        grower: A grower of one shard, with the tree's events selected.
        workspace: This thread's buffers.
        tree: Receives the nodes.
        sums: Zeros, to which each node's row of sums is added.
    """
    state = grower.state[0]
    start_tree(grower)
    while state.phase != COMPLETE:
        if state.phase == PARTITION:
            partition_shard(grower, 0)
        elif state.phase == SEARCH:
            for slot in range(max(state.top - 1, 0), state.top + 1):
                node, span, best = grower.stack[slot], grower.spans[0, slot], grower.best_splits[0, slot]
                events, total = grower.events[0, 0, span[0] : span[1]], sums[node.index]
                best.quality = 0
                is_mixed = _gather_entries(search.entries, events, workspace.entries, total)
                if is_mixed and node.depth < search.max_depth and len(events) >= 2 * search.min_leaf_events:
                    _search_node(search, workspace, events, total, best, state)
        advance_phase(grower, tree, sums)


@subroutine
def _gather_entries(entries: Array, events: Array, gathered: Array, total: Array) -> bool:
    """Copy the events' entries and add them up. Return whether their targets differ."""
    is_mixed, weight = False, 0
    for position in range(len(events)):
        gathered[position] = entries[events[position]]
        entry = gathered[position]
        weight += entry.weight
        total[entry.column] += entry.amount
        is_mixed |= entry.target != gathered[0].target
    total[COUNT], total[WEIGHT] = len(events), weight
    return is_mixed


@subroutine
def _search_node(
    search: ImpuritySearch, workspace: Workspace, events: Array, total: Array, best: Any, state: Any
) -> None:
    """Sample variables until `variables_per_node` of them were not constant and a valid cut was found."""
    order, remaining_count = workspace.order, search.variables_per_node
    for draw in range(len(order)):
        state.seed = advance_random_state(state.seed)
        if search.variables_per_node < len(order):
            other = draw + _draw_integer(state.seed, len(order) - draw)
            order[draw], order[other] = order[other], order[draw]
        variable = order[draw]
        codes = workspace.codes[: len(events)]
        for position in range(len(events)):
            codes[position] = search.by_event[events[position], np.uint64(variable)]
        low, high = _find_code_range(codes)
        if search.random_cuts and low < high:
            state.seed = advance_random_state(state.seed)
            low += _draw_integer(state.seed, high - low)
            high = low + 1
        occupied = _fill_histogram(workspace, codes, low, high)
        remaining_count -= occupied + (workspace.histogram[0, COUNT] > 0) > 1
        _update_best_split(search, workspace, occupied, total, variable, best)
        for position in range(occupied):
            for column in range(len(total)):
                workspace.histogram[workspace.occupied[position], column] = 0
        if remaining_count <= 0 and best.quality > 0:
            return


@subroutine
def _draw_integer(random: np.uint64, limit: int) -> int:
    return (np.int64(random >> np.uint64(32)).item() * limit) >> 32


@subroutine
def _find_code_range(codes: Array) -> tuple[int, int]:
    """Return the minimum and maximum of the codes that are not missing."""
    low_minus_one, high = np.uint8(254), np.uint8(0)
    for position in range(len(codes)):
        # Subtracting 1 wraps the missing code around to 255.
        low_minus_one, high = min(low_minus_one, np.uint8(codes[position] - np.uint8(1))), max(high, codes[position])
    return np.int64(low_minus_one).item() + 1, np.int64(high).item()


@subroutine
def _fill_histogram(workspace: Workspace, codes: Array, low: int, high: int) -> int:
    """Fill the histogram with the codes clipped to [low, high], and return the number of occupied bins."""
    for position in range(len(codes)):
        code = codes[position]
        codes[position] = min(max(code, np.uint8(low)), np.uint8(high)) if code else code
    histogram = workspace.histogram
    for position in range(len(codes)):
        code, entry = codes[position], workspace.entries[position]
        histogram[code, COUNT] += 1
        histogram[code, WEIGHT] += entry.weight
        histogram[code, entry.column] += entry.amount
    occupied = np.uint64(0)
    for code in range(low, high + 1):
        workspace.occupied[occupied] = code
        occupied += np.uint64(histogram[np.uint64(code), COUNT] > 0)
    return np.int64(occupied).item()


@subroutine
def _update_best_split(
    search: ImpuritySearch, workspace: Workspace, occupied: int, total: Array, variable: int, best: Any
) -> None:
    """Replace `best` if this variable has a better cut. Cuts lie midway between occupied bins."""
    left, missing, min_count = workspace.left, workspace.histogram[0], search.min_leaf_events
    any_missing = missing[COUNT] > 0
    for missing_right in range(1 + any_missing):
        for column in range(len(left)):
            left[column] = 0 if missing_right else missing[column]
        for position in range(occupied):
            code = workspace.occupied[position]
            for column in range(len(left)):
                left[column] += workspace.histogram[code, column]
            if total[COUNT] - left[COUNT] < min_count:
                break
            if left[COUNT] < min_count:
                continue
            gain = _compute_entropy_gain(left, total) if search.entropy else _compute_squares_gain(left, total)
            # Floats that are not negative sort as their bits do.
            quality = 1 + np.float64(gain).view(np.int64)
            if quality > best.quality:
                best.quality, best.variable = quality, variable
                # The last bin's cut lies above all values, and separates only the missing ones.
                is_last = position + 1 == occupied
                best.cut = (
                    search.code_counts[variable] - 1
                    if is_last
                    else np.int64(code + workspace.occupied[position + 1]) // 2
                )
                best.missing_right = missing_right if any_missing else 2.0 * left[WEIGHT] < total[WEIGHT]
    for column in range(len(left)):
        missing[column] = 0


@subroutine
def _compute_squares_gain(left: Array, total: Array) -> float:
    """Return the increase in the sum of S^2 / W: the decrease in the Gini index or the squared residuals."""
    squares = 0.0
    for column in range(FIRST_SUM, len(total)):
        squares += (float(left[column]) * total[WEIGHT] - float(total[column]) * left[WEIGHT]) ** 2
    return float(squares / (float(left[WEIGHT]) * (total[WEIGHT] - left[WEIGHT]) * total[WEIGHT]))


@subroutine
def _compute_entropy_gain(left: Array, total: Array) -> float:
    gain = 0.0
    for column in range(FIRST_SUM, len(total)):
        for amount, weight in (
            (left[column], left[WEIGHT]),
            (total[column] - left[column], total[WEIGHT] - left[WEIGHT]),
        ):
            if amount > 0:
                gain += amount * math.log(float(amount) * total[WEIGHT] / (float(weight) * total[column]))
    return max(gain, 0.0)
