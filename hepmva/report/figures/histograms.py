"""Histograms: normalised shapes, stacked yields, and data against simulation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from hepmva.evaluation.records import Binning, Channel, DataComparison, HistogramRecord
from hepmva.report.colors import GRAY, SAMPLE_COLORS, SIGNAL_OVERLAY_COLOR, LineStyle, assign_line_styles
from hepmva.report.figures.axes import (
    LOG_SCALE_RATIO,
    add_legend,
    create_axes,
    draw_points,
    draw_reference_line,
    set_category_ticks,
    set_log_scale,
    to_array,
)
from hepmva.report.figures.style import get_font_size
from hepmva.report.figures.text import escape_text
from hepmva.utils.arrays import Floats

_MAX_DYNAMIC_RANGE = 1e6
_MAX_RATIO = 1.99
_MAX_TICK_CHARACTERS = 40


class Shape(NamedTuple):
    """A normalised histogram and how to draw it."""

    histogram: HistogramRecord
    style: LineStyle
    label: str = ""
    kind: Literal["step", "filled", "points"] = "step"


@dataclass(frozen=True, eq=False)
class Bins:
    """Bins in axis coordinates. Bins with `labels`, such as a discrete variable's, are at 0, 1, 2, ..."""

    edges: Floats
    labels: Sequence[str] = ()
    has_underflow: bool = False
    has_overflow: bool = False

    @classmethod
    def from_binning(cls, binning: Binning) -> Self:
        """Convert a `Binning` record."""
        labels = [f"{value:z.{10 if value % 1 == 0 else 6}g}" for value in binning.values]
        edges = np.arange(-0.5, len(labels)) if labels else binning.edges
        return cls(to_array(edges), labels, binning.underflow, binning.overflow)

    @property
    def centers(self) -> Floats:
        """The bin centers."""
        return (self.edges[:-1] + self.edges[1:]) / 2

    def create_axes(self, x_label: str, y_label: str, limits: tuple[float, float] | None = None) -> tuple[Figure, Axes]:
        """Create a figure whose x axis spans `limits`, or by default the bins."""
        figure, axes = create_axes(x_label, y_label, x_limits=limits or (self.edges[0], self.edges[-1]))
        if self.labels:
            step = ceil(len(self.labels) * (max(map(len, self.labels)) + 1) / _MAX_TICK_CHARACTERS)
            set_category_ticks(axes.xaxis, self.labels, step)
        return figure, axes

    def fill(self, axes: Axes, low: Floats | float, high: Floats, **properties: Any) -> None:
        """Fill each bin from `low` to `high`. A NaN leaves that bin empty."""
        low, high = (np.repeat(bound, 2) for bound in np.broadcast_arrays(low, high))
        axes.fill_between(np.repeat(self.edges, 2)[1:-1], low, high, **{"linewidth": 0, **properties})

    def draw_steps(self, axes: Axes, heights: Floats, style: LineStyle, label: str) -> None:
        """Draw the outline of a histogram."""
        x, y = np.repeat(self.edges, 2)[1:-1], np.repeat(heights, 2)
        axes.plot(x, y, color=style.color, dashes=style.dashes or (None, None), label=escape_text(label))

    def mark_overflow(self, axes: Axes, color: str = "black", label: str = "Incl. overflow") -> None:
        """Put an arrowhead on the x axis in each end bin that includes values outside the range."""
        for is_marked, x, marker in (
            (self.has_overflow, self.centers[-1], ">"),
            (self.has_underflow, self.centers[0], "<"),
        ):
            if is_marked:
                style: dict[str, Any] = {"markersize": 0.7 * get_font_size(), "markerfacecolor": "none", "zorder": 5}
                axes.plot(
                    x, 0, marker, color=color, label=label, clip_on=False, transform=axes.get_xaxis_transform(), **style
                )
                label = ""


