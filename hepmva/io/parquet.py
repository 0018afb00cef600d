"""Parquet, with the members of structs as `Jet.pt` and `Jet_pt`."""

import functools
import threading
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any, override

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hepmva.io.columns import Column, concat_columns, fill_with_nan, name_members, to_column
from hepmva.io.source import Source, find_overlaps, shuffle_columns, split_entries, translate_read_errors
from hepmva.io.spill_file import Extent, SpillFile
from hepmva.io.storage import Storage

_BATCH_ROWS = 65_536
_BUFFER_BYTES = 2**18


class ParquetSource(Source):
    """The Parquet file in `storage`, named `label` in messages."""

    def __init__(self, storage: Storage, label: str) -> None:
        self.label, self._storage, self._spill_file = label, storage, SpillFile()
        file = pq.ParquetFile(storage.open_stream())
        self._metadata, self._schema = file.metadata, file.schema_arrow
        self._groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        self._boundaries = list(accumulate((group.num_rows for group in self._groups), initial=0))
        paths = [path for field in self._schema for path in _iterate_leaf_paths(field.type, (field.name,))]
        self._leaves = {path: leaf for leaf, path in enumerate(paths)}
        self._paths = name_members(self._leaves)
        self._large_groups: dict[int, Callable[[int], _LargeRowGroup]] = {}
        self._has_nulls: dict[int, bool] = {}
        self.columns = self._paths.keys()

    @property
    def entry_count(self) -> int:
        return self._boundaries[-1]

    @property
    def distinct_columns(self) -> list[str]:
        return [".".join(path) for path in self._leaves if not path[0].startswith("__index_level_")]

    @override
    def close(self) -> None:
        self._storage.close()
        self._spill_file.close()

    @override
    def _split_chunks(self, columns: list[str]) -> list[tuple[int, int]]:
        leaves = [self._leaves[self._paths[name]] for name in columns]
        parts = (group.column(leaf) for group in self._groups for leaf in leaves)
        size = sum(max(8 * part.num_values, part.total_uncompressed_size) for part in parts)
        return split_entries(self.entry_count, size, self._boundaries)

    @override
    def _read_range(self, columns: list[str], start: int, stop: int) -> dict[str, Column]:
        results = {}
        with translate_read_errors(self.label):
            file = self._open_reader()
        for name in shuffle_columns(columns, start):
            path = self._paths[name]
            with translate_read_errors(self.label, name):
                arrays = list(self._iterate_arrays(file, self._leaves[path], start, stop))
                if sum(map(len, arrays)) != stop - start:
                    raise ValueError("a row group has fewer rows than it declares")
                arrays = arrays or [pa.array([], self._schema.field(path[0]).type)]
                results[name] = self._unify_dtype(
                    concat_columns([_convert_array(array, path[1:]) for array in arrays]), path
                )
        return {name: results[name] for name in columns}

    def _open_reader(self) -> Any:
        """Return a new reader, since readers are not thread-safe."""
        return pq.ParquetFile(
            self._storage.open_stream(),
            metadata=self._metadata,
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        ).reader

    def _iterate_arrays(self, file: Any, leaf: int, start: int, stop: int) -> Iterator[Any]:
        for index, low, high in find_overlaps(self._boundaries, start, stop):
            row_count = self._groups[index].num_rows
            if row_count > max(high - low, _BATCH_ROWS):
                groups = self._large_groups.setdefault(
                    leaf, functools.lru_cache(2)(functools.partial(self._open_large_group, leaf))
                )
                yield from groups(index).read_rows(low, high)
            else:
                table = file.read_row_group(index, column_indices=[leaf], use_threads=False)
                yield from table.column(0).slice(low, high - low).chunks

    def _open_large_group(self, leaf: int, index: int) -> _LargeRowGroup:
        def iterate_batches() -> Iterator[Any]:
            file = self._open_reader()
            yield from file.iter_batches(_BATCH_ROWS, [index], column_indices=[leaf], use_threads=False)

        return _LargeRowGroup(iterate_batches(), self._spill_file)

    def _unify_dtype(self, values: Column, path: tuple[str, ...]) -> Column:
        """Convert integers to floats in every chunk if the column has a null anywhere in the file."""
        if not isinstance(values, np.ndarray) or values.dtype.kind == "f":
            return values
        if (leaf := self._leaves[path]) not in self._has_nulls:
            statistics = (group.column(leaf).statistics for group in self._groups)
            self._has_nulls[leaf] = any(part is not None and part.null_count for part in statistics)
        return fill_with_nan(values, np.zeros(len(values), bool)) if self._has_nulls[leaf] else values


class _LargeRowGroup:
    """One column of a row group that spans several chunks. It can be decoded only from its start."""

    def __init__(self, batches: Iterator[Any], spill_file: SpillFile) -> None:
        self._batches, self._spill_file = batches, spill_file
        self._decoded: list[Extent] = []
        self._boundaries = [0]
        self._lock = threading.Lock()

    def read_rows(self, start: int, stop: int) -> Iterator[Any]:
        with self._lock:
            while self._boundaries[-1] < stop and (batch := next(self._batches, None)) is not None:
                self._decoded.append(self._spill_file.store_bytes(_serialise_batch(batch)))
                self._boundaries.append(self._boundaries[-1] + len(batch))
            parts = find_overlaps(self._boundaries, start, min(stop, self._boundaries[-1]))
        for index, low, high in parts:
            yield pa.ipc.open_stream(self._decoded[index][:]).read_next_batch().column(0)[low:high]


def _serialise_batch(batch: Any) -> memoryview:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return memoryview(sink.getvalue())


def _iterate_leaf_paths(arrow_type: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Yield the path of each Parquet column, in file order."""
    arrow_type = getattr(arrow_type, "storage_type", arrow_type)
    if arrow_type.num_fields == 0:
        yield path
    for field in map(arrow_type.field, range(arrow_type.num_fields)):
        yield from _iterate_leaf_paths(field.type, (*path, field.name) if pa.types.is_struct(arrow_type) else path)


def _convert_array(array: Any, member: tuple[str, ...]) -> Column:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_decimal(array.type):
        array = array.cast(pa.float64())
    if array.null_count == 0 and (pa.types.is_floating(array.type) or pa.types.is_integer(array.type)):
        return to_column(np.from_dlpack(array))
    values = ak.from_arrow(array)
    return to_column(values[member] if member else values)
