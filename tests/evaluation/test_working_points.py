import subprocess
import sys

import numpy as np
import pytest
from pydantic import ValidationError

from hepmva.evaluation.performance.working_points import find_working_points
from hepmva.evaluation.requests import WorkingPointRequest
from hepmva.utils.errors import InputError
from tests.evaluation.runs import make_gaussian_events, make_two_class_events


def find_point(events, method="score", **request):
    return find_working_points(events, method, [WorkingPointRequest(**request)])[0]


def get_numeric_fields(result):
    return [value for name, value in result if name.startswith(("cut", "signal_", "background_e", "background_y"))]


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("S/sqrt(B)", "s_over_sqrt_b"),
        ("s / √(s + b)", "s_over_sqrt_s_plus_b"),
        ("Asimov significance", "asimov"),
        ("PUNZI", "punzi"),
        ("eff*purity", "efficiency_times_purity"),
        ("efficiency x purity", "efficiency_times_purity"),
    ],
)
def test_figure_of_merit_spellings_are_accepted(spelling, name):
    assert WorkingPointRequest(best=spelling).target == name


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({}, "needs one of"),
        ({"signal_efficiency": 0.5, "best": "asimov"}, "list them separately"),
        ({"signal_efficiency": 80}, "less than or equal to 1"),
        ({"background_rejection": 1}, "less than 1"),
        ({"best": "S/B"}, "s_over_sqrt_b"),
        ({"best": "sqrt(S)/B"}, "s_over_sqrt_b"),
        ({"best": "S*sqrt(B)"}, "s_over_sqrt_b"),
        ({"best": "2*S/sqrt(B)"}, "s_over_sqrt_b"),
    ],
)
def test_invalid_request_raises_error(request_, message):
    with pytest.raises(ValidationError, match=message):
        WorkingPointRequest(**request_)


def test_yields_and_metrics_at_a_cut():
    result = find_point(make_two_class_events(np.arange(10) + 5, np.arange(20), 0.1, 0.7), signal_efficiency="80%")
    assert (result.status, result.cut) == ("ok", 7)
    assert (result.signal_efficiency, result.background_efficiency) == pytest.approx((0.8, 0.65))
    assert result.background_efficiency_error == pytest.approx(np.sqrt(0.65 * 0.35 / 20))
    assert (result.background_yield, result.background_yield_error) == pytest.approx((9.1, 0.7 * np.sqrt(13)))
    assert [cell.value for cell in result.confusion.values()] == pytest.approx([0.8, 0.2, 9.1, 4.9])
    metrics = (result.accuracy.value, result.precision.value, result.f1.value)
    assert metrics == pytest.approx((5.7 / 15, 0.8 / 9.9, 1.6 / 10.9))
    assert result.significance == pytest.approx(np.sqrt(2 * (9.9 * np.log(9.9 / 9.1) - 0.8)))
    assert result.samples["background"].rows == 13


def test_equivalent_background_targets_give_same_cut():
    events = make_two_class_events(np.arange(1000) + 500.5, np.arange(1000), 1, 0.37)
    first, *others = (
        find_point(events, **request)
        for request in ({"background_efficiency": 0.01}, {"background_rejection": 0.99}, {"rejection_factor": 100})
    )
    assert (first.cut, first.background_efficiency) == (989.5, pytest.approx(0.01))
    assert all(get_numeric_fields(other) == get_numeric_fields(first) for other in others)


@pytest.mark.parametrize("seed", range(10))
def test_targets_with_ties_and_signed_weights(seed):
    rng = np.random.default_rng(seed)
    (signal, background), (u, v) = rng.integers(0, 60, (2, 200)), rng.uniform(-0.6, 1, (2, 200))
    events, cuts = make_two_class_events(signal, background, u, v), np.union1d(signal, background)
    reaching = [cut for cut in cuts if u[signal >= cut].sum() >= 0.6 * u.sum()]
    holds = np.array([v[background >= cut].sum() <= 0.5 * v.sum() for cut in cuts])
    holding = [cut for cut in cuts if holds[cuts >= cut].all()]
    assert find_point(events, signal_efficiency=0.6).cut == max(reaching)
    assert find_point(events, background_rejection=0.5, min_background_events=1).cut == min(holding)