def draw_shape(axes: Axes, bins: Bins, shape: Shape) -> Floats:
    """Draw `shape` as a density with its errors, and return the bin heights."""
    widths = to_array(np.diff(bins.edges))
    heights, errors = to_array(shape.histogram.values) / widths, to_array(shape.histogram.errors) / widths
    color = shape.style.color
    if shape.kind == "points":
        draw_points(axes, bins.centers, heights, errors, color, shape.label)
        return heights
    if shape.kind == "filled":
        outline = {"edgecolor": color, "linewidth": rcParams["patch.linewidth"]}
        bins.fill(axes, 0, heights, facecolor=to_rgba(color, 0.09), label=escape_text(shape.label), **outline)
    else:
        bins.draw_steps(axes, heights, shape.style, shape.label)
    bins.fill(axes, heights - errors, heights + errors, color=color, alpha=0.2)
    return heights


def scale_y_axis(axes: Axes, bin_heights: Sequence[Floats], *, log: bool = False) -> None:
    """Start the y axis at 0, unless a bin is negative, `log` is set or the heights span `LOG_SCALE_RATIO`."""
    heights = np.concatenate([[], *bin_heights])
    heights = heights[np.isfinite(heights)]
    positive = heights[heights > 0]
    if len(positive) and (log or positive.max() > LOG_SCALE_RATIO * np.median(positive)):
        low = max(positive.min(), positive.max() / _MAX_DYNAMIC_RANGE) / 2
        set_log_scale(axes.yaxis, low, 1.5 * axes.dataLim.y1)
    elif heights.min(initial=0) >= -0.01 * heights.max(initial=0):
        axes.set_ylim(bottom=0)


def plot_shapes(
    bins: Bins,
    shapes: Sequence[Shape],
    x_label: str,
    *,
    title: str = "",
    x_limits: tuple[float, float] | None = None,
    curves: Sequence[tuple[Floats, str]] = (),
    marker_x: float | None = None,
    unit: str = "events",
) -> Figure:
    """Overlay normalised histograms that share their bins.

    Args:
        bins: The bins of every histogram.
        shapes: The histograms.
        x_label: The x-axis label.
        title: The legend's heading.
        x_limits: The x-axis range. None spans the bins.
        curves: Fitted densities, each as its values at the bin centers and its color.
        marker_x: The position of a vertical reference line.
        unit: What the histograms count.

    Returns:
        The figure.
    """
    figure, axes = bins.create_axes(x_label, f"Fraction of {unit}" if bins.labels else "(1/N) dN/dx", x_limits)
    heights = [draw_shape(axes, bins, shape) for shape in shapes]
    for index, (density, color) in enumerate(curves):
        label = "" if index else "Likelihood PDF"
        axes.plot(bins.centers, density, "x" if bins.labels else "--", color=color, label=label)
    scale_y_axis(axes, heights)
    if marker_x is not None:
        draw_reference_line(axes, x=marker_x)
    bins.mark_overflow(axes)
    add_legend(axes, title)
    return figure


def plot_channel(channel: Channel, x_label: str) -> Figure:
    """Plot the yields of each sample of `channel` and its data against `x_label`. Score bins are drawn by number."""
    labels = [str(number) for number in range(1, len(channel.edges))]
    bins = Bins(to_array(channel.edges)) if channel.observable else Bins(to_array(np.arange(-0.5, len(labels))), labels)
    figure, axes = bins.create_axes(x_label, "Events per bin" if channel.observable else "Events")
    samples = channel.samples
    signals = [name for name, template in samples.items() if template.sample_class == "signal"]
    variance = np.sum([samples[name].sum_squared_weights for name in samples if name not in signals], axis=0)
    yields = {name: to_array(template.sum_weights) for name, template in samples.items()}
    heights = draw_stack(axes, bins, yields, signals, np.sqrt(variance))
    if channel.observed is not None:
        heights.append(observed := np.where(to_array(channel.observed) > 0, channel.observed, np.nan))
        draw_points(axes, bins.centers, observed, np.sqrt(observed), "black", "Data")
    scale_y_axis(axes, heights, log=True)
    add_legend(axes)
    return figure


