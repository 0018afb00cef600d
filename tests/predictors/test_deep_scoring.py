"""Fitted networks compared with PyTorch's modules, and the invariances of their scores."""

import functools
import pickle
import tracemalloc
from dataclasses import fields, replace

import awkward as ak
import numpy as np
import pytest

import hepmva
from hepmva.data.features import Features
from hepmva.methods import CNN, Attention
from hepmva.predictors.base import Form
from hepmva.predictors.deep import Layer
from hepmva.predictors.deep.numpy_operations import NumpyOperations
from hepmva.runtime import threads
from hepmva.utils.errors import InputError
from tests.methods.neural.deep import toys

for_each_model = pytest.mark.parametrize("name", toys.TRAINED)
EVENTS = toys.generate_events(300, 5)


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def trained(torch):
    """A function that returns the model for a name in `toys.TRAINED`."""
    return functools.cache(toys.fit_model)


def encode_structure(encoder, structure):
    batch = encoder.pad_batch(encoder.scale_structure(structure), np.arange(len(structure)))
    return encoder.encode(NumpyOperations(encoder.layers), batch)


def encode_each_list(encoder, torch):
    """The encoder's outputs for some events, each with its scaled objects as a tensor with no padding."""
    tracks = toys.read_features(EVENTS[:40]).structures["tracks"]
    scaled = encoder.scale_structure(tracks)
    lists = np.split(scaled.values, scaled.offsets[1:-1])
    assert min(map(len, lists)) == 0
    return zip(encode_structure(encoder, tracks), (torch.tensor(objects).double() for objects in lists), strict=True)


def load_layers(module, names, layers, torch):
    state = module.double().state_dict()
    for name, layer in zip(names, layers, strict=True):
        state[name.format("weight")] = torch.tensor(layer.weights)
        state[name.format("bias")] = torch.tensor(layer.biases)
    module.load_state_dict(state)
    return module.requires_grad_(False)


@pytest.mark.parametrize(("name", "kind"), [("lstm_folds", "LSTM"), ("gru_classes", "GRU"), ("elman", "RNN")])
def test_recurrent_cells_match_pytorch(trained, name, kind, torch):
    predictor = trained(name).predictors[0]
    encoder = getattr(predictor, "predictor", predictor).encoders[0]
    modules = [
        load_layers(
            getattr(torch.nn, kind)(entry.input_count, feedback.input_count),
            ("{}_ih_l0", "{}_hh_l0"),
            (entry, feedback),
            torch,
        )
        for entry, feedback in zip(encoder.layers[::2], encoder.layers[1::2], strict=True)
    ]
    for actual, x in encode_each_list(encoder, torch):
        for module in modules:
            x = module(x)[0] if len(x) else torch.zeros(0, module.hidden_size)
        expected = (x if encoder.readout == "sum" else x[-1:]).sum(dim=0) * encoder.factor
        np.testing.assert_allclose(actual, expected.numpy(), atol=1e-12)


def test_attention_matches_pytorch_transformer(trained, torch):
    encoder, nn = trained("attention").predictors[0].encoders[0], torch.nn
    embedding = nn.Sequential(nn.Linear(3, 7), nn.ReLU(), nn.Linear(7, 6), nn.ReLU())
    network = load_layers(embedding, ("0.{}", "2.{}"), encoder.layers[:2], torch)
    names = ("self_attn.in_proj_{}", "self_attn.out_proj.{}", "linear1.{}", "linear2.{}")
    for layers in (encoder.layers[2:6], encoder.layers[6:]):
        network.append(load_layers(nn.TransformerEncoderLayer(6, 3, 12, 0.0, norm_first=True), names, layers, torch))
    for actual, x in encode_each_list(encoder, torch):
        expected = network(x).sum(dim=0).numpy() * encoder.factor if len(x) else 0
        np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_convolutions_match_pytorch(trained, torch):
    encoder, nn = trained("cnn").predictors[0].encoders[0], torch.nn
    pixels = EVENTS.pixels.to_numpy().reshape(-1, *toys.SHAPE, 1)
    x = (
        np.arcsinh(np.concatenate((pixels, pixels > 1), axis=3) / encoder.unit) - encoder.scale.centre
    ) * encoder.scale.factor
    network = nn.Sequential(
        *(nn.Conv2d(2, 4, 3, padding="same"), nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True)),
        *(nn.Conv2d(4, 3, 5, padding="same"), nn.ReLU(), nn.MaxPool2d(3, ceil_mode=True)),
    )
    layers = [Layer(layer.weights.transpose(0, 3, 1, 2), layer.biases) for layer in encoder.layers]
    expected = load_layers(network, ("0.{}", "3.{}"), layers, torch)(torch.tensor(x).permute(0, 3, 1, 2))
    actual = encode_structure(encoder, toys.read_features(EVENTS).structures["calo"])
    np.testing.assert_allclose(actual, expected.permute(0, 2, 3, 1).flatten(1).numpy(), atol=1e-5)


