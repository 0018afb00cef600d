import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import uproot

from tests.support.slurm import start_slurm
from tests.support.workspace import Workspace

# Fixtures that start ROOT, Slurm, a browser or a C++ compiler. A test that uses one is marked slow.
_SLOW_FIXTURES = {"root_python", "slurm", "browser", "build_directory"}

_ANALYSIS_CONFIG = """
samples:
  signal: {files: signal.root}
  background: {files: background.root}
variables: [x, y]
split: {folds: 2, event_id: event}
methods: [fisher, likelihood]
report: {figures: false}
"""


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: deselected by scripts/test by default; CI runs it")


def pytest_itemcollected(item):
    if _SLOW_FIXTURES.intersection(getattr(item, "fixturenames", ())):
        item.add_marker(pytest.mark.slow)


def _get_directory_or_skip(variable, description):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to {description}")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def public_data():
    return _get_directory_or_skip("HEPMVA_TEST_DATA", "the directory of public test files")


@pytest.fixture(scope="session")
def root_python():
    """A Python that can import ROOT, for `tests.support.root.run_root`."""
    return _get_directory_or_skip("HEPMVA_TEST_ROOT", "a conda environment with ROOT") / "bin" / "python"


@pytest.fixture(scope="session")
def slurm(tmp_path_factory):
    """A running `Slurm`, which SLURM_CONF points to."""
    with start_slurm(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """A `Workspace` in the current directory, with the ntuples s.root and b.root."""
    monkeypatch.chdir(tmp_path)
    workspace = Workspace(tmp_path)
    workspace.write_samples()
    return workspace


@pytest.fixture(scope="session")
def run_program():
    """Run a program whose environment has only PATH and the keyword arguments."""

    def run_program(*command, cwd=None, status=0, **variables):
        variables = {"PATH": os.environ["PATH"], **{name: str(value) for name, value in variables.items()}}
        process = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, timeout=300)
        assert process.returncode == status, process.stderr
        return process

    return run_program


@pytest.fixture(scope="session")
def make_unshare_prefix():
    """Return the command prefix that creates namespaces, or skip the test if that is not permitted."""

    def make_unshare_prefix(*options):
        if not shutil.which("unshare") or subprocess.run(["unshare", *options, "true"]).returncode:
            pytest.skip(f"`unshare {' '.join(options)}` is not allowed here")
        return "unshare", *options

    return make_unshare_prefix


@pytest.fixture(scope="session")
def write_analysis():
    """Write two small ntuples and a config to a directory."""

    def write(directory):
        directory.mkdir(exist_ok=True)
        rng = np.random.default_rng(1)
        for name, shift in (("signal", 1), ("background", 0)):
            columns = {"event": np.arange(500), "x": rng.normal(shift, 1, 500), "y": rng.normal(0, 1, 500)}
            with uproot.recreate(directory / f"{name}.root") as file:
                file.mktree("Events", {key: value.dtype for key, value in columns.items()}).extend(columns)
        (directory / "config.yaml").write_text(_ANALYSIS_CONFIG)
        return directory

    return write