def plot_data_comparison(comparison: DataComparison, x_label: str, signals: Sequence[str]) -> Figure:
    """Plot the data of `comparison` over the stacked backgrounds against `x_label`, and overlay `signals`."""
    bins = Bins.from_binning(comparison.binning)
    expected, expected_error = to_array([comparison.background.values, comparison.background.errors])
    data, data_error = to_array([comparison.data.values, comparison.data.errors])
    data[data_error == 0] = np.nan

    figure, axes = bins.create_axes(x_label, "Events per bin")
    yields = {name: to_array(histogram.values) for name, histogram in comparison.samples.items()}
    heights = draw_stack(axes, bins, yields, signals, expected_error)
    draw_points(axes, bins.centers, data, data_error, "black", "Data")
    scale_y_axis(axes, [*heights, data])
    bins.mark_overflow(axes)

    ratio_axes = add_lower_panel(figure, axes, "Data / bkg.")
    ratio_axes.set(ylim=(0.01, _MAX_RATIO), yticks=[0.5, 1, 1.5])
    expected[expected <= 0] = np.nan
    ratio, band = data / expected, expected_error / expected
    bins.fill(ratio_axes, 1 - band, 1 + band, color="black", alpha=0.25)
    draw_reference_line(ratio_axes, y=1)
    draw_points(ratio_axes, bins.centers, ratio, data_error / expected, "black")
    ratio_axes.plot(bins.centers, np.where(ratio > _MAX_RATIO, 1.85, np.nan), "^", color=GRAY)
    add_legend(axes)
    return figure


def add_lower_panel(figure: Figure, axes: Axes, y_label: str) -> Axes:
    """Extend `figure` downwards by a panel with `y_label`, which takes over the x-axis labels of `axes`."""
    x, y, width, height = axes.get_position().bounds
    ratio_height = 0.3 * height
    factor = 1 + ratio_height
    figure.set_figheight(factor * figure.get_figheight())
    axes.set_position((x, (y + ratio_height) / factor, width, height / factor))
    ratio_axes = figure.add_axes((x, y / factor, width, 0.85 * ratio_height / factor), sharex=axes)
    ratio_axes.set_ylabel(y_label, loc="center", size=get_font_size())
    ratio_axes.yaxis.set_label_coords(axes.yaxis.label.get_position()[0], 0.5)
    axes.tick_params(labelbottom=False)
    axes.xaxis.set_label_coords(1, axes.xaxis.label.get_position()[1] - 0.3)
    return ratio_axes


def draw_stack(
    axes: Axes,
    bins: Bins,
    yields: Mapping[str, Floats],
    signals: Sequence[str],
    error: Floats,
    label: str = "Stat. error",
) -> list[Floats]:
    """Stack the backgrounds with the largest on top, overlay the `signals`, and return all drawn heights."""
    layers = {name: values for name, values in yields.items() if name not in signals}
    if len(layers) > len(SAMPLE_COLORS):
        merged = list(layers)[len(SAMPLE_COLORS) - 1 :]
        layers[f"{len(merged)} more samples"] = np.sum([layers.pop(name) for name in merged], axis=0)
    # Colors follow the config's order, so that a sample has the same color in every figure.
    colors = dict(zip(layers, SAMPLE_COLORS, strict=False))
    order = sorted(layers, key=lambda name: layers[name].sum())
    tops = np.cumsum([layers[name] for name in order], axis=0)
    for name, top in zip(order[::-1], tops[::-1], strict=True):
        bins.fill(axes, 0, top, color=colors[name], label=escape_text(name))
    bins.fill(axes, tops[-1] - error, tops[-1] + error, color="black", alpha=0.25, label=label)
    styles = assign_line_styles((name for name in signals if name in yields), [SIGNAL_OVERLAY_COLOR])
    for name, style in styles.items():
        bins.draw_steps(axes, yields[name], style, name)
    return [*tops, *(yields[name] for name in styles)]
