"""Unusual ROOT files, through `train` and `apply`."""

import struct

import numpy as np
import pytest
import uproot

from hepmva.utils.errors import InputError
from tests.io.reading import read_file

ENTRY = np.arange(600)


@pytest.fixture
def cases(public_data):
    return public_data / "reproductions"


def apply_identity(workspace, cases, *arguments):
    workspace.run_command("apply", cases / "identity.weights.xml", *arguments, "-o", "a.root")
    return read_file(workspace.directory / "a.root")


@pytest.mark.parametrize(
    ("name", "expression", "expected"),
    [
        ("float16_array", "cov[0][0]", ENTRY),
        ("float16_array", "Length$(cov)", np.full(600, 6)),
        ("double32_array", "a[0]", ENTRY),
        ("rntuple_char", "charge", [-1, 1] * 3),
        ("rntuple_deferred", "y", [0, 0, 3, 4, 5, 6]),
        ("unknown_class", "id", ENTRY),
        ("leaf_list", "e.q", np.full(600, 7)),
        ("unsplit_vector", "p.Pt()", np.full(600, 30)),
    ],
)
def test_known_values(workspace, cases, name, expression, expected):
    scores = apply_identity(workspace, cases, cases / f"{name}.root", "--var", f"x={expression}")
    np.testing.assert_allclose(next(iter(scores.values())), expected, atol=0.004)


def test_indexed_friend(workspace, cases):
    arguments = [cases / "plain.root", "--friend", cases / "indexed_friend.root", "--keep", "y"]
    assert apply_identity(workspace, cases, *arguments)["y"] == ENTRY.tolist()


def test_only_corrupt_file_is_reported_as_corrupt(cases):
    with pytest.raises(InputError, match=r"corrupt.*page list fails its checksum"):
        read_file(cases / "rntuple_bad_checksum.root")
    with pytest.raises(InputError, match=r"'links': its type Links<int> is not supported"):
        read_file(cases / "unknown_class.root", ["links"])


def test_tree_without_branches_adds_no_entries(workspace, cases):
    files = [str(cases / "no_branches.root"), str(cases / "plain.root")]
    assert apply_identity(workspace, cases, *files, "--keep", "id")["id"] == ENTRY.tolist()
    workspace.train(signal={"files": files}, variables=["x"])
    assert len(workspace.read_scores()["x"]) == 600


@pytest.mark.slow
def test_tree_glob_in_train_and_apply(workspace):
    with uproot.recreate(workspace.directory / "s.root") as file:
        for index in range(3):
            file.mktree(f"DF_{index}/O2cand", {name: workspace.signal[name][index::3] for name in "xy"})
    workspace.train(signal={"files": "s.root:DF_*/O2cand"})
    assert len(workspace.read_scores()["x"]) == 600
    workspace.run_command("apply", "out", "s.root:DF_*/O2cand", "-o", "scored/")
    np.testing.assert_array_equal(
        workspace.read_tree("scored/s.root", "O2cand")["fisher"], workspace.read_scores()["fisher"]
    )


def test_friend_of_other_events_is_refused_in_train_and_apply(workspace):
    """The glob of the files sorts as 1, 10, 2, and that of the friends as 01, 02, 10."""
    for index, number in enumerate([1, 2, 10]):
        columns = {"id": workspace.signal["event"], "x": workspace.signal["x"], "y": workspace.signal["y"]}
        part = {name: values[index::3] for name, values in columns.items()}
        workspace.write_ntuple(f"m{number}.root", {"id": part["id"], "x": part["x"]})
        workspace.write_ntuple(f"fr_{number:02}.root", {"id": part["id"], "y": part["y"]})
    workspace.write_ntuple("b.root", {"id": workspace.background["event"], **workspace.background})
    signal, split = {"files": "m*.root", "friends": "fr_*.root"}, {"event_id": "id"}
    assert "different events" in workspace.run_invalid_command(
        "train", workspace.write_config(signal=signal, split=split), "-o", "bad"
    )
    workspace.train(signal=signal | {"files": ["m1.root", "m2.root", "m10.root"]}, split=split)
    assert "different events" in workspace.run_invalid_command(
        "apply", "out", "m*.root", "--friend", "fr_*.root", "-o", "a.root"
    )


@pytest.mark.parametrize(
    ("normalisation", "expected"),
    [({}, 0.5), ({"sum_weights": 4}, 0.5), ({"sum_weights": {"expr": "2"}}, 1 / 600), ({"scale": 3}, 1.5)],
)
def test_tree_weight_multiplies_event_weights(workspace, normalisation, expected):
    with uproot.recreate(workspace.directory / "s.root", compression=None) as file:
        file.mktree("Events", {name: workspace.signal[name] for name in "xy"})
    # fWeight is followed by fTimerInterval and fScanField.
    data, pack = (workspace.directory / "s.root").read_bytes(), struct.Struct(">dii").pack
    (workspace.directory / "s.root").write_bytes(data.replace(pack(1, 0, 25), pack(0.25, 0, 25)))
    workspace.train(signal={"weight": "2", **normalisation})
    np.testing.assert_allclose(workspace.read_scores()["weight"], expected)
