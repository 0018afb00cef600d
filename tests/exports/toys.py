"""Small models that together contain every form, and edge-case inputs for them."""

import dataclasses
import warnings

import numpy as np
import uproot

from hepmva.data.training_set import TrainingSet
from hepmva.data.variables import Variable
from hepmva.methods import fitting
from hepmva.methods.parsing import parse_learner
from hepmva.models.input_spec import InputSpec
from hepmva.models.model import Model
from hepmva.models.verification import attach_test_vectors
from hepmva.predictors import responses
from hepmva.predictors import tabulated as curves
from hepmva.predictors.base import Chain, Form, select_inputs
from hepmva.predictors.links import LINK_OF_TASK
from hepmva.predictors.network import DenseNetwork
from hepmva.predictors.transforms import Impute, MaskZeros, Scale
from hepmva.predictors.trees import TreeEnsemble
from hepmva.utils import hashing
from hepmva.utils.errors import HepmvaWarning

SENTINEL = -999.0
VARIABLES = ("pt", "eta", "jets", {"name": "mass", "missing": SENTINEL})
CLASSES = {"binary": ("background", "signal"), "multiclass": ("b", "c", "light"), "regression": ()}

_BDT, _MLP = {"type": "bdt", "trees": 12, "max_depth": 4}, {"type": "mlp", "hidden": [8, 6], "epochs": 15}
TRAINED = {
    "bdt": ("binary", _BDT),
    "bdt_classes": ("multiclass", _BDT),
    "bdt_regression": ("regression", _BDT),
    "bdt_folds": ("binary", _BDT, {"folds": 3}),
    "bagged_trees": ("binary", {"type": "bagging", "method": _BDT | {"trees": 3}, "models": 2}),
    "cuts": ("binary", "cuts"),
    "fisher": ("binary", "fisher"),
    "fisher_complete": ("binary", "fisher", {"complete": True}),
    "fisher_classes": ("multiclass", "fisher"),
    "linear_regression": ("regression", "linear"),
    "logistic": ("binary", {"type": "logistic", "transform": ["standardise", "gaussianise"]}),
    "mlp": ("binary", _MLP),
    "mlp_classes": ("multiclass", _MLP | {"transform": ["pca"]}),
    "mlp_relu_regression": ("regression", _MLP | {"activation": "relu"}),
    "mlp_regression": ("regression", _MLP),
    "mlp_tanh": ("binary", _MLP | {"activation": "tanh", "transform": ["standardise"]}),
    "mlp_tanh_regression": ("regression", _MLP | {"activation": "tanh"}),
    "mlp_sigmoid_classes": ("multiclass", _MLP | {"activation": "sigmoid", "transform": ["pca"]}),
    "mlp_sigmoid": ("binary", _MLP | {"activation": "sigmoid", "transform": ["polynomial"]}),
    "likelihood": ("binary", "likelihood"),
    "histogram_classes": ("multiclass", "histogram"),
    "knn": ("binary", {"type": "knn", "k": 7}),
    "knn_discrete": ("multiclass", {"type": "knn", "k": 7}, {"discrete": True}),
    "knn_regression": ("regression", "knn"),
    "kde": ("binary", {"type": "kde", "bandwidth": 0.2}),
    "kde_discrete": ("multiclass", "kde", {"discrete": True}),
    "uniform_bdt": ("binary", _BDT | {"uniform_in": {"x3": "background"}}),
    "uniform_plane": ("binary", {"type": "fisher", "uniform_in": {"x3": "signal", "x1": "signal"}}),
    "qda": ("multiclass", "qda"),
    "svm": ("binary", {"type": "svm", "centres": 20, "c": 1, "gamma": 0.3}),
    "stack": ("binary", {"type": "stack", "methods": ["naive_bayes", "fisher"], "folds": 2}),
}
"""The task, the method and any further keywords of `fit_model`, by model name."""


