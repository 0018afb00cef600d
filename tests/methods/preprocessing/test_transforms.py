import numpy as np
import pytest
from scipy import stats
from scipy.linalg import sqrtm
from sklearn.decomposition import PCA
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from hepmva.methods import Fisher
from hepmva.methods.linear.fisher import FisherLearner
from hepmva.methods.preprocessing import step_fitting
from hepmva.methods.preprocessing.transforms import fit_transforms
from hepmva.utils.errors import InputError
from hepmva.utils.options import validate_options

TRANSFORM_TYPES = ["standardise", "decorrelate", "pca", "gaussianise", "polynomial"]


def parse_transform(spec):
    return validate_options(FisherLearner, {"transform": spec}, "method")


def fit_transform(spec, x, weight=None):
    weight = np.ones(len(x)) if weight is None else weight
    return fit_transforms(parse_transform(spec).transform, x.astype(np.float32), weight)


def apply_steps(steps, x):
    for step in steps:
        x = step.apply(x)
    return x


@pytest.fixture
def correlated_sample():
    rng = np.random.default_rng(3)
    return (rng.normal(size=(4000, 4)) @ rng.normal(size=(4, 4)) + 3) * [1e-12, 1, 1e3, 1e15]


@pytest.fixture
def degenerate_sample():
    """A duplicate, a constant, missing values, an empty column, a huge integer, and signed weights."""
    rng = np.random.default_rng(4)
    a, b = rng.normal(size=(2, 500))
    columns = (a, a, np.full(500, 0.1), np.where(a > 1, np.nan, b), np.full(500, np.nan), 2e9 * (b > 2))
    return np.column_stack(columns).astype(np.float32), rng.choice([1.0, -1.0], 500, p=[0.8, 0.2])


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (None, []),
        (" Standardize", [{"type": "standardise"}]),
        ("gaussianize, DECORRELATE", [{"type": "gaussianise"}, {"type": "decorrelate", "standardise": True}]),
        ([{"pca": None}], [{"type": "pca", "components": None}]),
        ({"PCA": 3}, [{"type": "pca", "components": 3}]),
        ([{"pca": {"components": 3}}], [{"type": "pca", "components": 3}]),
        ({"type": "Pca", "components": 3}, [{"type": "pca", "components": 3}]),
        (["polynomial"], [{"type": "polynomial", "degree": 2}]),
        ({"polynomial": 3}, [{"type": "polynomial", "degree": 3}]),
        ({"polynomial": {"degree": 3}}, [{"type": "polynomial", "degree": 3}]),
    ],
)
def test_transform_syntaxes_are_parsed(spec, expected):
    learner = parse_transform(spec)
    assert learner.model_dump(mode="json")["transform"] == expected
    assert parse_transform(expected) == learner


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("decorelate", "Did you mean 'decorrelate'"),
        ({"pca": {"component": 3}}, "Did you mean 'components'"),
        ({"pca": 0}, "greater than or equal to 1"),
        ({"pca": True}, "expected a number"),
        ({"standardise": 3}, "takes no options"),
        ({"pca": 3, "polynomial": 2}, "its own list item"),
        ([3], "name of a transform"),
        (["pca"] * 21, "at most 20"),
    ],
)
def test_invalid_transforms_are_named_in_the_error(spec, message):
    with pytest.raises(InputError, match=message):
        parse_transform(spec)


def test_excessive_component_and_term_counts_are_rejected():
    with pytest.raises(InputError, match="5 components were asked of 4"):
        fit_transform({"pca": 5}, np.eye(4))
    with pytest.raises(InputError, match="4,494 terms"):
        fit_transform({"polynomial": 3}, np.eye(28))


def test_standardise_matches_scikit_learn(correlated_sample):
    weight = np.random.default_rng(0).random(len(correlated_sample))
    expected = StandardScaler().fit_transform(correlated_sample / correlated_sample.std(axis=0), sample_weight=weight)
    np.testing.assert_allclose(fit_transform("standardise", correlated_sample, weight)[1], expected, atol=1e-5)


def test_decorrelate_gives_unit_covariance_with_signed_weights(correlated_sample):
    weight = np.random.default_rng(0).uniform(-0.5, 2, len(correlated_sample))
    _, x = fit_transform("decorrelate", correlated_sample, weight)
    np.testing.assert_allclose((x.T * weight) @ x / weight.sum(), np.eye(4), atol=1e-5)


def test_pca_matches_scikit_learn_on_standardised_variables(correlated_sample):
    expected = PCA(2).fit_transform(stats.zscore(correlated_sample))
    np.testing.assert_allclose(fit_transform({"pca": 2}, correlated_sample)[1], expected, atol=1e-4)


def test_pca_leaves_no_noise_in_redundant_components(correlated_sample):
    _, x = fit_transform(
        "pca", np.column_stack((correlated_sample, 3.7 * correlated_sample[:, 1] + 0.01 * correlated_sample[:, 2]))
    )
    assert x[:, 3].any()
    assert not x[:, 4].any()


