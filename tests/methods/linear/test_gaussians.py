import numpy as np
import pytest
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import CategoricalNB, GaussianNB

from hepmva.estimators import QDA, NaiveBayes
from hepmva.methods.density.naive_bayes import MAX_DISCRETE_VALUES
from hepmva.predictors.quadratic import Quadratic
from hepmva.utils.errors import InputError
from tests.methods.linear.toys import generate_balanced_weights, standardise_columns
from tests.support.generators import generate_correlated_gaussians


def generate_counts(y, seed=0):
    return np.random.default_rng(seed).binomial([3, 5], (0.3 + 0.15 * y)[:, None])


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("shrinkage", "peer"), [(0, QuadraticDiscriminantAnalysis), (1, LinearDiscriminantAnalysis)])
def test_qda_matches_scikit_learn(classes, shrinkage, peer):
    x, y = generate_correlated_gaussians(6000, classes)
    z = standardise_columns(x, None)
    expected = peer().fit(z, y).predict_proba(z)
    assert QDA(shrinkage=shrinkage).fit(x, y).predict_proba(x) == pytest.approx(expected, abs=1e-3)


def test_qda_shrinks_enough_for_few_events():
    y = np.arange(2000) % 2
    x = np.random.default_rng(0).normal(size=(2000, 30)) + 0.5 * y[:, None]
    default, plain = (
        roc_auc_score(y[66:], item.fit(x[:66], y[:66]).decision_function(x[66:])) for item in (QDA(), QDA(shrinkage=0))
    )
    assert default > plain + 0.1


@pytest.mark.parametrize("classes", [2, 3])
def test_gaussian_naive_bayes_matches_scikit_learn(classes):
    x, y = generate_correlated_gaussians(900, classes)
    weight = generate_balanced_weights(y)
    expected = GaussianNB(var_smoothing=0).fit(x.astype(float), y, weight).predict_proba(x)
    assert NaiveBayes().fit(x, y, weight).predict_proba(x) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("smoothing", [1, 20])
def test_mixed_naive_bayes_is_the_product_of_scikit_learns(classes, smoothing):
    x, y = generate_correlated_gaussians(900, classes)
    logs = GaussianNB(var_smoothing=0).fit(x.astype(float), y).predict_log_proba(x)
    logs += CategoricalNB(alpha=smoothing).fit(generate_counts(y), y).predict_log_proba(generate_counts(y))
    both = np.hstack((generate_counts(y) * 0.1 - 7, x))
    ours = NaiveBayes(smoothing=smoothing).fit(both, y)
    assert ours.predict_proba(both) == pytest.approx(softmax(logs, axis=1), abs=1e-5)
    assert ours.diagnostics_.notes == ("Taken as discrete: x0, x1.",)


def test_unseen_and_newly_missing_values_are_left_out_of_the_product():
    x, y = generate_correlated_gaussians(900)
    expected = NaiveBayes().fit(x[:, :2], y).decision_function(x[:, :2])
    both = np.column_stack((x[:, :3], generate_counts(y)[:, 0]))
    estimator = NaiveBayes().fit(both, y)
    for unseen in (np.nan, -1, 0.5, np.nextafter(np.float32(1), np.float32(2)), 1e30):
        both[:, 2:] = np.nan, unseen
        assert estimator.decision_function(both) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("distribution", ["gaussian", "discrete"])
def test_missingness_contributes_to_the_likelihood_ratio(distribution):
    y = np.arange(1000) % 2
    x = (np.arange(1000.0) // 2 % 3)[:, None]
    x[np.flatnonzero(y)[:199]] = x[np.flatnonzero(1 - y)[:49]] = np.nan
    raw = NaiveBayes(distribution=distribution).fit(x, y).decision_function([[np.nan]])
    assert raw == pytest.approx(np.log(200 / 50))


def test_a_continuous_variable_is_rejected_as_discrete():
    with pytest.raises(InputError, match=r"'x0' as discrete.*distribution: auto"):
        NaiveBayes(distribution="discrete").fit(*generate_correlated_gaussians(2 * MAX_DISCRETE_VALUES))


def test_a_quadratic_form_follows_its_formula_and_checks_its_shapes():
    rng = np.random.default_rng(0)
    centre, matrices, weights, biases = (rng.normal(size=shape) for shape in (5, (3, 2, 2), (5, 3), 3))
    x = rng.normal(size=(20, 5)).astype(np.float32)
    d = x - centre
    expected = np.einsum("ni,kij,nj->nk", d[:, :2], matrices, d[:, :2]) + d @ weights + biases
    assert Quadratic(centre, matrices, weights, biases).predict_raw(x) == pytest.approx(expected)
    with pytest.raises(InputError, match="do not fit"):
        Quadratic(centre, matrices, weights[1:], biases)
