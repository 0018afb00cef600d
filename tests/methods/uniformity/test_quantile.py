"""`uniformity: quantile` against known conditional distributions, and on toys that a plain classifier sculpts."""

import numpy as np
import pytest
from scipy.special import expit, ndtr
from sklearn.metrics import roc_auc_score

from hepmva.data.training_set import TrainingSet
from hepmva.methods import fitting
from hepmva.methods.parsing import parse_learner
from hepmva.methods.uniformity.conditional import ScoreSample, fit_quantile_map
from hepmva.predictors.network import DenseNetwork
from hepmva.utils import hashing
from hepmva.utils.errors import InputError
from hepmva.utils.nonuniformity import measure_nonuniformity
from tests.support.sculpting_toys import generate_dalitz, generate_decays, generate_dijets

FIRST_COLUMN = DenseNetwork((np.eye(3, 1),), (np.zeros(1),), ("linear",))


def fit_map(scores, spectators, weight=None):
    spectators, count = np.column_stack([spectators]), len(scores)
    weight = np.ones(count) if weight is None else weight
    sample = ScoreSample(scores[:, None], np.ones((count, 1)), spectators, weight, np.arange(count))
    return fit_quantile_map(FIRST_COLUMN, range(1, 1 + spectators.shape[1]), sample)


def fit_toy(options, x, y, spectators, class_name="background", weight=None):
    """Return the fit, whose predictor takes the variables followed by the spectators."""
    matrix = np.column_stack([x, spectators]).astype(np.float32)
    names = tuple(f"x{index}" for index in range(matrix.shape[1]))
    weight, key = np.ones(len(y)) if weight is None else weight, hashing.hash_integers(np.arange(len(y)), 0)
    data = TrainingSet(matrix, y.astype(np.int8), weight, key, names=names, reserved_names=names[x.shape[1] :])
    uniform_in = dict.fromkeys(data.reserved_names, class_name) if class_name else None
    return fitting.fit_learner(parse_learner(options | {"uniform_in": uniform_in}), data, 1)


def evaluate_toy(fit, x, y, spectators, target=0):
    scores = fit.predictor.predict_raw(np.column_stack([x, spectators]).astype(np.float32))[:, 0]
    rows = y == target
    return (measure_nonuniformity(scores[rows], spectators[rows], np.ones(rows.sum())), roc_auc_score(y, scores))


def test_nonuniformity_matches_a_plain_implementation():
    rng = np.random.default_rng(0)
    mass = rng.exponential(size=8000)
    scores = rng.normal(0.3 * mass)
    bins = np.argsort(mass).reshape(8, -1)
    deviations = [(scores > np.quantile(scores, 1 - target))[bins].mean(axis=1) / target - 1 for target in (0.5, 0.1)]
    expected = np.sqrt(np.mean(np.square(deviations)))
    assert measure_nonuniformity(scores, mass, np.ones(8000)).value == pytest.approx(expected)


def test_floor_is_the_rms_of_uniform_scores_with_signed_weights_and_repeated_rows():
    rng, event = np.random.default_rng(0), np.arange(3000) // 2
    results = [
        measure_nonuniformity(*rng.random((2, 1500))[:, event], rng.normal(1, 0.7, 3000), event) for _ in range(100)
    ]
    values, floors = np.transpose([(result.value, result.floor) for result in results])
    assert np.sqrt(np.mean(values**2)) == pytest.approx(floors.mean(), rel=0.08)


def test_map_recovers_a_skewed_distribution_with_signed_weights():
    rng = np.random.default_rng(0)
    mass, z = rng.exponential(size=30_000), rng.normal(size=30_000)
    scores = np.sin(2 * mass) + np.exp((0.2 + 0.3 * np.tanh(mass)) * z)
    # The last events cancel in pairs, and their scores lie elsewhere.
    extra = np.tile(rng.normal(2.5, 0.3, 3000), 2), np.tile(rng.exponential(size=3000), 2)
    weight = np.repeat([1.0, 1.0, -1.0], [30_000, 3000, 3000])
    fitted = fit_map(np.r_[scores, extra[0]], np.r_[mass, extra[1]], weight)
    assert np.mean(np.abs(expit(fitted.map_scores(scores, mass[:, None])) - ndtr(z))) < 0.015


