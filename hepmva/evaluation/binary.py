"""The evaluation of a binary classification: signal against background."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from hepmva.evaluation.diagnostics.data_mc import ControlRegion, select_control_region
from hepmva.evaluation.diagnostics.overtraining import check_overtraining
from hepmva.evaluation.diagnostics.sculpting import check_sculpting
from hepmva.evaluation.diagnostics.sidebands import summarise_region
from hepmva.evaluation.diagnostics.sweights import has_sweights
from hepmva.evaluation.diagnostics.uniformity import evaluate_uniformity
from hepmva.evaluation.diagnostics.variables import compute_correlations, compute_distribution
from hepmva.evaluation.inputs import TrainedMethod
from hepmva.evaluation.performance.curves import compute_calibration, compute_roc_and_scan, make_score_edges
from hepmva.evaluation.performance.importance import rank_variables
from hepmva.evaluation.performance.roc import RocCurve
from hepmva.evaluation.performance.score import evaluate_on_test_set, evaluate_on_training_set
from hepmva.evaluation.performance.separation import estimate_separation
from hepmva.evaluation.performance.working_points import get_requests_or_defaults
from hepmva.evaluation.records import (
    Correlations,
    MethodResult,
    OptimalPerformance,
    Results,
    Sculpting,
    Spectator,
    VariableSummary,
    WorkingPoint,
)
from hepmva.evaluation.requests import MIN_BACKGROUND_EVENTS, TemplateRequest, WorkingPointRequest
from hepmva.evaluation.signal_region import has_candidates_by_score, transfer_measurement
from hepmva.evaluation.statistics.binning import assign_bins, get_inner_edges
from hepmva.evaluation.statistics.weighted_sample import Measurement, WeightedSample
from hepmva.evaluation.study import EvaluationContext, map_in_parallel
from hepmva.evaluation.templates.builder import build_score_bins
from hepmva.utils.arrays import Array, Floats, Ints


@dataclass(frozen=True, eq=False)
class _MethodSettings:
    """The settings and precomputed inputs that are the same for every method."""

    region: EvaluationContext
    """The rows that count in yields and metrics, before any method chooses its best candidates."""
    requests: Sequence[WorkingPointRequest]
    templates: TemplateRequest
    control: ControlRegion | None
    spectator_bins: Mapping[str, tuple[Ints, int, bool]]
    """By spectator: each background test row's bin, the number of bins, and whether the weights are its sWeights."""


@dataclass(frozen=True, eq=False)
class _BinaryEvaluation:
    result: MethodResult
    """The record, without its differences from the best method."""
    auc: Measurement
    ranking_metric: Measurement | None
    """The ranked quantity at the first working point."""


def evaluate_binary(
    context: EvaluationContext,
    methods: Mapping[str, TrainedMethod],
    requests: Sequence[WorkingPointRequest],
    templates: TemplateRequest,
    true_scores: Floats | None,
) -> Results:
    """Evaluate the methods of a binary classification.

    Args:
        context: The run's shared evaluation state.
        methods: The trained methods, by name.
        requests: The requested working points. Methods are ranked at the first, or by AUC if there are none.
        templates: The binning options of the fit templates.
        true_scores: Any increasing function of the true likelihood ratio for each row, or None.

    Returns:
        The results, without findings or summaries of lists and images.
    """
    events, test, region = context.events, context.test, context.restrict_to_region()
    run_fields = region.build_run_fields()
    run_fields["samples"] = dict(events.samples)
    control = select_control_region(events, test)
    variables, spectators = (
        map_in_parallel(columns, lambda _, column: _summarise_variable(context, column, control))
        for columns in (events.variables, events.spectators)
    )
    spectator_bins = {
        name: (
            assign_bins(test.background.take(events.spectators[name]), get_inner_edges(binning)),
            len(binning.edges) - 1,
            has_sweights(test.background, events.spectators[name]),
        )
        for name, spectator in spectators.items()
        if (binning := spectator.binning)
    }
    settings = _MethodSettings(region, get_requests_or_defaults(requests), templates, control, spectator_bins)
    evaluations = map_in_parallel(methods, lambda name, method: _evaluate_method(context, settings, name, method))
    request = requests[0] if requests and any(method.ranking_metric for method in evaluations.values()) else None
    ranking = sorted(evaluations, key=lambda name: _get_sort_key(evaluations[name], request))
    yields = evaluations[ranking[0]].result.region if ranking else None
    uniformity = evaluate_uniformity(
        context, methods, {name: item.auc for name, item in evaluations.items()}, region.test
    )
    return Results(
        **run_fields,
        signal=yields.signal if yields else test.signal.summarise_weights(),
        background=yields.background if yields else test.background.summarise_weights(),
        methods={
            name: _add_differences(region, evaluation, evaluations[ranking[0]], request).model_copy(
                update={"uniformity": uniformity.get(name)}
            )
            for name, evaluation in evaluations.items()
        },
        ranking=tuple(ranking),
        ranked_by=_describe_ranking(request),
        variables=variables,
        separation_ranking=rank_variables({name: summary.separation for name, summary in variables.items()}),
        correlations=_compute_binary_correlations(events.variables, test),
        spectators={name: Spectator(**dict(spectator)) for name, spectator in spectators.items()},
        limit=None if true_scores is None else _compute_optimal_performance(region.test, true_scores),
        min_background_events=MIN_BACKGROUND_EVENTS,
    )


