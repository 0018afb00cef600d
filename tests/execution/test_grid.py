import os
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import uproot
from click.testing import CliRunner

import hepmva
from hepmva.cli import main

SPECIAL_CHARACTERS = 'it\'s a "b" `touch hit` & c'
# A site's own software, which hepmva must not use.
SITE_VARIABLES = {"PYTHONHOME": "/nonexistent", "PYTHONPATH": ".", "LD_LIBRARY_PATH": "."}


def write_script(directory, system, environment, *arguments, status=0):
    options = ["--for", system, "--environment", str(environment), "-o", str(directory / "job.sh")]
    result = CliRunner().invoke(main, ["grid", *options, *arguments])
    assert result.exit_code == status, result.output
    return result.output


def write_executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/bash\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def job(tmp_path, write_analysis):
    job = write_analysis(tmp_path / SPECIAL_CHARACTERS)
    (job / "click.py").write_text("raise SystemExit('imported from the site')")
    return job


@pytest.fixture
def cvmfs_environment(tmp_path):
    """A wrapper for this Python that represents an environment on CVMFS."""
    write_executable(tmp_path / "cvmfs/bin/python", f'exec {shlex.quote(sys.executable)} "$@"')
    return tmp_path / "cvmfs"


@pytest.fixture(scope="module")
def trained(tmp_path_factory, write_analysis):
    directory = write_analysis(tmp_path_factory.mktemp("home"))
    hepmva.train(directory / "config.yaml", directory / "results")
    inputs = [directory / "signal.root", directory / "background.root"]
    hepmva.apply(directory / "results/models/fisher.hepmva", inputs, directory / "scores.root", cut="x > 0")
    return directory


def assert_same_trees(path, expected):
    with uproot.open(path) as actual_file, uproot.open(expected) as expected_file:
        assert actual_file.keys() == expected_file.keys()
        for tree in expected_file:
            # A job's BLAS may choose other instructions.
            for name, values in expected_file[tree].arrays(library="np").items():
                np.testing.assert_allclose(actual_file[tree][name].array(library="np"), values, rtol=1e-12)


def assert_gathers(archives, directory, trained):
    for archive in archives:
        subprocess.run(["tar", "-xzf", archive, "-C", directory], check=True)
    fits = {path: path.stat().st_mtime_ns for path in directory.rglob("*.fit")}
    assert len(fits) == 4
    hepmva.train(trained / "config.yaml", directory)
    assert {path: path.stat().st_mtime_ns for path in directory.rglob("*.fit")} == fits
    assert_same_trees(directory / "scores.root", trained / "results/scores.root")


@pytest.mark.parametrize(
    ("system", "arguments"),
    [
        ("panda", [f"-{SPECIAL_CHARACTERS}.root,background.root"]),
        ("dirac", [f"-{SPECIAL_CHARACTERS}.root", "LFN:/vo/user/background.root"]),
        ("crab", ["7"]),
    ],
)
@pytest.mark.slow
def test_apply_reads_inputs_in_format_of_each_system(run_program, job, cvmfs_environment, trained, system, arguments):
    (job / "signal.root").rename(job / f"-{SPECIAL_CHARACTERS}.root")
    shutil.copy(trained / "results/models/fisher.hepmva", job / SPECIAL_CHARACTERS)
    names = [f"file:-{SPECIAL_CHARACTERS}.root", "/store/mc/background.root"]
    (job / "PSet.py").write_text(f"class process:\n class source:\n  fileNames = {names}")
    write_executable(job / "cmssw/edmFileUtil", '[[ $1 == -d && $LD_LIBRARY_PATH ]] && echo "$PWD/${2##*/}"')
    write_executable(job / "cmssw/python3", f'PYTHONHOME= exec {shlex.quote(sys.executable)} -B "$@"')
    write_script(job, system, cvmfs_environment, "apply", SPECIAL_CHARACTERS, "--cut", "x > 0")
    before = {path.name for path in job.iterdir()}

    run_program("./job.sh", *arguments, cwd=job, PATH=f"{job}/cmssw:{os.environ['PATH']}", **SITE_VARIABLES)
    assert_same_trees(job / "hepmva_scores.root", trained / "scores.root")
    assert {path.name for path in job.iterdir()} - before - {"FrameworkJobReport.xml"} == {"hepmva_scores.root"}
    assert (job / "FrameworkJobReport.xml").exists() == (system == "crab")


@pytest.mark.parametrize(("system", "numbers"), [("panda", ["1", "2"]), ("crab", ["1", "2"]), ("dirac", ["00", "01"])])
@pytest.mark.slow
def test_shard_archives_are_gathered(run_program, job, cvmfs_environment, trained, tmp_path, system, numbers):
    write_script(job, system, cvmfs_environment, "--shards", "2", "train", "config.yaml")
    for number in numbers:
        run_program("./job.sh", number, cwd=job, **SITE_VARIABLES)
        (job / "hepmva_tasks.tar.gz").rename(tmp_path / f"{number}.tar.gz")
    (tmp_path / "results").mkdir()
    assert_gathers(tmp_path.glob("*.tar.gz"), tmp_path / "results", trained)


@pytest.mark.slow
def test_failure_preserves_exit_status_and_writes_crab_report(run_program, job, cvmfs_environment):
    write_script(job, "crab", cvmfs_environment, "--shards", "2", "train", "absent.yaml")
    assert "absent.yaml" in run_program("./job.sh", "1", cwd=job, status=2).stderr
    assert ElementTree.parse(job / "FrameworkJobReport.xml").getroot().tag == "FrameworkJobReport"


