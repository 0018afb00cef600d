from pathlib import Path

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot
from sklearn.metrics import roc_auc_score

import hepmva
from hepmva.pipeline.checking import check
from hepmva.utils.errors import InputError
from tests.support.toy_peaks import SPLOT, generate_peak

EVENTS = generate_peak(1, 4000, 8000)


def make_config(events=EVENTS, splot=SPLOT, signal=None, **keys):
    samples = {
        name: {"files": events, "weight": f"sweight_{name}", "splot": splot} for name in ("signal", "background")
    }
    samples["signal"] |= signal or {}
    defaults = {"variables": ["x", "y"], "spectators": ["mass", "is_signal"], "methods": ["fisher"]}
    return {"samples": samples, "report": {"figures": False}} | defaults | keys


def read_scores(directory, name):
    with uproot.open(directory / "scores.root") as file:
        return pd.DataFrame(file[name].arrays(library="np"))


def list_subjects(results, topic):
    return [name for finding in results.findings if finding.topic == topic for name in finding.subjects]


@pytest.mark.parametrize(
    ("method", "split"),
    [
        ("fisher", {}),
        pytest.param("bdt", {"folds": 2, "event_id": "id"}, marks=pytest.mark.slow),
        pytest.param("mlp", {"event_id": "id"}, marks=pytest.mark.slow),
    ],
)
def test_auc_agrees_with_truth_labels_and_an_event_stays_on_one_side(tmp_path, method, split):
    results = hepmva.train(make_config(methods=[method], split=split), tmp_path)
    signal, background = read_scores(tmp_path, "signal"), read_scores(tmp_path, "background")
    assert signal[["is_test", "fold", "event_key"]].equals(background[["is_test", "fold", "event_key"]])
    np.testing.assert_allclose(signal.weight + background.weight, 1)
    test, record = signal[signal.is_test], results.methods[method]
    true_auc = roc_auc_score(test.is_signal, test[method])
    assert abs(record.auc - true_auc) < 2 * record.auc_error < 0.025
    assert true_auc > roc_auc_score(test.is_signal, test.x + 0.5 * test.y) - 0.015
    assert not list_subjects(results, "depends on the mass") + list_subjects(results, "poor mass fit")


def test_sweights_work_in_expressions_after_the_cuts_and_inside_the_range(tmp_path):
    signal = {"weight": "scaled", "train_weight": "max(sweight_signal, 0)", "scale": 3}
    splot = {"variable": "mass / 1000", "range": [5.15, 5.5]}
    keys = {
        "define": {"scaled": "(1 + (y > 0)) * sweight_signal"},
        "cut": "x > -1",
        "variables": ["x", "m := mass + x"],
    }
    results = hepmva.train(make_config(splot=splot, signal=signal, **keys), tmp_path)
    selected = EVENTS[(EVENTS.x > -1) & EVENTS.mass.between(5150, 5500)]
    sweight = 1 - read_scores(tmp_path, "background").weight.to_numpy()
    np.testing.assert_allclose(read_scores(tmp_path, "signal").weight, 3 * (1 + (selected.y > 0)) * sweight, atol=1e-8)
    fit = results.samples["signal"].splot
    assert sum(fit.counts) == results.samples["signal"].cut_flow[-1].entries == len(selected)
    assert abs(sweight.sum() - selected.is_signal.sum()) < 3 * fit.parameters["signal_yield"].error
    assert list_subjects(results, "depends on the mass") == ["m"]
    page = (tmp_path / "report.html").read_text()
    assert page.count("Fitted parameters") == 1


def test_yields_in_a_mass_window_agree_with_the_truth(tmp_path):
    keys = {"signal_region": "abs(mass - 5280) < 15 && y > -1", "split": {"folds": 2, "event_id": "id"}}
    results = hepmva.train(make_config(**keys), tmp_path)
    rows, point = read_scores(tmp_path, "signal"), results.methods["fisher"].working_points[0]
    is_signal = rows.query(f"abs(mass - 5280) < 15 and y > -1 and fisher >= {point.cut}").is_signal.to_numpy(bool)
    assert point.signal_yield == pytest.approx(is_signal.sum(), rel=0.05)
    assert point.background_yield == pytest.approx((~is_signal).sum(), abs=3 * np.sqrt((~is_signal).sum()))


