import numpy as np
import pytest
from scipy.special import expit
from sklearn import ensemble
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from hepmva.data.training_set import TrainingSet
from hepmva.estimators import ExtraTrees, ExtraTreesRegressor, Forest, ForestRegressor, Tree, TreeRegressor
from hepmva.methods import fitting
from hepmva.methods.trees.decision_tree import TreeLearner
from hepmva.utils import hashing
from hepmva.utils.errors import InputError
from tests.support.generators import generate_centered_gaussians, generate_sine_regression

CLASSIFIERS = [Tree(), Forest(trees=40), ExtraTrees(trees=40)]
REGRESSORS = [TreeRegressor(), ForestRegressor(trees=40), ExtraTreesRegressor(trees=40)]


def clone_with_options(model, **options):
    return type(model)(**model.get_params() | options)


def discretise(x, missing):
    """Few enough values for a bin each, so that an exact search finds the same cuts."""
    return np.where(np.random.default_rng(2).random(x.shape) < missing, np.nan, np.round(4 * x).clip(-9, 9))


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_a_tree_has_scikit_learns_leaves(criterion, classes, missing):
    x, y = generate_centered_gaussians(8000, class_count=classes)
    x, weight = discretise(x, missing), np.random.default_rng(1).uniform(0.5, 2, len(y))
    weight /= np.bincount(y, weight)[y]
    ours = Tree(criterion=criterion, max_depth=6, min_leaf_events=60, prune=False).fit(x, y, weight)
    theirs = DecisionTreeClassifier(criterion=criterion, max_depth=6, min_samples_leaf=60)
    # Without this, rounding lets it cut a pure node.
    theirs.set_params(min_impurity_decrease=1e-12).fit(x, y, weight)
    actual = ours.predict_proba(x)
    pairs = np.unique(np.column_stack((actual, theirs.apply(x))), axis=0)
    assert len(pairs) == theirs.get_n_leaves() == (ours.predictor_.sizes[0] + 1) // 2
    np.testing.assert_allclose(actual, theirs.predict_proba(x), atol=0.01)


@pytest.mark.parametrize("missing", [0, 0.2])
def test_a_regression_tree_matches_scikit_learn(missing):
    x, y, _ = generate_sine_regression(5000)
    x, weight = discretise(x, missing), np.random.default_rng(1).uniform(0.5, 2, len(y))
    ours = TreeRegressor(min_leaf_events=7, prune=False).fit(x, y, weight)
    theirs = DecisionTreeRegressor(min_samples_leaf=7).fit(x, y, weight)
    np.testing.assert_allclose(ours.predict(x), theirs.predict(x), atol=1e-9)


@pytest.mark.parametrize(
    ("ours", "theirs"), [(Forest, ensemble.RandomForestClassifier), (ExtraTrees, ensemble.ExtraTreesClassifier)]
)
@pytest.mark.slow
def test_forests_separate_as_well_as_scikit_learns(ours, theirs):
    (x, y), (test, labels) = generate_centered_gaussians(3000), generate_centered_gaussians(10_000, seed=1)
    first, second = (
        roc_auc_score(labels, model.fit(x, y).predict_proba(test)[:, 1])
        for model in (ours(trees=50), theirs(50, min_samples_leaf=3, random_state=0))
    )
    assert first > second - 0.002


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(ForestRegressor, ensemble.RandomForestRegressor), (ExtraTreesRegressor, ensemble.ExtraTreesRegressor)],
)
@pytest.mark.slow
def test_forests_regress_as_well_as_scikit_learns(ours, theirs):
    (x, y, _), (test, target, _) = generate_sine_regression(3000), generate_sine_regression(3000, seed=1)
    first, second = (model.fit(x, y).score(test, target) for model in (ours(trees=50), theirs(50, random_state=0)))
    assert first > second - 0.005


@pytest.mark.parametrize("model", [*CLASSIFIERS, Forest(trees=60, subsample=1)], ids=repr)
@pytest.mark.slow
def test_the_output_is_the_log_likelihood_ratio_for_unequal_class_sizes(model):
    x, y = generate_centered_gaussians(30_000)
    keep = (y == 0) | (np.arange(len(y)) < 9000)
    test, _ = generate_centered_gaussians(20_000, seed=1)
    actual = clone_with_options(model).fit(x[keep], y[keep]).decision_function(test)
    truth = expit(test[:, 0] + test[:, 1])
    for low, high in ((-9, -1.5), (-1.5, 0), (0, 1.5), (1.5, 9)):
        inside = (low < actual) & (actual <= high)
        assert expit(actual[inside]).mean() == pytest.approx(truth[inside].mean(), abs=0.04)


def test_forest_logit_is_near_zero_for_identical_classes():
    x, y = generate_centered_gaussians(4000)
    assert np.abs(Forest(trees=40).fit(x[:, 2:], y).decision_function(x[:, :2])).max() < 0.5


@pytest.mark.parametrize("model", [Tree, TreeRegressor])
def test_pruning_keeps_only_the_informative_cuts(model):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 10, (10_000, 3))
    y = rng.random(len(x)) < np.where((x[:, 0] > 4) & (x[:, 1] > 2), 0.8, 0.2)
    unpruned, pruned = (model(prune=prune, min_leaf_events=5).fit(x, y) for prune in (False, True))
    assert unpruned.predictor_.sizes[0] > 500
    assert pruned.predictor_.sizes[0] < 20
    root, _, right, *_ = pruned.diagnostics_.tree
    assert (root.question, right.question) == ("x0 <= 4.5", "x1 <= 2.5")


