"""Bounded memory for baskets and pages of any size.

uproot decompresses a whole record to return any part of it, and it writes a whole array as one record.
A compressed record is a sequence of blocks of at most 16 MB, which uproot can decompress separately.
"""

import threading
from typing import Any

import uproot

from hepmva.io.spill_file import Extent, SpillFile
from hepmva.io.storage import Storage

LARGE_RECORD_BYTES = 4 * 2**20
"""Above this uncompressed size, a record that spans several chunks is read as a `LargeRecord`."""

_HEADER_BYTES = 9


class LargeRecord:
    """The `size` uncompressed bytes stored from `start` to `stop`, read by slicing.

    The first slice decompresses the record into the spill file, one block at a time.
    """

    def __init__(self, storage: Storage, spill_file: SpillFile, start: int, stop: int, size: int) -> None:
        self._storage, self._spill_file = storage, spill_file
        self._start, self._stop, self.size = start, stop, size
        self._blocks: list[tuple[Extent, int]] = []
        self._lock = threading.Lock()

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(self.size)
        if self._stop - self._start == self.size:
            return self._storage.read(self._start + start, self._start + stop)
        with self._lock:
            self._blocks = self._blocks or self._spill_blocks()
        parts = []
        for extent, size in self._blocks:
            if start < size and stop > 0:
                parts.append(extent[max(start, 0) : stop])
            start, stop = start - size, stop - size
        return b"".join(parts)

    def _spill_blocks(self) -> list[tuple[Extent, int]]:
        blocks, offset = [], self._start
        while offset < self._stop:
            header = self._storage.read(offset, offset + _HEADER_BYTES)
            stored_size = _HEADER_BYTES + int.from_bytes(header[3:6], "little")
            size = int.from_bytes(header[6:9], "little")
            block = _decompress_block(self._storage.read(offset, offset + stored_size), size)
            blocks.append((self._spill_file.store_bytes(memoryview(block)), size))
            offset += stored_size
        if (total := sum(size for _, size in blocks)) != self.size:
            raise ValueError(f"expected {self.size:,} bytes in the record at {self._start:,}, got {total:,}")
        return blocks


def _decompress_block(stored: bytes, size: int) -> Any:
    source = uproot.source.chunk.Source()
    chunk, cursor = uproot.source.chunk.Chunk.wrap(source, stored), uproot.source.cursor.Cursor(0)
    return uproot.compression.decompress(chunk, cursor, {}, len(stored), size).raw_data
