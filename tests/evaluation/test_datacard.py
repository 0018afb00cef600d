"""The datacard is read back by the rules of Combine's DatacardParser.py and ShapeTools.py."""

import re

import numpy as np
import pytest
import uproot

from hepmva.evaluation.records import Channel, ScoreBins, Template, TemplateVariation
from hepmva.evaluation.sensitivity.datacard import build_datacard
from hepmva.evaluation.sensitivity.workspace import build_pyhf_workspace
from hepmva.pipeline.outputs.templates import write_datacard


def read_datacard(path):
    """Return the nominal yields by (bin, process), the effects by source, the data by bin, and the signals."""
    lines = [line.split() for line in path.read_text().splitlines() if not line.startswith(("#", "--"))]
    keywords = [line[0] for line in lines[:10]]
    assert keywords == ["imax", "jmax", "kmax", "shapes", "bin", "observation", "bin", "process", "process", "rate"]
    imax, jmax, kmax, shapes, bins, observations, column_bins, processes, indices, rates = (x[1:] for x in lines[:10])
    assert lines[-1] == ["*", "autoMCStats", "10"]
    assert [int(imax[0]), int(jmax[0]), int(kmax[0])] == [len(bins), len(set(processes)) - 1, len(lines) - 11]
    assert all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in bins + processes)
    file = uproot.open(path.parent / shapes[2])

    def read_shape(channel, process, source=""):
        pattern = shapes[4 if source else 3].replace("$PROCESS", process).replace("$CHANNEL", channel)
        histogram = file[pattern.replace("$SYSTEMATIC", source)]
        assert histogram.classname == "TH1D"
        assert histogram.values().min() >= 0
        assert histogram.values().sum() > 0
        return histogram.values()

    columns = list(zip(column_bins, processes, strict=True))
    nominal = {column: read_shape(*column) for column in columns}
    data = {name: read_shape(name, "data_obs") for name in bins}
    assert [values.sum() for values in nominal.values()] == pytest.approx(list(map(float, rates)))
    assert [values.sum() for values in data.values()] == pytest.approx(list(map(float, observations)))
    signals = {name for name, index in zip(processes, indices, strict=True) if int(index) <= 0}
    assert {channel for channel, process in columns if process not in signals} == set(bins)
    effects = {}
    for source, kind, *cells in lines[10:-1]:
        assert source not in effects
        effects[source] = {
            column: [read_shape(*column, source + side) for side in ("Down", "Up")]
            if kind == "shape"
            else list(map(float, cell.split("/")))
            for column, cell in zip(columns, cells, strict=True)
            if cell != "-"
        }
    file.close()
    return nominal, effects, data, signals


def make_template(sample_class, yields, extrapolation_error=0.0, **variations):
    return Template(
        sample_class=sample_class,
        sum_weights=yields,
        sum_squared_weights=[0.5] * len(yields),
        extrapolation_error=extrapolation_error,
        variations={
            name: TemplateVariation(kind=kind, up=up, down=down) for name, (kind, up, down) in variations.items()
        },
    )


def make_channel(name="score", observed=None, **samples):
    return Channel(name=name, edges=(0, 0.7, 1), samples=samples, observed=observed)


def write_and_read(directory, *channels):
    write_datacard(directory / "bdt.txt", channels)
    return read_datacard(directory / "bdt.txt")


def test_card_holds_channels_processes_and_sources(tmp_path):
    samples = {
        "zz": make_template("background", [10, 4], 0.1, jes=("shape", [11, 5], [9, 3.5])),
        "ggh": make_template("signal", [1, 2], lumi=("norm", [1.1, 2.2], [0.8, 1.6])),
        "vbf": make_template("signal", [0.5, 1]),
    }
    nominal, effects, data, signals = write_and_read(
        tmp_path, make_channel("low", **samples), make_channel("high", **samples)
    )
    assert signals == {"ggh", "vbf"}
    assert len(nominal) == 6
    assert effects["lumi"] == {("low", "ggh"): [0.8, 1.1], ("high", "ggh"): [0.8, 1.1]}
    assert effects["extrapolation_zz"]["low", "zz"] == pytest.approx(np.exp([-0.1, 0.1]))
    np.testing.assert_allclose(effects["jes"]["high", "zz"], [[9, 3.5], [11, 5]])
    np.testing.assert_allclose(data["low"], [11.5, 7])
    assert "ASIMOV" in (tmp_path / "bdt.txt").read_text()
    with uproot.open(tmp_path / "bdt.shapes.root") as file:
        np.testing.assert_allclose(file["low/zz"].variances(), 0.5)


