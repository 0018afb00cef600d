"""The process that holds Dask's cluster object for a command.

A separate process is needed for three reasons: it can cancel jobs after a SIGKILL of the command, workers
spawned from it do not import the user's script, and its Dask settings do not affect the user's own.

The first request on the pipe is the `cluster` section and the grid proxy, and its response is the scheduler
address and the key file. The response to each later request describes the pending workers.
"""

import asyncio
import multiprocessing
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from multiprocessing.connection import Connection as PipeEnd
from pathlib import Path
from typing import Any

import dask
from distributed import LocalCluster, Nanny, Status

from hepmva.execution.cluster.connection import ClusterError
from hepmva.execution.cluster.jobs import BatchWorkers
from hepmva.execution.cluster.servers import KEY_FILE, NoHttpScheduler, NoHttpWorker, load_key_file, write_key_file
from hepmva.utils.errors import InputError

_POLL_INTERVAL_SECONDS = 0.05


class _NoHttpNanny(Nanny):  # type: ignore[misc]
    """`LocalCluster` takes the class of the nanny, but not that of the nanny's worker."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, worker_class=NoHttpWorker, **kwargs)


class _LocalWorkers:
    """A `LocalCluster` on loopback, with the same interface as `BatchWorkers`."""

    def __init__(self, worker_count: int, directory: Path) -> None:
        self.key_path = directory / KEY_FILE
        self._worker_count = worker_count

    async def start(self, is_needed: Callable[[], bool]) -> str:
        write_key_file(self.key_path)
        self._dask_cluster = LocalCluster(
            n_workers=self._worker_count,
            threads_per_worker=1,
            # A fit's memory cannot be spilled to disk, so a paused worker would never resume.
            memory_limit=0,
            host="127.0.0.1",
            protocol="tls",
            security=load_key_file(self.key_path),
            worker_class=_NoHttpNanny,
            dashboard_address=None,
            asynchronous=True,
        )
        self._dask_cluster.scheduler_spec["cls"] = NoHttpScheduler
        await self._dask_cluster
        return str(self._dask_cluster.scheduler_address)

    async def describe_pending(self) -> str:
        if not any(nanny.status == Status.running for nanny in self._dask_cluster.workers.values()):
            raise RuntimeError("The local workers cannot be restarted.")
        return "the local workers to restart"

    async def close(self) -> None:
        """Dask's own shutdown waits for running tasks, whose results are no longer needed."""
        for process in multiprocessing.active_children():
            process.kill()
            process.join()


async def _serve_requests(pipe: PipeEnd, parent_pid: int) -> None:
    cluster, proxy = pipe.recv()
    # Signals only set a flag, so that they interrupt neither a submission nor the cleanup.
    stop_requested = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop_requested.set)

    def is_needed() -> bool:
        return not stop_requested.is_set() and os.getppid() == parent_pid

    async with AsyncExitStack() as stack:
        scratch_directory = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="hepmva-cluster-", ignore_cleanup_errors=True)
        )
        dask.config.set({"temporary-directory": scratch_directory})
        workers: _LocalWorkers | BatchWorkers
        if cluster.type == "local":
            workers = _LocalWorkers(cluster.workers, Path(scratch_directory))
        else:
            workers = BatchWorkers(cluster, proxy)
        stack.push_async_callback(workers.close)
        pipe.send((await workers.start(is_needed), workers.key_path))
        while is_needed():
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            if pipe.poll():
                pipe.recv()
                pipe.send(await workers.describe_pending())


async def _run_host(pipe: PipeEnd, parent_pid: int) -> None:
    try:
        await _serve_requests(pipe, parent_pid)
    except (InputError, ClusterError) as error:
        with suppress(ConnectionError):
            pipe.send(error)
    except Exception:
        traceback.print_exc()
    # A regular exit would let the nannies restart their workers.
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(_run_host(PipeEnd(int(sys.argv[1])), int(sys.argv[2])))
