"""Heatmaps: correlation and confusion matrices, and two-dimensional histograms."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from hepmva.evaluation.records import Estimate, Histogram2D, ImageSummary
from hepmva.report.colors import BACKGROUND_COLOR, DASH_PATTERNS, LineStyle
from hepmva.report.figures.axes import create_axes, draw_line, draw_mesh, get_frame_size, set_category_ticks, to_array
from hepmva.report.figures.style import get_font_size
from hepmva.report.figures.text import escape_text, measure_width
from hepmva.utils.arrays import Floats

_MAX_ANNOTATED_ROWS = 12
_MAX_DYNAMIC_RANGE = 1e4


def plot_correlations(matrix: Floats, labels: Sequence[str], colorbar_label: str) -> Figure:
    """Plot a correlation `matrix` in percent, with `labels` on its rows and columns, and `colorbar_label`."""
    return _plot_matrix(matrix, labels, ("", "", colorbar_label), "RdBu_r", Normalize(-100, 100))


def plot_confusion(method_name: str, matrix: Mapping[str, Mapping[str, Estimate]]) -> Figure:
    """Plot the confusion `matrix` of `method_name` in percent, with a row for each true class."""
    fractions = to_array([[cell.value for cell in row.values()] for row in matrix.values()])
    axis_labels = f"Class predicted by {method_name}", "True class", "Fraction of true class [%]"
    return _plot_matrix(fractions, list(matrix), axis_labels, "Blues", Normalize(0, 100))


def plot_response(method_name: str, response: Histogram2D, target_label: str) -> Figure:
    """Plot the `response` of `method_name`: its prediction against the target named `target_label`."""
    limits, fractions = (response.edges[0], response.edges[-1]), to_array(response.shares)
    figure, axes = create_axes(target_label, f"Prediction of {method_name}", x_limits=limits, label_inside=False)
    draw_mesh(
        axes, response.edges, response.edges, fractions.T, "Blues", _create_log_norm(fractions), "Fraction of events"
    )
    draw_line(axes, limits, limits, LineStyle(BACKGROUND_COLOR, DASH_PATTERNS[1]))
    axes.set_ylim(axes.get_xlim())
    return figure


def plot_mean_image(summary: ImageSummary, channel: str, class_name: str, axis_labels: tuple[str, str, str]) -> Figure:
    """Plot the mean of `channel` in `class_name` from `summary`. `axis_labels` are for x, y and the colorbar."""
    x_label, y_label, colorbar_label = axis_labels
    figure, axes = create_axes(x_label, y_label, label_inside=False)
    norm = _create_log_norm(to_array(list(summary.means[channel].values())))
    means = to_array(summary.means[channel][class_name])
    draw_mesh(axes, summary.x_edges, summary.y_edges, means.T, "Blues", norm, colorbar_label)
    return figure


def _create_log_norm(values: Floats) -> LogNorm:
    """Cover the positive `values`, with at least one decade and at most `_MAX_DYNAMIC_RANGE`."""
    high = values.max(initial=0) or 1
    return LogNorm(max(values.min(where=values > 0, initial=high / 10), high / _MAX_DYNAMIC_RANGE), high)


def _plot_matrix(
    fractions: Floats, names: Sequence[str], axis_labels: tuple[str, str, str], colormap: str, norm: Normalize
) -> Figure:
    """Plot a square matrix in percent. NaN cells are gray."""
    em, count, (x_label, y_label, colorbar_label) = get_font_size(), len(names), axis_labels
    side = max(get_frame_size()[1], 0.8 * em * count)
    cell_size, labels = side / count, [escape_text(name, 30) for name in names]
    font_size = min(em, 0.85 * cell_size)
    width = measure_width(labels, font_size)
    is_rotated = width > 0.95 * cell_size
    bottom = (width if x_label else max(width - em, 0)) if is_rotated else None
    figure, axes = create_axes(x_label, y_label, left=width, bottom=bottom, size=(side, side), label_inside=False)
    edges = np.arange(-0.5, count)
    draw_mesh(axes, edges, edges, 100 * fractions, colormap, norm, colorbar_label)
    axes.set(facecolor="0.8", ylim=(edges[-1], edges[0]))
    set_category_ticks(axes.xaxis, labels, size=font_size, rotation=90 * is_rotated)
    set_category_ticks(axes.yaxis, labels, size=font_size)
    axes.tick_params(bottom=False, top=False, left=False, right=False, pad=0.4 * em)
    if count <= _MAX_ANNOTATED_ROWS:
        for row, column in np.argwhere(np.isfinite(fractions)):
            percent = round(100 * fractions[row, column])
            color, size = "white" if abs(percent) > 60 else "black", min(em, 0.48 * cell_size)
            axes.text(column, row, str(percent), ha="center", va="center_baseline", color=color, size=size)
    return figure
