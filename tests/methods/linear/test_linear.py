import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model
from sklearn.metrics import roc_auc_score

from hepmva.estimators import SVM, Linear, LinearRegressor, Logistic, Perceptron
from hepmva.methods import newton
from hepmva.utils.errors import InputError
from tests.methods.linear.toys import compute_correlation, generate_balanced_weights, standardise_columns
from tests.support.generators import generate_correlated_gaussians


def get_slopes(estimator):
    return np.array([item.standardised for item in estimator.diagnostics_.coefficients])


def generate_regression(event_count=2000):
    x, _ = generate_correlated_gaussians(event_count)
    return x, 7 + x @ [2, 0.1, 0, -1, 0] + np.random.default_rng(1).normal(size=event_count)


@pytest.mark.parametrize(("l2", "l1"), [(0, 0), (0.3, 0), (0, 0.05), (0.1, 0.02)])
def test_regression_matches_scikit_learn(l2, l1):
    x, y = generate_regression()
    weight = generate_balanced_weights(np.zeros(len(y), int))
    ours = LinearRegressor(l2=l2, l1=l1).fit(x, y, weight)
    lasso = l1 * np.sqrt(np.cov(y, aweights=weight, ddof=0))
    peer = linear_model.Ridge(l2 * len(y))
    if l1:
        peer = linear_model.ElasticNet(l2 + lasso, l1_ratio=lasso / (l2 + lasso), tol=1e-12)
    peer.fit(standardise_columns(x, weight), y, weight)
    assert ours.predict(x) == pytest.approx(peer.predict(standardise_columns(x, weight)), abs=1e-6)
    assert np.array_equal(get_slopes(ours)[0] == 0, peer.coef_ == 0)


def test_least_squares_keeps_signs():
    x, y = generate_regression()
    weight = np.where(np.arange(len(y)) % 5, 1.0, -1.0)
    terms = np.column_stack((standardise_columns(x, None), np.ones(len(y))))
    expected = terms @ np.linalg.solve(terms.T * weight @ terms, terms.T * weight @ y)
    assert LinearRegressor().fit(x, y, weight).predict(x) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("outlier", [300, 1e9])
def test_huber_resists_outliers(outlier):
    x, y = generate_regression()
    clean = LinearRegressor().fit(x, y).predict(x)
    y[::50] += outlier
    assert np.abs(LinearRegressor().fit(x, y).predict(x) - clean).mean() > 3
    assert np.abs(LinearRegressor(loss="huber").fit(x, y).predict(x) - clean).mean() < 0.1


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_exact_and_constant_targets(loss):
    x, _ = generate_regression()
    exact = 1e9 + 3.0 * x[:, 0].astype(float)
    assert LinearRegressor(loss=loss).fit(x, exact).predict(x) == pytest.approx(exact, abs=1e-5, rel=0)
    assert (LinearRegressor(loss=loss).fit(x, np.full(len(x), 0.1)).predict(x) == 0.1).all()


def test_huber_is_rejected_for_classes():
    with pytest.raises(InputError, match="only for regression"):
        Linear(loss="huber").fit(*generate_correlated_gaussians(100))


@pytest.mark.parametrize("classes", [2, 4])
def test_least_squares_classifier_has_the_directions_of_ridge(classes):
    x, y = generate_correlated_gaussians(2000, classes)
    peer = linear_model.RidgeClassifier(0.2 * len(y)).fit(standardise_columns(x, None), y)
    ratio = get_slopes(Linear(l2=0.2).fit(x, y)) / peer.coef_
    assert ratio.min() > 0
    assert ratio == pytest.approx(ratio.mean(), rel=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("l2", "l1"), [(0.001, 0), (0, 0.02), (0.05, 0.01)])
def test_logistic_matches_scikit_learn(classes, l2, l1):
    x, y = generate_correlated_gaussians(600, classes)
    weight = generate_balanced_weights(y)
    z = standardise_columns(x, weight)
    peer = linear_model.LogisticRegression(
        alpha=(l2 + l1) * len(y), l1_ratio=l1 / (l2 + l1), solver="saga", tol=1e-9, max_iter=5000
    ).fit(z, y, weight)
    ours = Logistic(l2=l2, l1=l1).fit(x, y, weight)
    assert ours.predict_proba(x) == pytest.approx(peer.predict_proba(z), abs=1e-5)
    assert np.array_equal(get_slopes(ours) == 0, peer.coef_ == 0)


