"""The byte layouts of the TTree entries that uproot misreads or refuses.

These are packed floats (uproot takes an array's dimension for the range), leaf lists with a counter, and
unsplit objects (it misreads their headers and packed members).
uproot still reads the entries' bytes.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import awkward as ak
import numpy as np
from uproot import const

from hepmva.utils.arrays import Array, Ints

# ROOT's type codes. A fixed array adds kOffsetL to its code, and a counted one kOffsetP.
_DTYPES = {1: "i1", 2: ">i2", 3: ">i4", 4: ">i8", 5: ">f4", 6: ">i4", 8: ">f8", 11: "u1", 12: ">u2"}
_DTYPES |= {13: ">u4", 14: ">u8", 16: ">i8", 17: ">u8", 18: "?"}
_LEAF_CODES = {"B": 1, "S": 2, "I": 3, "G": 4, "F": 5, "D": 8, "D32": 9, "L": 16, "O": 18, "F16": 19}
_UNSIGNED_CODES = {1: 11, 2: 12, 3: 13, 4: 14, 16: 17}
_PACKED_CODES = {"Double32_t": const.kDouble32, "Float16_t": const.kFloat16}
_TRUNCATED = np.dtype([("exponent", "u1"), ("mantissa", ">u2")])
_RANGE = re.compile(r"\[([^][,]*),([^][,]*)(?:,\s*(\d+)[^][]*)?\]")
_VECTOR = re.compile(r"(?:vector|ROOT::VecOps::RVec)<(.+?) ?>")
_MULTIPLES_OF_PI = {"2pi": 2, "2*pi": 2, "twopi": 2, "pi/2": 0.5, "pi/4": 0.25, "pi": 1}
_VECTOR_HEADER_BYTES, _MEMBERWISE = 10, 0x4000


class UnsupportedLayoutError(Exception):
    """The branch's type cannot be read correctly, here or by uproot."""


@dataclass(frozen=True)
class _Number:
    """A leaf or data member. `title` holds a packed float's range, and `counter` names an earlier leaf."""

    name: str
    code: int
    title: str = ""
    shape: tuple[int, ...] = ()
    counter: str | None = None

    def get_packing(self) -> tuple[np.dtype[Any], float, float]:
        """Return the stored dtype, then the minimum and steps per unit, or the mantissa's bit count and 0."""
        if self.code in _DTYPES:
            return np.dtype(_DTYPES[self.code]), 0, 0
        low, high, bit_count = 0.0, 0.0, 32
        if match := _RANGE.search(self.title):
            low, high = _parse_limit(match[1]), _parse_limit(match[2])
            bit_count = int(match[3]) if match[3] and 2 <= int(match[3]) <= 32 else 32
        if low < high:
            return np.dtype(">u4"), low, min(2**bit_count, 2**32 - 1) / (high - low)
        bit_count = (bit_count if bit_count < 15 else int(low)) or 12 * (self.code == const.kFloat16)
        return _TRUNCATED if bit_count else np.dtype(">f4"), bit_count, 0

    @property
    def size(self) -> int:
        return self.get_packing()[0].itemsize * math.prod(self.shape)

    def decode(self, data: Array, offsets: Ints) -> Array:
        dtype, low, steps_per_unit = self.get_packing()
        values = _gather_bytes(data, offsets, self.size).view(dtype).reshape(len(offsets), *self.shape)
        if steps_per_unit:
            values = values / steps_per_unit + low
        elif dtype == _TRUNCATED:
            mantissa, sign_bit = values["mantissa"].astype(np.uint32), 2 << int(low)
            bits = values["exponent"].astype(np.uint32) << 23 | (mantissa & sign_bit - 1) << 23 - int(low)
            values = np.where(mantissa & sign_bit, -bits.view(np.float32), bits.view(np.float32))
        unpacked = {const.kFloat16: np.float32, const.kDouble32: np.float64}
        return values.astype(unpacked.get(self.code, dtype.newbyteorder("=")))


@dataclass(frozen=True)
class _Object:
    """A member of class type, or a base class if `name` is empty. It is stored after a header."""

    name: str
    members: tuple[_Number | _Object, ...]


