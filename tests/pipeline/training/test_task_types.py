"""Multiclass classification, regression, studies and existing models, from the config to the outputs."""

import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import hepmva

CLASSES = ["ttH", "tt+bb", "other"]


def train_multiclass(workspace, **keys):
    workspace.write_ntuple("o.root", workspace.generate_events(-1.0, first_id=2000))
    samples = {
        "ttH": "s.root",
        "ttbb": {"class": "TT+BB", "files": "b.root"},
        "other": {"files": "o.root", "weight": "w"},
    }
    return workspace.train(samples=samples, classes=CLASSES, **keys)


def train_regression(workspace, **keys):
    samples = {"jets": {"files": ["s.root", "b.root"], "weight": "w"}}
    return workspace.train(samples=samples, target="energy := 100 + 3 * x - y + w", **{"methods": ["linear"]} | keys)


@pytest.mark.slow
@pytest.mark.parametrize("split", [{}, {"folds": 2, "event_id": "event"}])
def test_multiclass(workspace, split):
    results = train_multiclass(workspace, methods=None, split=split)
    samples = [workspace.read_scores(name) for name in ("ttH", "ttbb", "other")]
    workspace.run_command("apply", "out", "s.root", "-o", "a.root")
    for method in results["methods"]:
        branches = [f"{method}_{name}" for name in ("ttH", "tt_bb", "other")]
        np.testing.assert_allclose(sum(samples[0][branch] for branch in branches), 1)
        assert samples[0][branches[0]].mean() > samples[2][branches[0]].mean() + 0.2
        for branch in branches:
            np.testing.assert_array_equal(workspace.read_tree("a.root")[branch], samples[0][branch])
    scores, weight = (np.concatenate([sample[name] for sample in samples]) for name in ("bdt_other", "eval_weight"))
    expected = roc_auc_score(np.repeat([0, 0, 1], 600), scores, sample_weight=weight)
    assert results["methods"]["bdt"]["classes"]["other"]["auc"] == pytest.approx(expected)
    assert hepmva.load_results("out").model("bdt").predict(workspace.signal).shape == (600, 3)


@pytest.mark.slow
def test_cut_selects_one_class_of_multiclass_run(workspace):
    results = train_multiclass(workspace, working_points=[{"signal_efficiency": 0.5}])
    stdout = workspace.run_command("cut", "out", "--signal-efficiency", 0.5, "--class", "other", "--json").stdout
    assert json.loads(stdout)["fisher"] == results["methods"]["fisher"]["classes"]["other"]["working_points"]
    assert "Name the signal class" in workspace.run_invalid_command("cut", "out", "--signal-efficiency", 0.5)
    workspace.run_command("report", "out")


@pytest.mark.slow
def test_regression(workspace):
    results = train_regression(workspace, methods=None)
    scores = workspace.read_scores("jets")
    workspace.run_command("apply", "out", "s.root", "b.root", "-o", "a.root")
    assert list(results["methods"]) == ["knn", "linear", "bdt", "mlp"]
    for name, method in results["methods"].items():
        squares = (scores[name] - scores["target"]) ** 2
        assert method["rmse"] == pytest.approx(np.sqrt(np.average(squares, weights=scores["eval_weight"])))
        assert method["rmse"] < 0.8
        np.testing.assert_array_equal(workspace.read_tree("a.root")[name], scores[name])
    assert results["methods"]["linear"]["rmse"] == pytest.approx(12**-0.5, rel=0.1)
    assert "no working points" in workspace.run_invalid_command("cut", "out", "--best", "asimov")
    assert "RMSE" in workspace.run_command("tune", "c.yaml", "--method", "knn", "--trials", 2).stdout


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"target": "w"}, "fisher cannot do regression"),
        (
            {"classes": ["signal", "background", "other"], "methods": ["cuts"]},
            "cuts cannot do multiclass classification",
        ),
        ({"classes": ["signal", "background", "other"]}, "no other sample"),
        ({"signal": {"class": "ttH"}}, "top-level 'classes"),
        ({"target": "w", "classes": ["a", "b"]}, "Keep one"),
        ({"target": "Jet_pt[0]", "methods": ["linear"]}, "missing in entry"),
    ],
)
def test_check_rejects_config_incompatible_with_task(workspace, keys, expected):
    assert expected in workspace.run_invalid_command("check", workspace.write_config(**keys))