@pytest.mark.parametrize("arguments", [[], ["2"], ["-1"], ["%RNDM:0"], ["a[$(touch hit)]"]])
def test_invalid_job_number_is_rejected(run_program, job, cvmfs_environment, arguments):
    write_script(job, "dirac", cvmfs_environment, "--shards", "2", "train", "config.yaml")
    assert "from 0 to 1" in run_program("./job.sh", *arguments, cwd=job, status=2).stderr
    assert not (job / "hit").exists()


def test_missing_inputs_or_environment_are_reported(run_program, job):
    write_script(job, "panda", "env.tar.gz", "apply", "model.hepmva")
    assert "no input files" in run_program("./job.sh", "", cwd=job, status=2).stderr
    assert "no Python in 'env.tar.gz'" in run_program("./job.sh", "a.root", cwd=job, status=2).stderr
    (job / "env.tar.gz").write_text("cut short" * 100)
    assert "tar" in run_program("./job.sh", "a.root", cwd=job, status=2).stderr


def test_job_preserves_proxy_and_forwards_sigterm(job, tmp_path):
    # This stub prints its environment, and delays its exit after SIGTERM.
    stop = "sleep 0.2; touch stopped; exit 1"
    report = 'echo "$X509_USER_PROXY ${LD_LIBRARY_PATH-none} ${NUMBA_CACHE_DIR-none}"'
    write_executable(
        tmp_path / "env/bin/python", f"trap '{stop}' TERM; {report}; for _ in {{1..300}}; do sleep 0.1; done"
    )
    with tarfile.open(job / "env: 'a'.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "env", ".")
    write_script(job, "panda", "env: 'a'.tar.gz", "--shards", "1", "train", "config.yaml")
    variables = {
        "PATH": os.environ["PATH"],
        "X509_USER_PROXY": "my proxy",
        "NUMBA_CACHE_DIR": "/shared",
        **SITE_VARIABLES,
    }
    with subprocess.Popen(["./job.sh", "1"], cwd=job, env=variables, stdout=subprocess.PIPE, text=True) as running:
        assert running.stdout.readline() == "my proxy none none\n"
        running.terminate()
        assert running.wait(20) == 128 + signal.SIGTERM
        assert (job / "stopped").exists()
    assert (job / "hepmva_tasks.tar.gz").exists()
    assert not list(job.glob("hepmva.*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "c.yaml"], "--shards 4"),
        (["--shards", "2", "apply", "m"], "--shards is for train"),
        (["--shards", "2", "train"], "CONFIG"),
        (["--shards", "2", "train", "c.yaml", "--sett", "a=b"], "--sett"),
        (["--shards", "2", "train", "c.yaml", "--output=out"], "-o is not allowed"),
        (["--shards", "2", "train", "c.yaml", "--shard", "0/2"], "--shard is not allowed"),
        (["apply", "m", "--cluster", "2"], "--cluster is not allowed"),
        (["apply", "m", "a.root"], "no input files"),
        (["apply"], "INPUT"),
    ],
)
def test_invalid_command_is_rejected(tmp_path, arguments, message):
    assert message in write_script(tmp_path, "panda", "env.tar.gz", *arguments, status=2)
    assert not list(tmp_path.iterdir())


def test_local_config_is_validated(tmp_path):
    config = tmp_path / "c.yaml"
    config.write_text("samples: {signal: s.root, background: b.root}\nvariables: [x]\nmethods: [bdt]")
    train = ("panda", "env.tar.gz", "--shards", "2", "train", str(config))
    assert "trees" in write_script(tmp_path, *train, "--set", "methods.bdt.tres=3", status=2)
    with pytest.warns(UserWarning, match="only 1 fits"):
        write_script(tmp_path, *train)


def test_existing_script_requires_force(tmp_path):
    (tmp_path / "job.sh").write_text("mine")
    assert "force" in write_script(tmp_path, "panda", "env.tar.gz", "apply", "m", status=2)
    assert (tmp_path / "job.sh").read_text() == "mine"


@pytest.mark.slow
@pytest.mark.skipif(
    not (os.environ.get("HEPMVA_TEST_PACKAGING") and shutil.which("micromamba")),
    reason="set HEPMVA_TEST_PACKAGING=1 and install micromamba; it downloads",
)
def test_packed_environment_is_relocatable_and_works_offline(run_program, make_unshare_prefix, job, trained, tmp_path):
    offline = make_unshare_prefix("--net", "--user", "--map-user=54321", "--map-group=54321")
    built = tmp_path / "built"
    pip = [built / "bin/python", "-m", "pip", "install", "--quiet", "--no-compile"]
    version = f"python={sys.version_info.major}.{sys.version_info.minor}"
    subprocess.run(["micromamba", "create", "-qy", "-p", built, "-c", "conda-forge", version, "pip"], check=True)
    subprocess.run([*pip, "conda-pack", Path(hepmva.__file__).parents[1]], check=True)
    subprocess.run([built / "bin/conda-pack", "-q", "-p", built, "-o", job / "env.tar"], check=True)
    grid_command = "grid --for panda --environment env.tar --shards 1 train config.yaml"
    run_program(built / "bin/hepmva", *grid_command.split(), cwd=job, XDG_CACHE_HOME=tmp_path)
    shutil.rmtree(built)

    run_program(*offline, "./hepmva_job.sh", "1", cwd=job, **SITE_VARIABLES)
    (tmp_path / "results").mkdir()
    assert_gathers([job / "hepmva_tasks.tar.gz"], tmp_path / "results", trained)

    shutil.copy(tmp_path / "results/models/fisher.hepmva", job)
    write_script(job, "panda", "env.tar", "apply", "fisher.hepmva", "--cut", "x > 0")
    run_program(*offline, "./job.sh", "signal.root,background.root", cwd=job, **SITE_VARIABLES)
    assert_same_trees(job / "hepmva_scores.root", trained / "scores.root")
    (job / "env.tar").unlink()
