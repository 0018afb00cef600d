"""Files behind root://, http:// and https:// URLs, read through fsspec with bounded retries."""

import importlib
import re
import tempfile
import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO, Any, override

import fsspec
from fsspec.utils import merge_offset_ranges

from hepmva.io.storage import LocalStorage, Storage
from hepmva.utils.errors import InputError

_RETRY_DELAYS_SECONDS = (0.2, 1.0, 3.0)
_CONNECT_TIMEOUT_SECONDS = 10
_READ_TIMEOUT_SECONDS = 30
_PARALLEL_REQUESTS = 8
_MAX_GAP_BYTES = 2**15
_MAX_REQUEST_BYTES = 2**22
# Ranges of a compressed response refer to the compressed bytes, not to the file.
_NO_COMPRESSION = {"Accept-Encoding": "identity"}

# XRootD's codes for a bad argument, no authorisation, no such file, not a file, and a failed login.
_XROOTD_PERMANENT_ERRORS = re.compile(r"\[(3000|3010|3011|3015|3016|3030)\]|Auth failed")


def open_remote(url: str) -> Storage:
    """Open a remote file. One on an HTTP server without range support is downloaded first.

    Args:
        url: A root://, http:// or https:// URL.

    Returns:
        The file's bytes.
    """
    filesystem, path = _open_filesystem(url)
    get_size = partial(filesystem.size, path)
    if url.startswith("root"):
        return _RemoteStorage(filesystem, path, _call_with_retries(get_size))
    with ExitStack() as cleanup:
        local_copy = cleanup.enter_context(tempfile.TemporaryFile())
        download = partial(_download_file, filesystem, path, local_copy)
        # A server without range support responds with the whole file.
        if _call_with_retries(partial(download, Range="bytes=0-0")) <= 1:
            if size := _call_with_retries(get_size):
                return _RemoteStorage(filesystem, path, size)
            _call_with_retries(download)
        cleanup.pop_all()
    return LocalStorage(local_copy)


def expand_remote_glob(url: str) -> list[str]:
    """Expand a root:// glob.

    Args:
        url: The glob, optionally with a query string.

    Returns:
        The matching URLs in sorted order, each with the glob's query string.
    """
    pattern, separator, query = url.partition("?")
    filesystem, path = _open_filesystem(pattern)
    matches = sorted(_call_with_retries(partial(filesystem.glob, path)))
    return [f"{pattern.removesuffix(path)}{match}{separator}{query}" for match in matches]


class _RemoteStorage(Storage):
    def __init__(self, filesystem: Any, path: str, size: int) -> None:
        self._filesystem, self._path, self.size = filesystem, path, size

    @override
    def close(self) -> None:
        """Drop fsspec's cached file handle. A later read opens a new one."""
        with suppress(Exception):  # A handle that lost its connection is dropped, but fails to close.
            self._filesystem.invalidate_cache(self._path)

    @override
    def _fetch_spans(self, spans: Sequence[tuple[int, int]]) -> list[bytes]:
        nonempty = [(start, stop) for start, stop in spans if start < stop]
        _, starts, stops = merge_offset_ranges(
            *self._transpose_ranges(nonempty), max_gap=_MAX_GAP_BYTES, max_block=_MAX_REQUEST_BYTES
        )
        blocks = self._fetch_ranges(list(zip(starts, stops, strict=True)))
        indices = [bisect_right(starts, start) - 1 for start, _ in spans]
        return [
            blocks[index][start - starts[index] : stop - starts[index]] if start < stop else b""
            for index, (start, stop) in zip(indices, spans, strict=True)
        ]

    def _transpose_ranges(self, ranges: list[tuple[int, int]]) -> tuple[list[str], list[int], list[int]]:
        return [self._path] * len(ranges), [start for start, _ in ranges], [stop for _, stop in ranges]

    def _fetch_ranges(self, ranges: list[tuple[int, int]]) -> list[bytes]:
        """Request the ranges as a batch. After a failure, retry one alone and batch the others again."""
        blocks: dict[tuple[int, int], bytes] = {}
        pending = ranges
        while pending:
            # Shrinking the batch also avoids the empty vector read that fsspec-xrootd sends, and the server
            # rejects, if the number of chunks is a multiple of the server's limit (usually 1,024).
            with suppress(Exception):
                batch = pending if len(pending) > 1 else []
                responses = self._filesystem.cat_ranges(*self._transpose_ranges(batch), batch_size=_PARALLEL_REQUESTS)
                for (start, stop), response in zip(batch, responses, strict=True):
                    if isinstance(response, bytes) and len(response) == stop - start:
                        blocks[start, stop] = response
            if pending := [span for span in pending if span not in blocks]:
                span = pending.pop()
                blocks[span] = _call_with_retries(partial(self._fetch_range, *span))
        return [blocks[span] for span in ranges]

    def _fetch_range(self, start: int, stop: int) -> bytes:
        try:
            block: bytes = self._filesystem.cat_file(self._path, start, stop)
        except Exception:
            self.close()  # After an XRootD outage, every read through the old handle fails.
            raise
        if len(block) != stop - start:
            raise OSError(f"expected {stop - start:,} bytes at offset {start:,}, got {len(block):,}")
        return block


