"""Weighted summaries of columns, which stay usable with signed weights and missing values.

Signed weights are used as they are wherever the result makes sense. Where it does not, as with a
variance below zero, absolute weights are used instead. Sums run over blocks, so no matrix is copied whole.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from hepmva.runtime import threads
from hepmva.utils.arrays import Array, Bools, Floats, Ints, Matrix

_BLOCK_SIZE = 1 << 17
_MAX_SORTED_ROWS = 1 << 18
NEGLIGIBLE = 1e-11
"""A variance below this fraction of the reference is treated as rounding error."""


def _iterate_deviations(x: Matrix, weight: Floats, centre: Floats) -> Iterator[tuple[Floats, Bools, Floats]]:
    """Yield, per block, x - centre with 0 for missing values, the mask of present values, and the weights."""
    for block in threads.split_into_blocks(len(x), max(_BLOCK_SIZE // x.shape[1], 256)):
        deviation = x[block] - centre
        is_missing = np.isnan(deviation)
        deviation[is_missing] = 0.0
        yield deviation, ~is_missing, weight[block]


def _compute_moment(x: Matrix, weight: Floats, centre: Floats, power: int) -> Floats:
    """Return the mean of (x - centre)^power, or NaN for a column whose present weights have no positive sum."""
    total, weights = np.zeros((2, x.shape[1]))
    for deviation, is_present, block_weight in _iterate_deviations(x, weight, centre):
        total += np.einsum("i,ij->j", block_weight, deviation**power)
        weights += block_weight.sum() if is_present.all() else np.einsum("i,ij->j", block_weight, is_present)
    return total / np.where(weights > NEGLIGIBLE * np.abs(weight).max(initial=0.0), weights, np.nan)


def compute_mean(x: Matrix, weight: Floats) -> Floats:
    """Return the mean of each column of `x` with `weight`, ignoring missing values. An empty column gives 0."""
    origin = np.zeros(x.shape[1])
    result = _compute_moment(x, weight, origin, 1)
    if np.isnan(result).any():
        result = np.where(np.isnan(result), _compute_moment(x, np.abs(weight), origin, 1), result)
    return np.nan_to_num(result)


def compute_standard_deviation(x: Matrix, weight: Floats, centre: Floats) -> Floats:
    """Return each column's spread about `centre`, its mean with `weight`. A constant column of `x` gives 0."""
    variance = np.nan_to_num(_compute_moment(x, np.abs(weight), centre, 2))
    if (weight < 0).any():
        signed = _compute_moment(x, weight, centre, 2)
        variance = np.where(signed > NEGLIGIBLE * variance, signed, variance)
    spread = np.sqrt(variance)
    return np.where(spread > NEGLIGIBLE * np.abs(centre), spread, 0.0)


def compute_covariance(x: Matrix, weight: Floats, centre: Floats) -> Floats:
    """Compute a positive semidefinite covariance matrix.

    Along a direction whose signed variance is not positive, the variance with absolute weights is used.

    Args:
        x: The variables. A missing value counts as equal to `centre`.
        weight: The weights, with a positive sum.
        centre: The mean of each column.

    Returns:
        The matrix, in which constant columns have exactly 0.
    """
    absolute = _compute_second_moments(x, np.abs(weight), centre)
    varies = np.sqrt(np.diag(absolute)) > NEGLIGIBLE * np.abs(centre)
    absolute *= np.outer(varies, varies)
    if not (weight < 0).any():
        return absolute
    whiten = compute_whitening(absolute)
    ratios, axes = np.linalg.eigh(whiten.T @ _compute_second_moments(x, weight, centre) @ whiten)
    root = absolute @ whiten @ axes * np.sqrt(np.where(ratios > NEGLIGIBLE, ratios, 1.0))
    return np.asarray(root @ root.T)


def _compute_second_moments(x: Matrix, weight: Floats, centre: Floats) -> Floats:
    total = np.zeros((x.shape[1], x.shape[1]))
    for deviation, _, block_weight in _iterate_deviations(x, weight, centre):
        total += (deviation.T * block_weight) @ deviation
    return np.asarray(total / weight.sum())


def invert_positive(spread: Floats) -> Floats:
    """Return 1 / `spread` where that is positive, and 0 elsewhere."""
    return np.divide(1.0, spread, out=np.zeros_like(spread), where=spread > 0)


