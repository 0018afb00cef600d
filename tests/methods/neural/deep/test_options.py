"""The validation of options and inputs, and the formats of the estimators' X."""

from dataclasses import replace

import awkward as ak
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from hepmva.methods import CNN, LEARNERS, RNN, Attention, fitting
from hepmva.methods.parsing import parse_learner
from hepmva.utils.errors import InputError
from hepmva.utils.options import validate_options
from tests.methods.neural.deep import structured_problems, toys

AVAILABLE = {"tracks": "objects", "calo": "image", "jets": "objects"}


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("cnn", {"filters": []}, "filters is empty"),
        ("cnn", {"kernel_size": 4}, "must be odd"),
        ("cnn", {"filters": [8, 8, 8], "pool": [1, 2]}, "pool has 2 values, and filters has 3"),
        ("cnn", {"batch_size": 1}, "batch_norm needs a batch_size of at least 2"),
        ("rnn", {"units": []}, "units is empty"),
        ("rnn", {"cell": "lsmt"}, "Did you mean 'lstm'"),
        ("rnn", {"input": "tracks"}, "Did you mean 'inputs'"),
        ("rnn", {"inputs": []}, "inputs is empty"),
        ("rnn", {"transform": "pca", "variables": "pt"}, "cannot go with variables"),
        ("attention", {"embedding": []}, "embedding is empty"),
        ("attention", {"heads": 5}, "5 heads cannot share 32 units"),
        ("attention", {"device": "tpu"}, "'tpu' is not known"),
    ],
)
def test_invalid_option_raises_input_error(kind, options, message):
    with pytest.raises(InputError, match=message):
        validate_options(LEARNERS[kind], options, kind)


@pytest.mark.parametrize(
    ("method", "used", "needs_variables"),
    [
        ("bdt", (), True),
        ("cnn", ("calo",), False),
        ("rnn", ("tracks", "jets"), False),
        ({"type": "attention", "inputs": ["jets", "jets"], "variables": "pt"}, ("jets",), True),
        ({"type": "cnn", "transform": "pca"}, ("calo",), True),
        ({"type": "bagging", "method": "cnn"}, ("calo",), False),
        ({"type": "stack", "methods": ["bdt", "cnn", "rnn", "attention"]}, ("calo", "tracks", "jets"), True),
    ],
)
def test_learner_reports_its_required_inputs(method, used, needs_variables):
    learner = parse_learner(method)
    assert (learner.select_structures(AVAILABLE), learner.needs_variables()) == (used, needs_variables)


@pytest.mark.parametrize(
    ("method", "available", "message"),
    [
        ("cnn", {"tracks": "objects"}, "cnn learns from an image, and there is none. Declare one under 'images'"),
        ({"type": "rnn", "inputs": "calo"}, AVAILABLE, "'calo' is an image. Choose from: tracks, jets"),
        ({"type": "rnn", "inputs": "track"}, AVAILABLE, "not declared under 'objects'. Did you mean 'tracks'"),
        ({"type": "bagging", "method": "rnn"}, {}, "in bagging: rnn learns from a list"),
    ],
)
def test_unsuitable_structure_raises_input_error(method, available, message):
    with pytest.raises(InputError, match=message):
        parse_learner(method).select_structures(available)


