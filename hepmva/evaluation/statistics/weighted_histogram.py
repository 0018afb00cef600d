"""Weighted histograms, differential or cumulative, with their uncertainties.

The variances are the formula of `weighted_sample` in closed form for all bins at once, with independent samples.
"""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from hepmva.evaluation.records import Estimate, HistogramRecord
from hepmva.evaluation.records.common import Numbers, OptionalNumbers
from hepmva.evaluation.statistics.weighted_sample import ClassRows, ProcessRows
from hepmva.evaluation.statistics.weights import is_at_least
from hepmva.utils.arrays import Array, Floats, Ints
from hepmva.utils.statistics import compute_effective_count


def round_values(values: Array) -> Numbers:
    """Round `values` to six significant digits, which keeps the curves and histograms of results.json small."""
    return tuple(float(f"{value:.6g}") for value in values.tolist())


def round_finite_values(values: Array) -> OptionalNumbers:
    """Round `values` to six significant digits, and replace non-finite ones with None."""
    finite = np.isfinite(values).tolist()
    return tuple(value if is_finite else None for value, is_finite in zip(round_values(values), finite, strict=True))


def divide_or_zero(numerator: Array, denominator: Array) -> Floats:
    """Return `numerator / denominator`, or 0 where the denominator is not positive."""
    ratio: Floats = np.divide(numerator, denominator, out=np.zeros(np.shape(numerator)), where=denominator > 0)
    return ratio


