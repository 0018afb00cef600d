"""Sorting within each of many short lists."""

import numpy as np

from hepmva.expressions.values import ListOffsets
from hepmva.runtime.jit import kernel, subroutine
from hepmva.utils.arrays import Floats, Ints


def select_leading(keys: Floats, lists: ListOffsets, selected: ListOffsets) -> Ints:
    """Select the elements with the lowest keys from each list, using a stable sort.

    Args:
        keys: The sort key of every element. None is NaN.
        lists: The boundaries of the lists in `keys`.
        selected: The boundaries of the result, which set the number selected from each list.

    Returns:
        Indices into `keys`, in ascending order of key within each list.

    >>> lists, selected = ListOffsets(np.array([0, 3, 4])), ListOffsets(np.array([0, 2, 3]))
    >>> select_leading(np.array([2.0, 1, 1, 5]), lists, selected).tolist()
    [1, 2, 3]
    """
    indices = np.empty(selected.element_count, np.int64)
    scratch = np.empty((2, int(lists.counts.max(initial=0))), np.uint64)
    # Copies, since arrays that are read-only would compile the kernel once more.
    _sort_lists(keys, lists.offsets.copy(), selected.offsets.copy(), indices, scratch)
    return indices


@subroutine
def _merge_pairs(keys: Floats, source: Ints, target: Ints, length: int, width: int) -> None:
    """Run one pass of a merge sort, without branching on the unpredictable comparison."""
    for start in range(0, length, 2 * width):
        middle, stop = min(start + width, length), min(start + 2 * width, length)
        left, right, target_index = start, middle, start
        while left < middle and right < stop:
            first, second = source[np.uint64(left)], source[np.uint64(right)]
            takes_right = keys[second] < keys[first]
            target[np.uint64(target_index)] = second if takes_right else first
            left += 1 - takes_right
            right += takes_right
            target_index += 1
        remainder_start = left if left < middle else right
        for offset in range(stop - target_index):
            target[np.uint64(target_index + offset)] = source[np.uint64(remainder_start + offset)]


@kernel
def _sort_lists(keys: Floats, offsets: Ints, selected: Ints, indices: Ints, scratch: Ints) -> None:
    for row in range(len(offsets) - 1):
        start, length = offsets[row], offsets[row + 1] - offsets[row]
        is_sorted = True
        for index in range(length):
            scratch[0, index] = start + index
            is_sorted &= index == 0 or keys[start + index - 1] <= keys[start + index]
        buffer_index, width = 0, 1
        while not is_sorted and width < length:
            _merge_pairs(keys, scratch[buffer_index], scratch[1 - buffer_index], length, width)
            buffer_index, width = 1 - buffer_index, 2 * width
        for index in range(selected[row + 1] - selected[row]):
            indices[selected[row] + index] = scratch[buffer_index, index]
