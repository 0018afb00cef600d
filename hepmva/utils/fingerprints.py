"""Digests of everything that a result depends on, used as cache keys and checksums."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import xxhash
from pydantic import BaseModel

from hepmva.utils.package import PACKAGE_DIRECTORY


def _encode_value(value: Any) -> Iterator[Any]:
    """Yield `value` as buffers, with lengths and types, so that different values give different bytes."""
    if isinstance(value, np.ndarray):
        yield f"array {value.dtype.str} {value.shape}".encode()
        yield np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
    elif isinstance(value, list | tuple):
        yield f"list {len(value)},".encode()
        for item in value:
            yield from _encode_value(item)
    elif isinstance(value, Mapping):
        yield from _encode_value(list(value.items()))
    elif isinstance(value, BaseModel):
        yield from _encode_value(value.model_dump(mode="json"))
    elif dataclasses.is_dataclass(value):
        fields = (getattr(value, field.name) for field in dataclasses.fields(value))
        yield from _encode_value((type(value).__name__, *fields))
    elif value is None or isinstance(value, str | bytes | int | float | np.generic):
        yield f"{value!a},".encode()
    else:
        raise TypeError(f"a {type(value).__name__} has no fingerprint")


def compute_fingerprint(*values: Any) -> str:
    """Return a 128-bit hex digest of `values`: scalars, arrays, options, dataclasses and their containers.

    >>> compute_fingerprint(np.zeros(2)) == compute_fingerprint(np.zeros(2)) != compute_fingerprint(np.zeros((2, 1)))
    True
    """
    digest = xxhash.xxh3_128()
    for encoded in _encode_value(values):
        digest.update(encoded)
    return digest.hexdigest()


def compute_content_fingerprint(contents: Iterable[bytes]) -> str:
    """Return the fingerprint of the byte strings `contents`, which may be large."""
    return compute_fingerprint([np.frombuffer(content, np.uint8) for content in contents])


@functools.cache
def get_code_fingerprint() -> str:
    """Return the fingerprint of hepmva's source, which in a checkout changes between version numbers."""
    return compute_content_fingerprint(path.read_bytes() for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")))
