"""Multiclass and regression boosting."""

import numpy as np
import pytest
import uproot
from scipy.special import log_softmax, softmax
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.metrics import log_loss

from hepmva.estimators import BDT, BDTRegressor
from hepmva.methods.trees.bdt import BDTLearner
from hepmva.utils.errors import InputError
from tests.support.generators import generate_sine_regression

MEANS = np.array([[0, 0, 0], [1.5, 0, 0], [0, 1.5, 0], [1, 1, 0]])


def generate_clusters(event_count, seed=0, fractions=None):
    rng = np.random.default_rng(seed)
    y = rng.choice(4, event_count, p=fractions)
    x = rng.normal(MEANS[y])
    return x, y, softmax(-0.5 * ((x[:, None] - MEANS) ** 2).sum(axis=2), axis=1)


@pytest.mark.slow
def test_probabilities_are_for_equal_priors_despite_unequal_class_sizes():
    model = BDT().fit(*generate_clusters(12_000, fractions=[0.55, 0.25, 0.1, 0.1])[:2])
    x, _, truth = generate_clusters(3000, seed=1)
    assert np.abs(model.predict_proba(x) - truth).mean() < 0.03


def test_the_history_is_the_cross_entropy_and_trees_count_for_each_class():
    x, y, _ = generate_clusters(3000)
    model = BDT(trees=30).fit(x, y)
    losses = -log_softmax(model.decision_function(x), axis=1)[np.arange(len(y)), y]
    history = model.diagnostics_.history
    assert history.train[-1] == pytest.approx(np.average(losses, weights=1 / np.bincount(y)[y]), rel=1e-5)
    assert history.kept == 30
    assert np.bincount(model.predictor_.output).tolist() == [30] * 4


def test_regression_is_scikit_learns_gradient_boosting():
    x, y, _ = generate_sine_regression(4000)
    x, weight = np.round(2 * x).clip(-3, 3), np.random.default_rng(1).uniform(0.5, 2, len(y))
    ours = BDTRegressor(trees=25, max_depth=3, subsample=1, min_leaf_events=0, l2=0).fit(x, y, weight)
    theirs = GradientBoostingRegressor(n_estimators=25, max_depth=3).fit(x, y, weight)
    np.testing.assert_allclose(ours.predict(x), theirs.predict(x), atol=1e-5)


@pytest.mark.parametrize("loss", ["squared", "huber"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e200, 0), (1e-3, 1e6)])
def test_a_target_may_have_any_scale_and_offset(loss, scale, offset):
    x, y, truth = generate_sine_regression(3000)
    actual = BDTRegressor(loss=loss, trees=100, max_depth=3).fit(x, offset + scale * y).predict(x)
    assert np.std((actual - offset) / scale - truth) < 0.15


def test_huber_loss_is_robust_to_ten_percent_outliers():
    x, y, truth = generate_sine_regression(4000)
    y[::10] = 1e12
    assert np.abs(BDTRegressor(loss="huber").fit(x, y).predict(x) - truth).mean() < 0.15


def test_hubers_loss_does_not_mistake_an_exact_minority_for_outliers():
    x = np.arange(3000)[:, None] % 10
    actual = BDTRegressor(loss="huber", trees=300).fit(x, 5.0 * (x[:, 0] == 9)).predict([[0], [9]])
    assert actual == pytest.approx([0, 5], abs=1e-3)


def test_early_stopping_limits_trees_on_pure_noise():
    x, _, _ = generate_sine_regression(3000)
    model = BDTRegressor().fit(x, np.random.default_rng(7).normal(size=len(x)))
    assert model.diagnostics_.history.kept < 100
    assert model.predict(x).std() < 0.15


@pytest.mark.slow
def test_regression_follows_signed_weights():
    """Pairs of independent events of weight +1 and -1 are added, with targets that are too high."""
    x, y, truth = generate_sine_regression(12_000)
    y[6000:] += 3
    weight = np.append(np.ones(6000), np.resize([1, -1], 6000))
    keep, absolute = (
        np.mean(BDTRegressor(negative_weights=rule).fit(x, y, weight).predict(x) - truth) for rule in ("keep", "abs")
    )
    assert abs(keep) < 0.3 < 1.3 < absolute


@pytest.mark.parametrize("task", ["multiclass", "squared", "huber"])
@pytest.mark.slow
def test_every_thread_count_gives_the_same_scores(task):
    x, y, _ = (generate_clusters if task == "multiclass" else generate_sine_regression)(30_000)
    model = BDT(trees=12) if task == "multiclass" else BDTRegressor(trees=25, loss=task)
    single_threaded, multi_threaded = (model.set_params(threads=n).fit(x, y).predictor_.value for n in (1, 3))
    np.testing.assert_array_equal(single_threaded, multi_threaded)


@pytest.mark.parametrize(
    ("options", "task"),
    [({"boost": "ada"}, "regression"), ({"boost": "ada"}, "multiclass"), ({"loss": "huber"}, "binary")],
)
def test_options_incompatible_with_the_task_are_rejected(options, task):
    with pytest.raises(InputError, match="{}: {}".format(*next(iter(options.items())))):
        BDTLearner(**options).check_task(task)


@pytest.mark.slow
def test_log_loss_is_below_random_forest_on_tmva_multiclass_example(public_data):
    with uproot.open(public_data / "tmva_tutorial/tmva_multiclass_example.root") as file:
        trees = [file[name].arrays(library="np") for name in ("TreeS", "TreeB0", "TreeB1", "TreeB2")]
    x = np.vstack([np.column_stack([tree[f"var{i}"] for i in range(1, 5)]) for tree in trees])
    y = np.repeat(np.arange(4), [len(tree["var1"]) for tree in trees])
    ours, theirs = (
        log_loss(y[1::2], model.fit(x[::2], y[::2]).predict_proba(x[1::2]))
        for model in (BDT(), RandomForestClassifier(50, min_samples_leaf=3, random_state=0))
    )
    assert ours < theirs
