"""Expressions evaluated on chunks of one source, as rows: one for each event, or for each object.

Training and application both read through here, so that they cannot see different values.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import awkward as ak
import numpy as np

from hepmva.expressions import EventBatch, Formula, Namespace, Values
from hepmva.io import Source
from hepmva.utils.arrays import Array, Bools, Ints
from hepmva.utils.errors import InputError, suggest_name


def replace_sentinels(sentinels: Sequence[float], column: Any) -> Any:
    """Return `column` with NaN for each value in `sentinels`. A column without any keeps its type."""
    if not isinstance(column, np.ndarray):

        def replace_in_layout(layout: Any, **_: Any) -> Any:
            if layout.parameter("__array__") in ("string", "bytestring"):
                return layout
            return ak.contents.NumpyArray(replace_sentinels(sentinels, layout.data)) if layout.is_numpy else None

        return ak.transform(replace_in_layout, column)
    # A float32 branch holds -999.9 rounded, so compare at its precision.
    with np.errstate(over="ignore"):
        is_sentinel = np.isin(column, np.array(sentinels, column.dtype if column.dtype.kind == "f" else np.float64))
    return np.where(is_sentinel, np.nan, column) if is_sentinel.any() else column


def replace_batch_sentinels(batch: EventBatch, formula: Formula, sentinels: Sequence[float]) -> EventBatch:
    """Replace sentinels with NaN in the columns that a formula reads.

    Args:
        batch: The events.
        formula: The expression that will be evaluated.
        sentinels: The values that mean missing.

    Returns:
        A batch with those columns replaced.
    """
    if not sentinels:
        return batch
    return batch.with_columns({name: replace_sentinels(sentinels, batch.columns[name]) for name in formula.columns})


@dataclass(frozen=True, eq=False)
class RowChunk:
    """A range of entries of one source, with one row per event or per object."""

    columns: Mapping[str, Any]
    entries: range
    batch: EventBatch
    counts: Ints | None
    """The number of objects in each event, or None for one row per event."""

    def __len__(self) -> int:
        return len(self.entries) if self.counts is None else int(self.counts.sum())

    def broadcast(self, per_event: Array) -> Array:
        """Repeat each value of `per_event` for the rows of its event."""
        return per_event if self.counts is None else np.repeat(per_event, self.counts)

    def get_entry_numbers(self) -> Ints:
        """Return the entry number of each row."""
        return self.broadcast(np.arange(self.entries.start, self.entries.stop))

    def evaluate(self, formula: Formula, sentinels: Sequence[float] = ()) -> Values:
        """Return the value of `formula` for each row, with `sentinels` in its branches as missing."""
        batch = replace_batch_sentinels(self.batch, formula, sentinels)
        return (
            batch.evaluate_per_event(formula)
            if self.counts is None
            else batch.evaluate_per_object(formula, self.counts)
        )

    def evaluate_variable(self, formula: Formula, sentinels: Sequence[float]) -> Array:
        """Return `formula` as float32, with NaN for missing values and for `sentinels`."""
        values = self.evaluate(formula, sentinels).to_floats(np.float32)
        return replace_sentinels(sentinels, values) if sentinels else values

    def evaluate_spectator(self, formula: Formula, sentinels: Sequence[float]) -> Array:
        """Return `formula` in its own type, so that event numbers stay exact, with NaN for `sentinels`."""
        values = self.evaluate(formula, sentinels)
        data = values.data
        if values.missing is not None or data.dtype.kind not in "biu":
            data = values.to_floats(np.float32 if data.dtype == np.float32 else np.float64)
        return replace_sentinels(sentinels, data) if sentinels else data

    def evaluate_event_ids(self, formula: Formula, is_required: Bools) -> Ints:
        """Return `formula` as exact 64-bit integers. Only rows in the mask `is_required` must have one."""
        values = self.batch.evaluate_per_event(formula)
        ids = self.broadcast(values.data)
        is_missing = self.broadcast(np.isnan(values.to_floats()))
        self.raise_if_any(
            is_required & is_missing, f"'{formula.text}' is missing", "Name a branch that every event has."
        )
        if ids.dtype.kind == "f":
            ids = np.where(is_required, ids, 0)
            self.raise_if_any(ids != np.floor(ids), f"'{formula.text}' is not an integer", "Name the event number.")
            self.raise_if_any(
                np.abs(ids) >= 2.0 ** (np.finfo(ids.dtype).nmant + 1),
                f"'{formula.text}' is too large for its {ids.dtype} to hold exactly",
                "Use an integer branch, or Entry$.",
            )
        return ids.astype(np.uint64 if ids.dtype == np.uint64 else np.int64, copy=False)

    def raise_if_any(self, is_invalid: Bools, cause: str, remedy: str) -> None:
        """Raise an InputError that names the entry of the first invalid row, if there is one.

        Args:
            is_invalid: A mask of the rows.
            cause: The message's text before the entry number.
            remedy: Its closing sentence.
        """
        if is_invalid.any():
            raise InputError(f"{cause} in entry {self.get_entry_numbers()[is_invalid.argmax()]}. {remedy}")


class RowReader:
    """Compiles expressions against one source, and reads just the columns that they use.

    `hidden_columns` hold something other than the branch of their name. Only `compile_stored` sees them.
    """

    def __init__(
        self,
        source: Source,
        definitions: Mapping[str, str],
        variations: Mapping[str, str] | None = None,
        root_arithmetic: bool = False,
        variables: Mapping[str, str] | None = None,
        hidden_columns: Collection[str] = (),
    ) -> None:
        self.source = source
        self.columns: set[str] = set()
        self._variations = variations or {}
        columns = [name for name in source.columns if name not in hidden_columns]
        self._namespace = Namespace(
            columns, definitions, source.aliases, self._variations, variables or {}, source.tree_name
        )
        self._objects: Formula | None = None
        self._needs_entry_count = False
        self._root_arithmetic = root_arithmetic

    def try_compile(self, text: str) -> Formula | None:
        """Return the compiled `text`, or None if it is invalid, without adding its columns to those read."""
        try:
            return self._namespace.compile(text)
        except InputError:
            return None

    def compile(self, text: str, is_cut: bool = False) -> Formula:
        """Compile `text`, and add its columns to those that are read. See `Namespace.compile`."""
        return self.register_formula(self._namespace.compile(text, is_cut))

    def compile_stored(self, text: str, is_cut: bool = False) -> Formula:
        """Compile `text` like `compile`, but resolve names to the source's columns, ignoring definitions."""
        namespace = Namespace(self.source.columns, {}, self.source.aliases, self._variations)
        return self.register_formula(namespace.compile(text, is_cut))

    def register_formula(self, formula: Formula) -> Formula:
        """Add the columns of `formula` to those that are read, and return it."""
        self.columns |= formula.columns
        self._needs_entry_count |= any(step.operation == "Entries$" for step in formula.steps)
        return formula

    def use_object_rows(self, collection: str) -> None:
        """Make one row per object of `collection`. Call this last, so that it reuses a column that is read."""
        names = [*sorted(self.columns), *self.source.columns]
        members = [name for name in names if name.startswith((f"{collection}_", f"{collection}."))]
        if not members and collection not in names:
            collections = {name.replace(".", "_").partition("_")[0] for name in self.source.columns}
            raise InputError(f"there is no collection '{collection}'. {suggest_name(collection, sorted(collections))}")
        self._objects = self.compile(members[0] if members else collection)

    def get_chunk_ranges(self) -> list[range]:
        """Return the entry ranges in which the source is best read."""
        return [range(*chunk) for chunk in self.source.get_chunk_ranges(sorted(self.columns))]

    def read(self, entries: range) -> RowChunk:
        """Read the range `entries` of the columns that the compiled expressions use."""
        return self.make_chunk(self.source.read(sorted(self.columns), entries.start, entries.stop), entries)

    def make_chunk(self, columns: Mapping[str, Any], entries: range) -> RowChunk:
        """Return the chunk of `entries` from `columns`, which are already read and include this reader's."""
        # Counting a CSV file's entries takes a pass over it.
        entry_count = self.source.entry_count if self._needs_entry_count else 0
        batch = EventBatch(columns, entries.start, len(entries), entry_count, self._root_arithmetic)
        counts = batch.count_objects(self._objects) if self._objects else None
        return RowChunk(columns, entries, batch, counts)
