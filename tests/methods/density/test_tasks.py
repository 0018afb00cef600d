"""Multiclass density estimates, and knn regression."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from hepmva.methods import KDE, KNN, Histogram, KNNRegressor, Likelihood
from hepmva.methods.density import metric_learning
from hepmva.utils.errors import InputError
from tests.methods.neural.toys import generate_nonlinear_regression, generate_three_classes


@pytest.mark.parametrize("method", [Likelihood, Histogram, KNN, KDE])
def test_multiclass_densities_match_true_values(method):
    y = np.arange(30_000) % 3
    x = np.random.default_rng(0).normal(y)[:, None]
    grid = np.arange(-5, 7, 0.01)[:, None]
    actual = method().fit(x, y).density(grid)
    assert (np.abs(actual - stats.norm.pdf(grid, [0, 1, 2])).sum(axis=0) * 0.01).max() < 0.15


def test_plain_neighbours_for_multiclass_match_scikit_learn():
    (x, y, _), (test, _, _) = generate_three_classes(1500), generate_three_classes(300, seed=1)
    model = KNN(k=20, weighting="plain").fit(x, y)
    compute_coordinates = model.predictor_.references.space.compute_coordinates
    counts = 20 * KNeighborsClassifier(20).fit(compute_coordinates(np.float32(x)), y).predict_proba(
        compute_coordinates(np.float32(test))
    )
    np.testing.assert_allclose(model.predict_proba(test), (counts + 1 / 3) / 21, rtol=1e-9)


def test_plain_regression_match_scikit_learn_and_leaves_training_events_out():
    (x, y, _), (test, _, _) = generate_nonlinear_regression(1000), generate_nonlinear_regression(300, seed=1)
    model = KNNRegressor(k=7, weighting="plain").fit(x, y)
    compute_coordinates = model.predictor_.neighbours.references.space.compute_coordinates
    reference_model = KNeighborsRegressor(7).fit(compute_coordinates(np.float32(x)), y)
    np.testing.assert_allclose(
        model.predict(test), reference_model.predict(compute_coordinates(np.float32(test))), atol=1e-12
    )
    np.testing.assert_allclose(model.predict(x), y[reference_model.kneighbors()[1]].mean(axis=1), atol=1e-12)


@pytest.mark.parametrize("loss", ["squared", "huber"])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-30, 0), (1, 1e9)])
@pytest.mark.slow
def test_regression_finds_the_useless_variable_at_any_scale(loss, scale, offset):
    (x, y, _), (test, _, truth) = generate_nonlinear_regression(2000), generate_nonlinear_regression(1000, seed=1)
    model = KNNRegressor(loss=loss).fit(x, y * scale + offset)
    assert model.predictor_.neighbours.references.space.scale[2] < 0.2
    assert np.abs((model.predict(test) - offset) / scale - truth).mean() < 0.1


@pytest.mark.slow
def test_huber_loss_resists_outliers():
    (x, y, _), (test, _, truth) = generate_nonlinear_regression(2000), generate_nonlinear_regression(1000, seed=1)
    y[::20] += 1e4
    assert np.abs(KNNRegressor(loss="huber").fit(x, y).predict(test) - truth).mean() < 0.15


@pytest.mark.slow
def test_regression_gives_the_signed_mean_of_equal_events():
    rows = np.arange(800)
    model = KNNRegressor().fit(np.zeros((800, 1)), rows % 2, np.where(rows % 8 == 1, -1, 1))
    assert model.predict([[0]]).item() == pytest.approx(1 / 3)


@pytest.mark.parametrize("events", [1, 2, 5])
def test_a_constant_target_is_predicted_exactly(events):
    x = generate_nonlinear_regression(events)[0]
    assert (KNNRegressor().fit(x, np.full(events, 0.1)).predict(x) == 0.1).all()


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_relevance_gradient_matches_finite_differences(task):
    x, y, _ = generate_three_classes(120) if task == "multiclass" else generate_nonlinear_regression(120)
    target = np.eye(3)[y] if task == "multiclass" else y
    weight = np.random.default_rng(1).uniform(0.6, 2, 120)
    queries, others = np.arange(40), np.arange(40, 120)

    def compute_loss(log_scale):
        distances = cdist(*(x[rows] * np.exp(log_scale) for rows in (queries, others)), "sqeuclidean")
        kernel_values = np.exp(-0.5 * (distances - distances.min(axis=1, keepdims=True))) * weight[others]
        sums, w = kernel_values @ target[others], weight[queries]
        if task == "multiclass":
            odds = (sums + 1 / 3) ** 1.5
            return -w @ np.log(odds[queries, y[queries]] / odds.sum(axis=1))
        mean = sums / kernel_values.sum(axis=1)
        gain = np.clip(w @ (mean * y[queries]) / (w @ mean**2), 0.5, 2)
        return w.sum() / 2 * np.log(w @ (gain * mean - y[queries]) ** 2)

    log_scale_start = np.array([0.5, -0.2, 0.1])
    expected = [
        (compute_loss(log_scale_start + step) - compute_loss(log_scale_start - step)) / 2e-6
        for step in 1e-6 * np.eye(3)
    ]
    batches = ((rows, weight[rows]) for rows in (queries, others))
    actual = metric_learning.compute_loss_gradient(
        np.float32(x), np.float32(np.exp(log_scale_start)), target, np.arange(120), *batches
    )
    np.testing.assert_allclose(actual, expected, rtol=2e-3)


def test_inconsistent_forms_are_rejected():
    x, y, _ = generate_three_classes(90)
    mean, tables = KNNRegressor().fit(x, y).predictor_, Likelihood().fit(x, y).predictor_
    narrower = replace(tables.tables[0], log_probability=tables.tables[0].log_probability[:, :2])
    for form, change in (
        (mean, {"centre": np.nan}),
        (mean, {"neighbours": KNN().fit(x, y).predictor_}),
        (tables, {"tables": (narrower, *tables.tables[1:])}),
    ):
        with pytest.raises(InputError, match="inconsistent"):
            replace(form, **change)
