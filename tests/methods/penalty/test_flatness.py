"""The flatness loss, against a plain implementation and finite differences."""

import numpy as np
import pytest

from hepmva.methods.losses import LogisticLoss, LossData
from hepmva.methods.penalty.flatness import FlatnessLoss, compute_quantile_coordinates


def generate_loss_data(row_count, class_index):
    rng = np.random.default_rng(0)
    target, weight = np.int8(np.arange(row_count) % 2), rng.uniform(0.5, 2, row_count)
    mass, time = rng.normal(size=(2, row_count))
    raw = (mass + 0.5 * mass * time + rng.normal(size=row_count))[None]
    mass[:4] = np.nan
    protected = weight * (target == class_index)
    auxiliary = {
        "mass": compute_quantile_coordinates(mass, protected),
        "time": compute_quantile_coordinates(time, protected),
    }
    return raw, LossData(target, weight, auxiliary)


def compute_penalty(loss, raw, data):
    return (loss.evaluate(raw, data)[0] - LogisticLoss().evaluate(raw, data)[0]) / data.weight.sum()


@pytest.mark.parametrize("spectators", [("mass",), ("mass", "time")])
@pytest.mark.parametrize("class_index", [0, 1])
def test_gradient_matches_finite_differences(spectators, class_index):
    raw, data = generate_loss_data(200, class_index)
    loss = FlatnessLoss(spectators, class_index, 5.0)
    gradient = loss.evaluate(raw, data)[1][0]
    steps = 1e-6 * np.eye(raw.size)
    expected = [(loss.evaluate(raw + step, data)[0] - loss.evaluate(raw - step, data)[0]) / 2e-6 for step in steps]
    np.testing.assert_allclose(gradient, expected, atol=1e-5)
    np.testing.assert_allclose(loss.differentiate(raw, data)[0][0], gradient, atol=1e-3)


def test_penalty_matches_a_plain_implementation():
    raw, data = generate_loss_data(4000, 1)
    rows = np.flatnonzero(np.isfinite(data.auxiliary["mass"]))
    rows = rows[np.argsort(raw[0, rows])]
    edges = np.array([0, 0.1, 0.25, 0.4, 0.55, 0.7, 0.8, 0.88, 0.94, 0.98, 1])
    fractions, means = [], []
    for node in range(12):
        weight = data.weight[rows] * np.maximum(1 - np.abs(11 * data.auxiliary["mass"][rows] - node), 0)
        cumulative, integral = (np.append(0, np.cumsum(values)) for values in (weight, weight * raw[0, rows]))
        fractions.append(weight.sum() / data.weight[rows].sum())
        means.append(np.diff(np.interp(edges * weight.sum(), cumulative, integral)) / np.diff(edges) / weight.sum())
    expected = fractions @ (means - np.average(means, 0, fractions)) ** 2 @ np.diff(edges) / 2
    assert compute_penalty(FlatnessLoss(("mass",), 1, 3.0), raw, data) == pytest.approx(3 * expected, rel=1e-3)


def test_hessian_bounds_the_curvature():
    raw, data = generate_loss_data(2000, 1)
    loss, step = FlatnessLoss(("mass",), 1, 30.0), 1e-3 * np.nan_to_num(data.auxiliary["mass"] - 0.5)
    curvature = (loss.evaluate(raw + step, data)[1] - loss.evaluate(raw - step, data)[1])[0] @ step / 2
    assert 0.5 < curvature / (loss.compute_hessian(raw, data)[0, 0] @ step**2) <= 1


def test_joint_grid_detects_a_dependence_that_neither_spectator_shows():
    raw, data = generate_loss_data(20_000, 1)
    raw[0] = 4 * np.nan_to_num((data.auxiliary["mass"] - 0.5) * (data.auxiliary["time"] - 0.5))
    raw[0] += np.random.default_rng(1).normal(size=raw.size)
    single, joint = (compute_penalty(FlatnessLoss(names, 1, 1.0), raw, data) for names in (("mass",), ("mass", "time")))
    assert joint > 3 * single


def test_constant_scores_and_batches_without_protected_events_have_no_penalty():
    raw, data = generate_loss_data(100, 0)
    loss = FlatnessLoss(("mass",), 0, 5.0)
    assert compute_penalty(loss, 0 * raw + 3, data) == pytest.approx(0, abs=1e-12)
    assert compute_penalty(loss, raw[:, 1::2].copy(), data.select_rows(np.arange(1, 100, 2))) == 0


def test_equal_spectator_values_share_a_coordinate():
    coordinates = compute_quantile_coordinates(np.array([5, 1, 5, np.nan, 9, 7]), np.array([1.0, 2, -3, 1, 2, 0]))
    np.testing.assert_array_equal(coordinates, [0.5, 0.125, 0.5, np.nan, 0.875, np.nan])
