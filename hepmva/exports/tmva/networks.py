"""Linear models and networks as a TMVA Fisher, MLP or DL.

TMVA has no lookup or imputation step. Both are piecewise linear, so extra ReLU layers represent them. TMVA rounds
weights to float32, so those layers avoid large terms that cancel. An MLP has one activation for all layers, so a
network with activations other than ReLU becomes a DL.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from hepmva.exports.tmva.deep import build_dl_method
from hepmva.exports.tmva.document import MethodWeights, create_tmva_error, format_element, format_floats
from hepmva.predictors.base import Chain, Form, Predictor
from hepmva.predictors.combination import Combination
from hepmva.predictors.network import DenseNetwork
from hepmva.predictors.transforms import Affine, Impute, Lookup, Scale
from hepmva.utils.arrays import Array, Floats
from hepmva.utils.tasks import Task

_MAX_WEIGHTS = 10_000_000

_FLOAT32_MAX = float(np.finfo(np.float32).max)
# Each additional term reduces the error of softplus by a factor of about 30. Five terms give 2e-8.
_SOFTPLUS_TERMS = 5
# After scaling by this factor, tanh is the identity in float32 for values below 1e8.
_TANH_LINEAR_SCALE = 2.0**-40
_FORM_DESCRIPTIONS = {
    "combination": "a combination of methods other than trees",
    "kernels": "kde",
    "neighbour_mean": "knn",
    "neighbours": "knn",
    "polynomial": "the polynomial transform",
    "quadratic": "a quadratic form, as in qda or naive_bayes",
    "radial_sum": "an svm with the rbf kernel",
    "tables": "hepmva's histograms, as in likelihood",
    "trees": "trees after a transform",
}


def _add_constant(linear: Floats, constant: Floats | float) -> Floats:
    return np.vstack((linear[:-1], linear[-1] + constant))


@dataclass
class _NetworkBuilder:
    """A network under construction. Each matrix is affine in the last layer, with the constant last."""

    values: Floats
    """The input columns of the next form."""
    missing: Floats
    """For each column, 1 where it is missing and else 0."""
    if_missing: Floats
    """The content of `values` where a column is missing."""
    layers: list[Floats] = field(default_factory=list)
    activations: list[str] = field(default_factory=list)

    def add_layer(self, activation: str, *parts: Floats) -> list[Floats]:
        """Add a layer, and return each part's activation in terms of it."""
        widths = [part.shape[1] for part in parts]
        if sum(layer.size for layer in self.layers) + sum(widths) * len(parts[0]) > _MAX_WEIGHTS:
            raise create_tmva_error(f"a network that takes over {_MAX_WEIGHTS:,} weights, with its transforms")
        self.layers.append(np.hstack(parts))
        self.activations.append(activation)
        return np.split(np.eye(sum(widths) + 1, sum(widths)), np.cumsum(widths)[:-1], axis=1)

    def add_relu(self, *parts: Floats) -> list[Floats]:
        return self.add_layer("relu", *parts)

    def add_linear(self, values: Floats) -> Floats:
        """Add a layer that outputs `values`, because short sums have a smaller float32 error than long ones."""
        return self.add_layer("linear", values)[0]

    def add_softplus(self, z: Floats) -> Floats:
        """Build softplus, which TMVA lacks, as relu(z) + log(1 + exp(-|z|)), with tanh units for the second term.

        That term is the integral of sigmoid(log t - |z|) / t over t from 0 to 1, by Gauss-Legendre quadrature.
        """
        nodes, weights = np.polynomial.legendre.leggauss(_SOFTPLUS_TERMS)
        t = (nodes + 1) / 2
        above, below = self.add_relu(z, -z)
        arguments = (_add_constant(-above - below, shift) / 2 for shift in np.log(t))
        *terms, scaled = self.add_layer("tanh", *arguments, above * _TANH_LINEAR_SCALE)
        sigmoids = [_add_constant(term, 1.0) / 2 for term in terms]
        return self.add_linear(np.tensordot(weights / (2 * t), sigmoids, 1) + scaled / _TANH_LINEAR_SCALE)

    def add_activation(self, sums: Floats, activation: str) -> Floats:
        if activation == "softplus":
            return self.add_softplus(sums)
        return sums if activation == "linear" else self.add_layer(activation, sums)[0]

    def add_input_layers(self, codes: Sequence[Array]) -> None:
        """Split each variable into its parts above and below a centre, and find the codes for missing."""
        centre, code = self.if_missing, np.concatenate(codes)
        selector = np.eye(len(codes))[:, np.repeat(np.arange(len(codes)), list(map(len, codes)))]
        centred, code_offset = (
            _add_constant(self.values, -centre),
            _add_constant(self.values @ selector, -code.astype(np.float64)),
        )
        above, below, over, under = self.add_relu(centred, -centred, code_offset, -code_offset)
        self.missing = np.zeros_like(above)
        if len(code):
            gap = np.abs(code) - np.nextafter(np.abs(code), np.float32(0))
            is_code = _add_constant((over + under) / -np.maximum(gap.astype(np.float64), 2.0**-127), 1.0)
            above, below, is_code = self.add_relu(above, below, is_code)
            missing = is_code @ selector.T
            above, below, self.missing = self.add_relu(
                above - _FLOAT32_MAX * missing, below - _FLOAT32_MAX * missing, missing
            )
        self.values = _add_constant(above - below, centre)

    def add_lookup(self, lookup: Lookup) -> None:
        """Represent each linear segment as a ramp from 0 to 1: relu(1 - relu(end - x) / width)."""
        segments = [
            (column, *segment)
            for column, curve in enumerate(zip(lookup.knots, lookup.values, strict=True))
            for segment in _find_linear_segments(*curve)
        ]
        column, end, width, rise = np.reshape(segments, (-1, 4)).T
        selector = np.eye(lookup.input_count)[:, column.astype(int)]
        missing_selector = np.eye(lookup.input_count)[:, self.missing.any(axis=0)]
        distance_to_end, missing = self.add_relu(
            _add_constant(-self.values @ selector, end), self.missing @ missing_selector
        )
        ramps, missing = self.add_relu(
            _add_constant(distance_to_end / -np.maximum(width, 1 / _FLOAT32_MAX), 1.0), missing
        )
        self.values, self.missing = (
            _add_constant(ramps * rise @ selector.T, lookup.values[:, 0]),
            missing @ missing_selector.T,
        )
        self.if_missing = np.array(list(map(np.interp, self.if_missing, lookup.knots, lookup.values, strict=True)))

    def replace_values(self, values: Floats) -> None:
        """Set the current columns to `values`, which are never missing."""
        self.values, self.missing, self.if_missing = values, np.zeros_like(values), np.zeros(values.shape[1])

    def add_form(self, form: Form) -> None:
        if isinstance(form, Scale):
            self.values = _add_constant(self.values, -form.centre) * form.factor
            self.if_missing = (self.if_missing - form.centre) * form.factor
        elif isinstance(form, Lookup):
            self.add_lookup(form)
        elif isinstance(form, Impute):
            filled = self.values + self.missing * (form.fill.astype(np.float32) - self.if_missing)
            self.replace_values(np.hstack((filled, self.missing[:, form.flagged])))
        elif isinstance(form, Affine):
            self.replace_values(_add_constant(self.values, -form.centre) @ form.matrix)
        elif isinstance(form, DenseNetwork):
            if _needs_dl(form):
                self.replace_values(self.add_linear(self.values))
            for weights, biases, activation in zip(form.weights, form.biases, form.activations, strict=True):
                self.replace_values(self.add_activation(_add_constant(self.values @ weights, biases), activation))


