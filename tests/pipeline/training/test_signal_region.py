"""Yields in a signal region, extrapolated sidebands and best candidates, against plain calculations."""

import json

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot

import hepmva
from hepmva.evaluation.comparison import build_comparison
from hepmva.io.source import CHUNK_ENTRIES

SLOPE = 0.003
SIDEBAND = {"class": "background", "is_data": True, "extrapolate": {"variable": "m"}}


def make_signal(count=1500):
    rng = np.random.default_rng(1)
    return pd.DataFrame({"m": rng.normal(5280, 30, count), "a": rng.normal(1, 1, count), "b": rng.normal(1, 1, count)})


def make_background(count=12000, correlation=0.0):
    rng = np.random.default_rng(2)
    mass = 5000 + rng.exponential(1 / SLOPE, count)
    a = rng.normal(correlation * (mass - 5300) / 300)
    return pd.DataFrame({"m": mass, "a": a, "b": rng.normal(0, 1, count)})[mass < 6000]


def train_toy(directory, background=None, signal=None, **keys):
    samples = {
        "signal": {"files": make_signal(), "yield": 200} | (signal or {}),
        "background": {"files": make_background()} | (SIDEBAND if background is None else background),
    }
    config = {
        "samples": samples,
        "variables": ["a", "b"],
        "signal_region": "abs(m - 5280) < 40",
        "methods": ["fisher"],
        "working_points": [{"signal_efficiency": 0.5}],
        "report": {"figures": False},
    }
    return hepmva.train(config | keys, directory / "out")


def test_simulation_counts_only_in_the_region_and_trains_on_all_rows(tmp_path):
    results = train_toy(tmp_path, {"scale": 0.5})
    signal, background = (np.abs(table.m - 5280) < 40 for table in (make_signal(), make_background()))
    assert results.signal.sum_weights == pytest.approx(200 * signal.mean())
    assert results.background.sum_weights == pytest.approx(0.5 * background.sum())
    assert results.background.error == pytest.approx(0.5 * np.sqrt(background.sum()))
    assert results.samples["signal"].sum_weights == pytest.approx(200)
    assert results.samples["background"].train_events > 0.45 * len(background)
    assert results.run.normalised
    point, tree = results.methods["fisher"].working_points[0], uproot.open(results.folder / "scores.root")["background"]
    rows = tree.arrays(library="np")
    scores = rows["fisher"][rows["is_test"] & background.to_numpy()]
    assert point.background_yield == pytest.approx(0.5 * background.sum() * np.mean(scores >= point.cut))
    assert results.working_points([{"signal_efficiency": 0.5}])["fisher"] == [point]


@pytest.mark.parametrize(
    ("cut", "keys", "sidebands"),
    [
        ("m > 5400 && b > -10", {}, [[5400, 6000]]),
        (None, {"blind": "near", "define": {"near": "abs(m - 5280) < 100"}}, [[5000, 5180], [5380, 6000]]),
        ("m < 5150 || m > 5400", {"cut": "m > 5050 && m < 9000"}, [[5050, 5150], [5400, 6000]]),
    ],
)
def test_sideband_predicts_the_true_yield(tmp_path, cut, keys, sidebands):
    results = train_toy(tmp_path, SIDEBAND | {"cut": cut}, **keys)
    fit = results.samples["background"].extrapolation
    np.testing.assert_allclose(fit.sidebands, sidebands, atol=4)
    assert fit.window == ((5240, 5320),)
    expected = 12000 * (np.exp(-240 * SLOPE) - np.exp(-320 * SLOPE))
    assert abs(results.background.sum_weights - expected) < 3 * results.background.error < 0.2 * expected
    relative_error = np.hypot(fit.factor_error / fit.factor, results.samples["background"].selected ** -0.5)
    assert results.background.error == pytest.approx(relative_error * results.background.sum_weights)
    method = results.methods["fisher"]
    assert results.working_points([{"signal_efficiency": 0.5}])["fisher"] == list(method.working_points)
    assert sum(method.score_bins.samples["background"].sum_weights) == pytest.approx(results.background.sum_weights)
    assert "normsys" in json.dumps(json.loads((results.folder / "templates/fisher.json").read_text()))
    assert not [finding for finding in results.findings if finding.topic.startswith("sideband")]


