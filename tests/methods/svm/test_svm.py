import numpy as np
import pytest
from scipy.optimize import nnls
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, LinearSVC

from hepmva.estimators import SVM
from hepmva.predictors.radial import RadialSum
from hepmva.utils.errors import InputError
from tests.methods.linear.toys import compute_correlation, generate_balanced_weights, standardise_columns
from tests.support.generators import generate_correlated_gaussians


@pytest.mark.parametrize("classes", [2, 3])
def test_the_linear_kernel_matches_scikit_learn(classes):
    x, y = generate_correlated_gaussians(900, classes)
    weight = generate_balanced_weights(y)
    z = standardise_columns(x, weight)
    # A large intercept_scaling frees the peer's intercept from its penalty.
    peer = LinearSVC(C=0.002, intercept_scaling=1000, tol=1e-10).fit(z, y, weight)
    ours = SVM(kernel="linear", c=0.002).fit(x, y, weight)
    ratio = np.array([item.standardised for item in ours.diagnostics_.coefficients]) / peer.coef_
    assert ratio == pytest.approx(ratio.mean(), rel=1e-2)


def test_all_events_as_centres_solve_the_dual_problem():
    x, y = generate_correlated_gaussians(200)
    ours = SVM(c=3, gamma=0.2).fit(x, y)
    # A large constant in the kernel stands for the free intercept.
    kernel, sign = rbf_kernel(ours.predictor_.transform(x).astype(float), gamma=0.2) + 1e4, 2 * y - 1
    root = np.linalg.cholesky(kernel * np.outer(sign, sign) + np.eye(200) / (2 * 3))
    alpha = nnls(root.T, np.linalg.solve(root, np.ones(200)), maxiter=10_000)[0]
    assert compute_correlation(ours.decision_function(x), kernel @ (alpha * sign)) > 0.9999


@pytest.mark.parametrize("kernel", ["gaussian", "sigmoid"])
@pytest.mark.slow
def test_few_centres_separate_as_well_as_scikit_learns_exact_machine(kernel):
    x, y = generate_correlated_gaussians(8000)
    z = standardise_columns(x, None)
    peer = SVC().fit(z[:2000], y[:2000]).decision_function(z[2000:])
    ours = SVM(kernel=kernel, centres=100).fit(x[:2000], y[:2000]).decision_function(x[2000:])
    assert roc_auc_score(y[2000:], ours) > roc_auc_score(y[2000:], peer) - 0.002


def test_the_default_gamma_finds_fine_structure():
    x = np.random.default_rng(0).uniform(-2, 2, (4000, 2))
    y = np.floor(x).sum(axis=1) % 2
    assert SVM(centres=120).fit(x[:2000], y[:2000]).score(x[2000:], y[2000:]) > 0.93


def test_rbf_is_an_alias_of_gaussian():
    x, y = generate_correlated_gaussians(200)
    first, second = (SVM(kernel=name, centres=30).fit(x, y).predict_proba(x) for name in ("RBF", "gaussian"))
    assert np.array_equal(first, second)


def test_linear_kernel_rejects_gamma():
    with pytest.raises(InputError, match="no gamma"):
        SVM(kernel="linear", gamma=1).fit(*generate_correlated_gaussians(100))


def test_a_radial_sum_follows_its_formula_and_checks_its_shapes():
    rng = np.random.default_rng(0)
    centres, weights, biases = (rng.normal(size=shape) for shape in ((7, 3), (7, 2), 2))
    x = rng.normal(size=(20, 3)).astype(np.float32)
    expected = rbf_kernel(x.astype(float), centres, 0.4) @ weights + biases
    assert RadialSum(centres, 0.4, weights, biases).predict_raw(x) == pytest.approx(expected)
    with pytest.raises(InputError, match="a weight for each centre"):
        RadialSum(centres, 0.4, weights[1:], biases)
