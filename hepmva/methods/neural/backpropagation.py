"""The forward and backward passes of a dense network during training.

Activations have the shape (units, events). A last row of ones multiplies the biases, so that one matrix
product handles both weights and biases in each pass.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hepmva.methods.losses import Loss, LossData
from hepmva.predictors.network import ACTIVATIONS, DenseNetwork
from hepmva.utils.arrays import Array, Floats

_VARIANCE_FLOOR = 1e-5
_SHARPNESS = 6.0


def _smooth_relu(z: Array, out: Array) -> Array:
    """Compute softplus(s z) / s. It is stored as a plain softplus, with s folded into the weights."""
    return np.divide(ACTIVATIONS["softplus"](_SHARPNESS * z, out), _SHARPNESS, out=out)


_ACTIVATIONS = ACTIVATIONS | {"smooth_relu": _smooth_relu}
_DERIVATIVES: dict[str, Callable[[Array], Array]] = {
    "relu": lambda output: output > 0,
    "sigmoid": lambda output: output * (1 - output),
    "smooth_relu": lambda output: 1 - np.exp(-_SHARPNESS * output),
    "softplus": lambda output: 1 - np.exp(-output),
    "tanh": lambda output: 1 - output * output,
}
"""Each activation's derivative, in terms of its output."""


@dataclass(frozen=True)
class Architecture:
    """The shape of a network, and the layout of its layers in one flat parameter vector."""

    widths: tuple[int, ...]
    """The width of each layer, from the inputs to the outputs."""
    activation: str
    batch_norm: bool = False
    dropout: float = 0.0

    @property
    def size(self) -> int:
        """The number of parameters."""
        dense = sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.widths))
        return dense + 2 * self.batch_norm * sum(self.widths[1:-1])

    def split_parameters(self, parameters: Array) -> tuple[list[Array], list[Array]]:
        """Return views of `parameters`: the (outputs, inputs + 1) matrices, and the batch norm gains and shifts."""
        shapes: list[tuple[int, ...]] = [(outputs, inputs + 1) for inputs, outputs in pairwise(self.widths)]
        count = len(shapes)
        if self.batch_norm:
            shapes += [(2, width, 1) for width in self.widths[1:-1]]
        parts = np.split(parameters, np.cumsum([math.prod(shape) for shape in shapes[:-1]], dtype=int))
        views = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
        return views[:count], views[count:]

    def draw_initial_parameters(self, initial_prediction: Floats, rng: np.random.Generator) -> Array:
        """Draw parameters of variance 1 / inputs from `rng`, with `initial_prediction` as output biases."""
        parameters = np.zeros(self.size, np.float32)
        matrices, norms = self.split_parameters(parameters)
        for matrix in matrices:
            bound = math.sqrt(3 / matrix.shape[1])
            matrix[:] = rng.uniform(-bound, bound, matrix.shape)
        matrices[-1][:, -1] = initial_prediction
        for gain, _ in norms:
            gain[:] = 1.0
        return parameters

    def get_weight_mask(self, layers: slice) -> Array:
        """Return a parameter vector that is 1 for the weights of `layers` and 0 elsewhere."""
        mask = np.zeros(self.size, np.float32)
        for matrix in self.split_parameters(mask)[0][layers]:
            matrix[:, :-1] = 1.0
        return mask

    def build_network(self, parameters: Array, sample: Array) -> DenseNetwork:
        """Return the network for `parameters`, with batch norm folded in using the moments of `sample`."""
        matrices, norms = self.split_parameters(parameters.astype(np.float64))
        weights: list[Floats] = [matrix[:, :-1].T.copy() for matrix in matrices]
        biases: list[Floats] = [matrix[:, -1].copy() for matrix in matrices]
        for layer, (gain, shift) in enumerate(norms):
            z = sample @ weights[layer]
            factor = gain[:, 0] / np.sqrt(z.var(axis=0) + _VARIANCE_FLOOR)
            weights[layer] *= factor
            biases[layer] = shift[:, 0] - factor * z.mean(axis=0)
            sample = _ACTIVATIONS[self.activation](z * factor + biases[layer], z)
        stored_activation = "softplus" if self.activation == "smooth_relu" else self.activation
        for layer in range(len(weights) - 1 if stored_activation != self.activation else 0):
            weights[layer] *= _SHARPNESS
            biases[layer] *= _SHARPNESS
            weights[layer + 1] /= _SHARPNESS
        activations = (stored_activation,) * (len(weights) - 1) + ("linear",)
        return DenseNetwork(tuple(weights), tuple(biases), activations)


