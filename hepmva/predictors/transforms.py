"""Fitted transforms of the input variables. All compute in float64 and give finite float32, or NaN."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import override

import numpy as np

from hepmva.predictors.base import Step, require
from hepmva.runtime import threads
from hepmva.runtime.jit import kernel, reordering_kernel
from hepmva.utils.arrays import Array, Floats, Ints, Matrix

_BLOCK_VALUES = 1 << 17
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def require_finite(array: Array, dimensions: int, description: str) -> None:
    """Raise an InputError unless an array is non-empty, finite and of type float64.

    Args:
        array: The field to check.
        dimensions: Its required number of dimensions.
        description: The field's name in the error message.
    """
    valid = isinstance(array, np.ndarray) and array.dtype == np.float64 and array.ndim == dimensions
    require(valid and array.size and np.isfinite(array).all(), f"{description} must be finite numbers")


def require_indices(array: Array, dimensions: int, allowed: range, description: str) -> None:
    """Raise an InputError unless an array holds valid column indices.

    Args:
        array: The field to check.
        dimensions: Its required number of dimensions.
        allowed: The valid indices.
        description: The field's name in the error message.
    """
    valid = isinstance(array, np.ndarray) and array.dtype.kind == "i" and array.ndim == dimensions
    require(valid and ((array >= allowed.start) & (array < allowed.stop)).all(), f"{description} must name columns")


@reordering_kernel
def _add_product(x: Floats, matrix: Floats, out: Floats) -> None:
    inputs, outputs = matrix.shape
    unrolled = inputs - inputs % 4
    for row in range(len(x)):
        # Four inputs at a time, to load and store each sum a quarter as often.
        for i in range(0, unrolled, 4):
            a, b, c, d = x[row, i], x[row, i + 1], x[row, i + 2], x[row, i + 3]
            for j in range(outputs):
                out[row, j] += a * matrix[i, j] + b * matrix[i + 1, j] + c * matrix[i + 2, j] + d * matrix[i + 3, j]
        for i in range(unrolled, inputs):
            a = x[row, i]
            for j in range(outputs):
                out[row, j] += a * matrix[i, j]


@reordering_kernel
def _add_dot(x: Floats, column: Floats, out: Floats) -> None:
    """Add `x @ column` to `out`. With one output, only the sum over inputs can be vectorised."""
    for row in range(len(x)):
        total = 0.0
        for i in range(len(column)):
            total += x[row, i] * column[i]
        out[row] += total


def multiply_rowwise(x: Floats, matrix: Floats, offset: Floats | float = 0.0) -> Floats:
    """Return `x` @ `matrix` + `offset`. Unlike with BLAS, a row's rounding is independent of the other rows."""
    out = np.full((len(x), matrix.shape[1]), offset)
    x, matrix = np.ascontiguousarray(x), np.ascontiguousarray(matrix)
    if matrix.shape[1] == 1:
        _add_dot(x, matrix.ravel(), out.ravel())
    else:
        _add_product(x, matrix, out)
    return out


