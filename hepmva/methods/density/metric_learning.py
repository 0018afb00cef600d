"""Learn the coordinates in which knn and kde measure distances."""

import numpy as np

from hepmva.data.training_set import TrainingSet
from hepmva.methods.preprocessing import moments, ranks
from hepmva.predictors.references import MetricSpace
from hepmva.predictors.transforms import Lookup
from hepmva.utils.arrays import Array, Bools, Floats, Ints, Matrix

type WeightedRows = tuple[Ints, Floats]
"""Rows and their weights."""

_KNOT_SCORES = np.arange(-3.0, 3.1, 0.5)
# The warp is extended linearly for this many standard deviations beyond the training values.
_TAIL_LENGTH = 30.0
# Informative missing values are mapped this far below the lowest value.
_MISSING_GAP = 1.0

_STEP_COUNT, _LEARNING_RATE = 40, 0.3
_QUERY_COUNT, _REFERENCE_COUNT, _POOL_SIZE = 192, 1536, 1 << 14
# Smoothing shrinks log ratios. Without this factor the fit would compensate by dropping useful variables.
_GAIN = 1.5
_MIN_COUNT = 0.5
_SCALE_NOISE = 0.3
_MIN_SCALE = 1 / 16


def fit_gaussian_space(data: TrainingSet) -> MetricSpace:
    """Return the space in which each variable of `data`, over all classes, is about standard normal."""
    curves = [_fit_warp_curve(variable) for variable in ranks.compute_ranks(data)]
    length = max(curve.shape[1] for curve in curves)
    knots, scores = np.stack([np.pad(c, ((0, 0), (0, length - c.shape[1])), "edge") for c in curves], axis=1)
    is_informative = [_is_missingness_informative(np.isnan(column), data) for column in data.x.T]
    missing = np.where(is_informative, scores[:, 1] - _MISSING_GAP, 0.0)
    return MetricSpace(Lookup(knots, scores), missing, np.ones(len(curves)))


def _is_missingness_informative(missing: Bools, data: TrainingSet) -> bool:
    """Return whether the classes' missing rates differ by 3 standard errors and by about 50% in odds.

    A separate coordinate isolates such events from all others, so uninformative missing values are mapped to the
    median instead. For regression, the classes are the events above and below the target's centre.
    """
    if not missing.any():
        return False
    group, weight = (data.target, data.weight) if data.classes else (data.target > 0, np.abs(data.weight))
    totals = np.bincount(group, weight)
    if not totals.all():
        return False
    fractions = np.bincount(group, weight * missing) / totals
    fraction = np.clip(fractions.mean(), 0.0, 1.0)
    variances = np.bincount(group, np.square(weight * (missing - fraction))) / totals**2
    error = np.sqrt(variances[fractions.argmin()] + variances[fractions.argmax()])
    return bool(np.ptp(fractions) > max(3 * error, 0.4 * fraction * (1 - fraction)))


def _fit_warp_curve(variable: ranks.Ranks) -> Floats:
    """Return selected values of a variable and their normal scores, in the shape (2, knots)."""
    last = len(variable.values) - 1
    # Knots on both sides of a spike keep the gap beside a sentinel from squeezing the real values.
    around_spikes = np.flatnonzero(variable.is_spike)[:, None] + np.arange(-1, 2)
    indices = np.concatenate(
        ([0, last], variable.find_quantile_indices(ranks.compute_normal_cdf(_KNOT_SCORES)), around_spikes.ravel())
    )
    indices = np.unique(indices.clip(0, last))
    knots, scores = variable.values[indices], variable.compute_normal_scores(indices, indices + 1)
    rise = scores[-1] - scores[0]
    run = _TAIL_LENGTH * ((knots[-1] - knots[0]) / rise if rise > 0 else 1.0)
    return np.array(
        [[knots[0] - run, *knots, knots[-1] + run], [scores[0] - _TAIL_LENGTH, *scores, scores[-1] + _TAIL_LENGTH]]
    )


def sample_rows(weight: Floats, count: int, rng: np.random.Generator) -> WeightedRows:
    """Draw at most `count` rows by `weight` using `rng`, with new weights of mean magnitude 1 that keep the sums
    unbiased.
    """
    if len(weight) <= count:
        return np.arange(len(weight)), weight / np.abs(weight).mean()
    rows, draws = np.unique(moments.resample_rows(weight, count, rng.random(count)), return_counts=True)
    return rows, np.copysign(draws * len(rows) / count, weight[rows])


def fit_relevance_scale(space: MetricSpace, data: TrainingSet, identity: Ints, rng: np.random.Generator) -> Floats:
    """Fit the scale of each variable under which an event's neighbours predict its target best.

    This is neighbourhood components analysis (Goldberger et al., 2004) with a diagonal metric: Adam minimises the
    leave-one-out log loss of a kernel estimate on random batches. Unlike a univariate ranking, it detects variables
    that matter only in combination.

    Args:
        space: The unscaled coordinates.
        data: The training events.
        identity: An id per event. Events with equal ids are excluded from each other's estimates.
        rng: Draws the batches.

    Returns:
        One scale per variable, with a maximum of 1.
    """
    pool, weight = sample_rows(data.weight, _POOL_SIZE, rng)
    points = space.compute_coordinates(data.x[pool])
    varies = np.ptp(points, axis=0) > 0
    scale = np.where(varies, 1.0, _MIN_SCALE)
    if varies.sum() > 1:
        # Gross outliers of a regression's target would decide the scales alone.
        target = np.eye(len(data.classes))[data.target[pool]] if data.classes else np.arcsinh(data.target[pool])
        log_scale = _optimise_log_scale(points[:, varies], target, identity[pool], weight, rng)
        # Rounding keeps the last digits of matrix products, which vary between machines, out of the model.
        scale[varies] = 2 ** (np.round(4 * (log_scale - log_scale.max()) / np.log(2)) / 4)
    return np.maximum(scale, _MIN_SCALE)


