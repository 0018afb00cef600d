"""Scans over signal hypotheses, and parameterised models."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import uproot
from click.testing import CliRunner
from sklearn.metrics import roc_auc_score

import hepmva
from hepmva.cli.commands import main
from hepmva.utils.errors import HepmvaWarning, InputError

SMALL_BDT = {"type": "bdt", "trees": 20}


def generate_events(mass, count, seed=0):
    """Return a peak at `mass`, or a falling background for None."""
    rng = np.random.default_rng([seed, mass or 0])
    m = rng.normal(mass, 0.03 * mass, count) if mass else 150 + rng.exponential(250, count)
    return pd.DataFrame({"mass": m, "x": rng.normal(0.7 if mass else 0, 1, count), "id": np.arange(count)})


def build_config(masses=(300, 400, 500), count=800, omitted=None, **keys):
    samples = {
        f"h{mass}": {
            "class": "signal",
            "files": generate_events(mass, count),
            "hypothesis": {"mass": mass},
            "scale": 10 / mass,
            "train": mass != omitted,
        }
        for mass in masses
    }
    samples["qcd"] = {"class": "background", "files": generate_events(None, 3 * count), "scale": 0.5}
    methods = {"plain": SMALL_BDT, "scan": SMALL_BDT | {"parameterised": True}}
    return {"samples": samples, "variables": ["mass", "x"], "methods": methods, "report": {"figures": False}} | keys


def read_tree(results, sample):
    return uproot.open(results.folder / "scores.root")[sample].arrays(library="pd")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    config = build_config(omitted=400, working_points=[{"signal_efficiency": 0.5}])
    config["samples"]["h500_vbf"] = config["samples"]["h500"] | {"files": generate_events(500, 400, 1)}
    config["samples"]["data"] = {"files": generate_events(None, 1000, 2)}
    return hepmva.train(config, tmp_path_factory.mktemp("scan"))


@pytest.mark.slow
def test_each_hypothesis_is_evaluated_alone(results):
    assert [entry.samples for entry in results.hypotheses] == [("h300",), ("h400",), ("h500", "h500_vbf")]
    assert [entry.signal.sum_weights for entry in results.hypotheses] == pytest.approx([800 / 30, 20, 24])
    for entry in results.hypotheses:
        events = pd.concat([read_tree(results, name).assign(y=name != "qcd") for name in (*entry.samples, "qcd")])
        for name, branch in (("plain", "plain"), ("scan", f"scan_mass_{entry.hypothesis['mass']:g}")):
            method = entry.methods[name]
            expected = roc_auc_score(events.y, events[branch], sample_weight=events.eval_weight)
            assert method.auc == pytest.approx(expected)
            [point] = method.working_points
            passing = events[events[branch] >= point.cut].groupby("y").eval_weight.sum()
            assert [point.background_yield, point.signal_yield] == pytest.approx(list(passing))
            [saved] = results.working_points([{"signal_efficiency": 0.5}], hypothesis=entry.hypothesis)[name]
            assert saved == point
            workspace = json.loads(
                (results.folder / f"templates/{name}_mass_{entry.hypothesis['mass']:g}.json").read_text()
            )
            assert [sample["name"] for sample in workspace["channels"][0]["samples"]] == [*entry.samples, "qcd"]


def test_headline_is_the_first_trained_hypothesis(results):
    first = results.hypotheses[0]
    assert results.signal == first.signal
    assert results.methods["scan"].working_points == first.methods["scan"].working_points
    assert results.working_points([{"signal_efficiency": 0.5}])["scan"] == list(first.methods["scan"].working_points)
    assert results.samples["h500"].sample_class == "signal"
    assert not [finding for finding in results.findings if finding.topic == "no test events"]
    assert "Signal: h300 (mass=300). Background: qcd." in (results.folder / "report.html").read_text()


def test_cut_command_selects_a_hypothesis(results):
    arguments = ["cut", str(results.folder), "--signal-efficiency", "0.5", "--hypothesis"]
    assert "Signal: h500 + h500_vbf (mass=500)." in CliRunner().invoke(main, [*arguments, "mass=500"]).output
    assert "no sample has the hypothesis mass=350" in CliRunner().invoke(main, [*arguments, "mass=350"]).output


def test_data_is_blinded_for_every_hypothesis(results):
    data = read_tree(results, "data")
    assert len(data) > 500
    for entry in results.hypotheses:
        for name, branch in (("plain", "plain"), ("scan", f"scan_mass_{entry.hypothesis['mass']:g}")):
            assert data[branch].max() < entry.methods[name].working_points[0].cut


def test_predict_requires_a_hypothesis(results):
    model, events = results.model("scan"), generate_events(None, 2400)
    np.testing.assert_array_equal(model.predict(events, {"mass": 400}), read_tree(results, "qcd").scan_mass_400)
    with pytest.raises(InputError, match=r"parameterised.*mass \(300 to 500\)"):
        model.predict(events)
    with pytest.raises(InputError, match="exactly these parameters: mass"):
        model.predict(events, {"width": 1})
    with pytest.raises(InputError, match="not parameterised"):
        results.model("plain").predict(events, {"mass": 400})
    with pytest.warns(HepmvaWarning, match="outside the trained range"):
        model.predict(events, {"mass": 600})


def test_existing_model_needs_a_fixed_hypothesis(results, tmp_path):
    config = build_config([400], 100, methods={"old": {"model": results.folder / "models/scan.hepmva"}})
    config["samples"]["qcd"]["files"] = events = generate_events(None, 300, 4)
    with pytest.raises(InputError, match="fix_hypothesis"):
        hepmva.train(config, tmp_path / "run")
    results.model("scan").fix_hypothesis({"mass": 400}).save(tmp_path / "fixed.hepmva")
    config["methods"] = {"old": {"model": tmp_path / "fixed.hepmva"}}
    scores = read_tree(hepmva.train(config, tmp_path / "run"), "qcd").old
    np.testing.assert_array_equal(scores, results.model("scan").predict(events, {"mass": 400}))


def test_apply_writes_a_branch_for_each_hypothesis(results, tmp_path):
    events = generate_events(None, 100, 3).astype(np.float32)
    events.astype(np.float64).to_csv(tmp_path / "in.csv", index=False)
    arguments = ["apply", str(results.folder), str(tmp_path / "in.csv"), "-o", str(tmp_path / "out.root")]
    assert "Give it a hypothesis" in CliRunner().invoke(main, arguments).output
    assert CliRunner().invoke(main, [*arguments, "--hypothesis", "mass=350,412.5"]).exit_code == 0
    [tree] = uproot.open(tmp_path / "out.root").values()
    assert tree.keys() == ["plain", "scan_mass_350", "scan_mass_412p5", "passes_cut"]
    expected = results.model("scan").predict(events, {"mass": 412.5})
    np.testing.assert_array_equal(tree["scan_mass_412p5"].array(library="np"), expected)


@pytest.mark.slow
@pytest.mark.parametrize("export_format", ["onnx", "cpp"])
def test_exports_take_the_hypothesis_as_an_input(results, tmp_path, export_format):
    pytest.importorskip("onnxruntime")
    exported = hepmva.export(results.model("scan"), export_format, tmp_path / "model")
    assert exported.checked or not shutil.which("c++")
    assert any("hypothesis_mass is the hypothesis" in note for note in exported.notes)


@pytest.mark.slow
def test_training_ignores_cross_sections(tmp_path):
    config, scores = build_config(count=300, methods=["fisher"]), []
    for scale in (1, 1024):
        config["samples"]["h500"]["scale"] = scale
        scores.append(read_tree(hepmva.train(config, tmp_path), "qcd").fisher)
    np.testing.assert_array_equal(*scores)


@pytest.mark.parametrize(
    ("sample", "hypothesis", "message"),
    [
        ("qcd", {"mass": 1}, "only a signal sample"),
        ("h400", None, "every signal sample needs"),
        ("h400", {"width": 1}, "the same parameters"),
        ("h400", {"mass": 300}, "2 or more hypotheses"),
        ("h400", {"mass": float("nan")}, "hypothesis"),
    ],
)
def test_invalid_hypothesis_is_rejected(tmp_path, sample, hypothesis, message):
    config = build_config((300, 400), 50)
    config["samples"][sample]["hypothesis"] = hypothesis
    with pytest.raises(InputError, match=message):
        hepmva.train(config, tmp_path)


@pytest.mark.slow
def test_two_parameters_with_folds_and_signal_region(tmp_path):
    config = build_config(split={"folds": 2, "event_id": "id"}, signal_region="x > 0")
    for name, width in (("h300", 1), ("h400", 1), ("h500", 2)):
        config["samples"][name]["hypothesis"]["width"] = width
    results = hepmva.train(config, tmp_path)
    assert results.hypotheses[2].signal.sum_weights == pytest.approx((generate_events(500, 800).x > 0).sum() / 50)
    scores = results.model("scan").predict(generate_events(None, 2400), {"width": 2, "mass": 500})
    np.testing.assert_array_equal(scores, read_tree(results, "qcd").scan_mass_500_width_2)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["bdt", "mlp"])
def test_omitted_mass_matches_a_dedicated_model(tmp_path, method):
    methods = {"scan": {"type": method, "parameterised": True}}
    scan = hepmva.train(build_config(count=2000, omitted=400, methods=methods), tmp_path / "scan")
    dedicated = hepmva.train(build_config([400], 2000, methods=[method]), tmp_path / "dedicated").methods[method]
    assert scan.hypotheses[1].methods["scan"].auc > dedicated.auc - dedicated.auc_error
