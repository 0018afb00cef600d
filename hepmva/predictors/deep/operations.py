"""The layers and operations that deep networks are built from.

Each architecture is written once, in these operations. PyTorch executes them for training, NumPy for
scoring, and an ONNX graph records them for export.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, override

import numpy as np

from hepmva.predictors.base import Form, require
from hepmva.utils.arrays import Array

type Values = Any
"""An array of whichever library does the operations. Events are on its first axis, and units on its last."""
type Cell = Literal["elman", "lstm", "gru"]

GATES: dict[Cell, int] = {"elman": 1, "lstm": 4, "gru": 3}
"""A cell's layers have this many outputs for each unit: LSTM's i, f, g and o, or GRU's r, z and n."""
EPSILON = 1e-5
"""The constant that is added to a variance before its square root is used as a divisor."""
MASKED_LOGIT = -1e9
"""The attention logit of padding. It is finite so that an event with no objects stays finite."""


@dataclass(frozen=True, eq=False)
class Layer(Form):
    """The weights and biases of a dense or convolutional layer."""

    form = "layer"
    weights: Array
    """float32, of shape (outputs, inputs) or, for a convolution, (outputs, size, size, inputs)."""
    biases: Array

    def __post_init__(self) -> None:
        for array in (self.weights, self.biases):
            valid = isinstance(array, np.ndarray) and array.dtype == np.float32 and array.size
            require(valid and np.isfinite(array).all(), "a layer must hold finite numbers")
        require(self.weights.ndim in (2, 4), "a layer's weights have the wrong number of dimensions")
        require(self.biases.shape == (self.output_count,), "a layer needs a bias for each output")

    @property
    @override
    def input_count(self) -> int:
        return int(self.weights.shape[-1])

    @property
    def output_count(self) -> int:
        return len(self.weights)


def require_shapes(layers: Sequence[Layer], shapes: Sequence[tuple[int, ...]]) -> None:
    """Raise an InputError unless the weights of `layers` have these `shapes`."""
    require([layer.weights.shape for layer in layers] == list(shapes), "a network's layers do not fit together")


def require_layers(layers: object) -> None:
    """Raise an InputError unless `layers` is a non-empty tuple of layers."""
    valid = isinstance(layers, tuple) and layers and all(isinstance(layer, Layer) for layer in layers)
    require(valid, "a network's layers are incomplete")


def get_dense_shapes(inputs: int, widths: Sequence[int]) -> list[tuple[int, ...]]:
    """Return the weight shapes of consecutive dense layers of these `widths`, for `inputs` input units.

    >>> get_dense_shapes(3, [8, 1])
    [(8, 3), (1, 8)]
    """
    return list(zip(widths, (inputs, *widths), strict=False))


class Operations(ABC):
    """The array operations that each backend implements."""

    @abstractmethod
    def dense(self, x: Values, layer: Layer) -> Values:
        """Return `x` W^T + b along the last axis, with the weights and biases of `layer`."""

    @abstractmethod
    def relu(self, x: Values) -> Values:
        """Return max(`x`, 0)."""

    @abstractmethod
    def concat(self, parts: Sequence[Values]) -> Values:
        """Concatenate `parts` along the last axis."""

    def apply_dropout(self, x: Values) -> Values:
        """Apply dropout to `x` in training. Other backends return `x` unchanged."""
        return x

    @abstractmethod
    def conv2d(self, x: Values, layer: Layer) -> Values:
        """Convolve `x` (events, rows, columns, channels) with `layer`, zero-padded to keep its size."""

    @abstractmethod
    def max_pool2d(self, x: Values, size: int) -> Values:
        """Return the maximum of `x` in each square window of this `size`. The last windows may be partial."""

    @abstractmethod
    def flatten(self, x: Values) -> Values:
        """Reshape `x` to one row for each event."""

    @abstractmethod
    def run_recurrent(self, x: Values, cell: Cell, entry: Layer, feedback: Layer) -> Values:
        """Run one recurrent layer from a zero initial state.

        Args:
            x: The inputs, with shape (events, objects, features).
            cell: The cell type.
            entry: The input layer.
            feedback: The hidden-state layer.

        Returns:
            The state after each object.
        """

    @abstractmethod
    def layer_norm(self, x: Values) -> Values:
        """Normalise `x` to mean 0 and variance 1 along the last axis."""

    @abstractmethod
    def attend(self, x: Values, mask: Values, heads: int, size: int) -> Values:
        """Compute multi-head self-attention, softmax(q k^T / sqrt(size)) v.

        Args:
            x: All heads' q, then their k, then their v, along the last axis.
            mask: True for objects, false for padding.
            heads: The number of heads.
            size: The length of each q, k and v.

        Returns:
            The concatenated outputs of the heads, for each object.
        """

    @abstractmethod
    def masked_sum(self, x: Values, mask: Values) -> Values:
        """Sum `x` (events, objects, units) over the objects that `mask` selects."""
