"""The array types that packages exchange."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepmva.utils.errors import InputError

type Array = NDArray[Any]
type Bools = NDArray[np.bool_]
type Floats = NDArray[np.float64]
type Ints = NDArray[np.integer[Any]]
type Keys = NDArray[np.uint64]

type Matrix = NDArray[np.float32]
"""Shape (events, variables), C order. NaN means missing, and there are no infinities."""


def count_true(mask: Bools) -> int:
    """Return the number of true elements of `mask`."""
    return int(np.count_nonzero(mask))


def as_matrix(values: ArrayLike) -> Matrix:
    """Convert `values` to a `Matrix`, with infinities as NaN, and copy only if necessary."""
    try:
        with np.errstate(over="ignore"):
            x = np.ascontiguousarray(values, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"X must hold only numbers, with NaN for missing ones ({error}).") from error
    if x.ndim != 2 or x.shape[1] == 0:
        raise InputError(f"X must have the shape (events, variables), not {x.shape}.")
    is_infinite = np.isinf(x)
    return np.where(is_infinite, np.float32(np.nan), x) if is_infinite.any() else x