def test_unblinded_data_is_the_observation(tmp_path):
    channel = make_channel(observed=(12, 3), s=make_template("signal", [1, 2]), b=make_template("background", [9, 4]))
    np.testing.assert_array_equal(write_and_read(tmp_path, channel)[2]["score"], [12, 3])
    assert "ASIMOV" not in (tmp_path / "bdt.txt").read_text()


def test_negative_bins_and_empty_processes_preserve_background_totals(tmp_path):
    channel = make_channel(
        s=make_template("signal", [-1, 2]),
        large=make_template("background", [10, 4]),
        nlo=make_template("background", [2, -1], jes=("shape", [3, -2], [1, 0.5])),
        empty=make_template("background", [0, 0], jes=("shape", [0.25, 0], [0, 0])),
    )
    nominal, effects, _, _ = write_and_read(tmp_path, channel)
    assert ("score", "empty") not in nominal
    np.testing.assert_allclose(nominal["score", "s"], [0, 2])
    np.testing.assert_allclose(nominal["score", "large"] + nominal["score", "nlo"], [12, 3])
    np.testing.assert_allclose(np.sum(list(effects["jes"].values()), axis=0), [[11, 4.5], [13.25, 2]])
    assert '"nlo" was negative in bins [2]' in (tmp_path / "bdt.txt").read_text()


def test_bins_and_channels_without_background_are_removed(tmp_path):
    signal = make_template("signal", [1, 2], jes=("shape", [0, 0], [1, 3]))
    included = make_channel("a", (4, 1), s=signal, b=make_template("background", [5, -0.1]))
    omitted = make_channel("b", (0, 1), s=signal, b=make_template("background", [0, 0]))
    nominal, effects, data, _ = write_and_read(tmp_path, included, omitted)
    assert {name: values.tolist() for name, values in data.items()} == {"a": [4, 0]}
    np.testing.assert_allclose(nominal["a", "s"], [1, 0])
    np.testing.assert_allclose(effects["jes"]["a", "s"], [[1, 0], [0.01, 0]])
    assert build_datacard([omitted], "shapes.root") is None


def test_names_are_safe_and_distinct(tmp_path):
    background = make_template("background", [5, 1], r=("norm", [10, 2], [2.5, 0.5]))
    samples = dict.fromkeys(["t t", "t_t", "data_obs", "2l\nrate 1", "τ"], background)
    nominal, effects, _, _ = write_and_read(
        tmp_path, make_channel("4 mu", s=make_template("signal", [1, 2]), **samples)
    )
    assert [process for _, process in nominal] == ["s", "t_t_2", "t_t", "data_obs_2", "_2l_rate_1", "tau"]
    assert list(effects) == ["r_2"]


def test_adjusted_templates_equal_those_of_the_workspace(tmp_path):
    channel = make_channel(
        s=make_template("signal", [-1, 2], jes=("shape", [0.5, 3], [-2, 1])),
        b=make_template("background", [10, 4], jes=("shape", [12, 9], [8, -1]), fakes=("norm", [25, 10], [-5, -2])),
    )
    nominal, effects, _, _ = write_and_read(tmp_path, channel)
    bins = ScoreBins(edges=channel.edges, samples=channel.samples, significance=None, enough_background=True)
    for sample in build_pyhf_workspace(bins)["channels"][0]["samples"]:
        column, modifiers = ("score", sample["name"]), {item["name"]: item["data"] for item in sample["modifiers"]}
        np.testing.assert_allclose(nominal[column], sample["data"])
        np.testing.assert_allclose(effects["jes"][column], [modifiers["jes"]["lo_data"], modifiers["jes"]["hi_data"]])
    assert effects["fakes"]["score", "b"] == pytest.approx([modifiers["fakes"]["lo"], modifiers["fakes"]["hi"]])
    np.testing.assert_allclose(effects["jes"]["score", "b"][0], [8, 0.04])
    for note in ("the negative signal in bins [1]", '"jes" removes a bin\'s background'):
        assert note in (tmp_path / "bdt.txt").read_text()


def test_variation_that_removes_one_of_two_processes_is_limited(tmp_path):
    small = make_template("background", [2, 1], jes=("shape", [3, 2], [0, 0]))
    channel = make_channel(s=make_template("signal", [1, 2]), large=make_template("background", [9, 4]), small=small)
    np.testing.assert_allclose(write_and_read(tmp_path, channel)[1]["jes"]["score", "small"][0], [2e-3, 1e-3])
