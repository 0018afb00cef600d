"""The loss interface: derivatives against finite differences, and training with an auxiliary column."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax

from hepmva.data.training_set import TrainingSet
from hepmva.methods import fitting, losses
from hepmva.methods.linear.logistic import LogisticLearner
from hepmva.methods.losses import Loss, LossData
from hepmva.methods.neural.mlp import MLPLearner
from hepmva.methods.trees.bdt import BDTLearner
from hepmva.utils import hashing

LABELS, VALUES = np.int8([1, 0, 1, 0, 0, 1, 1]), np.linspace(-3, 3, 7) ** 3
WEIGHT = np.linspace(0.5, 2, 7)


class DecorrelatedLoss(Loss):
    """Cross entropy plus a penalty on the covariance of prediction and mass, which is not separable."""

    def evaluate(self, raw, data):
        value, gradient = losses.LogisticLoss().evaluate(raw, data)
        mass = data.auxiliary["mass"] - np.average(data.auxiliary["mass"], weights=data.weight)
        covariance = np.average(mass * raw[0], weights=data.weight)
        return value + data.weight.sum() * covariance**2, gradient + 2 * covariance * data.weight * mass

    def compute_hessian(self, raw, data):
        # 2 w var(mass) bounds the curvature of the penalty, and the variance is 1.
        return losses.LogisticLoss().compute_hessian(raw, data) + 2 * data.weight


def compute_huber_loss(raw, target):
    distance = np.abs(raw[0] - target)
    return np.where(distance < 2, distance**2 / 2, 2 * distance - 2)


FORMULAS = [
    (losses.LogisticLoss(), LABELS, lambda raw, y: np.logaddexp(0, raw[0]) - y * raw[0]),
    (losses.ExponentialLoss(), LABELS, lambda raw, y: np.exp((0.5 - y) * raw[0])),
    (losses.SquaredHingeLoss(), 2 * LABELS - 1, lambda raw, y: np.maximum(1 - y * raw[0], 0) ** 2),
    (losses.HuberLoss(), VALUES, lambda raw, y: (raw[0] - y) ** 2 / 2),
    (losses.HuberLoss(2.0, tail_curvature=0.0), VALUES, compute_huber_loss),
    (losses.SoftmaxLoss(3), np.int8(np.arange(7) % 3), lambda raw, y: -log_softmax(raw, 0)[y, np.arange(7)]),
]


def generate_raw(loss):
    return 2 * np.random.default_rng(0).normal(size=(loss.outputs, 7))


@pytest.mark.parametrize(("loss", "target", "formula"), FORMULAS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-4)])
def test_value_matches_the_formula(loss, target, formula, dtype, tolerance):
    raw = generate_raw(loss)
    value, _ = loss.evaluate(raw.astype(dtype), LossData(target, WEIGHT))
    assert value == pytest.approx(WEIGHT @ formula(raw, target), rel=tolerance)


@pytest.mark.parametrize(
    ("loss", "target"),
    [*(case[:2] for case in FORMULAS), (losses.ScaleFreeHuberLoss(), VALUES), (DecorrelatedLoss(), LABELS)],
)
def test_derivatives_match_finite_differences(loss, target):
    raw, data = generate_raw(loss), LossData(target, WEIGHT, {"mass": VALUES / 10})
    gradient, hessian = loss.evaluate(raw, data)[1], loss.compute_hessian(raw, data)
    for output, event in np.ndindex(raw.shape):
        step = np.zeros_like(raw)
        step[output, event] = 1e-5
        above, below = loss.evaluate(raw + step, data), loss.evaluate(raw - step, data)
        assert (above[0] - below[0]) / 2e-5 == pytest.approx(gradient[output, event], abs=1e-5)
        if loss.is_separable:
            difference = (above[1] - below[1])[:, event] / 2e-5
            assert difference == pytest.approx(hessian[output, :, event], abs=1e-5)


def generate_events(seed, row_count=4000):
    """The first variable separates the classes and is correlated with the mass, which is the second."""
    rng = np.random.default_rng(seed)
    target, mass = np.int8(np.arange(row_count) % 2), rng.normal(size=row_count)
    x = np.column_stack((rng.normal(2.0 * target), mass + target)).astype(np.float32)
    key = hashing.hash_integers(np.arange(row_count), seed)
    return TrainingSet(x, target, np.ones(row_count), key, auxiliary={"mass": mass})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("base", "options"),
    [
        (BDTLearner, {"learning_rate": 0.3, "max_depth": 3, "fits": 1}),
        (MLPLearner, {"hidden": 16}),
        (LogisticLearner, {}),
    ],
)
@pytest.mark.parametrize("negative_fraction", [0.0, pytest.param(0.1, marks=pytest.mark.slow)])
def test_loss_with_auxiliary_column_decorrelates_the_score(base, options, negative_fraction):
    class DecorrelatedLearner(base):
        def get_auxiliary_names(self):
            return ("mass",)

        def create_loss(self, data):
            return DecorrelatedLoss()

    train, test = generate_events(1), generate_events(2)
    train = replace(train, weight=np.where(hashing.hash_to_uniform(train.key, "sign") < negative_fraction, -1.0, 1.0))
    plain, penalised = (
        fitting.fit_learner(learner(**options), train, 0).predictor.predict_raw_features(test.features)[:, 0]
        for learner in (base, DecorrelatedLearner)
    )
    assert np.corrcoef(plain, test.auxiliary["mass"])[0, 1] > 0.2
    assert abs(np.corrcoef(penalised, test.auxiliary["mass"])[0, 1]) < 0.08
    assert np.mean((penalised > 0) == test.target) > 0.8


def test_boosting_gives_the_same_trees_with_and_without_the_fused_kernel():
    class UnfusedLoss(losses.LogisticLoss):
        pass

    class UnfusedLearner(BDTLearner):
        def create_loss(self, data):
            return UnfusedLoss()

    data = generate_events(1)
    fused, unfused = (
        fitting.fit_learner(learner(trees=10, max_depth=2, early_stopping=True), data, 0)
        for learner in (BDTLearner, UnfusedLearner)
    )
    np.testing.assert_allclose(unfused.predictor.predict_raw(data.x), fused.predictor.predict_raw(data.x), atol=1e-4)
    assert unfused.diagnostics.history.validation == pytest.approx(fused.diagnostics.history.validation, 1e-4)
