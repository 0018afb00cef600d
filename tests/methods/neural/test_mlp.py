import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from hepmva.estimators import MLP, MLPRegressor
from hepmva.methods.neural.mlp import MLPLearner
from hepmva.utils.errors import InputError
from tests.methods.neural.toys import (
    generate_nonlinear_regression,
    generate_shifted_normals,
    generate_three_classes,
    generate_xor_problem,
)


def compute_auc_deficit(mlp, distort=lambda x: x):
    """How far the AUC on fresh events is below that of the true likelihood ratio."""
    x, y, _ = generate_xor_problem(5000)
    test_x, test_y, logit = generate_xor_problem(5000, seed=1)
    score = mlp.fit(distort(x), y).decision_function(distort(test_x))
    return roc_auc_score(test_y, logit) - roc_auc_score(test_y, score)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activation": "tanh"},
        {"activation": "sigmoid", "hidden": 32},
        {"activation": "softplus"},
        {"optimiser": "sgd"},
        {"dropout": 0.2},
        {"batch_norm": True, "hidden": (16, 16, 16)},
        {"l1": 1e-4, "l2": 1e-3, "sparsity": 0},
        {"early_stopping": False, "epochs": 20},
    ],
    ids=str,
)
def test_auc_is_close_to_optimal(options):
    assert compute_auc_deficit(MLP(**options)) < 0.01


@pytest.mark.parametrize(
    "distort",
    [
        lambda x: np.sinh(4 * x),
        lambda x: x * [1e-20, 1e20, 1] + [0, 0, 1e4],
        lambda x: np.where(x < -2, -999, x),
        lambda x: np.where(x > 2.5, 1e30, x),
        lambda x: np.where(x > 1, np.nan, x),
        lambda x: np.column_stack((x, x[:, 0], 0 * x[:, 0], np.nan * x[:, 0], 2e9 * (x[:, 2] > 0))),
    ],
    ids=["heavy tails", "units", "sentinel", "huge sentinel", "missing", "useless columns"],
)
@pytest.mark.slow
def test_auc_is_robust_to_input_distortions(distort):
    assert compute_auc_deficit(MLP(), distort) < 0.01


def test_output_is_the_log_likelihood_ratio_of_the_weighted_mixture():
    """The background is 9 parts at x = 0 and 1 part at x = 1, although x = 1 has nearly all its events."""
    counts = [100, 10_000, 500, 500]
    x, y = np.repeat([0, 1, 0, 1], counts)[:, None], np.repeat([0, 0, 1, 1], counts)
    mlp = MLP(early_stopping=False, epochs=20).fit(x, y, np.repeat([0.9, 0.001, 1, 1], counts))
    np.testing.assert_allclose(mlp.decision_function([[0], [1]]), np.log([0.5 / 0.9, 0.5 / 0.1]), atol=0.1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_signed_weights_have_less_bias_than_drop_or_abs(seed):
    """Signal weights are negative more often as x rises, and their signed sum is the true density."""
    x, y = generate_shifted_normals(30_000, variables=2, seed=seed)
    negative_fraction = y * 0.4 / (1 + np.exp(-2 * x[:, 1]))
    sign = np.where(np.random.default_rng(seed + 10).random(len(y)) < negative_fraction, -1, 1)
    weight = sign / (1 - 2 * negative_fraction)
    errors = {
        rule: np.abs(MLP(negative_weights=rule).fit(x, y, weight).decision_function(x) - x[:, 0]).mean()
        for rule in ("keep", "drop", "abs")
    }
    assert errors["keep"] < 0.6 * min(errors["drop"], errors["abs"])


def test_long_training_on_signed_weights_does_not_diverge():
    x, y = generate_shifted_normals(1000)
    weight = np.where(np.arange(1000) % 10 < 2, -1.0, 1.0)
    mlp = MLP(early_stopping=False, epochs=200, sparsity=0).fit(x, y, weight)
    assert min(mlp.diagnostics_.history.train) > 0
    assert np.isfinite(mlp.decision_function(x)).all()


def test_early_stopping_keeps_the_best_epoch():
    x, y = generate_shifted_normals(600, variables=20)
    mlp = MLP(sparsity=0, patience=7).fit(x, y)
    history = mlp.diagnostics_.history
    assert history.kept == np.argmin(history.validation) + 1
    assert len(history.steps) == history.kept + 7
    shorter = MLP(sparsity=0, epochs=history.kept).fit(x, y)
    np.testing.assert_array_equal(shorter.decision_function(x), mlp.decision_function(x))


def test_without_early_stopping_every_epoch_runs():
    history = MLP(early_stopping=False, epochs=4).fit(*generate_shifted_normals(300)).diagnostics_.history
    assert (history.steps, history.validation, history.kept) == ((1, 2, 3, 4), (), 4)


@pytest.mark.parametrize("events", [2, 5, 20])
def test_tiny_sample_trains_without_validation(events):
    y = np.arange(events) % 2
    mlp = MLP().fit(y[:, None], y)
    assert mlp.predict(y[:, None]).tolist() == y.tolist()
    assert "no early stopping" in mlp.diagnostics_.notes[0]


@pytest.mark.slow
def test_scores_depend_on_the_seed_but_not_on_threads_even_in_large_batches():
    x, y = generate_shifted_normals(20_000, variables=10)
    weight = np.random.default_rng(0).uniform(-0.2, 1, len(y))

    def compute_scores(**options):
        mlp = MLP(epochs=2, batch_size=1024, dropout=0.1, **options)
        return mlp.fit(x, y, weight).decision_function(x)

    expected = compute_scores(threads=1)
    np.testing.assert_array_equal(compute_scores(threads=4), expected)
    assert not np.array_equal(compute_scores(seed=2), expected)


@pytest.mark.parametrize("penalty", ["l1", "l2", "sparsity"])
def test_penalties_shrink_the_weights_of_useless_inputs(penalty):
    def compute_mean_weight(strength):
        options = {"sparsity": 0, penalty: strength * (200 if penalty == "sparsity" else 1)}
        mlp = MLP(early_stopping=False, epochs=20, **options).fit(*generate_shifted_normals(2000))
        return np.abs(mlp.predictor_.predictor.weights[0][1:]).mean()

    assert compute_mean_weight(0.01) < 0.5 * compute_mean_weight(0)


@pytest.mark.parametrize("optimiser", ["adam", "sgd"])
def test_divergence_is_a_clear_error(optimiser):
    with pytest.raises(InputError, match=r"diverged in epoch 1.*learning_rate"):
        MLP(optimiser=optimiser, learning_rate=1000).fit(*generate_shifted_normals(2000))


@pytest.mark.parametrize(("value", "expected"), [(8, (8,)), ("8, 4", (8, 4)), ([], ())])
def test_hidden_accepts_number_text_or_list(value, expected):
    assert MLPLearner(hidden=value).hidden == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": [0]}, "hidden"),
        ({"hidden": [4096] * 3}, "the limit is"),
        ({"activation": "rellu"}, "Did you mean 'relu'"),
        ({"batch_norm": True, "batch_size": 1}, "at least 2"),
    ],
)
def test_invalid_option_raises_input_error(options, message):
    with pytest.raises(InputError, match=message):
        MLP(**options).fit(*generate_shifted_normals(10))


