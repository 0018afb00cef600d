"""Figures show the numbers of the results, and legends do not overlap them."""

import math

import numpy as np
import pytest

from hepmva import InputError
from hepmva.evaluation.records import Binning, DataComparison, HistogramRecord, OptimalPerformance
from hepmva.report import create_figure
from hepmva.report.figures.histograms import plot_data_comparison
from hepmva.report.figures.style import use_style
from tests.report.toys import make_toy_results, restyle


def get_artists(figure):
    """Return the labelled artists of the main axes, by label."""
    handles, labels = figure.axes[0].get_legend_handles_labels()
    return dict(zip(labels, handles, strict=True))


def get_bin_heights(collection, bin_count):
    """Return the upper boundary of a filled histogram."""
    vertices = collection.get_paths()[0].vertices
    return vertices[-2 * bin_count - 1 : -1][::-2, 1]


def create_comparison(samples, data, **flags):
    def create_histogram(values):
        return HistogramRecord(values=values, errors=np.sqrt(values).tolist())

    return DataComparison(
        binning=Binning(edges=(0, 1, 2), **flags),
        data=create_histogram(data),
        samples={name: create_histogram(values) for name, values in samples.items()},
        background=create_histogram(np.sum(list(samples.values()), axis=0).tolist()),
        ratio=None,
        chi2=None,
        degrees_of_freedom=1,
        p_value=None,
    )


def test_area_under_each_roc_line_equals_its_auc(results):
    lines = create_figure(results, "roc").axes[0].lines
    for name, line in zip(results.ranking, lines, strict=True):
        assert line.get_label().startswith(name)
        area = np.trapezoid(line.get_ydata(), line.get_xdata())
        assert area == pytest.approx(results.methods[name].auc, abs=2e-3)


def test_log_roc_omits_points_with_too_few_background_events(results):
    roc = results.methods[results.ranking[0]].roc
    factors = create_figure(results, "roc_log").axes[0].lines[0].get_ydata()
    mask = np.array(roc.background_effective_events) >= results.min_background_events
    assert not mask.all()
    assert np.isnan(factors[~mask]).all()
    assert factors[mask] * np.array(roc.background_efficiency)[mask] == pytest.approx(1)


def test_true_limit_is_drawn(results):
    limit = OptimalPerformance(auc=0.9, auc_error=0.01, roc=results.methods["bdt"].roc)
    results = results.model_copy(update={"limit": limit})
    assert "True likelihood ratio (AUC 0.900)" in get_artists(create_figure(results, "roc"))
    assert create_figure(results, "auc").axes[0].lines[-1].get_xdata() == [0.9]


def test_method_has_the_same_color_in_every_figure(results):
    best = results.ranking[0]
    names = "roc", "roc_log", "auc", "significance_by_cut", f"loss_{best}", f"importance_{best}"
    assert len({create_figure(results, name).axes[0].lines[0].get_color() for name in names}) == 1


def test_histogram_and_fitted_density_have_the_same_scale(results):
    figure, edges = create_figure(results, "input_pt"), results.variables["pt"].binning.edges
    heights = get_bin_heights(get_artists(figure)["Background"], len(edges) - 1)
    assert heights @ np.diff(edges) == pytest.approx(1, abs=1e-4)
    x, density = figure.axes[0].lines[1].get_data()
    assert density[1:-1] == pytest.approx(np.exp(-(x[1:-1] ** 2) / 2) / math.sqrt(2 * math.pi), abs=0.01)


def test_stack_sums_all_samples_and_ratio_divides_by_the_sum():
    comparison = create_comparison({f"sample {index}": [index, 1] for index in range(12)}, [33, 18])
    with use_style(None):
        main_axes, ratio_axes = plot_data_comparison(comparison, "x", []).axes
    assert get_bin_heights(main_axes.collections[0], 2).tolist() == [66, 12]
    assert [line.get_ydata().tolist() for line in ratio_axes.lines if line.get_marker() == "o"] == [[0.5, 1.5]]


@pytest.mark.parametrize("underflow", [False, True])
@pytest.mark.parametrize("overflow", [False, True])
def test_only_end_bins_with_overflow_are_marked(underflow, overflow):
    comparison = create_comparison({"zz": [4, 4]}, [4, 5], underflow=underflow, overflow=overflow)
    with use_style(None):
        figure = plot_data_comparison(comparison, "x", [])
    markers = {line.get_marker(): line.get_xdata()[0] for line in figure.axes[0].lines}
    assert (markers.get("<"), markers.get(">")) == (0.5 if underflow else None, 1.5 if overflow else None)
    assert ("Incl. overflow" in get_artists(figure)) == (underflow or overflow)


@pytest.fixture(scope="module")
def crowded_results():
    return make_toy_results([f"method_{index}" for index in range(12)], spectators=(), events=500)


@pytest.mark.parametrize("style", ["plain", "ATLAS", "CMS", "LHCb", "ALICE"])
@pytest.mark.parametrize("name", ["roc", "significance_by_cut", "overtraining_method_0", "data_pt"])
def test_legend_and_labels_fit_the_figure_and_overlap_no_data(crowded_results, style, name):
    results = restyle(crowded_results, style=style, label="Internal", luminosity=139)
    figure = create_figure(results, name)
    axes = figure.axes[0]
    with use_style(results.run):
        boxes = [artist.get_window_extent() for artist in (axes.get_legend(), *axes.texts)]
        label_boxes = [axis.label.get_window_extent() for axis in (axes.xaxis, axes.yaxis)]
    assert all(figure.bbox.contains(*corner) for box in boxes + label_boxes for corner in (box.p0, box.p1))
    assert not boxes[0].count_overlaps(boxes[1:])
    points = [line.get_transform().transform(line.get_xydata()) for line in axes.lines]
    points += [axes.transData.transform(path.vertices) for fill in axes.collections for path in fill.get_paths()]
    assert not any(box.count_contains(np.concatenate(points)) for box in boxes)


def test_unknown_plot_name_lists_the_valid_names(results):
    with pytest.raises(InputError, match=r"no plot named 'rock'.*roc_log"):
        create_figure(results, "rock")
