"""ONNX models of a table of features, in the conventions of skl2onnx, onnxmltools and PyTorch."""

from typing import Any

import numpy as np

from hepmva.external.base import ExternalModel, generate_placeholders, make_unsupported_error
from hepmva.predictors.base import Predictor
from hepmva.predictors.onnx_graph import OnnxGraph, iter_messages, parse_onnx
from hepmva.predictors.responses import Guarded, Mapped
from hepmva.utils.errors import InputError
from hepmva.utils.tasks import Task

# The values of TensorProto.DataType for float32, float16 and float64.
_FLOAT_TYPES = (1, 10, 11)
_PREFERRED_OUTPUTS = ("probabilities", "output_probability", "score")
_REGRESSION_OUTPUT = "variable"
"""skl2onnx's name for the output of a regressor."""
_NAN_OPERATORS = {"TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor", "Imputer", "IsNaN"}
_TEST_VECTOR_COUNT = 256
_PROBABILITY_TOLERANCE = 1e-5


def _remove_zipmaps(graph: Any) -> None:
    """Replace each output that is a list of dictionaries by the tensor that it is made from."""
    for node in graph.node:
        if node.op_type == "ZipMap":
            node.op_type, node.domain = "Identity", ""
            del node.attribute[:]
    for value in (*graph.output, *graph.value_info):
        if value.type.sequence_type.elem_type.HasField("map_type"):
            value.type.tensor_type.elem_type = _FLOAT_TYPES[0]


def _keep_score_output(graph: Any) -> str:
    """Remove all outputs but that of the scores, and return its name."""
    names = [output.name for output in graph.output if output.type.tensor_type.elem_type in _FLOAT_TYPES]
    names = [name for name in _PREFERRED_OUTPUTS if name in names][:1] or names
    if len(names) != 1:
        raise InputError(
            f"its outputs are {[output.name for output in graph.output]}, and none is clearly the score. "
            f"Export it with one floating-point output, or name one '{_PREFERRED_OUTPUTS[0]}'."
        )
    for index in reversed(range(len(graph.output))):
        if graph.output[index].name != names[0]:
            del graph.output[index]
    return names[0]


def _inspect_outputs(graph: OnnxGraph) -> tuple[int, bool]:
    """Return the number of outputs, and whether they stay from 0 to 1 for inputs of very different scales."""
    x = np.random.default_rng(0).normal(size=(_TEST_VECTOR_COUNT, graph.input_count))
    x[::2] = np.abs(x[::2])
    values = graph.predict_raw((x * np.geomspace(0.01, 1e4, _TEST_VECTOR_COUNT)[:, None]).astype(np.float32))
    return values.shape[1], not (np.abs(values - 0.5) > 0.5 + _PROBABILITY_TOLERANCE).any()


def read_onnx(content: bytes) -> ExternalModel:
    """Return the model in `content`. A single output is used as it is, and several logits go through a softmax."""
    proto = parse_onnx(content)
    if proto.producer_name == "hepmva" and len(proto.graph.input) > 1:
        raise make_unsupported_error("the folds, lists or images of a hepmva export", "Use its .hepmva file.")
    _remove_zipmaps(proto.graph)
    is_regression = _keep_score_output(proto.graph) == _REGRESSION_OUTPUT
    if not any(entry.domain in ("", "ai.onnx") for entry in proto.opset_import):
        proto.opset_import.add(domain="", version=13)
    graph = OnnxGraph(np.frombuffer(proto.SerializeToString(), np.uint8))
    has_names = len(graph.input_widths) > 1 and set(graph.input_widths.values()) == {1}
    names = tuple(graph.input_widths) if has_names else generate_placeholders("f", graph.input_count)
    output_count, is_probability = _inspect_outputs(graph)
    if is_regression and output_count > 1:
        raise make_unsupported_error(f"{output_count} targets", "Train one model for each target.")
    predictor: Predictor = graph if is_probability or output_count == 1 else Mapped(graph, "softmax")
    task: Task | None = None if output_count == 1 else "binary" if output_count == 2 else "multiclass"
    if output_count == 2:
        predictor, output_count = Mapped(predictor, "linear", np.array([[0.0], [1.0]]), np.zeros(1)), 1
    # Operators such as Relu can turn a NaN into a plausible number.
    if not any(getattr(message, "op_type", "") in _NAN_OPERATORS for message in iter_messages(proto)):
        predictor = Guarded(predictor, None)
    return ExternalModel("ONNX", predictor, "identity", task, names, has_names, output_count)
