import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from hepmva.estimators import QDA, SVM, Cuts, Linear, Logistic, NaiveBayes, Perceptron
from tests.support.generators import generate_correlated_gaussians

ESTIMATORS = [
    Linear(),
    Linear(l1=0.01),
    Logistic(),
    Logistic(l2=0),
    Logistic(l1=0.01),
    Perceptron(),
    QDA(),
    NaiveBayes(),
    SVM(centres=40),
    SVM(kernel="sigmoid", centres=40),
    SVM(kernel="linear"),
    Cuts(),
]


@pytest.fixture(params=ESTIMATORS, ids=repr)
def estimator(request):
    return clone(request.param)


def compute_auc(estimator, x, y):
    return roc_auc_score(y, estimator.decision_function(x))


def test_auc_is_invariant_to_units_and_constant_or_empty_variables(estimator):
    x, y = generate_correlated_gaussians(2000)
    expected = compute_auc(estimator.fit(x, y), x, y)
    x = np.column_stack((x * [1e-25, 1e25, 1, -1, 1e10], np.full(2000, 0.1), np.full(2000, np.nan)))
    assert compute_auc(estimator.fit(x, y), x, y) == pytest.approx(expected, abs=0.005)


def test_duplicate_variables_preserve_auc(estimator):
    x, y = generate_correlated_gaussians(2000)
    expected = compute_auc(estimator.fit(x, y), x, y)
    x = np.column_stack((x, x[:, 1], 3 * x[:, 0]))
    assert compute_auc(estimator.fit(x, y), x, y) > expected - 0.015


@pytest.mark.parametrize("noise", [0, 0.01])
def test_separable_classes_give_finite_scores_on_the_right_side(estimator, noise):
    x, y = generate_correlated_gaussians(400)
    x[:, 3] = y + noise * x[:, 3]
    assert np.isfinite(estimator.fit(x, y).decision_function(x)).all()
    assert estimator.score(x, y) == 1


def test_uninformative_variables_give_zero_logit(estimator):
    estimator.fit(np.ones((50, 2)), np.arange(50) % 2)
    assert estimator.decision_function([[1, 1], [5, np.nan]]) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("event_count", [2, 3, 8])
def test_tiny_sample_and_extreme_inputs_give_finite_scores(estimator, event_count):
    estimator.fit(*generate_correlated_gaussians(event_count))
    x = np.random.default_rng(0).choice([3e38, -3e38, 0, 1e-45, np.nan], (200, 5))
    assert np.isfinite(estimator.decision_function(x)).all()


def test_negative_weights_subtract(estimator):
    """A background peak at x = 3 is cancelled by negative weights, so x = 3 stays signal-like."""
    rng = np.random.default_rng(0)
    x = rng.normal(np.repeat([1, -1, 3, 3], [4000, 4000, 600, 600]), np.repeat([1, 0.3], [8000, 1200]))
    y, weight = np.repeat([1, 0], [4000, 5200]), np.repeat([1.0, -1.0], [8600, 600])
    estimator.fit(x[:, None], y, weight)
    low, high = estimator.decision_function([[-1.0], [3.0]])
    assert low < -1 < 1 < high


@pytest.mark.slow
def test_scores_depend_on_neither_threads_nor_batch(estimator):
    x, y = generate_correlated_gaussians(50_000)
    x[::9, 1] = np.nan
    single_threaded, multi_threaded = (estimator.set_params(threads=n).fit(x, y).decision_function(x) for n in (1, 3))
    assert np.array_equal(single_threaded, multi_threaded)
    for rows in (slice(7, 8), slice(11, 1000)):
        assert np.array_equal(estimator.decision_function(x[rows]), single_threaded[rows])
