import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import hepmva
from hepmva.models.verification import attach_test_vectors
from hepmva.pipeline.exporting import export
from hepmva.utils.errors import InputError
from tests.exports import toys

needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")


@pytest.fixture
def model_path(cases, tmp_path):
    cases["bdt_folds"].model.save(tmp_path / "bdt.hepmva")
    return tmp_path / "bdt.hepmva"


@pytest.fixture
def empty_search_path(monkeypatch):
    monkeypatch.setenv("PATH", "")


def test_test_vectors_and_working_points_are_saved(cases, model_path):
    model, loaded = cases["bdt_folds"].model, hepmva.load(model_path)
    assert loaded.working_points == (("loose", 0.25), ("tight", 0.75))
    np.testing.assert_array_equal(loaded.test_vectors.x, model.test_vectors.x)
    assert loaded.test_vectors.seen_missing.tolist() == [False, True, False, True]
    for fold, scores in enumerate(loaded.test_vectors.scores):
        assert np.array_equal(scores, toys.predict_scores(loaded, loaded.test_vectors.x, np.full(len(scores), fold)))


@pytest.mark.parametrize("discrete", [False, True])
def test_test_vectors_are_synthetic_and_cover_missing_values_and_thresholds(cases, discrete):
    x = toys.generate_events(500, 0, discrete=discrete)[0]
    model = attach_test_vectors(cases["bdt"].model, x)
    vectors, trees = model.test_vectors.x, model.predictors[0]
    assert not (vectors[:, None] == x).all(axis=2).any()
    assert np.isnan(vectors).any(axis=0).all()
    threshold = trees.threshold[0]
    adjacent = np.nextafter(threshold, np.float32([-np.inf, threshold, np.inf]))
    assert np.isin(adjacent, vectors[:, trees.variable[0]]).all()


@pytest.mark.slow
@needs_compiler
def test_a_header_is_checked(model_path, tmp_path):
    exported = export(model_path, "cpp", tmp_path / "new" / "bdt.h")
    assert exported.checked
    assert exported.notes[0] == "Call hepmva_bdt::score(pt, eta, jets, mass, event)."
    assert "Working point tight: score >= 0.75" in exported.path.read_text()


def test_a_failed_check_leaves_the_old_file(cases, tmp_path):
    pytest.importorskip("onnxruntime")
    model, output = cases["bdt_folds"].model, tmp_path / "bdt.onnx"
    scores = model.test_vectors.scores.copy()
    scores[-1, -1] += 2e-5
    output.write_text("old")
    with pytest.raises(InputError, match=r"not written.*2\.0e-05"):
        export(replace(model, test_vectors=replace(model.test_vectors, scores=scores)), "onnx", output, force=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_missing_runtime_is_reported_in_notes(model_path, tmp_path, empty_search_path):
    exported = export(model_path, "cpp", tmp_path / "bdt.h")
    assert not exported.checked
    assert exported.notes[-1] == "It was not checked, as that needs a C++17 compiler on PATH."
    assert exported.path.exists()


def test_overwriting_requires_force_and_never_replaces_the_model(model_path, tmp_path, empty_search_path):
    content = model_path.read_bytes()
    (tmp_path / "link.h").symlink_to(model_path)
    for output in (model_path, tmp_path / "link.h"):
        with pytest.raises(InputError, match="never overwrites"):
            export(model_path, "cpp", output, force=True)
    for kind, output, existing in (("cpp", "m.h", "m.h"), ("tmva", "m.xml", "m_fold2.xml")):
        (tmp_path / existing).write_text("mine")
        with pytest.raises(InputError, match="force"):
            export(model_path, kind, tmp_path / output)
        assert (tmp_path / existing).read_text() == "mine"
    assert not (tmp_path / "m_fold0.xml").exists()
    assert "namespace" in export(model_path, "cpp", tmp_path / "m.h", force=True).path.read_text()
    assert model_path.read_bytes() == content


def test_invalid_arguments_raise_input_error(model_path, tmp_path):
    for arguments, message in (
        ((model_path, "onx", "m"), "Did you mean 'onnx'"),
        ((model_path, "cpp", tmp_path), "is a (folder|directory). Name a file"),
        ((tmp_path, "cpp", "m.h"), "Name one model file"),
        ((tmp_path / "bdt.hepmv", "cpp", "m.h"), "there is no model file"),
        ((model_path, "cpp", model_path / "m.h"), "not a writable (folder|directory)"),
    ):
        with pytest.raises(InputError, match=message):
            export(*arguments)


@pytest.mark.slow
def test_without_onnx_the_extra_is_named():
    code = "import sys; sys.modules['onnx'] = None; import hepmva.exports.registry as r; r.get_export_format('onnx')"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert 'InputError: this export needs the package onnx. Run `pip install ".[onnx]"` in' in error


def test_repeated_labels_of_an_older_model_become_unique(cases, tmp_path, empty_search_path):
    model = replace(cases["bdt"].model, working_points=(("best", 0.5), ("best", 0.75), ("best", 0.5)))
    notes = [note for note in export(model, "cpp", tmp_path / "m.h").notes if note.startswith("Working")]
    assert notes == ["Working point best: score >= 0.5", "Working point best #2: score >= 0.75"]
