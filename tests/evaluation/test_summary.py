import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, stats

from hepmva.evaluation.comparison import build_comparison
from hepmva.evaluation.performance.working_points import find_working_points
from hepmva.evaluation.records import Results
from hepmva.runtime import threads
from hepmva.utils.errors import InputError
from tests.evaluation.runs import (
    SHIFTS,
    evaluate_binary_run,
    get_subjects,
    make_gaussian_events,
    make_gaussian_toy,
    make_gaussian_toys,
)
from tests.support.toy_scores import Toy, build_scored_events


@pytest.fixture(scope="module")
def events():
    return make_gaussian_events(20_000)


@pytest.fixture(scope="module")
def results(events):
    return evaluate_binary_run(events, true_scores=events.scores["ideal"])


def with_columns(toys, **columns):
    """Add columns, each from a function of a toy and its length."""
    return {
        name: replace(toy, columns=toy.columns | {key: make(toy, len(toy.is_test)) for key, make in columns.items()})
        for name, toy in toys.items()
    }


def shuffle_toys(toys):
    def reorder(toy):
        order = np.random.default_rng(0).permutation(len(toy.event))
        columns = {name: values[order] for name, values in toy.columns.items()}
        weight = np.broadcast_to(toy.weight, len(order))[order]
        return Toy(toy.sample_class, columns, weight, toy.event[order], toy.is_test[order])

    return {name: reorder(toy) for name, toy in reversed(toys.items())}


def assert_json_round_trip(results):
    """A NaN or an infinity would be written as null, and so come back as another value or not at all."""
    assert Results.model_validate_json(results.model_dump_json()) == results


def test_results_json_has_the_fixed_keys(results):
    assert_json_round_trip(results)
    stored = json.loads(results.model_dump_json())
    assert (stored["format"], stored["task"]) == (1, "binary")
    assert {"entries", "selected", "sum_weights"} <= set(stored["samples"]["zz"])
    method = stored["methods"]["ideal"]
    assert {"auc", "auc_error", "auc_train", "fit_seconds"} <= set(method)
    assert {"ks_signal_p", "ks_background_p", "overtrained"} <= set(method["overtraining"])
    point_keys = "kind target status cut signal_efficiency background_efficiency signal_yield background_yield"
    assert {*point_keys.split(), "significance"} <= set(method["working_points"][0])


def test_metrics_match_the_gaussian_truth(results):
    method, distance = results.methods["ideal"], np.hypot(1.5, 0.5)
    assert method.auc == results.limit.auc == pytest.approx(stats.norm.cdf(distance / 2**0.5), abs=3 * method.auc_error)
    for benchmark in method.benchmarks:
        truth = stats.norm.sf(stats.norm.isf(benchmark.background_efficiency) - distance)
        for efficiency in (benchmark.test, benchmark.train):
            assert efficiency.value == pytest.approx(truth, abs=3 * efficiency.error)
    calibration = method.calibration
    assert np.all(
        np.abs(np.subtract(calibration.signal_share, calibration.mean_score))
        < 3.5 * np.array(calibration.signal_share_error)
    )


def test_separation_matches_its_integral(results):
    def integrate_separation(shift):
        def density(x):
            s, b = stats.norm.pdf(x, shift), stats.norm.pdf(x)
            return (s - b) ** 2 / (s + b) / 2

        return integrate.quad(density, -8, 10)[0]

    assert [variable.name for variable in results.separation_ranking] == list(SHIFTS)
    for variable in results.separation_ranking:
        assert variable.value == pytest.approx(integrate_separation(SHIFTS[variable.name]), abs=3 * variable.error)
    score = results.methods["ideal"].separation
    assert score.value == pytest.approx(integrate_separation(np.hypot(1.5, 0.5)), abs=3 * score.error)


def test_permutation_importance_finds_what_each_method_uses(results):
    assert [variable.name for variable in results.methods["ideal"].importance] == list(SHIFTS)
    used, *unused = results.methods["partial"].importance
    assert used.name == "weak"
    assert used.value == pytest.approx(results.methods["partial"].auc - 0.5, abs=3 * used.error)
    assert {(variable.value, variable.error) for variable in unused} == {(0, 0)}


