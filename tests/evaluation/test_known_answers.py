"""Small cases with analytic answers, and comparisons with reference implementations."""

import numpy as np
import pytest
from scipy import optimize, stats

from hepmva.evaluation.performance.roc import RocCurve, find_blinding_cut
from hepmva.evaluation.performance.significance import compute_asimov_significance
from hepmva.evaluation.statistics.kolmogorov_smirnov import run_ks_test
from hepmva.evaluation.statistics.weighted_histogram import fill_histogram
from hepmva.evaluation.statistics.weighted_sample import select_test_sample
from hepmva.evaluation.statistics.weights import summarise_weights
from hepmva.utils.errors import InputError
from tests.evaluation.runs import make_two_class_events
from tests.support.toy_scores import Toy, build_scored_events


def build_curve(events):
    return RocCurve.from_scores(select_test_sample(events), events.scores["score"])


def run_ks(*arguments):
    curve = build_curve(make_two_class_events(*arguments))
    signal, background = curve.weighted_sample.classes
    return run_ks_test((signal, curve.signal), (background, curve.background))


@pytest.mark.parametrize(
    ("signal", "background", "weight", "auc"),
    [
        ([3, 5], [2, 2.5, 4], 1, 5 / 6),
        ([0.9, 0.6], [0.8, 0.7, 0.1], [1, -0.5, 1], 5 / 6),
        ([0.5] * 3, [0.5] * 4, 1, 0.5),
        ([3, 5], [2, 2.5, 4, 3.5, 3.5], [1, 1, 1, 1, -1], 5 / 6),
        ([3, 5], [2, 2.5, 4, 9], [1, 1, 1, 0], 5 / 6),
    ],
)
def test_auc_of_small_samples(signal, background, weight, auc):
    assert build_curve(make_two_class_events(signal, background, 1, weight)).compute_auc().value == pytest.approx(auc)


@pytest.mark.parametrize("seed", range(5))
def test_auc_is_the_weighted_fraction_of_ordered_pairs(seed):
    rng = np.random.default_rng(seed)
    (signal, background), (u, v) = rng.integers(0, 12, (2, 60)), rng.uniform(-0.4, 1, (2, 60))
    wins = (np.sign(signal[:, None] - background) + 1) / 2
    actual = build_curve(make_two_class_events(signal, background, u, v)).compute_auc().value
    assert actual == pytest.approx(u @ wins @ v / u.sum() / v.sum())


def test_unweighted_auc_error_matches_delong():
    rng = np.random.default_rng(0)
    signal, background = rng.normal(1, 1, 300), rng.normal(0, 1, 200)
    wins = signal[:, None] > background
    curve = build_curve(make_two_class_events(signal, background))
    expected = np.sqrt(wins.mean(axis=1).var() / 300 + wins.mean(axis=0).var() / 200)
    assert curve.weighted_sample.estimate(curve.compute_auc()).error == pytest.approx(expected)


def test_copies_of_an_event_do_not_shrink_errors():
    rng = np.random.default_rng(0)
    scores = rng.normal([[1], [0]], 1, (2, 200))

    def compute_errors(copies):
        toys = {
            name: Toy(name, {"score": np.tile(values, copies)}, 1 / copies, np.tile(np.arange(200), copies))
            for name, values in zip(("signal", "background"), scores, strict=True)
        }
        curve = build_curve(build_scored_events(toys))
        histogram = curve.fill_histograms(np.array([0.0, 1.0]), cumulative=True)[1]
        return curve.weighted_sample.estimate(curve.compute_auc()).error, *histogram.errors, *histogram.effective_events

    assert compute_errors(4) == pytest.approx(compute_errors(1))


@pytest.mark.parametrize("cumulative", [False, True])
def test_histogram_errors_match_numerical_propagation(cumulative):
    """Scale each event's weight in turn, and redo the normalisation of its sample from scratch."""
    rng = np.random.default_rng(1)
    event = rng.integers(0, 60, 150)
    weight, bins = rng.uniform(-0.3, 1, 150), rng.integers(0, 5, 150)
    is_test, sample = event % 3 > 0, np.repeat([0, 1], 75)

    def compute_contents(weight):
        scale = np.bincount(sample, weight) / np.bincount(sample, weight * is_test)
        sums = np.bincount(bins, weight * is_test * scale[sample])[:4]
        contents = sums[::-1].cumsum()[::-1] if cumulative else sums
        return np.array([contents, contents / sums.sum()])

    units = [(event == number) & (sample == index) for number in range(60) for index in (0, 1)]
    shifts = [(compute_contents(weight * (1 + 1e-6 * unit)) - compute_contents(weight)) / 1e-6 for unit in units]
    toys = {"signal": Toy("signal", {"score": [0]})} | {
        f"background{index}": Toy("background", {"score": bins[rows]}, weight[rows], event[rows], is_test[rows])
        for index, rows in enumerate((sample == 0, sample == 1))
    }
    histogram = fill_histogram(
        select_test_sample(build_scored_events(toys)).background, bins[is_test], 4, cumulative=cumulative
    )
    assert np.array([histogram.sums, histogram.fractions]) == pytest.approx(compute_contents(weight))
    actual = np.sqrt([histogram.variances, histogram.fraction_variances])
    assert actual == pytest.approx(np.linalg.norm(shifts, axis=0), rel=1e-4, abs=1e-7)


