"""The transforms, and the predictors that are plain arithmetic or tables."""

from collections.abc import Callable

import numpy as np

from hepmva.exports.onnx.graph import Tensor, concat, where, write_form
from hepmva.predictors.base import Chain, Select
from hepmva.predictors.combination import Combination
from hepmva.predictors.histograms import BinAxis, HistogramProduct, HistogramTable
from hepmva.predictors.network import DenseNetwork
from hepmva.predictors.quadratic import Quadratic
from hepmva.predictors.radial import RadialSum, compute_exponent_terms
from hepmva.predictors.transforms import Affine, Impute, Lookup, Polynomial, Scale
from hepmva.utils.arrays import Floats

FLOAT32_MAX = float(np.finfo(np.float32).max)

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda z: z,
    "relu": lambda z: z.apply("Max", 0.0),
    "sigmoid": lambda z: (z * 0.5).apply("Tanh") * 0.5 + 0.5,
    "softplus": lambda z: z.apply("Max", 0.0) + ((z.apply("Abs") * -1).apply("Exp") + 1).apply("Log"),
    "tanh": lambda z: z.apply("Tanh"),
}


def to_finite_float32(values: Tensor) -> Tensor:
    """Return `values` clipped to the finite range and cast to float32."""
    return values.clip(-FLOAT32_MAX, FLOAT32_MAX).cast(np.float32)


def find_intervals(knots: Floats, values: Tensor) -> Tensor:
    """Return the index in `knots.ravel()` of each value's interval, by bisection in its column's knots."""
    rows, points = knots.shape
    table = values.graph.constant(knots.ravel())
    low: Tensor = (values > np.inf).cast(np.int64) + np.arange(rows) * points
    span = points - 1
    while span > 1:
        half = span // 2
        low = where(table.take(low + half) <= values, low + half, low)
        span -= half
    return low


@write_form.register
def _write_chain(form: Chain, x: Tensor) -> Tensor:
    for step in form.steps:
        x = write_form(step, x)
    return write_form(form.predictor, x)


@write_form.register
def _write_combination(form: Combination, x: Tensor) -> Tensor:
    total = x.graph.constant(form.offset)
    for member, weight in zip(form.members, form.weights, strict=True):
        total += write_form(member, x) * weight
    return total


@write_form.register
def _write_select(form: Select, x: Tensor) -> Tensor:
    return x.take(form.columns, axis=1)


@write_form.register
def _write_scale(form: Scale, x: Tensor) -> Tensor:
    return to_finite_float32((x.to_float64() - form.centre) * form.factor)


@write_form.register
def _write_affine(form: Affine, x: Tensor) -> Tensor:
    return to_finite_float32((x.to_float64() - form.centre) @ form.matrix)


@write_form.register
def _write_impute(form: Impute, x: Tensor) -> Tensor:
    missing = x.is_nan()
    filled = where(missing, form.fill.astype(np.float32), x)
    if not len(form.flagged):
        return filled
    return concat([filled, missing.cast(np.float32).take(form.flagged, axis=1)], axis=1)


@write_form.register
def _write_lookup(form: Lookup, x: Tensor) -> Tensor:
    value = x.to_float64()
    low = find_intervals(form.knots, value)
    knots, values = x.graph.constant(form.knots.ravel()), x.graph.constant(form.values.ravel())
    left, right, first, second = knots.take(low), knots.take(low + 1), values.take(low), values.take(low + 1)
    interpolated = first + (second - first) * (value - left) / (right - left)
    return to_finite_float32(where(value >= right, second, where(value <= left, first, interpolated)))


@write_form.register
def _write_polynomial(form: Polynomial, x: Tensor) -> Tensor:
    values, out = x.to_float64(), x.graph.constant(1.0)
    for columns in form.terms.T:
        factors = where(x.graph.constant(columns < 0), 1.0, values.take(columns, axis=1))
        out = (out * factors).clip(-FLOAT32_MAX, FLOAT32_MAX)
    return out.cast(np.float32)


@write_form.register
def _write_dense_network(form: DenseNetwork, x: Tensor) -> Tensor:
    values = x.to_float64()
    for weights, biases, activation in zip(form.weights, form.biases, form.activations, strict=True):
        values = ACTIVATIONS[activation](values @ weights + biases)
    return values


@write_form.register
def _write_quadratic(form: Quadratic, x: Tensor) -> Tensor:
    deviation = x.to_float64() - form.centre
    leading = deviation.take(np.arange(form.matrices.shape[1]), axis=1)
    squares = concat([(leading @ matrix * leading).sum(1) for matrix in form.matrices], axis=1)
    return deviation @ form.weights + form.biases + squares


@write_form.register
def _write_radial_sum(form: RadialSum, x: Tensor) -> Tensor:
    values = x.to_float64()
    matrix, offset = compute_exponent_terms(form.centres, form.gamma)
    exponent = concat([values, (values * values).sum(1)], axis=1) @ matrix + offset
    return exponent.apply("Min", 0.0).apply("Exp") @ form.weights + form.biases


@write_form.register
def _write_bin_axis(form: BinAxis, x: Tensor) -> Tensor:
    values = x.take(form.column, axis=1)
    return where(values.is_nan(), form.missing, find_intervals(form.edges[None], values.to_float64()))


@write_form.register
def _write_histogram_table(form: HistogramTable, x: Tensor) -> Tensor:
    cell = write_form(form.axes[0], x)
    for axis in form.axes[1:]:
        cell = cell * axis.size + write_form(axis, x)
    return cell.index_into(form.log_probability)


@write_form.register
def _write_histogram_product(form: HistogramProduct, x: Tensor) -> Tensor:
    first, *others = (write_form(table, x) for table in form.tables)
    total = sum(others, first)
    is_binary = form.tables[0].log_probability.shape[1] == 2
    return total @ np.array([[-1.0], [1.0]]) if is_binary else total
