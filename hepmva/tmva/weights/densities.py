"""TMVA's PDFs. A file holds only the raw histogram, and TMVA rebuilds the curve from it when it reads.

TMVA does so in float32, whose rounding errors are significant here, so each rounding is reproduced.
"""

from collections.abc import Callable
from dataclasses import replace
from xml.etree.ElementTree import Element

import numpy as np

from hepmva.predictors.tabulated import TabulatedFunction
from hepmva.tmva.weights.document import make_unsupported_error, read_integer, round_to_float32, to_float32
from hepmva.tmva.weights.histograms import PdfHistogram, compute_bin_centres
from hepmva.tmva.weights.kernel_estimates import compute_kernel_estimate
from hepmva.tmva.weights.smoothing import smooth_histogram
from hepmva.utils.arrays import Array, Floats, Ints

_GRID_SIZE = 10_000
_MIN_VALUE = 1e-12
_METHODS = ("Spline0", "Spline1", "Spline2", "Spline3", "Spline5", "KDE")


def _find_left_knots(knots: Floats, x: Floats) -> Ints:
    return knots.searchsorted(x, "right") - 1


def _interpolate_linear(knots: Floats, values: Floats, x: Floats) -> Floats:
    left = np.clip(_find_left_knots(knots, x), 0, len(knots) - 2)
    dy, dx = values[left + 1] - values[left], knots[left + 1] - knots[left]
    return np.asarray(values[left] + (x - knots[left]) * dy / dx)


def _evaluate_parabola(knots: Array, values: Array, middle: Ints, x: Array) -> Floats:
    """Evaluate the parabola through three neighbouring knots by Cramer's rule, in TMVA's order of operations."""
    x1, x2, x3 = (knots[middle + step] for step in (-1, 0, 1))
    y1, y2, y3 = (values[middle + step] for step in (-1, 0, 1))
    term1, term2, term3 = y1 * (x2 - x3), y2 * (x3 - x1), y3 * (x1 - x2)
    square = term1 + term2 + term3
    slope = y1 * (x2 * x2 - x3 * x3) + y2 * (x3 * x3 - x1 * x1) + y3 * (x1 * x1 - x2 * x2)
    constant = term1 * x2 * x3 + term2 * x3 * x1 + term3 * x1 * x2
    determinant = (x2 - x3) * (x3 - x1) * (x1 - x2)
    return round_to_float32(np.where(determinant != 0, (-square * x * x + slope * x - constant) / determinant, 0))


def _interpolate_quadratic(knots: Floats, values: Floats, x: Floats) -> Floats:
    """Return the mean of the parabolas centred on the knots on either side of `x`."""
    below = _find_left_knots(knots, x)
    if len(knots) < 3:
        return values.take(below, mode="clip")
    middles = (np.clip(below + side, 1, len(knots) - 2) for side in (0, 1))
    left, right = (
        _evaluate_parabola(to_float32(knots), to_float32(values), middle, to_float32(x)) for middle in middles
    )
    return np.asarray(0.5 * (left + right))


def _interpolate_cubic(knots: Floats, values: Floats, x: Floats) -> Floats:
    from scipy.interpolate import CubicSpline  # Slow to import, and few files need it.

    return np.asarray(CubicSpline(knots, values, bc_type="not-a-knot")(x))


def _interpolate_quintic(knots: Floats, values: Floats, x: Floats) -> Floats:
    from scipy.interpolate import make_interp_spline

    natural = [(3, 0.0), (4, 0.0)]
    spline = make_interp_spline(knots, values, k=5, bc_type=(natural, natural))
    # Past the last knot, but not before the first, TSpline5 extrapolates with a parabola.
    overshoot = x - knots[-1]
    parabola = values[-1] + overshoot * (spline(knots[-1], 1) + 0.5 * overshoot * spline(knots[-1], 2))
    return np.asarray(np.where(overshoot > 0, parabola, spline(x)))


# The interpolation function and its minimum number of bins.
_SPLINES: dict[str, tuple[Callable[[Floats, Floats, Floats], Floats], int]] = {
    "Spline1": (_interpolate_linear, 2),
    "Spline2": (_interpolate_quadratic, 1),
    "Spline3": (_interpolate_cubic, 2),
    "Spline5": (_interpolate_quintic, 3),
}


def read_curve(pdf: Element, column: int) -> TabulatedFunction:
    """Return the unnormalised function of the input `column` that the <PDF> element `pdf` describes."""
    method = _METHODS[read_integer(pdf, "InterpolMethod", range(len(_METHODS)))]
    histogram = PdfHistogram.from_element(pdf)
    if method in ("Spline0", "KDE") and histogram.edges is not None:
        raise make_unsupported_error(f"PDFInterpol={method} with unequal bins")
    if method == "KDE":
        values = compute_kernel_estimate(pdf, histogram, _GRID_SIZE)
        return TabulatedFunction(column, histogram.low, histogram.high, values, stepped=False)
    histogram = replace(histogram, contents=smooth_histogram(pdf, histogram.contents))
    if method == "Spline0":
        return TabulatedFunction(column, histogram.low, histogram.high, histogram.contents, stepped=True)
    spline, min_bins = _SPLINES[method]
    knots, x = histogram.centres, compute_bin_centres(histogram.low, histogram.high, _GRID_SIZE)
    if len(knots) < min_bins or not (np.diff(knots) > 0).all():
        raise make_unsupported_error(f"PDFInterpol={method} with too few distinct bins")
    values = spline(knots, histogram.contents, x)
    values = np.maximum(np.where(values <= _MIN_VALUE, histogram.get_contents_at(x), values), _MIN_VALUE)
    return TabulatedFunction(column, histogram.low, histogram.high, round_to_float32(values), stepped=False)


def read_density(pdf: Element, column: int) -> TabulatedFunction:
    """Return the curve of `pdf` for the input `column`, normalised to unit integral."""
    curve = read_curve(pdf, column)
    integral = curve.values.sum() * ((curve.high - curve.low) / len(curve.values))
    return replace(curve, values=round_to_float32(curve.values * (1 / integral))) if integral > 0 else curve
