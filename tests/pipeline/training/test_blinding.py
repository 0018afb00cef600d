"""Two data files that differ only in their blinded events must give the same outputs."""

import re
import shutil
import time
import warnings

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot

import hepmva
from hepmva.io import source

BLIND = "abs(m - 5) < 1"
DATA = {"data": "d.root"}
SIDEBAND = {"files": "d.root", "is_data": True}
UPPER_SIDEBAND = {"files": "d.root", "cut": "m > 5", "weight": "w"}
FOLDS = {"folds": 2, "event_id": "event"}


def make_events(workspace, count, first_id, masses, shift=0.0):
    events = workspace.generate_events(shift, count, first_id=first_id)
    rng = np.random.default_rng(first_id)
    return ak.Array(events | {"m": rng.choice(masses, count) + rng.uniform(0, 0.9, count)})


def make_window_events(workspace, count):
    """Events in the window or without a mass, with values that would be errors anywhere else."""
    events = make_events(workspace, count, 9000 + count, [4.05, 5.05, np.nan], shift=1.5)
    events["w"] = np.where(np.arange(count) % 7, events["w"], np.nan)
    return events


def write_events(workspace, name, events):
    workspace.write_ntuple(name, {field: events[field] for field in events.fields})


def write_data(workspace, visible, blinded):
    """Insert the blinded events at random positions, and keep the order of the visible ones."""
    positions = np.random.default_rng(len(blinded)).uniform(0, len(visible), len(blinded))
    order = np.argsort(np.append(np.arange(len(visible)), positions))
    write_events(workspace, "d.root", ak.concatenate([visible, blinded])[order])


@pytest.fixture
def visible(workspace):
    write_events(workspace, "s.root", make_events(workspace, 600, 0, [2, 4.5, 7], shift=0.5))
    write_events(workspace, "b.root", make_events(workspace, 600, 1000, [2, 4.5, 7]))
    return make_events(workspace, 500, 5000, [2, 7])


