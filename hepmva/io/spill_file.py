"""Temporary disk storage for decoded data that is too large to keep in memory."""

import os
import tempfile
import threading
import weakref
from collections import defaultdict
from typing import IO

from hepmva.utils.errors import InputError


class SpillFile:
    """An anonymous temporary file, created on first use. The space of a garbage-collected `Extent` is reused."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._end = 0
        self._free_offsets: dict[int, list[int]] = defaultdict(list)
        self._lock = threading.Lock()

    def store_bytes(self, data: bytes | memoryview) -> Extent:
        """Write `data` to the file, and return the extent that reads it back."""
        # Power-of-two capacities make freed space reusable. The unwritten remainder is sparse and uses no disk.
        capacity = 1 << (len(data) - 1).bit_length()
        try:
            with self._lock:
                file = self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 - until close()
                if not self._free_offsets[capacity]:
                    self._free_offsets[capacity].append(self._end)
                    self._end += capacity
                start = self._free_offsets[capacity].pop()
                file.seek(start)
                file.write(data)
                file.flush()
        except OSError as error:
            raise InputError(
                f"a temporary file cannot be written ({error.strerror}). Set TMPDIR to a directory with free space."
            ) from error
        extent = Extent(file, start, len(data))
        weakref.finalize(extent, self._free_offsets[capacity].append, start)
        return extent

    def close(self) -> None:
        """Delete the file."""
        if self._file:
            self._file.close()


class Extent:
    """The `size` bytes at offset `start` of a spill file, which are read by slicing."""

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self._file, self._start, self._size = file, start, size

    def __getitem__(self, byte_range: slice) -> bytes:
        start, stop, _ = byte_range.indices(self._size)
        return os.pread(self._file.fileno(), max(0, stop - start), self._start + start)
