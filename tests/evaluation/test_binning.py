"""Fixed edges, optimal bins and channels, against plain histograms, exhaustive search and known densities."""

from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import pytest
from scipy.special import ndtr

from hepmva.evaluation.requests import TemplateRequest
from hepmva.evaluation.statistics.weighted_sample import select_test_sample
from hepmva.evaluation.templates.builder import build_score_bins
from hepmva.evaluation.templates.optimal_bins import find_best_partition
from hepmva.utils.errors import InputError
from tests.evaluation.runs import make_two_class_events
from tests.support.toy_scores import Toy, build_scored_events

SIGNAL_YIELD, BACKGROUND_YIELD = 50, 2000
MASS_EDGES = (110, 120, 124, 126, 130, 140)


def build_bins(events, classes=(), **request):
    return build_score_bins(events, select_test_sample(events, classes), "score", TemplateRequest(**request))


def compute_significance(signal, background):
    signal, background = np.array(signal), np.array(background)
    return np.sqrt(2 * np.sum((signal + background) * np.log1p(signal / background) - signal))


def compute_true_significance(distance, edges):
    signal, background = (np.diff(ndtr(np.array(edges[1:-1]) - mean), prepend=0, append=1) for mean in (distance, 0))
    return compute_significance(SIGNAL_YIELD * signal, BACKGROUND_YIELD * background)


def make_toy(seed, distance, count=2000, is_signed=False):
    rng = np.random.default_rng(seed)
    weight = rng.choice([1.0, 3.0, -1.0], count, p=[0.6, 0.2, 0.2]) if is_signed else np.ones(count)
    signal, background = rng.normal(distance, 1, count), rng.normal(0, 1, count)
    return make_two_class_events(signal, background, SIGNAL_YIELD / count, weight * BACKGROUND_YIELD / weight.sum())


def make_mass_events(count=3000):
    rng = np.random.default_rng(1)
    signal = {"score": rng.normal(1.5, 1, count), "mass": rng.normal(125, 3, count)}
    background = {"score": rng.normal(0, 1, count), "mass": 100 + rng.exponential(25, count)}
    background["mass"][::50] = np.nan
    toys = {"signal": Toy("signal", signal, 0.01), "background": Toy("background", background, 0.5)}
    return build_scored_events(toys, spectators=["mass"])


@pytest.mark.parametrize("seed", range(5))
def test_partition_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    values = np.where(np.triu(rng.random((10, 10)) < 0.8, 1), rng.random((10, 10)), -np.inf)

    def sum_values(starts):
        return sum(values[interval] for interval in pairwise((0, *starts, 9)))

    expected = max((starts for count in range(4) for starts in combinations(range(1, 9), count)), key=sum_values)
    assert find_best_partition(values, 4) == list(expected)


def test_partition_without_allowed_intervals_is_empty():
    assert find_best_partition(np.full((4, 4), -np.inf), 3, 1e-4) == []


def test_fixed_edges_are_kept_and_exclude_scores_beyond_them():
    scores = np.repeat([0.1, 0.5, 0.7, 1.0], [40, 30, 20, 2])
    events = make_two_class_events([0.1, 0.5, 0.9, 1.0], scores)
    bins = build_bins(events, edges=[0.5, 0.8, 1])
    assert bins.edges == (0.5, 0.8, 1)
    assert [template.sum_weights for template in bins.samples.values()] == [(1, 2), (50, 2)]
    assert not bins.enough_background
    assert bins.significance is None
    with pytest.raises(InputError, match="no signal yield within the bin edges"):
        build_bins(events, edges=[2, 3])


