"""Events with lists and images, and small networks of every kind that are trained on them."""

from dataclasses import replace
from functools import cache

import awkward as ak
import numpy as np

from hepmva.data.training_set import TrainingSet
from hepmva.io import open_memory_source
from hepmva.methods import fitting
from hepmva.methods.parsing import parse_learner
from hepmva.models.input_spec import InputSpec, ModelInputReader
from hepmva.models.model import Model
from hepmva.models.verification import attach_test_vectors
from hepmva.predictors.links import LINK_OF_TASK
from hepmva.utils import hashing

SENTINEL = -999.0
SHAPE = (9, 7)
CLASSES = {"binary": ("background", "signal"), "multiclass": ("b", "c", "light"), "regression": ()}
INPUTS = {
    "variables": [{"name": "mass", "expr": "mass", "missing": SENTINEL}, {"name": "noise", "expr": "noise"}],
    "objects": {
        "tracks": {"features": ["pt", {"name": "d0", "missing": SENTINEL}], "max_length": 11},
        "hard": {"features": ["d0"], "cut": "pt > 3", "sort_by": "pt"},
    },
    "images": {"calo": {"branch": ["pixels", "hit := pixels > 1"], "shape": SHAPE}},
}
SMALL = {
    "cnn": {"type": "cnn", "filters": [4, 3], "kernel_size": [3, 5], "pool": [2, 3]},
    "rnn": {"type": "rnn", "units": [6, 5]},
    "attention": {"type": "attention", "embedding": [7, 6], "heads": 3},
}
_QUICK = {"hidden": 8, "epochs": 4, "learning_rate": 0.02, "device": "cpu"}
SMALL = {kind: options | _QUICK for kind, options in SMALL.items()}
TRAINED = {
    "cnn": ("binary", SMALL["cnn"], {"variables": False}),
    "cnn_regression": ("regression", SMALL["cnn"] | {"batch_norm": False, "pool": [1, 16], "loss": "huber"}, {}),
    "lstm_folds": ("binary", SMALL["rnn"], {"folds": 2}),
    "gru_classes": ("multiclass", SMALL["rnn"] | {"cell": "gru", "readout": "last", "variables": "mass"}, {}),
    "elman": ("binary", SMALL["rnn"] | {"cell": "elman", "inputs": "tracks", "transform": "pca"}, {}),
    "attention": ("binary", SMALL["attention"], {}),
    "deep_sets": ("binary", SMALL["attention"] | {"layers": 0, "hidden": [], "variables": []}, {}),
    "stack": ("binary", {"type": "stack", "folds": 2, "methods": ["fisher", SMALL["cnn"], SMALL["rnn"]]}, {}),
}
"""The task, the method and further settings of each model, by name."""


def generate_flat_events(rows, seed, classes=2):
    """Return events as flat arrays. Each input depends on `label`, and some lists and images are empty."""
    rng = np.random.default_rng(seed)
    label = np.arange(rows) % classes
    count = np.minimum(rng.geometric(0.2, rows) - 1, 15)
    owner = label.repeat(count)
    pixels = rng.exponential(1, (rows, *SHAPE)) * (rng.random((rows, *SHAPE)) < 0.1)
    pixels[:, 3:5, 2:4] += (label[:, None, None] * rng.exponential(1, (rows, 2, 2))) ** 2
    pixels[rng.random(rows) < 0.05] = 0
    return {
        "label": label,
        "event": rng.integers(2**62, size=rows),
        "mass": np.where(rng.random(rows) < 0.1, SENTINEL, rng.normal(5000 + 0.5 * label)),
        "noise": rng.normal(size=rows),
        "pixels": pixels.reshape(rows, -1).astype(np.float32),
        "count": count,
        "pt": rng.lognormal(0.7 * owner).astype(np.float32),
        "d0": np.where(rng.random(len(owner)) < 0.1, SENTINEL, rng.normal(owner)).astype(np.float32),
    }


def nest_lists(flat):
    lists = {name: ak.unflatten(flat[name], flat["count"]) for name in ("pt", "d0")}
    return ak.Array(dict(flat) | lists)


def generate_events(rows, seed, classes=2):
    return nest_lists(generate_flat_events(rows, seed, classes))


def read_features(table, input_spec=None):
    reader = ModelInputReader(input_spec or InputSpec(**INPUTS), open_memory_source(table, "the events"))
    return reader.read_inputs(range(len(table))).features


def create_training_set(task, rows, seed=0, input_spec=None):
    table = generate_events(rows, seed, len(CLASSES[task]) or 2)
    label, features = table.label.to_numpy().astype(np.int8), read_features(table, input_spec)
    target = label if CLASSES[task] else 1e6 + 3.0 * label
    key = hashing.hash_integers(np.arange(rows), seed)
    names = ("mass", "noise")[: features.x.shape[1]]
    return TrainingSet(
        features.x, target, np.ones(rows), key, task, CLASSES[task], names, structures=features.structures
    )


@cache
def fit_model(name, rows=400):
    task, method, others = TRAINED[name]
    learner, folds = parse_learner(method), others.get("folds", 0)
    input_spec = InputSpec(**INPUTS | ({} if others.get("variables", True) else {"variables": []}))
    sets = [create_training_set(task, rows, fold, input_spec) for fold in range(folds or 1)]
    signs = np.where(np.arange(rows) % 11, 1.0, -1.0)
    predictors = tuple(fitting.fit_learner(learner, replace(data, weight=signs), 0).predictor for data in sets)
    used = {
        key: {name: entry for name, entry in getattr(input_spec, key).items() if name in predictors[0].structures}
        for key in ("objects", "images")
    }
    model = Model(
        name,
        learner.model_dump(mode="json"),
        input_spec.model_copy(update=used | {"folds": folds, "event_id": "event"}),
        predictors,
        np.zeros(0, np.uint64),
        task,
        CLASSES[task] if task == "multiclass" else (),
        LINK_OF_TASK[task],
    )
    return attach_test_vectors(model, sets[0].features)
