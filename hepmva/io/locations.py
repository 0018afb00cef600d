"""Expansion of paths, globs, URLs and file lists to the files that they name."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from hepmva.io.remote import expand_remote_glob
from hepmva.utils.errors import InputError, prefix_errors, suggest_name

_URL = re.compile(r"[a-zA-Z][\w+.-]+://[^/]*")
_LIST_SUFFIXES = (".txt", ".list")
_MAX_LIST_DEPTH = 10


@dataclass(frozen=True)
class Location:
    """A file, by absolute path or URL, and the tree in it. None means the file's only tree."""

    path: str
    tree: str | None = None

    def __str__(self) -> str:
        return self.path if self.tree is None else f"{self.path}:{self.tree}"

    @property
    def is_remote(self) -> bool:
        return _URL.match(self.path) is not None

    @property
    def real_path(self) -> str:
        """The URL, or the local path without symbolic links."""
        return self.path if self.is_remote else os.path.realpath(self.path)

    def may_have_same_tree(self, other: Location) -> bool:
        """Return whether this and `other` may name one tree: by omission, by a glob or by another cycle."""
        if not self.tree or not other.tree:
            return True
        first, second = (tree.partition(";")[0].strip("/") for tree in (self.tree, other.tree))
        return first == second or fnmatchcase(first, second) or fnmatchcase(second, first)

    @property
    def name(self) -> str:
        """The file name, without its directory or a URL's query."""
        return Path(self.path.partition("?")[0] if self.is_remote else self.path).name


def redact_url(text: str) -> str:
    """Return `text` without the credentials and the query of any URL in it.

    >>> redact_url("https://me:secret@example.org/a.root?token=secret")
    'https://example.org/a.root'
    """
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(r"(://[^?\s]*)\?[^\s'\"]*", r"\1", text)


def format_location(location: Location) -> str:
    """Return `location` as text for messages, without credentials."""
    return str(Location(redact_url(location.path), location.tree))


def find_files(patterns: Sequence[str], base: Path, tree: str | None = None) -> list[Location]:
    """Expand patterns to files, and reject any tree that is named twice.

    Args:
        patterns: Paths, globs, URLs or file lists, each with an optional `:tree`.
        base: The directory that relative paths start from.
        tree: The tree for patterns that name none.

    Returns:
        The locations, in the order of `patterns`.
    """
    locations = [location for pattern in patterns for location in _expand_pattern(pattern, base, tree, depth=0)]
    by_file: dict[str, list[Location]] = defaultdict(list)
    for location in locations:
        earlier = by_file[location.real_path]
        if first := next(filter(location.may_have_same_tree, earlier), None):
            alias_note = "" if first == location else f" (also as {format_location(first)})"
            raise InputError(
                f"{format_location(location)} is named twice{alias_note}. Name it once, or its events count twice."
            )
        earlier.append(location)
    return locations


def _expand_pattern(pattern: str, base: Path, tree: str | None, depth: int) -> Iterator[Location]:
    text = os.path.expandvars(pattern.strip()).removeprefix("file://")
    if not text or "\0" in text:
        raise InputError(f"{pattern[:80]!r} is not a file name. Give a path, a glob or a URL.")
    if _URL.match(text):
        url, own_tree = _split_url(text)
        yield from (Location(match, own_tree or tree) for match in _match_urls(url))
        return
    paths, own_tree = _match_local_files(os.path.expanduser(text), base)  # noqa: PTH111 - Path raises on ~typo
    for path in paths:
        if path.suffix.lower() in _LIST_SUFFIXES:
            yield from _read_file_list(path, own_tree or tree, depth + 1)
        else:
            yield Location(str(path), own_tree or tree)


def _split_url(text: str) -> tuple[str, str | None]:
    """Split off a trailing `:tree`. Colons in ports, directories and tokens do not precede a short name."""
    match = re.fullmatch(r"(.+?://[^/]*/[^?]*\.root):([^?:]+)", text) or re.fullmatch(
        r"(.+?://[^/]*/.+):([A-Za-z_][\w/-]{0,80}(?:;\d+)?)", text
    )
    return (match[1], match[2]) if match else (text, None)


def _match_urls(url: str) -> list[str]:
    """Expand a glob. Only XRootD can list a directory, and in a URL `?` starts the query."""
    if not url.startswith("root://") or not glob.has_magic(_URL.sub("", url, 1).partition("?")[0]):
        return [url]
    with prefix_errors(redact_url(url)):
        if matches := expand_remote_glob(url):
            return matches
        raise InputError("no file matches. Check the path with `xrdfs HOST ls`.")


def _match_local_files(text: str, base: Path) -> tuple[list[Path], str | None]:
    """Return the files and the tree that `text` names. A colon in an existing file name starts no tree."""
    head, _, tail = text.rpartition(":")
    if files := _list_files(text, base):
        return files, None
    if head and (files := _list_files(head, base)):
        return files, tail.strip() or None
    pattern = head if ".root" in head else text
    raise _make_not_found_error(_make_absolute(base / pattern), glob.has_magic(pattern))


def _list_files(pattern: str, base: Path) -> list[Path]:
    if os.path.isfile(base / pattern):  # noqa: PTH113 - Path raises on a name that is too long
        return [_make_absolute(base / pattern)]
    if not glob.has_magic(pattern):
        return []
    matches = sorted(glob.glob(pattern, root_dir=base, recursive=True))  # noqa: PTH207 - may be absolute
    # A broken link is included, so that it is reported and not skipped.
    return [_make_absolute(base / match) for match in matches if not (base / match).is_dir()]


def _make_absolute(path: Path) -> Path:
    """Keep symbolic links unresolved, except before `..`, which is relative to the link's target."""
    return Path(os.path.realpath(path.parent)) / path.name if ".." in path.parts else path.absolute()


def _make_not_found_error(path: Path, is_glob: bool) -> InputError:
    if os.path.isdir(path):  # noqa: PTH112 - Path raises on a name that is too long
        return InputError(f"{path} is a directory. Name the files in it, such as {path / '*.root'}.")
    if variable := re.search(r"\$\{?(\w+)", str(path)):
        return InputError(f"{path} does not exist. Set the environment variable {variable[1]}.")
    problem = f"No file matches {path}." if is_glob else f"{path} does not exist."
    missing = next(part for part in (path, *path.parents) if os.path.isdir(part.parent))  # noqa: PTH112
    names = sorted(glob.glob("*", root_dir=missing.parent))  # noqa: PTH207 - empty if unreadable
    parent_note = "" if missing == path else f" {missing.parent} has no directory '{missing.name}'."
    return InputError(f"{problem}{parent_note} {suggest_name(missing.name, names)}")


def _read_file_list(path: Path, tree: str | None, depth: int) -> list[Location]:
    if depth > _MAX_LIST_DEPTH:
        raise InputError(f"{path} lists itself, or lists are nested more than {_MAX_LIST_DEPTH} deep.")
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read as a list of files in UTF-8 text ({error}).") from error
    locations: list[Location] = []
    for number, line in enumerate(lines, 1):
        if pattern := re.sub(r"(^|\s)#.*", "", line).strip().strip("\"'"):
            with prefix_errors(f"{path}, line {number} (read as a list of files)"):
                locations += _expand_pattern(pattern, path.parent, tree, depth)
    if not locations:
        raise InputError(f"{path} lists no files. Write one path or URL on each line.")
    return locations
