"""Dense layers as TMVA's DL method, which has an activation for each layer but computes in float32."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from hepmva.exports.tmva.document import MethodWeights, format_element, format_floats
from hepmva.predictors.network import ACTIVATIONS
from hepmva.utils.arrays import Floats, Matrix
from hepmva.utils.tasks import Task

_ACTIVATION_CODES = {"linear": 0, "relu": 1, "sigmoid": 2, "tanh": 3}


def _format_matrix(tag: str, matrix: Floats) -> str:
    return format_element(tag, map(format_floats, matrix), Rows=len(matrix), Columns=matrix.shape[1])


def _format_layer(matrix: Floats, activation: str) -> str:
    parts = (_format_matrix("Weights", matrix[:-1].T), _format_matrix("Biases", matrix[-1:].T))
    return format_element("DenseLayer", parts, Width=matrix.shape[1], ActivationFunction=_ACTIVATION_CODES[activation])


def _predict_float32(matrices: Sequence[Floats], activations: Sequence[str], x: Matrix) -> Floats:
    # Far from a missing code, the test for it overflows to -inf, which the ReLU maps to 0.
    with np.errstate(over="ignore"):
        for matrix, activation in zip(matrices, activations, strict=True):
            x = x @ matrix[:-1].astype(np.float32) + matrix[-1].astype(np.float32)
            ACTIVATIONS[activation](x, x)
    return x.astype(np.float64)


def build_dl_method(matrices: Sequence[Floats], activations: Sequence[str], task: Task) -> MethodWeights:
    """Return a dense network as TMVA's DL method.

    Args:
        matrices: The weights of each layer, of shape (inputs + 1, outputs). The last row holds the biases.
        activations: The activation of each layer.
        task: The task of the model.
    """
    input_count = len(matrices[0]) - 1
    input_shape = {"InputDepth": 1, "InputHeight": 1, "InputWidth": input_count}
    batch = {"BatchSize": 1, "BatchDepth": 1, "BatchHeight": 1, "BatchWidth": input_count}
    # The Reader requires these, though only training uses them.
    training = {"LossFunction": "R", "Initialization": "Z", "Regularization": 0, "WeightDecay": 0}
    weights = format_element(
        "Weights",
        map(_format_layer, matrices, activations, strict=True),
        NetDepth=len(matrices),
        **input_shape,
        **batch,
        **training,
        OutputFunction="M" if task == "multiclass" else "I",
    )
    return MethodWeights("DL", {"Architecture": "CPU"}, weights, partial(_predict_float32, matrices, activations))
