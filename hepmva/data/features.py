"""The model inputs of each row: its variables and, for the deep networks, object lists and images."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from hepmva.utils.arrays import Array, Bools, Ints, Matrix

type _RowIndex = slice | Ints | Bools

UNKNOWN_SHAPE = (0, 0)
"""The shape of images whose shape is inferred from the data, in a chunk where all are empty."""


@dataclass(frozen=True, eq=False)
class _Jagged:
    """Row i owns `values[offsets[i]:offsets[i + 1]]`. Nothing is padded."""

    names: tuple[str, ...]
    """The names of the columns of `values`."""
    offsets: Ints
    """int64, from 0 to `len(values)`."""
    values: Matrix
    left_out: Array | None = field(default=None, kw_only=True)
    """For the report: each row's objects beyond `max_length`, or its absolute weight outside the image."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def _select_rows(self, rows: _RowIndex, **jagged: Array) -> Self:
        """Return `rows`, with the matching parts of the fields `jagged`. A contiguous slice gives views."""
        starts = np.array(self.offsets[:-1][rows], np.int64)
        offsets = np.zeros(len(starts) + 1, np.int64)
        np.cumsum(self.offsets[1:][rows] - starts, out=offsets[1:])
        parts: dict[str, Any]
        if isinstance(rows, slice) and rows.step in (None, 1):
            first = starts[0] if len(starts) else 0
            parts = {name: array[first : first + offsets[-1]] for name, array in jagged.items()}
        else:
            # The evaluation imports this module, and should not wait for numba.
            from hepmva.data.jagged import gather_ranges

            parts = {name: gather_ranges(array, starts, offsets) for name, array in jagged.items()}
        left_out = None if self.left_out is None else self.left_out[rows]
        return replace(self, offsets=offsets, left_out=left_out, **parts)


@dataclass(frozen=True, eq=False)
class ObjectList(_Jagged):
    """Each row's selected, sorted and truncated objects, with a column for each feature."""

    max_length: int

    def __getitem__(self, rows: _RowIndex) -> Self:
        return self._select_rows(rows, values=self.values)


@dataclass(frozen=True, eq=False)
class Image(_Jagged):
    """Each row's filled pixels, with a column for each channel. The others are 0, and none is missing."""

    shape: tuple[int, int]
    pixel: Ints
    """int32, as `row * shape[1] + column`, and increasing within each image."""

    def __getitem__(self, rows: _RowIndex) -> Self:
        return self._select_rows(rows, values=self.values, pixel=self.pixel)


type Structure = ObjectList | Image
type Structures = Mapping[str, Structure]
"""Object lists and images, by their names in the config."""


def select_structure_rows(structures: Structures, rows: _RowIndex) -> Structures:
    """Return `rows` of each object list and image in `structures`."""
    return {name: structure[rows] for name, structure in structures.items()}


@dataclass(frozen=True, eq=False)
class Features:
    """The variables `x` and the object lists and images of the same rows."""

    x: Matrix
    structures: Structures = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: _RowIndex) -> Features:
        return Features(self.x[rows], select_structure_rows(self.structures, rows))

    def select_structures(self, names: Iterable[str]) -> Features:
        """Return the variables with only the object lists and images in `names`."""
        return Features(self.x, {name: self.structures[name] for name in names})


def as_features(rows: Features | Matrix) -> Features:
    """Return `rows` as `Features`, wrapping a bare matrix."""
    return rows if isinstance(rows, Features) else Features(rows)
