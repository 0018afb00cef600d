"""Worker processes that draw figures, since matplotlib holds the GIL.

They are plain subprocesses. `multiprocessing` would import the caller's main module again, which reruns a
script that has no main guard. A worker exits when its stdin closes, so it cannot outlive a killed parent.
"""

import gc
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from subprocess import PIPE, Popen
from typing import Any

from hepmva.runtime import threads

type Worker = Popen[bytes]

_MAX_PROCESSES = 8


@contextmanager
def start_workers() -> Iterator[list[Worker]]:
    """Start one worker fewer than the thread limit, for one call of `render` or `render_comparison`.

    The workers import matplotlib while the caller continues, and are stopped on exit.

    Yields:
        The workers.
    """
    command = [sys.executable, "-P", "-m", __name__]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
        "MPLBACKEND": "agg",
        "OPENBLAS_NUM_THREADS": "1",
    }
    with ExitStack() as stack:
        workers = []
        for _ in range(min(threads.get_thread_count(), _MAX_PROCESSES) - 1):
            workers.append(
                stack.enter_context(Popen(command, 0, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=environment))
            )
            stack.callback(workers[-1].kill)
        yield workers


def map_batches[Item, Result](
    function: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item], workers: Sequence[Worker]
) -> list[Result]:
    """Compute `function(items)` in interleaved batches: one in this process, and one in each worker.

    Args:
        function: A picklable function that returns one result for each item.
        items: Picklable items.
        workers: Unused workers from `start_workers`.

    Returns:
        The results, in the order of `items`.
    """
    stride = len(workers) + 1
    results: list[Any] = [None] * len(items)
    with ThreadPoolExecutor(stride) as executor:
        requests = [pickle.dumps((function, items[index::stride])) for index in range(1, stride)]
        replies = [
            executor.submit(worker.communicate, request) for worker, request in zip(workers, requests, strict=True)
        ]
        try:
            results[::stride] = function(items[::stride])
            for index, (worker, reply) in enumerate(zip(workers, replies, strict=True), 1):
                output, errors = reply.result()
                if worker.returncode:
                    details = errors.decode(errors="replace")
                    raise RuntimeError(f"A figure worker exited with status {worker.returncode}.\n{details}")
                results[index::stride] = pickle.loads(output)
        finally:
            for worker in workers:
                worker.kill()
    return results


if __name__ == "__main__":
    gc.set_threshold(200_000)
    import hepmva.report.files  # noqa: F401 - loads matplotlib before the request arrives

    batch_function, batch = pickle.load(sys.stdin.buffer)
    pickle.dump(batch_function(batch), sys.stdout.buffer)
    gc.freeze()
