"""The expressions of one object list or image, evaluated per object and grouped by row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from hepmva.data.features import ObjectList
from hepmva.data.list_sorting import select_leading
from hepmva.data.rows import replace_batch_sentinels, replace_sentinels
from hepmva.data.structure_definitions import ListDefinition
from hepmva.expressions import EventBatch, Formula, Values
from hepmva.expressions.lists import broadcast_to_lists, flatten_lists
from hepmva.expressions.values import ListOffsets, UnequalListsError, get_deepest_nesting
from hepmva.utils.arrays import Array, Bools, Ints, Matrix
from hepmva.utils.errors import InputError
from hepmva.utils.options import KeyPath

CUT: KeyPath = ("cut",)
_PARENT: KeyPath = ("parent",)
_SORT_BY: KeyPath = ("sort_by",)


class Quantity(NamedTuple):
    """A compiled expression, and the values that mean missing in it."""

    formula: Formula
    sentinels: Sequence[float]


def _evaluate_quantities(batch: EventBatch, quantities: Mapping[KeyPath, Quantity]) -> dict[KeyPath, Values]:
    """Evaluate each quantity. A bare Iteration$ counts the other expressions' objects, so it comes last."""
    values: dict[KeyPath, Values] = {}
    for key in sorted(quantities, key=lambda key: quantities[key].formula.depends_on_rows):
        formula, sentinels = quantities[key]
        lists = get_deepest_nesting(list(values.values())) if values else ()
        values[key] = replace_batch_sentinels(batch, formula, sentinels).evaluate_nested(
            formula, lists[0] if lists else None
        )
    return values


@dataclass(frozen=True, eq=False)
class ObjectColumns:
    """The quantities of all objects in a batch, flattened. An object index runs over the whole batch."""

    batch: EventBatch
    quantities: Mapping[KeyPath, Quantity]
    values: Mapping[KeyPath, Values]
    lists: tuple[ListOffsets, ...]
    """The grouping of the objects into events, and then into any nested lists."""
    counts: Ints | None
    """The number of rows of each event, or None for one row per event."""

    @classmethod
    def from_batch(cls, batch: EventBatch, quantities: Mapping[KeyPath, Quantity], counts: Ints | None) -> Self:
        """Evaluate quantities, and broadcast them to the most deeply nested one.

        Args:
            batch: The events.
            quantities: The expressions, by their key in the definition.
            counts: The number of rows of each event, or None for one row per event.

        Raises:
            InputError: No expression gives a list, or the lists have different lengths.
        """
        values = _evaluate_quantities(batch, quantities)
        lists = get_deepest_nesting(list(values.values()))
        if not lists:
            raise InputError(
                "its expressions give one number for each event, and none gives a list. Use a branch that "
                "has several values in each event, or move these to 'variables'."
            )
        deepest_key = max(values, key=lambda key: values[key].lists is lists)
        for key, unaligned in values.items():
            try:
                values[key] = broadcast_to_lists(unaligned, lists)
            except UnequalListsError as error:
                raise InputError(
                    f"in entry {batch.get_entry_number(error.event)}, '{quantities[deepest_key].formula.text}' has "
                    f"{error.lengths[0]} values and '{quantities[key].formula.text}' has {error.lengths[1]}. "
                    "Use branches of one collection, and select objects with 'cut'."
                ) from None
        return cls(batch, quantities, values, lists, counts)

    def get_column(self, key: KeyPath, indices: Ints | None, dtype: DTypeLike = np.float64) -> Array:
        """Return one quantity as floats, with NaN for missing values.

        Args:
            key: The quantity's key in the definition.
            indices: The objects to select, or None for all.
            dtype: The floating-point type of the result.
        """
        values = self.values[key]
        if indices is not None:
            values = Values(values.data.take(indices), None if values.flags is None else values.flags[indices])
        sentinels = self.quantities[key].sentinels
        return replace_sentinels(sentinels, values.to_floats(dtype)) if sentinels else values.to_floats(dtype)

    def get_cut_mask(self) -> Bools:
        """Return the mask of the objects that pass the definition's cut."""
        return (
            self.values[CUT].to_cut_masks()[0]
            if CUT in self.values
            else np.ones(self.lists[-1].element_count, np.bool_)
        )

    def get_entry_number(self, row: int) -> int:
        """Return the entry number of the event that contains `row`."""
        event = row if self.counts is None else np.searchsorted(np.cumsum(self.counts), row, "right")
        return self.batch.get_entry_number(int(event))

    def get_row_lists(self) -> tuple[ListOffsets, ...]:
        """Return the grouping of the objects into rows, and then into any nested lists."""
        if self.counts is None:
            return self.lists
        if len(self.lists) < 2:
            raise InputError(
                "with 'per_object', each row needs objects of its own, and these belong to the whole event. "
                "Use branches that hold a list for each row, or add 'parent', as in 'parent: Track_jetIdx'."
            )
        if (is_mismatched := self.lists[0].counts != self.counts).any():
            event = int(is_mismatched.argmax())
            raise InputError(
                f"entry {self.batch.get_entry_number(event)} has {self.counts[event]} rows, but "
                f"{self.lists[0].counts[event]} lists of objects. Use branches of the 'per_object' "
                "collection."
            )
        return self.lists[1:]

    def group_by_row(self, mask: Bools) -> tuple[ListOffsets, Ints]:
        """Return the row boundaries and the indices of the objects in `mask`, stably sorted by row."""
        if self.counts is None or _PARENT not in self.values:
            indices = np.flatnonzero(mask)
            return ListOffsets(np.searchsorted(indices, flatten_lists(self.get_row_lists()).offsets)), indices
        rows, events = ListOffsets.from_counts(self.counts), flatten_lists(self.lists).list_indices
        parent = self.get_column(_PARENT, None)
        indices = np.flatnonzero(mask & (parent >= 0) & (parent < self.counts[events]))
        row = rows.starts[events[indices]] + parent[indices].astype(np.int64)
        return ListOffsets.from_counts(np.bincount(row, minlength=rows.element_count)), indices[
            np.argsort(row, kind="stable")
        ]


def stack_features(columns: Sequence[Array]) -> Matrix:
    """Return a float32 matrix whose columns are `columns`."""
    return np.stack(columns, axis=1, dtype=np.float32)


def build_object_list(definition: ListDefinition, objects: ObjectColumns) -> ObjectList:
    """Return each row's `objects`, selected, sorted and truncated as `definition` specifies."""
    row_lists, indices = objects.group_by_row(objects.get_cut_mask())
    truncated = ListOffsets.from_counts(np.minimum(row_lists.counts, definition.max_length))
    if definition.sort_by:
        keys = objects.get_column(_SORT_BY, indices)
        # NaN is the only value that fmin replaces, so missing keys come last.
        indices = indices.take(
            select_leading(np.fmin(keys if definition.ascending else -keys, np.inf), row_lists, truncated)
        )
    elif truncated.element_count < row_lists.element_count:
        indices = indices[row_lists.get_local_indices() < definition.max_length]
    feature_keys = (("features", index) for index in range(len(definition.features)))
    return ObjectList(
        tuple(feature.branch for feature in definition.features),
        truncated.offsets,
        stack_features([objects.get_column(key, indices, np.float32) for key in feature_keys]),
        definition.max_length,
        left_out=(row_lists.counts - truncated.counts).astype(np.float32),
    )
