"""Numbers that are stored beside a tree, such as the sum of generator weights before a skim."""

import math
from contextlib import closing
from typing import Any

from hepmva.io.locations import Location, redact_url
from hepmva.io.opening import open_storage
from hepmva.io.root.file import find_key, open_directory
from hepmva.io.source import translate_read_errors
from hepmva.utils.errors import InputError, suggest_name

_HISTOGRAMS = tuple(f"TH1{letter}" for letter in "CSILFD")
_PARAMETERS = tuple(f"TParameter<{type_name}>" for type_name in ("double", "float", "int", "long", "Long64_t"))


def read_histogram_sum(location: Location, name: str, bin: int | str | None = None) -> float:
    """Read a number from a TH1 or a TParameter.

    Args:
        location: The ROOT file.
        name: The object's path in the file.
        bin: A bin label, or ROOT's bin number (0 is the underflow). None sums all bins.

    Returns:
        The bin content, the sum of weights including underflow and overflow, or the TParameter's value.
    """
    label = redact_url(location.path)
    with translate_read_errors(label), closing(open_storage(location)) as storage:
        directory = open_directory(storage, label)
        key = find_key(directory, name, _HISTOGRAMS + _PARAMETERS, "one-dimensional histogram or TParameter")
        if key.fClassName in _HISTOGRAMS:
            return _sum_bins(key.get(), name, bin)
        if bin is not None:
            raise InputError(f"'{name}' is a single number and has no bins. Omit the bin.")
        return float(key.get().member("fVal"))


def _sum_bins(histogram: Any, name: str, bin: int | str | None) -> float:
    values = histogram.values(flow=True).tolist()
    if bin is None:
        return math.fsum(values)
    if isinstance(bin, str):
        # Only some bins may have labels. Each label's unique id is its bin.
        labels = histogram.member("fXaxis").member("fLabels") or ()
        bins = {str(label): label.member("@fUniqueID") or number for number, label in enumerate(labels, 1)}
        if bin not in bins:
            raise InputError(f"'{name}' has no bin labelled '{bin}'. {suggest_name(bin, bins)}")
        return float(values[bins[bin]])
    if not 0 <= bin < len(values):
        raise InputError(f"'{name}' has no bin {bin}. Its bins are numbered 1 to {len(values) - 2}.")
    return float(values[bin])
