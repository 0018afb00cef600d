import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("HEPMVA_TEST_PACKAGING"), reason="set HEPMVA_TEST_PACKAGING=1; it downloads")
def test_a_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    def run_command(*command):
        subprocess.run(command, cwd=tmp_path, check=True)

    run_command(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", REPOSITORY)
    (wheel,) = tmp_path.glob("hepmva-*.whl")
    assert "hepmva/py.typed" in zipfile.ZipFile(wheel).namelist()
    run_command(sys.executable, "-m", "venv", "environment")
    run_command("environment/bin/python", "-m", "pip", "install", "--quiet", wheel)
    run_command("environment/bin/hepmva", "demo")
    assert (tmp_path / "hepmva-demo/results/report.html").is_file()
