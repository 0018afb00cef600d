"""`parameterised`: one model for all signal hypotheses, with the parameters as inputs.

Background takes its parameter values from the signal's distribution, so the score at any value estimates the
likelihood ratio of that hypothesis (Baldi et al., arXiv:1601.07913). Half of the training weight lies between
neighbouring hypotheses, with signal from quantile morphing (Read, NIM A 425 (1999) 357): without it, trees are
constant between the simulated values, and no method finds a narrow peak there.
"""

from dataclasses import replace

import numpy as np

from hepmva.data.extra_inputs import HYPOTHESIS_INPUT
from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import FitFunction, FitResult, Learner
from hepmva.predictors.base import Chain, Step
from hepmva.predictors.transforms import Affine, Impute
from hepmva.utils import hashing
from hepmva.utils.arrays import Array, Bools, Floats, Ints, Matrix
from hepmva.utils.errors import InputError
from hepmva.utils.progress import Progress

_MAX_BACKGROUND_ROWS = 100_000
_MAX_HYPOTHESES = 1000
_MAX_DISCRETE_VALUES = 20
_QUANTILE_LEVELS = np.linspace(0.005, 0.995, 41)


def assign_background_hypotheses(data: TrainingSet, copy_count: int = 1) -> TrainingSet:
    """Draw the background's parameter values from the weighted distribution of the signal's.

    Args:
        data: Training events with the columns of `HYPOTHESIS_INPUT`.
        copy_count: The number of rows that replace each background row, with stratified values.

    Returns:
        The training events. With one copy, their order is unchanged.
    """
    columns, is_signal = data.find_columns(HYPOTHESIS_INPUT), data.target == 1
    points, point_index = np.unique(data.x[:, columns][is_signal], axis=0, return_inverse=True)
    cumulative = np.cumsum(np.maximum(np.bincount(point_index, data.weight[is_signal]), 0))
    background_rows = np.flatnonzero(~is_signal)
    result = data.select_rows(np.append(np.arange(len(is_signal)), np.tile(background_rows, copy_count - 1)))
    is_background = result.target == 0
    uniform = hashing.hash_to_uniform(data.key[background_rows], "hypothesis")
    levels = (uniform + np.arange(copy_count)[:, None]).ravel() / copy_count
    result.x[np.ix_(is_background, columns)] = points[np.searchsorted(cumulative, levels * cumulative[-1])]
    result.weight[is_background] /= copy_count
    return result


def _find_neighbours(points: Matrix) -> Bools:
    """Return the adjacency matrix of the Gabriel graph, which joins consecutive values of a single parameter."""
    extent = np.ptp(points, axis=0)
    scaled = points.astype(np.float64) / np.where(extent > 0, extent, 1)
    squares = np.square(scaled[:, None] - scaled).sum(axis=2)
    np.fill_diagonal(squares, np.inf)
    return np.array([row * (1 + 1e-6) < (row + squares).min(axis=1) for row in squares])


def _compute_quantiles(values: Array, weight: Floats) -> Floats | None:
    """Return the quantiles of a continuous variable, or None if it is discrete or missing."""
    is_finite = np.isfinite(values)
    if len(np.unique(values[is_finite])) <= _MAX_DISCRETE_VALUES:
        return None
    # With signed weights, the cumulative sum is not monotonic.
    order = np.argsort(values[is_finite])
    cumulative = np.maximum.accumulate(np.cumsum(weight[is_finite][order]))
    return np.asarray(np.interp(_QUANTILE_LEVELS * cumulative[-1], cumulative, values[is_finite][order]))


def _tabulate_quantiles(data: TrainingSet, columns: list[int], point_index: Ints) -> dict[int, Floats]:
    """Return the signal's quantiles, of shape (hypotheses, levels), for each variable that is continuous in all."""
    rows_by_point = [np.flatnonzero((data.target == 1) & (point_index == index)) for index in np.unique(point_index)]
    quantiles = {}
    for column, name in enumerate(data.names):
        if column not in columns and name not in data.reserved_names:
            by_point = [_compute_quantiles(data.x[rows, column], data.weight[rows]) for rows in rows_by_point]
            if all(values is not None for values in by_point):
                quantiles[column] = np.array(by_point)
    return quantiles


