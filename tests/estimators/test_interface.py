"""The estimators' imports, parameters, documentation and errors."""

import inspect
import pickle
import pydoc
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from hepmva import InputError, estimators, methods
from hepmva.estimators import BDT, KDE, KNN, Bagging, Fisher, LinearRegressor, Stack

RNG = np.random.default_rng(0)
Y = np.arange(200) % 2
X = RNG.normal(size=(200, 2)) + Y[:, None]


def run_python(program, *arguments):
    subprocess.run([sys.executable, "-c", program, *arguments], check=True)


@pytest.mark.slow
def test_train_command_does_not_import_sklearn(tmp_path):
    for name, label in (("signal", 1), ("background", 0)):
        pd.DataFrame(X[label == Y], columns=["a", "b"]).to_csv(tmp_path / f"{name}.csv", index=False)
    config = tmp_path / "config.yaml"
    config.write_text(
        "samples:\n"
        "  signal: {class: signal, files: signal.csv}\n"
        "  background: {class: background, files: background.csv}\n"
        "variables: [a, b]\n"
        f"output: {tmp_path / 'output'}\n"
        "methods: [fisher]\n"
    )
    program = """
import sys
from hepmva.cli import main
main(sys.argv[1:], standalone_mode=False)
assert "hepmva.methods.linear.fisher" in sys.modules
assert "sklearn" not in sys.modules
"""
    run_python(program, "train", str(config))
    assert list(tmp_path.rglob("results.json"))


@pytest.mark.slow
def test_booking_is_a_valid_member_without_importing_the_config():
    program = """
from hepmva.methods import Stack
assert Stack(methods=[{"tmva": "Fisher"}, "bdt"]).as_learner().get_members()["Fisher"].type == "fisher"
"""
    run_python(program)


def test_methods_package_exports_the_estimators():
    namespace = {}
    exec("from hepmva.methods import *", namespace)
    assert all(namespace[name] is getattr(estimators, name) for name in estimators.__all__)
    assert not hasattr(methods, "Unknown")


@pytest.mark.parametrize("name", estimators.__all__)
def test_signature_and_help_list_every_option(name):
    estimator_class = getattr(estimators, name)
    assert issubclass(estimator_class, BaseEstimator)
    fields = {name: field for name, field in estimator_class.learner.model_fields.items() if name != "type"}
    defaults = {name: item.default for name, item in inspect.signature(estimator_class).parameters.items()}
    assert defaults == {name: field.default for name, field in fields.items()} | {"seed": 1, "threads": None}
    help_text = "".join(pydoc.plain(pydoc.render_doc(estimator_class)).replace(" | ", " ").split())
    for option, field in fields.items():
        assert "".join(f"{option} (default {field.default!r}): {field.description}".split()) in help_text


@pytest.mark.parametrize("error_class", [NotFittedError, InputError])
@pytest.mark.parametrize("predict", [BDT().predict, KDE().density, LinearRegressor().predict])
def test_prediction_before_fit_raises_both_error_classes(predict, error_class):
    with pytest.raises(error_class, match="not fitted"):
        predict(X)


def test_invalid_option_raises_error_with_its_name():
    with pytest.raises(InputError, match=r"BDT has no option 'tres'\. Did you mean 'trees'"):
        BDT(tres=5)
    with pytest.raises(InputError, match="KNN has no option 'kk'"):
        Bagging(method=KNN()).set_params(method__kk=5)
    with pytest.raises(InputError, match="BDT: trees"):
        BDT(trees=-1).fit(X, Y)
    with pytest.raises(InputError, match="BDT: threads: expected a positive integer"):
        BDT(threads=-1).fit(X, Y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[:, 0], Y), r"X must hold numbers in the shape \(events, variables\)"),
        (([[{}]] * 200, Y), "X must hold numbers"),
        ((X, Y[:-1]), "y must hold one value for each of the 200 rows of X, but holds 199"),
        ((X, Y, X), "sample_weight must hold one value"),
        ((X, Y, np.where(Y, np.nan, 1)), "sample_weight is not finite in row 1"),
        ((X, Y, Y), "weights of the background training events sum to 0"),
    ],
)
def test_invalid_training_data_raises_input_error(arguments, message):
    with pytest.raises(InputError, match=message):
        Fisher().fit(*arguments)


