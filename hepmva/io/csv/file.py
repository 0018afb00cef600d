"""The CSV source. Text has no index, so it is parsed once into a spill file, from which any range can be read."""

import functools
import gzip
import io
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, override

import numpy as np

from hepmva.io.columns import Column, concat_columns, fill_with_nan, make_string_layout, to_column
from hepmva.io.csv.blocks import BLOCK_CHARACTERS, Cells, parse_block, split_blocks
from hepmva.io.csv.dialect import find_dialect
from hepmva.io.source import Source, find_overlaps, split_entries, translate_read_errors
from hepmva.io.spill_file import Extent, SpillFile
from hepmva.io.storage import Storage
from hepmva.runtime import threads
from hepmva.utils.arrays import Array
from hepmva.utils.errors import InputError, warn

_SAMPLE_LINES = 500
_READ_BYTES = 2**20


@dataclass
class _SpilledColumn:
    """A column's values, with one extent for each block. The messages are those of `Cells`."""

    extents: list[Extent] = field(default_factory=list)
    dtypes: list[np.dtype[Any]] = field(default_factory=list)
    size: int = 0
    number: str = ""
    text: str = ""
    error: str = ""

    def append_block(self, cells: Cells, spill_file: SpillFile) -> None:
        self.extents.append(spill_file.store_bytes(cells.values.tobytes()))
        self.dtypes.append(cells.values.dtype)
        self.size += cells.values.nbytes
        self.number, self.text = self.number or cells.number, self.text or cells.text
        self.error = self.error or cells.error

    def read_rows(self, parts: list[tuple[int, int, int]]) -> Column:
        """Return the rows `start` to `stop` of each (block, start, stop), in the type of the whole column."""
        if self.error:
            raise InputError(self.error)
        if self.number and self.text:
            raise InputError(
                f"{self.text}, but {self.number} holds a number. Write only numbers, leave missing values "
                "empty, and remove rows of units or repeated headers."
            )
        if self.text:
            return concat_columns([self._read_text(*part) for part in parts or [(0, 0, 0)]])
        dtypes = set(self.dtypes) or {np.dtype(np.float64)}
        is_unsigned = dtypes == {np.dtype(np.int64), np.dtype(np.uint64)}
        dtype = np.dtype(np.uint64) if is_unsigned else np.result_type(*dtypes)
        return concat_columns([self._read_numbers(*part, dtype) for part in parts] or [np.empty(0, dtype)])

    def _read_numbers(self, block: int, start: int, stop: int, dtype: np.dtype[Any]) -> Array:
        width = self.dtypes[block].itemsize
        values = np.frombuffer(self.extents[block][start * width : stop * width], self.dtypes[block])
        if dtype.kind == "f" and values.dtype.kind != "f":
            return fill_with_nan(values, np.zeros(len(values), bool))
        if dtype.kind == "u" and values.min(initial=0) < 0:
            raise InputError("the column has both negative integers and integers above 2^63. Use one 64-bit type.")
        return values.astype(dtype, copy=False)

    def _read_text(self, block: int, start: int, stop: int) -> Column:
        # A block of a text column that was not parsed as text has only empty cells.
        data = np.frombuffer(self.extents[block][:] if self.dtypes[block] == np.uint8 else bytes(stop), np.uint8)
        ends = np.flatnonzero(data == 0)
        offsets = np.append(0, ends - np.arange(len(ends)))
        return to_column(make_string_layout(offsets[start : stop + 1], data[data != 0]))


class _CaseInsensitiveAliases(dict[str, str]):
    """Matches `nJet` to `NJET` in a header that has lost its letter case, being all upper or all lower."""

    def __init__(self, names: list[str], label: str) -> None:
        self._label, header = label, "".join(names)
        has_one_case = header.isupper() or header.islower()
        # Single letters are excluded: p and P, or m and M, are commonly different quantities.
        self._columns = {name.lower(): name for name in names if has_one_case and len(name) > 1}

    def __contains__(self, name: object) -> bool:
        # The constants of expressions keep their meaning.
        return str(name).lower() in self._columns.keys() - {"pi", "true", "false"}

    def __missing__(self, name: str) -> str:
        column = self._columns[name.lower()]
        warn(f"{self._label} has no column '{name}', so its column '{column}' is used.")
        return column


