"""Residuals, bias and resolution of a regression."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from hepmva.evaluation.records import Binning, Profile, RegressionMethod
from hepmva.report.colors import SIGNAL_COLOR, LineStyle
from hepmva.report.figures.axes import (
    add_legend,
    create_axes,
    draw_line,
    draw_points,
    draw_reference_line,
    to_array,
    use_log_scale_if_wide,
)
from hepmva.report.figures.histograms import Bins, Shape, draw_shape, plot_shapes, scale_y_axis
from hepmva.report.tables.cells import format_p_value

_RESIDUAL_LABEL = "Prediction \u2212 target"


def plot_residuals(methods: Mapping[str, RegressionMethod], styles: Mapping[str, LineStyle]) -> Figure:
    """Overlay the test residuals of `methods` in `styles`, each in its own bins."""
    bins = {
        name: Bins.from_binning(method.residuals.binning.model_copy(update={"values": ()}))
        for name, method in methods.items()
    }
    edges = np.concatenate([method_bins.edges for method_bins in bins.values()])
    figure, axes = create_axes(_RESIDUAL_LABEL, "(1/N) dN/dx", x_limits=(edges.min(), edges.max()))
    shapes = {name: Shape(method.residuals.test, styles[name], name) for name, method in methods.items()}
    scale_y_axis(axes, [draw_shape(axes, bins[name], shape) for name, shape in shapes.items()])
    for name, method_bins in bins.items():
        method_bins.mark_overflow(axes, styles[name].color, label="")
    add_legend(axes)
    return figure


def plot_overtraining(method_name: str, method: RegressionMethod, style: LineStyle) -> Figure:
    """Plot the test and training residuals of the `method` called `method_name`, in `style`."""
    residuals, ks_p = method.residuals, method.overtraining.ks_p
    shapes = [Shape(residuals.test, style, "Test", "filled")]
    if residuals.train:
        shapes.append(Shape(residuals.train, style, "Train", "points"))
    title = method_name if ks_p is None else f"{method_name}, KS p: {format_p_value(ks_p)}"
    return plot_shapes(Bins.from_binning(residuals.binning), shapes, _RESIDUAL_LABEL, title=title)


def plot_profiles(
    profiles: Mapping[str, Profile], styles: Mapping[str, LineStyle], x_label: str, *, bias: bool
) -> Figure:
    """Plot each method's mean residual if `bias`, else the standard deviation of its residuals."""
    figure, axes = create_axes(x_label, "Bias" if bias else "Resolution")
    all_values = []
    for name, profile in profiles.items():
        columns = (profile.mean, profile.mean_error) if bias else (profile.deviation, profile.deviation_error)
        x, values, errors = to_array([profile.position, *columns])
        draw_line(axes, x, values, styles[name], name)
        draw_points(axes, x, values, errors, styles[name].color)
        all_values.append(values)
    if bias:
        draw_reference_line(axes, y=0)
    elif not use_log_scale_if_wide(axes, np.concatenate(all_values)):
        axes.set_ylim(bottom=0)
    add_legend(axes)
    return figure


def plot_residual_band(method_name: str, profile: Profile, style: LineStyle, x_label: str) -> Figure:
    """Plot the bias in `profile` of `method_name` against `x_label`, in `style`, with its resolution as a band."""
    figure, axes = create_axes(x_label, _RESIDUAL_LABEL)
    x, bias = to_array([profile.position, profile.mean])
    draw_line(axes, x, bias, LineStyle(style.color), band=profile.deviation)
    draw_points(axes, x, bias, profile.mean_error, style.color)
    draw_reference_line(axes, y=0)
    add_legend(axes, f"{method_name}: bias, and resolution as a band")
    return figure


def plot_target_profile(binning: Binning, profile: Profile, x_label: str, target_label: str) -> Figure:
    """Plot the `profile` of `target_label` in the `binning` of the variable named `x_label`."""
    bins, (mean, deviation) = Bins.from_binning(binning), to_array([profile.mean, profile.deviation])
    figure, axes = bins.create_axes(x_label, target_label)
    bins.fill(axes, mean - deviation, mean + deviation, color=SIGNAL_COLOR, alpha=0.2, label="Standard deviation")
    draw_points(axes, bins.centers, mean, profile.mean_error, "black", "Mean")
    bins.mark_overflow(axes)
    add_legend(axes)
    return figure
