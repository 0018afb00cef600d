"""Distributions of input variables, spectators and object lists."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from hepmva.evaluation.records import Binning, HistogramRecord
from hepmva.predictors.diagnostics import Marginal
from hepmva.report.colors import CLASS_COLORS, GRAY, SAMPLE_COLORS, SIGNAL_OVERLAY_COLOR, LineStyle, assign_line_styles
from hepmva.report.figures.histograms import Bins, Shape, plot_shapes
from hepmva.utils.arrays import Floats
from hepmva.utils.tasks import BINARY_CLASSES

_WORKING_POINT_COLORS = (SAMPLE_COLORS[0], SIGNAL_OVERLAY_COLOR, SAMPLE_COLORS[1], *SAMPLE_COLORS[3:])


def plot_distribution(
    binning: Binning,
    histograms: Mapping[str, HistogramRecord | None],
    x_label: str,
    *,
    marginal: Marginal | None = None,
    max_count: int | None = None,
    unit: str = "events",
    class_names: Sequence[str] = (),
) -> Figure:
    """Plot the normalised distribution of a quantity in each class.

    Args:
        binning: The bins of every histogram.
        histograms: The histogram of each class, or None if it has no values. A single class has no legend.
        x_label: The x-axis label.
        marginal: Fitted signal and background densities to overlay.
        max_count: For a multiplicity, the length at which lists are truncated, which is marked.
        unit: What the histograms count.
        class_names: All classes, if `histograms` may lack some. They determine the colors.

    Returns:
        The figure.
    """
    bins, styles = Bins.from_binning(binning), assign_line_styles(class_names or histograms, CLASS_COLORS)
    shapes, curves = [], []
    for name, histogram in histograms.items():
        if histogram:
            label = "" if len(styles) == 1 else name.capitalize() if name in BINARY_CLASSES else name
            shapes.append(Shape(histogram, styles[name], label, "filled" if len(styles) <= 2 else "step"))
        if histogram and marginal and (density := getattr(marginal, name)):
            curves.append((_merge_bins(marginal.edges, density, binning) / np.diff(bins.edges), styles[name].color))
    marker_x = None if max_count is None or bins.labels else max_count + 0.5
    return plot_shapes(bins, shapes, x_label, curves=curves, marker_x=marker_x, unit=unit)


def plot_sculpting(
    method_name: str,
    binning: Binning,
    before: HistogramRecord,
    after: Mapping[int, tuple[str, HistogramRecord]],
    x_label: str,
) -> Figure:
    """Plot a spectator's background shape `before` any cut, and `after` the working point of each index."""
    shapes = [Shape(before, LineStyle(GRAY), "No cut", "filled")]
    for index, (label, histogram) in after.items():
        shapes.append(Shape(histogram, LineStyle(_WORKING_POINT_COLORS[index % len(_WORKING_POINT_COLORS)]), label))
    return plot_shapes(Bins.from_binning(binning), shapes, x_label, title=f"Background after cuts on {method_name}")


def _merge_bins(edges: Sequence[float], density: Sequence[float], binning: Binning) -> Floats:
    """Integrate `density` over the bins of `binning`, including the tails in the end bins."""
    cumulative = np.concatenate([[0], np.cumsum(np.diff(edges) * density)])
    inner = np.interp(binning.edges[1:-1], edges, cumulative / (cumulative[-1] or 1))
    return np.asarray(np.diff(inner, prepend=0, append=1))
