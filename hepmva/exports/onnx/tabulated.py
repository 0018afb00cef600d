"""TMVA's tabulated densities and cumulative distributions."""

from statistics import NormalDist

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from hepmva.exports.base import create_unsupported_error
from hepmva.exports.onnx.graph import Tensor, concat, where, write_form
from hepmva.predictors import tabulated
from hepmva.predictors.tabulated import Cumulative, CurveProduct, SignalFraction, TabulatedFunction

_QUANTILE_DEGREE = 24


def _evaluate_curve(curve: TabulatedFunction, x: Tensor) -> Tensor:
    bins = len(curve.values)
    values = x.graph.constant(curve.values)
    position = (x - curve.low) * bins / (curve.high - curve.low)
    if curve.stepped:
        return values.take(where(position > 0, position.clip(0, bins - 1), 0.0).cast(np.int64))
    position -= 0.5
    left = where(position > 0, position.clip(0, bins - 2), 0.0).cast(np.int64)
    first = values.take(left)
    return first + (position - left.to_float64()) * (values.take(left + 1) - first)


def _compute_normal_quantile(fraction: Tensor) -> Tensor:
    """Approximate the quantile by a polynomial in sqrt(-log(tail)), because ONNX has no erfinv."""
    quantile = np.vectorize(lambda root: -NormalDist().inv_cdf(np.exp(-(root**2))))
    domain = np.sqrt(-np.log([0.5, tabulated.MIN_PROBABILITY]))
    fitted = Chebyshev.interpolate(quantile, _QUANTILE_DEGREE, domain).convert(domain, Polynomial)
    offset, factor = fitted.mapparms()
    argument = (fraction.apply("Min", 1 - fraction).apply("Log") * -1).apply("Sqrt") * float(factor) + float(offset)
    magnitude = fraction.graph.constant(fitted.coef[-1])
    for coefficient in fitted.coef[-2::-1]:
        magnitude = magnitude * argument + float(coefficient)
    magnitude = (magnitude * (tabulated.SQRT_TWO / 2**0.5)).apply("Min", tabulated.MAX_NORMAL_QUANTILE)
    return magnitude * (fraction - 0.5).apply("Sign")


@write_form.register
def _write_cumulative(form: Cumulative, x: Tensor) -> Tensor:
    if form.inverse:
        raise create_unsupported_error("ONNX", "TMVA's Gauss or Uniform transform of a regression target")
    values = x.to_float64()
    fractions = concat(
        [_evaluate_curve(curve, values.take(np.array([curve.column]), axis=1)) for curve in form.curves], 1
    )
    fractions = fractions.clip(tabulated.MIN_PROBABILITY, 1 - tabulated.MIN_PROBABILITY)
    candidates = concat([values, _compute_normal_quantile(fractions) if form.gaussian else fractions], axis=1)
    indices = np.arange(form.columns)
    indices[[curve.column for curve in form.curves]] = form.columns + np.arange(len(form.curves))
    return candidates.take(indices, axis=1).cast(np.float32)


@write_form.register
def _write_curve_product(form: CurveProduct, x: Tensor) -> Tensor:
    total = x.graph.constant(1.0)
    for curve in form.curves:
        values = x.take(np.array([curve.column]), axis=1).to_float64()
        values = where(values >= curve.high, curve.high - tabulated.UPPER_EDGE_OFFSET, values.apply("Max", curve.low))
        total *= _evaluate_curve(curve, values).apply("Max", tabulated.MIN_DENSITY)
    return total.apply("Max", tabulated.MIN_DENSITY)


@write_form.register
def _write_signal_fraction(form: SignalFraction, x: Tensor) -> Tensor:
    signal = write_form(form.signal, x)
    fraction = signal / (signal + write_form(form.background, x))
    fraction = where(
        fraction >= 1, tabulated.MAX_SIGNAL_FRACTION, where(fraction <= 0, tabulated.MIN_DENSITY, fraction)
    )
    return (1 / fraction - 1).apply("Log") / -tabulated.LOGIT_SCALE if form.stretched else fraction
