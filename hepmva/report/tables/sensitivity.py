"""The tables of the expected significances, limits and impacts."""

from collections.abc import Sequence

from hepmva.evaluation.records import AnyResults
from hepmva.evaluation.records.sensitivity import Sensitivity
from hepmva.report.tables.cells import (
    EMPTY_CELL,
    Table,
    TableCell,
    format_with_error,
    make_error_cell,
    make_number_cell,
    make_text_cell,
)
from hepmva.report.tables.main import UNNORMALISED_NOTE, make_method_cell
from hepmva.utils.hypotheses import format_hypothesis

_NOTE = (
    "From pyhf fits to Asimov data. mu is the signal strength, and its limit is the median 95% CLs limit without "
    "signal. The error on Z is from the finite simulation. Stat. only fixes all nuisance parameters."
)


def get_sensitivities(results: AnyResults) -> dict[str, Sensitivity]:
    """Return the sensitivity of each method of `results` that has one, in rank order."""
    if results.task == "regression":
        return {}
    return {name: record for name in results.ranking if (record := results.methods[name].sensitivity)}


def _make_band_cell(record: Sensitivity, sigmas: int) -> TableCell:
    bands = record.upper_limit_bands
    low, high = (bands[2 - sigmas], bands[2 + sigmas]) if bands else (None, None)
    values = {f"upper_limit_minus_{sigmas}_sigma": low, f"upper_limit_plus_{sigmas}_sigma": high}
    return TableCell(f"{sigmas}σ band", f"{low:.3g} to {high:.3g}" if bands else EMPTY_CELL, values)


def _make_cells(record: Sensitivity) -> list[TableCell]:
    return [
        make_error_cell("significance", "Z", record.significance, record.significance_error),
        make_number_cell("significance_stat_only", "Z stat. only", record.significance_stat_only, "#.3g"),
        make_number_cell("mu_error", "Error on mu", record.mu_error, "#.3g"),
        make_number_cell("upper_limit", "Limit on mu", record.upper_limit, "#.3g"),
        *(_make_band_cell(record, sigmas) for sigmas in (1, 2)),
    ]


def build_sensitivity_table(results: AnyResults) -> Table:
    """Return the expected significance, error on the signal strength and limit of each method in `results`."""
    rows = [[make_method_cell(name), *_make_cells(record)] for name, record in get_sensitivities(results).items()]
    note = _NOTE if results.run.normalised else f"{_NOTE} {UNNORMALISED_NOTE}"
    return Table.from_cells("sensitivity", "Expected sensitivity", rows, note)


def build_limit_table(results: AnyResults, methods: Sequence[str]) -> Table:
    """Return the sensitivity of `methods` for each hypothesis in `results`."""
    rows = [
        [
            make_method_cell(name),
            make_text_cell("hypothesis", "Hypothesis", format_hypothesis(entry.hypothesis)),
            *_make_cells(record),
        ]
        for name in methods
        for entry in (results.hypotheses if results.task == "binary" else ())
        if (record := entry.methods[name].sensitivity)
    ]
    return Table.from_cells("hypothesis_limits", "Expected sensitivity of each hypothesis", rows)


def build_impact_table(results: AnyResults, methods: Sequence[str]) -> Table:
    """Return the impact and the constraint of each source for `methods` of `results`."""
    rows = [
        [
            make_method_cell(name),
            make_text_cell("source", "Source", source),
            make_number_cell("impact", "Impact on mu", impact, "#.2g"),
            make_number_cell("constraint", "Post-fit / pre-fit error", record.constraints.get(source), ".2f"),
        ]
        for name, record in get_sensitivities(results).items()
        if name in methods and record.impacts
        for source, impact in list_impacts(record)
    ]
    note = "An impact is the shift of mu when a source moves by its post-fit uncertainty."
    return Table.from_cells("impacts", "Impacts of the systematic uncertainties", rows, note)


def list_impacts(record: Sensitivity) -> list[tuple[str, float]]:
    """Return the impacts of `record`, followed by the statistical uncertainties for comparison."""
    statistical = {"(simulation statistics)": record.simulation_impact, "(data statistics)": record.mu_error_stat_only}
    return [*record.impacts.items(), *((name, value) for name, value in statistical.items() if value is not None)]


def describe_sensitivity(results: AnyResults) -> str:
    """Return a sentence with the best method's significance and limit in `results`, or "" if it has none."""
    record = get_sensitivities(results).get(name := results.ranking[0])
    if record is None or record.significance is None:
        return ""
    significance = format_with_error(record.significance, record.significance_error or 0)
    limit = "" if record.upper_limit is None else f" Expected 95% CLs limit: mu < {record.upper_limit:.3g}."
    label = "Expected significance" if results.run.normalised else "Expected significance (unnormalised)"
    return f"{label} of {name}: {significance} ({record.significance_stat_only:#.3g} stat. only).{limit}"
