import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import yaml
from sklearn.metrics import roc_auc_score

import hepmva
from hepmva.data.training_set import TrainingSet
from hepmva.methods import LEARNERS, Fisher
from hepmva.methods.fitting import fit_learner
from hepmva.tuning.cross_validation import assign_inner_folds, compute_metric
from hepmva.tuning.ranges import SearchRange, get_search_ranges
from hepmva.utils import hashing

KNN = {"methods": {"knn": {"k": 1}}, "tune": {"trials": 6, "ranges": {"knn": {"k": {"low": 1, "high": 80}}}}}


def list_trial_metrics(tuned):
    return [[(trial.options, trial.figure) for trial in search.trials] for search in tuned.searches]


@pytest.mark.slow
def test_tuned_config_improves_auc(workspace):
    before = workspace.train(**KNN)
    assert "c_tuned.yaml" in workspace.run_command("tune", "c.yaml").stdout
    workspace.run_command("train", "c_tuned.yaml")
    assert yaml.safe_load((workspace.directory / "c_tuned.yaml").read_text())["methods"]["knn"]["k"] > 10
    assert hepmva.load_results("results/c_tuned").methods["knn"].auc > before["methods"]["knn"]["auc"] + 0.05


@pytest.mark.slow
def test_trials_are_independent_of_test_events(workspace):
    config = workspace.write_config(**KNN, split={"test": "event % 2"})
    first = hepmva.tune(config, "a.yaml")
    workspace.write_ntuple(
        "s.root", workspace.signal | {"x": np.where(workspace.signal["event"] % 2, 50, workspace.signal["x"])}
    )
    assert list_trial_metrics(hepmva.tune(config, "b.yaml")) == list_trial_metrics(first)


@pytest.mark.slow
def test_each_fold_is_tuned_on_its_own_training_events(workspace):
    config = workspace.write_config(**KNN, split={"folds": 2, "event_id": "event"})
    first = hepmva.tune(config, "a.yaml")
    workspace.run_command("train", "a.yaml")
    predictors = hepmva.load("results/a/models/knn.hepmva").predictors
    assert [predictor.k for predictor in predictors] == [search.best.options["k"] for search in first.searches]
    workspace.write_ntuple(
        "s.root", workspace.signal | {"x": np.where(workspace.signal["event"] % 2, 50, workspace.signal["x"])}
    )
    second = hepmva.tune(config, "a.yaml")
    assert [a == b for a, b in zip(list_trial_metrics(first), list_trial_metrics(second), strict=True)] == [False, True]
    assert "would override" in workspace.run_invalid_command("train", "a.yaml", "--set", "methods.knn.k=2")
    assert "Tune again" in workspace.run_invalid_command("train", "a.yaml", "--set", "split.folds=3")


@pytest.mark.slow
def test_killed_search_resumes_with_same_trials(workspace):
    config = workspace.write_config(methods=["knn"], tune={"trials": 60})
    journal = workspace.directory / "a.trials.json"
    with subprocess.Popen(
        [sys.executable, "-m", "hepmva", "tune", config, "-o", "a.yaml"], stderr=subprocess.DEVNULL
    ) as job:
        while job.poll() is None and not (journal.exists() and len(json.loads(journal.read_text())["trials"]) > 2):
            time.sleep(0.005)
        job.kill()
    assert job.returncode == -signal.SIGKILL
    finished = json.loads(journal.read_text())["trials"]
    assert list_trial_metrics(hepmva.tune(config, "a.yaml")) == list_trial_metrics(hepmva.tune(config, "b.yaml"))
    assert finished.items() < json.loads(journal.read_text())["trials"].items()


def test_time_budget_ends_search(workspace):
    (search,) = hepmva.tune(workspace.write_config(methods=["kde"], tune={"minutes": 0.005})).searches
    seconds = np.cumsum([0, *(trial.seconds for trial in search.trials)])
    assert seconds[-2] < 0.3 <= seconds[-1]


