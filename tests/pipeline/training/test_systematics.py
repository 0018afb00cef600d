"""Systematic variations, against plain numpy histograms of the shifted events."""

import json

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot

import hepmva
from hepmva.utils import hashing
from hepmva.utils.errors import InputError

CLASSES = ("signal", "background")
SHIFTS = {"up": {"x": "x * 1.1 + 0.1"}, "down": {"x": "x - 0.2"}}


def make_events(class_name, count=2400, candidate_count=1):
    rng = np.random.default_rng(len(class_name))
    is_signal = class_name == "signal"
    frame = pd.DataFrame({name: rng.normal(is_signal, 1, count) for name in ("x", "y", "m")})
    ids = rng.permutation(count) // candidate_count + 100_000 * is_signal
    return frame.assign(event=ids, w=rng.normal(1, 0.6, count), pu=rng.uniform(0.8, 1.4, count))


def shift_events(frame, direction):
    return frame.assign(x=frame.x * 1.1 + 0.1 if direction == "up" else frame.x - 0.2)


def make_config(frames, systematics, **changes):
    return {
        "samples": {name: {"files": frames[name], "weight": "w", "scale": 0.1} for name in CLASSES},
        "define": {"total": "x + y"},
        "cut": "total > -0.5",
        "variables": ["x", "y"],
        "spectators": ["m"],
        "split": {"event_id": "event"},
        "methods": {"model": {"type": "fisher"}},
        "working_points": [{"cut": 0.6}],
        "report": {"figures": False},
        "systematics": systematics,
    } | changes


@pytest.fixture(scope="module")
def frames():
    return {name: make_events(name) for name in CLASSES}


def compute_reference(config, model, nominal, varied, edges, weight="w"):
    """Return the histogram of the varied events, and the yields before and after the working point's cut."""

    def select_rows(frame):
        frame = frame[frame.x + frame.y > -0.5]
        draw = hashing.hash_to_uniform(hashing.hash_integers(frame.event.to_numpy(), 1), "test")
        is_in_region = frame.eval(config.get("signal_region", "x == x"))
        return frame.assign(is_test=(draw < 0.5) | ("folds" in config["split"]), is_in_region=is_in_region)

    nominal, varied = select_rows(nominal), select_rows(varied)
    reference = nominal.w * nominal.is_in_region
    varied = varied.assign(score=model.predict(varied))
    if rank := config.get("best_candidate"):
        varied = varied.loc[varied.groupby("event")[rank].idxmax()]
        by_event = nominal.groupby("event")
        reference *= (
            1 / by_event.w.transform("size") if rank == "score" else nominal[rank] == by_event[rank].transform("max")
        )
    weights = 0.1 * varied.eval(weight) * varied.is_test * varied.is_in_region
    weights *= reference.sum() / reference[nominal.is_test].sum()
    histogram = np.histogram(varied.score, [-np.inf, *edges[1:-1], np.inf], weights=weights)[0]
    return histogram, weights.sum(), weights[varied.score >= 0.6].sum()


def get_channel(results, method="model"):
    return results.record.methods[method].score_bins.get_channels()[0]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        pytest.param(
            {"split": {"event_id": "event", "folds": 3}, "methods": {"model": {"type": "bdt", "trees": 20}}},
            marks=pytest.mark.slow,
        ),
        pytest.param({"signal_region": "x < 1.5"}, marks=pytest.mark.slow),
        pytest.param({"best_candidate": "score", "signal_region": "m > -1"}, marks=pytest.mark.slow),
        pytest.param({"best_candidate": "x"}, marks=pytest.mark.slow),
    ],
)
def test_templates_and_working_points_match_numpy(tmp_path, changes):
    frames = {name: make_events(name, candidate_count=2 if "best_candidate" in changes else 1) for name in CLASSES}
    shuffled = {
        side: {name: shift_events(frames[name], side).sample(frac=1, random_state=1) for name in CLASSES}
        for side in SHIFTS
    }
    systematics = {
        "lumi": {"norm": "2%"},
        "pileup": {"weight": "w * pu", "samples": ["background"]},
        "scale": {"vary": SHIFTS},
        "alternative": {"files": shuffled},
    }
    config = make_config(frames, systematics, **changes)
    results = hepmva.train(config, tmp_path)
    model, channel = hepmva.load(tmp_path / "models/model.hepmva"), get_channel(results)
    point = json.loads((tmp_path / "results.json").read_text())["methods"]["model"]["working_points"][0]
    for name, frame in frames.items():
        template = channel.samples[name]
        nominal, total, passing = compute_reference(config, model, frame, frame, channel.edges)
        assert template.sum_weights == pytest.approx(nominal)
        assert template.variations["lumi"].down == pytest.approx(0.98 * nominal)
        assert point["systematics"]["lumi"][f"{name}_yield"]["up"] == pytest.approx(0.02 * passing)
        assert point["systematics"]["lumi"][f"{name}_efficiency"] == {"up": 0, "down": 0}
        for side in SHIFTS:
            expected, varied_total, varied_passing = compute_reference(
                config, model, frame, shift_events(frame, side), channel.edges
            )
            for source in ("scale", "alternative"):
                assert getattr(template.variations[source], side) == pytest.approx(expected)
                shifts = point["systematics"][source]
                assert shifts[f"{name}_yield"][side] == pytest.approx(varied_passing - passing)
                assert shifts[f"{name}_efficiency"][side] == pytest.approx(
                    varied_passing / varied_total - passing / total
                )
        assert template.variations["scale"].up_errors == pytest.approx(template.variations["alternative"].up_errors)
        sizes = [max(map(abs, shifts[f"{name}_yield"].values())) for shifts in point["systematics"].values()]
        assert point[f"{name}_yield_systematic"] == pytest.approx(np.linalg.norm(sizes))
    pileup = template.variations["pileup"]
    expected = compute_reference(config, model, frame, frame, channel.edges, "w * pu")[0]
    assert pileup.up == pytest.approx(expected)
    assert pileup.down == pytest.approx(2 * nominal - expected)
    assert pileup.symmetrised
    assert "pileup" not in channel.samples["signal"].variations


