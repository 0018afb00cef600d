"""The evaluation of a method within each of its categories."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hepmva.data.extra_inputs import assign_categories
from hepmva.evaluation.inputs import TrainedMethod
from hepmva.evaluation.multiclass import compute_class_shapes
from hepmva.evaluation.performance.curves import make_score_edges
from hepmva.evaluation.performance.roc import RocCurve
from hepmva.evaluation.performance.score import evaluate_on_test_set
from hepmva.evaluation.performance.working_points import solve_working_point
from hepmva.evaluation.records import AnyResults, MethodResult, WorkingPoint
from hepmva.evaluation.records.categories import CategoryCoverage, CategoryResult, CategoryScore
from hepmva.evaluation.requests import WorkingPointRequest
from hepmva.evaluation.statistics.weighted_sample import ClassRows, ProcessRows, WeightedSample
from hepmva.evaluation.statistics.weights import index_events
from hepmva.evaluation.study import ROWS_FOR_BINNING, EvaluationContext
from hepmva.utils.arrays import Bools, Floats, count_true

_SCORE_BINS = 20


def _restrict_sample(sample: ProcessRows, mask: Bools, test: WeightedSample) -> ProcessRows:
    """Return the rows in `mask` with unchanged weights, and with the uncertainty of their yield."""
    alone = WeightedSample((ClassRows((sample,)),), test.event_numbers, (sample.name,))
    weight = sample.weight[mask]
    fraction = float(weight.sum()) * sample.inverse_total
    return replace(
        sample,
        rows=sample.rows[mask],
        weight=weight,
        event=None if sample.event is None else index_events(sample.event[mask]),
        # Only the sample's total is constrained by the rows outside the test set.
        coverage=1 - fraction * (1 - sample.coverage),
        yield_variance=alone.compute_error(mask) ** 2,
    )


def _select_category(test: WeightedSample, in_category: Bools) -> WeightedSample:
    """Return the part of `test` in the mask `in_category`, which has an entry for each row of `ScoredEvents`."""

    def select_class(rows: ClassRows) -> ClassRows:
        masks = ((sample, in_category[sample.rows]) for sample in rows.samples)
        return ClassRows(tuple(_restrict_sample(sample, mask, test) for sample, mask in masks if mask.any()))

    return replace(test, classes=tuple(map(select_class, test.classes)))


def _apply_overall_cut(curve: RocCurve, scores: Floats, overall: WorkingPoint) -> WorkingPoint:
    request = WorkingPointRequest.model_validate(
        {"cut": overall.cut, "background_systematic": overall.background_systematic}
    )
    point = solve_working_point(curve, scores, request).point
    return point.model_copy(update={"label": overall.label, "short_cut": overall.short_cut})


def _evaluate_score(
    test: WeightedSample, scores: Floats, requests: Sequence[WorkingPointRequest], overall: MethodResult
) -> CategoryScore:
    curve = RocCurve.from_scores(test, scores)
    edges = make_score_edges([curve], _SCORE_BINS)
    return CategoryScore(
        **evaluate_on_test_set(curve, scores, test.draw_subsample(ROWS_FOR_BINNING), requests).fields,
        at_overall_cuts=tuple(
            _apply_overall_cut(curve, scores, point) for point in overall.working_points if point.cut is not None
        ),
        score_edges=tuple(edges.tolist()),
        shapes=compute_class_shapes(test, scores, edges),
    )


def add_category_results[Results: AnyResults](
    results: Results,
    context: EvaluationContext,
    methods: Mapping[str, TrainedMethod],
    requests: Sequence[WorkingPointRequest],
) -> Results:
    """Evaluate each method that has categories in each of them.

    Args:
        results: The overall results.
        context: The run's shared evaluation state.
        methods: The trained methods, by name.
        requests: The working points to find in each category.

    Returns:
        The results, with the fields `categories` and `category_coverage` of those methods.
    """
    records = dict(results.methods)
    for name, method in methods.items():
        if not method.categories:
            continue
        flags = np.column_stack([method.extra_inputs[item.column] > 0.5 for item in method.categories.values()])
        assigned, scores, categories = assign_categories(flags), context.events.scores[name], {}
        overall, region_test = records[name], context.restrict_to_region(name).test
        for index, (category, definition) in enumerate(method.categories.items()):
            test = _select_category(region_test, assigned == index)
            metric = context.metric.evaluate(test, scores) if test.has_positive_totals else None
            categories[category] = CategoryResult(
                cut=definition.cut,
                yields={key: rows.summarise_weights() for key, rows in test.by_name.items()},
                figure=test.estimate(metric) if metric else None,
                score=_evaluate_score(test, scores, requests, overall)
                if metric and isinstance(overall, MethodResult)
                else None,
            )
        coverage = CategoryCoverage(
            rows=len(flags), in_none=count_true(assigned < 0), in_several=count_true(flags.sum(axis=1) > 1)
        )
        records[name] = overall.model_copy(update={"categories": categories, "category_coverage": coverage})
    return results.model_copy(update={"methods": records})  # type: ignore[return-value]
