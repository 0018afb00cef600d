"""The tables of the yields in the signal region, and of the sidebands that predict them."""

from collections.abc import Iterable

from hepmva.evaluation.inputs import RunInfo
from hepmva.evaluation.records import Results
from hepmva.report.tables.cells import (
    Table,
    make_error_cell,
    make_estimate_cell,
    make_flag_cell,
    make_p_value_cell,
    make_text_cell,
)
from hepmva.report.tables.main import format_point_label, make_method_cell
from hepmva.report.tables.shared import iter_ranked
from hepmva.utils.names import BY_SCORE


def describe_region(run: RunInfo) -> str:
    """Return a sentence on which rows count in the yields and metrics of `run`, or "" if all do."""
    parts = [f"the signal region {run.signal_region}"] if run.signal_region else []
    if run.best_candidate:
        parts.append(f"each event's candidate with the highest {run.best_candidate}")
    return f"Yields and metrics refer to {', and to '.join(parts)}." if parts else ""


def _format_intervals(intervals: Iterable[tuple[float, float]]) -> str:
    return ", ".join(f"{low:.6g} to {high:.6g}" for low, high in intervals)


def build_region_table(results: Results) -> Table:
    """Return each sample's yield in `results` before any cut on a score: as selected, and as counted in S and B."""
    best = results.ranking[0]
    region = results.methods[best].region
    rows = [
        [
            make_text_cell("sample", "Sample", name),
            make_text_cell("class", "Class", sample.sample_class),
            make_error_cell("selected", "Selected", sample.sum_weights, sample.sum_weights_error),
            make_error_cell("counted", "Counted in S or B", counted.sum_weights, counted.error),
        ]
        for name, counted in (region.samples.items() if region else ())
        for sample in [results.samples[name]]
    ]
    method = f", with the candidates of {best}" if results.run.best_candidate == BY_SCORE else ""
    return Table.from_cells("signal_region", f"Yields before a cut on the score{method}", rows)


def build_extrapolation_table(results: Results) -> Table:
    """Return the ranges and the transfer factor of each sideband in `results`."""
    rows = [
        [
            make_text_cell("sample", "Sample", name),
            make_text_cell("variable", "Variable", fit.variable),
            make_text_cell("shape", "Shape", fit.shape),
            make_text_cell("sidebands", "Sidebands", _format_intervals(fit.sidebands)),
            make_text_cell("window", "Signal window", _format_intervals(fit.window)),
            make_error_cell("factor", "Transfer factor", fit.factor, fit.factor_error),
            make_p_value_cell("p_value", "Fit p-value", fit.p_value),
        ]
        for name, sample in results.samples.items()
        if (fit := sample.extrapolation)
    ]
    return Table.from_cells("extrapolation", "Extrapolation of the sidebands", rows)


def build_slope_table(results: Results) -> Table:
    """Return the test of each sideband's slope at each working point in `results`."""
    rows = [
        [
            make_text_cell("sample", "Sample", check.sample),
            make_method_cell(name),
            make_text_cell(
                "working_point", "Working point", format_point_label(method.working_points[check.working_point])
            ),
            make_estimate_cell("yield_ratio", "Refitted / quoted yield", check.yield_ratio),
            make_flag_cell("biased", "Biased", check.biased),
        ]
        for name, method in iter_ranked(results)
        if method.region
        for check in method.region.slope_checks
    ]
    note = "The quoted yields use the slope before the cut. A dash indicates that too few events pass for a fit."
    return Table.from_cells("sideband_slopes", "Effect of each cut on the extrapolation", rows, note)
