"""The multiclass evaluation, against scikit-learn and against the binary evaluation."""

from dataclasses import replace

import numpy as np
import pytest
from pydantic import TypeAdapter
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, roc_auc_score

from hepmva.evaluation.comparison import build_comparison
from hepmva.evaluation.inputs import make_one_vs_rest
from hepmva.evaluation.performance.working_points import find_working_points
from hepmva.evaluation.records import AnyResults
from hepmva.predictors.diagnostics import Diagnostics, LossHistory
from hepmva.utils.errors import InputError
from tests.evaluation.runs import get_subjects
from tests.evaluation.task_studies import measure_rates, run_multiclass_trial
from tests.evaluation.tasks import CLASSES, evaluate_toy_run, make_multiclass_run, make_regression_run
from tests.support.toy_scores import SCENARIOS


@pytest.fixture(scope="module")
def run():
    return make_multiclass_run()


@pytest.fixture(scope="module")
def results(run):
    return evaluate_toy_run(*run)


def get_labels(events):
    return np.concatenate([[CLASSES.index(entry.sample_class)] * entry.selected for entry in events.samples.values()])


def test_multiclass_results_round_trip_through_json(results):
    assert TypeAdapter(AnyResults).validate_json(results.model_dump_json()) == results
    assert (results.task, results.ranking, results.findings) == ("multiclass", ("ideal", "partial"), ())


def test_metrics_match_scikit_learn(run):
    events = replace(run[0], weight=np.abs(run[0].weight), eval_weight=np.abs(run[0].eval_weight))
    method, true, weight = evaluate_toy_run(events, {}).methods["ideal"], get_labels(events), events.eval_weight
    scores = events.scores["ideal"]
    aucs = [roc_auc_score(true == index, scores[:, index], sample_weight=weight) for index in range(3)]
    assert [method.classes[name].auc for name in CLASSES] == pytest.approx(aucs)
    assert method.auc == pytest.approx(np.mean(aucs))
    predicted = scores.argmax(axis=1)
    for cells, normalize in (method.confusion_matrix, "true"), (method.confusion_yields, None):
        actual = [[cells[row][column].value for column in CLASSES] for row in CLASSES]
        assert actual == pytest.approx(confusion_matrix(true, predicted, sample_weight=weight, normalize=normalize))
    assert method.balanced_accuracy == pytest.approx(balanced_accuracy_score(true, predicted, sample_weight=weight))


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_is_evaluated_as_a_signal_against_the_rest(run, results, name):
    events = make_one_vs_rest(run[0], CLASSES, name)
    binary, class_result = evaluate_toy_run(events, {}).methods["partial"], results.methods["partial"].classes[name]
    assert list(class_result.working_points) == find_working_points(events, "partial", [])
    for field in "auc", "auc_error", "auc_train", "auc_difference", "roc", "benchmarks":
        assert getattr(class_result, field) == getattr(binary, field)


def test_unknown_class_raises_error(run):
    with pytest.raises(InputError, match=r"no class 'tth'.*ttH"):
        make_one_vs_rest(run[0], CLASSES, "tth")


def test_class_without_test_events_raises_error(run):
    events = replace(run[0], is_test=run[0].is_test & (get_labels(run[0]) != 1))
    with pytest.raises(InputError, match="0 ttW test events"):
        evaluate_toy_run(events, {})


def test_variables_are_ranked_by_separation_and_importance(results):
    assert results.separation_ranking[-1].name == results.methods["ideal"].importance[-1].name == "noise"
    assert [entry.name for entry in results.methods["partial"].importance if entry.value] == ["a"]
    separations = results.variables["b"].separations
    assert separations["ttH"].value < min(separations["ttW"].value, separations["ttZ"].value) / 2


def test_label_leak_in_one_class_is_reported(run):
    events = replace(run[0], variables=run[0].variables | {"tag": (get_labels(run[0]) == 2).astype(np.float32)})
    finding = evaluate_toy_run(events, {}).findings[0]
    assert (finding.topic, finding.subjects) == ("leaked label", ("tag",))
    assert "'ttZ'" in finding.message


@pytest.mark.parametrize(("power", "verdict"), [(1, "scores differ"), (3, "performance lost")])
def test_memorised_training_events_lose_performance_only_if_scores_are_overconfident(run, power, verdict):
    events = run[0]
    scores = events.scores["ideal"] ** power
    scores /= scores.sum(axis=1, keepdims=True)
    history = LossHistory(unit="trees", steps=(1, 2), train=(0.5, 0.1), validation=(), kept=2)
    changes = {
        "train_scores": (scores + np.eye(3)[get_labels(events)]) / 2,
        "diagnostics": Diagnostics(history=history),
    }
    results = evaluate_toy_run(replace(events, scores={"deep": scores}), {}, changes={"deep": changes})
    assert results.methods["deep"].overtraining.verdict == verdict
    assert get_subjects(results, "overtraining") == ([("deep",)] if power > 1 else [])


def test_each_fold_has_a_mean_auc():
    method = evaluate_toy_run(*make_multiclass_run(folds=3), folds=3).methods["ideal"]
    assert np.mean([fold.value for fold in method.folds.auc]) == pytest.approx(method.auc, abs=1e-3)


def test_paired_comparison_is_independent_of_class_order(run, results):
    events = replace(run[0], scores={name: scores[:, ::-1] for name, scores in run[0].scores.items()})
    comparison = build_comparison(
        {"a": (results, run[0]), "b": (evaluate_toy_run(events, {}, classes=CLASSES[::-1]), events)}
    )
    expected = results.methods["partial"].auc_difference
    assert comparison.same_test_events
    for entry in comparison.methods[2:]:
        assert (entry.difference.value, entry.difference.error) == pytest.approx((expected.value, expected.error))


def test_runs_of_different_tasks_are_not_compared(run, results):
    events, models = make_regression_run(200)
    with pytest.raises(InputError, match=r"'a' is for (several classes|multiclass.*), and 'b' is for regression"):
        build_comparison({"a": (results, run[0]), "b": (evaluate_toy_run(events, models), events)})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["negative", pytest.param("objects", marks=pytest.mark.slow)])
def test_intervals_have_nominal_coverage(name):
    coverage = measure_rates(run_multiclass_trial, SCENARIOS[name], toys=150, events=1000)
    assert 0.62 < np.mean(list(coverage.values())) < 0.75
    assert all(0.56 < fraction < 0.8 for fraction in coverage.values())
