"""Task execution on Dask workers.

Each task is assigned to a worker with a free thread. Dask's own placement would queue all fits on the worker
that holds the events, and delete other workers' replicas between fits.
"""

import operator
import pickle
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent import futures
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, cast, override

from distributed import Future, KilledWorker

from hepmva.execution.cluster.connection import ClusterError, Connection
from hepmva.execution.cluster.existing import connect_to_scheduler
from hepmva.execution.cluster.managed import start_cluster
from hepmva.execution.cluster.options import ClusterOptions
from hepmva.runtime.executor import Executor
from hepmva.runtime.threads import limit_threads
from hepmva.utils.errors import InputError, collect_warnings, warn
from hepmva.utils.fingerprints import get_code_fingerprint
from hepmva.utils.progress import Progress, ignore_progress, log

MAX_ATTEMPTS = 4
FIRST_NOTICE_SECONDS = 15
_MAX_STATUS_INTERVAL_SECONDS = 60
_POLL_INTERVAL_SECONDS = 0.1
_RETRY_DELAY_SECONDS = 0.5
_MAX_THREADS = 10_000
_RESUME_HINT = "Run the same command again to resume from the finished tasks."


@dataclass(frozen=True)
class _TaskRunner:
    """A worker's copy of the shared data. Tasks arrive pickled, so the scheduler does not import hepmva."""

    shared: Any
    core_count: int

    def __call__(self, payload: bytes) -> tuple[Any, Exception | None, list[str]]:
        task, arguments = pickle.loads(payload)
        with collect_warnings() as warnings, limit_threads(self.core_count):
            try:
                return task(self.shared, *arguments, ignore_progress), None, warnings
            except (InputError, MemoryError, OSError) as error:
                # Returned, because Dask logs a traceback for a raised exception.
                return None, error, warnings


@dataclass
class _WorkerState:
    task_count: int = 0
    shared: Any = None
    runner: Future | None = None
    scatter_lock: threading.Lock = field(default_factory=threading.Lock)