class CsvSource(Source):
    """A text table that is parsed on demand. Column types are final after `get_chunk_ranges`.

    Args:
        storage: The file's bytes.
        label: The file's name in messages.
        gzipped: Whether the file name ends in .gz.
    """

    def __init__(self, storage: Storage, label: str, gzipped: bool) -> None:
        self.label, self._storage, self._spill_file = label, storage, SpillFile()
        lines = _read_lines(storage, gzipped)
        sample = list(islice(lines, _SAMPLE_LINES))
        dialect = find_dialect(sample)
        self._blocks = split_blocks(chain(sample, lines), dialect)
        self._parse = functools.partial(parse_block, dialect)
        self._names = dialect.names
        self._parsed = [_SpilledColumn() for _ in dialect.names]
        self._boundaries = [0]
        self._error: BaseException | None = None
        self._lock = threading.Lock()
        self.columns = dict.fromkeys(filter(None, dialect.names)).keys()
        self.aliases = _CaseInsensitiveAliases(dialect.names, label)

    @property
    def entry_count(self) -> int:
        self._parse_blocks(threads.parallel_imap(self._parse, self._blocks), np.inf)
        return self._boundaries[-1]

    @override
    def close(self) -> None:
        self._storage.close()
        self._spill_file.close()

    @override
    def count_available_entries(self, entries: int) -> int:
        self._parse_blocks(map(self._parse, self._blocks), max(entries, 1))
        return min(entries, self._boundaries[-1])

    def _parse_blocks(self, blocks: Iterator[tuple[int, list[Cells]]], min_entry_count: float) -> None:
        with self._lock, translate_read_errors(self.label):
            # Resuming after an error would silently truncate the table.
            if self._error:
                raise self._error
            try:
                while self._boundaries[-1] < min_entry_count and (block := next(blocks, None)):
                    row_count, columns = block
                    for parsed, cells in zip(self._parsed, columns, strict=True):
                        parsed.append_block(cells, self._spill_file)
                    self._boundaries.append(self._boundaries[-1] + row_count)
            except BaseException as error:
                self._error = error
                raise

    @override
    def _split_chunks(self, columns: list[str]) -> list[tuple[int, int]]:
        entries = self.entry_count
        size = sum(self._parsed[self._names.index(name)].size for name in columns)
        return split_entries(entries, size, self._boundaries)

    @override
    def _read_range(self, columns: list[str], start: int, stop: int) -> dict[str, Column]:
        parts, arrays = find_overlaps(self._boundaries, start, stop), {}
        for name in columns:
            with translate_read_errors(self.label, name):
                if self._names.count(name) > 1:
                    raise InputError("several columns have this name. Rename or drop all but one.")
                arrays[name] = self._parsed[self._names.index(name)].read_rows(parts)
        return arrays


def _read_lines(storage: Storage, gzipped: bool) -> Iterator[str]:
    raw_stream = io.BufferedReader(storage.open_stream(), _READ_BYTES)
    # An HTTP client has already decompressed a file that was served with Content-Encoding: gzip.
    stream: Any = gzip.GzipFile(fileobj=raw_stream) if gzipped and raw_stream.peek(1)[:1] == b"\x1f" else raw_stream
    try:
        yield from iter(functools.partial(io.TextIOWrapper(stream, "utf-8-sig").readline, BLOCK_CHARACTERS), "")
    except UnicodeDecodeError as error:
        raise InputError("the file is not UTF-8 text. Save it again as CSV in UTF-8.") from error