def _interpolate_rows(
    data: TrainingSet, columns: list[int], points: Matrix, point_index: Ints, quantiles: dict[int, Floats]
) -> Matrix:
    """Return `data.x` with each row moved a random fraction of the way to a neighbouring hypothesis."""
    x, keys = data.x.copy(), data.key ^ hashing.hash_integers(point_index, "hypothesis")
    # With this triangular density, the two hypotheses mix linearly in whatever is not morphed.
    fraction = 1 - np.sqrt(hashing.hash_to_uniform(keys, "fraction"))
    choice = hashing.hash_to_uniform(keys, "neighbour")
    for source, is_neighbour in enumerate(_find_neighbours(points)):
        neighbours, source_rows = np.flatnonzero(is_neighbour), np.flatnonzero(point_index == source)
        for index, target in enumerate(neighbours):
            rows = source_rows[(choice[source_rows] * len(neighbours)).astype(np.intp) == index]
            x[np.ix_(rows, columns)] += fraction[rows, None] * (points[target] - points[source])
            rows = rows[data.target[rows] == 1]
            for column, table in quantiles.items():
                shift = np.interp(x[rows, column], table[source], table[target] - table[source])
                x[rows, column] += fraction[rows] * shift
    return x


def _append_residuals(
    data: TrainingSet, columns: list[int], points: Matrix, quantiles: dict[int, Floats]
) -> tuple[tuple[Step, ...], TrainingSet]:
    """Append each variable whose signal peak moves by more than its width, minus the linear trend of that peak.

    Trees split on one input at a time, so they would need many splits to follow the peak.
    """
    slopes, centred_points = {}, points - points.mean(axis=0, dtype=np.float64)
    for column, table in quantiles.items():
        lower, median, upper = table[:, len(_QUANTILE_LEVELS) // 4 * np.arange(1, 4)].T
        slope = np.linalg.lstsq(centred_points, median - median.mean())[0]
        if np.ptp(centred_points @ slope) > np.median(upper - lower):
            slopes[column] = slope
    if not slopes:
        return (), data
    is_missing = np.isnan(data.x)
    means = np.nansum(data.x, axis=0, dtype=np.float64) / np.maximum((~is_missing).sum(axis=0), 1)
    is_flagged = is_missing.any(axis=0) & ~np.isin(data.names, data.reserved_names)
    impute = Impute(means, np.flatnonzero(is_flagged))
    identity = np.eye(impute.output_count)
    residuals = identity[:, list(slopes)]
    residuals[columns] = -np.transpose(list(slopes.values()))
    affine = Affine(np.zeros(len(identity)), np.hstack((identity, residuals)))
    names = (
        *data.names,
        *(f"{data.names[column]} is missing" for column in impute.flagged),
        *(f"{data.names[column]} minus its trend" for column in slopes),
    )
    x = affine.apply(impute.apply(data.x))
    return (impute, affine), replace(data, x=x, names=names, expressions=(), sentinel_tests=())


def fit_parameterised(
    learner: Learner, data: TrainingSet, seed: int, progress: Progress, fit_inner: FitFunction
) -> FitResult:
    """Fit `learner` with the hypothesis as an input. The arguments are those of every wrapper in `fitting`."""
    columns = data.find_columns(HYPOTHESIS_INPUT)
    signal_points = np.unique(data.x[:, columns][data.target == 1], axis=0)
    if len(signal_points) > _MAX_HYPOTHESES or not np.isfinite(signal_points).all():
        raise InputError(f"parameterised needs at most {_MAX_HYPOTHESES} hypotheses, all finite. Round the values.")
    copy_count = np.clip(_MAX_BACKGROUND_ROWS // np.count_nonzero(data.target == 0), 1, len(signal_points))
    data = assign_background_hypotheses(data, int(copy_count))
    points, point_index = np.unique(data.x[:, columns], axis=0, return_inverse=True)
    quantiles = _tabulate_quantiles(data, columns, point_index)
    x = np.vstack((data.x, _interpolate_rows(data, columns, points, point_index, quantiles)))
    data = replace(data.select_rows(np.tile(np.arange(len(data.x)), 2)), x=x).release_columns(columns)
    # A residual would evade the monotone constraint on its variable.
    needs_residuals = learner.type == "bdt" and not getattr(learner, "monotone", None)
    steps, data = _append_residuals(data, columns, points, quantiles) if needs_residuals else ((), data)
    result = fit_inner(learner, data, seed, progress)
    return replace(result, predictor=Chain(steps, result.predictor)) if steps else result