def test_multiclass_probabilities_are_close_to_true_values():
    x, y, logits = generate_three_classes(9000)
    assert np.abs(MLP().fit(x, y).predict_proba(x) - softmax(logits, axis=1)).mean() < 0.02


@pytest.mark.parametrize("loss", ["squared", "huber"])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-30, 0), (1e200, 0), (1, 1e9)])
@pytest.mark.slow
def test_regression_is_accurate_at_any_target_scale_and_offset(loss, scale, offset):
    x, y, truth = generate_nonlinear_regression(3000)
    predicted = MLPRegressor(loss=loss, epochs=60).fit(x, y * scale + offset).predict(x)
    assert np.abs((predicted - offset) / scale - truth).mean() < 0.05


@pytest.mark.slow
def test_regression_reaches_a_noise_far_below_the_spread_of_the_target():
    x = np.random.default_rng(0).uniform(0, 5, (3000, 2))
    y = 10 * x[:, 0] + 3 * x[:, 0] * x[:, 1] ** 2
    mlp = MLPRegressor().fit(x[:1000], y[:1000])
    assert np.abs(mlp.predict(x[1000:]) - y[1000:]).mean() < 0.001 * y.std()


@pytest.mark.slow
def test_huber_loss_resists_outliers():
    x, y, truth = generate_nonlinear_regression(3000)
    y[::20] += 1e4
    assert np.abs(MLPRegressor(loss="huber", epochs=60).fit(x, y).predict(x) - truth).mean() < 0.06


def test_a_constant_target_is_predicted_exactly():
    x, _, _ = generate_nonlinear_regression(100)
    assert (MLPRegressor(epochs=2).fit(x, np.full(100, 0.1)).predict(x) == 0.1).all()


@pytest.mark.slow
def test_regression_gives_the_signed_mean_where_the_sign_depends_on_the_target():
    """Targets of 1 have a mean sign of 1/2 and those of 0 a mean sign of 1, so the mean is 1/3."""
    rows = np.arange(8000)
    x = np.random.default_rng(0).normal(size=(8000, 1))
    mlp = MLPRegressor().fit(x, rows % 2, np.where(rows % 8 == 1, -1, 1))
    assert mlp.predict(x).mean() == pytest.approx(1 / 3, abs=0.03)