def test_roc_points_are_exact_and_reach_into_the_tail(events, results):
    roc, rows = results.methods["ideal"].roc, slice(20_000, None)
    weight, scores = events.eval_weight[rows], events.scores["ideal"][rows]
    expected = [weight[scores >= cut].sum() / weight.sum() for cut in roc.cut]
    assert roc.background_efficiency == pytest.approx(expected, rel=1e-5)
    assert sum(0 < fraction < 0.01 for fraction in roc.background_efficiency) > 25
    assert {point.cut for point in results.methods["ideal"].working_points} <= set(roc.cut)
    scan = results.methods["ideal"].scan
    assert scan.significance[-1] is None
    assert scan.significance[0] == pytest.approx(
        results.methods["ideal"].working_points[0].significance_without_cut, rel=1e-5
    )


def test_standalone_working_points_match_the_evaluation(events, results):
    bare = replace(events, variables={}, spectators={})
    assert tuple(find_working_points(bare, "ideal", [])) == results.methods["ideal"].working_points


def test_ranking_follows_the_first_request():
    """One score has the better AUC, and the other the better tail."""
    rng = np.random.default_rng(0)
    signal = {"broad": rng.normal(1.5, 1, 4000), "tail": np.where(rng.random(4000) < 0.4, 9, rng.normal(size=4000))}
    background = {name: rng.normal(size=4000) for name in signal}
    events = build_scored_events({"s": Toy("signal", signal), "b": Toy("background", background)})
    assert (
        evaluate_binary_run(events).ranking
        == evaluate_binary_run(events, {"signal_efficiency": 0.9}).ranking
        == ("broad", "tail")
    )
    results = evaluate_binary_run(events, {"background_rejection": 0.99})
    assert (results.ranking, results.ranked_by) == (("tail", "broad"), "signal efficiency at 99% background rejection")
    second = results.methods["broad"]
    assert second.ranking_difference.significant
    assert second.ranking_difference.value < 0 < second.auc_difference.value
    assert results.methods["tail"].auc_difference is None
    assert evaluate_binary_run(events, {"rejection_factor": 1e6}).ranked_by == "AUC"


def test_scaling_all_weights_scales_only_yields():
    toys = make_gaussian_toys()
    scaled = {name: replace(toy, weight=toy.weight * 2.0**-20) for name, toy in toys.items()}
    requests = ({"signal_efficiency": 0.7}, {"best": "s_over_sqrt_b"})
    baseline, tiny = (
        evaluate_binary_run(build_scored_events(variant, SHIFTS), *requests) for variant in (toys, scaled)
    )
    assert (baseline.variables, baseline.correlations) == (tiny.variables, tiny.correlations)
    reference, other = baseline.methods["ideal"], tiny.methods["ideal"]
    for field in ("auc", "auc_error", "overtraining", "benchmarks", "importance", "scores", "calibration"):
        assert getattr(reference, field) == getattr(other, field)
    assert reference.score_bins.edges == other.score_bins.edges
    for point, small in zip(reference.working_points, other.working_points, strict=True):
        assert (point.cut, point.background_yield * 2.0**-20) == (small.cut, small.background_yield)


def test_neither_order_nor_threads_change_results():
    toys = make_gaussian_toys()
    with threads.limit_threads(1):
        first = evaluate_binary_run(build_scored_events(toys, SHIFTS))
    assert first == evaluate_binary_run(build_scored_events(toys, SHIFTS))
    second = evaluate_binary_run(build_scored_events(shuffle_toys(toys), SHIFTS))
    assert first.test_fingerprint == second.test_fingerprint
    reference, other = (results.methods["ideal"].working_points[2] for results in (first, second))
    assert (reference.cut, reference.significance) == (other.cut, pytest.approx(other.significance))


@pytest.mark.slow
def test_runs_are_paired_in_any_order_only_if_their_test_events_agree():
    def evaluate_toys(toys):
        events = build_scored_events(toys, SHIFTS)
        return evaluate_binary_run(events), events

    toys = make_gaussian_toys()
    first = evaluate_toys(toys)
    same = build_comparison({"a": first, "b": evaluate_toys(shuffle_toys(toys))})
    expected = first[0].methods["partial"].auc_difference
    assert same.same_test_events
    assert (same.methods[1].difference.error, same.methods[1].difference.significant) == (
        pytest.approx(0, abs=1e-12),
        False,
    )
    for method in same.methods[2:]:
        assert (method.difference.value, method.difference.error) == pytest.approx((expected.value, expected.error))
    for changed in (replace(toys["top"], is_test=~toys["top"].is_test), replace(toys["top"], weight=0.2)):
        differing = build_comparison({"a": first, "b": evaluate_toys(toys | {"top": changed})})
        assert not differing.same_test_events
        assert "test events differ" in differing.message
        assert all(entry.difference is None for entry in differing.methods if entry.run != differing.methods[0].run)


