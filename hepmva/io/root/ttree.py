"""TTree and TNtuple, with columns named as in TTreeFormula."""

import re
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple, override

from hepmva.io.columns import Column, to_column
from hepmva.io.root.baskets import BranchReader
from hepmva.io.root.file import prefetch_spans
from hepmva.io.root.tree_index import Model_TTreeIndex
from hepmva.io.source import Source, shuffle_columns, split_entries, translate_read_errors
from hepmva.io.spill_file import SpillFile
from hepmva.io.storage import Storage
from hepmva.utils.errors import InputError

_DIMENSIONS = re.compile(r"\[[^]]*\]")
_ENTRIES_RESHUFFLED = 1 << 19
_BASE_CLASS_BRANCH = 1


class _ColumnAddress(NamedTuple):
    """A branch index, and the path of one leaf or data member inside the branch."""

    branch: int
    member: tuple[str, ...]


class _StoredFriend(NamedTuple):
    """A friend recorded by `AddFriend`. `file` is empty for a tree in the same file."""

    name: str
    file: str
    tree: str


class TTreeSource(Source):
    """uproot's `tree`, read from `storage` and named `label` in messages."""

    def __init__(self, tree: Any, storage: Storage, label: str) -> None:
        self.label, self.tree_name, self.aliases = label, str(tree.name), tree.aliases
        self.title = str(tree.title)
        self.weight = float(tree.member("fWeight"))
        self.is_reshuffled = bool(tree.member("@fBits") & _ENTRIES_RESHUFFLED)
        if isinstance(index := tree.member("fTreeIndex", none_if_missing=True), Model_TTreeIndex):
            self.index = index.index
        self._tree, self._storage, self._spill_file = tree, storage, SpillFile()
        self._readers: list[BranchReader] = []
        spellings: dict[_ColumnAddress, list[str]] = {}
        for branch, names in _iterate_leaf_branches(tree.branches, "", ()):
            self._readers.append(BranchReader(branch, storage, self._spill_file))
            for member, member_names in _iterate_spellings(self._readers[-1], names):
                spellings[_ColumnAddress(len(self._readers) - 1, member)] = member_names
        self._addresses = _index_by_name(spellings)
        self._ambiguities = self._find_ambiguities()
        self.columns = self._addresses.keys()

    @property
    def entry_count(self) -> int:
        return int(self._tree.num_entries)

    @property
    def distinct_columns(self) -> list[str]:
        first_names: dict[_ColumnAddress, str] = {}
        for name, address in self._addresses.items():
            if name not in self._ambiguities:
                first_names.setdefault(address, name)
        return [first_names[address] for address in sorted(first_names, key=lambda address: address.branch)]

    @override
    def close(self) -> None:
        self._storage.close()
        self._spill_file.close()

    def list_stored_friends(self) -> list[_StoredFriend]:
        """Return the friends that `AddFriend` recorded before the tree was written."""
        return [
            _StoredFriend(*(str(friend.member(part)) for part in ("fName", "fTitle", "fTreeName")))
            for friend in self._tree.member("fFriends", none_if_missing=True) or ()
        ]

    def _find_ambiguities(self) -> dict[str, str]:
        """Return the error for each name that is a branch here, but in ROOT is the leaf of another branch."""
        # ROOT takes the first leaf of a name. The branch remains available as `branch.leaf`.
        first_leaves: dict[str, int] = {}
        for index, reader in enumerate(self._readers):
            for leaf in _list_leaves(reader.branch):
                first_leaves.setdefault(leaf, index)
        ambiguities = {}
        for name, index in first_leaves.items():
            if name in self._addresses and (own_address := self._addresses[name]).branch != index:
                branch, other = self._readers[own_address.branch].branch, self._readers[index].branch
                if branch.name == name:
                    spelling = f"{name}.{_list_leaves(branch)[0]}"
                    self._addresses.setdefault(spelling, own_address)
                    ambiguities[name] = (
                        f"the name is ambiguous: it is a branch, and a leaf of the branch '{other.name}'. "
                        f"Write {spelling} for the branch, or {other.name}.{name} for the leaf."
                    )
        return ambiguities

    @override
    def _split_chunks(self, columns: list[str]) -> list[tuple[int, int]]:
        readers = self._get_readers(columns)
        boundaries = [set(reader.boundaries) for reader in readers]
        size = sum(reader.branch.member("fTotBytes") for reader in readers)
        return split_entries(self.entry_count, size, sorted(set.intersection(*boundaries)) if boundaries else ())

    @override
    def _read_range(self, columns: list[str], start: int, stop: int) -> dict[str, Column]:
        readers, spans, arrays, values = self._get_readers(columns), [], {}, {}
        for reader, name in readers.items():
            with translate_read_errors(self.label, name):
                spans += reader.list_spans(start, stop)
        with prefetch_spans(self._storage, spans, self.label):
            for reader in shuffle_columns(readers, start):
                with translate_read_errors(self.label, readers[reader]):
                    arrays[reader] = reader.read(start, stop)
        for name in columns:
            index, member = self._addresses[name]
            with translate_read_errors(self.label, name):
                values[name] = to_column(reduce(getitem, member, arrays[self._readers[index]]))
        return values

    def _get_readers(self, columns: list[str]) -> dict[BranchReader, str]:
        """Return the readers of `columns`, each with a column to name in messages."""
        readers = {}
        for name in columns:
            with translate_read_errors(self.label, name):
                if name in self._ambiguities:
                    raise InputError(self._ambiguities[name])
                reader = self._readers[self._addresses[name].branch]
                reader.validate(self.entry_count)
                readers[reader] = name
        return readers


