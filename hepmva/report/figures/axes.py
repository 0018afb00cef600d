"""Axes with fixed margins, legends that do not overlap the data, and the shared drawing primitives.

Lengths are in points. Layout engines and `loc="best"` are avoided, since they multiply the drawing time.
"""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib import colormaps, rcParams
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter
from matplotlib.transforms import Bbox
from numpy.typing import ArrayLike

from hepmva.report.colors import REFERENCE_LINE, LineStyle
from hepmva.report.figures.style import add_experiment_label, get_font_size
from hepmva.report.figures.text import escape_text, measure_width
from hepmva.utils.arrays import Floats

LOG_SCALE_RATIO = 30
"""The ratio of large to small values above which a y axis is logarithmic."""
_POINTS_PER_INCH = 72
_MAX_LEGEND_HEIGHT_FRACTION = 0.45
_MAX_VECTOR_CELLS = 400
_COLOR_LEVELS = 41


def to_array(values: Any) -> Floats:
    """Convert nested sequences of numbers to an array, with NaN for None."""
    return np.array(values, np.float64)


def create_axes(
    x_label: str,
    y_label: str = "",
    *,
    x_limits: tuple[float, float] | None = None,
    left: float | None = None,
    bottom: float | None = None,
    size: tuple[float, float] | None = None,
    label_inside: bool = True,
) -> tuple[Figure, Axes]:
    """Create a figure of the active style with one labelled `Axes`.

    Args:
        x_label: The x-axis label, not yet escaped.
        y_label: The y-axis label, not yet escaped.
        x_limits: The x-axis range. None autoscales.
        left: The width of the y tick labels. None fits numbers.
        bottom: The height of the x tick labels. None fits one line.
        size: The width and height of the frame. None uses `get_frame_size`.
        label_inside: Whether the experiment label may be inside the frame. If so, call `add_legend` last.

    Returns:
        The figure and its axes.
    """
    em, label_height = get_font_size(), 1.5 * get_font_size("axes.labelsize")
    left = 3.6 * em if left is None else left + 0.8 * em
    bottom = 1.5 * em if bottom is None else bottom + 0.8 * em
    width, height = size or get_frame_size()
    x, y = left + label_height * bool(y_label), bottom + label_height
    figure_size = np.array([x + width + 1.4 * em, y + height + 2 * em])
    figure = Figure(tuple(figure_size / _POINTS_PER_INCH))
    axes = figure.add_axes(tuple(np.array([x, y, width, height]) / np.tile(figure_size, 2)))
    for set_label, label, length in ((axes.set_xlabel, x_label, width + x), (axes.set_ylabel, y_label, height + y)):
        text = set_label(escaped := escape_text(label))
        if (text_width := measure_width([escaped], get_font_size("axes.labelsize"))) > length:
            text.set_fontsize(0.98 * get_font_size("axes.labelsize") * length / text_width)
    axes.xaxis.set_label_coords(1, -bottom / height)
    axes.yaxis.set_label_coords(-left / width, 1)
    axes.yaxis.get_offset_text().set_horizontalalignment("right")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    if x_limits:
        axes.set_xlim(axes.xaxis.get_major_locator().nonsingular(*x_limits))
        # The offset text of matplotlib's default position would overlap the axis label.
        if not 1e-3 <= max(map(abs, x_limits)) < 1e5:
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:.6g}"))
            axes.locator_params("x", nbins=4)
    add_experiment_label(axes, label_inside)
    return figure, axes


def get_frame_size() -> tuple[float, float]:
    """Return the width and height of the frame for which a figure has the active style's size."""
    width, height = np.multiply(rcParams["figure.figsize"], _POINTS_PER_INCH)
    em, label_height = get_font_size(), 1.5 * get_font_size("axes.labelsize")
    return width - 5 * em - label_height, height - 3.5 * em - label_height


