"""The figures of a binned fit: the pre-fit stack, the variations, the impacts and the limits."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hepmva.evaluation.inputs import SampleClass
from hepmva.evaluation.records import Channel
from hepmva.evaluation.sensitivity.workspace import compute_background_error, sum_class, sum_shifts
from hepmva.evaluation.templates.channels import get_bin_slices
from hepmva.report.colors import BACKGROUND_COLOR, DASH_PATTERNS, GRAY, SIGNAL_COLOR, LineStyle
from hepmva.report.figures.axes import (
    add_legend,
    create_axes,
    draw_line,
    draw_points,
    draw_reference_line,
    to_array,
    use_log_scale_if_wide,
)
from hepmva.report.figures.histograms import Bins, add_lower_panel, draw_stack, scale_y_axis
from hepmva.utils.arrays import Floats

_SIDE_STYLES = {"Up": LineStyle(BACKGROUND_COLOR), "Down": LineStyle(SIGNAL_COLOR, DASH_PATTERNS[1])}
_BAND_COLORS = {2: "#f5bb54", 1: "#607641"}


def _create_bin_axes(method: str, channels: Sequence[Channel]) -> tuple[Figure, Axes, Bins]:
    labels = [str(number) for number in range(1, get_bin_slices(channels)[-1].stop + 1)]
    bins, observable = Bins(to_array(np.arange(-0.5, len(labels))), labels), channels[0].observable
    label = f"Bin of {observable}" if observable else f"Bin of the {method} score"
    return *bins.create_axes(label + (", by channel" if len(channels) > 1 else ""), "Events"), bins


def _add_ratio_panel(figure: Figure, axes: Axes, channels: Sequence[Channel], label: str) -> Axes:
    ratio_axes = add_lower_panel(figure, axes, label)
    draw_reference_line(ratio_axes, y=1)
    ratio_axes.locator_params("y", nbins=3)
    ratio_axes.ticklabel_format(axis="y", useOffset=False)
    for bins in get_bin_slices(channels)[1:]:
        draw_reference_line(axes, x=bins.start - 0.5)
        ratio_axes.axvline(bins.start - 0.5, color=GRAY, dashes=DASH_PATTERNS[1], linewidth=0.8)
    return ratio_axes


def _mask_nonpositive(values: Floats) -> Floats:
    return np.where(values > 0, values, np.nan)


def plot_prefit_stack(method: str, channels: Sequence[Channel]) -> Figure:
    """Plot the stacked backgrounds in the `channels` of `method`, with their total uncertainty and the signals."""
    figure, axes, bins = _create_bin_axes(method, channels)
    samples, error = channels[0].samples, compute_background_error(channels)
    yields = {name: np.concatenate([item.samples[name].sum_weights for item in channels]) for name in samples}
    signals = [name for name, template in samples.items() if template.sample_class == "signal"]
    heights = draw_stack(axes, bins, yields, signals, error, "Total error")
    data = np.concatenate([item.observed or () for item in channels])
    if len(data):
        draw_points(axes, bins.centers, data, np.sqrt(np.abs(data)), "black", "Data")
    scale_y_axis(axes, [*heights, data], log=True)
    ratio_axes = _add_ratio_panel(figure, axes, channels, "Ratio to bkg.")
    background = _mask_nonpositive(sum_class(channels, "background"))
    bins.fill(ratio_axes, 1 - error / background, 1 + error / background, color="black", alpha=0.25)
    if len(data):
        draw_points(ratio_axes, bins.centers, data / background, np.sqrt(np.abs(data)) / background, "black")
    add_legend(axes)
    return figure


def plot_variation(method: str, channels: Sequence[Channel], sample_class: SampleClass, source: str) -> Figure:
    """Plot the total of `sample_class` in the `channels` of `method`, and its variations under `source`."""
    figure, axes, bins = _create_bin_axes(method, channels)
    nominal, (shifts, variances) = sum_class(channels, sample_class), sum_shifts(channels, sample_class, source)
    bins.draw_steps(axes, nominal, LineStyle(), "Nominal")
    for (label, style), shift in zip(_SIDE_STYLES.items(), shifts, strict=True):
        bins.draw_steps(axes, nominal + shift, style, label)
    scale_y_axis(axes, [nominal, *(nominal + shifts)])
    ratio_axes, denominator = _add_ratio_panel(figure, axes, channels, "Ratio"), _mask_nonpositive(nominal)
    ratios, errors = 1 + shifts / denominator, np.sqrt(variances) / denominator
    for style, ratio, error in zip(_SIDE_STYLES.values(), ratios, errors, strict=True):
        bins.draw_steps(ratio_axes, ratio, style, "")
        bins.fill(ratio_axes, ratio - error, ratio + error, color=style.color, alpha=0.2)
    ratio_axes.margins(y=0.2)
    add_legend(axes, f"{source}, {sample_class}")
    return figure


def plot_limits(x: Sequence[float], bands: Sequence[Sequence[float]], parameter: str, title: str) -> Figure:
    """Plot the five expected limits in `bands` at each value `x` of `parameter`, with a legend `title`."""
    figure, axes = create_axes(parameter, "95% CL limit on signal strength")
    limits = to_array([row or [None] * 5 for row in bands]).T
    draw_line(axes, x, limits[2], LineStyle(dashes=DASH_PATTERNS[1]), "Expected")
    axes.plot(x, limits[2], "o", color="black")
    for sigmas, color in _BAND_COLORS.items():
        axes.fill_between(x, limits[2 - sigmas], limits[2 + sigmas], color=color, linewidth=0, label=f"±{sigmas}σ")
    if not use_log_scale_if_wide(axes, limits.ravel()):
        axes.set_ylim(bottom=0)
    add_legend(axes, title)
    return figure
