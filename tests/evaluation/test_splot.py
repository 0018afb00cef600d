import numpy as np
import pytest
from scipy import stats

from hepmva.evaluation.splot.dependence import measure_mass_dependence
from hepmva.evaluation.splot.fit import fit_mass
from hepmva.evaluation.splot.options import MASS, SplotOptions
from hepmva.evaluation.splot.shapes import MassShape
from hepmva.utils.errors import InputError
from tests.evaluation.splot_study import build_sweighted_sample
from tests.support.toy_peaks import RANGE, SPLOT, generate_peak


def select_mass(events):
    return events.mass[events.mass.between(*RANGE)].to_numpy()


def compute_sweights(fit, mass):
    return [MassShape(text, {}).evaluate(mass, {}) for text in fit.sweights]


def assert_parameters_match(fit, expected):
    for name, value in expected.items():
        assert abs(fit.parameters[name].value - value) < 3.5 * fit.parameters[name].error, name
    assert fit.p_value > 0.001


def test_sweights_equal_those_of_the_sweights_package():
    sweights = pytest.importorskip("sweights")
    mass = select_mass(generate_peak(1))
    fit = fit_mass(SplotOptions(**SPLOT), mass)
    values = {name: parameter.value for name, parameter in fit.parameters.items()}
    signal, background = compute_sweights(fit, mass)
    densities = [stats.norm(values["mean"], values["sigma"]).pdf, lambda x: np.exp(values["slope"] * (x - 5100))]
    reference = sweights.SWeight(mass, densities, [signal.sum(), background.sum()], [RANGE], checks=False)
    np.testing.assert_allclose(signal, reference.get_weight(0, mass), atol=1e-5)
    np.testing.assert_allclose(background, reference.get_weight(1, mass), atol=1e-5)
    np.testing.assert_allclose(signal + background, 1, atol=1e-9)
    assert signal.sum() == pytest.approx(values["signal_yield"], rel=2e-3)
    assert all(MASS in text for text in fit.sweights)


@pytest.mark.parametrize(("unit", "mean", "sigma"), [(1, 5280, 15), (1e-3, 5530, 2), (1e3, 5350, 45)])
def test_fit_needs_no_initial_values_in_any_unit(unit, mean, sigma):
    mass = unit * select_mass(generate_peak(2, signal=stats.norm(mean, sigma)))
    fit = fit_mass(SplotOptions(variable="mass", range=[unit * edge for edge in RANGE]), mass)
    expected = {"signal_yield": 2000, "mean": mean * unit, "sigma": sigma * unit, "slope": -1 / 400 / unit}
    assert_parameters_match(fit, expected)


@pytest.mark.slow
@pytest.mark.parametrize("side", [1, -1])
def test_crystal_ball_finds_the_side_of_its_tail(side):
    mass = select_mass(generate_peak(3, 8000, 4000, stats.crystalball(1.2, 4, 5400, 12)))
    fit = fit_mass(SplotOptions(**SPLOT, signal="crystal_ball"), 5350 + side * (mass - 5350))
    assert_parameters_match(fit, {"mean": 5350 + side * 50, "sigma": 12, "alpha": side * 1.2, "n": 4})


@pytest.mark.slow
def test_double_gaussian_on_a_polynomial():
    rng = np.random.default_rng(4)
    signal = rng.normal(5300, np.where(rng.random(8000) < 0.6, 8, 24))
    # The density 6 u (1 - u), mixed with a constant, is proportional to 1 - 0.3 T2.
    background = 5100 + 500 * np.where(rng.random(11_000) < 4 / 11, rng.beta(2, 2, 11_000), rng.random(11_000))
    options = SplotOptions(**SPLOT, signal="double_gaussian", background="polynomial")
    expected = {"signal_yield": 8000, "sigma": 8, "width_ratio": 3, "core_fraction": 0.6, "c1": 0, "c2": -0.3}
    assert_parameters_match(fit_mass(options, np.append(signal, background)), expected)


@pytest.mark.slow
@pytest.mark.parametrize("signal", ["double_gaussian", "crystal_ball"])
@pytest.mark.parametrize("seed", range(3))
def test_shape_with_redundant_parameters_converges_on_a_gaussian(signal, seed):
    fit = fit_mass(SplotOptions(**SPLOT, signal=signal), select_mass(generate_peak(seed)))
    assert_parameters_match(fit, {"signal_yield": 2000, "mean": 5280})


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda events: events[~events.is_signal].mass, "no peak"),
        (lambda events: events.mass[:20], "only 20 selected rows"),
        (lambda events: np.append(events.mass, events.mass[events.is_signal][:900] + 150), "chi2 / ndf"),
        (lambda events: events.mass[events.mass < 5330], "most of the range"),
        (lambda events: events.mass[events.is_signal] * 3 - 10_490, "no background"),
    ],
)
def test_failed_fit_is_an_error(modify, message):
    with pytest.raises(InputError, match=message):
        fit_mass(SplotOptions(**SPLOT), np.asarray(modify(generate_peak(5))))


def test_only_inputs_that_depend_on_the_mass_within_a_component_are_flagged():
    events = generate_peak(6, 5000, 15_000)
    mass, offset = events.mass.to_numpy(), (events.mass - 5280) / 140
    independent = {
        "separating": events.x + 5 * events.is_signal,
        "label": events.is_signal,
        "constant": 0 * events.x,
        "partly_missing": events.x.where(events.y > 0),
    }
    dependent = {
        "mass": events.mass,
        "in_background": events.x + 0.2 * offset * ~events.is_signal,
        "in_signal": events.x + 3 * offset * events.is_signal,
        "symmetric": events.x + 0.5 * (offset - 0.3).abs(),
        "spread": events.y * np.exp(0.3 * offset),
    }
    variables = {name: column.to_numpy(np.float32) for name, column in (independent | dependent).items()}
    tests = measure_mass_dependence(fit_mass(SplotOptions(**SPLOT), mass), mass, variables)
    assert [name for name, test in tests.items() if test.is_dependent] == list(dependent)
    assert tests["in_background"].background == pytest.approx(0.19, abs=0.04)


def test_error_of_a_sum_over_both_components_includes_their_anticorrelation():
    # The sWeights of an event sum to 1, so S + B is a plain count with a Poisson error.
    events = generate_peak(7)
    passes = events.x > 0.3
    assert build_sweighted_sample(events).compute_error(np.tile(passes, 2)) == pytest.approx(np.sqrt(passes.sum()))