def test_subsampled_hessian_gives_the_same_minimum(monkeypatch):
    x, y = generate_correlated_gaussians(6000, 3)
    expected = Logistic().fit(x, y).predict_proba(x)
    monkeypatch.setattr(newton, "_MAX_HESSIAN_MULTIPLICATIONS", 0)
    assert Logistic().fit(x, y).predict_proba(x) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("estimator", [Linear(), Logistic(l2=0.001)])
def test_a_pair_of_opposite_weights_changes_nothing(estimator):
    x, y = generate_correlated_gaussians(1000)
    expected = estimator.fit(x, y).decision_function(x)
    estimator.fit(np.vstack((x, 3 * x[[0, 0]])), np.append(y, [1, 1]), np.append(np.ones(1000), [1, -1]))
    assert estimator.decision_function(x) == pytest.approx(expected, abs=1e-4)
    assert not estimator.diagnostics_.notes


@pytest.mark.parametrize("estimator", [Linear(), Logistic()])
def test_unbounded_classification_loss_falls_back_to_positive_weights(estimator):
    x, y = generate_correlated_gaussians(1000)
    x[:, 0] += 10 * y
    x[0, 0], weight = 60, np.append(-20.0, np.ones(999))
    estimator.fit(x, y, weight)
    assert "Negative weights" in estimator.diagnostics_.notes[0]
    assert roc_auc_score(y[1:], estimator.decision_function(x[1:])) > 0.9


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("estimator", [Linear(), Logistic(), Perceptron(), SVM(kernel="linear")])
def test_coefficients_give_the_raw_output(estimator, classes):
    x, y = generate_correlated_gaussians(600, classes)
    x[::4, 1] = np.nan
    estimator.fit(pd.DataFrame(x, columns=list("abcde")), y)
    filled = np.column_stack((np.where(np.isnan(x), np.nanmean(x[:, 1]), x), np.isnan(x[:, 1])))
    raw = estimator.decision_function(x).reshape(len(x), -1)
    for record, output in zip(estimator.diagnostics_.coefficients, raw.T, strict=True):
        assert record.terms == (*"abcde", "b is missing")
        assert record.intercept + filled @ record.values == pytest.approx(output, abs=1e-4)
        assert record.standardised == pytest.approx(filled.std(axis=0) * record.values, rel=1e-4)


@pytest.mark.parametrize("estimator", [Linear(), Logistic(), Perceptron(), SVM(kernel="linear")])
def test_the_output_is_the_log_likelihood_ratio(estimator):
    y = np.arange(80_000) % 2
    x = np.random.default_rng(0).normal(size=(len(y), 3))
    x[:, 0] += y - 0.5
    assert np.abs(estimator.fit(x, y).decision_function(x) - x[:, 0]).mean() < 0.06


@pytest.mark.parametrize("classes", [2, 3])
def test_perceptron_classifies_separable_classes(classes):
    x, y = generate_correlated_gaussians(900, classes)
    x[:, 3] += 9 * y + 20 * x[:, 0]
    assert Perceptron(epochs=200).fit(x, y).score(x, y) == 1


def test_perceptron_agrees_with_scikit_learns_averaged_one():
    x, y = generate_correlated_gaussians(10_000)
    z = standardise_columns(x, None)
    peer = linear_model.SGDClassifier(
        "perceptron", penalty=None, learning_rate="constant", eta0=1, average=True, random_state=0
    ).fit(z, y)
    assert compute_correlation(Perceptron().fit(x, y).decision_function(x), peer.decision_function(z)) > 0.995


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_unbounded_regression_loss_falls_back_to_positive_weights(loss):
    x, y = generate_regression()
    x[0, 0], y[0], weight = 15, y[0] + 2 * (15 - x[0, 0]), np.append(-20.0, np.ones(len(y) - 1))
    estimator = LinearRegressor(loss=loss).fit(x, y, weight)
    assert "Negative weights" in estimator.diagnostics_.notes[0]
    assert estimator.score(x, y) > 0.85