def set_log_scale(axis: Axis, low: float, high: float) -> None:
    """Make `axis` logarithmic from `low` to `high`, with decimal tick labels where they are short."""
    name = "x" if axis is axis.axes.xaxis else "y"
    axis.axes.set(**{f"{name}scale": "log", f"{name}lim": (low, high)})
    axis.set_major_locator(LogLocator(subs=(1,) if high > 30 * low else (1, 2, 5), numticks=7))
    axis.set_minor_formatter(NullFormatter())
    if not rcParams["ytick.minor.visible"]:
        axis.minorticks_off()
    if low > 1e-5 and high < 1e4:  # mathtext tick labels double the drawing time.
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))


def use_log_scale_if_wide(axes: Axes, values: Floats) -> bool:
    """Make the y axis logarithmic if `values` are positive and span `LOG_SCALE_RATIO`, and return whether."""
    values = values[np.isfinite(values)]
    is_wide = bool(len(values) and 0 < LOG_SCALE_RATIO * values.min() < values.max())
    if is_wide:
        set_log_scale(axes.yaxis, values.min() / 1.5, 1.5 * axes.dataLim.y1)
    return is_wide


def set_category_ticks(axis: Axis, labels: Sequence[str], step: int = 1, **text_properties: Any) -> None:
    """Label every `step`-th integer position of `axis` with `labels`, which are already escaped."""
    axis.set_ticks(range(0, len(labels), step), labels[::step], **text_properties)
    axis.minorticks_off()


def draw_line(
    axes: Axes,
    x: ArrayLike,
    y: ArrayLike,
    style: LineStyle,
    label: str = "",
    *,
    band: Any = None,
    gid: str | None = None,
) -> None:
    """Draw a curve. NaN leaves a gap, `band` is the half width of an error band, and `gid` an SVG id."""
    x, y = to_array(x), to_array(y)
    axes.plot(x, y, color=style.color, dashes=style.dashes or (None, None), label=escape_text(label), gid=gid)
    if band is not None:
        band = to_array(band)
        axes.fill_between(x, y - band, y + band, color=style.color, alpha=0.18, linewidth=0, gid=gid)


def draw_points(
    axes: Axes, x: ArrayLike, y: ArrayLike, errors: Any, color: str, label: str = "", *, horizontal: bool = False
) -> None:
    """Draw markers with error bars along y, or along x if `horizontal`. The bars are a single artist."""
    x, y, offsets = to_array(x), to_array(y), np.outer(to_array(errors), [-1, 1, np.nan])
    bar_x, bar_y = x[:, None] + horizontal * offsets, y[:, None] + (not horizontal) * offsets
    axes.plot(bar_x.ravel(), bar_y.ravel(), color=color, linewidth=0.65 * rcParams["lines.linewidth"])
    axes.plot(
        x,
        y,
        "o",
        color=color,
        markeredgewidth=0,
        markersize=1.2 * rcParams["lines.markersize"],
        label=escape_text(label),
    )


def draw_reference_line(
    axes: Axes, *, x: float | None = None, y: float | None = None, style: LineStyle = REFERENCE_LINE, label: str = ""
) -> None:
    """Draw a thin horizontal line at `y`, or a vertical line at `x` over the current y range."""
    properties: dict[str, Any] = {"color": style.color, "dashes": style.dashes or (None, None), "zorder": 1.5}
    properties |= {"linewidth": 0.65 * rcParams["lines.linewidth"], "label": escape_text(label)}
    if y is not None:
        axes.axhline(y, **properties)
    else:
        axes.plot(to_array([x, x]), axes.set_ylim(axes.get_ylim()), **properties)


