"""The written fit templates, against plain histograms of scores.root."""

import numpy as np
import pandas as pd
import pytest
import uproot

import hepmva
from hepmva.utils.errors import InputError

MASS_EDGES = [110, 120, 124, 126, 130, 140]
CHANNELS = {"binning": "optimal", "channels": 3, "observable": {"mass": MASS_EDGES}}


def make_table(seed, x_mean=0.0, y_mean=0.0, count=3000):
    rng = np.random.default_rng(seed)
    mass = rng.normal(125, 3, count) if x_mean > 0 else 100 + rng.exponential(25, count)
    return pd.DataFrame({"x": rng.normal(x_mean, 1, count), "y": rng.normal(y_mean, 1, count), "mass": mass})


def train_toy(directory, samples=None, **keys):
    config = {
        "samples": {"signal": {"files": make_table(1, 1.5), "yield": 30}, "background": {"files": make_table(2)}},
        "variables": ["x", "y"],
        "spectators": ["mass"],
        "methods": ["fisher"],
        "report": {"figures": False},
    }
    config["samples"] |= samples or {}
    return hepmva.train(config | keys, directory)


@pytest.mark.slow
def test_channels_in_a_signal_region_match_the_scores_file(tmp_path):
    data = {"data": {"files": make_table(3)}}
    results = train_toy(tmp_path, data, templates=CHANNELS, unblind=True, signal_region="y > -1")
    file = uproot.open(tmp_path / "templates" / "fisher.root")
    for channel in results.methods["fisher"].score_bins.get_channels():
        low, high = channel.score_range
        for sample, key in (("signal", "signal"), ("background", "background"), ("data", "data_obs")):
            rows = uproot.open(tmp_path / "scores.root")[sample].arrays(library="pd").query("y > -1")
            rows = rows[rows.fisher.between(low or -np.inf, high or np.inf, "left")]
            weight = rows.weight if sample == "data" else rows.eval_weight
            values, edges = file[f"{channel.name}/{key}"].to_numpy()
            # The signal region rescales the test rows of a sample to the yield of all its rows in the region.
            assert values == pytest.approx(np.histogram(rows.mass, edges, weights=weight)[0], rel=0.02)
            if sample == "data":
                assert channel.observed == tuple(np.histogram(rows.mass, edges)[0])
    assert "merged fit bins" in [finding.topic for finding in results.findings]


@pytest.mark.slow
def test_each_hypothesis_has_channels_of_an_input_variable(tmp_path):
    samples = {
        name: {"class": "signal", "files": make_table(seed, seed / 2), "yield": 30, "hypothesis": {"m": seed}}
        for name, seed in (("signal", 3), ("heavy", 4))
    }
    templates = CHANNELS | {"observable": {"y": [-9, 0, 9]}}
    results = train_toy(tmp_path, samples, templates=templates, split={"folds": 2, "event_id": "Entry$"})
    for entry, sample in zip(results.hypotheses, samples, strict=True):
        channels = entry.methods["fisher"].score_bins.get_channels()
        assert [channel.observable for channel in channels] == ["y"] * 3
        assert sum(sum(channel.samples[sample].sum_weights) for channel in channels) == pytest.approx(30)


@pytest.mark.parametrize("keys", [{}, {"unblind": True, "blind": "x > 100"}])
def test_blinded_data_is_not_observed(tmp_path, keys):
    results = train_toy(tmp_path, {"data": {"files": make_table(3)}}, templates={"edges": [0, 0.5, 0.999, 1]}, **keys)
    assert results.methods["fisher"].score_bins.get_channels()[0].observed is None
    assert uproot.open(tmp_path / "templates" / "fisher.root").keys(cycle=False) == ["signal", "background"]
    assert "sparse fit bins" in [finding.topic for finding in results.findings]


@pytest.mark.slow
@pytest.mark.parametrize("templates", [{"binning": "optimal"}, {"signal": "top", "observable": {"mass": MASS_EDGES}}])
def test_multiclass_has_a_channel_for_each_class(tmp_path, templates):
    classes = ["background", "signal", "top"]
    results = train_toy(tmp_path, {"top": {"files": make_table(3, 0, 1.5)}}, classes=classes, templates=templates)
    bins = results.methods["fisher"].score_bins
    signals = [name for name, template in bins.samples.items() if template.sample_class == "signal"]
    assert signals == [templates.get("signal", "signal")]
    file = uproot.open(tmp_path / "templates" / "fisher.root")
    for sample in classes:
        rows = uproot.open(tmp_path / "scores.root")[sample].arrays(library="pd")
        predicted = rows[[f"fisher_{name}" for name in classes]].to_numpy().argmax(axis=1)
        for index, name in enumerate(classes):
            values, edges = file[f"{name}/{sample}"].to_numpy()
            column = rows["mass" if "observable" in templates else f"fisher_{name}"]
            assert values == pytest.approx(
                np.histogram(column, edges, weights=rows.eval_weight * (predicted == index))[0]
            )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"templates": {"edges": [0, 1, 0.5]}}, "increasing order"),
        ({"templates": {"edges": [0, 1], "binning": "optimal"}}, "cannot be combined"),
        ({"templates": {"channels": 3}}, "needs an 'observable'"),
        ({"templates": CHANNELS | {"bins": 5}}, "'bins' has no effect"),
        ({"templates": {"observable": {"mass": [0, 1], "x": [0, 1]}}}, "needs one name"),
        ({"templates": {"observable": {"mas": [0, 1]}}}, "not a spectator or variable"),
        ({"templates": {"signal": "signal"}}, "multiclass run"),
        ({"templates": {"signal": "higgs"}, "classes": ["signal", "background"]}, "'higgs' is not a class"),
        ({"templates": CHANNELS, "classes": ["signal", "background"]}, "one channel for each class"),
        ({"templates": CHANNELS, "target": "mass", "methods": ["bdt"]}, "a regression has no fit templates"),
    ],
)
def test_invalid_templates_are_config_errors(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        train_toy(tmp_path, **keys)
