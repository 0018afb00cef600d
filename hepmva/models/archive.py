"""Writing of the model file: a zip archive of model.json and NumPy arrays."""

import os
from typing import TYPE_CHECKING, Any

from hepmva.models.serialization import encode_form, write_archive
from hepmva.models.verification import TestVectors
from hepmva.utils.arrays import Array
from hepmva.utils.package import __version__

if TYPE_CHECKING:
    from hepmva.models.model import Model

FORMAT_VERSION = 1
MODEL_SUFFIX = ".hepmva"
INDEX_NAME = "model.json"


def _encode_test_vectors(test_vectors: TestVectors, arrays: list[Array]) -> dict[str, Any]:
    fields = {name: encode_form(part, arrays) for name, part in vars(test_vectors).items() if name != "structures"}
    structures = {
        name: {key: encode_form(part, arrays) for key, part in vars(structure).items()}
        for name, structure in test_vectors.structures.items()
    }
    return fields | ({"structures": structures} if structures else {})


def write_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Write `model` to the file `path`, in the current format."""
    arrays: list[Array] = []
    index = {
        "format": FORMAT_VERSION,
        "hepmva": __version__,
        "name": model.name,
        "naming_version": model.naming_version,
        "task": model.task,
        "classes": model.classes,
        "link": model.link,
        "options": model.options,
        "recipe": model.input_spec.model_dump(mode="json"),
        "predictors": encode_form(model.predictors, arrays),
        "trained_on": encode_form(model.trained_on, arrays),
        "working_points": encode_form(model.working_points, arrays),
        "blinding": model.blinding.model_dump(),
        "analysis": model.analysis.model_dump(mode="json", exclude_defaults=True),
        "probes": model.test_vectors and _encode_test_vectors(model.test_vectors, arrays),
        "training_digests": model.training_digests
        and {name: encode_form(part, arrays) for name, part in vars(model.training_digests).items()},
        "arrays": len(arrays),
    }
    write_archive(path, INDEX_NAME, index, arrays)
