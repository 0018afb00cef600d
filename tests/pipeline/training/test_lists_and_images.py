"""End-to-end commands with object lists and images, using small networks and few epochs."""

import json
import re
import zipfile
from dataclasses import replace

import awkward as ak
import numpy as np
import pytest

import hepmva
from hepmva.utils.errors import HepmvaWarning, InputError
from tests.support.workspace import Workspace

pytest.importorskip("torch")

INPUTS = {
    "define": {"central": "abs(Jet_eta) < 2.5"},
    "objects": {
        "jets": {"features": ["lpt := log(Jet_pt)", "Jet_eta"], "cut": "central", "sort_by": "Jet_pt", "max_length": 2}
    },
    "images": {
        "calo": {
            "x": {"expr": "Jet_eta", "bins": 6, "range": [-3, 3]},
            "y": {"expr": "y", "bins": 4, "range": [-4, 4]},
            "weight": "Jet_pt",
        }
    },
}
NETWORKS = {name: {"epochs": 3, "hidden": 8} for name in ("attention", "cnn")}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("objects"))
    workspace.write_samples(signal_shift=0.9)
    workspace.write_ntuple("d.root", workspace.generate_events(0.1, first_id=5000))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(workspace.directory)
        samples = {"data": {"files": "d.root"}, "more": {"class": "background", "files": "d.root", "weight": "w"}}
        workspace.results = workspace.train(
            **INPUTS, methods={"fisher": None, **NETWORKS}, more=samples, cut="x > -1", report={"figures": True}
        )
    return workspace


@pytest.fixture
def run(trained, monkeypatch):
    monkeypatch.chdir(trained.directory)
    return trained


def test_apply_and_predict_reproduce_training_scores(run):
    with pytest.warns(HepmvaWarning, match="events that the model trained on"):
        run.run_command("apply", "out", "s.root", "-o", "applied.root")
    applied, scores = run.read_tree("applied.root"), run.read_scores()
    for name in ("fisher", *NETWORKS):
        np.testing.assert_allclose(applied[name].to_numpy()[scores["entry"]], scores[name], rtol=1e-6)
        model = hepmva.load(f"out/models/{name}.hepmva")
        np.testing.assert_allclose(model.predict(ak.Array(run.signal)), applied[name], rtol=1e-6)
        assert model.predict(ak.Array(run.signal)[:0]).shape == (0,)


def test_model_requires_only_its_own_inputs(run):
    run.write_ntuple("flat.root", {name: run.signal[name] for name in "xy"})
    run.run_command("apply", "out/models/fisher.hepmva", "flat.root", "-o", "flat_scores.root")
    assert "the model's list 'jets'" in run.run_invalid_command(
        "apply", "out/models/attention.hepmva", "flat.root", "-o", "no.root"
    )
    index = json.loads(zipfile.ZipFile("out/models/fisher.hepmva").read("model.json"))
    assert not {"objects", "images", "structures"} & {*index["recipe"], *index["probes"]}
    assert hepmva.load("out/models/cnn.hepmva").inputs == ["x", "y", "calo"]


def test_variations_affect_features_and_pixels(run):
    for file, variation in ("up.root", "Jet_pt=2*Jet_pt"), ("lpt.root", "lpt=lpt+log(2)"):
        with pytest.warns(HepmvaWarning, match="changes nothing for fisher|trained on") as caught:
            run.run_command("apply", "out", "s.root", "-o", file, "--var", variation, "--suffix", "_up")
        assert "changes nothing for fisher" in str(caught[0].message)
    doubled = run.signal | {"Jet_pt": 2 * run.signal["Jet_pt"]}
    for name, file in ("attention", "up.root"), ("cnn", "up.root"), ("attention", "lpt.root"):
        model = hepmva.load(f"out/models/{name}.hepmva")
        np.testing.assert_allclose(run.read_tree(file)[f"{name}_up"], model.predict(doubled), rtol=1e-5)
        assert not np.allclose(model.predict(doubled), model.predict(run.signal))


