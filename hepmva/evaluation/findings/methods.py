"""Findings about the methods and their cuts."""

from collections import defaultdict
from collections.abc import Iterator

from hepmva.evaluation.findings.uniformity import check_uniformity, suggest_uniformity
from hepmva.evaluation.findings.wording import format_names, make_findings
from hepmva.evaluation.records import AnyResults, Finding, MulticlassResults, RegressionResults, Results, WorkingPoint
from hepmva.evaluation.statistics.weights import is_at_least


def check_methods(results: AnyResults) -> Iterator[Finding]:
    """Yield the findings on the overtraining, performance, working points and sculpting of the methods in `results`."""
    yield from _report_overtraining(results)
    if results.task == "regression":
        yield from _check_regression_performance(results)
    else:
        yield from _check_classifier_performance(results)
        yield from _check_working_points(results)
    if results.task == "binary":
        yield from _report_sculpting(results)
        yield from check_uniformity(results)
    yield from _check_fold_spread(results)
    yield from check_ranking_significance(results)


def _report_overtraining(results: AnyResults) -> Iterator[Finding]:
    tests = {name: results.methods[name].overtraining for name in results.ranking}
    for name, test in tests.items():
        if test.verdict == "performance lost":
            yield from make_findings("warning", "overtraining", [name], f"{{}}: {test.message}")
    consequence = (
        "With k-fold cross-validation, no event is scored by a model that was trained on it."
        if results.run.folds
        else "Do not reuse the training events in the analysis, or use k-fold cross-validation ('folds')."
    )
    yield from make_findings(
        "note",
        "training and test scores differ",
        [name for name, test in tests.items() if test.verdict == "scores differ"],
        f"The training and test score distributions differ significantly for {{}}, which is common for a "
        f"well-tuned method. Metrics measured on the test set remain unbiased. {consequence}",
    )
    yield from make_findings(
        "warning",
        "trained elsewhere",
        [name for name in results.ranking if results.methods[name].pretrained],
        "Overtraining is not tested for {}, which this run did not train. If a model's training set overlaps "
        "this test set, its metrics are optimistically biased. The overlap is checked only for hepmva models, "
        "using a subsample of their training events.",
    )


def _check_classifier_performance(results: Results | MulticlassResults) -> Iterator[Finding]:
    weak = [name for name, method in results.methods.items() if method.auc - 0.5 <= 2 * method.auc_error + 1e-9]
    message = (
        f"The {results.figure_name} of {{}} is not significantly (2 standard deviations) above 0.5, the value for a "
        "random classifier."
    )
    yield from make_findings("warning", "no separation", weak, message)


def _check_regression_performance(results: RegressionResults) -> Iterator[Finding]:
    yield from make_findings(
        "problem",
        "negative mean square",
        [name for name, method in results.methods.items() if method.rmse is None],
        "The RMSE of {} is undefined, because negative event weights make the weighted mean squared residual "
        "negative. Use a larger test set.",
    )
    weak = [
        name
        for name, method in results.methods.items()
        if method.r2 is not None and method.r2 <= 2 * (method.r2_error or 0) + 1e-9
    ]
    message = (
        "The RMSE of {} is not significantly (2 standard deviations) below that of a constant prediction at the "
        "mean of the target."
    )
    yield from make_findings("warning", "nothing learned", weak, message)


def _check_fold_spread(results: AnyResults) -> Iterator[Finding]:
    inconsistent = [
        name
        for name, method in results.methods.items()
        if (folds := method.folds) and folds.spread and folds.expected_spread
        if folds.spread > 3 * folds.expected_spread
    ]
    yield from make_findings(
        "warning",
        "folds differ",
        inconsistent,
        f"The standard deviation of the {results.figure_name} of {{}} across folds is more than 3 times its "
        "statistical uncertainty. Either the training is unstable, or the event numbers that define the folds "
        "are correlated with the event properties.",
    )


def _describe_issue(point: WorkingPoint, min_events: float) -> str:
    if point.status != "ok":
        return f"has no cut for {{}}: {point.status}."
    if point.gains is False:
        return "has no cut for {} that significantly improves the figure of merit over applying no cut."
    if not is_at_least(point.background_effective_events or 0, min_events):
        return (
            f"retains fewer than {min_events:g} effective background test events for {{}}, so its background yield "
            "has a large statistical uncertainty."
        )
    return ""


def _check_working_points(results: Results | MulticlassResults) -> Iterator[Finding]:
    if results.task == "binary":
        points_by_score = {name: method.working_points for name, method in results.methods.items()}
    else:
        points_by_score = {
            f"{name}: {sample_class}": result.working_points
            for name, method in results.methods.items()
            for sample_class, result in method.classes.items()
        }
    names_by_issue: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, points in points_by_score.items():
        for point in points:
            if issue := _describe_issue(point, results.min_background_events):
                names_by_issue[point.label, issue].append(name)
    for (label, issue), names in names_by_issue.items():
        yield from make_findings("warning", "working point", names, f"The working point '{label}' {issue}")


def _report_sculpting(results: Results) -> Iterator[Finding]:
    for spectator in results.spectators:
        distances = {
            name: max(sculpted_distances)
            for name, method in results.methods.items()
            if (
                sculpted_distances := [
                    result.distance.value
                    for result in method.sculpting
                    if result.sculpted and result.spectator == spectator
                ]
            )
        }
        if distances:
            yield Finding(
                severity="warning",
                topic="sculpting",
                subjects=(spectator, *distances),
                message=(
                    f"Cuts on {format_names(distances)} sculpt the background distribution of '{spectator}': the "
                    "Kolmogorov-Smirnov (KS) distance between its shapes before and after the cut is up to "
                    f"{max(distances.values()):.2f}. A fit of '{spectator}' that assumes the shape before the cut "
                    f"is biased. {suggest_uniformity(results, spectator, distances)}"
                ),
            )


def check_ranking_significance(results: AnyResults) -> Iterator[Finding]:
    """Yield a note on the methods of `results` that are not significantly worse than the best."""
    compatible = [
        name
        for name in results.ranking
        if (difference := results.methods[name].ranking_difference) and not difference.significant
    ]
    if compatible:
        yield Finding(
            severity="note",
            topic="no clear winner",
            subjects=tuple(compatible),
            message=(
                f"In {results.ranked_by}, '{results.ranking[0]}' is not significantly better than "
                f"{format_names(compatible)}."
            ),
        )