def test_polynomial_matches_scikit_learn(correlated_sample):
    expected = PolynomialFeatures(3, include_bias=False).fit_transform(stats.zscore(correlated_sample))
    np.testing.assert_allclose(fit_transform({"polynomial": 3}, correlated_sample)[1], expected, atol=1e-4)


def test_gaussianise_follows_the_weighted_distribution():
    x = np.random.default_rng(5).uniform(0, 10, (100_000, 1))
    _, result = fit_transform("gaussianise", x, np.exp(-x[:, 0]))
    central = (x > 0.02) & (x < 4)
    np.testing.assert_allclose(result[central], stats.norm.ppf(stats.expon.cdf(x[central])), atol=0.1)


def test_gaussianise_keeps_order_beside_a_sentinel():
    x = np.concatenate((np.full(700, -999.0), np.linspace(1, 2, 300)))[:, None]
    result = fit_transform("gaussianise", x)[1][699:, 0]
    np.testing.assert_allclose(result[:2], stats.norm.ppf([0.35, 0.7005]), atol=1e-6)
    assert (np.diff(result) > 0).all()


def test_variables_that_go_missing_together_share_a_flag():
    x = np.array([[np.nan, np.nan, 1, 1], [1, 2, np.nan, 2], [3, 4, 5, 3]], np.float32)
    assert step_fitting.fit_imputation(x, np.ones(3)).flagged.tolist() == [0, 2]


def test_gentle_quantile_transform_is_linear_for_a_uniform_and_compresses_a_sentinel_gap():
    x = np.random.default_rng(0).uniform(size=(5000, 2)).astype(np.float32)
    x[::10, 1] = -999
    transformed = step_fitting.fit_quantile_transform(x, np.ones(5000), gentle=True).apply(x)
    np.testing.assert_allclose(transformed[:, 0], (x[:, 0] - x[:, 0].mean()) / x[:, 0].std(), atol=1e-5)
    assert np.ptp(transformed[x[:, 1] >= 0, 1]) > 1


def test_quantile_transform_is_linear_for_a_normal_and_bounds_a_heavy_tail():
    rng = np.random.default_rng(6)
    x = np.column_stack((rng.normal(5, 3, 20_000), rng.standard_cauchy(20_000))).astype(np.float32)
    transformed = step_fitting.fit_quantile_transform(x, np.ones(len(x))).apply(x)
    standard = stats.zscore(x[:, 0])
    bulk = np.abs(standard) < 3
    np.testing.assert_allclose(transformed[bulk, 0], standard[bulk], atol=0.02)
    assert np.abs(transformed[:, 1]).max() < 8 < np.abs(stats.zscore(x[:, 1])).max()
    assert stats.spearmanr(transformed[:, 1], x[:, 1]).statistic > 0.99999


@pytest.mark.parametrize("transform_type", TRANSFORM_TYPES)
def test_degenerate_columns_give_bounded_values(transform_type, degenerate_sample):
    x, weight = degenerate_sample
    steps, result = fit_transform(transform_type, x, weight)
    keeps_missing = transform_type in ("standardise", "gaussianise")
    assert np.isnan(result).sum() == keeps_missing * np.isnan(x).sum()
    assert 1 < np.nanmax(np.abs(result)) < 200
    np.testing.assert_array_equal(apply_steps(steps, x), result)


@pytest.mark.parametrize("transform_type", TRANSFORM_TYPES)
def test_a_row_does_not_depend_on_its_batch(transform_type, degenerate_sample):
    x, weight = degenerate_sample
    steps, result = fit_transform(transform_type, x, weight)
    np.testing.assert_array_equal(np.vstack([apply_steps(steps, row[None]) for row in x]), result)
    assert apply_steps(steps, x[:0]).shape == (0, result.shape[1])


@pytest.mark.parametrize("transform_type", TRANSFORM_TYPES)
def test_output_is_invariant_to_units(transform_type, degenerate_sample):
    x, weight = degenerate_sample
    rescaled = x * 2.0 ** np.array([-60, 40, 3, -20, 0, 50])
    np.testing.assert_allclose(
        fit_transform(transform_type, rescaled, weight)[1], fit_transform(transform_type, x, weight)[1], atol=1e-4
    )


@pytest.mark.parametrize("transform_type", TRANSFORM_TYPES)
def test_negative_signed_variance_preserves_order(transform_type):
    _, result = fit_transform(transform_type, np.array([[0.0], [0.0], [10.0]]), np.array([1, 1, -0.5]))
    assert np.isfinite(result).all()
    assert result[2, 0] > result[0, 0]


def test_decorrelating_in_the_variables_own_units_is_the_symmetric_inverse_root():
    x = np.random.default_rng(0).normal(size=(5000, 3)) @ [[1, 2, 0], [0, 30, 4], [0.5, 0, 7]]
    options = Fisher(transform={"decorrelate": {"standardise": False}}).as_learner().transform
    _, rotated = fit_transforms(options, x.astype(np.float32), np.ones(len(x)))
    expected = (x - x.mean(axis=0)) @ np.linalg.inv(sqrtm(np.cov(x.T, bias=True)))
    np.testing.assert_allclose(rotated, expected, atol=1e-3)
