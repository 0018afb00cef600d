"""A classifier's scores: overtraining, cut scans and calibration."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from hepmva.evaluation.records import Calibration, ClassResult, CutScan, MethodResult
from hepmva.report.colors import (
    BACKGROUND_COLOR,
    CLASS_COLORS,
    DASH_PATTERNS,
    REFERENCE_LINE,
    SIGNAL_COLOR,
    LineStyle,
    assign_line_styles,
)
from hepmva.report.figures.axes import add_legend, create_axes, draw_line, draw_points, draw_reference_line, to_array
from hepmva.report.figures.histograms import Bins, Shape, plot_shapes
from hepmva.report.figures.roc import MAX_ERROR_BANDS
from hepmva.report.tables.cells import format_p_value


def plot_overtraining(method_name: str, method: MethodResult) -> Figure:
    """Plot the test and training scores of the `method` called `method_name`, for signal and background."""
    scores, test = method.scores, method.overtraining
    shapes = []
    for label, color, test_shape, train_shape in (
        ("Signal", SIGNAL_COLOR, scores.signal_test, scores.signal_train),
        ("Background", BACKGROUND_COLOR, scores.background_test, scores.background_train),
    ):
        shapes.append(Shape(test_shape, LineStyle(color), f"{label}, test", "filled"))
        if train_shape:
            shapes.append(Shape(train_shape, LineStyle(color), f"{label}, train", "points"))
    title = ""
    if test.ks_signal_p is not None and test.ks_background_p is not None:
        title = f"KS p: signal {format_p_value(test.ks_signal_p)}, background {format_p_value(test.ks_background_p)}"
    limits = _get_score_limits(scores.edges)
    return plot_shapes(Bins(to_array(scores.edges)), shapes, f"{method_name} score", title=title, x_limits=limits)


def plot_class_scores(method_name: str, class_name: str, result: ClassResult) -> Figure:
    """Plot the test and training scores in `result` of `method_name` for `class_name`, in each true class."""
    styles = assign_line_styles(result.test_shapes, CLASS_COLORS)
    shapes = [
        Shape(histogram, styles[name], name, "filled" if name == class_name else "step")
        for name, histogram in result.test_shapes.items()
    ]
    shapes += [Shape(histogram, styles[name], kind="points") for name, histogram in result.train_shapes.items()]
    title = "Lines: test. Points: train." if result.train_shapes else ""
    bins, limits = Bins(to_array(result.score_edges)), _get_score_limits(result.score_edges)
    return plot_shapes(bins, shapes, f"{method_name} score for {class_name}", title=title, x_limits=limits)


def plot_cut_scan(method_name: str, method: MethodResult) -> Figure:
    """Plot efficiencies and purity against the cut, and the working points, of the `method` called `method_name`."""
    scan, limits = method.scan, _get_score_limits(method.scores.edges)
    figure, axes = create_axes(f"Cut on the {method_name} score", "Efficiency or purity", x_limits=limits)
    for label, style, values, errors in (
        ("Signal eff.", LineStyle(SIGNAL_COLOR), scan.signal_efficiency, scan.signal_efficiency_error),
        ("Bkg. eff.", LineStyle(BACKGROUND_COLOR), scan.background_efficiency, scan.background_efficiency_error),
        ("Purity", LineStyle(dashes=DASH_PATTERNS[1]), scan.purity, scan.purity_error),
    ):
        draw_line(axes, scan.cut, to_array(values), style, label, band=errors)
    axes.set_ylim(0, 1.03)
    for point in method.working_points:
        if point.cut is not None:
            draw_reference_line(axes, x=point.cut)
    add_legend(axes)
    return figure


def plot_significance(
    scans: Mapping[str, CutScan], styles: Mapping[str, LineStyle], *, normalised: bool, by_cut: bool
) -> Figure:
    """Plot each method's significance against the cut if `by_cut`, else against the signal efficiency."""
    cuts = sorted(cut for scan in scans.values() for cut in (scan.cut[0], scan.cut[-1]))
    figure, axes = create_axes(
        "Cut on the score" if by_cut else "Signal efficiency",
        "Asimov significance" + ("" if normalised else " (unnormalised)"),
        x_limits=_get_score_limits(cuts) if by_cut else (0, 1),
    )
    for index, (name, scan) in enumerate(scans.items()):
        band = scan.significance_error if index == 0 or len(scans) <= MAX_ERROR_BANDS else None
        x = scan.cut if by_cut else scan.signal_efficiency
        draw_line(axes, x, to_array(scan.significance), styles[name], name, band=band)
    axes.set_ylim(bottom=0)
    systematic = next(iter(scans.values())).background_systematic
    add_legend(axes, f"{100 * systematic:g}% background systematic" if systematic else "")
    return figure


def plot_calibration(method_name: str, calibration: Calibration, style: LineStyle) -> Figure:
    """Plot the `calibration` of `method_name` in `style`: the signal fraction against the mean score."""
    figure, axes = create_axes(f"Mean {method_name} score", "Signal fraction", x_limits=(-0.02, 1.02))
    draw_line(axes, [0, 1], [0, 1], REFERENCE_LINE, "Perfect calibration")
    fraction, error = calibration.signal_share, calibration.signal_share_error
    draw_points(axes, calibration.mean_score, fraction, error, style.color, method_name)
    axes.set_ylim(-0.03, 1.03)
    add_legend(axes, corner=True)
    return figure


def _get_score_limits(edges: Sequence[float]) -> tuple[float, float]:
    """Return (0, 1) if `edges` span most of that interval and no more, else their range."""
    low, high = edges[0], edges[-1]
    return (0, 1) if low >= 0 and high <= 1 and high - low > 0.8 else (low, high)