@pytest.mark.usefixtures("torch")
class TestFitting:
    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"variables": "mas"}, "'mas' is not an input variable. Did you mean 'mass'"),
            ({"units": [4096, 4096]}, "weights, and the limit is 20,000,000"),
        ],
    )
    def test_options_that_do_not_suit_the_events_raises_input_error(self, options, message):
        with pytest.raises(InputError, match=message):
            fitting.fit_learner(parse_learner({"type": "rnn"} | options), toys.create_training_set("binary", 50), 0)

    def test_a_transform_of_no_variables_raises_input_error(self):
        with pytest.raises(InputError, match="rnn needs ordinary variables"):
            RNN(transform="pca").fit(*structured_problems.generate_ordered_lists(20, 0))

    def test_a_list_that_is_always_empty_raises_input_error(self):
        data = toys.create_training_set("binary", 50)
        data = data.select_rows(np.diff(data.structures["hard"].offsets) == 0)
        with pytest.raises(InputError, match="'hard' is empty in every training event"):
            fitting.fit_learner(parse_learner("attention"), data, 0)

    def test_cuda_without_gpu_raises_input_error(self, torch):
        if torch.cuda.is_available():
            pytest.skip("there is a GPU")
        with pytest.raises(InputError, match=r"finds no GPU here\. Set device: auto"):
            RNN(device="cuda").fit(*structured_problems.generate_ordered_lists(20, 0))

    @pytest.mark.parametrize("kind", toys.SMALL)
    @pytest.mark.parametrize(("rows", "batch_size"), [(4, None), (41, 2)])
    def test_few_events_and_tiny_batches_can_be_trained_on(self, kind, rows, batch_size):
        data = toys.create_training_set("binary", rows, 3)
        options = {"batch_size": batch_size, "epochs": 1} | ({"pool": 16} if kind == "cnn" else {})
        fit = fitting.fit_learner(parse_learner(toys.SMALL[kind] | options), data, 0)
        assert np.isfinite(fit.predictor.predict_raw_features(data.features)).all()
        assert any("too few events" in note for note in fit.diagnostics.notes)

    @pytest.mark.parametrize("kind", toys.SMALL)
    def test_two_named_classes_get_a_score_each(self, kind):
        data = replace(toys.create_training_set("binary", 300), task="multiclass", classes=("p", "q"))
        raw = fitting.fit_learner(parse_learner(toys.SMALL[kind]), data, 0).predictor.predict_raw_features(
            data.features
        )
        assert raw.shape == (300, 2)
        assert np.mean(raw.argmax(axis=1) == data.target) > 0.7

    def test_bagging_averages_networks(self):
        data = toys.create_training_set("multiclass", 300)
        fit = fitting.fit_learner(parse_learner({"type": "bagging", "models": 2, "method": toys.SMALL["rnn"]}), data, 0)
        assert np.mean(fit.predictor.predict_raw_features(data.features).argmax(axis=1) == data.target) > 0.55

    def test_a_regression_takes_negative_weights(self):
        data = replace(toys.create_training_set("regression", 300), weight=np.where(np.arange(300) % 7, 1.0, -1.0))
        raw = fitting.fit_learner(parse_learner(toys.SMALL["attention"]), data, 0).predictor.predict_raw_features(
            data.features
        )
        assert np.std(raw[:, 0] - data.target) < 0.85 * np.std(data.target)

    def test_records_and_columns_are_found_by_name(self):
        x, y = structured_problems.generate_ordered_lists(100, 0)
        table = pd.DataFrame({"a": y, "b": np.arange(100)})
        fitted = RNN(epochs=1).fit((x, table), y)
        expected = fitted.predict_proba((x, table))
        np.testing.assert_array_equal(fitted.predict_proba((x[["pt", "charge"]], table[["b", "a"]])), expected)
        numbers = ak.concatenate([x.charge[:, :, None], x.pt[:, :, None]], axis=2)
        plain = (numbers.tolist(), table.to_numpy())
        np.testing.assert_array_equal(RNN(epochs=1).fit(plain, y).predict_proba(plain), expected)
        for invalid, message in (
            (x, "must be a pair"),
            ((x[["pt"]], table), "no field 'charge'"),
            ((x[:5], table), "have 5 and 100 events"),
        ):
            with pytest.raises(InputError, match=message):
                fitted.predict(invalid)

    def test_an_event_with_no_objects_can_be_scored_alone(self):
        x, y = structured_problems.generate_pairs(60, 0)
        fitted = Attention(epochs=1).fit(x, y)
        expected = fitted.predict_proba([[], x[0].tolist()])[:1]
        for empty in ([[]], x[:1, :0], ak.Array(x.tolist())[:1, :0]):
            np.testing.assert_array_equal(fitted.predict_proba(empty), expected)

    @pytest.mark.parametrize("kind", [CNN, Attention])
    @pytest.mark.parametrize("x", [np.ones(4), np.ones((4, 3)), [[[1], [2, 3]]] * 4, [[["a"]]] * 4, None])
    def test_an_x_of_another_shape_raises_input_error(self, kind, x):
        with pytest.raises(InputError, match="X must"):
            kind().fit(x, [0, 1, 0, 1])

    def test_estimator_supports_cross_val_score(self):
        estimator = CNN(epochs=6, seed=3)
        assert clone(estimator).get_params() == estimator.get_params()
        assert (
            cross_val_score(estimator, *structured_problems.generate_bars(600, 0), cv=2, error_score="raise").min()
            > 0.7
        )
