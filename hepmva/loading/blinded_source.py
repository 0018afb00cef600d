"""A data file without the entries in the blinded window.

The entries are removed below every other reader, so no count, entry number, split or error can depend on
them.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import override

import numpy as np

from hepmva.config.schema import Config
from hepmva.data.rows import RowChunk, RowReader
from hepmva.expressions import Formula
from hepmva.io import Column, Source
from hepmva.models.blinding import is_in_window
from hepmva.utils.arrays import Bools, Ints, count_true
from hepmva.utils.errors import InputError, prefix_errors

# A number that is a word of its own, and so not part of a path, a name or an expression.
_NUMBER = re.compile(r"(?<![^\s(])-?\d+(?:[,.]\d+)*(?:e[-+]?\d+)?(?=[,.:;)]*(?:\s|$))")


@contextmanager
def redact_numbers() -> Iterator[None]:
    """Remove the numbers from any InputError that is raised while a whole data file is read.

    Entry counts, entry and line numbers and event ids there include the blinded entries.
    """
    try:
        yield
    except InputError as error:
        message, redacted_count = _NUMBER.subn("<hidden>", str(error))
        if not redacted_count:
            raise
        raise InputError(f"{message} Numbers are hidden, since they depend on blinded entries.") from None


def is_blinded(config: Config, name: str, is_data: bool) -> bool:
    """Return whether the window or the score may hide events of a sample.

    Training data is never blinded by score, as that would remove its signal-like events from the metrics.

    Args:
        config: The config.
        name: The sample's name.
        is_data: The `is_data` attribute of its inputs.
    """
    is_blinded_by_score = config.samples[name].is_search_data and not config.unblind
    return is_blinded_by_score or (is_data and bool(config.blind))


def uses_entry_number(formula: Formula) -> bool:
    """Return whether the value of `formula` depends on the position of an entry in its file."""
    return any(step.operation in ("Entry$", "Entries$") for step in formula.steps)


@dataclass(frozen=True, eq=False)
class BlindWindow:
    """The config keys that decide which entries are blinded.

    A sample's own cut is not among them, so that all samples of one file number its entries alike.
    """

    blind: str
    cut: str | None
    event_id: str | None
    per_object: str | None
    define: dict[str, str]
    min_entries: float = np.inf
    """The file is truncated after the chunk in which this many unblinded entries are reached."""

    @classmethod
    def from_config(cls, config: Config) -> BlindWindow | None:
        """Return the window of `config`, or None if it has no `blind` expression."""
        if not config.blind:
            return None
        return cls(config.blind, config.cut, config.split.event_id, config.per_object, config.define)

    def find_unblinded_entries(self, source: Source) -> Ints:
        """Return the entry numbers of `source` that may be read, in order.

        A row in the window that passes the common cut blinds its whole event: the entry, and all entries
        with its event id. One that fails the cut does not blind the event's selected rows.
        """
        reader = RowReader(source, self.define)
        blind = reader.compile(self.blind)
        cut = reader.compile(self.cut, is_cut=True) if self.cut else None
        event_id = reader.compile(self.event_id) if self.event_id else None
        if self.per_object:
            reader.use_object_rows(self.per_object)
        entries, ids, blinded_ids, entry_count = [], [], [], 0
        for chunk in reader.get_chunk_ranges() or [range(0)]:
            rows = reader.read(chunk)
            in_window, passes = is_in_window(rows, blind), np.ones(len(rows), np.bool_)
            # A cut on the entry number selects other rows once the entries are renumbered.
            if cut and not uses_entry_number(cut):
                passes = rows.evaluate(cut).to_cut_masks()[0]
            is_hidden = _reduce_any_per_entry(rows, in_window & passes)
            is_all_outside = _reduce_any_per_entry(rows, ~in_window) & ~_reduce_any_per_entry(rows, in_window)
            is_unblinded = ~is_hidden & (is_all_outside | _reduce_any_per_entry(rows, passes))
            entries.append(chunk.start + np.flatnonzero(is_unblinded))
            chunk_ids = rows.batch.evaluate_per_event(event_id).data if event_id else np.arange(chunk.start, chunk.stop)
            ids.append(chunk_ids[is_unblinded])
            blinded_ids.append(chunk_ids[is_hidden])
            if (entry_count := entry_count + count_true(is_unblinded)) >= self.min_entries:
                break
        return np.concatenate(entries)[~np.isin(np.concatenate(ids), np.concatenate(blinded_ids))]


def _reduce_any_per_entry(rows: RowChunk, mask: Bools) -> Bools:
    return np.bincount(rows.get_entry_numbers()[mask] - rows.entries.start, minlength=len(rows.entries)) > 0


class BlindedSource(Source):
    """The entries of `source` that are outside `window`, numbered from 0 without gaps."""

    def __init__(self, source: Source, window: BlindWindow) -> None:
        self._source, self._window = source, window
        self.label = f"{source.label}, whose entry numbers skip the blinded entries"
        self.columns, self.aliases, self.title = source.columns, source.aliases, source.title
        self.tree_name, self.file_signature, self.weight = source.tree_name, source.file_signature, source.weight

    @cached_property
    def _unblinded_entries(self) -> Ints:
        with redact_numbers(), prefix_errors(f"applying 'blind' to {self._source.label}"):
            return self._window.find_unblinded_entries(self._source)

    @property
    @override
    def entry_count(self) -> int:
        return len(self._unblinded_entries)

    @override
    def declare_event_id(self, columns: Collection[str]) -> None:
        self._source.declare_event_id(columns)

    @override
    def close(self) -> None:
        self._source.close()

    @override
    def _split_chunks(self, columns: list[str]) -> list[tuple[int, int]]:
        with redact_numbers():
            chunks = self._source.get_chunk_ranges(columns)
        stops = np.searchsorted(self._unblinded_entries, [stop for _, stop in chunks])
        return list(pairwise(sorted({0, *stops.tolist()})))

    @override
    def _read_range(self, columns: list[str], start: int, stop: int) -> dict[str, Column]:
        entries = self._unblinded_entries[start:stop]
        first, last = (int(entries[0]), int(entries[-1])) if len(entries) else (0, -1)
        with redact_numbers():
            values = self._source.read(columns, first, last + 1)
        return {name: column[entries - first] for name, column in values.items()}
