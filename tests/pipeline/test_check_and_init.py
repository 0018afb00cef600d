import json

import numpy as np
import pytest
import yaml


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"varaibles": ["x"]}, ["varaibles", "Did you mean 'variables'"]),
        ({"signal": {"files": "ss.root"}}, ["ss.root", "s.root'?"]),
        ({"signal": {"tree": "Event"}}, ["samples.signal.tree", "Did you mean 'Events'"]),
        ({"variables": ["x", "Jet_Pt[0]"]}, ["Jet_Pt", "Did you mean 'Jet_pt'", "^"]),
        ({"variables": ["Jet_pt"]}, ["Jet_pt[0]", "Sum$(Jet_pt)"]),
        ({"cut": "x > 100"}, ["selection is empty", "x > 100", "'signal'"]),
        ({"per_object": "Jets"}, ["Did you mean 'Jet'"]),
        ({"methods": ["bdtt"]}, ["Did you mean 'bdt'"]),
        ({"methods": {"bdt": {"tres": 3}}}, ["methods.bdt.tres", "Did you mean 'trees'"]),
        ({"define": {"unused": "x +"}}, ["define.unused"]),
    ],
)
@pytest.mark.parametrize("command", ["train", "check"])
def test_invalid_config_is_reported_before_training(workspace, command, keys, expected):
    message = workspace.run_invalid_command(command, workspace.write_config(**keys))
    assert all(part in message for part in ["c.yaml, line", *expected]), message
    assert "Training" not in message
    assert not (workspace.directory / "results").exists()


def test_check_reports_every_problem_with_its_line(workspace):
    lines = [
        "samples:",
        "  signal: {files: s.root, wieght: w}",
        "  background: {files: b.root, cut: 'x >'}",
        "  other: {class: background, files: gone.root}",
        "variables:",
        "  - {name: a, expr: x, lable: A}",
        "  - {label: nothing}",
        "  - z",
        "  - Jet_pt",
        "seed: 1",
        "seed: 2",
        "methods: {knn: {k: -1}}",
    ]
    (workspace.directory / "c.yaml").write_text("\n".join(lines))
    message = workspace.run_invalid_command("check", "c.yaml")
    assert [line for line in range(1, 13) if f"line {line}:" in message] == [2, 3, 4, 6, 7, 8, 9, 11, 12]
    assert "9 problems" in message


def test_check_accepts_valid_config(workspace):
    assert "No problem found" in workspace.run_command("check", workspace.write_config()).stdout


def test_truncated_file_is_reported(workspace):
    content = (workspace.directory / "b.root").read_bytes()
    (workspace.directory / "b2.root").write_bytes(content[: len(content) // 2])
    assert "b2.root" in workspace.run_invalid_command("train", workspace.write_config(background={"files": "b*.root"}))


@pytest.mark.slow
def test_init_writes_runnable_config(workspace):
    for name, events, label in (("s.root", workspace.signal, 1), ("b.root", workspace.background, 0)):
        extra = {
            "weight": events.pop("w"),
            "flag": np.full(600, label),
            "five": np.full(600, 5.0),
            "run": np.arange(600) // 100,
            "b-tag": np.where(events["x"] > 0, events["y"], -999),
            "fold": events["x"] * events["y"],
        }
        workspace.write_ntuple(name, events | extra)
    text = workspace.run_command("init", "s.root", "b.root").stdout
    reasons = {
        "weight": "a weight",
        "flag": "label",
        "five": "constant",
        "event": "event number",
        "run": "event number",
    }
    for name, reason in reasons.items():
        assert any(line.startswith(f"  # - {name} ") and reason in line for line in text.splitlines())
    config = yaml.safe_load(text)
    assert {"expr": "b-tag", "missing": -999} in config["variables"]
    assert (config["samples"]["signal"]["weight"], config["split"]["event_id"]) == ("weight", "event")
    (workspace.directory / "elsewhere").mkdir()
    (workspace.directory / "elsewhere/c.yaml").write_text(text)
    workspace.run_command("train", "elsewhere/c.yaml")
    assert "Jet_pt_0" in json.loads((workspace.directory / "results/c/results.json").read_text())["variables"]
