"""Hashes of the stored values of entries and files, which do not depend on names, formats or order."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import awkward as ak
import numpy as np

from hepmva.io import Column, Source
from hepmva.utils import hashing
from hepmva.utils.arrays import Array, Bools, Ints, Keys
from hepmva.utils.errors import InputError

_REFERENCE_SIZE = 8192
# Columns with few values, such as multiplicities, are too correlated for their entropies to add up.
_MIN_COLUMN_BITS = 5
_SIGNATURE_ENTRIES = 256
_SIGNATURE_COLUMNS = 32
_SIGNATURE_BITS = 30


class FileSignature(NamedTuple):
    """A hash of the first entries of a file, in columns that do not depend on the config."""

    digest: int
    is_unique: bool
    """Whether those columns have enough entropy that only a copy of the file has the same digest."""


def _flatten_column(column: Column) -> tuple[Array, Ints | None]:
    """Return the values as float32 with one representation of zero and of NaN, and the offsets of any lists."""
    offsets = None
    if isinstance(column, ak.Array) and column.fields:
        column = np.zeros(len(column))
    if isinstance(column, ak.Array):
        while column.ndim > 2:
            column = ak.flatten(column, axis=2)
        if column.ndim == 2:
            offsets = np.append(0, np.cumsum(ak.num(column).to_numpy()))
            column = ak.flatten(column)
        column = column.to_numpy()
        if column.dtype.kind not in "biuf":
            column = np.zeros(len(column))
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.add(column, np.float32(0), dtype=np.float32)
    values[np.isnan(values)] = np.inf
    return values, offsets


def _sum_per_entry(values: Array, offsets: Ints | None) -> Array:
    return values if offsets is None else np.diff(np.cumulative_sum(values, include_initial=True)[offsets])


def _estimate_bits(values: Array, is_reference: Bools) -> Array:
    """Return -log2 of the probability that an unrelated value equals each value, or 0 for likely sentinels."""
    distinct, counts = np.unique(values[is_reference][:_REFERENCE_SIZE], return_counts=True)
    frequent = np.argsort(-counts)[:4]
    # A rare sentinel, such as -999.9 or FLT_MAX, lies at one end of the range. Missing values are infinite.
    limits = np.float32(np.inf), values.min(initial=np.inf), values.max(initial=0, where=values < np.inf)
    extremes = [value for value in limits if abs(value) > 1e30 or np.float32(f"{value:.5g}") == value]
    sentinels = np.append(distinct[frequent[counts[frequent] > 2 + counts.sum() / 100]], np.array(extremes, np.float32))
    is_regular = ~np.isin(distinct, sentinels)
    distinct, counts = distinct[is_regular].astype(np.float64), counts[is_regular]
    if len(distinct) < 8:
        return np.zeros(len(values), np.uint8)
    # Rounding shows in the smallest gaps, except near zero, where floats are denser.
    step = np.partition(np.diff(distinct[np.abs(distinct) >= np.median(np.abs(distinct))]), 1)[1]
    cell_count = 2 * (distinct[3 * len(distinct) // 4] - distinct[len(distinct) // 4]) / step
    if (collisions := counts @ (counts - 1)) > 4:
        cell_count = min(cell_count, counts.sum() ** 2 / collisions)
    is_informative = ~np.isin(values, sentinels) & (cell_count >= 2**_MIN_COLUMN_BITS)
    if np.mean(distinct == np.rint(distinct)) < 0.5:
        is_informative &= values != np.rint(values)
    return np.asarray(is_informative * np.uint8(np.log2(np.clip(cell_count, 1, 2**24)).round()))


def _flatten_columns(columns: Mapping[str, Column]) -> dict[str, tuple[Array, Ints | None]]:
    return {name: _flatten_column(column) for name, column in columns.items()}


def _hash_flattened(columns: Mapping[str, tuple[Array, Ints | None]], entry_count: int) -> Keys:
    sums = np.zeros(entry_count, np.uint64)
    for name, (values, offsets) in columns.items():
        if offsets is None:
            sums += values.view(np.uint32) * (hashing.hash_integers(np.zeros(1, np.int64), name) | np.uint64(1))
        else:
            sums += _sum_per_entry(hashing.hash_integers(values.view(np.uint32), name), offsets)
    return hashing.hash_integers(sums, "digest")


def hash_entries(columns: Mapping[str, Column], entry_count: int) -> Keys:
    """Hash each entry's values at float32 precision. Model files store the result, so it must not change.

    Args:
        columns: Flat or jagged columns, by name.
        entry_count: Their length.

    Returns:
        The digest of each entry.
    """
    return _hash_flattened(_flatten_columns(columns), entry_count)


def hash_entries_with_entropy(columns: Mapping[str, Column], entry_count: int) -> tuple[Keys, Array]:
    """Hash each entry's values, and estimate how well they identify it.

    Args:
        columns: Flat or jagged columns, by name.
        entry_count: Their length.

    Returns:
        The digests of `hash_entries`, and each entry's entropy in bits as uint8: an unrelated entry has
        the same values with a probability of about 2^-bits.
    """
    flattened = _flatten_columns(columns)
    digests = _hash_flattened(flattened, entry_count)
    # Repeated entries would make a continuous column look discrete.
    stride, is_reference = 1 + entry_count // _REFERENCE_SIZE, np.zeros(entry_count, np.bool_)
    is_reference[stride * np.unique(digests[::stride], return_index=True)[1]] = True
    bits = np.zeros(entry_count, np.uint32)
    for values, offsets in flattened.values():
        mask = is_reference if offsets is None else np.repeat(is_reference, np.diff(offsets))
        bits += _sum_per_entry(_estimate_bits(values, mask), offsets)
    return digests, np.minimum(bits, 255).astype(np.uint8)


def compute_file_signature(source: Source) -> FileSignature:
    """Hash the first entries of the first few columns in name order.

    Args:
        source: An open file or table.

    Returns:
        A signature that changes with neither the file's name and format nor the config.
    """
    entry_count, digest, total_bits = source.count_available_entries(_SIGNATURE_ENTRIES), 0, 0.0
    for name in sorted(source.distinct_columns)[: _SIGNATURE_COLUMNS if entry_count else 0]:
        # The config may not use this column, so a failure to read it is not an error.
        with suppress(InputError):
            digests, bits = hash_entries_with_entropy(source.read([name], 0, entry_count), entry_count)
            digest += int(
                hashing.hash_integers(np.add(digests, np.arange(entry_count, dtype=np.uint64)), "signature").sum()
            )
            # Consecutive integers, such as event numbers, have 8 bits and recur in unrelated files.
            total_bits += min(bits[bits > 9].sum() / entry_count, _SIGNATURE_BITS / 2)
        if total_bits >= _SIGNATURE_BITS:
            break
    return FileSignature(digest, total_bits >= _SIGNATURE_BITS / 4)
