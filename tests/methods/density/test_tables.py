"""likelihood and histogram against NumPy's histograms."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from hepmva.estimators import Histogram, Likelihood
from hepmva.predictors import cell_sums
from hepmva.utils.errors import InputError
from tests.support.generators import generate_gaussians


@pytest.mark.parametrize(
    ("sums", "ratio"),
    [
        ((0, 0, 0), 1),
        ((0, 1, 1), 3),
        ((2, 7, 9), 3),
        ((0, 1000, 1e6), 3),  # one event, however heavy
        ((-3, -1, 10), 1),
        ((-2, 8, 16), 9),  # added events of weight 2
    ],
)
def test_half_an_effective_event_is_added_to_each_class(sums, ratio):
    assert cell_sums.compute_logits(np.array(sums, float))[0] == pytest.approx(np.log(ratio))


def test_histogram_is_the_ratio_of_numpy_histograms():
    x, y = generate_gaussians(20_000, (1.0,) * 2, dtype=np.float32)
    weight = np.random.default_rng(1).uniform(-0.2, 1, len(y))
    model = Histogram(bins=4).fit(x, y, weight)
    edges = [axis.edges for axis in model.predictor_.tables[0].axes]
    centres = np.stack(np.meshgrid(*((e[1:] + e[:-1]) / 2 for e in edges), indexing="ij"), -1).reshape(-1, 2)
    for label in (0, 1):
        expected = np.histogramdd(x[y == label], edges, density=True, weights=weight[y == label])[0]
        np.testing.assert_allclose(model.density(centres)[:, label], expected.ravel(), rtol=0.02)
    np.testing.assert_allclose(np.histogram(x[:, 0], edges[0], weights=abs(weight))[0], abs(weight).sum() / 4, 0.01)


@pytest.mark.parametrize(
    ("options", "variables", "message"),
    [({}, 10, "1,024 cells.*1,000 training"), ({"bins": 32}, 2, "1,024 cells.*bins"), ({}, 200, r"10\^60")],
)
def test_histogram_refuses_more_cells_than_events(options, variables, message):
    with pytest.raises(InputError, match=message):
        Histogram(**options).fit(*generate_gaussians(1000, (1.0,) * variables, dtype=np.float32))


def test_histogram_sees_correlations_that_the_likelihood_cannot():
    x = np.random.default_rng(0).integers(2, size=(2000, 2))
    y = x[:, 0] ^ x[:, 1]
    assert Histogram().fit(x, y).score(x, y) == 1
    assert np.abs(Likelihood().fit(x, y).decision_function(x)).max() < 0.2


def test_unsmoothed_likelihood_is_the_product_of_numpy_histograms():
    x, y = generate_gaussians(50_000, (1.0,) * 2, dtype=np.float32)
    test = np.random.default_rng(1).uniform(-0.5, 1.5, (100, 2))
    model = Likelihood(bins=10, smoothing=0).fit(x, y)
    for label in (0, 1):
        expected = np.ones(100)
        for column, marginal in enumerate(model.diagnostics_.marginals):
            density = np.histogram(x[y == label, column], marginal.edges, density=True)[0]
            expected *= density[np.digitize(test[:, column], marginal.edges) - 1]
        np.testing.assert_allclose(model.density(test)[:, label], expected, rtol=0.005)


def test_marginals_follow_the_true_densities():
    marginals = Likelihood().fit(*generate_gaussians(40_000, (1.0,) * 3, dtype=np.float32)).diagnostics_.marginals
    assert len(marginals) == 3
    for marginal in marginals:
        for mean, density in enumerate((marginal.background, marginal.signal)):
            cumulative = np.cumsum(density * np.diff(marginal.edges))
            assert cumulative[-1] == pytest.approx(1)
            np.testing.assert_allclose(cumulative, stats.norm.cdf(marginal.edges[1:], mean), atol=0.02)


def test_an_integer_has_its_probability_as_density():
    y = np.arange(20_000) % 2
    x = np.random.default_rng(0).poisson(2 + y)[:, None]
    counts = np.arange(7)[:, None]
    np.testing.assert_allclose(Likelihood().fit(x, y).density(counts), stats.poisson.pmf(counts, [2, 3]), atol=0.012)


def test_a_sentinel_does_not_leak_into_the_values_beside_it():
    rng = np.random.default_rng(0)
    y = np.arange(20_000) % 2
    samples = np.where(rng.random((10, len(y))) < np.where(y, 0.02, 0.5), -999, rng.random((10, len(y))))
    raw = [Likelihood().fit(x[:, None], y).decision_function([[-999], [0.001], [0.5]]) for x in samples]
    np.testing.assert_allclose(np.mean(raw, axis=0), np.log([0.04, 1.96, 1.96]), atol=0.08)


def test_inconsistent_forms_are_rejected():
    predictor = Likelihood().fit(*generate_gaussians(100, (1.0,) * 2, dtype=np.float32)).predictor_
    table = predictor.tables[0]
    for form, change in (
        (predictor, {"tables": (table, table)}),
        (table, {"log_probability": table.log_probability[1:]}),
        (table.axes[0], {"edges": table.axes[0].edges[::-1]}),
        (table.axes[0], {"missing": 1000}),
    ):
        with pytest.raises(InputError, match="inconsistent"):
            replace(form, **change)


@pytest.mark.parametrize("code", [np.nan, -999.0])
def test_variables_that_are_absent_together_count_once(code):
    rng = np.random.default_rng(0)
    y = np.arange(40_000) % 2
    x = rng.normal(size=(len(y), 5))
    x[rng.random(len(y)) < np.where(y, 0.2, 0.6)] = code
    logits = Likelihood().fit(x, y).decision_function([[code] * 5, [0.0] * 5])
    assert logits == pytest.approx(np.log([0.2 / 0.6, 0.8 / 0.4]), abs=0.1)
