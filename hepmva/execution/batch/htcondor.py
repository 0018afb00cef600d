"""HTCondor: a DAG with a node for each shard, and a gathering node after them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, override

from hepmva.execution.batch.resources import Resources
from hepmva.execution.batch.scheduler import (
    JobBatch,
    QueuedJobs,
    Scheduler,
    WorkerJob,
    reject_lines,
    run_program,
    run_query,
)
from hepmva.execution.batch.script import GATHER_ARGUMENT, SCRIPT_NAME
from hepmva.utils.errors import InputError
from hepmva.utils.fingerprints import compute_fingerprint
from hepmva.utils.paths import expand_user

_JOB_FILE = "job.sub"
_DAG_FILE = "jobs.dag"
_HOLD_TIMEOUT_SECONDS = 900
# Held jobs, of status 5, are absent because they do not run again without intervention.
_ACTIVE_STATES = {"1": "idle", "2": "running", "7": "suspended"}
# Macros are expanded again by DAGMan and at each match, so they cannot be escaped.
_UNREPRESENTABLE = re.compile(r"[$@][$\w]*\(|[\r\n]|[\\\s]$")


def _require_representable(path: Path, remedy: str) -> None:
    if match := _UNREPRESENTABLE.search(str(path)):
        raise InputError(f"HTCondor cannot take the {match[0]!r} in the path {str(path)!r}. {remedy}")


def _is_on_eos(path: Path) -> bool:
    return path.resolve().is_relative_to("/eos")


def get_job_directory(preferred: Path) -> Path:
    """Choose a directory for job files and logs that the schedd accepts.

    CERN's standard schedds reject /eos paths, and its EosSubmit schedds reject all others.

    Args:
        preferred: The directory to use if the schedd accepts it.

    Returns:
        `preferred`, or a directory outside /eos that is the same for each call with `preferred`.
    """
    # `module load lxbatch/eossubmit` sets this variable.
    if os.environ.get("_myschedd_POOL") == "eossubmit":  # noqa: SIM112
        if not _is_on_eos(preferred):
            raise InputError(
                f"CERN's EosSubmit schedds accept job files only in /eos, and '{preferred}' is not there. "
                "Choose a directory in /eos, or run 'module unload lxbatch/eossubmit'."
            )
        return preferred
    if not _is_on_eos(preferred):
        return preferred
    state_directory = expand_user(os.environ.get("XDG_STATE_HOME") or "~/.local/state")
    if _is_on_eos(state_directory):
        raise InputError(
            f"CERN's standard schedds reject job files in /eos, which holds both '{preferred}' and "
            f"'{state_directory}'. Set XDG_STATE_HOME to a directory on AFS, or run "
            "'module load lxbatch/eossubmit'."
        )
    digest = compute_fingerprint(str(preferred.resolve()))[:12]
    return state_directory / "hepmva" / "jobs" / digest


def _get_submit_commands(resources: Resources, proxy: Path | str | None) -> dict[str, object]:
    """Return the submit commands for a job's resources and proxy. A value of None omits the command."""
    return {
        "request_cpus": resources.cores,
        "request_memory": resources.mebibytes,
        "allowed_execute_duration": resources.seconds,
        "+MaxRuntime": resources.seconds,
        "+JobFlavour": resources.queue and f'"{resources.queue}"',
        "x509userproxy": proxy,
        # Only the proxy needs file transfer: data is read from the shared file system.
        "should_transfer_files": "YES",
        "transfer_output_files": '""',
    }


def _render_job_file(batch: JobBatch) -> str:
    resources = batch.resources
    reject_lines(
        resources.extra,
        r"(?i)^(queue|executable|arguments|initial_?dir|batch_name)\b",
        "hepmva sets the jobs' command, number, name and directory. Leave it out.",
    )
    reject_lines(resources.extra, r"\\$", "write the whole setting on one line.")
    settings = {
        "universe": "vanilla",
        "executable": SCRIPT_NAME,
        "arguments": "$(part)",
        "output": "job-$(part).log",
        "log": "events.log",
        **_get_submit_commands(resources, batch.proxy),
        "when_to_transfer_output": "ON_EXIT",
        # A job that is held for its time or memory would block the gathering node indefinitely.
        "periodic_remove": f"JobStatus == 5 && time() - EnteredCurrentStatus > {_HOLD_TIMEOUT_SECONDS}",
    }
    lines = [f"{key} = {value}" for key, value in settings.items() if value]
    return "\n".join((*lines, *resources.extra, "queue\n"))


