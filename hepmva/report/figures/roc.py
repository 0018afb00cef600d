"""ROC curves."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from hepmva.evaluation.records import OptimalPerformance, ScoreResult
from hepmva.evaluation.records.categories import CategoryScore
from hepmva.report.colors import LineStyle
from hepmva.report.figures.axes import add_legend, create_axes, draw_line, set_log_scale, to_array
from hepmva.report.tables.cells import format_with_error

MAX_ERROR_BANDS = 7
"""With more curves than this, only the first has an error band."""


@dataclass(frozen=True)
class RocSeries:
    """One score's ROC curve, with the total yields and `min_background_events` of its run."""

    name: str
    style: LineStyle
    score: CategoryScore | ScoreResult | OptimalPerformance
    signal_yield: float
    background_yield: float
    min_background_events: float

    @property
    def reliable_mask(self) -> list[bool]:
        """For each point, whether enough effective background events pass for it to be quoted."""
        return [count >= self.min_background_events for count in self.score.roc.background_effective_events]

    @property
    def label(self) -> str:
        """The legend entry."""
        return f"{self.name} (AUC {format_with_error(self.score.auc, self.score.auc_error).split()[0]})"


def plot_roc(curves: Sequence[RocSeries], signal_class: str = "") -> Figure:
    """Plot background rejection against signal efficiency for `curves`. Multiclass runs set `signal_class`."""
    y_label = "Rejection of the other classes" if signal_class else "Background rejection"
    figure, axes = create_axes(f"{signal_class or 'Signal'} efficiency", y_label, x_limits=(0, 1))
    for index, curve in enumerate(curves):
        roc = curve.score.roc
        rejection = 1 - to_array([0, *roc.background_efficiency])
        draw_line(axes, [0, *roc.signal_efficiency], rejection, curve.style, curve.label, gid=f"series-{index}")
    axes.set_ylim(0, 1.03)
    add_legend(axes, corner=True)
    return figure


def plot_roc_log(curves: Sequence[RocSeries], signal_class: str = "") -> Figure:
    """Plot 1 / background efficiency for the reliable points of `curves`. Multiclass runs set `signal_class`."""
    y_label = "1 / efficiency of the other classes" if signal_class else "1 / background efficiency"
    figure, axes = create_axes(f"{signal_class or 'Signal'} efficiency", y_label, x_limits=(0, 1))
    for index, curve in enumerate(curves):
        roc = curve.score.roc
        efficiency = to_array(roc.background_efficiency)
        efficiency[~np.array(curve.reliable_mask) | (efficiency <= 0)] = np.nan
        has_band = index == 0 or len(curves) <= MAX_ERROR_BANDS
        band = to_array(roc.background_efficiency_error) / efficiency**2 if has_band else None
        draw_line(
            axes, roc.signal_efficiency, 1 / efficiency, curve.style, curve.label, band=band, gid=f"series-{index}"
        )
    set_log_scale(axes.yaxis, 1, max(1.3 * axes.dataLim.y1, 3))
    add_legend(axes, corner=True)
    return figure