@pytest.fixture(autouse=True)
def frozen_timer(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", lambda: 0.0)


def remove_timestamps(text):
    return re.sub(r"(\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d|D:\d{14}", "", text)


def read_output(path):
    if path.suffix != ".root":
        return remove_timestamps(path.read_bytes().decode("latin-1"))
    with uproot.open(path) as file:
        return {
            name: repr(item.arrays().tolist() if hasattr(item, "arrays") else item.values().tolist())
            for name, item in file.items()
            if not isinstance(item, uproot.ReadOnlyDirectory)
        }


def collect_outputs(workspace, config):
    """Run `check` and `train`, and return all that they print and write."""
    shutil.rmtree(workspace.directory / "out", ignore_errors=True)
    outputs = {
        "check": workspace.run_command("check", config).output,
        "train": remove_timestamps(workspace.run_command("train", config, "-o", "out").output),
    }
    for path in (workspace.directory / "out").rglob("*"):
        # These hold, or are named by, a digest of the input files' modification times.
        has_signature = path.suffix == ".receipt" or path.name in ("manifest.json", "gathered.txt")
        if path.is_file() and not has_signature:
            outputs[path.relative_to(workspace.directory).as_posix()] = read_output(path)
    return outputs


def assert_equal_outputs(first, second):
    assert first.keys() == second.keys()
    assert [name for name in first if first[name] != second[name]] == []


WINDOW_CONFIGS = {
    "data": {"more": DATA},
    "data with folds by entry": {"more": DATA, "split": FOLDS | {"event_id": "Entry$"}},
    "sideband": {"background": SIDEBAND | {"weight": "w"}, "spectators": ["m", "Entry$", "Entries$"]},
    "sideband split by entry": {"background": SIDEBAND, "split": {"test": "Entry$ % 2"}},
    "implied sideband": {"background": UPPER_SIDEBAND, "more": DATA, "split": FOLDS},
    "objects": {"background": SIDEBAND, "per_object": "Jet", "cut": "Jet_pt > 5", "variables": ["x", "Jet_pt"]},
    "multiclass": {
        "classes": ["signal", "background", "sideband"],
        "more": {"sideband": SIDEBAND},
        "methods": {"bdt": {"trees": 3}},
    },
    "regression": {"target": "w", "background": SIDEBAND, "methods": {"bdt": {"trees": 3}}},
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:sample .background. reads a file")
@pytest.mark.parametrize("name", WINDOW_CONFIGS)
def test_outputs_are_independent_of_window_events(workspace, visible, name):
    config, outputs = (workspace.write_config(**{"blind": BLIND, "spectators": ["m"]} | WINDOW_CONFIGS[name]), [])
    for blinded_count in (3, 900):
        write_data(workspace, visible, make_window_events(workspace, blinded_count))
        outputs.append(collect_outputs(workspace, config))
    assert_equal_outputs(*outputs)
    assert BLIND in workspace.read_outputs()[0]["run"]["blinding"]


@pytest.mark.slow
@pytest.mark.parametrize("split", [{}, FOLDS], ids=["by entry", "folds"])
def test_outputs_are_independent_of_high_score_events(workspace, visible, split):
    config, outputs = workspace.write_config(more=DATA, split=split), []
    for blinded_count in (3, 900):
        blinded = make_events(workspace, blinded_count, 9000, [2, 7])
        blinded["x"] = blinded["x"] + np.float32(20)
        write_data(workspace, visible, blinded)
        outputs.append(collect_outputs(workspace, config))
    assert_equal_outputs(*outputs)
    assert 300 < len(workspace.read_scores("data")["x"]) < 500


def test_tuning_is_independent_of_window_events(workspace, visible):
    pytest.importorskip("optuna")
    tune = {"trials": 2, "ranges": {"bdt": {"max_depth": [2, 3]}}}
    config = workspace.write_config(background=SIDEBAND, blind=BLIND, methods={"bdt": {"trees": 3}}, tune=tune)
    outputs = []
    for blinded_count in (3, 900):
        write_data(workspace, visible, make_window_events(workspace, blinded_count))
        printed = remove_timestamps(workspace.run_command("tune", config, "-o", "t.yaml").output)
        outputs.append([printed])
        for path in sorted(workspace.directory.glob("t.*")):
            outputs[-1].append(read_output(path))
            path.unlink()
    assert len(outputs[0]) == 3
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize("command", ["check", "train"])
@pytest.mark.parametrize("keys", [{"cut": "abs(m - 5) < 0.5"}, {"weight": "log(x + 2)"}], ids=["cut", "weight"])
def test_errors_are_independent_of_window_events(workspace, visible, command, keys):
    config, messages = workspace.write_config(background=SIDEBAND | keys, blind=BLIND), set()
    for blinded_count in (3, 900):
        write_data(workspace, visible, make_window_events(workspace, blinded_count))
        messages.add(remove_timestamps(workspace.run_invalid_command(command, config)))
    assert len(messages) == 1


@pytest.mark.parametrize("command", ["check", "train"])
@pytest.mark.parametrize("fault", ["different events", "one entry for each", "holds a number", "cells"])
def test_read_errors_are_independent_of_window_events(workspace, visible, command, fault):
    messages = set()
    for blinded_count in (3, 900):
        events = ak.concatenate([make_window_events(workspace, blinded_count), visible])
        write_events(workspace, "d.root", events[["event", "m", "x"]])
        friend = events[["event", "y"]]
        if fault == "different events":
            friend["event"] = ak.concatenate([friend["event"][:-1], friend["event"][:1]])
        write_events(workspace, "f.root", friend[:-1] if fault == "one entry for each" else friend)
        sample = SIDEBAND | {"friends": ["f.root"]}
        if fault in ("holds a number", "cells"):
            text = ak.to_dataframe(events[["m", "x", "y"]]).to_csv(index=False)
            (workspace.directory / "d.csv").write_text(text + ("2,1,1,1\n" if fault == "cells" else "2,text,1\n"))
            sample = SIDEBAND | {"files": "d.csv"}
        messages.add(
            remove_timestamps(
                workspace.run_invalid_command(command, workspace.write_config(background=sample, blind=BLIND))
            )
        )
    (message,) = messages
    assert fault in " ".join(message.split())


@pytest.mark.slow
def test_sideband_keeps_all_events_outside_window_in_every_chunk(workspace, visible, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_ENTRIES", 50)
    write_data(workspace, visible, make_window_events(workspace, 2000))
    write_events(workspace, "other.root", make_events(workspace, 600, 3000, [2], shift=0.5))
    workspace.train("earlier", signal={"files": "other.root"})
    methods = {"fisher": None, "old": {"model": "earlier/models/fisher.hepmva"}}
    results = workspace.train(background=SIDEBAND, blind=BLIND, split=FOLDS, methods=methods)
    saved = workspace.read_scores("background")
    assert saved["x"].tolist() == visible["x"].tolist()
    assert saved["old"] == pytest.approx(hepmva.load("earlier/models/fisher.hepmva").predict(visible))
    assert {*saved["entry"], *saved["fold"], *saved["event_id"].astype(np.int64)} == {-1}
    assert results["samples"]["signal"]["selected"] == 600
    assert workspace.read_scores("signal")["entry"].tolist() == list(range(600))


@pytest.mark.slow
def test_selected_candidate_in_window_blinds_its_event(workspace, visible):
    # Each of the first 100 events gains a candidate in the window, of which half fail the cut.
    candidates = visible[:100]
    candidates["m"], candidates["w"] = 5.0, np.arange(100) % 2.0
    write_data(workspace, visible, candidates)
    workspace.train(background=SIDEBAND, blind=BLIND, cut="w > 0", split={"event_id": "event"})
    assert workspace.read_scores("background")["x"].tolist() == [*visible["x"][:100:2], *visible["x"][100:]]


@pytest.mark.slow
def test_is_data_is_implied_by_tree_and_can_be_overridden(workspace, visible):
    events = ak.concatenate([visible, make_events(workspace, 100, 9000, [4.5])])
    other = make_events(workspace, 300, 7000, [2, 4.5], shift=0.5)
    trees = [{field: item[field] for field in item.fields} for item in (events, other)]
    workspace.write_ntuple("d.root", trees[0], Simulation=trees[1])
    (workspace.directory / "link.root").symlink_to("d.root")
    keys = {
        "signal": {"files": "d.root:Simulation"},
        "more": {"data": {"files": "d.root:Events", "cut": "m < 3"}},
        "blind": BLIND,
    }
    background = {"files": "link.root:Events", "cut": "m > 3"}
    with pytest.warns(UserWarning, match="so 'blind' applies"):
        samples = workspace.train(background=background, **keys)["samples"]
    assert samples["signal"]["selected"] == 300
    assert samples["background"]["selected"] == np.sum(events["m"] > 6)
    samples = workspace.train(background=background | {"is_data": False}, **keys)["samples"]
    assert samples["background"]["selected"] == np.sum(events["m"] > 3)


@pytest.mark.slow
def test_table_in_memory_is_blinded(workspace, visible):
    table = pd.DataFrame({name: visible[name].to_numpy() for name in ("x", "y", "m")})
    samples = {"signal": "s.root", "background": {"files": table, "is_data": True}}
    config = {"samples": samples, "variables": ["x", "y"], "methods": ["fisher"], "blind": "m < 5"}
    hepmva.train(config, "out")
    assert workspace.read_scores("background")["x"].tolist() == table["x"][table["m"] > 5].tolist()


@pytest.mark.parametrize("command", ["check", "train"])
@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, "blind: no sample is data"),
        ({"background": SIDEBAND | {"sum_weights": "w"}}, "would reveal the blinded count"),
        ({"background": SIDEBAND, "split": FOLDS | {"event_id": "Entry$"}}, "cannot use the entry number"),
        ({"background": SIDEBAND, "blind": "mm > 5"}, "blind: "),
        ({"background": SIDEBAND, "blind": "Jet_pt > 5"}, "blind"),
    ],
)
def test_config_that_cannot_be_blinded_is_refused(workspace, visible, command, keys, expected):
    write_events(workspace, "d.root", visible)
    message = workspace.run_invalid_command(command, workspace.write_config(**{"blind": BLIND} | keys))
    assert expected in message
    assert "problems" not in message


