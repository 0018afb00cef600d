"""The report of a multiclass classification."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from hepmva.evaluation.inputs import VariableInfo
from hepmva.evaluation.records import ClassResult, ClassVariable, MulticlassMethod, MulticlassResults
from hepmva.report.colors import LineStyle, assign_line_styles
from hepmva.report.figures import heatmaps, scores
from hepmva.report.figures.text import get_variable_label
from hepmva.report.page import Block, CollapsedTable, Gallery, Page, Plot, Section
from hepmva.report.pages import shared
from hepmva.report.pages.categories import build_category_section
from hepmva.report.pages.lists_and_images import build_structure_section
from hepmva.report.pages.roc import create_roc_curve, create_roc_explorer
from hepmva.report.pages.templates import build_template_blocks
from hepmva.report.tables import main as tables
from hepmva.report.tables import shared as shared_tables
from hepmva.report.tables.cells import (
    Table,
    TableCell,
    format_with_error,
    make_error_cell,
    make_estimate_cell,
    make_number_cell,
    make_text_cell,
)
from hepmva.report.tables.main import make_method_cell
from hepmva.report.tables.shared import iter_ranked
from hepmva.report.tables.systematics import build_systematic_table

_REST_NOTE = "The rest is the sum of all other classes, each weighted to its yield."


def build_multiclass_page(results: MulticlassResults) -> Page:
    """Return the page for the multiclass `results`."""
    styles, run = assign_line_styles(results.methods), results.run
    score_galleries = [
        Gallery(f"Scores of {name}", list(_create_score_plots(name, method)), method.overtraining.message)
        for name, method in iter_ranked(results)
    ]
    tests: list[Block] = [_build_verdict_table(results), CollapsedTable(_build_overtraining_table(results))]
    by_rank = {name: results.variables[name] for name in shared.get_ranked_names(results)}
    note = f"Test events, most separating variable first. {shared.OVERFLOW_NOTE}"
    inputs = Gallery("Distributions", list(_create_variable_plots("input", by_rank, run.variables)), note)
    spectators = list(_create_variable_plots("spectator", results.spectators, run.spectators))
    sections = [
        _build_comparison_section(results, styles),
        _build_confusion_section(results),
        _build_roc_section(results, styles),
        _build_working_point_section(results),
        Section("Fit channels", build_template_blocks(results)),
        build_category_section(results),
        shared.build_overtraining_section(results, styles, [*tests, *score_galleries]),
        shared.build_variable_section(
            results, styles, [inputs], "Maximum one-vs-rest separation", _build_variable_table(results)
        ),
        build_structure_section(results),
        shared.build_study_section(results, styles),
        shared.build_model_section(results),
        Section("Spectators", [Gallery("Distributions", spectators)]),
        shared.build_sample_section(results),
    ]
    return Page("multiclass.html", run, styles, sections, {"results": results})


def _create_score_plots(name: str, method: MulticlassMethod) -> Iterator[Plot]:
    for key, result in method.classes.items():
        draw = partial(scores.plot_class_scores, name, key, result)
        yield Plot(f"overtraining_{name}_{key}", f"{key}: {result.overtraining.verdict}", draw, method=name)


def _create_variable_plots(
    prefix: str, records: Mapping[str, ClassVariable], infos: Mapping[str, VariableInfo]
) -> Iterator[Plot]:
    for name, variable in records.items():
        best_class, separation = max(variable.separations.items(), key=lambda item: item[1].value)
        caption = f"Separates {best_class} best: {format_with_error(separation.value, separation.error)}."
        label = get_variable_label(name, infos[name])
        yield from shared.create_distribution_plots(f"{prefix}_{name}", name, label, variable, caption)


def _create_confusion_plot(name: str, method: MulticlassMethod) -> Plot:
    accuracy = format_with_error(100 * method.balanced_accuracy, 100 * method.balanced_accuracy_error)
    draw = partial(heatmaps.plot_confusion, name, method.confusion_matrix)
    return Plot(f"confusion_{name}", name, draw, f"Balanced accuracy {accuracy}%.", name)


def _build_comparison_section(results: MulticlassResults, styles: Mapping[str, LineStyle]) -> Section:
    efficiencies = [
        [*cells, *shared_tables.make_benchmark_cells(result)] for cells, result in _iter_class_results(results)
    ]
    title = "Each class's efficiency [%] at fixed efficiency for the rest"
    blocks: list[Block] = [
        tables.build_ranking_table(results),
        shared.build_ranking_gallery(results, styles),
        tables.build_class_auc_table(results),
        _build_auc_table(results),
        shared_tables.build_fold_table(results),
        CollapsedTable(_build_class_difference_table(results)),
        CollapsedTable(
            Table.from_cells("efficiencies", title, efficiencies, "A dash indicates that too few events pass.")
        ),
    ]
    return Section("Comparison", blocks, f"The mean AUC is that of each class against the rest. {_REST_NOTE}")


def _build_confusion_section(results: MulticlassResults) -> Section:
    best = results.ranking[0]
    rows = [
        [
            make_text_cell("class", "True class", true_class),
            *(
                make_estimate_cell(f"chosen[{predicted}]", predicted, fraction, 100)
                for predicted, fraction in fractions.items()
            ),
        ]
        for true_class, fractions in results.methods[best].confusion_matrix.items()
    ]
    cells = [
        [
            make_method_cell(name),
            make_text_cell("class", "True class", true_class),
            make_text_cell("chosen", "Predicted class", predicted),
            make_estimate_cell("share", "Fraction [%]", fraction, 100),
            make_estimate_cell("yield", "Yield", method.confusion_yields[true_class][predicted]),
        ]
        for name, method in iter_ranked(results)
        for true_class, fractions in method.confusion_matrix.items()
        for predicted, fraction in fractions.items()
    ]
    blocks: list[Block] = [
        Gallery("Confusion matrices", [_create_confusion_plot(*item) for item in iter_ranked(results)]),
        Table.from_cells("best_confusion", f"Confusion matrix of {best} [%]", rows),
        CollapsedTable(Table.from_cells("confusion", "Fractions and yields of all confusion matrices", cells)),
    ]
    introduction = (
        "The predicted class is the one with the highest score. Scores are for classes of equal weight, so a "
        "prediction of a rare class may be dominated by events of a frequent one: see the yields."
    )
    return Section("Confusion", blocks, introduction)


def _build_roc_section(results: MulticlassResults, styles: Mapping[str, LineStyle]) -> Section:
    explorers = [
        create_roc_explorer(
            [
                create_roc_curve(name, styles[name], method.classes[key], results, key)
                for name, method in iter_ranked(results)
            ],
            key,
        )
        for key in results.classes
    ]
    return Section("ROC curves", explorers, f"Each class's score, with that class against the rest. {_REST_NOTE}")


def _build_working_point_section(results: MulticlassResults) -> Section:
    best = results.ranking[0]
    by_class = {key: result.working_points for key, result in results.methods[best].classes.items()}
    table = tables.build_wide_working_point_table(by_class, results.run.normalised, "Class")
    blocks: list[Block] = [replace(table, title=f"Cuts on the scores of {best}")]
    for key in results.classes:
        points = {name: method.classes[key].working_points for name, method in iter_ranked(results)}
        table = tables.build_wide_working_point_table(points, results.run.normalised)
        blocks.append(
            CollapsedTable(replace(table, name=f"working_points_{key}", title=f"Every method's cuts for {key}"))
        )
    blocks.append(shared.collapse_if_long(build_systematic_table(results, results.ranking)))
    return Section("Working points", blocks, "S is the class whose score is cut on, and B is the rest.")


def _iter_class_results(results: MulticlassResults) -> Iterator[tuple[list[TableCell], ClassResult]]:
    for key in results.classes:
        for name, method in iter_ranked(results):
            yield [make_text_cell("class", "Class", key), make_method_cell(name)], method.classes[key]


def _build_auc_table(results: MulticlassResults) -> Table:
    rows = [
        [
            make_method_cell(name),
            make_text_cell("type", "Type", method.type),
            make_estimate_cell("auc", "Test", method.figure),
            make_error_cell("auc_train", "Train", method.auc_train, method.auc_train_error),
            *shared_tables.make_time_cells(method),
        ]
        for name, method in iter_ranked(results)
    ]
    return Table.from_cells("auc", "Mean AUC and time", rows)


def _build_class_difference_table(results: MulticlassResults) -> Table:
    rows = [
        [
            *cells,
            make_estimate_cell("auc", "AUC, test", result.figure),
            make_error_cell("auc_train", "AUC, train", result.auc_train, result.auc_train_error),
            *tables.make_difference_cells(result.auc_difference, "Difference from best"),
            make_estimate_cell("separation", "Separation", result.separation),
        ]
        for cells, result in _iter_class_results(results)
    ]
    return Table.from_cells(
        "class_differences", "Paired differences in each class", rows, tables.SIGNIFICANT_DIFFERENCE_NOTE
    )


def _build_verdict_table(results: MulticlassResults) -> Table:
    rows = [
        [
            make_method_cell(name),
            make_text_cell("verdict", "Verdict", method.overtraining.verdict),
            shared_tables.make_loss_rise_cell(method.overtraining),
        ]
        for name, method in iter_ranked(results)
    ]
    return Table.from_cells("overtraining", "Overtraining verdicts", rows)


def _build_overtraining_table(results: MulticlassResults) -> Table:
    rows = [
        [
            *cells,
            make_text_cell("verdict", "Verdict", result.overtraining.verdict),
            *shared_tables.make_overtraining_cells(result.overtraining, "own class", "other classes"),
        ]
        for cells, result in _iter_class_results(results)
    ]
    note = "The p-value threshold is corrected for the number of classes."
    return Table.from_cells("class_overtraining", "Tests of each class's score", rows, note)


def _build_variable_table(results: MulticlassResults) -> Table:
    rows = [
        [
            make_text_cell("variable", "Variable", name),
            make_text_cell("expression", "Expression", results.run.variables[name].expression),
            *(make_estimate_cell(f"separation[{key}]", key, result) for key, result in variable.separations.items()),
            *(make_number_cell(f"missing[{key}]", "", fraction) for key, fraction in variable.missing.items()),
        ]
        for name in shared.get_ranked_names(results)
        for variable in [results.variables[name]]
    ]
    return Table.from_cells("variables", "Separation of each class from the rest", rows)
