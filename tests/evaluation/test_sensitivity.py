"""The fits of hand-made templates, against formulae and pyhf's own inference."""

import json
import logging

import numpy as np
import pyhf
import pytest
from scipy.optimize import minimize_scalar

from hepmva.evaluation.records import Channel, ScoreBins, Template, TemplateVariation
from hepmva.evaluation.sensitivity.fit import compute_sensitivity
from hepmva.evaluation.sensitivity.workspace import build_pyhf_workspace

SIGNAL, BACKGROUND = np.array([1.0, 4, 9, 12]), np.array([200.0, 90, 30, 8])
TILT = np.array([-0.05, 0, 0.08, 0.2])


def make_template(sample_class, yields, weight=0.0, **factors):
    """Each of `factors` is the pair of a source's up and down factors, as numbers or arrays."""
    variations = {
        name: TemplateVariation(kind="shape" if np.ndim(up) else "norm", up=yields * up, down=yields * down)
        for name, (up, down) in factors.items()
    }
    return Template(
        sample_class=sample_class, sum_weights=yields, sum_squared_weights=weight * abs(yields), variations=variations
    )


def make_bins(signal, background, observed=None):
    samples = {"higgs": signal, "zz": background}
    edges = np.linspace(0, 1, len(signal.sum_weights) + 1)
    bins = ScoreBins(edges=edges, samples=samples, significance=None, enough_background=True)
    return bins.replace_channels([Channel(name="score", edges=edges, samples=samples, observed=observed)])


def make_typical_bins(scale=1.0, shape=(1 + TILT, 1 - 0.8 * TILT)):
    return make_bins(
        make_template("signal", scale * SIGNAL, 0.01 * scale, luminosity=(1.03, 0.97)),
        make_template("background", BACKGROUND, 0.1, luminosity=(1.03, 0.97), theory=(1.1, 0.9), jes=shape),
    )


def load_model(bins):
    workspace = pyhf.Workspace(json.loads(json.dumps(build_pyhf_workspace(bins), allow_nan=False)))
    model = workspace.model()
    return model, workspace.data(model)


def fit_with_minuit(model, data, **fixed_values):
    config = model.config
    start, fixed = config.suggested_init(), [(config.par_slice(name).start, x) for name, x in fixed_values.items()]
    return pyhf.optimize.minuit_optimizer(tolerance=1e-3).minimize(
        pyhf.infer.mle.twice_nll, data, model, start, config.suggested_bounds(), fixed, return_result_obj=True
    )[1]


@pytest.mark.parametrize("scale", [1e-6, 1e-2, 1, 1e3])
def test_significance_without_uncertainties_is_the_asimov_formula(scale):
    s, b = scale * SIGNAL, BACKGROUND
    record = compute_sensitivity(make_bins(make_template("signal", s), make_template("background", b))).record
    expected = np.sqrt(2 * np.sum((s + b) * np.log1p(s / b) - s))
    assert (record.significance, record.significance_stat_only) == pytest.approx((expected, expected), rel=1e-3)
    assert record.mu_error == pytest.approx(np.sum(s**2 / (s + b)) ** -0.5)
    limit = record.upper_limit * s
    assert 2 * np.sum(limit - b * np.log1p(limit / b)) == pytest.approx(1.959964**2, rel=1e-3)


@pytest.mark.slow
def test_significance_error_and_mu_error_agree_with_pyhf_and_minuit():
    bins = make_typical_bins()
    record, (model, data) = compute_sensitivity(bins).record, load_model(bins)
    assert record.failures == record.warnings == ()
    best = fit_with_minuit(model, data)
    assert record.significance == pytest.approx(np.sqrt(fit_with_minuit(model, data, mu=0).fun - best.fun), rel=1e-3)
    assert record.mu_error == pytest.approx(best.unc[model.config.poi_index], rel=5e-3)
    for source, impact in record.impacts.items():
        error = best.unc[model.config.par_slice(source).start]
        up, down = (fit_with_minuit(model, data, **{source: x}).x[model.config.poi_index] for x in (error, -error))
        assert record.constraints[source] == pytest.approx(error, rel=0.01)
        assert impact == pytest.approx(abs(up - down) / 2, rel=0.1, abs=1e-3)


@pytest.mark.slow
def test_cls_is_five_percent_at_each_expected_limit():
    bins = make_typical_bins()
    record, (model, _) = compute_sensitivity(bins).record, load_model(bins)
    parameters = model.config.suggested_init()
    parameters[model.config.poi_index] = 0
    for index, limit in enumerate(record.upper_limit_bands):
        _, expected = pyhf.infer.hypotest(limit, model.expected_data(parameters), model, return_expected_set=True)
        assert expected[index] == pytest.approx(0.05, rel=0.01)


@pytest.mark.parametrize("scale", [1e-6, 1e-3, 30, 1e4])
def test_limit_on_the_signal_yield_is_independent_of_its_normalisation(scale):
    reference, scaled = (compute_sensitivity(make_typical_bins(x)).record for x in (1, scale))
    assert scaled.failures == ()
    assert np.multiply(scaled.upper_limit_bands, scale) == pytest.approx(reference.upper_limit_bands, rel=2e-3)
    assert 0 < scaled.significance < scaled.significance_stat_only


