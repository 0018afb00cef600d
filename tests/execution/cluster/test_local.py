"""Local clusters, with real worker processes."""

import asyncio
import copy
import ctypes
import os
import signal
import socket
import sys

import dask
import psutil
import pytest
from distributed import default_client, get_worker
from distributed.comm import get_address_host_port

from hepmva.execution import executors
from hepmva.execution.cluster.connection import ClusterError
from hepmva.execution.cluster.executor import MAX_ATTEMPTS
from hepmva.runtime import threads
from hepmva.utils.errors import InputError
from tests.execution.cluster.helpers import (
    assert_requires_cluster_key,
    get_cluster_processes,
    get_key_path,
    is_running,
    kill_worker_once,
    open_executor,
    run_function,
    wait_for_exit,
)
from tests.support.slurm import wait_until


@pytest.fixture(scope="module")
def module_executor():
    """Two workers, started with user settings under which Dask would stop them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL", "1s")
        patch.setenv("DASK_DISTRIBUTED__WORKER__LIFETIME__DURATION", "1s")
        with threads.limit_threads(7), open_executor({"cores": 3}) as executor:
            patch.undo()
            yield executor


@pytest.fixture
def executor(module_executor):
    assert wait_until(lambda: module_executor.get_slot_count() == 2)
    return module_executor


def test_workers_divide_available_cores_and_have_one_thread_each(executor):
    client = executor.connection.client
    assert list(client.nthreads().values()) == [1, 1]
    assert executor.call(run_function, threads.get_thread_count) == 3
    assert executor.call(run_function, os.getenv, "OPENBLAS_NUM_THREADS") == "3"
    assert not client.submit(lambda: get_worker().memory_manager.memory_limit).result()


def test_every_port_rejects_client_without_cluster_key(executor):
    assert_requires_cluster_key(executor.connection.client, worker_count=2)


def test_broken_tls_connection_does_not_affect_other_connections(executor):
    client = executor.connection.client
    pids = client.run(os.getpid)
    context = client.security.get_connection_args("client")["ssl_context"]
    for address in 5 * [client.scheduler.address, *pids]:
        with context.wrap_socket(socket.create_connection(get_address_host_port(address))) as stream:
            assert stream.recv(2**16)
        assert client.submit(abs, -1, pure=False).result() == 1
    assert client.run(os.getpid) == pids


@pytest.mark.slow
def test_worker_that_holds_the_gil_is_not_restarted(executor):
    client = executor.connection.client
    pids = client.run(os.getpid)
    assert client.submit(lambda: ctypes.PyDLL(None).sleep(2)).result() == 0
    assert client.run(os.getpid) == pids
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.worker_ttl) is None


def test_map_preserves_order_and_uses_all_workers(executor, tmp_path):
    def wait_for_other_task(index):
        (tmp_path / str(index)).touch()
        assert wait_until((tmp_path / str(1 - index)).exists)
        return index, os.getpid()

    results = list(executor.map(lambda i: executor.call(run_function, wait_for_other_task, i), range(2)))
    indices, pids = zip(*results, strict=True)
    assert indices == (0, 1)
    assert len(set(pids)) == 2


def test_task_exception_is_raised_without_retry(executor, caplog):
    with pytest.raises(ZeroDivisionError):
        executor.call(run_function, divmod, 1, 0)
    with pytest.raises(FileNotFoundError):
        executor.call(run_function, os.stat, "")
    assert "Lost the worker" not in caplog.text


@pytest.mark.slow
def test_task_of_lost_worker_is_retried_and_worker_is_restarted(executor, tmp_path, caplog):
    assert psutil.pid_exists(executor.call(run_function, kill_worker_once, tmp_path / "marker"))
    assert caplog.text.count("Lost the worker") == 1
    assert wait_until(lambda: executor.get_slot_count() == 2)


@pytest.mark.slow
def test_task_that_kills_every_worker_fails(executor):
    with pytest.raises(ClusterError, match=f"{MAX_ATTEMPTS} workers were lost"):
        executor.call(run_function, signal.raise_signal, signal.SIGKILL)


@pytest.mark.slow
def test_exception_in_notebook_stops_cluster_and_preserves_dask_settings():
    settings, processes, key_paths = copy.deepcopy(dask.config.config), [], []

    async def run_cell():
        with open_executor(1) as executor:
            processes.extend(get_cluster_processes(executor.connection.client))
            key_paths.append(get_key_path(executor.connection.client))
            with pytest.raises(ValueError, match="No clients found"):
                default_client()
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        asyncio.run(run_cell())
    assert not is_running(processes[0])
    assert wait_for_exit(processes)
    assert not key_paths[0].parent.exists()
    assert dask.config.config == settings


@pytest.mark.slow
def test_script_without_main_guard_or_home_has_no_output_or_leftover_files(start_script, tmp_path):
    working_directory, temporary_directory = tmp_path / "work", tmp_path / "it's temporary"
    working_directory.mkdir()
    temporary_directory.mkdir()
    (working_directory / "select.py").write_text("raise SystemExit('a user module was imported')")
    environment = {"TMPDIR": str(temporary_directory), "PYTHONPATH": os.pathsep.join(sys.path)}
    script, processes, _ = start_script("1", cwd=working_directory, env=environment)
    assert script.communicate(timeout=120) == ("", "")
    assert script.returncode == 0
    assert wait_for_exit(processes)
    assert [path.name for path in working_directory.iterdir()] == ["select.py"]
    assert not [*temporary_directory.glob("hepmva-cluster*"), *temporary_directory.glob("dask*")]


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGKILL"])
@pytest.mark.slow
def test_signal_to_process_group_leaves_no_process_or_key(start_script, signal_name):
    script, processes, key_path = start_script("1")
    os.killpg(script.pid, signal.Signals[signal_name])
    script.wait(120)
    assert wait_for_exit(processes)
    assert not key_path.parent.exists()


@pytest.mark.slow
def test_workers_exit_when_host_process_is_killed(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with dask.config.set({"distributed.comm.timeouts.connect": "5s"}), open_executor(1) as executor:
        processes = get_cluster_processes(executor.connection.client)
        processes[0].kill()
        assert wait_for_exit(processes)
        with pytest.raises(ClusterError, match="scheduler is unreachable"):
            executor.call(run_function, os.getpid)


@pytest.mark.slow
def test_worker_startup_failure_reports_log(monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__PRELOAD", "['missing_module']")
    with pytest.raises(ClusterError, match="missing_module"), open_executor(1):
        pass


def test_missing_dependency_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r'pip install "\.\[cluster\]"'), executors.open_executor(None, 1):
        pass
