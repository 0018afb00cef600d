"""Figures for any task: rankings, training histories, learning curves and decision trees."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, count

import numpy as np
from matplotlib import colormaps, rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from hepmva.evaluation.records import Estimate, LearningPoint, RankedVariable
from hepmva.predictors.diagnostics import LossHistory, TreeNode
from hepmva.report.colors import DASH_PATTERNS, GRAY, LIMIT_LINE, LineStyle
from hepmva.report.figures.axes import (
    add_legend,
    create_axes,
    draw_line,
    draw_points,
    draw_reference_line,
    get_frame_size,
    set_category_ticks,
    set_log_scale,
    to_array,
    use_log_scale_if_wide,
)
from hepmva.report.figures.style import get_font_size
from hepmva.report.figures.text import escape_text, measure_width

# The geometry of a tree diagram, in units of the font size.
_NODE_HEIGHT, _ROW_HEIGHT, _NODE_PADDING, _EDGE_LENGTH = 2.8, 3.3, 0.5, 3.2


def plot_method_ranking(
    metrics: Mapping[str, Estimate | None], styles: Mapping[str, LineStyle], x_label: str, limit: float | None = None
) -> Figure:
    """Plot each method's metric with its error. `limit` is the true likelihood ratio's value, if known."""
    figure, axes = _create_ranking_axes([*metrics, *["True likelihood ratio"] * (limit is not None)], x_label)
    for row, (name, metric) in enumerate(metrics.items()):
        if metric:
            draw_points(axes, [metric.value], [row], [metric.error], styles[name].color, horizontal=True)
    if limit is not None:
        draw_reference_line(axes, x=limit, style=LIMIT_LINE)
        draw_points(axes, [limit], [len(metrics)], [0], LIMIT_LINE.color)
    axes.locator_params("x", nbins=4)
    return figure


def plot_variable_ranking(entries: Sequence[RankedVariable], labels: Sequence[str], x_label: str, color: str) -> Figure:
    """Plot a bar in `color` for each of `entries`, with `labels` on the rows and `x_label` below."""
    figure, axes = _create_ranking_axes(labels, x_label)
    rows, values = np.arange(len(entries)), to_array([entry.value for entry in entries])
    bar_edges = (rows[:, None] + [-0.33, 0.33, np.nan]).ravel()
    axes.fill_betweenx(bar_edges, 0, np.repeat(values, 3), color=color, alpha=0.3, linewidth=0)
    draw_points(axes, values, rows, [entry.error for entry in entries], color, horizontal=True)
    draw_reference_line(axes, x=0)
    axes.locator_params("x", nbins=4)
    return figure


def plot_loss(method_name: str, history: LossHistory, style: LineStyle) -> Figure:
    """Plot the loss `history` of `method_name` in `style`, with a vertical line at the selected step."""
    figure, axes = create_axes(history.unit.capitalize(), "Loss")
    marker = "o" if len(history.steps) == 1 else ""
    axes.plot(history.steps, history.train, color=style.color, dashes=DASH_PATTERNS[1], marker=marker, label="Training")
    if history.validation:
        axes.plot(history.steps, history.validation, color=style.color, marker=marker, label="Validation")
    use_log_scale_if_wide(axes, to_array([*history.train, *(history.validation or ())]))
    draw_reference_line(axes, x=history.kept, style=LineStyle(GRAY), label=f"Kept: {history.kept}")
    axes.set_xlim(left=0)
    axes.locator_params("x", integer=True)
    add_legend(axes, method_name)
    return figure


def plot_learning_curves(
    curves: Mapping[str, Sequence[LearningPoint]], styles: Mapping[str, LineStyle], metric_name: str
) -> Figure:
    """Plot each method's test metric against the number of training rows."""
    figure, axes = create_axes("Training rows", f"Test {metric_name}")
    for name, points in curves.items():
        rows, values, errors = to_array(
            [[point.train_rows, point.figure.value, point.figure.error] for point in points]
        ).T
        draw_line(axes, rows, values, styles[name], name)
        draw_points(axes, rows, values, errors, styles[name].color)
    set_log_scale(axes.xaxis, axes.dataLim.x0 / 1.6, 1.6 * axes.dataLim.x1)
    add_legend(axes, corner=True)
    return figure


