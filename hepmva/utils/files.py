"""Atomic writes, and checks of output paths."""

import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from hepmva.utils.errors import InputError


def require_writable(path: Path) -> None:
    """Raise an InputError if the directory `path` can be neither written to nor created."""
    existing = next(parent for parent in (path.absolute(), *path.absolute().parents) if os.path.lexists(parent))
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"cannot write to '{path}': '{existing}' is not a writable directory. Choose another output.")


def refuse_overwriting(outputs: Iterable[Path], inputs: Iterable[Path], description: str, force: bool) -> None:
    """Raise an InputError if writing an output would fail or destroy data.

    Args:
        outputs: The files to be written.
        inputs: Files that must never be replaced.
        description: What the error calls one of `inputs`, such as "the model".
        force: Whether other existing files may be replaced.
    """

    def get_file_id(path: Path) -> tuple[int, int]:
        return path.stat().st_dev, path.stat().st_ino

    protected = {get_file_id(path) for path in inputs}
    for path in outputs:
        require_writable(path.parent)
        if path.is_dir():
            raise InputError(f"'{path}' is a directory. Name a file as the output.")
        if path.exists() and get_file_id(path) in protected:
            raise InputError(f"'{path}' is {description}, which hepmva never overwrites. Choose another output.")
        if os.path.lexists(path) and not force:
            raise InputError(f"'{path}' exists. Choose another output, or use the 'force' option to replace it.")


@contextmanager
def add_filename_to_errors(path: Path) -> Iterator[None]:
    """Attach `path` to an OSError that has no file name, such as that of a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = os.fspath(path)
        raise


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary path, which is renamed to `path` if the block succeeds and deleted otherwise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Jobs on different hosts may have the same process id.
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with add_filename_to_errors(path):
            yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def remove_if_older(path: Path, timestamp: float) -> None:
    """Delete `path` if it was last modified before `timestamp`. A newer file may belong to another run."""
    with suppress(OSError):
        if path.stat().st_mtime < timestamp:
            path.unlink()


def remove_partials(start_times: Mapping[Path, float]) -> None:
    """Delete the temporary files of `write_atomically` that killed processes left behind.

    Args:
        start_times: For each output, when its successful write began. Newer temporary files are kept.
    """
    for directory in {path.parent for path in start_times}:
        for temporary in directory.glob(".*.partial"):
            remove_if_older(temporary, start_times.get(directory / temporary.name[1:].rsplit(".", 2)[0], 0.0))