def _optimise_log_scale(
    points: Matrix, target: Floats, identity: Ints, weight: Floats, rng: np.random.Generator
) -> Floats:
    variable_count = points.shape[1]
    log_scale = np.full(variable_count, np.log(min(2.0, 4 / np.sqrt(variable_count))))
    momentum, mean_square = np.zeros((2, variable_count))
    for step in range(_STEP_COUNT):
        batches = sample_rows(weight, _QUERY_COUNT, rng), sample_rows(weight, _REFERENCE_COUNT, rng)
        gradient = compute_loss_gradient(points, np.exp(log_scale).astype(np.float32), target, identity, *batches)
        momentum += 0.3 * (gradient - momentum)
        mean_square += (gradient**2 - mean_square) * max(0.1, 1 / (step + 1))
        # The shared term slows the variables whose gradients are only noise.
        size = np.sqrt(mean_square) + 0.3 * np.sqrt(mean_square.mean()) + 1e-6
        log_scale -= _LEARNING_RATE * (1.075 - step / _STEP_COUNT) * momentum / size
    # Differences no larger than the fit's own noise would only distort the distances.
    log_scale -= np.median(log_scale)
    return np.asarray(log_scale**3 / (log_scale**2 + _SCALE_NOISE**2))


def compute_loss_gradient(
    points: Matrix, scale: Array, target: Floats, identity: Ints, queries: WeightedRows, references: WeightedRows
) -> Floats:
    """Return the gradient of the queries' summed log loss with respect to log(scale), for unit kernels.

    Args:
        points: The unscaled coordinates, of shape (events, variables).
        scale: The scale of each variable.
        target: The regression targets, or the one-hot class labels.
        identity: An id per event. A query ignores the references that have its id.
        queries: The events whose loss is summed.
        references: The events that the estimates are based on.
    """
    (rows, query_weight), (reference_rows, weight) = queries, references
    u, v = points[rows] * scale, points[reference_rows] * scale
    kernel_values = u @ v.T
    kernel_values -= 0.5 * np.square(v).sum(axis=1)
    np.copyto(kernel_values, -1e30, where=identity[rows, None] == identity[reference_rows])
    nearest = kernel_values.argmax(axis=1)
    kernel_values -= kernel_values[np.arange(len(u)), nearest, None]
    np.exp(np.maximum(kernel_values, np.float32(-40), out=kernel_values), out=kernel_values)

    # For each query and class, or for targets and for 1: the sums of kernel * weight * (1, v, v^2).
    columns = (
        target[reference_rows]
        if target.ndim == 2
        else np.column_stack((target[reference_rows], np.ones(len(reference_rows))))
    )
    by_class = (weight[:, None] * columns).astype(np.float32)
    powers = np.hstack((np.ones((len(v), 1), np.float32), v, v * v))
    sums = np.stack([kernel_values @ (powers * w[:, None]) for w in by_class.T], axis=1)
    total, (first, second) = sums[..., :1], np.split(sums[..., 1:], 2, axis=2)
    # A kernel value changes by -((u - v)^2 - (u - nearest)^2) times itself.
    near = v[nearest, None]
    derivatives = 2 * u[:, None] * (first - near * total) - (second - near**2 * total)

    sum_gradient = (_compute_class_gradient if target.ndim == 2 else _compute_mean_gradient)(
        total[..., 0], target[rows], query_weight
    )
    return np.asarray(np.einsum("qc,qcv->v", sum_gradient, derivatives))


def _compute_class_gradient(sums: Array, target: Floats, weight: Floats) -> Floats:
    """Return the gradient of the cross entropy with respect to each class's sum."""
    counts = np.maximum(sums, 0.0) + 1 / sums.shape[1]
    odds = counts**_GAIN
    error = odds / odds.sum(axis=1, keepdims=True) - target
    return np.asarray(_GAIN * weight[:, None] * error * (sums > 0) / counts)


def _compute_mean_gradient(sums: Array, target: Floats, weight: Floats) -> Floats:
    """Return the gradient of a normal log loss with respect to the sums of weighted targets and of weights."""
    count = np.maximum(sums[:, 1], _MIN_COUNT)
    mean = sums[:, 0] / count
    gain = fit_gain(mean, target, weight)
    residual = gain * mean - target
    gradient = gain * weight * residual / (np.average(residual**2, weights=np.abs(weight)) or 1.0) / count
    return np.column_stack((gradient, -gradient * mean * (sums[:, 1] > _MIN_COUNT)))


def fit_gain(mean: Array, target: Floats, weight: Floats) -> float:
    """Return the factor in [1/2, 2] on `mean` that best fits the centred `target`, by least squares with `weight`."""
    sum_of_squares = np.sum(weight * mean * mean)
    return float(np.clip(np.sum(weight * mean * target) / sum_of_squares, 0.5, 2.0)) if sum_of_squares > 0 else 1.0