@pytest.mark.parametrize("folds", [3, "loo"])
def test_cross_validation_matches_reference_loop(folds):
    rng = np.random.default_rng(1)
    y, weight = np.arange(60) % 2, rng.uniform(0.5, 2, 60)
    x = (rng.normal(size=(60, 2)) + y[:, None]).astype(np.float32)
    data = TrainingSet(x, y.astype(np.int8), weight, hashing.hash_integers(np.arange(60), 1))
    fold, scores = assign_inner_folds(data, folds), np.empty(60)
    assert set(np.bincount(fold)) == {20 if folds == 3 else 1}
    for is_validation in (fold == index for index in set(fold)):
        scores[is_validation] = (
            Fisher()
            .fit(x[~is_validation], y[~is_validation], weight[~is_validation])
            .decision_function(x[is_validation])
        )
    expected = roc_auc_score(y, scores, sample_weight=weight)
    masks = [fold == index for index in range(fold.max() + 1)]
    fits = [fit_learner(Fisher().as_learner(), data.select_rows(~mask), 1) for mask in masks]
    raw = [fit.predictor.predict_raw_features(data.features[mask]) for fit, mask in zip(fits, masks, strict=True)]
    assert compute_metric(data, fold, raw) == pytest.approx(expected)


@pytest.mark.parametrize("kind", LEARNERS)
def test_every_method_has_a_valid_default_range(kind):
    learner = LEARNERS[kind]()
    ranges = get_search_ranges(learner, None, "binary")
    assert ranges
    assert ranges.keys() == learner.tuning_ranges.keys()
    for option, values in ranges.items():
        assert len({learner.with_options({option: value}).model_dump_json() for value in values.iterate_extremes()}) > 1


@pytest.mark.parametrize(
    ("tune", "expected"),
    [
        ({"ranges": {"fischer": {}}}, "Did you mean 'fisher'"),
        ({"ranges": {"fisher": {"transfrom": ["pca"]}}}, "Did you mean 'transform'"),
        ({"ranges": {"fisher": {"transform": {"low": 3, "high": 1}}}}, "low below high"),
    ],
)
def test_invalid_ranges_are_reported(workspace, tune, expected):
    assert expected in workspace.run_invalid_command("tune", workspace.write_config(tune=tune))


def test_ranges_match_option_values_and_types():
    assert list(get_search_ranges(LEARNERS["svm"](kernel="linear"), None, "binary")) == ["c"]
    ranges = get_search_ranges(
        LEARNERS["bdt"](), {"l2": SearchRange(low=0, high=1), "trees": SearchRange(low=1.0, high=9.0)}, "binary"
    )
    assert [type(values.high) for values in ranges.values()] == [float, int]


def test_tuning_one_method_preserves_other_searches(workspace):
    config = workspace.write_config(methods={"knn": {"k": 1}, "qda": None}, tune=KNN["tune"])
    (first,) = hepmva.tune(config, overrides=["tune.methods=[knn]"]).searches
    workspace.run_command("tune", config, "--method", "qda")
    assert (
        yaml.safe_load((workspace.directory / "c_tuned.yaml").read_text())["methods"]["knn"]["k"]
        == first.best.options["k"]
    )


def test_failed_trials_are_reported(workspace):
    config = workspace.write_config(methods=["histogram"], tune={"trials": 3, "ranges": {"histogram": {"bins": [200]}}})
    assert "histogram: 1 more trials failed" in workspace.run_command("tune", config).stdout


def test_edited_output_requires_force(workspace):
    workspace.run_command("tune", workspace.write_config(), "--trials", 2)
    workspace.run_command("tune", "c.yaml", "--trials", 3)
    (workspace.directory / "c_tuned.yaml").write_text("# edited")
    assert "force" in workspace.run_invalid_command("tune", "c.yaml")
    assert "new config" in workspace.run_invalid_command("tune", "c.yaml", "-o", "c.yaml", "--force")