@pytest.mark.slow
def test_blinded_events_do_not_change_the_results(tmp_path):
    background = make_background()
    records = [
        train_toy(tmp_path / str(index), SIDEBAND | {"files": table}, blind="abs(m - 5280) < 100").record
        for index, table in enumerate([background, background[np.abs(background.m - 5280) > 30]])
    ]
    assert records[0].samples["background"].extrapolation == records[1].samples["background"].extrapolation
    assert records[0].methods["fisher"].working_points == records[1].methods["fisher"].working_points


@pytest.mark.slow
def test_other_conditions_of_the_region_apply_to_the_sideband(tmp_path):
    results = train_toy(tmp_path, SIDEBAND | {"cut": "m > 5400"}, signal_region="m > 5240 && b > 0 && m < 5320")
    factor, background = results.samples["background"].extrapolation.factor, make_background()
    assert results.background.sum_weights == pytest.approx(factor * len(background.query("m > 5400 and b > 0")))


@pytest.mark.slow
def test_warns_of_a_slope_that_depends_on_the_score_and_of_a_wrong_shape(tmp_path):
    sideband = SIDEBAND | {"files": make_background(30000, 0.5), "cut": "m > 5400"}
    results = train_toy(tmp_path, sideband | {"extrapolate": {"variable": "m", "shape": "flat"}})
    assert {"sideband slope", "sideband fit"} <= {finding.topic for finding in results.findings}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"background": {"is_data": True, "cut": "m > 5400"}}, "has no event in the signal region.*extrapolate"),
        ({"background": {"is_data": True}, "blind": "abs(m - 5280) < 20"}, "is blinded in the signal region"),
        ({"background": {"cut": "m > 5400"}}, "background yield in this region is 0"),
        ({}, "must lie outside the signal region"),
        ({"signal_region": None}, "no region to extrapolate to"),
        ({"signal_region": "a > 0"}, "does not depend on 'm'"),
        ({"signal_region": "abs(m - 5280) < 40 * a"}, "combines 'm' with other branches"),
        ({"background": SIDEBAND | {"cut": "m > 5400"}, "signal_region": "m < 5320"}, "a lower and an upper limit"),
        ({"signal": {"scale": 2}}, "Keep one normalisation"),
        ({"background": SIDEBAND | {"cut": "m > 5400"}, "cut": "m > 5300 || a > 0"}, "removes part of the signal"),
        ({"best_candidate": "score"}, "Name the event number"),
    ],
)
def test_invalid_config_is_rejected(tmp_path, arguments, message):
    with pytest.raises(hepmva.InputError, match=message):
        train_toy(tmp_path, **arguments)


def write_candidates(path):
    """Write one entry per candidate, in shuffled order and with ties, and return the table."""
    rng = np.random.default_rng(3)
    event = rng.permutation(np.repeat(np.arange(1500), rng.integers(1, 5, 1500)))
    is_true = (rng.random(len(event)) < 0.4).astype(np.int32)
    a, b = rng.normal(is_true, 1, (2, len(event))).round(0)
    table = pd.DataFrame({"event": event, "is_true": is_true, "a": a, "b": b})
    with uproot.recreate(path) as file:
        tree = file.mktree("t", dict(table.dtypes))
        for start in range(0, len(table), 500):
            tree.extend({name: column.to_numpy()[start : start + 500] for name, column in table.items()})
    return table


