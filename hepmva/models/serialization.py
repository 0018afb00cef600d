"""Forms and arrays in a zip archive of one JSON index and NumPy files. Reading one executes nothing."""

import dataclasses
import json
import os
import zipfile
import zlib
from typing import Any

import numpy as np

from hepmva.predictors.base import Form
from hepmva.predictors.registry import FORMS
from hepmva.utils.arrays import Array
from hepmva.utils.errors import InputError

# The exceptions that a damaged archive, or a field of the wrong type, can cause.
ARCHIVE_ERRORS = (
    ArithmeticError, AttributeError, EOFError, LookupError, MemoryError, OSError, RuntimeError, TypeError,
    ValueError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


def encode_form(value: Any, arrays: list[Array]) -> Any:
    """Return `value` as JSON data, in which each array is replaced by its index after appending it to `arrays`."""
    if isinstance(value, Form) and dataclasses.is_dataclass(value):
        fields = {field.name: encode_form(getattr(value, field.name), arrays) for field in dataclasses.fields(value)}
        return {"form": value.form, **fields}
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, tuple):
        return [encode_form(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def decode_form(value: Any, arrays: list[Array]) -> Any:
    """Invert `encode_form`: return the object that the JSON data `value` and `arrays` describe."""
    if isinstance(value, list):
        return tuple(decode_form(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    if "form" not in value:
        return arrays[value["array"]]
    if value["form"] not in FORMS:
        raise InputError(f"it holds a '{value['form']}', which this hepmva does not know. Upgrade hepmva.")
    return FORMS[value["form"]](**{name: decode_form(item, arrays) for name, item in value.items() if name != "form"})


def write_archive(path: str | os.PathLike[str], index_name: str, index: Any, arrays: list[Array]) -> None:
    """Write a zip archive whose bytes depend only on its contents.

    Args:
        path: The output file.
        index_name: The name of the JSON member.
        index: The JSON data.
        arrays: The arrays, stored as 0.npy, 1.npy and so on.
    """
    # ZipInfo's default date is fixed.
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo(index_name), json.dumps(index, indent=1, allow_nan=False))
        for array_index, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{array_index}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_array(archive: zipfile.ZipFile, array_index: int) -> Array:
    """Return the numeric array `array_index` of `archive`, C-contiguous and in native byte order."""
    with archive.open(f"{array_index}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        # Reading to the end checks the checksum.
        if member.read(1) or array.dtype.kind not in "biuf":
            raise ValueError(f"array {array_index} is not an array of numbers")
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")
