"""The index that `TTree::BuildIndex` stores, which maps a major and a minor key to an entry."""

import functools
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
import uproot

from hepmva.utils.arrays import Ints

NO_ENTRY, SEVERAL_ENTRIES = -1, -2


@dataclass(frozen=True, eq=False)
class TreeIndex:
    """The expressions of the two keys, their values in sorted order, and the entry of each pair."""

    expressions: tuple[str, ...]
    majors: Ints
    minors: Ints
    entries: Ints

    @functools.cached_property
    def _keys(self) -> Any:
        return _pack_keys(self.majors, self.minors)

    def find_entries(self, majors: Ints, minors: Ints) -> Ints:
        """Return the entry for each pair of keys in `majors` and `minors`, or `NO_ENTRY` or `SEVERAL_ENTRIES`."""
        keys = _pack_keys(majors, minors)
        starts, stops = np.searchsorted(self._keys, keys), np.searchsorted(self._keys, keys, "right")
        entries = np.where(starts == stops, NO_ENTRY, SEVERAL_ENTRIES)
        is_unique = stops - starts == 1
        entries[is_unique] = self.entries[starts[is_unique]]
        return entries


def _pack_keys(majors: Ints, minors: Ints) -> Any:
    """Return byte strings that sort in the same order as the pairs of signed integers."""
    unsigned = np.stack([majors, minors], axis=1).astype(np.int64).view(np.uint64) ^ np.uint64(2**63)
    return unsigned.astype(">u8").view("S16").ravel()


class Model_TTreeIndex(uproot.model.Model):  # type: ignore[misc]
    """uproot's model of TTreeIndex, which has a custom streamer and so no description in the file."""

    def read_members(self, chunk: Any, cursor: Any, context: Any, file: Any) -> None:
        """Read the index at `cursor` in `chunk`. uproot calls this with its `context` and `file`."""
        cursor.skip(cursor.field(chunk, struct.Struct(">I"), context) % 2**30)  # The base class.
        expressions = tuple(cursor.string(chunk, context).strip() for _ in range(2))
        count = cursor.field(chunk, struct.Struct(">q"), context)
        has_minors = self.instance_version > 1
        *keys, entries = cursor.array(chunk, count * (2 + has_minors), np.dtype(">i8"), context).reshape(
            2 + has_minors, count
        )
        majors, minors = keys if has_minors else (keys[0] >> 31, keys[0] % 2**31)
        self.index = TreeIndex(expressions, majors, minors, entries)


uproot.classes.setdefault("TTreeIndex", Model_TTreeIndex)