def iter_channels(record):
    for entry in (record, *getattr(record, "hypotheses", ())):
        for method in entry.methods.values():
            yield from method.score_bins.get_channels()


def add_hypotheses(config, frames):
    config["samples"]["signal"]["hypothesis"] = {"mass": 1}
    heavy = make_events("heavy").eval("x = x + 2").eval("event = event + 200000")
    config["samples"]["heavy"] = {"class": "signal", "files": heavy, "weight": "w", "hypothesis": {"mass": 2}}
    config["methods"] = {"fisher": None, "scan": {"type": "bdt", "trees": 10, "parameterised": True}}


def add_class(config, frames):
    config["samples"]["third"] = {"files": make_events("third").eval("y = y - 1"), "weight": "w"}
    config.update(classes=[*CLASSES, "third"], templates={"signal": "signal"})


def add_blinded_data(config, frames):
    config["samples"] = {"data": make_events("data")} | config["samples"]
    config.update(templates={"channels": 2, "observable": {"m": [-1, 0, 1, 2]}})


def add_reweighting(config, frames):
    config["samples"]["background"] |= {"reweight": {"to": "signal", "variables": ["m"], "apply_to": "all"}}
    config["samples"]["signal"] |= {"scale": 1, "yield": 12}


def add_methods(config, frames):
    categories = {"low": "m < 0", "high": "m >= 0"}
    config["methods"] = {"old": {"score": "total"}, "split": {"type": "fisher", "categories": categories}}
    config["split"] |= {"max_test": 500}


def add_test_expression(config, frames):
    config["split"] |= {"test": "pu > 1"}
    config["samples"]["signal"] |= {"sum_weights": "w"}
    config["samples"]["other"] = {"class": "background", "files": make_events("other"), "weight": "w", "train": False}


@pytest.mark.slow
@pytest.mark.parametrize(
    "modify", [add_hypotheses, add_class, add_blinded_data, add_reweighting, add_methods, add_test_expression]
)
def test_identity_shift_with_doubled_weights_doubles_the_templates(tmp_path, frames, modify, monkeypatch):
    monkeypatch.setattr("hepmva.io.source.CHUNK_ENTRIES", 1000)
    config = make_config(frames, {})
    modify(config, frames)
    copies = {
        name: sample["files"].sample(frac=1, random_state=0)
        for name, sample in config["samples"].items()
        if name != "data"
    }
    config["systematics"] = {
        "weight": {"weight": "2 * w"},
        "shift": {"weight": "2 * w", "vary": {"x": "1 * x"}},
        "copy": {"weight": "2 * w", "files": {"up": copies}},
    }
    for channel in iter_channels(hepmva.train(config, tmp_path).record):
        for template in channel.samples.values():
            assert template.variations.keys() == config["systematics"].keys()
            for variation in template.variations.values():
                assert variation.up == pytest.approx(2 * np.array(template.sum_weights))
                assert np.square(variation.up_errors) == pytest.approx(template.sum_squared_weights)