def test_report_statistics_match_reference_loop(run):
    scores, summary = run.read_scores(), run.results["objects"]["jets"]
    entries = scores["entry"][scores["is_test"]]
    pt, eta = (run.signal[name][entries].tolist() for name in ("Jet_pt", "Jet_eta"))
    counts = np.array([sum(abs(value) < 2.5 for value in row) for row in eta])
    expected = {
        "mean_count": np.minimum(counts, 2).mean(),
        "empty": np.mean(counts == 0),
        "left_out": np.mean(counts > 2),
    }
    assert summary["filling"]["signal"] == pytest.approx(expected)
    assert summary["used_by"] == ["attention"]

    leading_jets = [
        sorted(((p, e) for p, e in zip(*row, strict=True) if abs(e) < 2.5), reverse=True)[:2]
        for row in zip(pt, eta, strict=True)
    ]
    selected_values, distribution = [value for row in leading_jets for _, value in row], summary["features"]["Jet_eta"]
    fractions = np.histogram(selected_values, [-9, *distribution["binning"]["edges"][1:-1], 9])[0] / len(
        selected_values
    )
    np.testing.assert_allclose(distribution["shapes"]["signal"]["values"], fractions, rtol=1e-5)

    y = np.repeat(run.signal["y"][entries], list(map(len, pt)))
    total = np.histogram2d(np.concatenate(eta), y, (6, 4), [(-3, 3), (-4, 4)], weights=np.concatenate(pt))[0]
    calo = run.results["images"]["calo"]
    np.testing.assert_allclose(calo["means"]["Jet_pt"]["signal"], total / len(entries), rtol=1e-5)
    assert calo["filling"]["signal"]["left_out"] == pytest.approx(1 - total.sum() / sum(map(sum, pt)), rel=1e-4)


def test_each_method_ranks_its_own_inputs(run):
    ranked = {
        name: {entry["name"] for entry in method["importance"]} for name, method in run.results["methods"].items()
    }
    assert ranked == {"fisher": {"x", "y"}, "attention": {"x", "y", "jets"}, "cnn": {"x", "y", "calo"}}


@pytest.mark.slow
def test_report_is_rebuilt_from_saved_results(run):
    page = (run.directory / "out/report.html").read_text()
    assert "Lists and images" in page
    assert (run.directory / "out/plots/image_calo_Jet_pt_signal.pdf").exists()
    run.run_command("report", "out")
    assert (run.directory / "out/report.html").read_text() == page


def test_check_validates_lists_and_saved_config(run):
    assert "Mean objects or pixels" in run.run_command("check", "out/config.yaml").stdout
    run.write_config("typo.yaml", objects={"jets": ["Jet_pt", "Jet_etta"]}, methods=["rnn"])
    assert "objects.jets.features: " in run.run_invalid_command("check", "typo.yaml")


def test_existing_network_is_compared(run):
    run.train("again", methods={"old": {"model": "out/models/attention.hepmva"}}, cut="x > -1")
    np.testing.assert_allclose(run.read_scores(output="again")["old"], run.read_scores()["attention"], rtol=1e-6)


def test_test_vectors_are_synthetic_and_validated(run):
    model = hepmva.load("out/models/attention.hepmva")
    vectors, jets = model.test_vectors, model.test_vectors.structures["jets"]
    np.testing.assert_allclose(
        model.score_features(vectors.features, np.zeros(len(jets), int)), vectors.scores[0, :, 0]
    )
    assert set(np.diff(jets.offsets)) == {0, 1, 2}
    assert not np.isin(jets.values[:, 1], ak.flatten(run.signal["Jet_eta"]).to_numpy()).any()
    with pytest.raises(InputError, match="test vectors do not match"):
        replace(model, test_vectors=replace(vectors, structures={"jets": replace(jets, offsets=jets.offsets * 2)}))


