import numpy as np
import pytest

from hepmva.predictors.transforms import Affine, Impute, Lookup, Polynomial, Scale, multiply_rowwise
from hepmva.utils.errors import InputError

NAN = np.nan


def make_rows(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("inputs", [1, 3, 4, 9])
@pytest.mark.parametrize("outputs", [1, 5, 67])
def test_product_matches_numpy(inputs, outputs):
    rng = np.random.default_rng(0)
    x, matrix, offset = rng.normal(size=(11, inputs)), rng.normal(size=(inputs, outputs)), rng.random(outputs)
    np.testing.assert_allclose(multiply_rowwise(x, matrix, offset), x @ matrix + offset, atol=1e-13)


@pytest.mark.parametrize("points", [2, 3, 8, 21])
def test_lookup_matches_numpy(points):
    rng = np.random.default_rng(points)
    knots = np.sort(rng.normal(size=(2, points)).astype(np.float32)).astype(np.float64)
    values = rng.normal(size=(2, points))
    x = np.vstack((rng.normal(0, 2, (200, 2)), knots.T, [[NAN, 0]])).astype(np.float32)
    expected = np.column_stack([np.interp(x[:, i], knots[i], values[i]) for i in range(2)])
    np.testing.assert_allclose(Lookup(knots, values).apply(x), expected, atol=1e-6)


def test_lookup_accepts_repeated_knots():
    lookup = Lookup(np.array([[0.0, 2, 2, 2], [1, 1, 1, 1]]), np.array([[0.0, 1, 1, 1], [5, 5, 5, 5]]))
    result = lookup.apply(make_rows([1, 0], [2, 1], [3, 2], [NAN, NAN]))
    np.testing.assert_array_equal(result, [[0.5, 5], [1, 5], [1, 5], [NAN, NAN]])


def test_impute_fills_and_flags():
    x = make_rows([NAN, 1], [2, NAN])
    assert Impute(np.array([7.0, 8.0]), np.array([1])).apply(x).tolist() == [[7, 1, 0], [2, 8, 1]]
    assert Impute(np.array([7.0, 8.0]), np.array([], int)).apply(x).tolist() == [[7, 1], [2, 8]]
    assert np.isnan(x).sum() == 2


def test_polynomial_multiplies_its_terms():
    polynomial = Polynomial(2, np.array([[1, -1], [0, 0], [0, 1]]))
    assert polynomial.apply(make_rows([2, 3])).tolist() == [[3, 4, 6]]


@pytest.mark.parametrize(
    "step",
    [
        Scale(np.zeros(1), np.full(1, 1e30)),
        Affine(np.zeros(1), np.full((1, 2), 1e30)),
        Polynomial(1, np.zeros((1, 10), int)),
    ],
)
def test_huge_values_stay_finite(step):
    assert np.isfinite(step.apply(make_rows([3e38], [-3e38]))).all()


@pytest.mark.parametrize(
    ("form", "fields"),
    [
        (Scale, (np.zeros(2), np.zeros(3))),
        (Scale, (np.array([NAN]), np.zeros(1))),
        (Affine, (np.zeros(2), np.zeros((3, 2)))),
        (Affine, (np.zeros(2), "matrix")),
        (Impute, (np.zeros(2), np.array([2]))),
        (Impute, (np.zeros(2), np.array([0.5]))),
        (Lookup, (np.zeros((1, 1)), np.zeros((1, 1)))),
        (Lookup, (np.zeros((1, 3)), np.zeros((1, 2)))),
        (Lookup, (np.array([[1.0, 0.0]]), np.zeros((1, 2)))),
        (Polynomial, (2, np.array([[2]]))),
    ],
)
def test_inconsistent_fields_are_rejected(form, fields):
    with pytest.raises(InputError, match="inconsistent"):
        form(*fields)
