"""The reports of several classes and of regression, and what any report shows of a fit."""

import csv
import io
from dataclasses import replace

import numpy as np
import pytest

from hepmva.evaluation.comparison import build_comparison
from hepmva.predictors.diagnostics import Coefficients, CutString, Diagnostics, TreeNode
from hepmva.report import create_figure, render_comparison, render_report
from hepmva.report.figures.style import use_style
from hepmva.report.files import index_plots
from hepmva.report.pages import build_run_page
from hepmva.report.tables import main as tables
from tests.evaluation.runs import make_gaussian_events, make_two_class_events
from tests.evaluation.tasks import evaluate_toy_run, make_multiclass_run, make_regression_run, with_target
from tests.report.conftest import BOLD, SCRIPT
from tests.report.toys import restyle
from tests.support.toy_scores import Toy, build_scored_events

TREE = (
    TreeNode(share=1, value="50% signal", purity=0.5, question=f"{BOLD} < 30 or missing", yes=1, no=2),
    TreeNode(share=0.4, value="10% signal", purity=0.1),
    TreeNode(share=0.6, value="77% signal", purity=0.77, question="eta < 1", yes=3, no=4),
    TreeNode(share=0.5, value="90% signal", purity=0.9, hidden_leaves=7),
    TreeNode(share=0.1, value="12% signal", purity=0.12),
)
LINE = Coefficients(output=BOLD, intercept=-1.5, terms=("a", "b"), values=(30, 0.5), standardised=(0.1, -2))


def with_extras(events, models):
    partial = events.scores["partial"]
    changes = {
        "diagnostics": Diagnostics(tree=TREE, coefficients=(LINE,)),
        "learning_curve": ((100, partial), (1000, events.scores["ideal"])),
        "without": dict.fromkeys(events.variables, partial),
    }
    events = replace(events, spectators={"mass": next(iter(events.variables.values()))})
    return evaluate_toy_run(events, models, changes={"ideal": changes, "partial": {"pretrained": True}}), events


@pytest.fixture(scope="module")
def runs():
    made = {"multiclass": make_multiclass_run((BOLD, "ttW", SCRIPT), 600), "regression": make_regression_run(1000)}
    return {task: with_extras(*run) for task, run in made.items()}


@pytest.fixture(scope="module")
def reports(runs):
    return {task: render_report(results) for task, (results, _) in runs.items()}


def read_rows(data):
    return list(csv.DictReader(io.StringIO(data.decode())))


@pytest.mark.parametrize(
    ("task", "plots"),
    [
        ("multiclass", "auc roc_ttW roc_log_ttW confusion_ideal overtraining_ideal_ttW correlations_ttW"),
        ("regression", "rmse residuals bias_by_target resolution_by_target bias_by_prediction response_ideal"),
    ],
)
def test_figures_are_saved(reports, task, plots):
    shared = "input_a spectator_mass importance_ideal without_ideal learning_curve tree_ideal"
    assert all(reports[task][f"plots/{name}.pdf"].startswith(b"%PDF") for name in f"{plots} {shared}".split())


@pytest.mark.parametrize(("task", "key"), [("multiclass", "auc"), ("regression", "rmse")])
def test_ranking_contains_the_task_metric(runs, reports, task, key):
    results = runs[task][0]
    actual = {row["method"]: float(row[key]) for row in read_rows(reports[task]["tables/ranking.csv"])}
    assert list(actual.items()) == [(name, getattr(results.methods[name], key)) for name in results.ranking]
    assert "trained elsewhere" in reports[task]["report.html"].decode()
    assert BOLD not in tables.render_notebook_html(results)


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_summary_shows_results_and_escapes_names(visit, runs, reports, task):
    page, best = visit(reports[task]), runs[task][0].methods["ideal"]
    method, figure = page.locator("header .answer").all_text_contents()[:2]
    expected = best.resolution if task == "regression" else 100 * best.balanced_accuracy
    assert (method, float(figure.split("±")[0])) == ("ideal", pytest.approx(expected, rel=0.01))
    assert page.locator("b").count() == 0
    assert page.evaluate("window.ran") is None
    assert page.locator("#models svg text", has_text=BOLD).count() == 1
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 703, "height": 1000})
    assert page.evaluate("document.documentElement.scrollWidth") == 703


def test_each_class_has_its_own_roc_view(visit, runs, reports):
    page, classes = visit(reports["multiclass"]), runs["multiclass"][0].methods["ideal"].classes
    views = page.locator(".roc").all()
    views[0].locator("[name=target]").fill("30")
    first, *others = (
        [float(text.split("±")[0]) for text in view.locator("tbody tr:first-child .number").all_text_contents()]
        for view in views
    )
    assert first[1] == pytest.approx(30, abs=1)
    for reading, item in zip(others, list(classes.values())[1:], strict=True):
        point = item.working_points[0]
        assert reading[0] == point.short_cut
        assert reading[3:] == pytest.approx([point.signal_yield, point.background_yield], rel=0.05)


