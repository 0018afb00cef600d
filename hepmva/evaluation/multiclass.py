"""The evaluation of a multiclass classification: one-vs-rest results and the confusion matrix."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepmva.evaluation.diagnostics.loss_history import measure_overconfidence
from hepmva.evaluation.diagnostics.overtraining import OvertrainingTests, compare_curves, decide_verdict
from hepmva.evaluation.diagnostics.variables import compute_correlations, compute_distribution
from hepmva.evaluation.inputs import TrainedMethod
from hepmva.evaluation.performance.curves import make_score_edges
from hepmva.evaluation.performance.importance import rank_variables
from hepmva.evaluation.performance.metrics import average_over_classes, measure_mean
from hepmva.evaluation.performance.roc import RocCurve
from hepmva.evaluation.performance.score import evaluate_on_test_set, evaluate_on_training_set
from hepmva.evaluation.performance.separation import estimate_separation
from hepmva.evaluation.records import (
    ClassResult,
    ClassVariable,
    HistogramRecord,
    MulticlassMethod,
    MulticlassResults,
    Overtraining,
)
from hepmva.evaluation.records.common import flatten_estimate
from hepmva.evaluation.requests import MIN_BACKGROUND_EVENTS, TemplateRequest, WorkingPointRequest
from hepmva.evaluation.statistics.binning import assign_bins
from hepmva.evaluation.statistics.weighted_histogram import fill_histogram
from hepmva.evaluation.statistics.weighted_sample import Measurement, WeightedSample
from hepmva.evaluation.study import EvaluationContext, map_in_parallel
from hepmva.evaluation.templates.builder import build_score_bins
from hepmva.predictors.diagnostics import Diagnostics
from hepmva.utils.arrays import Array, Floats

_SCORE_BINS = 20


@dataclass(frozen=True, eq=False)
class _ClassEvaluation:
    result: ClassResult
    auc: Measurement
    train_auc: Measurement | None
    tests: OvertrainingTests


@dataclass(frozen=True, eq=False)
class _MulticlassEvaluation:
    result: MulticlassMethod
    """The record, without its differences from the best method."""
    auc: Measurement
    class_aucs: list[Measurement]


def evaluate_multiclass(
    context: EvaluationContext,
    methods: Mapping[str, TrainedMethod],
    requests: Sequence[WorkingPointRequest],
    templates: TemplateRequest,
) -> MulticlassResults:
    """Evaluate the methods of a multiclass classification, and rank them by mean AUC.

    Args:
        context: The run's shared evaluation state.
        methods: The trained methods, by name.
        requests: The working points to find for each class.
        templates: The binning options of the fit templates, which are made only if it requests a fit.

    Returns:
        The results, without findings or summaries of lists and images.
    """
    events = context.events
    variables, spectators = (
        map_in_parallel(columns, lambda _, column: _summarise_variable(context, column))
        for columns in (events.variables, events.spectators)
    )
    max_separations = {
        name: max(variable.separations.values(), key=lambda separation: separation.value)
        for name, variable in variables.items()
    }
    evaluations = map_in_parallel(
        methods, lambda name, method: _evaluate_method(context, method, events.scores[name], requests)
    )
    score_bins = map_in_parallel(
        methods if templates.requests_fit else {},
        lambda name, _: build_score_bins(events, context.test, name, templates),
    )
    ranking = sorted(evaluations, key=lambda name: -evaluations[name].auc.value)
    return MulticlassResults(
        **context.build_run_fields(),
        classes={name: rows.summarise_weights() for name, rows in context.test.by_name.items()},
        methods={
            name: _add_differences(context, evaluation, evaluations[ranking[0]]).model_copy(
                update={"score_bins": score_bins.get(name)}
            )
            for name, evaluation in evaluations.items()
        },
        ranking=tuple(ranking),
        ranked_by=MulticlassResults.figure_name,
        variables=variables,
        separation_ranking=rank_variables(max_separations),
        correlations=compute_correlations(events.variables, context.test),
        spectators=spectators,
        min_background_events=MIN_BACKGROUND_EVENTS,
    )


def _summarise_variable(context: EvaluationContext, column: Array) -> ClassVariable:
    test, subsample = context.test, context.subsample
    separations = {
        name: estimate_separation(column, pair, subsample_pair)
        for name, pair, subsample_pair in zip(test.names, test.one_vs_rest, subsample.one_vs_rest, strict=True)
    }
    return ClassVariable(**dict(compute_distribution(column, test, subsample)), separations=separations)


def _evaluate_method(
    context: EvaluationContext, method: TrainedMethod, scores: Floats, requests: Sequence[WorkingPointRequest]
) -> _MulticlassEvaluation:
    test, train_test = context.test, context.get_train_test(method)
    classes = {name: _evaluate_class(context, method, scores, i, requests) for i, name in enumerate(test.names)}
    aucs = [evaluation.auc for evaluation in classes.values()]
    auc = average_over_classes(test, aucs).to_float32()
    train_aucs = [evaluation.train_auc for evaluation in classes.values() if evaluation.train_auc]
    train_auc = train_test.train.estimate(average_over_classes(train_test.train, train_aucs)) if train_test else None
    tests = OvertrainingTests(
        tuple(
            f"{name} score: {evaluation.tests.failures[-1]}"
            for name, evaluation in classes.items()
            if evaluation.tests.failures
        ),
        all(evaluation.tests.is_complete for evaluation in classes.values()),
    )
    verdict = decide_verdict(
        tests,
        context.run.folds > 0,
        method.diagnostics,
        method.pretrained,
        lambda: measure_overconfidence(train_test.test if train_test else test, scores),
    )
    result = MulticlassMethod(
        **context.build_method_fields(method, scores),
        **flatten_estimate("auc", test.estimate(auc)),
        **flatten_estimate("auc_train", train_auc),
        **compute_confusion_fields(test, scores),
        overtraining=verdict,
        classes={name: evaluation.result for name, evaluation in classes.items()},
    )
    return _MulticlassEvaluation(result, auc, aucs)


def _evaluate_class(
    context: EvaluationContext,
    method: TrainedMethod,
    all_scores: Floats,
    index: int,
    requests: Sequence[WorkingPointRequest],
) -> _ClassEvaluation:
    scores, train_test = all_scores[:, index], context.get_train_test(method)
    train_scores = method.train_scores[:, index] if train_test else scores
    curve = RocCurve.from_scores(context.test.one_vs_rest[index], scores)
    test_result = evaluate_on_test_set(curve, scores, context.subsample.one_vs_rest[index], requests)
    train_result = evaluate_on_training_set(
        curve, scores, train_scores, train_test.select_one_vs_rest(index) if train_test else None
    )
    tests, fields = compare_curves(
        train_result.train, train_result.test, ("own class", "other classes"), len(context.test.names)
    )
    verdict = decide_verdict(tests, context.run.folds > 0, Diagnostics(), method.pretrained)
    edges = make_score_edges(
        [train_result.test, train_result.train] if train_result.train else [train_result.test], _SCORE_BINS
    )
    result = ClassResult(
        **test_result.fields,
        **train_result.fields,
        overtraining=Overtraining(**dict(verdict), **fields),
        score_edges=tuple(edges.tolist()),
        test_shapes=compute_class_shapes(train_test.test if train_test else context.test, scores, edges),
        train_shapes=compute_class_shapes(train_test.train, train_scores, edges) if train_test else {},
    )
    return _ClassEvaluation(result, test_result.auc, train_result.train_auc, tests)


def compute_class_shapes(weighted_sample: WeightedSample, scores: Floats, edges: Floats) -> dict[str, HistogramRecord]:
    """Return the shape of `scores` in the bins `edges`, for each class of `weighted_sample`."""
    return {
        name: fill_histogram(rows, assign_bins(rows.take(scores), edges[1:-1]), len(edges) - 1).normalise()
        for name, rows in weighted_sample.by_name.items()
    }


def compute_confusion_fields(test: WeightedSample, scores: Floats) -> dict[str, Any]:
    """Return the confusion matrices and the balanced accuracy of `scores` on `test`, as record fields.

    The predicted class has the highest score. A tie goes to the first class.
    """
    fractions, yields, recalls = {}, {}, []
    for index, (name, rows) in enumerate(test.by_name.items()):
        predicted = rows.take(scores).argmax(axis=1)
        histogram = fill_histogram(rows, predicted, len(test.names))
        fractions[name] = {other: histogram.get_efficiency(column) for column, other in enumerate(test.names)}
        yields[name] = {other: histogram.get_yield(column) for column, other in enumerate(test.names)}
        recalls.append(measure_mean(rows, (predicted == index).astype(np.float64)))
    accuracy = Measurement(
        sum(recall.value for recall in recalls) / len(recalls),
        np.concatenate([recall.gradient for recall in recalls]) / len(recalls),
    )
    matrices = {"confusion_matrix": fractions, "confusion_yields": yields}
    return matrices | flatten_estimate("balanced_accuracy", test.estimate(accuracy))


def _add_differences(
    context: EvaluationContext, method: _MulticlassEvaluation, best: _MulticlassEvaluation
) -> MulticlassMethod:
    fields = context.build_rank_fields(method.auc, best.auc)
    if method is not best:
        pairs = zip(context.test.one_vs_rest, method.class_aucs, best.class_aucs, strict=True)
        fields["auc_difference"] = fields["ranking_difference"]
        fields["classes"] = {
            name: class_result.model_copy(update={"auc_difference": pair.compute_difference(auc, best_auc)})
            for (name, class_result), (pair, auc, best_auc) in zip(method.result.classes.items(), pairs, strict=True)
        }
    return method.result.model_copy(update=fields)