@pytest.mark.slow
def test_significance_error_matches_the_spread_of_toys():
    random = np.random.default_rng(1)
    records = [
        compute_sensitivity(
            make_bins(
                make_template("signal", 0.05 * random.poisson(SIGNAL / 0.05), 0.05),
                make_template("background", 0.1 * random.poisson(BACKGROUND / 0.1), 0.1, theory=(1.1, 0.9)),
            )
        ).record
        for _ in range(40)
    ]
    spread = np.std([record.significance for record in records], ddof=1)
    assert np.mean([record.significance_error for record in records]) == pytest.approx(spread, rel=0.3)


def test_one_sided_source_is_reported_and_has_an_impact():
    record = compute_sensitivity(make_typical_bins(shape=(1 + TILT, 1 + TILT))).record
    without = compute_sensitivity(make_typical_bins(shape=(1 + 1e-9 * TILT, 1 - 1e-9 * TILT))).record
    assert "'jes' are one-sided" in record.warnings[0]
    assert record.impacts["jes"] > 0.03
    assert record.significance < 0.97 * without.significance


def test_noisy_source_is_reported():
    nominal = make_template("background", BACKGROUND)
    errors = 0.5 * np.sqrt(BACKGROUND)
    shift = errors * [1, -1, 0.5, -0.7]
    noise = TemplateVariation(
        kind="shape", up=BACKGROUND + shift, down=BACKGROUND - shift, up_errors=errors, down_errors=errors
    )
    bins = make_bins(make_template("signal", SIGNAL), nominal.model_copy(update={"variations": {"jer": noise}}))
    assert "'jer' are compatible with the statistical noise" in compute_sensitivity(bins).record.warnings[0]


def test_bins_without_background_are_masked_and_reported():
    factors = np.array([1.2, 1.1, 1, 1, 1]), np.array([0.9, -0.5, 1, 1, 1])
    signal, background = np.array([3.0, 5, -1, 4, 2]), np.array([40.0, 9, 7, 0, -0.5])
    masked, removed = (
        compute_sensitivity(
            make_bins(
                make_template("signal", signal[:count], 0.01),
                make_template("background", background[:count], 0.1, jes=[side[:count] for side in factors]),
            )
        ).record
        for count in (5, 3)
    )
    assert (masked.significance, masked.upper_limit) == pytest.approx((removed.significance, removed.upper_limit), 1e-3)
    for text in ("'score[3]' and 'score[4]' have no positive background", "'score[2]' is set to 0", "Under 'jes'"):
        assert text in " ".join(masked.warnings)


def test_templates_without_usable_bins_give_a_failure():
    bins = make_bins(make_template("signal", np.array([0.0, 2])), make_template("background", np.array([5.0, 0])))
    record = compute_sensitivity(bins).record
    assert record.significance is None
    assert "nothing was fitted" in record.failures[0]


def test_observations_are_marked_as_asimov_unless_there_is_data():
    templates = make_template("signal", SIGNAL), make_template("background", BACKGROUND)
    asimov, observed = (make_bins(*templates, data) for data in (None, (190, 95, 31, 7)))
    for bins, name, data in ((asimov, "_asimov", SIGNAL + BACKGROUND), (observed, "strength", [190, 95, 31, 7])):
        workspace = build_pyhf_workspace(bins)
        assert workspace["measurements"][0]["name"].endswith(name)
        assert workspace["observations"][0]["data"] == list(data)
    assert compute_sensitivity(observed).record.significance == compute_sensitivity(asimov).record.significance


def test_strong_signal_pulls_a_shape_beyond_five_standard_deviations():
    s, b, factor = np.array([1500.0]), np.array([10_000.0]), np.array([0.01])
    bins = make_bins(make_template("signal", s), make_template("background", b, jes=(1 + factor, 1 - factor)))

    def compute_q0(pull):
        expected = b * (1 + factor * pull)
        return 2 * np.sum((s + b) * np.log((s + b) / expected) - (s + b) + expected) + pull**2

    minimum, record = minimize_scalar(compute_q0, bounds=(0, 20)), compute_sensitivity(bins).record
    assert minimum.x > 7
    assert record.significance == pytest.approx(np.sqrt(minimum.fun), rel=1e-4)
    assert record.warnings == ()


@pytest.mark.parametrize(("uncertainty", "failed_step"), [(0.35, "bands of the upper limit"), (0.9, "upper limit")])
def test_failed_fit_is_listed_and_keeps_the_other_results(uncertainty, failed_step, capsys, monkeypatch):
    # The signal vanishes at a pull of 1 / uncertainty, which bounds sqrt(q_mu). The median needs 1.96, and +2σ 3.66.
    monkeypatch.setattr(logging.root, "handlers", [])
    shift = np.full(4, uncertainty)
    signal = make_template("signal", SIGNAL, jes=(1 + shift, 1 - shift))
    bins = make_bins(signal, make_template("background", BACKGROUND, 0.1))
    record, (model, _) = compute_sensitivity(bins).record, load_model(bins)
    (failure,) = record.failures
    assert failure.startswith(f"The fit for the {failed_step} failed")
    assert "Traceback" not in capsys.readouterr().err
    assert record.significance == pytest.approx(3.685, rel=1e-3)
    assert record.upper_limit_bands == ()
    if failed_step == "upper limit":
        assert record.upper_limit is None
    else:
        parameters = model.config.suggested_init()
        parameters[model.config.poi_index] = 0
        cls = pyhf.infer.hypotest(record.upper_limit, model.expected_data(parameters), model)
        assert cls == pytest.approx(0.05, rel=0.01)