def _iterate_leaf_branches(branches: Any, parent: str, bases: tuple[str, ...]) -> Iterator[tuple[Any, list[str]]]:
    """Yield each branch that holds data, with its own name, its dotted name and that without base classes."""
    for branch in branches:
        name = _DIMENSIONS.sub("", branch.name).rstrip(".") if parent else branch.name.rstrip(".")
        repeated_prefix = f"{parent.rpartition('.')[2]}."
        full_name = (
            name if not parent or name.startswith(f"{parent}.") else f"{parent}.{name.removeprefix(repeated_prefix)}"
        )
        if branch.branches:
            is_base = branch.member("fType", none_if_missing=True) == _BASE_CLASS_BRANCH
            yield from _iterate_leaf_branches(branch.branches, full_name, (*bases, full_name) if is_base else bases)
        else:
            parts = full_name.split(".")
            short_parts = [part for count, part in enumerate(parts, 1) if ".".join(parts[:count]) not in bases]
            yield branch, [_DIMENSIONS.sub("", name), full_name, *([".".join(short_parts)] if bases else [])]


def _list_leaves(branch: Any) -> list[str]:
    return [leaf.member("fName") for leaf in branch.member("fLeaves")]


def _iterate_spellings(reader: BranchReader, names: list[str]) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    """Yield each leaf or data member of a branch with its names, in order of preference."""
    leaves = _list_leaves(reader.branch)
    if len(leaves) > 1:
        for leaf in leaves:
            yield (leaf,), [*(f"{name}.{leaf}" for name in names), leaf]
    elif reader.branch.classname == "TBranch":
        yield ((), names if leaves == names[:1] else [*names, *(f"{names[0]}.{leaf}" for leaf in leaves), *leaves])
    else:
        for member in reader.members:
            yield member, [".".join((name, *member)) for name in names]


def _index_by_name(spellings: dict[_ColumnAddress, list[str]]) -> dict[str, _ColumnAddress]:
    """Map names to addresses. In a collision the preferred spelling wins, and then the earlier branch."""
    addresses: dict[str, _ColumnAddress] = {}
    for rank in range(max(map(len, spellings.values()), default=0)):
        for address, names in spellings.items():
            if rank < len(names):
                addresses.setdefault(names[rank], address)
    return addresses
