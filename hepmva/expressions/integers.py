"""Exact integer arithmetic, so that event numbers beyond 2^53 are never rounded.

A result is int64 or uint64 where one of them holds all of it, and otherwise an array of Python integers:
one large value must not round its neighbours, or results would depend on how a file is cut into chunks.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from hepmva.expressions.values import UNDEFINED, Values, make_flags, merge_flags
from hepmva.utils.arrays import Array

_MAX_EXACT_INTEGER = 2**256
_MAX_EXACT_FLOAT = 2**53


def is_integer(data: Array) -> bool:
    """Return whether `data` contains booleans, machine integers or Python integers."""
    return data.dtype.kind in "biuO"


def get_bounds(data: Array) -> tuple[int, int]:
    """Return a lower and an upper bound of the integers in `data`."""
    if data.dtype == bool or not len(data):
        return 0, 1
    return int(data.min()), int(data.max())


def select_integer_type(*bounds: int) -> type:
    """Return the fastest type that represents every integer between `bounds`."""
    low, high = min(bounds), max(bounds)
    if low >= -(2**63) and high < 2**63:
        return np.int64
    if low >= 0 and high < 2**64:
        return np.uint64
    return object if max(-low, high) < _MAX_EXACT_INTEGER else np.float64


def find_common_type(*arrays: Array) -> Any:
    """Return a type that represents all `arrays`. NumPy would promote int64 and uint64 to a float."""
    promoted = np.result_type(*arrays)
    if not all(map(is_integer, arrays)):
        return np.float64 if promoted.kind == "O" else promoted
    return (
        select_integer_type(*(bound for data in arrays for bound in get_bounds(data)))
        if promoted.kind in "fO"
        else promoted
    )


def narrow_dtype(data: Array) -> Array:
    """Return `data` with Python integers converted to 64-bit integers, if they fit."""
    return data.astype(select_integer_type(*get_bounds(data))) if data.dtype == object else data


def apply_arithmetic(operation: Callable[[Any, Any], Any], a: Array, b: Array) -> Array:
    """Return `operation(a, b)` for +, - or *, whose extremes occur at the extremes of `a` and `b`."""
    dtype = select_integer_type(*(operation(x, y) for x in get_bounds(a) for y in get_bounds(b)))
    if dtype is not np.float64 and object in (a.dtype, b.dtype):
        dtype = object
    # An operand may wrap around in this cast: the result is right modulo 2^64, and it fits.
    return narrow_dtype(operation(a.astype(dtype, copy=False), b.astype(dtype, copy=False)))


def widen_for_comparison(data: Array, other: Array) -> Array:
    """Return `data` in a type that a comparison with `other` does not round."""
    may_round = data.dtype.kind in "iu" and data.itemsize == 8 and other.dtype.kind == "f"
    return data.astype(object) if may_round and max(map(abs, get_bounds(data))) > _MAX_EXACT_FLOAT else data


def truncate_to_integers(values: Values) -> Values:
    """Return `values` rounded towards zero, as in C. A float that overflows 64 bits is undefined."""
    if is_integer(values.data):
        return values
    overflows = ~(np.abs(values.data) < np.float64(2**63))
    flags = merge_flags(values.flags, make_flags(overflows, UNDEFINED))
    return Values(values.data.astype(np.int64), flags, values.lists)


def compute_remainder(a: Array, b: Array) -> Array:
    """Return C's `a % b`, which has the sign of `a`. The result is arbitrary where `b` is 0."""
    dtype = find_common_type(a, b)
    a, b = a.astype(dtype, copy=False), np.where(b == 0, True, b).astype(dtype, copy=False)
    return narrow_dtype(np.sign(a) * (abs(a) % abs(b))) if dtype is object else np.fmod(a, b)


def apply_bitwise(operation: Callable[[Any, Any], Any], a: Array, b: Array) -> Array:
    """Return the bitwise `operation` of `a` and `b`, computed in their common type."""
    dtype = find_common_type(a, b)
    return narrow_dtype(operation(a.astype(dtype, copy=False), b.astype(dtype, copy=False)))


def shift_left(a: Array, bits: Array) -> Array:
    """Return `a << bits` without overflow. The result is arbitrary where `bits` is outside 0 to 63."""
    return apply_arithmetic(operator.mul, a, np.uint64(1) << _sanitise_shift(bits))


def shift_right(a: Array, bits: Array) -> Array:
    """Return `a >> bits`. The result is arbitrary where `bits` is outside 0 to 63."""
    return apply_bitwise(operator.rshift, a, _sanitise_shift(bits))


def _sanitise_shift(bits: Array) -> Array:
    return np.where((bits >= 0) & (bits < 64), bits, 0).astype(np.uint8)
