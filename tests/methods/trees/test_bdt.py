from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeRegressor

from hepmva.data.training_set import TrainingSet
from hepmva.estimators import BDT
from hepmva.methods import fitting
from hepmva.methods.trees.bdt import BDTLearner
from hepmva.utils import hashing
from hepmva.utils.errors import InputError
from tests.support.generators import generate_centered_gaussians

UNREGULARISED = {"subsample": 1, "variable_share": 1, "min_leaf_events": 0, "l2": 0}


def compute_logit_error(model):
    x, _ = generate_centered_gaussians(5000, seed=99, variable_count=model.n_features_in_)
    return np.sqrt(np.mean((model.decision_function(x) - x[:, 0] - x[:, 1]) ** 2))


def are_trees_equal(first, second):
    return all(np.array_equal(getattr(first, f.name), getattr(second, f.name)) for f in fields(first))


@pytest.mark.slow
@pytest.mark.parametrize("boost", ["gradient", "ada"])
def test_the_output_is_the_log_likelihood_ratio_for_unequal_class_sizes(boost):
    x, y = generate_centered_gaussians(40_000)
    keep = (y == 0) | (np.arange(len(y)) < 12_000)
    model = BDT(boost=boost).fit(x[keep], y[keep])
    x, _ = generate_centered_gaussians(5000, seed=1)
    assert np.polyfit(model.decision_function(x), x[:, 0] + x[:, 1], 1) == pytest.approx([1, 0], abs=0.1)
    assert compute_logit_error(model) < 0.35


@pytest.mark.parametrize("depth", [1, 3, 5])
def test_one_tree_matches_scikit_learn(depth):
    rng = np.random.default_rng(0)
    x, y = generate_centered_gaussians(20_000)
    x, weight = np.round(2 * x).clip(-3, 3), rng.uniform(0.5, 2, len(y))
    weight /= np.bincount(y, weight)[y]
    ours = BDT(trees=1, max_depth=depth, learning_rate=1, **UNREGULARISED).fit(x, y, weight)
    theirs = DecisionTreeRegressor(max_depth=depth).fit(x, 4 * y - 2, weight)
    np.testing.assert_allclose(ours.decision_function(x), theirs.predict(x), atol=1e-5)


@pytest.mark.parametrize("depth", [3, 12])
def test_scoring_routes_events_as_training_did(depth):
    x, y = generate_centered_gaussians(6000)
    x[np.random.default_rng(0).random(x.shape) < 0.2] = np.nan
    model = BDT(trees=30, max_depth=depth).fit(x, y)
    loss = np.logaddexp(0, (1 - 2 * y) * model.decision_function(x)).mean()
    assert model.diagnostics_.history.train[-1] == pytest.approx(loss, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"trees": 25}, {"trees": 15, "boost": "ada"}, {"learning_rate": 0.3}])
def test_every_thread_count_gives_the_same_trees(options):
    rng = np.random.default_rng(1)
    x, y = generate_centered_gaussians(50_000, variable_count=7)
    x[rng.random(x.shape) < 0.05] = np.nan
    weight = 10 ** rng.uniform(-5, 5, len(y)) * rng.choice([1, 1, 1, -1], len(y))
    single_threaded, *others = (BDT(threads=n, **options).fit(x, y, weight).predictor_ for n in (1, 2, 5))
    assert all(are_trees_equal(single_threaded, other) for other in others)


def test_concurrent_fits_give_the_same_trees():
    x, y = generate_centered_gaussians(20_000)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: BDT(trees=40).fit(x, y).predictor_, range(4))
    assert all(are_trees_equal(first, other) for other in others)


def test_the_order_of_events_changes_no_cut():
    x, y = generate_centered_gaussians(5000)
    data = TrainingSet(x, y.astype(np.int8), np.ones(len(y)), hashing.hash_integers(np.arange(len(y)), 1))
    shuffled = data.select_rows(np.random.default_rng(0).permutation(len(y)))
    first, second = (fitting.fit_learner(BDTLearner(learning_rate=0.2), d, 1).predictor for d in (data, shuffled))
    np.testing.assert_allclose(first.predict_raw(x), second.predict_raw(x), atol=1e-5)


def test_weights_of_1e_minus_10_keep_their_precision():
    x = np.repeat([[0], [1], [2]], 20_000, axis=0)
    y = np.concatenate([np.arange(20_000) % 4 < fraction for fraction in (2, 1, 3)])
    weight = np.where(x[:, 0] == 0, 1.0, 1e-10)
    model = BDT(trees=20, learning_rate=1, **UNREGULARISED).fit(x, y, weight)
    np.testing.assert_allclose(model.decision_function([[0], [1], [2]]), np.log([1, 1 / 3, 3]), atol=1e-4)


@pytest.mark.slow
def test_one_outlier_weight_does_not_degrade_auc():
    x, y = generate_centered_gaussians(10_000)
    weight = np.ones(len(y))
    weight[0] = 3000
    test, labels = generate_centered_gaussians(10_000, seed=5)
    assert roc_auc_score(labels, BDT().fit(x, y, weight).decision_function(test)) > 0.81


def test_fit_is_invariant_to_weight_scale_and_zero_weight_events():
    x, y = generate_centered_gaussians(3000)
    weight = np.random.default_rng(0).uniform(-0.3, 2, len(y))
    padded = np.vstack((9 * x[:50], x)), np.append(y[:50], y), np.append(np.zeros(50), weight * 2.0**-20)
    assert are_trees_equal(BDT().fit(x, y, weight).predictor_, BDT().fit(*padded).predictor_)


