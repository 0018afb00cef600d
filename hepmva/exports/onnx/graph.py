"""A builder of ONNX graphs, with tensors that behave like NumPy arrays."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from hepmva.exports.base import create_unsupported_error
from hepmva.predictors.base import Form
from hepmva.utils.arrays import Array

type Operand = Tensor | Array | float
"""A Python number takes the dtype of the other operand. An array keeps its own dtype."""
type Shape = Sequence[str | int | None]


def _get_type_code(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@dataclass
class Graph:
    """An ONNX graph under construction."""

    name_counter: Iterator[int] = field(default_factory=itertools.count)
    inputs: list[ValueInfoProto] = field(default_factory=list)
    nodes: list[NodeProto] = field(default_factory=list)
    constants: list[TensorProto] = field(default_factory=list)
    structures: dict[str, tuple[Tensor, ...]] = field(default_factory=dict)
    """The tensors of each list or image, for the forms that read them."""

    def create_name(self) -> str:
        """Return a name that is unique in this graph and its subgraphs."""
        return f"t{next(self.name_counter)}"

    def add_input(self, name: str, dtype: DTypeLike, shape: Shape) -> Tensor:
        """Declare and return the input `name`, of type `dtype` and shape `shape`."""
        self.inputs.append(helper.make_tensor_value_info(name, _get_type_code(dtype), shape))
        return Tensor(self, name, np.dtype(dtype))

    def constant(self, value: Operand, dtype: DTypeLike | None = None) -> Tensor:
        """Return `value` as a tensor. `dtype` applies only to a Python number."""
        if isinstance(value, Tensor):
            return value
        array = value if isinstance(value, np.ndarray) else np.array(value, dtype)
        self.constants.append(numpy_helper.from_array(array, self.create_name()))
        return Tensor(self, self.constants[-1].name, array.dtype)

    def add_node(
        self, operator: str, inputs: Sequence[Tensor], dtypes: Sequence[DTypeLike], **attributes: Any
    ) -> list[Tensor]:
        """Apply `operator` with `attributes` to `inputs`, and return one output per entry of `dtypes`."""
        outputs = [Tensor(self, self.create_name(), np.dtype(dtype)) for dtype in dtypes]
        names = ([tensor.name for tensor in tensors] for tensors in (inputs, outputs))
        # Some versions of ONNX Runtime reject unnamed nodes after fusing them.
        self.nodes.append(helper.make_node(operator, next(names), next(names), self.create_name(), **attributes))
        return outputs

    def to_proto(self, result: Tensor, name: str, shape: Shape) -> GraphProto:
        """Return the graph whose only output is `result`, declared with `name` and `shape`."""
        nodes = [*self.nodes, helper.make_node("Identity", [result.name], [name], self.create_name())]
        output = helper.make_tensor_value_info(name, _get_type_code(result.dtype), shape)
        return helper.make_graph(nodes, name, self.inputs, [output], self.constants)


def _create_binary_operator(operator: str, reflected: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    def method(self: Tensor, other: Operand) -> Tensor:
        return (
            self.graph.constant(other, self.dtype).apply(operator, self) if reflected else self.apply(operator, other)
        )

    return method


def _create_comparison(operator: str) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: self.compare(operator, other)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Each operation on it adds nodes to that graph."""

    graph: Graph
    name: str
    dtype: np.dtype[Any]

    __add__, __sub__, __mul__, __truediv__ = map(_create_binary_operator, ("Add", "Sub", "Mul", "Div"))
    __matmul__, __and__, __or__ = map(_create_binary_operator, ("MatMul", "And", "Or"))
    __rsub__, __rtruediv__ = (
        _create_binary_operator("Sub", reflected=True),
        _create_binary_operator("Div", reflected=True),
    )
    __lt__, __le__, __gt__, __ge__ = map(_create_comparison, ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"))

    def apply(self, operator: str, *others: Operand, dtype: DTypeLike | None = None, **attributes: Any) -> Tensor:
        """Apply the ONNX `operator` with `attributes` to this tensor and `others`. `dtype` defaults to this
        tensor's.
        """
        inputs = [self, *(self.graph.constant(other, self.dtype) for other in others)]
        return self.graph.add_node(operator, inputs, [self.dtype if dtype is None else dtype], **attributes)[0]

    def compare(self, operator: str, *others: Operand) -> Tensor:
        """Apply an ONNX `operator` with a boolean result to this tensor and `others`."""
        return self.apply(operator, *others, dtype=np.bool_)

    def cast(self, dtype: DTypeLike) -> Tensor:
        """Convert to `dtype`."""
        if self.dtype == dtype:
            return self
        result = self.apply("Cast", dtype=dtype, to=_get_type_code(dtype))
        # ONNX Runtime 1.14 drops a cast that is followed by its inverse, and with it the rounding.
        return result.apply("Sum") if self.dtype == np.float64 and result.dtype == np.float32 else result

    def to_float64(self) -> Tensor:
        """Convert to float64."""
        return self.cast(np.float64)

    def is_nan(self) -> Tensor:
        """Return the mask of NaN values."""
        return self.cast(np.float32).compare("IsNaN")

    def clip(self, low: float, high: float) -> Tensor:
        """Limit values to [`low`, `high`]. NaN stays NaN, which ONNX's Clip does not guarantee."""
        return where(self < low, low, where(self > high, high, self))

    def take(self, indices: Tensor | Array | int, axis: int = 0) -> Tensor:
        """Return the entries at `indices` along `axis`."""
        return self.apply("Gather", indices if isinstance(indices, Tensor) else _as_indices(indices), axis=axis)

    def index_into(self, table: Array) -> Tensor:
        """Return the rows of `table` at the indices in this tensor."""
        return self.graph.constant(table).take(self)

    def expand_dims(self, axis: int) -> Tensor:
        """Insert a dimension of size 1 at `axis`."""
        return self.apply("Unsqueeze", _as_indices([axis]))

    def transpose(self, axes: Sequence[int]) -> Tensor:
        """Permute the dimensions to the order `axes`."""
        return self.apply("Transpose", perm=axes)

    def reshape(self, shape: Sequence[int]) -> Tensor:
        """Reshape to `shape`, in which 0 keeps the current size."""
        return self.apply("Reshape", _as_indices(shape))

    def sum(self, axis: int, keepdims: bool = True) -> Tensor:
        """Sum along `axis`, which remains with size 1 if `keepdims` is true."""
        return self.apply("ReduceSum", _as_indices([axis]), keepdims=int(keepdims))

    def max(self, axis: int) -> Tensor:
        """Return the maximum along `axis`, which remains with size 1."""
        return self.apply("ReduceMax", axes=[axis])

    def any(self, axis: int) -> Tensor:
        """Return whether any value along `axis` is true. The axis remains with size 1."""
        return self.to_float64().sum(axis) > 0

    def find_smallest(self, count: int) -> list[Tensor]:
        """Return the `count` smallest values along the last axis and their indices, stably sorted."""
        size = self.graph.constant(_as_indices([count]))
        return self.graph.add_node("TopK", [self, size], [self.dtype, np.int64], largest=0)

    def map_rows(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """Apply `function`, which returns a vector, to each row."""
        # ONNX Runtime before 1.24 needs the ranks of a subgraph's tensors.
        body = Graph(self.graph.name_counter)
        result = function(body.add_input(body.create_name(), self.dtype, [None]))
        proto = body.to_proto(result, body.create_name(), [None])
        return self.apply("Scan", dtype=result.dtype, body=proto, num_scan_inputs=1)


def _as_indices(values: Array | Sequence[int] | int) -> Array:
    return np.asarray(values, np.int64)


def where(condition: Tensor, if_true: Operand, if_false: Operand) -> Tensor:
    """Select `if_true` where `condition` holds, and `if_false` elsewhere."""
    dtype = next(
        (operand.dtype for operand in (if_true, if_false) if isinstance(operand, Tensor)), np.dtype(np.float64)
    )
    graph = condition.graph
    return condition.apply("Where", graph.constant(if_true, dtype), graph.constant(if_false, dtype), dtype=dtype)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Concatenate `parts` along `axis`."""
    return parts[0].apply("Concat", *parts[1:], axis=axis)


@singledispatch
def write_form(form: Form, x: Tensor) -> Tensor:
    """Return the outputs of `form` for the rows `x`: float32 for a step, and float64 for a predictor."""
    raise create_unsupported_error("ONNX", f"a '{form.form}'")
