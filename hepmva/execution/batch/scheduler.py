"""The interfaces of batch systems, and helpers for running their programs."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar, Protocol

from hepmva.execution.batch.resources import Resources
from hepmva.utils.errors import InputError, warn

WORKER_JOB_NAME = "hepmva-worker"
_QUERY_TIMEOUT_SECONDS = 100


@dataclass(frozen=True)
class QueuedJobs:
    """The pending and running jobs that have one job name."""

    ids: tuple[str, ...] = ()
    """The scheduler's ids of the jobs that run shards."""
    shards: frozenset[int] = frozenset()
    gathering_id: str | None = None
    """The id of the gathering job."""
    is_closed: bool = False
    """Whether it is too late to add shards to this submission."""

    def __bool__(self) -> bool:
        return bool(self.ids or self.gathering_id)


@dataclass(frozen=True)
class JobBatch:
    """Jobs to submit together."""

    name: str
    directory: Path
    """The directory for job files and logs. The scheduler's programs run in it, so job files use relative paths."""
    shards: Sequence[int]
    has_gathering_job: bool
    resources: Resources
    proxy: Path | None
    queued: QueuedJobs


@dataclass(frozen=True)
class WorkerJob:
    """The specification of a job that runs a Dask worker.

    Attributes:
        resources: The job's requests.
        directory: The directory from which the job is submitted, and for its logs.
        proxy_name: The name of the grid proxy in `directory`, if there is one.
        get_setting: Returns the user's dask-jobqueue setting for this batch system by key, or None.
    """

    resources: Resources
    directory: Path
    proxy_name: str | None
    get_setting: Callable[[str], Any]

    def merge_directives(self, defaults: Iterable[str]) -> list[str]:
        """Return `defaults`, the directives in the user's settings and `extra`, in rising precedence."""
        return [*defaults, *(self.get_setting("job-extra-directives") or ()), *self.resources.extra]


class BatchSystem(Protocol):
    """A batch system that can run Dask workers.

    Attributes:
        submit_program: The program that submits a job.
        dask_cluster_name: The name of the cluster class in dask-jobqueue.
        dask_job_attributes: Class attributes to override in dask-jobqueue's job class.
    """

    submit_program: str
    dask_cluster_name: str
    dask_job_attributes: ClassVar[dict[str, str]] = {}

    def get_job_directory(self, preferred: Path) -> Path:
        """Return the directory for job files and logs: `preferred`, unless the system rejects it."""
        return preferred

    def get_submit_environment(self, job: WorkerJob) -> dict[str, str]:
        """Return the environment in which `job` is submitted."""
        return dict(os.environ)

    def get_dask_options(self, job: WorkerJob) -> dict[str, Any]:
        """Return the system-specific keyword arguments of the dask-jobqueue cluster that submits `job`."""

    def query_job_states(self, job_ids: Sequence[str]) -> list[str] | None:
        """Return the state of each of `job_ids` that is queued or running, or None if the query failed."""


class Scheduler(BatchSystem, Protocol):
    """A batch system that can also run the jobs of `hepmva submit`.

    Attributes:
        title: The system's name in messages and in the submission record.
        programs: The programs that must be on the PATH.
        passes_environment: Whether jobs inherit the environment of the submitting process.
    """

    title: str
    programs: tuple[str, ...]
    passes_environment: bool

    def render_files(self, batch: JobBatch) -> dict[str, str]:
        """Return the text of each job file for `batch`, by file name."""

    def submit_batch(self, batch: JobBatch) -> None:
        """Submit `batch`, whose job files have been written."""

    def query_jobs(self, name: str) -> QueuedJobs:
        """Return the pending and running jobs called `name`."""

    def format_watch_command(self, name: str) -> str:
        """Return the shell command that lists the jobs called `name`."""

    def format_cancel_command(self, name: str) -> str:
        """Return the shell command that cancels the jobs called `name`."""


def require_programs(scheduler: Scheduler) -> None:
    """Raise an InputError if a program that `scheduler` needs is not on the PATH."""
    for program in scheduler.programs:
        if not shutil.which(program):
            raise InputError(
                f"there is no {program} on the PATH. Run this on a host that submits to {scheduler.title}, "
                "or use a dry run to write only the job files."
            )


def run_program(*command: str, directory: Path | None = None, environment: Mapping[str, str] | None = None) -> str:
    """Run a scheduler's program, and report its standard error as a warning.

    Args:
        *command: The program and its arguments.
        directory: The working directory, by default that of this process.
        environment: The program's environment, by default that of this process.

    Returns:
        The standard output.

    Raises:
        ChildProcessError: The program exited with a non-zero status.
    """
    process = subprocess.run(
        command,
        cwd=directory,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if process.returncode:
        raise ChildProcessError(f"{command[0]} failed:\n{(process.stderr.strip() or process.stdout.strip())}")
    if process.stderr.strip():
        warn(process.stderr.strip())
    return process.stdout


def run_query(command: Sequence[str], *ended_messages: str, environment: Mapping[str, str] | None = None) -> str | None:
    """Run a program that reports job states.

    Args:
        command: The program and its arguments.
        *ended_messages: Error messages that mean that a job has ended, not that the query failed.
        environment: The program's environment, by default that of this process.

    Returns:
        The standard output, or None if the query failed.
    """
    try:
        process = subprocess.run(
            command, env=environment, capture_output=True, text=True, errors="replace", timeout=_QUERY_TIMEOUT_SECONDS
        )
    except OSError, subprocess.TimeoutExpired:
        return None
    has_failed = process.returncode and not any(message in process.stderr for message in ended_messages)
    return None if has_failed else process.stdout


def reject_lines(lines: Iterable[str], pattern: str, reason: str) -> None:
    """Raise an InputError with `reason` for the first of `lines` that matches the regular expression `pattern`."""
    for line in lines:
        if re.search(pattern, line):
            raise InputError(f"extra line '{line}': {reason}")


def format_ranges(numbers: Collection[int]) -> str:
    """Format `numbers` as comma-separated ranges.

    >>> format_ranges([7, 0, 1, 2, 5])
    '0-2,5,7'
    """
    runs = groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)
