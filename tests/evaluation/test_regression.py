"""The regression evaluation, against direct formulas and toys."""

from dataclasses import replace

import numpy as np
import pytest
from pydantic import TypeAdapter

from hepmva.evaluation.comparison import build_comparison
from hepmva.evaluation.records import AnyResults
from hepmva.evaluation.statistics.profiles import compute_profile
from hepmva.evaluation.statistics.weighted_histogram import compute_bin_errors
from hepmva.evaluation.statistics.weighted_sample import select_test_sample
from tests.evaluation.runs import get_subjects
from tests.evaluation.task_studies import make_regression_toy, measure_rates, run_regression_trial
from tests.evaluation.tasks import NOISE, evaluate_toy_run, make_regression_run, with_target
from tests.support.toy_scores import SCENARIOS, Toy, build_scored_events


@pytest.fixture(scope="module")
def run():
    return make_regression_run()


@pytest.fixture(scope="module")
def results(run):
    return evaluate_toy_run(*run)


def round_trips_through_json(results):
    return TypeAdapter(AnyResults).validate_json(results.model_dump_json()) == results


def evaluate_small_run(target, weight=1.0, **predictions):
    columns = {name: np.array(values, float) for name, values in {"target": target, **predictions}.items()}
    return evaluate_toy_run(with_target(build_scored_events({"one": Toy("any", columns, np.array(weight))})), {})


def test_regression_results_round_trip_through_json(results):
    assert round_trips_through_json(results)
    assert (results.task, results.ranking, results.findings) == ("regression", ("ideal", "partial"), ())


def test_metrics_are_signed_weighted_means(run, results):
    events, method = run[0], results.methods["partial"]

    def mean(values):
        return np.average(values, weights=events.eval_weight)

    residual = events.scores["partial"] - events.target
    variance = mean((events.target - mean(events.target)) ** 2)
    assert (method.rmse, method.mae, method.bias, method.resolution, method.r2) == pytest.approx(
        (
            mean(residual**2) ** 0.5,
            mean(np.abs(residual)),
            mean(residual),
            mean((residual - mean(residual)) ** 2) ** 0.5,
            1 - mean(residual**2) / variance,
        )
    )
    assert method.rmse_train == pytest.approx(np.sqrt(1 + NOISE**2 + 0.25**2), abs=3 * method.rmse_train_error)
    assert method.ranking_difference.value == pytest.approx(method.rmse - results.methods["ideal"].rmse)


def test_optimal_prediction_is_unbiased_by_prediction_but_not_by_target(results):
    method = results.methods["ideal"]
    flat, falling = method.by_prediction, method.by_target
    assert np.abs(np.divide(flat.mean, flat.mean_error)).max() < 3.5
    assert np.abs(np.subtract(flat.deviation, NOISE) / flat.deviation_error).max() < 3.5
    assert np.polyfit(falling.position, falling.mean, 1)[0] == pytest.approx(-(NOISE**2) / (5 + NOISE**2), abs=0.012)


def test_response_is_indexed_by_target_first():
    response = evaluate_small_run([0, 0, 0, 10], prediction=[9, 9, 9, 9]).methods["prediction"].response
    row, column = np.unravel_index(np.argmax(response.shares), np.shape(response.shares))
    assert (response.edges[row], response.edges[column], response.shares[row][column]) == (0, 9, 0.75)


@pytest.mark.parametrize("name", ["negative", "objects", "samples"])
def test_bin_errors_match_delta_method(name):
    rng = np.random.default_rng(0)
    scenario = SCENARIOS[name]
    events = make_regression_toy(replace(scenario, sources=scenario.sources[1:]), rng, 500)
    if name != "objects":
        events = replace(events, event=np.arange(len(events.event)))
    test = select_test_sample(events)
    bins, gradient = rng.integers(0, 4, len(test.rows)), 1 + test.rows.take(events.target)
    expected = [test.compute_error(gradient * (bins == index)) for index in range(3)]
    assert compute_bin_errors(test.rows, bins, 3, gradient) == pytest.approx(expected)


def test_sparse_profile_bins_are_none(run):
    rows = select_test_sample(run[0]).rows
    profile = compute_profile(rows, rows.take(run[0].variables["a"]), np.array([3.3, 99]), rows.take(run[0].target))
    assert [mean is None for mean in profile.mean] == [False, True, True]


