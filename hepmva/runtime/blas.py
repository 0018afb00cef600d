"""A reference-counted limit of BLAS to one thread, which threads may acquire and release in any order."""

import functools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import threadpoolctl

# threadpoolctl 3.8 ignores all threads but the first that sets OpenBLAS's limit, until that is cleared.
_clear_controlling_thread = getattr(threadpoolctl.OpenBLASController, "clear_controlling_thread", lambda force: None)


@functools.lru_cache(1)
def _find_libraries(module_count: int) -> tuple[list[Any], list[Any]]:
    """Return the BLAS libraries whose thread count is per process, and those where it is per thread."""
    # The search takes milliseconds. Only an import can add a library, so `module_count` is the cache key.
    libraries = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    per_thread = [
        library
        for library in libraries
        if library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp"
    ]
    return [library for library in libraries if library not in per_thread], per_thread


def _set_thread_count(library: Any, thread_count: int) -> None:
    if library.num_threads != thread_count:
        _clear_controlling_thread(force=True)
        library.set_num_threads(thread_count)
        _clear_controlling_thread(force=True)


class _BlasLimit:
    """A reference-counted limit. The last release restores the original thread counts."""

    def __init__(self) -> None:
        self._reference_count = 0
        self._original_counts: dict[str, tuple[Any, int]] = {}

    def acquire(self, libraries: list[Any]) -> None:
        self._reference_count += 1
        for library in libraries:
            if library.filepath not in self._original_counts:
                self._original_counts[library.filepath] = library, library.num_threads
                _set_thread_count(library, 1)

    def release(self) -> None:
        self._reference_count -= 1
        while self._original_counts and not self._reference_count:
            _set_thread_count(*self._original_counts.popitem()[1])


class _ThreadLocalBlasLimit(_BlasLimit, threading.local):
    """The limit of libraries whose thread count is per thread."""


_process_limit, _thread_limit, _lock = _BlasLimit(), _ThreadLocalBlasLimit(), threading.Lock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread in the block. In most builds the limit applies to the whole process."""
    per_process, per_thread = _find_libraries(len(sys.modules))
    with _lock:
        _process_limit.acquire(per_process)
        _thread_limit.acquire(per_thread)
    try:
        yield
    finally:
        with _lock:
            _process_limit.release()
            _thread_limit.release()