def _get_nonlinear_activations(form: Form) -> set[str]:
    if isinstance(form, DenseNetwork):
        return set(form.activations) - {"linear"}
    return {"relu"} if isinstance(form, Lookup) else set()


def _needs_dl(form: Form) -> bool:
    return bool(_get_nonlinear_activations(form) - {"relu"})


def _find_linear_segments(knots: Floats, values: Floats) -> list[tuple[float, float, float]]:
    """Return the end, width and rise of each non-constant segment, merging neighbours of equal slope."""
    knots, first = np.unique(knots, return_index=True)
    values = values[first]
    slopes = np.diff(values) / np.diff(knots)
    breakpoints = 1 + np.flatnonzero(~np.isclose(slopes[1:], slopes[:-1], rtol=1e-9, atol=0))
    return [
        (knots[end], knots[end] - knots[start], values[end] - values[start])
        for start, end in pairwise((0, *breakpoints, len(knots) - 1))
        if values[end] != values[start]
    ]


def _flatten_chain(form: Form) -> list[Form]:
    if isinstance(form, Chain):
        return [*form.steps, *_flatten_chain(form.predictor)]
    if isinstance(form, Combination) and len(form.members) == 1:
        scale = DenseNetwork((form.weights * np.eye(len(form.offset)),), (form.offset,), ("linear",))
        return [*_flatten_chain(form.members[0]), scale]
    return [form]


