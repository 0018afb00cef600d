"""`uniform_in` from the config to the report and to `apply`."""

import numpy as np
import pytest

from hepmva.utils.nonuniformity import measure_nonuniformity
from tests.support.sculpting_toys import generate_dijets

VARIABLES = ["pt", "width", "tau21", "tracks", "d2"]
FLAT = {"type": "qda", "uniform_in": {"mass": "background"}}
PENALTY = {"uniformity": "penalty", "uniformity_strength": 10}
CATEGORIES = {"narrow": "width < 0.22", "wide": "width >= 0.22"}
SWEIGHTED = {"weight": "sweight_background", "splot": {"variable": "mass", "range": [40, 200]}}


@pytest.fixture
def dijets(workspace):
    x, y, mass = generate_dijets(8000)
    columns = dict(zip(VARIABLES, x.T, strict=True)) | {"mass": mass, "event": np.arange(len(y)) // 2}
    for name, target in ("s.root", 1), ("b.root", 0):
        workspace.write_ntuple(name, {key: column[y == target] for key, column in columns.items()})
    return workspace


def test_results_hold_the_nonuniformity_its_cost_and_the_remedy(dijets):
    split = {"folds": 2, "event_id": "event"}
    results = dijets.train(variables=VARIABLES, spectators=["mass"], methods={"qda": None, "flat": FLAT}, split=split)
    flat, baseline, scores = results["methods"]["flat"], results["methods"]["qda"], dijets.read_scores("background")
    background = flat["uniformity"]["dependences"][0]
    expected = measure_nonuniformity(scores["flat"], scores["mass"], np.ones(4000))
    assert (background["nonuniformity"], background["floor"]) == pytest.approx((expected.value, expected.floor), 0.02)
    assert background["nonuniformity"] < 0.2 * baseline["uniformity"]["dependences"][0]["nonuniformity"]
    assert flat["uniformity"]["auc_change"]["value"] == pytest.approx(flat["auc"] - baseline["auc"])
    assert np.mean(scores["flat"] > 0.9) == pytest.approx(0.1, abs=0.02)
    (warning,) = (finding for finding in results["findings"] if finding["topic"] in ("sculpting", "nonuniformity"))
    assert warning["subjects"] == ["mass", "qda"]
    assert "uniform_in: {mass: background}" in warning["message"]
    assert "Uniformity and its cost" in (dijets.directory / "out" / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "uniform_options"),
    [
        ({"type": "qda", "categories": CATEGORIES}, {}),
        pytest.param({"type": "bdt", "trees": 10}, PENALTY, marks=pytest.mark.slow),
        pytest.param(
            {"type": "bdt", "trees": 10, "categories": CATEGORIES},
            PENALTY | {"categories": CATEGORIES | {"wide": {"cut": CATEGORIES["wide"], "uniformity_strength": 1}}},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_cost_is_the_same_without_the_baseline_in_the_config(dijets, options, uniform_options):
    keys = {"variables": VARIABLES, "spectators": ["mass"], "split": {"folds": 2, "event_id": "event"}}
    methods = {"flat": FLAT | options | uniform_options}
    alone = dijets.train(methods=methods, **keys)["methods"]
    both = dijets.train(methods=methods | {"plain": options}, **keys)["methods"]
    assert list(alone) == ["flat"]
    assert both["flat"]["uniformity"]["reference"] == "plain"
    assert alone["flat"]["uniformity"]["auc_change"] == pytest.approx(both["flat"]["uniformity"]["auc_change"])
    assert alone["flat"]["uniformity"]["auc_change"]["value"] == pytest.approx(
        both["flat"]["auc"] - both["plain"]["auc"]
    )


@pytest.mark.slow
def test_apply_reads_a_branch_that_is_not_a_declared_spectator(dijets):
    results = dijets.train(variables=VARIABLES, methods={"flat": FLAT})
    assert results["methods"]["flat"]["uniformity"]["dependences"][0]["spectators"] == ["mass"]
    dijets.run_command("apply", "out", "b.root", "-o", "scored.root")
    np.testing.assert_allclose(dijets.read_tree("scored.root")["flat"], dijets.read_scores("background")["flat"], 1e-6)


@pytest.mark.slow
def test_categories_whose_mixture_depends_on_the_spectator_stay_uniform(dijets):
    method = FLAT | {"categories": CATEGORIES}
    dijets.train(variables=VARIABLES, spectators=["mass"], methods={"flat": method})
    scores = dijets.read_scores("background")
    result = measure_nonuniformity(scores["flat"], scores["mass"], np.ones(4000))
    assert result.value < 2 * result.floor


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"methods": {"flat": FLAT | {"uniform_in": {"x": "signal", "y": "background"}}}}, "the same class"),
        ({"methods": {"flat": FLAT | {"uniform_in": dict.fromkeys("xyw", "signal")}}}, "the maximum is 2"),
        ({"methods": {"flat": FLAT | {"uniformity": "penalty"}}}, "Use uniformity: quantile"),
        ({"methods": {"flat": FLAT}}, "mass"),
        ({"methods": {"flat": FLAT}, "background": SWEIGHTED}, "sWeights do not separate"),
    ],
)
def test_invalid_options_are_config_errors(workspace, keys, message):
    assert message in workspace.run_invalid_command("train", workspace.write_config(**keys), "-o", "out")


@pytest.mark.parametrize(
    ("methods", "remedy"),
    [({}, "sculpting, train a new method with uniform_in"), ({"qda": None}, "or train a new method to replace 'old'")],
)
def test_sculpting_remedy_for_a_pretrained_method_is_a_new_method(dijets, methods, remedy):
    results = dijets.train(variables=VARIABLES, spectators=["mass"], methods={"old": {"score": "width"}, **methods})
    (warning,) = (finding for finding in results["findings"] if finding["topic"] == "sculpting")
    assert remedy in warning["message"]
