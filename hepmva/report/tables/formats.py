"""A table as CSV, LaTeX and HTML. In each, users' text stays text."""

import csv
import io
import re
from collections.abc import Mapping

from markupsafe import Markup, escape

from hepmva.report.tables.cells import EMPTY_CELL, CellValue, Table

_FORMULA_STARTS = ("=", "+", "-", "@")
_EXPONENT = re.compile(r"(?<=[\d)])e\+?(-?)0*(\d+)")
_LATEX = str.maketrans(
    {
        **{special: "\\" + special for special in "#$%&_{}"},
        # After a line break, LaTeX would take a bare [ or * for part of that command.
        **{special: "{" + special + "}" for special in "[]*"},
        **dict.fromkeys(map(chr, [*range(32), 127]), " "),
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def render_csv(table: Table) -> str:
    """Return the unrounded values of `table` as CSV text."""
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(table.records[0])
    writer.writerows(map(_escape_formula, record.values()) for record in table.records)
    return file.getvalue()


def _escape_formula(value: CellValue) -> CellValue:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS) else value


def render_latex(table: Table) -> str:
    """Return `table` as a LaTeX tabular that needs no package, with the title and note as comments."""
    comments = ["% " + " ".join(line.split()) for line in (table.title, table.note) if line]
    alignment = "".join("r" if numeric else "l" for numeric in table.numeric)
    header = " & ".join(heading.translate(_LATEX) for heading in table.header)
    rows = [" & ".join(map(_format_latex_cell, row, table.numeric, strict=True)) + r" \\" for row in table.rows]
    body = [r"\hline", header + r" \\", r"\hline", *rows, r"\hline"]
    return "\n".join([*comments, rf"\begin{{tabular}}{{{alignment}}}", *body, r"\end{tabular}", ""])


def _format_latex_cell(text: str, numeric: bool) -> str:
    if text == EMPTY_CELL:
        return "--"
    if not numeric:
        return text.translate(_LATEX)
    return "$" + _EXPONENT.sub(r" \\times 10^{\1\2}", text).replace("±", r"\pm").replace(",", r"\,") + "$"


def render_html(table: Table, badges: Mapping[str, Markup] | None = None) -> Markup:
    """Return `table` as HTML, with `badges` before the names in the column headed "Method"."""
    attributes = [' class="number"' if numeric else "" for numeric in table.numeric]
    method_column = table.header.index("Method") if "Method" in table.header else None
    header = "".join(
        f"<th{attribute}>{escape(text)}</th>" for attribute, text in zip(attributes, table.header, strict=True)
    )
    rows = []
    for previous_row, row in zip([(), *table.rows], table.rows, strict=False):
        cells = [
            format_html_number(text) if attribute or text == EMPTY_CELL else escape(text)
            for attribute, text in zip(attributes, row, strict=True)
        ]
        if badges and method_column is not None:
            cells[method_column] = badges.get(row[method_column], Markup()) + cells[method_column]
        classes = [' class="repeated"' if row[:1] == previous_row[:1] else attributes[0], *attributes[1:]]
        rows.append("".join(f"<td{attribute}>{cell}</td>" for attribute, cell in zip(classes, cells, strict=True)))
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    return Markup(f"<table><thead><tr>{header}</tr></thead><tbody>\n{body}</tbody></table>")


def format_html_number(text: str) -> Markup:
    """Return the number `text` with a typographic minus sign, and its exponent as a power of ten."""
    mantissa, _, exponent = text.replace("-", "\u2212").partition(")e")
    if exponent:
        return Markup("{})\u00d710<sup>{}</sup>").format(mantissa, exponent)
    return escape("\u2013" if text == EMPTY_CELL else mantissa if text.startswith("-") else text)
