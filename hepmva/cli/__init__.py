"""The command line: argument parsing, progress display and result tables."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings

from hepmva.cli.commands import main
from hepmva.runtime import cache_directories

__all__ = ["main", "run"]

# Libraries read these variables when they are imported.
_LIBRARY_ENVIRONMENT = {
    # Each BLAS would start a thread for every core of the host, in addition to hepmva's own threads.
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "NUMEXPR_NUM_THREADS": "1",
    # Reports use bundled fonts. Listing system fonts is slow, and fontconfig warns without a home directory.
    "MPL_IGNORE_SYSTEM_FONTS": "1",
}


def run() -> None:
    """Configure process-wide state (garbage collection, signals, environment), and run the command."""
    # Imports create a million long-lived objects, which the garbage collector would take a second to scan.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    # A batch system's SIGTERM then unwinds like Ctrl-C, and leaves no partial file behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ.update(_LIBRARY_ENVIRONMENT)
    cache_directories.configure_matplotlib_cache()
    main()
