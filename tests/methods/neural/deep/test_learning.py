"""What each network can learn, and what its scores then mean."""

from dataclasses import replace

import awkward as ak
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from hepmva.methods import CNN, MLP, RNN, Attention, AttentionRegressor, CNNRegressor, RNNRegressor, fitting
from hepmva.methods.parsing import parse_learner
from hepmva.utils.errors import InputError
from tests.methods.neural.deep import structured_problems, toys

pytestmark = pytest.mark.usefixtures("torch")

FAST_OPTIONS = {"epochs": 8, "hidden": 16, "batch_size": 64, "device": "cpu"}
SIZES = {"cnn": {"filters": 8}, "rnn": {"units": 16}, "attention": {"embedding": 16, "layers": 1}}
CLASSIFIERS = {"cnn": CNN, "rnn": RNN, "attention": Attention}
REGRESSORS = {"cnn": CNNRegressor, "rnn": RNNRegressor, "attention": AttentionRegressor}
parametrize_method_types = pytest.mark.parametrize("kind", SIZES)


def compute_auc(estimator, generate_problem, rows, change=lambda x: x):
    (x, y), (test_x, test_y) = generate_problem(rows, 0), generate_problem(1000, 1)
    return roc_auc_score(test_y, estimator.fit(change(x), y).decision_function(change(test_x)))


@pytest.mark.slow
def test_cnn_separates_bar_orientations_and_mlp_does_not():
    assert compute_auc(CNN(epochs=8), structured_problems.generate_bars, 800) > 0.95
    assert compute_auc(MLP(epochs=30), structured_problems.generate_bars, 800, lambda x: x.reshape(len(x), -1)) < 0.8


@pytest.mark.parametrize("readout", ["sum", "last"])
@pytest.mark.parametrize("cell", ["elman", "lstm", "gru"])
@pytest.mark.slow
def test_rnn_uses_object_order(cell, readout):
    assert (
        compute_auc(
            RNN(cell=cell, readout=readout, units=16, epochs=10), structured_problems.generate_ordered_lists, 800
        )
        > 0.98
    )


@pytest.mark.slow
def test_attention_ignores_object_order():
    assert compute_auc(Attention(epochs=5), structured_problems.generate_ordered_lists, 800) < 0.56


@pytest.mark.slow
def test_only_attention_compares_objects_in_pairs():
    options = {"epochs": 25, "patience": 25}
    assert compute_auc(Attention(**options), structured_problems.generate_pairs, 3000) > 0.9
    assert compute_auc(Attention(**options, layers=0), structured_problems.generate_pairs, 3000) < 0.75
    assert compute_auc(RNN(**options, units=32), structured_problems.generate_pairs, 3000) < 0.75


def generate_shifted(kind, rows, seed, classes=2):
    """Four unit normal values whose mean follows the class, and each class's exact probability."""
    rng = np.random.default_rng(seed)
    y, means = np.arange(rows) % classes, 0.8 * np.arange(classes)
    values = rng.normal(means[y, None], 1, (rows, 4))
    truth = softmax(-0.5 * ((values[..., None] - means) ** 2).sum(axis=1), axis=1)
    return values.reshape((rows, 2, 2) if kind == "cnn" else (rows, 4, 1)), y, truth


def create_classifier(kind, **options):
    return CLASSIFIERS[kind](**FAST_OPTIONS | SIZES[kind] | ({"pool": 1} if kind == "cnn" else {}) | options)


def compute_probability_error(fitted, kind, classes=2):
    x, _, truth = generate_shifted(kind, 2000, 1, classes)
    return np.sqrt(np.mean((fitted.predict_proba(x) - truth) ** 2))


@parametrize_method_types
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.slow
def test_scores_are_probabilities_for_equal_priors(kind, classes):
    x, y, _ = generate_shifted(kind, 2000, 0, classes)
    fitted = create_classifier(kind).fit(x, y, np.where(y == 0, 1e3, 1))
    assert compute_probability_error(fitted, kind, classes) < 0.09
    history = fitted.diagnostics_.history
    assert history.validation[history.kept - 1] == min(history.validation)
    assert len(history.train) == len(history.validation) == len(history.steps)


@parametrize_method_types
@pytest.mark.slow
def test_negative_weights_subtract(kind):
    """Signal-like events are added to the background, and as many others taken away again."""
    x, y, _ = generate_shifted(kind, 4800, 0)
    extra = (np.arange(4800) >= 2400) & (y == 1)
    weight = np.where(extra & (np.arange(4800) >= 3600), -1.0, 1.0)
    keep = (np.arange(4800) < 2400) | extra
    arguments = (x[keep], np.where(extra, 0, y)[keep], weight[keep])
    assert compute_probability_error(create_classifier(kind).fit(*arguments), kind) < 0.09
    assert compute_probability_error(create_classifier(kind, negative_weights="abs").fit(*arguments), kind) > 0.13


@parametrize_method_types
def test_regression_supports_large_target_offset(kind):
    x, test = generate_shifted(kind, 1000, 0)[0], generate_shifted(kind, 1000, 1)[0]
    options = FAST_OPTIONS | SIZES[kind] | ({"pool": 1} if kind == "cnn" else {})
    fitted = REGRESSORS[kind](**options).fit(x, 1e9 + x.sum(axis=(1, 2)))
    assert fitted.score(test, 1e9 + test.sum(axis=(1, 2))) > 0.95