@dataclass(frozen=True, eq=False)
class WeightedHistogram:
    """Sums of signed weights in bins, with the covariances that normalising them requires."""

    sums: Floats
    squares: Floats
    """The sum over events of the squared weight of the event in each bin."""
    own_squares: Floats
    """`squares` without the contribution of the higher bins, if the histogram is cumulative."""
    variances: Floats
    covariances: Floats
    """The covariance of each bin with `total`."""
    total: float
    """The total weight of the rows that are in any bin."""
    total_variance: float
    total_squares: float

    def __add__(self, other: WeightedHistogram) -> WeightedHistogram:
        return WeightedHistogram(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    @property
    def errors(self) -> Floats:
        return np.sqrt(np.maximum(self.variances, 0))

    @property
    def effective_events(self) -> Floats:
        return compute_effective_count(np.maximum(self.sums, 0), self.squares)

    @property
    def fractions(self) -> Floats:
        return self.sums / self.total

    @property
    def fraction_variances(self) -> Floats:
        fractions = self.fractions
        variances = self.variances - 2 * fractions * self.covariances + fractions**2 * self.total_variance
        return np.maximum(variances, 0) / self.total**2

    @property
    def efficiency_errors(self) -> Floats:
        """The uncertainties of `fractions`. At 0 or 1, the width of the Wilson interval, 1 / (events + 1)."""
        at_limit = (self.squares == 0) | (np.abs(self.fractions - 1) < 1e-12)
        wilson_error = self.total_squares / (self.total**2 + self.total_squares)
        return np.where(at_limit, wilson_error, np.sqrt(self.fraction_variances))

    def get_yield(self, index: int) -> Estimate:
        """Return the sum of weights in bin `index`."""
        return Estimate(value=self.sums[index], error=self.errors[index])

    def get_efficiency(self, index: int) -> Estimate:
        """Return the fraction of the total weight in bin `index`."""
        return Estimate(value=self.fractions[index], error=self.efficiency_errors[index])

    def get_yields(self) -> HistogramRecord:
        """Return the sums of weights as a record."""
        return HistogramRecord(values=round_values(self.sums), errors=round_values(self.errors))

    def normalise(self) -> HistogramRecord:
        """Return the fractions of the total weight as a record."""
        return HistogramRecord(
            values=round_values(self.fractions), errors=round_values(np.sqrt(self.fraction_variances))
        )


def fill_histogram(rows: ClassRows, bins: Ints, bin_count: int, *, cumulative: bool = False) -> WeightedHistogram:
    """Fill a histogram with the rows of one class.

    Args:
        rows: The rows of one class.
        bins: The bin index of each row. Rows with index `bin_count` are excluded, also from the total.
        bin_count: The number of bins.
        cumulative: Whether each bin also includes all higher bins.

    Returns:
        The sum of the samples' histograms.
    """
    return sum_histograms(fill_sample_histograms(rows, bins, bin_count, cumulative=cumulative).values())


def fill_sample_histograms(
    rows: ClassRows, bins: Ints, bin_count: int, *, cumulative: bool = False
) -> dict[str, WeightedHistogram]:
    """Fill one histogram for each sample of a class.

    Args:
        rows: The rows of one class.
        bins: The bin index of each row. Rows with index `bin_count` are excluded, also from the total.
        bin_count: The number of bins.
        cumulative: Whether each bin also includes all higher bins.

    Returns:
        The histograms, by sample name.
    """
    return {
        sample.name: _fill_sample_histogram(sample, part, bin_count, cumulative) for sample, part in rows.split(bins)
    }


def sum_histograms(histograms: Iterable[WeightedHistogram]) -> WeightedHistogram:
    """Return the sum of `histograms`, which must be statistically independent."""
    return reduce(operator.add, histograms)


def _fill_sample_histogram(sample: ProcessRows, bins: Ints, bin_count: int, cumulative: bool) -> WeightedHistogram:
    bins = bins.astype(np.intp, copy=False)

    def append_total(per_bin: Array) -> Floats:
        per_bin = per_bin[:bin_count]
        return np.append(per_bin[::-1].cumsum()[::-1] if cumulative else per_bin, per_bin.sum())

    def sum_by_bin(values: Floats) -> Floats:
        return append_total(np.bincount(bins, values, bin_count))

    sums = sum_by_bin(sample.weight)
    own_squares: Array = np.bincount(bins, sample.weight * sample.event_weight, bin_count)
    squares = overlap = leverage = append_total(own_squares)
    if sample.event is not None:
        binned_weight = np.bincount(sample.event, sample.weight * (bins < bin_count))
        overlap = sum_by_bin(sample.weight * binned_weight[sample.event])
        own_squares, products = _sum_event_squares(sample.weight, sample.event, bins, bin_count)
        squares = append_total(own_squares + 2 * products if cumulative else own_squares)

    # Scaling the rows to the sample's yield correlates the bins.
    means = sums * sample.inverse_total
    linear, quadratic = _compute_scaling_terms(sample, leverage)
    variances = squares - 2 * means * linear + means**2 * quadratic
    covariances = overlap - means * linear[-1] - means[-1] * linear + means * means[-1] * quadratic
    return WeightedHistogram(
        sums=sums[:-1],
        squares=squares[:-1],
        own_squares=own_squares[:bin_count],
        variances=variances[:-1],
        covariances=covariances[:-1],
        total=float(sums[-1]),
        total_variance=float(covariances[-1]),
        total_squares=float(overlap[-1]),
    )


def _compute_scaling_terms(sample: ProcessRows, leverage: Array) -> tuple[Floats, float]:
    """Return the terms of variance = squares - 2 m linear + m^2 quadratic, for a sum whose mean per weight is m."""
    return (1 - sample.coverage) * leverage, (1 - 2 * sample.coverage) * sample.squares + sample.yield_variance


def compute_bin_errors(rows: ClassRows, bins: Ints, bin_count: int, gradient: Floats) -> Floats:
    """Propagate the statistical uncertainty to a metric that is computed separately in each bin.

    Args:
        rows: The rows of one class.
        bins: The bin index of each row.
        bin_count: The number of bins.
        gradient: For each row, the derivative of its bin's metric with respect to its weight.

    Returns:
        The uncertainty of each bin's metric.
    """
    variances = np.zeros(bin_count)
    for (sample, sample_bins), (_, sample_gradient) in zip(
        rows.split(bins.astype(np.intp)), rows.split(gradient), strict=True
    ):
        influence = sample.weight * sample_gradient
        if sample.event is None:
            squares: Array = np.bincount(sample_bins, influence**2, bin_count)
        else:
            squares, _ = _sum_event_squares(influence, sample.event, sample_bins, bin_count)
        means = np.bincount(sample_bins, influence, bin_count)[:bin_count] * sample.inverse_total
        linear, quadratic = _compute_scaling_terms(
            sample, np.bincount(sample_bins, influence * sample.event_weight, bin_count)
        )
        variances += squares[:bin_count] - 2 * means * linear[:bin_count] + means**2 * quadratic
    return np.sqrt(np.maximum(variances, 0))


def _sum_event_squares(weight: Floats, event: Ints, bins: Ints, bin_count: int) -> tuple[Array, Array]:
    """Return the sums over events of w^2 and of w * (weight in all higher bins), with w the event's weight in a bin."""
    cells, cell_of_row = np.unique(event * (bin_count + 1) + (bin_count - bins), return_inverse=True)
    cell_event, cell_bin = cells // (bin_count + 1), bin_count - cells % (bin_count + 1)
    cell_weight = np.bincount(cell_of_row, weight * (bins < bin_count))
    before = np.cumsum(cell_weight) - cell_weight
    higher = before - before[np.searchsorted(cell_event, cell_event)]
    return np.bincount(cell_bin, cell_weight**2, bin_count), np.bincount(cell_bin, cell_weight * higher, bin_count)


def merge_sparse_bins(sums: Floats, squares: Floats, min_events: float, min_sum: float = 0.0) -> list[int]:
    """Group adjacent bins so that each group has enough effective events and a large enough yield.

    Groups are formed from the last bin down. The remaining bins join the lowest group.

    Args:
        sums: The sum of weights in each bin.
        squares: The sum of squared weights in each bin.
        min_events: The minimum number of effective events.
        min_sum: The minimum sum of weights.

    Returns:
        The index of the first bin of each group.

    >>> sums = np.array([50, 5, -0.3, 0])
    >>> np.add.reduceat(sums, merge_sparse_bins(sums, np.array([5, 0.5, 0.09, 0]), 10)).tolist()
    [50.0, 4.7]
    """
    group_starts: list[int] = []
    total = total_squares = 0.0
    for index in reversed(range(len(sums))):
        total += sums[index]
        total_squares += squares[index]
        if has_enough_events(total, total_squares, min_events, min_sum):
            group_starts.append(index)
            total = total_squares = 0.0
    return [0, *reversed(group_starts[:-1])]


def has_enough_events(total: float, squares: float, min_events: float, min_sum: float = 0.0) -> bool:
    """Return whether a bin has a positive yield and meets both minima.

    Args:
        total: The bin's sum of weights.
        squares: The bin's sum of squared weights.
        min_events: The minimum number of effective events.
        min_sum: The minimum sum of weights.
    """
    return bool(total > 0 and is_at_least(total, min_sum) and is_at_least(total**2, min_events * squares))
