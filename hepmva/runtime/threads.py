"""One thread pool for all of hepmva, and the number of cores that it may use."""

import functools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context

from hepmva.runtime import cpu_count
from hepmva.runtime.blas import limit_blas_threads

_thread_limit: ContextVar[int | None] = ContextVar("threads", default=None)


def get_thread_count() -> int:
    """Return the current thread limit. It is 1 inside a pool task, so that nested work cannot deadlock."""
    return _thread_limit.get() or cpu_count.get_available_cpu_count()


@contextmanager
def limit_threads(threads: int | None) -> Iterator[None]:
    """Use at most `threads` threads in the block. None keeps the current limit.

    BLAS is limited to one thread: more would oversubscribe the cores, and change the rounding.
    """
    token = _thread_limit.set(threads or get_thread_count())
    try:
        with limit_blas_threads():
            yield
    finally:
        _thread_limit.reset(token)


@functools.cache
def _get_pool(thread_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count, "hepmva")


# A forked child inherits the pools but none of their threads.
os.register_at_fork(after_in_child=_get_pool.cache_clear)


def _submit_task[Item, Result](thread_count: int, function: Callable[[Item], Result], item: Item) -> Future[Result]:
    """Start a task that sees the caller's context variables."""
    return _get_pool(thread_count).submit(copy_context().run, _run_single_threaded, function, item)


def _run_single_threaded[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    with limit_threads(1):
        return function(item)


def _cancel_and_wait[Result](futures: Iterable[Future[Result]]) -> None:
    """Cancel pending tasks and wait for running ones, which may use resources that the caller will release."""
    if running := [future for future in futures if not future.cancel() and not future.done()]:
        wait(running)


def parallel_imap[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], max_prefetch: int | None = None
) -> Generator[Result]:
    """Map a function lazily and in parallel, with bounded memory.

    Args:
        function: Called with each item.
        items: The inputs, which are consumed on demand.
        max_prefetch: The maximum number of results computed in advance. By default, the thread count.

    Yields:
        The results, in the order of `items`.
    """
    thread_count = get_thread_count()
    if thread_count == 1:
        yield from (_run_single_threaded(function, item) for item in items)
        return
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(_submit_task(thread_count, function, item))
            if len(pending) > min(thread_count, max_prefetch or thread_count):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        _cancel_and_wait(pending)


def parallel_map[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `[function(item) for item in items]`, computed in parallel."""
    items = list(items)
    with limit_blas_threads():
        if len(items) < 2 or get_thread_count() == 1:
            return [function(item) for item in items]
        futures = [_submit_task(get_thread_count(), function, item) for item in items]
        try:
            return [future.result() for future in futures]
        finally:
            _cancel_and_wait(futures)


def split_into_blocks(length: int, size: int) -> list[slice]:
    """Split `range(length)` into consecutive slices of at most `size` elements.

    >>> split_into_blocks(5, 3)
    [slice(0, 3, None), slice(3, 5, None)]
    """
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
