import hist
import numpy as np
import pytest
import uproot

from hepmva.config.loader import load_config
from hepmva.loading import splits
from hepmva.loading.events import load_events
from hepmva.loading.inputs import find_inputs
from hepmva.methods import DEFAULT_METHODS

METHODS = DEFAULT_METHODS["binary"]

BY_ID = {"event_id": "event"}


def load_training_set(config):
    loaded = load_config(config)
    table = load_events(loaded, find_inputs(loaded), lambda fraction: None)
    return splits.build_training_set(loaded.config, table, splits.assign_split(loaded, table), 0)


@pytest.mark.slow
def test_negative_weights_count_with_their_sign(workspace):
    workspace.write_ntuple(
        "b.root", workspace.generate_events(0, 1000) | {"w": np.where(np.arange(1000) % 5, 1.0, -1.0)}
    )
    summary = workspace.train(background={"weight": "w"}, methods=list(METHODS))["samples"]["background"]
    assert (summary["sum_weights"], summary["negative_share"]) == (600, 0.2)
    assert summary["effective_events"] == pytest.approx(360)
    assert all(np.isfinite(workspace.read_scores("background")[name]).all() for name in METHODS)


@pytest.mark.slow
def test_a_common_factor_changes_yields_and_no_score(workspace):
    baseline = workspace.train("a", signal={"weight": "w"}, background={"weight": "w"}, methods=list(METHODS))
    tiny = {"weight": "w * 2^-20"}
    scaled = workspace.train("b", signal=tiny, background=tiny, methods=list(METHODS))
    assert scaled["samples"]["signal"]["sum_weights"] == baseline["samples"]["signal"]["sum_weights"] * 2**-20
    for name in METHODS:
        np.testing.assert_array_equal(workspace.read_scores(output="a")[name], workspace.read_scores(output="b")[name])


@pytest.mark.slow
def test_events_of_weight_zero_change_no_fit(workspace):
    workspace.train("a", signal={"weight": "w"}, split=BY_ID, methods=list(METHODS))
    workspace.write_ntuple("zero.root", workspace.generate_events(1.9, first_id=7000) | {"w": np.zeros(600)})
    workspace.train("b", signal={"files": ["zero.root", "s.root"], "weight": "w"}, split=BY_ID, methods=list(METHODS))
    for name in METHODS:
        np.testing.assert_allclose(
            workspace.read_scores(output="a")[name], workspace.read_scores(output="b")[name][600:], atol=1e-9
        )


def test_training_keeps_the_mixture_of_a_class(workspace):
    workspace.write_ntuple("few.root", workspace.generate_events(0, 100) | {"x": np.ones(100, np.float32)})
    workspace.write_ntuple("many.root", workspace.generate_events(0, 10_000) | {"x": np.zeros(10_000, np.float32)})
    many = {"many": {"class": "background", "files": "many.root", "scale": 0.001}}
    config = workspace.write_config(background={"files": "few.root", "scale": 0.9}, more=many, split={"max_train": 500})
    data = load_training_set(config)
    background = data.select_rows(data.target == 0)
    assert np.bincount(background.x[:, 0].astype(int), background.weight) == pytest.approx([10, 90])


@pytest.mark.slow
def test_train_weight_changes_training_alone(workspace):
    baseline = workspace.train("a", signal={"weight": "w"})
    changed = workspace.train("b", signal={"weight": "w", "train_weight": "exp(x)"})
    assert changed["samples"] == baseline["samples"]
    workspace.train("c", signal={"weight": "exp(x)"})
    np.testing.assert_array_equal(
        workspace.read_scores(output="b")["fisher"], workspace.read_scores(output="c")["fisher"]
    )
    np.testing.assert_array_equal(
        workspace.read_scores(output="b")["eval_weight"], workspace.read_scores(output="a")["eval_weight"]
    )


def test_an_evaluation_only_sample_is_counted_and_not_trained_on(workspace):
    workspace.write_ntuple("other.root", workspace.generate_events(1.5, seed=3))
    workspace.train("a")
    results = workspace.train("b", more={"other": {"class": "background", "files": "other.root", "train": False}})
    np.testing.assert_array_equal(
        workspace.read_scores(output="a")["fisher"], workspace.read_scores(output="b")["fisher"]
    )
    assert workspace.read_scores("other", "b")["is_test"].all()
    assert results["background"]["sum_weights"] == pytest.approx(1200)


@pytest.mark.parametrize(
    ("source", "total"),
    [
        (5000, 5000),
        ("5e3", 5000),
        ("2", 2),
        ("1 + 0 * w", 1200),
        ({"tree": "Runs", "expr": "genEventSumw"}, 8000),
        ({"histogram": "counts", "bin": 2}, 6000),
        ({"histogram": "counts"}, 6020),
    ],
)
def test_cross_section_times_luminosity_over_the_generator_sum(workspace, source, total):
    for seed, name in enumerate(("s1.root", "s2.root", "unused.root")):
        columns = workspace.signal | {"y": workspace.generate_events(0.5, seed=seed)["y"]}
        workspace.write_ntuple(name, columns, Runs={"genEventSumw": np.array([1500.0, 2500.0])})
        with uproot.update(name) as file:
            file["counts"] = hist.Hist.new.Reg(2, 0, 2).Double().fill([0.5, 1.5], weight=[10, 3000])
    signal = {"files": "s[12].root", "weight": "w", "cross_section": "0.2 pb", "sum_weights": source, "scale": 3}
    results = workspace.train(signal=signal, background={"weight": "w"}, luminosity="139 /fb", cut="x > 0")
    selected = 2 * workspace.signal["w"][workspace.signal["x"] > 0].sum()
    summary = results["samples"]["signal"]
    assert summary["sum_weights"] == pytest.approx(3 * 200 * 139 * selected / total)
    assert summary["cut_flow"][-1]["sum_weights"] == pytest.approx(summary["sum_weights"])
    assert results["run"]["normalised"]


def test_cancelling_weights_are_flagged(workspace):
    workspace.write_ntuple(
        "i.root", workspace.generate_events(0, 200) | {"w": np.where(np.arange(200) < 102, 1.0, -1.0)}
    )
    interference = {"interference": {"class": "background", "files": "i.root", "weight": "w"}}
    findings = workspace.train(more=interference, split={"test": "event % 2"})["findings"]
    assert [finding["subjects"] for finding in findings if finding["topic"] == "cancelling weights"] == [
        ["interference"]
    ]


def test_no_normalisation_is_labelled(workspace):
    assert "unnormalised" in workspace.run_command("train", workspace.write_config()).stdout


def test_a_nan_weight_matters_only_on_a_selected_event(workspace):
    workspace.write_ntuple("s.root", workspace.signal | {"w": np.where(np.arange(600) == 17, np.nan, 1.0)})
    message = workspace.run_invalid_command("train", workspace.write_config(signal={"weight": "w"}))
    assert all(part in message for part in ("samples.signal.weight", "entry 17", "s.root"))
    assert workspace.train(signal={"weight": "w", "cut": "event != 17"})["samples"]["signal"]["sum_weights"] == 599


@pytest.mark.parametrize("weight", ["0", "-w"])
def test_a_class_needs_a_positive_yield(workspace, weight):
    assert "weights of the background class" in workspace.run_invalid_command(
        "train", workspace.write_config(background={"weight": weight})
    )
