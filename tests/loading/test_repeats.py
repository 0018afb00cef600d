"""Events that occur twice: in one file, in two files of a sample, or in two samples."""

import shutil

import numpy as np
import pandas as pd
import pytest

from hepmva.config.loader import load_config
from hepmva.loading import splits
from hepmva.loading.events import load_events
from hepmva.loading.inputs import find_inputs
from hepmva.tuning.cross_validation import assign_inner_folds
from hepmva.utils.errors import InputError

BY_ID = {"event_id": "event"}
SPLITS = [{}, BY_ID, {"folds": 3, **BY_ID}, {"folds": 2, "event_id": "Entry$"}, {"test": "Entry$ % 2"}]


def load_table(workspace, **keys):
    loaded = load_config(workspace.write_config(**keys))
    table = load_events(loaded, find_inputs(loaded), lambda fraction: None)
    return loaded.config, table, splits.assign_split(loaded, table)


def find_inflated(table):
    return {name for name, sample in table.samples.items() if sample.has_repeats}


def take_rows(columns, rows):
    return {name: column[rows] for name, column in columns.items()}


def count_inconsistent_groups(values, labels):
    return int((pd.Series(labels).groupby(values).nunique() > 1).sum())


def make_rounded(seed, count, decimals):
    values = np.random.default_rng(seed).normal(size=(3, count)).round(decimals).astype(np.float32)
    return dict(zip("xyz", values, strict=True)) | {"event": np.arange(count)}


@pytest.mark.slow
@pytest.mark.parametrize("split", [{}, BY_ID])
@pytest.mark.parametrize("variables", [["x"], ["x * y", "log(abs(x))"], ["Sum$(Jet_pt)"]])
@pytest.mark.parametrize("kind", ["copy", "shuffled", "skim", "merge", "partial"])
def test_a_duplicated_file_is_an_error_that_names_both(workspace, kind, variables, split):
    rows = {"copy": slice(None), "shuffled": np.random.default_rng(0).permutation(600), "skim": slice(3, None, 4)}
    other = workspace.generate_events(0.5, first_id=5000)
    mixed = {name: np.concatenate([other[name], workspace.signal[name]]) for name in other}
    workspace.write_ntuple(
        "t.root",
        take_rows(workspace.signal, rows[kind])
        if kind in rows
        else take_rows(mixed, slice(800 if kind == "partial" else None)),
    )
    config = workspace.write_config(signal={"files": ["s.root", "t.root"]}, variables=variables, split=split)
    for command in ("check", "train"):
        assert all(
            part in workspace.run_invalid_command(command, config) for part in ("s.root", "t.root", "same events")
        )


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_copy_in_another_format_is_an_error(workspace, suffix):
    frame = pd.DataFrame({name: workspace.signal[name][::-1] for name in "xy"})
    getattr(frame, f"to_{suffix}")(f"t.{suffix}", index=False)
    with pytest.raises(InputError, match=rf"s\.root.*t\.{suffix}"):
        load_table(workspace, signal={"files": ["s.root", f"t.{suffix}"]}, variables=["x * y", "exp(x) / y"])


def test_a_copy_is_found_although_the_variables_are_discrete(workspace):
    for name, columns in ("s.root", workspace.signal), ("b.root", workspace.background):
        workspace.write_ntuple(name, columns | {"flag": (columns["x"] > 0).astype(np.int32)})
    shutil.copy("s.root", "t.root")
    with pytest.raises(InputError, match="same events"):
        load_table(workspace, signal={"files": "[st].root"}, variables=["flag"])


def test_a_shuffled_copy_of_rounded_values_is_an_error(workspace):
    workspace.write_ntuple("s.root", make_rounded(0, 600, 1))
    workspace.write_ntuple("t.root", take_rows(make_rounded(0, 600, 1), slice(None, None, -1)))
    workspace.write_ntuple("b.root", make_rounded(1, 600, 1))
    with pytest.raises(InputError, match="same events"):
        load_table(workspace, signal={"files": "[st].root"}, variables=list("xyz"))


@pytest.mark.parametrize("split", SPLITS)
def test_repeats_in_one_file_have_the_same_split_and_fold(workspace, split):
    rows = np.random.default_rng(0).integers(600, size=1500)
    workspace.write_ntuple("s.root", take_rows(workspace.signal, rows) | {"event": np.arange(1500)})
    config, table, assignment = load_table(workspace, split=split)
    for labels in (assignment.is_test, assignment.fold, splits.compute_event_keys(table)):
        assert count_inconsistent_groups(rows, labels[:1500]) == 0
    assert len(set(splits.compute_event_keys(table)[:1500])) == len(set(rows))
    data = splits.build_training_set(config, table, assignment, 0)
    assert (
        count_inconsistent_groups(data.x[:, 0], data.key)
        == count_inconsistent_groups(data.x[:, 0], assign_inner_folds(data, 3))
        == 0
    )
    assert find_inflated(table) == {"signal"}


