"""What more workers gain, what their scheduling costs, and the memory of a long `apply`."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import uproot

from benchmarks import problems, tmva
from benchmarks.measures import print_row
from benchmarks.processes import create_ntuples, print_result, run_hepmva
from hepmva.execution.executors import open_executor

_BLOCK = 1_000_000
_APPLY = ("apply", "results/config", "-o", "scored/", "--force")


def _compare_worker_counts(directory: Path, *command: object) -> None:
    print_result("one core, no Dask", run_hepmva(directory, *command, "--threads", 1))
    one_worker = run_hepmva(directory, *command, "--cluster", 1)
    print_row("one worker", f"{one_worker.seconds:.2f} s")
    two_workers = run_hepmva(directory, *command, "--cluster", 2)
    print_row("two workers", f"{two_workers.seconds:.2f} s", "", f"{one_worker.seconds / two_workers.seconds:.2f}x")


def _time_training() -> None:
    with create_ntuples(300_000, 28, split={"folds": 5, "event_id": "Entry$"}) as (directory, _):
        _compare_worker_counts(directory, "train", "config.yaml", "--fresh")
        print_result("again, with all fits stored", run_hepmva(directory, "train", "config.yaml"))


def _write_repeated(path: Path, entries: int, variables: int) -> None:
    columns = problems.generate_collider(_BLOCK, variables, 2).x.T
    block = {name: column.copy() for name, column in zip(tmva.make_variable_names(variables), columns, strict=True)}
    with uproot.recreate(path, compression=uproot.LZ4(1)) as file:
        tree = file.mktree("Events", {name: column.dtype for name, column in block.items()})
        for _ in range(entries // _BLOCK):
            tree.extend(block)


def _time_apply() -> None:
    with create_ntuples(200_000, 28, methods=["bdt"]) as (directory, _):
        run_hepmva(directory, "train", "config.yaml")
        _write_repeated(directory / "in0.root", 2 * _BLOCK, 28)
        for index in range(1, 20):
            os.link(directory / "in0.root", directory / f"in{index}.root")
        _compare_worker_counts(directory, *_APPLY, "in*.root")


def _measure_apply_memory() -> None:
    with create_ntuples(200_000, 8, methods=["bdt"]) as (directory, _):
        run_hepmva(directory, "train", "config.yaml")
        for entries in (10 * _BLOCK, 100 * _BLOCK):
            _write_repeated(directory / "long.root", entries, 8)
            print_result(f"{entries:,} entries", run_hepmva(directory, *_APPLY, "long.root"))


def _time_scheduling(tasks: int = 10_000) -> None:
    """A task that does nothing, and that workers find without importing this file."""
    with open_executor(1, 2) as executor:
        while executor.get_slot_count() < 2:
            time.sleep(0.1)
        start, client_start = time.perf_counter(), time.process_time()
        sum(1 for _ in executor.map(lambda index: executor.call(slice, "shared", index), range(tasks)))
        seconds, own = time.perf_counter() - start, time.process_time() - client_start
    print_row(f"{tasks:,} empty tasks", f"{seconds:.1f} s", f"{1000 * seconds / tasks:.1f} ms each")
    print_row("CPU time of the command", f"{own:.1f} s", f"{1000 * own / tasks:.1f} ms each")


def get_cases() -> dict[str, Callable[[], None]]:
    return {
        "scaling/train": _time_training,
        "scaling/apply": _time_apply,
        "scaling/apply-memory": _measure_apply_memory,
        "scaling/scheduler": _time_scheduling,
    }
