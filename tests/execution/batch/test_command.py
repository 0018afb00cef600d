"""Scheduler-independent behaviour of `hepmva submit`. The tests run the job scripts directly."""

import os
import subprocess
import sys

import pytest

from hepmva.cli.commands import get_shard_status


def submit_dry_run(workspace, *arguments):
    return workspace.run_command("submit", "slurm", "--dry-run", *arguments).stdout


def run_job(output_directory, part):
    script = output_directory / "jobs/dry-run/job.sh"
    return subprocess.run([script, part], cwd="/", capture_output=True, text=True)


@pytest.mark.parametrize(
    "words",
    [
        "--cores 2 --jobs 2 train c.yaml -o out",
        "train c.yaml --cores=2 -o out --jobs 2",
        "c.yaml --threads 2 -oout --jobs 2",
    ],
)
def test_option_order_is_free_and_train_is_default(workspace, words):
    workspace.write_config(methods=["fisher", "qda", "logistic"])
    assert "Would submit to Slurm: shards 0-1 of 2 and the gathering job." in submit_dry_run(workspace, *words.split())
    assert "--cpus-per-task=2" in (workspace.directory / "out/jobs/dry-run/shards.sbatch").read_text()


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("tune c.yaml", "only train and apply"),
        ("train c.yaml --shard 0/2", "--shard: submit divides"),
        ("train c.yaml --cluster local", "--cluster: submit divides"),
        ("train c.yaml --memroy 4GB", "--memroy"),
        ("train c.yaml --memory 4", "memory: expected a size with its unit"),
        ("train d.yaml", "d.yaml"),
        ("train", "CONFIG"),
        ("train c.yaml --extra=--job-name=mine", "hepmva sets"),
        ("train c.yaml --extra account=atlas", "start an option with --"),
        ("train c.yaml -o c.yaml", "not a writable directory"),
    ],
)
def test_invalid_arguments_are_reported(workspace, words, expected):
    workspace.write_config()
    assert expected in workspace.run_invalid_command("submit", "slurm", "--dry-run", *words.split())


@pytest.mark.parametrize(("system", "program"), [("slurm", "sbatch"), ("HTCondor", "condor_submit_dag")])
def test_missing_scheduler_is_reported_before_writing(workspace, monkeypatch, system, program):
    monkeypatch.setenv("PATH", str(workspace.directory))
    assert f"there is no {program} on the PATH" in workspace.run_invalid_command(
        "submit", system, workspace.write_config(), "-o", "out"
    )
    assert not (workspace.directory / "out").exists()


def test_job_count_is_limited_to_fit_count(workspace):
    with pytest.warns(UserWarning, match="no more than 1"):
        assert "shard 0 of 1 " in submit_dry_run(workspace, workspace.write_config(), "--jobs", 9)


def test_job_fails_if_config_changed(workspace):
    submit_dry_run(workspace, workspace.write_config(), "-o", "out")
    workspace.write_config(variables=["x"])
    job = run_job(workspace.directory / "out", "gather")
    assert (job.returncode, job.stdout) == (2, "c.yaml has changed since this job was submitted. Submit again.\n")


def test_arguments_are_passed_verbatim(workspace, monkeypatch):
    echo = workspace.directory / "py 'thon"
    echo.write_text('#!/bin/sh\nprintf \'%s\\0\' "$PWD" "$@"\n')
    echo.chmod(0o755)
    workspace.train()
    monkeypatch.setattr(sys, "executable", str(echo))
    names = [f'{number} it\'s "$(touch no)" `touch no` %a \\n {{}}\n;é.root' for number in range(300)]
    for name in names:
        os.link("s.root", name)
    arguments = ["out", *names, "-o", "scores/", "--cut", "-sinh(x)>0"]
    submit_dry_run(workspace, "apply", *arguments)
    directory, *words = run_job(workspace.directory / "scores", "7").stdout.split("\0")[:-1]
    assert directory == str(workspace.directory)
    assert words == [
        *[
            "-P",
            "-m",
            "hepmva",
            "apply",
            "--shard",
            f"7/100{get_shard_status(['apply', *arguments]).tasks_digest}",
            "--cluster",
            "none",
            "--threads",
            "1",
        ],
        *arguments,
    ]

    submit_dry_run(workspace, "c.yaml", "--fresh", "-o", "out")
    assert "--fresh" in run_job(workspace.directory / "out", "0").stdout
    assert not {"--fresh", "--shard"} & set(run_job(workspace.directory / "out", "gather").stdout.split("\0"))


def test_submit_import_excludes_heavy_libraries():
    code = "import sys, hepmva.cli.submit; print({'numpy', 'pydantic', 'filelock'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_short_help(workspace):
    assert "--dry-run" in workspace.run_command("submit", "slurm", "-h").stdout
