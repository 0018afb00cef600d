"""Reading ranges of one TTree branch through uproot."""

import functools
import struct
from typing import Any

import awkward as ak
import numpy as np
import uproot
from uproot.interpretation.identify import UnknownInterpretation
from uproot.interpretation.objects import CannotBeAwkward

from hepmva.io.columns import iterate_member_paths
from hepmva.io.root.entry_layouts import EntryLayout, UnsupportedLayoutError, find_layout
from hepmva.io.root.large_records import LARGE_RECORD_BYTES, LargeRecord
from hepmva.io.source import find_overlaps
from hepmva.io.spill_file import SpillFile
from hepmva.io.storage import Storage
from hepmva.utils.arrays import Array
from hepmva.utils.errors import InputError

_KEY_END = struct.Struct(">iix")  # The entry count, and the offset at which the entries' bytes end.


class _CheckedJagged(uproot.AsJagged):  # type: ignore[misc]
    """Lists whose entry offsets are validated, or derived if ROOT omitted them (kGenerateOffsetMap).

    uproot derives them from the counter's basket of the same index, which may hold other entries.
    """

    def basket_array(self, data: Array, byte_offsets: Any, basket: Any, branch: Any, *arguments: Any) -> Any:
        if byte_offsets is None:
            start, stop = basket.entry_start_stop
            counts = np.ones(stop - start, np.int64)
            if branch.count_branch is not None:
                counts = branch.count_branch.array(entry_start=start, entry_stop=stop, library="np")
            ends = np.cumsum(np.append(0, counts), dtype=np.int64)
            byte_offsets = ends * (len(data) // max(ends[-1], 1))
        sizes = np.diff(byte_offsets) - self.header_bytes
        is_misaligned = (sizes < 0).any() or (sizes % self.content.itemsize).any()
        if is_misaligned and isinstance(self.content, uproot.AsStridedObjects):
            raise UnsupportedLayoutError
        if is_misaligned or (byte_offsets[0], byte_offsets[-1]) != (0, len(data)):
            raise ValueError(f"a basket's entry offsets do not match its {len(data):,} bytes")
        return super().basket_array(data, byte_offsets, basket, branch, *arguments)


class BranchReader:
    """Reads one branch. `members` lists the paths of its leaves or data members, or only the empty path.

    Args:
        branch: uproot's branch.
        storage: The file's bytes.
        spill_file: Holds decompressed large baskets.
    """

    def __init__(self, branch: Any, storage: Storage, spill_file: SpillFile) -> None:
        self.branch, self._storage, self._spill_file = branch, storage, spill_file
        self._large_basket = functools.lru_cache(2)(self._open_large_basket)
        self._layout: EntryLayout | None = None
        self._interpretation: Any = None
        self.members: list[tuple[str, ...]] = [()]
        try:
            self._layout = find_layout(branch)
            interpretation = uproot.AsJagged(uproot.AsDtype("u1")) if self._layout else branch.interpretation
            self._form = interpretation.awkward_form(branch.file)
        except UnsupportedLayoutError, UnknownInterpretation, CannotBeAwkward, ValueError, NotImplementedError:
            return  # Only reading such a branch is an error.
        if type(interpretation) is uproot.AsJagged:
            interpretation = _CheckedJagged(interpretation.content, interpretation.header_bytes)
        self._interpretation = interpretation
        paths = self._layout.list_paths() if self._layout else iterate_member_paths(self._form)
        self.members = [path for path in paths if not any(name.startswith("@") for name in path)]

    @functools.cached_property
    def boundaries(self) -> list[int]:
        """The first entry of each basket, and the entry count."""
        boundaries: list[int] = self.branch.entry_offsets
        if boundaries != sorted(boundaries):
            raise ValueError("the baskets' first entries are not in ascending order")
        return boundaries

    def validate(self, entry_count: int) -> None:
        """Raise an error if the type is unsupported, or the branch has fewer entries than `entry_count`."""
        if self._interpretation is None:
            raise self._make_type_error()
        if self.boundaries[-1] < entry_count:
            raise InputError(
                f"the branch has only {self.boundaries[-1]:,} of its tree's {entry_count:,} entries. "
                "Fill every branch for every entry."
            )

    def list_spans(self, start: int, stop: int) -> list[tuple[int, int]]:
        """Return the byte ranges of the entire baskets that `read` will request for `start` to `stop`."""
        offsets, sizes = self.branch.member("fBasketSeek"), self.branch.member("fBasketBytes")
        return [
            (int(offsets[index]), int(offsets[index] + sizes[index]))
            for index, low, high in find_overlaps(self.boundaries, start, stop)
            if index < self._stored_basket_count and not self._is_large(index, high - low)
        ]

    def read(self, start: int, stop: int) -> Any:
        """Return the entries from `start` to `stop`, to be indexed by the names in one of `members`."""
        try:
            values = self._read_entries(start, stop)
            return self._layout.decode(values) if self._layout else values
        except Exception as error:
            if not isinstance(error, UnsupportedLayoutError):
                if not isinstance(self._interpretation, uproot.AsObjects):
                    raise
                # If the baskets can be read, it is the objects in them that uproot cannot parse.
                for index, _, _ in find_overlaps(self.boundaries, start, stop):
                    self.branch.basket(index)
            raise self._make_type_error() from error

    def _read_entries(self, start: int, stop: int) -> Any:
        if start == stop:
            return ak.Array(self._form.length_zero_array())
        parts = find_overlaps(self.boundaries, start, stop)
        if not any(self._is_large(index, high - low) for index, low, high in parts):
            return self.branch.array(self._interpretation, start, stop)
        arrays = [
            self._read_large_basket(index, low, high)
            if self._is_large(index, high - low)
            else self._read_entries(self.boundaries[index] + low, self.boundaries[index] + high)
            for index, low, high in parts
        ]
        return arrays[0] if len(arrays) == 1 else ak.concatenate(arrays)

    @functools.cached_property
    def _stored_basket_count(self) -> int:
        """The number of baskets with records of their own. The others are embedded in the tree's record."""
        return int(self.branch.num_baskets - len(self.branch.embedded_baskets))

    def _is_large(self, index: int, requested_count: int) -> bool:
        entry_count = self.boundaries[index + 1] - self.boundaries[index]
        if requested_count == entry_count or index >= self._stored_basket_count:
            return False
        size = self.branch.member("fTotBytes") * entry_count / self.boundaries[-1]
        is_sliceable = isinstance(self._interpretation, uproot.AsDtype) or (
            isinstance(self._interpretation, uproot.AsJagged | uproot.AsStrings)
            and self.branch.member("fEntryOffsetLen")
        )
        return bool(size > LARGE_RECORD_BYTES and is_sliceable and self._large_basket(index))

    def _open_large_basket(self, index: int) -> tuple[LargeRecord, int, int] | None:
        """Return the record, its key size and its data size, or None if required entry offsets are omitted."""
        key, offset = self.branch.basket_key(index), int(self.branch.member("fBasketSeek")[index])
        start = offset + key.fKeylen
        entry_count, end = _KEY_END.unpack(self._storage.read(start - _KEY_END.size, start))
        if entry_count != self.boundaries[index + 1] - self.boundaries[index]:
            raise ValueError(f"basket {index} has {entry_count:,} entries, unlike the tree's list of baskets")
        if end - key.fKeylen == key.fObjlen and not isinstance(self._interpretation, uproot.AsDtype):
            return None
        record = LargeRecord(self._storage, self._spill_file, start, offset + key.fNbytes, key.fObjlen)
        return record, key.fKeylen, end - key.fKeylen

    def _read_large_basket(self, index: int, start: int, stop: int) -> Any:
        """Have uproot interpret a part of the basket as if it were an entire basket."""
        basket, interpretation = self._large_basket(index), self._interpretation
        assert basket is not None
        record, key_size, data_size = basket
        entry_count, offsets = self.boundaries[index + 1] - self.boundaries[index], None
        if isinstance(interpretation, uproot.AsDtype):
            if data_size != entry_count * interpretation.itemsize:
                raise ValueError(f"basket {index} has {data_size:,} bytes for {entry_count:,} entries")
            data = record[start * interpretation.itemsize : stop * interpretation.itemsize]
        else:
            table = record[data_size + 4 * (start + 1) : data_size + 4 * (min(stop + 1, entry_count) + 1)]
            offsets = np.append(np.frombuffer(table, ">i4") - key_size, data_size)[: stop - start + 1]
            data, offsets = record[offsets[0] : offsets[-1]], (offsets - offsets[0]).astype(np.int32)
        library, options = uproot.interpretation.library.Awkward(), {"ak_add_doc": False}
        array = interpretation.basket_array(
            np.frombuffer(data, np.uint8), offsets, None, self.branch, {}, key_size, library, options
        )
        count = stop - start
        return interpretation.final_array({0: array}, 0, count, [0, count], library, self.branch, options)

    def _make_type_error(self) -> InputError:
        name = self.branch.member("fClassName", none_if_missing=True)
        if self.branch.has_member("fID") and self.branch.member("fID") >= 0 and self.branch.streamer:
            name = self.branch.streamer.typename
        return InputError(
            f"its type {name or self.branch.title} is not supported. "
            "Write the branch split, or store the needed values as numbers or vectors of numbers."
        )