def test_tied_scores_report_actual_efficiency():
    events = make_two_class_events([0.5] * 500, [0.5] * 500)
    result = find_point(events, signal_efficiency=0.8)
    assert (result.signal_efficiency, result.background_efficiency) == (1, 1)
    impossible = find_point(events, background_rejection=0.9)
    assert (impossible.status, set(get_numeric_fields(impossible))) == ("unreachable", {None})


def test_too_few_background_events():
    rng = np.random.default_rng(0)
    events = make_two_class_events(rng.normal(1, 1, 500), rng.normal(0, 1, 500))
    for request in ({"background_rejection": 0.9999}, {"best": "asimov", "min_background_events": 600}):
        result = find_point(events, **request)
        assert (result.status, set(get_numeric_fields(result)), result.significance) == (
            "too few background events",
            {None},
            None,
        )
    assert "Only 5 effective" in find_point(events, background_rejection=0.99).note


def test_zero_background_gives_no_significance_and_nonzero_error():
    result = find_point(make_two_class_events(np.arange(99) + 100, np.arange(99)), signal_efficiency=0.5)
    assert (result.status, result.background_yield, result.significance) == ("ok", 0, None)
    assert (result.background_efficiency_error, result.at_target.error) == pytest.approx((0.01, 0.01))


@pytest.mark.parametrize(
    ("best", "formula"),
    [
        ("asimov", lambda s, b: np.sqrt(2 * ((s + b) * np.log1p(s / b) - s))),
        ("s_over_sqrt_b", lambda s, b: s / np.sqrt(b)),
        ("s_over_sqrt_s_plus_b", lambda s, b: s / np.sqrt(s + b)),
        ("punzi", lambda s, b: s / 100 / (1.5 + np.sqrt(b))),
        ("efficiency_times_purity", lambda s, b: s / 100 * s / (s + b)),
    ],
)
def test_optimum_matches_exhaustive_scan(best, formula):
    rng = np.random.default_rng(0)
    signal, background = np.sort(rng.normal([[1.3], [0]], 1, (2, 20_000)))
    cuts = signal[signal <= background[-20]]
    s, b = (scale * (20_000 - np.searchsorted(x, cuts)) for x, scale in ((signal, 0.005), (background, 0.1)))
    result = find_point(make_two_class_events(signal, background, 0.005, 0.1), best=best)
    maximum = formula(s, b).max()
    assert result.gains
    assert 0.997 * maximum < formula(result.signal_yield, result.background_yield) <= maximum * (1 + 1e-9)
    assert result.figure_of_merit.value == pytest.approx(maximum, abs=2 * result.figure_of_merit.error)


def test_the_optimum_keeps_enough_effective_background():
    rng = np.random.default_rng(1)
    events = make_two_class_events(*rng.normal([[4], [0]], 1, (2, 5000)), 0.01, rng.lognormal(0, 0.8, 5000))
    assert find_point(events, best="s_over_sqrt_b").background_effective_events >= 20
    assert find_point(events, best="asimov", min_background_events=200).background_effective_events >= 200


def test_a_background_systematic_tightens_the_optimum():
    events = make_gaussian_events(20_000)
    baseline, uncertain = (find_point(events, "ideal", best="asimov", background_systematic=x) for x in (0, "10%"))
    assert uncertain.cut > baseline.cut
    assert uncertain.significance < baseline.significance


def test_identical_distributions_give_no_gain():
    result = find_point(
        make_two_class_events(*np.random.default_rng(0).normal(size=(2, 2000)), 0.01, 1), best="S/sqrt(B)"
    )
    assert (result.gains, result.signal_efficiency) == (False, 1)
    assert result.significance == pytest.approx(20 / np.sqrt(2000)) == result.significance_without_cut


def test_unknown_method_raises_error_with_suggestion():
    with pytest.raises(InputError, match="Did you mean 'ideal'"):
        find_point(make_gaussian_events(100), "idael", signal_efficiency=0.5)


@pytest.mark.slow
def test_evaluation_imports_no_heavy_library():
    code = "import sys, hepmva.evaluation.summary; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"scipy", "numba", "pandas", "matplotlib"} & set(modules.split())
