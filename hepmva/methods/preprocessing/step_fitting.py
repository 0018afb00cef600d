"""Fits of preprocessing steps to weighted events, shared by the transforms and the methods."""

from statistics import NormalDist

import numpy as np

from hepmva.methods.preprocessing import moments
from hepmva.predictors.transforms import Impute, Lookup, Scale
from hepmva.utils.arrays import Floats, Ints, Matrix

_NORMAL = NormalDist()
# A value with more than this fraction of the weight is a spike, such as a sentinel.
_MIN_SPIKE_FRACTION = 0.01
_KNOT_SCORES = np.linspace(-3.5, 3.5, 21)
_MAX_STRETCH, _MAX_TAIL_STRETCH = 2.0, 5.0
# Limits the scale factor of an almost constant variable.
_MIN_SPREAD = 0.5


def fit_scale(x: Matrix, weight: Floats) -> Scale:
    """Fit a step that gives `x` mean 0 and variance 1 with `weight`. A constant column always maps to 0."""
    centre = moments.compute_mean(x, weight)
    return Scale(centre, moments.invert_positive(moments.compute_standard_deviation(x, weight, centre)))


def fit_imputation(x: Matrix, weight: Floats) -> Impute:
    """Fit a step that replaces missing values by the mean of `x` with `weight`, and appends indicator columns."""
    return Impute(moments.compute_mean(x, weight), find_indicator_columns(x))


def find_indicator_columns(x: Matrix) -> Ints:
    """Return one column index for each group of columns of `x` that are missing in the same rows."""
    first_with_pattern: dict[bytes, int] = {}
    for column in np.flatnonzero(np.isnan(x.min(axis=0))):
        is_missing = np.isnan(x[:, column])
        if not is_missing.all():
            first_with_pattern.setdefault(np.packbits(is_missing).tobytes(), int(column))
    return np.array(list(first_with_pattern.values()), np.int64)


def fit_gaussianisation(x: Matrix, weight: Floats, scores: Floats) -> Lookup:
    """Fit a map of `x` with `weight` to unit normals, exact at the quantiles that have the normal `scores`."""
    return _build_lookup([_find_knots(*column, scores) for column in moments.compute_cdfs(x, weight)])


def fit_quantile_transform(x: Matrix, weight: Floats, gentle: bool = False, max_category_count: int = 0) -> Lookup:
    """Fit a map of each column to mean 0 and a spread near 1: linear where it is near normal, else by rank.

    Between neighbouring knots the output is proportional to the input, but its increment is clipped to within a
    factor 2 of that of gaussianising. This preserves linear relations between near-normal variables, compresses
    tails and the gaps to sentinels, and widens narrow peaks.

    Args:
        x: The variables.
        weight: The event weights.
        gentle: Only compress far tails and gaps, since further nonlinearity would limit a precise regression.
        max_category_count: A column with at most this many values, such as PDG codes, maps to equally spaced
            values.

    Returns:
        The piecewise linear step.
    """
    curves = []
    for values, fractions in moments.compute_cdfs(x, weight):
        if len(values) <= max_category_count:
            knots, increments = values, np.ones(len(values) - 1)
        else:
            knots, scores = _find_knots(values, fractions, _KNOT_SCORES)
            knot_gaps, score_gaps = np.diff(knots), np.diff(scores)
            increments = (
                _compute_tail_increments(knot_gaps, score_gaps, scores)
                if gentle
                else _compute_increments(knot_gaps, score_gaps)
            )
        outputs = np.cumsum(np.append(0.0, increments))
        mapped, mass = np.interp(values, knots, outputs), np.diff(fractions, prepend=0.0)
        centre = np.average(mapped, weights=mass)
        spread = np.sqrt(np.average((mapped - centre) ** 2, weights=mass))
        curves.append((knots, (outputs - centre) / max(spread, _MIN_SPREAD)))
    return _build_lookup(curves)


def _compute_increments(knot_gaps: Floats, score_gaps: Floats) -> Floats:
    slope = np.median((score_gaps / knot_gaps)[score_gaps > 0]) if (score_gaps > 0).any() else 0.0
    return np.clip(slope * knot_gaps, score_gaps / _MAX_STRETCH, score_gaps * _MAX_STRETCH)


def _compute_tail_increments(knot_gaps: Floats, score_gaps: Floats, scores: Floats) -> Floats:
    """Return increments with the slope of the bulk of the distribution, compressed only across large gaps."""
    if not score_gaps.any():
        return score_gaps
    bulk = score_gaps * np.exp(-((scores[1:] + scores[:-1]) ** 2) / 8)
    slope = moments.compute_median(score_gaps / knot_gaps, bulk)
    return np.asarray(np.minimum(slope * knot_gaps, score_gaps * _MAX_TAIL_STRETCH))


def _find_knots(values: Floats, fractions: Floats, scores: Floats) -> tuple[Floats, Floats]:
    """Return knots near the quantiles with these normal scores, and the normal score of each knot's mid-rank."""
    levels = np.array([_NORMAL.cdf(score) for score in scores])
    mass = np.diff(fractions, prepend=0.0)
    indices = np.searchsorted(fractions, levels)
    # Knots beside a spike keep the jump at the spike, and the values next to it apart.
    spikes = indices[mass[indices] > _MIN_SPIKE_FRACTION]
    last = len(values) - 1
    indices = np.unique(np.clip(np.concatenate(([0, last], indices, spikes - 1, spikes + 1)), 0, last))
    tail = min(levels[0], 1 - levels[-1]) / 2
    middles = np.clip((fractions - mass / 2)[indices], tail, 1 - tail)
    return values[indices], np.array([_NORMAL.inv_cdf(middle) for middle in middles])


def _build_lookup(curves: list[tuple[Floats, Floats]]) -> Lookup:
    """Join each column's knots and values, which may differ in number, into one step."""
    knot_count = max(2, *(len(knots) for knots, _ in curves))
    padded = [np.pad(curve, ((0, 0), (0, knot_count - len(curve[0]))), mode="edge") for curve in curves]
    knots, values = np.stack(padded, axis=1)
    return Lookup(np.ascontiguousarray(knots), np.ascontiguousarray(values))
