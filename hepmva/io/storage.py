"""Thread-safe random access to the bytes of a local or remote file."""

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import IO, Any, override


class Storage(ABC):
    """The bytes of one file, of which there are `size`."""

    size: int
    file_signature: str = ""
    """A string that changes when the file changes, or "" if changes cannot be detected."""

    @abstractmethod
    def _fetch_spans(self, spans: Sequence[tuple[int, int]]) -> list[bytes]: ...

    @abstractmethod
    def close(self) -> None:
        """Release the file."""

    def read_spans(self, spans: Sequence[tuple[int, int]]) -> list[bytes]:
        """Return exactly the bytes of each (start, stop) in `spans`. Batching saves round trips."""
        for start, stop in spans:
            if not 0 <= start <= stop <= self.size:
                raise EOFError(f"the file has {self.size:,} bytes, but refers to bytes {start:,} to {stop:,}")
        parts = self._fetch_spans(spans)
        for part, (start, stop) in zip(parts, spans, strict=True):
            if len(part) != stop - start:
                raise EOFError(
                    f"truncated during reading: expected {stop - start:,} bytes at offset {start:,}, got {len(part):,}"
                )
        return parts

    def read(self, start: int, stop: int) -> bytes:
        """Return exactly the bytes from `start` to `stop`."""
        return self.read_spans([(start, stop)])[0]

    def open_stream(self) -> io.RawIOBase:
        """Return a file object with its own position. Closing it leaves the storage open."""
        return _Stream(self)


class LocalStorage(Storage):
    """The bytes of the open local `file`, which is closed with the storage."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        status = os.fstat(self._file.fileno())
        self.size = status.st_size
        # Unlike mtime, ctime cannot be reset by the user.
        self.file_signature = f"{self.size}/{status.st_mtime_ns}/{status.st_ctime_ns}"

    @override
    def _fetch_spans(self, spans: Sequence[tuple[int, int]]) -> list[bytes]:
        return [os.pread(self._file.fileno(), stop - start, start) for start, stop in spans]

    @override
    def close(self) -> None:
        self._file.close()


class _Stream(io.RawIOBase):
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._position = 0

    @override
    def readable(self) -> bool:
        return True

    @override
    def seekable(self) -> bool:
        return True

    @override
    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._storage.size}
        self._position = origins[whence] + offset
        return self._position

    @override
    def readinto(self, buffer: Any) -> int:
        length = max(0, min(len(buffer), self._storage.size - self._position))
        if length:
            buffer[:length] = self._storage.read(self._position, self._position + length)
        self._position += length
        return length