def _summarise_variable(context: EvaluationContext, column: Array, control: ControlRegion | None) -> VariableSummary:
    distributions = compute_distribution(column, context.test, context.subsample)
    return VariableSummary(
        binning=distributions.binning,
        signal=distributions.shapes["signal"],
        background=distributions.shapes["background"],
        signal_missing=distributions.missing["signal"],
        background_missing=distributions.missing["background"],
        separation=estimate_separation(column, context.test, context.subsample),
        data=control.compare_variable(column, distributions.binning) if control else None,
    )


def _compute_binary_correlations(variables: Mapping[str, Array], test: WeightedSample) -> Correlations:
    by_class = compute_correlations(variables, test)
    return Correlations(
        variables=by_class.variables,
        signal=by_class.matrices["signal"],
        background=by_class.matrices["background"],
        signal_error=by_class.errors["signal"],
        background_error=by_class.errors["background"],
    )


def _evaluate_method(
    context: EvaluationContext, settings: _MethodSettings, name: str, method: TrainedMethod
) -> _BinaryEvaluation:
    scores = context.events.scores[name]
    region = context.restrict_to_region(name) if has_candidates_by_score(context.events) else settings.region
    fields = region.build_method_fields(method, scores)
    curve = RocCurve.from_scores(context.test, scores)
    region_curve = curve if region is context else RocCurve.from_scores(region.test, scores)
    test_result = evaluate_on_test_set(
        region_curve, scores, region.subsample, settings.requests, method.diagnostics.cut_strings
    )
    fields |= {
        "score_bins": build_score_bins(region.events, region.test, name, settings.templates, context.run.is_unblinded),
        "calibration": None if method.pretrained or method.is_quantile else compute_calibration(curve, scores),
        "sculpting": _check_working_point_sculpting(settings, curve, test_result.fields["working_points"]),
        "data": settings.control.compare_scores(scores, make_score_edges([curve])) if settings.control else None,
    }
    train_result = evaluate_on_training_set(curve, scores, method.train_scores, context.get_train_test(method))
    fields["overtraining"], fields["scores"] = check_overtraining(
        train_result.train, train_result.test, scores, context.run.folds > 0, method.diagnostics, method.pretrained
    )
    if region is not context:
        train_result = evaluate_on_training_set(
            region_curve, scores, method.train_scores, region.get_train_test(method)
        )
        fields["region"] = summarise_region(region.events, region.test, scores, test_result.fields["working_points"])
    result = MethodResult(**fields, **test_result.fields, **train_result.fields, scan=test_result.scan)
    pair = partial(transfer_measurement, source=region.test, target=settings.region.test)
    return _BinaryEvaluation(
        result, pair(test_result.auc), test_result.ranking_metric and pair(test_result.ranking_metric)
    )


def _check_working_point_sculpting(
    settings: _MethodSettings, curve: RocCurve, points: Sequence[WorkingPoint]
) -> tuple[Sculpting, ...]:
    records = []
    for index, point in enumerate(points):
        if point.cut is None or not settings.spectator_bins:
            continue
        passes = curve.background.assign_bins([point.cut]) > 0
        for name, (bins, count, sweights) in settings.spectator_bins.items():
            records.append(
                check_sculpting(name, index, curve.weighted_sample.background, bins, count, passes, sweights)
            )
    return tuple(filter(None, records))


def _get_sort_key(method: _BinaryEvaluation, request: WorkingPointRequest | None) -> tuple[float, float]:
    """Return a key that sorts the best method first. The AUC breaks ties, and orders methods without a cut."""
    if request is None or method.ranking_metric is None:
        return math.inf, -method.auc.value
    sign = -1 if request.signal_efficiency is None else 1
    return sign * float(f"{method.ranking_metric.value:.9g}"), -method.auc.value


def _describe_ranking(request: WorkingPointRequest | None) -> str:
    if request is None:
        return Results.figure_name
    if request.best:
        return request.label
    return f"{'signal' if request.signal_efficiency is None else 'background'} efficiency at {request.label}"


def _add_differences(
    context: EvaluationContext, method: _BinaryEvaluation, best: _BinaryEvaluation, request: WorkingPointRequest | None
) -> MethodResult:
    fields = context.build_rank_fields(
        *((method.ranking_metric, best.ranking_metric) if request else (method.auc, best.auc))
    )
    if method is not best:
        fields["auc_difference"] = context.test.compute_difference(method.auc, best.auc)
    return method.result.model_copy(update=fields)


def _compute_optimal_performance(test: WeightedSample, true_scores: Floats) -> OptimalPerformance:
    curve = RocCurve.from_scores(test, true_scores)
    auc = test.estimate(curve.compute_auc())
    return OptimalPerformance(auc=auc.value, auc_error=auc.error, roc=compute_roc_and_scan(curve, [], 0.0)[0])