def test_studies_match_separate_runs(workspace):
    method = workspace.train(report={"learning_curve": True, "drop_variables": True})["methods"]["fisher"]
    only_y = workspace.train("y", variables=["y"])["methods"]["fisher"]["auc"]
    losses = {entry["name"]: entry["value"] for entry in method["without"]}
    assert losses["x"] == pytest.approx(method["auc"] - only_y)
    rows = [point["train_rows"] for point in method["learning_curve"]]
    assert rows == sorted(rows)
    assert len(rows) > 1
    assert rows[-1] == workspace.read_scores()["is_train"].sum() + workspace.read_scores("background")["is_train"].sum()


@pytest.mark.slow
@pytest.mark.parametrize("rows", [{}, {"per_object": "Jet"}])
def test_existing_model_is_compared_on_same_events(workspace, rows):
    variable = "Jet_eta" if rows else "x"
    old = workspace.train("old", variables=[variable], cut="y > 0", **rows)
    new = workspace.train(
        methods={"before": {"model": "old/models/fisher.hepmva"}, "fisher": None}, cut="y > 0", **rows
    )
    np.testing.assert_array_equal(workspace.read_scores()["before"], workspace.read_scores(output="old")["fisher"])
    assert new["methods"]["before"]["auc"] == old["methods"]["fisher"]["auc"]
    assert any("before" in finding["subjects"] for finding in new["findings"])
    workspace.run_command("apply", "out", "s.root", "-o", "a.root")
    applied = workspace.read_tree("a.root")
    assert np.ravel(applied["before"][applied["passes_cut"]]).tolist() == workspace.read_scores()["before"].tolist()
    workspace.run_command("train", "out/config.yaml")


def test_incompatible_existing_model_is_rejected(workspace):
    train_regression(workspace, output="old")
    assert "is for regression" in workspace.run_invalid_command(
        "check", workspace.write_config(methods={"a": {"model": "old/models/linear.hepmva"}})
    )
    assert "no model file" in workspace.run_invalid_command(
        "train", workspace.write_config(methods={"a": {"model": "gone.xml"}})
    )


def test_booking_is_trained_explained_and_saved(workspace):
    booking = {"tmva": "BDT", "options": "!H:!V:NTrees=20:MinNodeSize=2.5%:MaxDepth=3:BoostType=AdaBoost"}
    stderr = workspace.run_command("train", workspace.write_config(methods={"old": booking}), "-o", "out").stderr
    assert all(part in stderr for part in ("became", "boost: ada", "trees: 20"))
    first = workspace.read_scores()["old"]
    workspace.run_command("train", "out/config.yaml")
    np.testing.assert_array_equal(workspace.read_scores()["old"], first)
    assert "NTrees" in workspace.run_invalid_command(
        "check", workspace.write_config(methods={"old": booking | {"options": "NTres=3"}})
    )


def test_booking_in_ensemble_is_explained(workspace):
    methods = {"bagging": {"models": 2, "method": {"tmva": "BDT", "options": "NTrees=5:SigToBkgFraction=2"}}}
    notes = workspace.train(methods=methods)["methods"]["bagging"]["diagnostics"]["notes"]
    assert any("No counterpart: SigToBkgFraction" in note for note in notes)


def test_exported_weight_file_is_applied_and_compared(workspace):
    results = workspace.train(methods={"bdt": {"trees": 20}}, working_points=[{"signal_efficiency": 0.8}])
    assert (
        "80% signal efficiency"
        in workspace.run_command("export", "out/models/bdt.hepmva", "--to", "tmva", "-o", "w.xml").stdout
    )
    workspace.run_command("apply", "w.xml", "s.root", "-o", "a.root")
    compared = workspace.train("compared", methods={"tmva": {"model": "w.xml"}})
    np.testing.assert_array_equal(
        workspace.read_scores(output="compared")["tmva"], workspace.read_tree("a.root")["score"]
    )
    assert compared["methods"]["tmva"]["auc"] == pytest.approx(results["methods"]["bdt"]["auc"], abs=1e-4)
    workspace.write_ntuple(
        "s.root", workspace.signal | {"x": np.where(np.arange(600) == 5, np.nan, workspace.signal["x"])}
    )
    assert "no score for entry 5" in workspace.run_invalid_command("train", "c.yaml")
