"""Conversion of a weight file to a model."""

import os
from pathlib import Path

import numpy as np

from hepmva.models.model import Model
from hepmva.predictors.responses import Guarded
from hepmva.tmva.weights.categories import read_categories
from hepmva.tmva.weights.document import make_malformed_error, make_unsupported_error, parse_weight_file
from hepmva.tmva.weights.header import Header
from hepmva.tmva.weights.methods import read_method
from hepmva.tmva.weights.variables import build_input_spec
from hepmva.utils.errors import make_missing_file_error, prefix_errors
from hepmva.utils.names import get_score_branches

_MODEL_NAME = "score"
MISSING_RESPONSE = -999.0
"""The response of TMVA::Reader::EvaluateMVA to an event with a NaN input."""


def _get_output_names(header: Header) -> tuple[str, ...]:
    if header.task == "multiclass" and len(header.classes) < 2:
        raise make_malformed_error("it is multiclass, but does not name its classes")
    if header.output_count == 1:
        return ()
    names = header.classes if header.task == "multiclass" else tuple(target.label for target in header.targets)
    # Names such as "W+" and "W-" would share a branch.
    if len(set(get_score_branches(_MODEL_NAME, names))) < len(names):
        return tuple(f"{name}_{index}" for index, name in enumerate(names))
    return names


def read_weight_file(path: str | os.PathLike[str]) -> Model:
    """Read a TMVA weight file.

    Args:
        path: The XML file, which may be gzipped.

    Returns:
        A model whose score is the response of TMVA::Reader.

    Raises:
        InputError: The file is missing or invalid, or uses an unsupported feature.
    """
    if not Path(path).is_file():
        raise make_missing_file_error("weight file", Path(path))
    # An overflow gives non-finite values, which every form rejects.
    with prefix_errors(os.fspath(path)), np.errstate(all="ignore"):
        root = parse_weight_file(Path(path))
        if root.tag != "MethodSetup":
            raise make_unsupported_error(
                f"XML that starts with <{root.tag}>", "TMVA's weight files start with <MethodSetup>."
            )
        header = Header.from_element(root)
        classes = _get_output_names(header)
        if header.method == "Category":
            predictor, inputs = read_categories(header)
        else:
            predictor, inputs = read_method(header), header.variables
        return Model(
            name=_MODEL_NAME,
            options={"tmva": header.method, "title": header.title, "options": header.options},
            input_spec=build_input_spec(inputs),
            predictors=(Guarded(predictor, MISSING_RESPONSE if header.task == "binary" else None),),
            trained_on=np.zeros(0, np.uint64),
            task=header.task,
            classes=classes,
            link="identity",
        )
