"""The figure of a mass fit."""

import numpy as np
from matplotlib.figure import Figure

from hepmva.evaluation.splot.records import MassFit
from hepmva.report.colors import BACKGROUND_COLOR, DASH_PATTERNS, GRAY, SIGNAL_COLOR, LineStyle
from hepmva.report.figures.axes import add_legend, draw_line, draw_points, draw_reference_line, to_array
from hepmva.report.figures.histograms import Bins, add_lower_panel


def plot_mass_fit(fit: MassFit, x_label: str) -> Figure:
    """Plot the data and the components of `fit` against `x_label`, above a panel with the pulls."""
    bins, counts, pulls = Bins(to_array(fit.edges)), to_array(fit.counts), to_array(fit.pulls)
    widths = np.diff(bins.edges)
    width = float(widths.min())
    figure, axes = bins.create_axes(x_label, f"Candidates / {width:.3g}")
    signal, background = width * to_array([fit.signal_density, fit.background_density])
    x = Bins(np.linspace(fit.edges[0], fit.edges[-1], len(signal) + 1)).centers
    draw_line(axes, x, signal + background, LineStyle(GRAY), "Fit")
    draw_line(axes, x, signal, LineStyle(SIGNAL_COLOR, DASH_PATTERNS[2]), "Signal")
    draw_line(axes, x, background, LineStyle(BACKGROUND_COLOR, DASH_PATTERNS[1]), "Background")
    draw_points(axes, bins.centers, counts * width / widths, np.sqrt(counts) * width / widths, "black", "Data")
    axes.set_ylim(bottom=0)

    pull_axes = add_lower_panel(figure, axes, "Pull")
    limit = max(3, int(np.abs(pulls).max()))
    pull_axes.set(ylim=(-1.4 * limit, 1.4 * limit), yticks=[-limit, 0, limit])
    bins.fill(pull_axes, 0, pulls, color=GRAY)
    draw_reference_line(pull_axes, y=0)
    add_legend(axes)
    return figure
