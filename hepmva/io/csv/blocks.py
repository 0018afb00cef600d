"""Splitting of a text table into blocks of complete rows, and parsing of each block with pandas."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hepmva.io.columns import MAX_EXACT_INTEGER
from hepmva.io.csv.dialect import Dialect, is_number
from hepmva.utils.arrays import Array
from hepmva.utils.errors import InputError

BLOCK_CHARACTERS = 2**22

_INTEGER = re.compile(r"([+-]?\d{1,300})([.,]0*)?")
# pandas misses these if spaces follow them, if their letter case is unusual, or beside numbers.
_KEYWORDS = {"true": "1", "false": "0", "inf": "inf", "-inf": "-inf", "nan": "nan", "-nan": "nan"}
_MISSING = ("", "NA", "n/a", "N/A", "null", "NULL", "None")


class Cells(NamedTuple):
    """One column of one block.

    Attributes:
        values: Numbers, or strings as UTF-8 bytes with a zero byte after each cell.
        number: The line of the first numeric cell, for error messages, or "" if there is none.
        text: The line and content of the first non-numeric cell, or "" if there is none.
        error: The message to raise if the column is read, or "".
    """

    values: Array
    number: str = ""
    text: str = ""
    error: str = ""


def split_blocks(lines: Iterable[str], dialect: Dialect) -> Iterator[dict[int, str]]:
    """Group the rows below the header into blocks. Cells are counted here, as pandas pads short rows.

    Args:
        lines: All lines of the file, with their line ends.
        dialect: The file's layout.

    Yields:
        The text of each row that is not blank, by the number of its first line.
    """
    numbered = islice(enumerate(lines, 1), dialect.header_line, None)
    delimiter, blank = dialect.delimiter, f"{dialect.delimiter} \t\n"
    block: dict[int, str] = {}
    size = 0
    for number, row in numbered:
        if "\0" in row:
            raise InputError(f"line {number} holds zero bytes. Save it again as CSV in UTF-8.")
        if '"' in row:
            row, cell_count = _read_quoted_row(number, row, numbered, delimiter)
        else:
            cell_count = row.count(delimiter) + 1
        if not row.lstrip(blank):
            continue
        if cell_count != len(dialect.names):
            raise InputError(
                f"line {number} has {cell_count} cells, but line {dialect.header_line} names "
                f"{len(dialect.names)} columns. The row is truncated or is not part of the table, or a cell "
                f"holds an unquoted {delimiter!r}. Correct or remove it."
            )
        block[number] = row
        if (size := size + len(row)) > BLOCK_CHARACTERS:
            yield block
            block, size = {}, 0
    if block:
        yield block


def _read_quoted_row(number: int, line: str, following: Iterator[tuple[int, str]], delimiter: str) -> tuple[str, int]:
    """Return the text and cell count of a row that starts with `line` and may continue in `following`."""
    lines = [line]

    def iterate_lines() -> Iterator[str]:
        yield line
        for _, continuation in following:
            lines.append(continuation)
            yield continuation
        raise EOFError

    try:
        cells = next(csv.reader(iterate_lines(), delimiter=delimiter, skipinitialspace=True))
    except EOFError, csv.Error:  # csv limits a cell to 128 KiB.
        raise InputError(f"a quote on line {number} is never closed. Close or remove it.") from None
    return "".join(lines) if any(cells) or len(cells) == 1 else "", len(cells)


def parse_block(dialect: Dialect, block: dict[int, str]) -> tuple[int, list[Cells]]:
    """Parse one block from `split_blocks`.

    Args:
        dialect: The file's layout.
        block: The text of each row, by line number.

    Returns:
        The row count, and the cells of each column.
    """
    text, line_numbers = "".join(block.values()), list(block)
    frame = _read_frame(text, dialect.delimiter, dialect.decimal)
    if frame.shape != (len(block), len(dialect.names)):
        raise InputError(f"the quotes after line {line_numbers[0]} do not pair up. Save it again as CSV.")
    # pandas silently rounds large integers if their column also has fractions or missing values.
    floats = frame.select_dtypes("float")
    large = list(floats.columns[(floats.abs() >= MAX_EXACT_INTEGER).any()])
    if large:
        frame[large] = _read_frame(text, dialect.delimiter, dialect.decimal, usecols=large, dtype=str)
    return len(block), [
        _convert_numbers(series, line_numbers)
        if series.dtype.kind in "biuf"
        else _convert_words(series, line_numbers, dialect.decimal)
        for _, series in frame.items()
    ]


def _read_frame(text: str, delimiter: str, decimal: str, **options: Any) -> pd.DataFrame:
    frame: pd.DataFrame = pd.read_csv(
        io.BytesIO(text.encode()),
        sep=delimiter,
        decimal=decimal,
        header=None,
        skipinitialspace=True,
        skip_blank_lines=False,
        low_memory=False,
        **options,
    )
    return frame


def _convert_numbers(series: pd.Series[Any], line_numbers: list[int]) -> Cells:
    present = np.flatnonzero(series.notna())
    return Cells(series.to_numpy(), number=f"line {line_numbers[present[0]]}" if len(present) else "")


def _convert_words(series: pd.Series[Any], line_numbers: list[int], decimal: str) -> Cells:
    """Convert a column that pandas did not read as exact numbers."""
    words = [str(cell).strip() for cell in series.to_numpy(object, na_value="")]
    first_lines = dict(zip(reversed(words), reversed(line_numbers), strict=True))

    def cite_first(candidates: Iterable[str]) -> str:
        word = min(candidates, key=first_lines.__getitem__)
        return f"line {first_lines[word]} holds '{word[:40]}'"

    keywords = {word: "nan" if word in _MISSING else _KEYWORDS.get(word.lower()) for word in first_lines}
    numbers = set(filter(is_number, first_lines))
    if texts := [word for word in first_lines if not keywords[word] and word not in numbers]:
        encoded = np.frombuffer("\0".join([*words, ""]).encode(), np.uint8)
        number = f"line {min(map(first_lines.__getitem__, numbers))}" if numbers else ""
        return Cells(encoded, number, text=cite_first(texts))

    integers = {word: int(match[1]) for word in numbers if (match := _INTEGER.fullmatch(word))}
    if rounded := [word for word, value in integers.items() if value != float(value)]:
        exact = pd.to_numeric(pd.Series([integers.get(word) for word in words], dtype=object))
        if exact.dtype.kind in "iu":
            return _convert_numbers(exact, line_numbers)
        problem = "which would be rounded. Give every row an integer, all of one 64-bit type."
        return Cells(np.empty(0), error=f"{cite_first(rounded)}, {problem}")

    cleaned = _read_frame("\n".join(keywords[word] or word for word in words), "\t", decimal)[0]
    if cleaned.dtype.kind in "iuf":
        return _convert_numbers(cleaned, line_numbers)
    ambiguous = [word for word in numbers if ("." if decimal == "," else ",") in word or not word.isascii()]
    problem = "and it is not clear what number that is. Use a decimal point and no thousands separator."
    return Cells(np.empty(0), error=f"{cite_first(ambiguous or numbers)}, {problem}")
