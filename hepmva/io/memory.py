"""Events that are already in memory: DataFrames, mappings, structured arrays and awkward arrays."""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, override

import awkward as ak
import numpy as np

from hepmva.io.columns import Column, fill_with_nan, iterate_member_paths, name_members, to_column
from hepmva.io.source import Source, split_entries
from hepmva.utils.arrays import Array
from hepmva.utils.errors import InputError, prefix_errors


def is_table(events: object) -> bool:
    """Return whether `events` is of a type that `open_memory_source` accepts."""
    if isinstance(events, np.ndarray):
        return events.dtype.names is not None
    if isinstance(events, ak.Array):
        return bool(events.fields)
    return isinstance(events, Mapping) or _is_pandas(events, "DataFrame")


def open_memory_source(events: Any, label: str) -> Source:
    """Return a source over the table `events`, named `label` in messages. Columns are converted on first read."""
    if not is_table(events):
        raise InputError(
            f"{label}: a {type(events).__name__} has no named columns. "
            "Give a DataFrame, a dict of arrays, a structured array or an awkward array of records."
        )
    with prefix_errors(label):
        return _MemorySource(events, label)


class _MemorySource(Source):
    def __init__(self, events: Any, label: str) -> None:
        self.label = label
        stored = list(_flatten_table(events, ()))
        self._duplicate_paths = {path for path, count in Counter(path for path, _ in stored).items() if count > 1}
        self._stored = dict(stored)
        self._paths = name_members(self._stored)
        self._converted: dict[str, Column] = {}
        self._entry_count = _get_common_length(self._stored)
        self.columns = self._paths.keys()

    @property
    def entry_count(self) -> int:
        return self._entry_count

    @property
    def distinct_columns(self) -> list[str]:
        return [".".join(path) for path in self._stored]

    @override
    def _split_chunks(self, columns: list[str]) -> list[tuple[int, int]]:
        return split_entries(self.entry_count, sum(self._get_column(name).nbytes for name in columns))

    @override
    def _read_range(self, columns: list[str], start: int, stop: int) -> dict[str, Column]:
        parts = {name: self._get_column(name)[start:stop] for name in columns}
        # A slice of lists still points at the content of all entries.
        return {name: ak.to_packed(part) if isinstance(part, ak.Array) else part for name, part in parts.items()}

    def _get_column(self, name: str) -> Column:
        """Convert the entire column at once, so that all chunks have the same type."""
        if name not in self._converted:
            with prefix_errors(f"{self.label}, column '{name}'"):
                if self._paths[name] in self._duplicate_paths:
                    raise InputError("several columns have this name. Rename or drop all but one.")
                try:
                    self._converted[name] = to_column(_to_array(self._stored[self._paths[name]]))
                except InputError:
                    raise
                except (TypeError, ValueError, OverflowError, RuntimeError) as error:
                    cause = str(error).strip().partition("\n")[0]
                    raise InputError(f"the column must hold numbers, lists of numbers or text ({cause}).") from error
        return self._converted[name]


def _is_pandas(value: object, class_name: str) -> bool:
    """Check the type without importing pandas: no pandas object can exist unless it is already imported."""
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], class_name))


def _flatten_table(values: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(values, list) and _contains_records(values):
        values = ak.Array(values)
    if not is_table(values):
        yield path, values
    elif isinstance(values, ak.Array):
        for member in iterate_member_paths(values.layout.form):
            yield (*path, *member), values[member]
    elif isinstance(values, np.ndarray):
        for name in values.dtype.names or ():
            yield from _flatten_table(values[name], (*path, name))
    else:
        for name, column in values.items():
            yield from _flatten_table(column, (*path, str(name)))


def _contains_records(values: list[Any]) -> bool:
    first = next((value for value in values if value is not None and not _is_empty_list(value)), None)
    return isinstance(first, dict) or (isinstance(first, list) and _contains_records(first))


def _is_empty_list(value: object) -> bool:
    return isinstance(value, list) and not value


def _get_common_length(columns: Mapping[tuple[str, ...], Any]) -> int:
    names_by_length: dict[int, str] = {}
    for path, values in columns.items():
        name = ".".join(path)
        if isinstance(values, str | bytes) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0:
            raise InputError(f"'{name}' is a single value. Give an array or list, with one entry per event.")
        names_by_length.setdefault(len(values), name)
    if len(names_by_length) > 1:
        lengths = ", ".join(f"'{name}' has {length:,}" for length, name in names_by_length.items())
        raise InputError(f"the columns must have one entry per event, but {lengths}.")
    return next(iter(names_by_length), 0)


def _to_array(values: Any) -> Column:
    if _is_pandas(values, "Series"):
        if values.dtype.kind in "biuf":
            return _convert_series(values)
        cells = zip(values.tolist(), values.isna(), strict=True)
        return _convert_objects([None if missing else cell for cell, missing in cells])
    if isinstance(values, ak.Array):
        return values
    if isinstance(values, np.ma.MaskedArray):
        return ak.from_numpy(values)
    if hasattr(values, "__array__") and (array := np.asarray(values)).dtype != object:
        return array
    return _convert_objects(list(values))


def _convert_series(series: Any) -> Array:
    """Return the numbers of a pandas Series, whose dtype may be nullable."""
    if isinstance(series.dtype, np.dtype):
        return np.asarray(series)
    missing = series.isna().to_numpy()
    values: Array = series.to_numpy(getattr(series.dtype, "numpy_dtype", None), na_value=0)
    return fill_with_nan(values, missing) if missing.any() else values


def _convert_objects(values: list[Any]) -> Column:
    if values and all(isinstance(value, int | np.integer) and not isinstance(value, bool) for value in values):
        # By default, NumPy converts a mix of small integers and those above 2^63 to floats.
        return np.array(values, np.uint64 if max(values) >= 2**63 else np.int64)
    return ak.from_iter(values)
