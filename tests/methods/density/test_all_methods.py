"""The properties that likelihood, histogram, knn and kde share."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from hepmva.estimators import KDE, KNN, Histogram, Likelihood
from tests.support.generators import generate_gaussians

pytestmark = pytest.mark.parametrize("method", [Likelihood, Histogram, KNN, KDE])


def compute_true_log_ratio(x, shift=(1.0, 0.5)):
    return x @ shift - np.square(shift).sum() / 2


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_raw_output_estimates_the_log_likelihood_ratio(method):
    x, y = generate_gaussians(20_000)
    test, labels = generate_gaussians(5000, seed=1)
    raw, truth = method().fit(x, y).decision_function(test), compute_true_log_ratio(test)
    assert roc_auc_score(labels, raw) > roc_auc_score(labels, truth) - 0.01
    assert compute_rms(raw - truth) < 0.4
    assert np.polyfit(truth, raw, 1)[0] == pytest.approx(1, abs=0.12)


@pytest.mark.slow
def test_densities_are_normalised_in_the_units_of_the_variables(method):
    x, y = generate_gaussians(20_000, shift=(1.0, 0.0))
    units = np.array([100.0, 0.5])
    model = method().fit(x * units, y)
    axis = np.arange(-6, 7, 0.0625) + 0.01
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    actual = model.density(grid * units) * units.prod() * 0.0625**2
    truth = np.column_stack([stats.norm.pdf(grid, (mean, 0)).prod(axis=1) for mean in (0, 1)]) * 0.0625**2
    # A ball of k neighbours never empties, so that estimate has heavy tails.
    np.testing.assert_allclose(actual.sum(axis=0), 1, atol=0.15 if method is KNN else 0.03)
    assert np.abs(actual - truth).sum(axis=0).max() < (0.5 if method is Histogram else 0.2)


@pytest.mark.slow
def test_density_of_missing_values_equals_their_fraction(method):
    x, y = generate_gaussians(20_000, shift=(1.0,))
    x[np.random.default_rng(1).random(len(x)) < 0.3] = np.nan
    model = method().fit(x, y)
    np.testing.assert_allclose(model.density([[np.nan]]), 0.3, atol=0.02)
    grid = np.arange(-5, 6, 0.002)[:, None]
    np.testing.assert_allclose(model.density(grid).sum(axis=0) * 0.002, 0.7, atol=0.05)


@pytest.mark.slow
def test_units_and_origins_do_not_matter(method):
    x, y = generate_gaussians(3000)
    test, _ = generate_gaussians(1000, seed=1)
    scores = [
        method().fit(x * factor + offset, y).predict_proba(test * factor + offset)
        for factor, offset in ((1, 0), ((1e6, 1e-7), (3e6, 0)))
    ]
    assert np.quantile(np.abs(scores[0] - scores[1]), 0.99) < 1e-4


@pytest.mark.slow
def test_scores_depend_on_neither_batch_nor_threads_nor_order_of_events(method):
    x, y = generate_gaussians(3000, shift=(1.0, 0.5, 0.2))
    x[:, 0], x[:1000], x[::7, 1] = x[:, 0].round(), x[:1000].round(), np.nan
    rng = np.random.default_rng(1)
    weight, order = rng.uniform(-0.3, 1, len(x)), rng.permutation(len(x))
    test = np.vstack((x[::3], generate_gaussians(2000, shift=(1.0, 0.5, 0.2), seed=2)[0]))
    model = method(threads=3).fit(x, y, weight)
    raw = model.decision_function(test)
    np.testing.assert_array_equal(raw, method(threads=1).fit(x, y, weight).decision_function(test))
    np.testing.assert_array_equal(raw[order], model.decision_function(test[order]))
    np.testing.assert_array_equal(raw[::50], [model.decision_function([row])[0] for row in test[::50]])
    shuffled = method().fit(x[order], y[order], weight[order])
    np.testing.assert_allclose(raw, shuffled.decision_function(test), atol=1e-6)
    assert model.decision_function(test[:0]).shape == (0,)


@pytest.mark.slow
def test_signed_weights_have_less_bias_than_drop_or_abs(method):
    rng = np.random.default_rng(0)
    x, y = generate_gaussians(40_000, shift=(1.0,))
    # Pairs of opposite weight that cancel in expectation, in the background at high x.
    pairs = rng.normal(1.0, 0.5, (10_000, 1))
    x, y, weight = np.vstack((x, pairs)), np.r_[y, np.zeros(10_000)], np.r_[np.ones(45_000), -np.ones(5000)]
    test, _ = generate_gaussians(2000, shift=(1.0,), seed=1)
    errors = {
        rule: compute_rms(method(negative_weights=rule).fit(x, y, weight).decision_function(test) - test[:, 0] + 0.5)
        for rule in ("keep", "drop", "abs")
    }
    assert errors["keep"] < 0.75 * min(errors["drop"], errors["abs"])


def test_a_region_whose_weights_sum_below_zero_gets_a_modest_score(method):
    x, y = generate_gaussians(2000)
    weight = np.where(x[:, 0] > 2, -1.0, 1.0)
    model = method().fit(x, y, weight)
    assert np.abs(model.decision_function(x[x[:, 0] > 2.5])).max() < 4
    assert np.isfinite(model.log_density(x)).all()


@pytest.mark.slow
def test_informative_missing_values_separate_classes(method):
    (x, y), (test, labels) = (generate_gaussians(4000, shift=(0.0, 0.0), seed=seed) for seed in (0, 1))
    rng = np.random.default_rng(2)
    for values in (x, test):
        values[rng.random(4000) < np.where(y, 0.6, 0.1), 1] = np.nan
    assert roc_auc_score(labels, method().fit(x, y).decision_function(test)) > 0.73


@pytest.mark.slow
def test_values_missing_at_random_or_only_after_training_cost_little(method):
    shift = np.full(4, 0.6)
    x, y = generate_gaussians(10_000, shift)
    test, labels = generate_gaussians(10_000, shift, seed=1)
    rng = np.random.default_rng(2)
    with_missing, test = (np.where(rng.random(x.shape) < 0.1, np.nan, values) for values in (x, test))
    limit = roc_auc_score(labels, np.nansum(test - 0.3, axis=1))
    for training in (x, with_missing):
        auc = roc_auc_score(labels, method().fit(training, y).decision_function(test))
        assert auc > limit - (0.05 if method is Histogram else 0.01)


@pytest.mark.parametrize(
    "distort",
    [lambda x: np.where(x < 0.3, -999, x), lambda x: np.exp(6 * x), np.round, lambda x: 2e9 * (x > 0.5)],
    ids=["sentinel", "heavy tail", "integers", "two values"],
)
@pytest.mark.slow
def test_auc_is_robust_to_input_distortions(method, distort):
    (x, y), (test, labels) = (generate_gaussians(8000, shift=(1.0,), seed=seed) for seed in (0, 1))
    x, test = distort(x), distort(test)
    auc = roc_auc_score(labels, method().fit(x, y).decision_function(test))
    assert auc > roc_auc_score(labels, test[:, 0]) - 0.008


@pytest.mark.slow
def test_discrete_values_get_their_own_ratio(method):
    rng = np.random.default_rng(0)
    y = np.arange(20_000) % 2
    x = np.where(y, rng.choice(4, len(y), p=[0.4, 0.1, 0.4, 0.1]), rng.integers(4, size=len(y)))
    raw = method().fit(x[:, None], y).decision_function(np.arange(4)[:, None])
    np.testing.assert_allclose(raw, np.log([1.6, 0.4, 1.6, 0.4]), atol=0.1)


@pytest.mark.slow
def test_auc_is_robust_to_constant_empty_and_duplicate_variables(method):
    def add_degenerate_columns(x):
        return np.column_stack((x, x, np.full(len(x), 1e30), np.zeros(len(x)), np.full(len(x), np.nan)))

    (x, y), (test, labels) = (generate_gaussians(4000, shift=(1.0,), seed=seed) for seed in (0, 1))
    model = method().fit(add_degenerate_columns(x), y)
    auc = roc_auc_score(labels, model.decision_function(add_degenerate_columns(test)))
    assert auc > roc_auc_score(labels, test[:, 0]) - 0.02
    assert np.isfinite(model.log_density(add_degenerate_columns(test))).all()


@pytest.mark.parametrize(
    ("x", "y", "weight"),
    [
        ([0, 1], [0, 1], [1, 1]),
        ([5, 5, 5, 5], [0, 0, 1, 1], [1, 1, 1, 1]),
        ([0, 0, 10, 1, 2], [0, 0, 0, 1, 1], [1, 1, -0.5, 1, 1]),
        ([-3e38, 3e38, 0, 1e-44, 1], [0, 1, 0, 1, 1], [1e-15, 1, 1e15, 1, 1e-30]),
    ],
)
def test_tiny_samples_give_finite_results_everywhere(method, x, y, weight):
    model = method().fit(np.array(x)[:, None], y, weight)
    test = np.array([*x, -3e38, -1e6, 0.5, 1e6, 3e38, np.nan])[:, None]
    assert np.abs(model.decision_function(test)).max() < 10
    assert np.isfinite(model.log_density(test)).all()


def test_identical_classes_give_no_confident_score(method):
    x, y = generate_gaussians(2000, shift=(0.0, 0.0))
    test = 3 * generate_gaussians(2000, shift=(0.0, 0.0), seed=1)[0]
    assert np.abs(method().fit(x, y).decision_function(test)).max() < 1.5
