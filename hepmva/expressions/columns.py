"""Conversion of NumPy and awkward arrays to flat data with offsets, without a copy where the layout allows."""

from typing import Any

import numpy as np

from hepmva.expressions.values import UNDEFINED, ListOffsets, Values, make_flags
from hepmva.utils.arrays import Array
from hepmva.utils.errors import InputError

_MAX_TEXT_BYTES = 2_000


def convert_column(name: str, column: Any) -> Values:
    """Return the array `column` as `Values`, naming it `name` in errors.

    A null number or string becomes undefined, and a null list becomes empty.
    """
    if type(column) is np.ndarray and column.ndim == 1 and column.dtype.kind in "biuf":
        return Values(column)

    import awkward as ak

    layout, lists = ak.to_layout(column), []
    while True:
        layout, null_mask = _drop_nulls(layout)
        if not layout.is_list or layout.parameter("__array__") in ("string", "bytestring"):
            break
        layout = layout.to_ListOffsetArray64(True)
        level = ListOffsets(np.asarray(layout.offsets.data))
        lists.append(level if null_mask is None else ListOffsets.from_counts(_insert_zeros(level.counts, null_mask)))
        layout = layout.content[: level.element_count]
    data = _convert_leaf(layout)
    if data is None:
        advice = f"Use a member, such as {name}.{layout.fields[0]}." if layout.fields else "Use another branch."
        raise InputError(f"'{name}' holds {layout.form.type}, which is neither numbers nor text. {advice}")
    if null_mask is None:
        return Values(data, None, tuple(lists))
    return Values(_insert_zeros(data, null_mask), make_flags(null_mask, UNDEFINED), tuple(lists))


def _drop_nulls(layout: Any) -> tuple[Any, Array | None]:
    null_mask = None
    if layout.is_option:
        null_mask, layout = np.asarray(layout.mask_as_bool(valid_when=False)), layout.project()
    if layout.is_indexed:
        layout = layout.project()
    if layout.is_numpy and layout.data.ndim > 1:
        layout = layout.to_RegularArray()
    return layout, null_mask if null_mask is not None and null_mask.any() else None


def _insert_zeros(data: Array, null_mask: Array) -> Array:
    filled = np.zeros(len(null_mask), data.dtype)
    filled[~null_mask] = data
    return filled


def _convert_leaf(layout: Any) -> Array | None:
    if layout.is_unknown:
        return np.zeros(0)
    if layout.is_list:
        return _convert_strings(layout.to_ListOffsetArray64(True))
    return np.asarray(layout.data) if layout.is_numpy and layout.dtype.kind in "biuf" else None


def _convert_strings(layout: Any) -> Array:
    """Return the strings as one array of UTF-8 bytes, padded to the maximum length."""
    level = ListOffsets(np.asarray(layout.offsets.data))
    width = int(level.counts.max(initial=1))
    if width > _MAX_TEXT_BYTES:
        raise InputError(f"The column contains a string of {width:,} bytes, and the limit is {_MAX_TEXT_BYTES:,}.")
    characters = np.zeros((len(level.counts), width), np.uint8)
    characters[np.arange(width) < level.counts[:, None]] = layout.content.data[: level.element_count]
    return characters.view(f"S{width}")[:, 0]
