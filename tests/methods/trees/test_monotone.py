"""Monotone constraints of boosted trees."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.isotonic import IsotonicRegression

from hepmva.methods import BDT, BDTRegressor
from hepmva.methods.trees.bdt import BDTLearner
from hepmva.utils.errors import InputError


def generate_events(seed, missing_fraction=0.0, event_count=600):
    """Return inputs, whose column 0 is constant, and a target that is not monotone in any column."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(event_count, 4))
    target = x[:, 1] + np.sin(4 * x[:, 1]) - x[:, 2] + 2 * x[:, 2] * x[:, 3] + rng.normal(size=event_count)
    x[rng.random(x.shape) < missing_fraction] = np.nan
    x[:, 0] = 1
    return x, target


def compute_increments(predict, x, column):
    grid = np.r_[-1e30, np.linspace(-3, 3, 60), 1e30]
    rows = np.repeat(x[:40], len(grid), axis=0)
    rows[:, column] = np.tile(grid, 40)
    return np.diff(predict(rows).reshape(40, -1), axis=1)


@pytest.mark.slow
@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 1000),
    kind=st.sampled_from(["gradient", "ada", "squared", "huber"]),
    directions=st.dictionaries(st.integers(0, 3), st.sampled_from([1, -1]), min_size=1),
    missing_fraction=st.sampled_from([0.0, 0.2]),
    min_weight=st.sampled_from([1.0, -0.2]),
    options=st.fixed_dictionaries(
        {
            "max_depth": st.integers(1, 9),
            "l2": st.sampled_from([0, 3]),
            "min_leaf_events": st.sampled_from([0, 5]),
            "fits": st.integers(1, 2),
            "early_stopping": st.booleans(),
            "transform": st.sampled_from([(), "standardise", "gaussianise"]),
        }
    ),
)
def test_prediction_is_monotone(seed, kind, directions, missing_fraction, min_weight, options):
    x, target = generate_events(seed, missing_fraction)
    weight = np.random.default_rng(seed).uniform(min_weight, 2, len(x))
    options |= {"trees": 15, "monotone": directions}
    if kind in ("gradient", "ada"):
        predict = BDT(boost=kind, **options).fit(x, target > 0, weight).decision_function
    else:
        predict = BDTRegressor(loss=kind, **options).fit(x, target, weight).predict
    for column, direction in directions.items():
        assert (direction * compute_increments(predict, x, column) >= 0).all()


def test_unconstrained_prediction_is_not_monotone():
    x, target = generate_events(1)
    assert compute_increments(BDTRegressor(trees=15).fit(x, target).predict, x, 1).min() < -0.1


def test_one_variable_approaches_isotonic_regression():
    x = np.repeat(np.linspace(-2, 2, 40), 20)[:, None]
    target = x[:, 0] + np.sin(4 * x[:, 0])
    model = BDTRegressor(trees=300, subsample=1, l2=0, loss="squared", monotone={0: "increasing"}).fit(x, target)
    expected = IsotonicRegression().fit_transform(x[:, 0], target)
    assert np.mean((model.predict(x) - target) ** 2) < 1.1 * np.mean((expected - target) ** 2)


@pytest.mark.parametrize("direction", [1, -1])
def test_missing_values_are_not_ordered(direction):
    x = np.repeat([0.0, 1.0, np.nan], 100)[:, None]
    for missing_target in (-5.0, 0.5 * direction, 5.0):
        target = np.repeat([0.0, direction, missing_target], 100)
        model = BDTRegressor(trees=150, loss="squared", monotone={0: direction}).fit(x, target)
        np.testing.assert_allclose(model.predict(x), target, atol=0.02)


def test_names_indices_and_thread_counts_give_the_same_trees():
    x, target = generate_events(2, 0.1, 20_000)
    frame = pd.DataFrame(x, columns=list("abcd"))
    by_name = BDT(trees=5, monotone={"b": "Increasing", "c": "decreasing"}, threads=1).fit(frame, target > 0)
    by_index = BDT(trees=5, monotone={1: 1, 2: -1}, threads=2).fit(x, target > 0)
    np.testing.assert_array_equal(by_name.decision_function(frame), by_index.decision_function(x))
    assert by_index.as_learner().with_options({"trees": 5}) == by_index.as_learner()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monotone": {4: 1}}, "index from 0 to 3"),
        ({"monotone": {"x1": 1, 1: -1}}, "constrained twice"),
        ({"monotone": {1: "up"}}, "'increasing' or 'decreasing'"),
        ({"monotone": (0, 1, 0, 0)}, "a direction for each constrained variable"),
        ({"monotone": {1: 1}, "transform": "pca"}, "mixes the variables"),
    ],
)
def test_invalid_constraints_are_rejected(options, message):
    x, target = generate_events(3)
    with pytest.raises(InputError, match=message):
        BDT(trees=1, **options).fit(x, target > 0)


def test_multiclass_and_unknown_names_are_rejected_before_training():
    learner = BDTLearner(monotone={"log(ip)": "increasing"})
    with pytest.raises(InputError, match="single score"):
        learner.check_task("multiclass")
    with pytest.raises(InputError, match="not the name of an input variable"):
        learner.check_variables(["pt"], ["pt"])
