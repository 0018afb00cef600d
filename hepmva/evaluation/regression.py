"""The evaluation of a regression. A residual is the prediction minus the target."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hepmva.evaluation.diagnostics.overtraining import combine_tests, compare_distributions, compute_gap, decide_verdict
from hepmva.evaluation.diagnostics.variables import compute_correlations, compute_distribution, compute_shape
from hepmva.evaluation.inputs import TrainedMethod
from hepmva.evaluation.performance.importance import rank_variables
from hepmva.evaluation.performance.metrics import measure_mean, measure_r2, measure_square_root, measure_variance
from hepmva.evaluation.performance.roc import EfficiencyCurve
from hepmva.evaluation.records import (
    Estimate,
    RegressionMethod,
    RegressionOvertraining,
    RegressionResults,
    RegressionVariable,
)
from hepmva.evaluation.records.common import flatten_estimate
from hepmva.evaluation.statistics.binning import choose_binning, flag_overflow, get_inner_edges
from hepmva.evaluation.statistics.profiles import (
    choose_quantile_cuts,
    compute_correlation_ratio,
    compute_profile,
    compute_response,
)
from hepmva.evaluation.statistics.weighted_sample import Measurement, WeightedSample
from hepmva.evaluation.study import EvaluationContext, map_in_parallel
from hepmva.utils.arrays import Array, Floats

_ZERO = Estimate(value=0.0, error=0.0)


def evaluate_regression(
    context: EvaluationContext, target: Floats, methods: Mapping[str, TrainedMethod]
) -> RegressionResults:
    """Evaluate the methods of a regression, and rank them by RMSE.

    Args:
        context: The run's shared evaluation state.
        target: The true value for each row of `ScoredEvents`.
        methods: The trained methods, by name.

    Returns:
        The results, without findings or summaries of lists and images.
    """
    events, test = context.events, context.test
    test_target = test.rows.take(target)
    target_variance = measure_variance(test.rows, test_target)
    variables, spectators = (
        map_in_parallel(columns, lambda _, column: _summarise_variable(context, column, test_target, target_variance))
        for columns in (events.variables, events.spectators)
    )
    evaluations = map_in_parallel(
        methods, lambda name, method: _evaluate_method(context, method, events.scores[name], target, target_variance)
    )
    rmses = {name: rmse for name, (_, rmse) in evaluations.items()}
    ranking = sorted(rmses, key=lambda name: rmse.value if (rmse := rmses[name]) else math.inf)
    return RegressionResults(
        **context.build_run_fields(),
        methods={
            name: result.model_copy(update=context.build_rank_fields(rmse, rmses[ranking[0]]))
            for name, (result, rmse) in evaluations.items()
        },
        ranking=tuple(ranking),
        ranked_by=RegressionResults.figure_name,
        total=test.rows.summarise_weights(),
        target=compute_distribution(target, test, context.subsample),
        target_mean=test.estimate(measure_mean(test.rows, test_target)),
        target_deviation=_estimate_if_defined(test, measure_square_root(target_variance)),
        variables=variables,
        variable_ranking=rank_variables({name: summary.explained or _ZERO for name, summary in variables.items()}),
        correlations=compute_correlations(events.variables, test),
        spectators=spectators,
    )


def _estimate_if_defined(weighted_sample: WeightedSample, measurement: Measurement | None) -> Estimate | None:
    return weighted_sample.estimate(measurement) if measurement else None


def _summarise_variable(
    context: EvaluationContext, column: Array, test_target: Floats, target_variance: Measurement
) -> RegressionVariable:
    distributions, rows = compute_distribution(column, context.test, context.subsample), context.test.rows
    return RegressionVariable(
        **dict(distributions),
        target=compute_profile(rows, rows.take(column), get_inner_edges(distributions.binning), test_target)
        if distributions.binning
        else None,
        explained=compute_correlation_ratio(column, context.test, context.subsample, test_target, target_variance),
    )


def _evaluate_method(
    context: EvaluationContext, method: TrainedMethod, predictions: Floats, target: Floats, target_variance: Measurement
) -> tuple[RegressionMethod, Measurement | None]:
    """Return the method's record without its ranking fields, and its RMSE."""
    test, rows, subsample = context.test, context.test.rows, context.subsample.rows
    residuals = rows.take(predictions) - rows.take(target)
    mean_square = measure_mean(rows, residuals**2)
    rmse = measure_square_root(mean_square)
    result = RegressionMethod(
        **context.build_method_fields(method, predictions),
        **flatten_estimate("rmse", _estimate_if_defined(test, rmse)),
        **flatten_estimate("mae", test.estimate(measure_mean(rows, np.abs(residuals)))),
        **flatten_estimate("bias", test.estimate(measure_mean(rows, residuals))),
        **flatten_estimate(
            "resolution", _estimate_if_defined(test, measure_square_root(measure_variance(rows, residuals)))
        ),
        **flatten_estimate("r2", _estimate_if_defined(test, measure_r2(mean_square, target_variance))),
        **_compare_with_training(context, method, predictions - target, target),
        by_target=compute_profile(rows, rows.take(target), choose_quantile_cuts(target, subsample), residuals),
        by_prediction=compute_profile(
            rows, rows.take(predictions), choose_quantile_cuts(predictions, subsample), residuals
        ),
        response=compute_response(rows, subsample, target, predictions),
    )
    return result, rmse.to_float32() if rmse else None


def _compare_with_training(
    context: EvaluationContext, method: TrainedMethod, residuals: Floats, target: Floats
) -> dict[str, Any]:
    """Return the fields that compare training and test sets, given `residuals` for all rows of `ScoredEvents`."""
    train_test = context.get_train_test(method)
    test = train_test.test if train_test else context.test
    test_residuals, binning = test.rows.take(residuals), choose_binning(residuals, test, context.subsample)
    ks_result = gap = train_rmse = train_shape = None
    if train_test and binning:
        train = train_test.train
        train_residuals = train.rows.take(method.train_scores) - train.rows.take(target)
        binning = flag_overflow(binning, train_residuals)
        ks_result = compare_distributions(
            (train.rows, EfficiencyCurve(train_residuals, train.rows.weight)),
            (test.rows, EfficiencyCurve(test_residuals, test.rows.weight)),
        )
        train_root, test_root = (
            measure_square_root(measure_mean(train.rows, train_residuals**2)),
            measure_square_root(measure_mean(test.rows, test_residuals**2)),
        )
        gap = compute_gap((test, test_root), (train, train_root)) if train_root and test_root else None
        train_rmse, train_shape = (
            _estimate_if_defined(train, train_root),
            compute_shape(train.rows, train_residuals, binning),
        )
    tests = combine_tests({"residual": ks_result}, gap, "training RMSE lower")
    return flatten_estimate("rmse_train", train_rmse) | {
        "residuals": {
            "binning": binning,
            "test": binning and compute_shape(test.rows, test_residuals, binning),
            "train": train_shape,
        },
        "overtraining": RegressionOvertraining(
            **dict(decide_verdict(tests, context.run.folds > 0, method.diagnostics, method.pretrained)),
            ks_p=ks_result.p_value if ks_result else None,
            ks_distance=ks_result.distance if ks_result else None,
            rmse_gap=gap,
        ),
    }
