"""The section on the methods that have one model for each category."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from hepmva.evaluation.records import AnyResults, Results
from hepmva.evaluation.records.categories import CategoryResult
from hepmva.report.colors import BACKGROUND_COLOR, LIMIT_LINE, SIGNAL_COLOR, LineStyle, assign_line_styles
from hepmva.report.figures.axes import to_array
from hepmva.report.figures.histograms import Bins, Shape, plot_shapes
from hepmva.report.figures.roc import RocSeries, plot_roc
from hepmva.report.page import Block, Gallery, Plot, Section
from hepmva.report.pages.roc import create_roc_curve
from hepmva.report.tables.categories import build_category_table, get_categories
from hepmva.report.tables.main import build_wide_working_point_table

_CLASS_COLORS = {"signal": SIGNAL_COLOR, "background": BACKGROUND_COLOR}
_INTRODUCTION = (
    "Scores are comparable between categories, so the other sections apply one cut to all of them. "
    "Here, each category is evaluated alone, and efficiencies are relative to its own events."
)


def _create_plots(results: Results, method: str, categories: Mapping[str, CategoryResult]) -> Iterator[Plot]:
    styles, curves, shape_plots = assign_line_styles(categories), [], []
    for name, category in categories.items():
        if not (score := category.score):
            continue
        signal, background = (category.yields[key].sum_weights for key in _CLASS_COLORS)
        curves.append(RocSeries(name, styles[name], score, signal, background, results.min_background_events))
        shapes = [
            Shape(score.shapes[key], LineStyle(color), key.capitalize(), "filled")
            for key, color in _CLASS_COLORS.items()
        ]
        draw = partial(plot_shapes, Bins(to_array(score.score_edges)), shapes, f"{method} score", title=name)
        shape_plots.append(Plot(f"category_scores_{method}_{name}", f"Scores in {name}", draw, category.cut, method))
    curves.append(create_roc_curve("Overall", LIMIT_LINE, results.methods[method], results))
    yield Plot(f"category_roc_{method}", "ROC curves", partial(plot_roc, curves), method=method)
    yield from shape_plots


def _create_method_blocks(results: Results) -> Iterator[Block]:
    for method, categories in get_categories(results).items():
        yield Gallery(method, list(_create_plots(results, method, categories)))
        scores = {name: category.score for name, category in categories.items() if category.score}
        for stem, title, points in (
            (
                "category_overall_cuts",
                "at the overall cuts",
                {key: item.at_overall_cuts for key, item in scores.items()},
            ),
            (
                "category_working_points",
                "each with its own cuts",
                {key: item.working_points for key, item in scores.items()},
            ),
        ):
            table = build_wide_working_point_table(points, results.run.normalised, "Category")
            yield replace(table, name=f"{stem}_{method}", title=f"The categories of {method}, {title}")


def build_category_section(results: AnyResults) -> Section:
    """Return the section on the categories in `results`, which is empty if no method has any."""
    if results.task != "binary":
        return Section("Categories", [build_category_table(results)])
    return Section("Categories", [build_category_table(results), *_create_method_blocks(results)], _INTRODUCTION)
