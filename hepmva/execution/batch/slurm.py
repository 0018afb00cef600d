"""Slurm: an array whose indices are the shards, and a gathering job that waits for it."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, override

from hepmva.execution.batch.resources import Resources
from hepmva.execution.batch.scheduler import (
    WORKER_JOB_NAME,
    JobBatch,
    QueuedJobs,
    Scheduler,
    WorkerJob,
    format_ranges,
    reject_lines,
    run_program,
    run_query,
)
from hepmva.execution.batch.script import GATHER_ARGUMENT, SCRIPT_NAME

_SHARDS_FILE = "shards.sbatch"
_GATHER_FILE = "gather.sbatch"
# Each of these variables would override the corresponding directive in a job file.
_OVERRIDING_VARIABLES = {
    "job-name": "SBATCH_JOB_NAME",
    "export": "SBATCH_EXPORT",
    "mem": "SBATCH_MEM_PER_NODE",
    "time": "SBATCH_TIMELIMIT",
    "partition": "SBATCH_PARTITION",
}


def _get_options(job_name: str, resources: Resources) -> dict[str, object]:
    options = {
        "job-name": job_name,
        "ntasks": 1,
        "cpus-per-task": resources.cores,
        "mem": resources.mebibytes and f"{resources.mebibytes}M",
        "time": resources.seconds and math.ceil(resources.seconds / 60),
        "partition": resources.queue,
        "export": "ALL",
        "open-mode": "append",
    }
    return {name: value for name, value in options.items() if value}


def _format_options(job_name: str, resources: Resources) -> list[str]:
    return [f"--{name}={value}" for name, value in _get_options(job_name, resources).items()]


def _get_environment(*option_names: str) -> dict[str, str]:
    """Return the environment without the variables that override these options or filter squeue."""
    excluded = {_OVERRIDING_VARIABLES.get(name) for name in option_names}
    return {
        name: value for name, value in os.environ.items() if name not in excluded and not name.startswith("SQUEUE_")
    }


def _render_job_file(batch: JobBatch, argument: str, *job_options: str) -> str:
    """Render an sbatch file. Extra lines that are not options, such as `module load`, run as commands first."""
    extra = [line.removeprefix("#SBATCH").strip() for line in batch.resources.extra]
    options = [line for line in extra if line.startswith("-")]
    commands = [line for line in extra if not line.startswith("-")]
    reject_lines(
        options,
        r"(^|\s)(--(job-name|array|chdir|output)\b|-[JaDo])",
        "hepmva sets the jobs' name, array, directory and log. Leave it out.",
    )
    reject_lines(commands, r"^[a-z-]+\s*=", "start an option with --, or a variable with export.")
    generated_options = [*_format_options(batch.name, batch.resources), "--requeue", *job_options]
    directives = [f"#SBATCH {option}" for option in (*generated_options, *options)]
    return "\n".join(("#!/bin/bash", *directives, *commands, f"exec /bin/sh {SCRIPT_NAME} {argument}\n"))


def _get_log_pattern(directory: Path, name: str) -> str:
    """Escape a log path for Slurm. A backslash disables its patterns, so all shards then use one log."""
    text = str(directory.absolute())
    escaped = text.replace("\\", "\\\\") if "\\" in text else text.replace("%", "%%")
    return f"{escaped}/{name}.log"


def _run_sbatch(batch: JobBatch, log_name: str, *arguments: str) -> str:
    """Submit a job file, and return the job id."""
    environment = _get_environment(*_get_options(batch.name, batch.resources))
    output = f"--output={_get_log_pattern(batch.directory, log_name)}"
    if batch.proxy:
        environment["X509_USER_PROXY"] = str(batch.proxy)
    stdout = run_program("sbatch", "--parsable", output, *arguments, directory=batch.directory, environment=environment)
    # A site's wrapper may print above the id, and the name of a cluster may follow it.
    return stdout.strip().rpartition("\n")[2].partition(";")[0]


class Slurm(Scheduler):
    """The Slurm batch system."""

    title = "Slurm"
    programs: tuple[str, ...] = ("sbatch", "squeue", "scancel")
    passes_environment = True
    submit_program = "sbatch"
    dask_cluster_name = "SLURMCluster"
    dask_job_attributes: ClassVar = {"job_id_regexp": r"Submitted batch job (?P<job_id>\d+)"}

    @override
    def get_submit_environment(self, job: WorkerJob) -> dict[str, str]:
        # Unlike a directive, a variable needs no quoting.
        output = {"SBATCH_OUTPUT": _get_log_pattern(job.directory, f"{WORKER_JOB_NAME}-%j")}
        return _get_environment(*_get_options(WORKER_JOB_NAME, job.resources)) | output

    @override
    def get_dask_options(self, job: WorkerJob) -> dict[str, Any]:
        skipped = ["-J ", "-n ", "--cpus-per-task", "--mem", "-e ", "-o "]
        return {
            "job_directives_skip": [
                *(f"#SBATCH {option}" for option in skipped),
                *(job.get_setting("job-directives-skip") or ()),
            ],
            "job_extra_directives": job.merge_directives(_format_options(WORKER_JOB_NAME, job.resources)),
        }

    @override
    def query_job_states(self, job_ids: Sequence[str]) -> list[str] | None:
        command = ["squeue", "--noheader", "--all", "--format=%T (%r)", f"--jobs={','.join(job_ids)}"]
        output = run_query(command, "Invalid job id", environment=_get_environment())
        return None if output is None else [line.removesuffix(" (None)") for line in output.splitlines()]

    @override
    def render_files(self, batch: JobBatch) -> dict[str, str]:
        files = {}
        if batch.shards:
            array = f"--array={format_ranges(batch.shards)}"
            files[_SHARDS_FILE] = _render_job_file(batch, '"$SLURM_ARRAY_TASK_ID"', array)
        if batch.has_gathering_job:
            files[_GATHER_FILE] = _render_job_file(batch, GATHER_ARGUMENT)
        return files

    @override
    def submit_batch(self, batch: JobBatch) -> None:
        array_ids = list(batch.queued.ids)
        if batch.shards:
            array_ids.append(_run_sbatch(batch, "job-%a", _SHARDS_FILE))
        if batch.has_gathering_job:
            dependency = [f"--dependency=afterany:{':'.join(array_ids)}"] if array_ids else []
            _run_sbatch(batch, f"job-{GATHER_ARGUMENT}", *dependency, _GATHER_FILE)
            # The earlier gathering job would not wait for the new shards.
            if batch.queued.gathering_id:
                run_program("scancel", batch.queued.gathering_id)

    @override
    def query_jobs(self, name: str) -> QueuedJobs:
        options = ("--all", "--array", "--noheader", f"--name={name}", "--format=%F %K %T")
        rows = [line.split() for line in run_program("squeue", *options, environment=_get_environment()).splitlines()]
        jobs = [row for row in rows if len(row) == 3 and row[2] != "COMPLETING"]
        shards = {int(index): job for job, index, _ in jobs if index.isdecimal()}
        gathering = {job: state for job, index, state in jobs if not index.isdecimal()}
        return QueuedJobs(
            ids=tuple(sorted(set(shards.values()))),
            shards=frozenset(shards),
            gathering_id=next(iter(gathering), None),
            is_closed="RUNNING" in gathering.values(),
        )

    @override
    def format_watch_command(self, name: str) -> str:
        return f"squeue --name={name}"

    @override
    def format_cancel_command(self, name: str) -> str:
        return f"scancel --name={name}"
