"""Helpers and assertions for the clusters that hepmva starts."""

import os
import signal
import socket
import ssl
from contextlib import suppress
from pathlib import Path

import psutil
from distributed import Security

from hepmva.execution.cluster.executor import open_dask_executor
from hepmva.execution.cluster.options import parse_cluster
from tests.support.slurm import wait_until


def open_executor(section):
    """Open an executor for a `cluster` section in any of its forms."""
    return open_dask_executor(parse_cluster(section))


def run_function(function, *arguments):
    """A task that calls its shared object, without the trailing progress callback."""
    return function(*arguments[:-1])


def kill_worker_once(marker_path):
    """Kill the calling process unless `marker_path` exists, and otherwise return its pid."""
    if not marker_path.exists():
        marker_path.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return os.getpid()


def is_running(process):
    """Whether the process exists and is not a zombie."""
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_for_exit(processes):
    """Whether all the processes exit before the timeout."""
    return wait_until(lambda: not any(map(is_running, processes)))


def get_cluster_processes(client):
    """The scheduler's process, the nannies' processes and all their children."""
    pids = {client.run_on_scheduler(os.getpid), *client.run(os.getppid).values()}
    return [process for parent in map(psutil.Process, pids) for process in (parent, *parent.children())]


def get_listening_addresses(processes):
    """The addresses of the processes' listening sockets."""
    connections = [connection for process in processes for connection in process.net_connections()]
    return [connection.laddr for connection in connections if connection.status == "LISTEN"]


def get_key_path(client):
    """The path of the cluster's key file."""
    return Path(client.security.tls_client_key)


def _receive_handshake(address, context, request=b""):
    """Dask sends a handshake to every peer that it accepts."""
    with (
        socket.create_connection(address, 120) as tcp_socket,
        suppress(ssl.SSLError, ConnectionError),
        context.wrap_socket(tcp_socket) if context else tcp_socket as stream,
    ):
        stream.sendall(request)
        return stream.recv(100)
    return b""


def _disable_verification(context):
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def assert_requires_cluster_key(client, worker_count):
    """Assert that there is one port per scheduler, nanny and worker, and that each requires the key."""
    processes = get_cluster_processes(client)
    addresses = get_listening_addresses(processes)
    assert [address.ip for address in addresses] == ["127.0.0.1"] * (1 + 2 * worker_count)
    valid_context = client.security.get_connection_args("client")["ssl_context"]
    other_context = _disable_verification(Security.temporary().get_connection_args("client")["ssl_context"])
    for address in addresses:
        assert _receive_handshake(address, valid_context)
        assert not _receive_handshake(address, other_context)
        assert not _receive_handshake(address, _disable_verification(ssl.create_default_context()))
        assert b"HTTP" not in _receive_handshake(address, None, b"GET /health HTTP/1.0\r\n\r\n")
    key_path = get_key_path(client)
    assert key_path.stat().st_mode & 0o777 == 0o600
    assert key_path.parent.stat().st_mode & 0o777 == 0o700
    secret = key_path.read_text().splitlines()[2]
    assert not any(secret in str(process.cmdline()) + str(process.environ()) for process in processes)
    files = [path for path in key_path.parent.iterdir() if path.is_file()]
    assert [path for path in files if secret in path.read_text()] == [key_path]
