"""Several trees read as one, and an empty tree that takes its columns from another."""

from collections.abc import Sequence
from itertools import accumulate
from typing import override

from hepmva.io.columns import Column, concat_columns
from hepmva.io.source import Source, find_overlaps
from hepmva.utils.errors import InputError


class ChainSource(Source):
    """The entries of several trees in sequence, as in a TChain, with the columns that all of them have."""

    def __init__(self, trees: Sequence[Source], label: str) -> None:
        self._trees = [tree for tree in trees if tree.entry_count] or trees[:1]
        first = self._trees[0]
        self.label, self.tree_name, self.aliases = label, first.tree_name, first.aliases
        self.boundaries = [0, *accumulate(tree.entry_count for tree in self._trees)]
        self.columns = {name: None for name in first.columns if all(name in t.columns for t in self._trees)}
        self.is_reshuffled = any(tree.is_reshuffled or tree.index is not None for tree in self._trees)
        self.weight, self.title = first.weight, first.title
        if other := next((tree for tree in self._trees if tree.weight != self.weight), None):
            raise InputError(
                f"{first.label} has the tree weight {first.weight:g}, but {other.label} has "
                f"{other.weight:g}. Name each tree separately."
            )

    @property
    def entry_count(self) -> int:
        return self.boundaries[-1]

    @property
    def distinct_columns(self) -> list[str]:
        return [name for name in self._trees[0].distinct_columns if name in self.columns]

    @override
    def close(self) -> None:
        for tree in self._trees:
            tree.close()

    @override
    def _split_chunks(self, columns: list[str]) -> list[tuple[int, int]]:
        return [
            (offset + start, offset + stop)
            for offset, tree in zip(self.boundaries, self._trees, strict=False)
            for start, stop in tree.get_chunk_ranges(columns)
        ]

    @override
    def _read_range(self, columns: list[str], start: int, stop: int) -> dict[str, Column]:
        ranges = find_overlaps(self.boundaries, start, stop) or [(0, 0, 0)]
        parts = [self._trees[index].read(columns, low, high) for index, low, high in ranges]
        return {name: concat_columns([part[name] for part in parts]) for name in columns}


class EmptySource(Source):
    """A substitute for a tree without entries or branches, which a job writes if it selects no event.

    Args:
        empty: The tree without branches.
        template: Another tree of the sample, whose columns and types are used.
    """

    def __init__(self, empty: Source, template: Source) -> None:
        self.label, self.tree_name, self.file_signature = empty.label, empty.tree_name, empty.file_signature
        self.title = template.title
        self.columns, self.aliases, self._template = template.columns, template.aliases, template

    @property
    def entry_count(self) -> int:
        return 0

    @property
    def distinct_columns(self) -> list[str]:
        return self._template.distinct_columns

    @override
    def close(self) -> None:
        self._template.close()

    @override
    def _split_chunks(self, columns: list[str]) -> list[tuple[int, int]]:
        return []

    @override
    def _read_range(self, columns: list[str], start: int, stop: int) -> dict[str, Column]:
        return self._template.read(columns, 0, 0)
