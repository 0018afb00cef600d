from pathlib import Path

import awkward as ak
import numpy as np
import pytest

from tests.support.root import run_root


def run_writer(root_python, script_name, output_directory):
    run_root(root_python, Path(__file__).with_name(script_name), output_directory)
    return output_directory


@pytest.fixture(scope="session")
def written_by_root(root_python, tmp_path_factory):
    return run_writer(root_python, "write_with_root.py", tmp_path_factory.mktemp("root"))


@pytest.fixture(scope="session")
def root_types(root_python, tmp_path_factory):
    return run_writer(root_python, "write_types_with_root.py", tmp_path_factory.mktemp("types"))


@pytest.fixture(scope="session")
def events():
    rng = np.random.default_rng(1)
    counts = rng.poisson(2, 5000)
    return {
        "x": rng.normal(size=5000).astype(np.float32),
        "id": 2**63 + np.arange(5000, dtype=np.uint64),
        "flag": rng.random(5000) < 0.5,
        "pt": ak.unflatten(rng.exponential(size=counts.sum()), counts),
    }
