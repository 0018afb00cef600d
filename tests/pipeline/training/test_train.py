import json
import subprocess
import sys

import awkward as ak
import numpy as np
import pandas as pd
import pyhf
import pytest
import uproot
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

import hepmva
from hepmva.methods import DEFAULT_METHODS, LEARNERS

METHODS = DEFAULT_METHODS["binary"]
SCALAR_METHODS = [kind for kind, learner in LEARNERS.items() if learner().needs_variables()]


@pytest.mark.slow
def test_outputs_match_ntuples_and_scikit_learn(workspace):
    results = workspace.train(
        signal={"weight": "w", "scale": 0.25},
        background={"weight": "w", "cut": "y > -1"},
        cut="x > -1",
        variables=["x", "y", "ht := Sum$(Jet_pt)", "Jet_pt[0]"],
        spectators=["event"],
        methods=SCALAR_METHODS,
    )
    signal, background = workspace.read_scores(), workspace.read_scores("background")
    passes = workspace.signal["x"] > -1
    assert signal["entry"].tolist() == np.flatnonzero(passes).tolist()
    np.testing.assert_allclose(signal["weight"], 0.25 * workspace.signal["w"][passes])
    np.testing.assert_allclose(signal["ht"], ak.sum(workspace.signal["Jet_pt"], axis=1)[passes], rtol=1e-6)
    assert signal["event"].dtype == np.uint64
    summary = results["samples"]["signal"]
    assert (summary["entries"], summary["selected"]) == (600, passes.sum())
    assert summary["missing"]["Jet_pt_0"] == (ak.to_numpy(ak.num(workspace.signal["Jet_pt"]))[passes] == 0).sum()
    x, y = workspace.background["x"], workspace.background["y"]
    flow = [stage["entries"] for stage in results["samples"]["background"]["cut_flow"]]
    assert flow == [600, (y > -1).sum(), ((y > -1) & (x > -1)).sum()]
    for sample in (signal, background):
        assert sample["eval_weight"].sum() == pytest.approx(sample["weight"].sum())
        assert not sample["eval_weight"][~sample["is_test"]].any()
    labels = np.repeat([1, 0], [len(signal["entry"]), len(background["entry"])])
    concatenated = {name: np.concatenate([signal[name], background[name]]) for name in signal}
    for name in SCALAR_METHODS:
        expected = roc_auc_score(labels, concatenated[name], sample_weight=concatenated["eval_weight"])
        assert results["methods"][name]["auc"] == pytest.approx(expected, abs=1e-12)
        assert (workspace.directory / f"out/models/{name}.hepmva").is_file()


@pytest.mark.slow
def test_demo_approaches_optimal_auc(workspace):
    result = workspace.run_command("demo", "toy")
    results = json.loads((workspace.directory / "toy/results/results.json").read_text())
    assert list(results["methods"]) == ["likelihood", "knn", "kde", "fisher", "bdt", "mlp"]
    aucs = [method["auc"] for method in results["methods"].values()]
    assert results["limit"]["auc"] - 0.01 < max(aucs) < results["limit"]["auc"] + 0.001
    # A true ratio reweights background into signal, so its mean over signal of 1 / (1 + ratio) is known.
    signal, background = (
        np.exp(workspace.read_tree(f"toy/{name}.root")["true_log_ratio"]) for name in ("signal", "background")
    )
    assert ak.mean(1 / (1 + signal)) == pytest.approx(ak.mean(background / (1 + background)), abs=0.01)
    assert "ranked by" in result.stdout
    assert "Training bdt" in result.stderr
    assert "\x1b" not in result.output
    (workspace.directory / "toy/config.yaml").write_text("# mine now")
    assert "not the demo's config" in workspace.run_invalid_command("demo", "toy")


@pytest.mark.slow
def test_saved_config_runs_from_any_directory(workspace, monkeypatch):
    methods = {"1e3": {"type": "likelihood", "transform": [{"pca": 1}]}}
    first = workspace.train(signal={"weight": 2}, methods=methods, working_points=[{"best": "asimov"}])
    text = (workspace.directory / "out/config.yaml").read_text()
    monkeypatch.chdir("/")
    workspace.run_command("train", workspace.directory / "out/config.yaml")
    again = json.loads((workspace.directory / "out/results.json").read_text())
    assert again["methods"]["1e3"]["working_points"] == first["methods"]["1e3"]["working_points"]
    assert (workspace.directory / "out/config.yaml").read_text() == text
    monkeypatch.chdir(workspace.directory)
    workspace.run_command("train", "c.yaml", "-o", "out")


