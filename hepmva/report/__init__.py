"""The report: records in, figures, tables and HTML out. It computes no statistics and writes no file.

The functions import their modules on first use, so that importing `tables` does not load matplotlib.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hepmva.evaluation.records import AnyResults, Comparison
    from hepmva.report.workers import Worker

__all__ = ["create_figure", "render_comparison", "render_report"]


def render_report(results: AnyResults, workers: Sequence[Worker] = (), *, figures: bool = True) -> dict[str, bytes]:
    """Render the report of one run.

    Args:
        results: The run's results.
        workers: Processes from `workers.start_workers` that share the drawing.
        figures: If false, omit plots/ and all figures of the page except the interactive ROC.

    Returns:
        The contents of report.html, plots/*.pdf, tables/*.csv and tables/*.tex, by relative path.
    """
    from hepmva.report.files import render_page
    from hepmva.report.pages import build_run_page

    return render_page(build_run_page(results), workers, figures=figures)


def render_comparison(
    runs: Mapping[str, AnyResults], comparison: Comparison, workers: Sequence[Worker] = ()
) -> dict[str, bytes]:
    """Render the report that compares several runs.

    Args:
        runs: The results of each run, by its name.
        comparison: The ranking of all their methods.
        workers: Processes from `workers.start_workers` that share the drawing.

    Returns:
        The same kinds of file as `render_report` returns.
    """
    from hepmva.report.files import render_page
    from hepmva.report.pages.comparison import build_comparison_page

    return render_page(build_comparison_page(runs, comparison), workers)


def create_figure(results: AnyResults, name: str) -> Figure:
    """Draw one figure of a run's report, in the run's style.

    Args:
        results: The run's results.
        name: The figure's file name in plots/, without ".pdf".

    Returns:
        A new figure, which pyplot does not manage.
    """
    from hepmva.report.files import draw_plot
    from hepmva.report.pages import build_run_page

    return draw_plot(build_run_page(results), name)
