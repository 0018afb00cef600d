import numpy as np
import pytest

from hepmva.evaluation.performance.curves import compute_roc_and_scan
from hepmva.evaluation.performance.roc import RocCurve
from hepmva.evaluation.performance.significance import CutSelection, compute_precision, make_figure_of_merit
from hepmva.evaluation.statistics.class_covariance import compute_class_covariance
from hepmva.evaluation.statistics.weighted_sample import ClassRows, ProcessRows, WeightedSample
from hepmva.evaluation.statistics.weights import index_events, summarise_weights

ROW_COUNT = 2000


def make_shared_sample(coverage):
    """Return both sWeighted components of events with two rows each, and the scores of the rows."""
    rng = np.random.default_rng(0)
    is_signal, event = rng.random(ROW_COUNT) < 0.5, np.arange(ROW_COUNT) // 2
    weight = rng.normal(is_signal, 0.8)
    classes = []
    for index, class_weight in enumerate((weight, 1 - weight)):
        variance = coverage * summarise_weights(class_weight, event).error ** 2
        rows = index * ROW_COUNT + np.arange(ROW_COUNT)
        process = ProcessRows(f"sample_{index}", rows, class_weight, index_events(event), coverage, variance)
        classes.append(ClassRows((process,)))
    return WeightedSample(tuple(classes), np.tile(event, 2)), np.tile(rng.normal(is_signal), 2)


def test_covariance_is_the_sum_of_products_of_event_weights():
    sample, scores = make_shared_sample(1.0)
    bins = np.digitize(scores[:ROW_COUNT], [0, 1, 2])
    signal, background = (
        (rows.weight[:, None] * (bins[:, None] == np.arange(3))).reshape(-1, 2, 3).sum(axis=1)
        for rows in sample.classes
    )
    np.testing.assert_allclose(compute_class_covariance(sample, bins, bins, 3), signal.T @ background)


@pytest.mark.parametrize("coverage", [1.0, 0.5])
def test_cut_scan_has_the_errors_of_working_points(coverage):
    sample, scores = make_shared_sample(coverage)
    curve = RocCurve.from_scores(sample, scores)
    _, scan = compute_roc_and_scan(curve, [0.5], 0.0)
    selection, index = CutSelection(sample, curve.apply_cut(0.5)), scan.cut.index(0.5)
    for errors, figure in (
        (scan.purity_error, compute_precision),
        (scan.significance_error, make_figure_of_merit("asimov")),
    ):
        assert errors[index] == pytest.approx(sample.estimate(selection.measure(figure)).error, rel=1e-4)
