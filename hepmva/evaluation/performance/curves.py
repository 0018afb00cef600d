"""The curves of one score: the ROC curve, the cut scan and the calibration curve."""

from collections.abc import Sequence

import numpy as np

from hepmva.evaluation.performance.roc import RocCurve
from hepmva.evaluation.performance.significance import compute_asimov_significance, compute_derivatives
from hepmva.evaluation.records import Calibration, CutScan, Roc
from hepmva.evaluation.requests import MIN_BACKGROUND_EVENTS
from hepmva.evaluation.statistics.binning import make_uniform_edges
from hepmva.evaluation.statistics.class_covariance import compute_class_covariance
from hepmva.evaluation.statistics.weighted_histogram import (
    WeightedHistogram,
    divide_or_zero,
    round_finite_values,
    round_values,
)
from hepmva.evaluation.statistics.weights import is_at_least
from hepmva.utils.arrays import Floats

_SCORE_BINS = 40
_CALIBRATION_BINS = 15
_TAIL_POINTS = 80


def _choose_cuts(curve: RocCurve, required_cuts: Sequence[float]) -> Floats:
    """Return increasing cuts: at round efficiencies of each class, in the background tail and across the range."""
    percents = np.arange(1, 101) / 100
    background = curve.background.scores
    tail = background[-np.geomspace(1, len(background), _TAIL_POINTS).round().astype(np.intp)]
    round_fractions = np.outer(10.0 ** -np.arange(2, 8), [1, 2, 5]).ravel()
    cuts = np.concatenate(
        [
            curve.signal.find_cuts_reaching(np.append(percents, [0.001, 0.003, 0.995, 0.999])),
            curve.find_background_cuts(np.append(percents[1::2], round_fractions)),
            tail,
            np.linspace(curve.min_score, curve.max_score, _SCORE_BINS + 1),
            np.clip(required_cuts, curve.min_score, curve.max_score),
        ]
    )
    return np.unique(cuts[np.isfinite(cuts)])


def compute_roc_and_scan(curve: RocCurve, required_cuts: Sequence[float], systematic: float) -> tuple[Roc, CutScan]:
    """Tabulate the ROC curve and the cut scan at a few hundred cuts.

    Args:
        curve: The ROC curve of the test sample.
        required_cuts: Cuts that must be among the points, such as those of the working points.
        systematic: The relative systematic uncertainty of the background yield.

    Returns:
        The ROC record and the cut scan.
    """
    cuts = _choose_cuts(curve, required_cuts)
    # Every row passes the first cut, so it corresponds to the cumulative bin below the second cut.
    signal, background = curve.fill_histograms(cuts[1:], cumulative=True)
    roc = Roc(
        cut=tuple(cuts[::-1].tolist()),
        short_cut=curve.shorten_cuts(cuts[::-1]),
        signal_efficiency=round_values(signal.fractions[::-1]),
        signal_efficiency_error=round_values(signal.efficiency_errors[::-1]),
        background_efficiency=round_values(background.fractions[::-1]),
        background_efficiency_error=round_values(background.efficiency_errors[::-1]),
        signal_yield_error=round_values(signal.errors[::-1]),
        background_yield_error=round_values(background.errors[::-1]),
        background_effective_events=round_values(background.effective_events[::-1]),
    )
    return roc, _compute_scan(roc, signal, background, _compute_yield_covariances(curve, cuts), systematic)


def _compute_yield_covariances(curve: RocCurve, cuts: Floats) -> Floats:
    """Return the covariance of the signal and background yields that pass each of `cuts`."""
    if not curve.weighted_sample.has_shared_events:
        return np.zeros(len(cuts))
    signal_bins, background_bins = (rows.assign_bins(cuts[1:]) for rows in (curve.signal, curve.background))
    covariance = compute_class_covariance(curve.weighted_sample, signal_bins, background_bins, len(cuts))
    return covariance[::-1, ::-1].cumsum(axis=0).cumsum(axis=1).diagonal()[::-1]


def _compute_scan(
    roc: Roc, signal: WeightedHistogram, background: WeightedHistogram, covariances: Floats, systematic: float
) -> CutScan:
    has_enough = is_at_least(background.effective_events, MIN_BACKGROUND_EVENTS) & (signal.sums >= 0)
    yields = [np.where(has_enough, histogram.sums, np.nan) for histogram in (signal, background)]
    fields: dict[str, object] = {}
    for name, function in (
        ("purity", lambda s, b: s / (s + b)),
        ("significance", lambda s, b: compute_asimov_significance(s, b, systematic)),
    ):
        by_signal, by_background = compute_derivatives(function, yields)
        variance = (by_signal * signal.errors) ** 2 + (by_background * background.errors) ** 2
        error = np.sqrt(np.maximum(variance + 2 * by_signal * by_background * covariances, 0))
        fields |= {name: round_finite_values(function(*yields)), f"{name}_error": round_finite_values(error)}
    roc_fields = {name: values[::-1] for name, values in roc if name in CutScan.model_fields}
    return CutScan.model_validate(roc_fields | fields | {"background_systematic": systematic})


def make_score_edges(curves: Sequence[RocCurve], bin_count: int = _SCORE_BINS) -> Floats:
    """Return the edges of `bin_count` equal bins that cover the scores of all `curves`."""
    return make_uniform_edges(
        min(curve.min_score for curve in curves), max(curve.max_score for curve in curves), bin_count
    )


def compute_calibration(curve: RocCurve, scores: Floats) -> Calibration:
    """Return the calibration curve of the `scores` that `curve` was built from, without sparsely populated bins."""
    cuts = make_uniform_edges(curve.min_score, curve.max_score, _CALIBRATION_BINS)[1:-1]
    signal, background = curve.fill_histograms(cuts)
    score_sums = sum(
        np.bincount(efficiency.assign_bins(cuts), rows.weight * rows.take(scores), len(cuts) + 1) / rows.total
        for rows, efficiency in zip(curve.weighted_sample.classes, (curve.signal, curve.background), strict=True)
    )
    fraction_sum = signal.fractions + background.fractions
    squares = signal.squares / signal.total**2 + background.squares / background.total**2
    event_counts = divide_or_zero(np.maximum(fraction_sum, 0) ** 2, squares)
    variance = background.fractions**2 * signal.fraction_variances + signal.fractions**2 * background.fraction_variances
    one_class = (signal.squares == 0) | (background.squares == 0)
    error = np.where(one_class, 1 / (event_counts + 1), divide_or_zero(np.sqrt(variance), fraction_sum**2))
    has_enough = is_at_least(event_counts, MIN_BACKGROUND_EVENTS)
    return Calibration(
        mean_score=round_values(divide_or_zero(np.asarray(score_sums), fraction_sum)[has_enough]),
        signal_share=round_values(divide_or_zero(signal.fractions, fraction_sum)[has_enough]),
        signal_share_error=round_values(error[has_enough]),
    )
