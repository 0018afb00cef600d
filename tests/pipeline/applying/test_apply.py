import json
import os
import warnings
import zipfile

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot

import hepmva
from hepmva.methods import DEFAULT_METHODS
from tests.support.root import run_root

METHODS = DEFAULT_METHODS["binary"]


@pytest.mark.slow
@pytest.mark.parametrize("split", [{}, {"folds": 3, "event_id": "event"}])
def test_apply_reproduces_scores_root(workspace, split):
    methods = {name: {} for name in METHODS} | {"chained": {"type": "mlp", "transform": ["gaussianise", "pca"]}}
    workspace.train(
        methods=methods, split=split, cut="x > -1", define={"lead": "Jet_pt[0]"}, variables=["x", "log(lead)"]
    )
    workspace.run_command("apply", "out", "s.root", "b.root", "-o", "a.root")
    applied = workspace.read_tree("a.root")
    assert applied["passes_cut"].tolist() == [*(workspace.signal["x"] > -1), *(workspace.background["x"] > -1)]
    for name in methods:
        saved = np.concatenate([workspace.read_scores()[name], workspace.read_scores("background")[name]])
        np.testing.assert_array_equal(applied[name][applied["passes_cut"]], saved)


@pytest.mark.slow
def test_home_directory_is_expanded_in_results_path(workspace, monkeypatch):
    workspace.train()
    monkeypatch.setenv("HOME", str(workspace.directory))
    assert hepmva.load_results("~/out").folder == workspace.directory / "out"
    workspace.run_command("apply", "~/out", "s.root", "-o", "a.root")
    np.testing.assert_array_equal(workspace.read_tree("a.root")["fisher"], workspace.read_scores()["fisher"])


def test_columns_are_matched_by_name(workspace):
    workspace.train(variables=["x", "shifted := y + 1"])
    model, expected = hepmva.load("out/models/fisher.hepmva"), workspace.read_scores()["fisher"]
    frame = pd.DataFrame({"other": "text", "y": workspace.signal["y"], "x": workspace.signal["x"]})
    np.testing.assert_array_equal(model.predict(frame), expected)
    assert model.predict(frame[:0]).shape == (0,)
    with pytest.warns(hepmva.HepmvaWarning, match="its column 'shifted' is used"):
        np.testing.assert_array_equal(model.predict(pd.DataFrame(workspace.read_scores())), expected)
    with pytest.raises(hepmva.InputError, match="variable 'shifted'"):
        model.predict(frame[["x"]])
    with pytest.raises(hepmva.InputError, match="no column names"):
        model.predict(np.zeros((3, 2)))


@pytest.mark.slow
def test_output_directory_gets_one_file_per_input_with_copied_branches(workspace):
    workspace.train()
    workspace.write_ntuple("empty.root", {name: column[:0] for name, column in workspace.signal.items()})
    workspace.run_command(
        "apply", "out/models/fisher.hepmva", "s.root", "empty.root", "-o", "scored/", "--keep", "event,Jet_*"
    )
    assert uproot.open("scored/s.root").classnames() == {"Events;1": "TTree"}
    scored = workspace.read_tree("scored/s.root")
    assert scored["event"].tolist() == workspace.signal["event"].tolist()
    assert scored["Jet_eta"].tolist() == workspace.signal["Jet_eta"].tolist()
    assert len(workspace.read_tree("scored/empty.root")) == 0
    assert "Did you mean 'event'" in workspace.run_invalid_command(
        "apply", "out", "s.root", "-o", "a.root", "--keep", "evnt"
    )


def test_unsupported_column_type_is_rejected(workspace):
    workspace.train()
    frame = pd.DataFrame({"x": [0.0, None], "y": 1.0, "text": ["a", None], "when": pd.Timestamp("2020-01-01")})
    frame.to_parquet("t.parquet")
    assert "'when'" in workspace.run_invalid_command("apply", "out", "t.parquet", "-o", "a.root", "--keep", "*")
    workspace.run_command("apply", "out", "t.parquet", "-o", "a.root", "--keep", "x,text")
    assert workspace.read_tree("a.root")["text"].tolist() == ["a", ""]


