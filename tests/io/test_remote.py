import gzip
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
import uproot

from hepmva.io import Location, find_files, open_source
from hepmva.io.remote import open_remote
from hepmva.utils.errors import InputError
from tests.io.reading import assert_ranges_match, read_file, write_tree

pytest.importorskip("aiohttp")

RANGE_STRIDE = 33_000


@pytest.fixture(scope="module")
def served_directory(events):
    """A world-readable directory, because xrootd does not run as root."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        directory.chmod(0o777)
        write_tree(directory / "tree.root", events, basket_entries=400)
        with uproot.recreate(directory / "ntuple.root") as file:
            file["t"] = events
        (directory / "table.csv").write_text("x\n1\n2\n")
        yield directory


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests += 1
        server.request_targets.add(self.path)
        fault = server.fault(server.requests)
        path = server.directory / urlsplit(self.path).path[1:]
        if isinstance(fault, int) or not path.exists():
            self.send_error(fault or 404)
            return
        data = path.read_bytes()
        accepts_gzip = "gzip" in self.headers.get("Accept-Encoding", "")
        is_compressed = server.compression == "always" or (server.compression and accepts_gzip)
        if is_compressed:
            data = gzip.compress(data, 1, mtime=0)
        if server.ranges and self.headers["Range"]:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(data)}")
            data = data[first : last + 1]
        else:
            self.send_response(200)
        if is_compressed:
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data[: len(data) // 2] if fault == "truncated" else data)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_http(directory):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.directory, server.ranges, server.requests, server.fault = directory, True, 0, lambda number: None
        server.compression, server.request_targets = None, set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def http(served_directory, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with serve_http(served_directory) as server:
        yield server


@contextmanager
def serve_xrootd(directory, port=0):
    """Run an xrootd server on loopback, and yield the URL of `directory`."""
    pytest.importorskip("fsspec_xrootd")
    if not (program := shutil.which("xrootd", path=os.defpath) or shutil.which("xrootd")):
        pytest.skip("install the xrootd server")
    # xrootd cannot be told an address to listen on, but takes a ready socket as systemd passes it.
    with socket.create_server(("127.0.0.1", port)) as listener:
        port = listener.getsockname()[1]
        user = ["-R", "nobody"] if os.getuid() == 0 else []
        start = f'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&{listener.fileno()}'
        arguments = [*user, "-I", "v4", "-p", str(port), "-n", f"port{port}", "-a", directory, directory]
        with subprocess.Popen(
            ["bash", "-c", start, "bash", program, *arguments],
            cwd=directory,
            pass_fds=[listener.fileno()],
            stderr=subprocess.DEVNULL,
        ) as server:
            try:
                yield f"root://127.0.0.1:{port}/{directory}"
            finally:
                server.kill()


@pytest.fixture(scope="module")
def xrootd(served_directory):
    with serve_xrootd(served_directory) as url:
        yield url


@pytest.fixture(scope="module")
def large_content(served_directory):
    """The bytes of large.bin, which contains 2,048 ranges that are too far apart to be merged."""
    content = np.random.default_rng(0).bytes(2048 * RANGE_STRIDE)
    (served_directory / "large.bin").write_bytes(content)
    return content


def create_spans(count):
    return [(index * RANGE_STRIDE, index * RANGE_STRIDE + 10) for index in range(count)]


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("name", ["tree.root", "ntuple.root"])
def test_root_file_is_read_over_http(http, events, name, ranges):
    http.ranges = ranges
    with open_source(Location(f"{http.url}/{name}")) as source:
        assert_ranges_match(source, events, 3)
    assert ranges or http.requests == 1


def test_tables_over_http(http, served_directory):
    assert read_file(f"{http.url}/table.csv?token=1") == {"x": [1, 2]}
    parquet, arrow = pytest.importorskip("pyarrow.parquet"), pytest.importorskip("pyarrow")
    parquet.write_table(arrow.table({"x": np.arange(3)}), served_directory / "table.parquet")
    assert read_file(f"{http.url}/table.parquet") == {"x": [0, 1, 2]}


@pytest.mark.parametrize(("ranges", "fault"), [(True, 503), (True, "truncated"), (False, "truncated")])
def test_transient_server_errors_are_retried(http, events, ranges, fault):
    http.ranges, http.fault = ranges, lambda number: fault if number % 4 == 1 else None
    assert read_file(f"{http.url}/tree.root", ["x"]) == {"x": events["x"].tolist()}


@pytest.mark.slow
def test_persistent_server_error_raises_after_four_attempts(http):
    with open_source(Location(f"{http.url}/tree.root?token=secret")) as source:
        http.requests, http.fault = 0, lambda number: 500
        with pytest.raises(InputError, match=r"tree\.root.*4 attempts.*500") as caught:
            source.read(["x"], 0, 1)
    assert http.requests == 4
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("status", [403, 404])
def test_client_error_is_not_retried(http, status):
    http.fault = lambda number: status
    with pytest.raises(InputError, match=rf"tree\.root.*{status}") as caught:
        read_file(f"{http.url}/tree.root?token=secret".replace("//", "//me:secret@"))
    assert http.requests == 1
    assert "secret" not in str(caught.value)


def test_root_files_are_globbed_and_read_over_xrootd(xrootd, events, tmp_path):
    locations = find_files([f"{xrootd}/*.root:t"], tmp_path)
    assert locations == [Location(f"{xrootd}/{name}.root", "t") for name in ("ntuple", "tree")]
    for location in locations:
        with open_source(location) as source:
            assert_ranges_match(source, events, 3)
    with pytest.raises(InputError, match=r"none\.root.*refuses"):
        read_file(f"{xrootd}/none.root")
    with pytest.raises(InputError, match="no file matches"):
        find_files([f"{xrootd}/none*.root"], tmp_path)


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("compression", ["if accepted", "always"])
def test_compressing_server_gives_uncompressed_bytes(http, events, compression, ranges):
    http.compression, http.ranges = compression, ranges
    assert read_file(f"{http.url}/tree.root", ["x"]) == {"x": events["x"].tolist()}


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY"])
@pytest.mark.parametrize("bypass", [False, True])
def test_proxy_variables_select_the_route(http, served_directory, events, monkeypatch, variable, bypass):
    with serve_http(served_directory) as proxy:
        monkeypatch.setenv(variable, proxy.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1" if bypass else "")
        assert read_file(f"{http.url}/tree.root", ["x"]) == {"x": events["x"].tolist()}
    assert proxy.request_targets == (set() if bypass else {f"{http.url}/tree.root"})
    assert http.request_targets == ({"/tree.root"} if bypass else set())


@pytest.mark.parametrize(
    "spans",
    [
        *map(create_spans, [0, 1023, 1024, 1025, 2048]),
        # The client splits the last range in two, which also makes 1,024 chunks.
        [*create_spans(1022), (1022 * RANGE_STRIDE, 1022 * RANGE_STRIDE + 3_000_000)],
        [(5_000_000, 9_000_000), (7, 7), (0, 4_000_000), (3_000_000, 6_000_000), (10, 20), (10, 20)],
    ],
    ids=lambda spans: str(len(spans)),
)
def test_xrootd_reads_any_number_of_ranges(xrootd, large_content, spans):
    assert open_remote(f"{xrootd}/large.bin").read_spans(spans) == [large_content[a:b] for a, b in spans]


@pytest.mark.slow
def test_xrootd_reads_resume_after_an_outage(served_directory, large_content):
    spans = create_spans(20)
    expected = [large_content[start:stop] for start, stop in spans]
    with serve_xrootd(served_directory) as url:
        storage = open_remote(f"{url}/large.bin")
        assert storage.read_spans(spans) == expected
    with ThreadPoolExecutor(4) as pool, ExitStack() as servers:
        # These reads fail while the server is down, which leaves the client's file handle unusable.
        reads = [pool.submit(storage.read_spans, spans) for _ in range(4)]
        with pytest.raises(TimeoutError):
            reads[0].result(timeout=0.5)
        servers.enter_context(serve_xrootd(served_directory, urlsplit(url).port))
        assert [read.result() for read in reads] == [expected] * 4
        storage.close()


@pytest.mark.slow
def test_unreachable_xrootd_server_raises_after_four_attempts():
    pytest.importorskip("fsspec_xrootd")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match=r"a\.root.*4 attempts"):
            read_file(f"root://127.0.0.1:{silent.getsockname()[1]}//a.root")


def test_missing_aiohttp_error_names_the_extra(http, monkeypatch):
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    with pytest.raises(InputError, match=r'pip install "\.\[remote\]"'):
        read_file(f"{http.url}/tree.root")
