"""Conversion of another library's model file, or of an expression, to a model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hepmva.data.variables import Variable
from hepmva.external.base import ExternalModel
from hepmva.external.lightgbm import read_lightgbm_text
from hepmva.external.onnx import read_onnx
from hepmva.external.xgboost import read_xgboost_json, read_xgboost_ubjson
from hepmva.models.input_spec import InputSpec
from hepmva.models.model import Model
from hepmva.models.serialization import ARCHIVE_ERRORS
from hepmva.predictors.responses import Guarded, RoundedLinear
from hepmva.tmva.weights.document import read_decompressed
from hepmva.utils.errors import InputError
from hepmva.utils.tasks import Task

type Reader = Callable[[bytes], ExternalModel]

READERS: dict[bytes, Reader] = {
    rb'\s*\{\s*"(learner"|version"\s*:\s*\[)': read_xgboost_json,
    rb"\{[iUIlL].{1,8}learner": read_xgboost_ubjson,
    rb"tree\s+version=": read_lightgbm_text,
    rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]": read_onnx,
}
"""The reader of each format, by a pattern that matches the start of its files."""

_MAX_BYTES = 1 << 29


def _resolve_variables(external: ExternalModel, inputs: Sequence[Variable]) -> tuple[Variable, ...]:
    names = external.feature_names
    if inputs and len(inputs) != len(names):
        raise InputError(f"it has {len(names)} features, but 'inputs' lists {len(inputs)}. List each, in order.")
    for index, variable in enumerate(inputs if external.has_names else ()):
        if variable.name in names and variable.name != names[index]:
            raise InputError(
                f"'inputs' has '{variable.name}' at index {index}, but it is the model's feature "
                f"{names.index(variable.name)}. List them in the model's order: {', '.join(names)}."
            )
    try:
        variables = inputs or [Variable.model_validate(name) for name in names]
    except ValueError as error:
        raise InputError("one of its feature names is empty. List its features under 'inputs'.") from error
    return tuple(
        variable.model_copy(update={"missing": (*variable.missing, *external.missing)}) for variable in variables
    )


def _build_model(external: ExternalModel, inputs: Sequence[Variable]) -> Model:
    return Model(
        name="score",
        options={
            "imported": external.library,
            "has_names": external.has_names or bool(inputs),
            "has_task": external.task is not None,
        },
        input_spec=InputSpec(variables=_resolve_variables(external, inputs)),
        predictors=(external.predictor,),
        trained_on=np.zeros(0, np.uint64),
        task=external.task or "binary",
        classes=tuple(map(str, range(external.output_count))) if external.output_count > 1 else (),
        link=external.link,
    )


def read_external_model(path: Path, reader: Reader, inputs: Sequence[Variable]) -> Model:
    """Read a model of another library.

    Args:
        path: The file, which may be gzipped.
        reader: The entry of `READERS` for its format.
        inputs: The expression of each feature, or none to use the file's feature names.

    Returns:
        A model whose score is the library's prediction.
    """
    content = read_decompressed(path, _MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise InputError(f"it exceeds the limit of {_MAX_BYTES:,} bytes for a model.")
    try:
        # An overflow gives non-finite values, which the forms reject.
        with np.errstate(all="ignore"):
            external = reader(content)
    except InputError:
        raise
    except ARCHIVE_ERRORS as error:
        cause = f"it lacks the field {error}" if isinstance(error, KeyError) else error
        raise InputError(f"it is corrupt or incomplete ({cause}). Write it again with save_model.") from error
    return _build_model(external, inputs)


def build_expression_model(expression: Variable) -> Model:
    """Return a model whose score is the value of `expression`, or NaN where that is missing."""
    identity = Guarded(RoundedLinear(np.ones((1, 1)), np.zeros(1)), None)
    external = ExternalModel("expression", identity, "identity", None, (expression.name,), True)
    return _build_model(external, [expression])


def assign_task(model: Model, task: Task, classes: tuple[str, ...], per_object: str | None) -> Model:
    """Complete an imported model with what its file does not record. Any other model is returned unchanged.

    Args:
        model: The model.
        task: The task, which applies if the model's single output may be a score or a prediction.
        classes: The class names, in the order of the labels 0, 1 and so on.
        per_object: The collection whose objects are scored, if any.

    Returns:
        The completed model.
    """
    if "imported" not in model.options:
        return model
    if model.classes and classes and len(classes) != len(model.classes):
        raise InputError(f"that model has {len(model.classes)} classes, but 'classes' lists {len(classes)}.")
    return replace(
        model,
        task=model.task if model.options["has_task"] or task == "multiclass" else task,
        classes=model.classes and (classes or model.classes),
        input_spec=model.input_spec.model_copy(update={"per_object": per_object}),
    )


def describe_unnamed_features(model: Model) -> str:
    """Return a sentence that lists the placeholder names of `model`'s features, or "" if they have real names."""
    if model.options.get("has_names", True):
        return ""
    names = model.variables
    return (
        f"this {model.options['imported']} model does not name its {len(names)} features ({names[0]} to {names[-1]})."
    )
