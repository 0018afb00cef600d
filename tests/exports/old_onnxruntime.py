"""Scoring with the onnxruntime of the interpreter in HEPMVA_TEST_OLD_ONNXRUNTIME."""

import os
import subprocess

import numpy as np
import pytest

INTERPRETER = os.environ.get("HEPMVA_TEST_OLD_ONNXRUNTIME")
requires_old_runtime = pytest.mark.skipif(
    not INTERPRETER, reason="set HEPMVA_TEST_OLD_ONNXRUNTIME to a Python that has an old onnxruntime"
)
_PROGRAM = """
import numpy as np, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession("m.onnx", options, ["CPUExecutionProvider"])
inputs = np.load("inputs.npz")
np.save("scores.npy", session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})[0])
"""


def run_old_runtime(directory, inputs):
    """The scores of `directory`/m.onnx. Unused inputs are ignored."""
    np.savez(directory / "inputs.npz", **inputs)
    subprocess.run([INTERPRETER, "-I", "-c", _PROGRAM], cwd=directory, check=True)
    return np.load(directory / "scores.npy")
