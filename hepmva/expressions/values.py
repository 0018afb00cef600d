"""The result of an expression: flat data, flags for missing values, and list offsets."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from hepmva.utils.arrays import Array, Bools, Ints
from hepmva.utils.errors import InputError

# Flag bits for missing values. Reductions such as Sum$ skip an absent element, as ROOT does, but a
# reduction over an undefined element is undefined.
ABSENT = np.uint8(1)
UNDEFINED = np.uint8(2)
# Set only in cuts: a NaN or infinity read from a column, or a result of one. Conditions treat it as C does.
STORED_NAN = np.uint8(4)


class UnequalListsError(InputError):
    """Two lists of the event with index `event` have different `lengths`. The caller formats the message."""

    def __init__(self, event: int, lengths: tuple[int, int]) -> None:
        super().__init__(event, lengths)
        self.event = event
        self.lengths = lengths


@dataclass(frozen=True, eq=False)
class ListOffsets:
    """One level of nesting: list i holds the elements from offsets[i] to offsets[i + 1]. offsets[0] is 0."""

    offsets: Ints

    @classmethod
    def from_counts(cls, counts: Array) -> ListOffsets:
        """Return the offsets of lists whose lengths are `counts`."""
        offsets = np.zeros(len(counts) + 1, np.int64)
        np.cumsum(counts, out=offsets[1:])
        return cls(offsets)

    @functools.cached_property
    def counts(self) -> Ints:
        return np.diff(self.offsets)

    @functools.cached_property
    def list_indices(self) -> Ints:
        """The list index of each element, which makes repeating and reducing several times faster."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @property
    def starts(self) -> Ints:
        return self.offsets[:-1]

    @property
    def element_count(self) -> int:
        return int(self.offsets[-1])

    def get_local_indices(self) -> Ints:
        """Return each element's index within its list."""
        return np.arange(self.element_count) - self.starts.take(self.list_indices)

    def select_elements(self, mask: Bools) -> ListOffsets:
        """Return the offsets of the same lists, with only the elements where `mask` is true."""
        cumulative_counts = np.zeros(len(mask) + 1, np.min_scalar_type(len(mask)))
        np.cumsum(mask.view(np.uint8), dtype=cumulative_counts.dtype, out=cumulative_counts[1:])
        return ListOffsets(cumulative_counts.take(self.offsets).astype(np.int64))

    def matches(self, other: ListOffsets) -> bool:
        """Return whether `other` has the same list lengths."""
        return self is other or (
            self.element_count == other.element_count and np.array_equal(self.offsets, other.offsets)
        )


@dataclass(frozen=True, eq=False)
class Values:
    """Numbers or strings, some of which may be missing. The arrays may be shared and must not be modified.

    Attributes:
        data: A one-dimensional array, arbitrary where missing. During evaluation a constant has length 1.
        flags: The flag bits of each element, or None. NaN and infinities are undefined even without a flag.
        lists: The levels of nesting, outermost first. Empty for one value per event.
        padding: The value that Alt$ uses to extend a list to the length of another.
    """

    data: Array
    flags: Array | None = None
    lists: tuple[ListOffsets, ...] = ()
    padding: Values | None = None

    @functools.cached_property
    def missing_flags(self) -> Array | None:
        """`flags` with NaN and infinities marked too."""
        if self.data.dtype.kind != "f":
            return self.flags
        non_finite = ~np.isfinite(self.data)
        if self.flags is not None:
            non_finite &= self.flags & STORED_NAN == 0
        return merge_flags(self.flags, make_flags(non_finite, UNDEFINED))

    @property
    def missing(self) -> Bools | None:
        """The mask of missing values, or None if no value is missing."""
        return self.missing_flags != 0 if self.missing_flags is not None and self.missing_flags.any() else None

    @property
    def is_text(self) -> bool:
        return self.data.dtype.kind == "S"

    def to_floats(self, dtype: DTypeLike = np.float64) -> Array:
        """Return the data as `dtype`, with NaN for missing or overflowing values, copying only if necessary."""
        with np.errstate(all="ignore"):
            data = self.data.astype(dtype, copy=False)
        unusable = np.isinf(data)
        if self.flags is not None:
            unusable |= self.flags != 0
        return np.where(unusable, data.dtype.type(np.nan), data) if unusable.any() else data

    def to_bools(self) -> Bools:
        """Return the mask of nonzero data, ignoring the flags."""
        return self.data if self.data.dtype == bool else self.data != 0

    def to_condition(self) -> Values:
        """Return the truth values. As in C, a stored NaN is true; other missing values stay missing."""
        flags = None if self.missing_flags is None else self.missing_flags & ~STORED_NAN
        return Values(self.to_bools(), flags, self.lists)

    def to_cut_masks(self) -> tuple[Bools, Bools]:
        """Return the masks of the elements that pass as a cut, and of those that fail because they are missing."""
        if self.missing_flags is None:
            return self.data.astype(bool), np.zeros(len(self.data), bool)
        undecided = self.missing_flags & ~STORED_NAN != 0
        return self.to_bools() & ~undecided, undecided


def make_flags(mask: Bools, bit: np.uint8) -> Array | None:
    """Return flags with `bit` set where `mask` is true, or None if it is false everywhere."""
    return mask.view(np.uint8) * bit if mask.any() else None


def merge_flags(*flags: Array | None) -> Array | None:
    """Return the bitwise OR of those `flags` that are not None, or None if all are."""
    present = [array for array in flags if array is not None]
    return functools.reduce(np.bitwise_or, present) if present else None


def repeat_into_lists(values: Values, lists: tuple[ListOffsets, ...]) -> Values:
    """Return `values` repeated into the nesting `lists`, whose outer levels must equal those of `values`."""
    data, flags = values.data, values.flags
    for depth, level in enumerate(lists):
        if depth < len(values.lists):
            _require_same_lengths(level, values.lists[depth], lists[:depth])
        elif len(data) == 1:
            data = np.broadcast_to(data, level.element_count)
            flags = None if flags is None else np.broadcast_to(flags, level.element_count)
        else:
            data = data.take(level.list_indices)
            flags = None if flags is None else flags.take(level.list_indices)
    return values if len(values.lists) == len(lists) else Values(data, flags, lists)


def get_deepest_nesting(operands: Sequence[Values]) -> tuple[ListOffsets, ...]:
    """Return the nesting that an operation on all of `operands` loops over."""
    deepest = max(operands, key=lambda values: (len(values.lists), values.padding is None))
    if deepest.padding is None:
        return deepest.lists
    longest = np.max([values.lists[0].counts for values in operands if values.lists], axis=0)
    return (ListOffsets.from_counts(longest),)


def _require_same_lengths(first: ListOffsets, second: ListOffsets, outer: tuple[ListOffsets, ...]) -> None:
    if not first.matches(second):
        event = row = int(np.argmax(first.counts != second.counts))
        for level in reversed(outer):
            event = int(level.list_indices[event])
        raise UnequalListsError(event, (int(first.counts[row]), int(second.counts[row])))