def test_weight_summary():
    signed = summarise_weights(np.repeat([1.0, -1.0], [800, 200]), np.arange(1000))
    assert (signed.sum_weights, signed.error**2, signed.effective_events) == pytest.approx((600, 1000, 360))
    assert summarise_weights(np.ones(6), np.array([7, 3, 7, 3, 3, 7], np.uint64)).effective_events == 2
    assert summarise_weights(np.empty(0), np.empty(0, int)).effective_events == 0


def test_ks_distance_of_identical_samples_is_zero():
    scores, weight = np.random.default_rng(0).normal(1, 1, (2, 500))
    test = run_ks(scores, scores, weight, weight)
    assert (test.distance, test.p_value) == (0, 1)


@pytest.mark.parametrize("shift", [0, 0.05, 0.1, 0.15])
def test_unweighted_ks_test_matches_scipy(shift):
    rng = np.random.default_rng(2)
    first, second = rng.normal(shift, 1, 2000), rng.normal(0, 1, 1500)
    test, expected = run_ks(first, second), stats.ks_2samp(first, second)
    assert test.distance == pytest.approx(expected.statistic)
    assert np.log(test.p_value) == pytest.approx(np.log(expected.pvalue), rel=0.06, abs=0.03)


def test_kolmogorov_distance_with_ties_and_signed_weights():
    rng = np.random.default_rng(3)
    (first, second), (u, v) = rng.integers(0, 6, (2, 80)), rng.uniform(-0.4, 1, (2, 80))
    gaps = [u[first <= x].sum() / u.sum() - v[second <= x].sum() / v.sum() for x in range(6)]
    assert run_ks(first, second, u, v).distance == pytest.approx(np.abs(gaps).max())


@pytest.mark.slow
def test_kolmogorov_test_is_calibrated_for_few_distinct_scores():
    rng = np.random.default_rng(4)
    p_values = np.array([run_ks(*rng.integers(0, 3, (2, 400))).p_value for _ in range(600)])
    assert 0.01 < np.mean(p_values < 0.05) < 0.07


@pytest.mark.parametrize(("s", "b", "systematic"), [(10, 100, 0.1), (50, 3, 0.5), (2, 0.2, 0.05)])
def test_asimov_significance_is_the_profile_likelihood_ratio(s, b, systematic):
    control = systematic**-2

    def compute_nll(signal, background):
        means = np.array([signal + background, control * background / b])
        return np.sum(means - np.array([s + b, control]) * np.log(means))

    null = optimize.minimize_scalar(lambda x: compute_nll(0, x), bounds=(b / 2, s + b)).fun
    expected = np.sqrt(2 * (null - compute_nll(s, b)))
    assert compute_asimov_significance(np.array(s), np.array(b), systematic) == pytest.approx(expected, rel=1e-5)


def test_asimov_significance_of_a_tiny_signal():
    assert compute_asimov_significance(np.array(1e-3), np.array(1e12)) == pytest.approx(1e-9, rel=1e-9, abs=0)
    assert compute_asimov_significance(np.array(1e-3), np.array(1e12), 0.1) == pytest.approx(1e-14, rel=1e-6, abs=0)


def test_blinding_cut_keeps_half_of_the_weighted_signal():
    scores = np.array([0.1, 0.95, 0.5, 0.7, 0.9])
    assert find_blinding_cut(scores, np.array([1.0, 0, 3, 1, 1])) == 0.5
    assert find_blinding_cut(scores, np.array([1.0, 0, 1, 1, 1])) == 0.7
    assert find_blinding_cut(scores, np.zeros(5)) == -np.inf


def test_class_with_negative_test_weight_raises_error():
    with pytest.raises(InputError, match="2 background test events sum to -1"):
        select_test_sample(make_two_class_events([1], [0, 1], 1, [1, -2]))
