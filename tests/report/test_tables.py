import subprocess
import sys

import pytest

from hepmva.report.tables.main import (
    build_cut_flow_table,
    build_ranking_table,
    build_working_point_table,
    get_ranked_points,
    render_notebook_html,
)
from tests.report.toys import make_toy_results


def get_column(table, heading):
    return [row[table.header.index(heading)] for row in table.rows]


def test_ranking_has_the_best_first_and_its_auc(results):
    table = build_ranking_table(results)
    assert get_column(table, "Method") == list(results.ranking)
    for name, text in zip(results.ranking, get_column(table, "AUC"), strict=True):
        value, error = map(float, text.split("±"))
        assert value == pytest.approx(results.methods[name].auc, abs=0.15 * error)


def test_printed_cuts_are_short_and_unreachable_point_has_status(results):
    points = results.methods["bdt"].working_points
    table = build_working_point_table({"bdt": points})
    assert [float(cut) for cut in get_column(table, "Cut")[:2]] == [point.short_cut for point in points[:2]]
    assert max(map(len, get_column(table, "Cut"))) <= 8
    assert [row["cut"] for row in table.records] == [point.cut for point in points]
    assert get_column(table, "Cut")[2] == "-"
    assert "bdt at 99.999% background rejection: too few background events" in table.note


def test_labels_include_the_systematic():
    results = make_toy_results(points=[{"best": "asimov"}, {"best": "asimov", "background_systematic": 0.1}])
    table = build_working_point_table({"bdt": results.methods["bdt"].working_points})
    assert get_column(table, "Working point") == ["best Asimov", "best Asimov (10% syst.)"]
    assert "For best Asimov significance, Z is the Asimov significance." in table.note


def test_unnormalised_significances_are_labelled(results):
    assert "unnorm" in str(build_working_point_table(get_ranked_points(results), normalised=False).header)
    assert "unnorm" not in str(build_working_point_table(get_ranked_points(results)))


def test_main_tables_fit_a_terminal(results):
    for table in build_ranking_table(results), build_working_point_table(get_ranked_points(results), normalised=False):
        assert sum(max(map(len, texts)) + 2 for texts in zip(table.header, *table.rows, strict=True)) <= 105


def test_cut_flow_lists_every_stage_of_every_sample(results):
    table = build_cut_flow_table(results)
    assert get_column(table, "Sample") == list(results.samples)
    assert set(get_column(table, "Entries")) == {"2,000"}


def test_notebook_table_escapes_names(special_name_results):
    html = render_notebook_html(special_name_results)
    assert "<table>" in html
    assert "&lt;/script&gt;" in html
    assert "<script" not in html


def test_tables_and_styles_load_without_matplotlib():
    code = "import sys, hepmva.report.tables.main, hepmva.report.styles; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