@pytest.mark.slow
@pytest.mark.parametrize("split", [{}, {"test": "x > y"}, {"event_id": "event", "folds": 2}])
def test_entering_events_get_the_side_that_they_have_without_the_cut(tmp_path, frames, split):
    systematics = {"open": {"vary": {"m": "m + 100"}}, "scale": {"vary": {"x": "x + 0.5"}, "symmetrise": False}}
    results = hepmva.train(make_config(frames, systematics, cut="m > 0", split=split), tmp_path / "cut")
    rows = hepmva.train(make_config(frames, {}, cut=None, split=split), tmp_path / "all").events()
    frame, is_test = frames["signal"], rows.is_test[: len(frames["signal"])]
    scale = 0.1 * frame.w[frame.m > 0].sum() / frame.w[(frame.m > 0) & is_test].sum()
    edges, template = [-1, *get_channel(results).edges[1:-1], 2], get_channel(results).samples["signal"]
    model, weights = results.model(), scale * frame.w * is_test
    assert template.variations["open"].up == pytest.approx(
        np.histogram(model.predict(frame), edges, weights=weights)[0]
    )
    shifted = np.histogram(model.predict(frame.assign(x=frame.x + 0.5)), edges, weights=weights * (frame.m > 0))[0]
    assert template.variations["scale"].up == pytest.approx(shifted)
    assert template.variations["scale"].down == template.sum_weights


def write_jet_files(directory):
    events = {}
    for name in CLASSES:
        rng = np.random.default_rng(len(name))
        counts = rng.integers(0, 4, 800)
        pt = ak.unflatten(rng.exponential(60 if name == "signal" else 30, counts.sum()), counts)
        events[name] = ak.Array({"Jet_pt": pt, "event": np.arange(800), "y": rng.normal(size=800)})
        with uproot.recreate(directory / f"{name}.root") as file:
            shifted = ak.with_field(events[name], pt * 1.25, "Jet_pt")[::-1]
            for tree, array in ("Events", events[name]), ("Events_up", shifted):
                file.mktree(tree, {field: array[field] for field in array.fields})
    return events


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"per_object": "Jet", "cut": "Jet_pt > 20", "variables": ["Jet_pt", "y"], "methods": ["fisher"]},
        {
            "cut": "Sum$(Jet_pt > 20) > 0",
            "objects": {"jets": {"features": ["Jet_pt"], "cut": "Jet_pt > 20", "max_length": 3}},
            "methods": {"rnn": {"epochs": 1}},
        },
    ],
)
def test_shifted_jets_match_an_alternative_tree(tmp_path, changes):
    write_jet_files(tmp_path)
    config = {
        "samples": {name: {"files": tmp_path / f"{name}.root", "tree": "Events"} for name in CLASSES},
        "split": {"event_id": "event"},
        "report": {"figures": False},
        "systematics": {"shift": {"vary": {"Jet_pt": "Jet_pt * 1.25"}}, "tree": {"tree": "Events_up"}},
    }
    [channel] = iter_channels(hepmva.train(config | changes, tmp_path / "run").record)
    for template in channel.samples.values():
        assert sum(template.variations["shift"].up) > sum(template.sum_weights)
        assert template.variations["shift"].up == pytest.approx(template.variations["tree"].up)
        assert template.variations["shift"].up_errors == pytest.approx(template.variations["tree"].up_errors)


@pytest.mark.slow
def test_added_source_retrains_nothing_and_saved_config_runs_again(tmp_path, frames, caplog, monkeypatch):
    monkeypatch.chdir(tmp_path)
    larger = pd.concat([frames["signal"], frames["signal"].eval("event = event + 5000")])
    for name, frame in (frames | {"larger": larger}).items():
        frame.to_csv(f"{name}.csv", index=False)
    config = make_config({name: f"{name}.csv" for name in CLASSES}, {})
    config["samples"]["signal"]["sum_weights"] = "w"
    hepmva.train(config, "run")
    config["systematics"] = {"generator": {"files": "larger.csv", "samples": "signal"}}
    with caplog.at_level("INFO", "hepmva"):
        template = get_channel(hepmva.train(config, "run")).samples["signal"]
    assert "Reusing the stored fit of model" in caplog.text
    # Twice the events, with twice the sum of generator weights.
    assert sum(template.variations["generator"].up) == pytest.approx(sum(template.sum_weights), rel=0.05)
    assert get_channel(hepmva.train(tmp_path / "run/config.yaml", "again")).samples["signal"] == template


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"norm": 0}, "has no effect"),
        ({"norm": 1.05}, "leaves no positive yield"),
        ({"norm": {"up": "5%", "down": "3%"}}, "same sign"),
        ({"norm": "5%", "weight": "w"}, "cannot be combined"),
        ({"norm": "5%", "samples": ["data"]}, "never varied"),
        ({"norm": "5%", "samples": ["sgnal"]}, "Did you mean 'signal'"),
        ({"samples": ["signal"]}, "needs one of"),
        ({"weight": {"up": "2 * w", "down": "w"}}, "weight.down: this variation changes nothing"),
        ({"weight": "w * pileup"}, "pileup"),
        ({"weight": "log(w)"}, "NaN, infinite or missing"),
        ({"vary": {"x": "x"}}, "changes nothing"),
        ({"vary": {"x": "2 * x", "pu": "2 * pu"}}, "no cut, weight, input or observable uses 'pu'"),
        ({"vary": {"m": "2 * m"}}, "uses 'm'"),
        ({"tree": "other"}, "table in memory"),
        ({"files": "other.root"}, "would replace those of each"),
        ({"files": "other.root", "samples": "signal"}, "other.root"),
    ],
)
def test_check_rejects_invalid_source(frames, source, message):
    config = make_config(frames, {"source": source})
    config["samples"]["data"] = make_events("data")
    with pytest.raises(InputError, match=message):
        hepmva.check(config)


