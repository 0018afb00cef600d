"""Toy binary runs with Gaussian variables."""

import numpy as np

from hepmva.evaluation.inputs import RunInfo, TrainedMethod
from hepmva.evaluation.requests import TemplateRequest, WorkingPointRequest
from hepmva.evaluation.summary import evaluate_run
from hepmva.predictors.diagnostics import Diagnostics
from tests.support.toy_scores import Toy, build_scored_events

SHIFTS = {"strong": 1.5, "weak": 0.5, "noise": 0.0}
DIRECTIONS = {"partial": (0.0, 1.0, 0.0), "ideal": (1.5, 0.5, 0.0)}


def compute_linear_score(x, direction):
    """Return the exact signal probability, if `direction` is that of the shifts."""
    direction = np.array(direction)
    return 1 / (1 + np.exp(direction @ list(SHIFTS.values()) / 2 - (x[:, :3] * direction).sum(axis=1)))


def make_gaussian_toy(rng, sample_class, count, weight=1.0, first_event=None, **columns):
    x = rng.normal(size=(count, 3)) + (sample_class == "signal") * np.array(list(SHIFTS.values()))
    x = x.astype(np.float32)
    scores = {name: compute_linear_score(x, direction) for name, direction in DIRECTIONS.items()}
    event = None if first_event is None else first_event + np.arange(count)
    is_test = (np.arange(count) % 2 == 0) | (sample_class == "data")
    return Toy(sample_class, dict(zip(SHIFTS, x.T, strict=True)) | scores | columns, weight, event, is_test)


def make_gaussian_toys(count=4000, seed=0):
    rng = np.random.default_rng(seed)
    signed = rng.choice([1.0, 2.0, -1.0], count, p=[0.5, 0.4, 0.1])
    return {
        "higgs": make_gaussian_toy(rng, "signal", count, 0.02, first_event=0),
        "zz": make_gaussian_toy(rng, "background", count, 0.3 * signed, first_event=0),
        "top": make_gaussian_toy(rng, "background", count // 2, 0.1, first_event=0),
    }


def make_gaussian_events(count=4000, seed=0, **options):
    return build_scored_events(make_gaussian_toys(count, seed), **{"variables": SHIFTS} | options)


def make_two_class_events(signal, background, signal_weight=1.0, background_weight=1.0):
    return build_scored_events(
        {
            "signal": Toy("signal", {"score": signal}, signal_weight),
            "background": Toy("background", {"score": background}, background_weight),
        }
    )


def evaluate_binary_run(events, *points, train_scores=None, diagnostics=None, templates=None, true_scores=None, **run):
    def make_method(name):
        def rescore(features, fold):
            return compute_linear_score(features.x, DIRECTIONS[name])

        method_train_scores = (train_scores or {}).get(name, events.scores[name])
        return TrainedMethod("toy", 1.0, 0.1, diagnostics or Diagnostics(), rescore, method_train_scores)

    run_fields = dict.fromkeys(("name", "created", "config", "split", "blinding", "style", "label"), "")
    run_fields |= {"seed": 1, "folds": 0, "normalised": True, "luminosity": None}
    run_fields |= {"versions": {}, "variables": {}, "spectators": {}}
    methods = {name: make_method(name) for name in events.scores}
    requests = [WorkingPointRequest(**point) for point in points]
    return evaluate_run(
        RunInfo(**run_fields | run), events, methods, requests, templates or TemplateRequest(), true_scores
    )


def get_subjects(results, topic):
    return [finding.subjects for finding in results.findings if finding.topic == topic]
