"""knn and kde: their formulas, leave-one-out, relevance and thinning."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

from hepmva.estimators import KDE, KNN
from hepmva.methods.density import metric_learning
from hepmva.utils.errors import InputError
from tests.support.generators import generate_gaussians

parametrize_methods = pytest.mark.parametrize("method", [KNN, KDE])

generate_events = partial(generate_gaussians, shift=(0.7,) * 3, dtype=np.float32)


def compute_coordinates(model, x):
    return model.predictor_.references.space.compute_coordinates(x)


def test_plain_neighbours_match_scikit_learn():
    (x, y), (test, _) = generate_events(3000), generate_events(500, seed=1)
    model = KNN(k=20, weighting="plain").fit(x, y)
    reference_model = KNeighborsClassifier(20).fit(compute_coordinates(model, x), y)
    for query, reference_query in ((test, compute_coordinates(model, test)), (x, None)):
        signal = 20 * y[reference_model.kneighbors(reference_query, return_distance=False)].mean(axis=1)
        np.testing.assert_allclose(model.predict_proba(query)[:, 1], (signal + 0.5) / 21, rtol=1e-9)


def test_gaussian_neighbours_carry_signed_weights():
    (x, y), (test, _) = generate_events(1000), generate_events(200, seed=1)
    weight = np.random.default_rng(2).uniform(-0.5, 2, 1000)
    model = KNN(k=30).fit(x, y, weight)
    weight *= 500 / np.bincount(y, weight)[y]
    distances = cdist(compute_coordinates(model, test), compute_coordinates(model, x), "sqeuclidean")
    radius = np.sort(distances, axis=1)[:, 29:30]
    kernel_values = np.exp(-0.5 * distances / radius) * (distances <= radius)
    expected = kernel_values @ np.column_stack((weight * (1 - y), weight * y, weight**2))
    np.testing.assert_allclose(
        model.predictor_.sum_neighbourhood(compute_coordinates(model, test)), expected, atol=1e-5
    )


def test_kernel_density_match_scipy():
    x, y = generate_events(2000, shift=(0.7,))
    weight = np.random.default_rng(1).uniform(0.5, 2, 2000)
    test = np.linspace(-1.5, 2, 50, dtype=np.float32)[:, None]
    model = KDE(bandwidth=0.3).fit(x, y, weight)
    slope = (compute_coordinates(model, test + 1e-3) - compute_coordinates(model, test))[:, 0] / 1e-3
    stretch = np.hypot(1, 0.3)
    for label in (0, 1):
        z, w = compute_coordinates(model, x[y == label])[:, 0], weight[y == label]
        reference_model = stats.gaussian_kde(z, 0.3 / np.sqrt(np.cov(z, aweights=w)), w)
        expected = reference_model(compute_coordinates(model, test)[:, 0] * stretch) * stretch * slope
        np.testing.assert_allclose(model.density(test)[:, label], expected, rtol=2e-3)


@pytest.mark.parametrize("model", [KNN(k=1), KNN(k=15), KDE(bandwidth=0.05), KDE(bandwidth=0.4)], ids=repr)
def test_a_training_event_scores_as_if_it_were_not_a_reference(model):
    x, y = generate_events(400)
    predictor = model.fit(x, y).predictor_
    references = predictor.references
    for row in x[:10]:
        keep = (references.points != row).any(axis=1)
        rest = {name: getattr(references, name)[keep] for name in ("points", "counts", "tallies")}
        without = replace(predictor, references=replace(references, **rest))
        assert predictor.predict_raw(row[None]) == pytest.approx(without.predict_raw(row[None]), abs=1e-4)


@parametrize_methods
@pytest.mark.slow
def test_training_scores_show_no_separation_where_there_is_none(method):
    x, y = generate_events(6000, shift=(0.0,) * 5)
    assert roc_auc_score(y, method().fit(x, y).decision_function(x)) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("model", [KNN(k=3), KDE(bandwidth=0.01)], ids=repr)
def test_equal_events_count_together_less_an_average_one(model):
    x, y = np.repeat([0, 1], 40)[:, None], np.repeat([0, 1, 0, 1], [30, 10, 10, 30])
    ratio = (10 * 39 / 40 + 0.5) / (30 * 39 / 40 + 0.5)
    np.testing.assert_allclose(model.fit(x, y).decision_function([[0], [1]]), np.log([ratio, 1 / ratio]))


@parametrize_methods
@pytest.mark.slow
def test_duplicated_events_do_not_reduce_smoothing(method):
    (x, y), (test, labels) = generate_events(1000), generate_events(5000, seed=1)
    once, thrice = (method().fit(np.tile(x, (n, 1)), np.tile(y, n)).decision_function(test) for n in (1, 3))
    assert roc_auc_score(labels, thrice) > roc_auc_score(labels, once) - 0.01


@parametrize_methods
@pytest.mark.slow
def test_variables_that_matter_only_together_are_found_among_noise(method):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (6000, 8))
    y = x[:, 2] * x[:, 5] > 0
    model = method().fit(x[:3000], y[:3000])
    scale = model.predictor_.references.space.scale
    assert scale[[2, 5]].min() > 3 * np.delete(scale, [2, 5]).max()
    assert model.score(x[3000:], y[3000:]) > 0.95
    assert (method(scaling="equal").fit(x, y).predictor_.references.space.scale == 1).all()


def test_relevance_gradient_matches_finite_differences():
    x, y = generate_events(120)
    weight = np.random.default_rng(1).uniform(-0.3, 2, 120)
    queries, others = np.arange(40), np.arange(20, 120)

    def compute_loss(log_scale):
        distances = cdist(*(x[rows] * np.exp(log_scale) for rows in (queries, others)), "sqeuclidean")
        distances[queries[:, None] == others] = np.inf
        kernel_values = np.exp(-0.5 * (distances - distances.min(axis=1, keepdims=True))) * weight[others]
        background, signal = (np.maximum(kernel_values @ (y[others] == label), 0) + 0.5 for label in (0, 1))
        return weight[queries] @ np.logaddexp(0, 1.5 * np.log(signal / background) * (1 - 2 * y[queries]))

    log_scale_start = np.array([0.5, -0.2, 0.1])
    expected = [
        (compute_loss(log_scale_start + step) - compute_loss(log_scale_start - step)) / 2e-6
        for step in 1e-6 * np.eye(3)
    ]
    batches = ((rows, weight[rows]) for rows in (queries, others))
    np.testing.assert_allclose(
        metric_learning.compute_loss_gradient(
            x, np.exp(log_scale_start).astype(np.float32), np.eye(2)[y], np.arange(120), *batches
        ),
        expected,
        rtol=2e-3,
    )


@pytest.mark.parametrize(("method", "setting"), [(KNN, "k"), (KDE, "bandwidth")])
def test_finer_structure_selects_and_reports_less_smoothing(method, setting):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(4000, 1))
    selected = []
    for waves in (1, 25):
        model = method().fit(x, rng.random(4000) < 0.5 + 0.45 * np.sin(2 * np.pi * waves * x[:, 0]))
        selected.append(getattr(model.predictor_, setting))
        assert f"{selected[-1]:.3g}" in model.diagnostics_.notes[-1]
    assert selected[0] > 4 * selected[1]


@parametrize_methods
def test_subsampling_keeps_densities_and_high_weight_events(method):
    rng = np.random.default_rng(0)
    # Two backgrounds with yields 9:1, of which the greater has a hundredth of the events.
    x = np.r_[rng.normal(-5, 1, 200), rng.normal(5, 1, 20_000), rng.normal(0, 5, 20_000)][:, None]
    sizes = [200, 20_000, 20_000]
    model = method(max_references=4000).fit(x, np.repeat([0, 0, 1], sizes), np.repeat([0.45, 5e-4, 1], sizes))
    references = model.predictor_.references
    assert references.counts.sum() == pytest.approx(4000, rel=0.05)
    assert np.isin(x[:200].astype(np.float32), references.points).all()
    background = references.tallies[:, 0]
    assert np.average(references.points[:, 0] < 0, weights=background) == pytest.approx(0.9, abs=0.012)
    assert "40,200 training events were subsampled" in model.diagnostics_.notes[0]


def test_100_000_events_are_not_subsampled():
    model = KNN(k=5, scaling="equal").fit(*generate_events(101_000, shift=(0.7,)))
    assert model.predictor_.references.counts.sum() == 101_000


@pytest.mark.parametrize(
    ("model", "message"),
    [(KNN(k=50), "less than the 50 reference events"), (KNN(k=0), "k"), (KDE(bandwidth=0), "bandwidth")],
)
def test_invalid_option_raises_input_error(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(*generate_events(50))


def test_inconsistent_forms_are_rejected():
    predictor = KNN(k=3).fit(*generate_events(50)).predictor_
    references = predictor.references
    for form, change in (
        (predictor, {"k": 0}),
        (predictor, {"gain": np.nan}),
        (references, {"points": references.points[:, :2]}),
        (references, {"counts": references.counts[1:]}),
        (references, {"counts": 0 * references.counts}),
        (references, {"tallies": references.tallies * np.nan}),
        (references.space, {"scale": references.space.scale * 1e30}),
        (references.space, {"missing": np.zeros(2)}),
    ):
        with pytest.raises(InputError, match="inconsistent"):
            replace(form, **change)
