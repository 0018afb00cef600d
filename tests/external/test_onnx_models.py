"""Imported ONNX models, in the conventions of skl2onnx and PyTorch, against the same formula in NumPy."""

import pickle

import numpy as np
import pytest
from scipy.special import expit, softmax

import hepmva

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
helper, FLOAT = onnx.helper, onnx.TensorProto.FLOAT

WEIGHTS = np.array([[1, -2, 0.5], [0.3, 1, -1]], np.float32)
X = np.random.default_rng(0).normal(size=(7, 2)).astype(np.float32)
EVENTS = {"x": X[:, 0], "y": X[:, 1]}


def write_graph(path, nodes, output_count, batch_size=None, inputs=None, outputs=None, **save_options):
    """Write a graph whose `nodes` turn `logits`, a linear function of `features`, into `output`."""
    graph = helper.make_graph(
        [*nodes[:-1], helper.make_node("MatMul", ["features", "weights"], ["logits"]), nodes[-1]],
        "model",
        inputs or [helper.make_tensor_value_info("features", FLOAT, [batch_size, 2])],
        outputs or [helper.make_tensor_value_info("output", FLOAT, [batch_size, output_count])],
        [onnx.numpy_helper.from_array(WEIGHTS[:, :output_count], "weights")],
    )
    opsets = [helper.make_opsetid(*entry) for entry in (("", 18), ("ai.onnx.ml", 1), ("custom", 1))]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path, **save_options)
    return path


def make_activation(operator, domain=""):
    return helper.make_node(operator, ["logits"], ["output"], domain=domain)


@pytest.mark.parametrize("batch_size", [None, 1, 3])
@pytest.mark.parametrize(
    ("operator", "output_count", "expected"),
    [
        ("Identity", 1, X @ WEIGHTS[:, 0]),
        ("Sigmoid", 1, expit(X @ WEIGHTS[:, 0])),
        *((name, 2, softmax(X @ WEIGHTS[:, :2], axis=1)[:, 1]) for name in ("Identity", "Softmax", "LogSoftmax")),
        *((name, 3, softmax(X @ WEIGHTS, axis=1)) for name in ("Identity", "Softmax")),
    ],
)
def test_logits_and_probabilities_give_the_same_scores(tmp_path, operator, output_count, expected, batch_size):
    path = write_graph(tmp_path / "model.onnx", [make_activation(operator)], output_count, batch_size)
    model = hepmva.load(path, inputs=["x", "y"])
    np.testing.assert_allclose(model.predict(EVENTS), expected, atol=1e-6)
    assert model.predict({"x": X[:0, 0], "y": X[:0, 1]}).shape == (0, *expected.shape[1:])


def test_label_zipmap_and_named_inputs_survive_saving_and_pickling(tmp_path):
    dictionary = helper.make_map_type_proto(onnx.TensorProto.INT64, helper.make_tensor_type_proto(FLOAT, []))
    nodes = [
        helper.make_node("Concat", ["x", "y"], ["features"], axis=1),
        helper.make_node("ArgMax", ["logits"], ["output_label"], axis=1, keepdims=0),
        helper.make_node("Softmax", ["logits"], ["probabilities"]),
        helper.make_node(
            "ZipMap", ["probabilities"], ["output_probability"], domain="ai.onnx.ml", classlabels_int64s=[0, 1]
        ),
    ]
    outputs = [
        helper.make_tensor_value_info("output_label", onnx.TensorProto.INT64, [None]),
        helper.make_value_info("output_probability", helper.make_sequence_type_proto(dictionary)),
    ]
    inputs = [helper.make_tensor_value_info(name, FLOAT, [None, 1]) for name in "xy"]
    model = hepmva.load(write_graph(tmp_path / "model.onnx", nodes, 2, inputs=inputs, outputs=outputs))
    model.save(tmp_path / "model.hepmva")
    for copy in (model, pickle.loads(pickle.dumps(model)), hepmva.load(tmp_path / "model.hepmva")):
        np.testing.assert_allclose(copy.predict(EVENTS), softmax(X @ WEIGHTS[:, :2], axis=1)[:, 1], atol=1e-6)
    with pytest.raises(hepmva.InputError, match="cannot represent an imported ONNX graph"):
        hepmva.export(model, "cpp", tmp_path / "model.hpp")


def test_missing_input_of_a_network_gives_nan_and_a_warning(tmp_path):
    model = hepmva.load(write_graph(tmp_path / "model.onnx", [make_activation("Relu")], 1), inputs=["x", "y"])
    with pytest.warns(UserWarning, match="1 of 2 events lack the variable 'x'"):
        assert np.isnan(model.predict({"x": [np.nan, 1.0], "y": [0.0, 0.0]})).tolist() == [True, False]


def test_external_data_and_custom_operators_are_refused(tmp_path):
    path = write_graph(tmp_path / "a.onnx", [make_activation("Relu")], 1, save_as_external_data=True, size_threshold=0)
    with pytest.raises(hepmva.InputError, match="'weights' is stored as external data"):
        hepmva.load(path)
    with pytest.raises(hepmva.InputError, match=r"cannot load it.*Swish2"):
        hepmva.load(write_graph(tmp_path / "b.onnx", [make_activation("Swish2", "custom")], 1))
