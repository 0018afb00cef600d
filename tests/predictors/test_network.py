import numpy as np
import pytest
from scipy.special import expit

from hepmva.predictors.network import DenseNetwork
from hepmva.utils.errors import InputError

REFERENCE_ACTIVATIONS = {
    "linear": lambda z: z,
    "relu": lambda z: z * (z > 0),
    "sigmoid": expit,
    "softplus": lambda z: np.logaddexp(0, z),
    "tanh": np.tanh,
}


def make_network(activation, outputs=3):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(5, 37)), rng.normal(size=(37, outputs))
    return DenseNetwork(weights, (rng.normal(size=37), rng.normal(size=outputs)), (activation, "linear"))


@pytest.mark.parametrize("activation", REFERENCE_ACTIVATIONS)
@pytest.mark.parametrize("outputs", [1, 3])
def test_output_matches_numpy_and_is_independent_of_the_batch(activation, outputs):
    net = make_network(activation, outputs)
    x = np.random.default_rng(1).normal(size=(9001, 5)).astype(np.float32)
    expected = REFERENCE_ACTIVATIONS[activation](x @ net.weights[0] + net.biases[0]) @ net.weights[1] + net.biases[1]
    raw = net.predict_raw(x)
    np.testing.assert_allclose(raw, expected, atol=1e-12)
    np.testing.assert_array_equal(np.vstack([net.predict_raw(row[None]) for row in x[::97]]), raw[::97])
    assert net.predict_raw(x[:0]).shape == (0, outputs)


@pytest.mark.parametrize("activation", REFERENCE_ACTIVATIONS)
def test_huge_inputs_give_finite_outputs(activation):
    assert np.isfinite(make_network(activation).predict_raw(np.full((1, 5), -3e38, np.float32))).all()


@pytest.mark.parametrize(
    "fields",
    [
        ((), (), ()),
        ((np.ones((2, 1)),), (np.ones(2),), ("linear",)),
        ((np.ones((2, 1)),), (np.ones(1),), ("cosine",)),
        ((np.full((2, 1), np.inf),), (np.ones(1),), ("linear",)),
        ((np.ones((2, 3)), np.ones((4, 1))), (np.ones(3), np.ones(1)), ("relu", "linear")),
    ],
)
def test_inconsistent_layers_are_rejected(fields):
    with pytest.raises(InputError, match="inconsistent"):
        DenseNetwork(*fields)
