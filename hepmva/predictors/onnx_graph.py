"""A predictor that runs an imported ONNX graph in onnxruntime."""

import functools
import importlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, override

import numpy as np

from hepmva.predictors.base import Predictor, map_row_blocks, require
from hepmva.utils.arrays import Array, Floats, Matrix
from hepmva.utils.errors import InputError

_BLOCK_SIZE = 1 << 12
_FATAL_LOG_LEVEL = 4
_INPUT_DTYPES = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(float16)": np.float16,
    "tensor(int64)": np.int64,
    "tensor(int32)": np.int32,
}


def _import_package(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f'an ONNX model needs the package {error.name}. Run `pip install ".[onnx]"` in hepmva\'s checkout.'
        ) from error


def iter_messages(message: Any) -> Iterator[Any]:
    """Yield the protobuf `message` and all messages within it, including those of subgraphs and functions."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                yield from iter_messages(child)


def parse_onnx(content: bytes) -> Any:
    """Return the ModelProto in `content`, or raise an InputError if it is corrupt or refers to other files."""
    onnx = _import_package("onnx")
    try:
        proto = onnx.load_model_from_string(content)
    except _import_package("google.protobuf.message").DecodeError as error:
        raise InputError(f"it is a corrupt ONNX model ({error}). Copy or export it again.") from error
    for message in iter_messages(proto):
        if isinstance(message, onnx.TensorProto) and (message.external_data or message.data_location):
            raise InputError(
                f"its tensor '{message.name}' is stored as external data, which is not supported. Export one file: "
                "torch.onnx.export(..., external_data=False), or onnx.save(onnx.load(old_path), new_path)."
            )
    return proto


@functools.lru_cache(maxsize=16)
def _open_session(form: OnnxGraph) -> Any:
    """Return a session with no custom operators. It is cached outside the form, which must be picklable."""
    content, runtime = form.graph.tobytes(), _import_package("onnxruntime")
    parse_onnx(content)
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, _FATAL_LOG_LEVEL
    try:
        session = runtime.InferenceSession(content, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # onnxruntime's errors have no narrower base class.
        raise InputError(f"onnxruntime cannot load it: {error}") from error
    for item in session.get_inputs():
        if (
            item.type not in _INPUT_DTYPES
            or not item.shape
            or not all(isinstance(size, int) for size in item.shape[1:])
        ):
            raise InputError(
                f"its input '{item.name}' is a {item.type} of shape {item.shape}, which is not supported. "
                "Export it with numeric inputs of shape (events, features), with a fixed number of features."
            )
    return session


@dataclass(frozen=True, eq=False)
class OnnxGraph(Predictor):
    """The first output of an ONNX graph, whose inputs take consecutive columns. It may be NaN."""

    form = "onnx_graph"
    graph: Array
    """The bytes of the serialised model."""

    def __post_init__(self) -> None:
        require(isinstance(self.graph, np.ndarray) and self.graph.dtype == np.uint8, "an ONNX graph is not bytes")

    @property
    def input_widths(self) -> dict[str, int]:
        """The number of columns of each of the graph's inputs, by name."""
        return {item.name: math.prod(item.shape[1:]) for item in _open_session(self).get_inputs()}

    @property
    @override
    def input_count(self) -> int:
        return sum(self.input_widths.values())

    @override
    def predict_raw(self, x: Matrix) -> Floats:
        self.require_columns(x)
        session = _open_session(self)
        # A graph that is exported without a dynamic axis accepts only the size of its example batch.
        batch_size = session.get_inputs()[0].shape[0]
        batch_size = batch_size if isinstance(batch_size, int) and batch_size > 0 else 0

        def run_batch(rows: Matrix) -> Floats:
            padded = np.pad(rows, ((0, (batch_size or len(rows) or 1) - len(rows)), (0, 0)))
            return _run_session(session, padded)[: len(rows)]

        return map_row_blocks(run_batch, x, batch_size or _BLOCK_SIZE)


def _run_session(session: Any, x: Matrix) -> Floats:
    inputs, start, is_invalid = {}, 0, np.zeros(len(x), np.bool_)
    for item in session.get_inputs():
        columns, dtype = x[:, start : start + math.prod(item.shape[1:])], _INPUT_DTYPES[item.type]
        start += columns.shape[1]
        if np.issubdtype(dtype, np.integer):
            is_invalid |= np.isnan(columns).any(axis=1)
        with np.errstate(all="ignore"):
            inputs[item.name] = columns.astype(dtype).reshape(len(x), *item.shape[1:])
    try:
        values = np.array(session.run(None, inputs)[0], np.float64).reshape(len(x), -1)
    except Exception as error:  # onnxruntime's errors have no narrower base class.
        raise InputError(f"onnxruntime cannot compute an output for each event: {error}") from error
    values[is_invalid] = np.nan
    return values