class _BatchNorm:
    """Batch normalisation (Ioffe and Szegedy, arXiv:1502.03167). Both passes work in place."""

    def __init__(self, parameters: Array, gradient: Array) -> None:
        self._gain, self._shift = parameters
        self._gain_gradient, self._shift_gradient = gradient

    def forward(self, z: Array) -> None:
        z -= z.mean(axis=1, keepdims=True)
        self._factor = 1 / np.sqrt((z * z).mean(axis=1, keepdims=True) + _VARIANCE_FLOOR)
        self._normalised = z * self._factor
        np.add(self._normalised * self._gain, self._shift, out=z)

    def backward(self, delta: Array) -> None:
        self._shift_gradient[:] = delta.sum(axis=1, keepdims=True)
        self._gain_gradient[:] = (delta * self._normalised).sum(axis=1, keepdims=True)
        delta -= (self._shift_gradient + self._normalised * self._gain_gradient) / delta.shape[1]
        delta *= self._gain * self._factor


class Backpropagation:
    """Evaluates batches of a fixed size, using the current values and the dtype of `parameters`."""

    def __init__(
        self, architecture: Architecture, loss: Loss, parameters: Array, batch_size: int, rng: np.random.Generator
    ) -> None:
        self.gradient = np.zeros_like(parameters)
        self._architecture, self._loss, self._rng = architecture, loss, rng
        self._matrices, norms = architecture.split_parameters(parameters)
        self._matrix_gradients, norm_gradients = architecture.split_parameters(self.gradient)
        self._norms = [_BatchNorm(*pair) for pair in zip(norms, norm_gradients, strict=True)]
        self._values = [np.ones((width + 1, batch_size), parameters.dtype) for width in architecture.widths]
        # Inputs come event by event, and BLAS transposes them at less cost than a copy would.
        self._values[0] = np.asfortranarray(self._values[0])
        self._deltas = [np.empty_like(values[:-1]) for values in self._values[1:]]

    def compute_loss(self, x: Array, data: LossData) -> float:
        """Return the loss of `x`, of shape (events, inputs), against `data`, and update `gradient`."""
        self._values[0][:-1] = x.T
        derivatives = [self._forward_hidden_layer(layer) for layer in range(len(self._matrices) - 1)]
        output = np.dot(self._matrices[-1], self._values[-2])
        loss, self._deltas[-1][:] = self._loss.evaluate(output, data)
        self._backward(derivatives)
        return loss

    def _forward_hidden_layer(self, layer: int) -> Array:
        """Compute a layer's outputs, and return the derivatives of its activation."""
        z = np.dot(self._matrices[layer], self._values[layer], out=self._values[layer + 1][:-1])
        if self._norms:
            self._norms[layer].forward(z)
        activation, dropout = self._architecture.activation, self._architecture.dropout
        derivative = _DERIVATIVES[activation](_ACTIVATIONS[activation](z, z))
        if dropout:
            mask = self._draw_dropout_mask(z.size).reshape(z.shape) * z.dtype.type(1 / (1 - dropout))
            z *= mask
            derivative = derivative * mask
        return derivative

    def _draw_dropout_mask(self, count: int) -> Array:
        """Split 64 random bits into four draws, which is much faster than drawing floats."""
        draws = self._rng.bit_generator.random_raw(count // 4 + 1).view(np.uint16)[:count]
        return draws >= round(self._architecture.dropout * 2**16)

    def _backward(self, derivatives: list[Array]) -> None:
        for layer in reversed(range(len(self._matrices))):
            np.dot(self._deltas[layer], self._values[layer].T, out=self._matrix_gradients[layer])
            if layer:
                delta = self._deltas[layer - 1]
                np.dot(self._matrices[layer][:, :-1].T, self._deltas[layer], out=delta)
                delta *= derivatives[layer - 1]
                if self._norms:
                    self._norms[layer - 1].backward(delta)