def test_a_file_merged_with_its_copy_gives_an_unbiased_auc_and_a_warning(workspace):
    workspace.write_ntuple("s.root", take_rows(workspace.generate_events(0.0, seed=1), np.arange(1200) % 600))
    results = workspace.train(methods={"knn": {"k": 3}})
    assert results["methods"]["knn"]["auc"] == pytest.approx(0.5, abs=0.07)
    assert results["samples"]["signal"]["effective_events"] == pytest.approx(600)
    assert [finding["subjects"] for finding in results["findings"] if finding["topic"] == "repeated events"] == [
        ["signal"]
    ]


def test_a_negligible_overlap_is_linked_without_an_error(workspace):
    other = workspace.generate_events(0.5, first_id=5000)
    workspace.write_ntuple(
        "t.root", {name: np.concatenate([other[name], workspace.signal[name][:4]]) for name in other}
    )
    _, table, _ = load_table(workspace, signal={"files": "[st].root"})
    keys = splits.compute_split_keys(table, 0)
    np.testing.assert_array_equal(keys[:4], keys[1200:1204])
    assert len(set(keys[:1204])) == 1200


@pytest.mark.parametrize("in_own_files", [False, True])
def test_an_event_added_with_opposite_weights_is_legal(workspace, in_own_files):
    parts = [workspace.signal | {"w": np.ones(600)}]
    parts += [take_rows(workspace.signal, slice(100)) | {"w": np.full(100, sign)} for sign in (1.0, -1.0)]
    if not in_own_files:
        parts = [{name: np.concatenate([part[name] for part in parts]) for name in workspace.signal}]
    for index, part in enumerate(parts):
        workspace.write_ntuple(f"part{index}.root", part)
    _, table, assignment = load_table(workspace, signal={"files": "part*.root", "weight": "w"})
    assert table.weight[:800].sum() == 600
    assert count_inconsistent_groups(table.variables["x"][:800], assignment.is_test[:800]) == 0
    assert not find_inflated(table)


@pytest.mark.parametrize("split", [{}, BY_ID])
@pytest.mark.parametrize("decimals", [0, 1, 2, 3])
@pytest.mark.parametrize("variables", [["x"], ["x", "y", "x * y", "sqrt(x^2 + y^2)"], list("xyz")])
def test_rounded_values_and_reused_event_numbers_are_not_repeats(workspace, variables, decimals, split):
    for seed, (name, count) in enumerate({"s.root": 4000, "t.root": 4000, "u.root": 100, "b.root": 4000}.items()):
        workspace.write_ntuple(name, make_rounded(seed, count, decimals))
    _, table, _ = load_table(workspace, signal={"files": "[stu].root"}, variables=variables, split=split)
    assert not len(table.repeat_rows)
    assert not find_inflated(table)


@pytest.mark.parametrize("default", [-999.0, -9.99, 0.0, np.nan])
@pytest.mark.parametrize("count", [3, 200])
def test_default_rows_are_not_repeats(workspace, default, count):
    for name, columns in ("s.root", workspace.signal), ("b.root", workspace.background):
        defaults = {key: np.where(np.arange(600) < count, default, columns[key]) for key in "xy"}
        workspace.write_ntuple(name, defaults | {"n": np.arange(600) % 7})
    _, table, _ = load_table(workspace, variables=["x", "y", "n"])
    assert not len(table.repeat_rows)


