"""The network operations in NumPy, in float64. An event's rounding is independent of its batch."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import override

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hepmva.predictors.deep.operations import EPSILON, Cell, Layer, Operations
from hepmva.predictors.network import ACTIVATIONS
from hepmva.predictors.transforms import multiply_rowwise
from hepmva.runtime.jit import reordering_kernel
from hepmva.utils.arrays import Array, Bools, Floats, Ints


def _apply_sigmoid(z: Array) -> Array:
    return ACTIVATIONS["sigmoid"](z, np.empty_like(z))


def _step_elman(entry: Array, feedback: Array, state: Array) -> tuple[Array, Array]:
    return np.tanh(entry + feedback), state


def _step_lstm(entry: Array, feedback: Array, memory: Array) -> tuple[Array, Array]:
    input_gate, forget_gate, candidate, output_gate = np.split(entry + feedback, 4, axis=1)
    memory = _apply_sigmoid(forget_gate) * memory + _apply_sigmoid(input_gate) * np.tanh(candidate)
    return _apply_sigmoid(output_gate) * np.tanh(memory), memory


def _step_gru(entry: Array, feedback: Array, memory: Array) -> tuple[Array, Array]:
    gates = 2 * memory.shape[1]
    reset, update = np.split(_apply_sigmoid(entry[:, :gates] + feedback[:, :gates]), 2, axis=1)
    candidate = np.tanh(entry[:, gates:] + reset * feedback[:, gates:])
    memory = candidate + update * (memory - candidate)
    return memory, memory


_CELLS: dict[Cell, Callable[[Array, Array, Array], tuple[Array, Array]]] = {
    "elman": _step_elman,
    "lstm": _step_lstm,
    "gru": _step_gru,
}
"""Each function returns the next hidden state and the next cell memory."""


@reordering_kernel
def _attend(x: Floats, counts: Ints, logits: Floats, out: Floats) -> None:
    """`x` has the shape (events, objects, 3, heads, size). `logits` is a buffer with one entry per object."""
    heads, size = out.shape[2:]
    for event in range(len(x)):
        for head in range(heads):
            for query in range(counts[event]):
                max_logit, total = -math.inf, 0.0
                for key in range(counts[event]):
                    logit = 0.0
                    for unit in range(size):
                        logit += x[event, query, 0, head, unit] * x[event, key, 1, head, unit]
                    logits[key] = logit / math.sqrt(size)
                    max_logit = max(max_logit, logits[key])
                for key in range(counts[event]):
                    logits[key] = math.exp(logits[key] - max_logit)
                    total += logits[key]
                for key in range(counts[event]):
                    attention = logits[key] / total
                    for unit in range(size):
                        out[event, query, head, unit] += attention * x[event, key, 2, head, unit]


class NumpyOperations(Operations):
    """The scoring backend, for a network that consists of `layers`."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._matrices = {
            layer: np.ascontiguousarray(layer.weights.reshape(layer.output_count, -1).T, np.float64) for layer in layers
        }

    @override
    def dense(self, x: Array, layer: Layer) -> Array:
        rows = x.reshape(-1, x.shape[-1]).astype(np.float64, copy=False)
        out = multiply_rowwise(rows, self._matrices[layer], layer.biases.astype(np.float64))
        return out.reshape(*x.shape[:-1], -1)

    @override
    def relu(self, x: Array) -> Array:
        return np.maximum(x, 0.0)

    @override
    def concat(self, parts: Sequence[Array]) -> Array:
        return np.concatenate(parts, axis=-1)

    @override
    def conv2d(self, x: Array, layer: Layer) -> Array:
        size = layer.weights.shape[1]
        margin = (size // 2, size // 2)
        padded = np.pad(x.astype(np.float64, copy=False), ((0, 0), margin, margin, (0, 0)))
        windows = np.moveaxis(sliding_window_view(padded, (size, size), axis=(1, 2)), 3, -1)
        return self.dense(windows.reshape(*x.shape[:3], -1), layer)

    @override
    def max_pool2d(self, x: Array, size: int) -> Array:
        out = x[:, ::size, ::size].copy()
        for row, column in np.ndindex(size, size):
            part = x[:, row::size, column::size]
            covered = out[:, : part.shape[1], : part.shape[2]]
            np.maximum(covered, part, out=covered)
        return out

    @override
    def flatten(self, x: Array) -> Array:
        return x.reshape(len(x), -1)

    @override
    def run_recurrent(self, x: Array, cell: Cell, entry: Layer, feedback: Layer) -> Array:
        states = np.empty((*x.shape[:2], feedback.input_count))
        state = memory = np.zeros((len(x), feedback.input_count))
        for index in range(x.shape[1]):
            state, memory = _CELLS[cell](self.dense(x[:, index], entry), self.dense(state, feedback), memory)
            states[:, index] = state
        return states

    @override
    def layer_norm(self, x: Array) -> Array:
        centred = x - x.mean(axis=-1, keepdims=True)
        return np.asarray(centred / np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + EPSILON))

    @override
    def attend(self, x: Array, mask: Bools, heads: int, size: int) -> Array:
        out = np.zeros((*x.shape[:2], heads, size))
        _attend(x.reshape(*x.shape[:2], 3, heads, size), mask.sum(axis=1), np.empty(x.shape[1]), out)
        return out.reshape(*x.shape[:2], -1)

    @override
    def masked_sum(self, x: Array, mask: Bools) -> Array:
        # Unlike np.sum, this adds in an order that padding cannot change.
        return np.asarray(reduce(np.add, np.swapaxes(x * mask[..., None], 0, 1)))