@pytest.mark.parametrize(
    "task",
    [
        {},
        {"target": "w"},
        {
            "classes": ["signal", "background", "other"],
            "more": {"other": {"files": "o.root"}},
            "split": {"folds": 2, "event_id": "event"},
        },
    ],
    ids=["binary", "regression", "classes"],
)
@pytest.mark.slow
def test_training_without_scalar_variables(workspace, task, recwarn):
    pixels = np.random.default_rng(0).normal(size=(2, 600, 4, 5)).astype(np.float32)
    workspace.write_ntuple("s.root", workspace.signal | {"p": pixels[0] + 1})
    workspace.write_ntuple("b.root", workspace.background | {"p": pixels[1]})
    workspace.write_ntuple("o.root", workspace.generate_events(-0.5, first_id=2000) | {"p": pixels[1] - 1})
    results = workspace.train(variables=None, objects={"jets": "Jet_pt"}, images={"raw": "p"}, methods=NETWORKS, **task)
    assert results["variables"] == {}
    assert [entry["name"] for entry in results["methods"]["cnn"]["importance"]] == ["raw"]
    assert hepmva.load("out/models/cnn.hepmva").input_spec.images["raw"].shape == (4, 5)

    workspace.run_command("apply", "out", "s.root", "-o", "applied.root")
    assert any("trained on" in str(warning.message) for warning in recwarn) == ("split" not in task)
    branch = "cnn_signal" if "classes" in task else "cnn"
    np.testing.assert_allclose(workspace.read_tree("applied.root")[branch], workspace.read_scores()[branch], rtol=1e-6)
    workspace.write_ntuple("new.root", workspace.generate_events(0.5, seed=1) | {"p": pixels[0] + 2})
    recwarn.clear()
    workspace.run_command("apply", "out", "new.root", "-o", "new_scores.root")
    assert not any("trained on" in str(warning.message) for warning in recwarn)


@pytest.mark.slow
def test_jets_with_tracks_from_a_friend_file(workspace):
    rng, events = np.random.default_rng(0), workspace.generate_events(0.5, event_count=1500)
    jets, counts = ak.num(events["Jet_pt"]).to_numpy(), rng.integers(0, 9, 1500)
    parent = ak.unflatten(rng.integers(-1, np.repeat(jets, counts)), counts)
    is_b = ak.unflatten(rng.random(jets.sum()) < 0.5, jets)
    displaced = ak.fill_none(is_b[parent.mask[parent >= 0]], False)
    d0 = 3 * displaced + ak.unflatten(rng.normal(size=counts.sum()), counts)
    workspace.write_ntuple("s.root", events | {"Jet_b": is_b})
    workspace.write_ntuple("tracks.root", {"Track_jet": parent, "Track_d0": d0})
    sample = {"files": "s.root", "friends": "tracks.root"}
    results = workspace.train(
        signal=sample | {"cut": "Jet_b"},
        background=sample | {"cut": "!Jet_b"},
        per_object="Jet",
        variables=None,
        objects={"tracks": {"features": "Track_d0", "parent": "Track_jet"}},
        methods={"attention": {"epochs": 5, "layers": 0}},
    )
    assert results["methods"]["attention"]["auc"] > 0.85
    workspace.run_command("apply", "out", "s.root", "--friend", "tracks.root", "-o", "applied.root")
    scores = workspace.read_scores()
    applied = workspace.read_tree("applied.root")["attention"][scores["entry"], scores["object_index"]]
    np.testing.assert_allclose(applied, scores["attention"], rtol=1e-6)


def test_init_suggests_object_list(workspace):
    text = workspace.run_command("init", "s.root", "b.root").stdout.replace("# objects:", "objects:")
    (workspace.directory / "first.yaml").write_text(text.replace("#   Jet:", "  Jet:"))
    assert re.search(r"signal +Jet +1\.\d", workspace.run_command("check", "first.yaml", "--set", "methods=rnn").stdout)
