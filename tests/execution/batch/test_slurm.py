"""Tests with a real Slurm."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import pytest

from tests.support.slurm import wait_until

METHODS = ["fisher", "qda", "logistic"]
SPECIAL_CHARACTERS = 'it\'s a "$(touch no)" `x` 5%a \n#SBATCH -p no'


@pytest.fixture(autouse=True)
def _empty_queue(slurm):
    yield
    slurm.cancel_all()


def submit_jobs(workspace, *arguments):
    return workspace.run_command("submit", "slurm", *arguments).stdout


def submit_to_closed_partition(workspace, *arguments):
    return submit_jobs(workspace, "--queue", "closed", "c.yaml", "-o", "out", *arguments)


def read_logs(directory):
    return {path.name: path.read_text() for path in Path(directory).glob("jobs/*/*.log")}


def test_shards_match_local_run_with_special_characters_in_paths(workspace, slurm, monkeypatch):
    monkeypatch.setenv("NTUPLES", str(workspace.directory))
    files = {"signal": {"files": "$NTUPLES/s.root"}, "background": {"files": "$NTUPLES/b.root"}}
    local = workspace.train("local", methods=METHODS, **files)
    (workspace.directory / SPECIAL_CHARACTERS).mkdir()
    monkeypatch.chdir(SPECIAL_CHARACTERS)
    Path("random.py").write_text("raise SystemExit('a file of the user was imported')")
    command = ("--jobs", 2, "train", shutil.copy("../c.yaml", f"{SPECIAL_CHARACTERS}.yaml"), "-o", SPECIAL_CHARACTERS)

    assert "Submitted to Slurm: shards 0-1 of 2 and the gathering job." in submit_jobs(workspace, *command)
    slurm.wait()
    logs_by_name = read_logs(SPECIAL_CHARACTERS)
    assert set(logs_by_name) == {"job-0.log", "job-1.log", "job-gather.log"}
    assert "Everything is done" in submit_jobs(workspace, *command), logs_by_name
    assert "Training" in logs_by_name["job-0.log"] and "Training" not in logs_by_name["job-gather.log"]
    for sample in ("signal", "background"):
        np.testing.assert_equal(
            workspace.read_scores(sample, f"{SPECIAL_CHARACTERS}/{SPECIAL_CHARACTERS}"),
            workspace.read_scores(sample, "local"),
        )
    assert set(local["methods"]) == set(METHODS)
    assert not slurm.jobs() and not list(workspace.directory.rglob("no"))


def test_apply_submits_only_unfinished_files(workspace, slurm):
    workspace.train()
    inputs = ["s.root", "b.root", shutil.copy("s.root", "it's $(a).root")]
    workspace.run_command("apply", "out", *inputs, "-o", "local/")
    workspace.run_command("apply", "out", *inputs, "-o", "scores/", "--shard", "1/3")

    assert "Submitted to Slurm: shards 0,2 of 3.\n" in submit_jobs(workspace, "apply", "out", *inputs, "-o", "scores/")
    slurm.wait()
    assert "Everything is done" in submit_jobs(workspace, "apply", "out", *inputs, "-o", "scores/"), read_logs("scores")
    for name in inputs:
        assert ak.array_equal(workspace.read_tree(f"scores/{name}"), workspace.read_tree(f"local/{name}"))


def test_only_unfinished_and_unqueued_shards_are_resubmitted(workspace, slurm):
    workspace.write_config(methods=METHODS)
    workspace.run_command("train", "c.yaml", "-o", "out", "--shard", "0/3")
    assert "shards 1-2 of 3 and the gathering job" in submit_to_closed_partition(workspace)
    first = sorted(slurm.jobs())
    assert "Nothing was submitted" in submit_to_closed_partition(workspace)
    assert sorted(slurm.jobs()) == first

    [remaining] = [job for job in first if job.endswith("_1")]
    slurm.run("scancel", remaining.replace("_1", "_2"))
    message = submit_to_closed_partition(workspace)
    assert "Already queued or running: shard 1 of 3 and the gathering job." in message
    assert "Submitted to Slurm: shard 2 of 3 and the gathering job." in message
    [added] = [job for job in slurm.jobs() if job.endswith("_2")]
    [gathering] = set(slurm.jobs()) - {remaining, added}
    dependency = slurm.run("squeue", "--noheader", "--format=%E", f"--jobs={gathering}")
    assert re.findall(r"afterany:(\d+)", dependency) == [remaining[:-2], added[:-2]]

    slurm.run(*re.search(r"Cancel: (.*)", message)[1].split())
    assert not slurm.jobs()
    workspace.run_command("train", "c.yaml", "-o", "out", "--shard", "0/1")
    assert "Submitted to Slurm: the gathering job." in submit_to_closed_partition(workspace)


def test_different_command_is_rejected_while_jobs_are_queued(workspace, slurm):
    workspace.write_config(methods=METHODS)
    submit_to_closed_partition(workspace)
    command = ("submit", "slurm", "c.yaml", "-o", "out")
    assert "divide this work into 3" in workspace.run_invalid_command(*command, "--jobs", 2)
    assert "scancel --name=" in workspace.run_invalid_command(*command, "--set", "seed=2")
    workspace.write_config(methods=METHODS, seed=2)
    assert "an earlier 'c.yaml'" in workspace.run_invalid_command(*command)
    slurm.cancel_all()
    assert "shards 0-1 of 2" in submit_to_closed_partition(workspace, "--jobs", 2)


def test_concurrent_commands_submit_once(workspace, slurm):
    command = [sys.executable, "-m", "hepmva", "submit", "slurm", "--queue", "closed", workspace.write_config()]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert sorted(process.communicate()[0].split()[0] for process in processes) == ["Already", "Submitted"]
    assert len(slurm.jobs()) == 2


def test_requests_override_sbatch_variables(workspace, slurm, monkeypatch):
    for name, value in {"SBATCH_PARTITION": "open", "SBATCH_TIMELIMIT": "1", "SBATCH_JOB_NAME": "x"}.items():
        monkeypatch.setenv(name, value)
    workspace.write_config()
    extra = ("--extra", "#SBATCH --comment=mine", "--extra", "--nice=7")
    submit_to_closed_partition(workspace, "--cores", 2, "--memory", "3GB", "--time", "1-02:00:30", *extra)
    assert len(slurm.jobs()) == 2
    for job in slurm.jobs():
        expected = "Partition=closed CPUs/Task=2 MinMemoryNode=3G TimeLimit=1-02:01:00 Comment=mine Nice=7"
        assert set(expected.split()) <= set(slurm.run("scontrol", "show", "job", job).split())
    monkeypatch.setenv("SQUEUE_STATES", "running")
    assert "Nothing was submitted" in submit_to_closed_partition(workspace)
    monkeypatch.delenv("SQUEUE_STATES")


def test_rejected_submission_reports_slurm_message(workspace, slurm):
    message = workspace.run_invalid_command("submit", "slurm", workspace.write_config(), "--queue", "absent")
    assert "invalid partition specified: absent" in message
    workspace.write_config(split={"folds": 20, "event_id": "event"}, methods=METHODS)
    message = workspace.run_invalid_command("submit", "slurm", "c.yaml")
    assert "Invalid job array specification" in message and "request fewer jobs" in message
    assert not slurm.jobs()


@pytest.mark.filterwarnings("ignore:the grid proxy .* is in /tmp")
def test_jobs_get_proxy_and_gathering_follows_failed_shards(workspace, slurm, make_proxy, monkeypatch):
    proxy = make_proxy(name="my 'proxy'")
    monkeypatch.setenv("X509_USER_PROXY", proxy.name)
    submit_jobs(
        workspace, workspace.write_config(), "-o", r"back\slash %j", "--extra", 'echo "$X509_USER_PROXY"; exit 1'
    )
    slurm.wait()
    assert list(read_logs(r"back\slash %j").values()) == [f"{proxy}\n"] * 2


def test_preempted_job_is_requeued(workspace, slurm):
    command = (workspace.write_config(), "-o", "out", "--extra", "echo started; exec sleep 100")
    submit_jobs(workspace, *command)
    assert wait_until(lambda: "started" in read_logs("out").get("job-0.log", ""))
    [job] = slurm.jobs("running")
    slurm.run("scontrol", "requeue", job)
    assert wait_until(lambda: job in slurm.jobs("pending"))
    assert "Nothing was submitted" in submit_jobs(workspace, *command)
