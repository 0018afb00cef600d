"""The report section of reweighted samples."""

from collections.abc import Mapping
from functools import partial

from hepmva.evaluation.inputs import VariableInfo
from hepmva.evaluation.records import Closure, Reweighting
from hepmva.report.figures.reweighting import plot_closure
from hepmva.report.figures.text import get_variable_label
from hepmva.report.page import Gallery, Plot, Section
from hepmva.report.pages.shared import OVERFLOW_NOTE
from hepmva.report.tables.reweighting import build_reweighting_table


def _create_closure_plot(sample: str, target: str, name: str, closure: Closure) -> Plot:
    label = get_variable_label(name, VariableInfo(expression=name, label=closure.label))
    caption = f"KS distance {closure.distance_before:.3f} before, {closure.distance_after:.3f} after."
    title = name if closure.is_matched else f"{name} (not matched)"
    return Plot(f"reweighting_{sample}_{name}", title, partial(plot_closure, closure, label, sample, target), caption)


def build_reweighting_section(results: Mapping[str, Reweighting]) -> Section:
    """Return the summary table and the closure plots of each reweighting in `results`."""
    galleries = [
        Gallery(
            f"{sample} matched to {result.target}",
            [_create_closure_plot(sample, result.target, name, closure) for name, closure in result.closure.items()],
            f"The matched variables, then the other inputs, with out-of-fold weights. {OVERFLOW_NOTE}",
        )
        for sample, result in results.items()
    ]
    return Section("Reweighting", [build_reweighting_table(results), *galleries])
