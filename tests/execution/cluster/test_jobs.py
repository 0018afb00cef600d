"""Workers in batch jobs: a real Slurm, HTCondor's real submit file parser, and stubs for PBS and LSF."""

import os
import re
import shlex
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from distributed import Security

from hepmva.execution.cluster.connection import ClusterError
from hepmva.utils.errors import InputError
from tests.execution.cluster.helpers import (
    assert_requires_cluster_key,
    get_cluster_processes,
    get_key_path,
    get_listening_addresses,
    kill_worker_once,
    open_executor,
    run_function,
    wait_for_exit,
)

SPECIAL_CHARACTERS = """it's "my" $HOME $(id) `id` 100%j; x"""
CONDOR_CONFIG = "COLLECTOR_HOST =\nNETWORK_INTERFACE = 127.0.0.1\nNO_DNS = true\nDEFAULT_DOMAIN_NAME = test\n"
REQUESTS = {"workers": 1, "cores": 2, "memory": "3GB", "time": "90m", "queue": "long"}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """A working directory with special characters, a grid proxy and isolated Dask settings."""
    directory = tmp_path / SPECIAL_CHARACTERS
    directory.mkdir()
    (directory / "my proxy").write_text("a grid proxy")
    monkeypatch.chdir(directory)
    monkeypatch.setenv("X509_USER_PROXY", "my proxy")
    monkeypatch.setenv("DASK_CONFIG", str(tmp_path / "dask"))
    return directory


@pytest.fixture
def install_stubs(tmp_path, monkeypatch):
    """Install shell scripts, given by name, at the front of the PATH."""
    directory = tmp_path / "bin"
    directory.mkdir()
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")

    def install(**scripts):
        for name, text in scripts.items():
            (directory / name).write_text(f"#!/bin/sh\n{text}\n")
            (directory / name).chmod(0o755)

    return install


def open_jobs(system, **options):
    return open_executor({"type": system, "host": "127.0.0.1", **options})


def get_run_directory():
    (directory,) = Path("hepmva-workers").absolute().iterdir()
    return directory


def get_error(system, **options):
    with pytest.raises(InputError) as error, open_jobs(system, **options):
        pass
    return str(error.value)


@contextmanager
def run_without_environment(command):
    with subprocess.Popen(command, cwd="/", env={}, stderr=subprocess.PIPE, text=True) as job:
        try:
            yield job
        finally:
            job.terminate()


def split_condor_arguments(arguments):
    """Single quotes group characters, and are doubled for a literal quote inside a group."""
    words = re.findall(r"(?:'(?:[^']|'')*'|[^\s'])+", arguments)
    return [re.sub(r"'((?:[^']|'')*)'", lambda group: group[1].replace("''", "'"), word) for word in words]


def test_slurm_worker_gets_requests_proxy_and_tls(slurm, working_directory, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "closed")
    monkeypatch.setenv("DASK_JOBQUEUE__SLURM__JOB_SCRIPT_PROLOGUE", "['export PROLOGUE=done']")
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        first_port = occupied.getsockname()[1]
        ports = range(first_port, min(first_port + 50, 65535))
        options = REQUESTS | {"workers": 2, "queue": "open", "extra": '#SBATCH --comment="two words"'}
        options |= dict.fromkeys(("ports", "worker_ports"), f"{ports[0]}-{ports[-1]}")
        with open_jobs("slurm", **options, host=None, interface="lo") as executor:
            client = executor.connection.client
            assert executor.get_slot_count() == 1
            assert slurm.run("squeue", "-h", "-o", "%P %c %m %l %k") == "open 2 3G 1:30:00 two words\n" * 2
            assert executor.call(run_function, os.getcwd) == str(working_directory)
            assert executor.call(run_function, os.getenv, "PROLOGUE") == "done"
            proxy = Path(executor.call(run_function, os.getenv, "X509_USER_PROXY"))
            assert (proxy.read_text(), proxy.stat().st_mode & 0o777) == ("a grid proxy", 0o600)
            assert_requires_cluster_key(client, worker_count=1)
            for address in (client.scheduler.address, *client.nthreads()):
                assert int(address.rpartition(":")[2]) in ports[1:]
            processes, key_path = get_cluster_processes(client), get_key_path(client)
            pid = executor.call(run_function, os.getpid)
            assert executor.call(run_function, kill_worker_once, working_directory / "marker") != pid
    assert not slurm.jobs("pending,running")
    assert wait_for_exit(processes)
    assert not key_path.exists() and not proxy.exists()
    assert "Restarting worker" in "".join(path.read_text() for path in get_run_directory().glob("*.log"))
    slurm.wait()