@parametrize_method_types
@pytest.mark.slow
def test_auc_is_robust_to_heavy_tails_and_units(kind):
    def generate_skewed(rows, seed):
        x, y, _ = generate_shifted(kind, rows, seed)
        return 1e9 * np.exp(3 * x), y

    _, y, truth = generate_shifted(kind, 1000, 1)
    assert compute_auc(create_classifier(kind), generate_skewed, 2000) > roc_auc_score(y, truth[:, 1]) - 0.025


@pytest.mark.parametrize("kind", ["rnn", "attention"])
@pytest.mark.slow
def test_the_number_of_objects_and_missing_values_count(kind):
    def generate_counts(rows, seed):
        y = np.arange(rows) % 2
        return ak.unflatten(np.ones((3 * rows + y.sum(), 1)), 3 + y), y

    def generate_missing(rows, seed):
        x, y = np.random.default_rng(seed).normal(size=(rows, 3, 1)), np.arange(rows) % 2
        x[y == 1, 1] = np.nan
        return x, y

    assert compute_auc(create_classifier(kind), generate_counts, 300) == 1
    assert compute_auc(create_classifier(kind), generate_missing, 300) > 0.99


def test_a_flag_of_one_object_in_many_is_not_scaled_away():
    x = np.zeros((4000, 100, 1))
    x[7, 3] = 1
    fitted = Attention(layers=0, embedding=4, epochs=1, batch_size=1000).fit(x, np.arange(4000) % 2)
    assert np.ptp(fitted.decision_function(x[6:8])) > 0


@pytest.mark.slow
def test_adjacent_discrete_codes_are_separated():
    def generate_leptons(rows, seed):
        ids = np.random.default_rng(seed).choice([211, -211, 22, 130, 321, -321, 2212], (rows, 10, 1))
        y = np.arange(rows) % 2
        ids[:, 0, 0] = np.where(y, 13, 11)
        return ids, y

    assert compute_auc(Attention(device="cpu"), generate_leptons, 1500) > 0.99


@pytest.mark.slow
def test_a_cnn_does_not_shrink_an_energy():
    rng = np.random.default_rng(0)
    energy, cells = rng.uniform(10, 200, 4000), np.arange(8) - rng.uniform(3, 5, (2, 4000, 1))
    showers = np.exp(-(cells[0, :, :, None] ** 2 + cells[1, :, None] ** 2) / 1.5)
    showers *= (energy / showers.sum(axis=(1, 2)))[:, None, None]
    fitted = CNNRegressor(epochs=12, device="cpu").fit(showers[:3000], energy[:3000])
    assert np.polyfit(energy[3000:], fitted.predict(showers[3000:]), 1)[0] == pytest.approx(1, abs=0.03)


@parametrize_method_types
@pytest.mark.slow
def test_only_selected_variables_affect_the_score(kind):
    data = toys.create_training_set("binary", 400)
    data = replace(data, x=np.column_stack((data.x[:, 0], data.target)).astype(np.float32))
    other = replace(data, x=data.x * np.float32([1, 0]))
    for variables, is_seen in ((None, True), ("noise", True), ("mass", False), ([], False)):
        predictor = fitting.fit_learner(parse_learner(toys.SMALL[kind] | {"variables": variables}), data, 0).predictor
        assert (
            predictor.predict_raw_features(data.features) != predictor.predict_raw_features(other.features)
        ).any() == is_seen


@pytest.mark.slow
def test_early_stopping_keeps_the_best_epoch():
    x, y = np.random.default_rng(0).normal(size=(300, 4, 8)), np.arange(300) % 2
    stopped = Attention(patience=3, epochs=40).fit(x, y)
    history = stopped.diagnostics_.history
    assert len(history.steps) == history.kept + 3
    again = Attention(epochs=history.kept).fit(x, y)
    np.testing.assert_array_equal(again.decision_function(x), stopped.decision_function(x))
    unstopped = Attention(early_stopping=False, epochs=25).fit(x, y)
    assert (unstopped.diagnostics_.history.validation, unstopped.diagnostics_.history.kept) == ((), 25)
    assert unstopped.score(x, y) > 0.9 > stopped.score(x, y)


@pytest.mark.parametrize("options", [{"dropout": 0.8}, {"l2": 0.1}, {"gradient_clip": 1e-10}])
@pytest.mark.slow
def test_regularisation_reduces_overfitting(options):
    x, y = np.random.default_rng(0).normal(size=(200, 3, 8)), np.arange(200) % 2
    baseline, regularised = (
        RNN(early_stopping=False, epochs=15, units=32, **selected).fit(x, y).diagnostics_.history.train[-1]
        for selected in ({"gradient_clip": None}, options)
    )
    assert regularised > baseline + 0.15


@parametrize_method_types
def test_divergence_is_a_clear_error(kind):
    with pytest.raises(InputError, match=r"diverged.*learning_rate"):
        create_classifier(kind, learning_rate=1e6).fit(*generate_shifted(kind, 200, 0)[:2])