def test_variation_matches_scores_of_varied_file(workspace):
    workspace.train(variables=["x", "ht := Sum$(Jet_pt)"], cut="Sum$(Jet_pt) > 20")
    workspace.write_ntuple(
        "up.root", workspace.signal | {"Jet_pt": ak.values_astype(workspace.signal["Jet_pt"], np.float64) * 1.5}
    )
    workspace.run_command("apply", "out", "up.root", "-o", "expected.root")
    workspace.run_command("apply", "out", "s.root", "-o", "a.root", "--var", "Jet_pt=Jet_pt*1.5", "--suffix", "_up")
    workspace.run_command("apply", "out", "s.root", "-o", "v.root", "--var", "ht=ht*1.5")
    for name in ("fisher", "passes_cut"):
        assert (
            workspace.read_tree("a.root")[f"{name}_up"].tolist() == workspace.read_tree("expected.root")[name].tolist()
        )
    np.testing.assert_allclose(
        workspace.read_tree("v.root")["fisher"], workspace.read_tree("expected.root")["fisher"], atol=1e-6
    )
    assert "does not use 'y'" in workspace.run_invalid_command(
        "apply", "out", "s.root", "-o", "no.root", "--var", "y=2*y"
    )


def test_training_events_are_detected_in_skim(workspace):
    workspace.train(split={"event_id": "event"})
    is_test = workspace.read_scores()["is_test"]
    workspace.write_ntuple("seen.root", {name: column[~is_test][:5] for name, column in workspace.signal.items()})
    workspace.write_ntuple("test.root", {name: column[is_test] for name, column in workspace.signal.items()})
    workspace.write_ntuple("same_ids.root", workspace.generate_events(0.5, seed=4))
    with pytest.warns(hepmva.HepmvaWarning, match="seen.root.* trained on"):
        hepmva.apply("out", "seen.root", "a.root")
    with warnings.catch_warnings():
        warnings.simplefilter("error", hepmva.HepmvaWarning)
        hepmva.apply("out", ["test.root", "same_ids.root"], "b2.root")


@pytest.mark.slow
def test_folds_by_entry_number_cause_warning(workspace):
    workspace.train(split={"folds": 2, "event_id": "Entry$"})
    with pytest.warns(hepmva.HepmvaWarning, match="skimmed or merged"):
        hepmva.apply("out", "s.root", "a.root")
    np.testing.assert_array_equal(workspace.read_tree("a.root")["fisher"], workspace.read_scores()["fisher"])


def test_inputs_are_never_overwritten_and_outputs_require_force(workspace):
    workspace.train()
    os.link("s.root", "link.root")
    before = workspace.read_files(".")
    for output in ("s.root", "link.root", "./"):
        assert "never overwrites" in workspace.run_invalid_command("apply", "out", "s.root", "-o", output, "--force")
    assert "force" in workspace.run_invalid_command("apply", "out", "s.root", "-o", "b.root")
    workspace.write_ntuple("bad.root", {"x": workspace.signal["x"]})
    assert "bad.root" in workspace.run_invalid_command("apply", "out", "s.root", "bad.root", "-o", "b.root", "--force")
    (workspace.directory / "bad.root").unlink()
    assert workspace.read_files(".") == before
    workspace.run_command("apply", "out", "s.root", "-o", "b.root", "--force")
    assert "fisher" in workspace.read_tree("b.root").fields


@pytest.mark.slow
def test_corrupt_model_is_rejected_or_scores_are_unchanged(workspace):
    workspace.train(methods=["bdt"])
    content = (workspace.directory / "out/models/bdt.hepmva").read_bytes()
    expected, rng = workspace.read_scores()["bdt"], np.random.default_rng(1)
    for position in rng.integers(len(content), size=100):
        for corrupt in (
            content[:position],
            content[:position] + bytes([content[position] ^ 64]) + content[position + 1 :],
        ):
            (workspace.directory / "m.hepmva").write_bytes(corrupt)
            try:
                np.testing.assert_array_equal(hepmva.load("m.hepmva").predict(workspace.signal), expected)
            except hepmva.InputError as error:
                assert "m.hepmva" in str(error)
    with zipfile.ZipFile("new.hepmva", "w") as archive:
        archive.writestr("model.json", json.dumps({"format": 2}))
    assert "Upgrade hepmva" in workspace.run_invalid_command("apply", "new.hepmva", "s.root", "-o", "a.root")


def test_root_reads_outputs_and_friend_tree(workspace, root_python):
    workspace.train()
    workspace.run_command("apply", "out", "s.root", "-o", "a.root")
    code = (
        "import ROOT; f = ROOT.TFile('s.root'); t = f['Events']; t.AddFriend('scored=Events', 'a.root');"
        "g = ROOT.TFile('out/scores.root'); h = ROOT.TFile('out/templates/fisher.root');"
        "print(t.GetEntries('fisher > 0.5 && x > 0'), g.Get('signal').GetEntries('fisher > 0.5 && x > 0'),"
        "round(h.Get('signal').Integral()))"
    )
    stdout = run_root(root_python, "-c", code).stdout
    expected = int(((workspace.read_scores()["fisher"] > 0.5) & (workspace.signal["x"] > 0)).sum())
    assert stdout.split() == [str(expected), str(expected), "600"]
