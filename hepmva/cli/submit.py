"""The `hepmva submit` command. Like the other commands, it defers its imports until it runs."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

import click

from hepmva.utils.errors import InputError
from hepmva.utils.paths import expand_user

if TYPE_CHECKING:
    from hepmva.execution.batch.scheduler import Scheduler
    from hepmva.execution.batch.script import JobCommand
    from hepmva.execution.batch.submitting import SubmissionResult

_INPUT_ARGUMENTS = {"train": "config", "apply": "model"}


class _PassThroughCommand(click.Command):
    """A command without short options, since click would parse the h in `--cut -phi>0` as -h."""

    @override
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, ["--help" if word == "-h" else word for word in args])


def _parse_job_command(words: tuple[str, ...]) -> JobCommand:
    """Parse the `train` or `apply` command line in `words`. A config alone means `train`."""
    from hepmva.cli.commands import main
    from hepmva.execution.batch.script import JobCommand
    from hepmva.pipeline.outputs import results

    name, *arguments = words if words[0] in main.commands else ("train", *words)
    if name not in _INPUT_ARGUMENTS:
        raise InputError(f"only train and apply can be submitted, not {name}.")
    root = click.get_current_context().find_root()
    parameters = main.commands[name].make_context(name, list(arguments), root).params
    for option in ("shard", "cluster"):
        if parameters[option] is not None:
            raise InputError(f"--{option}: submit divides the work itself. Remove this option, and use --jobs.")
    source = expand_user(parameters[_INPUT_ARGUMENTS[name]])
    return JobCommand(name, tuple(arguments), source / results.RESULTS_NAME if source.is_dir() else source)


def _describe_submission(
    outcome: SubmissionResult, scheduler: Scheduler, output_directory: Path, dry_run: bool
) -> list[str]:
    from hepmva.execution.batch.scheduler import format_ranges

    submission, queued, batch = outcome.submission, outcome.queued, outcome.batch
    if not batch and not queued:
        return [f"Everything is done. The results are in {output_directory}"]

    def describe_jobs(shards: str, gathers: bool) -> str:
        noun = "shard" if shards.isdecimal() else "shards"
        parts = (shards and f"{noun} {shards} of {submission.count}", gathers and "the gathering job")
        return " and ".join(part for part in parts if part)

    lines = []
    if queued:
        queued_jobs = describe_jobs(format_ranges(queued.shards), bool(queued.gathering_id))
        lines.append(f"Already queued or running: {queued_jobs or submission.name}.")
    if not batch:
        lines.append(
            "Nothing was submitted, and these jobs keep their original resource requests. After they finish or "
            "are cancelled, run this command again to submit the remaining work."
        )
    else:
        verb = "Would submit" if dry_run else "Submitted"
        lines.append(
            f"{verb} to {scheduler.title}: {describe_jobs(format_ranges(batch.shards), batch.has_gathering_job)}."
        )
        if dry_run:
            return [*lines, "Job files:", *(f"  {path}" for path in sorted(batch.directory.iterdir()))]
    return [
        *lines,
        f"Watch:  {scheduler.format_watch_command(submission.name)}",
        f"Cancel: {scheduler.format_cancel_command(submission.name)}",
        f"Logs:   {batch.directory if batch else outcome.job_directory}",
    ]


@click.command(
    cls=_PassThroughCommand, context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]}
)
@click.argument("system", type=click.Choice(["htcondor", "slurm"], case_sensitive=False))
@click.argument("words", nargs=-1, required=True, type=click.UNPROCESSED, metavar="train|apply ARGUMENTS...")
@click.option(
    "--jobs",
    type=click.IntRange(1),
    metavar="N",
    help="The number of shards [default: one per fit or file, up to 100].",
)
@click.option("--cores", "--threads", "cores", metavar="N", help="CPU cores per job [default: 1].")
@click.option("--memory", metavar="SIZE", help="Memory per job, such as 4GB.")
@click.option("--time", metavar="TIME", help="Wall-time limit per job, such as 2h or 1-00:00:00.")
@click.option("--queue", "--partition", "queue", metavar="NAME", help="Slurm's partition, or HTCondor's JobFlavour.")
@click.option("--extra", multiple=True, metavar="LINE", help="A site-specific line for the job files (repeatable).")
@click.option("--dry-run", is_flag=True, help="Write the job files without submitting them.")
def submit(system: str, words: tuple[str, ...], jobs: int | None, dry_run: bool, **requests: Any) -> None:
    """Run train or apply as batch jobs. Run it again to resubmit unfinished shards.

    \b
    hepmva submit slurm --memory 4GB --time 2h train config.yaml
    hepmva submit htcondor --jobs 50 apply results/config 'data/*.root' -o scores/
    """
    from hepmva.cli.commands import get_shard_status
    from hepmva.execution.batch import submitting
    from hepmva.execution.batch.resources import Resources
    from hepmva.utils.options import validate_options

    resources = validate_options(Resources, requests, "submit")
    command = _parse_job_command(words)
    plan = get_shard_status([command.name, *command.arguments])
    scheduler = submitting.SCHEDULERS[system]
    outcome = submitting.submit_jobs(
        scheduler, replace(command, tasks_digest=plan.tasks_digest), plan, resources, jobs, dry_run
    )
    click.echo("\n".join(_describe_submission(outcome, scheduler, plan.output_directory, dry_run)))
