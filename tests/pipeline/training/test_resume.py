import os

import numpy as np
import pytest

import hepmva
from hepmva.cli.commands import get_shard_status
from hepmva.methods import LEARNERS

FOLDS = {"folds": 3, "event_id": "event"}
TRAIN = ("train", "c.yaml", "-o", "out")
APPLY = ("apply", "out", "in*.root", "-o", "scored/")


def list_stored_fits(workspace):
    return sorted((workspace.directory / "out/.hepmva/tasks").glob("*.fit"))


@pytest.mark.slow
def test_stored_fits_reproduce_outputs(workspace):
    methods = [method_type for method_type, learner in LEARNERS.items() if learner().needs_variables()]
    workspace.train(methods=methods)
    first = workspace.read_outputs()
    assert workspace.run_and_list_fits(*TRAIN) == []
    assert workspace.read_outputs() == first


@pytest.mark.slow
def test_adding_a_method_trains_only_that_method(workspace):
    workspace.train(methods=["fisher", "likelihood"], split=FOLDS)
    workspace.write_config(methods=["qda", "fisher", "likelihood"], split=FOLDS, working_points=[{"best": "asimov"}])
    assert workspace.run_and_list_fits(*TRAIN) == [f"qda (fold {fold} of 3)" for fold in (1, 2, 3)]
    workspace.run_command("train", "c.yaml", "-o", "reference")
    assert workspace.read_outputs() == workspace.read_outputs("reference")
    assert len(workspace.run_and_list_fits(*TRAIN, "--fresh")) == 9


@pytest.mark.slow
def test_changed_list_invalidates_only_methods_that_use_it(workspace):
    pytest.importorskip("torch")
    workspace.train()
    methods = {"fisher": None, "rnn": {"epochs": 2}}
    workspace.write_config(methods=methods, objects={"jets": {"features": ["Jet_pt"]}})
    assert workspace.run_and_list_fits(*TRAIN) == ["rnn"]
    first = workspace.read_outputs()
    assert workspace.run_and_list_fits(*TRAIN) == []
    assert workspace.read_outputs() == first
    workspace.write_config(methods=methods, objects={"jets": {"features": ["Jet_pt"], "cut": "Jet_pt > 5"}})
    assert workspace.run_and_list_fits(*TRAIN) == ["rnn"]


@pytest.mark.parametrize(
    "setting",
    [
        "seed=2",
        "cut=x > -2",
        "samples.signal.weight=w",
        "samples.background.train_weight=w",
        "methods.bdt.trees=6",
        "methods.bdt.transform=pca",
        "variables=[y, x]",
        "variables=[x, {name: y, expr: y, missing: 0}]",
        "variables=[x, z := y]",
        "split.test=event % 3 == 0",
        "split.max_train=200",
    ],
)
@pytest.mark.slow
def test_changed_config_invalidates_stored_fit(workspace, setting):
    workspace.train(methods={"bdt": {"trees": 5}, "cuts": None}, split={"test": "event % 2 == 1"})
    assert "bdt" in workspace.run_and_list_fits(*TRAIN, "--set", setting)
    workspace.run_command("train", "c.yaml", "-o", "reference", "--set", setting)
    assert workspace.read_outputs() == workspace.read_outputs("reference")
    assert len(list_stored_fits(workspace)) == 2


@pytest.mark.parametrize("entry", [0, 1], ids=["training", "test"])
def test_changed_value_is_detected_with_same_size_and_mtime(workspace, entry):
    path = workspace.directory / "s.csv"

    def write_csv(digit):
        x = [f"{value:.3f}" for value in workspace.signal["x"]]
        x[entry] = f"{digit}.000"
        path.write_text("x,y\n" + "".join(f"{a},{b}\n" for a, b in zip(x, workspace.signal["y"], strict=True)))
        os.utime(path, (1e9, 1e9))

    write_csv(1)
    workspace.train(signal={"files": "s.csv"}, split={"test": "Entry$ % 2 == 1"})
    before = workspace.read_scores()["fisher"][entry]
    write_csv(2)
    assert get_shard_status(TRAIN).find_unfinished(1) == [0]
    assert workspace.run_and_list_fits(*TRAIN) == ["fisher"]
    assert workspace.read_scores()["fisher"][entry] > before


