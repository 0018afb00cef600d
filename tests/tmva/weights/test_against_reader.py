"""Imported models compared with TMVA::Reader."""

import warnings
import xml.etree.ElementTree as ET

import numpy as np
import pytest
import uproot

import hepmva
from hepmva import HepmvaWarning
from hepmva.tmva.weights import read_weight_file
from tests.tmva.weights.trainings import NAMES, TREES, get_weight_file_path

# ROOT trains about 100 methods for these tests.
pytestmark = pytest.mark.slow

# Category models for which TMVA::Reader passes the wrong variables to a method.
WRONG_COLUMN_CASES = {
    "binary_category_misread",
    "binary_category_identity",
    "binary_category_partly",
    "binary_category_ld_partly",
    "regression_category_bdt",
    "regression_category_partly",
}


def assert_matches_reader(model, response_path, directory):
    with np.load(response_path) as stored:
        x, responses = stored["x"], stored["responses"]
        columns = dict(zip(map(str, stored["labels"]), x.T, strict=True))
    scores = model.predict(columns)
    # The Reader misses a NaN that a Gauss transform has turned into a number.
    responses[np.isnan(x).any(axis=1)] = -999
    assert len(np.unique(responses)) > 4
    np.testing.assert_allclose(scores.reshape(responses.shape), responses, rtol=0, atol=1e-5, equal_nan=False)
    model.save(directory / "model.hepmva")
    reloaded = hepmva.load(directory / "model.hepmva")
    assert (reloaded.input_spec, reloaded.classes, reloaded.task) == (model.input_spec, model.classes, model.task)
    np.testing.assert_array_equal(reloaded.predict(columns), scores)


@pytest.mark.parametrize("name", NAMES)
def test_files_trained_by_root_match_reader(trained_directory, name, tmp_path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", HepmvaWarning)
        model = read_weight_file(trained_directory / get_weight_file_path(name))
    assert any("fault in ROOT" in str(warning.message) for warning in caught) == (name in WRONG_COLUMN_CASES)
    assert_matches_reader(model, trained_directory / f"{name}.npz", tmp_path)


@pytest.mark.filterwarnings("ignore:.*'SV_cosTheta' is taken to hold")
def test_files_of_experiments_match_reader(public_data, public_responses, tmp_path):
    paths = sorted((public_data / "tmva_weights").iterdir())
    assert paths
    for path in paths:
        assert_matches_reader(read_weight_file(path), public_responses / f"{path.name}.npz", tmp_path)


@pytest.mark.parametrize("name", ["expressions", "array"])
def test_scores_from_raw_branches_match_test_tree(trained_directory, name):
    model = read_weight_file(trained_directory / get_weight_file_path(f"{name}_method"))
    with (
        uproot.open(trained_directory / f"{name}.root") as file,
        uproot.open(trained_directory / "events.root") as events,
    ):
        tested = file["trained/TestTree"].arrays(["classID", "entry", "method"], library="np")
        for class_id, tree in enumerate(TREES[:2]):
            scores, is_class = model.predict(events[tree].arrays()), tested["classID"] == class_id
            assert is_class.any()
            np.testing.assert_allclose(
                scores[tested["entry"][is_class].astype(int)], tested["method"][is_class], rtol=0, atol=1e-5
            )


@pytest.mark.parametrize(
    ("name", "task", "branches"),
    [
        ("binary_ada", "binary", ["score"]),
        ("multiclass_bdt", "multiclass", ["score_ttH", "score_ttW", "score_tt_bb"]),
        ("regression_mlp", "regression", ["score"]),
        ("targets_mlp", "regression", ["score_y", "score_squared"]),
    ],
)
def test_outputs_are_named(trained_directory, name, task, branches):
    model = read_weight_file(trained_directory / get_weight_file_path(name))
    assert (model.task, model.branches) == (task, branches)


@pytest.mark.parametrize(
    "name",
    [
        "binary_bdt_chained",
        "binary_category",
        "binary_kde",
        "multiclass_bdt",
        "regression_median",
        "regression_gauss_target",
    ],
)
def test_scores_do_not_depend_on_the_batch(trained_directory, name):
    predictor = read_weight_file(trained_directory / get_weight_file_path(name)).predictors[0]
    x = np.random.default_rng(0).uniform(-1, 0.8, (20_000, predictor.input_count)).astype(np.float32)
    all_scores = predictor.predict_raw(x)
    for rows in (slice(0, 0), slice(5, 6), slice(8000, 8400)):
        np.testing.assert_array_equal(predictor.predict_raw(x[rows]), all_scores[rows])


@pytest.mark.parametrize("name", ["multiclass_bdt", "regression_mlp"])
def test_other_tasks_give_nan_for_a_missing_input(trained_directory, name):
    events = {"a": [0.0, np.nan, np.inf], "b": [1.0] * 3, "c": [1.0] * 3, "n": [1] * 3}
    scores = read_weight_file(trained_directory / get_weight_file_path(name)).predict(events)
    assert np.isfinite(scores[0]).all()
    assert np.isnan(scores[1:]).all()


@pytest.mark.parametrize(
    "name",
    [
        "binary_fisher_cuts",
        "binary_preselected",
        "binary_category",
        "binary_ld_subsets",
        "regression_mlp",
        "binary_spline5",
        "binary_smoothed_by_error",
    ],
)
@pytest.mark.filterwarnings("ignore::hepmva.HepmvaWarning")
def test_corrupt_file_is_rejected_or_can_be_scored(trained_directory, name, tmp_path):
    """Corrupting one attribute, tag or text gives a model that scores or an InputError."""
    rng, rejected_count = np.random.default_rng(0), 0
    for _ in range(60):
        tree = ET.parse(trained_directory / get_weight_file_path(name))
        by_tag = {}
        for node in tree.iter():
            by_tag.setdefault(node.tag, []).append(node)
        nodes = by_tag[rng.choice(list(by_tag))]
        node = nodes[rng.integers(len(nodes))]
        value = str(rng.choice(["", "0", "-1", "2", "1e39", "1e308", "nan", "x", "99999999999"]))
        match rng.integers(4):
            case 0:
                node.clear()
            case 1:
                node.text = " ".join([value] * len((node.text or "x").split()))
            case _:
                node.set(str(rng.choice([*node.attrib] or ["x"])), value)
        tree.write(tmp_path / "damaged.xml")
        try:
            predictor = read_weight_file(tmp_path / "damaged.xml").predictors[0]
        except hepmva.InputError:
            rejected_count += 1
        else:
            assert len(predictor.predict_raw(np.ones((2, predictor.input_count), np.float32))) == 2
    assert rejected_count > 5