@pytest.mark.parametrize("variables", [["x", "y"], ["x", "y", "mass"]])
def test_candidates_of_one_event_are_not_repeats(workspace, variables):
    rng = np.random.default_rng(0)
    for name, columns in ("s.root", workspace.signal), ("b.root", workspace.background):
        workspace.write_ntuple(name, take_rows(columns, np.arange(1200) // 2) | {"mass": rng.normal(size=1200)})
    _, table, _ = load_table(workspace, variables=variables, spectators=["m := mass"], split=BY_ID)
    assert not find_inflated(table)
    assert not len(table.repeat_rows)


@pytest.mark.parametrize(
    "samples",
    [
        {"background": {"files": "[sb].root"}},
        {"background": {"files": "[sb].root", "weight": "w"}},
        {"background": {"files": ["b.root", "reversed.root"]}},
        {"signal": {"cut": "x > 0"}, "background": {"files": "s.root", "cut": "x < 0.1", "scale": 2}},
        {"more": {"again": {"class": "background", "files": "b.root"}}},
        {"background": {"files": "[bd].root", "cut": "y > 0"}, "more": {"data": {"files": "d.root"}}},
        {"signal": {"cut": "Jet_pt > 20"}, "background": {"files": "s.root"}, "per_object": "Jet"},
    ],
)
def test_the_same_entries_in_two_samples_are_an_error(workspace, samples):
    workspace.write_ntuple("d.root", workspace.generate_events(0.1, seed=5))
    workspace.write_ntuple("reversed.root", take_rows(workspace.signal, slice(None, None, -1)))
    for command in ("check", "train"):
        assert "select the same events" in workspace.run_invalid_command(command, workspace.write_config(**samples))


@pytest.mark.parametrize("split", [{}, BY_ID, {"folds": 2, "event_id": "Entry$"}])
@pytest.mark.parametrize("file", ["s.root", "reversed.root"])
@pytest.mark.parametrize(
    ("signal", "background", "per_object"),
    [
        ({"cut": "x > 0"}, {"cut": "x <= 0"}, None),
        ({"weight": "w"}, {"weight": "2 - w"}, None),
        ({"cut": "Jet_pt > 30"}, {"cut": "Jet_pt <= 30"}, "Jet"),
    ],
    ids=["disjoint cuts", "sWeights", "disjoint objects"],
)
def test_two_classes_may_share_a_file(workspace, signal, background, per_object, file, split):
    workspace.write_ntuple("reversed.root", take_rows(workspace.signal, slice(None, None, -1)))
    keys = {"signal": signal, "background": {"files": file, **background}, "per_object": per_object, "split": split}
    workspace.run_command("check", workspace.write_config(**keys))
    _, table, assignment = load_table(workspace, **keys)
    assert count_inconsistent_groups(table.variables["x"], assignment.is_test) == 0
    assert count_inconsistent_groups(table.variables["x"], assignment.fold) == 0
    assert not find_inflated(table)


@pytest.mark.parametrize("sideband", [{"cut": "abs(y) > 0.5"}, {"is_data": True}])
def test_a_sideband_may_share_the_data_file(workspace, sideband):
    _, table, assignment = load_table(workspace, background=sideband, more={"data": {"files": "b.root"}})
    assert assignment.is_test[table.samples["data"].rows].all()
    assert assignment.is_train[table.samples["background"].rows].any()


@pytest.mark.parametrize("data", [{"class": "data"}, {"class": "signal", "is_data": True, "weight": "w"}])
def test_a_copy_of_blinded_data_must_be_declared_as_data(workspace, data):
    shutil.copy("b.root", "d.root")
    keys = {"more": {"recorded": {"files": "d.root", **data}}, "blind": "abs(y) < 0.5"}
    with pytest.raises(InputError, match="If 'background' reads a copy or a skim of the data"):
        load_table(workspace, background={"cut": "y > -1"}, **keys)
    _, table, _ = load_table(workspace, background={"cut": "y > -1", "is_data": True}, **keys)
    assert np.abs(table.variables["y"][table.samples["background"].rows]).min() >= 0.5


def test_positive_weights_do_not_allow_counting_an_event_twice_in_one_class(workspace):
    with pytest.raises(InputError, match="same events"):
        load_table(workspace, more={"other": {"class": "background", "files": "b.root", "weight": "1 + y * y"}})


@pytest.mark.parametrize("weights", [("y > 0", "y <= 0"), ("1 + y", "1 - y")])
def test_masks_and_signed_weights_may_divide_a_class(workspace, weights):
    other = {"class": "background", "files": "b.root", "weight": weights[1]}
    _, table, _ = load_table(workspace, background={"weight": weights[0]}, more={"other": other})
    assert not find_inflated(table)


def test_an_evaluation_only_sample_is_not_tested_on_training_events(workspace):
    reweighted = {"class": "signal", "files": "s.root", "weight": "w", "train": False}
    _, table, assignment = load_table(workspace, more={"reweighted": reweighted})
    np.testing.assert_array_equal(assignment.is_test[table.samples["reweighted"].rows], assignment.is_test[:600])


def test_names_variables_and_cuts_do_not_change_the_split(workspace):
    for index in range(4):
        workspace.write_ntuple(f"part{index}.root", workspace.generate_events(0.5, first_id=2000 + 1000 * index))

    def get_test_flags(**keys):
        _, table, assignment = load_table(workspace, signal={"files": "part*.root"}, spectators=["event"], **keys)
        return dict(zip(table.spectators["event"].tolist(), assignment.is_test.tolist(), strict=True))

    expected = get_test_flags()
    shutil.move("part0.root", "part9.root")
    assert get_test_flags() == expected
    assert get_test_flags(variables=["y", "w"], cut="x > 0").items() < expected.items()
