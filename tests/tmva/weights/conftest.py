import gzip
import json
from pathlib import Path

import pytest

from hepmva.tmva.weights import read_weight_file
from tests.support.root import run_root
from tests.tmva.weights.trainings import EDITS, FROM_BRANCHES, NAMES, TRAININGS, get_weight_file_path, write_events


def _run_reader(root_python, directory, queries, trainings=(), edits=None):
    (directory / "jobs.json").write_text(json.dumps({"trainings": trainings, "edits": edits or {}, "queries": queries}))
    run_root(root_python, Path(__file__).with_name("reader.py"), "jobs.json", cwd=directory)
    return directory


@pytest.fixture(scope="session")
def trained_directory(root_python, tmp_path_factory):
    """A directory with the weight files, and TMVA::Reader's responses in <name>.npz."""
    directory = tmp_path_factory.mktemp("trained")
    write_events(directory / "events.root")
    edits = {
        get_weight_file_path(name): (get_weight_file_path(source), changes) for name, (source, changes) in EDITS.items()
    }
    queries = {name: get_weight_file_path(name) for name in NAMES}
    return _run_reader(root_python, directory, queries, TRAININGS + FROM_BRANCHES, edits)


def _modernise_attributes(text):
    """A file converted from TMVA 3, which ROOT refuses for the names of its attributes."""
    renamed = {"Tree Type=": "Tree type=", " s=": " nS=", " b=": " nB=", 'AnalysisType="1"': 'AnalysisType="0"'}
    for old, new in renamed.items():
        text = text.replace(old, new)
    return text


@pytest.fixture(scope="session")
def public_responses(root_python, public_data, tmp_path_factory):
    """A directory with TMVA::Reader's responses for each public weight file, in <its name>.npz."""
    directory = tmp_path_factory.mktemp("public")
    queries = {}
    for path in (public_data / "tmva_weights").iterdir():
        text = (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()
        queries[path.name] = path.name.removesuffix(".gz")
        (directory / queries[path.name]).write_text(_modernise_attributes(text) if "Tree Type=" in text else text)
    return _run_reader(root_python, directory, queries)


@pytest.fixture
def read_model(tmp_path):
    """A function that returns the model for the text of a weight file."""

    def read_text(text, name="mine.weights.xml"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_weight_file(tmp_path / name)

    return read_text