def generate_events(rows, seed, classes=2, complete=False, discrete=False):
    """Variables and labels. The mass is far from 0 for its spread, which tests the arithmetic."""
    rng = np.random.default_rng(seed)
    label = rng.integers(classes, size=rows)
    columns = (
        rng.exponential(30 + 20 * label),
        rng.normal(0.7 * label),
        rng.poisson(1 + label),
        rng.normal(5000 + label, 2),
    )
    x = np.column_stack(columns)
    if discrete:
        x = np.round(x / [60, 1, 2, 4])
    if not complete:
        x[rng.random(rows) < 0.05 + 0.1 * label, 1] = np.nan
        x[rng.random(rows) < 0.3 - 0.1 * label, 3] = np.nan
    return x.astype(np.float32), label.astype(np.int8)


def _create_input_spec(variables, **others):
    return InputSpec(variables=tuple(map(Variable.model_validate, variables)), **others)


def fit_model(name, task, method, rows, folds=0, **event_options):
    classes, learner, predictors = CLASSES[task], parse_learner(method), []
    for fold in range(folds or 1):
        x, label = generate_events(rows, fold, len(classes) or 2, **event_options)
        target = label if classes else 100.0 + 20 * label + x[:, 0].astype(np.float64)
        weight = np.random.default_rng(0).uniform(-0.1, 1.5, rows)
        data = TrainingSet(x, target, weight, hashing.hash_integers(np.arange(rows), 0), task, classes)
        predictors.append(fitting.fit_learner(learner, data, 0).predictor)
    variables = (*VARIABLES[:3], "mass") if event_options.get("complete") else VARIABLES
    model = Model(
        name,
        learner.model_dump(mode="json"),
        _create_input_spec(variables, folds=folds, event_id="event"),
        tuple(predictors),
        np.zeros(0, np.uint64),
        task,
        classes if task == "multiclass" else (),
        LINK_OF_TASK[task],
        working_points=(("loose", 0.25), ("tight", 0.75)) if task == "binary" else (),
    )
    return attach_test_vectors(model, x)


def _build_imported_models():
    """Predictors made of the forms that TMVA's weight files become, by task."""
    rng = np.random.default_rng(0)
    scale = Scale(np.array([40.0, 0.3, 1.5, 5000.0]), np.array([0.03, 1.0, 1.0, 0.5]))

    def create_linear(inputs, outputs):
        return DenseNetwork((rng.normal(size=(inputs, outputs)),), (rng.normal(size=outputs),), ("linear",))

    def create_curves(values, columns=range(4)):
        return tuple(curves.TabulatedFunction(column, -3.0, 3.0, values(), stepped=column == 2) for column in columns)

    def draw_increasing():
        return np.sort(rng.random(21))

    def create_density():
        return curves.CurveProduct(4, create_curves(lambda: rng.uniform(0.1, 1, 21)))

    deep = create_linear(4, 3)
    for function in sorted(responses.FUNCTIONS):
        deep = responses.Mapped(deep, function, rng.normal(size=(3, 3)), rng.normal(size=3))
    gauss = curves.Cumulative(4, create_curves(draw_increasing, (0, 1, 3)), gaussian=True)
    uniform = curves.Cumulative(4, create_curves(draw_increasing), gaussian=False)
    inverse_gauss = curves.Cumulative(1, create_curves(draw_increasing, (0,)), gaussian=True, inverse=True)
    rounded = responses.RoundedLinear(rng.normal(size=(4, 1)), np.array([-3000.1]))
    median = responses.CentralMean(Chain((scale,), create_linear(4, 13)), rng.random(13))
    pair = tuple(DenseNetwork((np.full((4, 1), weight),), (np.zeros(1),), ("linear",)) for weight in (0.3, -0.2))
    by_task = {
        "likelihood": (
            "binary",
            Chain((scale, gauss), curves.SignalFraction(create_density(), create_density(), True)),
        ),
        "network": ("multiclass", Chain((scale, uniform), responses.Mapped(deep, "softmax"))),
        "categories": ("binary", Chain((scale,), responses.Router((create_linear(4, 1), create_linear(4, 1)), 0.0))),
        "first_category": ("binary", Chain((scale,), responses.Router(pair, -1e30, ("a", "b"), np.array([2, 0])))),
        "ld": ("binary", rounded),
        "zeros": (
            "binary",
            Chain((MaskZeros(np.array([-1, 0.3, 0, -1])), Impute(np.ones(4), np.arange(4))), create_linear(8, 1)),
        ),
        "selection": ("binary", Chain((scale,), select_inputs(create_linear(2, 1), 4, [2, 0]))),
        "median": ("regression", responses.Rescaled(median, (Scale(np.array([1.0]), np.array([3.0])),))),
        "gauss_target": ("regression", responses.Rescaled(Chain((scale,), create_linear(4, 1)), (inverse_gauss,))),
    }
    for name, (task, predictor) in by_task.items():
        yield Model(
            f"tmva_{name}",
            {"tmva": name},
            _create_input_spec((*VARIABLES[:3], "mass"), root_arithmetic=True),
            (responses.Guarded(predictor, -999.0 if task == "binary" else None),),
            np.zeros(0, np.uint64),
            task,
            CLASSES[task] if task == "multiclass" else (),
            "identity",
        )


