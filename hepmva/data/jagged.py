"""Copying selected rows of a jagged array."""

import math

import numpy as np

from hepmva.runtime.jit import kernel
from hepmva.utils.arrays import Array, Ints


@kernel
def _copy_ranges(source: Ints, starts: Ints, offsets: Ints, width: int, target: Ints) -> None:
    for range_index in range(len(starts)):
        source_start, target_start = np.uint64(starts[range_index] * width), np.uint64(offsets[range_index] * width)
        for offset in range(np.uint64((offsets[range_index + 1] - offsets[range_index]) * width)):
            target[target_start + offset] = source[source_start + offset]


def gather_ranges(values: Array, starts: Ints, offsets: Ints) -> Array:
    """Concatenate ranges of rows without an index array, which would take more memory than the rows.

    Args:
        values: The source rows, whose item size is a multiple of 4 bytes.
        starts: The first row of each range in `values`.
        offsets: The boundaries of the ranges in the result.

    Returns:
        A new array of `offsets[-1]` rows.
    """
    source = np.ascontiguousarray(values).reshape(-1).view(np.int32)
    # The kernel is compiled once, whether or not the values came from a read-only buffer.
    source.flags.writeable = False
    target = np.empty((offsets[-1], *values.shape[1:]), values.dtype)
    width = math.prod(values.shape[1:]) * values.itemsize // source.itemsize
    _copy_ranges(source, starts, offsets, width, target.reshape(-1).view(np.int32))
    return target
