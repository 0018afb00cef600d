"""Finely tabulated functions of one variable, as TMVA keeps densities and cumulative distributions."""

import sys
from dataclasses import dataclass
from typing import override

import numpy as np

from hepmva.predictors.base import Form, Predictor, Step, require
from hepmva.predictors.transforms import require_finite
from hepmva.utils.arrays import Array, Floats, Matrix

# TMVA's constants, including its truncated square root of 2.
MIN_PROBABILITY = 1e-9
MAX_NORMAL_QUANTILE = 5.7307287896
SQRT_TWO = 1.414213562
_MIN_STEP = 1e-10
UPPER_EDGE_OFFSET = 1e-10
MIN_DENSITY = 1e3 * sys.float_info.min
MAX_SIGNAL_FRACTION = 1 - 1e-15
LOGIT_SCALE = 15.0


@dataclass(frozen=True, eq=False)
class TabulatedFunction(Form):
    """A function of one column, given at the centres of equal bins from `low` to `high`.

    It is linear between centres, and extrapolates linearly. If `stepped`, it is constant in
    each bin instead, and extrapolates with the outer bins' values.
    """

    form = "curve"
    column: int
    low: float
    high: float
    values: Floats
    stepped: bool

    def __post_init__(self) -> None:
        require(isinstance(self.column, int) and self.column >= 0, "a curve names no column")
        require_finite(self.values, 1, "a curve's values")
        require(self.stepped or len(self.values) > 1, "a curve needs two points")
        require(0 < self.high - self.low < np.inf, "a curve's range is empty")

    @property
    @override
    def input_count(self) -> int:
        return self.column + 1

    def evaluate(self, x: Floats) -> Floats:
        """Return the function's values at `x`."""
        bins = len(self.values)
        position = bins * (x - self.low) / (self.high - self.low)
        # fmax and fmin turn NaN into a valid index.
        if self.stepped:
            return self.values[np.fmin(np.fmax(position, 0), bins - 1).astype(np.intp)]
        position -= 0.5
        left = np.fmin(np.fmax(position, 0), bins - 2).astype(np.intp)
        first = self.values[left]
        return np.asarray(first + (position - left) * (self.values[left + 1] - first))

    def evaluate_inverse(self, y: Floats) -> Floats:
        """Invert the function at `y` by TMVA's bisection, which uses the value 0 beyond the outer centres."""
        bins = len(self.values)
        values = np.concatenate(([0.0], self.values[:-1], [0.0]))
        lower, upper = np.zeros(len(y), np.intp), np.full(len(y), bins)
        for _ in range(bins.bit_length()):
            middle = (lower + upper) // 2
            is_below = (y < values[middle]) & (middle > lower)
            lower, upper = np.where(is_below, lower, middle), np.where(is_below, middle, upper)
        dy = values[upper] - values[lower]
        fraction = np.divide(y - values[lower], dy, out=values[lower], where=dy > _MIN_STEP)
        return np.asarray(self.low + (lower - 0.5 + fraction) * (self.high - self.low) / bins)


def _require_curves(curves: tuple[TabulatedFunction, ...], columns: int) -> None:
    require(curves and all(isinstance(curve, TabulatedFunction) for curve in curves), "curves are missing")
    require(isinstance(columns, int), "the number of columns is not an integer")
    require(all(curve.column < columns for curve in curves), "a curve names an unknown column")


@dataclass(frozen=True, eq=False)
class Cumulative(Step):
    """Replace each curve's column by the curve's value p, kept 1e-9 away from 0 and 1.

    If `gaussian`, by 1.414213562 erfinv(2p - 1) instead, kept within ±5.7307287896.
    If `inverse`, undo that.
    """

    form = "cumulative"
    columns: int
    curves: tuple[TabulatedFunction, ...]
    gaussian: bool
    inverse: bool = False

    def __post_init__(self) -> None:
        _require_curves(self.curves, self.columns)

    @property
    @override
    def input_count(self) -> int:
        return self.columns

    @property
    @override
    def output_count(self) -> int:
        return self.columns

    @override
    def apply(self, x: Matrix) -> Matrix:
        self.require_columns(x)
        out = x.copy()
        for curve in self.curves:
            values = x[:, curve.column].astype(np.float64)
            out[:, curve.column] = (self._invert_column if self.inverse else self._transform_column)(curve, values)
        return out

    def _transform_column(self, curve: TabulatedFunction, values: Floats) -> Array:
        probability = np.clip(curve.evaluate(values), MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        if not self.gaussian:
            return probability
        from scipy.special import erfinv  # Slow to import, and few models need it.

        return np.asarray(np.clip(SQRT_TWO * erfinv(2 * probability - 1), -MAX_NORMAL_QUANTILE, MAX_NORMAL_QUANTILE))

    def _invert_column(self, curve: TabulatedFunction, values: Floats) -> Array:
        from scipy.special import erf

        probability = (erf(values / SQRT_TWO) + 1) / 2 if self.gaussian else values
        return np.where(np.isnan(probability), np.nan, curve.evaluate_inverse(probability))


@dataclass(frozen=True, eq=False)
class CurveProduct(Predictor):
    """The product of curves, each taken within its range. Factors and product are at least 2e-305."""

    form = "curve_product"
    columns: int
    curves: tuple[TabulatedFunction, ...]

    def __post_init__(self) -> None:
        _require_curves(self.curves, self.columns)

    @property
    @override
    def input_count(self) -> int:
        return self.columns

    @override
    def predict_raw(self, x: Matrix) -> Floats:
        total = np.ones(len(x))
        for curve in self.curves:
            values = x[:, curve.column].astype(np.float64)
            values = np.where(values >= curve.high, curve.high - UPPER_EDGE_OFFSET, np.maximum(values, curve.low))
            total *= np.maximum(curve.evaluate(values), MIN_DENSITY)
        return np.maximum(total, MIN_DENSITY)[:, None]


@dataclass(frozen=True, eq=False)
class SignalFraction(Predictor):
    """r = s / (s + b), or 1 - 1e-15 where that rounds to 1. If `stretched`, -log(1 / r - 1) / 15 instead.

    Near 1 the rounding of r shows in the stretched value, so the formula must not be rearranged.
    """

    form = "signal_share"
    signal: Predictor
    background: Predictor
    stretched: bool

    def __post_init__(self) -> None:
        valid = isinstance(self.signal, Predictor) and isinstance(self.background, Predictor)
        require(valid and self.signal.input_count == self.background.input_count, "two densities do not match")

    @property
    @override
    def input_count(self) -> int:
        return self.signal.input_count

    @override
    def predict_raw(self, x: Matrix) -> Floats:
        signal = self.signal.predict_raw(x)
        fraction = signal / (signal + self.background.predict_raw(x))
        fraction = np.where(fraction >= 1, MAX_SIGNAL_FRACTION, np.where(fraction <= 0, MIN_DENSITY, fraction))
        return -np.log(1 / fraction - 1) / LOGIT_SCALE if self.stretched else fraction