@pytest.mark.slow
def test_every_format_gives_the_same_scores(workspace):
    flat = {kind: {name: getattr(workspace, kind)[name] for name in "xyw"} for kind in ("signal", "background")}
    workspace.train(signal={"weight": "w"})
    expected = workspace.read_scores()
    for kind, columns in flat.items():
        with uproot.recreate(f"{kind}.root") as file:
            file.mkrntuple("Events", columns)
        pd.DataFrame(columns).to_parquet(f"{kind}.parquet")
        pd.DataFrame(columns).to_csv(f"{kind}.csv", index=False)
    for suffix in ("root", "parquet", "csv"):
        workspace.train(
            signal={"files": f"signal.{suffix}", "weight": "w"}, background={"files": f"background.{suffix}"}
        )
        np.testing.assert_array_equal(workspace.read_scores()["fisher"], expected["fisher"])
        workspace.run_command("apply", "out", f"signal.{suffix}", "-o", "a.root", "--force")
        np.testing.assert_array_equal(workspace.read_tree("a.root")["fisher"], expected["fisher"])
    samples = {
        "signal": {"files": ak.Array(workspace.signal), "weight": "w"},
        "background": pd.DataFrame(flat["background"]),
    }
    results = hepmva.train({"samples": samples, "variables": ["x", "y"], "methods": ["fisher"]}, "memory")
    np.testing.assert_array_equal(workspace.read_scores(output="memory")["fisher"], expected["fisher"])
    np.testing.assert_array_equal(results.model().predict(flat["signal"]), expected["fisher"])
    assert "<table" in results._repr_html_()


def test_both_classes_in_one_file_with_friend_variable(workspace):
    both = {name: np.concatenate([workspace.signal[name], workspace.background[name]]) for name in "xy"}
    workspace.write_ntuple("all.root", {"x": both["x"], "label": np.repeat([1, 0], 600)})
    workspace.write_ntuple("extra.root", {"y": both["y"]})
    sample = {"files": "all.root", "friends": "extra.root"}
    results = workspace.train(signal=sample | {"cut": "label == 1"}, background=sample | {"cut": "label == 0"})
    np.testing.assert_array_equal(workspace.read_scores("background")["y"], workspace.background["y"])
    assert results["methods"]["fisher"]["auc"] == pytest.approx(norm.cdf(0.5), abs=0.06)
    workspace.run_command("apply", "out", "all.root", "--friend", "extra.root", "-o", "a.root")
    np.testing.assert_array_equal(workspace.read_tree("a.root")["fisher"][:600], workspace.read_scores()["fisher"])


def test_sentinels_are_missing_inside_expressions(workspace):
    x = np.where(np.arange(600) % 3 == 0, np.float32(-999.9), workspace.signal["x"])
    x[1] = np.inf
    workspace.write_ntuple("s.root", workspace.signal | {"x": x})
    variables = [{"name": "size", "expr": "abs(x)", "missing": -999.9}, {"expr": "Alt$(Jet_pt[0], -1)", "missing": -1}]
    missing = workspace.train(variables=variables)["samples"]["signal"]["missing"]
    assert missing == {"size": 201, "Alt_Jet_pt_0_1": int(ak.sum(ak.num(workspace.signal["Jet_pt"]) == 0))}


@pytest.mark.slow
def test_blinded_data_is_in_no_output(workspace):
    data = workspace.generate_events(0.5, seed=9, first_id=5000)
    workspace.write_ntuple("d.root", data)
    without = workspace.train("plain")
    results = workspace.train(more={"data": {"files": "d.root", "cut": "x > -9"}}, blind="y > 0.5")
    assert results["methods"]["fisher"]["auc"] == without["methods"]["fisher"]["auc"]
    cut = hepmva.load_results("out").working_points([{"signal_efficiency": 0.5}])["fisher"][0].cut
    allowed = (hepmva.load("out/models/fisher.hepmva").predict(data) < cut) & (data["y"] <= 0.5)
    assert workspace.read_scores("data")["x"].tolist() == data["x"][allowed].tolist()
    summary = results["samples"]["data"]
    assert [stage["entries"] for stage in summary["cut_flow"]] == [summary["entries"]] == [allowed.sum()]
    assert (summary["selected"], summary["train_events"]) == (allowed.sum(), 0)
    assert workspace.train(more={"data": "d.root"}, unblind=True)["samples"]["data"]["selected"] == 600
    assert workspace.train(more={"data": "d.root"}, blind="true")["samples"]["data"]["selected"] == 0


def test_blinding_excludes_entire_events_and_their_count(workspace):
    data = workspace.generate_events(0.5, seed=9, first_id=5000)
    workspace.write_ntuple("d.root", {name: column for name, column in data.items() if name != "w"})
    config = workspace.write_config(
        more={"data": "d.root"}, per_object="Jet", spectators=["w"], blind="Jet_pt > 60", unblind=True
    )
    log = workspace.run_command("train", config, "-o", "out").stderr
    allowed = (ak.max(data["Jet_pt"], axis=1, mask_identity=False) <= 60) & (ak.num(data["Jet_pt"]) > 0)
    assert (
        workspace.read_scores("data")["x"].tolist() == np.repeat(data["x"], allowed * ak.num(data["Jet_pt"])).tolist()
    )
    assert np.isnan(workspace.read_scores("data")["w"]).all()
    test_count = sum(workspace.read_scores(name)["is_test"].sum() for name in ("signal", "background"))
    assert f"{test_count:,} to test" in log


