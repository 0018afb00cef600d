"""The array types in which every reader returns a column."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import awkward as ak
import numpy as np

from hepmva.utils.arrays import Array, Bools
from hepmva.utils.errors import InputError

type Column = Array | ak.Array
"""Flat numbers are a NumPy array. Lists and text are an awkward array. A missing number is NaN."""

MAX_EXACT_INTEGER = 2**53
"""Above this, not every integer is a float64."""


def to_column(values: Column) -> Column:
    """Return the array `values` as a `Column`, in which a missing list or string is empty."""
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf":
        dtype = np.float32 if values.dtype == np.float16 else values.dtype.newbyteorder("=")
        return values.astype(dtype, copy=False)
    if isinstance(values, np.ndarray):
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
    layout = _remove_option_types(ak.to_layout(values))
    if layout.is_numpy and layout.data.ndim == 1 and layout.dtype.kind in "biuf":
        return to_column(np.asarray(layout.data))
    return ak.Array(layout)


def concat_columns(parts: Sequence[Column]) -> Column:
    """Return one column from its consecutive `parts`, of which there is at least one."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else ak.concatenate(parts)


def make_string_layout(offsets: Array, characters: Array) -> Any:
    """Return the awkward layout of the strings between `offsets` in the UTF-8 bytes `characters`."""
    content = ak.contents.NumpyArray(characters, parameters={"__array__": "char"})
    return ak.contents.ListOffsetArray(ak.index.Index64(offsets), content, parameters={"__array__": "string"})


def fill_with_nan(values: Array, missing: Bools) -> Array:
    """Return `values` as floats with NaN where `missing` is true, rejecting integers that would be rounded."""
    if values.dtype.kind in "iu":
        present = values[~missing]
        if max(int(present.max(initial=0)), -int(present.min(initial=0))) > MAX_EXACT_INTEGER:
            raise InputError(
                "the column mixes integers above 2^53 with missing values or fractions, so they would be rounded. "
                "Give every entry an integer."
            )
    return np.where(missing, np.nan, values)


def iterate_member_paths(form: Any) -> Iterator[tuple[str, ...]]:
    """Yield the path of each innermost member of an awkward `form`, or the empty path if it has no records.

    >>> list(iterate_member_paths(ak.Array([[{"p": {"x": 1}, "q": 2}]]).layout.form))
    [('p', 'x'), ('q',)]
    """
    if not form.fields:
        yield ()
        return
    while not (form.is_record or form.is_union):
        form = form.content
    for field in form.fields if form.is_record else ():
        for path in iterate_member_paths(form.content(field)):
            yield (field, *path)


def name_members(paths: Collection[tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    """Return `paths` by column name: `Jet.pt` and, where no column has that name, also `Jet_pt`."""
    names = {".".join(path): path for path in paths}
    for path in paths:
        names.setdefault("_".join(path), path)
    return names


def _remove_option_types(layout: Any) -> Any:
    if layout.is_unknown:
        return layout.to_NumpyArray(np.float64)
    if layout.is_option:
        present = np.asarray(layout.mask_as_bool(valid_when=True))
        return _fill_missing_entries(_remove_option_types(layout.project()), present)
    if layout.is_indexed:
        return _remove_option_types(layout.project())
    if layout.is_list:
        return layout.copy(content=_remove_option_types(layout.content))
    if layout.is_union:
        raise InputError("the column mixes values of different kinds. Store only numbers, only lists or only text.")
    return layout


def _fill_missing_entries(layout: Any, present: Bools) -> Any:
    """Scatter the entries of `layout` to the indices where `present` is true."""
    if present.all():
        return layout
    if layout.is_numpy and layout.data.ndim == 1 and layout.dtype.kind in "biuf":
        values = np.zeros(len(present), layout.dtype)
        values[present] = layout.data
        return ak.contents.NumpyArray(fill_with_nan(values, ~present))
    if not layout.is_list:
        raise InputError(f"the column has missing values of the type {layout.form.type}. Store numbers instead.")
    lists = layout.to_ListOffsetArray64(True)
    offsets = lists.offsets.data[np.concatenate([[0], np.cumsum(present)])]
    return lists.copy(offsets=ak.index.Index64(offsets))