@pytest.mark.parametrize("is_signed", [False, True])
def test_optimal_bins_meet_the_minima_and_approach_the_limit(is_signed):
    events = make_toy(0, 1.0, 20000, is_signed)
    minima = {"bins": 6, "min_background_events": 30, "min_background_yield": 8}
    equal, optimal = (build_bins(events, binning=binning, **minima) for binning in ("equal_signal", "optimal"))
    sums = np.array(optimal.samples["background"].sum_weights)
    assert len(sums) == 6
    assert np.all((sums >= 8) & (sums**2 >= 29.999 * np.array(optimal.samples["background"].sum_squared_weights)))
    limit = compute_true_significance(1.0, np.linspace(-5, 6, 500))
    assert compute_true_significance(1.0, optimal.edges) > max(
        compute_true_significance(1.0, equal.edges), 0.96 * limit
    )


@pytest.mark.parametrize("is_signed", [False, True])
def test_identical_classes_claim_no_gain(is_signed):
    expected = compute_significance(SIGNAL_YIELD, BACKGROUND_YIELD)
    for seed in range(10):
        bins = build_bins(make_toy(seed, 0.0, 500, is_signed), binning="optimal")
        assert bins.significance.value == pytest.approx(expected)


@pytest.mark.slow
def test_quoted_significance_is_that_of_the_true_densities():
    toys = [build_bins(make_toy(seed, 1.0), binning="optimal") for seed in range(100)]
    quoted = np.mean([bins.significance.value for bins in toys])
    assert quoted == pytest.approx(np.mean([compute_true_significance(1.0, bins.edges) for bins in toys]), rel=0.02)
    assert quoted < compute_true_significance(1.0, np.linspace(-5, 6, 500))


def test_optimal_bins_of_discrete_and_constant_scores():
    events = make_two_class_events(np.repeat([0, 1, 2], [50, 100, 200]), np.repeat([0, 1, 2], [300, 100, 20]))
    assert build_bins(events, binning="optimal").samples["background"].sum_weights == (300, 100, 20)
    assert len(build_bins(make_two_class_events([0.5] * 9, [0.5] * 30), binning="optimal").edges) == 2


@pytest.mark.parametrize("keys", [{"channels": 3}, {"channels": 3, "binning": "optimal"}, {"edges": [-1, 0, 1, 9]}])
def test_channels_are_histograms_of_the_observable(keys):
    events = make_mass_events()
    bins = build_bins(events, observable={"mass": MASS_EDGES}, **keys)
    assert [channel.name for channel in bins.channels] == ["score_1", "score_2", "score_3"]
    scores, yields = events.scores["score"], {"signal": [], "background": []}
    for index, channel in enumerate(bins.channels):
        assert sorted(channel.edges + channel.merged_edges) == list(MASS_EDGES)
        assert min(channel.samples["background"].sum_weights) >= 10 * 0.5
        in_channel = (scores >= bins.edges[index]) & (scores < bins.edges[index + 1])
        for name, in_sample in (("signal", np.arange(6000) < 3000), ("background", np.arange(6000) >= 3000)):
            rows = in_channel & in_sample
            expected = np.histogram(events.spectators["mass"][rows], channel.edges, weights=events.weight[rows])[0]
            assert channel.samples[name].sum_weights == pytest.approx(expected)
            assert bins.samples[name].sum_weights[index] == pytest.approx(expected.sum())
            yields[name].extend(expected)
    assert bins.significance.value == pytest.approx(compute_significance(**yields))


def test_optimal_channels_beat_channels_of_equal_signal():
    events, keys = make_mass_events(30000), {"channels": 3, "observable": {"mass": MASS_EDGES}}
    assert (
        build_bins(events, binning="optimal", **keys).significance.value > build_bins(events, **keys).significance.value
    )


def test_class_that_is_never_predicted_has_no_channel():
    rng, classes = np.random.default_rng(0), ("a", "b", "c")
    events = build_scored_events({name: Toy(name, {"score": np.zeros(200)}) for name in classes})
    events = replace(events, scores={"score": rng.dirichlet([1, 1, 1], 600) * [1, 1, 0]})
    bins = build_bins(events, classes, signal="c")
    assert [channel.name for channel in bins.channels] == ["a", "b"]
    assert [name for name, template in bins.samples.items() if template.sample_class == "signal"] == ["c"]
    assert sum(bins.samples["c"].sum_weights) == pytest.approx(200)
