"""Working points: the cut that meets a request, with its efficiencies, yields and significance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepmva.evaluation.inputs import SampleClass, ScoredEvents
from hepmva.evaluation.performance import significance
from hepmva.evaluation.performance.optimal_cut import find_optimum
from hepmva.evaluation.performance.roc import RocCurve
from hepmva.evaluation.performance.significance import CutSelection
from hepmva.evaluation.records import SampleYield, Status, WorkingPoint
from hepmva.evaluation.records.common import flatten_estimate
from hepmva.evaluation.requests import MIN_BACKGROUND_EVENTS, FigureOfMeritName, WorkingPointRequest
from hepmva.evaluation.signal_region import restrict_events
from hepmva.evaluation.statistics.weighted_histogram import (
    WeightedHistogram,
    fill_histogram,
    fill_sample_histograms,
    sum_histograms,
)
from hepmva.evaluation.statistics.weighted_sample import ClassRows, Measurement, select_test_sample
from hepmva.evaluation.statistics.weights import is_at_least
from hepmva.predictors.diagnostics import CutString
from hepmva.utils.arrays import Bools, Floats
from hepmva.utils.errors import InputError, suggest_name

_DEFAULT_REQUESTS: tuple[dict[str, Any], ...] = (
    {"signal_efficiency": 0.8},
    {"background_rejection": 0.99},
    {"best": "asimov"},
)

_PASSED, _FAILED = 1, 0


@dataclass(frozen=True, eq=False)
class WorkingPointSolution:
    """A working point, with the measurement by which methods are compared there."""

    point: WorkingPoint
    ranking_metric: Measurement | None = None
    """The figure of merit, or the efficiency of the class that is not targeted. None without a cut, or a fixed one."""


class NoCutError(Exception):
    """No cut meets a request. `status` and `note` are the values for the `WorkingPoint` record."""

    def __init__(self, status: Status, note: str) -> None:
        self.status, self.note = status, note


def get_requests_or_defaults(requests: Sequence[WorkingPointRequest]) -> Sequence[WorkingPointRequest]:
    """Return `requests`, or the default working points if it is empty."""
    return requests or [WorkingPointRequest(**request) for request in _DEFAULT_REQUESTS]


def find_working_points(
    events: ScoredEvents,
    method_name: str,
    requests: Sequence[WorkingPointRequest],
    cut_strings: Sequence[CutString] = (),
) -> list[WorkingPoint]:
    """Find one method's working points, exactly as `evaluate_run` does.

    Args:
        events: The scored events of the run.
        method_name: The name of the method.
        requests: The requested working points. If empty, the default ones are used.
        cut_strings: The rectangular cuts in the method's saved diagnostics.

    Returns:
        One working point for each request.
    """
    if method_name not in events.scores:
        raise InputError(f"There is no method '{method_name}'. {suggest_name(method_name, events.scores)}")
    scores = events.scores[method_name]
    curve = RocCurve.from_scores(select_test_sample(restrict_events(events, method_name)), scores)
    return [
        solve_working_point(curve, scores, request, cut_strings).point for request in get_requests_or_defaults(requests)
    ]


def solve_working_point(
    curve: RocCurve, scores: Floats, request: WorkingPointRequest, cut_strings: Sequence[CutString] = ()
) -> WorkingPointSolution:
    """Find the cut for one request, and compute its efficiencies, yields and significance.

    Args:
        curve: The ROC curve of the test sample.
        scores: One score for each row of `ScoredEvents`.
        request: The requested working point.
        cut_strings: The method's rectangular cuts, if it has any.

    Returns:
        The solution. If no cut meets the request, the `status` of its point gives the reason.
    """
    request_fields: dict[str, Any] = {
        "kind": request.kind,
        "target": request.target,
        "label": request.label,
        "background_systematic": request.background_systematic,
        "significance_formula": _get_significance_formula(request),
    }
    try:
        fields, measurement = _solve_optimum(curve, scores, request) if request.best else _solve_target(curve, request)
    except NoCutError as error:
        return WorkingPointSolution(WorkingPoint(**request_fields, status=error.status, note=error.note))
    signal, background = (np.array(rows.total) for rows in curve.weighted_sample.classes)
    zero = np.array(0.0)
    fields["significance_without_cut"] = float(_make_significance(request)(signal, zero, background, zero))
    fields["short_cut"] = curve.shorten_cuts([fields["cut"]])[0] if request.cut is None else request.cut
    fields["cut_string"] = _find_cut_string(curve, fields["cut"], cut_strings)
    return WorkingPointSolution(WorkingPoint(**request_fields, status="ok", **fields), measurement)


def _find_cut_string(curve: RocCurve, cut: float, cut_strings: Sequence[CutString]) -> str | None:
    """Return the loosest rectangular cuts that select the same test rows as `cut`, or None if there are none."""
    [(_, lowest_passing)] = curve.find_neighbours([cut])
    return next((string.text for string in cut_strings if cut <= string.score_cut <= lowest_passing), None)


def _get_significance_formula(request: WorkingPointRequest) -> FigureOfMeritName:
    return request.best if request.best in ("s_over_sqrt_b", "s_over_sqrt_s_plus_b") else "asimov"


def _make_significance(request: WorkingPointRequest) -> significance.FigureOfMerit:
    return significance.make_figure_of_merit(_get_significance_formula(request), request.background_systematic)


def _solve_target(curve: RocCurve, request: WorkingPointRequest) -> tuple[dict[str, Any], Measurement | None]:
    weighted_sample = curve.weighted_sample
    # Scores have different scales, so a fixed cut gives no measurement that compares methods.
    cut, measurement = find_target_cut(curve, request) if request.cut is None else (request.cut, None)
    selection = CutSelection(weighted_sample, curve.apply_cut(cut))
    fields = _build_yield_fields(selection)
    fields |= {"cut": cut, "at_target": measurement and weighted_sample.estimate(measurement)}
    event_count = fields["background_effective_events"]
    if is_at_least(event_count, request.required_background_events):
        fields |= flatten_estimate(
            "significance", weighted_sample.estimate(selection.measure(_make_significance(request)))
        )
    if not is_at_least(event_count, MIN_BACKGROUND_EVENTS):
        fields["note"] = (
            f"Only {event_count:.2g} effective background test events pass, so the background yield has a large "
            "statistical uncertainty."
        )
    return fields, measurement


def _solve_optimum(curve: RocCurve, scores: Floats, request: WorkingPointRequest) -> tuple[dict[str, Any], Measurement]:
    weighted_sample = curve.weighted_sample
    figure_of_merit = significance.make_figure_of_merit(
        request.best or "asimov", request.background_systematic, request.sigma
    )
    optimum = find_optimum(curve, scores, figure_of_merit, request.required_background_events)
    if optimum is None:
        raise NoCutError(
            "too few background events",
            f"The optimal cut must retain {request.required_background_events:g} effective background test events, and "
            "half as many in each half of the test set. The test set has "
            f"{weighted_sample.background.effective_events:.3g} in total.",
        )
    fields = _build_yield_fields(optimum.at_cut)
    fields |= flatten_estimate("significance", weighted_sample.estimate(optimum.measure(_make_significance(request))))
    measurement = optimum.measure(figure_of_merit)
    fields |= {"cut": optimum.cut, "gains": optimum.gains, "figure_of_merit": weighted_sample.estimate(measurement)}
    if not optimum.gains:
        fields["note"] = (
            "No cut significantly improves the figure of merit, so the reported cut accepts every test event."
        )
    return fields, measurement


def find_target_cut(curve: RocCurve, request: WorkingPointRequest) -> tuple[float, Measurement]:
    """Return the cut on `curve` for the target efficiency of `request`, and the other class's efficiency there.

    The cut fluctuates with the targeted class, which moves the other efficiency along the ROC curve. The curve's
    slope is estimated over 3 standard deviations on each side. At an efficiency of 0 or 1, the uncertainty is that
    of the Wilson interval. Raises `NoCutError` if no cut meets a background target.
    """
    target = request.target_efficiency
    if request.signal_efficiency is not None:
        find_cuts, other, other_rows = (
            curve.signal.find_cuts_reaching,
            curve.background,
            curve.weighted_sample.background,
        )
        targeted_efficiency, other_efficiency = (
            significance.compute_signal_efficiency,
            significance.compute_background_efficiency,
        )
    else:
        _check_background_target(curve, target, request.required_background_events)
        find_cuts, other, other_rows = curve.find_background_cuts, curve.signal, curve.weighted_sample.signal
        targeted_efficiency, other_efficiency = (
            significance.compute_background_efficiency,
            significance.compute_signal_efficiency,
        )
    cut = float(find_cuts(target))
    selection = CutSelection(curve.weighted_sample, curve.apply_cut(cut))
    targeted = selection.measure(targeted_efficiency).to_float32()
    half_width = min(3 * curve.weighted_sample.compute_error(targeted.gradient), 0.7 * target, 0.7 * (1 - target))
    low, high = other.evaluate(find_cuts([target - half_width, target + half_width]))
    slope = float(high - low) / (2 * half_width) if half_width > 0 else 0.0
    measurement = selection.measure(other_efficiency).to_float32()
    at_limit = measurement.value in (0, 1)
    wilson_variance = (other_rows.effective_events + 1) ** -2 if at_limit else 0.0
    return cut, Measurement(measurement.value, measurement.gradient - slope * targeted.gradient, wilson_variance)


def _check_background_target(curve: RocCurve, target: float, min_events: float) -> None:
    cut = float(curve.find_background_cuts(target))
    rows = curve.weighted_sample.background
    passing = fill_histogram(rows, curve.background.assign_bins([cut]), 2).effective_events[_PASSED]
    # With tied scores far fewer events may pass than the target allows, but the target is then met no less reliably.
    if not is_at_least(max(passing, target * rows.effective_events), min_events):
        raise NoCutError(
            "too few background events",
            f"This cut would retain fewer than {min_events:g} of the {rows.effective_events:.4g} effective "
            "background test events. Request a lower background rejection, or add background events.",
        )
    if math.isinf(cut):
        fraction = float(curve.background.evaluate(curve.max_score))
        raise NoCutError("unreachable", f"{100 * fraction:.3g}% of the background is tied at the maximum score.")


def _compute_sample_yields(
    rows: ClassRows, passes: Bools, sample_class: SampleClass
) -> tuple[WeightedHistogram, dict[str, SampleYield]]:
    histograms = fill_sample_histograms(rows, passes.astype(np.uint8), 2)
    return sum_histograms(histograms.values()), {
        sample.name: SampleYield(
            sample_class=sample_class,
            passing=histograms[sample.name].get_yield(_PASSED),
            efficiency=histograms[sample.name].get_efficiency(_PASSED) if sample.inverse_total else None,
            rows=int(passed.sum()),
        )
        for sample, passed in rows.split(passes)
    }


def _build_yield_fields(selection: CutSelection) -> dict[str, Any]:
    weighted_sample = selection.weighted_sample
    signal, signal_samples = _compute_sample_yields(weighted_sample.signal, selection.passes[0], "signal")
    background, background_samples = _compute_sample_yields(
        weighted_sample.background, selection.passes[1], "background"
    )
    fields: dict[str, Any] = {
        "background_effective_events": background.effective_events[_PASSED],
        "samples": signal_samples | background_samples,
        "confusion": {
            "true_positive": signal.get_yield(_PASSED),
            "false_negative": signal.get_yield(_FAILED),
            "false_positive": background.get_yield(_PASSED),
            "true_negative": background.get_yield(_FAILED),
        },
    }
    for name, histogram in (("signal", signal), ("background", background)):
        fields |= flatten_estimate(f"{name}_efficiency", histogram.get_efficiency(_PASSED))
        fields |= flatten_estimate(f"{name}_yield", histogram.get_yield(_PASSED))
    if background.squares[_PASSED] == 0:
        fields["background_yield_error"] = fields["background_efficiency_error"] * background.total
    fields["accuracy"] = weighted_sample.estimate(selection.measure(significance.compute_accuracy))
    if signal.sums[_PASSED] > 0 and background.sums[_PASSED] >= 0:
        fields["precision"] = weighted_sample.estimate(selection.measure(significance.compute_precision))
        fields["f1"] = weighted_sample.estimate(selection.measure(significance.compute_f1))
    return fields