def _open_filesystem(url: str) -> tuple[Any, str]:
    """Return the fsspec file system of `url`, and the file's path in it."""
    protocol = url.partition("://")[0]
    try:
        if protocol in ("http", "https"):
            import aiohttp

            timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT_SECONDS, sock_read=_READ_TIMEOUT_SECONDS)
            # trust_env enables http_proxy, https_proxy and no_proxy.
            session = {"timeout": timeout, "trust_env": True, "headers": _NO_COMPRESSION}
            return fsspec.filesystem("http", client_kwargs=session, retries=0), url
        if protocol == "root":
            client = importlib.import_module("XRootD.client")
            # The client's own retries would take ten minutes. XRD_* environment variables override these.
            client.EnvPutInt("ConnectionWindow", _CONNECT_TIMEOUT_SECONDS)
            client.EnvPutInt("ConnectionRetry", 1)
            client.EnvPutInt("StreamErrorWindow", 0)
            parsed = client.URL(url)
            if not parsed.is_valid():
                raise InputError("the URL is not valid. Write root://host//path/file.root.")
            filesystem = fsspec.filesystem(
                "root", hostid=parsed.hostid, timeout=_READ_TIMEOUT_SECONDS, use_listings_cache=False
            )
            return filesystem, parsed.path_with_params
    except ImportError as error:
        raise InputError(
            f'reading {protocol}:// needs more packages. Run `pip install ".[remote]"` in hepmva\'s checkout.'
        ) from error
    raise InputError(f"{protocol}:// is not supported. Use root://, https:// or http://, or copy the file.")


def _download_file(filesystem: Any, url: str, file: IO[bytes], **headers: str) -> int:
    """Replace the contents of `file` with the response body, and return its size."""
    file.seek(0)
    file.truncate()
    filesystem.get_file(url, file, headers=headers)
    file.flush()
    return file.tell()


def _call_with_retries[Result](request: Callable[[], Result]) -> Result:
    delays = iter(_RETRY_DELAYS_SECONDS)
    while True:
        try:
            return request()
        except Exception as raised:  # The clients share no base class for their errors.
            # fsspec's HTTP `size` wraps every failure in a FileNotFoundError.
            error = raised.__cause__ or raised if isinstance(raised, FileNotFoundError) else raised
            status = getattr(error, "status", 404 if isinstance(error, FileNotFoundError) else 0)
            cause = f"HTTP status {status}" if status else str(error).strip() or type(error).__name__
            if (400 <= status < 500 and status not in (408, 429)) or _XROOTD_PERMANENT_ERRORS.search(cause):
                raise InputError(f"the server refuses the request ({cause}). Check the URL and your access.") from None
            if (delay := next(delays, None)) is None:
                raise InputError(
                    f"the file could not be read in {len(_RETRY_DELAYS_SECONDS) + 1} attempts ({cause}). "
                    "Check the server, the network and any proxy, or copy the file."
                ) from None
            time.sleep(delay)
