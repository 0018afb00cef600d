"""Reading ranges of an RNTuple's columns, with uproot decoding one page at a time.

uproot's `arrays` reads whole clusters, which ROOT lets grow to over a gigabyte. It also does not verify
page checksums, and misaligns deferred columns that have several representations.
"""

import functools
from typing import Any

import numpy as np
import xxhash

from hepmva.io.root.file import prefetch_spans
from hepmva.io.root.large_records import LARGE_RECORD_BYTES, LargeRecord
from hepmva.io.spill_file import SpillFile
from hepmva.io.storage import Storage
from hepmva.utils.arrays import Array

_CHECKSUM_BYTES = 8


def verify_checksum(data: bytes, description: str) -> None:
    """Raise a ValueError naming `description` unless `data` ends in the checksum of its other bytes."""
    content, checksum = memoryview(data)[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:]
    if xxhash.xxh3_64_intdigest(content) != int.from_bytes(checksum, "little"):
        raise ValueError(f"{description} fails its checksum")


class PageReader:
    """One physical column. Elements are counted from the start of their cluster."""

    def __init__(self, ntuple: Any, column: int, storage: Storage, spill_file: SpillFile) -> None:
        self._ntuple, self._column, self._storage = ntuple, column, storage
        self._record, self._encoding = ntuple.column_records[column], ntuple.get_field_metadata(column)
        self._large_record = functools.lru_cache(2)(functools.partial(LargeRecord, storage, spill_file))
        # uproot returns a char as unsigned, and a double in the width in which it is stored.
        type_name = ntuple.field_records[self._record.field_id].type_name
        self.dtype = np.dtype({"char": "i1", "double": "f8"}.get(type_name, self._encoding.dtype_result))

    def count_elements(self, cluster: int) -> int:
        """Return the number of elements stored in `cluster`, which is 0 if the column is suppressed in it."""
        return sum(page.num_elements for page in self._get_pages(cluster))

    def read(self, cluster: int, start: int, stop: int, per_entry: int) -> Array:
        """Return the elements from `start` to `stop` of `cluster`.

        `per_entry` is the element count of each entry, or 0 inside a collection.
        """
        first = self._count_leading_zeros(cluster, per_entry)
        arrays, parts = [np.zeros(max(min(first, stop) - start, 0), self.dtype)], []
        for index, page in enumerate(self._get_pages(cluster)):
            low, high = max(start - first, 0), min(stop - first, page.num_elements)
            if low < high:
                parts.append((index, page, low, high))
            first += page.num_elements
        spans = [_get_span(page) for _, page, low, high in parts if not self._is_large(page, high - low)]
        with prefetch_spans(self._storage, spans) as stored:
            for index, page, low, high in parts:
                if self._is_large(page, high - low):
                    arrays.append(self._read_large_page(page, low, high))
                    continue
                if page.has_checksum:
                    verify_checksum(stored[page.locator.offset], f"the page at {page.locator.offset:,}")
                arrays.append(self._read_page(cluster, index, page.num_elements)[low:high])
        values = np.concatenate(arrays, dtype=self.dtype, casting="unsafe")
        if len(values) != stop - start:
            raise ValueError(f"expected {stop - start:,} elements in cluster {cluster}, got {len(values):,}")
        return values

    def _count_leading_zeros(self, cluster: int, per_entry: int) -> int:
        """Return the number of elements that a deferred column omits for entries that precede its field."""
        summary = self._ntuple.cluster_summaries[cluster]
        absent_count: int = per_entry * summary.num_entries - self.count_elements(cluster)
        # uproot reads the index as unsigned. It is negative if the column starts out suppressed.
        first_index = min(self._record.first_element_index, 2**64 - self._record.first_element_index)
        if per_entry and not 0 <= absent_count <= max(first_index - per_entry * summary.num_first_entry, 0):
            raise ValueError(f"column {self._column} does not match the entry count of cluster {cluster}")
        return absent_count if per_entry else 0

    def _get_pages(self, cluster: int) -> Any:
        columns = self._ntuple.page_link_list[cluster]
        return columns[self._column].pages if self._column < len(columns) else ()

    def _read_page(self, cluster: int, index: int, element_count: int) -> Array:
        values = np.empty(element_count, self._encoding.dtype)
        self._ntuple.read_page(values, cluster, self._column, index, self._encoding)
        if self._encoding.dtype_str == "real32quant":
            # uproot would round the result to float32.
            low, high = self._record.min_value, self._record.max_value
            return np.asarray(low + values.view(np.uint32) * ((high - low) / (2**self._encoding.nbits - 1)))
        self._ntuple.post_process(values, self._encoding)
        return values

    def _count_bytes(self, element_count: int) -> int:
        return int(element_count * self._encoding.nbits + 7) // 8

    def _is_large(self, page: Any, requested_count: int) -> bool:
        """Return whether to read the page in parts. Only uproot writes large pages, unencoded and without checksums."""
        is_unencoded = not (page.has_checksum or self._encoding.split or "real32" in self._encoding.dtype_str)
        size = page.num_elements * self._encoding.dtype.itemsize
        return is_unencoded and requested_count < page.num_elements and size > LARGE_RECORD_BYTES

    def _read_large_page(self, page: Any, start: int, stop: int) -> Array:
        record = self._large_record(*_get_span(page), self._count_bytes(page.num_elements))
        data = record[start * self._encoding.nbits // 8 : self._count_bytes(stop)]
        if self._encoding.isbit:
            return np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")[start % 8 :][: stop - start]
        return np.frombuffer(data, self._encoding.dtype)


def _get_span(page: Any) -> tuple[int, int]:
    start = page.locator.offset
    return start, start + page.locator.num_bytes + _CHECKSUM_BYTES * page.has_checksum
