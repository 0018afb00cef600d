"""A metric as a function of a parameter of the signal hypothesis."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from hepmva.report.colors import LineStyle
from hepmva.report.figures.axes import add_legend, create_axes, draw_line, draw_points, to_array, use_log_scale_if_wide

type ScanValues = Sequence[tuple[float | None, float | None]]
"""The value and the error at each hypothesis."""


def plot_hypothesis_scan(
    x: Sequence[float],
    series: Mapping[str, ScanValues],
    styles: Mapping[str, LineStyle],
    labels: tuple[str, str],
    title: str,
) -> Figure:
    """Plot each method's `series` against `x` in its style from `styles`, with axis `labels` and a legend `title`."""
    figure, axes = create_axes(*labels)
    for name, pairs in series.items():
        values, errors = to_array(pairs).T
        draw_line(axes, x, values, styles[name], name)
        draw_points(axes, x, values, errors, styles[name].color)
    use_log_scale_if_wide(axes, to_array(list(series.values()))[..., 0].ravel())
    add_legend(axes, title)
    return figure
