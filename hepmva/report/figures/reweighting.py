"""The closure plot of a reweighted sample."""

from matplotlib.figure import Figure

from hepmva.evaluation.records import Closure
from hepmva.report.colors import GRAY, SIGNAL_COLOR, LineStyle
from hepmva.report.figures.histograms import Bins, Shape, plot_shapes


def plot_closure(closure: Closure, x_label: str, sample: str, target: str) -> Figure:
    """Plot `sample` before and after reweighting with its `target`, from `closure`, against `x_label`."""
    shapes = [
        Shape(closure.before, LineStyle(GRAY), f"{sample}, before", "filled"),
        Shape(closure.after, LineStyle(SIGNAL_COLOR), f"{sample}, after"),
        Shape(closure.target, LineStyle(), target, "points"),
    ]
    return plot_shapes(Bins.from_binning(closure.binning), shapes, x_label)
