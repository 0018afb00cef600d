"""Opening a model file, whose format is recognised from its contents."""

import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hepmva.data.variables import Variable
from hepmva.external.reading import READERS, read_external_model
from hepmva.models.archive import MODEL_SUFFIX
from hepmva.models.loading import read_model
from hepmva.models.model import Model
from hepmva.models.serialization import ARCHIVE_ERRORS
from hepmva.tmva.weights import read_weight_file
from hepmva.tmva.weights.document import read_decompressed
from hepmva.utils.errors import InputError, make_missing_file_error, prefix_errors
from hepmva.utils.options import as_list, validate_options
from hepmva.utils.paths import expand_user

_HEAD_BYTES = 2**16
_XML = rb"(\xef\xbb\xbf)?\s*<"
# The first pattern that matches the start of a file names its format.
_FOREIGN_FORMATS = {
    rb'\s*\[\s*\{\s*"nodeid"|booster\[0\]': "an XGBoost dump, from dump_model instead of save_model",
    rb"binf": "an XGBoost model in the old binary format, instead of .json or .ubj",
    rb'\s*\{\s*"name":\s*"tree"': "a LightGBM dump, from dump_model instead of save_model",
    rb'CBM1|\s*\{\s*"(features_info|ctr_data)"': "a CatBoost model",
    rb"\s*[\[{]": "a JSON file",
    rb"\x80[\x02-\x05]|ccopy_reg\n": "a Python pickle or joblib file",
    rb"\x78[\x01\x5e\x9c\xda]|BZh|\xfd7zXZ": "a compressed file, such as a joblib pickle",
    rb"\x89HDF": "an HDF5 file, such as a Keras model",
    rb".{4}TFL3": "a TensorFlow Lite model",
    rb"root\0": "a ROOT file",
    rb"PAR1": "a Parquet file",
    rb"#GEN": "a TMVA 3 text weight file",
    rb"// Class: Read": "a TMVA standalone C++ class",
    rb"version https://git-lfs": "a Git LFS pointer to a file that has not been fetched",
}
_FOREIGN_ARCHIVES = {"data.pkl": "a PyTorch model", "model.weights.h5": "a Keras model"}


def load(path: str | os.PathLike[str], inputs: Sequence[str | Mapping[str, Any] | Variable] = ()) -> Model:
    """Load a hepmva model, a TMVA weight file, or an XGBoost (JSON, UBJSON), LightGBM (text) or ONNX model.

    Args:
        path: The file. Its format is detected from its contents, and no code in it is executed.
        inputs: For XGBoost, LightGBM and ONNX, the expression of each feature. The default is their names in the file.

    Returns:
        The model, whose `predict` method scores events.

    Raises:
        InputError: The file is missing, corrupt or in an unsupported format.
    """
    file = expand_user(path)
    if not file.is_file():
        raise make_missing_file_error("model file", file)
    with prefix_errors(os.fspath(file)):
        head = read_decompressed(file, _HEAD_BYTES)
        for pattern, reader in READERS.items():
            if re.match(pattern, head, re.DOTALL):
                variables = [validate_options(Variable, item, "inputs") for item in as_list(inputs)]
                return read_external_model(file, reader, variables)
        if description := _describe_unsupported_format(file, head):
            raise InputError(
                f"it is {description}, which is not supported as a model. "
                f"Provide a hepmva model ({MODEL_SUFFIX}), a TMVA weight file (.xml), "
                "an XGBoost model (.json, .ubj), a LightGBM model (.txt) or an ONNX model."
            )
        if inputs:
            raise InputError("'inputs' is for XGBoost, LightGBM and ONNX models, and this one has its own. Remove it.")
    return read_weight_file(file) if re.match(_XML, head) else read_model(file)


def _describe_unsupported_format(file: Path, head: bytes) -> str | None:
    for pattern, description in _FOREIGN_FORMATS.items():
        if re.match(pattern, head, re.DOTALL):
            return description
    if re.match(_XML, head):
        return None
    members = _list_archive_members(file)
    for member in members & _FOREIGN_ARCHIVES.keys():
        return _FOREIGN_ARCHIVES[member]
    if file.suffix == MODEL_SUFFIX or "model.json" in members or (head.startswith(b"PK") and not members):
        return None
    return "a zip archive without model.json" if members else "in an unknown format" if head else "an empty file"


def _list_archive_members(file: Path) -> set[str]:
    try:
        with zipfile.ZipFile(file) as archive:
            return {name.rpartition("/")[2] for name in archive.namelist()}
    except ARCHIVE_ERRORS:
        return set()
