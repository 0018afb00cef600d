"""From config to expected significance and limit, against numpy histograms and pyhf."""

import json
import subprocess
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import pandas as pd
import pyhf
import pytest
import uproot

import hepmva
from hepmva.evaluation.sensitivity.fit import compute_sensitivity
from hepmva.evaluation.sensitivity.ranking import rank_by_sensitivity
from hepmva.report.page import get_plots
from hepmva.report.pages.sensitivity import build_sensitivity_section

REPOSITORY = Path(__file__).parents[3]
CROSS_SECTIONS = {"ggh": 3.051, "vbf": 0.421, "zz": 12.02}


def compute_mass(leptons, scale, indices):
    pt, eta, phi, mass = (leptons[name][:, indices] for name in ("pt", "eta", "phi", "mass"))
    momentum = scale * pt * np.array([np.cos(phi), np.sin(phi), np.sinh(eta)])
    energy = np.sqrt((momentum**2).sum(axis=0) + mass**2)
    return np.sqrt(energy.sum(axis=1) ** 2 - (momentum.sum(axis=2) ** 2).sum(axis=0))


def fill_example_histograms(sample, model, score_edges, mass_edges):
    """Return the nominal, up and down yields, and the nominal variances, from the ntuple alone."""
    with uproot.open(REPOSITORY / "samples" / f"{sample}.root") as file:
        events, sum_weights = file["Events"].arrays(), file["Runs"]["genEventSumw"].array(library="np").sum()
    leptons = {name: np.array(events[f"Lepton_{name}"], float) for name in ("pt", "eta", "phi", "mass")}
    weight = np.array(events.genWeight, float) * np.array(events.puWeight) * 139 * CROSS_SECTIONS[sample] / sum_weights
    histograms = []
    for scale, power in ((1, 1), (1.003, 1), (0.997, 1), (1, 2)):
        m4l, z1, z2 = (compute_mass(leptons, scale, indices) for indices in ([0, 1, 2, 3], [0, 1], [2, 3]))
        is_selected = (scale * leptons["pt"].max(axis=1) > 20) & (z1 > 40) & (z2 > 12) & (m4l > 110) & (m4l < 140)
        scores = model.predict(ak.with_field(events, ak.values_astype(events.Lepton_pt, float) * scale, "Lepton_pt"))
        edges = score_edges, mass_edges
        histograms.append(np.histogram2d(scores, m4l, edges, weights=is_selected * weight**power)[0])
    return histograms


def build_example_sample(name, channel, nominal, up, down, variances):
    is_signal = name != "zz"
    modifiers = [
        (f"stat_{channel}_{is_signal}", "staterror", np.sqrt(variances).tolist()),
        ("luminosity", "normsys", {"hi": 1.017, "lo": 0.983}),
        ("lepton_scale", "histosys", {"hi_data": up.tolist(), "lo_data": down.tolist()}),
        ("mu", "normfactor", None) if is_signal else ("zz_theory", "normsys", {"hi": 1.1, "lo": 0.9}),
    ]
    entries = [{"name": key, "type": kind, "data": data} for key, kind, data in modifiers]
    return {"name": name, "data": nominal.tolist(), "modifiers": entries}


def compute_significance(model, data):
    bounds = model.config.suggested_bounds()
    bounds[model.config.par_slice("zz_theory")] = [(-20, 20)]
    settings = model.config.suggested_init(), bounds, model.config.suggested_fixed()
    return np.sqrt(pyhf.infer.test_statistics.q0(0, data, model, *settings))


@pytest.mark.slow
def test_independent_script_reproduces_the_example(tmp_path):
    overrides = ["methods=[fisher]", "split={folds: 2, event_id: event}", "report={figures: false}"]
    results = hepmva.train(REPOSITORY / "configs/hzz4l.yaml", tmp_path, overrides=overrides)
    method = results.methods["fisher"]
    channels = method.score_bins.get_channels()
    score_edges = [-np.inf, *(channel.score_range[0] for channel in channels[1:]), np.inf]
    classifier = hepmva.load(tmp_path / "models" / "fisher.hepmva")
    histograms = {
        name: np.array(fill_example_histograms(name, classifier, score_edges, channels[0].edges))
        for name in CROSS_SECTIONS
    }
    specs = [
        {
            "name": channel.name,
            "samples": [build_example_sample(name, index, *item[:, index]) for name, item in histograms.items()],
        }
        for index, channel in enumerate(channels)
    ]
    model = pyhf.Model({"channels": specs}, poi_name="mu")
    workspace = pyhf.Workspace(json.loads((tmp_path / "templates" / "fisher.json").read_text()))
    written = workspace.model()
    for source in ("luminosity", "zz_theory", "lepton_scale"):
        for pull in (-1, 0, 1):
            yields = []
            for item in (model, written):
                parameters = item.config.suggested_init()
                parameters[item.config.par_slice(source).start] = pull
                yields.append(item.main_model.expected_data(parameters, return_by_sample=True))
            # An event exactly on a score edge can change its channel by rounding.
            assert yields[1] == pytest.approx(yields[0], abs=0.06)
    assert len(channels) == 3
    significance = compute_significance(model, model.expected_data(model.config.suggested_init()))
    assert method.sensitivity.significance == pytest.approx(significance, rel=2e-3)
    assert method.sensitivity.significance == pytest.approx(
        compute_significance(written, workspace.data(written)), 1e-4
    )


