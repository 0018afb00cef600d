"""Spectators and declared auxiliary columns reach learners, fingerprints and scores.root."""

import numpy as np
import pytest

import hepmva
from hepmva.config.auxiliary_columns import AUXILIARY_COLUMNS, AuxiliaryColumn
from hepmva.methods import LEARNERS
from hepmva.methods.linear.logistic import LogisticLearner
from hepmva.pipeline.outputs.scores_file import read_scores

FOLDS = {"folds": 2, "event_id": "event"}
METHODS = {"fisher": None, "recorder": {"type": "logistic", "column": "mass"}}


@pytest.fixture
def received(monkeypatch):
    """Register a learner with a `column` option, and return the training sets that it is given."""
    training_sets = []

    class Recorder(LogisticLearner):
        column: str = "mass"

        def get_auxiliary_names(self):
            return (self.column,)

        def fit(self, data, seed, progress):
            training_sets.append(data)
            return super().fit(data, seed, progress)

    monkeypatch.setitem(LEARNERS, "logistic", Recorder)
    return training_sets


@pytest.mark.parametrize("split", [FOLDS, {"max_train": 200}], ids=["folds", "capped"])
def test_spectator_reaches_every_fit_in_row_order(workspace, received, split):
    spectators = ["mass := 2 * x", "w"]
    workspace.train(methods=METHODS, spectators=spectators, split=split, report={"learning_curve": True})
    assert len({len(data.x) for data in received}) > 1
    for data in received:
        assert list(data.auxiliary) == ["mass"]
        np.testing.assert_array_equal(data.auxiliary["mass"], 2 * data.x[:, 0])


@pytest.mark.slow
def test_only_the_fits_that_use_a_changed_column_are_repeated(workspace, received):
    def list_new_fits(*spectators):
        config = workspace.write_config(methods=METHODS, spectators=list(spectators), split=FOLDS)
        return sorted(workspace.run_and_list_fits("train", config, "-o", "out", "--force"))

    assert len(list_new_fits("mass := 2 * x", "other := w")) == 4
    assert list_new_fits("mass := 2 * x", "other := y") == []
    assert list_new_fits("mass := 3 * x", "other := y") == ["recorder (fold 1 of 2)", "recorder (fold 2 of 2)"]


def test_tuning_repeats_trials_only_if_their_column_changes(workspace, received):
    pytest.importorskip("optuna")
    tune = {"trials": 2, "folds": 2, "methods": ["recorder"], "ranges": {"recorder": {"l1": [0, 0.01]}}}
    for factor, other, expects_fits in [(2, "w", True), (2, "y", False), (4, "y", True)]:
        received.clear()
        spectators = [f"mass := {factor} * x", f"other := {other}"]
        workspace.run_command(
            "tune",
            workspace.write_config(methods=METHODS, spectators=spectators, split=FOLDS, tune=tune),
            "-o",
            "t.yaml",
        )
        (workspace.directory / "t.yaml").unlink()
        assert bool(received) == expects_fits
        for data in received:
            np.testing.assert_array_equal(data.auxiliary["mass"], factor * data.x[:, 0])


def test_one_declaration_is_scaled_blinded_saved_and_read_back(workspace, received, monkeypatch):
    column = AuxiliaryColumn(("doubled",), lambda config, sample: "2 * x", "weight", is_saved=True)
    monkeypatch.setitem(AUXILIARY_COLUMNS, "doubled", column)
    workspace.write_ntuple("d.root", workspace.generate_events(0.2, first_id=5000))
    methods, scaled = {"logistic": {"column": "doubled"}}, {"scale": 4}
    config = workspace.write_config(
        signal=scaled, background=scaled, more={"data": "d.root"}, methods=methods, cut="y > -1"
    )
    record = hepmva.train(config, "out").record
    np.testing.assert_array_equal(received[0].auxiliary["doubled"], 8 * received[0].x[:, 0])
    assert 0 < len(workspace.read_scores("data")["x"]) < 500
    expected = [
        factor * workspace.read_scores(name)["x"] for name, factor in [("signal", 8), ("background", 8), ("data", 2)]
    ]
    events = read_scores(workspace.directory / "out" / "scores.root", record.samples, ["logistic"], record.run)
    np.testing.assert_array_equal(events.auxiliary["doubled"], np.concatenate(expected))


def test_spectator_named_target_is_not_read_back_as_the_target(workspace):
    record = hepmva.train(workspace.write_config(spectators=["target := w"]), "out").record
    assert (
        read_scores(workspace.directory / "out" / "scores.root", record.samples, ["fisher"], record.run).target is None
    )


@pytest.mark.parametrize(
    ("column", "keys", "expected"),
    [
        ("mas", {}, "needs the column 'mas'. Add it to 'spectators'. Did you mean 'mass'?"),
        ("mass", {"tune": {"ranges": {"logistic": {"column": ["mass", "pt"]}}}}, "needs the column 'pt'"),
        ("train_weight", {"signal": {"train_weight": "w"}}, "Set 'samples.background.train_weight'"),
        ("true_log_ratio", {"true_log_ratio": "x", "spectators": ["true_log_ratio := y"]}, "both a spectator"),
    ],
)
def test_unavailable_column_is_a_config_error(workspace, received, column, keys, expected):
    config = workspace.write_config(methods={"logistic": {"column": column}}, **{"spectators": ["mass := x"]} | keys)
    assert expected in " ".join(workspace.run_invalid_command("check", config).split())