def test_diagram_matches_the_events_in_each_node():
    x, y = generate_centered_gaussians(6000)
    x = discretise(x, 0.1)
    model = Tree(min_leaf_events=20).fit(x, y)
    nodes, members = model.diagnostics_.tree, {0: np.ones(len(y), bool)}
    assert len(nodes) <= 15
    for index, node in enumerate(nodes):
        assert (node.share, node.purity) == pytest.approx((members[index].mean(), y[members[index]].mean()))
        if node.question:
            name, test, *rest = node.question.split()
            values = x[:, int(name[1:])]
            yes = ~np.isnan(values) if test == "is" else values <= float(rest[0])
            yes |= np.isnan(values) & node.question.endswith("or missing")
            members[node.yes], members[node.no] = members[index] & yes, members[index] & ~yes
    ends = [max(node.hidden_leaves, 1) for node in nodes if not node.question]
    assert len(ends) < sum(ends) == (model.predictor_.sizes[0] + 1) // 2


@pytest.mark.parametrize("model", CLASSIFIERS, ids=repr)
def test_split_on_missingness(model):
    y = np.arange(400) % 2
    x = np.where(y, np.nan, np.arange(400))[:, None]
    scores = clone_with_options(model).fit(x, y).decision_function([[np.nan], [100], [3e38]])
    assert scores[0] > 3 and max(scores[1:]) < -3


@pytest.mark.parametrize("model", CLASSIFIERS + REGRESSORS, ids=repr)
@pytest.mark.slow
def test_neither_threads_nor_the_order_of_events_change_a_cut(model):
    x, y = generate_centered_gaussians(6000, class_count=3)
    weight = 2.0 ** np.random.default_rng(0).integers(-15, 15, len(y))
    single_threaded, multi_threaded = (
        clone_with_options(model, threads=n).fit(discretise(x, 0.1), y, weight).predictor_ for n in (1, 3)
    )
    np.testing.assert_array_equal(single_threaded.value, multi_threaded.value)
    keys = hashing.hash_integers(np.arange(len(y)), 1)
    data = TrainingSet(x, y.astype(np.int8), np.ones(len(y)), keys, "multiclass", ("a", "b", "c"))
    shuffled = data.select_rows(np.random.default_rng(0).permutation(len(y)))
    first, second = (fitting.fit_learner(model.as_learner(), rows, 1).predictor for rows in (data, shuffled))
    np.testing.assert_array_equal(first.threshold, second.threshold)


@pytest.mark.parametrize("model", CLASSIFIERS, ids=repr)
@pytest.mark.slow
def test_signed_weights_cancel(model):
    """Pairs of independent events of weight +1 and -1 are added to the background, on top of the signal."""
    x, y = generate_centered_gaussians(12_000)
    extra = np.random.default_rng(1).normal([1, 1, 0, 0], [0.6, 0.6, 1, 1], (6000, 4))
    weight = np.append(np.ones(len(y)), np.resize([1, -1], len(extra)))
    x, y = np.vstack((x, extra)), np.append(y, np.zeros(len(extra)))
    test = np.random.default_rng(2).normal([1, 1, 0, 0], [0.6, 0.6, 1, 1], (3000, 4))
    fits = (clone_with_options(model, negative_weights=rule).fit(x, y, weight) for rule in ("keep", "abs"))
    keep, absolute = (np.mean(fit.predict_proba(test)[:, 1] - expit(test[:, :2].sum(1))) for fit in fits)
    assert abs(keep) < 0.1 < 0.3 < abs(absolute)


@pytest.mark.parametrize("model", REGRESSORS, ids=repr)
def test_huber_loss_is_robust_to_outliers_at_any_scale(model):
    x, y, truth = generate_sine_regression(4000)
    y[::20] = 1e9
    actual = clone_with_options(model, loss="huber").fit(x, 1e6 + 1e-3 * y).predict(x)
    assert np.abs(1e3 * (actual - 1e6) - truth).mean() < 0.25


@pytest.mark.parametrize("model", CLASSIFIERS + REGRESSORS + [TreeRegressor(loss="huber")], ids=repr)
@pytest.mark.parametrize("event_count", [2, 3, 10, 60])
def test_tiny_sample_with_degenerate_variables_gives_finite_scores(model, event_count):
    y = np.arange(event_count) % 2
    x = np.column_stack((np.ones(event_count), np.full(event_count, np.nan), 2e9 * y))
    raw = clone_with_options(model).fit(x, y).predictor_.predict_raw(x.astype(np.float32))
    assert np.isfinite(raw).all()
    assert event_count < 10 or raw[1, 0] > raw[0, 0]


@pytest.mark.slow
def test_forest_size_is_bounded_for_large_samples():
    x, y = generate_centered_gaussians(200_000, class_count=4)
    assert ExtraTrees(trees=1).fit(x, y).predictor_.sizes.sum() < 16_000


def test_entropy_is_rejected_for_regression():
    with pytest.raises(InputError, match="entropy only for classes"):
        TreeLearner(criterion="entropy").check_task("regression")