@pytest.mark.parametrize(("task", "views"), [("multiclass", 3), ("regression", 0)])
def test_runs_are_compared(visit, runs, task, views):
    both = {"a": runs[task], "b": runs[task]}
    page = visit(render_comparison({name: run[0] for name, run in both.items()}, build_comparison(both)))
    assert page.locator("#table-ranking tbody tr").count() == 4
    assert (page.locator(".roc").count(), page.locator("b").count()) == (views, 0)


def test_confusion_matrix_has_a_row_for_each_true_class(runs):
    results = runs["multiclass"][0]
    axes = create_figure(results, "confusion_partial").axes[0]
    expected = 100 * results.methods["partial"].confusion_matrix["ttW"][BOLD].value
    assert axes.collections[0].get_array()[1, 0] == expected
    assert (axes.get_ylabel(), axes.get_yticklabels()[1].get_text()) == ("True class", "ttW")


def test_response_is_shaded_at_the_target_and_its_prediction():
    toy = Toy("any", {"target": np.array([1.0, 1, 1, 10]), "prediction": np.array([9.0, 9, 9, 0])})
    results = evaluate_toy_run(with_target(build_scored_events({"one": toy})), {})
    mesh = create_figure(results, "response_prediction").axes[0].collections[0]
    row, column = np.unravel_index(mesh.get_array().argmax(), mesh.get_array().shape)
    assert mesh.get_coordinates()[row, column].tolist() == pytest.approx([1, 9], abs=0.5)


def test_coefficients_are_listed_largest_effect_first(reports):
    actual = read_rows(reports["regression"]["tables/coefficients_ideal.csv"])
    assert [(row["term"], float(row["coefficient"])) for row in actual] == [
        ("b", 0.5),
        ("a", 30),
        ("(intercept)", -1.5),
    ]


@pytest.mark.parametrize("style", ["plain", "CMS"])
def test_tree_diagram_connects_splits_to_leaves_inside_the_figure(runs, style):
    results = restyle(runs["regression"][0], style=style, label="Internal")
    figure = create_figure(results, "tree_ideal")
    texts = figure.axes[0].texts
    positions = {text.get_text(): np.array(text.get_position()) for text in texts}
    x = {text: position[0] for text, position in positions.items()}
    assert x[TREE[0].question] < x["10% signal"] == x["eta < 1"] < x["90% signal"]
    for leaf, expected in ("10% signal", "yes"), ("90% signal", "yes"), ("12% signal", "no"):
        answers = (text for text in texts if text.get_text() in ("yes", "no") and text.get_position()[0] < x[leaf])
        assert min(answers, key=lambda text: np.hypot(*(text.get_position() - positions[leaf]))).get_text() == expected
    with use_style(results.run):
        assert all(figure.bbox.contains(*text.get_window_extent().p1) for text in texts)


def test_cut_strings_are_on_the_page_in_csv_and_in_the_terminal(visit):
    events = make_two_class_events(np.repeat([0.1, 0.9], [10, 90]), np.repeat([0.1, 0.9], [80, 20]))
    text = "a<b && Jet_pt[0] > 25"
    changes = {"score": {"diagnostics": Diagnostics(cut_strings=[CutString(score_cut=0.9, text=text)])}}
    results = evaluate_toy_run(events, {}, {"signal_efficiency": 0.8}, changes=changes)
    files = render_report(results)
    assert text in visit(files).locator("header").inner_text()
    assert read_rows(files["tables/working_points.csv"])[0]["cut_string"] == text
    assert tables.build_working_point_table(tables.get_ranked_points(results)).note.endswith(text)


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (100, 400)])
def test_axes_follow_a_pretrained_score(low, high):
    events = make_gaussian_events()
    events = replace(events, scores={"tmva": low + (high - low) * events.scores["ideal"]})
    results = evaluate_toy_run(events, {}, changes={"tmva": {"pretrained": True}})
    for name in "overtraining_tmva", "cut_scan_tmva", "significance_by_cut":
        limits = create_figure(results, name).axes[0].get_xlim()
        assert limits == pytest.approx((low, high), abs=0.03 * (high - low))
    assert "calibration_tmva" not in index_plots(build_run_page(results))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "prediction", "weight"),
    [([3], [3], [1]), ([3, 3, 3], [1, 1, 1], [1, 1, 1]), ([0, 1, 2, 3], [0, 1, 2, 13], [1, 1, 1, -0.5])],
)
def test_degenerate_regression_has_a_report(target, prediction, weight):
    columns = {"target": np.array(target, float), "prediction": np.array(prediction, float), "x": np.array(target)}
    events = with_target(build_scored_events({"one": Toy("any", columns, np.array(weight))}, ["x"]))
    assert "Problem: few effective events" in render_report(evaluate_toy_run(events, {}))["report.html"].decode()
