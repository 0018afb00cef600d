"""What `apply` reads from tables of evaluated variables, and what it reports about its inputs."""

from dataclasses import replace

import awkward as ak
import numpy as np
import pandas as pd
import pytest

import hepmva
from hepmva import HepmvaWarning
from hepmva.io import open_memory_source
from hepmva.models.input_spec import InputSpec, ModelInputReader
from tests.tmva.weights.documents import make_category_xml, make_fisher_xml

pytestmark = pytest.mark.filterwarnings("ignore::hepmva.HepmvaWarning")

SHADOWING_CONFIGS = {
    "own name": {"variables": ["x := log(abs(x))", "y"]},
    "mangled name": {"variables": ["-x", "y"]},
    "swapped names": {"variables": ["x := y", "y := 2*x"]},
    "read by another": {"variables": ["x := log(abs(x))", "x*y", "y"]},
    "definition": {"variables": ["x", "y"], "define": {"x": "3*x + 1"}},
    "cut": {"variables": ["x := x - 5", "y"], "cut": "x > -1 && w > 0.6"},
    "folds": {"variables": ["-x", "y"], "split": {"folds": 3, "event_id": "event"}},
    "folds by entry": {"variables": ["-x", "y"], "cut": "y > 0", "split": {"folds": 3, "event_id": "Entry$"}},
    "per object": {"variables": ["Jet_pt := log(Jet_pt)", "x"], "per_object": "Jet"},
}


@pytest.mark.slow
@pytest.mark.parametrize("keys", SHADOWING_CONFIGS.values(), ids=SHADOWING_CONFIGS)
def test_scores_root_gives_its_own_scores(workspace, keys):
    workspace.train(**keys)
    saved = workspace.read_scores()
    workspace.write_ntuple("untitled.root", saved)
    for index, path in enumerate(["out/scores.root:signal", "untitled.root"]):
        workspace.run_command("apply", "out", path, "-o", f"a{index}.root")
        applied = workspace.read_tree(f"a{index}.root", "Events" if index else "signal")
        np.testing.assert_array_equal(applied["fisher"], saved["fisher"])
        assert ak.all(applied["passes_cut"])
    scores = hepmva.load("out/models/fisher.hepmva").predict(pd.DataFrame(saved))
    np.testing.assert_array_equal(scores, saved["fisher"])


def test_scores_root_as_a_friend_leaves_raw_branches_raw(workspace):
    workspace.train(variables=["x := log(abs(x))", "y"])
    workspace.run_command("apply", "out", "s.root", "--friend", "out/scores.root:signal", "-o", "a.root")
    np.testing.assert_array_equal(workspace.read_tree("a.root")["fisher"], workspace.read_scores()["fisher"])


def test_variation_of_an_unsaved_branch_is_refused(workspace):
    workspace.train(variables=["x := log(abs(x))", "y", "y*w"])
    for variation in ("x=2*x", "y=2*y"):
        message = workspace.run_invalid_command(
            "apply", "out", "out/scores.root:signal", "-o", "a.root", "--var", variation
        )
        assert "holds it evaluated" in message


@pytest.mark.slow
def test_cut_option_reads_the_saved_column(workspace):
    workspace.train(variables=["-x", "y"])
    workspace.run_command("apply", "out", "out/scores.root:signal", "-o", "a.root", "--cut", "x > 0")
    assert workspace.read_tree("a.root", "signal")["passes_cut"].tolist() == (workspace.signal["x"] < 0).tolist()


@pytest.mark.slow
def test_test_tree_is_not_evaluated_again(workspace):
    x, y = workspace.signal["x"], workspace.signal["y"]
    columns = {"classID": np.zeros(600, np.int32), "className": ak.Array(["Signal"] * 600), "_M_y": -y}
    workspace.write_ntuple("tmva.root", columns | {"x": np.abs(x) ** 0.5 + 1})
    (workspace.directory / "m.xml").write_text(make_fisher_xml("x := sqrt(abs(x)) + 1"))
    workspace.run_command("apply", "m.xml", "tmva.root", "-o", "a.root")
    np.testing.assert_allclose(workspace.read_tree("a.root")["score"], np.abs(x) ** 0.5 + 1, rtol=1e-6)
    workspace.train(variables=["x := sqrt(abs(x)) + 1", "-y"])
    workspace.run_command("apply", "out", "tmva.root", "-o", "b2.root")
    np.testing.assert_allclose(workspace.read_tree("b2.root")["fisher"], workspace.read_scores()["fisher"], atol=1e-6)


def test_weight_file_on_scores_root(workspace):
    (workspace.directory / "m.xml").write_text(make_fisher_xml("-x", "y := 2*y"))
    workspace.train(variables=["-x", "y := 2*y"])
    workspace.write_ntuple("untitled.root", workspace.read_scores())
    workspace.run_command("apply", "m.xml", "untitled.root", "-o", "a.root")
    expected = -workspace.signal["x"] + 2000.0 * workspace.signal["y"]
    np.testing.assert_allclose(workspace.read_tree("a.root")["score"], expected, atol=1e-3)


