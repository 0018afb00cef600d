"""The page as a reader meets it, in headless Chromium."""

import numpy as np
import pytest

from hepmva.evaluation.comparison import build_comparison
from hepmva.report import render_comparison, render_report
from tests.report.toys import make_toy_results, make_toy_run


def read_roc_table(page, row=0):
    """The cut, then each value without its error."""
    texts = page.locator(".roc tbody tr").nth(row).locator("td.number").all_text_contents()
    return [float(text.split("±")[0]) for text in texts]


def test_summary_shows_best_method_cut_and_warnings(visit, results, files):
    header = visit(files).locator("header")
    point = results.methods[results.ranking[0]].working_points[0]
    method, cut, signal = header.locator(".answer").all_text_contents()[:3]
    assert method == results.ranking[0]
    assert float(cut.split("≥")[1]) == point.short_cut
    assert float(signal.split("±")[0]) == pytest.approx(100 * point.signal_efficiency, abs=0.1)
    assert all(finding.message in header.text_content() for finding in results.findings)
    assert header.bounding_box()["height"] < 650


def test_page_records_provenance(visit, files):
    record = visit(files).locator("#record").inner_text()
    for fact in "1234567", f"numpy {np.__version__}", "ttbar.root", "variables: [pt, eta]", "It is a toy.":
        assert fact in record


@pytest.mark.parametrize(("kind", "target"), [("signal", 50), ("background", 10)])
def test_roc_target_matches_working_point(visit, kind, target):
    results = make_toy_results(points=[{f"{kind}_efficiency": target / 100}])
    page = visit(render_report(results))
    page.select_option("[name=kind]", kind)
    page.fill("[name=target]", str(target))
    for row, name in enumerate(results.ranking):
        point = results.methods[name].working_points[0]
        cut, *numbers = read_roc_table(page, row)
        assert cut == point.short_cut
        efficiencies = 100 * point.signal_efficiency, 100 * point.background_efficiency
        assert numbers == pytest.approx([*efficiencies, point.signal_yield, point.background_yield], rel=0.02)


def test_slider_and_the_plot_move_the_target(visit, files):
    page = visit(files)
    page.locator("[name=slider]").fill("0.3")
    assert read_roc_table(page)[1] == pytest.approx(30, abs=0.5)
    page.locator("[data-view=rejection] text", has_text="0.6").first.click(force=True)
    assert read_roc_table(page)[1] == pytest.approx(60, abs=1.5)


def test_log_view_marks_the_target_at_its_tick(visit, files):
    page = visit(files)
    assert not page.is_visible("[data-view=factor]")
    page.check("[name=view][value=factor]")
    assert not page.is_visible("[data-view=rejection]")
    page.select_option("[name=kind]", "background")
    page.fill("[name=target]", "10")
    marker = float(page.locator("[data-view=factor] circle").first.get_attribute("cy"))
    tick = page.locator("[data-view=factor] text").get_by_text("10", exact=True).first
    assert marker == pytest.approx(float(tick.get_attribute("y")) - 4.4, abs=2)


def test_checkbox_hides_roc_curve(visit, files):
    page = visit(files)
    page.locator("[name=curve]").first.uncheck()
    assert not page.locator("[data-view=rejection] [data-series='0']").first.is_visible()
    assert page.locator("[data-view=rejection] [data-series='1']").first.is_visible()


def test_print_has_both_views_and_no_controls_and_fits_the_paper(visit, files):
    page = visit(files)
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 703, "height": 1000})
    assert page.is_visible("[data-view=rejection]")
    assert page.is_visible("[data-view=factor]")
    assert not page.is_visible(".roc form")
    assert page.evaluate("document.documentElement.scrollWidth") == 703


def test_names_are_escaped(visit, special_name_results, special_name_files):
    page = visit(special_name_files)
    assert page.locator("b, i, u, img").count() == 0
    assert page.evaluate("window.ran") is None
    assert page.title().startswith(special_name_results.run.name)
    assert page.locator("#table-samples td:first-child").all_text_contents() == list(special_name_results.samples)
    assert page.locator("svg text", has_text="<b>x</b>").count() > 0
    assert page.locator("pre.config").text_content() == special_name_results.run.config
    assert len(read_roc_table(page)) == 5


@pytest.mark.parametrize(("seed", "sentence"), [(0, "Same test events"), (1, "Not the same test events")])
def test_comparison_says_whether_the_test_events_differ(visit, seed, sentence):
    runs = {"<b>a</b>": make_toy_run(), "b": make_toy_run(seed=seed, events=2000 + 2 * seed)}
    page = visit(render_comparison({name: run[0] for name, run in runs.items()}, build_comparison(runs)))
    assert sentence in page.locator("header").inner_text()
    assert page.locator(".roc tbody tr").count() == 4
    assert page.locator("b").count() == 0
