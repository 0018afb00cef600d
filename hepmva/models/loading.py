"""Reading of the model files that `hepmva.models.archive` writes. Nothing in a file is executed."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from hepmva.data.features import Image, ObjectList
from hepmva.models.analysis import AnalysisSpec
from hepmva.models.archive import FORMAT_VERSION, INDEX_NAME
from hepmva.models.blinding import BlindingRules
from hepmva.models.input_spec import InputSpec
from hepmva.models.model import Model
from hepmva.models.overlap import TrainingDigests
from hepmva.models.serialization import ARCHIVE_ERRORS, decode_form, read_array
from hepmva.models.verification import TestVectors
from hepmva.utils.arrays import Array
from hepmva.utils.errors import InputError, prefix_errors

_MAX_BYTES = 8 * 2**30
_MAX_JSON_BYTES = 64 * 2**20


def _decode_test_vectors(fields: dict[str, Any], arrays: list[Array]) -> TestVectors:
    structures = {
        name: (Image if "pixel" in parts else ObjectList)(
            **{key: decode_form(part, arrays) for key, part in parts.items()}
        )
        for name, parts in fields.pop("structures", {}).items()
    }
    return TestVectors(**{name: decode_form(part, arrays) for name, part in fields.items()}, structures=structures)


def _decode_model(archive: zipfile.ZipFile) -> Model:
    size = sum(member.file_size for member in archive.infolist())
    if size > _MAX_BYTES or archive.getinfo(INDEX_NAME).file_size > _MAX_JSON_BYTES:
        raise InputError(
            f"it unpacks to {size:,} bytes, which exceeds the limit for a model. Check that it is the right file."
        )
    index = json.loads(archive.read(INDEX_NAME))
    if index["format"] > FORMAT_VERSION:
        raise InputError(
            f"it has format {index['format']}, and this hepmva reads up to {FORMAT_VERSION}. Upgrade hepmva."
        )
    arrays = [read_array(archive, array_index) for array_index in range(index["arrays"])]
    digests = {name: decode_form(part, arrays) for name, part in (index.get("training_digests") or {}).items()}
    return Model(
        name=str(index["name"]),
        naming_version=int(index.get("naming_version", 1)),
        task=index["task"],
        classes=tuple(map(str, index["classes"])),
        link=index["link"],
        options=dict(index["options"]),
        input_spec=InputSpec.model_validate(index["recipe"]),
        predictors=decode_form(index["predictors"], arrays),
        trained_on=decode_form(index["trained_on"], arrays).astype(np.uint64),
        working_points=tuple((str(label), float(cut)) for label, cut in index.get("working_points", ())),
        blinding=BlindingRules.model_validate(index.get("blinding", {})),
        analysis=AnalysisSpec.model_validate(index.get("analysis", {})),
        test_vectors=_decode_test_vectors(index["probes"], arrays) if index.get("probes") else None,
        training_digests=TrainingDigests(**digests) if digests else None,
    )


def read_model(path: Path) -> Model:
    """Return the model in the file `path`. Raise an InputError if it is damaged or has a newer format."""
    with prefix_errors(os.fspath(path)):
        try:
            with zipfile.ZipFile(path) as archive:
                return _decode_model(archive)
        except InputError:
            raise
        except ARCHIVE_ERRORS as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"it is damaged, or not a hepmva model ({cause}). Copy or train it again.") from error