class _BlockStep(Step):
    """A step that works on blocks of rows small enough to stay in cache."""

    @abstractmethod
    def _transform_block(self, x: Matrix) -> Array:
        """Return the outputs for the rows `x`, in a new array."""

    @override
    def apply(self, x: Matrix) -> Matrix:
        self.require_columns(x)
        out = np.empty((len(x), self.output_count), np.float32)

        def fill_block(block: slice) -> None:
            values = self._transform_block(x[block])
            out[block] = np.clip(values, -_FLOAT32_MAX, _FLOAT32_MAX, out=values)

        threads.parallel_map(
            fill_block, threads.split_into_blocks(len(x), 1 + _BLOCK_VALUES // max(self.input_count, self.output_count))
        )
        return out


@dataclass(frozen=True, eq=False)
class Scale(_BlockStep):
    """(x - centre) * factor, column by column. Missing values stay missing."""

    form = "scale"
    centre: Floats
    factor: Floats

    def __post_init__(self) -> None:
        require_finite(self.centre, 1, "a scaling's centres")
        require_finite(self.factor, 1, "a scaling's factors")
        require(len(self.centre) == len(self.factor), "a scaling needs a factor for each centre")

    @property
    @override
    def input_count(self) -> int:
        return len(self.centre)

    @property
    @override
    def output_count(self) -> int:
        return self.input_count

    @override
    def _transform_block(self, x: Matrix) -> Floats:
        return (x - self.centre) * self.factor


@dataclass(frozen=True, eq=False)
class Affine(_BlockStep):
    """(x - centre) @ matrix. One NaN input makes all outputs NaN, so an Impute step must precede it."""

    form = "affine"
    centre: Floats
    matrix: Floats
    """Shape (inputs, outputs)."""

    def __post_init__(self) -> None:
        require_finite(self.centre, 1, "a linear transform's centres")
        require_finite(self.matrix, 2, "a linear transform's matrix")
        require(len(self.centre) == len(self.matrix), "a linear transform needs a row for each centre")

    @property
    @override
    def input_count(self) -> int:
        return len(self.centre)

    @property
    @override
    def output_count(self) -> int:
        return int(self.matrix.shape[1])

    @override
    def _transform_block(self, x: Matrix) -> Floats:
        return multiply_rowwise(x - self.centre, self.matrix)


@dataclass(frozen=True, eq=False)
class MaskZeros(_BlockStep):
    """Replace a value by NaN if its magnitude is at most its column's limit. A negative limit replaces none."""

    form = "mask_zeros"
    limits: Floats

    def __post_init__(self) -> None:
        require_finite(self.limits, 1, "the limits of zero")

    @property
    @override
    def input_count(self) -> int:
        return len(self.limits)

    @property
    @override
    def output_count(self) -> int:
        return len(self.limits)

    @override
    def _transform_block(self, x: Matrix) -> Array:
        return np.where(np.abs(x) <= self.limits, np.float32(np.nan), x)


@dataclass(frozen=True, eq=False)
class Impute(_BlockStep):
    """Replace missing values by `fill`. For each `flagged` column, append 1 if it was missing, else 0."""

    form = "impute"
    fill: Floats
    flagged: Ints

    def __post_init__(self) -> None:
        require_finite(self.fill, 1, "the replacements for missing values")
        require_indices(self.flagged, 1, range(self.input_count), "the flags of missing values")

    @property
    @override
    def input_count(self) -> int:
        return len(self.fill)

    @property
    @override
    def output_count(self) -> int:
        return self.input_count + len(self.flagged)

    @override
    def apply(self, x: Matrix) -> Matrix:
        unchanged = x.shape[1] == self.input_count == self.output_count and not np.isnan(x.min(initial=0.0))
        return x if unchanged else super().apply(x)

    @override
    def _transform_block(self, x: Matrix) -> Array:
        missing = np.isnan(x)
        return np.hstack((np.where(missing, self.fill, x), missing[:, self.flagged]))


@kernel
def _interpolate(x: Matrix, knots: Floats, values: Floats, low: Array, out: Floats) -> None:
    """`x` and `out` have the shape (variables, events). `low` is a buffer for each event's knot index."""
    one = np.uint64(1)  # Unsigned indices avoid numba's check for negative ones.
    for column in range(len(x)):
        for row in range(len(low)):
            low[row] = 0
        # All events take each step of the bisection together, so that none waits for its last load.
        span = np.uint64(knots.shape[1] - 1)
        while span > one:
            half = span >> one
            for row in range(len(low)):
                low[row] += half * np.uint64(knots[column, low[row] + half] <= x[column, row])
            span -= half
        for row in range(len(low)):
            left, right = knots[column, low[row]], knots[column, low[row] + one]
            first, second = values[column, low[row]], values[column, low[row] + one]
            value = x[column, row]
            between = first + (second - first) * (value - left) / (right - left)
            out[column, row] = second if value >= right else first if value <= left else between


@dataclass(frozen=True, eq=False)
class Lookup(_BlockStep):
    """A piecewise linear function of each column, constant beyond its ends. Missing values stay missing."""

    form = "lookup"
    knots: Floats
    """Shape (variables, points), in order along each row. A short row repeats its last point."""
    values: Floats

    def __post_init__(self) -> None:
        require_finite(self.knots, 2, "a lookup's knots")
        require_finite(self.values, 2, "a lookup's values")
        require(self.knots.shape == self.values.shape, "a lookup needs a value for each knot")
        require(self.knots.shape[1] >= 2, "a lookup needs at least two knots")
        require((np.diff(self.knots) >= 0).all(), "a lookup's knots must be in order")

    @property
    @override
    def input_count(self) -> int:
        return len(self.knots)

    @property
    @override
    def output_count(self) -> int:
        return self.input_count

    @override
    def _transform_block(self, x: Matrix) -> Floats:
        out = np.empty(x.T.shape)
        _interpolate(np.ascontiguousarray(x.T), self.knots, self.values, np.empty(len(x), np.uint64), out)
        return out.T


@dataclass(frozen=True, eq=False)
class Polynomial(_BlockStep):
    """Products of columns."""

    form = "polynomial"
    columns: int
    terms: Ints
    """Shape (outputs, degree): the columns that each output multiplies, with -1 for a factor of 1."""

    def __post_init__(self) -> None:
        require(isinstance(self.columns, int) and self.columns > 0, "a polynomial has no inputs")
        require_indices(self.terms, 2, range(-1, self.columns), "a polynomial's terms")
        require(self.terms.size, "a polynomial has no terms")

    @property
    @override
    def input_count(self) -> int:
        return self.columns

    @property
    @override
    def output_count(self) -> int:
        return len(self.terms)

    @override
    def _transform_block(self, x: Matrix) -> Floats:
        factors: Floats = np.hstack((x, np.ones((len(x), 1))), dtype=np.float64)
        out: Floats = np.ones((len(x), self.output_count))
        for columns in self.terms.T:
            out = np.clip(out * factors[:, columns], -_FLOAT32_MAX, _FLOAT32_MAX)
        return out