@pytest.mark.parametrize("name", ["cnn", "lstm_folds", "gru_classes", "attention", "deep_sets"])
def test_training_backend_matches_scoring_backend(trained, name, torch):
    from hepmva.methods.neural.deep.backend import TorchOperations

    model = trained(name)
    network, features = model.predictors[0], toys.read_features(EVENTS, model.input_spec)
    ops = TorchOperations(
        {layer: (torch.tensor(layer.weights), torch.tensor(layer.biases)) for layer in network.layers}
    )
    scaled = network.scale_features(features)
    batches = [list(map(torch.tensor, batch)) for batch in network.pad_batches(scaled, np.arange(len(scaled)))]
    actual = network.forward(ops, torch.tensor(scaled.x), batches)
    np.testing.assert_allclose(actual.numpy(), network.predict_raw_features(features), atol=2e-5)


@pytest.mark.usefixtures("torch")
def test_batch_norm_is_folded_into_the_weights():
    """With a step too small to matter, each filter's outputs have its bias as their mean, and variance 1."""
    images = np.random.default_rng(0).exponential(size=(500, 6, 6)) + np.arange(6)
    fitted = CNN(filters=5, epochs=1, learning_rate=1e-9, device="cpu").fit(images, np.arange(500) % 2)
    encoder = fitted.predictor_.encoders[0]
    scaled = (np.arcsinh(images[..., None] / encoder.unit) - encoder.scale.centre) * encoder.scale.factor
    outputs = NumpyOperations(encoder.layers).conv2d(scaled, encoder.layers[0]).reshape(-1, 5)
    first = CNN(filters=5, epochs=1, learning_rate=1e-9, batch_norm=False).fit(images, np.arange(500) % 2)
    np.testing.assert_allclose(outputs.mean(axis=0), first.predictor_.layers[0].biases, atol=0.03)
    np.testing.assert_allclose(outputs.std(axis=0), 1, atol=0.03)


@for_each_model
def test_scores_are_bitwise_independent_of_batch_and_thread_count(trained, name):
    predictor, features = trained(name).predictors[0], toys.read_features(EVENTS, trained(name).input_spec)
    with threads.limit_threads(1):
        batch_scores = predictor.predict_raw_features(features)
    assert batch_scores.std() > 0.05
    order = np.random.default_rng(0).integers(len(features), size=3000)
    with threads.limit_threads(3):
        np.testing.assert_array_equal(predictor.predict_raw_features(features[order]), batch_scores[order])
    single_scores = [predictor.predict_raw_features(features[row : row + 1])[0] for row in range(40)]
    np.testing.assert_array_equal(single_scores, batch_scores[:40])
    assert predictor.predict_raw_features(features[:0]).shape == batch_scores[:0].shape


