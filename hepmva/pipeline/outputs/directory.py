"""An output directory whose files are replaced in one transaction.

New files are written to .hepmva/staging. Renaming that to .hepmva/ready commits them, and they are then moved to
their final paths. If the process is killed during the move, the next command that opens the directory completes it.
"""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from pydantic import ValidationError

from hepmva.predictors.diagnostics import Record
from hepmva.utils.errors import InputError
from hepmva.utils.files import add_filename_to_errors, require_writable

STATE_DIRECTORY = ".hepmva"
_MANIFEST_NAME = "manifest.json"


class Manifest(Record):
    """The list of files that hepmva wrote to a directory, and their origin."""

    owner: str = ""
    """The path of the config that produced the files, relative to the directory."""
    content: str = ""
    """The SHA-256 digest of that config, which identifies a copy of it."""
    stamp: str = ""
    """The run fingerprint: a digest of the code, the config and the input file signatures."""
    files: tuple[str, ...] = ()


def _read_manifest(path: Path) -> Manifest | None:
    try:
        return Manifest.model_validate_json(path.read_bytes())
    except FileNotFoundError, NotADirectoryError, ValidationError:
        return None


def _move_committed_files(directory: Path) -> None:
    state_directory = directory / STATE_DIRECTORY
    ready = state_directory / "ready"
    if new := _read_manifest(ready / _MANIFEST_NAME):
        old = _read_manifest(state_directory / _MANIFEST_NAME) or Manifest()
        # The manifest is untrusted, so paths that leave the directory are ignored.
        safe_names = {
            name for name in (*old.files, *new.files) if not Path(name).is_absolute() and ".." not in Path(name).parts
        }
        for name in safe_names - set(new.files):
            (directory / name).unlink(missing_ok=True)
        for name in sorted(safe_names):
            if (ready / name).exists():
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                (ready / name).replace(directory / name)
        (ready / _MANIFEST_NAME).replace(state_directory / _MANIFEST_NAME)
    shutil.rmtree(ready, ignore_errors=True)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` against other runs, and first complete any interrupted commit."""
    with FileLock(directory / STATE_DIRECTORY / "lock") if (directory / STATE_DIRECTORY).exists() else nullcontext():
        _move_committed_files(directory)
        yield


def recover_directory(directory: Path) -> None:
    """Complete an interrupted commit in `directory`. Without one, the directory may be read-only."""
    if (directory / STATE_DIRECTORY / "ready").exists():
        with lock_directory(directory):
            pass


def write_files(directory: Path, files: Mapping[str, bytes]) -> None:
    """Write `files`, a mapping from relative path to content, to `directory`."""
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def list_files(directory: Path) -> list[str]:
    """Return the sorted relative paths of all files below `directory`."""
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if not path.is_dir())


@dataclass(frozen=True)
class OutputDirectory:
    """A directory that one config writes to.

    Attributes:
        path: The directory.
        owner: The `Manifest.owner` to write, or None to keep the current one.
        config_digest: The `Manifest.content` to write.
        force: Whether to replace other configs' results and files that hepmva did not write.
        run_fingerprint: The `Manifest.stamp` to write.
    """

    path: Path
    owner: str | None
    config_digest: str = ""
    force: bool = False
    run_fingerprint: str = ""

    def check(self, names: Iterable[str]) -> Manifest:
        """Verify that the files `names` may be written, and return the current manifest.

        Raises:
            InputError: They would replace another config's results, or a file that hepmva did not write.
        """
        require_writable(self.path)
        stored_manifest = _read_manifest(self.path / STATE_DIRECTORY / _MANIFEST_NAME)
        manifest = stored_manifest or Manifest()
        is_same_config = self.owner in (None, manifest.owner) or self.config_digest == manifest.content
        if stored_manifest and not is_same_config and not self.force:
            raise InputError(
                f"'{self.path}' holds the results of another config ({manifest.owner}). "
                "Choose another output directory, or set the force option to replace them."
            )
        for name in names:
            target = self.path / name
            require_writable(target.parent)
            if target.is_dir() or (os.path.lexists(target) and name not in manifest.files and not self.force):
                raise InputError(
                    f"'{target}' exists, and no earlier run here wrote it. Move it, choose another output "
                    "directory, or set the force option to replace it."
                )
        return manifest

    def is_up_to_date(self) -> bool:
        """Return whether the directory contains all files of a run with this `run_fingerprint`."""
        manifest = self.check(())
        return manifest.stamp == self.run_fingerprint and all((self.path / name).exists() for name in manifest.files)

    @contextmanager
    def replace_files(self, keep_others: bool = False) -> Iterator[Path]:
        """Yield a staging directory, whose files are committed on exit.

        hepmva's other files in the output directory are deleted, unless `keep_others` is true.
        """
        state_directory = self.path / STATE_DIRECTORY
        staging = state_directory / "staging"
        state_directory.mkdir(parents=True, exist_ok=True)
        with lock_directory(self.path):
            with suppress(FileNotFoundError):
                shutil.rmtree(staging)
            staging.mkdir()
            try:
                with add_filename_to_errors(self.path):
                    yield staging
                names = list_files(staging)
                previous = self.check(names)
                manifest = Manifest(
                    owner=previous.owner if self.owner is None else self.owner,
                    content=self.config_digest or previous.content,
                    stamp=self.run_fingerprint or previous.stamp,
                    files=tuple(sorted({*names, *(previous.files if keep_others else ())})),
                )
                (staging / _MANIFEST_NAME).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
                staging.rename(state_directory / "ready")
            finally:
                shutil.rmtree(staging, ignore_errors=True)
                _move_committed_files(self.path)