def test_sigkill_of_command_cancels_running_and_pending_jobs(slurm, start_script):
    script, processes, key_path = start_script("{type: slurm, host: 127.0.0.1, workers: 2, cores: 2}")
    assert len(slurm.jobs("pending")) == 1
    assert {address.ip for address in get_listening_addresses(processes)} == {"127.0.0.1"}
    script.kill()
    assert wait_for_exit(processes)
    assert not slurm.jobs("pending,running")
    assert not key_path.exists()
    slurm.wait()


def test_wait_for_workers_fails_after_last_job_ends(slurm):
    with open_jobs("slurm", workers=2, queue="closed") as executor:
        assert slurm.run("squeue", "-h", "-o", "%m %l") == "2000M UNLIMITED\n" * 2
        first_job, second_job = slurm.jobs()
        slurm.run("scancel", first_job)
        assert "1 PENDING" in executor.connection.describe_pending_workers()
        slurm.run("scancel", second_job)
        with pytest.raises(ClusterError, match=re.escape(f"Their logs are in '{get_run_directory()}'")):
            executor.get_slot_count()


def test_rejected_job_reports_slurm_message(slurm):
    assert re.search(r"(?s)sbatch rejected job 1 of 4.*invalid partition", get_error("slurm", queue="none"))
    assert not list(get_run_directory().glob("*.pem"))


def test_missing_submit_program_is_reported(monkeypatch, working_directory):
    monkeypatch.setenv("PATH", str(working_directory))
    assert "there is no condor_submit on the PATH" in get_error("htcondor")
    assert not Path("hepmva-workers").exists()


@pytest.mark.slow
def test_htcondor_parses_submit_file(install_stubs, working_directory, tmp_path, monkeypatch):
    prefix = os.environ.get("HEPMVA_TEST_CONDOR")
    program = shutil.which("condor_submit", path=prefix and f"{prefix}/bin")
    if not program:
        pytest.skip("set HEPMVA_TEST_CONDOR to a conda environment with htcondor-utils")
    (tmp_path / "condor_config").write_text(CONDOR_CONFIG)
    monkeypatch.setenv("CONDOR_CONFIG", str(tmp_path / "condor_config"))
    security = Security.temporary()
    Path("my proxy").write_text(security.tls_client_cert + security.tls_client_key)
    install_stubs(
        condor_submit=f'{shlex.quote(program)} -dry-run ad "$@" && echo "1 job(s) submitted to cluster 71."',
        condor_q="cat status",
        condor_rm='echo "$@" > cancelled',
    )
    with open_jobs("htcondor", **REQUESTS, extra=['+WantOS = "el9"', "request_disk = 5GB"]) as executor:
        directory = get_run_directory()
        assignments = (line.partition("=") for line in (directory / "ad").read_text().splitlines())
        class_ad = {key.strip(): value.strip() for key, _, value in assignments}
        expected = {
            "RequestCpus": "2",
            "RequestMemory": "3072",
            "RequestDisk": str(5 * 2**20),
            "MaxRuntime": "5400",
            "JobFlavour": '"long"',
            "WantOS": '"el9"',
            "Cmd": '"/bin/sh"',
            "JobUniverse": "5",
        }
        assert {key: class_ad.get(key) for key in expected} == expected
        strings = {key: value[1:-1].replace('\\"', '"') for key, value in class_ad.items()}
        assert strings["x509userproxy"] == str(directory / "proxy.pem")
        (directory / "status").write_text("1\n")
        assert executor.connection.describe_pending_workers() == "the htcondor jobs: 1 idle"
        with run_without_environment(["/bin/sh", *split_condor_arguments(strings["Arguments"])]):
            assert executor.call(run_function, os.getcwd) == str(working_directory)
        (directory / "status").write_text("5\n")
        with pytest.raises(ClusterError, match="are held"):
            executor.get_slot_count()
    assert (directory / "cancelled").read_text() == "71.0\n"


