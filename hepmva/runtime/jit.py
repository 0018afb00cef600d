"""The decorators that compile kernels, and their numba options.

Kernels release the GIL and run under `hepmva.runtime.threads`: `parallel=True` takes seconds to compile.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import entrypoints
from numba.extending import register_jitable

from hepmva.runtime.kernel_cache import KernelCache
from hepmva.utils.fingerprints import compute_content_fingerprint

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# A subset of fastmath, since the full set assumes that there is no NaN.
_FASTMATH_FLAGS = {"reassoc", "contract", "nsz", "arcp"}

# Otherwise numba loads its extensions at a kernel's first call, outside its lock, where two threads can race.
entrypoints.init_all()


@functools.cache
def _compute_source_fingerprint(module: str) -> str:
    """Return the fingerprint of the source of `module` and of the hepmva modules that it imports, transitively."""
    pending, seen = [module], set()
    while pending:
        if (name := pending.pop()) not in seen and str(name).startswith("hepmva."):
            seen.add(name)
            values = vars(sys.modules[name]).values()
            pending += [
                value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "") for value in values
            ]
    return compute_content_fingerprint(Path(inspect.getfile(sys.modules[name])).read_bytes() for name in sorted(seen))


def _compile_kernel[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    dispatcher._cache = KernelCache(function, _compute_source_fingerprint(function.__module__))
    return cast(Function, dispatcher)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` with exact IEEE arithmetic."""
    return _compile_kernel(function)


def reordering_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` with reassociated and fused arithmetic allowed, so that sums vectorise."""
    # Unless inlined, a call reaches one build of it after compiling and another from the cache, and the two
    # may round differently.
    return _compile_kernel(function, fastmath=_FASTMATH_FLAGS, forceinline=True)


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for calls from other kernels only, which compiles and runs faster.

    It has no Python wrapper and no reference counting, so it must not allocate or return an array.
    """
    return cast(Function, register_jitable(error_model="numpy", _nrt=False)(function))