@dataclass(frozen=True)
class EntryLayout:
    """The members in each entry of a branch.

    Attributes:
        members: In stored order. A single unnamed number is the branch's value.
        list_header_size: If not None, the single number repeats from this offset to the end of the entry.
        is_collection: Whether the entry is a vector of objects, stored by member or by object.
    """

    members: tuple[_Number | _Object, ...]
    list_header_size: int | None = None
    is_collection: bool = False

    def list_paths(self) -> list[tuple[str, ...]]:
        """Return the path of each number in the result of `decode`."""
        return list(_list_paths(self.members))

    def decode(self, entries: ak.Array) -> Any:
        """Convert the bytes of `entries` to an array, or to nested dicts of arrays."""
        lists = entries.layout.to_ListOffsetArray64(True)
        data, starts, stops = lists.content.data, lists.offsets.data[:-1], lists.offsets.data[1:]
        counts, members, first = None, self.members, self.members[0]
        if self.list_header_size is not None and isinstance(first, _Number):
            starts = starts + self.list_header_size
            counts = (stops - starts) // first.size
        elif self.is_collection:
            if (_gather_integers(data, starts + 4, ">u2") & _MEMBERWISE).all():
                starts = _skip_header(data, starts + 2) + 4
            else:
                starts, members = starts + _VECTOR_HEADER_BYTES, (_Object("@object", members),)
            counts = _gather_integers(data, starts - 4, ">u4")
        values, ends = _decode_members(members, data, starts, counts)
        if (ends != stops).any():
            raise UnsupportedLayoutError
        return values.get("", values.get("@object", values))


def find_layout(branch: Any) -> EntryLayout | None:
    """Return the layout of the entries of `branch`, or None if uproot's own interpretation is correct."""
    leaves = branch.member("fLeaves")
    if branch.classname == "TBranch":
        is_packed = any(leaf.classname in ("TLeafF16", "TLeafD32") for leaf in leaves)
        if len(leaves) == 1 and is_packed:
            number = replace(_describe_leaf(leaves[0]), name="", counter=None)
            return EntryLayout((number,), None if branch.count_leaf is None else 0)
        # uproot also takes the dimension of a list's first array for that of the whole list.
        has_arrays = len(leaves) > 1 and any("[" in leaf.member("fTitle") for leaf in leaves)
        return EntryLayout(tuple(map(_describe_leaf, leaves))) if is_packed or has_arrays else None
    is_member = branch.classname == "TBranchElement" and branch.member("fID") >= 0
    if is_member and branch.streamer is None:
        return None
    type_name = str(branch.streamer.typename if is_member else branch.member("fClassName")).rstrip("*")
    vector, in_collection = _VECTOR.fullmatch(type_name), is_member and branch.member("fType") in (31, 41)
    if type_name in _PACKED_CODES:
        number = replace(_describe_element(branch.streamer), name="")
        if branch.streamer.member("fType") < const.kOffsetP:
            return EntryLayout((number,), 0 if in_collection else None)
        if not in_collection:
            return EntryLayout((number,), 1)
    if vector and vector[1] in _PACKED_CODES and not in_collection:
        return EntryLayout((_Number("", _PACKED_CODES[vector[1]]),), _VECTOR_HEADER_BYTES)
    # A class with a streamer function of its own has the branch type -1.
    if branch.member("fType", none_if_missing=True) == 0 and (vector or not is_member):
        try:
            members = _describe_class(branch.file, vector[1] if vector else type_name)
            return EntryLayout(members, is_collection=bool(vector))
        except UnsupportedLayoutError:
            pass
    packed = _find_packed_elements(branch.file, type_name, set())
    if any(_RANGE.search(element.title) or element.member("fType") > const.kOffsetL for element in packed):
        raise UnsupportedLayoutError
    return None


