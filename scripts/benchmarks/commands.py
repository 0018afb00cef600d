"""The time and memory of whole commands, each in a new process."""

import json
import subprocess
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import uproot

from benchmarks import problems, tmva
from benchmarks.measures import compute_auc, print_row
from benchmarks.processes import ProcessResult, create_ntuples, print_result, run_hepmva, run_python
from hepmva.config.loader import load_config
from hepmva.loading.events import load_events
from hepmva.loading.inputs import find_inputs

TMVA_TIMEOUT_FACTOR = 30
"""TMVA is stopped once it has taken this many times as long as hepmva on the large input."""

GRADIENT_BDT = {"type": "bdt", "trees": 400, "max_depth": 3, "learning_rate": 0.1}
# Each with the name of TMVA's method. Trees, depth and k are the same, and all else is on its default.
SIX_METHODS = {
    "Likelihood": {"type": "likelihood"},
    "Fisher": {"type": "fisher"},
    "KNN": {"type": "knn", "k": 20},
    "AdaBoost": {"type": "bdt", "boost": "ada", "trees": 850, "max_depth": 3},
    "BDTG": GRADIENT_BDT,
    "MLP": {"type": "mlp"},
}
TREES = [["signal.root", "Events", "Signal", ""], ["background.root", "Events", "Background", ""]]


def _read_aucs(directory: Path) -> dict[str, float]:
    methods = json.loads((directory / "results/config/results.json").read_text())["methods"]
    return {name: method["auc"] for name, method in methods.items()}


def _compare_with_tmva(directory: Path, events: problems.Events, ours: ProcessResult, timeout: float | None) -> None:
    if not tmva.is_installed():
        print("  TMVA skipped: set HEPMVA_TEST_ROOT")
        return
    aucs, start = _read_aucs(directory), time.perf_counter()
    try:
        tmva.run_tmva(directory, TREES, events.x.shape[1], list(aucs), timeout)
    except subprocess.TimeoutExpired:
        print_row("TMVA, stopped unfinished", f"> {timeout:.0f} s", "", f"> {TMVA_TIMEOUT_FACTOR}x")
        return
    seconds = time.perf_counter() - start
    print_row("TMVA", f"{seconds:.2f} s", "", f"{seconds / ours.seconds:.1f}x")
    for name, area in aucs.items():
        rows, scores = tmva.read_test_scores(directory, name)
        print_row(f"{name} AUC: hepmva, TMVA", f"{area:.4f}", f"{compute_auc(scores, events[rows]):.4f}")


def _time_six_methods() -> None:
    with create_ntuples(200_000, 8, methods=SIX_METHODS) as (directory, events):
        ours = run_hepmva(directory, "train", "config.yaml", "--fresh")
        print_result("hepmva", ours)
        _compare_with_tmva(directory, events, ours, None)


def _time_one_bdt() -> None:
    with create_ntuples(1_000_000, 28, methods={"BDTG": GRADIENT_BDT}) as (directory, events):
        ours = run_hepmva(directory, "train", "config.yaml", "--fresh")
        print_result("hepmva", ours, "", f"AUC {_read_aucs(directory)['BDTG']:.4f}")
        script = run_python(directory, Path(__file__).with_name("xgboost_job.py"))
        print_result(
            "XGBoost script", script, f"{script.seconds / ours.seconds:.1f}x", f"AUC {float(script.printed[0]):.4f}"
        )
        _compare_with_tmva(directory, events, ours, TMVA_TIMEOUT_FACTOR * ours.seconds)


def _time_small_input() -> None:
    """The default methods on an input as large as TMVA's example, with and without compiled kernels."""
    with create_ntuples(12_000, 4) as (directory, _):
        print_result("--help", run_hepmva(directory, "--help"))
        apply = ("apply", "results/config", "signal.root", "-o", "scored.root", "--force")
        for name, command in (("train", ("train", "config.yaml", "--fresh")), ("apply", apply)):
            print_result(name, run_hepmva(directory, *command))
            print_result(
                f"{name}, first on a machine", run_hepmva(directory, *command, NUMBA_CACHE_DIR=str(directory / name))
            )
        print_result("check", run_hepmva(directory, "check", "config.yaml"))


def _time_default_methods(count: int, variables: int) -> None:
    with create_ntuples(count, variables) as (directory, _):
        print_result("train", run_hepmva(directory, "train", "config.yaml", "--fresh"))
        methods = json.loads((directory / "results/config/results.json").read_text())["methods"]
        for name, method in methods.items():
            print_row(
                f"{name}: fit, score",
                f"{method['fit_seconds']:.2f} s",
                f"{method['score_seconds']:.2f} s",
                f"AUC {method['auc']:.4f}",
            )
        print_result(
            "cut", run_hepmva(directory, "cut", "results/config", "--signal-efficiency", 0.9, "--best", "asimov")
        )


def _measure_memory() -> None:
    with create_ntuples(10_000_000, 28, methods={"bdt": GRADIENT_BDT}) as (directory, _):
        print_result("train", run_hepmva(directory, "train", "config.yaml", "--fresh"))
        print_result(
            "apply", run_hepmva(directory, "apply", "results/config", "signal.root", "background.root", "-o", "scored/")
        )


def _time_loading() -> None:
    with create_ntuples(1_000_000, 28, methods=["fisher"]) as (directory, _):
        loaded = load_config(directory / "config.yaml")
        files = [f"{directory}/{kind}.root:Events" for kind in ("signal", "background")]
        readers = {
            "hepmva": lambda: load_events(loaded, find_inputs(loaded), lambda fraction: None),
            "uproot.iterate": lambda: sum(
                1 for _ in uproot.iterate(files, [*tmva.make_variable_names(28), "w"], library="np")
            ),
        }
        for name, read in readers.items():
            print_row(name, f"{min(timeit.repeat(read, number=1, repeat=3)):.2f} s")


def get_cases() -> dict[str, Callable[[], None]]:
    return {
        "command/small": _time_small_input,
        "command/six-methods": _time_six_methods,
        "command/one-bdt": _time_one_bdt,
        "command/defaults-200k": partial(_time_default_methods, 200_000, 8),
        "command/defaults-10M": partial(_time_default_methods, 10_000_000, 28),
        "command/memory": _measure_memory,
        "command/loading": _time_loading,
    }
