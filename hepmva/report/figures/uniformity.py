"""Efficiency as a function of a spectator."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from hepmva.evaluation.records.uniformity import SpectatorDependence
from hepmva.report.colors import BACKGROUND_COLOR, SIGNAL_COLOR, LineStyle
from hepmva.report.figures.axes import add_legend, create_axes, draw_line, draw_points, draw_reference_line


def plot_efficiency_profiles(method_name: str, dependences: Sequence[SpectatorDependence], x_label: str) -> Figure:
    """Plot each class's efficiency in the bins of a spectator, for the cuts that keep 50% and 10% of that class.

    Args:
        method_name: The method that is cut on.
        dependences: The record of each class.
        x_label: The label of the spectator.

    Returns:
        The figure.
    """
    figure, axes = create_axes(x_label, "Efficiency")
    for dependence in dependences:
        color = SIGNAL_COLOR if dependence.class_name == "signal" else BACKGROUND_COLOR
        for index, profile in enumerate(dependence.profiles):
            label = "" if index else dependence.class_name.capitalize()
            draw_reference_line(axes, y=profile.overall)
            draw_line(axes, dependence.centres, profile.efficiency, LineStyle(color))
            draw_points(axes, dependence.centres, profile.efficiency, profile.error, color, label)
    axes.set_ylim(0, 1.03)
    add_legend(axes, f"Cuts on {method_name}")
    return figure
