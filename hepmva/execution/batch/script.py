"""The shell script that every job runs. It is the only job file that contains the user's paths and arguments."""

import hashlib
import os
import re
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hepmva.utils.fingerprints import compute_fingerprint
from hepmva.utils.package import PACKAGE_DIRECTORY

SCRIPT_NAME = "job.sh"
GATHER_ARGUMENT = "gather"
"""The script's argument for the gathering job. Other jobs pass the index of their shard."""

_FRESH_FLAG = "--fresh"
"""Passed to shards only, because the gathering job would otherwise train everything again."""
NEEDED_VARIABLES = re.compile(
    r"HOME|PATH|LD_LIBRARY_PATH|PYTHON(PATH|HOME|USERBASE|NOUSERSITE)|LANG|LC_ALL"
    r"|HEPMVA_\w+|NUMBA_CACHE_DIR|XDG_CACHE_HOME"
    r"|XRD_\w+|XrdSec\w+|X509_(CERT|VOMS)_DIR|SSL_CERT_(FILE|DIR)|(?i:(https?|no)_proxy)",
    re.ASCII,
)
_SCRIPT_TEMPLATE = """\
#!/bin/sh
# One job of `hepmva submit`. Its argument is the number of a shard, or "{gather}".
exec 2>&1
{exports}cd {directory} || {{
    echo "This node does not share the file system of the host that submitted the job."
    exit 1
}}
if [ "$(sha256sum < {source})" != "{checksum}  -" ]; then
    printf '%s has changed since this job was submitted. Submit again.\\n' {source}
    exit 2
fi
if [ "$1" = {gather} ]; then set --; else set -- --shard "$1/{count}{seal}"{fresh}; fi
exec {program} "$@" --cluster none --threads {cores} {arguments}
"""


@dataclass(frozen=True)
class JobCommand:
    """A `train` or an `apply`, to be run in the current directory."""

    name: str
    arguments: tuple[str, ...]
    source: Path
    """The config or model file. Jobs exit with an error if it changes after submission."""
    tasks_digest: str = ""
    """The `ShardStatus.tasks_digest` at submission."""

    def compute_checksum(self) -> str:
        """Return the SHA-256 digest of `source`, which jobs verify with sha256sum."""
        return hashlib.sha256(self.source.read_bytes()).hexdigest()

    def compute_digest(self) -> str:
        """Return a digest that is equal for commands that produce the same results."""
        words = [
            self.name,
            self.tasks_digest,
            *(word for word in self.arguments if word not in ("--force", _FRESH_FLAG)),
        ]
        return compute_fingerprint(str(Path.cwd()), self.compute_checksum(), words)

    def get_environment(self) -> dict[str, str]:
        """Return the environment variables that a job needs to find this Python and the input files."""
        text = " ".join((*self.arguments, os.fsdecode(self.source.read_bytes())))
        referenced_names = set(re.findall(r"\$\{?([A-Za-z_]\w*)", text, re.ASCII))
        return {
            name: value
            for name, value in sorted(os.environ.items())
            if name in referenced_names or NEEDED_VARIABLES.fullmatch(name)
        }


def write_script(
    directory: Path, command: JobCommand, shard_count: int, cores: int, exports: Mapping[str, str]
) -> None:
    """Write the job script.

    Args:
        directory: The directory of the job files.
        command: The command that the jobs run.
        shard_count: The number of shards.
        cores: The number of threads of each job.
        exports: The environment variables that the script sets.
    """
    # Without -P, a user's own select.py or random.py would be imported instead of the standard module.
    is_source_checkout = PACKAGE_DIRECTORY.parent == Path.cwd()
    python = [sys.executable] if is_source_checkout else [sys.executable, "-P"]
    text = _SCRIPT_TEMPLATE.format(
        gather=GATHER_ARGUMENT,
        exports="".join(f"export {name}={shlex.quote(value)}\n" for name, value in exports.items()),
        directory=shlex.quote(str(Path.cwd())),
        source=shlex.quote(str(command.source)),
        checksum=command.compute_checksum(),
        count=shard_count,
        seal=command.tasks_digest,
        program=shlex.join([*python, "-m", "hepmva", command.name]),
        cores=cores,
        fresh=f" {_FRESH_FLAG}" if _FRESH_FLAG in command.arguments else "",
        arguments=shlex.join(word for word in command.arguments if word != _FRESH_FLAG),
    )
    # Only the owner may read the script, because URLs and variables can contain tokens.
    (directory / SCRIPT_NAME).touch(0o700, exist_ok=False)
    (directory / SCRIPT_NAME).write_bytes(os.fsencode(text))