@pytest.mark.parametrize("boost", ["gradient", "ada"])
@pytest.mark.slow
def test_signed_weights_give_lower_error_than_drop_and_abs(boost):
    """Pairs of independent events of weight +1 and -1 are added to the background at high x0."""
    x, y = generate_centered_gaussians(30_000)
    extra = np.random.default_rng(1).normal([1, 0, 0, 0], [0.6, 1, 1, 1], (12_000, 4))
    x, y = np.vstack((x, extra)), np.append(y, np.zeros(len(extra)))
    weight = np.append(np.ones(30_000), np.resize([1, -1], len(extra)))
    keep, drop, absolute = (
        compute_logit_error(BDT(boost=boost, negative_weights=rule).fit(x, y, weight))
        for rule in ("keep", "drop", "abs")
    )
    assert keep < 0.7 * min(drop, absolute)


@pytest.mark.parametrize("boost", ["gradient", "ada"])
def test_region_of_negative_yield_gives_bounded_scores(boost):
    x, y = generate_centered_gaussians(8000)
    region = x[:, 0] > 1
    weight = np.where(region & (y == 0), -1.0, 1.0)
    model = BDT(boost=boost, trees=400, max_depth=2, learning_rate=0.2).fit(x, y, weight)
    scores = model.decision_function(x)
    assert 3 < np.median(scores[region]) < 12
    assert min(model.diagnostics_.history.train) > 0


@pytest.mark.parametrize("logit", [-2, 2])
def test_missing_values_follow_the_most_similar_branch(logit):
    x, y = generate_centered_gaussians(20_000)
    x = x[:, :1].copy()
    x[x * logit > 2] = np.nan
    scores = BDT(trees=60, max_depth=2).fit(x, y).decision_function([[np.nan], [0]])
    assert scores == pytest.approx([0.74 * logit, 0], abs=0.25)


def test_split_on_missingness():
    y = np.arange(200) % 2
    scores = BDT(trees=50).fit(np.where(y, np.nan, 1)[:, None], y).decision_function([[np.nan], [1], [3e38]])
    assert scores[0] > 1 and scores[1] == scores[2] < -1


def test_a_signal_in_the_last_thousandth_of_the_background_is_found():
    rng = np.random.default_rng(0)
    background = rng.random(40_000)
    signal = np.where(rng.random(40_000) < 0.005, rng.uniform(0.9995, 1, 40_000), rng.random(40_000))
    model = BDT().fit(np.append(background, signal)[:, None], np.repeat([0, 1], 40_000))
    inside, outside = model.decision_function([[0.9998], [0.998]])
    assert inside > outside + 1


def test_deep_trees_overtrain_and_early_stopping_does_not():
    x, y = generate_centered_gaussians(4000)
    deep = BDT(trees=200, max_depth=20, early_stopping=False).fit(x, y)
    assert roc_auc_score(y, deep.decision_function(x)) > 0.999
    assert deep.predictor_.sizes.max() > 255
    stopped = BDT(trees=200, max_depth=20, early_stopping=True).fit(x, y)
    history = stopped.diagnostics_.history
    assert len(stopped.predictor_.sizes) == history.kept < 50
    assert history.validation[history.steps.index(history.kept)] == min(history.validation)
    assert compute_logit_error(stopped) < compute_logit_error(deep) / 2


@pytest.mark.parametrize("options", [{"trees": 1}, {"trees": 37, "early_stopping": False}, {"trees": 9, "fits": 3}])
def test_trees_option_sets_the_exact_tree_count(options):
    model = BDT(max_depth=2, **options).fit(*generate_centered_gaussians(500))
    assert len(model.predictor_.sizes) == options["trees"] * options.get("fits", 1)
    assert model.predictor_.sizes.max() == 7
    assert model.diagnostics_.history.validation == ()


@pytest.mark.slow
def test_separable_classes_are_classified_and_stop_early():
    x, y = generate_centered_gaussians(4000)
    x[:, 0] += 20 * y
    model = BDT(learning_rate=0.2, cuts_per_variable=255).fit(x[:3001], y[:3001])
    assert (model.predict(x) == y).all()
    assert model.diagnostics_.history.kept < 2000


def test_min_leaf_events_is_respected():
    x, y = generate_centered_gaussians(4000)
    scores = BDT(trees=1, max_depth=30, subsample=1, min_leaf_events=200).fit(x, y).decision_function(x)
    assert 200 <= np.unique(scores, return_counts=True)[1].min() < 300


@pytest.mark.parametrize("boost", ["gradient", "ada"])
@pytest.mark.parametrize("event_count", [2, 4, 10, 40])
def test_tiny_sample_with_degenerate_variables_gives_finite_scores(event_count, boost):
    y = np.arange(event_count) % 2
    x = np.column_stack((np.ones(event_count), np.full(event_count, np.nan), 2e9 * y, 2e9 * y))
    scores = BDT(boost=boost).fit(x, y).decision_function(x)
    assert np.isfinite(scores).all()
    assert event_count < 10 or scores[1] > scores[0]


def test_one_useful_variable_among_many_constant_ones_is_found():
    x, y = generate_centered_gaussians(2000, variable_count=2)
    model = BDT(trees=5, variable_share=0.01).fit(np.hstack((np.zeros((2000, 100)), x)), y)
    assert model.predictor_.sizes.min() > 7


@pytest.mark.parametrize("options", [{"trees": 0}, {"subsample": 1.5}, {"boost": "xg"}, {"bins": 256}])
def test_invalid_options_are_named_in_the_error(options):
    with pytest.raises(InputError, match=next(iter(options))):
        BDT(**options).fit(*generate_centered_gaussians(10))