def _reject_unsupported(forms: Sequence[Form]) -> None:
    for form in reversed(forms):
        if not isinstance(form, Scale | Lookup | Impute | Affine | DenseNetwork):
            raise create_tmva_error(_FORM_DESCRIPTIONS.get(form.form, f"a '{form.form}'"))


def _get_centre(form: Form) -> Floats:
    """Return a typical value of each variable, rounded to float32 like the first layer's biases."""
    if isinstance(form, Scale | Affine | Impute):
        return (form.fill if isinstance(form, Impute) else form.centre).astype(np.float32).astype(np.float64)
    return np.zeros(form.input_count)


def _add_residual_weights(before: Floats, after: Floats) -> tuple[Floats, Floats]:
    """Duplicate neurons to carry float32 rounding residuals, since collinear inputs have large weights."""
    rounded = after[:-1].astype(np.float32)
    residual = after[:-1] - rounded
    repeated = residual.any(axis=1)
    return np.hstack((before, before[:, repeated])), np.vstack((rounded, residual[repeated], after[-1]))


def _add_residual_biases(matrices: Sequence[Floats]) -> list[Floats]:
    """Add a constant neuron to each hidden layer, to carry the rounding residuals of the next biases."""
    first, *others = matrices
    for index, matrix in enumerate(others):
        rounded = matrix[-1].astype(np.float32)
        others[index] = np.vstack((matrix[:-1], matrix[-1] - rounded, rounded))
    *hidden, last = first, *others
    return [*(np.column_stack((matrix, np.arange(len(matrix)) == len(matrix) - 1)) for matrix in hidden), last]


def _build_mlp_method(matrices: Sequence[Floats]) -> MethodWeights:
    def format_neuron(weights: Array) -> str:
        return format_element("Neuron", [format_floats(weights)], NSynapses=len(weights))

    layers = [*_add_residual_biases(matrices), np.empty((matrices[-1].shape[1], 0))]
    elements = [
        format_element("Layer", map(format_neuron, layer), Index=index, NNeurons=len(layer))
        for index, layer in enumerate(layers)
    ]
    options = {
        "HiddenLayers": ",".join(str(len(layer) - 1) for layer in layers[1:-1]),
        "NeuronType": "ReLU",
        "NeuronInputType": "sum",
        "EstimatorType": "MSE",
    }
    return MethodWeights(
        "MLP", options, format_element("Weights", [format_element("Layout", elements, NLayers=len(layers))])
    )


def _build_fisher_method(linear: Floats) -> MethodWeights:
    values = np.roll(linear[:, 0], 1).tolist()
    elements = [format_element("Coefficient", Index=index, Value=value) for index, value in enumerate(values)]
    return MethodWeights("Fisher", {"Method": "Fisher"}, format_element("Weights", elements, NCoeff=len(values)))


def convert_network(predictor: Predictor, task: Task, codes: Sequence[Array]) -> MethodWeights:
    """Return `predictor` as a Fisher, MLP or DL for `task`, with layers for each variable's missing `codes`."""
    forms, count = _flatten_chain(predictor), predictor.input_count
    _reject_unsupported(forms)
    is_fisher = task == "binary" and not any(map(_get_nonlinear_activations, forms)) and not any(map(len, codes))
    builder = _NetworkBuilder(np.eye(count + 1, count), np.zeros((count + 1, count)), _get_centre(forms[0]))
    if not is_fisher:
        builder.add_input_layers(codes)
    input_layer_count = len(builder.layers)
    for form in forms:
        builder.add_form(form)
    if is_fisher:
        return _build_fisher_method(builder.values)
    matrices = [*builder.layers, builder.values]
    if any(map(_needs_dl, forms)):
        return build_dl_method(matrices, [*builder.activations, "linear"], task)
    matrices[input_layer_count - 1 : input_layer_count + 1] = _add_residual_weights(
        matrices[input_layer_count - 1], matrices[input_layer_count]
    )
    return _build_mlp_method(matrices)
