"""The sample key `reweight`."""

import numpy as np
import pandas as pd
import pytest
import uproot

import hepmva

MATCH_CONTROL = {"reweight": {"to": "control", "variables": ["log(pt)"]}}
MATCH_SIGNAL = {"reweight": {"to": "signal", "variables": ["log(pt)"]}}


def generate_events(seed, log_pt_mean, shift, event_count=3000):
    rng = np.random.default_rng(seed)
    log_pt, mass = rng.normal(log_pt_mean, 1, event_count), rng.random(event_count)
    return pd.DataFrame({"pt": np.exp(log_pt), "x": rng.normal(shift + log_pt), "mass": mass})


def run_training(directory, signal=None, background=None, control=None, **keys):
    samples = {
        "signal": {"files": generate_events(1, 0, 1), **(signal or {})},
        "background": {"files": generate_events(2, -0.6, 0), **(background or {})},
        "control": {"files": generate_events(3, 0.4, 1), "class": "data", **(control or {})},
    }
    defaults = {"variables": ["x"], "methods": ["fisher"], "unblind": True, "report": {"figures": False}}
    return hepmva.train({"samples": samples, **defaults, **keys}, directory)


def read_tree(results, name):
    return uproot.open(results.folder / "scores.root")[name].arrays(library="np")


def get_mean_log_pt(events, weight):
    return np.average(np.log(events["pt"]), weights=weight)


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    return run_training(tmp_path_factory.mktemp("chain"), MATCH_CONTROL, MATCH_SIGNAL, spectators=["pt"])


def test_correction_to_data_changes_the_weights_and_preserves_the_yield(chain):
    events, result = read_tree(chain, "signal"), chain.reweighting["signal"]
    assert events["weight"].sum() == pytest.approx(3000)
    assert get_mean_log_pt(events, events["weight"]) == pytest.approx(0.4, abs=0.06)
    assert result.effective_events_after == pytest.approx(3000 * np.exp(-(0.4**2)), rel=0.06)
    assert result.auc_before.value > 0.58
    assert abs(result.auc_after.value - 0.5) < 3 * result.auc_after.error
    assert [closure.is_matched for closure in result.closure.values()] == [True, False]
    assert 'id="table-reweighting"' in (chain.folder / "report.html").read_text()


def test_match_to_another_class_follows_the_chain_and_keeps_the_physical_weights(chain):
    events = read_tree(chain, "background")
    assert chain.reweighting["background"].training_only
    assert (events["weight"] == 1).all()
    assert get_mean_log_pt(events, events["reweight_factor"]) == pytest.approx(0.4, abs=0.12)


@pytest.mark.slow
def test_training_uses_the_factors(tmp_path):
    # After the match, only x - log(pt) separates the classes, so log(pt) has the opposite coefficient of x.
    model = run_training(tmp_path, background=MATCH_SIGNAL, variables=["x", "log(pt)"]).model()
    scores = model.predict({"x": np.array([0.0, 1.0]), "pt": np.exp([0.0, 1.0])})
    assert abs(np.diff(np.log(scores / (1 - scores)))[0]) < 0.15


@pytest.mark.slow
def test_apply_to_all_overrides_the_default(tmp_path):
    results = run_training(tmp_path, background={"reweight": MATCH_SIGNAL["reweight"] | {"apply_to": "all"}})
    events = read_tree(results, "background")
    np.testing.assert_array_equal(events["weight"], events["reweight_factor"])
    assert events["weight"].std() > 0.3


def test_saved_reweighter_gives_the_ratio_for_new_events(chain):
    model, log_pt = hepmva.load(chain.folder / chain.reweighting["signal"].model), np.array([-1.0, 0.0, 1.0])
    np.testing.assert_allclose(model.predict({"pt": np.exp(log_pt)}), np.exp(0.4 * log_pt - 0.08), rtol=0.1)


@pytest.mark.slow
def test_resumed_run_reuses_the_stored_weights(tmp_path):
    first = read_tree(run_training(tmp_path, MATCH_CONTROL), "signal")
    stored = {path: path.stat().st_mtime_ns for path in tmp_path.glob(".hepmva/tasks/*.fit")}
    second = read_tree(run_training(tmp_path, MATCH_CONTROL), "signal")
    np.testing.assert_array_equal(first["weight"], second["weight"])
    assert len(stored) == 2
    assert stored == {path: path.stat().st_mtime_ns for path in tmp_path.glob(".hepmva/tasks/*.fit")}


@pytest.mark.slow
def test_blinded_events_do_not_affect_the_weights(tmp_path):
    control, blind = generate_events(3, 0.4, 1), "pt > 1 && pt < 2"
    with_signal = pd.concat([control.assign(pt=1.5)[:700], control], ignore_index=True)
    first, second = (
        run_training(tmp_path / name, MATCH_CONTROL, control={"files": events}, blind=blind, spectators=["pt"])
        for name, events in (("first", control), ("second", with_signal))
    )
    events = read_tree(first, "signal")
    np.testing.assert_array_equal(events["weight"], read_tree(second, "signal")["weight"])
    assert first.reweighting == second.reweighting
    # The window, which the data lacks, is interpolated and not emptied.
    assert events["weight"][(events["pt"] > 1) & (events["pt"] < 2)].mean() == pytest.approx(1.06, abs=0.15)


@pytest.mark.slow
def test_target_without_overlap_gives_warnings(tmp_path):
    results = run_training(tmp_path, MATCH_CONTROL, control={"files": generate_events(3, 5, 1)})
    messages = " ".join(finding.message for finding in results.findings if finding.topic == "reweighting")
    assert all(text in messages for text in ("still separates", "truncated", "effective events fell"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"signal": {"reweight": {"to": "contrl", "variables": "pt"}}}, "no sample 'contrl'"),
        ({"signal": {"reweight": {"to": "control", "variables": "ptt"}}}, "reweight.variables.*ptt"),
        ({"signal": MATCH_SIGNAL}, "cycle .signal -> signal"),
        ({"signal": {"reweight": {"to": "background", "variables": "pt"}}, "background": MATCH_SIGNAL}, "cycle"),
        ({"signal": MATCH_CONTROL, "unblind": False}, "blinded by the score"),
        ({"control": MATCH_SIGNAL}, "class data is not reweighted"),
        ({"signal": MATCH_CONTROL, "control": {"weight": -1}}, "target sample sum to -3000"),
    ],
)
def test_invalid_requests_are_refused(tmp_path, keys, message):
    with pytest.raises(hepmva.InputError, match=message):
        run_training(tmp_path, **keys)


@pytest.mark.slow
def test_sweighted_target_gives_the_signal_spectrum_and_hides_the_other_inputs(tmp_path):
    peak = generate_events(3, 0.4, 1).assign(mass=np.random.default_rng(5).normal(0.5, 0.04, 3000))
    control = {
        "files": pd.concat([peak, generate_events(4, -1, 0)], ignore_index=True),
        "weight": "sweight_signal",
        "splot": {"variable": "mass", "range": [0, 1], "signal": "gaussian", "background": "exponential"},
    }
    results = run_training(tmp_path, MATCH_CONTROL, control=control, unblind=False, spectators=["pt"])
    events = read_tree(results, "signal")
    assert get_mean_log_pt(events, events["weight"]) == pytest.approx(0.4, abs=0.08)
    assert list(results.reweighting["signal"].closure) == ["log(pt)"]
