"""The fit of a sideband."""

from matplotlib.figure import Figure

from hepmva.evaluation.inputs import Extrapolation
from hepmva.report.colors import CLASS_COLORS, GRAY, LineStyle
from hepmva.report.figures.axes import add_legend, create_axes, draw_line, draw_points, to_array


def plot_sideband_fit(name: str, fit: Extrapolation) -> Figure:
    """Plot the events of the sideband `name`, and its `fit` with the extrapolation into the signal window."""
    figure, axes = create_axes(fit.variable, "Events per unit")
    x, density, error = to_array(fit.points).T
    draw_points(axes, x, density, error, "black", name)
    curve_x, curve_density = to_array(fit.curve).T
    draw_line(axes, curve_x, curve_density, LineStyle(CLASS_COLORS[1]), f"{fit.shape.capitalize()} fit")
    for index, (low, high) in enumerate(fit.window):
        axes.axvspan(low, high, color=GRAY, alpha=0.25, linewidth=0, label="" if index else "Signal region")
    axes.set_ylim(bottom=0)
    add_legend(axes)
    return figure
