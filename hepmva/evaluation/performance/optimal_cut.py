"""The cut that maximises a figure of merit, and a cross-fitted estimate of that maximum without selection bias."""

import math
from dataclasses import dataclass, replace

import numpy as np

from hepmva.evaluation.performance.roc import RocCurve
from hepmva.evaluation.performance.significance import CutSelection, FigureOfMerit
from hepmva.evaluation.statistics.weighted_sample import Measurement
from hepmva.evaluation.statistics.weights import is_at_least
from hepmva.utils.arrays import Floats

_CANDIDATE_COUNT = 500
_GAIN_SIGMAS = 2.5
_MIN_ERROR_PER_BIAS = 0.9


@dataclass(frozen=True, eq=False)
class Optimum:
    """The optimal cut, and the selections from which its yields and its figure of merit are quoted."""

    cut: float
    gains: bool
    """Whether a cut significantly improves the figure of merit."""
    at_cut: CutSelection
    cross_fitted: CutSelection
    """The rows that pass the cut that was optimised on the other half of the events."""

    def measure(self, figure_of_merit: FigureOfMerit) -> Measurement:
        """Return the cross-fitted value of `figure_of_merit`, with an uncertainty that also covers the choice of cut.

        The biased value at `cut` exceeds the cross-fitted one by more when that choice is less stable. The
        uncertainty is therefore at least a fixed fraction of this difference, tuned on toys for 68% coverage.
        """
        measurement = self.cross_fitted.measure(figure_of_merit).to_float32()
        min_error = _MIN_ERROR_PER_BIAS * (float(figure_of_merit(*self.at_cut.yields)) - measurement.value)
        error = self.cross_fitted.weighted_sample.compute_error(measurement.gradient)
        return replace(measurement, extra_variance=max(min_error**2 - error**2, 0.0))


def _choose_candidates(curve: RocCurve) -> Floats:
    """Return increasing cuts: uniform in signal efficiency, and a few percent apart in the background tail."""
    background = curve.background.scores
    from_top = np.geomspace(1, len(background), _CANDIDATE_COUNT).round().astype(np.intp)
    just_above_background = curve.signal.find_next_score(background[-from_top])
    # Where the classes do not overlap, only a cut at a background score keeps any background.
    cuts = np.concatenate(
        [
            curve.signal.find_cuts_reaching(np.linspace(0, 1, _CANDIDATE_COUNT + 1)[1:]),
            just_above_background,
            background[-from_top],
        ]
    )
    return np.unique(cuts[np.isfinite(cuts)])


def _find_best_cut(curve: RocCurve, figure_of_merit: FigureOfMerit, min_background_events: float) -> float | None:
    """Return the best cut that retains `min_background_events` effective background events, or None."""
    cuts = _choose_candidates(curve)
    signal, background = curve.fill_histograms(cuts, cumulative=True)
    allowed = is_at_least(background.effective_events[1:], min_background_events) & (signal.sums[1:] > 0)
    if not allowed.any():
        return None
    s, b = signal.sums[1:][allowed], background.sums[1:][allowed]
    return float(cuts[allowed][np.argmax(figure_of_merit(s, signal.total - s, b, background.total - b))])


def _is_gain(cross_fitted: CutSelection, uncut: CutSelection, figure_of_merit: FigureOfMerit) -> bool:
    """Return whether the cut significantly improves the figure of merit, whose logarithm is closer to Gaussian."""
    if cross_fitted.signal <= 0:
        return False
    gain = cross_fitted.weighted_sample.estimate(
        _take_logarithm(cross_fitted.measure(figure_of_merit)) - _take_logarithm(uncut.measure(figure_of_merit))
    )
    return gain.value > _GAIN_SIGMAS * gain.error + 1e-9


def _take_logarithm(measurement: Measurement) -> Measurement:
    return Measurement(math.log(measurement.value), measurement.gradient / measurement.value).to_float32()


def find_optimum(
    curve: RocCurve, scores: Floats, figure_of_merit: FigureOfMerit, min_background_events: float
) -> Optimum | None:
    """Find the optimal cut, and cross-fit: apply the optimum of each half of the events to the other half.

    Args:
        curve: The ROC curve of the test sample.
        scores: One score for each row of `ScoredEvents`.
        figure_of_merit: The figure of merit.
        min_background_events: The minimum number of effective background events that must pass.

    Returns:
        The optimum, or None if there are too few background events.
    """
    weighted_sample = curve.weighted_sample
    cut = _find_best_cut(curve, figure_of_merit, min_background_events)
    if cut is None:
        return None
    passes = []
    for first in (True, False):
        half = weighted_sample.select_half(first)
        half_cut = (
            _find_best_cut(RocCurve.from_scores(half, scores), figure_of_merit, min_background_events / 2)
            if half.has_positive_totals
            else None
        )
        if half_cut is None:
            return None
        passes.append(curve.apply_cut(half_cut))
    cross_fitted = CutSelection(
        weighted_sample, np.where(weighted_sample.is_in_first_half(weighted_sample.rows), passes[1], passes[0])
    )
    if cross_fitted.background <= 0:
        return None
    uncut = CutSelection(weighted_sample, np.ones(len(weighted_sample.rows), bool))
    if _is_gain(cross_fitted, uncut, figure_of_merit):
        return Optimum(cut, True, CutSelection(weighted_sample, curve.apply_cut(cut)), cross_fitted)
    return Optimum(curve.min_score, False, uncut, uncut)
