import awkward as ak
import numpy as np
import pytest

import hepmva

FOLDS = {"folds": 2, "event_id": "event"}


@pytest.mark.parametrize("first", [16_777_217, 2**53 + 1, 2**64 - 1001])
def test_event_ids_stay_exact(workspace, first):
    ids = [first + index for index in range(1000)]
    workspace.write_ntuple("s.root", workspace.generate_events(0.5, 1000) | {"event": np.array(ids, np.uint64)})
    workspace.write_ntuple("b.root", workspace.background | {"event": np.arange(600, dtype=np.int32)})
    workspace.train(split=FOLDS)
    scores = workspace.read_scores()
    assert scores["event_id"].tolist() == ids
    assert scores["fold"].tolist() == [number % 2 for number in ids]
    assert scores["is_test"].all()


def test_float_ids_that_lost_digits_are_refused(workspace):
    workspace.write_ntuple("s.root", workspace.signal | {"event": np.arange(2**24, 2**24 + 600).astype(np.float32)})
    assert "too large for its float32" in workspace.run_invalid_command("train", workspace.write_config(split=FOLDS))


def test_all_even_ids_are_refused(workspace):
    assert "all even" in workspace.run_invalid_command(
        "train", workspace.write_config(split={"folds": 2, "event_id": "event * 2"})
    )


def test_each_fold_is_scored_by_the_model_not_trained_on_it(workspace):
    workspace.train("folds", split={"folds": 3, "event_id": "event"})
    workspace.train("single", split={"test": "event % 3 == 1"})
    folded, single = workspace.read_scores(output="folds"), workspace.read_scores(output="single")
    test = single["is_test"]
    assert test.tolist() == (workspace.signal["event"] % 3 == 1).tolist()
    np.testing.assert_allclose(folded["fisher"][test], single["fisher"][test], rtol=1e-9)
    assert not np.allclose(folded["fisher"][~test], single["fisher"][~test])
    skim = {name: column[::-7] for name, column in workspace.signal.items()}
    model = hepmva.load("folds/models/fisher.hepmva")
    np.testing.assert_array_equal(model.predict(skim), folded["fisher"][::-7])
    with pytest.raises(hepmva.InputError, match="selects each event's fold"):
        model.predict({"x": [0.0], "y": [0.0]})


def test_rows_of_one_event_have_the_same_split(workspace):
    workspace.train(split={"test_fraction": "30%", "event_id": "int(event / 2)", "max_train": 101})
    scores = workspace.read_scores()
    for branch in ("is_test", "is_train"):
        np.testing.assert_array_equal(scores[branch][::2], scores[branch][1::2])
    assert scores["is_train"].sum() == 100
    assert scores["is_test"].mean() == pytest.approx(0.3, abs=0.08)
    assert not (scores["is_train"] & scores["is_test"]).any()


def test_limited_test_set_still_sums_to_the_yield(workspace):
    workspace.train(signal={"weight": "w"}, split={"max_test": {"signal": 50}})
    assert workspace.read_scores()["is_test"].sum() == 50
    assert workspace.read_scores()["eval_weight"].sum() == pytest.approx(workspace.signal["w"].sum())
    assert workspace.read_scores("background")["is_test"].sum() > 200


@pytest.mark.parametrize("split", [{}, {"event_id": "event"}])
def test_file_order_does_not_change_the_split(workspace, split):
    workspace.write_ntuple("t.root", workspace.generate_events(0.5, first_id=3000))
    test_masks = []
    for files in (["s.root", "t.root"], ["t.root", "s.root"]):
        workspace.train(signal={"files": files}, split=split, spectators=["event"])
        scores = workspace.read_scores()
        test_masks.append(scores["is_test"][np.argsort(scores["event"])])
    np.testing.assert_array_equal(*test_masks)
    assert (test_masks[0][:600] != test_masks[0][600:]).any()


def test_the_seed_changes_the_split(workspace):
    workspace.train("a", seed=1)
    workspace.train("b", seed=2)
    assert np.mean(workspace.read_scores(output="a")["is_test"] == workspace.read_scores(output="b")["is_test"]) < 0.6


def test_a_sample_without_test_events_is_refused(workspace):
    assert "train: false" in workspace.run_invalid_command(
        "train", workspace.write_config(split={"test": "event > 1300"})
    )


def test_per_object_gives_one_row_per_object(workspace):
    results = workspace.train(
        signal={"cut": "Jet_pt > 30"},
        background={"files": "s.root", "cut": "Jet_pt <= 30"},
        per_object="Jet",
        cut="abs(Jet_eta) < 2",
        variables=["Jet_eta", "x"],
    )
    pt, eta = workspace.signal["Jet_pt"], workspace.signal["Jet_eta"]
    signal, background = workspace.read_scores(), workspace.read_scores("background")
    assert results["samples"]["signal"]["selected"] == ak.sum((pt > 30) & (abs(eta) < 2))
    np.testing.assert_array_equal(signal["x"], workspace.signal["x"][signal["entry"]])
    np.testing.assert_array_equal(signal["Jet_eta"], eta[signal["entry"], signal["object_index"]])
    entry, is_test = (np.concatenate([signal[name], background[name]]) for name in ("entry", "is_test"))
    assert not set(entry[is_test]) & set(entry[~is_test])
    per_event = np.bincount(signal["entry"])
    assert results["samples"]["signal"]["effective_events"] == pytest.approx(
        per_event.sum() ** 2 / (per_event**2).sum()
    )

    workspace.run_command("apply", "out", "s.root", "-o", "a.root")
    applied = workspace.read_tree("a.root")
    assert applied["passes_cut"].tolist() == (abs(eta) < 2).tolist()
    np.testing.assert_array_equal(applied["fisher"][signal["entry"], signal["object_index"]], signal["fisher"])
    assert hepmva.load("out/models/fisher.hepmva").predict(workspace.signal).tolist() == applied["fisher"].tolist()
