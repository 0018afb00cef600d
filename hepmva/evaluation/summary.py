"""The entry point that evaluates a complete run."""

from collections.abc import Mapping, Sequence

from hepmva.evaluation.binary import evaluate_binary
from hepmva.evaluation.categories import add_category_results
from hepmva.evaluation.diagnostics.structure_summaries import summarise_structures
from hepmva.evaluation.findings import run_diagnostics
from hepmva.evaluation.inputs import RunInfo, ScoredEvents, TrainedMethod
from hepmva.evaluation.multiclass import evaluate_multiclass
from hepmva.evaluation.performance.working_points import get_requests_or_defaults
from hepmva.evaluation.records import AnyResults
from hepmva.evaluation.regression import evaluate_regression
from hepmva.evaluation.requests import TemplateRequest, WorkingPointRequest
from hepmva.evaluation.study import EvaluationContext
from hepmva.utils.arrays import Floats


def evaluate_run(
    run: RunInfo,
    events: ScoredEvents,
    methods: Mapping[str, TrainedMethod],
    requests: Sequence[WorkingPointRequest],
    templates: TemplateRequest,
    true_scores: Floats | None = None,
) -> AnyResults:
    """Compute everything that results.json and the report contain.

    Binary classifiers are ranked at the first requested working point, or by AUC without requests. Multiclass
    methods are ranked by mean AUC, and regressions by RMSE.

    Args:
        run: The metadata of the run.
        events: The scored events of the run.
        methods: The trained methods, by name.
        requests: The requested working points. If empty, classifiers get the default ones.
        templates: The binning options of the fit templates.
        true_scores: Any increasing function of the true likelihood ratio for each row, or None.

    Returns:
        The results record of the run's task.
    """
    context = EvaluationContext.from_events(run, events)
    results: AnyResults
    if events.target is not None:
        results = evaluate_regression(context, events.target, methods)
    elif run.classes:
        results = evaluate_multiclass(context, methods, get_requests_or_defaults(requests), templates)
    else:
        results = evaluate_binary(context, methods, requests, templates, true_scores)
    results = add_category_results(results, context, methods, get_requests_or_defaults(requests))
    results = results.model_copy(update=summarise_structures(methods, context.test, context.subsample))
    return results.model_copy(update={"findings": run_diagnostics(results, events, context.test)})