def make_frame(seed, x_mean, y_mean, row_count=4000):
    random = np.random.default_rng(seed)
    return pd.DataFrame({"x": random.normal(x_mean, 1, row_count), "y": random.normal(y_mean, 1, row_count)})


def make_config(**keys):
    samples = {
        "signal": {"class": "signal", "files": make_frame(0, 1.2, 1), "scale": 0.05},
        "zz": {"class": "background", "files": make_frame(1, 0, 0), "scale": 1},
    }
    methods = {"by_x": {"score": "x"}, "by_y": {"score": "y"}}
    return {"samples": samples, "variables": ["x", "y"], "methods": methods, "report": {"figures": False}} | keys


def test_methods_are_ranked_by_significance_with_systematics(tmp_path):
    shift = {"vary": {"up": {"x": "x + 0.3"}, "down": {"x": "x - 0.3"}}}
    results = hepmva.train(make_config(systematics={"x_scale": shift}), tmp_path, threads=1)
    by_x, by_y = results.methods["by_x"], results.methods["by_y"]
    assert by_x.auc > by_y.auc
    assert results.ranking == ("by_y", "by_x")
    assert by_x.ranking_value.value == by_x.sensitivity.significance
    assert by_x.ranking_difference.value == pytest.approx(by_x.sensitivity.significance - by_y.sensitivity.significance)
    assert by_x.auc_difference.value == pytest.approx(by_x.auc - by_y.auc)
    assert by_y.auc_difference is by_y.ranking_difference is None
    assert "<h2>Expected significance" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_identical_methods_have_no_paired_error(tmp_path):
    methods = {"first": {"score": "x + y"}, "second": {"score": "2 * (x + y)"}}
    # Enough bins and sources for a worker process to be used.
    systematics = {f"theory_{index}": {"norm": "2%"} for index in range(15)}
    config = make_config(methods=methods, systematics=systematics, templates={"bins": 20})
    results = hepmva.train(config, tmp_path, threads=2)
    second = results.methods[results.ranking[1]]
    assert second.ranking_difference.error < 1e-3 * second.ranking_value.error


@pytest.mark.slow
def test_each_hypothesis_gets_a_limit(tmp_path):
    config = make_config(methods={"by_x": {"score": "x"}}, templates={"binning": "optimal", "bins": 3})
    signal = config["samples"].pop("signal")
    for mass in (1, 2):
        config["samples"][f"h{mass}"] = signal | {"files": make_frame(mass + 1, mass, 0), "hypothesis": {"mass": mass}}
    results = hepmva.train(config, tmp_path, threads=1)
    light, heavy = (entry.methods["by_x"].sensitivity for entry in results.record.hypotheses)
    assert heavy.upper_limit < light.upper_limit == results.methods["by_x"].sensitivity.upper_limit
    assert results.ranked_by == "AUC"
    blocks = build_sensitivity_section(results.record).blocks
    plot = next(plot for block in blocks for plot in get_plots(block) if plot.name == "limit_mass")
    assert plot.draw().axes[0].lines[0].get_ydata().tolist() == [light.upper_limit, heavy.upper_limit]


@pytest.mark.slow
def test_default_run_does_not_import_pyhf(tmp_path):
    for seed, name in enumerate(("background", "signal")):
        make_frame(seed, seed, seed, 500).to_csv(tmp_path / f"{name}.csv", index=False)
    samples = {name: {"files": f"{name}.csv"} for name in ("signal", "background")}
    config = make_config(samples=samples)
    script = f"import hepmva, sys; print(hepmva.train({config}).methods['by_x'].sensitivity, 'pyhf' in sys.modules)"
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert process.stdout.split() == ["None", "False"]


@pytest.mark.slow
def test_multiclass_differences_refer_to_the_most_sensitive_method(tmp_path):
    means = {"higgs": (1, 1), "zz": (0, 0), "top": (-2, 1)}
    samples = {
        name: {"class": name, "files": make_frame(seed, *mean, 1500), "scale": 0.05 if name == "higgs" else 1}
        for seed, (name, mean) in enumerate(means.items())
    }
    config = make_config(
        samples=samples,
        classes=list(means),
        methods={"fisher": None, "logistic": None},
        templates={"signal": "higgs", "bins": 3},
        systematics={"x_scale": {"vary": {"up": {"x": "x + 0.1"}}}},
    )
    record = hepmva.train(config, tmp_path, threads=1).record
    best, other = (record.methods[name] for name in record.ranking)
    assert best.sensitivity.significance > other.sensitivity.significance
    assert best.sensitivity.significance_stat_only == pytest.approx(best.score_bins.significance.value)

    # Starting from the opposite order, the ranking must replace every difference.
    events = hepmva.load_results(tmp_path).events(["fisher", "logistic"])
    fits = {name: compute_sensitivity(method.score_bins) for name, method in record.methods.items()}
    record = record.model_copy(update={"ranking": record.ranking[::-1]})
    methods = rank_by_sensitivity(record, events, fits).methods
    for name in means:
        expected = other.classes[name].auc - best.classes[name].auc
        assert methods[record.ranking[0]].classes[name].auc_difference.value == pytest.approx(expected, abs=1e-6)
        assert methods[record.ranking[1]].classes[name].auc_difference is None
