"""The sections and blocks that the reports of all tasks share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hepmva.evaluation.records import (
    AnyResults,
    Distribution,
    Estimate,
    OvertrainingVerdict,
    RankedVariable,
    VariableSummary,
)
from hepmva.predictors.diagnostics import TreeNode
from hepmva.report.colors import LineStyle
from hepmva.report.figures import heatmaps, models, variables
from hepmva.report.figures.axes import to_array
from hepmva.report.figures.text import get_variable_label
from hepmva.report.page import Block, CollapsedTable, Gallery, Plot, Section
from hepmva.report.tables import main as tables
from hepmva.report.tables import shared
from hepmva.report.tables.cells import Table
from hepmva.report.tables.shared import describe_importance, iter_ranked_methods

OVERFLOW_NOTE = "An arrowhead on the x axis marks an end bin that includes the values beyond it."
_MAX_EXPANDED_ROWS = 30
_MAX_RANKED_VARIABLES = 20
_MAX_CORRELATED_VARIABLES = 100
_METRIC_LABELS = {"AUC": "Area under the ROC curve", "RMSE": "Root mean squared error"}


def collapse_if_long(table: Table) -> Block:
    """Return `table`, collapsed if it has many rows."""
    return CollapsedTable(table) if len(table.rows) > _MAX_EXPANDED_ROWS else table


def _get_variable_ranking(results: AnyResults) -> Sequence[RankedVariable]:
    """Return the variables by descending separation, or by explained variance in a regression."""
    return results.variable_ranking if results.task == "regression" else results.separation_ranking


def get_ranked_names(results: AnyResults) -> list[str]:
    """Return the variable names of `results` by descending separation or explained variance."""
    return [entry.name for entry in _get_variable_ranking(results)]


def create_distribution_plots(
    name: str, title: str, x_label: str, record: VariableSummary | Distribution, caption: str = "", **options: Any
) -> list[Plot]:
    """Create the plot of a quantity's distribution, or none if the quantity is always missing.

    Args:
        name: The stem of the plot's file.
        title: The heading on the page.
        x_label: The x-axis label.
        record: The histograms.
        caption: Text to which the fractions of missing values are appended.
        **options: Keyword arguments for `plot_distribution`.

    Returns:
        A list of at most one plot.
    """
    if not record.binning:
        return []
    if missing := [f"{100 * fraction:.3g}% of {key}" for key, fraction in record.missing.items() if fraction]:
        caption = f"{caption} Missing in {', '.join(missing)} {options.get('unit', 'events')}.".lstrip()
    draw = partial(variables.plot_distribution, record.binning, record.shapes, x_label, **options)
    return [Plot(name, title, draw, caption)]


def create_ranking_plot(
    metric_name: str,
    metrics: Mapping[str, Estimate | None],
    styles: Mapping[str, LineStyle],
    limit: float | None = None,
) -> Plot:
    """Create the plot of each method's metric.

    Args:
        metric_name: The metric, such as AUC.
        metrics: Its value for each method.
        styles: The line style of each method.
        limit: Its value for the true likelihood ratio, if known.
    """
    title = tables.to_sentence_case(metric_name)
    draw = partial(models.plot_method_ranking, metrics, styles, _METRIC_LABELS.get(metric_name, title), limit)
    caption = "The uncertainties are correlated between methods, so use the paired differences in the table."
    return Plot(tables.get_metric_key(metric_name), title, draw, caption)


def create_overtraining_plot(method_name: str, test: OvertrainingVerdict, draw: Callable[[], Figure]) -> Plot:
    """Create the plot of `method_name` that `draw` returns, titled and captioned by the verdict of `test`."""
    title, is_alert = f"{method_name}: {test.verdict}", test.verdict == "performance lost"
    return Plot(f"overtraining_{method_name}", title, draw, test.message, method_name, is_alert)


def build_ranking_gallery(results: AnyResults, styles: Mapping[str, LineStyle], limit: float | None = None) -> Gallery:
    """Return the ranking plot of `results`, with `styles` and `limit` as in `create_ranking_plot`."""
    metrics = {name: results.methods[name].figure for name in results.ranking}
    return Gallery("", [create_ranking_plot(results.figure_name, metrics, styles, limit)] if len(metrics) > 1 else [])


def _bind_variable_ranking(
    results: AnyResults, entries: Sequence[RankedVariable], x_label: str, color: str
) -> Callable[[], Figure]:
    entries = entries[:_MAX_RANKED_VARIABLES]
    labels = [get_variable_label(entry.name, results.run.variables.get(entry.name)) for entry in entries]
    return partial(models.plot_variable_ranking, entries, labels, x_label, color)


def _create_correlation_plots(results: AnyResults) -> Iterator[Plot]:
    correlations, leading = results.correlations, set(get_ranked_names(results)[:_MAX_CORRELATED_VARIABLES])
    names = {index: name for index, name in enumerate(correlations.variables) if name in leading}
    if len(names) < 2:
        return
    labels = [get_variable_label(name, results.run.variables[name]) for name in names.values()]
    for key, full_matrix in correlations.matrices.items():
        matrix = to_array(full_matrix)[np.ix_(list(names), list(names))]
        caption = f"A coefficient near 0 has an uncertainty of {100 * correlations.errors[key]:.2g}%."
        if np.isnan(matrix).any():
            caption += " Grey cells have no coefficient, as for a constant variable."
        if len(names) < len(correlations.variables):
            caption += f" Only the {len(names)} highest ranked variables are drawn."
        colorbar_label = "Correlation [%]" if results.task == "regression" else f"Correlation in {key} [%]"
        draw = partial(heatmaps.plot_correlations, matrix, labels, colorbar_label)
        yield Plot(f"correlations_{key}", key if results.run.classes else key.capitalize(), draw, caption)


def _create_tree_plot(method_name: str, nodes: Sequence[TreeNode]) -> Plot:
    caption = "Each leaf states its fraction of the training weight."
    if any(node.hidden_leaves for node in nodes):
        caption += " A node with a leaf count is a collapsed subtree."
    if nodes[0].purity is not None:
        caption += " Blue is mostly signal, and red mostly background."
    return Plot(f"tree_{method_name}", method_name, partial(models.plot_tree, nodes), caption, method_name)


def build_overtraining_section(
    results: AnyResults, styles: Mapping[str, LineStyle], blocks: Sequence[Block]
) -> Section:
    """Return the section with the task's `blocks`, then the loss histories of `results` in `styles`."""
    losses = [
        Plot(f"loss_{name}", name, partial(models.plot_loss, name, history, styles[name]), method=name)
        for name, method in iter_ranked_methods(results)
        if (history := method.diagnostics.history)
    ]
    introduction = (
        "If the scores differ, the test metrics remain valid, but training events must not be reused. "
        "If performance was lost, the validation loss increased, and stronger regularisation would do better."
    )
    return Section("Overtraining", [*blocks, Gallery("Loss during training", losses)], introduction)


