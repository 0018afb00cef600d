"""The script that runs one job at a grid site, which has neither the user's files nor their software."""

import shlex
from collections.abc import Sequence
from importlib.resources import files

OUTPUTS = {"train": "hepmva_tasks.tar.gz", "apply": "hepmva_scores.root"}
"""The file that a job of each command writes to its working directory."""


def render_job_script(system: str, environment: str, command: str, arguments: Sequence[str], shard_count: int) -> str:
    """Render the job script, with the arguments embedded because grid systems do not preserve quoting.

    Args:
        system: The grid system: `panda`, `crab` or `dirac`.
        environment: The path of the Python environment at the site: an archive or a directory.
        command: `train` or `apply`.
        arguments: The command's arguments.
        shard_count: The number of jobs that divide the fits of `train`.

    Returns:
        The text of the bash script.
    """
    values = {
        "system": system,
        "environment": environment,
        "command": command,
        "shards": str(shard_count),
        "output": OUTPUTS[command],
    }
    settings = [f"{name}={shlex.quote(value)}" for name, value in values.items()]
    template = files(__name__).joinpath("job.sh").read_text("utf-8")
    return template.replace("# SETTINGS", "\n".join([*settings, f"arguments=({shlex.join(arguments)})"]))
