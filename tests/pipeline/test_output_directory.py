import subprocess
import sys

import pytest

import hepmva

# Runs the command line, and exits without cleanup, as after SIGKILL, just before the Nth file rename.
CRASHING_SCRIPT = """
import os, sys
from hepmva.cli import main
remaining = int(sys.argv.pop(1))
def count_renames(event, arguments):
    global remaining
    if event == "os.rename" and ".hepmva" in str(arguments[0]) and "tasks" not in str(arguments[0]):
        remaining -= 1
        if not remaining:
            os._exit(137)
sys.addaudithook(count_renames)
main()
"""


@pytest.mark.slow
def test_rerun_replaces_only_generated_files(workspace):
    workspace.train(methods=["fisher", "likelihood"], report={"figures": True})
    for name in ("notes.txt", "plots/mine.pdf", "models/old.hepmva"):
        (workspace.directory / "out" / name).write_text("mine")
    workspace.train(methods=["fisher"])
    assert sorted(path.name for path in (workspace.directory / "out/models").iterdir()) == [
        "fisher.hepmva",
        "old.hepmva",
    ]
    assert (
        (workspace.directory / "out/plots/mine.pdf").read_text()
        == (workspace.directory / "out/notes.txt").read_text()
        == "mine"
    )


@pytest.mark.slow
def test_different_config_requires_force(workspace):
    workspace.train()
    before = workspace.read_files()
    other = workspace.write_config("other.yaml", variables=["x"])
    message = workspace.run_invalid_command("train", other, "-o", "out")
    assert "another config" in message
    assert "Training" not in message
    assert workspace.read_files() == before
    workspace.run_command("train", other, "-o", "out", "--force")
    assert list(hepmva.load_results("out").variables) == ["x"]


def test_user_files_and_inputs_are_not_replaced(workspace):
    (workspace.directory / "out").mkdir()
    (workspace.directory / "out/report.html").write_text("mine")
    assert "report.html" in workspace.run_invalid_command("train", workspace.write_config(), "-o", "out")
    assert "config" in workspace.run_invalid_command(
        "train", workspace.write_config("config.yaml"), "-o", ".", "--force"
    )
    workspace.write_ntuple("scores.root", workspace.signal)
    assert "input" in workspace.run_invalid_command(
        "train", workspace.write_config(signal={"files": "scores.root"}), "-o", ".", "--force"
    )
    assert "not a writable directory" in workspace.run_invalid_command(
        "train", workspace.write_config(), "-o", "s.root/results"
    )


def test_failed_run_preserves_previous_results(workspace):
    workspace.train()
    before = workspace.read_files()
    config = workspace.write_config(methods={"fisher": {}, "histogram": {"bins": 100}})
    assert "methods.histogram" in workspace.run_invalid_command("train", config, "-o", "out")
    assert workspace.read_files() == before


@pytest.mark.parametrize(("rename_count", "variables"), [(1, ["x", "y"]), (4, ["x"])])
@pytest.mark.slow
def test_results_are_replaced_atomically_despite_kill(workspace, rename_count, variables):
    workspace.train()
    before = workspace.read_files()
    command = [
        sys.executable,
        "-c",
        CRASHING_SCRIPT,
        str(rename_count),
        "train",
        workspace.write_config(variables=["x"]),
        "-o",
        "out",
    ]
    assert subprocess.run(command, capture_output=True).returncode == 137
    results = hepmva.load_results("out")
    assert list(results.variables) == results.model().variables == variables
    assert ("y" in workspace.read_scores()) == ("y" in variables) == (workspace.read_files() == before)
    workspace.train()
