"""`Reweighter` against known density ratios."""

import numpy as np
import pandas as pd
import pytest

import hepmva
from hepmva.methods import Reweighter


def compute_error(weight, expected):
    return np.abs(weight / weight.mean() - expected / expected.mean()).mean()


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def test_weights_follow_the_ratio_and_preserve_the_signed_yield(rng):
    original, weight = rng.normal(size=(8000, 2)), rng.normal(1, 0.6, 8000)
    reweighter = Reweighter().fit(original, rng.normal([0.5, 0], 1, (8000, 2)), weight)
    factors = reweighter.predict_weights(original)
    assert compute_error(factors, np.exp(0.5 * original[:, 0])) < 0.06
    assert reweighter.predict_weights(original, weight).sum() == pytest.approx(weight.sum(), rel=1e-6)
    np.testing.assert_array_equal(reweighter.predict_weights(original[:50]), factors[:50])


def test_negative_target_weights_subtract_a_background(rng):
    original = rng.normal(size=10_000)
    target = np.concatenate((rng.normal(0.4, 1, 10_000), rng.normal(-1, 0.6, 10_000)))
    target_weight = np.repeat([1.0, 1.0, 1.0, -1.0], 5000)
    factors = Reweighter().fit(original, target, target_weight=target_weight).predict_weights(original)
    assert compute_error(factors, np.exp(0.4 * original)) < 0.08


def test_discrete_and_missing_values_get_their_frequency_ratios(rng):
    values = np.array([0.0, 1.0, 2.0, np.nan])
    original, target = rng.choice(values, 20_000), rng.choice(values, 20_000, p=[0.4, 0.1, 0.35, 0.15])
    np.testing.assert_allclose(Reweighter().fit(original, target).predict_weights(values), [1.6, 0.4, 1.4, 0.6], 0.08)


def test_equal_samples_get_weights_near_one(rng):
    original = rng.normal(size=(3000, 3))
    assert Reweighter().fit(original, rng.normal(size=(3000, 3))).predict_weights(original).std() < 0.08


def test_fitted_events_get_out_of_fold_weights(rng):
    # In-sample factors would move the original's mean towards the target's fluctuation in each of the 10 variables.
    original, target = rng.normal(size=(150, 10)), rng.normal(0.3, 1, (3000, 10))
    reweighter = Reweighter().fit(original, target)
    out_of_fold, in_sample = (np.log(reweighter.predict_weights(x)) for x in (original, original + 1e-4))
    assert out_of_fold.mean() > in_sample.mean() + 0.02


@pytest.mark.parametrize(("shift", "max_factor", "limit"), [(3, None, 50), (3, 5, 5), (100, None, 50)])
def test_factors_are_limited_without_overlap(rng, shift, max_factor, limit):
    original = rng.normal(size=4000)
    reweighter = Reweighter(max_factor).fit(original, rng.normal(shift, 1, 4000))
    factors = reweighter.predict_weights(np.append(original, [1e30, -1e30, np.inf]))
    assert 0 < factors.min() <= factors.max() <= limit * (1 + 1e-6)
    assert factors[:4000].mean() == pytest.approx(1, rel=1e-6)


@pytest.mark.slow
def test_network_learns_an_interaction_of_three_variables(rng):
    original, candidates, test = rng.normal(size=(3, 30_000, 3))
    target = candidates[rng.random(30_000) < 0.5 + 0.45 * np.tanh(2 * candidates.prod(axis=1))]
    factors = Reweighter().fit(original, target).predict_weights(test)
    expected = 1 + 0.9 * np.tanh(2 * test.prod(axis=1))
    assert compute_error(factors, expected) < 0.4 * compute_error(np.ones(len(test)), expected)


def test_saved_model_predicts_the_factors_of_new_events(rng, tmp_path):
    original, target, new = (pd.DataFrame(rng.normal(m, 1, (500, 2)), columns=["a", "b c"]) for m in (0, 0.5, 0))
    reweighter = Reweighter().fit(original, target)
    reweighter.save(tmp_path / "weights.hepmva")
    np.testing.assert_array_equal(
        hepmva.load(tmp_path / "weights.hepmva").predict(new), reweighter.predict_weights(new)
    )


@pytest.mark.parametrize(
    ("weight", "message"), [(-np.ones(100), "target sample sum to -100"), (np.ones(7), "target_weight has the shape")]
)
def test_invalid_weights_are_refused(rng, weight, message):
    with pytest.raises(hepmva.InputError, match=message):
        Reweighter().fit(rng.normal(size=100), rng.normal(size=100), target_weight=weight)
