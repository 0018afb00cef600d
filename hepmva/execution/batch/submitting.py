"""`hepmva submit`: write and submit the jobs for the shards that are neither finished nor queued."""

import os
import re
import secrets
import shutil
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from pydantic import ValidationError

from hepmva.execution.batch.htcondor import HTCondor
from hepmva.execution.batch.resources import Resources, find_grid_proxy
from hepmva.execution.batch.scheduler import JobBatch, QueuedJobs, Scheduler, require_programs
from hepmva.execution.batch.script import JobCommand, write_script
from hepmva.execution.batch.slurm import Slurm
from hepmva.execution.shards import ShardStatus
from hepmva.predictors.diagnostics import Record
from hepmva.utils.errors import InputError, warn
from hepmva.utils.files import require_writable, write_atomically

SCHEDULERS: dict[str, Scheduler] = {"htcondor": HTCondor(), "slurm": Slurm()}
_DEFAULT_MAX_JOBS = 100
_JOBS_DIRECTORY = "jobs"
_RECORD_NAME = "latest.json"
_DRY_RUN_DIRECTORY = "dry-run"


class Submission(Record):
    """The record of one command's jobs, which may be submitted in several batches."""

    name: str
    """The name of all its jobs. It is stored before submitting, so they can be found after an interruption."""
    scheduler: str
    digest: str
    count: int
    """The number of shards."""


@dataclass(frozen=True)
class SubmissionResult:
    """The result of `submit_jobs`."""

    submission: Submission
    queued: QueuedJobs
    """The jobs that were in the queue already."""
    batch: JobBatch | None
    """The newly submitted jobs, if any."""
    job_directory: Path
    """Contains a directory of job files and logs for each submission."""


def _find_queued_submission(jobs_directory: Path, scheduler: Scheduler) -> tuple[Submission, QueuedJobs] | None:
    try:
        submission = Submission.model_validate_json((jobs_directory / _RECORD_NAME).read_bytes())
    except FileNotFoundError, ValidationError:
        return None
    if submission.scheduler != scheduler.title:
        return None
    queued = scheduler.query_jobs(submission.name)
    return (submission, queued) if queued else None


def _get_submission(
    scheduler: Scheduler, command: JobCommand, status: ShardStatus, job_count: int | None
) -> tuple[Submission, QueuedJobs]:
    """Return the queued submission and its jobs, or else a new submission."""
    shard_count = max(1, min(job_count or _DEFAULT_MAX_JOBS, status.task_count))
    if job_count and shard_count < job_count:
        warn(f"{job_count} jobs were requested, but the work divides into no more than {shard_count}.")
    existing = _find_queued_submission(status.output_directory / _JOBS_DIRECTORY, scheduler)
    if not existing:
        label = re.sub(r"[^A-Za-z0-9_]+", "-", status.output_directory.resolve().name)[:24].strip("-")
        name = f"hepmva-{label}-{secrets.token_hex(4)}"
        return Submission(
            name=name, scheduler=scheduler.title, digest=command.compute_digest(), count=shard_count
        ), QueuedJobs()
    submission, _ = existing
    remedy = f"Wait for them, or cancel them with: {scheduler.format_cancel_command(submission.name)}"
    if submission.digest != command.compute_digest():
        raise InputError(
            f"jobs that write to '{status.output_directory}' are in the queue, with other arguments, other files or an "
            f"earlier '{command.source}'. Choose another output directory, or submit after they end. "
            f"{remedy}"
        )
    if job_count and submission.count != shard_count:
        raise InputError(f"the jobs in the queue divide this work into {submission.count}, not {job_count}. {remedy}")
    return existing


def _choose_batch_directory(jobs_directory: Path, dry_run: bool) -> Path:
    """Return a new directory for a batch, so that earlier job files and logs are kept."""
    if dry_run:
        shutil.rmtree(jobs_directory / _DRY_RUN_DIRECTORY, ignore_errors=True)
        return jobs_directory / _DRY_RUN_DIRECTORY
    return jobs_directory / str(
        1 + max((int(path.name) for path in jobs_directory.iterdir() if path.name.isdecimal()), default=0)
    )


def _find_proxy(resources: Resources) -> Path | None:
    proxy = find_grid_proxy(resources.seconds)
    if proxy and proxy.is_relative_to("/tmp"):
        warn(
            f"the grid proxy '{proxy}' is in /tmp, where neither Slurm's nodes nor a remote HTCondor "
            "scheduler, such as CERN's, see it. For those, set X509_USER_PROXY to a private path in your "
            "home, and run voms-proxy-init."
        )
    return proxy


def _write_job_files(scheduler: Scheduler, batch: JobBatch, command: JobCommand, shard_count: int) -> None:
    files = scheduler.render_files(batch)
    batch.directory.mkdir()
    exports = {} if scheduler.passes_environment else command.get_environment()
    write_script(batch.directory, command, shard_count, batch.resources.cores, exports)
    for name, text in files.items():
        (batch.directory / name).write_bytes(os.fsencode(text))


def _record_and_submit(scheduler: Scheduler, batch: JobBatch, submission: Submission, record_path: Path) -> None:
    with write_atomically(record_path) as partial:
        partial.write_text(submission.model_dump_json(indent=1), encoding="utf-8")
    try:
        scheduler.submit_batch(batch)
    except ChildProcessError as error:
        raise InputError(
            f"{error}\nThe job files are in '{batch.directory}'. Correct the requests, or request fewer jobs "
            "if the site limits the size of an array or the number of jobs, and submit again."
        ) from error


def submit_jobs(
    scheduler: Scheduler,
    command: JobCommand,
    status: ShardStatus,
    resources: Resources,
    job_count: int | None,
    dry_run: bool,
) -> SubmissionResult:
    """Submit the shards that are neither finished nor queued, and a gathering job if one is needed.

    Args:
        scheduler: The batch system.
        command: The command that the jobs run.
        status: The command's completed tasks.
        resources: The requests of each job.
        job_count: The number of shards. The default is one per task, up to 100.
        dry_run: Whether to write the job files without submitting them.

    Returns:
        The jobs that were already queued, and the new ones.
    """
    if not dry_run:
        require_programs(scheduler)
    record_directory = status.output_directory / _JOBS_DIRECTORY
    job_directory = scheduler.get_job_directory(record_directory)
    for directory in (record_directory, job_directory):
        require_writable(directory)
        directory.mkdir(parents=True, exist_ok=True)
    with FileLock(record_directory / ".lock"):
        # A shard that finished after `status` was read is submitted again, and then reuses its stored results.
        submission, queued = _get_submission(scheduler, command, status, job_count)
        shards = [shard for shard in status.find_unfinished(submission.count) if shard not in queued.shards]
        needs_gathering = status.needs_gathering and (bool(shards) or not queued.gathering_id)
        if queued.is_closed or not (shards or needs_gathering):
            return SubmissionResult(submission, queued, None, job_directory)
        batch = JobBatch(
            submission.name,
            _choose_batch_directory(job_directory, dry_run),
            shards,
            needs_gathering,
            resources,
            _find_proxy(resources),
            queued,
        )
        _write_job_files(scheduler, batch, command, submission.count)
        if not dry_run:
            _record_and_submit(scheduler, batch, submission, record_directory / _RECORD_NAME)
    return SubmissionResult(submission, queued, batch, job_directory)
