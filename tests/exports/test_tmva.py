"""Weight files, and all else that needs ROOT."""

import json
import xml.etree.ElementTree as ET
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import uproot

import hepmva
from hepmva.exports.base import compute_response_cut
from hepmva.exports.cpp import exporter as cpp
from hepmva.exports.tmva import exporter as tmva
from hepmva.exports.tmva import forests, networks
from hepmva.models.verification import attach_test_vectors
from hepmva.pipeline.exporting import export
from hepmva.predictors.base import Chain
from hepmva.predictors.links import logit_to_score
from hepmva.predictors.network import DenseNetwork
from hepmva.predictors.transforms import Impute
from hepmva.utils.errors import InputError
from tests.exports import toys
from tests.support.root import build_search_path, run_root

READABLE_CASES = [
    *("bdt", "bdt_classes", "bdt_regression", "bdt_folds", "bagged_trees", "cuts", "special_text"),
    *("fisher", "fisher_complete", "fisher_classes", "linear_regression", "logistic"),
    *("mlp", "mlp_classes", "mlp_relu_regression"),
]
DL_CASES = ["mlp_tanh", "mlp_tanh_regression", "mlp_sigmoid_classes", "mlp_regression"]


def _substitute_missing_codes(case):
    """Return the inputs with codes for missing values, and the mask of rows that the file supports."""
    x = case.x.copy()
    if case.model.name != "fisher_complete":
        x[:, [1, 3]] = np.where(np.isfinite(x[:, [1, 3]]), x[:, [1, 3]], [-1e30, toys.SENTINEL])
    return x, np.isfinite(x).all(axis=1)


def _write_fold_files(case, directory, name):
    """Each fold's file, with its inputs and their rows."""
    contents, (x, usable) = tmva.build_export(case.model, Path("m.xml")).contents, _substitute_missing_codes(case)
    for fold, content in enumerate(contents):
        path, rows = directory / f"{name}{fold}.xml", usable & (case.ids % len(contents) == fold)
        path.write_bytes(content)
        yield path, x[rows], rows


def _convert_responses(case, responses):
    return logit_to_score(responses) if case.model.task == "binary" else responses


@pytest.fixture(scope="module")
def root_results(cases, root_python, tmp_path_factory):
    directory, jobs, rows = tmp_path_factory.mktemp("root"), [], {}
    for name in READABLE_CASES + DL_CASES:
        for path, x, rows[name, path.name] in _write_fold_files(cases[name], directory, name):  # noqa: B020
            np.save(path.with_suffix(".npy"), x)
            variables = [node.get("Expression") for node in ET.parse(path).iter("Variable")]
            task = cases[name].model.task
            jobs.append({"file": path.name, "inputs": f"{path.stem}.npy", "variables": variables, "task": task})
    (directory / "jobs.json").write_text(json.dumps(jobs))
    config = toys.write_run(directory, "binary", 600) | {"split": {"folds": 2, "event_id": "event"}}
    model = hepmva.train(config | {"methods": {"bdt": {"trees": 10}}}, directory / "run").model()
    hepmva.apply(model, directory / "signal.root", directory / "applied.root")
    (directory / "run.h").write_bytes(cpp.build_export(model, Path("run.h")).contents[0])
    process = run_root(root_python, Path(__file__).with_name("in_root.py"), cwd=directory)
    assert not process.stderr, process.stdout[-2000:]
    with np.load(directory / "answers.npz") as actual:
        return directory, dict(actual), rows


@pytest.mark.parametrize("name", READABLE_CASES + DL_CASES)
def test_reader_scores_match_model(cases, root_results, name):
    _, actual, rows = root_results
    files = [file for owner, file in rows if owner == name]
    assert len(files) == len(cases[name].model.predictors)
    for file in files:
        assert rows[name, file].sum() > 100
        cases[name].assert_matches(_convert_responses(cases[name], actual[file]), rows[name, file])


def test_translated_cuts_keep_the_events_that_lie_on_them(cases, root_results):
    _, actual, rows = root_results
    scores, responses = cases["cuts"].expected[rows["cuts", "cuts0.xml"]], actual["cuts0.xml"]
    for cut in np.unique(scores):
        assert (responses[scores >= cut] >= compute_response_cut(cut)).all()
        assert (responses[scores < cut - 1e-5] < compute_response_cut(cut)).all()


def test_a_dl_files_cuts_allow_for_its_rounding(cases, root_results):
    _, actual, rows = root_results
    case, responses = cases["mlp_tanh"], actual["mlp_tanh0.xml"][:, 0]
    scores = case.expected[rows["mlp_tanh", "mlp_tanh0.xml"], 0]
    model = replace(case.model, working_points=tuple(("each", score) for score in scores))
    cuts = [float(note.split()[-1]) for note in tmva.build_export(model, Path("m.xml")).notes if ">=" in note]
    np.testing.assert_array_less(cuts, responses)
    np.testing.assert_array_less(responses - cuts, 4e-5 * np.maximum(np.abs(responses), 1))


def test_root_reads_scores_takes_a_friend_and_defines_a_column(root_results):
    directory, actual, _ = root_results
    with uproot.open(directory / "run/scores.root") as file:
        expected = file["signal/bdt"].array(library="np")
    assert np.array_equal(actual["saved"], expected)
    assert np.array_equal(actual["bdt"], expected)
    np.testing.assert_allclose(actual["defined"], expected, atol=1e-12)