def _parse_limit(text: str) -> float:
    """Parse a range limit as ROOT does: one of a few multiples of pi, or else the leading number."""
    text = text.lower().replace(" ", "")
    for spelling, multiple in _MULTIPLES_OF_PI.items():
        if spelling in text:
            return math.pi * multiple * (-1 if "-" in text else 1)
    number = re.match(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", text)
    return float(number[0]) if number else 0.0


def _describe_leaf(leaf: Any) -> _Number:
    if (code := _LEAF_CODES.get(leaf.classname.removeprefix("TLeaf"))) is None:
        raise UnsupportedLayoutError
    title, length, counter = leaf.member("fTitle"), leaf.member("fLen"), leaf.member("fLeafCount")
    shape = tuple(map(int, re.findall(r"\[(\d+)\]", title)))
    return _Number(
        leaf.member("fName"),
        _UNSIGNED_CODES.get(code, code) if leaf.member("fIsUnsigned") else code,
        title,
        shape if math.prod(shape) == length else (length,),
        None if counter is None else counter.member("fName"),
    )


def _describe_element(element: Any) -> _Number:
    shape = tuple(element.member("fMaxIndex")[: element.member("fArrayDim")].tolist())
    return _Number(element.name, element.member("fType") % const.kOffsetL, element.title, shape)


def _get_elements(file: Any, class_name: str) -> list[Any]:
    streamer = file.streamer_named(class_name.replace(" >", ">"))
    return [] if streamer is None else list(streamer.elements)


def _describe_class(file: Any, class_name: str) -> tuple[_Number | _Object, ...]:
    members: list[_Number | _Object] = []
    for element in _get_elements(file, class_name):
        code = element.member("fType")
        if code == const.kTObject:
            members.append(_Number("@TObject", const.kUChar, shape=(10,)))
        elif element.typename == "BASE":
            members.append(_Object("", _describe_class(file, element.name)))
        elif code in (const.kObject, const.kAny) and not element.member("fArrayLength"):
            members.append(_Object(element.name, _describe_class(file, element.typename)))
        elif code < const.kOffsetP and code % const.kOffsetL in (*_DTYPES, *_PACKED_CODES.values()):
            members.append(_describe_element(element))
        else:
            raise UnsupportedLayoutError
    if not members:
        raise UnsupportedLayoutError
    return tuple(members)


def _find_packed_elements(file: Any, type_name: str, visited: set[str]) -> Iterator[Any]:
    """Yield the packed members of a class, and of its bases, members and template arguments."""
    arguments = type_name.partition("<")[2].rpartition(">")[0]
    for name in {part.strip(" *") for part in (type_name, arguments, *arguments.split(","))} - visited:
        visited.add(name)
        for element in _get_elements(file, name):
            if element.typename.rstrip("*") in _PACKED_CODES:
                yield element
            else:
                inner = element.name if element.typename == "BASE" else element.typename
                yield from _find_packed_elements(file, inner, visited)
        if "<" in name:
            yield from _find_packed_elements(file, name, visited)


def _list_paths(members: tuple[_Number | _Object, ...]) -> Iterator[tuple[str, ...]]:
    for member in members:
        for path in _list_paths(member.members) if isinstance(member, _Object) else [()]:
            yield (member.name, *path) if member.name else path


def _gather_bytes(data: Array, offsets: Ints, size: int) -> Array:
    if not len(offsets):
        return np.empty((0, size), np.uint8)
    if offsets.max() + size > len(data):
        raise UnsupportedLayoutError
    rows: Array = np.lib.stride_tricks.sliding_window_view(data, size)[offsets]
    return rows


def _gather_integers(data: Array, offsets: Ints, dtype: str) -> Ints:
    return _gather_bytes(data, offsets, np.dtype(dtype).itemsize).view(dtype).ravel().astype(np.int64)


def _skip_header(data: Array, offsets: Ints) -> Ints:
    """Return the offsets after a byte count and a version, plus a checksum if the version is 0."""
    return offsets + np.where(_gather_integers(data, offsets + 4, ">u2") == 0, 10, 6)


def _decode_members(
    members: tuple[_Number | _Object, ...], data: Array, offsets: Ints, counts: Ints | None
) -> tuple[dict[str, Any], Ints]:
    """Return the members that start at `offsets`, each repeated `counts` times, and the offsets after them."""
    values: dict[str, Any] = {}
    for member in members:
        if isinstance(member, _Object) and not member.name:
            start = _skip_header(data, offsets) if counts is None else offsets
            inherited, offsets = _decode_members(member.members, data, start, counts)
            values |= inherited
            continue
        repeats, sizes = counts, np.zeros(len(offsets), np.int64)
        if isinstance(member, _Object):
            present = slice(None) if counts is None else counts > 0
            sizes[present] = 4 + (_gather_integers(data, offsets[present], ">u4") & 0x3FFFFFFF)
        else:
            sizes[:] = member.size
            if member.counter is not None and member.counter not in values:
                raise UnsupportedLayoutError
            repeats = counts if member.counter is None else values[member.counter].astype(np.int64)
        starts = offsets
        if repeats is not None:
            if repeats.min(initial=0) < 0 or repeats.sum() > len(data):
                raise UnsupportedLayoutError
            indices = np.arange(repeats.sum()) - np.repeat(np.cumsum(repeats) - repeats, repeats)
            starts = np.repeat(offsets, repeats) + indices * np.repeat(sizes, repeats)
        value: Any
        if isinstance(member, _Object):
            value = ak.Array(_decode_members(member.members, data, _skip_header(data, starts), None)[0])
        else:
            value = member.decode(data, starts)
        values[member.name] = value if repeats is None else ak.unflatten(value, repeats)
        offsets = offsets + sizes * (1 if repeats is None else repeats)
    return values, offsets
