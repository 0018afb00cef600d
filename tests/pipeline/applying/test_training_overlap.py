"""Recognising a model's training events, in `apply` and under `model:`."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import hepmva
from tests.loading.test_repeats import make_rounded, take_rows

OLD = {"old": {"model": "old/models/fisher.hepmva"}, "fisher": None}


def is_recognised(file, model="out", **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        hepmva.apply(model, file, "applied.root", force=True, **options)
    return any("that the model trained on" in str(warning.message) for warning in caught)


def remove_digests(path):
    replace(hepmva.load(path), training_digests=None).save(path)


@pytest.mark.slow
@pytest.mark.parametrize("variables", [["x"], ["x", "y"], ["Sum$(Jet_pt)", "x * y"]])
def test_apply_needs_no_event_id(workspace, variables):
    workspace.train(variables=variables)
    is_test, other = workspace.read_scores()["is_test"], workspace.generate_events(0.5, 5000, seed=7)
    workspace.write_ntuple("skim.root", take_rows(workspace.signal, np.flatnonzero(~is_test)[::-20]))
    workspace.write_ntuple(
        "merge.root", {name: np.concatenate([other[name], workspace.signal[name]]) for name in other}
    )
    workspace.write_ntuple("test.root", take_rows(workspace.signal, is_test))
    workspace.write_ntuple("other.root", other)
    for variations in ({}, {"x": "1.05 * x"}, {"x": "w"}):
        recognised = [
            is_recognised(f"{name}.root", variations=variations) for name in ("s", "skim", "merge", "test", "other")
        ]
        assert recognised == [True, True, True, False, False]


@pytest.mark.parametrize("decimals", [1, 2, 3])
def test_apply_does_not_mistake_rounded_values_for_training_events(workspace, decimals):
    for seed, name in enumerate(("s.root", "b.root", "other.root")):
        workspace.write_ntuple(name, make_rounded(seed, 3000, decimals))
    workspace.train()
    assert is_recognised("s.root")
    assert not is_recognised("other.root")


@pytest.mark.slow
def test_a_model_without_digests_recognises_its_training_file(workspace):
    workspace.train("old")
    remove_digests("old/models/fisher.hepmva")
    assert is_recognised("s.root", "old")
    assert "trained on some of this run's test events" in workspace.run_invalid_command(
        "train", workspace.write_config(methods=OLD, seed=5)
    )
    workspace.train(methods=OLD)


@pytest.mark.parametrize(
    "keys",
    [
        {"seed": 5},
        {"split": {"folds": 2, "event_id": "event"}},
        {"signal": {"files": "skim.root"}},
        {"seed": 5, "variables": ["w"], "define": {"x": "2 * x"}},
    ],
)
def test_an_existing_model_is_not_ranked_on_its_training_events(workspace, keys):
    workspace.train("old", seed=3)
    workspace.write_ntuple("skim.root", take_rows(workspace.signal, slice(1, None, 3)))
    message = workspace.run_invalid_command("train", workspace.write_config(methods=OLD, **{"seed": 3} | keys))
    assert all(part in message for part in ("methods.old.model", "test events", "seed: 3"))


@pytest.mark.slow
def test_an_existing_model_is_ranked_on_its_own_test_events(workspace):
    workspace.train("old", seed=3)
    workspace.train(methods=OLD, seed=3, variables=["x", "w"], cut="y < 1")
    new = workspace.read_scores()
    np.testing.assert_array_equal(new["is_test"], workspace.read_scores(output="old")["is_test"][new["entry"]])


@pytest.mark.slow
@pytest.mark.parametrize("event_id", ["event", "Entry$"])
def test_folds_protect_an_existing_model_only_while_the_ids_stay(workspace, event_id):
    workspace.train("old", split={"folds": 2, "event_id": event_id})
    workspace.train(methods=OLD, seed=5)
    workspace.write_ntuple("skim.root", take_rows(workspace.signal, slice(1, None)))
    assert not is_recognised("s.root", "old")
    assert is_recognised("skim.root", "old") == (event_id == "Entry$")
    workspace.run_command(
        "train",
        workspace.write_config(methods=OLD, signal={"files": "skim.root"}),
        "-o",
        "out",
        exit_code=2 * (event_id == "Entry$"),
    )
