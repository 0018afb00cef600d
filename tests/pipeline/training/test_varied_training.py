"""`train_on_systematics`: the rows that a method trains on, and the comparison with its nominal reference."""

import logging

import numpy as np
import pandas as pd
import pytest

import hepmva
from hepmva.config.systematics import Variation
from hepmva.data.training_set import TrainingSet
from hepmva.loading.varied_training import draw_variations
from hepmva.methods.fitting import fit_learner
from hepmva.methods.parsing import parse_learner
from hepmva.pipeline.training.fit_store import FitStore
from hepmva.pipeline.training.fit_tasks import MAIN, FitTask
from hepmva.pipeline.training.run import prepare_run, read_events
from hepmva.runtime.executor import LOCAL_EXECUTOR
from hepmva.utils import hashing
from hepmva.utils.progress import Monitor

ROW_COUNT = 3000
SHIFT = {"vary": {"up": {"x": "x + 1"}, "down": {"x": "x - 1"}}}
ROBUST = {"type": "fisher", "train_on_systematics": True}


def make_events(is_signal):
    rng = np.random.default_rng(is_signal)
    columns = {name: rng.normal(is_signal, 1, ROW_COUNT) for name in ("x", "m")}
    return pd.DataFrame(
        columns | {"event": np.arange(ROW_COUNT) + is_signal * ROW_COUNT, "w": rng.uniform(1, 2, ROW_COUNT)}
    )


FRAMES = {"background": make_events(0), "signal": make_events(1)}
EVENTS = pd.concat(FRAMES.values()).set_index("event")


def make_config(sample_options=None, **changes):
    return {
        "samples": {name: {"files": frame, "weight": "w"} | (sample_options or {}) for name, frame in FRAMES.items()},
        "cut": "x > -0.5",
        "variables": ["x", "event"],
        "spectators": ["m"],
        "split": {"event_id": "event"},
        "methods": {"robust": ROBUST},
        "systematics": {"shift": SHIFT},
        "report": {"figures": False},
    } | changes


def load_training_sets(directory, config, fold=0):
    run = prepare_run(config, directory, (), False)
    events = read_events(run, FitStore(directory, False), LOCAL_EXECUTOR, Monitor()).events
    return [
        events.get_method_training_set(FitTask(MAIN, name, fold), events.config.learners[name])
        for name in ("robust_nominal", "robust")
    ]


def get_ids(data):
    return data.x[:, 1].astype(int)


@pytest.mark.parametrize("split", [{}, {"folds": 3}, {"test": "event % 4 == 0"}])
@pytest.mark.parametrize("is_alternative", [False, True])
def test_each_training_event_appears_once_in_one_variation(tmp_path, split, is_alternative):
    files = {
        direction: {name: frame.assign(x=frame.x + shift)[::-1] for name, frame in FRAMES.items()}
        for direction, shift in (("up", 1), ("down", -1))
    }
    source = {"files": files} if is_alternative else SHIFT
    config = make_config(split={"event_id": "event"} | split, systematics={"shift": source})
    nominal, varied = load_training_sets(tmp_path, config)
    uncut, _ = load_training_sets(tmp_path, config | {"cut": None})
    ids = get_ids(varied)
    assert len(set(ids)) == len(ids)
    assert set(ids) <= set(get_ids(uncut))
    # The test cut of an event that only an alternative selects could differ between the variations.
    assert bool(set(ids) - set(get_ids(nominal))) != (is_alternative and "test" in split)
    _, nominal_rows, varied_rows = np.intersect1d(get_ids(nominal), ids, return_indices=True)
    np.testing.assert_array_equal(varied.key[varied_rows], nominal.key[nominal_rows])
    np.testing.assert_allclose(varied.weight[varied_rows], nominal.weight[nominal_rows], rtol=0.03)
    np.testing.assert_array_equal(varied.target, ids >= ROW_COUNT)
    shifts = varied.x[:, 0] - EVENTS.x[ids].to_numpy()
    np.testing.assert_allclose(shifts, shifts.round(), atol=1e-5)
    assert varied.x[:, 0].min() > -0.5
    counts = np.bincount(shifts[EVENTS.x[ids] > 0.5].round().astype(int) + 1)
    np.testing.assert_allclose(counts / counts.sum(), [1 / 3] * 3, atol=0.04)


def test_max_train_bounds_the_varied_events(tmp_path):
    nominal, varied = load_training_sets(tmp_path, make_config(split={"max_train": 200}))
    assert set(get_ids(varied)) <= set(get_ids(nominal))


@pytest.mark.parametrize(("options", "expected"), [({}, [1, 3]), ({"train_weight": "w"}, [1])])
def test_weight_variation_replaces_weight_but_not_train_weight(tmp_path, options, expected):
    config = make_config(options, systematics={"shift": SHIFT, "pileup": {"weight": "3 * w"}})
    _, varied = load_training_sets(tmp_path, config)
    ratios = (varied.weight / EVENTS.w[get_ids(varied)].to_numpy())[varied.target == 1]
    assert np.unique((ratios / ratios.min()).round(6)).tolist() == expected


