"""Subprocesses in the conda environment that has ROOT."""

import os
import subprocess
from pathlib import Path

EXACT_TANH_HEADER = Path(__file__).with_name("exact_tanh.h")


def build_search_path(executable):
    """Return PATH with the directory of `executable` first, where Cling looks for its compiler."""
    return f"{executable.parent}{os.pathsep}{os.environ['PATH']}"


def run_root(executable, *arguments, environment=(), **options):
    """Run a program of ROOT's environment, and fail with its output unless it exits with code 0.

    Args:
        executable: The program's path.
        *arguments: Its command-line arguments.
        environment: Additional environment variables.
        **options: Passed to `subprocess.run`.

    Returns:
        The completed process, with stdout and stderr as text.
    """
    variables = os.environ | dict(environment) | {"PATH": build_search_path(executable)}
    process = subprocess.run(
        [executable, *arguments], env=variables, capture_output=True, text=True, errors="replace", **options
    )
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr[-2000:]
    return process
