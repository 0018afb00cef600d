"""Connection to a cluster that hepmva starts. `hepmva.execution.cluster.host` is the other end."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from multiprocessing import Pipe
from typing import IO, Any

from distributed import Client

from hepmva.execution.batch.resources import find_grid_proxy
from hepmva.execution.cluster import host
from hepmva.execution.cluster.connection import ClusterError, Connection
from hepmva.execution.cluster.options import DEFAULT_JOBS, ClusterOptions
from hepmva.execution.cluster.servers import PYTHON_COMMAND, get_server_environment, load_key_file
from hepmva.runtime import threads

_LOG_TAIL_BYTES = 2000
_SHUTDOWN_TIMEOUT_SECONDS = 120


def _read_tail(log_file: IO[bytes]) -> str:
    offset = max(0, os.fstat(log_file.fileno()).st_size - _LOG_TAIL_BYTES)
    return os.pread(log_file.fileno(), _LOG_TAIL_BYTES, offset).decode(errors="replace").strip()


def _stop_process(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    # After a timeout or an interrupt, the process completes its cleanup by itself.
    with suppress(subprocess.TimeoutExpired):
        process.wait(_SHUTDOWN_TIMEOUT_SECONDS)


@contextmanager
def start_cluster(cluster: ClusterOptions) -> Iterator[Connection]:
    """Run a local or batch cluster for the duration of the context.

    Args:
        cluster: A `cluster` section of any type except `address`.

    Yields:
        The connection, once the local workers have started or all batch jobs are submitted.
    """
    is_local = cluster.type == "local"
    default_count = max(1, threads.get_thread_count() // cluster.cores) if is_local else DEFAULT_JOBS
    cluster = cluster.model_copy(update={"workers": cluster.workers or default_count})
    proxy = None if is_local else find_grid_proxy(cluster.seconds)
    with ExitStack() as stack:
        log_file = stack.enter_context(tempfile.TemporaryFile())
        pipe, host_pipe = Pipe()
        with host_pipe:
            # In its own session, the host survives a signal to this process group and can clean up.
            process = subprocess.Popen(
                [*PYTHON_COMMAND, "-m", host.__name__, str(host_pipe.fileno()), str(os.getpid())],
                pass_fds=[host_pipe.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                env=os.environ | get_server_environment(cluster.cores),
                start_new_session=True,
            )
        stack.callback(_stop_process, process)
        stack.enter_context(pipe)

        def send_request(request: object = None) -> Any:
            try:
                pipe.send(request)
                response = pipe.recv()
            except EOFError, OSError:
                raise ClusterError(f"the cluster has stopped. End of its log:\n{_read_tail(log_file)}") from None
            if isinstance(response, Exception):
                raise response
            return response

        address, key_path = send_request((cluster, proxy))
        client = Client(address, security=load_key_file(key_path), set_as_default=False)
        yield Connection(stack.enter_context(closing(client)), send_request)