def _list_job_arguments(batch: JobBatch) -> list[str]:
    return [*map(str, batch.shards), *([GATHER_ARGUMENT] if batch.has_gathering_job else [])]


def _render_dag_file(batch: JobBatch) -> str:
    """Render the DAG, with one node per shard because a failed job aborts the other jobs of its node."""
    lines = []
    for part in _list_job_arguments(batch):
        lines += [f"JOB job-{part} {_JOB_FILE}", f'VARS job-{part} part="{part}"']
    if batch.has_gathering_job:
        # A POST script decides its node's success. A FINAL node would run even after condor_rm.
        for shard in batch.shards:
            lines += [f"SCRIPT POST job-{shard} /bin/true", f"PARENT job-{shard} CHILD job-{GATHER_ARGUMENT}"]
    return "\n".join((*lines, ""))


def _format_queue_constraint(name: str) -> str:
    """Return the constraint for the jobs called `name` that are neither removed (3) nor completed (4)."""
    return f'JobBatchName == "{name}" && JobStatus != 3 && JobStatus != 4'


class HTCondor(Scheduler):
    """The HTCondor batch system."""

    title = "HTCondor"
    programs: tuple[str, ...] = ("condor_submit_dag", "condor_submit", "condor_q")
    passes_environment = False
    submit_program = "condor_submit"
    dask_cluster_name = "HTCondorCluster"

    @override
    def get_job_directory(self, preferred: Path) -> Path:
        return get_job_directory(preferred)

    @override
    def get_dask_options(self, job: WorkerJob) -> dict[str, Any]:
        commands = _get_submit_commands(job.resources, job.proxy_name)
        commands |= dict.fromkeys(("transfer_executable", "Stream_Output", "Stream_Error"), False)
        commands |= job.get_setting("job-extra-directives") or {}
        commands |= {
            key.strip(): value.strip() for key, _, value in (line.partition("=") for line in job.resources.extra)
        }
        return {
            "disk": job.get_setting("disk") or "1GiB",
            "job_directives_skip": ["RequestCpus", "RequestMemory", *(job.get_setting("job-directives-skip") or ())],
            "job_extra_directives": {key: value for key, value in commands.items() if value is not None},
        }

    @override
    def query_job_states(self, job_ids: Sequence[str]) -> list[str] | None:
        output = run_query(["condor_q", *job_ids, "-af", "JobStatus"])
        if output is None:
            return None
        return [_ACTIVE_STATES[code] for code in output.split() if code in _ACTIVE_STATES]

    @override
    def render_files(self, batch: JobBatch) -> dict[str, str]:
        _require_representable(batch.directory.resolve(), "Choose another output directory.")
        if batch.proxy:
            _require_representable(batch.proxy, "Move the proxy, and set X509_USER_PROXY.")
        return {_JOB_FILE: _render_job_file(batch), _DAG_FILE: _render_dag_file(batch)}

    @override
    def submit_batch(self, batch: JobBatch) -> None:
        # Validate first, because DAGMan reports an invalid line only later, in its log.
        run_program(
            "condor_submit",
            "-dry-run",
            os.devnull,
            f"part={_list_job_arguments(batch)[0]}",
            _JOB_FILE,
            directory=batch.directory,
        )
        run_program("condor_submit_dag", "-batch-name", batch.name, _DAG_FILE, directory=batch.directory)

    @override
    def query_jobs(self, name: str) -> QueuedJobs:
        # Nodes cannot be added to a running DAG, and its unsubmitted nodes are not in the queue.
        ids = run_program(
            "condor_q", "-allusers", "-constraint", _format_queue_constraint(name), "-af", "ClusterId"
        ).split()
        return QueuedJobs(ids=tuple(ids), is_closed=bool(ids))

    @override
    def format_watch_command(self, name: str) -> str:
        return f"condor_q -constraint 'JobBatchName == \"{name}\"'"

    @override
    def format_cancel_command(self, name: str) -> str:
        return f"condor_rm -constraint 'JobBatchName == \"{name}\"'"
