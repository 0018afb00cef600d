"""The interactive ROC block, and the values that its script displays."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from hepmva.evaluation.records import MethodResult, MulticlassResults, OptimalPerformance, Results, ScoreResult
from hepmva.report.colors import LineStyle
from hepmva.report.figures.roc import RocSeries, plot_roc, plot_roc_log
from hepmva.report.page import Plot, RocExplorer
from hepmva.report.tables.cells import format_with_error

DEFAULT_TARGET = 0.8


def create_roc_curve(
    name: str,
    style: LineStyle,
    score: ScoreResult | OptimalPerformance,
    results: Results | MulticlassResults,
    signal_class: str = "",
) -> RocSeries:
    """Combine a ROC curve with the yields of its run.

    Args:
        name: The legend label.
        style: The line style.
        score: The record with the curve.
        results: The results of its run.
        signal_class: The scored class of a multiclass run.
    """
    if results.task == "binary":
        totals = score.region if isinstance(score, MethodResult) and score.region else results
        signal, background = totals.signal.sum_weights, totals.background.sum_weights
    else:
        yields = {key: summary.sum_weights for key, summary in results.classes.items()}
        signal, background = yields.pop(signal_class), sum(yields.values())
    return RocSeries(name, style, score, signal, background, results.min_background_events)


def create_roc_explorer(
    curves: Sequence[RocSeries], signal_class: str = "", target: float = DEFAULT_TARGET
) -> RocExplorer:
    """Create the block for the `curves` of `signal_class`, with its cursor at the signal efficiency `target`."""
    suffix = f"_{signal_class}" if signal_class else ""
    return RocExplorer(
        f"{signal_class} as the signal, against the other classes" if signal_class else "",
        Plot(f"roc{suffix}", "ROC curves: background rejection", partial(plot_roc, curves, signal_class)),
        Plot(f"roc_log{suffix}", "ROC curves: rejection factor", partial(plot_roc_log, curves, signal_class)),
        [_serialize_curve(curve) for curve in curves],
        target,
    )


def _serialize_curve(curve: RocSeries) -> dict[str, Any]:
    """List each point's two efficiencies, its reliability and the cell texts of the page's table."""
    roc, points = curve.score.roc, []
    for index, is_reliable in enumerate(curve.reliable_mask):
        signal, background = roc.signal_efficiency[index], roc.background_efficiency[index]
        texts = [
            repr(roc.short_cut[index]),
            format_with_error(100 * signal, 100 * roc.signal_efficiency_error[index]),
            format_with_error(100 * background, 100 * roc.background_efficiency_error[index]),
            format_with_error(signal * curve.signal_yield, roc.signal_yield_error[index]),
            format_with_error(background * curve.background_yield, roc.background_yield_error[index]),
        ]
        points.append([signal, background, int(is_reliable), "|".join(texts)])
    return {"name": curve.name, "color": curve.style.color, "points": points}
