"""Cache directories that no other user can write to, since a compiled kernel is executable code."""

import atexit
import logging
import os
import shutil
import stat
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from hepmva.utils.package import PACKAGE_DIRECTORY

_INSTALLATION_CACHE = PACKAGE_DIRECTORY.resolve() / "__pycache__"
_WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH
_STALE_LOCK_SECONDS = 10


def get_kernel_directories() -> list[Path]:
    """Return the directories to search for kernels. New kernels go to the first that `is_private` accepts."""
    if base := os.environ.get("NUMBA_CACHE_DIR"):
        if directory := _get_private_subdirectory(base):
            return [directory]
        logging.getLogger("hepmva").warning(
            f"NUMBA_CACHE_DIR is not used: '{base}' cannot be written, or other users can write to it."
        )
    installed = (
        [_INSTALLATION_CACHE] if is_private(_INSTALLATION_CACHE, 0o755) or is_trusted(_INSTALLATION_CACHE) else []
    )
    return [*installed, *filter(None, [_find_user_cache()])]


def configure_matplotlib_cache() -> None:
    """Set a private directory for matplotlib's font cache. Call this before importing matplotlib."""
    directory = _get_private_subdirectory(os.environ.get("MPLCONFIGDIR", "")) or _find_user_cache()
    with suppress(OSError):
        if directory is None:  # matplotlib requires a directory.
            directory = Path(tempfile.mkdtemp(prefix="hepmva-"))
            atexit.register(shutil.rmtree, directory, ignore_errors=True)
        os.environ["MPLCONFIGDIR"] = str(directory)
        directory.chmod(0o700)  # matplotlib creates its files with the umask's permissions.
        # The stale lock of a killed job would delay every later job, and prevent it from saving the cache.
        for lock in directory.glob("*.matplotlib-lock"):
            if time.time() - lock.stat().st_mtime > _STALE_LOCK_SECONDS:
                lock.unlink()
    # Warnings about a slow or unwritable font cache do not affect any figure.
    logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)


def is_trusted(path: Path) -> bool:
    """Return whether only this user, root or the owner of the installation can write to `path`."""
    try:
        status, installer_uid = path.lstat(), _INSTALLATION_CACHE.parent.stat().st_uid
    except OSError:
        return False
    return status.st_uid in (os.geteuid(), 0, installer_uid) and not status.st_mode & _WRITABLE_BY_OTHERS


def is_private(directory: Path, mode: int = 0o700) -> bool:
    """Return whether this user can write to a directory that no other user can modify or replace.

    Args:
        directory: An absolute path, which is created if missing. A symbolic link in it gives False.
        mode: The permissions of the directories that are created.
    """
    try:
        for component in (*reversed(directory.parents), directory):
            if not component.exists():
                component.mkdir(mode, exist_ok=True)
            status = component.lstat()
            # In a sticky directory such as /tmp, others can add entries but cannot replace ours.
            is_sticky = component != directory and status.st_mode & stat.S_ISVTX
            is_writable_by_others = status.st_mode & _WRITABLE_BY_OTHERS and not is_sticky
            if is_writable_by_others or not stat.S_ISDIR(status.st_mode) or status.st_uid not in (os.geteuid(), 0):
                return False
    except OSError:
        return False
    return os.access(directory, os.W_OK)


def _find_user_cache() -> Path | None:
    home_directory = os.path.expanduser("~")  # noqa: PTH111 - Path raises without a home directory
    bases = (
        os.environ.get("XDG_CACHE_HOME", ""),
        f"{home_directory}/.cache" if os.access(home_directory, os.W_OK) else "",
        os.environ.get("TMPDIR") or "/tmp",
    )
    return next(filter(None, map(_get_private_subdirectory, bases)), None)


def _get_private_subdirectory(base: str) -> Path | None:
    """Return this user's subdirectory of `base`, or None if it is not private."""
    name, parent = f"hepmva-{os.geteuid()}", Path(os.path.realpath(base))
    # A job inherits MPLCONFIGDIR from the command that submitted it.
    directory = parent if parent.name == name else parent / name
    return directory if base and is_private(directory) else None
