"""The closure of a reweighting: distributions, a classifier two-sample test, and the findings that follow."""

from collections.abc import Iterator, Mapping

import numpy as np

from hepmva.evaluation.performance.roc import RocCurve
from hepmva.evaluation.records import Closure, Estimate, Finding, Reweighting
from hepmva.evaluation.statistics.binning import assign_bins, choose_binning, get_inner_edges
from hepmva.evaluation.statistics.weighted_histogram import fill_histogram
from hepmva.evaluation.statistics.weighted_sample import ClassRows, ProcessRows, WeightedSample
from hepmva.evaluation.statistics.weights import index_events
from hepmva.utils.arrays import Array, Floats, Ints, Keys

_BINNING_ROWS = 20_000
_MAX_AUC, _MIN_SIGNIFICANCE = 0.52, 3.0
_MIN_EFFECTIVE_FRACTION = 0.1
_MAX_TRUNCATED_FRACTION = 0.02


def pair_samples(target_rows: Ints, original_rows: Ints, weight: Floats, event: Keys) -> WeightedSample:
    """Build a binary sample with the target as the signal and the original as the background.

    Args:
        target_rows: The row indices of the target.
        original_rows: The row indices of the original.
        weight: The weights of all rows.
        event: The event keys of all rows.

    Returns:
        The sample, whose yields are treated as exact.
    """
    classes = (
        ClassRows((ProcessRows(name, rows, weight[rows], index_events(event[rows]), 0.0, 0.0),))
        for name, rows in (("target", target_rows), ("original", original_rows))
    )
    return WeightedSample(tuple(classes), event)


def measure_auc(pair: WeightedSample, scores: Floats) -> Estimate:
    """Return the AUC of `scores`, which has a value for every row, on a result of `pair_samples`."""
    return pair.estimate(RocCurve.from_scores(pair, scores).compute_auc())


def measure_closure(
    before: WeightedSample, after: WeightedSample, column: Array, label: str, is_matched: bool
) -> Closure | None:
    """Histogram one variable.

    Args:
        before: The result of `pair_samples` with the original weights.
        after: The same with the new weights.
        column: The variable's value in every row.
        label: The axis label.
        is_matched: Whether the reweighter uses the variable.

    Returns:
        The distributions, or None if a sample has no values.
    """
    if not (binning := choose_binning(column, before, before.draw_subsample(_BINNING_ROWS))):
        return None
    histograms = [
        fill_histogram(rows, assign_bins(rows.take(column), get_inner_edges(binning)), len(binning.edges) - 1)
        for rows in (before.signal, before.background, after.background)
    ]
    if not all(histogram.total > 0 for histogram in histograms):
        return None
    target, original, reweighted = histograms
    return Closure(
        label=label,
        is_matched=is_matched,
        binning=binning,
        target=target.normalise(),
        before=original.normalise(),
        after=reweighted.normalise(),
        distance_before=np.abs(np.cumsum(original.fractions - target.fractions)).max(),
        distance_after=np.abs(np.cumsum(reweighted.fractions - target.fractions)).max(),
    )


def _describe_problems(result: Reweighting) -> Iterator[str]:
    if (auc := result.auc_after) and auc.value > max(_MAX_AUC, 0.5 + _MIN_SIGNIFICANCE * auc.error):
        yield (
            f"a classifier still separates them (AUC {auc.value:.3f} ± {auc.error:.3f}). Weights cannot fill a "
            "region without events: give both samples the same cuts, or use fewer variables."
        )
    if result.truncated_fraction > _MAX_TRUNCATED_FRACTION:
        yield (
            f"{result.truncated_fraction:.0%} of the yield is in events whose factor was truncated at "
            f"{result.max_factor:.3g}. Cut away the region that the sample barely covers, or raise 'max_factor'."
        )
    if result.effective_events_after < _MIN_EFFECTIVE_FRACTION * result.effective_events_before:
        yield (
            f"its effective events fell from {result.effective_events_before:,.0f} to "
            f"{result.effective_events_after:,.0f}. Use fewer variables, or lower 'max_factor'."
        )


def check_reweighting(results: Mapping[str, Reweighting]) -> Iterator[Finding]:
    """Yield a warning for each reweighting in `results` that does not close, is truncated or loses most events."""
    for name, result in results.items():
        for problem in _describe_problems(result):
            message = f"After reweighting '{name}' to '{result.target}', {problem}"
            yield Finding(severity="warning", topic="reweighting", subjects=(name, result.target), message=message)
