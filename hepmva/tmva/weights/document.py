"""Parsing of a weight file's XML, and validated access to its elements and attributes."""

import gzip
import math
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np
from numpy.typing import ArrayLike

from hepmva.utils.arrays import Array, Floats
from hepmva.utils.errors import InputError

MAX_BYTES = 512 * 2**20
MAX_TAGS = 5_000_000
_MAX_DEPTH = 500


def make_malformed_error(cause: str) -> InputError:
    """Return the error for a file that is invalid because of `cause`."""
    return InputError(f"it is damaged, or not a TMVA weight file: {cause}. Copy or train it again.")


def make_unsupported_error(
    feature: str, remedy: str = "Evaluate it with TMVA::Reader, or train it again."
) -> InputError:
    """Return the error for a valid file that uses an unsupported `feature`, with a `remedy`."""
    return InputError(f"{feature} is not supported. {remedy}")


def _make_size_error(limit: str) -> InputError:
    return InputError(
        f"it has more than {limit}, which is the limit for a weight file. Check that it is the right file."
    )


def read_decompressed(path: Path, max_bytes: int) -> bytes:
    """Return the first `max_bytes` bytes of the file at `path`, decompressed if it is gzipped."""
    try:
        with path.open("rb") as file:
            return (gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file).read(max_bytes)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"it cannot be read ({error}). Copy it again.") from error


def _read_text(path: Path) -> str:
    content = read_decompressed(path, MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise _make_size_error(f"{MAX_BYTES:,} bytes")
    if content.count(b"<") > MAX_TAGS:
        raise _make_size_error(f"{MAX_TAGS:,} tags")
    # ROOT writes titles and directory names in their original encoding, and skips leading whitespace.
    return content.decode("utf-8-sig", errors="replace").lstrip()


def _reject_doctype(*_: object) -> NoReturn:
    raise InputError("it has a DOCTYPE, which TMVA never writes and hepmva does not expand. Remove it.")


def parse_weight_file(path: Path) -> Element:
    """Return the root element of the XML file at `path`, within limits on size and nesting depth."""
    builder, depth = TreeBuilder(), 0

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        depth += 1
        if depth > _MAX_DEPTH:
            raise _make_size_error(f"{_MAX_DEPTH} levels of tags")
        builder.start(tag, attributes)

    def end_element(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = _reject_doctype
    parser.StartElementHandler, parser.EndElementHandler = start_element, end_element
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(_read_text(path), True)
    except expat.ExpatError as error:
        raise make_malformed_error(f"its XML is invalid ({error})") from error
    return builder.close()


def get_child(node: Element, path: str) -> Element:
    """Return the first element below `node` that matches `path`, which must exist."""
    element = node.find(path)
    if element is None:
        raise make_malformed_error(f"a <{node.tag}> has no <{path}>")
    return element


def get_attribute(node: Element, name: str) -> str:
    """Return the attribute `name` of `node`, which must exist."""
    value = node.get(name)
    if value is None:
        raise make_malformed_error(f"a <{node.tag}> has no '{name}'")
    return value


def read_number(node: Element, name: str, finite: bool = True) -> float:
    """Return the attribute `name` of `node` as a float. NaN and infinity are errors if `finite` is true."""
    value = get_attribute(node, name)
    try:
        if math.isfinite(result := float(value)) or not finite:
            return result
    except ValueError:
        pass
    raise make_malformed_error(f'a <{node.tag}> has {name}="{value[:40]}", which is not a finite number')


def read_integer(node: Element, name: str, allowed: range = range(-(2**31), 2**31)) -> int:
    """Return the attribute `name` of `node` as an integer in the range `allowed`."""
    value = read_number(node, name)
    if not value.is_integer() or int(value) not in allowed:
        bounds = f"from {allowed.start} to {allowed.stop - 1}"
        raise make_malformed_error(f"a <{node.tag}> has {name}={value:g}, not an integer {bounds}")
    return int(value)


def read_numbers(node: Element, count: int) -> Floats:
    """Return the `count` finite numbers in the text of `node`."""
    try:
        values = np.array((node.text or "").split(), np.float64)
    except ValueError as error:
        raise make_malformed_error(f"a <{node.tag}> holds something other than numbers") from error
    if len(values) != count or not np.isfinite(values).all():
        raise make_malformed_error(f"a <{node.tag}> does not hold {count} finite numbers")
    return values


def sort_by_index(nodes: Sequence[Element], index: str, count: int | None = None) -> list[Element]:
    """Sort elements by an index attribute.

    Args:
        nodes: At least one element.
        index: The attribute, whose values must be a permutation of 0 to len(nodes) - 1.
        count: The required number of elements, or None for any.

    Returns:
        The sorted elements.
    """
    if not nodes or (count is not None and len(nodes) != count):
        raise make_malformed_error(f"it has {len(nodes)} entries with '{index}' where {count or 'some'} are needed")
    by_index = {read_integer(node, index, range(len(nodes))): node for node in nodes}
    if len(by_index) < len(nodes):
        raise make_malformed_error(f"two <{nodes[0].tag}> have the same {index}")
    return [by_index[position] for position in range(len(nodes))]


def to_float32(values: ArrayLike) -> Array:
    """Return `values` as float32, in which TMVA stores cuts, leaves, synapses, ranges and histograms."""
    return np.asarray(values, np.float64).astype(np.float32)


def round_to_float32(values: ArrayLike) -> Floats:
    """Return `values` rounded to float32 precision, as float64 for TMVA's double-precision arithmetic."""
    return to_float32(values).astype(np.float64)
