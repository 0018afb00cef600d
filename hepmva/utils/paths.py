"""Expansion of user-provided paths."""

import os
from pathlib import Path


def expand_user(path: str | os.PathLike[str]) -> Path:
    """Expand a leading ~ in `path`. As in a shell, it is kept if there is no such home directory.

    >>> str(expand_user("~no such user/results"))
    '~no such user/results'
    """
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser would raise