def test_map_increases_strictly_and_is_constant_beyond_the_spectator_range():
    rng = np.random.default_rng(0)
    mass = rng.uniform(size=2000)
    fitted, scores = fit_map(rng.normal(4 * mass, 0.2 + mass), mass), np.sinh(np.linspace(-12, 12, 2001))
    logits = {
        value: fitted.map_scores(scores, np.full((len(scores), 1), value))
        for value in (-np.inf, -1.0, 0.01, 0.5, 2.0, np.inf, np.nan)
    }
    assert all((np.diff(values) > 0).all() for values in logits.values())
    np.testing.assert_array_equal(logits[-np.inf], logits[-1.0])
    np.testing.assert_array_equal(logits[np.inf], logits[2.0])


def test_events_that_lack_one_spectator_are_uniform_in_the_other():
    rng = np.random.default_rng(0)
    spectators, z = rng.uniform(size=(12_000, 2)), rng.normal(size=12_000)
    spectators[::3, 1] = np.nan
    scores = z + 2 * spectators[:, 0] + np.nan_to_num(spectators[:, 1], nan=-2)
    errors = np.abs(expit(fit_map(scores, spectators).map_scores(scores, spectators)) - ndtr(z))
    assert max(errors[::3].mean(), errors[1::3].mean()) < 0.02


@pytest.mark.parametrize(
    ("generate", "class_name", "options"),
    [
        (generate_dijets, "background", {"type": "qda"}),
        (generate_dalitz, "signal", {"type": "fisher"}),
        pytest.param(generate_dijets, "background", {"type": "bdt", "fits": 1}, marks=pytest.mark.slow),
        pytest.param(generate_decays, "signal", {"type": "tree", "max_depth": 3}, marks=pytest.mark.slow),
        pytest.param(generate_decays, "signal", {"type": "knn", "k": 10}, marks=pytest.mark.slow),
    ],
)
def test_nonuniformity_is_near_the_floor(generate, class_name, options):
    train, test, target = generate(12_000), generate(12_000, 1), int(class_name == "signal")
    baseline, _ = evaluate_toy(fit_toy(options, *train, None), *test, target)
    fit = fit_toy(options, *train, class_name)
    uniform, auc = evaluate_toy(fit, *test, target)
    assert baseline.value > 2.5 * baseline.floor
    assert uniform.value < 1.7 * uniform.floor
    assert auc > 0.75


def test_tied_outputs_stay_monotone():
    x, y, mass = generate_dijets(2000)
    # The constraint opposes the Fisher discriminant in at least one of the two directions.
    for direction in (1, -1):
        fit = fit_toy({"type": "bdt", "trees": 2, "max_depth": 2, "monotone": {"x2": direction}}, x, y, mass)
        scan = np.tile(np.r_[x[0], mass[0]], (50, 1)).astype(np.float32)
        scan[:, 2] = np.linspace(x[:, 2].min(), x[:, 2].max(), 50)
        assert (direction * np.diff(fit.predictor.predict_raw(scan)[:, 0]) >= 0).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda mass: (np.where(np.arange(len(mass)) < 40, mass, np.nan), None), "only 20 effective background"),
        (lambda mass: (np.ones(len(mass)), None), "is constant"),
        (lambda mass: (mass, np.where(np.abs(mass - 80) < 6, -0.3, 1.0)), "sWeights"),
    ],
)
def test_unusable_spectator_raises_input_error(change, message):
    x, y, mass = generate_dijets(2000)
    spectator, weight = change(mass)
    with pytest.raises(InputError, match=message):
        fit_toy({"type": "fisher"}, x, y, spectator, weight=None if weight is None else np.where(y, 1.0, weight))
