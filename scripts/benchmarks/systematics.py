"""The CPU time of 50 weight and 10 shifted variations, relative to reading and scoring the nominal events."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import uproot

import hepmva
from benchmarks.measures import print_row
from hepmva.utils.progress import Monitor, Progress, ignore_progress

VARIABLES = [f"x{index}" for index in range(20)]
WEIGHT_COUNT, SHIFT_COUNT = 50, 10


class _StepTimer(Monitor):
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def track_step(self, description: str) -> Iterator[Progress]:
        start = time.process_time()
        yield ignore_progress
        self.seconds[description] = time.process_time() - start


def _write_sample(path: Path, is_signal: bool, event_count: int) -> None:
    rng = np.random.default_rng(int(is_signal))
    columns = {name: rng.normal(0.2 * is_signal, 1 + 0.1 * is_signal, event_count).astype("f4") for name in VARIABLES}
    columns |= {name: rng.uniform(0.5, 1.5, event_count).astype("f4") for name in ("w", "u", "v")}
    with uproot.recreate(path) as file:
        tree = file.mktree("Events", {name: column.dtype for name, column in columns.items()})
        for start in range(0, event_count, 100_000):
            tree.extend({name: column[start : start + 100_000] for name, column in columns.items()})


def _run_case(method: str, event_count: int) -> None:
    weights = {f"w{i}": {"weight": f"w * (1 + {0.002 * (i + 1)} * {'uv'[i % 2]})"} for i in range(WEIGHT_COUNT)}
    shifts = {f"shift_{name}": {"vary": {name: f"{name} * 1.02"}} for name in VARIABLES[:SHIFT_COUNT]}
    with tempfile.TemporaryDirectory() as directory:
        paths = {name: Path(directory, f"{name}.root") for name in ("signal", "background")}
        for name, path in paths.items():
            _write_sample(path, name == "signal", event_count // 2)
        config = {
            "samples": {name: {"files": path, "weight": "w"} for name, path in paths.items()},
            "variables": VARIABLES,
            "cut": "x0 > -3",
            "split": {"max_train": 20_000},
            "methods": [method],
            "templates": {"bins": 2},
            "report": {"figures": False},
        }
        # The first run loads the kernels and stores the fit.
        hepmva.train(config, Path(directory, "run"), threads=1)
        print_row("variations", "nominal [s]", "varied [s]", "ratio")
        for label, systematics in ("weights", weights), ("weights and shifts", weights | shifts):
            timer = _StepTimer()
            results = hepmva.train(
                config | {"systematics": systematics}, Path(directory, "run"), threads=1, monitor=timer
            )
            model = results.model(method)
            x = np.random.default_rng(0).normal(size=(event_count, len(VARIABLES))).astype("f4")
            start = time.process_time()
            model.score_features(x, np.zeros(len(x), np.int8))
            nominal = timer.seconds["Reading events"] + time.process_time() - start
            varied = timer.seconds["Evaluating systematic variations"]
            print_row(label, f"{nominal:.2f}", f"{varied:.2f}", f"{varied / nominal:.2f}")


def get_cases() -> dict[str, Callable[[], None]]:
    return {
        f"systematics/{method}-{label}": partial(_run_case, method, event_count)
        for method in ("bdt", "mlp")
        for label, event_count in (("200k", 200_000), ("1M", 1_000_000))
    }
