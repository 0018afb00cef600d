"""Files and in-memory tables behind one interface: named columns, read in ranges of entries."""

from hepmva.io.chains import EmptySource
from hepmva.io.columns import Column
from hepmva.io.locations import Location, find_files, redact_url
from hepmva.io.memory import is_table, open_memory_source
from hepmva.io.opening import open_source
from hepmva.io.root.histograms import read_histogram_sum
from hepmva.io.source import Source

__all__ = [
    "Column",
    "EmptySource",
    "Location",
    "Source",
    "find_files",
    "is_table",
    "open_memory_source",
    "open_source",
    "read_histogram_sum",
    "redact_url",
]
