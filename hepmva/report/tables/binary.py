"""The tables of a binary classification report."""

from collections.abc import Iterator, Mapping

from hepmva.evaluation.records import DataComparison, Results, WorkingPoint
from hepmva.report.tables.cells import (
    Table,
    TableCell,
    make_error_cell,
    make_estimate_cell,
    make_flag_cell,
    make_number_cell,
    make_p_value_cell,
    make_text_cell,
)
from hepmva.report.tables.main import (
    SIGNIFICANT_DIFFERENCE_NOTE,
    format_point_label,
    get_ranked_points,
    iter_by_request,
    make_difference_cells,
    make_method_cell,
)
from hepmva.report.tables.shared import (
    iter_ranked,
    make_benchmark_cells,
    make_loss_rise_cell,
    make_overtraining_cells,
    make_time_cells,
)


def build_auc_table(results: Results) -> Table:
    """Return the test and training AUC, separation and timing of each method in `results`."""
    rows = [
        [
            make_method_cell(name),
            make_text_cell("type", "Type", method.type),
            make_error_cell("auc", "AUC, test", method.auc, method.auc_error),
            make_error_cell("auc_train", "AUC, train", method.auc_train, method.auc_train_error),
            *make_difference_cells(method.auc_difference, "Difference from best"),
            make_estimate_cell("separation", "Separation", method.separation),
            *make_time_cells(method),
        ]
        for name, method in iter_ranked(results)
    ]
    note = f"{SIGNIFICANT_DIFFERENCE_NOTE} Separation is 0 for equal score distributions and 1 for disjoint ones."
    return Table.from_cells("auc", "Area under the ROC curve, separation and time", rows, note)


def build_benchmark_table(results: Results) -> Table:
    """Return the signal efficiencies at fixed background efficiencies of each method in `results`."""
    rows = [[make_method_cell(name), *make_benchmark_cells(method)] for name, method in iter_ranked(results)]
    title = "Signal efficiency [%] at fixed background efficiency"
    return Table.from_cells("efficiencies", title, rows, "A dash indicates that too few background events pass.")


def build_overtraining_table(results: Results) -> Table:
    """Return the overtraining tests of each method in `results`."""
    tests = ((name, method.overtraining) for name, method in iter_ranked(results))
    rows = [
        [
            make_method_cell(name),
            make_text_cell("verdict", "Verdict", test.verdict),
            *make_overtraining_cells(test, "signal", "background"),
            make_loss_rise_cell(test),
        ]
        for name, test in tests
    ]
    return Table.from_cells("overtraining", "Overtraining tests", rows)


def build_point_confusion_table(name: str, point: WorkingPoint) -> Table:
    """Return the confusion matrix of the method `name` at `point`."""
    outcomes = {"signal": ("true_positive", "false_negative"), "background": ("false_positive", "true_negative")}
    rows = [
        [
            make_text_cell("class", "True class", true_class),
            make_estimate_cell("passing", "Passes the cut", point.confusion.get(passing)),
            make_estimate_cell("failing", "Fails the cut", point.confusion.get(failing)),
        ]
        for true_class, (passing, failing) in outcomes.items()
    ]
    return Table.from_cells("chosen_cut_confusion", f"Confusion matrix of {name} at {format_point_label(point)}", rows)


def build_point_yield_table(name: str, point: WorkingPoint) -> Table:
    """Return the yield of each sample for the method `name` at `point`."""
    return Table.from_cells(
        "chosen_cut_yields", f"Yields of {name} at {format_point_label(point)}", _make_yield_rows(point)
    )


def build_confusion_table(results: Results) -> Table:
    """Return the confusion matrix and derived metrics of each working point in `results`."""
    headings = {
        "true_positive": "Signal passes",
        "false_negative": "Signal fails",
        "false_positive": "Bkg. passes",
        "true_negative": "Bkg. fails",
    }
    rows = [
        [
            *cells,
            *(make_estimate_cell(key, heading, point.confusion.get(key)) for key, heading in headings.items()),
            make_estimate_cell("accuracy", "Accuracy", point.accuracy),
            make_estimate_cell("precision", "Precision", point.precision),
            make_estimate_cell("f1", "F1", point.f1),
        ]
        for cells, point in _iter_reached_points(results)
    ]
    return Table.from_cells("confusion", "Confusion matrices, accuracy, precision and F1 at every cut", rows)


