"""`uniformity: penalty` with the other features: deep networks, folds, resuming, `apply`, exports and estimators."""

import numpy as np
import pandas as pd
import pytest

import hepmva
from hepmva.estimators import BDT
from hepmva.utils.nonuniformity import measure_nonuniformity
from tests.methods.neural.deep import toys
from tests.support.sculpting_toys import generate_dijets

PENALTY = {"uniform_in": {"m": "background"}, "uniformity": "penalty"}


@pytest.mark.slow
def test_commands_support_penalised_methods(workspace):
    for module in ("torch", "onnxruntime", "optuna"):
        pytest.importorskip(module)
    events = toys.generate_events(1600, 0)
    columns = {name: events[name] for name in ("event", "noise", "pt", "d0", "pixels")}
    columns["x"] = events.noise + np.random.default_rng(0).normal(events.label)
    for name, label in ("s.root", 1), ("b.root", 0):
        rows = events.label == label
        selected = {key: column[rows] for key, column in columns.items()}
        workspace.write_ntuple(name, selected | {"m": selected["x"] + selected["noise"]})
    workspace.write_ntuple("no_spectator.root", selected)
    methods = {
        "bdt": {"trees": 10, "monotone": {"x": 1}},
        "mlp": {"epochs": 5, "hidden": [4]},
        "cnn": toys.SMALL["cnn"] | {"epochs": 2},
        "attention": toys.SMALL["attention"] | {"epochs": 2},
    }
    keys = {
        "variables": ["x", "noise"],
        "spectators": ["m"],
        "objects": {"tracks": toys.INPUTS["objects"]["tracks"]},
        "images": {"calo": {"branch": "pixels", "shape": list(toys.SHAPE)}},
        "split": {"folds": 2, "event_id": "event"},
        "methods": {name: options | PENALTY | {"uniformity_strength": 10} for name, options in methods.items()},
        "tune": {"trials": 2, "methods": ["bdt"]},
    }
    results = workspace.train(**keys)
    assert all(method["uniformity"]["auc_change"] for method in results["methods"].values())

    workspace.run_command("apply", "out", "no_spectator.root", "-o", "scored.root")
    for name in methods:
        expected = workspace.read_scores("background")[name]
        np.testing.assert_allclose(workspace.read_tree("scored.root")[name], expected, atol=1e-6)
        workspace.run_command("export", f"out/models/{name}.hepmva", "--to", "onnx", "-o", f"{name}.onnx")
    for name in "bdt", "mlp":
        workspace.run_command("export", f"out/models/{name}.hepmva", "--to", "cpp", "-o", f"{name}.hpp")
        workspace.run_command("export", f"out/models/{name}.hepmva", "--to", "tmva", "-o", f"{name}.xml")

    scan = pd.DataFrame({"x": np.linspace(-4, 4, 200), "noise": 0.0, "event": 0})
    scores = np.asarray(hepmva.load("out/models/bdt.hepmva").predict(scan))
    assert np.diff(scores).min() >= 0
    assert np.ptp(scores) > 0

    del keys["methods"]["bdt"]["uniformity_strength"]
    fits = workspace.run_and_list_fits("train", workspace.write_config(**keys), "-o", "out")
    assert sorted(fits) == ["bdt (fold 1 of 2)", "bdt (fold 2 of 2)"]
    workspace.run_command("tune", "c.yaml")


def test_estimator_is_uniform_and_calibrated_without_using_the_spectator():
    (x, y, mass), (test_x, test_y, test_mass) = generate_dijets(10_000), generate_dijets(10_000, 1)
    estimator = BDT(**PENALTY, uniformity_strength=30).fit(pd.DataFrame(x).add_prefix("x").assign(m=mass), y)
    table = pd.DataFrame(test_x).add_prefix("x")
    scores = estimator.predict_proba(table.assign(m=np.nan))[:, 1]
    np.testing.assert_array_equal(estimator.predict_proba(table.assign(m=test_mass))[:, 1], scores)
    assert measure_nonuniformity(scores[test_y == 0], test_mass[test_y == 0], np.ones(5000)).value < 0.25
    for rows in np.argsort(scores).reshape(5, -1):
        assert scores[rows].mean() == pytest.approx(test_y[rows].mean(), abs=0.1)
