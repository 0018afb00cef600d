"""A real Slurm of one node on loopback. It has no authentication, so it is for tests only."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

_PROGRAMS = ("slurmctld", "slurmd", "sbatch", "squeue", "scancel", "scontrol", "sinfo")
_SETTINGS = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/none
CredType=cred/none
SlurmUser=root
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
KillWait=5
MaxArraySize=50
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=open Nodes=ALL Default=YES State=UP
PartitionName=closed Nodes=ALL State=DOWN
"""


def wait_until(condition, timeout=120):
    """Return whether `condition()` becomes true within `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


@dataclass(frozen=True)
class Slurm:
    """Two cores. Jobs run in the partition `open`, and wait for ever in `closed`."""

    config: Path

    def run(self, *command):
        environment = os.environ | {"SLURM_CONF": str(self.config)}
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60).stdout

    def jobs(self, states="pending,running,completing"):
        """The ids of the jobs, with one for each element of an array."""
        return self.run("squeue", "--noheader", "--array", "--format=%i", f"--states={states}").split()

    def wait(self):
        assert wait_until(lambda: not self.jobs()), self.run("squeue")

    def cancel_all(self):
        self.run("scancel", "--me")
        self.wait()


def _find_free_ports():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


@contextmanager
def _run_daemon(name, config):
    with config.with_name(f"{name}.log").open("w") as log:
        process = subprocess.Popen([name, "-D", "-f", config], stdout=log, stderr=log, cwd=config.parent)
    try:
        yield process
    finally:
        # A graceful shutdown takes seconds, and there is no state to keep.
        process.kill()
        process.wait()


@contextmanager
def start_slurm(directory):
    if not all(map(shutil.which, _PROGRAMS)) or os.getuid() != 0:
        pytest.skip("install slurmctld, slurmd and slurm-client, and run as root")
    (directory / "state").mkdir()
    (directory / "spool").mkdir()
    slurm = Slurm(directory / "slurm.conf")
    host = socket.gethostname().partition(".")[0]
    slurm.config.write_text(_SETTINGS.format(host=host, ports=_find_free_ports(), directory=directory))
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", str(slurm.config))
        daemons = [stack.enter_context(_run_daemon(name, slurm.config)) for name in ("slurmctld", "slurmd")]

        def has_died():
            return any(daemon.poll() is not None for daemon in daemons)

        def is_ready():
            return slurm.run("sinfo", "--noheader", "--partition=open", "--format=%T").strip() == "idle"

        if not wait_until(lambda: has_died() or is_ready(), 30) or has_died():
            pytest.skip(f"Slurm does not start here: see the logs in {directory}")
        stack.callback(slurm.cancel_all)
        yield slurm