def test_rows_of_objects_are_fitted(tmp_path):
    columns = {f"B_{name}": ak.unflatten(EVENTS[name].to_numpy(), 2) for name in ("mass", "x")}
    keys = {"per_object": "B", "variables": ["B_x"], "spectators": []}
    results = hepmva.train(make_config(ak.Array(columns), SPLOT | {"variable": "B_mass"}, **keys), tmp_path)
    assert results.samples["signal"].sum_weights == pytest.approx(4000, abs=250)


def test_sweighted_data_is_not_blinded_by_score_but_other_data_is(tmp_path):
    simulation, search = generate_peak(2), generate_peak(3)
    samples = {
        "signal": simulation[simulation.is_signal],
        "background": simulation[~simulation.is_signal],
        "control": {"class": "data", "files": EVENTS, "weight": "sweight_signal", "splot": SPLOT},
        "data": search,
    }
    results = hepmva.train(make_config(samples=samples), tmp_path)
    assert roc_auc_score(EVENTS.is_signal, read_scores(tmp_path, "control").fisher) > 0.75
    assert results.samples["data"].selected < 0.85 * len(search)
    assert sum(results.methods["fisher"].data.data.values) == results.samples["data"].selected


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"blind": "abs(mass - 5280) < 40"}, "overlap the blinded window"),
        ({"blind": "m > 5.59 && x > 1", "define": {"m": "mass / 1000"}}, "overlap the blinded window"),
        ({"blind": "mass < 5200", "splot": {"variable": "mass / 1000", "range": [5.1, 5.6]}}, "overlap the blinded"),
        ({"signal_region": "abs(mass - 5280) < 20 * y"}, "valid only in sums over the whole fit range"),
        (
            {"methods": {"fisher": {"categories": {"low": "m < 5.275", "high": "1"}}}, "define": {"m": "mass / 1000"}},
            "categories: a category's cut uses 'mass'",
        ),
        ({"spectators": ["mas"]}, r"spectators: .*'mas'"),
        ({"cut": "sweight_signal > 0"}, "cut: sWeights are known only after the selection"),
        ({"variables": ["x", "sweight_signal"]}, "variables: sWeights are known only"),
        ({"signal": {"weight": "1"}}, "no weight uses this fit"),
        ({"signal": {"weight": "1", "train_weight": "2"}}, "no weight uses this fit"),
        ({"define": {"sweight_signal": "1"}}, "defines this name"),
        ({"splot": SPLOT | {"range": [5600, 5100]}}, "low < high"),
        ({"splot": SPLOT | {"degree": 3}}, "only to 'background: polynomial'"),
        ({"splot": SPLOT | {"variable": "mas"}}, r"splot: .*'mas'"),
    ],
)
def test_conflicts_are_found_without_fitting(keys, message):
    with pytest.raises(InputError, match=message):
        check(make_config(**keys))


def test_blinded_window_outside_the_range_is_allowed(tmp_path):
    config = make_config(splot=SPLOT | {"range": [5100, 5500]}, blind="mass > 5500 && x > 0")
    assert hepmva.train(config, tmp_path).samples["signal"].selected == (EVENTS.mass < 5500).sum()


def test_run_stops_at_a_failed_fit(tmp_path):
    with pytest.raises(InputError, match=r"samples.signal.splot: only 0 selected rows.*MeV or GeV"):
        hepmva.train(make_config(splot=SPLOT | {"range": [5.1, 5.6]}), tmp_path)
    assert not Path(tmp_path, "results.json").exists()


def test_variables_of_categories_are_tested_for_dependence_on_the_mass(tmp_path):
    categories = {"low": "y < 0", "high": {"cut": "y >= 0", "variables": ["x", "m := x + mass / 100"]}}
    results = hepmva.train(make_config(methods={"fisher": {"categories": categories}}), tmp_path)
    assert list_subjects(results, "depends on the mass") == ["m"]