def evaluate_spectators(toys, **columns):
    return evaluate_binary_run(
        build_scored_events(with_columns(toys, **columns), SHIFTS, columns), {"signal_efficiency": 0.5}
    )


def test_sculpting_is_reported_only_if_score_depends_on_spectator():
    rng = np.random.default_rng(0)
    results = evaluate_spectators(
        make_gaussian_toys(),
        mass=lambda toy, n: toy.columns["strong"] + rng.normal(size=n),
        phi=lambda _, n: rng.random(n),
    )
    assert get_subjects(results, "sculpting") == [("mass", "ideal")]
    mass = results.methods["ideal"].sculpting[0]
    change = np.cumsum(mass.after.values) - np.cumsum(results.spectators["mass"].background.values)
    assert mass.distance.value == pytest.approx(np.abs(change).max(), abs=1e-5)
    [message] = (finding.message for finding in results.findings if finding.topic == "sculpting")
    assert f"(KS) distance between its shapes before and after the cut is up to {np.abs(change).max():.2f}." in message


def test_binning_of_discrete_missing_and_extreme_columns():
    rng = np.random.default_rng(0)
    results = evaluate_spectators(
        make_gaussian_toys(),
        flag=lambda _, n: rng.random(n) < 0.3,
        far_apart=lambda _, n: rng.integers(0, 2, n, np.int32) * 2_000_000_000,
        tracks=lambda _, n: rng.integers(0, 130, n),
        event_id=lambda _, n: np.uint64(2**64 - 10**5) + np.arange(n, dtype=np.uint64),
        few_events=lambda _, n: np.int64(2**63 - 10**4) + np.arange(n),
        absent=lambda _, n: np.full(n, np.nan),
        signal_only=lambda toy, n: rng.random(n) * (1 if toy.sample_class == "signal" else np.nan),
        outlier=lambda _, n: np.append(1e30, rng.random(n - 1)),
    )
    assert_json_round_trip(results)
    spectators = results.spectators
    assert spectators["flag"].binning.edges == (-0.5, 0.5, 1.5)
    assert spectators["far_apart"].binning.values == (0, 2e9)
    assert set(np.diff(spectators["tracks"].binning.edges)) == {4}
    assert spectators["outlier"].binning.edges[-1] < 1
    assert spectators["absent"].binning is spectators["signal_only"].background is None
    assert (spectators["absent"].signal_missing, spectators["signal_only"].separation.value) == pytest.approx((1, 1))
    assert sum(spectators["event_id"].signal.values) == pytest.approx(1, abs=1e-4)


def test_correlations_are_weighted_and_pairwise():
    rng = np.random.default_rng(0)
    x, y = rng.multivariate_normal([1e4, 0], [[1, 0.6], [0.6, 1]], 3000).T.astype(np.float32)
    weight, is_finite = rng.uniform(-0.2, 1, 3000), x < 1e4 + 1
    columns = {"x": x, "y": np.where(is_finite, y, np.nan), "fixed": np.full(3000, 0.1)}
    toys = {name: Toy(name, columns, weight) for name in ("signal", "background")}
    matrix = evaluate_binary_run(build_scored_events(toys, columns)).correlations.background
    centred = np.array([x, y], float)[:, is_finite]
    centred -= (centred @ weight[is_finite] / weight[is_finite].sum())[:, None]
    covariance = centred * weight[is_finite] @ centred.T
    assert (
        matrix[0][1]
        == matrix[1][0]
        == pytest.approx(covariance[0, 1] / np.sqrt(np.prod(np.diag(covariance))), abs=1e-5)
    )
    assert matrix[2] == (None, None, None)


