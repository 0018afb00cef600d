"""Find a node's best cut, and partition its events.

With G and H the sums of gradients and hessians, a cut maximises G^2 / (H + l2) summed over both sides
(Chen and Guestrin, arXiv:1603.02754). For AdaBoost's loss, that is the Gini index.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from hepmva.predictors.tree_kernels import BLOCK_SIZE, goes_right
from hepmva.runtime.jit import subroutine
from hepmva.utils.arrays import Array

SPLIT_DTYPE = np.dtype(
    [
        ("quality", "i8"),
        ("gradient", "i8"),
        ("hessian", "i8"),
        ("variable", "i8"),
        ("cut", "u1"),
        ("missing_right", "u1"),
    ],
    align=True,
)
"""`quality` ranks cuts, and is 0 where there is none. The sums are those of the left side."""


type _Constraint = tuple[float, float, int]


@subroutine
def compute_bounded_step(gradient: int, hessian: float, low: float, high: float) -> float:
    """Return the Newton step `gradient` / `hessian`, clipped to the range from `low` to `high`."""
    return min(max(gradient / hessian, low), high)


@subroutine
def compute_gain(
    gradient: int, hessian: float, left_gradient: int, left: float, right: float, constraint: _Constraint
) -> float:
    """Return twice the decrease of the loss by a cut. `hessian`, `left` and `right` are hessian sums plus l2."""
    numerator = float(left_gradient) ** 2 * right + float(gradient - left_gradient) ** 2 * left
    return numerator / (left * right) - float(gradient) ** 2 / hessian


@subroutine
def compute_constrained_gain(
    gradient: int, hessian: float, left_gradient: int, left: float, right: float, constraint: _Constraint
) -> float:
    """Return `compute_gain` for steps within the bounds of `constraint`, or 0 if they violate its direction."""
    low, high, direction = constraint
    step = compute_bounded_step(gradient, hessian, low, high)
    left_step = compute_bounded_step(left_gradient, left, low, high)
    right_step = compute_bounded_step(gradient - left_gradient, right, low, high)
    gain = (
        left_step * (2.0 * left_gradient - left * left_step)
        + right_step * (2.0 * (gradient - left_gradient) - right * right_step)
        - step * (2.0 * gradient - hessian * step)
    )
    return gain if (left_step != right_step) & (direction * (right_step - left_step) >= 0) else 0.0


@subroutine
def update_best_split(
    best: Any,
    cumulative: Array,
    variable: int,
    code_count: int,
    l2: float,
    min_hessian: int,
    spacing: int,
    shift: int,
    gain_function: Callable[..., float],
    constraint: _Constraint,
) -> None:
    """Replace `best` if one variable has a better cut. All sums and limits are in fixed point.

    Args:
        best: A record of `SPLIT_DTYPE`.
        cumulative: The cumulative sums of gradients and hessians over the variable's codes.
        variable: The variable's index.
        code_count: Its number of codes.
        l2: The penalty on squared leaf values.
        min_hessian: The minimum sum of hessians on each side.
        spacing: A power of two. A cut is tried if cut + shift is a multiple of it, or if it isolates missing
            values.
        shift: The offset of those cuts.
        gain_function: `compute_gain`, or the slower `compute_constrained_gain`.
        constraint: The node's minimum and maximum step, and the variable's direction: 1, -1 or 0.
    """
    gradient, hessian = cumulative[0, code_count - 1], cumulative[1, code_count - 1]
    low, high, direction = constraint
    any_missing = cumulative[1, 0] > 0
    for missing_right in range(1 + any_missing):
        moved_gradient, moved_hessian = missing_right * cumulative[0, 0], missing_right * cumulative[1, 0]
        max_rank = 0
        for cut in range(1, code_count):
            left_gradient, left_hessian = (cumulative[0, cut] - moved_gradient, cumulative[1, cut] - moved_hessian)
            left, right = left_hessian + l2, (hessian - left_hessian) + l2
            # The last cut separates only the missing values, which have no order.
            cut_constraint = (low, high, direction * (cut < code_count - 1))
            gain = np.float64(gain_function(gradient, hessian + l2, left_gradient, left, right, cut_constraint))
            # Positive floats sort as their bits do. With the cut in the last byte, one integer maximum,
            # which vectorises, finds both the gain and its index.
            rank = (int(gain.view(np.int64)) & ~255) | cut
            is_large_enough = min(left_hessian, hessian - left_hessian) >= min_hessian
            is_candidate = ((cut + shift) & (spacing - 1) == 0) | (cut == code_count - 1)
            max_rank = max(max_rank, rank if is_large_enough & is_candidate else 0)
        if max_rank >> 8 > best.quality:
            cut = max_rank & 255
            best.quality, best.variable, best.cut = max_rank >> 8, variable, cut
            best.gradient = cumulative[0, cut] - moved_gradient
            best.hessian = cumulative[1, cut] - moved_hessian
            # With no missing value to learn from, send any that come later with the majority.
            best.missing_right = missing_right if any_missing else best.hessian < hessian - best.hessian


@subroutine
def partition_events(events: Array, buffer: Array, codes: Array, split: Any) -> int:
    """Move the events that go left to the front, keeping the order within each side.

    Args:
        events: The event indices, which are reordered in place.
        buffer: Working memory of at least the same length.
        codes: The bin codes, of shape (blocks, variables, BLOCK_SIZE).
        split: A record of `SPLIT_DTYPE`.

    Returns:
        The number of events that go left.
    """
    variable, cut, missing_right = np.uint64(split.variable), split.cut, split.missing_right
    left_count = right_count = np.uint64(0)
    for position in range(len(events)):
        event = events[position]
        code = codes[event // np.uint64(BLOCK_SIZE), variable, event % np.uint64(BLOCK_SIZE)]
        right = np.uint64(goes_right(code, cut, missing_right))
        # Writing to both sides costs less than a branch that cannot be predicted.
        events[left_count] = buffer[right_count] = event
        right_count += right
        left_count += np.uint64(1) - right
    for moved in range(right_count):
        events[left_count + np.uint64(moved)] = buffer[moved]
    return np.int64(left_count).item()