def test_data_plot_covers_sidebands_where_simulation_is_only_in_window(workspace, visible):
    for name, shift in (("s.root", 0.5), ("b.root", 0.0)):
        write_events(workspace, name, make_events(workspace, 600, 0, [4.5], shift))
    visible = make_events(workspace, 2000, 5000, [2, 7])
    visible["m"] = np.append(visible["m"][:-1], 1000.0)
    write_events(workspace, "d.root", visible)
    results = workspace.train(more=DATA, blind=BLIND, unblind=True, spectators=["m"])
    comparison = results["spectators"]["m"]["data"]
    edges = comparison["binning"]["edges"]
    assert edges[0] < 2.1 < 7.8 < edges[-1] < 8
    assert comparison["binning"]["overflow"]
    assert comparison["data"]["values"] == np.histogram(np.clip(visible["m"], edges[0], edges[-1]), edges)[0].tolist()


def test_data_plot_covers_discrete_values_and_scores_that_simulation_lacks(workspace, visible):
    visible["x"] = visible["x"] - 10
    write_events(workspace, "d.root", visible)
    results = workspace.train(more=DATA, spectators=["is_low := x < -5"])
    comparison = results["spectators"]["is_low"]["data"]
    assert (comparison["binning"]["values"], comparison["data"]["values"]) == ([0, 1], [0, 500])
    assert results["methods"]["fisher"]["data"]["binning"]["edges"][0] == workspace.read_scores("data")["fisher"].min()


