"""Elementwise operators. The operands are flat arrays of equal length, or constants of length 1."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from hepmva.expressions import integers
from hepmva.expressions.values import UNDEFINED, Values, make_flags, merge_flags
from hepmva.utils.arrays import Array, Bools
from hepmva.utils.errors import InputError

type Kernel = Callable[..., Values]
type _BinaryFunction = Callable[[Any, Any], Any]

_MINUS_ONE = Values(np.array([-1]))


def propagate_flags(data: Array, *operands: Values) -> Values:
    """Return `data` as `Values` that are missing wherever any of `operands` is missing."""
    flags = merge_flags(*(operand.missing_flags for operand in operands))
    return Values(data, None if flags is None else np.broadcast_to(flags, data.shape))


def make_float_kernel(function: Callable[..., Array]) -> Kernel:
    """Return a kernel that applies `function` in float64, the only precision that ROOT uses."""

    def apply_kernel(*operands: Values) -> Values:
        doubles = (operand.data.astype(np.float64, copy=False) for operand in operands)
        return propagate_flags(function(*doubles), *operands)

    return apply_kernel


def _make_arithmetic_kernel(exact: _BinaryFunction, ufunc: np.ufunc) -> Kernel:
    def apply_kernel(a: Values, b: Values) -> Values:
        if ufunc is np.multiply and a.data.dtype == b.data.dtype == bool:
            return propagate_flags(a.data & b.data, a, b)  # A product of conditions still selects objects.
        if integers.is_integer(a.data) and integers.is_integer(b.data):
            return propagate_flags(integers.apply_arithmetic(exact, a.data, b.data), a, b)
        return propagate_flags(ufunc(a.data, b.data, dtype=np.float64, casting="unsafe"), a, b)

    return apply_kernel


_add = _make_arithmetic_kernel(operator.add, np.add)
_subtract = _make_arithmetic_kernel(operator.sub, np.subtract)
_multiply = _make_arithmetic_kernel(operator.mul, np.multiply)


def _make_integer_kernel(function: _BinaryFunction, is_invalid: Callable[[Array], Bools] | None = None) -> Kernel:
    """Return a kernel that truncates its operands, and is undefined where the second `is_invalid`."""

    def apply_kernel(a: Values, b: Values) -> Values:
        a, b = integers.truncate_to_integers(a), integers.truncate_to_integers(b)
        if is_invalid is not None:
            b = Values(b.data, merge_flags(b.flags, make_flags(is_invalid(b.data), UNDEFINED)))
        return propagate_flags(function(a.data, b.data), a, b)

    return apply_kernel


def _is_invalid_shift(bits: Array) -> Bools:
    return (bits < 0) | (bits > 63)


def _make_comparison_kernel(ufunc: np.ufunc) -> Kernel:
    def apply_kernel(a: Values, b: Values) -> Values:
        _require_same_kind(a, b)
        result = ufunc(integers.widen_for_comparison(a.data, b.data), integers.widen_for_comparison(b.data, a.data))
        return propagate_flags(result, a, b).to_condition()

    return apply_kernel


def _make_logical_kernel(ufunc: np.ufunc, decisive: bool) -> Kernel:
    """Return a kernel of three-valued logic, in which an operand equal to `decisive` determines the result."""

    def apply_kernel(a: Values, b: Values) -> Values:
        a, b = a.to_condition(), b.to_condition()
        result = propagate_flags(ufunc(a.data, b.data), a, b)
        if result.flags is None:
            return result
        undecided = ~(_is_known_to_equal(a, decisive) | _is_known_to_equal(b, decisive))
        return Values(result.data, result.flags * undecided)

    return apply_kernel


def _is_known_to_equal(values: Values, expected: bool) -> Bools:
    matches = values.data if expected else ~values.data
    return matches if values.missing_flags is None else matches & (values.missing_flags == 0)


def apply_conditional(condition: Values, a: Values, b: Values) -> Values:
    """Return `condition ? a : b`. Only the selected operand needs to have a value."""
    _require_same_kind(a, b)
    if condition.is_text:
        raise InputError('Text cannot be used as a condition. Compare it, as in name == "text".')
    condition = condition.to_condition()
    takes_first, dtype = condition.data, integers.find_common_type(a.data, b.data)
    data = np.where(takes_first, a.data.astype(dtype, copy=False), b.data.astype(dtype, copy=False))
    if a.flags is None and b.flags is None:
        return propagate_flags(data, condition)
    flags = np.where(takes_first, *(np.uint8(0) if operand.flags is None else operand.flags for operand in (a, b)))
    if condition.missing_flags is not None:
        flags = np.where(condition.missing_flags != 0, condition.missing_flags, flags)
    return Values(data, np.broadcast_to(flags, data.shape))


def fill_missing(primary: Values, alternative: Values) -> Values:
    """Return `primary` where it has a value, and `alternative` elsewhere."""
    known = np.ones(1, bool) if primary.missing_flags is None else primary.missing_flags == 0
    return apply_conditional(Values(known), primary, alternative)


def negate_values(a: Values) -> Values:
    """Return `-a`, without integer overflow."""
    return _multiply(a, _MINUS_ONE)


def _invert_bits(a: Values) -> Values:
    if a.data.dtype == bool:
        raise InputError("~ flips the bits of an integer. Write ! to negate a condition.")
    return _subtract(_MINUS_ONE, integers.truncate_to_integers(a))


def _compute_power(base: Array, exponent: Array) -> Array:
    return np.square(base) if exponent.shape == (1,) and exponent[0] == 2 else np.power(base, exponent)


def _require_same_kind(a: Values, b: Values) -> None:
    if a.is_text != b.is_text:
        raise InputError("One side is text and the other is a number.")


INFIX: dict[str, Kernel] = {
    "+": _add,
    "-": _subtract,
    "*": _multiply,
    "/": make_float_kernel(np.divide),
    "^": make_float_kernel(_compute_power),
    "**": make_float_kernel(_compute_power),
    "%": _make_integer_kernel(integers.compute_remainder, lambda divisor: divisor == 0),
    "&": _make_integer_kernel(lambda a, b: integers.apply_bitwise(operator.and_, a, b)),
    "|": _make_integer_kernel(lambda a, b: integers.apply_bitwise(operator.or_, a, b)),
    "<<": _make_integer_kernel(integers.shift_left, _is_invalid_shift),
    ">>": _make_integer_kernel(integers.shift_right, _is_invalid_shift),
    "<": _make_comparison_kernel(np.less),
    "<=": _make_comparison_kernel(np.less_equal),
    ">": _make_comparison_kernel(np.greater),
    ">=": _make_comparison_kernel(np.greater_equal),
    "==": _make_comparison_kernel(np.equal),
    "!=": _make_comparison_kernel(np.not_equal),
    "&&": _make_logical_kernel(np.logical_and, decisive=False),
    "||": _make_logical_kernel(np.logical_or, decisive=True),
}

PREFIX: dict[str, Kernel] = {
    "+": lambda a: a,
    "-": negate_values,
    "!": lambda a: propagate_flags(~a.to_bools(), a).to_condition(),
    "~": _invert_bits,
}
