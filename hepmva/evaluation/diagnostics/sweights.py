"""The sculpting test for a spectator from which the background's sWeights were computed.

sWeights cancel the signal only in a sum over the fitted variable m. A cut that enriches the signal therefore
changes the weighted shape of m even if it is independent of m in both species. Under that hypothesis the
probability to pass is linear in the signal's fraction at m, and so is the sWeight w of a two-species fit
(Pivk and Le Diberder, arXiv:physics/0402083). So the test uses the residuals of a regression of passing on
(1, w). It cannot see sculpting that has exactly the shape of the signal peak.
"""

import math

import numpy as np

from hepmva.evaluation.records import Estimate, HistogramRecord
from hepmva.evaluation.statistics.weighted_histogram import fill_histogram, round_values
from hepmva.evaluation.statistics.weighted_sample import ClassRows
from hepmva.utils.arrays import Array, Bools, Floats, Ints

_MIN_EXPLAINED_VARIANCE = 0.25
_MAX_SORTED_ROWS = 50_000
_TOY_COUNT = 5000


def has_sweights(rows: ClassRows, column: Array) -> bool:
    """Return whether any sample of `rows` has weights of both signs that are largely a function of `column`.

    The correlation between the weights of neighbours in `column` is the fraction of their variance that it
    explains.
    """
    for sample in rows.samples:
        if sample.weight.min() < 0 < sample.weight.max():
            valid_rows = np.flatnonzero(np.isfinite(column[sample.rows]))
            # In random order, so that rows with equal values are not neighbours by their entry numbers.
            subset = np.random.default_rng(0).permutation(valid_rows)[:_MAX_SORTED_ROWS]
            if len(subset) < 2:
                continue
            weight = sample.weight[subset[np.argsort(column[sample.rows[subset]], kind="stable")]]
            weight = weight - weight.mean()
            threshold = _MIN_EXPLAINED_VARIANCE + 2 / math.sqrt(len(weight))
            if np.sum(weight[1:] * weight[:-1]) > threshold * np.sum(weight**2):
                return True
    return False


def _sum_residuals(weight: Floats, event: Ints, bins: Ints, bin_count: int, passes: Bools) -> tuple[Floats, Floats]:
    """Return one sample's weighted residuals in each bin, and their covariance with events as independent units."""
    from scipy import sparse  # Slow to import, and only runs with sWeights need it.

    design = np.column_stack([np.ones(len(weight)), weight / np.abs(weight).max()])
    pseudoinverse = np.linalg.pinv(design)
    residuals = passes - design @ (pseudoinverse @ passes)
    by_bin = sparse.csr_array((weight, (np.arange(len(weight)), bins)), shape=(len(weight), bin_count))
    by_event = sparse.csr_array((residuals, (event, np.arange(len(weight)))))
    influence = by_event @ sparse.hstack([by_bin, design])
    # The regression absorbs the part of each bin's sum that is linear in the design.
    projection = np.hstack([np.eye(bin_count), -(by_bin.T @ pseudoinverse.T)])
    return by_bin.T @ residuals, projection @ (influence.T @ influence).toarray() @ projection.T


def _compute_p_value(distance: float, covariance: Floats) -> float:
    """Return the probability that any component of a centred Gaussian vector exceeds `distance` in magnitude."""
    if distance < 1e-9:
        return 1.0
    variances, vectors = np.linalg.eigh(covariance)
    root = vectors * np.sqrt(np.maximum(variances, 0)) @ vectors.T
    toys = np.random.default_rng(0).standard_normal((_TOY_COUNT, len(root))) @ root
    exceeding = np.count_nonzero(np.abs(toys).max(axis=1) >= distance)
    # The union bound continues below the smallest probability that the toys resolve.
    bound = sum(math.erfc(distance / math.sqrt(2 * value)) for value in np.diag(covariance) if value > 0)
    return float(min((exceeding + 1) / (_TOY_COUNT + 1), bound))


def measure_sculpting(
    rows: ClassRows, bins: Ints, bin_count: int, passes: Bools
) -> tuple[HistogramRecord, Estimate, float]:
    """Measure the change of a spectator's shape that the subtracted signal does not explain.

    Args:
        rows: The background rows.
        bins: Each row's bin of the spectator, or `bin_count` where it is missing.
        bin_count: The number of bins.
        passes: Whether each row passes the cut.

    Returns:
        The shape after the cut, the largest change of the cumulative shape, and its p-value.
    """
    change, covariance = np.zeros(bin_count), np.zeros((bin_count, bin_count))
    weight_scale = np.sum(rows.weight[passes & (bins < bin_count)])
    for (sample, sample_bins), (_, sample_passes) in zip(rows.split(bins), rows.split(passes), strict=True):
        if len(valid_rows := np.flatnonzero(sample_bins < bin_count)):
            event = valid_rows if sample.event is None else sample.event[valid_rows]
            sums, variance = _sum_residuals(
                sample.weight[valid_rows] / weight_scale,
                event,
                sample_bins[valid_rows],
                bin_count,
                sample_passes[valid_rows],
            )
            change, covariance = change + sums, covariance + variance
    before = fill_histogram(rows, bins, bin_count)
    errors = np.sqrt(before.fraction_variances + np.maximum(np.diag(covariance), 0))
    gaps, gap_covariance = np.abs(change.cumsum()), covariance.cumsum(axis=0).cumsum(axis=1)
    peak = int(np.argmax(gaps))
    return (
        HistogramRecord(values=round_values(before.fractions + change), errors=round_values(errors)),
        Estimate(value=gaps[peak], error=math.sqrt(max(gap_covariance[peak, peak], 0))),
        _compute_p_value(float(gaps[peak]), gap_covariance),
    )
