"""The comparison of data with simulation in the unblinded region."""

import math
from dataclasses import dataclass

import numpy as np

from hepmva.evaluation.inputs import ScoredEvents
from hepmva.evaluation.records import Binning, DataComparison, Estimate, HistogramRecord
from hepmva.evaluation.statistics.binning import assign_bins, choose_binning, get_inner_edges, make_uniform_edges
from hepmva.evaluation.statistics.weighted_histogram import (
    WeightedHistogram,
    fill_histogram,
    fill_sample_histograms,
    merge_sparse_bins,
    sum_histograms,
)
from hepmva.evaluation.statistics.weighted_sample import ClassRows, WeightedSample, get_sample_names, select_class_rows
from hepmva.utils.arrays import Array, Bools, Floats, Ints

_MIN_EVENTS_PER_BIN = 10
_BINNING_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class ControlRegion:
    """The data and the simulation in the unblinded region."""

    data: ClassRows
    simulation: WeightedSample
    visible: Bools
    """Whether each row of `ScoredEvents` is in the unblinded region."""
    visible_sample: WeightedSample
    """The unblinded rows of the data and of each simulated class, without empty classes."""
    subsample: WeightedSample

    def _assign_visible_bins(self, rows: ClassRows, column: Array, binning: Binning) -> Ints:
        bins = assign_bins(rows.take(column), get_inner_edges(binning))
        bins[~rows.take(self.visible).astype(bool)] = len(binning.edges) - 1
        return bins

    def compare_variable(self, column: Array, default: Binning | None) -> DataComparison | None:
        """Compare `column` in bins that cover all unblinded rows, or in `default` if none of them has a value."""
        binning = choose_binning(column, self.visible_sample, self.subsample) if self.visible_sample.classes else None
        binning = binning or default
        return self._compare_in_bins(column, binning) if binning else None

    def compare_scores(self, scores: Floats, simulated_edges: Floats) -> DataComparison:
        """Compare `scores` in as many bins as `simulated_edges` defines, over a range that also covers the data."""
        bounds = np.concatenate([simulated_edges, self.data.take(scores)])
        edges = make_uniform_edges(bounds.min(), bounds.max(), len(simulated_edges) - 1)
        return self._compare_in_bins(scores, Binning(edges=tuple(edges.tolist())))

    def _compare_in_bins(self, column: Array, binning: Binning) -> DataComparison:
        bin_count = len(binning.edges) - 1
        signal, background = (
            fill_sample_histograms(rows, self._assign_visible_bins(rows, column, binning), bin_count)
            for rows in self.simulation.classes
        )
        expected = sum_histograms(background.values())
        observed = (
            fill_histogram(self.data, self._assign_visible_bins(self.data, column, binning), bin_count)
            if self.data.samples
            else None
        )
        shape_test = _test_shape_agreement(observed, expected) if observed else None
        return DataComparison(
            binning=binning,
            data=observed.get_yields()
            if observed
            else HistogramRecord(values=(0.0,) * bin_count, errors=(0.0,) * bin_count),
            samples={name: histogram.get_yields() for name, histogram in (signal | background).items()},
            background=expected.get_yields(),
            ratio=_compute_ratio(observed, expected) if observed else None,
            chi2=shape_test[0] if shape_test else None,
            degrees_of_freedom=shape_test[1] if shape_test else 0,
            p_value=shape_test[2] if shape_test else None,
        )


def select_control_region(events: ScoredEvents, test: WeightedSample) -> ControlRegion | None:
    """Return the unblinded region of `events`, with `test` as its simulation, or None without data samples."""
    # sWeighted data is a single component, which the sum of the backgrounds does not predict.
    names = [name for name in get_sample_names(events, "data") if not events.samples[name].splot]
    if not names:
        return None
    classes = {"data": select_class_rows(events, names, events.visible, events.weight)} | {
        name: select_class_rows(events, get_sample_names(events, name), events.visible, events.eval_weight)
        for name in test.names
    }
    non_empty = {name: rows for name, rows in classes.items() if rows.samples}
    visible_sample = WeightedSample(tuple(non_empty.values()), events.event, tuple(non_empty))
    subsample = visible_sample.draw_subsample(_BINNING_ROWS) if non_empty else visible_sample
    return ControlRegion(classes["data"], test, events.visible, visible_sample, subsample)


def _compute_ratio(observed: WeightedHistogram, expected: WeightedHistogram) -> Estimate | None:
    if expected.total <= 0:
        return None
    ratio = observed.total / expected.total
    variance = max(observed.total_variance + ratio**2 * expected.total_variance, 0.0)
    return Estimate(value=ratio, error=math.sqrt(variance) / expected.total)


def _test_shape_agreement(observed: WeightedHistogram, expected: WeightedHistogram) -> tuple[float, int, float] | None:
    """Return the chi-square, degrees of freedom and p-value, with the background normalised to the data."""
    if min(observed.total, expected.total) <= 0:
        return None
    data_weight = observed.squares.sum() / observed.total
    scale = observed.total / expected.total
    group_starts = merge_sparse_bins(
        expected.sums, expected.squares, _MIN_EVENTS_PER_BIN, _MIN_EVENTS_PER_BIN * data_weight / scale
    )
    if len(group_starts) < 2:
        return None
    data, background, squares = (
        np.add.reduceat(values, group_starts) for values in (observed.sums, expected.sums, expected.squares)
    )
    # Both variances use each bin's pooled estimate, so a downward fluctuation gets no smaller error.
    simulated_weight = scale * squares / background
    pooled = (data * simulated_weight + scale * background * data_weight) / (data_weight + simulated_weight)
    pooled = np.where(pooled > 0, pooled, scale * background)
    chi2 = float(np.sum((data - scale * background) ** 2 / (pooled * (data_weight + simulated_weight))))
    from scipy.special import chdtrc  # Slow to import, and only runs with data need it.

    return chi2, len(group_starts) - 1, float(chdtrc(len(group_starts) - 1, chi2))
