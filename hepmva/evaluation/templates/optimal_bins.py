"""The score bins of highest expected significance, by dynamic programming on smoothed yields.

Edges that maximise the significance of the simulated events themselves select downward fluctuations of the
background. The objective is therefore computed from smooth fits, which single events barely affect.
"""

from statistics import NormalDist

import numpy as np

from hepmva.evaluation.performance.roc import find_shortest_decimal
from hepmva.evaluation.performance.significance import compute_asimov_significance
from hepmva.evaluation.requests import TemplateRequest
from hepmva.evaluation.statistics.weighted_histogram import WeightedHistogram, divide_or_zero, fill_histogram
from hepmva.evaluation.statistics.weighted_sample import WeightedSample
from hepmva.evaluation.statistics.weights import ROUNDING_TOLERANCE
from hepmva.utils.arrays import Floats, Ints

_CELL_COUNT = 300
_KNOT_COUNT = 13
_CURVATURE_PENALTY = 20.0
_RIDGE_PENALTY = 1e-6
_MAX_ITERATIONS = 100
_MIN_SHAPE_CHI2 = 20.0
"""The smoothed shapes of identical classes have a lower chi-square in more than 99% of toys."""
_MIN_RELATIVE_GAIN = 1e-4


def _find_candidate_cuts(sorted_scores: Floats) -> Floats:
    """Return scores at ranks that are evenly spaced in normal quantiles, and so are densest in the tails."""
    normal, row_count = NormalDist(), len(sorted_scores)
    limit = normal.inv_cdf(1 - 0.5 / row_count)
    fractions = np.array([normal.cdf(value) for value in np.linspace(-limit, limit, _CELL_COUNT)])
    cuts = np.unique(sorted_scores[(fractions * row_count).astype(np.intp)])
    return np.asarray(cuts[cuts > sorted_scores[0]])


def _smooth_cells(values: Floats, row_counts: Ints, effective_count: float) -> Floats:
    """Fit the logarithm of `values` per row with a penalised linear spline in the normal quantile of the rank."""
    if values.sum() <= 0:
        return np.zeros(len(values))
    ranks = (np.cumsum(row_counts) - row_counts / 2 + 0.5) / (row_counts.sum() + 1)
    quantiles = np.array([NormalDist().inv_cdf(rank) for rank in ranks])
    identity, knots = np.eye(_KNOT_COUNT), np.linspace(quantiles[0], quantiles[-1], _KNOT_COUNT)
    basis = np.column_stack([np.interp(quantiles, knots, unit) for unit in identity])
    curvature = np.diff(identity, 2, axis=0)
    penalty = _CURVATURE_PENALTY * curvature.T @ curvature + _RIDGE_PENALTY * identity
    scale = max(effective_count, 1.0) / values.sum()
    fitted = exposure = row_counts * (scale * values.sum() / row_counts.sum())
    coefficients = np.zeros(_KNOT_COUNT)
    for _ in range(_MAX_ITERATIONS):
        gradient = basis.T @ (scale * values - fitted) - penalty @ coefficients
        step = np.linalg.solve((basis.T * fitted) @ basis + penalty, gradient)
        # Steps are bounded, since the Poisson likelihood of negative yields may have no maximum.
        coefficients += step / max(np.abs(step).max(), 1.0)
        fitted = exposure * np.exp(basis @ coefficients)
        if np.abs(step).max() < 1e-6:
            break
    return np.asarray(fitted * (values.sum() / fitted.sum()))


def _count_effective_events(histogram: WeightedHistogram, cells: slice = slice(None)) -> float:
    squares = histogram.squares[cells].sum()
    return float(histogram.sums[cells].sum() ** 2 / squares) if squares > 0 else 0.0


def _have_different_shapes(signal: Floats, background: Floats, signal_count: float, background_count: float) -> bool:
    if min(signal.sum(), background.sum()) <= 0:
        return False
    signal, background = signal / signal.sum(), background / background.sum()
    pooled = signal_count * signal + background_count * background
    chi2 = signal_count * background_count * divide_or_zero((signal - background) ** 2, pooled).sum()
    return bool(chi2 > _MIN_SHAPE_CHI2)


