"""Deep networks, in float32: runtimes have no float64 convolutions or recurrent cells."""

import math
from collections.abc import Sequence
from typing import Any, cast, override

import numpy as np

from hepmva.exports.onnx.forms import to_finite_float32
from hepmva.exports.onnx.graph import Tensor, concat, where, write_form
from hepmva.predictors.base import Step
from hepmva.predictors.deep.encoders import Encoder, ImageEncoder, ListEncoder
from hepmva.predictors.deep.network import DeepNetwork
from hepmva.predictors.deep.operations import EPSILON, MASKED_LOGIT, Cell, Layer, Operations
from hepmva.utils.arrays import Array

# The ONNX operator of each cell type, the order in which it takes hepmva's gates, and its attributes.
_CELLS: dict[Cell, tuple[str, list[int], dict[str, Any]]] = {
    "elman": ("RNN", [0], {}),
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
}
_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


class _GraphOperations(Operations):
    @override
    def dense(self, x: Tensor, layer: Layer) -> Tensor:
        return x @ layer.weights.T + layer.biases

    @override
    def relu(self, x: Tensor) -> Tensor:
        return x.apply("Relu")

    @override
    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        return concat(parts, axis=-1)

    @override
    def conv2d(self, x: Tensor, layer: Layer) -> Tensor:
        weights = layer.weights.transpose(_CHANNELS_FIRST)
        x = x.transpose(_CHANNELS_FIRST).apply("Conv", weights, layer.biases, pads=[weights.shape[2] // 2] * 4)
        return x.transpose(_CHANNELS_LAST)

    @override
    def max_pool2d(self, x: Tensor, size: int) -> Tensor:
        window = [size, size]
        # Unlike ceil_mode, this padding also supports an image that is smaller than the window.
        pads = [0, 0, size - 1, size - 1]
        x = x.transpose(_CHANNELS_FIRST).apply("MaxPool", kernel_shape=window, strides=window, pads=pads)
        return x.transpose(_CHANNELS_LAST)

    @override
    def flatten(self, x: Tensor) -> Tensor:
        return x.apply("Flatten")

    @override
    def run_recurrent(self, x: Tensor, cell: Cell, entry: Layer, feedback: Layer) -> Tensor:
        operator, gates, attributes = _CELLS[cell]

        def reorder_gates(array: Array) -> Array:
            return array.reshape(len(gates), -1)[gates].reshape(1, *array.shape)

        biases = np.hstack((reorder_gates(entry.biases), reorder_gates(feedback.biases)))
        arrays = (reorder_gates(entry.weights), reorder_gates(feedback.weights), biases)
        # ONNX Runtime aborts the process on a batch of no events, so one event is padded and then removed.
        x = x.apply("Pad", np.array([0, 0, 0, 1, 0, 0]))
        states = x.transpose((1, 0, 2)).apply(operator, *arrays, hidden_size=feedback.input_count, **attributes)
        return states.take(0, axis=1).transpose((1, 0, 2)).apply("Slice", np.array([0]), np.array([-1]))

    @override
    def layer_norm(self, x: Tensor) -> Tensor:
        centred = x - x.apply("ReduceMean", axes=[-1])
        return centred / ((centred * centred).apply("ReduceMean", axes=[-1]) + EPSILON).apply("Sqrt")

    @override
    def attend(self, x: Tensor, present: Tensor, heads: int, size: int) -> Tensor:
        parts = x.reshape((0, 0, 3, heads, size)).transpose((2, 0, 3, 1, 4))
        queries, keys, values = map(parts.take, range(3))
        logits = queries @ keys.transpose((0, 1, 3, 2)) / math.sqrt(size)
        fractions = where(present.expand_dims(1).expand_dims(1), logits, MASKED_LOGIT).apply("Softmax", axis=-1)
        return (fractions @ values).transpose((0, 2, 1, 3)).reshape((0, 0, heads * size))

    @override
    def masked_sum(self, x: Tensor, mask: Tensor) -> Tensor:
        return where(mask.expand_dims(2), x, 0.0).sum(1, keepdims=False)


def _write_steps(steps: Sequence[Step], x: Tensor) -> Tensor:
    for step in steps:
        x = write_form(step, x)
    return x


def _build_batch(encoder: Encoder[Any], first: Tensor, *others: Tensor) -> list[Tensor]:
    if isinstance(encoder, ImageEncoder):
        return [write_form(encoder.scale, _build_arcsinh(first.to_float64() / encoder.unit))]
    return _build_list_batch(cast(ListEncoder, encoder), first, *others)


def _build_arcsinh(values: Tensor) -> Tensor:
    """Compute arcsinh from its formula, because runtimes have no float64 Asinh."""
    return to_finite_float32(
        values.apply("Sign") * (values.apply("Abs") + (values * values + 1).apply("Sqrt")).apply("Log")
    )


def _build_list_batch(encoder: ListEncoder, objects: Tensor, counts: Tensor) -> list[Tensor]:
    # One extra padding slot makes an input with a list axis of length 0 valid.
    objects = objects.apply("Pad", np.array([0, 0, 0, 0, 1, 0]))
    shape = objects.apply("Shape", dtype=np.int64, end=2)
    rows = _write_steps(encoder.steps, objects.reshape((-1, encoder.input_count)))
    values = rows.apply(
        "Reshape", concat([shape, shape.graph.constant(np.array([encoder.steps[-1].output_count]))], axis=0)
    )
    indices = shape.graph.constant(0, np.int64).apply("Range", shape.take(1), 1)
    return [values, encoder.get_pooling_mask(counts.expand_dims(1) - indices)]


@write_form.register
def _write_deep_network(form: DeepNetwork, x: Tensor) -> Tensor:
    batches = [_build_batch(encoder, *x.graph.structures[encoder.source]) for encoder in form.encoders]
    variables = _write_steps(form.steps, x.take(form.joined, axis=1)) if len(form.joined) else None
    raw: Tensor = form.forward(_GraphOperations(), variables, batches)
    return raw.to_float64()
