"""Distributions and correlations of the inputs and spectators."""

from collections.abc import Mapping, Sequence

import numpy as np

from hepmva.evaluation.records import Binning, ClassCorrelations, Distribution, HistogramRecord
from hepmva.evaluation.statistics.binning import assign_bins, choose_binning, get_inner_edges
from hepmva.evaluation.statistics.weighted_histogram import fill_histogram, round_finite_values
from hepmva.evaluation.statistics.weighted_sample import ClassRows, WeightedSample
from hepmva.evaluation.statistics.weights import sum_products
from hepmva.runtime.threads import split_into_blocks
from hepmva.utils.arrays import Array, Floats

_CORRELATION_ROWS = 100_000


def compute_distribution(column: Array, test: WeightedSample, subsample: WeightedSample) -> Distribution:
    """Compute the shape and the missing fraction of a column in each class.

    Args:
        column: One value for each row of `ScoredEvents`.
        test: The simulated test sample.
        subsample: A subsample of the test rows, from which bin edges are chosen.

    Returns:
        The distribution, in bins chosen for the column.
    """
    binning = choose_binning(column, test, subsample)
    shapes, missing = {}, {}
    for name, rows in test.by_name.items():
        values = rows.take(column)
        missing[name] = sum_products(rows.weight, ~np.isfinite(values)) / rows.total
        shapes[name] = compute_shape(rows, values, binning) if binning else None
    return Distribution(binning=binning, shapes=shapes, missing=missing)


def compute_shape(rows: ClassRows, values: Array, binning: Binning) -> HistogramRecord | None:
    """Histogram values and normalise the histogram to a sum of 1.

    Args:
        rows: The rows of one class.
        values: One value for each of `rows`.
        binning: The bins.

    Returns:
        The shape, or None if the total weight of the non-missing values is not positive.
    """
    histogram = fill_histogram(rows, assign_bins(values, get_inner_edges(binning)), len(binning.edges) - 1)
    return histogram.normalise() if histogram.total > 0 else None


def _compute_correlation_matrix(rows: ClassRows, columns: Sequence[Array]) -> Floats:
    """Return the pairwise correlations, with NaN where a variable has no positive variance in the common rows."""
    indices = rows.indices
    weight = rows.weight / rows.total
    # Subtracting a value that occurs avoids cancellation in the sums, and gives a constant exactly zero variance.
    origins = [_find_median_value(column[indices]) for column in columns]
    total, first, second, product = np.zeros((4, len(columns), len(columns)))
    for block in split_into_blocks(len(indices), 8192):
        x = np.array([column[indices[block]] for column in columns], np.float64) - np.array(origins)[:, None]
        is_finite = np.isfinite(x)
        x[~is_finite] = 0
        weighted = (is_finite * weight[block]).T
        total += is_finite @ weighted
        first += x @ weighted
        second += x**2 @ weighted
        product += (x * weight[block]) @ x.T
    total[total <= 0] = np.nan
    mean = first / total
    variance = second / total - mean**2
    variance[~(variance > 1e-12 * np.abs(second / total))] = np.nan
    return np.asarray(np.clip((product / total - mean * mean.T) / np.sqrt(variance * variance.T), -1, 1))


def _find_median_value(values: Array) -> float:
    finite = values[np.isfinite(values)]
    return float(np.partition(finite, len(finite) // 2)[len(finite) // 2]) if len(finite) else 0.0


def compute_correlations(variables: Mapping[str, Array], test: WeightedSample) -> ClassCorrelations:
    """Return the weighted correlation matrix of `variables` in each class of `test`."""
    classes = test.draw_subsample(_CORRELATION_ROWS).by_name
    columns = list(variables.values())
    return ClassCorrelations(
        variables=tuple(variables),
        matrices={
            name: tuple(map(round_finite_values, _compute_correlation_matrix(rows, columns))) if columns else ()
            for name, rows in classes.items()
        },
        errors={name: rows.effective_events**-0.5 for name, rows in classes.items()},
    )
