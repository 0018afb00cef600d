"""Toy multiclass and regression runs whose true metrics are known."""

from dataclasses import replace

import numpy as np

from hepmva.evaluation.inputs import RunInfo, TrainedMethod, VariableInfo
from hepmva.evaluation.requests import TemplateRequest, WorkingPointRequest
from hepmva.evaluation.summary import evaluate_run
from hepmva.predictors.diagnostics import Diagnostics
from tests.support.toy_scores import Toy, build_scored_events

CLASSES = ("ttH", "ttW", "ttZ")
VARIABLES = ("a", "b", "noise")
NOISE = 0.5
"""The standard deviation of the part of the target that no variable explains."""


def draw_signed_weights(rng, count):
    return rng.choice([1.0, 2.0, -1.0], count, p=[0.5, 0.4, 0.1])


def compute_centres(count):
    angles = 2 * np.pi * np.arange(count) / count
    return np.column_stack([np.cos(angles), np.sin(angles), np.zeros(count)])


def make_classifier(count, variable_count):
    """Return a function that gives the exact class probabilities from the first `variable_count` variables."""
    means = compute_centres(count)[:, :variable_count]

    def rescore(x, fold=None):
        odds = np.exp(x[:, :variable_count] @ means.T - (means**2).sum(axis=1) / 2)
        return odds / odds.sum(axis=1, keepdims=True)

    return rescore


def make_multiclass_run(classes=CLASSES, count=2000, seed=0, folds=0):
    """Return events and models. The first class has two samples, which are not adjacent."""
    rng = np.random.default_rng(seed)
    models = {"partial": make_classifier(len(classes), 1), "ideal": make_classifier(len(classes), 2)}
    toys = {}
    for number, index in enumerate([*range(len(classes)), 0]):
        x = (rng.normal(size=(count, 3)) + compute_centres(len(classes))[index]).astype(np.float32)
        columns = dict(zip(VARIABLES, x.T, strict=True)) | {name: function(x) for name, function in models.items()}
        weight = (1 + number) * draw_signed_weights(rng, count)
        toys[f"sample{number}"] = Toy(classes[index], columns, weight, is_test=np.arange(count) % 2 == 0)
    return build_scored_events(toys, VARIABLES, folds=folds), models


REGRESSORS = {
    "partial": lambda x, fold=None: 10.25 + 2 * x[:, 0].astype(float),
    "ideal": lambda x, fold=None: 10 + 2 * x[:, 0].astype(float) + x[:, 1],
}


def make_regression_run(count=4000, seed=0, folds=0, **extra):
    """Return events and models. `extra` defines more variables, as functions of the others and of the target."""
    rng = np.random.default_rng(seed)
    toys = {}
    for name, scale in ("light", 1), ("heavy", 3):
        x = rng.normal(size=(count, 3)).astype(np.float32)
        target = REGRESSORS["ideal"](x) + NOISE * rng.normal(size=count)
        columns = dict(zip(VARIABLES, x.T, strict=True)) | {key: function(x) for key, function in REGRESSORS.items()}
        columns |= {"target": target} | {key: function(x, target) for key, function in extra.items()}
        toys[name] = Toy(name, columns, scale * draw_signed_weights(rng, count), is_test=np.arange(count) % 2 == 0)
    return with_target(build_scored_events(toys, [*VARIABLES, *extra], folds=folds)), REGRESSORS


def with_target(events):
    scores = dict(events.scores)
    return replace(events, target=scores.pop("target"), scores=scores)


def evaluate_toy_run(events, models, *points, changes=None, **run):
    """Evaluate a run. `changes` overrides fields of each `TrainedMethod`, by method name."""

    def make_rescore(name):
        return (lambda features, fold: models[name](features.x, fold)) if name in models else None

    methods = {
        name: replace(
            TrainedMethod("toy", 1.0, 0.1, Diagnostics(), make_rescore(name), scores), **(changes or {}).get(name, {})
        )
        for name, scores in events.scores.items()
    }
    run_fields = dict.fromkeys(("name", "created", "config", "split", "blinding", "label"), "")
    run_fields |= {"seed": 1, "folds": 0, "normalised": True, "luminosity": None, "versions": {}, "style": "plain"}
    for key in "variables", "spectators":
        run_fields[key] = {name: VariableInfo(expression=name, label=name) for name in getattr(events, key)}
    if events.target is not None:
        run_fields["target"] = VariableInfo(expression="energy", label="energy")
    elif next(iter(events.scores.values())).ndim == 2:
        run_fields["classes"] = tuple(dict.fromkeys(sample.sample_class for sample in events.samples.values()))
    requests = [WorkingPointRequest(**point) for point in points]
    return evaluate_run(RunInfo(**run_fields | run), events, methods, requests, TemplateRequest())