@pytest.mark.slow
def test_htcondor_job_files_are_written_outside_eos(install_stubs, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("_myschedd_POOL", raising=False)
    install_stubs(condor_submit='cp "$1" submitted; echo "submitted to cluster 71."', condor_rm="true")
    with open_jobs("htcondor", workers=1, folder="/eos/user/a/alice/workers"):
        (submit_file,) = (tmp_path / "state/hepmva/jobs").glob("*/*/submitted")
        assert "/eos" not in submit_file.read_text()
        assert (submit_file.parent / "python.sh").exists()
    monkeypatch.setenv("_myschedd_POOL", "eossubmit")
    assert "only in /eos" in get_error("htcondor")


@pytest.mark.slow
def test_pbs_script_states_and_late_job(install_stubs):
    install_stubs(qsub='cp "$1" submitted; echo 71.server', qstat="sh ./query", qdel='echo "$@" > cancelled')
    with open_jobs("pbs", **REQUESTS, extra="-A atlas") as executor:
        directory = get_run_directory()
        assert re.findall(r"#PBS (.*)", (directory / "submitted").read_text()) == [
            *("-N hepmva-worker", "-q long", "-l select=1:ncpus=2:mem=3072MB", "-l walltime=01:30:00"),
            *("-e ./", "-o ./", "-v X509_USER_PROXY", "-A atlas"),
        ]
        (directory / "query").write_text("echo '    job_state = Q'")
        assert executor.connection.describe_pending_workers() == "the pbs jobs: 1 state = Q"
        (directory / "query").write_text("echo 'cannot connect to server' >&2; exit 1")
        assert "state query failed" in executor.connection.describe_pending_workers()
        (directory / "query").write_text("echo 'qstat: 71.server Job has finished, use -x' >&2; exit 35")
        with pytest.raises(ClusterError, match="no worker is left"):
            executor.get_slot_count()
    assert (directory / "cancelled").read_text() == "71.server\n"
    with run_without_environment(["/bin/sh", directory / "submitted"]) as late_job:
        assert "The cluster has stopped" in late_job.communicate(timeout=120)[1]


def test_lsf_script_and_cancellation_after_rejected_job(install_stubs, monkeypatch):
    monkeypatch.setenv("DASK_JOBQUEUE__LSF__LSF_UNITS", "mb")
    install_stubs(
        bsub='test -e submitted && { echo "Too many jobs." >&2; exit 255; }; cat > submitted; '
        'cat "$X509_USER_PROXY" > proxy_copy; echo "Job <71> is submitted to queue <long>."',
        bkill='echo "$@" >> cancelled',
    )
    message = get_error("lsf", **REQUESTS | {"workers": 3}, extra="-P atlas")
    assert re.search(r"(?s)bsub rejected job 2 of 3.*Too many jobs", message)
    directory = get_run_directory()
    assert re.findall(r"#BSUB (.*)", (directory / "submitted").read_text()) == [
        *("-J hepmva-worker", "-e ./hepmva-worker-0-%J.err", "-o ./hepmva-worker-0-%J.out", "-q long"),
        *("-n 2", '-R "span[hosts=1]"', "-M 3222", "-W 01:30", "-P atlas"),
    ]
    assert (directory / "proxy_copy").read_text() == "a grid proxy"
    assert (directory / "cancelled").read_text() == "71\n"


@pytest.mark.slow
def test_occupied_port_and_unknown_interface_are_reported(install_stubs):
    install_stubs(qsub="exit 1")
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        assert "is free on 127.0.0.1" in get_error("pbs", ports=occupied.getsockname()[1])
    assert "cluster.interface: 'ib99'" in get_error("pbs", host=None, interface="ib99")


@pytest.mark.parametrize("directory", ["my proxy/below a file", "back\\slash"])
def test_unusable_job_directory_is_reported(install_stubs, directory):
    install_stubs(qsub="exit 1")
    assert "Set 'folder' to a writable directory" in get_error("pbs", folder=directory)