def test_extra_inputs_and_protected_spectators_are_varied(tmp_path):
    method = ROBUST | {"type": "bdt", "uniform_in": {"m": "background"}, "uniformity": "penalty"}
    method["categories"] = {"low": "m < 1", "high": "m >= 1"}
    config = make_config(methods={"robust": method}, systematics={"shift": {"vary": {"x": "x + 1", "m": "m + 1"}}})
    _, varied = load_training_sets(tmp_path, config)
    original = EVENTS.loc[get_ids(varied)]
    np.testing.assert_allclose(varied.auxiliary["m"] - original.m, varied.x[:, 0] - original.x, atol=1e-5)
    np.testing.assert_array_equal(varied.x[:, varied.names.index("category_low")], varied.auxiliary["m"] < 1)


def test_weight_variations_do_not_dilute_shifted_ones():
    variations = [Variation("shift", "up", (), None, {"x": "x + 1"}, None, None)]
    variations += [Variation(f"pdf_{index}", "up", (), "2", {}, None, None) for index in range(9)]
    drawn = draw_variations(hashing.hash_integers(np.arange(100_000), 1), variations)
    np.testing.assert_allclose(np.bincount(drawn + 1) / len(drawn), [0.05, 0.5, *[0.05] * 9], atol=0.005)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"systematics": {"luminosity": {"norm": "2%"}}}, "no source under 'systematics' varies"),
        ({"methods": {"fisher": {"train_on_systematics": "shfit"}}}, "no source 'shfit'.*shift"),
        (
            {"systematics": {"rate": {"norm": "2%"}}, "methods": {"fisher": {"train_on_systematics": ["rate"]}}},
            "'rate' does not vary the training events",
        ),
        ({"methods": {"stack": {"methods": [ROBUST, "qda"]}}}, "Move the key to stack"),
    ],
)
def test_invalid_option_is_rejected(tmp_path, changes, message):
    with pytest.raises(hepmva.InputError, match=message):
        hepmva.train(make_config(**changes), tmp_path)


def test_fit_without_varied_events_is_rejected():
    data = TrainingSet(np.eye(2, dtype=np.float32), np.arange(2), np.ones(2), np.arange(2))
    with pytest.raises(hepmva.InputError, match="needs a config with 'systematics'"):
        fit_learner(parse_learner(ROBUST), data, 1)


@pytest.mark.slow
def test_new_source_retrains_only_methods_that_train_on_it(tmp_path, caplog):
    methods = {"all": ROBUST, "named": ROBUST | {"train_on_systematics": "shift"}, "nominal": "fisher"}
    config = make_config(methods=methods, variables=["x", "m"], spectators=[])
    assert list(hepmva.train(config, tmp_path).methods) == list(methods)
    config["systematics"]["other"] = {"vary": {"m": "m + 1"}}
    with caplog.at_level(logging.INFO, "hepmva"):
        hepmva.train(config, tmp_path)
    assert {line.split()[-1] for line in caplog.messages if "Reusing" in line} == {"named", "nominal"}


@pytest.mark.slow
def test_method_with_the_best_auc_is_not_the_most_sensitive(tmp_path):
    def make_toy(is_signal, count):
        rng = np.random.default_rng([0, is_signal])
        columns = {"isolation": rng.normal(2.5 * is_signal, 1, count), "shape": rng.normal(1.5 * is_signal, 1, count)}
        return pd.DataFrame(columns | {"is_fake": (rng.random(count) < 0.2) * (1 - is_signal)})

    config = {
        "samples": {
            "signal": {"files": make_toy(1, 20_000), "yield": 50},
            "background": {"files": make_toy(0, 100_000), "yield": 3000},
        },
        "variables": ["isolation", "shape"],
        "split": {"folds": 2, "event_id": "Entry$"},
        "systematics": {"fakes": {"vary": {"isolation": "isolation + 2.5 * is_fake"}, "samples": ["background"]}},
        "templates": {"binning": "optimal", "min_background_yield": 3},
        "methods": {"bdt": {"trees": 60, "max_depth": 3, "train_on_systematics": True}},
        "report": {"figures": False},
    }
    results = hepmva.train(config, tmp_path)
    robust, nominal = results.methods["bdt"], results.methods["bdt_nominal"]
    assert nominal.auc > robust.auc
    assert nominal.ranking_difference.value < 0
    gain = robust.varied_training.significance_gain
    assert gain.value == pytest.approx(robust.sensitivity.significance - nominal.sensitivity.significance)
    assert gain.value > 3 * gain.error
    assert "Training on varied events" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["default", "significance"])
def test_tuning_trains_on_the_varied_events(tmp_path, metric):
    pytest.importorskip("optuna")
    methods = {"robust": {"type": "logistic", "train_on_systematics": True}, "nominal": "logistic"}
    changes = {"variables": ["x", "m"], "spectators": [], "tune": {"trials": 1, "folds": 2, "metric": metric}}
    robust, nominal = hepmva.tune(make_config(methods=methods, **changes), tmp_path / "tuned.yaml").searches
    assert robust.best.figure != nominal.best.figure
    if metric == "default":
        assert nominal.best.figure - 0.02 < robust.best.figure < nominal.best.figure
