import numpy as np
import pytest
from scipy.optimize import minimize, nnls
from scipy.special import log_softmax

from hepmva.data.training_set import TrainingSet
from hepmva.methods.blending import fit_blend, fit_calibration
from hepmva.predictors.combination import Combination
from hepmva.predictors.network import DenseNetwork
from hepmva.utils.errors import InputError

EVENT_COUNT = 3000


def build_training_set(target, weight, task, classes):
    return TrainingSet(np.zeros((EVENT_COUNT, 1), np.float32), target, weight, np.arange(EVENT_COUNT), task, classes)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("penalty", [0.0, 0.05])
def test_weights_are_those_of_a_general_minimiser(classes, penalty):
    rng = np.random.default_rng(0)
    outputs = 1 if classes == 2 else classes
    scores, weight = rng.normal(size=(3, EVENT_COUNT, outputs)), rng.uniform(-0.2, 1, EVENT_COUNT)

    def compute_logits(point):
        raw = np.tensordot(point[:3], scores, 1) + point[3:]
        return np.hstack((0 * raw, raw)) if classes == 2 else raw

    truth = compute_logits(np.r_[1.5, 0.4, -0.5, np.linspace(0.3, 1, outputs)])
    target = (truth + rng.gumbel(size=truth.shape)).argmax(axis=1).astype(np.int8)

    def compute_loss(point):
        likelihood = log_softmax(compute_logits(point), axis=1)[np.arange(EVENT_COUNT), target]
        return penalty * np.sum((point[:3] - 1 / 3) ** 2) / 2 - np.average(likelihood, weights=weight)

    expected = minimize(
        compute_loss, np.zeros(3 + outputs), bounds=[(0, None)] * 3 + [(None, None)] * outputs, tol=1e-13
    ).x
    actual = fit_blend(
        scores,
        build_training_set(target, weight, "binary" if classes == 2 else "multiclass", tuple("abcd"[:classes])),
        penalty,
    )
    assert actual.weights[2] == 0
    np.testing.assert_allclose(
        log_softmax(compute_logits(np.r_[actual.weights, actual.offset]), axis=1),
        log_softmax(compute_logits(expected), axis=1),
        atol=1e-3,
    )


def test_regression_is_non_negative_least_squares():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(4, EVENT_COUNT)) + rng.normal(size=EVENT_COUNT)
    target = [2, -1, 0.5, 0.01] @ scores + 7 + rng.normal(size=EVENT_COUNT)
    expected, _ = nnls(np.column_stack((*scores, np.ones(EVENT_COUNT))), target)
    actual = fit_blend(scores[:, :, None], build_training_set(target, np.ones(EVENT_COUNT), "regression", ()))
    np.testing.assert_allclose(np.r_[actual.weights, actual.offset], expected, atol=1e-7)


def test_identical_score_sets_get_equal_weights():
    score = np.random.default_rng(0).normal(size=EVENT_COUNT)
    actual = fit_blend(
        np.stack((score, score))[:, :, None],
        build_training_set(3 * score, np.ones(EVENT_COUNT), "regression", ()),
        1e-6,
    )
    np.testing.assert_allclose(actual.weights, 1.5, atol=1e-4)


@pytest.mark.parametrize("pseudo_count", [0.0, 1.0])
def test_calibration_undoes_a_linear_map_and_unequal_class_fractions(pseudo_count):
    rng = np.random.default_rng(5)
    target = rng.choice(3, 40_000, p=[0.6, 0.3, 0.1])
    log_likelihoods = -0.5 * (rng.normal(target)[:, None] - [0, 1, 2]) ** 2
    data = TrainingSet(log_likelihoods, target, np.ones(40_000), np.arange(40_000), "multiclass", tuple("abc"))
    slope, offsets = fit_calibration((log_likelihoods - [1, -3, 2]) / 0.4, data, pseudo_count=pseudo_count)
    assert (slope, *offsets - offsets.mean()) == pytest.approx((0.4, 1, -3, 2), abs=0.05)


def test_calibration_of_separated_classes_reaches_platts_smoothed_labels():
    target = np.int8(np.arange(EVENT_COUNT) < 1000)
    data = build_training_set(target, np.ones(EVENT_COUNT), "binary", ("a", "b"))
    slope, (offset,) = fit_calibration(1.0 * target[:, None], data, pseudo_count=1.0)
    assert (offset, slope + offset) == pytest.approx((-np.log(2001), np.log(1001)), abs=1e-3)


def test_calibration_of_reversed_scores_is_near_even_odds():
    target = np.int8(np.arange(EVENT_COUNT) % 2)
    scores = 50.0 - target[:, None]
    slope, offset = fit_calibration(scores, build_training_set(target, np.ones(EVENT_COUNT), "binary", ("a", "b")))
    assert slope > 0
    assert np.abs(slope * scores + offset).max() < 0.01


def build_linear_network(inputs=2, outputs=1, slope=1.0):
    return DenseNetwork((np.full((inputs, outputs), slope),), (np.zeros(outputs),), ("linear",))


def test_a_combination_is_the_weighted_sum_of_its_members():
    combination = Combination(
        (build_linear_network(), build_linear_network(slope=10.0)), np.array([2.0, 0.5]), np.array([0.25])
    )
    assert combination.predict_raw(np.float32([[1, 2]])).item() == 2 * 3 + 0.5 * 30 + 0.25


@pytest.mark.parametrize(
    ("members", "weights"),
    [
        ((), []),
        ((build_linear_network(),), [1, 1]),
        ((build_linear_network(),), [np.nan]),
        ((build_linear_network(), build_linear_network(3)), [1, 1]),
        ((build_linear_network(2, 3),), [1]),
    ],
)
def test_an_inconsistent_combination_is_rejected(members, weights):
    with pytest.raises(InputError, match="inconsistent"):
        Combination(members, np.array(weights, float), np.zeros(1)).predict_raw(np.float32([[1, 2]]))
