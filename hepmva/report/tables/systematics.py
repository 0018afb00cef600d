"""The table of the working points' systematic uncertainties, by source."""

from collections.abc import Iterator, Mapping, Sequence

from hepmva.evaluation.records import AnyResults, MulticlassResults, Results, WorkingPoint
from hepmva.evaluation.records.cuts import SYSTEMATIC_QUANTITIES, Shift
from hepmva.report.tables.cells import EMPTY_CELL, Table, TableCell, make_text_cell
from hepmva.report.tables.main import format_point_label, make_method_cell

_HEADINGS = {
    "signal_efficiency": "Signal eff. [%]",
    "background_efficiency": "Background eff. [%]",
    "signal_yield": "S [%]",
    "background_yield": "B [%]",
}
_NOTE = (
    "Relative changes in the up / down variation, at a fixed cut. The total is the quadrature sum of each source's "
    "larger change."
)


def _make_shift_cell(point: WorkingPoint, quantity: str, shift: Shift, is_total: bool = False) -> TableCell:
    nominal, text = abs(getattr(point, quantity) or 0), EMPTY_CELL
    if nominal:
        up, down = (100 * change / nominal for change in (shift.up, shift.down))
        text = f"± {up:.2f}" if is_total else f"{up:+z.2f} / {down:+z.2f}"
    return TableCell(_HEADINGS[quantity], text, {f"{quantity}_up": shift.up, f"{quantity}_down": shift.down})


def _iter_source_cells(point: WorkingPoint, max_sources: int | None) -> Iterator[list[TableCell]]:
    def compute_largest_change(source: str) -> float:
        shifts = point.systematics[source]
        return float(max(getattr(shifts, key).size / abs(getattr(point, key) or 1) for key in SYSTEMATIC_QUANTITIES))

    for source in sorted(point.systematics, key=compute_largest_change, reverse=True)[:max_sources]:
        cells = (_make_shift_cell(point, key, getattr(point.systematics[source], key)) for key in SYSTEMATIC_QUANTITIES)
        yield [make_text_cell("source", "Source", source), *cells]
    totals = {key: getattr(point, f"{key}_systematic") for key in SYSTEMATIC_QUANTITIES}
    cells = (_make_shift_cell(point, key, Shift(up=total, down=-total), True) for key, total in totals.items())
    yield [make_text_cell("source", "Source", f"total of {len(point.systematics)}"), *cells]


def _get_points_by_class(results: AnyResults, method: str) -> Mapping[str, Sequence[WorkingPoint]]:
    if isinstance(results, MulticlassResults):
        return {name: result.working_points for name, result in results.methods[method].classes.items()}
    return {"": results.methods[method].working_points} if isinstance(results, Results) else {}


def build_systematic_table(results: AnyResults, methods: Sequence[str], max_sources: int | None = None) -> Table:
    """Build the table of each source's effect at each working point. The CSV file has the absolute changes.

    Args:
        results: The results. Without `systematics`, the table has no rows.
        methods: The methods to list.
        max_sources: The number of sources to list for each working point, largest first. By default, all.

    Returns:
        The table.
    """
    rows = [
        [
            make_method_cell(method),
            *([make_text_cell("class", "Class", class_name)] if class_name else []),
            make_text_cell("working_point", "Working point", format_point_label(point)),
            *cells,
        ]
        for method in methods
        for class_name, points in _get_points_by_class(results, method).items()
        for point in points
        if point.systematics
        for cells in _iter_source_cells(point, max_sources)
    ]
    return Table.from_cells("working_point_systematics", "Systematic uncertainties of the working points", rows, _NOTE)
