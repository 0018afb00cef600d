"""Arithmetic on 64 float32 values at once, for use inside kernels.

LLVM's own vectoriser keeps the sums of a loop over variables in memory. A `_Lanes` value stays in
registers: LLVM splits it into as many as the processor needs, so the same code serves every CPU.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

SIMD_WIDTH = 64
PARTIAL_SUM_COUNT = 16
"""The partial sums that `add_products` keeps, since adding across lanes is slow."""

_FLOATS = ir.VectorType(ir.FloatType(), SIMD_WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), SIMD_WIDTH)
# 2^f for 0 <= f <= 1 to a relative 3e-6, highest power first.
EXP2_POLYNOMIAL = (0.013534, 0.052012, 0.241442, 0.693004, 1.000003)
MAX_NEGATIVE_EXPONENT = 60.0


class _Lanes(types.Type):  # type: ignore[misc]
    """The numba type of a vector of `SIMD_WIDTH` float32 values."""

    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, _FLOATS)


_LANES = _Lanes()


def _define_operation(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *arguments)`, which writes LLVM instructions, into a function for kernels."""

    def register_intrinsic(emit: Callable[..., Any]) -> Any:
        def codegen(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            return emit(builder, *arguments)

        by_arity = {
            1: lambda context, a: (signature, codegen),
            2: lambda context, a, b: (signature, codegen),
            3: lambda context, a, b, c: (signature, codegen),
        }
        typer: Any = by_arity[len(signature.args)]
        typer.__name__, typer.__doc__ = emit.__name__, emit.__doc__
        return intrinsic(typer)

    return register_intrinsic


def _call_llvm_intrinsic(builder: Any, name: str, *arguments: Any) -> Any:
    """Call the LLVM intrinsic `name`, whose arguments and result are vectors of one type."""
    vector = arguments[0].type
    function_type = ir.FunctionType(vector, [vector] * len(arguments))
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.v{vector.count}f32")
    return builder.call(function, arguments)


def _emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_row_address(context: Any, builder: Any, signature: Any, arguments: Any, vector: Any = _FLOATS) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [arguments[1]])


@intrinsic  # type: ignore[untyped-decorator]
def load(context: Any, array: Any, row: Any) -> Any:
    """Return `array.reshape(-1, SIMD_WIDTH)[row]` of a contiguous float32 array."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_row_address(context, builder, signature, arguments), align=4)

    return _LANES(array, types.intp), codegen


@intrinsic  # type: ignore[untyped-decorator]
def store(context: Any, array: Any, row: Any, value: Any) -> Any:
    """Execute `array.reshape(-1, SIMD_WIDTH)[row] = value`."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _emit_row_address(context, builder, signature, arguments), align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, _LANES), codegen


@intrinsic  # type: ignore[untyped-decorator]
def add_products(context: Any, array: Any, row: Any, a: Any, b: Any) -> Any:
    """Execute `array.reshape(-1, PARTS)[row] += (a * b).reshape(-1, PARTS).sum(axis=0)`."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _emit_row_address(
            context, builder, signature, arguments, ir.VectorType(ir.FloatType(), PARTIAL_SUM_COUNT)
        )
        total = builder.load(address, align=4)
        for start in range(0, SIMD_WIDTH, PARTIAL_SUM_COUNT):
            lane_indices = ir.VectorType(ir.IntType(32), PARTIAL_SUM_COUNT)(
                list(range(start, start + PARTIAL_SUM_COUNT))
            )
            factors = (builder.shuffle_vector(factor, factor, lane_indices) for factor in arguments[2:])
            total = _call_llvm_intrinsic(builder, "fmuladd", *factors, total)
        builder.store(total, address, align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, _LANES, _LANES), codegen


@_define_operation(_LANES(types.float32))
def broadcast_scalar(builder: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""
    first_lane = builder.insert_element(_FLOATS(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first_lane, first_lane, _INTEGERS(None))


@_define_operation(_LANES(_LANES, _LANES))
def subtract(builder: Any, a: Any, b: Any) -> Any:
    """Return `a` - `b` in each lane."""
    return builder.fsub(a, b)


@_define_operation(_LANES(_LANES, _LANES))
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """Return the greater of `a` and `b` in each lane."""
    return _emit_maximum(builder, a, b)


@_define_operation(_LANES(_LANES, _LANES))
def add_square(builder: Any, total: Any, a: Any) -> Any:
    """Return `total` + `a`^2 in each lane."""
    return _call_llvm_intrinsic(builder, "fmuladd", a, a, total)


@_define_operation(_LANES(_LANES, _LANES))
def compute_exp2(builder: Any, a: Any, rate: Any) -> Any:
    """Return 2^(`rate` * `a`) for a product <= 0, clamped at 2^-60 because subnormal numbers are slow."""
    power = _emit_maximum(builder, builder.fmul(a, rate), _FLOATS([-MAX_NEGATIVE_EXPONENT] * SIMD_WIDTH))
    integer_part = _call_llvm_intrinsic(builder, "floor", power)
    fraction = builder.fsub(power, integer_part)
    result, *coefficients = (_FLOATS([value] * SIMD_WIDTH) for value in EXP2_POLYNOMIAL)
    for coefficient in coefficients:
        result = _call_llvm_intrinsic(builder, "fmuladd", result, fraction, coefficient)
    exponent = builder.shl(builder.fptosi(integer_part, _INTEGERS), _INTEGERS([23] * SIMD_WIDTH))
    return builder.bitcast(builder.add(builder.bitcast(result, _INTEGERS), exponent), _FLOATS)


@_define_operation(types.int64(_LANES, _LANES))
def compare_less_equal(builder: Any, a: Any, b: Any) -> Any:
    """Return the bit mask of the lanes where `a` <= `b`."""
    return builder.bitcast(builder.fcmp_ordered("<=", a, b), ir.IntType(SIMD_WIDTH))


@_define_operation(types.int64(types.int64))
def find_first_lane(builder: Any, lanes: Any) -> Any:
    """Return the index of the lowest set bit of the mask `lanes`. `lanes &= lanes - 1` then clears it."""
    return builder.cttz(lanes, ir.IntType(1)(0))


@_define_operation(types.int64(types.float32))
def to_bits(builder: Any, value: Any) -> Any:
    """Return the bits of `value` in the upper half of an int64, which preserves the order of values >= 0."""
    return builder.shl(builder.zext(builder.bitcast(value, ir.IntType(32)), ir.IntType(64)), ir.IntType(64)(32))


@_define_operation(types.float32(types.int64))
def from_bits(builder: Any, key: Any) -> Any:
    """Return the float32 whose bits are the upper half of `key`."""
    return builder.bitcast(builder.trunc(builder.lshr(key, key.type(32)), ir.IntType(32)), ir.FloatType())
