"""The report that compares runs."""

from collections import defaultdict
from collections.abc import Mapping

from hepmva.evaluation.records import AnyResults, Comparison, WeightSummary
from hepmva.report.colors import assign_line_styles
from hepmva.report.figures.roc import RocSeries
from hepmva.report.page import Block, Gallery, Page, Section
from hepmva.report.pages.regression import create_overview_plots
from hepmva.report.pages.roc import create_roc_curve, create_roc_explorer
from hepmva.report.pages.shared import create_ranking_plot
from hepmva.report.tables.cells import Table, make_error_cell, make_number_cell, make_text_cell
from hepmva.report.tables.main import build_comparison_table, build_wide_working_point_table, format_run_method


def build_comparison_page(runs: Mapping[str, AnyResults], comparison: Comparison) -> Page:
    """Return the page that compares `runs`, ranked as in `comparison`."""
    styles = assign_line_styles(
        format_run_method(run, method) for run, results in runs.items() for method in results.methods
    )
    curves: dict[str, list[RocSeries]] = defaultdict(list)
    metrics, points, regressions = {}, {}, {}
    for entry in comparison.methods:
        title, results = format_run_method(entry.run, entry.method), runs[entry.run]
        metrics[title] = entry.figure
        if results.task == "binary":
            curves[""].append(create_roc_curve(title, styles[title], results.methods[entry.method], results))
            points[title] = results.methods[entry.method].working_points
        elif results.task == "multiclass":
            for key, item in results.methods[entry.method].classes.items():
                curves[key].append(create_roc_curve(title, styles[title], item, results, key))
        else:
            regressions[title] = results.methods[entry.method]

    blocks: list[Block] = [
        build_comparison_table(comparison),
        Gallery("", [create_ranking_plot(comparison.figure_name, metrics, styles)]),
        *(create_roc_explorer(class_curves, key) for key, class_curves in curves.items()),
    ]
    first = next(iter(runs.values())).run
    if regressions:
        same_target = all(results.run.target == first.target for results in runs.values())
        overview = create_overview_plots(regressions, styles, first.target if same_target else None)
        blocks.append(Gallery("Bias and resolution", overview, columns=2))
    sections = [Section("Comparison", blocks)]
    if points:
        normalised = all(results.run.normalised for results in runs.values())
        sections.append(Section("Working points", [build_wide_working_point_table(points, normalised)]))
    sections.append(Section("Runs", [_build_run_table(runs)]))
    if any(results.run.luminosity != first.luminosity for results in runs.values()):
        first = first.model_copy(update={"luminosity": None})
    return Page("comparison.html", first, styles, sections, {"runs": runs, "comparison": comparison})


def _get_yields(results: AnyResults) -> Mapping[str, WeightSummary]:
    if results.task == "binary":
        return {"signal": results.signal, "background": results.background}
    return results.classes if results.task == "multiclass" else {"total": results.total}


def _build_run_table(runs: Mapping[str, AnyResults]) -> Table:
    classes = dict.fromkeys(key for results in runs.values() for key in _get_yields(results))
    rows = [
        [
            make_text_cell("run", "Run", name),
            make_text_cell("split", "Split", results.run.split),
            make_number_cell("seed", "Seed", results.run.seed),
            make_number_cell("variables", "Variables", len(results.variables)),
            *(
                make_error_cell(
                    f"{key}_yield", f"Yield, {key}", *((item.sum_weights, item.error) if item else (None, None))
                )
                for key in classes
                for item in [_get_yields(results).get(key)]
            ),
            make_text_cell("test_fingerprint", "Test events", results.test_fingerprint[:12]),
        ]
        for name, results in runs.items()
    ]
    return Table.from_cells("runs", "Compared runs", rows, "Runs with the same test events have the same fingerprint.")
