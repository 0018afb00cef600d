"""The tables of a scan over signal hypotheses."""

from collections.abc import Sequence
from dataclasses import replace

from hepmva.evaluation.records import Results
from hepmva.evaluation.records.hypotheses import HypothesisResult
from hepmva.report.tables.cells import (
    Table,
    TableCell,
    make_error_cell,
    make_estimate_cell,
    make_flag_cell,
    make_number_cell,
    make_text_cell,
)
from hepmva.report.tables.main import (
    UNNORMALISED_NOTE,
    build_wide_working_point_table,
    format_point_label,
    make_method_cell,
)
from hepmva.utils.hypotheses import format_hypothesis


def _make_hypothesis_cell(entry: HypothesisResult) -> TableCell:
    values = {f"hypothesis[{name}]": value for name, value in entry.hypothesis.items()}
    return TableCell("Hypothesis", format_hypothesis(entry.hypothesis), values, numeric=False)


def build_hypothesis_table(results: Results, methods: Sequence[str]) -> Table:
    """Return the AUC and the significances of `methods` for each hypothesis in `results`."""
    rows = [
        [
            make_method_cell(name),
            _make_hypothesis_cell(entry),
            make_text_cell("samples", "Samples", " + ".join(entry.samples)),
            make_flag_cell("is_trained", "Trained", entry.is_trained),
            make_error_cell("signal_yield", "Yield", entry.signal.sum_weights, entry.signal.error),
            make_error_cell("auc", "AUC", method.auc, method.auc_error),
            make_number_cell("cut", "Cut", point.short_cut),
            make_error_cell("significance", "Z at cut", point.significance, point.significance_error),
            make_estimate_cell("binned_significance", "Binned Z", method.score_bins.significance),
            make_text_cell("overtraining", "Overtraining", method.overtraining),
        ]
        for name in methods
        for entry in results.hypotheses
        for method in [entry.methods[name]]
        for point in method.working_points[:1]
    ]
    label = results.methods[methods[0]].working_points[0].label
    note = f"Each hypothesis is evaluated alone against the full background, with its own cut for {label}."
    note += "" if results.run.normalised else f" {UNNORMALISED_NOTE}"
    return Table.from_cells("hypotheses", "Signal hypotheses", rows, note)


def build_hypothesis_point_table(results: Results) -> Table:
    """Return every working point of each method and hypothesis in `results`."""
    points = {
        f"{name}, {format_hypothesis(entry.hypothesis)}": entry.methods[name].working_points
        for name in results.ranking
        for entry in results.hypotheses
    }
    table = build_wide_working_point_table(points, results.run.normalised)
    return replace(table, name="hypothesis_working_points", title="Working points of each hypothesis")


def list_labelled_cuts(results: Results, method: str) -> tuple[tuple[str, float], ...]:
    """Return the label and the cut of each working point of `method` in `results`, for each hypothesis if any."""
    points = {
        f" at {format_hypothesis(entry.hypothesis)}": entry.methods[method].working_points
        for entry in results.hypotheses
    }
    return tuple(
        (format_point_label(point) + suffix, point.cut)
        for suffix, items in (points or {"": results.methods[method].working_points}).items()
        for point in items
        if point.cut is not None
    )