def test_placeholder_scores_are_counted(workspace):
    (workspace.directory / "m.xml").write_text(make_category_xml(["a", "b"], [("eta<0", "a"), ("eta>1||eta<-5", "b")]))
    eta = np.array([-1, 2, 0.5, 0.6, 0.7, -6, -7, 2])
    events = {"a": np.ones(8), "b": np.array([*[1.0] * 7, np.nan]), "eta": eta}
    expected = [
        "3 of 8 events are in no TMVA category and get the score 0.",
        "2 of 8 events are in several TMVA categories and get the score -999.",
        "1 of 8 events lack the variable 'b' and get the score -999.",
    ]
    with pytest.warns(HepmvaWarning) as caught:
        assert hepmva.load("m.xml").predict(events).tolist() == [1, 1, 0, 0, 0, -999, -999, -999]
    assert {str(warning.message) for warning in caught} == {f"score: {text}" for text in expected}
    workspace.write_ntuple("e.root", events)
    with pytest.warns(HepmvaWarning) as caught:
        workspace.run_command("apply", "m.xml", "e.root", "-o", "a.root")
    assert {str(warning.message).partition("e.root, score: ")[2] for warning in caught} == set(expected)


def test_only_variables_never_missing_in_training_are_counted(workspace):
    workspace.train(variables=["x", "Jet_pt[0]"], methods=["fisher", "logistic"], cut="y < 100")
    x, y = workspace.signal["x"].copy(), workspace.signal["y"].copy()
    x[:9], y[:2] = np.nan, 200
    workspace.write_ntuple("e.root", workspace.generate_events(0.5, seed=3) | {"x": x, "y": y})
    with pytest.warns(HepmvaWarning) as caught:
        hepmva.apply("out", "e.root", "a.root")
    [message] = [str(warning.message) for warning in caught if "lack" in str(warning.message)]
    assert "fisher, logistic: 7 of 598 events that pass the cut lack the variable 'x'" in message


def test_cut_option_keeps_a_stored_nan(workspace):
    workspace.write_ntuple("e.root", {"x": np.zeros(3), "isSignal": np.array([0, 1, np.nan])})
    (workspace.directory / "m.xml").write_text(make_fisher_xml("x"))
    workspace.run_command("apply", "m.xml", "e.root", "-o", "a.root", "--cut", "isSignal != 1")
    assert workspace.read_tree("a.root")["passes_cut"].tolist() == [True, False, True]


def test_config_definitions_reach_a_weight_file(workspace):
    workspace.write_ntuple("s.root", workspace.signal | {"ht": ak.sum(workspace.signal["Jet_pt"], axis=1)})
    (workspace.directory / "m.xml").write_text(make_fisher_xml("ht := Sum$(Jet_pt)"))
    workspace.train(define={"Jet_pt": "1.5*Jet_pt[Jet_pt > 20]"}, methods={"old": {"model": "m.xml"}})
    pt = workspace.signal["Jet_pt"]
    np.testing.assert_allclose(workspace.read_scores()["old"], 1.5 * ak.sum(pt[pt > 20], axis=1), rtol=1e-6)
    workspace.run_command("apply", "out", "s.root", "-o", "a.root")
    np.testing.assert_array_equal(workspace.read_tree("a.root")["old"], workspace.read_scores()["old"])


def test_config_definitions_reach_a_hepmva_model_once(workspace):
    workspace.train("first", define={"x": "2*x", "sum": "x + y"}, variables=["sum", "y"])
    model = hepmva.load("first/models/fisher.hepmva")
    events = workspace.generate_events(0.5, seed=7, first_id=5000)
    workspace.write_ntuple("s.root", events)
    workspace.write_ntuple("b.root", workspace.generate_events(0.0, seed=7, first_id=7000))
    workspace.train(define={"x": "2*x", "y": "y + 1"}, methods={"old": {"model": "first/models/fisher.hepmva"}})
    expected = model.predict(events | {"y": events["y"].astype(np.float64) + 1})
    np.testing.assert_array_equal(workspace.read_scores()["old"], expected)


def test_train_counts_events_in_no_category(workspace):
    (workspace.directory / "m.xml").write_text(make_category_xml(["x"], [("y < 0", "x")]))
    row_count = np.count_nonzero(np.concatenate([workspace.signal["y"], workspace.background["y"]]) >= 0)
    with pytest.warns(HepmvaWarning, match=f"old: {row_count} of 1,200 events are in no TMVA category"):
        workspace.train(methods={"old": {"model": "m.xml"}})


