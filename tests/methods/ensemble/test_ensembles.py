import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV

from hepmva.data.training_set import TrainingSet
from hepmva.estimators import Bagging, BaggingRegressor
from hepmva.methods import KNN, Fisher, Stack, StackRegressor, fitting
from hepmva.methods.ensemble.bagging import BaggingLearner
from hepmva.methods.ensemble.stack import StackLearner
from hepmva.methods.parsing import parse_learner
from hepmva.utils import hashing
from hepmva.utils.errors import InputError
from hepmva.utils.options import validate_options
from tests.methods.neural.toys import (
    generate_nonlinear_regression,
    generate_shifted_normals,
    generate_three_classes,
    generate_xor_problem,
)

NEAREST_NEIGHBOUR = {"type": "knn", "k": 1, "scaling": "equal"}
OVERFITTING_BDT = {"type": "bdt", "trees": 30, "max_depth": 12, "learning_rate": 1, "min_leaf_events": 1}


def get_reference_points(combination):
    return [member.references.points for member in combination.members]


def test_bagging_reduces_variance_and_calibrates():
    (x, y), (test, labels) = generate_shifted_normals(2000), generate_shifted_normals(5000, seed=1)
    alone = KNN(k=1, scaling="equal").fit(x, y).decision_function(test)
    bagged = Bagging(method=NEAREST_NEIGHBOUR, subsample=0.1).fit(x, y).decision_function(test)
    assert roc_auc_score(labels, bagged) > roc_auc_score(labels, alone) + 0.08
    assert np.polyfit(bagged, test[:, 0], 1)[0] == pytest.approx(1, abs=0.15)


def test_bagging_is_calibrated_out_of_bag():
    (x, y), (test, labels) = generate_shifted_normals(2000), generate_shifted_normals(5000, seed=1)
    bagged = Bagging(method=OVERFITTING_BDT, models=8).fit(x, y)
    assert log_loss(y, bagged.predict_proba(x)) < 0.55 < log_loss(labels, bagged.predict_proba(test)) < 0.66


def test_bagged_regression_is_the_mean_of_its_fits():
    x, y, _ = generate_nonlinear_regression(500)
    bagged = BaggingRegressor(method="linear", models=4).fit(x, y)
    item = [member.predict_raw(np.float32(x))[:, 0] for member in bagged.predictor_.members]
    np.testing.assert_allclose(bagged.predict(x), np.mean(item, axis=0), atol=1e-12)
    assert len({values[0] for values in item}) == 4


@pytest.mark.parametrize(
    ("learner", "fraction"),
    [
        (BaggingLearner(method=NEAREST_NEIGHBOUR, models=4, subsample="30%"), 0.3),
        (StackLearner(methods=[NEAREST_NEIGHBOUR], folds=4), 0.75),
    ],
    ids=["bagging", "stack"],
)
def test_sampling_keeps_rows_of_an_event_together_in_any_order(learner, fraction):
    event = np.arange(3000) // 3
    x = np.float32(np.column_stack((event, np.arange(3000), event % 2)))
    data = TrainingSet(x, np.int8(event % 2), np.ones(3000), hashing.hash_integers(event, 1))
    point_sets = get_reference_points(fitting.fit_learner(learner, data, 1).predictor)
    shuffled = get_reference_points(
        fitting.fit_learner(learner, data.select_rows(np.random.default_rng(0).permutation(3000)), 1).predictor
    )
    for points, shuffled_points in zip(point_sets, shuffled, strict=True):
        assert set(np.bincount(points[:, 0].astype(int))) == {0, 3}
        assert len(points) / 3000 == pytest.approx(fraction, abs=0.05)
        np.testing.assert_array_equal(points, shuffled_points)


@pytest.mark.parametrize("ensemble", [lambda m: Bagging(method=m, models=3), lambda m: Stack(methods=[m], folds=3)])
def test_a_member_keeps_its_transform_and_its_rule_for_negative_weights(ensemble):
    x, y, logit = generate_xor_problem(3000)
    fitted = ensemble(Fisher(transform="polynomial")).fit(x, y)
    assert roc_auc_score(y, fitted.decision_function(x)) > roc_auc_score(y, logit) - 0.01
    weight = np.where(x[:, 2] > 1, -0.5, 1)
    fitted = ensemble(NEAREST_NEIGHBOUR | {"negative_weights": "drop"}).fit(x, y, weight)
    assert max(points[:, 2].max() for points in get_reference_points(fitted.predictor_)) <= 1


def test_stack_outperforms_complementary_members():
    def generate_problem(seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(6000, 12))
        return x, rng.logistic(size=6000) < 0.4 * x[:, 2:].sum(axis=1) + 2 * np.sin(3 * x[:, 0])

    (x, y), (test, labels) = generate_problem(0), generate_problem(1)
    members = ["fisher", {"type": "bdt", "trees": 15, "max_depth": 3}]
    both, *alone = (
        roc_auc_score(labels, Stack(methods=methods, folds=3).fit(x, y).decision_function(test))
        for methods in (members, *members)
    )
    assert both > max(alone) + 0.03


def test_stack_gives_low_weight_to_an_overfitted_member():
    stack = Stack(methods={"fisher": None, "deep": OVERFITTING_BDT}, folds=3).fit(*generate_shifted_normals(4000))
    weights = stack.predictor_.weights
    assert weights[:3].sum() > 0.7
    assert weights[3:].sum() < 0.05