def _compute_interval_values(yields: Floats, request: TemplateRequest) -> Floats:
    """Return the squared significance of the cells `start:stop` at `[start, stop]`, or -inf if they are too sparse.

    `yields[observable_bin, :, cell]` holds the smoothed signal, background and squared background weights, and then
    the unsmoothed background and its squared weights. Observable bins are merged as in `merge_sparse_bins`.
    """

    def compute_squared(group: Floats) -> Floats:
        return compute_asimov_significance(group[0], np.where(group[1] > 0, group[1], 1.0)) ** 2

    # Summing from each start avoids the cancellation in differences of cumulative sums.
    size = yields.shape[-1] + 1
    is_included = np.triu(np.ones((size, size), np.bool_), 1)
    values, complete, pending = np.zeros((size, size)), np.zeros((5, size, size)), np.zeros((5, size, size))
    for cells in yields[::-1]:
        pending += np.cumsum(np.pad(cells, ((0, 0), (1, 0)))[:, None] * is_included, axis=-1)
        sums, squares = pending[1::2] * (1 + ROUNDING_TOLERANCE), pending[2::2]
        is_sufficient = np.all(
            (sums > 0) & (sums >= request.min_background_yield) & (sums**2 >= request.min_background_events * squares),
            axis=0,
        )
        values[is_sufficient] += compute_squared(complete[:, is_sufficient])
        complete, pending = np.where(is_sufficient, pending, complete), np.where(is_sufficient, 0, pending)
    return np.where(complete[1] > 0, values + compute_squared(complete + pending), -np.inf)


def find_best_partition(values: Floats, max_count: int, min_relative_gain: float = 0.0) -> list[int]:
    """Partition cells into the intervals with the highest total value.

    Args:
        values: The value of the cells `start:stop` at `[start, stop]`, or -inf if they may not form an interval.
        max_count: The maximum number of intervals.
        min_relative_gain: The fewest intervals whose total is within this fraction of the highest are used.

    Returns:
        The first cell of each interval but the first. Empty if no partition is allowed.
    """
    best, totals, starts = values[0], [values[0, -1]], []
    for _ in range(max_count - 1):
        candidates = best[:, None] + values
        starts.append(candidates.argmax(axis=0))
        best = candidates.max(axis=0)
        totals.append(best[-1])
    cut_count = int(np.argmax(np.array(totals) >= max(totals) * (1 - min_relative_gain)))
    boundaries = [len(values) - 1]
    for start in reversed(starts[:cut_count]):
        boundaries.append(int(start[boundaries[-1]]))
    return boundaries[:0:-1]


def find_optimal_cuts(
    sample: WeightedSample, scores: Floats, request: TemplateRequest, observable_bins: Ints | None = None
) -> Floats:
    """Find the inner edges on a score that maximise the quadrature sum of the bins' Asimov significances.

    Args:
        sample: The signal and background rows.
        scores: The score of each row of `ScoredEvents`.
        request: The maximum number of bins, and the minimum background in each.
        observable_bins: The observable's bin of each row of `ScoredEvents`, if the score's bins are channels.

    Returns:
        The increasing cuts. Without an observable, there are none unless the classes' shapes differ significantly.
    """
    sorted_scores = np.sort(sample.rows.take(scores))
    cuts = _find_candidate_cuts(sorted_scores)
    if not len(cuts) or request.max_score_bins == 1:
        return cuts[:0]
    cell_count = len(cuts) + 1
    cells = np.searchsorted(cuts, scores, side="right")
    if observable_bins is not None:
        cells += cell_count * observable_bins
    row_cells = sample.rows.take(cells)
    total_count = cell_count * (int(row_cells.max()) // cell_count + 1)
    row_counts = np.bincount(row_cells, minlength=total_count)
    signal, background = (fill_histogram(rows, rows.take(cells), total_count) for rows in sample.classes)
    yields = np.zeros((total_count // cell_count, 5, cell_count))
    for index, start in enumerate(range(0, total_count, cell_count)):
        part = slice(start, start + cell_count)
        signal_count, background_count = (_count_effective_events(item, part) for item in (signal, background))
        yields[index] = (
            _smooth_cells(signal.sums[part], row_counts[part], signal_count),
            _smooth_cells(background.sums[part], row_counts[part], background_count),
            _smooth_cells(background.squares[part], row_counts[part], background_count),
            background.sums[part],
            background.squares[part],
        )
    if observable_bins is None and not _have_different_shapes(
        yields[0, 0], yields[0, 1], _count_effective_events(signal), _count_effective_events(background)
    ):
        return cuts[:0]
    values = _compute_interval_values(yields, request)
    starts = find_best_partition(values, request.max_score_bins, _MIN_RELATIVE_GAIN if observable_bins is None else 0)
    best_cuts = cuts[np.array(starts, np.intp) - 1]
    below = sorted_scores[np.searchsorted(sorted_scores, best_cuts) - 1]
    return np.array([find_shortest_decimal(*pair) for pair in zip(below.tolist(), best_cuts.tolist(), strict=True)])