def test_scores_root_of_another_run_is_matched_by_expression(workspace):
    workspace.train("raw", variables=["x", "y"])
    workspace.train("derived", variables=["x := log(abs(x))", "y"])
    workspace.run_command("apply", "derived", "raw/scores.root:signal", "-o", "a.root")
    expected = workspace.read_scores(output="derived")["fisher"]
    np.testing.assert_array_equal(workspace.read_tree("a.root", "signal")["fisher"], expected)
    assert "raw branch 'x'" in workspace.run_invalid_command(
        "apply", "raw", "derived/scores.root:signal", "-o", "b2.root"
    )


@pytest.mark.filterwarnings("error:.*cannot be computed")
def test_columns_matched_by_expression_give_no_warning(workspace):
    workspace.train(variables=["product := x*y", "shifted := y + 1"])
    hepmva.apply("out", "out/scores.root:signal", "a.root")
    np.testing.assert_array_equal(workspace.read_tree("a.root", "signal")["fisher"], workspace.read_scores()["fisher"])


def test_cut_on_an_overwritten_branch_is_refused_with_the_cause(workspace):
    workspace.train("uncut", variables=["x := -x", "y"])
    workspace.train(variables=["x := -x", "y"], cut="x > -1")
    message = workspace.run_invalid_command("apply", "out", "uncut/scores.root:signal", "-o", "a.root")
    assert "the model's cut" in message
    assert "raw branch 'x'" in message


@pytest.mark.slow
def test_train_keeps_a_stored_nan_in_cuts_and_weights(workspace):
    flag = np.tile([0, 1, np.nan], 200)
    workspace.write_ntuple("b.root", workspace.background | {"isSignal": flag, "w": np.arange(600.0)})
    workspace.train(background={"cut": "unmatched", "weight": "2*unmatched"}, define={"unmatched": "isSignal != 1"})
    assert workspace.read_scores("background")["entry"].tolist() == np.flatnonzero(flag != 1).tolist()
    assert "Alt$(w/abs(w), 0)" in workspace.run_invalid_command(
        "train", workspace.write_config(background={"weight": "w/abs(w)"})
    )
    workspace.train("signs", background={"weight": "Alt$(w/abs(w), 0)"})
    assert workspace.read_scores("background", "signs")["weight"].sum() == 599


def test_data_with_a_stored_nan_stays_blinded(workspace):
    mass = np.tile([100, 125, np.nan], 200)
    for name, events in (
        ("s", workspace.signal),
        ("b", workspace.background),
        ("d", workspace.generate_events(0.0, first_id=9000)),
    ):
        workspace.write_ntuple(f"{name}.root", events | {"m": mass})
    keys = {"define": {"window": "m > 120 && m < 130"}, "cut": "window || !window", "spectators": ["m"]}
    workspace.train(more={"data": {"files": "d.root"}}, blind="window", unblind=True, **keys)
    assert len(workspace.read_scores()["m"]) == 600
    assert workspace.read_scores("data")["m"].tolist() == [100] * 200


def test_only_new_models_compare_nan_in_their_cut(workspace):
    flag = np.tile([0, 1, np.nan], 200)
    workspace.write_ntuple("s.root", workspace.signal | {"flag": flag})
    workspace.write_ntuple("b.root", workspace.background | {"flag": flag})
    workspace.train(cut="flag != 1")
    model = hepmva.load("out/models/fisher.hepmva")
    old_keys = model.input_spec.model_dump(exclude={"cuts_compare_nan"})
    replace(model, input_spec=InputSpec.model_validate(old_keys)).save("old.hepmva")
    for path, expected in (("out", flag != 1), ("old.hepmva", flag == 0)):
        workspace.run_command("apply", path, "s.root", "-o", "a.root", "--force")
        assert workspace.read_tree("a.root")["passes_cut"].tolist() == expected.tolist()


def test_object_cut_keeps_a_stored_nan():
    source = open_memory_source({"pt": ak.Array([[1.0, 2.0, 3.0]]), "flag": ak.Array([[0, 1, np.nan]])}, "events")
    objects = {"jets": {"features": ["pt"], "cut": "flag != 1"}}
    for cuts_compare_nan, expected in ((True, [1, 3]), (False, [1])):
        spec = InputSpec(variables=(), objects=objects, cuts_compare_nan=cuts_compare_nan)
        assert ModelInputReader(spec, source).read_inputs(range(1)).structures["jets"].values[:, 0].tolist() == expected


@pytest.mark.slow
def test_model_trained_on_saved_tables_evaluates_its_expressions(workspace):
    workspace.train("first", variables=["x := 2*x", "y"])
    samples = {name: {"files": f"first/scores.root:{name}"} for name in ("signal", "background")}
    workspace.train(variables=["x := x + 3", "y"], **samples)
    for index, path in enumerate(["first", "out"]):
        workspace.run_command("apply", "out", f"{path}/scores.root:signal", "-o", f"a{index}.root")
        np.testing.assert_array_equal(
            workspace.read_tree(f"a{index}.root", "signal")["fisher"], workspace.read_scores()["fisher"]
        )