def test_export_checks_a_file_for_each_fold_with_root(cases, root_python, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", build_search_path(root_python))
    exported = export(cases["bdt_folds"].model, "tmva", tmp_path / "bdt.weights.xml")
    assert exported.checked
    assert "TMVA::Reader" in exported.notes[-1]
    assert [path.name for path in exported.paths] == [f"bdt_fold{fold}.weights.xml" for fold in range(3)]
    assert sorted(tmp_path.iterdir()) == list(exported.paths)


@pytest.mark.parametrize("name", READABLE_CASES)
def test_hepmva_reads_the_file_back(cases, name, tmp_path):
    case = cases[name]
    for path, x, rows in _write_fold_files(case, tmp_path, name):
        model = hepmva.load(path)
        assert name == "special_text" or model.variables == case.model.variables
        case.assert_matches(_convert_responses(case, model.score_features(x, np.zeros(len(x), int))), rows)


def test_large_cancelling_weights_keep_their_precision(cases, tmp_path):
    """The third variable is almost the sum of the first two, so off that plane the score saturates."""
    rng = np.random.default_rng(0)
    x = rng.uniform(100, 300, (500, 4))
    x[:, 2] = x[:, 0] + x[:, 1] + rng.normal(0, 1e-3, 500)
    x, weights = x.astype(np.float32), np.array([[1000.001], [999.999], [-1000.0], [0.001]])
    linear = Chain(
        (Impute(x.mean(axis=0, dtype=float), np.zeros(0, int)),), DenseNetwork((weights,), (np.zeros(1),), ("linear",))
    )
    model = attach_test_vectors(replace(cases["fisher"].model, predictors=(linear,)), x)
    assert (np.abs(model.test_vectors.scores - 0.5) < 0.4).sum() > 10
    (tmp_path / "m.xml").write_bytes(tmva.build_export(model, Path("m.xml")).contents[0])
    actual = hepmva.load(tmp_path / "m.xml").score_features(x, np.zeros(500, int))
    np.testing.assert_allclose(actual, linear.predict_raw(x)[:, 0], atol=1e-6)


def _build_two_unit_model(case, activation, output_weights):
    """A regression on the third variable, whose units' sums run from -40 to 40."""
    x = np.tile(np.linspace(-40, 40, 801, dtype=np.float32)[:, None], 4)
    first, last = np.outer([0, 0, 1.0, 0], np.ones(2)), np.array(output_weights)[:, None]
    network = Chain(
        (Impute(np.zeros(4), np.zeros(0, int)),),
        DenseNetwork((first, last), (np.array([0, 1e-4]), np.zeros(1)), (activation, "linear")),
    )
    return attach_test_vectors(replace(case.model, predictors=(network,)), x), x


def test_softplus_is_built_from_other_units_over_its_whole_range(cases):
    model, x = _build_two_unit_model(cases["mlp_regression"], "softplus", [1.0, 0.0])
    method = networks.convert_network(model.predictors[0], model.task, tmva.get_missing_codes(model))
    expected = np.logaddexp(0, x[:, 2:3].astype(float))
    np.testing.assert_allclose(method.predict_float32(x), expected, rtol=3e-7, atol=5e-7)


@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "softplus"])
def test_large_float32_error_is_rejected_without_root(cases, activation):
    model, _ = _build_two_unit_model(cases["mlp_regression"], activation, [1e4, -1e4])
    with pytest.raises(InputError, match=r"in float32.*to onnx or cpp.*activation: relu"):
        tmva.build_export(model, Path("m.xml"))


def test_notes_list_link_cuts_and_missing_codes(cases):
    notes = "\n".join(tmva.build_export(cases["bdt"].model, Path("m.xml")).notes)
    assert "1 / (1 + exp(-z))" in notes
    assert "Working point tight: response >= 1.0986" in notes
    assert "-1e+30 for eta; -999.0 for mass" in notes
    assert "no rule for a missing pt, jets" in notes


@pytest.mark.parametrize(("name", "is_dl"), [("mlp", False), ("mlp_tanh", True)])
def test_only_dl_notes_require_tmva_cpu(cases, name, is_dl):
    built = tmva.build_export(cases[name].model, Path("m.xml"))
    assert ET.fromstring(built.contents[0]).get("Method") == f"{'DL' if is_dl else 'MLP'}::{name}"
    assert any("tmva-cpu" in note for note in built.notes) == is_dl


def test_model_without_test_vectors_has_missing_codes_for_all_variables(cases, tmp_path):
    case = cases["bdt"]
    model = replace(case.model, test_vectors=None)
    (tmp_path / "m.xml").write_bytes(tmva.build_export(model, Path("m.xml")).contents[0])
    x = np.where(np.isfinite(case.x), case.x, np.float32([forests.DEFAULT_MISSING_CODE] * 3 + [toys.SENTINEL]))
    case.assert_matches(logit_to_score(hepmva.load(tmp_path / "m.xml").score_features(x, np.zeros(len(x), int))))


@pytest.mark.parametrize(
    ("name", "file", "message"),
    [
        ("knn", "m.xml", r"cannot represent knn\. Export it to onnx or cpp"),
        ("mlp_sigmoid", "m.xml", "polynomial transform"),
        ("stack", "m.xml", "combination"),
        ("tmva_ld", "m.xml", "TMVA weight file already"),
        ("bdt", "m.txt", r"end in \.xml"),
    ],
)
def test_unsupported_model_raises_input_error(cases, name, file, message, tmp_path):
    with pytest.raises(InputError, match=message):
        export(cases[name].model, "tmva", tmp_path / file)
    assert not list(tmp_path.iterdir())
