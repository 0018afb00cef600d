"""The tables of the methods that have categories. Nothing here imports matplotlib."""

from collections.abc import Mapping

from hepmva.evaluation.records import AnyResults
from hepmva.evaluation.records.categories import CategoryResult
from hepmva.report.tables.cells import Table, make_error_cell, make_estimate_cell, make_text_cell
from hepmva.report.tables.main import get_metric_key, make_method_cell, to_sentence_case


def get_categories(results: AnyResults) -> dict[str, Mapping[str, CategoryResult]]:
    """Return the categories of each method in `results` that has any, in rank order."""
    return {name: categories for name in results.ranking if (categories := results.methods[name].categories)}


def build_category_table(results: AnyResults) -> Table:
    """Return the metric and the yields in each category of the methods in `results`."""
    key, heading = get_metric_key(results.figure_name), to_sentence_case(results.figure_name)
    rows = [
        [
            make_method_cell(method),
            make_text_cell("category", "Category", name),
            make_text_cell("cut", "Cut", category.cut),
            make_estimate_cell(key, heading, category.figure),
            make_estimate_cell(f"overall_{key}", "Overall", results.methods[method].figure),
            *(
                make_error_cell(f"yield[{label}]", f"Yield, {label}", summary.sum_weights, summary.error)
                for label, summary in category.yields.items()
            ),
        ]
        for method, categories in get_categories(results).items()
        for name, category in categories.items()
    ]
    return Table.from_cells("categories", "Performance in each category", rows)
