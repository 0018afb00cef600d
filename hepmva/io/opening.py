"""Selection of the reader for a file, and attachment of its friends."""

import glob
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from hepmva.io.chains import ChainSource
from hepmva.io.friends import Friend, JoinedSource, pair_friend
from hepmva.io.locations import Location, format_location, redact_url
from hepmva.io.remote import open_remote
from hepmva.io.root.file import RNTUPLE_CLASSES, TTREE_CLASSES, find_default_tree, find_key, match_trees, open_directory
from hepmva.io.root.rntuple import RNTupleSource
from hepmva.io.root.ttree import TTreeSource
from hepmva.io.source import Source, translate_read_errors
from hepmva.io.storage import LocalStorage, Storage
from hepmva.utils.errors import InputError, warn

_TEXT_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
_HEAD_BYTES = 100


def open_source(location: Location, friends: Sequence[Location] = ()) -> Source:
    """Open a ROOT, Parquet or CSV file.

    Args:
        location: The file and its tree.
        friends: Trees to attach, which take precedence over the friends stored in the tree.

    Returns:
        The source, which the caller must close.
    """
    with ExitStack() as cleanup:
        main = cleanup.enter_context(_open_file(location))
        attached = []
        for friend_location in friends:
            friend = cleanup.enter_context(_open_file(friend_location))
            attached.append(pair_friend(main, friend, friend.tree_name))
            if error_message := attached[-1].error_message:
                raise InputError(error_message)
        explicit_names = {friend.name for friend in attached}
        attached += _open_stored_friends(main, location, cleanup, explicit_names, visited=set())
        source = JoinedSource(main, attached) if attached else main
        cleanup.pop_all()
    return source


def open_storage(location: Location) -> Storage:
    """Return the bytes of the local or remote file at `location`."""
    if location.is_remote:
        return open_remote(location.path)
    try:
        return LocalStorage(Path(location.path).open("rb", buffering=0))
    except OSError as error:
        raise InputError(f"the file cannot be opened ({error.strerror}). Check the path.") from error


def _open_file(location: Location) -> Source:
    label = redact_url(location.path)
    with translate_read_errors(label), ExitStack() as cleanup:
        storage = open_storage(location)
        cleanup.callback(storage.close)
        head = storage.read(0, min(_HEAD_BYTES, storage.size))
        source = _create_source(storage, location, label, head[:4])
        # A remote ROOT file is identified by its header (UUID and length). Other remote files never match.
        version = storage.file_signature or (head if head.startswith(b"root") else uuid.uuid4().bytes).hex()
        source.file_signature = f"{format_location(location)} {version}"
        cleanup.pop_all()
    return source


def _create_source(storage: Storage, location: Location, label: str, magic: bytes) -> Source:
    """Choose the reader by file name and magic bytes. Slow imports (pandas, pyarrow) are deferred."""
    if storage.size == 0:
        raise InputError("the file is empty. Copy or write it again.")
    if location.name.lower().endswith(_TEXT_SUFFIXES):
        from hepmva.io.csv.file import CsvSource

        return CsvSource(storage, label, gzipped=location.name.lower().endswith(".gz"))
    if magic == b"PAR1":
        try:
            from hepmva.io.parquet import ParquetSource
        except ImportError as error:
            raise InputError(
                'reading Parquet needs pyarrow. Run `pip install ".[parquet]"` in hepmva\'s checkout.'
            ) from error
        return ParquetSource(storage, label)
    if magic != b"root":
        raise InputError(
            "the file is not in ROOT or Parquet format, or its header is corrupt. "
            f"A text table's name must end in one of {', '.join(_TEXT_SUFFIXES)}."
        )
    directory = open_directory(storage, label)
    if location.tree and glob.has_magic(location.tree) and location.tree not in directory:
        paths = match_trees(directory, location.tree)
        trees = [_open_tree(directory, storage, Location(location.path, path)) for path in paths]
        return ChainSource(trees, format_location(location))
    return _open_tree(directory, storage, location)


def _open_tree(directory: Any, storage: Storage, location: Location) -> Source:
    key = find_key(directory, location.tree or find_default_tree(directory), TTREE_CLASSES + RNTUPLE_CLASSES, "tree")
    if key.fClassName in TTREE_CLASSES:
        return TTreeSource(key.get(), storage, format_location(location))
    return RNTupleSource(key.get(), key.name(), storage, format_location(location))


def _open_stored_friends(
    main: Source, location: Location, cleanup: ExitStack, explicit_names: set[str], visited: set[Location]
) -> Iterator[Friend]:
    """Yield the stored friends recursively, and skip with a warning any that cannot be opened."""
    for stored in main.list_stored_friends() if isinstance(main, TTreeSource) else ():
        try:
            friend_location = Location(_resolve_friend_path(location, stored.file), stored.tree)
            if friend_location in visited:
                continue
            visited.add(friend_location)
            friend = cleanup.enter_context(_open_file(friend_location))
        except InputError as error:
            message = f"{main.label}: the columns of its stored friend '{stored.name}' are unavailable: {error}"
            # A friend that the user attached may replace a stored one whose file has moved.
            if stored.tree.rpartition("/")[2] not in explicit_names:
                warn(message)
            continue
        yield (paired := pair_friend(main, friend, stored.name))
        if not paired.error_message and not paired.index:
            yield from _open_stored_friends(friend, friend_location, cleanup, explicit_names, visited)


def _resolve_friend_path(main: Location, stored: str) -> str:
    """Return a stored friend's path. File contents must not select a server, nor remote files a local path."""
    if not stored:
        return main.path
    if main.is_remote or Location(stored).is_remote:
        raise InputError(f"the friend is in {redact_url(stored)}, on another machine. Name it under `friends`.")
    path = Path(main.path).resolve().parent / stored
    if not os.path.isfile(path):  # noqa: PTH113 - Path raises on a name that is too long
        raise InputError(f"{path} does not exist. Name the friend's file under `friends`.")
    return os.path.realpath(path)