def test_leaking_and_redundant_variables_are_reported(results):
    rng = np.random.default_rng(0)
    columns = {
        "label": lambda toy, n: (toy.sample_class == "signal") + rng.normal(0, 0.1, n),
        "fixed": lambda _, n: np.full(n, 7.0),
        "absent": lambda _, n: np.full(n, np.nan),
        "present": lambda _, n: np.where(rng.random(n) < 0.3, 1, np.nan),
        "copy": lambda toy, _: toy.columns["weak"],
        "in_mev": lambda toy, _: 1000 * toy.columns["weak"],
    }
    events = build_scored_events(with_columns(make_gaussian_toys(), **columns), [*SHIFTS, *columns])
    flagged = evaluate_binary_run(events, normalised=False)
    assert_json_round_trip(flagged)
    assert (flagged.findings[0].topic, get_subjects(flagged, "leaked label")) == ("leaked label", [("label",)])
    assert get_subjects(flagged, "constant variable") == [("fixed", "absent")]
    assert get_subjects(flagged, "duplicate variables") == [("weak", "copy", "in_mev")]
    assert get_subjects(flagged, "missing values") == [("present",)]
    assert get_subjects(flagged, "not normalised") == [("background", "signal")]
    assert {finding.topic for finding in results.findings} <= {"training and test scores differ"}


def test_low_statistics_samples_are_reported():
    rng = np.random.default_rng(0)
    toys = make_gaussian_toys() | {
        "qcd": make_gaussian_toy(rng, "background", 8, 10.0),
        "rare": replace(make_gaussian_toy(rng, "background", 3), is_test=False),
    }
    results = evaluate_binary_run(build_scored_events(toys, SHIFTS))
    assert get_subjects(results, "few effective events") == [("qcd",)]
    assert get_subjects(results, "no test events") == [("rare",)]


def evaluate_with_blinded_data(data):
    """Data above a cut is dropped, and simulation is marked by the same rule."""
    unblinded = data.columns["ideal"] < 0.7
    data = Toy("data", {name: values[unblinded] for name, values in data.columns.items()})
    events = build_scored_events(make_gaussian_toys() | {"data": data}, SHIFTS)
    return evaluate_binary_run(replace(events, visible=events.scores["ideal"] < 0.7)), unblinded.sum()


@pytest.mark.slow
def test_data_is_compared_only_where_unblinded_and_changes_no_metric():
    baseline = evaluate_binary_run(make_gaussian_events())
    count = round(baseline.background.sum_weights)
    results, unblinded = evaluate_with_blinded_data(make_gaussian_toy(np.random.default_rng(1), "background", count))
    assert_json_round_trip(results)
    assert results.methods["ideal"].model_copy(update={"data": None}) == baseline.methods["ideal"]
    for compared in (results.methods["ideal"].data, results.variables["strong"].data):
        assert sum(compared.data.values) == unblinded
        assert compared.ratio.value == pytest.approx(1, abs=3 * compared.ratio.error)
        assert compared.p_value > 0.01
    assert results.methods["ideal"].data.samples["higgs"].values[-1] == 0
    mismodelled, _ = evaluate_with_blinded_data(make_gaussian_toy(np.random.default_rng(1), "signal", count))
    assert "strong" in get_subjects(mismodelled, "data against simulation")[0]
    assert "noise" not in get_subjects(mismodelled, "data against simulation")[0]


def test_fully_blinded_data_gives_empty_comparison():
    results, _ = evaluate_with_blinded_data(make_gaussian_toy(np.random.default_rng(1), "background", 0))
    assert (set(results.methods["ideal"].data.data.values), results.methods["ideal"].data.p_value) == ({0}, None)


@pytest.mark.parametrize("seed", range(150))
def test_small_degenerate_runs_give_finite_results(seed):
    rng = np.random.default_rng(seed)
    toys = {}
    for index, sample_class in enumerate(["signal", "background", *rng.choice(["signal", "background", "data"], 2)]):
        count = rng.choice([4, 10, 80, 300] if index < 2 else [0, 1, 2, 6, 40])
        weight = rng.choice([1, 1, 1, -1, 0], count) * rng.lognormal(0, rng.choice([0, 2]), count)
        event = rng.integers(0, rng.choice([6, 10**6]), count)
        toy = make_gaussian_toy(rng, sample_class, count, weight, mass=np.where(rng.random(count) < 0.5, np.nan, event))
        scores = {"ideal": toy.columns["ideal"].round(rng.choice([0, 1, 9])), "partial": np.full(count, seed % 3 / 2)}
        toys[f"sample{index}"] = replace(toy, columns=toy.columns | scores, event=event, is_test=event % 2 == 0)
    folds = 3 * (seed % 2)
    events = build_scored_events(toys, SHIFTS, ["mass"], folds)
    try:
        assert_json_round_trip(evaluate_binary_run(events, folds=folds))
    except InputError as error:
        assert "test events sum to" in str(error)
