"""Detection of a text table's delimiter, decimal mark and header from its first lines."""

import csv
import re
import statistics
from collections import Counter
from dataclasses import dataclass

from hepmva.utils.errors import InputError

_DELIMITERS = "\t;|,"  # Ties go to the earlier one: a comma may also be a decimal mark.
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+|\d{1,3}([.,]\d{3})+[.,]\d+)([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Dialect:
    """The layout of a text table.

    Attributes:
        delimiter: The character between cells.
        decimal: The decimal mark.
        names: The column names, with "" for an unnamed column.
        header_line: The header's line number, counted from 1.
    """

    delimiter: str
    decimal: str
    names: list[str]
    header_line: int


def find_dialect(lines: list[str]) -> Dialect:
    """Return the dialect of `lines`, with the delimiter that gives the most rows the same cell count."""
    tables = {delimiter: _parse_rows(lines, delimiter) for delimiter in _DELIMITERS}
    widths = {delimiter: _find_modal_width(rows) for delimiter, rows in tables.items()}
    delimiter = max(_DELIMITERS, key=lambda candidate: widths[candidate][1])
    width = widths[delimiter][0]
    rows = tables[delimiter]
    line = _find_header_line(rows, width)
    names = [rows[line][0].lstrip("# "), *rows[line][1:]]
    cells = [cell for number, row in rows.items() if number > line for cell in row]
    return Dialect(delimiter, _find_decimal_mark(cells), names, line)


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with any decimal mark and thousands separator."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def _parse_rows(lines: list[str], delimiter: str) -> dict[int, list[str]]:
    """Return the rows that are not blank, by the number of their last line."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return {line: row for line, row in rows if any(row)}


def _find_modal_width(rows: dict[int, list[str]]) -> tuple[int, int]:
    """Return the most frequent cell count and its row count, or (1, 0) if the rows are not split."""
    widths = Counter(len(row) for row in rows.values() if len(row) > 1)
    if not widths or (widths.total() == 1 and len(rows) > 2):
        return 1, 0
    return widths.most_common(1)[0]


def _find_header_line(rows: dict[int, list[str]], width: int) -> int:
    """Return the first row with the typical width and number of nonempty cells, skipping titles and comments."""
    if not rows:
        raise InputError("the file has only blank lines. Write the table again.")
    # The first cell always counts, because pandas leaves the index unnamed.
    cell_counts = {n: 1 + sum(map(bool, row[1:])) for n, row in rows.items() if len(row) == width}
    min_cell_count = max(statistics.median_low(cell_counts.values() or [0]), max(cell_counts.values(), default=0) / 2)
    candidates = (n for n, count in cell_counts.items() if count >= min_cell_count and not rows[n][0].startswith("#"))
    line = next(candidates, next(iter(rows)))
    if not _is_numeric_row(rows[line]):
        return line
    previous_line = max((n for n in rows if n < line), default=None)
    if previous_line is None:
        raise InputError(f"line {line} holds numbers, not names. Add a first row that names the columns.")
    return previous_line


def _is_numeric_row(row: list[str]) -> bool:
    return 2 * sum(map(is_number, row)) >= sum(map(bool, row))


def _find_decimal_mark(cells: list[str]) -> str:
    """Return the more frequent mark, ignoring cells such as 1,234 whose comma may separate thousands."""
    numbers = [cell for cell in cells if is_number(cell) and not _THOUSANDS.fullmatch(cell)]
    return "," if sum("," in cell for cell in numbers) > sum("." in cell for cell in numbers) else "."
