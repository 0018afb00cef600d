"""Tests with HTCondor's real client programs, without a pool."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

METHODS = ["fisher", "qda"]
_NO_POOL = "COLLECTOR_HOST =\nNETWORK_INTERFACE = 127.0.0.1\nNO_DNS = true\nDEFAULT_DOMAIN_NAME = test\n"


@pytest.fixture(autouse=True)
def queue(tmp_path_factory, monkeypatch):
    """A file of job ads that condor_q reads. condor_submit_dag only writes its files."""
    environment = os.environ.get("HEPMVA_TEST_CONDOR")
    checker_path = shutil.which("condor_dag_checker", path=environment and f"{environment}/bin")
    if not checker_path:
        pytest.skip("set HEPMVA_TEST_CONDOR to a conda environment that holds htcondor-utils")
    bin_directory, directory = Path(checker_path).parent, tmp_path_factory.mktemp("condor")
    (directory / "config").write_text(_NO_POOL)
    (directory / "queue").touch()
    for name, *options in (("condor_submit_dag", "-no_submit"), ("condor_q", "-jobads", f"{directory}/queue")):
        (directory / name).write_text(f'#!/bin/sh\nexec {shlex.join([str(bin_directory / name), *options])} "$@"\n')
        (directory / name).chmod(0o755)
    monkeypatch.setenv("CONDOR_CONFIG", str(directory / "config"))
    monkeypatch.setenv("PATH", os.pathsep.join((str(directory), os.environ["PATH"], str(bin_directory))))
    return directory / "queue"


def submit_jobs(workspace, *arguments):
    return workspace.run_command("submit", "htcondor", *arguments).stdout


def read_job_ad(directory, *arguments):
    text = subprocess.check_output(["condor_submit", "-dry-run", "-", *arguments], cwd=directory, text=True)
    return dict(re.findall(r"^(\w+)=(.*)", text, re.MULTILINE))


@pytest.mark.filterwarnings("ignore:the grid proxy .* is in /tmp")
def test_requests_and_special_characters_reach_job_ad(workspace, make_proxy):
    name = 'it\'s a "b" $c 5% \\d, #e'
    proxy = make_proxy(name=f"proxy {name}")
    requests = ("--cores", 4, "--memory", "3 GiB", "--time", "90m", "--queue", "longlunch")
    submit_jobs(workspace, *requests, "--extra", '+AccountingGroup = "group_u"', workspace.write_config(), "-o", name)
    directory = workspace.directory / name / "jobs/1"

    def quote_path(path):
        return '"{}"'.format(str(path).replace('"', '\\"'))

    expected = {
        "Cmd": quote_path(directory / "job.sh"),
        "Args": '"0"',
        "Out": '"job-0.log"',
        "RequestCpus": "4",
        "RequestMemory": "3072",
        "MaxRuntime": "5400",
        "AllowedExecuteDuration": "5400",
        "JobFlavour": '"longlunch"',
        "AccountingGroup": '"group_u"',
        "x509userproxy": quote_path(proxy),
        "Environment": '""',
    }
    ad = read_job_ad(directory, "part=0", "job.sub")
    assert {key: ad.get(key) for key in expected} == expected


def test_dag_gathers_after_all_shards(workspace):
    message = submit_jobs(workspace, workspace.write_config(methods=METHODS), "-o", "out")
    assert "Submitted to HTCondor: shards 0-1 of 2 and the gathering job." in message
    checked = subprocess.check_output(["condor_dag_checker", "-stat", "jobs.dag"], cwd="out/jobs/1", text=True)
    assert "WidthByDepth = { 2,1 }" in checked and "NumArcs = 2" in checked
    assert Path("out/jobs/1/jobs.dag").read_text().count("SCRIPT POST") == 2
    assert read_job_ad("out/jobs/1", "jobs.dag.condor.sub")["JobBatchName"] in message


@pytest.mark.slow
def test_job_runs_with_empty_environment(workspace, monkeypatch):
    monkeypatch.setenv("NTUPLES", str(workspace.directory))
    monkeypatch.setenv("XRD_REQUESTTIMEOUT", "77")
    monkeypatch.setenv("UNRELATED", "secret")
    command = (workspace.write_config(methods=METHODS, signal={"files": "${NTUPLES}/s.root"}), "-o", "out")
    submit_jobs(workspace, *command)
    script = workspace.directory / "out/jobs/1/job.sh"
    assert "XRD_REQUESTTIMEOUT=77" in script.read_text() and "secret" not in script.read_text()
    assert script.stat().st_mode & 0o077 == 0
    subprocess.run([script, "1"], env={}, cwd="/", check=True)
    assert "shard 0 of 2 and the gathering job" in submit_jobs(workspace, *command)
    assert re.findall(r'part="(\w+)"', Path("out/jobs/2/jobs.dag").read_text()) == ["0", "gather"]


def test_nothing_is_submitted_while_dag_is_queued(workspace, queue):
    name = re.search(r'"(hepmva-.*)"', submit_jobs(workspace, workspace.write_config()))[1]
    ad = 'ClusterId = 5\nProcId = 0\nJobBatchName = "{}"\nJobStatus = {}\n\n'.format
    queue.write_text(ad(name, 2))
    assert "Nothing was submitted" in submit_jobs(workspace, "c.yaml")
    queue.write_text(ad(name, 3) + ad("another", 2))
    assert "Submitted to HTCondor" in submit_jobs(workspace, "c.yaml")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("-o", "a$(b)"), "cannot take the '$('"),
        (("-o", "a$$(b)"), "cannot take the '$$('"),
        (("-o", "a\nb"), "cannot take the '\\n'"),
        (("--extra", "queue 5"), "hepmva sets"),
        (("--extra", "rank = 1 \\"), "on one line"),
        (("--extra", "+Site = ("), "Parse error in expression"),
    ],
)
def test_unrepresentable_values_are_rejected(workspace, arguments, message):
    assert message in workspace.run_invalid_command("submit", "htcondor", workspace.write_config(), *arguments)