def test_lossy_integer_conversion_between_files_is_rejected(workspace):
    workspace.write_ntuple("s.root", workspace.signal | {"big": np.arange(600) + 2**60})
    workspace.write_ntuple("b.root", workspace.background | {"big": np.zeros(600)})
    assert "without rounding" in workspace.run_invalid_command("train", workspace.write_config(spectators=["big"]))


def test_untestable_sculpting_has_no_verdict(workspace):
    points = [{"background_efficiency": 0.02}, {"background_efficiency": 0.3}]
    sculpting = workspace.train(spectators=["same := x"], working_points=points)["methods"]["fisher"]["sculpting"]
    assert [entry["sculpted"] for entry in sculpting] == [None, True]
    assert sculpting[0]["p_value"] is None


def test_cut_command_matches_training_working_points(workspace):
    points = [{"signal_efficiency": 0.7}, {"rejection_factor": 4}, {"best": "asimov"}]
    expected = workspace.train(signal={"weight": "w"}, working_points=points)["methods"]["fisher"]["working_points"]
    for ntuple in ("s.root", "b.root"):
        (workspace.directory / ntuple).unlink()
    arguments = ("--signal-efficiency", "70%", "--rejection-factor", "4", "--best", "asimov")
    assert json.loads(workspace.run_command("cut", "out", *arguments, "--json").stdout) == {"fisher": expected}
    assert "too few background events" in workspace.run_command("cut", "out", "--background-rejection", "0.9999").stdout
    assert "Did you mean 'fisher'" in workspace.run_invalid_command(
        "cut", "out", "--best", "asimov", "--method", "fischer"
    )
    assert "less than or equal to 1" in workspace.run_invalid_command("cut", "out", "--signal-efficiency", "80")


@pytest.mark.slow
def test_report_command_draws_the_figures_that_training_omitted(workspace):
    workspace.train(report={"figures": False})
    output_directory = workspace.directory / "out"
    page, tables = (output_directory / "report.html").read_text(), workspace.read_files("out/tables")
    assert 'data-view="rejection"><svg' in page
    assert 'class="gallery' not in page
    assert not (output_directory / "plots").exists()
    workspace.run_command("report", "out")
    assert 'class="gallery' in (output_directory / "report.html").read_text()
    assert (output_directory / "plots/roc.pdf").is_file()
    assert tables
    assert workspace.read_files("out/tables") == tables


@pytest.mark.slow
def test_report_rebuilds_and_compares(workspace):
    workspace.train("a", report={"figures": True})
    workspace.train("b", variables=["x"])
    workspace.train("c", seed=2)
    page = (workspace.directory / "a/report.html").read_bytes()
    (workspace.directory / "a/report.html").unlink()
    workspace.run_command("report", "a")
    assert (workspace.directory / "a/report.html").read_bytes() == page
    assert (workspace.directory / "a/scores.root").is_file()
    assert "differ" not in workspace.run_command("report", "a", "b").stdout.replace("difference", "")
    assert "differ" in workspace.run_command("report", "a", "c", "-o", "ac.html").stdout.replace("difference", "")
    assert "force" in workspace.run_invalid_command("report", "a", "c", "-o", "ac.html")


def test_templates_contain_test_events_and_pyhf_fits_them(workspace):
    workspace.train(signal={"weight": "w", "scale": 0.1}, background={"weight": "w"})
    scores = workspace.read_scores("background")
    with uproot.open("out/templates/fisher.root") as file:
        template = file["background"]
        expected = np.histogram(scores["fisher"], template.axis().edges(), weights=scores["eval_weight"])[0]
        np.testing.assert_allclose(template.values(), expected)
        squares = np.histogram(scores["fisher"], template.axis().edges(), weights=scores["eval_weight"] ** 2)[0]
        np.testing.assert_allclose(template.variances(), squares)
    pyhf_workspace = pyhf.Workspace(json.loads((workspace.directory / "out/templates/fisher.json").read_text()))
    model = pyhf_workspace.model()
    assert pyhf.infer.mle.fit(pyhf_workspace.data(model), model)[model.config.poi_index] == pytest.approx(1, abs=0.02)


@pytest.mark.slow
def test_scores_are_independent_of_thread_count(workspace):
    config = workspace.write_config(methods=list(METHODS))
    for threads in (1, 3):
        workspace.run_command("train", config, "-o", threads, "--threads", threads)
    for name in METHODS:
        np.testing.assert_array_equal(workspace.read_scores(output="1")[name], workspace.read_scores(output="3")[name])


def test_cli_import_excludes_heavy_libraries():
    code = "import sys, hepmva.cli; print({'numpy', 'numba', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_public_names():
    assert hepmva.__all__ == [
        "HepmvaWarning",
        "InputError",
        "apply",
        "check",
        "export",
        "load",
        "load_results",
        "train",
        "tune",
    ]
    assert all(callable(getattr(hepmva, name)) for name in hepmva.__all__)