def build_variable_section(
    results: AnyResults, styles: Mapping[str, LineStyle], galleries: Sequence[Gallery], metric_label: str, table: Table
) -> Section:
    """Return the section on the input variables.

    Args:
        results: The results of the run.
        styles: The line style of each method.
        galleries: The distributions.
        metric_label: The name of the univariate ranking metric.
        table: The univariate ranking.
    """
    rankings = []
    if results.variables:
        draw = _bind_variable_ranking(results, _get_variable_ranking(results), metric_label, "black")
        kind = "explained" if results.task == "regression" else "separation"
        rankings.append(Plot(kind, "Univariate ranking", draw))
    for name, method in iter_ranked_methods(results):
        if method.importance:
            label = f"{describe_importance(results)} on permutation, {name}"
            draw = _bind_variable_ranking(results, method.importance, label, styles[name].color)
            rankings.append(Plot(f"importance_{name}", name, draw, method=name))
    note = (
        "The univariate ranking, then the permutation importance of each variable for each method."
        if results.variables
        else "The permutation importance of each input for each method."
    )
    if results.objects or results.images:
        note += " A list or an image is permuted as a whole between events."
    if len(results.variables) > _MAX_RANKED_VARIABLES:
        note += f" The figures show the first {_MAX_RANKED_VARIABLES}, and the tables have all."
    columns = 3 if len(results.variables) <= 6 else 2 if len(results.variables) <= 30 else 1
    blocks: list[Block] = [
        *galleries,
        Gallery("Correlations", list(_create_correlation_plots(results)), columns=columns),
        Gallery("Rankings", rankings, note),
        collapse_if_long(table),
        CollapsedTable(shared.build_importance_table(results)),
    ]
    return Section("Variables", blocks)


def build_study_section(results: AnyResults, styles: Mapping[str, LineStyle]) -> Section:
    """Return the section with the learning curves and drop-one-variable studies of `results`, in `styles`."""
    drop_plots = []
    for name, method in iter_ranked_methods(results):
        if method.without:
            label = f"{describe_importance(results)} on removal, {name}"
            draw = _bind_variable_ranking(results, method.without, label, styles[name].color)
            drop_plots.append(Plot(f"without_{name}", name, draw, method=name))
    note = (
        "Each method was retrained without each variable, and is compared on the same test events. The "
        "uncertainties exclude the variance of training. Redundant variables have a low importance."
    )
    curves = {name: method.learning_curve for name, method in iter_ranked_methods(results) if method.learning_curve}
    learning_plot = Plot(
        "learning_curve",
        "Learning curves",
        partial(models.plot_learning_curves, curves, styles, results.figure_name),
        "A rising curve would gain from more training events. Uncertainties exclude the variance of training.",
    )
    blocks: list[Block] = [
        Gallery("", [learning_plot] if curves else [], columns=2),
        collapse_if_long(shared.build_learning_curve_table(results)),
        Gallery("Retraining without one variable", drop_plots, note),
        CollapsedTable(shared.build_drop_variable_table(results)),
    ]
    return Section("Studies", blocks)


def build_model_section(results: AnyResults) -> Section:
    """Return the section with the coefficients and single decision trees in `results`."""
    methods = dict(iter_ranked_methods(results))
    trees = [_create_tree_plot(name, tree) for name, method in methods.items() if (tree := method.diagnostics.tree)]
    blocks = [collapse_if_long(shared.build_coefficient_table(*item)) for item in methods.items()]
    sentences = ["With folds, these are the first fold's models."] if results.run.folds else []
    if any(method.diagnostics.coefficients for method in methods.values()):
        sentences.append(
            "A linear method's raw output is the intercept plus each term times its coefficient. "
            "A standardised coefficient is multiplied by its term's standard deviation, so magnitudes are comparable."
        )
    return Section("Models", [*blocks, Gallery("Decision trees", trees, columns=1)], " ".join(sentences))


def build_sample_section(results: AnyResults) -> Section:
    """Return the section with the samples and cut flow of `results`."""
    return Section(
        "Samples", [shared.build_sample_table(results), collapse_if_long(tables.build_cut_flow_table(results))]
    )
