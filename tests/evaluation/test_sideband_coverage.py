"""The bias and coverage of extrapolated and best-candidate yields, on toys with a known truth."""

import numpy as np
import pytest
from scipy import stats

from hepmva.evaluation.inputs import Extrapolation, SampleSummary, ScoredEvents
from hepmva.evaluation.signal_region import restrict_events
from hepmva.evaluation.statistics.sideband_fit import SidebandModel, is_in_intervals
from hepmva.evaluation.statistics.weighted_histogram import fill_histogram
from hepmva.evaluation.statistics.weighted_sample import select_class_rows
from hepmva.expressions.projection import find_intervals, project_cut
from hepmva.utils.names import REGION_FACTOR

TOY_COUNT = 500
WINDOW = np.array([[0.25, 0.35]])
SIDEBANDS = {"upper": np.array([[0.45, 1.0]]), "both": np.array([[0.0, 0.15], [0.45, 1.0]])}
DENSITIES = {"exponential": stats.truncexpon(3, scale=1 / 3), "linear": stats.trapezoid(0, 0, scale=1.5)}
DENSITIES["flat"] = stats.uniform()


def estimate_passing_yield(rng, weight, event, scores, auxiliary, extrapolation=None):
    """Return the yield with a score above 1, from a random half of the events as the test set."""
    is_test = (rng.random(event.max() + 1) < 0.5)[event]
    sample = SampleSummary.model_construct(sample_class="background", selected=len(weight), extrapolation=extrapolation)
    events = ScoredEvents(
        {"b": sample}, weight, weight, is_test, ~is_test, is_test, event, event, {}, {}, {"m": scores}, None, auxiliary
    )
    events = restrict_events(events, "m")
    rows = select_class_rows(events, ["b"], is_test, events.eval_weight)
    return fill_histogram(rows, (rows.take(scores) > 1).astype(int), 2).get_yield(1)


def check_coverage(estimates, truth):
    values, errors = np.transpose([(estimate.value, estimate.error) for estimate in estimates])
    bias, coverage = values.mean() / truth - 1, np.mean(np.abs(values - truth) < errors)
    print(f"bias {bias:.2%}, uncertainty {errors.mean() / truth:.1%}, coverage {coverage:.1%}")
    assert abs(bias) < 0.2 * errors.mean() / truth
    assert 0.61 < coverage < 0.75


@pytest.mark.slow
@pytest.mark.parametrize("shape", DENSITIES)
@pytest.mark.parametrize(("sides", "negative_fraction"), [("upper", 0.0), ("both", 0.0), ("both", 0.2)])
def test_extrapolated_yield_covers_the_truth(shape, sides, negative_fraction):
    rng, density, estimates = np.random.default_rng(1), DENSITIES[shape], []
    model = SidebandModel(shape, SIDEBANDS[sides], WINDOW)
    for _ in range(TOY_COUNT):
        x = density.rvs(rng.poisson(4000), rng)
        x = x[is_in_intervals(x, model.sidebands)]
        weight, event = np.where(rng.random(len(x)) < negative_fraction, -1.0, 1.0), np.arange(len(x))
        fit = model.fit(x, weight, event)
        record = Extrapolation.model_construct(factor=fit.factor, factor_error=fit.factor_error)
        auxiliary = {REGION_FACTOR: np.full(len(x), fit.factor)}
        estimates.append(estimate_passing_yield(rng, weight, event, rng.normal(size=len(x)), auxiliary, record))
    window_fraction = np.diff(density.cdf(WINDOW[0]))[0]
    check_coverage(estimates, 4000 * (1 - 2 * negative_fraction) * window_fraction * stats.norm.sf(1))


@pytest.mark.slow
def test_best_candidate_yield_covers_the_truth():
    rng, estimates = np.random.default_rng(2), []
    for _ in range(TOY_COUNT):
        counts = rng.integers(1, 4, rng.poisson(1000))
        event = np.repeat(np.arange(len(counts)), counts)
        scores = rng.normal(size=len(event))
        is_best = scores == np.maximum.reduceat(scores, np.cumsum(counts) - counts)[event]
        auxiliary = {"m_is_best_candidate": is_best, REGION_FACTOR: 1.0 * (rng.random(len(event)) < 0.6)}
        estimates.append(estimate_passing_yield(rng, rng.exponential(1, len(counts))[event], event, scores, auxiliary))
    check_coverage(estimates, 1000 * 0.6 * np.mean(1 - stats.norm.cdf(1) ** np.arange(1, 4)))


@pytest.mark.parametrize(
    ("cut", "variable", "expected"),
    [
        ("pt > 1 && (m < 2 || m > 7) && !(m > 8 && m < 8.5)", "m", [[-np.inf, 2], [7, 8], [8.5, np.inf]]),
        ("TMath::Abs(`m` - 5) < 2 && Sum$(Jet_pt > 3) > 0", "m", [[3, 7]]),
        ("B.M[0] > 3 && B.M[1] > 4", "B.M[0]", [[3, np.inf]]),
        ("window", "raw / 1000", [[4, 6]]),
        ("raw/1000 < 3", "mass", [[-np.inf, 3]]),
    ],
)
def test_cut_is_projected_onto_the_variable(cut, variable, expected):
    projection = project_cut(cut, variable, {"mass": "raw / 1000", "window": "good && (mass - 5)^2 < 1"})
    np.testing.assert_allclose(find_intervals([projection.condition], 0, 10), expected)
