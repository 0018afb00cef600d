"""A decoder of Universal Binary JSON (ubjson.org), the default format of XGBoost models.

The available libraries ship as C source only, and limit neither nesting nor declared lengths.
"""

from typing import Any

import numpy as np

_MAX_DEPTH = 32
_NUMBER_TYPES = {
    marker.encode(): np.dtype(code)
    for marker, code in zip("iUIlLdD", ("i1", "u1", ">i2", ">i4", ">i8", ">f4", ">f8"), strict=True)
}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


class _Decoder:
    def __init__(self, content: bytes) -> None:
        self._content, self._offset = content, 0

    def _read_bytes(self, count: int) -> bytes:
        start, self._offset = self._offset, self._offset + count
        if self._offset > len(self._content):
            raise ValueError(f"it ends at byte {len(self._content)}, within a value")
        return self._content[start : self._offset]

    def _skip_marker(self, marker: bytes) -> bool:
        is_next = self._content.startswith(marker, self._offset)
        self._offset += is_next
        return is_next

    def _read_length(self) -> int:
        marker = self._read_bytes(1)
        length = self.read_value(0, marker) if marker in _NUMBER_TYPES else None
        if not isinstance(length, int) or not 0 <= length <= len(self._content) - self._offset:
            raise ValueError(f"the length before byte {self._offset} is invalid or exceeds the file")
        return length

    def _read_text(self) -> str:
        return self._read_bytes(self._read_length()).decode()

    def _read_container(self, depth: int, is_object: bool) -> Any:
        if depth > _MAX_DEPTH:
            raise ValueError(f"it is nested more than {_MAX_DEPTH} deep")
        marker = self._read_bytes(1) if self._skip_marker(b"$") else b""
        count = self._read_length() if self._skip_marker(b"#") else None
        if marker:
            if is_object or count is None or marker not in _NUMBER_TYPES:
                raise ValueError(f"the typed container before byte {self._offset} is not an array of numbers")
            return np.frombuffer(self._read_bytes(count * _NUMBER_TYPES[marker].itemsize), _NUMBER_TYPES[marker])
        items: list[Any] = []
        while not (self._skip_marker(b"}" if is_object else b"]") if count is None else len(items) == count):
            items.append((self._read_text(), self.read_value(depth)) if is_object else self.read_value(depth))
        return dict(items) if is_object else items

    def read_value(self, depth: int, marker: bytes = b"") -> Any:
        """Decode the next value, inside `depth` containers. `marker` is its type, if that is already read."""
        marker = marker or self._read_bytes(1)
        if dtype := _NUMBER_TYPES.get(marker):
            return np.frombuffer(self._read_bytes(dtype.itemsize), dtype).item()
        if marker in (b"[", b"{"):
            return self._read_container(depth + 1, marker == b"{")
        if marker == b"S":
            return self._read_text()
        if marker not in _CONSTANTS:
            raise ValueError(f"the type marker {marker!r} before byte {self._offset} is unknown")
        return _CONSTANTS[marker]


def decode_ubjson(content: bytes) -> Any:
    r"""Return the value in `content`, with typed arrays as NumPy arrays. Raises ValueError if it is malformed.

    >>> decode_ubjson(b"{i\x01a[i\x05TSi\x02hi]}")
    {'a': [5, True, 'hi']}
    """
    return _Decoder(content).read_value(0)
