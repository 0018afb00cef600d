"""An on-disk cache of compiled kernels that is safe for concurrent jobs.

numba's own cache numbers its files and lists them in an index. Concurrent writers can leave an entry
pointing at the code for another signature or processor. Here a file's name is a fingerprint of everything
that its code depends on, so any job may write any file. A file with a wrong checksum is a cache miss.
"""

import functools
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, serialize

from hepmva.runtime import cache_directories
from hepmva.utils.files import write_atomically
from hepmva.utils.fingerprints import compute_content_fingerprint, compute_fingerprint

_VERSIONS = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__)

_get_directories = functools.cache(cache_directories.get_kernel_directories)


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """The cache of one function, with the interface that numba's dispatcher calls."""

    def __init__(self, function: Callable[..., Any], source_fingerprint: str) -> None:
        self._function, self._source_fingerprint = function, source_fingerprint

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the cached compile result for the signature `sig` on `target_context`, or None."""
        target_context.refresh()
        name = self._get_filename(sig, target_context.codegen())
        for directory in _get_directories():
            if content := _read_kernel(directory / name):
                return compiler.CompileResult._rebuild(target_context, *pickle.loads(content))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        """Store the compile result `cres` of the signature `sig`, if there is a private directory."""
        directory = next(filter(cache_directories.is_private, _get_directories()), None)
        # Dynamic globals are addresses, which are valid only in this process.
        if directory and not cres.library.has_dynamic_globals:
            with suppress(OSError):
                _write_kernel(directory / self._get_filename(sig, cres.codegen), serialize.dumps(cres._reduce()))

    def _get_filename(self, signature: Any, codegen: Any) -> str:
        function = self._function
        location = (function.__module__, function.__qualname__, function.__code__.co_firstlineno)
        captured = serialize.dumps([cell.cell_contents for cell in function.__closure__ or ()])
        key = repr((location, self._source_fingerprint, captured, signature, codegen.magic_tuple(), _VERSIONS))
        return f"{function.__name__}-{compute_fingerprint(key)}.kernel"


def _compute_checksum(path: Path, content: bytes) -> bytes:
    return compute_content_fingerprint((path.name.encode(), content)).encode()


def _read_kernel(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes() if cache_directories.is_trusted(path) else b""
    except OSError:
        return None
    checksum, _, content = stored.partition(b"\n")
    return content if checksum == _compute_checksum(path, content) else None


def _write_kernel(path: Path, content: bytes) -> None:
    with write_atomically(path) as temporary:
        # Under a permissive umask, the default mode would make the file untrusted.
        temporary.touch(0o644, exist_ok=False)
        temporary.write_bytes(_compute_checksum(path, content) + b"\n" + content)
