"""TMVA's multilayer perceptron, and its two linear discriminants."""

from xml.etree.ElementTree import Element

import numpy as np

from hepmva.predictors.base import Predictor
from hepmva.predictors.network import ACTIVATIONS, DenseNetwork
from hepmva.predictors.responses import FUNCTIONS, Mapped, RoundedLinear
from hepmva.tmva.weights.document import (
    make_malformed_error,
    make_unsupported_error,
    read_integer,
    read_number,
    read_numbers,
    round_to_float32,
    sort_by_index,
)
from hepmva.tmva.weights.header import Header
from hepmva.utils.arrays import Floats

_MAX_LAYERS = 50

_NEURONS = {"linear": "linear", "sigmoid": "sigmoid", "tanh": "tanh", "radial": "gaussian", "ReLU": "relu"}
_OUTPUT_NEURONS = {"MSE": "linear", "CE": "sigmoid"}
# A neuron sums f(weight * input), which for each of these is f(weight) * f(input).
_SUMMANDS = {"sum": "linear", "sqsum": "square", "abssum": "abs"}


def _build_linear(weights: Floats, biases: Floats) -> Predictor:
    return DenseNetwork((weights,), (biases,), ("linear",))


def _read_coefficients(nodes: list[Element], index: str, header: Header) -> list[float]:
    """Return the coefficients in order, with the intercept first."""
    return [read_number(node, "Value") for node in sort_by_index(nodes, index, len(header.variables) + 1)]


def read_fisher(header: Header) -> Predictor:
    """Return the predictor of the Fisher method `header`, without its transforms."""
    header.require_task("binary")
    values = np.array(_read_coefficients(header.weights.findall("Coefficient"), "Index", header))
    return _build_linear(values[1:, None], values[:1])


def read_ld(header: Header) -> Predictor:
    """Return the predictor of the LD method `header`, without its transforms."""
    header.require_task("binary", "regression")
    by_output: list[list[Element]] = [[] for _ in range(header.output_count)]
    for node in header.weights.iterfind("Coefficient"):
        by_output[read_integer(node, "IndexOut", range(header.output_count))].append(node)
    values = np.transpose([_read_coefficients(nodes, "IndexCoeff", header) for nodes in by_output])
    return RoundedLinear(values[1:], values[0])


def _read_synapses(header: Header) -> list[Floats]:
    """Return the weight matrix from each layer to the next. Its last row belongs to the bias neuron."""
    layers = sort_by_index(header.weights.findall("Layout/Layer") or header.weights.findall("Layer"), "Index")
    if len(layers) > _MAX_LAYERS:
        raise make_unsupported_error(f"MLP with more than {_MAX_LAYERS} layers")
    sizes = [len(layer) - 1 for layer in layers[:-1]] + [len(layers[-1])]
    if len(sizes) < 2 or min(sizes) < 1 or (sizes[0], sizes[-1]) != (len(header.variables), header.output_count):
        raise make_malformed_error("its layers do not match its variables and outputs")
    return [
        round_to_float32([read_numbers(neuron, size) for neuron in layer])
        for layer, size in zip(layers[:-1], sizes[1:], strict=True)
    ]


def _build_network(matrices: list[Floats], activations: list[str], summand: str) -> Predictor:
    if summand == "linear" and set(activations) <= ACTIVATIONS.keys():
        weights, biases = tuple(matrix[:-1] for matrix in matrices), tuple(matrix[-1] for matrix in matrices)
        return DenseNetwork(weights, biases, tuple(activations))
    inputs = len(matrices[0]) - 1
    network = _build_linear(np.eye(inputs), np.zeros(inputs))
    for matrix, activation in zip(map(FUNCTIONS[summand], matrices), activations, strict=True):
        network = Mapped(Mapped(network, summand, matrix[:-1], matrix[-1]), activation)
    return network


def read_mlp(header: Header) -> Predictor:
    """Return the predictor of the MLP `header`, without its transforms."""
    matrices = _read_synapses(header)
    hidden = _NEURONS[header.get_choice("NeuronType", _NEURONS, "sigmoid")]
    last = _OUTPUT_NEURONS[header.get_choice("EstimatorType", _OUTPUT_NEURONS, "MSE")]
    summand = _SUMMANDS[header.get_choice("NeuronInputType", _SUMMANDS, "sum")]
    network = _build_network(matrices, [hidden] * (len(matrices) - 1) + [last], summand)
    return Mapped(network, "softmax") if header.task == "multiclass" else network
