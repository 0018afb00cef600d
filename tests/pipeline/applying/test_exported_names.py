"""Non-ASCII names, working-point labels and variable ranges, from training to each export."""

import json
import xml.etree.ElementTree as ET
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import hepmva
from hepmva.utils.names import make_identifier


def remove_from_model_file(path, key, parent=None):
    """Rewrite a model file as a release without `key` wrote it."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    index = json.loads(members["model.json"])
    del (index[parent] if parent else index)[key]
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"model.json": json.dumps(index)}).items():
            archive.writestr(name, content)


def export_variables(workspace, model_path):
    workspace.run_command("export", model_path, "--to", "tmva", "-o", "m.xml", "--force")
    return [node.attrib for node in ET.parse("m.xml").iter("Variable")]


def test_non_ascii_names_stay_distinct():
    names = ["m_ττ", "m_μμ", "m_", "π⁺", "π⁻", "π⁰", "π", "Π", "x²", "x₂", "é", "è", "質量", "運動量"]
    names += ["質" * 40 + "量", "質" * 41]
    converted = [make_identifier(name) for name in names]
    assert len(set(converted)) == len(names)
    assert all(name.isascii() and name.isidentifier() and make_identifier(name) == name for name in converted)


@pytest.mark.slow
def test_greek_names_reach_branches_files_and_exports(workspace):
    methods = {"m_τ": {"type": "fisher"}, "m_μ": {"type": "logistic"}}
    workspace.train(variables=["m_ττ := x", "m_μμ := y"], methods=methods)
    scores = workspace.read_scores()
    np.testing.assert_array_equal(scores["m_tautau"], workspace.signal["x"])
    np.testing.assert_array_equal(scores["m_mumu"], workspace.signal["y"])
    workspace.run_command("apply", "out", "s.root", "-o", "applied.root")
    for branch in ("m_tau", "m_mu"):
        np.testing.assert_allclose(workspace.read_tree("applied.root")[branch], scores[branch])
    assert set(hepmva.load_results("out").events().scores) == set(methods)
    names = {item["Label"]: item["Internal"] for item in export_variables(workspace, "out/models/m_tau.hepmva")}
    assert names == {"m_ττ": "m_tautau", "m_μμ": "m_mumu"}
    workspace.run_command("export", "out/models/m_tau.hepmva", "--to", "cpp", "-o", "ττ.h")
    header = Path("ττ.h").read_text()
    assert "namespace hepmva_tautau" in header
    assert "float x0_m_tautau, float x1_m_mumu" in header


def test_results_and_models_of_naming_version_1_keep_their_names(workspace):
    workspace.train(methods={"old_": {"type": "fisher"}})
    expected = hepmva.load_results("out").working_points([{"signal_efficiency": 0.5}])["old_"]
    results_path, model_path = Path("out/results.json"), Path("out/models/old_.hepmva")
    record = json.loads(results_path.read_text().replace('"old_"', '"old_τ"'))
    del record["run"]["naming_version"]
    results_path.write_text(json.dumps(record))
    replace(hepmva.load(model_path), name="old_τ").save(model_path)
    remove_from_model_file(model_path, "naming_version")

    results = hepmva.load_results("out")
    assert results.working_points([{"signal_efficiency": 0.5}]) == {"old_τ": expected}
    results.model().save("copy.hepmva")
    for model in ("out", "copy.hepmva"):
        workspace.run_command("apply", model, "s.root", "-o", "applied.root", "--force")
        assert "old_" in workspace.read_tree("applied.root").fields


@pytest.mark.slow
def test_exports_label_each_working_point_in_full(workspace):
    requests = {
        "best Asimov significance": {"best": "asimov"},
        "best Asimov significance (10% syst.)": {"best": "asimov", "background_systematic": 0.1},
        "best Asimov significance with at least 50 background events": {"best": "asimov", "min_background_events": 50},
        "best Punzi figure": {"best": "punzi"},
        "best Punzi figure at 5 sigma": {"best": "punzi", "sigma": 5},
    }
    points = workspace.train(working_points=list(requests.values()))["methods"]["fisher"]["working_points"]
    output = workspace.run_command("export", "out/models/fisher.hepmva", "--to", "cpp", "-o", "m.h").stdout
    for label, point in zip(requests, points, strict=True):
        assert f"Working point {label}: score >= {point['cut']!r}\n" in output


@pytest.mark.parametrize("method", ["fisher", "bdt"])
def test_tmva_ranges_cover_the_training_events_and_reveal_none(workspace, method):
    workspace.train(methods=[method])
    samples, path = ([workspace.read_scores(name) for name in ("signal", "background")], f"out/models/{method}.hepmva")
    for variable in export_variables(workspace, path):
        values = np.concatenate([item[variable["Label"]][item["is_train"]] for item in samples])
        low, high = float(variable["Min"]), float(variable["Max"])
        assert values.min() - 0.1 < low < values.min() < values.max() < high < values.max() + 0.1
        assert (low, high) == (round(low, 1), round(high, 1))
    remove_from_model_file(path, "ranges", "probes")
    for variable in export_variables(workspace, path):
        assert -5 < float(variable["Min"]) < -0.5 < 0.5 < float(variable["Max"]) < 5
