"""Only training needs PyTorch."""

import subprocess
import sys
from pathlib import Path

import pytest

STORED = Path(__file__).parents[3] / "stored/format-1/deep"
SCRIPT = """
import importlib, pkgutil, sys
import numpy as np

sys.modules["torch"] = None
import hepmva
from hepmva.utils.errors import InputError
from hepmva.methods import CNN

for module in pkgutil.walk_packages(hepmva.methods.__path__, "hepmva.methods."):
    importlib.import_module(module.name)
config = {
    "samples": {"signal": {"files": "absent.root"}, "background": {"files": "absent.root"}},
    "objects": {"tracks": ["pt"]},
    "methods": {"bagging": {"method": "rnn"}},
}
for attempt in (lambda: hepmva.train(config), lambda: CNN().fit(np.ones((2, 3, 3)), [0, 1])):
    try:
        attempt()
    except InputError as error:
        print(error)
"""
SCORING = """
import sys
import hepmva
from hepmva.methods.parsing import parse_learner

parse_learner("cnn")
events = {"mass": [5000.0], "noise": [0.0], "pt": [[1.0, 4.0]], "d0": [[0.5, 1.5]]}
print(0 < hepmva.load(sys.argv[1]).predict(events)[0] < 1, "torch" in sys.modules)
"""


def run_python(directory, *arguments):
    process = subprocess.run([sys.executable, "-c", *arguments], cwd=directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.slow
def test_missing_torch_is_reported_before_files_are_read(tmp_path):
    messages = run_python(tmp_path, SCRIPT)
    for kind in ("rnn", "cnn"):
        assert f'{kind} needs PyTorch for training. Run `pip install ".[deep]"`' in messages


def test_scoring_does_not_import_torch(tmp_path):
    assert run_python(tmp_path, SCORING, STORED / "attention.hepmva").split() == ["True", "False"]
