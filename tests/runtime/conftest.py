import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hepmva

PACKAGE = Path(hepmva.__file__).parent


@pytest.fixture(scope="session")
def run_python(run_program):
    def run_python(code, **variables):
        return run_program(sys.executable, "-c", code, PYTHONPATH=PACKAGE.parent, **variables).stdout.split()

    return run_python


@pytest.fixture
def copy_install(tmp_path):
    """Copy the package to a temporary directory, without its cached kernels."""

    def copy(name="site"):
        ignored = shutil.ignore_patterns("*.kernel", "*.nb[ci]")
        shutil.copytree(PACKAGE, tmp_path / name / "hepmva", ignore=ignored)
        subprocess.run(["chmod", "-R", "go-w", tmp_path / name], check=True)
        return tmp_path / name

    yield copy
    subprocess.run(["chmod", "-R", "u+w", tmp_path], check=True)
