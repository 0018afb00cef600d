import numpy as np
import pytest

from hepmva.methods.preprocessing import moments


def stack_columns(*columns):
    return np.column_stack(columns).astype(np.float32)


@pytest.fixture
def signed_sample():
    rng = np.random.default_rng(1)
    x = (rng.normal(size=(70_000, 3)) @ rng.normal(size=(3, 3)) + [0, 1e4, -5]).astype(np.float32)
    return x, rng.uniform(-0.5, 2, len(x))


def test_moments_follow_their_formulas(signed_sample):
    x, weight = signed_sample
    centre = np.average(x, axis=0, weights=weight)
    covariance = ((x - centre).T * weight) @ (x - centre) / weight.sum()
    np.testing.assert_allclose(moments.compute_mean(x, weight), centre, rtol=1e-10)
    np.testing.assert_allclose(moments.compute_covariance(x, weight, centre), covariance, rtol=1e-9)
    np.testing.assert_allclose(moments.compute_standard_deviation(x, weight, centre) ** 2, np.diag(covariance))


def test_missing_values_are_left_out_of_their_column():
    x = stack_columns([1, np.nan, 4], [np.nan] * 3, [1, 2, 3])
    weight = np.array([2.0, 3.0, 1.0])
    centre = moments.compute_mean(x, weight)
    np.testing.assert_allclose(centre, [2, 0, 11 / 6])
    np.testing.assert_allclose(moments.compute_standard_deviation(x, weight, centre)[:2], [np.sqrt(2), 0])
    assert moments.compute_quantiles(x, weight, [0.5, 0.9]).tolist() == [[1, 0, 2], [4, 0, 3]]


def test_negative_signed_variance_falls_back_to_absolute_weights():
    x, weight = stack_columns([0, 0, 10]), np.array([1, 1, -0.5])
    centre = moments.compute_mean(x, weight)
    variance = np.average((x[:, 0] - centre) ** 2, weights=np.abs(weight))
    np.testing.assert_allclose(centre, [-10 / 3])
    np.testing.assert_allclose(moments.compute_standard_deviation(x, weight, centre), [np.sqrt(variance)])
    np.testing.assert_allclose(moments.compute_covariance(x, weight, centre), [[variance]])


def test_a_column_present_only_with_negative_weight_has_a_mean():
    assert moments.compute_mean(stack_columns([np.nan, 3]), np.array([2.0, -1.0])).tolist() == [3]


@pytest.mark.parametrize("value", [0, 0.1, 2e9, -3e38])
def test_constant_column_has_zero_variance(signed_sample, value):
    x, weight = signed_sample
    x[:, 1] = value
    centre = moments.compute_mean(x, weight)
    assert moments.compute_standard_deviation(x, weight, centre)[1] == 0
    assert not moments.compute_covariance(x, weight, centre)[1].any()


@pytest.mark.parametrize("seed", range(20))
def test_covariance_has_no_negative_eigenvalue(seed):
    rng = np.random.default_rng(seed)
    x, weight = rng.normal(size=(7, 4)).astype(np.float32), np.array([1.0, 1, 1, 1, -1, -1, -1])
    assert np.linalg.eigvalsh(moments.compute_covariance(x, weight, moments.compute_mean(x, weight))).min() > 0


def test_quantiles_match_numpy():
    rng = np.random.default_rng(2)
    x, weight = rng.exponential(size=(999, 2)).astype(np.float32), rng.random(999)
    levels = [0, 0.01, 0.5, 0.9, 1]
    expected = np.quantile(x, levels, axis=0, weights=weight, method="inverted_cdf")
    np.testing.assert_array_equal(moments.compute_quantiles(x, weight, levels), expected)


def test_negative_weights_cancel_in_quantiles():
    grid = np.linspace(0, 2, 2001)
    x = stack_columns(np.concatenate((grid, grid[grid > 1])))
    weight = np.where(np.arange(len(x)) < len(grid), 1.0, -1.0)
    np.testing.assert_allclose(moments.compute_quantiles(x, weight, [0.25, 0.5])[:, 0], [0.25, 0.5], atol=2e-3)


def test_subsampling_preserves_heavy_and_alternating_rows():
    rows = 1 << 19
    x, weight = stack_columns(np.arange(rows) % 2), np.ones(rows)
    x[1], weight[1] = 5, rows
    ((values, fractions),) = moments.compute_cdfs(x, weight)
    assert values.tolist() == [0, 1, 5]
    np.testing.assert_allclose(fractions, [0.25, 0.5, 1], atol=5e-3)


@pytest.mark.parametrize("offset", [0.0, 0.4])
def test_rows_are_drawn_in_proportion_to_their_weight(offset):
    assert moments.resample_rows(np.array([0.0, 1, -3, 0, 2, 0]), 6, offset).tolist() == [1, 2, 2, 2, 4, 4]
