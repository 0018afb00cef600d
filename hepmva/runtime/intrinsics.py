"""Machine instructions that numba does not expose, in portable LLVM IR.

They work only inside kernels. The operations index a C-ordered array as if it were flat.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_intrinsic: Callable[[Any], Callable[..., Any]] = intrinsic
_INT32 = ir.IntType(32)

LANES = 16


def _emit_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])


def _emit_vector(builder: Any, values: list[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(values[0].type, len(values)), ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, _INT32(lane))
    return vector


@_intrinsic
def count_below(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Return `(array[index : index + LANES] < value).sum()`, using one vector comparison."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = _emit_vector(builder, [args[2]] * LANES)
        address = builder.bitcast(_emit_address(context, builder, signature, args), values.type.as_pointer())
        is_below = builder.fcmp_ordered("<", builder.load(address, align=4), values)
        return builder.zext(builder.ctpop(builder.bitcast(is_below, ir.IntType(LANES))), ir.IntType(64))

    return types.int64(array, types.int64, types.float32), codegen


@_intrinsic
def add_pair(_: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    """Add `first` and `second` to the two int64 fields of the record `array[index]` in one instruction."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pair = _emit_vector(builder, list(args[2:]))
        address = builder.bitcast(_emit_address(context, builder, signature, args), pair.type.as_pointer())
        builder.store(builder.add(builder.load(address, align=8), pair), address, align=8)

    return types.void(array, types.int64, types.int64, types.int64), codegen


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the CPU cache."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_emit_address(context, builder, signature, args), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        read_access, max_locality, data_cache = _INT32(0), _INT32(3), _INT32(1)
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, read_access, max_locality, data_cache])

    return types.void(array, types.int64), codegen


@_intrinsic
def atomic_read(_: Any, array: Any, index: Any) -> Any:
    """Load `array[index]` with acquire ordering, so that its writer's earlier writes are visible."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_emit_address(context, builder, signature, args), "acquire", 8)

    return types.int64(array, types.int64), codegen


def _make_atomic_update(operation: str) -> Callable[..., Any]:
    def type_update(_: Any, array: Any, index: Any, value: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            address = _emit_address(context, builder, signature, args)
            return builder.atomic_rmw(operation, address, args[2], "acq_rel")

        return types.int64(array, types.int64, types.int64), codegen

    return _intrinsic(type_update)


# Each updates `array[index]` with `value` atomically, and returns the previous value.
atomic_add = _make_atomic_update("add")
atomic_max = _make_atomic_update("max")