def test_transform_option_does_not_make_a_transformer():
    estimator = Fisher()
    estimator.transform = "gaussianise"
    assert repr(pickle.loads(pickle.dumps(clone(estimator)))) == "Fisher(transform='gaussianise')"
    assert estimator.as_learner().transform[0].type == "gaussianise"
    assert not hasattr(make_pipeline(estimator), "transform")


def test_score_keeps_the_sign_of_weights():
    weight = np.where(np.arange(200) % 5, 1.0, -1.0)
    classifier = Fisher().fit(X, Y)
    expected_accuracy = np.average(classifier.predict(X) == Y, weights=weight)
    assert classifier.score(X, Y, weight) == pytest.approx(expected_accuracy)
    regressor = LinearRegressor().fit(X, Y)
    variance = np.average((Y - np.average(Y, weights=weight)) ** 2, weights=weight)
    expected_r2 = 1 - np.average((regressor.predict(X) - Y) ** 2, weights=weight) / variance
    assert regressor.score(X, Y, weight) == pytest.approx(expected_r2)


def test_dataframe_columns_are_matched_by_name():
    frame = pd.DataFrame(X, columns=["a", "b"])
    estimator = Fisher().fit(frame, Y)
    reordered = frame.assign(label="text")[["b", "label", "a"]]
    np.testing.assert_array_equal(estimator.predict_proba(reordered), estimator.predict_proba(X))


@pytest.mark.parametrize("member", ["knn", {"type": "knn"}, KNN()], ids=repr)
def test_nested_option_is_set_without_mutating_the_member(member):
    original_repr = repr(member)
    assert Bagging(method=member).set_params(method__k=7).as_learner().method.k == 7
    assert repr(member) == original_repr


def test_nested_estimators_support_grid_search_and_pickling():
    bagging = Bagging(method=Fisher(transform="standardise"), models=2)
    assert bagging.get_params()["method__transform"] == "standardise"
    search = GridSearchCV(Stack(methods=[bagging, "linear"]), {"folds": [2, 3]}, cv=2, error_score="raise")
    restored = pickle.loads(pickle.dumps(search.fit(X, Y).best_estimator_))
    np.testing.assert_array_equal(restored.predict_proba(X), search.predict_proba(X))
    np.testing.assert_array_equal(clone(restored).fit(X, Y).predict_proba(X), search.predict_proba(X))
    assert "Bagging" in restored._repr_html_()


@pytest.mark.slow
@pytest.mark.parametrize(("convert", "name"), [(pd.DataFrame.copy, "mass"), (pd.DataFrame.to_numpy, "x2")])
def test_uniformity_penalty_reads_its_spectator_from_x_and_does_not_score_it(convert, name):
    rng, y = np.random.default_rng(1), np.arange(6000) % 2
    mass = rng.normal(y)
    events = pd.DataFrame({"correlated": rng.normal(mass), "independent": rng.normal(y), "mass": mass})
    correlations = []
    for strength in (0, 30):
        estimator = BDT(trees=40, uniform_in={name: "background"}, uniformity="penalty", uniformity_strength=strength)
        scores = estimator.fit(convert(events), y).decision_function(convert(events))
        np.testing.assert_array_equal(estimator.decision_function(convert(events.assign(mass=np.nan))), scores)
        correlations.append(np.corrcoef(scores[y == 0], mass[y == 0])[0, 1])
    assert correlations[0] > 0.3
    assert abs(correlations[1]) < 0.1


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_ensemble_and_member_cannot_combine_parameterised_and_uniform_in(order, is_nested):
    outer, inner = [{"parameterised": True}, {"uniform_in": {"x0": "background"}}][::order]
    member = {"type": "fisher", **inner}
    with pytest.raises(InputError, match="only on average over the hypotheses"):
        Stack(methods=["tree", {"type": "bagging", "method": member} if is_nested else member], **outer).fit(X, Y)