class DaskExecutor(Executor):
    """Runs tasks on a Dask cluster, and retries those whose worker is lost. It is thread-safe.

    Args:
        connection: The connection to the scheduler.
        core_count: The number of cores that one task may use.
    """

    def __init__(self, connection: Connection, core_count: int) -> None:
        self.connection = connection
        self._core_count = core_count
        self._thread_counts: dict[str, int] = {}
        self._states: defaultdict[str, _WorkerState] = defaultdict(_WorkerState)
        # Only the holder of this lock polls the cluster.
        self._poll_lock = threading.Lock()
        self._slot_released = threading.Condition()
        self._failure: Exception | None = None

    def close(self) -> None:
        """Cancel the calls that are waiting for a worker, and release the shared data."""
        self._failure = futures.CancelledError()
        self._states.clear()

    def _fetch_thread_counts(self) -> dict[str, int]:
        if self._failure:
            raise self._failure
        try:
            self._thread_counts = dict(self.connection.client.nthreads())
        except (OSError, RuntimeError) as error:
            self._failure = ClusterError(f"the Dask scheduler is unreachable ({error}). {_RESUME_HINT}")
            raise self._failure from error
        return self._thread_counts

    def _wait_for_workers(self) -> dict[str, int]:
        """Status queries back off, because a batch system is shared by many users."""
        start_time, next_query = time.monotonic(), 0.0
        while not (thread_counts := self._fetch_thread_counts()):
            if (elapsed := time.monotonic() - start_time) >= next_query:
                next_query = elapsed + min(1 + elapsed, _MAX_STATUS_INTERVAL_SECONDS)
                try:
                    description = self.connection.describe_pending_workers()
                except ClusterError as error:
                    self._failure = error
                    raise
                if elapsed >= FIRST_NOTICE_SECONDS:
                    log.warning("Waiting for %s", description)
            time.sleep(_POLL_INTERVAL_SECONDS)
        return thread_counts

    @override
    def get_slot_count(self) -> int:
        """Wait for at least one worker, and return the total number of worker threads."""
        with self._poll_lock:
            return sum(self._wait_for_workers().values())

    def _acquire_slot(self, shared: Any) -> tuple[str, _WorkerState]:
        """Reserve a thread on the least busy worker, preferring one that already has `shared`."""
        with self._poll_lock:
            while True:
                thread_counts = self._wait_for_workers()
                with self._slot_released:
                    states = [(address, self._states[address]) for address in thread_counts]
                    if free := [item for item in states if item[1].task_count < thread_counts[item[0]]]:
                        address, state = min(free, key=lambda item: (item[1].task_count, item[1].shared is not shared))
                        state.task_count += 1
                        return address, state
                    self._slot_released.wait(_POLL_INTERVAL_SECONDS)

    def _check_code_version(self, address: str) -> None:
        try:
            fingerprint = self.connection.client.run(get_code_fingerprint, workers=[address])[address]
        except ImportError, AttributeError:
            fingerprint = None
        if fingerprint != get_code_fingerprint():
            raise ClusterError(
                f"the worker at {address} has {'a different' if fingerprint else 'no compatible'} version "
                "of hepmva, so its results could differ. Install this version for the workers and restart "
                "them."
            )

    def _scatter_once(self, address: str, state: _WorkerState, shared: Any) -> Future:
        with state.scatter_lock:
            if state.runner is None or state.runner.status != "finished" or state.shared is not shared:
                try:
                    self._check_code_version(address)
                    state.runner = self.connection.client.scatter(
                        _TaskRunner(shared, self._core_count), workers=[address], hash=False, timeout=1
                    )
                except ClusterError:
                    raise
                except (OSError, KeyError) as error:
                    # KeyError: the scheduler has already removed the worker.
                    raise futures.CancelledError(repr(error)) from error
                state.shared = shared
            return state.runner

    @override
    def call[Result](
        self, task: Callable[..., Result], shared: Any, *arguments: Any, progress: Progress = ignore_progress
    ) -> Result:
        """Run `task` on a worker, as described in the base class. `progress` is not called."""
        payload = pickle.dumps((task, arguments))
        for _ in range(MAX_ATTEMPTS):
            address, state = self._acquire_slot(shared)
            try:
                runner = self._scatter_once(address, state, shared)
                # The scheduler cancels this future if `runner` is lost with its worker.
                result, error, warnings = self.connection.client.submit(
                    operator.call, runner, payload, workers=[address], allow_other_workers=True, pure=False
                ).result()
                break
            except (futures.CancelledError, KilledWorker) as loss:
                if self._failure:
                    raise self._failure from loss
                log.warning("Lost the worker at %s. Its task is resubmitted.", address)
                state.runner, last_loss = None, loss
                time.sleep(_RETRY_DELAY_SECONDS)
            finally:
                with self._slot_released:
                    state.task_count -= 1
                    self._slot_released.notify()
        else:
            raise ClusterError(
                f"{MAX_ATTEMPTS} workers were lost while running the same task. Increase their memory or "
                f"time limit. {_RESUME_HINT}"
            ) from last_loss
        for message in warnings:
            warn(message)
        if error:
            raise error
        return cast(Result, result)

    @override
    def map[Item, Result](self, function: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result]:
        """Yield `function(item)` in order, consuming `items` only as fast as worker threads become free."""
        pool = futures.ThreadPoolExecutor(_MAX_THREADS, "hepmva-dispatch")
        ordered: deque[futures.Future[Result]] = deque()
        running: set[futures.Future[Result]] = set()
        try:
            for item in items:
                ordered.append(pool.submit(function, item))
                running.add(ordered[-1])
                # The one call in excess takes the next free slot, and keeps the thread counts current.
                while len(running) > sum(self._thread_counts.values()):
                    running = futures.wait(running, _POLL_INTERVAL_SECONDS, futures.FIRST_COMPLETED).not_done
                    while ordered and ordered[0].done():
                        yield ordered.popleft().result()
            while ordered:
                yield ordered.popleft().result()
        finally:
            pool.shutdown(wait=False)


@contextmanager
def open_dask_executor(cluster: ClusterOptions) -> Iterator[DaskExecutor]:
    """Start a cluster or connect to one, for the duration of the context.

    Args:
        cluster: The `cluster` section.

    Yields:
        An executor for the cluster.
    """
    connect = connect_to_scheduler if cluster.type == "address" else start_cluster
    with connect(cluster) as connection, closing(DaskExecutor(connection, cluster.cores)) as executor:
        yield executor
