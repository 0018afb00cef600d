import csv
import io

import numpy as np
import pytest

from hepmva.report.tables.cells import Table, format_with_error, make_error_cell, make_number_cell, make_text_cell
from hepmva.report.tables.formats import render_csv, render_html, render_latex


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (0.827, 0.119, "0.83 ± 0.12"),
        (0.827, 0.367, "0.8 ± 0.4"),
        (0.827, 0.0997, "0.83 ± 0.10"),
        (-0.0001, 0.05, "0.00 ± 0.05"),
        (-12.34, 0.5, "-12.3 ± 0.5"),
        (123456.0, 2345.0, "123500 ± 2300"),
        (1.2345e9, 6e6, "(1.234 ± 0.006)e9"),
        (0.0, 2e-8, "(0.0 ± 2.0)e-8"),
        (100.0, 0.0, "100"),
        (1.0, 1e-17, "1"),
    ],
)
def test_values_are_rounded_by_the_pdg_rule(value, error, text):
    assert format_with_error(value, error) == text


def test_rounding_error_is_small_relative_to_uncertainty():
    rng = np.random.default_rng(1)
    for _ in range(2000):
        error = 10 ** rng.uniform(-12, 12)
        value = error * rng.normal() * 10 ** rng.uniform(-1, 5)
        pair, _, power = format_with_error(value, error).lstrip("(").partition(")e")
        shown_value, shown_error = (float(part) * 10.0 ** int(power or 0) for part in pair.split("±"))
        assert abs(shown_value - value) <= 0.15 * error
        assert abs(shown_error - error) <= 0.15 * error


def make_table(name, value=-1 / 3):
    row = [make_text_cell("name", "Name", name), make_error_cell("eff", "Eff. [%]", value, value / -100, factor=100)]
    return Table.from_cells("t", f"About {name}", [row])


def test_csv_has_unrounded_values_and_error_columns():
    (row,) = csv.DictReader(io.StringIO(render_csv(make_table('a,"b"\nc'))))
    assert (row["name"], float(row["eff"]), float(row["eff_error"])) == ('a,"b"\nc', -1 / 3, 1 / 3 / 100)


@pytest.mark.parametrize("name", ["=1+1", "+x", "-x", "@x", "\t=x"])
def test_csv_escapes_spreadsheet_formulas(name):
    (row,) = csv.DictReader(io.StringIO(render_csv(make_table(name))))
    assert row["name"] == "'" + name


def test_latex_escapes_text_and_typesets_numbers():
    lines = render_latex(make_table("[a_b]\n\\x{5%}$", -2e-9)).splitlines()
    assert lines[:2] == [r"% About [a_b] \x{5%}$", r"\begin{tabular}{lr}"]
    assert lines[5] == r"{[}a\_b{]} \textbackslash{}x\{5\%\}\$ & $(-2.000 \pm 0.020) \times 10^{-7}$ \\"


def test_html_escapes_text_and_typesets_numbers():
    html = render_html(make_table("<b>", -2e-9))
    assert "<td>&lt;b&gt;</td>" in html
    assert "(\u22122.000 ± 0.020)\u00d710<sup>\u22127</sup>" in html


@pytest.mark.parametrize("cut", [0.1 + 0.2, 1 - 2**-53, 1.2345678901234567e-9, 0.5])
def test_printed_cut_round_trips(cut):
    assert float(make_number_cell("cut", "Cut", cut).text) == cut
