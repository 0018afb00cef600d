"""The export as one ONNX graph of standard operators."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import helper

from hepmva.data.features import select_structure_rows
from hepmva.exports.base import Export, describe_inputs, describe_working_points

# Importing these modules registers their writers.
from hepmva.exports.onnx import deep, forms, quantile_map, references, responses, tabulated, trees  # noqa: F401
from hepmva.exports.onnx.graph import Graph, Tensor, where, write_form
from hepmva.exports.onnx.inputs import (
    build_structure_inputs,
    declare_fold,
    declare_structure,
    describe_fold,
    describe_structure,
    mask_missing,
)
from hepmva.exports.onnx.responses import LINKS
from hepmva.exports.onnx.scores import round_scores
from hepmva.exports.verification import (
    DEEP_TOLERANCE,
    TOLERANCE,
    NoRuntimeError,
    RuntimeScores,
    create_verification_error,
    expand_test_vectors,
)
from hepmva.models.model import Model
from hepmva.models.verification import get_test_vectors
from hepmva.utils.package import __version__

_OPERATOR_SETS = {"": 17, "ai.onnx.ml": 3}
_IR_VERSION = 8
_DTYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64}


def _select_fold(raw_by_fold: Sequence[Tensor], fold_count: int, float_inputs: bool) -> Tensor:
    """Select each event's raw output by its fold index, or NaN if that index is invalid."""
    if not fold_count:
        return raw_by_fold[0]
    graph = raw_by_fold[0].graph
    fold, selected = declare_fold(graph, fold_count, float_inputs).expand_dims(1), graph.constant(np.nan)
    for index, raw in enumerate(raw_by_fold):
        selected = where(fold.compare("Equal", index), raw, selected)
    return selected


def _build_scores(model: Model, graph: Graph, float_inputs: bool) -> Tensor:
    variables = model.input_spec.variables
    if variables:
        x = mask_missing(graph.add_input("variables", np.float32, ["events", len(variables)]), variables)
    else:
        x = graph.constant(np.empty((0, 0), np.float32))
    for name, definition in model.input_spec.structures.items():
        graph.structures[name] = declare_structure(graph, name, definition, float_inputs)
    raw_by_fold = [write_form(predictor, x) for predictor in model.predictors]
    scores = LINKS[model.link](_select_fold(raw_by_fold, model.input_spec.folds, float_inputs))
    return scores if model.classes else scores.take(0, axis=1)


def build_export(model: Model, path: Path, *, float64_score: bool = False, float_inputs: bool = False) -> Export:
    """Return the ONNX file for a model.

    Args:
        model: The model to export.
        path: The output path, which does not affect the contents.
        float64_score: Whether the output is float64 instead of float32.
        float_inputs: Whether fold indices and object counts are float32 instead of int64.
    """
    graph, input_spec = Graph(), model.input_spec
    dtype = np.float64 if float64_score else np.float32
    scores, working_points = round_scores(model, _build_scores(model, graph, float_inputs), dtype)
    model = replace(model, working_points=working_points)
    shape: list[str | int] = ["events", len(model.classes)] if model.classes else ["events"]
    variables_note = f"Pass 'variables', float32 of shape (events, {len(model.variables)}). " if model.variables else ""
    notes = [
        f"{variables_note}The output is 'score', as {scores.dtype}.",
        *(note for item in input_spec.structures.items() for note in describe_structure(*item, float_inputs)),
        *describe_inputs(model),
        "Pass NaN for a missing value. Infinities count as missing too.",
    ]
    if input_spec.folds:
        notes.append(describe_fold(input_spec, float_inputs))
    if (input_spec.folds or input_spec.objects) and not float_inputs:
        notes.append("CMSSW's wrapper feeds only float32. For it, export with float inputs (the option float_inputs).")
    notes += describe_working_points(model)
    proto = helper.make_model(
        graph.to_proto(scores, "score", shape),
        opset_imports=[helper.make_opsetid(*pair) for pair in _OPERATOR_SETS.items()],
        ir_version=_IR_VERSION,
        producer_name="hepmva",
        producer_version=__version__,
        doc_string="\n".join(notes),
    )
    metadata = {
        "variables": model.variables,
        "expressions": [variable.expr for variable in input_spec.variables],
        "classes": model.classes,
        "working_points": model.working_points,
        **input_spec.model_dump(mode="json", include={"objects", "images"}),
    }
    helper.set_model_props(proto, {key: json.dumps(value) for key, value in metadata.items()})
    return Export((proto.SerializeToString(),), tuple(notes))


def score_test_vectors(model: Model, files: Sequence[Path], path: Path) -> RuntimeScores:
    """Return ONNX Runtime's scores from `files[0]` for the test vectors of `model`. `path` is unused."""
    # By default ONNX Runtime writes telemetry to the home directory and uploads it.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError as error:
        raise NoRuntimeError("onnxruntime") from error
    x, ids, expected = expand_test_vectors(model)
    test_vectors = get_test_vectors(model)
    structures = select_structure_rows(test_vectors.structures, np.arange(len(x)) % len(test_vectors.x))
    inputs = {
        "variables": x,
        "event_id": ids,
        "fold": ids % len(model.predictors),
        **build_structure_inputs(structures),
    }
    options = onnxruntime.SessionOptions()
    # By default it pins threads to cores, which batch nodes and containers forbid.
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(files[0], options, ["CPUExecutionProvider"])
        feed = {entry.name: inputs[entry.name].astype(_DTYPES[entry.type]) for entry in session.get_inputs()}
        (scores,) = session.run(None, feed)
    except Exception as error:  # Its errors have no narrower base class.
        raise create_verification_error(f"onnxruntime: {error}") from error
    return RuntimeScores(
        "onnxruntime", scores.reshape(len(x), -1), expected, DEEP_TOLERANCE if structures else TOLERANCE
    )