def draw_mesh(
    axes: Axes, x_edges: ArrayLike, y_edges: ArrayLike, values: Floats, colormap: str, norm: Normalize, label: str
) -> None:
    """Draw `values`, indexed by y and then x, as colored cells with a colorbar titled `label`."""
    colors = colormaps[colormap].resampled(_COLOR_LEVELS)
    mesh = axes.pcolormesh(x_edges, y_edges, values, cmap=colors, norm=norm, rasterized=values.size > _MAX_VECTOR_CELLS)
    em, label_size = get_font_size(), get_font_size("axes.labelsize")
    _widen_figure(axes, 4 * em + 1.3 * label_size)
    frame = axes.bbox.transformed(axes.figure.transSubfigure.inverted())
    unit = em / axes.figure.bbox.width
    bar_axes = axes.figure.add_axes((frame.x1 + 0.6 * unit, frame.y0, unit, frame.height))
    axes.figure.colorbar(mesh, bar_axes).set_label(escape_text(label, 40))
    bar_axes.yaxis.set_label_coords(4.6, 1)
    if isinstance(norm, LogNorm):
        set_log_scale(bar_axes.yaxis, *bar_axes.get_ylim())
    bar_axes.minorticks_off()
    bar_axes.tick_params(length=0.25 * em)


def add_legend(axes: Axes, title: str = "", *, corner: bool = False) -> None:
    """Add a legend that does not overlap the data. Call this last, also if no artist has a label.

    The y range is extended to fit the legend and the experiment label above the data. A legend that is too
    large for that is placed to the right of the frame.

    Args:
        axes: The axes whose labelled artists are listed.
        title: A heading, not yet escaped.
        corner: Whether to use a corner that no line crosses, if one exists, and keep the y range.
    """
    to_axes, em = axes.transAxes.inverted(), get_font_size("legend.fontsize")
    inside_texts = (text for text in axes.texts if text.get_position()[1] < 1)
    top = min((text.get_window_extent().transformed(to_axes).y0 for text in inside_texts), default=1)
    _reserve_top(axes, top)
    labels = axes.get_legend_handles_labels()[1]
    if not (labels or title):
        return

    def create_legend(location: str, anchor: tuple[float, ...] = (0, 0, 1, top), columns: int = 1) -> Legend:
        options: dict[str, Any] = {"loc": location, "bbox_to_anchor": anchor, "ncols": columns, "alignment": "left"}
        return axes.legend(*axes.get_legend_handles_labels(), title=escape_text(title) or None, **options)

    if corner:
        legend = create_legend("lower left")
        paths = [line.get_transform().transform_path(line.get_path()) for line in axes.lines]
        for location in "lower left", "upper right", "lower right", "upper left":
            legend.set_loc(location)
            box = legend.get_window_extent().padded(0.2 * em)
            if _contains(axes.bbox, box) and not any(path.intersects_bbox(box, filled=False) for path in paths):
                return
    max_columns = max(
        int((axes.bbox.width - rcParams["legend.borderaxespad"] * em) / (measure_width(labels, em) + 3.1 * em)), 1
    )
    row_count = ceil(len(labels) / max_columns) or 1
    box = create_legend("upper left", columns=ceil(len(labels) / row_count) or 1).get_window_extent()
    if _contains(axes.bbox, box) and box.height < _MAX_LEGEND_HEIGHT_FRACTION * axes.bbox.height:
        _reserve_top(axes, box.transformed(to_axes).y0 / top)
    else:
        columns = ceil(1.35 * em * (len(labels) + 1) / axes.bbox.height)
        _widen_figure(axes, create_legend("upper left", (1, 1), columns).get_window_extent().width)


def _contains(outer: Bbox, inner: Bbox) -> bool:
    return bool(outer.contains(*inner.p0) and outer.contains(*inner.p1))


def _reserve_top(axes: Axes, data_fraction: float) -> None:
    """Extend the y range so that the current range fills the lower `data_fraction` of the frame."""
    scale = axes.yaxis.get_transform()
    low, high = scale.transform(to_array(axes.get_ylim()))
    axes.set_ylim(*scale.inverted().transform(to_array([low, low + (high - low) / data_fraction])))


def _widen_figure(axes: Axes, extra_width: float) -> None:
    """Add `extra_width` to the right margin, keeping the size of every axes."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    factor = 1 + extra_width / figure.bbox.width
    figure.set_figwidth(factor * figure.get_figwidth())
    for panel in figure.axes:
        x, y, width, height = panel.get_position().bounds
        panel.set_position((x / factor, y, width / factor, height))
