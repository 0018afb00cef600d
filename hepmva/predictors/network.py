"""A network of dense layers. A linear model is one with no hidden layer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import override

import numpy as np

from hepmva.predictors.base import Predictor, map_row_blocks, require
from hepmva.predictors.transforms import multiply_rowwise, require_finite
from hepmva.utils.arrays import Array, Floats, Matrix

_BLOCK_VALUES = 1 << 17


def _apply_sigmoid(z: Array, out: Array) -> Array:
    """Compute the logistic function through tanh, which cannot overflow."""
    return np.add(0.5, 0.5 * np.tanh(0.5 * z), out=out)


def _apply_softplus(z: Array, out: Array) -> Array:
    """Compute log(1 + e^z), several times faster than np.logaddexp."""
    return np.add(np.maximum(z, 0.0), np.log1p(np.exp(-np.abs(z))), out=out)


ACTIVATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "linear": np.positive,
    "relu": lambda z, out: np.maximum(z, 0.0, out=out),
    "sigmoid": _apply_sigmoid,
    "softplus": _apply_softplus,
    "tanh": np.tanh,
}
"""Each function takes an input array and an output array, which may be the same."""


@dataclass(frozen=True, eq=False)
class DenseNetwork(Predictor):
    """x -> activation(x @ weights + biases), layer after layer, in float64.

    It has no rule for missing values, so an Impute step must precede it.
    """

    form = "dense_network"
    weights: tuple[Floats, ...]
    """Each of shape (the layer's inputs, its outputs)."""
    biases: tuple[Floats, ...]
    activations: tuple[str, ...]

    def __post_init__(self) -> None:
        layers = len(self.weights)
        require(0 < layers == len(self.biases) == len(self.activations), "a network's layers are incomplete")
        for weights, biases, activation in zip(self.weights, self.biases, self.activations, strict=True):
            require_finite(weights, 2, "a network's weights")
            require_finite(biases, 1, "a network's biases")
            require(weights.shape[1] == len(biases), "a network needs a bias for each unit")
            require(activation in ACTIVATIONS, f"a network has the unknown activation '{activation}'")
        for biases, following in zip(self.biases, self.weights[1:], strict=False):
            require(len(biases) == len(following), "a network's layers do not fit together")

    @property
    @override
    def input_count(self) -> int:
        return len(self.weights[0])

    @override
    def predict_raw(self, x: Matrix) -> Floats:
        self.require_columns(x)
        max_width = max(max(weights.shape) for weights in self.weights)
        return map_row_blocks(self._forward, x, 1 + _BLOCK_VALUES // max_width)

    def _forward(self, x: Matrix) -> Floats:
        values = x.astype(np.float64)
        for weights, biases, activation in zip(self.weights, self.biases, self.activations, strict=True):
            values = multiply_rowwise(values, weights, biases)
            ACTIVATIONS[activation](values, values)
        return values