def test_stack_drops_a_member_of_zero_weight():
    rng = np.random.default_rng(0)
    y = np.arange(4000) % 2
    noise = rng.normal(size=4000)
    x = np.column_stack((noise + y, noise + 0.5 * rng.normal(size=4000)))
    blind = {"type": "fisher", "transform": {"pca": 1}}
    stack = Stack(methods={"fisher": None, "blind": blind, "again": blind}, folds=3).fit(x, y)
    member_count = len(stack.predictor_.members)
    assert (member_count, stack.diagnostics_.notes[-1]) == (3, "Left out for adding nothing: blind, again.")


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-30, 0), (1, 1e9)])
def test_a_stack_of_regressors_keeps_the_precision_of_an_exact_member(scale, offset):
    x = np.float32(generate_nonlinear_regression(600)[0])
    y = x @ [1.0, 2.0, 3.0]
    stack = StackRegressor(methods=["knn", "linear", "linear"], folds=3).fit(x, y * scale + offset)
    np.testing.assert_allclose((stack.predict(x) - offset) / scale, y, atol=1e-4)


@pytest.mark.slow
def test_a_stack_with_huber_loss_resists_outliers():
    x, y, truth = generate_nonlinear_regression(2000)
    y[::20] += 1000
    assert np.abs(StackRegressor(loss="huber", folds=3).fit(x, y).predict(x) - truth).mean() < 0.08


@pytest.mark.slow
def test_default_stack_approaches_the_optimal_classifier():
    x, y, _ = generate_xor_problem(2000)
    test, labels, logit = generate_xor_problem(4000, seed=1)
    assert (
        roc_auc_score(labels, Stack(folds=3).fit(x, y).decision_function(test)) > roc_auc_score(labels, logit) - 0.005
    )
    (x, y, _), (test, labels, logits) = generate_three_classes(1500), generate_three_classes(3000, seed=1)
    assert Stack(folds=3).fit(x, y).score(test, labels) > np.mean(logits.argmax(axis=1) == labels) - 0.01


@pytest.mark.slow
def test_a_large_sample_gets_fewer_fits():
    assert len(Stack(methods="fisher").fit(*generate_shifted_normals(400_000, 1)).predictor_.members) == 2
    assert len(Stack(methods="fisher").fit(*generate_shifted_normals(400, 1)).predictor_.members) == 10


@pytest.mark.parametrize("ensemble", [Bagging(method="fisher"), Stack(methods="fisher")], ids=repr)
def test_tiny_sample_with_signed_weights_gives_finite_scores(ensemble):
    x, y = generate_shifted_normals(12)
    assert np.isfinite(ensemble.fit(x, y, [1] * 10 + [-1] * 2).decision_function(x)).all()


def test_a_class_of_one_event_cannot_be_stacked():
    with pytest.raises(InputError, match="too few training events"):
        Stack(methods="fisher").fit([[0], [1], [2]], [0, 0, 1])


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("LDA", {"LDA": "fisher"}),
        (["knn", {"type": "knn", "k": 3}, Fisher()], {"knn": "knn", "knn_2": "knn", "fisher": "fisher"}),
        ({"knn": None, "near": {"Type": "knn"}, "line": "lda"}, {"knn": "knn", "near": "knn", "line": "fisher"}),
        ([{"knn": {"k": 3}}, {"name": "line", "type": "fisher"}], {"knn": "knn", "line": "fisher"}),
    ],
)
def test_member_list_syntaxes_are_parsed(spec, expected):
    assert {name: member.type for name, member in StackLearner(methods=spec).methods.items()} == expected


def build_nested_stack(depth, width=1):
    options = "fisher"
    for _ in range(depth):
        options = {"type": "stack", "folds": 2, "methods": [options] * width}
    return options


def test_ensembles_nest():
    x, y = generate_shifted_normals(600)
    assert Bagging(method=build_nested_stack(2), models=2).fit(x, y).score(x, y) > 0.65


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (build_nested_stack(4), "at most 3 deep"),
        (build_nested_stack(3000, 30), "at most 3 deep"),
        ({"methods": {"type": "bagging", "method": "fisher", "models": 1000}}, "10,000 fits"),
        ({"methods": []}, "from 1 to 30 methods"),
        ({"methods": ["fischer"]}, "Did you mean 'fisher'"),
        ({"methods": [3]}, "expected a method's type"),
        ({"methods": {"knn": {"kk": 1}}}, "methods: knn: kk: unknown key"),
        ({"folds": 3, "fits": 4}, "Raise folds"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_options_are_named_in_the_error(options, message):
    with pytest.raises(InputError, match=message):
        validate_options(StackLearner, options, "stack")


@pytest.mark.parametrize(
    "options", [{"type": "bagging", "method": "kde"}, {"type": "stack", "methods": ["mlp", "kde"]}]
)
def test_task_unsupported_by_a_member_is_rejected(options):
    with pytest.raises(InputError, match=f"in {options['type']}: kde cannot do regression"):
        parse_learner(options).check_task("regression")


def test_a_search_reaches_the_options_of_the_bagged_method():
    search = GridSearchCV(Bagging(method=KNN(scaling="equal"), models=2), {"method__k": [1, 50]}, cv=2)
    assert search.fit(*generate_shifted_normals(1000)).best_estimator_.predictor_.members[0].k == 50
