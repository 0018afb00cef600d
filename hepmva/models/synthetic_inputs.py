"""Synthetic values, lists and images that resemble the training data without disclosing any event."""

import math
from dataclasses import replace

import numpy as np

from hepmva.data.features import Image, ObjectList, Structure
from hepmva.data.structure_definitions import StructureDefinition
from hepmva.data.structure_reader import make_empty_structure
from hepmva.utils.arrays import Array, Floats

MAX_MAGNITUDE = 1e30

_QUANTILE_LEVELS = np.linspace(0.02, 0.98, 9)
_JITTER = 0.02
_DEFAULT_OBJECT_COUNT = 8
_MAX_ROW_LENGTH = 256
_MISSING_FRACTION = 0.02


def synthesise_column(values: Array, size: int, rng: np.random.Generator) -> Floats:
    """Draw `size` numbers with `rng` from a few quantiles of `values`, jittered so that none is an event's."""
    values = values[np.abs(values) < MAX_MAGNITUDE]
    quantiles = np.quantile(values.astype(np.float64) if len(values) else [-2.0, 2.0], _QUANTILE_LEVELS)
    jitter = _JITTER * (np.ptp(quantiles) or max(abs(quantiles[0]), 1.0))
    return rng.normal(np.interp(rng.random(size), _QUANTILE_LEVELS, quantiles), jitter, size)


def estimate_range(values: Array) -> tuple[float, float]:
    """Bound the values by round numbers, which reveal no event's value.

    >>> estimate_range(np.array([0.0137, 352.9, np.nan]))
    (0.0, 360.0)

    Args:
        values: Any numbers. Those that are not finite are ignored.

    Returns:
        The min and the max, rounded outwards in steps of 1% to 10% of their difference.
    """
    finite = values[np.abs(values) < MAX_MAGNITUDE]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
    step = 10.0 ** (math.floor(math.log10(high - low or abs(high) or 1.0)) - 1)
    return math.floor(low / step) * step, (math.floor(high / step) + 1) * step


def _get_capacity(structure: Structure) -> int:
    return structure.max_length if isinstance(structure, ObjectList) else math.prod(structure.shape)


def synthesise_structure(template: Structure, row_count: int, rng: np.random.Generator) -> Structure:
    """Generate a list or image. Its first rows are empty, of length 1, and of the maximum length.

    Args:
        template: The structure whose lengths and values are imitated.
        row_count: The number of rows, at least 3.
        rng: The random generator.

    Returns:
        A structure of the same type and features as `template`.
    """
    capacity = min(_get_capacity(template), _MAX_ROW_LENGTH)
    template_counts = np.diff(template.offsets) if len(template.values) else np.arange(2 * _DEFAULT_OBJECT_COUNT)
    counts = np.clip(np.rint(synthesise_column(template_counts, row_count, rng)), 0, capacity).astype(np.int64)
    counts[:3] = 0, 1, capacity
    values = np.empty((counts.sum(), len(template.names)), np.float32)
    for synthetic_column, column in zip(values.T, template.values.T, strict=True):
        synthetic_column[:] = synthesise_column(column, len(values), rng)
        if len(column) and column.min() >= 0:
            np.abs(synthetic_column, out=synthetic_column)
    synthetic = replace(template, offsets=np.concatenate(([0], np.cumsum(counts))), values=values, left_out=None)
    if isinstance(synthetic, Image):
        pixels = [np.sort(rng.choice(_get_capacity(synthetic), count, replace=False)) for count in counts]
        return replace(synthetic, pixel=np.concatenate(pixels).astype(np.int32))
    values[rng.random(values.shape) < _MISSING_FRACTION] = np.nan
    return synthetic


def _has_layout(array: Array, dtype: type, *shape: int) -> bool:
    return bool(array.dtype == dtype and array.shape == shape)


def _is_in_range(values: Array, maximum: int) -> bool:
    return bool(np.all((values >= 0) & (values <= maximum)))


def matches_definition(structure: Structure, definition: StructureDefinition, row_count: int) -> bool:
    """Return whether a stored `structure` has `row_count` valid rows of `definition`, as kernels assume."""
    expected, offsets = make_empty_structure(definition), structure.offsets
    if type(structure) is not type(expected) or not _has_layout(offsets, np.int64, row_count + 1):
        return False
    capacity, total = _get_capacity(expected), int(offsets[-1])
    if isinstance(structure, Image) and isinstance(expected, Image):
        has_pixels = _has_layout(structure.pixel, np.int32, total) and _is_in_range(structure.pixel, capacity - 1)
        if not has_pixels or structure.shape != expected.shape:
            return False
    return (
        (len(structure.names), _get_capacity(structure), int(offsets[0])) == (len(expected.names), capacity, 0)
        and structure.left_out is None
        and _is_in_range(np.diff(offsets), capacity)
        and _has_layout(structure.values, np.float32, total, len(expected.names))
    )