def test_moved_files_reuse_stored_fit(workspace):
    workspace.train()
    (workspace.directory / "s.root").rename(workspace.directory / "moved.root")
    workspace.write_config(signal={"files": "moved.root"})
    assert workspace.run_and_list_fits(*TRAIN) == []


@pytest.mark.slow
def test_corrupt_fit_is_retrained(workspace):
    workspace.train(methods={"bdt": {"trees": 5}})
    first, [path], rng = workspace.read_outputs(), list_stored_fits(workspace), np.random.default_rng(0)
    original = path.read_bytes()
    flipped = [bytearray(original) for _ in range(3)]
    for content in flipped:
        content[rng.integers(len(original))] ^= 4
    for content in (b"", original[: len(original) // 2], *flipped):
        path.write_bytes(content)
        workspace.run_command(*TRAIN)
        assert workspace.read_outputs() == first


def test_data_scores_are_not_stored(workspace):
    data = workspace.generate_events(0.3, first_id=5000)
    workspace.write_ntuple("d.root", data)
    workspace.train(more={"data": {"files": "d.root"}}, split=FOLDS)
    model, content = hepmva.load_results("out").model(), b"".join(p.read_bytes() for p in list_stored_fits(workspace))
    assert all(score.tobytes() in content for score in model.predict(workspace.signal))
    assert not any(score.tobytes() in content for score in model.predict(data))
    saved = workspace.read_scores("data")
    scores = model.predict(data)
    assert len(saved["fisher"]) > 0
    assert np.array_equal(saved["fisher"], scores[scores <= saved["fisher"].max()])


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 4, 50])
def test_shards_partition_fits_and_unsharded_run_gathers_them(workspace, count):
    workspace.write_config(
        methods=["fisher", "qda"], split=FOLDS, report={"learning_curve": True, "drop_variables": True}
    )
    all_fits = workspace.run_and_list_fits("train", "c.yaml", "-o", "reference")
    assert get_shard_status(TRAIN).find_unfinished(count) == list(range(min(count, 42)))
    fits_by_shard = [workspace.run_and_list_fits(*TRAIN, "--shard", f"{index}/{count}") for index in range(1, count)]
    assert [path.name for path in (workspace.directory / "out").glob("*")] == [".hepmva"] * (count > 1)
    assert get_shard_status(TRAIN).find_unfinished(count) == [0]
    fits_by_shard.append(workspace.run_and_list_fits(*TRAIN))
    assert sorted(fit for fits in fits_by_shard for fit in fits) == sorted(all_fits)
    assert max(map(len, fits_by_shard)) <= -(-42 // count)
    assert workspace.read_outputs() == workspace.read_outputs("reference")


@pytest.mark.slow
def test_other_run_preserves_ungathered_fits(workspace):
    workspace.write_config(methods=["fisher", "qda"])
    workspace.run_command(*TRAIN, "--shard", "0/1")
    assert len(workspace.run_and_list_fits(*TRAIN, "--set", "seed=2")) == 2
    assert workspace.run_and_list_fits(*TRAIN) == []
    assert len(list_stored_fits(workspace)) == 2


def test_fits_from_other_version_cause_warning(workspace):
    workspace.run_command("train", workspace.write_config(), "-o", "out", "--shard", "0/1")
    [path] = list_stored_fits(workspace)
    path.rename(path.with_name(f"other{path.name}"))
    with pytest.warns(hepmva.HepmvaWarning, match="1 fits .* another version"):
        hepmva.train("c.yaml", "out")


@pytest.mark.slow
def test_shard_status_lists_unfinished_tasks(workspace):
    workspace.write_config(methods=["fisher", "qda"])
    workspace.run_command(*TRAIN, "--shard", "0/1")
    assert (get_shard_status(TRAIN).find_unfinished(2), get_shard_status(TRAIN).needs_gathering) == ([], True)
    workspace.run_command(*TRAIN)
    workspace.run_command("report", "out")
    assert not get_shard_status(TRAIN).needs_gathering
    (workspace.directory / "out/scores.root").unlink()
    assert get_shard_status(TRAIN).needs_gathering
    workspace.write_config(methods=["fisher", "qda", "likelihood"])
    assert get_shard_status(TRAIN).find_unfinished(3) == [2]
    assert get_shard_status([*TRAIN, "--fresh"]).find_unfinished(3) == [0, 1, 2]
    list_stored_fits(workspace)[0].unlink()
    assert len(get_shard_status(TRAIN).find_unfinished(3)) == 2
    with pytest.raises(hepmva.InputError, match="nothing"):
        get_shard_status([*TRAIN, "--set", "cut=nothing > 1"])


@pytest.mark.parametrize(
    ("shard", "expected"), [("4/4", "count from 0"), ("1", "I/N"), ("0/0", "I/N"), ("-1/2", "I/N"), ("a/b", "I/N")]
)
def test_invalid_shard_is_rejected(workspace, shard, expected):
    assert expected in workspace.run_invalid_command("train", workspace.write_config(), f"--shard={shard}")


@pytest.fixture
def inputs(workspace):
    workspace.train()
    for index in range(5):
        workspace.write_ntuple(f"in{index}.root", workspace.generate_events(0.2, 50, first_id=100 * index))


def run_and_list_scored_files(workspace, *arguments):
    return [
        line.split()[-1] for line in workspace.run_command(*APPLY, *arguments).stderr.splitlines() if "Scoring" in line
    ]


def test_apply_scores_only_unfinished_files(workspace, inputs):
    assert run_and_list_scored_files(workspace, "--shard", "1/2") == ["in1.root", "in3.root"]
    assert (
        run_and_list_scored_files(workspace, "--shard", "1/2")
        == run_and_list_scored_files(workspace, "--shard", "7/9")
        == []
    )
    assert get_shard_status(APPLY).find_unfinished(2) == [0]
    assert run_and_list_scored_files(workspace) == ["in0.root", "in2.root", "in4.root"]
    assert get_shard_status(APPLY).find_unfinished(2) == []
    assert (
        len(workspace.run_command(*APPLY).stdout.split()) == len(run_and_list_scored_files(workspace, "--force")) == 5
    )
    model = hepmva.load_results("out").model()
    for index in range(5):
        expected = model.predict(workspace.read_tree(f"in{index}.root"))
        assert np.array_equal(workspace.read_tree(f"scored/in{index}.root")["fisher"], expected)
    with pytest.raises(hepmva.InputError, match="no branch 'typo'"):
        get_shard_status([*APPLY[:-1], "other/", "--keep", "typo"])
    assert "directory" in workspace.run_invalid_command("apply", "out", "in*.root", "-o", "all.root", "--shard", "0/2")


def test_submitted_shard_fails_if_file_list_changed(workspace, inputs):
    seal = get_shard_status(APPLY).tasks_digest
    assert run_and_list_scored_files(workspace, "--shard", f"0/2{seal}") == ["in0.root", "in2.root", "in4.root"]
    workspace.write_ntuple("in.root", workspace.signal)
    assert "Submit again" in workspace.run_invalid_command(*APPLY, "--shard", f"1/2{seal}")


def test_invalid_inputs_are_reported_after_others_are_scored(workspace, inputs):
    (workspace.directory / "in1.root").write_text("not ROOT")
    workspace.write_ntuple("in3.root", {"x": np.zeros(3)})
    message = workspace.run_invalid_command(*APPLY).partition("Error: ")[2]
    assert all(part in message for part in ("in1.root", "in3.root", "2 of the 5 files are not scored"))
    assert sorted(path.name for path in (workspace.directory / "scored").iterdir()) == [
        "in0.root",
        "in2.root",
        "in4.root",
    ]
    with pytest.raises(hepmva.InputError, match="predict"):
        hepmva.apply("out", workspace.signal, "scores.root")


@pytest.mark.parametrize("change", ["input", "friend", "model", "option", "foreign"])
def test_apply_rejects_outdated_or_foreign_output(workspace, inputs, change):
    for index in range(5):
        workspace.write_ntuple(f"friend{index}.root", {"z": np.zeros(50)})
    arguments = [*APPLY, "--friend", "friend*.root"]
    workspace.run_command(*arguments)
    if change == "input":
        workspace.write_ntuple("in0.root", workspace.generate_events(0.9, 50))
    elif change == "friend":
        workspace.write_ntuple("friend0.root", {"z": np.ones(50)})
    elif change == "model":
        workspace.train(seed=2)
    elif change == "option":
        arguments += ["--var", "x=x+1"]
    else:
        (workspace.directory / "scored/in0.root").write_text("mine")
    before = workspace.read_files("scored")
    assert "in0.root' exists" in workspace.run_invalid_command(*arguments)
    assert workspace.read_files("scored") == before
