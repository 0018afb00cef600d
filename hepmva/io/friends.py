"""A tree together with its friends: other trees that hold more columns of the same events."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import override

import awkward as ak
import numpy as np

from hepmva.io.chains import ChainSource
from hepmva.io.columns import Column, concat_columns
from hepmva.io.root.tree_index import NO_ENTRY, TreeIndex
from hepmva.io.source import Source
from hepmva.utils.arrays import Ints
from hepmva.utils.errors import InputError

# Names that identify an event by convention. They are compared even if no event id is configured.
_EVENT_NUMBER = re.compile(r"(?i)(event|evt)([._]?(id|number|num|no|nr))?|__event__")
_BRANCH_NAME = re.compile(r"[A-Za-z_][\w.]*")
_INDEX_ADVICE = "call BuildIndex on the friend with the event number"


@dataclass(frozen=True)
class Friend:
    """A tree that is attached to a main tree.

    Attributes:
        source: The friend tree.
        name: The optional prefix of its columns' names.
        error_message: If not None, the error that reading its columns raises.
        index: If not None, the index that matches its entries with the main tree's.
    """

    source: Source
    name: str
    error_message: str | None = None
    index: TreeIndex | None = None


def pair_friend(main: Source, friend: Source, name: str) -> Friend:
    """Return `friend` attached to `main` under `name`.

    As in ROOT, entries are matched by the friend's index if the main tree has its keys, or else by entry number.
    """
    keys = [key for key in friend.index.expressions if key != "0"] if friend.index else []
    absent = [key for key in keys if key not in main.columns]
    if keys and not absent:
        return Friend(friend, name, index=friend.index)
    problem = None
    if expressions := [key for key in absent if not _BRANCH_NAME.fullmatch(key)]:
        problem = (
            f"is indexed by the expression '{expressions[0]}', which is not supported. "
            "Call BuildIndex with one or two branch names."
        )
    elif friend.is_reshuffled:
        problem = (
            "is marked as reshuffled, as by a multithreaded Snapshot, so its entries are not in the main "
            f"tree's order. Write it with one thread, or {_INDEX_ADVICE}."
        )
    elif friend.entry_count != main.entry_count:
        problem = (
            f"has {friend.entry_count:,} entries, but {main.label} has {main.entry_count:,}. "
            "A friend needs one entry for each entry of the main tree, in the same order."
        )
    elif isinstance(main, ChainSource) and isinstance(friend, ChainSource) and main.boundaries != friend.boundaries:
        problem = f"and {main.label} match trees of different entry counts. Name trees that correspond."
    return Friend(friend, name, problem and f"The friend {friend.label} {problem}")


class JoinedSource(Source):
    """A main tree with its friends. As in ROOT, a name without a prefix means the first tree that has it."""

    def __init__(self, main: Source, friends: Sequence[Friend]) -> None:
        self.label, self.tree_name, self.weight = main.label, main.tree_name, main.weight
        self.title = main.title
        self._main, self._parts = main, [Friend(main, main.tree_name), *friends]
        self.file_signature = " ".join(part.source.file_signature for part in self._parts)
        self._owners = {name: (self._parts[0], name) for name in main.columns}
        for friend in friends:
            for name in friend.source.columns:
                self._owners.setdefault(name, (friend, name))
                self._owners.setdefault(f"{friend.name}.{name}", (friend, name))
        self.columns = self._owners.keys()
        self.aliases = {name: text for part in self._parts[::-1] for name, text in part.source.aliases.items()}
        self._id_columns = set(filter(_EVENT_NUMBER.fullmatch, main.columns))

    @property
    def entry_count(self) -> int:
        return self._main.entry_count

    @property
    def distinct_columns(self) -> list[str]:
        names = (
            name if self._owners[name][0] is part else f"{part.name}.{name}"
            for part in self._parts
            if not part.error_message
            for name in part.source.distinct_columns
        )
        return list(dict.fromkeys(names))

    @override
    def declare_event_id(self, columns: Collection[str]) -> None:
        self._id_columns |= {self._owners[name][1] for name in columns if name in self._owners}

    @override
    def close(self) -> None:
        for part in self._parts:
            part.source.close()

    @override
    def _split_chunks(self, columns: list[str]) -> list[tuple[int, int]]:
        parts = self._group_columns(columns).items()
        range_lists = [part.source.get_chunk_ranges(names.values()) for part, names in parts if not part.index]
        return max(range_lists, key=len) if range_lists else self._main.get_chunk_ranges([])

    @override
    def _read_range(self, columns: list[str], start: int, stop: int) -> dict[str, Column]:
        values: dict[str, Column] = {}
        for part, names in self._group_columns(columns).items():
            id_names = self._list_shared_ids(part)
            own_names = [*names.values(), *id_names]
            if part.index:
                arrays = _read_entries(part.source, own_names, self._find_entries(part, start, stop))
            else:
                arrays = part.source.read(own_names, start, stop)
            for name in id_names:
                self._compare_ids(part, name, arrays[name], start)
            values |= {name: arrays[own_name] for name, own_name in names.items()}
        return {name: values[name] for name in columns}

    def _group_columns(self, columns: list[str]) -> dict[Friend, dict[str, str]]:
        """Group `columns` by tree, mapping each name to the name within that tree."""
        grouped: dict[Friend, dict[str, str]] = defaultdict(dict)
        for name in columns:
            part, own_name = self._owners[name]
            if part.error_message:
                raise InputError(f"{self.label}, column '{name}': {part.error_message}")
            grouped[part][name] = own_name
        for part in grouped.keys() - self._parts[:1]:
            if self._main.is_reshuffled and not part.index and not self._list_shared_ids(part):
                raise InputError(
                    f"{self.label} is marked as reshuffled, as by a multithreaded Snapshot, so its friend "
                    f"{part.source.label} may be in another order. Store the event id in both trees, so "
                    f"that it can be compared, or {_INDEX_ADVICE}."
                )
        return grouped

    def _list_shared_ids(self, part: Friend) -> list[str]:
        """Return the event id columns that both this friend and an earlier tree have."""
        shared = [name for name in self._id_columns if name in part.source.columns]
        # An index may pair by other keys, such as the run alone.
        return [] if part.index else sorted(name for name in shared if self._owners[name][0] is not part)

    def _compare_ids(self, part: Friend, name: str, actual: Column, start: int) -> None:
        expected = self._read_range([name], start, start + len(actual))[name]
        if not (isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)):
            return
        # A tree that stores the id in a narrower type has rounded or wrapped it.
        dtype = min(expected.dtype, actual.dtype, key=lambda dtype: (dtype.itemsize, dtype.kind != "f"))
        with np.errstate(invalid="ignore"):
            differs = expected.astype(dtype) != actual.astype(dtype)
        differs &= ~(np.isnan(expected) & np.isnan(actual))
        if differs.any():
            row = int(differs.argmax())
            raise InputError(
                f"{self.label}: '{name}' is {expected[row]} in entry {start + row}, but {actual[row]} in the "
                f"friend {part.source.label}, so they hold different events. List files and friends in the "
                f"same order (a glob sorts m10 before m2), or {_INDEX_ADVICE}."
            )

    def _find_entries(self, part: Friend, start: int, stop: int) -> Ints:
        """Return the indexed friend's entry for each entry of the main tree from `start` to `stop`."""
        assert part.index is not None
        names = [name for name in part.index.expressions if name != "0"]
        arrays = self._main.read(names, start, stop)
        prefix = f"{self.label}: the index of its friend {part.source.label}"
        if any(not isinstance(values, np.ndarray) for values in arrays.values()):
            raise InputError(f"{prefix} needs one number in each entry of {' and '.join(names)}.")
        zeros = np.zeros(stop - start, np.int64)
        entries = part.index.find_entries(*(arrays.get(name, zeros) for name in part.index.expressions))
        if (entries < 0).any():
            row = int((entries < 0).argmax())
            keys = ", ".join(f"{name} = {values[row]}" for name, values in arrays.items())
            raise InputError(
                f"{prefix} has {'no entry' if entries[row] == NO_ENTRY else 'several entries'} for {keys} "
                f"(entry {start + row}). The friend needs exactly one for each entry of the main tree."
            )
        return entries


def _read_entries(source: Source, columns: list[str], entries: Ints) -> dict[str, Column]:
    """Read entries in any order, with one chunk of the source in memory at a time."""
    order = np.argsort(entries)
    ascending, parts = entries[order], [source.read(columns, 0, 0)]
    for chunk in source.get_chunk_ranges(columns):
        if len(rows := ascending[slice(*np.searchsorted(ascending, chunk))]):
            arrays = source.read(columns, int(rows[0]), int(rows[-1]) + 1)
            parts.append({name: _take_rows(values, rows - rows[0]) for name, values in arrays.items()})
    inverse = np.argsort(order)
    return {name: _take_rows(concat_columns([part[name] for part in parts]), inverse) for name in columns}


def _take_rows(values: Column, rows: Ints) -> Column:
    return values[rows] if isinstance(values, np.ndarray) else ak.to_packed(values[rows])