@pytest.mark.slow
@pytest.mark.parametrize("rank", ["score", "a - b"])
def test_best_candidate_is_counted_and_flagged(tmp_path, rank):
    table = write_candidates(tmp_path / "in.root")
    samples = {
        name: {"files": tmp_path / "in.root", "cut": f"is_true == {int(name == 'signal')}", "weight": 1}
        for name in ("signal", "background")
    }
    results = train_toy(
        tmp_path,
        samples=samples,
        signal_region=None,
        best_candidate=rank,
        cut="b > -2",
        methods=["fisher", "qda"],
        split={"folds": 2, "event_id": "event"},
    )
    hepmva.apply(results.folder, tmp_path / "in.root", tmp_path / "scored.root")
    scored = uproot.open(tmp_path / "scored.root")["t"].arrays(library="np")
    for name, method in results.methods.items():
        table["rank"] = scored[name] if rank == "score" else table.a - table.b
        best = table[table.b > -2].groupby("event")["rank"].idxmax()
        flag = scored[f"{name}_is_best_candidate" if rank == "score" else "is_best_candidate"]
        assert np.flatnonzero(flag).tolist() == sorted(best)
        point = method.working_points[0]
        passing = table.is_true[flag & (scored[name] >= point.cut)]
        assert (point.signal_yield, point.background_yield) == pytest.approx((passing.sum(), (1 - passing).sum()))
        assert method.region.signal.sum_weights == pytest.approx(table.is_true[flag].sum())
        assert results.working_points([{"signal_efficiency": 0.5}], [name])[name] == [point]
    difference = build_comparison({"run": (results.record, results.events())}).methods[1].difference
    expected = results.methods[results.ranking[1]].auc_difference
    assert (abs(difference.value), difference.error) == pytest.approx((abs(expected.value), expected.error), rel=1e-4)


@pytest.mark.slow
def test_best_object_of_each_entry(tmp_path):
    rng, samples = np.random.default_rng(4), {}
    for mean, name in enumerate(("background", "signal")):
        counts = rng.integers(0, 4, 600)
        with uproot.recreate(tmp_path / f"{name}.root") as file:
            file.mktree("t", {"B_a": "var * float64"}).extend(
                {"B_a": ak.unflatten(rng.normal(mean, 1, counts.sum()), counts)}
            )
        samples[name] = str(tmp_path / f"{name}.root")
    results = train_toy(
        tmp_path, samples=samples, signal_region=None, best_candidate="score", per_object="B", variables=["B_a"]
    )
    assert results.signal.sum_weights == pytest.approx(np.count_nonzero(counts))
    assert results.signal.error == pytest.approx(np.sqrt(np.count_nonzero(counts)))
    hepmva.apply(results.folder, samples["signal"], tmp_path / "scored.root")
    scored = uproot.open(tmp_path / "scored.root")["t"].arrays()
    assert ak.all(scored.fisher_is_best_candidate == (scored.fisher == ak.fill_none(ak.max(scored.fisher, axis=1), 0)))


@pytest.mark.slow
def test_apply_flags_candidates_in_different_chunks(tmp_path):
    signal, background = (
        table.assign(event=np.arange(len(table)) // 2) for table in (make_signal(), make_background(2000))
    )
    samples = {"signal": signal, "background": background}
    results = train_toy(tmp_path, samples=samples, best_candidate="score", split={"event_id": "event"})
    rng, count = np.random.default_rng(5), CHUNK_ENTRIES + 50_000
    # Adjacent candidates that cross the chunk boundary, and ids that recur at the end of the file.
    columns = {"event": np.arange(count) // 7 % 75_000, "a": rng.normal(size=count).round(), "b": np.zeros(count)}
    pd.DataFrame(columns).to_parquet(tmp_path / "in.parquet", row_group_size=100_000)
    hepmva.apply(results.folder, tmp_path / "in.parquet", tmp_path / "scored.root", keep=["event"], suffix="_x")
    [tree] = uproot.open(tmp_path / "scored.root").values()
    scored = tree.arrays(library="pd")
    assert tree["event"].num_baskets > 1
    best = scored.groupby("event").fisher_x.idxmax()
    assert np.array_equal(np.flatnonzero(scored.fisher_is_best_candidate_x), np.sort(best))


@pytest.mark.slow
def test_warns_of_events_with_several_candidates_in_a_blinded_sideband(tmp_path):
    signal, background = (table.assign(id=np.arange(len(table)) // 2) for table in (make_signal(), make_background()))
    results = train_toy(
        tmp_path,
        SIDEBAND | {"files": background},
        {"files": signal},
        blind="abs(m - 5280) < 60",
        split={"event_id": "id"},
    )
    assert "sideband candidates" in {finding.topic for finding in results.findings}
