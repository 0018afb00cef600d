"""Atomic writing of one TTree, chunk by chunk."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, override

import awkward as ak
import numpy as np
import uproot

from hepmva.io.source import translate_read_errors
from hepmva.utils.errors import InputError
from hepmva.utils.files import write_atomically

_NUMERIC_TYPES = ("bool", "float32", "float64", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))


def _make_writable(name: str, column: Any) -> Any:
    """Return the column as numbers, lists of numbers or strings, with NaN for missing numbers."""
    if isinstance(column, np.ndarray) and column.dtype in _NUMERIC_TYPES:
        return column
    column = ak.Array(column)
    entry_type = column.type.content
    if isinstance(entry_type, ak.types.OptionType):
        entry_type = entry_type.content
        is_text = entry_type.parameter("__array__") == "string"
        column = ak.fill_none(column, "" if is_text else np.nan if column.ndim == 1 else [], axis=0)
    element = entry_type.content if column.ndim == 2 else entry_type
    element = element.content if isinstance(element, ak.types.OptionType) else element
    if str(element) not in _NUMERIC_TYPES and str(entry_type) != "string":
        raise InputError(f"keep: '{name}' is of type {entry_type}, which cannot be copied. Remove it from keep.")
    return ak.fill_none(column, np.nan) if "?" in str(entry_type) else column


class TreeWriter:
    """Writes one tree with the title `title` to uproot's writable `file`."""

    def __init__(self, file: Any, title: str) -> None:
        self._file, self._title = file, title
        self._tree: Any = None
        self._types: dict[str, Any] = {}

    def extend(self, name: str, branches: Mapping[str, Any]) -> None:
        """Append the entries in `branches`. The first call creates the tree `name` and fixes its branch types."""
        branches = {key: _make_writable(key, column) for key, column in branches.items()}
        types = {key: ak.to_layout(column).form.type for key, column in branches.items()}
        if self._tree is None:
            self._types = types
            self._tree = self._file.mktree(name, types, self._title)
        for key in sorted(types.keys() | self._types.keys()):
            if str(types.get(key)) != str(self._types.get(key)):
                raise InputError(
                    f"keep: '{key}' is {types.get(key, 'absent')} here, but {self._types.get(key, 'absent')} in "
                    "earlier entries. Set output to a directory, as in scores/, to write one file per input."
                )
        if len(next(iter(branches.values()))):
            self._tree.extend(branches)


class BufferingTreeWriter(TreeWriter):
    """Buffers the chunks in memory, to be sent to the process that writes the file."""

    def __init__(self) -> None:
        self.chunks: list[tuple[str, Mapping[str, Any]]] = []

    @override
    def extend(self, name: str, branches: Mapping[str, Any]) -> None:
        self.chunks.append((name, branches))


@contextmanager
def open_tree_writer(path: Path, title: str = "") -> Iterator[TreeWriter]:
    """Yield the writer of a tree with the title `title`. The file appears at `path` only when complete."""
    with write_atomically(path) as temporary_path, uproot.recreate(temporary_path, compression=uproot.LZ4(1)) as file:
        yield TreeWriter(file, title)


def read_object_titles(path: Path) -> list[str]:
    """Return the titles of the top-level objects in the file `path`, or [] if it is not a readable ROOT file."""
    try:
        with translate_read_errors(str(path)), path.open("rb") as stream, uproot.open(stream) as file:
            return [file.key(name).fTitle for name in file.keys(recursive=False)]
    except InputError:
        return []
