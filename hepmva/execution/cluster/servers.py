"""Credentials and settings of the Dask servers that hepmva starts: mutual TLS only, and no HTTP port."""

import os
import ssl
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from distributed import Scheduler, Security, Worker
from distributed.comm import get_address_host
from distributed.utils import get_ip

KEY_FILE = "keys.pem"
PYTHON_COMMAND = (sys.executable, "-P")
"""With -P, files in the working directory do not shadow modules."""

_DASK_SETTINGS: dict[str, object] = {
    # A task that holds the GIL suppresses heartbeats. A dead worker is detected by its TCP connection.
    "scheduler.worker-ttl": None,
    "comm.timeouts.connect": "5 minutes",
    "comm.timeouts.tcp": "5 minutes",
    # After this timeout, Dask cancels the job or nanny of a worker that is still restarting.
    "deploy.lost-worker-timeout": "1 hour",
    # The user's settings for other clusters must not stop or redirect this one.
    "scheduler.idle-timeout": None,
    "scheduler.no-workers-timeout": None,
    "scheduler.contact-address": None,
    "worker.lifetime.duration": None,
    # Dask's default makes every large allocation a system call.
    "nanny.pre-spawn-environ": {"MALLOC_TRIM_THRESHOLD_": None},
    # There is no dashboard to display diagnostics, and sampling them competes with tasks for the GIL.
    "scheduler.http.routes": [],
    "worker.http.routes": [],
    "worker.profile.enabled": False,
    "admin.tick.interval": "500ms",
    "admin.tick.limit": "1 hour",
    "admin.system-monitor.gil.enabled": False,
    "diagnostics.nvml": False,
}


def get_server_environment(core_count: int) -> dict[str, str]:
    """Build the environment variables of a scheduler or worker process.

    Args:
        core_count: The size of the native libraries' thread pools.

    Returns:
        Variables that set this process's import path, the thread pool sizes and the Dask settings.
    """
    return {
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        **{f"{library}_NUM_THREADS": str(core_count) for library in ("OMP", "OPENBLAS", "MKL")},
        **{
            f"DASK_DISTRIBUTED__{key.upper().replace('.', '__').replace('-', '_')}": repr(value)
            for key, value in _DASK_SETTINGS.items()
        },
    }


def write_key_file(path: Path) -> None:
    """Generate a private key and a self-signed certificate for one cluster.

    Args:
        path: The PEM file to create, readable only by its owner.
    """
    security = Security.temporary()
    path.touch(0o600, exist_ok=False)
    path.write_text(security.tls_client_key + security.tls_client_cert, encoding="ascii")


def load_key_file(path: Path) -> Security:
    """Load the credentials of a cluster.

    Args:
        path: A file from `write_key_file`.

    Returns:
        Credentials for all roles, which accept only peers that have the same key.
    """
    fields = [f"tls_{role}_{part}" for role in ("client", "scheduler", "worker") for part in ("cert", "key")]
    return Security(require_encryption=True, **dict.fromkeys(["tls_ca_file", *fields], str(path)))


def _clear_errors_on_failure(method: Callable[..., Any]) -> Callable[..., Any]:
    def call_method(*args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except ssl.SSLWantReadError, ssl.SSLWantWriteError:
            raise
        except OSError:
            # Starting a handshake clears the thread's OpenSSL error queue.
            with suppress(ssl.SSLError):
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_side=True).do_handshake()
            raise

    return call_method


class _IsolatedSslSocket(ssl.SSLSocket):
    """Works around CPython issue 148594: one connection's error also fails the thread's other connections."""

    read = _clear_errors_on_failure(ssl.SSLSocket.read)
    send = _clear_errors_on_failure(ssl.SSLSocket.send)
    do_handshake = _clear_errors_on_failure(ssl.SSLSocket.do_handshake)


class _ServerMixin:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # Servers run in dedicated processes, so this does not affect the user's own.
        ssl.SSLContext.sslsocket_class = _IsolatedSslSocket
        super().__init__(*args, **kwargs)

    def start_http_server(self, *_: Any, **__: Any) -> None:
        """Dask opens an unauthenticated HTTP port even without a dashboard, and no option disables it."""
        self.http_server = SimpleNamespace(port=0, stop=lambda: None)


class NoHttpScheduler(_ServerMixin, Scheduler):  # type: ignore[misc]
    """A Dask scheduler without an HTTP server."""


class NoHttpWorker(_ServerMixin, Worker):  # type: ignore[misc]
    """A Dask worker without an HTTP server, by default on the interface that routes to the scheduler."""

    def __init__(self, scheduler_ip: str, **options: Any) -> None:
        # Under a nanny, Dask would listen on all interfaces.
        if not (options.get("host") or options.get("interface")):
            options["host"] = get_ip(get_address_host(scheduler_ip))
        super().__init__(scheduler_ip, **options)
