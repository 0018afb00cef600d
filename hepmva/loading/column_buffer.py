"""Columns that grow as chunks are read."""

from collections.abc import Mapping

import numpy as np

from hepmva.config.loader import ConfigProblems
from hepmva.utils.arrays import Array
from hepmva.utils.errors import InputError
from hepmva.utils.options import KeyPath


class ColumnBuffer:
    """Columns that grow in place. Concatenating chunks at the end would double the peak memory."""

    def __init__(self) -> None:
        self.arrays: dict[KeyPath, Array] = {}
        self.row_count = 0

    def append(self, columns: Mapping[KeyPath, Array], problems: ConfigProblems) -> None:
        """Append `columns`, and record type conflicts in `problems`. Absent columns are filled with 0."""
        start, self.row_count = self.row_count, self.row_count + len(columns["entry",])
        for path, values in columns.items():
            array = self.arrays.setdefault(path, np.empty(0, values.dtype))
            if array.dtype != values.dtype:
                with problems.collect_at(path):
                    array = self.arrays[path] = array.astype(_find_exact_dtype(array, values), copy=False)
            array.resize(self.row_count, refcheck=False)
            array[start:] = values

    def finish(self) -> dict[KeyPath, Array]:
        """Return the columns, each padded to the total row count."""
        for array in self.arrays.values():
            array.resize(self.row_count, refcheck=False)
        return self.arrays


def _find_exact_dtype(first: Array, second: Array) -> np.dtype[np.generic]:
    """Return a dtype that represents both arrays exactly. NumPy would promote large integers to floats."""
    common_dtype = np.result_type(first, second)
    integers = [part for part in (first, second) if part.dtype.kind in "iu"]
    if common_dtype.kind != "f" or not integers:
        return common_dtype
    low = min(int(part.min(initial=0)) for part in integers)
    high = max(int(part.max(initial=0)) for part in integers)
    if len(integers) == 2 and (low >= 0 or high < 2**63):
        return np.dtype(np.uint64 if low >= 0 else np.int64)
    if max(-low, high) > 2**53:
        raise InputError(
            f"it is {first.dtype} in some rows and {second.dtype} in others, and no type holds both without "
            "rounding. Give it one type in all files."
        )
    return common_dtype