def compute_principal_axes(covariance: Floats) -> tuple[Floats, Floats, Floats]:
    """Diagonalise the correlation matrix of `compute_covariance`, which does not depend on the units.

    Returns:
        The inverse standard deviation of each column, the eigenvalues in decreasing order, and the eigenvectors as
        columns. Constant and redundant variables give eigenvalues of exactly 0.
    """
    scale = invert_positive(np.sqrt(np.diag(covariance)))
    variances, axes = np.linalg.eigh(covariance * np.outer(scale, scale))
    variances, axes = variances[::-1], axes[:, ::-1]
    # LAPACK does not define the sign of an eigenvector.
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(axes))])
    return scale, np.where(variances > NEGLIGIBLE, variances, 0.0), axes


def compute_whitening(covariance: Floats) -> Floats:
    """Return the matrix M for which x @ M has unit covariance, where x has `compute_covariance`.

    This is ZCA-cor (Kessy, Lewin and Strimmer, arXiv:1512.00809), which keeps each output closest to its own input.
    Directions of zero variance map to 0.
    """
    scale, variances, axes = compute_principal_axes(covariance)
    return np.asarray(scale[:, None] * (axes * invert_positive(np.sqrt(variances))) @ axes.T)


def resample_rows(weight: Floats, count: int, offsets: Floats | float) -> Ints:
    """Draw rows in proportion to |weight|, by stratified sampling.

    Args:
        weight: The weight of each row.
        count: The number of draws, and of equal strata of the cumulative sum of |weight|.
        offsets: The position in [0, 1) of the draw within each stratum.

    Returns:
        The sorted row indices, which may repeat.
    """
    cumulative = np.cumsum(np.abs(weight))
    positions = (np.arange(count) + offsets) * (cumulative[-1] / count)
    return np.asarray(np.searchsorted(cumulative[:-1], positions, side="right"))


def subsample_events(weight: Floats, count: int) -> tuple[Ints, Floats]:
    """Return at most `count` rows, drawn in proportion to the magnitude of `weight`, and their new weights."""
    if len(weight) <= count:
        return np.arange(len(weight)), weight
    # Random offsets avoid aliasing with a periodic pattern in the row order.
    offsets = np.random.default_rng(0).random(count)
    rows, draws = np.unique(resample_rows(weight, count, offsets), return_counts=True)
    return rows, np.copysign(draws, weight[rows])


def compute_cdfs(x: Array, weight: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Yield the distinct values of each column of `x`, sorted, and the fraction of `weight` at or below each.

    The fractions are monotonic and end at 1. An empty column has the single value 0. More than 2^18 rows are
    subsampled first.
    """
    rows, weight = subsample_events(weight, _MAX_SORTED_ROWS)
    return threads.parallel_imap(lambda column: _compute_cdf(column[rows], weight), x.T)


def _compute_cdf(values: Array, weight: Floats) -> tuple[Floats, Floats]:
    is_present = ~np.isnan(values)
    if not is_present.any():
        return np.zeros(1), np.ones(1)
    distinct, index = np.unique(values[is_present], return_inverse=True)
    cumulative = np.cumsum(np.bincount(index, weight[is_present]))
    if not cumulative[-1] > 0:
        cumulative = np.cumsum(np.bincount(index, np.abs(weight[is_present])))
    fractions = np.clip(cumulative / cumulative[-1], 0.0, 1.0)
    if weight.min() < 0:
        # The mean of the monotonic upper and lower envelopes of the signed distribution function.
        fractions = (np.maximum.accumulate(fractions) + np.minimum.accumulate(fractions[::-1])[::-1]) / 2
    return distinct.astype(np.float64), fractions


def compute_quantiles(x: Array, weight: Floats, levels: Sequence[float] | Floats) -> Floats:
    """Return the quantiles of the columns of `x` with `weight` at `levels`, with shape (levels, variables)."""
    columns = [values[np.searchsorted(fractions, levels)] for values, fractions in compute_cdfs(x, weight)]
    return np.column_stack(columns)


def compute_median(values: Floats, weight: Floats) -> float:
    """Return the median of `values` with `weight`."""
    return float(compute_quantiles(values[:, None], weight, [0.5]).item())
