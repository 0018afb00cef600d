import numpy as np
import pytest

from hepmva.methods.losses import HuberLoss, LogisticLoss, LossData, ScaleFreeHuberLoss, SoftmaxLoss
from hepmva.methods.neural.backpropagation import Architecture, Backpropagation
from hepmva.methods.neural.optimiser import Optimiser

X = np.random.default_rng(0).normal(size=(12, 3)).astype(np.float32)
TARGET = (np.arange(12) % 2).astype(np.int8)
LOGISTIC = LogisticLoss()


def compute_loss_and_gradient(architecture, parameters, loss=LOGISTIC, target=TARGET):
    """Use the same dropout masks in every call."""
    backpropagation = Backpropagation(architecture, loss, parameters, len(X), np.random.default_rng(1))
    return backpropagation.compute_loss(X, LossData(target, np.full(len(X), 1 / len(X)))), backpropagation.gradient


def check_gradient(architecture, *problem):
    parameters = draw_parameters(architecture)
    differences = [
        (
            compute_loss_and_gradient(architecture, parameters + step, *problem)[0]
            - compute_loss_and_gradient(architecture, parameters - step, *problem)[0]
        )
        / 2e-6
        for step in 1e-6 * np.eye(len(parameters))
    ]
    np.testing.assert_allclose(
        compute_loss_and_gradient(architecture, parameters, *problem)[1], differences, rtol=1e-5, atol=1e-7
    )


def draw_parameters(architecture):
    return np.random.default_rng(2).normal(size=architecture.size)


@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid", "softplus", "smooth_relu"])
@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("dropout", [0.0, 0.3])
@pytest.mark.parametrize("hidden", [(), (5, 1, 4)])
def test_gradient_matches_finite_differences(activation, batch_norm, dropout, hidden):
    check_gradient(Architecture((3, *hidden, 1), activation, batch_norm, dropout))


@pytest.mark.parametrize(
    ("outputs", "loss", "target"),
    [
        (4, SoftmaxLoss(4), (np.arange(12) % 4).astype(np.int8)),
        (1, HuberLoss(), np.linspace(-3, 3, 12) ** 3),
        (1, ScaleFreeHuberLoss(), np.linspace(-3, 3, 12) ** 3),
    ],
)
def test_gradients_of_the_other_losses_match_finite_differences(outputs, loss, target):
    check_gradient(Architecture((3, 5, outputs), "tanh"), loss, target)


def test_huber_loss_turns_linear_at_1_345_standard_deviations():
    residual = 7 * np.random.default_rng(0).normal(size=(1, 200_000))
    _, gradient = ScaleFreeHuberLoss().evaluate(residual, LossData(np.zeros(200_000), np.ones(200_000)))
    assert np.abs(residual[np.abs(gradient) == np.abs(gradient).max()]).min() == pytest.approx(7 * 1.345, rel=0.01)


@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("activation", ["tanh", "smooth_relu"])
def test_the_stored_network_has_the_loss_seen_in_training(batch_norm, activation):
    architecture = Architecture((3, 5, 4, 1), activation, batch_norm)
    parameters = draw_parameters(architecture)
    logit = architecture.build_network(parameters, X).predict_raw(X)[:, 0]
    expected = np.mean(np.logaddexp(0, logit) - TARGET * logit)
    assert compute_loss_and_gradient(architecture, parameters)[0] == pytest.approx(expected, rel=1e-10)


def test_dropout_keeps_the_expected_output():
    """With constant hidden units and a large logit, the loss of background is the logit itself."""
    architecture = Architecture((1, 100, 1), "relu", dropout=0.3)
    backpropagation = Backpropagation(
        architecture, LOGISTIC, np.ones(architecture.size), 2000, np.random.default_rng(0)
    )
    data = LossData(np.zeros(2000, np.int8), np.full(2000, 1 / 2000))
    assert backpropagation.compute_loss(np.zeros((2000, 1)), data) == pytest.approx(101, rel=0.005)


@pytest.mark.parametrize("adaptive", [False, True])
def test_steps_match_adam_and_sgd_formulas(adaptive):
    rng = np.random.default_rng(3)
    rate, momentum, l1, l2 = 0.01, 0.8, 0.02, 0.3
    w = average = rng.normal(size=50)
    optimiser = Optimiser(w, np.outer([l1, l2, 0], np.ones(50)), adaptive, rate, momentum)
    velocity = square = 0.0
    for step, gradient in enumerate(rng.normal(size=(30, 50)).astype(np.float32), start=1):
        optimiser.step(gradient)
        penalised_gradient = gradient + l1 * np.sign(w) + l2 * w
        velocity = momentum * velocity + penalised_gradient
        square = 0.999 * square + 0.001 * penalised_gradient**2
        adam = (1 - momentum) * velocity / (1 - momentum**step) / np.sqrt(square / (1 - 0.999**step))
        w = w - rate * (adam if adaptive else velocity)
        average = average + 9 / (8 + step) * (w - average)
    np.testing.assert_allclose(optimiser.parameters, w, atol=1e-5)
    np.testing.assert_allclose(optimiser.average, average, atol=1e-5)


@pytest.mark.parametrize("adaptive", [False, True])
def test_sparsity_threshold_suppresses_only_insignificant_gradients(adaptive):
    optimiser = Optimiser(np.zeros(2), np.outer([0, 0, 0.3], np.ones(2)), adaptive, 0.01, 0.9)
    for step in range(300):
        optimiser.step(np.array([0.1, 0.6], np.float32) + (-1) ** step)
    assert optimiser.parameters[0] == 0
    assert optimiser.parameters[1] < -0.3