def collect_blinding_warnings(workspace, events):
    write_events(workspace, "input.root", events)
    with warnings.catch_warnings(record=True, action="always") as caught:
        hepmva.apply("out", "input.root", "scored.root", force=True)
    return [str(warning.message) for warning in caught if "blind" in str(warning.message)]


def test_apply_says_when_it_scores_blinded_events(workspace, visible):
    write_events(workspace, "d.root", visible)
    workspace.train(more=DATA, blind="abs(offset) < 1", define={"offset": "m - 5"}, methods=["fisher", "likelihood"])
    saved = visible[np.isin(visible["x"].to_numpy(), workspace.read_scores("data")["x"])]
    assert collect_blinding_warnings(workspace, saved) == []
    [message] = collect_blinding_warnings(workspace, visible)
    assert "50% signal efficiency" in message
    messages = set()
    for count, mass in ((1, 5.0), (100, 5.0), (1, np.nan)):
        changed = ak.with_field(saved, np.where(np.arange(len(saved)) < count, mass, 2.0), "m")
        [message] = collect_blinding_warnings(workspace, changed)
        messages.add(message)
    assert len(messages) == 1
    assert "abs(offset) < 1" in message
    [message] = collect_blinding_warnings(workspace, saved[["x", "y"]])
    assert "cannot be evaluated" in message


def test_apply_is_silent_for_config_without_blinding(workspace, visible):
    write_events(workspace, "d.root", visible)
    workspace.train(more=DATA, unblind=True)
    assert collect_blinding_warnings(workspace, visible) == []


def test_apply_does_not_take_folds_from_masked_event_ids(workspace, visible):
    write_events(workspace, "d.root", visible)
    workspace.train(background=SIDEBAND, blind=BLIND, split=FOLDS)
    arguments = "apply", "out", "out/scores.root:background", "-o", "scored.root"
    assert "event id" in workspace.run_invalid_command(*arguments)
    workspace.train(background=SIDEBAND, blind=BLIND, split=FOLDS, spectators=["event", "m"])
    workspace.run_command(*arguments)
    expected = workspace.read_scores("background")["fisher"]
    assert workspace.read_tree("scored.root", "background")["fisher"].tolist() == pytest.approx(expected)