def build_all_models(rows):
    fitted = (fit_model(name, *entry[:2], rows, **dict(*entry[2:])) for name, entry in TRAINED.items())
    return {model.name: model for model in (*fitted, *_build_imported_models())}


def iterate_forms(value):
    if isinstance(value, Form):
        yield value
        value = tuple(getattr(value, field.name) for field in dataclasses.fields(value))
    for part in value if isinstance(value, tuple) else ():
        yield from iterate_forms(part)


def generate_edge_cases(model, rows):
    """Return training and new events, extreme values, all missing codes and values at tree thresholds."""
    rng, event_options = np.random.default_rng(1), {"discrete": "discrete" in model.name}
    training_events = generate_events(rows, 0, len(model.classes) or 2, **event_options)[0][:50]
    x = np.vstack((training_events, generate_events(300, 99, **event_options)[0], generate_events(50, 98)[0]))
    for value in (np.inf, -np.inf, SENTINEL, 1e7, -1e7, 0.0, np.nan):
        x[rng.integers(50, len(x), 4), range(4)] = value
    parts = [x]
    for trees in (form for form in iterate_forms(model.predictors) if isinstance(form, TreeEnsemble)):
        splits = rng.permutation(np.flatnonzero(trees.left))[:200]
        for direction in (-1e38, trees.threshold[splits], 1e38):
            parts.append(x[rng.integers(len(x), size=len(splits))])
            on_cut = np.nextafter(trees.threshold[splits], np.float32(direction))
            parts[-1][range(len(splits)), trees.variable[splits]] = on_cut
    x = np.vstack(parts)
    return x, rng.integers(-(2**62), 2**62, len(x))


def predict_scores(model, x, ids):
    """Return `model.predict`, which applies sentinels and event ids, in the shape (events, outputs)."""
    columns = {variable.expr: column for variable, column in zip(model.input_spec.variables, x.T, strict=True)}
    # The edge cases deliberately lack variables that were never missing in training.
    with warnings.catch_warnings(action="ignore", category=HepmvaWarning):
        return model.predict(columns | {"event": ids}).reshape(len(x), -1)


def write_run(directory, task, rows):
    """Write an ntuple for each class, and return a config for them."""
    names = CLASSES[task] or ("events",)
    x, label = generate_events(rows, 0, len(names))
    columns = dict(zip(("pt", "eta", "jets", "mass"), x.T, strict=True))
    columns["mass"] = np.nan_to_num(columns["mass"], nan=SENTINEL)
    columns["event"] = 2**63 + np.arange(rows, dtype=np.uint64)
    for index, name in enumerate(names):
        with uproot.recreate(directory / f"{name}.root") as file:
            tree = file.mktree("Events", {key: column.dtype for key, column in columns.items()})
            tree.extend({key: column[label == index] for key, column in columns.items()})
    samples = {name: {"files": str(directory / f"{name}.root")} for name in names}
    extra = {"binary": {}, "multiclass": {"classes": list(names)}, "regression": {"target": "pt + 9 * jets"}}
    return {"samples": samples, "variables": list(VARIABLES), **extra[task]}
