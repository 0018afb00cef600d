"""Shortened cuts, cut strings, learning curves, retraining importance and pretrained methods."""

from dataclasses import replace

import numpy as np
import pytest

from hepmva.evaluation.performance.roc import find_shortest_decimal
from hepmva.evaluation.performance.working_points import find_working_points
from hepmva.evaluation.requests import WorkingPointRequest
from hepmva.predictors.diagnostics import CutString, Diagnostics
from tests.evaluation.runs import get_subjects, make_gaussian_events, make_two_class_events
from tests.evaluation.tasks import evaluate_toy_run, make_multiclass_run, make_regression_run

RUNS = {
    "binary": lambda: (make_gaussian_events(), {}),
    "classes": make_multiclass_run,
    "regression": make_regression_run,
}


@pytest.mark.parametrize("stretch", [lambda s: s, lambda s: 1 - s**-1 * 1e-13, lambda s: 1e-30 * s, lambda s: -900 / s])
def test_a_short_cut_selects_the_same_test_events(stretch):
    events = make_gaussian_events(600)
    scores = stretch(events.scores["ideal"])
    method = evaluate_toy_run(replace(events, scores={"one": scores}), {}).methods["one"]
    pairs = [(point.cut, point.short_cut) for point in method.working_points if point.status == "ok"]
    test_scores = scores[events.is_test]
    for cut, short in [*pairs, *zip(method.roc.cut, method.roc.short_cut, strict=True)]:
        assert np.array_equal(test_scores >= cut, test_scores >= float(repr(short)))


def test_shortest_decimal_has_minimal_digit_count():
    for low, high in np.sort(np.random.default_rng(0).integers(1000, 10000, (300, 2))) + np.array([0, 1]):
        min_digits = min(len(str(number).rstrip("0")) for number in range(low + 1, high + 1))
        actual = round(1e4 * find_shortest_decimal(int(low) / 1e4, int(high) / 1e4))
        assert (low < actual <= high, len(str(actual).rstrip("0"))) == (True, min_digits)


def test_cut_string_is_reported_only_if_equivalent_to_cut():
    events = make_two_class_events(np.repeat([0.1, 0.5, 0.9], [10, 30, 60]), np.repeat([0.1, 0.5, 0.9], [70, 20, 10]))
    strings = (CutString(score_cut=0.5, text="a > 1"), CutString(score_cut=0.9, text="a > 1 && b < 2"))
    targets = [{"signal_efficiency": fraction} for fraction in (0.5, 0.8, 1)]
    points = find_working_points(events, "score", [WorkingPointRequest(**target) for target in targets], strings)
    assert [point.cut_string for point in points] == ["a > 1 && b < 2", "a > 1", None]
    results = evaluate_toy_run(
        events, {}, *targets, changes={"score": {"diagnostics": Diagnostics(cut_strings=strings)}}
    )
    assert list(results.methods["score"].working_points) == points


@pytest.mark.parametrize("task", RUNS)
def test_learning_curve_and_retraining_are_paired_with_final_model(task):
    events, _ = RUNS[task]()
    partial, ideal = events.scores["partial"], events.scores["ideal"]
    studies = {"learning_curve": ((900, ideal), (100, partial)), "without": {"useless": ideal, "needed": partial}}
    methods = evaluate_toy_run(events, {}, changes={"ideal": studies}).methods
    expected = methods["partial"].ranking_difference
    small, large = methods["ideal"].learning_curve
    assert (small.train_rows, small.figure.value) == (100, pytest.approx(methods["partial"].figure.value))
    assert (small.difference.value, small.difference.error) == pytest.approx((expected.value, expected.error))
    assert (large.train_rows, large.difference.value, large.difference.error) == (900, 0, 0)
    needed, useless = methods["ideal"].without
    assert (needed.name, useless.name, useless.value) == ("needed", "useless", 0)
    assert (needed.value, needed.error) == pytest.approx((abs(expected.value), expected.error))


@pytest.mark.parametrize("task", RUNS)
def test_a_pretrained_method_is_not_tested_for_overtraining(task):
    events, _ = RUNS[task]()
    changes = {"ideal": {"pretrained": True, "train_scores": np.empty(0)}}
    results = evaluate_toy_run(events, {}, changes=changes)
    method = results.methods["ideal"]
    assert (method.overtraining.verdict, method.importance) == ("not tested", ())
    assert getattr(method, "rmse_train" if task == "regression" else "auc_train") is None
    assert get_subjects(results, "trained elsewhere") == [("ideal",)]
    assert results.methods["partial"].overtraining.verdict != "not tested"


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (-30, -20), (100, 400)])
def test_a_pretrained_score_may_have_any_range(low, high):
    events = make_gaussian_events()
    scores = {"own": events.scores["ideal"], "tmva": low + (high - low) * events.scores["ideal"]}
    native, tmva = evaluate_toy_run(
        replace(events, scores=scores), {}, changes={"tmva": {"pretrained": True}}
    ).methods.values()
    assert (tmva.auc, tmva.calibration) == (pytest.approx(native.auc), None)
    assert tmva.score_bins.samples == native.score_bins.samples
    edges = tmva.score_bins.edges
    assert low <= edges[0] <= scores["tmva"][events.is_test].min() < scores["tmva"][events.is_test].max() < edges[-1]
    assert edges[-1] <= high + 1e-3
