"""The interface of all readers, and their shared chunking and error translation."""

import random
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from types import MappingProxyType
from typing import Self

from hepmva.io.columns import Column
from hepmva.io.locations import redact_url
from hepmva.io.root.tree_index import TreeIndex
from hepmva.utils.errors import InputError, suggest_name

CHUNK_BYTES = 32 * 2**20
CHUNK_ENTRIES = 500_000


class Source(ABC):
    """One tree or table. `read` may be called from several threads at once.

    Attributes:
        label: Its name in messages.
        columns: Every name that `read` accepts. One column may have several.
        tree_name: The tree's name without its directory.
        title: The tree's title, if it has one.
        file_signature: A string that changes when the file or a friend changes.
        aliases: The expressions stored with the tree, by name.
        weight: The factor that `TTree::SetWeight` stored for all entries.
        is_reshuffled: Whether ROOT marked the entries as being in another order than their input's.
        index: The index that `TTree::BuildIndex` stored.
    """

    label: str
    columns: Collection[str]
    tree_name: str = "Events"
    title: str = ""
    file_signature: str = ""
    aliases: Mapping[str, str] = MappingProxyType({})
    weight: float = 1.0
    is_reshuffled: bool = False
    index: TreeIndex | None = None

    @property
    @abstractmethod
    def entry_count(self) -> int: ...

    @property
    def distinct_columns(self) -> list[str]:
        """One name for each column, in stored order."""
        return list(self.columns)

    def count_available_entries(self, entries: int) -> int:
        """Return the smaller of `entries` and `entry_count`, without parsing an entire CSV file."""
        return min(entries, self.entry_count)

    def get_chunk_ranges(self, columns: Collection[str]) -> list[tuple[int, int]]:
        """Return entry ranges that cover the source, each small enough to read `columns` in bounded memory."""
        self._require_columns(columns)
        return self._split_chunks(list(columns))

    def read(self, columns: Collection[str], start: int, stop: int) -> dict[str, Column]:
        """Return `columns` by name for the entries from `start` to `stop` or the end. Do not modify the arrays."""
        self._require_columns(columns)
        stop = self.count_available_entries(stop)
        return self._read_range(list(dict.fromkeys(columns)), min(start, stop), stop)

    def declare_event_id(self, columns: Collection[str]) -> None:  # noqa: B027 - only friends need it
        """Declare the `columns` that identify an event, which `read` compares between a tree and its friends."""

    def close(self) -> None:  # noqa: B027 - a table in memory has nothing to release
        """Release the file."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abstractmethod
    def _split_chunks(self, columns: list[str]) -> list[tuple[int, int]]: ...

    @abstractmethod
    def _read_range(self, columns: list[str], start: int, stop: int) -> dict[str, Column]: ...

    def _require_columns(self, columns: Collection[str]) -> None:
        for name in columns:
            if name not in self.columns:
                raise InputError(f"{self.label} has no column '{name}'. {suggest_name(name, self.columns)}")


def split_entries(entry_count: int, byte_count: float, boundaries: Sequence[int] = ()) -> list[tuple[int, int]]:
    """Split entries into chunks of bounded size.

    Args:
        entry_count: The number of entries.
        byte_count: Their total size in memory.
        boundaries: The sorted entry numbers at which chunks should preferably start.

    Returns:
        The start and stop of each chunk.

    >>> split_entries(1_000_000, 0, boundaries=[300_000, 450_000, 600_000])
    [(0, 450000), (450000, 600000), (600000, 1000000)]
    """
    step = max(1, min(CHUNK_ENTRIES, int(entry_count * CHUNK_BYTES / max(byte_count, 1))))
    boundaries = [0, *boundaries, entry_count]
    split_points = [0]
    while (start := split_points[-1]) < entry_count:
        next_index = bisect_right(boundaries, start + step)
        if boundaries[next_index - 1] > start:
            split_points.append(boundaries[next_index - 1])
        else:
            gap = boundaries[next_index] - start
            split_points.append(start + gap // -(-gap // step))
    return list(pairwise(split_points))


def find_overlaps(boundaries: Sequence[int], start: int, stop: int) -> list[tuple[int, int, int]]:
    """Return (index, start, stop) for each interval of `boundaries` that `start` to `stop` overlaps.

    The returned start and stop are relative to the interval's start.

    >>> find_overlaps([0, 10, 20, 30], 5, 12)
    [(0, 5, 10), (1, 0, 2)]
    """
    parts = range(bisect_right(boundaries, start) - 1, bisect_left(boundaries, stop)) if start < stop else ()
    return [(n, max(start - boundaries[n], 0), min(stop, boundaries[n + 1]) - boundaries[n]) for n in parts]


def shuffle_columns[Item](items: Collection[Item], start: int) -> list[Item]:
    """Return `items` in a pseudorandom order seeded by the chunk's `start`.

    Otherwise, chunks that share large baskets would all wait for the one thread that decompresses each.
    """
    return random.Random(start).sample(list(items), len(items))


@contextmanager
def translate_read_errors(label: str, column: str | None = None) -> Iterator[None]:
    """Convert any exception to an InputError that names the file `label` and the `column`.

    Corrupt bytes make decoders raise exceptions of every type.
    """
    prefix = label if column is None else f"{label}, column '{column}'"
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}: {redact_url(str(error))}") from error
    except NotImplementedError as error:
        feature = redact_url(str(error).partition("\n")[0])[:200]
        raise InputError(
            f"{prefix}: the file uses a feature that is not supported ({feature}). Use fundamental types."
        ) from error
    except Exception as error:
        cause = redact_url(" ".join(str(error).split()))[:200] or type(error).__name__
        raise InputError(
            f"{prefix}: the file is truncated, corrupt or stored in a form that cannot be read ({cause}). "
            "Copy or write the file again."
        ) from error