def build_yield_table(results: Results) -> Table:
    """Return the yield of each sample at each working point in `results`."""
    rows = [[*cells, *row] for cells, point in _iter_reached_points(results) for row in _make_yield_rows(point)]
    return Table.from_cells("yields", "Yields per sample at every cut", rows)


def build_optimum_table(results: Results) -> Table:
    """Return the figure of merit of each optimised working point in `results`."""
    rows = [
        [
            *cells,
            make_estimate_cell("figure_of_merit", "Figure of merit", point.figure_of_merit),
            make_flag_cell("gains", "Significant gain", point.gains),
            make_number_cell("significance_without_cut", "Z without a cut", point.significance_without_cut, ".3g"),
            make_number_cell(
                "background_effective_events", "Effective bkg. events", point.background_effective_events, ".0f"
            ),
        ]
        for cells, point in _iter_reached_points(results)
        if point.kind == "best"
    ]
    return Table.from_cells(
        "optima", "Figures of merit at the optimised cuts" + _get_normalisation_suffix(results), rows
    )


def build_variable_table(results: Results) -> Table:
    """Return the variables of `results`, ranked by separation."""
    rows = [
        [
            make_text_cell("variable", "Variable", entry.name),
            make_text_cell("expression", "Expression", results.run.variables[entry.name].expression),
            make_estimate_cell("separation", "Separation", entry),
            make_number_cell("signal_missing", "Signal missing [%]", variable.signal_missing, ".3g", 100),
            make_number_cell("background_missing", "Bkg. missing [%]", variable.background_missing, ".3g", 100),
        ]
        for entry in results.separation_ranking
        for variable in [results.variables[entry.name]]
    ]
    return Table.from_cells("variables", "Variables, ranked by separation", rows)


def build_sculpting_table(results: Results) -> Table:
    """Return the sculpting test of each spectator, method and working point in `results`."""
    rows = [
        [
            make_text_cell("spectator", "Spectator", spectator),
            make_method_cell(name),
            make_text_cell(
                "working_point", "Working point", format_point_label(method.working_points[entry.working_point])
            ),
            make_estimate_cell("distance", "KS distance", entry.distance),
            make_p_value_cell("p_value", "p-value", entry.p_value),
            make_flag_cell("sculpted", "Sculpted", entry.sculpted),
        ]
        for spectator in results.spectators
        for name, method in iter_ranked(results)
        for entry in method.sculpting
        if entry.spectator == spectator
    ]
    note = "The KS distance is the maximum difference between the cumulative distributions before and after the cut."
    entries = (entry for method in results.methods.values() for entry in method.sculpting)
    if fitted := ", ".join(sorted({entry.spectator for entry in entries if entry.sweights})):
        note += f" The weights act as sWeights of {fitted}, so the subtracted signal is corrected for."
    return Table.from_cells("sculpting", "Sculpting of the background", rows, note)


def build_data_table(comparisons: Mapping[str, DataComparison]) -> Table:
    """Return the data/background ratio and shape test of each quantity in `comparisons`."""
    rows = [
        [
            make_text_cell("quantity", "Quantity", name),
            make_estimate_cell("data_over_background", "Data / background", comparison.ratio),
            make_number_cell("chi2", "Shape chi-square", comparison.chi2, ".1f"),
            make_number_cell("degrees_of_freedom", "Degrees of freedom", comparison.degrees_of_freedom),
            make_p_value_cell("p_value", "p-value", comparison.p_value),
        ]
        for name, comparison in comparisons.items()
    ]
    return Table.from_cells("data", "Agreement of data with the predicted background", rows)


def _iter_reached_points(results: Results) -> Iterator[tuple[list[TableCell], WorkingPoint]]:
    for name, point in iter_by_request(get_ranked_points(results)):
        if point.status == "ok":
            yield (
                [make_text_cell("working_point", "Working point", format_point_label(point)), make_method_cell(name)],
                point,
            )


def _make_yield_rows(point: WorkingPoint) -> Iterator[list[TableCell]]:
    for name, sample in point.samples.items():
        yield [
            make_text_cell("sample", "Sample", name),
            make_text_cell("class", "Class", sample.sample_class),
            make_estimate_cell("yield", "Yield", sample.passing),
            make_estimate_cell("efficiency", "Efficiency [%]", sample.efficiency, 100),
            make_number_cell("rows", "Test entries", sample.rows, ","),
        ]


def _get_normalisation_suffix(results: Results) -> str:
    return "" if results.run.normalised else " (unnormalised)"
