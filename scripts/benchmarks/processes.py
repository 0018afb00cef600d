"""Commands in new processes, measured, on toy ntuples."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import problems, tmva
from benchmarks.measures import print_row

# A child's peak memory starts from its parent's, so a small process stands in between.
_MEASURE = """import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"""


class ProcessResult(NamedTuple):
    seconds: float
    megabytes: float
    printed: list[str]


def run_python(directory: Path, *arguments: object, **environment: str) -> ProcessResult:
    command = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=directory, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    *printed, seconds, megabytes = done.stdout.split()
    return ProcessResult(float(seconds), float(megabytes), printed)


def run_hepmva(directory: Path, *arguments: object, **environment: str) -> ProcessResult:
    return run_python(directory, "-m", "hepmva", *arguments, **environment)


def print_result(name: str, run: ProcessResult, *more: str) -> None:
    print_row(name, f"{run.seconds:.2f} s", f"{run.megabytes:.0f} MB", *more)


@contextmanager
def create_ntuples(count: int, variables: int, **config: Any) -> Iterator[tuple[Path, problems.Events]]:
    """A directory with two ntuples and a config, after a small run that fills the cache of compiled kernels."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        samples = {kind: {"files": f"{kind}.root", "weight": "w"} for kind in ("signal", "background")}
        values = {"samples": samples, "variables": tmva.make_variable_names(variables), **config}
        (directory / "config.yaml").write_text(json.dumps(values))
        for size in (2000, count):
            events = problems.generate_collider(size, variables, 1)
            for label, kind in enumerate(("background", "signal")):
                tmva.write_tree(directory / f"{kind}.root", events, np.flatnonzero(events.y == label))
            if size != count:
                run_hepmva(directory, "train", "config.yaml")
        yield directory, events
