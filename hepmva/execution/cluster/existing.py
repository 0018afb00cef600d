"""Connection to a scheduler that the user runs. Its settings and workers are not modified."""

import asyncio
import json
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from distributed import Client, Security, rpc
from distributed.comm import get_address_host_port

from hepmva.execution.cluster.connection import Connection
from hepmva.execution.cluster.options import ClusterOptions, TlsOptions
from hepmva.utils.errors import InputError, make_missing_file_error
from hepmva.utils.paths import expand_user

PROBE_TIMEOUT_SECONDS = 10


def _require_file(description: str, name: str) -> Path:
    path = expand_user(name)
    if not path.is_file():
        raise make_missing_file_error(description, path)
    return path


def _read_scheduler_address(name: str) -> str:
    path = _require_file("scheduler file", name)
    try:
        return str(ClusterOptions.model_validate({"address": str(json.loads(path.read_bytes())["address"])}).address)
    except ValueError, KeyError, TypeError, RecursionError:
        raise InputError(
            f"cluster.scheduler_file: '{name}' contains no tcp:// or tls:// address. Use the file written "
            "by 'dask scheduler --scheduler-file'."
        ) from None


def _load_security(tls: TlsOptions | None) -> Security:
    """Without `tls`, the credentials come from the user's Dask settings."""
    if tls is None:
        return Security()
    ca, cert, key = (str(_require_file("TLS file", name)) for name in (tls.ca, tls.cert, tls.key or tls.cert))
    return Security(require_encryption=True, tls_ca_file=ca, tls_client_cert=cert, tls_client_key=key)


def _get_connection_args(address: str, security: Security) -> dict[str, Any]:
    try:
        arguments: dict[str, Any] = security.get_connection_args("client")
    except OSError as error:
        raise InputError(
            f"cluster.tls: the files cannot be loaded ({error}). They must be in PEM format, and 'key' must "
            "match 'cert'."
        ) from None
    if address.startswith("tls://") and arguments["ssl_context"] is None:
        raise InputError(f"cluster: {address} requires credentials. Add 'tls: {{ca: FILE, cert: FILE, key: FILE}}'.")
    if address.startswith("tcp://") and security.require_encryption:
        raise InputError(f"cluster: TLS is required, but {address} is unencrypted. Use a tls:// address.")
    return arguments


def _probe_scheduler(address: str, connection_args: dict[str, Any]) -> None:
    """Dask's client retries a closed port, and blocks on one that uses another protocol."""
    try:
        socket.create_connection(get_address_host_port(address), PROBE_TIMEOUT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"cluster: {address} is unreachable ({error}). Check the address and that the scheduler runs."
        ) from None

    async def get_server_type() -> Any:
        async with asyncio.timeout(PROBE_TIMEOUT_SECONDS), rpc(address, connection_args=connection_args) as server:
            return (await server.identity())["type"]

    # In a notebook, the calling thread already runs an event loop.
    with ThreadPoolExecutor(1) as pool:
        response = pool.submit(asyncio.run, get_server_type())
    if response.exception() or response.result() != "Scheduler":
        raise InputError(
            f"cluster: no Dask scheduler responds at {address}. Check the port (the scheduler's, not the "
            "dashboard's), the protocol (tcp:// or tls://) and the files under 'tls'."
        ) from response.exception()


@contextmanager
def connect_to_scheduler(cluster: ClusterOptions) -> Iterator[Connection]:
    """Connect to a running scheduler for the duration of the context.

    Args:
        cluster: A `cluster` section of type `address`.

    Yields:
        The connection.
    """
    address = cluster.address or _read_scheduler_address(str(cluster.scheduler_file))
    security = _load_security(cluster.tls)
    if "://" not in address:
        address = f"{'tls' if security.require_encryption else 'tcp'}://{address}"
    _probe_scheduler(address, _get_connection_args(address, security))
    # `with Client(...)` would make it the current client of this context.
    with closing(Client(address, security=security, set_as_default=False)) as client:
        yield Connection(client, lambda: f"a worker to connect to {address}")
