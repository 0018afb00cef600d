import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy  # noqa: F401 - loads a BLAS
import pytest
from threadpoolctl import ThreadpoolController

from hepmva.runtime import threads
from hepmva.runtime.blas import limit_blas_threads
from hepmva.utils.errors import collect_warnings, warn


@pytest.fixture
def blas_threads():
    """A function that returns the BLAS libraries' thread counts, which start at 4."""
    libraries = ThreadpoolController().select(user_api="blas")
    if {library.get("threading_layer") for library in libraries.info()} != {"pthreads"}:
        pytest.skip("needs a BLAS with one pool for the process")
    with libraries.limit(limits=4):
        yield lambda: {library["num_threads"] for library in libraries.info()}


def test_blas_limits_overlap_in_any_order(blas_threads):
    limits = (1, 2, 3)
    with ExitStack() as stack:
        owners = {limit: stack.enter_context(ThreadPoolExecutor(1)) for limit in limits}
        # A limit is acquired at its first occurrence in the sequence, and released at its second.
        for sequence in sorted(set(itertools.permutations(limits * 2))):
            acquired = {}
            for limit in sequence:
                if limit in acquired:
                    owners[limit].submit(acquired.pop(limit).close).result()
                else:
                    acquired[limit] = ExitStack()
                    owners[limit].submit(acquired[limit].enter_context, limit_blas_threads()).result()
                assert blas_threads() == {1 if acquired else 4}, sequence


def test_blas_stays_limited_under_concurrent_acquire_and_release(blas_threads):
    def get_limited_counts(_):
        with limit_blas_threads():
            return blas_threads()

    with ThreadPoolExecutor(8) as pool:
        assert set().union(*pool.map(get_limited_counts, range(2000))) == {1}
    assert blas_threads() == {4}


def test_exception_releases_the_blas_limit(blas_threads):
    with pytest.raises(ZeroDivisionError), threads.limit_threads(2):
        threads.parallel_map(lambda number: 1 / number, [1, 0])
    assert blas_threads() == {4}


@pytest.mark.skipif(threads.get_thread_count() < 2, reason="needs two cores")
def test_a_blas_that_loads_under_a_limit_is_limited_and_restored(run_python):
    code = """
import numpy, threadpoolctl
from hepmva.runtime import threads
def pools(_=None):
    return sorted(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
with threads.limit_threads(2):
    import scipy.linalg
    print(max(max(sizes) for sizes in threads.parallel_map(pools, range(2))))
print(min(pools()))
"""
    assert run_python(code, OPENBLAS_NUM_THREADS=2) == ["1", "2"]


@pytest.mark.parametrize("map_function", [threads.parallel_map, threads.parallel_imap])
@pytest.mark.parametrize("thread_count", [1, 3])
def test_tasks_see_the_callers_context_and_one_thread(blas_threads, map_function, thread_count):
    def run_task(number):
        warn(f"task {number}")
        return threads.get_thread_count(), blas_threads(), threading.current_thread() is threading.main_thread()

    with collect_warnings() as messages, threads.limit_threads(thread_count):
        assert list(map_function(run_task, range(5))) == [(1, {1}, thread_count == 1)] * 5
        assert threads.get_thread_count() == thread_count
    assert sorted(messages) == [f"task {number}" for number in range(5)]


def test_imap_prefetch_is_bounded_by_the_slot_cpu_count(run_python):
    code = """
import os
os.sched_getaffinity = lambda process: set(range(128))
from hepmva.runtime import threads
items = iter(range(1000))
next(threads.parallel_imap(abs, items))
print(next(items))
"""
    assert run_python(code, SLURM_CPUS_PER_TASK=1) == ["1"]
    assert run_python(code, SLURM_CPUS_PER_TASK=4) == ["5"]
