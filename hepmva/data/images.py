"""Images: objects binned in two coordinates, or stored pixel arrays."""

import math

import numpy as np

from hepmva.data.features import UNKNOWN_SHAPE, Image
from hepmva.data.list_sorting import select_leading
from hepmva.data.object_lists import ObjectColumns, stack_features
from hepmva.data.structure_definitions import MAX_IMAGE_SIDE, ImageAxis, ImageDefinition
from hepmva.expressions.lists import flatten_lists
from hepmva.expressions.values import ListOffsets
from hepmva.runtime.jit import kernel
from hepmva.utils.arrays import Floats, Ints
from hepmva.utils.errors import InputError

_FLOAT32_MAX = float(np.finfo(np.float32).max)


@kernel
def _find_bins(values: Floats, edges: Floats, bins: Floats) -> None:
    last = len(edges) - 2
    scale = (last + 1) / (edges[-1] - edges[0])
    for index in range(len(values)):
        value = values[index]
        bins[index] = np.nan
        if edges[0] <= value <= edges[-1]:
            estimate = (value - edges[0]) * scale
            bin_index = int(estimate) if estimate < last else last
            # Rounding can put the estimate in an adjacent bin.
            while value < edges[bin_index]:
                bin_index -= 1
            while bin_index < last and value >= edges[bin_index + 1]:
                bin_index += 1
            bins[index] = bin_index


def _assign_bins(values: Floats, axis: ImageAxis) -> Floats:
    """Return each value's bin index as `numpy.histogram` assigns it, or NaN outside the axis."""
    bins = np.empty(len(values))
    _find_bins(values, np.linspace(*axis.range, axis.bins + 1), bins)
    return bins


def _get_channel_names(definition: ImageDefinition) -> tuple[str, ...]:
    return tuple(channel.branch for channel in definition.columns)


def build_binned_image(definition: ImageDefinition, x: ImageAxis, y: ImageAxis, objects: ObjectColumns) -> Image:
    """Histogram each row's objects in two coordinates.

    Args:
        definition: The image's definition.
        x: The axis along the image's rows.
        y: The axis along its columns.
        objects: The evaluated expressions of `definition`.

    Returns:
        The sum of each channel's weights in every non-empty pixel.
    """
    row_lists, indices = objects.group_by_row(objects.get_cut_mask())
    pixel = _assign_bins(objects.get_column(("x",), indices), x) * y.bins + _assign_bins(
        objects.get_column(("y",), indices), y
    )
    weights = [objects.get_column(("weight", index), indices) for index in range(len(definition.columns))]
    for weight in weights:
        weight[np.isnan(weight)] = 0

    outside = np.flatnonzero(np.isnan(pixel))
    rows_outside = np.searchsorted(row_lists.offsets, outside, "right") - 1
    left_out = np.bincount(rows_outside, np.abs(weights[0][outside]), len(row_lists.counts))
    inside = ListOffsets.from_counts(row_lists.counts - np.bincount(rows_outside, minlength=len(row_lists.counts)))
    pixel[outside] = np.inf
    order = select_leading(pixel, row_lists, inside)

    pixel = pixel.take(order)
    is_new = np.ones(len(pixel) + 1, np.bool_)
    np.not_equal(pixel[1:], pixel[:-1], out=is_new[1:-1])
    is_new[inside.offsets] = True
    pixel_index = np.cumsum(is_new) - 1
    sums = (np.bincount(pixel_index[:-1], weight.take(order)) for weight in weights)
    return Image(
        _get_channel_names(definition),
        pixel_index[inside.offsets],
        stack_features([np.clip(total, -_FLOAT32_MAX, _FLOAT32_MAX) for total in sums]),
        (x.bins, y.bins),
        pixel[is_new[:-1]].astype(np.int32),
        left_out=np.minimum(left_out, _FLOAT32_MAX).astype(np.float32),
    )


def _infer_shape(lists: tuple[ListOffsets, ...], sizes: Ints) -> tuple[int, int]:
    """Return the shape of the first non-empty image."""
    row = int(np.argmax(sizes > 0))
    if len(lists) == 1:
        side = math.isqrt(sizes[row])
        example = f"[{side}, {side}]" if side**2 == sizes[row] else "[rows, columns]"
        raise InputError(f"its {sizes[row]:,} pixels are stored in one flat list. Add 'shape: {example}'.")
    height, width = int(lists[0].counts[row]), int(lists[1].counts[lists[0].starts[row]])
    if max(height, width) > MAX_IMAGE_SIDE:
        raise InputError(
            f"it has {height:,} x {width:,} pixels, and the limit is {MAX_IMAGE_SIDE:,} along a side. Store fewer."
        )
    return height, width


def _validate_shape(objects: ObjectColumns, shape: tuple[int, int] | None) -> tuple[int, int]:
    lists = objects.get_row_lists()
    if len(lists) > 2:
        raise InputError(
            f"it has {len(lists)} dimensions, and an image has two. List its channels one by one, as in "
            'branch: ["x[0]", "x[1]"] or, if they come last, branch: ["x[][][0]", "x[][][1]"].'
        )
    sizes = flatten_lists(lists).counts
    if not sizes.any():
        return shape or UNKNOWN_SHAPE
    height, width = shape or _infer_shape(lists, sizes)
    is_invalid = sizes != height * width
    if len(lists) == 2:
        is_invalid[lists[0].list_indices[lists[1].counts != width]] = True
    if (is_invalid := is_invalid & (sizes > 0)).any():
        row = int(is_invalid.argmax())
        layout = f" in {lists[0].counts[row]:,} rows" if len(lists) == 2 else ""
        raise InputError(
            f"entry {objects.get_entry_number(row)} has {sizes[row]:,} pixels{layout}, which is not {height} x "
            f"{width}. Check 'shape', and that all events have the same."
        )
    return height, width


def build_stored_image(definition: ImageDefinition, objects: ObjectColumns) -> Image:
    """Return the images of `definition`, whose pixel arrays are evaluated in `objects`."""
    shape = _validate_shape(objects, definition.shape)
    channels = [objects.get_column(("branch", index), None, np.float32) for index in range(len(definition.branch))]
    is_filled = np.logical_or.reduce([np.abs(channel) > 0 for channel in channels])
    rows, indices = objects.group_by_row(is_filled & objects.get_cut_mask())
    values = stack_features([channel.take(indices) for channel in channels])
    values[np.isnan(values)] = 0
    pixel = (indices % (math.prod(shape) or 1)).astype(np.int32)
    return Image(_get_channel_names(definition), rows.offsets, values, shape, pixel)
