"""The sculpting test on sWeighted toys: a Gaussian peak on a falling background."""

import numpy as np
import pytest
from scipy import stats

from hepmva.evaluation.diagnostics.sculpting import check_sculpting
from hepmva.evaluation.diagnostics.sweights import has_sweights
from hepmva.evaluation.statistics.weighted_sample import ClassRows, ProcessRows

BIN_COUNT = 20


def make_rows(weight, event=None):
    return ClassRows((ProcessRows("background", np.arange(len(weight)), weight, event, 1.0, np.sum(weight**2)),))


def make_toy(seed, signal_count=1500, background_count=3000):
    """Return each event's mass, background sWeight, and a score that is independent of the mass."""
    rng, yields = np.random.default_rng(seed), np.array([signal_count, background_count])
    shapes = stats.norm(0.4, 0.05), stats.truncexpon(1)
    mass = np.concatenate([shape.rvs(size, rng) for shape, size in zip(shapes, yields, strict=True)])
    densities = np.array([shape.pdf(mass) for shape in shapes])
    ratios = densities / (yields @ densities)
    weight = np.linalg.solve(ratios @ ratios.T, ratios)[1]
    return mass, weight, rng.normal(np.repeat([1.5, 0], yields))


def run_sculpting_test(mass, weight, passes, event=None, sweights=None):
    rows, bins = make_rows(weight, event), (mass * BIN_COUNT).astype(np.int16)
    sweights = has_sweights(rows, mass) if sweights is None else sweights
    return check_sculpting("mass", 0, rows, bins, BIN_COUNT, passes, sweights)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cut", "rows_per_event"),
    [(0.0, 1), pytest.param(1.3, 1, marks=pytest.mark.slow), pytest.param(0.7, 3, marks=pytest.mark.slow)],
)
def test_p_values_are_uniform_for_score_independent_of_mass(cut, rows_per_event):
    p_values = []
    for seed in range(150):
        mass, weight, score = make_toy(seed)
        event = np.repeat(np.arange(len(mass)), rows_per_event)
        p_values.append(run_sculpting_test(mass[event], weight[event], score[event] > cut, event).p_value)
    assert stats.kstest(p_values, "uniform").pvalue > 0.01
    assert np.mean(np.array(p_values) < 0.01) <= 0.03


def test_shape_is_unchanged_where_standard_weighted_test_raises_false_alarm():
    mass, weight, score = make_toy(0, 30_000, 60_000)
    assert run_sculpting_test(mass, weight, score > 1, sweights=False).sculpted
    result = run_sculpting_test(mass, weight, score > 1)
    assert (result.sweights, result.sculpted) == (True, False)
    before = np.histogram(mass, BIN_COUNT, (0, 1), weights=weight)[0] / weight.sum()
    assert np.all(np.abs(result.after.values - before) < 4 * np.array(result.after.errors))


@pytest.mark.parametrize("shift", [lambda mass: mass - 0.5, lambda mass: -4 * (mass - 0.5) ** 2])
def test_true_sculpting_is_detected(shift):
    for seed in range(10):
        mass, weight, score = make_toy(seed, 3000, 6000)
        result = run_sculpting_test(mass, weight, score + shift(mass) > 0.7)
        assert result.sculpted
        assert result.p_value < 1e-3


def test_only_signed_weights_that_follow_the_spectator_are_sweights():
    mass, weight, score = make_toy(0)
    signs = np.where(np.random.default_rng(1).uniform(size=len(mass)) < 0.1 + 0.2 * mass, -1.0, 1.0)
    assert has_sweights(make_rows(1e-6 * weight), mass)
    assert not has_sweights(make_rows(weight), np.random.default_rng(2).permutation(score))
    assert not has_sweights(make_rows(np.sort(weight)), np.zeros(len(mass)))
    assert not has_sweights(make_rows(weight), np.full(len(mass), np.nan))
    assert not has_sweights(make_rows(signs), mass)
    assert not has_sweights(make_rows(1 + mass), mass)
