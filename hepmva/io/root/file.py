"""Opening a ROOT file with uproot, and finding objects in it by name."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from fnmatch import fnmatchcase
from queue import Queue
from typing import Any

import uproot

from hepmva.io.source import translate_read_errors
from hepmva.io.storage import Storage
from hepmva.utils.errors import InputError, suggest_name

TTREE_CLASSES = ("TTree", "TNtuple", "TNtupleD")
RNTUPLE_CLASSES = ("ROOT::RNTuple",)

# CMS NanoAOD files have these trees in addition to Events.
_BOOKKEEPING_TREES = {"Runs", "LuminosityBlocks", "MetaData", "ParameterSets"}

_prefetched: ContextVar[Mapping[int, bytes]] = ContextVar("prefetched")


@contextmanager
def prefetch_spans(
    storage: Storage, spans: Sequence[tuple[int, int]], label: str | None = None
) -> Iterator[Mapping[int, bytes]]:
    """Fetch byte ranges in one request, and serve this thread's reads by uproot from them.

    Args:
        storage: The file that uproot reads inside the context.
        spans: The start and stop of each range.
        label: The file's name for errors, unless the caller adds it.

    Returns:
        A context that holds each range's bytes by their offset.
    """
    with translate_read_errors(label) if label else nullcontext():
        stored = dict(zip((start for start, _ in spans), storage.read_spans(spans), strict=True))
    with _prefetched.set(stored):
        yield stored


def open_directory(storage: Storage, label: str) -> Any:
    """Return the top directory of the ROOT file in `storage`, named `label`, without caches or threads."""

    class StorageSource(uproot.source.chunk.Source):  # type: ignore[misc]
        closed = False

        def __init__(self, file_path: str, **options: object) -> None:
            super().__init__()
            self._file_path, self._num_bytes = file_path, storage.size

        def close(self) -> None:
            """The storage belongs to the caller."""

        def chunk(self, start: int, stop: int) -> Any:
            # uproot asks for more than it needs when it does not know a header's length.
            start, stop, data = int(start), int(stop), _prefetched.get({}).get(int(start), b"")
            if len(data) < stop - start:
                data = storage.read(start, min(stop, storage.size))
            data = data[: stop - start]
            return uproot.source.chunk.Chunk(self, start, stop, uproot.source.futures.TrivialFuture(data))

        def chunks(self, ranges: Sequence[tuple[int, int]], notifications: Queue[Any]) -> list[Any]:
            if len(set(ranges)) < len(ranges):  # uproot would wait forever for the repeated basket.
                raise ValueError("two baskets have the same offset")
            chunks = [self.chunk(start, stop) for start, stop in ranges]
            for chunk in chunks:
                notifications.put(chunk)
            return chunks

    file = uproot.ReadOnlyFile(
        label, handler=StorageSource, object_cache=None, array_cache=None, minimal_ttree_metadata=False
    )
    if storage.size < file.fEND:
        raise InputError(f"the file is truncated: it has {storage.size:,} of its {file.fEND:,} bytes. Copy it again.")
    return file.root_directory


def _list_object_paths(directory: Any, classes: Collection[str]) -> list[str]:
    """Return the paths of all objects of these classes, without cycle numbers or duplicates."""
    return list(dict.fromkeys(directory.iterkeys(cycle=False, filter_classname=lambda c: c in classes)))


def find_key(directory: Any, name: str, classes: Collection[str], kind: str) -> Any:
    """Return the key of the object `name` in `directory`.

    Its class must be one of `classes`, which error messages describe as `kind`.
    """
    try:
        key = directory.key(name)
    except uproot.KeyInFileError:
        problem = f"the file has no {kind} '{name}'."
    else:
        if key.fClassName in classes:
            return key
        problem = f"'{name}' is a {key.fClassName}, not a {kind}."
    raise InputError(f"{problem} {suggest_name(name, _list_object_paths(directory, classes))}")


def match_trees(directory: Any, pattern: str) -> list[str]:
    """Return the tree paths in `directory` that match `pattern`, in stored order. A wildcard matches no slash."""
    trees, pattern = _list_object_paths(directory, TTREE_CLASSES + RNTUPLE_CLASSES), pattern.strip("/")
    matches = [tree for tree in trees if tree.count("/") == pattern.count("/") and fnmatchcase(tree, pattern)]
    if not matches:
        raise InputError(f"no tree matches '{pattern}'. {suggest_name(pattern, trees)}")
    return matches


def find_default_tree(directory: Any) -> str:
    """Return the path of the tree in `directory` to read if none is named."""
    trees = _list_object_paths(directory, TTREE_CLASSES + RNTUPLE_CLASSES)
    if not trees and _list_object_paths(directory, ["ROOT::Experimental::RNTuple", "TChain"]):
        raise InputError(
            "the file holds only a TChain or an RNTuple from before ROOT 6.34, which are not supported. "
            "Name the chain's files, or write the RNTuple with a current ROOT."
        )
    if not trees:
        raise InputError("the file holds no tree. Check that the job that wrote it finished and closed it.")
    if len(trees) == 1:
        return trees[0]
    if set(trees) - _BOOKKEEPING_TREES == {"Events"}:
        return "Events"
    raise InputError(
        f"the file holds several trees: {', '.join(trees[:30])}{', ...' if len(trees) > 30 else ''}. "
        f"Choose one with `tree`, or after the file's name, as in file.root:{trees[0]}. "
        "A pattern such as DF_*/tree reads several as one."
    )