@for_each_model
def test_scores_are_finite_for_any_input(trained, name):
    flat = toys.generate_flat_events(200, 6)
    rng, values = np.random.default_rng(0), [np.nan, np.inf, -3e38, toys.SENTINEL, 0, 1e-44, 3e38]
    for column in ("mass", "noise", "pixels", "pt", "d0"):
        flat[column][...] = rng.choice(values, flat[column].shape)
    extreme = toys.nest_lists(flat)
    empty = ak.with_field(extreme[flat["count"] == 0], np.zeros((1, 63)), "pixels")
    for events in (extreme, empty):
        assert np.isfinite(trained(name).predict(events)).all()


@pytest.mark.parametrize(("name", "matters"), [("attention", False), ("deep_sets", False), ("elman", True)])
def test_only_recurrent_networks_depend_on_object_order(trained, name, matters):
    short = EVENTS[ak.num(EVENTS.pt) <= 11]
    order = ak.argsort(np.sin(1e3 * short.pt))
    shuffled = ak.Array({key: short[key][order] if key in ("pt", "d0") else short[key] for key in short.fields})
    change = np.abs(trained(name).predict(shuffled) - trained(name).predict(short)).max()
    assert change > 1e-3 if matters else change < 1e-14


@for_each_model
def test_scores_are_unchanged_by_pickling_and_saving(trained, name, tmp_path):
    model = trained(name)
    model.save(tmp_path / "m.hepmva")
    unpickled = replace(model, predictors=pickle.loads(pickle.dumps(model.predictors)))
    for copy in (hepmva.load(tmp_path / "m.hepmva"), unpickled):
        np.testing.assert_array_equal(copy.predict(EVENTS), model.predict(EVENTS))


def iter_corruptions(value):
    """Yield functions that each build a copy of a form or field with one invalid value."""
    if isinstance(value, Form):
        for field in fields(value):
            for make in iter_corruptions(getattr(value, field.name)):
                yield lambda make=make, name=field.name: replace(value, **{name: make()})
    elif isinstance(value, tuple):
        yield from (lambda: value[:-1], lambda: value + value[-1:], lambda: (*value[:-1], None))
        for index, item in enumerate(value):
            for make in iter_corruptions(item):
                yield lambda make=make, index=index: (*value[:index], make(), *value[index + 1 :])
    elif isinstance(value, np.ndarray) and value.size:
        yield from (lambda: value[1:], lambda: value[..., 1:], lambda: value[None], lambda: value * np.nan)
    elif isinstance(value, int):
        yield from (lambda: 0, lambda: -value, lambda: value + 1, lambda: 10**12, lambda: 2.0)
    else:
        yield from (lambda: "other", lambda: np.nan)


@pytest.mark.parametrize("name", ["cnn", "gru_classes", "attention"])
def test_corrupt_network_is_rejected_or_gives_finite_scores(trained, name):
    model = trained(name)
    features, rejected_count = toys.read_features(EVENTS[:5], model.input_spec), 0
    changes = list(iter_corruptions(model.predictors[0]))
    for make in changes:
        try:
            assert np.isfinite(make().predict_raw_features(features)).all()
        except InputError:
            rejected_count += 1
    assert rejected_count > 0.9 * len(changes)


def test_mismatched_structures_are_rejected(trained):
    network, structures = trained("cnn").predictors[0], toys.read_features(EVENTS).structures
    x = np.empty((len(EVENTS), 0), np.float32)
    for invalid_structures in ({}, {"calo": structures["tracks"]}, {"calo": replace(structures["calo"], shape=(7, 9))}):
        with pytest.raises(InputError, match="needs 'calo'"):
            network.predict_raw_features(Features(x, invalid_structures))


@pytest.mark.usefixtures("torch")
def test_memory_scales_with_object_count_not_max_list_length():
    counts = np.append(np.ones(20_000, int), 1000)
    x, y = (ak.unflatten(np.random.default_rng(0).normal(size=(counts.sum(), 4)), counts), np.arange(20_001) % 2)
    fitted = Attention(layers=0, embedding=4, epochs=1, device="cpu", threads=1)
    fitted.fit(x[:100], y[:100]).predict(x[:100])
    tracemalloc.start()
    fitted.fit(x, y).predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * len(counts) * 1000 * 4 * 4
