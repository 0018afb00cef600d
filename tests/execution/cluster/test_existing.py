"""Connections to a scheduler that the test runs on loopback."""

import copy
import json
import logging
import socket
from concurrent.futures import CancelledError, ThreadPoolExecutor

import dask
import pytest
from distributed import Client, LocalCluster, Security, default_client

from hepmva.execution.cluster import executor as executor_module
from hepmva.execution.cluster import existing
from hepmva.utils.errors import InputError
from tests.execution.cluster.helpers import open_executor, run_function
from tests.support.slurm import wait_until


def create_cluster(protocol, worker_count, security=None):
    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=2,
        processes=False,
        host="127.0.0.1",
        protocol=protocol,
        security=security,
        dashboard_address="127.0.0.1:0",
    )


def write_tls_files(security, directory):
    contents = {"ca": security.tls_ca_file, "cert": security.tls_client_cert, "key": security.tls_client_key}
    for name, text in contents.items():
        (directory / name).write_text(text)
    return {name: directory / name for name in contents}


def get_error(section):
    with pytest.raises(InputError) as error, open_executor(section):
        pass
    return str(error.value)


@pytest.fixture(scope="module")
def tcp_address():
    with create_cluster("tcp", 1) as cluster:
        yield cluster.scheduler_address


@pytest.fixture(scope="module")
def tls_section(tmp_path_factory):
    """The `cluster` section for a TLS scheduler without workers."""
    security = Security.temporary()
    with create_cluster("tls", 0, security) as cluster:
        files = write_tls_files(security, tmp_path_factory.mktemp("tls"))
        yield {"address": cluster.scheduler_address, "tls": files}


def test_scheduler_and_default_client_are_unchanged(tcp_address):
    with Client(tcp_address) as user_client:
        future, settings = user_client.submit(abs, -1), copy.deepcopy(dask.config.config)
        with pytest.raises(ZeroDivisionError), open_executor(tcp_address) as executor:
            assert default_client() is user_client
            executor.call(run_function, divmod, 1, 0)
        assert executor.connection.client.status == "closed"
        assert default_client() is user_client
        assert dask.config.config == settings
        assert (future.result(), list(user_client.nthreads().values())) == (1, [2])


def test_scheduler_file_and_address_without_protocol_are_accepted(tcp_address, tmp_path):
    (tmp_path / "s.json").write_text(json.dumps({"type": "Scheduler", "address": tcp_address}))
    for section in ({"scheduler_file": tmp_path / "s.json"}, tcp_address.removeprefix("tcp://")):
        with open_executor(section) as executor:
            assert executor.call(run_function, abs, -3) == 3


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"address": null}', '{"address": "ucx://127.0.0.1:1"}'])
def test_invalid_scheduler_file_is_reported(tmp_path, text):
    section = {"scheduler_file": tmp_path / "s.json"}
    assert "there is no scheduler file" in get_error(section)
    (tmp_path / "s.json").write_text(text)
    assert "s.json' contains no tcp:// or tls:// address" in get_error(section)


def test_wait_for_workers_is_logged_and_cancelled_by_close(tls_section, monkeypatch, caplog):
    monkeypatch.setattr(executor_module, "FIRST_NOTICE_SECONDS", 0)
    with caplog.at_level(logging.INFO, "hepmva"), ThreadPoolExecutor(1) as pool:
        with open_executor(tls_section) as executor:
            future = pool.submit(executor.call, run_function, abs, -3)
            expected = f"Waiting for a worker to connect to {tls_section['address']}"
            assert wait_until(lambda: expected in caplog.text)
        with pytest.raises(CancelledError):
            future.result(120)


def test_invalid_or_missing_credentials_are_reported(tls_section, tcp_address, tmp_path):
    files, other_files = tls_section["tls"], write_tls_files(Security.temporary(), tmp_path)
    assert "requires credentials" in get_error(tls_section["address"])
    assert "is unencrypted" in get_error(tls_section | {"address": tcp_address})
    assert "there is no TLS file" in get_error(tls_section | {"tls": files | {"ca": tmp_path / "none"}})
    assert "cannot be loaded" in get_error(tls_section | {"tls": files | {"key": other_files["key"]}})
    assert "no Dask scheduler responds" in get_error(tls_section | {"tls": other_files})


def test_closed_port_is_reported():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        assert "is unreachable" in get_error(f"tcp://127.0.0.1:{reserved.getsockname()[1]}")


@pytest.mark.slow
def test_port_with_other_protocol_is_reported(tls_section, monkeypatch):
    monkeypatch.setattr(existing, "PROBE_TIMEOUT_SECONDS", 1)
    assert "no Dask scheduler responds" in get_error(tls_section["address"].replace("tls", "tcp"))
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert "no Dask scheduler responds" in get_error(f"tcp://127.0.0.1:{server.getsockname()[1]}")
