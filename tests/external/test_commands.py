"""Imported models, existing scores and fixed cuts in configs and on the command line."""

import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from hepmva.methods import BDT
from hepmva.utils.errors import InputError


def train_xgboost(workspace, class_count=2):
    """Write a model without feature names, and return its probabilities for the signal's x and y."""
    xgboost = pytest.importorskip("xgboost")
    x = np.random.default_rng(0).normal(size=(200, 2))
    classifier = xgboost.XGBClassifier(n_estimators=5, n_jobs=1)
    classifier.fit(x, np.digitize(x[:, 0] - x[:, 1], [0, 1][: class_count - 1]))
    classifier.save_model(workspace.directory / "xgb.ubj")
    return lambda events: classifier.predict_proba(np.column_stack((events["x"], events["y"])))


@pytest.mark.slow
def test_unnamed_features_come_from_inputs_or_variations(workspace):
    predict = train_xgboost(workspace)
    config = workspace.write_config(methods={"xgb": {"model": "xgb.ubj"}})
    assert "under 'inputs'" in workspace.run_invalid_command("check", config)
    workspace.train(methods={"xgb": {"model": "xgb.ubj", "inputs": ["x", "half_y * 2"]}}, define={"half_y": "y / 2"})
    saved = workspace.read_scores()
    np.testing.assert_allclose(saved["xgb"], predict(saved)[:, 1], atol=1e-6)
    workspace.run_command("check", "out/config.yaml")
    assert "f0 to f1" in workspace.run_invalid_command("apply", "xgb.ubj", "s.root", "-o", "a.root")
    workspace.run_command("apply", "xgb.ubj", "s.root", "-o", "a.root", "--var", "f0=x", "--var", "f1=y")
    workspace.run_command("apply", "out", "s.root", "-o", "c.root")
    for scores in (workspace.read_tree("a.root")["score"], workspace.read_tree("c.root")["xgb"]):
        np.testing.assert_allclose(scores, predict(workspace.signal)[:, 1], atol=1e-6)


@pytest.mark.slow
def test_multiclass_labels_follow_the_order_of_classes(workspace):
    predict = train_xgboost(workspace, 3)
    workspace.write_ntuple("t.root", workspace.generate_events(1.0, first_id=5000))
    samples = {name: {"files": f"{name}.root"} for name in "bst"}
    workspace.train(samples=samples, classes=list("bst"), methods={"xgb": {"model": "xgb.ubj", "inputs": ["x", "y"]}})
    saved = workspace.read_scores("s")
    np.testing.assert_allclose(np.column_stack([saved[f"xgb_{name}"] for name in "bst"]), predict(saved), atol=1e-6)


def test_existing_score_is_ranked_and_cut(workspace):
    methods = {"old": {"score": "x > -1 ? x : -999"}, "score": "fisher"}
    results = workspace.train(methods=methods, working_points=[{"cut": 0.8}, {"cut": 100}, {"cut": -1000}])
    signal, background = (
        saved["old"][saved["is_test"]] for saved in map(workspace.read_scores, ("signal", "background"))
    )
    old = results["methods"]["old"]
    labels = np.r_[np.ones(len(signal)), np.zeros(len(background))]
    assert old["auc"] == pytest.approx(roc_auc_score(labels, np.r_[signal, background]))
    assert results["ranking"] == ["score", "old"]
    for point, cut in zip(old["working_points"], (0.8, 100, -1000), strict=True):
        assert (point["cut"], point["short_cut"]) == (cut, cut)
        assert point["signal_efficiency"] == pytest.approx(np.mean(signal >= cut))
        assert point["background_efficiency"] == pytest.approx(np.mean(background >= cut))
    printed = json.loads(workspace.run_command("cut", "out", "--cut", "0.8", "--json").stdout)
    assert printed["old"] == old["working_points"][:1]
    workspace.run_command("apply", "out", "s.root", "-o", "a.root")
    np.testing.assert_array_equal(
        workspace.read_tree("a.root")["old"], np.where(workspace.signal["x"] > -1, workspace.signal["x"], -999)
    )


def test_invalid_scores_are_reported(workspace):
    for score, message in (("xx", "Did you mean 'x'"), ("Jet_pt[0]", "it has no score for entry")):
        assert message in workspace.run_invalid_command(
            "train", workspace.write_config(methods={"old": {"score": score}})
        )


@pytest.mark.parametrize(
    ("name", "option"), [("n_estimators", "trees"), ("eta", "learning_rate"), ("colsample_bytree", "variable_share")]
)
def test_foreign_option_error_names_our_option(workspace, name, option):
    assert f"'{option}'" in workspace.run_invalid_command("check", workspace.write_config(methods={"bdt": {name: 1}}))
    with pytest.raises(InputError, match=f"'{option}'"):
        BDT(**{name: 1})
