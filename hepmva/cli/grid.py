"""The `hepmva grid` command."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import click

from hepmva.utils.errors import InputError, prefix_errors, warn

# The job script sets these options itself.
_RESERVED_OPTIONS = {"output": "-o", "shard": "--shard", "cluster": "--cluster"}
_PLACEHOLDER = "known only to the job"
_JOB_NUMBER_HINTS = {
    "panda": "pass %RNDM:0, which counts from 1",
    "crab": "CRAB passes it, counting from 1",
    "dirac": "pass %n, which counts from 0",
}


def _check_arguments(context: click.Context, name: str, arguments: tuple[str, ...], shards: int) -> None:
    """Validate the job's command line now, so that an error does not fail every job."""
    root = context.find_root()
    command = cast(click.Group, root.command).commands[name]
    inputs = ["--", _PLACEHOLDER] if name == "apply" else []
    parameters = command.make_context(name, ["-o", _PLACEHOLDER, *arguments, *inputs], root).params
    if inputs and parameters["inputs"] != (_PLACEHOLDER,):
        raise InputError("give apply a model and no input files. Each job gets its own from the grid.")
    for key, option in _RESERVED_OPTIONS.items():
        if parameters[key] is not None and str(parameters[key]) != _PLACEHOLDER:
            raise InputError(f"{option} is not allowed in a grid job's command. Remove it.")
    source = parameters["model" if inputs else "config"]
    if not source.is_absolute() and len(source.parts) > 1:
        warn(f"a job finds '{source}' only if its sandbox preserves that directory. A bare file name is safer.")
    if not source.exists():
        warn(f"'{source}' does not exist locally, so it is not checked. Include it in the job's sandbox.")
    elif inputs:
        _check_model(source, parameters)
    else:
        _check_config(source, parameters["overrides"], shards)


def _check_model(path: Path, parameters: Mapping[str, Any]) -> None:
    from hepmva.expressions.syntax import parse_expression
    from hepmva.models.hypotheses import expand_hypotheses
    from hepmva.pipeline.applying.command import load_models

    expand_hypotheses(load_models(path)[0], parameters["hypothesis"])
    for name, text in parameters["variations"].items():
        with prefix_errors(f"--var {name}"):
            parse_expression(text)
    if parameters["cut"]:
        with prefix_errors("--cut"):
            parse_expression(parameters["cut"])


def _check_config(path: Path, overrides: Sequence[str], shards: int) -> None:
    from hepmva.config.loader import load_config
    from hepmva.pipeline.training.fit_tasks import list_fit_tasks

    loaded = load_config(path, overrides)
    loaded.problems.raise_if_any()
    if shards > (fit_count := len(list_fit_tasks(loaded.config))):
        warn(f"--shards {shards}: there are only {fit_count} fits, so the other jobs will do nothing.")


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--for",
    "system",
    required=True,
    type=click.Choice(["panda", "crab", "dirac"], case_sensitive=False),
    help="The grid system.",
)
@click.option(
    "--environment",
    required=True,
    metavar="PATH",
    help="The job's path to hepmva's environment: a conda-pack archive, or a directory on CVMFS.",
)
@click.option("--shards", type=click.IntRange(1), metavar="N", help="The number of jobs to split train into.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, readable=False),
    default="hepmva_job.sh",
    metavar="FILE",
    help="The script to write [default: hepmva_job.sh].",
)
@click.option("--force", is_flag=True, help="Overwrite FILE if it exists.")
@click.argument("command", type=click.Choice(["train", "apply"]))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def grid(
    context: click.Context,
    system: str,
    environment: str,
    shards: int | None,
    output: Path,
    force: bool,
    command: str,
    arguments: tuple[str, ...],
) -> None:
    """Write the script of a grid job.

    The script runs one shard of train, or apply on the job's files.
    """
    from hepmva.execution.grid import OUTPUTS, render_job_script
    from hepmva.utils.files import refuse_overwriting, write_atomically

    if command == "train" and not shards:
        raise InputError("train needs the number of jobs. Give it before the word train, as in --shards 4.")
    if command == "apply" and shards:
        raise InputError("--shards is for train. The grid itself divides apply's files among the jobs.")
    _check_arguments(context, command, arguments, shards or 1)
    refuse_overwriting([output], [], "an input", force)
    with write_atomically(output) as temporary_path:
        temporary_path.write_bytes(os.fsencode(render_job_script(system, environment, command, arguments, shards or 1)))
        temporary_path.chmod(0o755)
    click.echo(f"Wrote {output}. Each job leaves {OUTPUTS[command]}.")
    if shards:
        click.echo(f"Submit {shards} jobs. Each takes its number as first argument: {_JOB_NUMBER_HINTS[system]}.")
