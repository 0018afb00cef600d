"""Tables, their cells and the formatting of numbers."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, Self

EMPTY_CELL = "-"

type CellValue = str | float | bool | None


class ValueWithError(Protocol):
    """A record with a value and its uncertainty."""

    @property
    def value(self) -> float: ...
    @property
    def error(self) -> float: ...


@dataclass(frozen=True)
class TableCell:
    """One cell, as displayed text and as unrounded CSV values."""

    heading: str
    """Empty for a cell that only the CSV file has."""
    text: str
    values: Mapping[str, CellValue]
    """Unrounded, by the names of their CSV columns."""
    numeric: bool = True


@dataclass(frozen=True)
class Table:
    """A table as displayed text, with its unrounded values."""

    title: str
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    numeric: tuple[bool, ...] = ()
    """For each column, whether it holds numbers rather than text."""
    note: str = ""
    """The text below the table."""
    name: str = ""
    """The stem of its file names."""
    records: tuple[Mapping[str, CellValue], ...] = field(default=(), repr=False)
    """The rows unrounded, with each error in a column of its own."""

    @classmethod
    def from_cells(cls, name: str, title: str, rows: Iterable[Sequence[TableCell]], note: str = "") -> Self:
        """Build a table, with the column headings of the first row.

        Args:
            name: The stem of its files.
            title: The heading above it.
            rows: The cells of each row.
            note: The text below it.

        Returns:
            The table.
        """
        rows = list(rows)
        columns = [cell for cell in rows[0] if cell.heading] if rows else []
        return cls(
            title,
            header=tuple(cell.heading for cell in columns),
            rows=tuple(tuple(cell.text for cell in row if cell.heading) for row in rows),
            numeric=tuple(cell.numeric for cell in columns),
            note=note,
            name=name,
            records=tuple({key: value for cell in row for key, value in cell.values.items()} for row in rows),
        )


def make_text_cell(key: str, heading: str, text: str) -> TableCell:
    """Return a cell with `text`, in the column `heading` and the CSV column `key`."""
    return TableCell(heading, text, {key: text}, numeric=False)


def make_flag_cell(key: str, heading: str, value: bool | None) -> TableCell:
    """Return a cell with `value` as yes or no, in the column `heading` and the CSV column `key`."""
    return TableCell(heading, EMPTY_CELL if value is None else "yes" if value else "no", {key: value}, numeric=False)


def make_number_cell(key: str, heading: str, value: float | None, style: str = "", factor: int = 1) -> TableCell:
    """Return a cell with a number.

    Args:
        key: The CSV column.
        heading: The displayed column.
        value: The number, if there is one.
        style: A format specification. By default, the shortest text that parses to the same float, as a cut needs.
        factor: Multiplies the displayed value, but not that in the CSV file.
    """
    return TableCell(heading, EMPTY_CELL if value is None else format(value * factor, style), {key: value})


def make_error_cell(key: str, heading: str, value: float | None, error: float | None, factor: int = 1) -> TableCell:
    """Return a cell with `value` ± `error`. `key`, `heading` and `factor` are as in `make_number_cell`."""
    text = EMPTY_CELL if value is None else format_with_error(value * factor, (error or 0) * factor)
    return TableCell(heading, text, {key: value, f"{key}_error": error})


def make_estimate_cell(key: str, heading: str, estimate: ValueWithError | None, factor: int = 1) -> TableCell:
    """Return a cell with `estimate`. `key`, `heading` and `factor` are as in `make_number_cell`."""
    value, error = (estimate.value, estimate.error) if estimate else (None, None)
    return make_error_cell(key, heading, value, error, factor)


def make_p_value_cell(key: str, heading: str, value: float | None) -> TableCell:
    """Return a cell with the p-value `value`, in the column `heading` and the CSV column `key`."""
    return TableCell(heading, EMPTY_CELL if value is None else format_p_value(value), {key: value})


def format_p_value(value: float) -> str:
    """Return the p-value `value` with two significant digits, or as an upper bound."""
    return "< 0.001" if value < 0.001 else f"{value:#.2g}"


def format_with_error(value: float, error: float) -> str:
    """Return "`value` ± `error`", rounded by the PDG rule: two digits of the error up to 354, otherwise one.

    >>> format_with_error(0.92134, 0.00234), format_with_error(1234.5, 48), format_with_error(3.21e-7, 1.2e-8)
    ('0.9213 ± 0.0023', '1230 ± 50', '(3.21 ± 0.12)e-7')
    """
    if not (0 < error < math.inf and math.isfinite(value)) or error < 1e-12 * abs(value):
        return f"{value:z.6g}"
    leading, exponent = f"{error:.2e}".split("e")
    decimals = (float(leading) < 3.55) - int(exponent)
    power = math.floor(math.log10(max(abs(value), error)))
    if power < -4 or (power > 5 and decimals < 0):
        digits, unit = max(decimals + power, 0), 10.0**power
        return f"({value / unit:z.{digits}f} ± {error / unit:.{digits}f})e{power}"
    digits = max(decimals, 0)
    return f"{round(value, decimals):z.{digits}f} ± {round(error, decimals):.{digits}f}"