def plot_tree(nodes: Sequence[TreeNode]) -> Figure:
    """Plot a decision tree from left to right. The root is `nodes[0]`, and colors show the signal purity."""
    em, leaf_rows = get_font_size("legend.fontsize"), count()
    positions: dict[int, tuple[int, float]] = {}

    def assign_position(index: int, depth: int) -> float:
        rows = [assign_position(child, depth + 1) for child in _get_children(nodes[index]).values()]
        positions[index] = depth, float(np.mean(rows)) if rows else _ROW_HEIGHT * (next(leaf_rows) + 0.5)
        return positions[index][1]

    assign_position(0, 0)
    texts = {index: [escape_text(line, 40) for line in _describe_node(nodes[index])] for index in positions}
    widths = [0.0] * (max(depth for depth, _ in positions.values()) + 1)
    for index, (depth, _) in positions.items():
        widths[depth] = max(widths[depth], measure_width(texts[index], em) / em + 2 * _NODE_PADDING)
    lefts = list(accumulate((width + _EDGE_LENGTH for width in widths), initial=0.1))
    width, height = max(lefts[-1] - _EDGE_LENGTH + 0.1, 22), _ROW_HEIGHT * next(leaf_rows)

    figure, axes = create_axes("", left=0, bottom=-2 * em, size=(em * width, em * height), label_inside=False)
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    for index, (depth, y) in positions.items():
        purity, x, right = nodes[index].purity, lefts[depth], lefts[depth] + widths[depth]
        color = colormaps["RdBu"](0.5 if purity is None else 0.28 + 0.44 * min(max(purity, 0.0), 1.0))
        corner = x, y - _NODE_HEIGHT / 2
        axes.add_artist(Rectangle(corner, widths[depth], _NODE_HEIGHT, facecolor=color, edgecolor=GRAY))
        for offset, text, text_color in zip((-0.2, 0.95), texts[index], ("black", "0.25"), strict=True):
            axes.text(x + _NODE_PADDING, y + offset, text, size=em, color=text_color)
        for answer, child in _get_children(nodes[index]).items():
            child_y = positions[child][1]
            edge_x = right + to_array([0, 0.7, 0.7, _EDGE_LENGTH])
            axes.plot(edge_x, [y, y, child_y, child_y], color=GRAY, linewidth=rcParams["patch.linewidth"])
            axes.text(right + 1.1, child_y - 0.35, answer, size=0.9 * em, color=GRAY)
    return figure


def _get_children(node: TreeNode) -> dict[str, int]:
    return {} if node.yes is None or node.no is None else {"yes": node.yes, "no": node.no}


def _describe_node(node: TreeNode) -> tuple[str, str]:
    if _get_children(node):
        return node.question, node.value
    hidden_leaves = f", {node.hidden_leaves} leaves" if node.hidden_leaves else ""
    return node.value, f"{100 * node.share:.3g}% of weight{hidden_leaves}"


def _create_ranking_axes(names: Sequence[str], x_label: str) -> tuple[Figure, Axes]:
    """Create axes with one row for each of `names`, from the top."""
    em, labels = get_font_size(), [escape_text(name, 30) for name in names]
    label_width, (width, _) = measure_width(labels, em), get_frame_size()
    size = max(width + 5 * em - label_width, 0.7 * width), em * max(1.5 * len(names), 6)
    figure, axes = create_axes(x_label, left=label_width, size=size, label_inside=False)
    axes.set_ylim(len(names) - 0.4, -0.6)
    set_category_ticks(axes.yaxis, labels)
    axes.tick_params("y", left=False, right=False)
    return figure, axes