@pytest.mark.parametrize(("split", "message"), [({}, "cannot be matched"), ({"event_id": "Entry$"}, "entry number")])
def test_alternative_requires_an_event_number(frames, split, message):
    source = {"files": shift_events(frames["signal"], "up"), "samples": "signal"}
    with pytest.raises(InputError, match=message):
        hepmva.check(make_config(frames, {"source": source}, split=split))


def test_alternative_cannot_read_data(frames):
    data = make_events("data")
    config = make_config(frames, {"source": {"files": data, "samples": "signal"}})
    config["samples"]["data"] = data
    with pytest.raises(InputError, match="events of the data sample"):
        hepmva.check(config)


@pytest.mark.slow
def test_train_rejects_variations_whose_values_equal_the_nominal(tmp_path, frames):
    copy = {"files": frames["signal"][::-1], "samples": "signal"}
    config = make_config(frames, {"a": {"weight": "1 * w"}, "b": {"vary": {"x": "x + 0"}}, "c": copy})
    with pytest.raises(InputError, match="3 problems") as error:
        hepmva.train(config, tmp_path)
    assert str(error.value).count("changes nothing") == 3


@pytest.mark.slow
def test_sample_outside_the_signal_region_can_enter_it(tmp_path, frames):
    other = make_events("other").eval("m = m + 100")
    systematics = {"mass": {"vary": {"m": "m - 100"}, "samples": "other"}}
    config = make_config(frames, systematics, signal_region="m < 50", split={"event_id": "event", "folds": 2})
    config["samples"]["other"] = {"class": "background", "files": other}
    results = hepmva.train(config, tmp_path)
    selected = other[other.x + other.y > -0.5]
    assert sum(get_channel(results).samples["other"].variations["mass"].up) == pytest.approx(len(selected))
    shift = results.record.methods["model"].working_points[0].systematics["mass"].background_yield
    assert shift.up == pytest.approx(np.sum(results.model().predict(selected) >= 0.6))


@pytest.mark.slow
def test_model_files_scores_and_images_are_varied(tmp_path, frames):
    images = {name: np.random.default_rng(len(name)).exponential(len(name), (2400, 4, 4)) for name in CLASSES}
    columns = {
        name: {**{key: frames[name][key].to_numpy() for key in frames[name]}, "pixels": images[name]}
        for name in CLASSES
    }
    split = {"event_id": "event", "folds": 2}
    hepmva.train(make_config(columns, {}, split=split), tmp_path / "first")
    model_path = tmp_path / "first/models/model.hepmva"
    methods = {"stored": {"model": str(model_path)}, "old": {"score": "x"}, "cnn": {"epochs": 1}}
    systematics = {"scale": {"vary": {"x": "x - 0.2", "pixels": "pixels * 1.2"}}}
    config = make_config(columns, systematics, split=split, methods=methods, images={"raw": {"branch": "pixels"}})
    results = hepmva.train(config, tmp_path / "second")
    varied = columns["background"] | {"x": columns["background"]["x"] - 0.2, "pixels": 1.2 * images["background"]}
    scores = {
        "stored": hepmva.load(model_path).predict(varied),
        "old": varied["x"],
        "cnn": hepmva.load(tmp_path / "second/models/cnn.hepmva").predict(varied),
    }
    weights = 0.1 * varied["w"] * (varied["x"] + varied["y"] > -0.5)
    for method, values in scores.items():
        channel = get_channel(results, method)
        expected = np.histogram(values, [-np.inf, *channel.edges[1:-1], np.inf], weights=weights)[0]
        np.testing.assert_allclose(channel.samples["background"].variations["scale"].up, expected, rtol=1e-5)
