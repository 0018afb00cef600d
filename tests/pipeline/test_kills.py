"""Real processes that are killed at random times, or that exceed a file size limit."""

import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import hepmva

pytestmark = pytest.mark.slow

ATTEMPT_COUNT = int(os.environ.get("HEPMVA_TEST_KILLS", "24"))
TRAIN = ("train", "c.yaml", "-o", "out")
APPLY = ("apply", "reference", "in*.root", "-o", "out/")

_COMMAND = """
import os, resource, sys
from hepmva.cli import run
os.chdir(directory)
os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
sys.stderr = open(pipe.fileno(), "w", buffering=1, closefd=False)
resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size))
sys.argv = ["hepmva", *arguments]
run()
"""


class Command:
    """A command forked from a server with the imports preloaded, so that a kill interrupts hepmva's own code."""

    def __init__(self, *arguments, max_file_size=resource.RLIM_INFINITY):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(
            ["hepmva.pipeline.training.command", "hepmva.pipeline.applying.command", "hepmva.cli.display"]
        )
        self._pipe, pipe = context.Pipe(duplex=False)
        names = {"directory": os.getcwd(), "arguments": arguments, "max_file_size": max_file_size, "pipe": pipe}  # noqa: PTH109
        self._process = context.Process(target=exec, args=(_COMMAND, names))
        self._process.start()
        pipe.close()

    def wait_or_kill(self, timeout=None, kill_signal=signal.SIGKILL):
        self._process.join(timeout)
        if self._process.is_alive():
            os.kill(self._process.pid, kill_signal)
        with open(self._pipe.fileno(), closefd=False) as stream:
            self.log = stream.read()
        self._process.join()
        return self._process.exitcode


def measure_duration(*arguments):
    assert Command(*arguments[:-1], "warm/").wait_or_kill() == 0
    start = time.perf_counter()
    assert Command(*arguments[:-1], "timed/").wait_or_kill() == 0
    return time.perf_counter() - start


@pytest.fixture
def reference_outputs(workspace):
    methods = {"fisher": None, "bdt": {"trees": 30}, "likelihood": None}
    workspace.train("reference", methods=methods, split={"folds": 4, "event_id": "event"})
    return workspace.read_outputs("reference")


def kill_repeatedly(workspace, arguments, check_partial_output, check_final_output):
    """Kill successive runs, check the output after each, and periodically let one finish."""
    rng, max_delay, kill_count = np.random.default_rng(0), measure_duration(*arguments), 0
    attempt = 0
    while attempt < ATTEMPT_COUNT or kill_count < ATTEMPT_COUNT // 4:
        attempt += 1
        kill_signal = rng.choice([signal.SIGKILL, signal.SIGTERM])
        status = Command(*arguments).wait_or_kill(rng.uniform(0, max_delay), kill_signal)
        kill_count += status != 0
        if status == 0:
            max_delay *= 0.8  # The delay adapts to the machine's load, so the loop reaches its kill count.
        check_partial_output()
        if status == 0 or attempt % 4 == 0:
            workspace.run_command(*arguments)
            check_final_output()
            assert not list((workspace.directory / "out").rglob("*.partial"))
            shutil.rmtree(workspace.directory / "out")


def test_training_resumes_after_kills(workspace, reference_outputs):
    def check_final_output():
        assert workspace.read_outputs() == reference_outputs

    def check_partial_output():
        if any(path.name != ".hepmva" for path in (workspace.directory / "out").glob("*")):
            hepmva.load_results("out")
            check_final_output()

    kill_repeatedly(workspace, TRAIN, check_partial_output, check_final_output)


def test_applying_resumes_after_kills(workspace, reference_outputs):
    for index in range(12):
        workspace.write_ntuple(f"in{index}.root", workspace.generate_events(0.2, 3000, first_id=10_000 * index))
    workspace.run_command(*APPLY[:-1], "expected/")

    def check_partial_output():
        for path in (workspace.directory / "out").glob("[!.]*"):
            assert workspace.read_tree(path).tolist() == workspace.read_tree(f"expected/{path.name}").tolist()

    def check_final_output():
        assert len(list((workspace.directory / "out").iterdir())) == 12
        check_partial_output()

    kill_repeatedly(workspace, APPLY, check_partial_output, check_final_output)


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on Linux's limit of file size")
def test_training_resumes_after_exceeding_file_size_limit(workspace, reference_outputs):
    measure_duration(*TRAIN)
    for max_file_size in (10, 6_000, 12_000, 40_000, 60_000):
        command = Command(*TRAIN, max_file_size=max_file_size)
        assert command.wait_or_kill() == 1
        assert "run the same command again" in command.log
        assert "Traceback" not in command.log
        assert [path.name for path in (workspace.directory / "out").iterdir()] == [".hepmva"]
    assert workspace.run_and_list_fits(*TRAIN) == []
    assert workspace.read_outputs() == reference_outputs


def test_concurrent_runs_leave_complete_results_of_one(workspace, reference_outputs):
    workspace.run_command("train", "c.yaml", "-o", "other", "--set", "seed=2")
    commands = [Command(*TRAIN, "--set", f"seed={seed}") for seed in (1, 2, 1, 2)]
    assert [command.wait_or_kill() for command in commands] == [0] * 4
    assert workspace.read_outputs() in (reference_outputs, workspace.read_outputs("other"))


def test_results_are_identical_with_cold_and_warm_kernel_cache(workspace):
    workspace.write_config(methods={"bdt": {"trees": 30, "transform": "pca"}})
    environment = os.environ | {"NUMBA_CACHE_DIR": str(workspace.directory / "kernels")}
    for output in ("cold", "warm"):
        command = [sys.executable, "-m", "hepmva", *TRAIN[:-1], output]
        subprocess.run(command, env=environment, check=True, capture_output=True)
    assert workspace.read_outputs("cold") == workspace.read_outputs("warm")