def test_explained_variance_matches_truth(results):
    fractions = {entry.name: entry.value for entry in results.variable_ranking}
    assert fractions == pytest.approx({"a": 4 / 5.25, "b": 1 / 5.25, "noise": 0}, abs=0.05)
    assert fractions["noise"] < 0.01
    importance = {entry.name: entry.value for entry in results.methods["ideal"].importance}
    assert importance == pytest.approx({"a": 8.25**0.5 - NOISE, "b": 2.25**0.5 - NOISE, "noise": 0}, rel=0.12)


def test_leaking_and_redundant_variables_are_reported():
    rng = np.random.default_rng(1)
    events, _ = make_regression_run(
        copy=lambda x, target: target,
        falling=lambda x, target: np.exp(-target / 3),
        measured=lambda x, target: target * rng.normal(1, 0.005, len(x)),
        fixed=lambda x, target: np.ones(len(x)),
        absent=lambda x, target: np.full(len(x), np.nan),
        twice=lambda x, target: 2 * x[:, 1],
    )
    results = evaluate_toy_run(events, {})
    assert round_trips_through_json(results)
    assert get_subjects(results, "leaked target") == [("copy", "falling")]
    assert get_subjects(results, "constant variable") == [("fixed", "absent")]
    assert get_subjects(results, "duplicate variables") == [("b", "twice")]


def test_a_constant_is_no_leak_where_samples_are_in_the_order_of_the_target():
    toys = {
        f"m{mass}": Toy("any", {"target": np.full(100, mass), "prediction": np.ones(100), "fixed": np.ones(100)})
        for mass in (100, 200)
    }
    results = evaluate_toy_run(with_target(build_scored_events(toys, ["fixed"])), {})
    assert (get_subjects(results, "leaked target"), get_subjects(results, "nothing learned")) == ([], [("prediction",)])


def test_memorised_training_events_are_detected(run):
    events = run[0]
    changes = {"ideal": {"train_scores": 0.8 * events.scores["ideal"] + 0.2 * events.target}}
    tests = {name: method.overtraining for name, method in evaluate_toy_run(*run, changes=changes).methods.items()}
    assert (tests["ideal"].verdict, tests["partial"].verdict) == ("scores differ", "fine")
    assert tests["ideal"].rmse_gap.value == pytest.approx(0.2 * NOISE, abs=3 * tests["ideal"].rmse_gap.error)


def test_a_negative_mean_square_has_no_root_and_ranks_last():
    results = evaluate_small_run(
        [0, 1, 2, 3], [1, 1, 1, -0.5], wild=[0, 1, 2, 13], exact=[0, 1, 2, 3], off=[1, 2, 3, 4]
    )
    assert round_trips_through_json(results)
    assert {name: results.methods[name].rmse for name in results.ranking} == {"exact": 0, "off": 1, "wild": None}
    assert (results.ranking, get_subjects(results, "negative mean square")) == (("exact", "off", "wild"), [("wild",)])


def test_a_constant_target_has_no_r2():
    results = evaluate_small_run([0.1] * 7, np.arange(1, 8), prediction=[0.2] * 7)
    assert round_trips_through_json(results)
    assert (results.methods["prediction"].r2, get_subjects(results, "constant target")) == (None, [()])


def test_runs_are_paired_only_for_the_same_target(run, results):
    same = build_comparison({"a": (results, run[0]), "b": (results, run[0])})
    expected = results.methods["partial"].ranking_difference
    assert [entry.method for entry in same.methods] == ["ideal", "ideal", "partial", "partial"]
    assert (same.methods[3].difference.value, same.methods[3].difference.error) == pytest.approx(
        (expected.value, expected.error)
    )
    shifted = replace(run[0], target=run[0].target + 1)
    assert not build_comparison(
        {"a": (results, run[0]), "b": (evaluate_toy_run(shifted, {}), shifted)}
    ).same_test_events


@pytest.mark.slow
@pytest.mark.parametrize("name", ["uneven", pytest.param("objects", marks=pytest.mark.slow)])
def test_coverage_and_false_alarm_rate_are_nominal(name):
    coverage = measure_rates(run_regression_trial, SCENARIOS[name], toys=120, events=1500)
    assert coverage.pop("false alarms, regression") <= 0.07
    assert 0.62 < np.mean(list(coverage.values())) < 0.74
    assert all(0.54 < fraction < 0.82 for fraction in coverage.values())
