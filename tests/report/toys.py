"""Evaluated toy runs to draw."""

import numpy as np

from hepmva.data.features import Features
from hepmva.evaluation.inputs import CutStage, RunInfo, SampleSummary, ScoredEvents, TrainedMethod, VariableInfo
from hepmva.evaluation.requests import TemplateRequest, WorkingPointRequest
from hepmva.evaluation.summary import evaluate_run
from hepmva.predictors.diagnostics import Diagnostics, LossHistory, Marginal

SAMPLES = {"higgs": "signal", "zz": "background", "ttbar": "background", "run2": "data"}
POINTS = ({"signal_efficiency": 0.8}, {"best": "asimov"}, {"background_rejection": 0.99999})


def make_toy_results(*args, **kwargs):
    return make_toy_run(*args, **kwargs)[0]


def restyle(results, **changes):
    """Return a copy of `results` with `changes` applied to its run information."""
    return results.model_copy(update={"run": results.run.model_copy(update=changes)})


def make_toy_run(
    methods=("fisher", "bdt"),
    variables=("pt", "eta", "njet"),
    samples=SAMPLES,
    spectators=("mass",),
    labels=None,
    points=POINTS,
    events=2000,
    seed=0,
    **run,
):
    """Results and events of linear scores on Gaussian variables, of which the last is made discrete."""
    rng = np.random.default_rng(seed)
    classes = np.repeat(list(samples.values()), events)
    rows, is_data = len(classes), classes == "data"
    shifts = 1.2 / np.arange(1, len(variables) + 1)
    x = rng.normal(size=(rows, len(variables))) + np.outer(classes == "signal", shifts)
    x += 0.5 * np.outer(rng.normal(size=rows), np.cos(np.arange(len(variables))))
    x[:, -1] = np.round(x[:, -1])
    x = x.astype(np.float32)
    weight = np.where(rng.random(rows) < 0.1, -0.6, 0.6) * np.where(classes == "signal", 0.05, 1)
    weight[is_data] = 1
    is_test = is_data | (np.arange(rows) % 2 == 1)

    trained = {}
    for index, name in enumerate(methods):
        direction = shifts + 0.4 * index / len(methods) * rng.normal(size=len(shifts))

        def rescore(features, folds, direction=direction):
            return 1 / (1 + np.exp(direction @ shifts / 2 - features.x @ direction))

        trained[name] = TrainedMethod("toy", 0.1, 0.01, _make_diagnostics(shifts), rescore, rescore(Features(x), None))

    scored = ScoredEvents(
        samples={
            name: _make_summary(name, kind, weight[i * events : (i + 1) * events])
            for i, (name, kind) in enumerate(samples.items())
        },
        weight=weight,
        eval_weight=np.where(is_data, 1, 2 * weight * is_test),
        is_test=is_test,
        is_train=~is_test,
        visible=np.ones(rows, bool),
        fold=np.zeros(rows, np.int64),
        event=np.arange(rows),
        variables=dict(zip(variables, x.T, strict=True)),
        spectators={name: 125 + 10 * (x[:, 0] + rng.normal(size=rows)) for name in spectators},
        scores={name: method.train_scores for name, method in trained.items()},
    )
    requests = [WorkingPointRequest(**point) for point in points]
    info = _run_info(variables, spectators, labels or {}, run)
    return evaluate_run(info, scored, trained, requests, TemplateRequest()), scored


def _make_diagnostics(shifts):
    steps, edges = np.arange(1, 51), np.linspace(-5, 6, 56)
    history = LossHistory(
        unit="trees",
        steps=steps.tolist(),
        train=(0.4 + 0.3 * np.exp(-steps / 10)).tolist(),
        validation=(0.42 + 0.28 * np.exp(-steps / 9)).tolist(),
        kept=45,
    )

    def gaussian(mean):
        return (np.exp(-((edges[1:] - 0.1 - mean) ** 2) / 2) / np.sqrt(2 * np.pi)).tolist()

    marginals = [Marginal(edges=edges.tolist(), background=gaussian(0), signal=gaussian(s)) for s in shifts]
    return Diagnostics(history=history, marginals=marginals, notes=("It is a toy.",))


def _make_summary(name, kind, weight):
    count, total, error = len(weight), weight.sum(), np.sqrt(weight @ weight)
    return SampleSummary(
        sample_class=kind,
        files=(f"{name}.root",),
        entries=count,
        selected=count,
        train_events=0 if kind == "data" else count // 2,
        test_events=count if kind == "data" else count // 2,
        sum_weights=total,
        sum_weights_error=error,
        effective_events=(total / error) ** 2,
        negative_share=np.mean(weight < 0),
        missing={},
        cut_flow=(CutStage(name="all", entries=count, sum_weights=total, sum_weights_error=error),),
    )


def _run_info(variables, spectators, labels, changes):
    def described(names):
        return {name: VariableInfo(expression=name, label=labels.get(name, name)) for name in names}

    defaults = {
        "name": "toy",
        "created": "2000-01-01T00:00:00",
        "seed": 1234567,
        "versions": {"numpy": np.__version__},
        "config": "variables: [pt, eta]\n",
        "split": "odd rows test",
        "folds": 0,
        "normalised": True,
        "blinding": "",
        "variables": described(variables),
        "spectators": described(spectators),
        "style": "plain",
        "label": "",
        "luminosity": None,
    }
    return RunInfo(**defaults | changes)
