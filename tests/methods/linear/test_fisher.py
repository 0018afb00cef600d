import numpy as np
import pytest
import uproot
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from hepmva.estimators import Fisher
from tests.methods.neural.toys import generate_shifted_normals, generate_three_classes, generate_xor_problem


def get_direction(fisher):
    at_origin, *at_units = fisher.decision_function(np.eye(fisher.n_features_in_ + 1)[:, 1:])
    coefficients = np.array(at_units) - at_origin
    return coefficients / np.linalg.norm(coefficients)


def test_direction_matches_scikit_learn():
    x, y = generate_shifted_normals(2000)
    x = (x @ np.random.default_rng(1).normal(size=(3, 3))).astype(np.float32).astype(float)
    expected = LinearDiscriminantAnalysis().fit(x, y).coef_[0]
    np.testing.assert_allclose(get_direction(Fisher().fit(x, y)), expected / np.linalg.norm(expected), atol=1e-9)


def test_output_is_the_log_likelihood_ratio_for_unequal_class_sizes():
    x, y = generate_shifted_normals(100_000)
    keep = (y == 0) | (np.arange(len(y)) < 30_000)
    fisher = Fisher().fit(x[keep], y[keep])
    np.testing.assert_allclose(fisher.decision_function(x[:200]), x[:200, 0], atol=0.08)


def test_the_reported_coefficients_give_the_output():
    x, y = generate_shifted_normals(2000)
    x *= [1, 10, 100]
    fisher = Fisher().fit(x, y)
    (line,) = fisher.diagnostics_.coefficients
    np.testing.assert_allclose(line.intercept + x @ line.values, fisher.decision_function(x), atol=1e-5)
    np.testing.assert_allclose(line.standardised, line.values * x.std(axis=0), rtol=1e-5)


def test_calibration_is_a_logistic_fit():
    y = np.arange(4000) % 2
    x = np.random.default_rng(2).exponential(1 + 2 * y)[:, None]
    expected = LogisticRegression(alpha=1e-12, tol=1e-10).fit(x, y).decision_function(x)
    np.testing.assert_allclose(Fisher().fit(x, y).decision_function(x), expected, atol=1e-3)


@pytest.mark.parametrize("event", [[0.3, -1, 2], [40, 300, -7], [np.nan, 1, 1]])
def test_cancelling_pair_of_events_leaves_scores_unchanged(event):
    x, y = generate_shifted_normals(500)
    doubled = Fisher().fit(np.vstack((x, event, event)), np.append(y, [1, 1]), np.append(np.ones(500), [1, -1]))
    np.testing.assert_allclose(doubled.decision_function(x), Fisher().fit(x, y).decision_function(x), atol=1e-7)


def test_a_weight_counts_as_repeated_events():
    x, y = generate_shifted_normals(300)
    repeats = np.random.default_rng(3).integers(0, 4, 300)
    repeated = Fisher().fit(x.repeat(repeats, axis=0), y.repeat(repeats))
    weighted = Fisher().fit(x, y, repeats)
    np.testing.assert_allclose(weighted.decision_function(x), repeated.decision_function(x), atol=1e-9)


def test_scores_are_invariant_to_constants_duplicates_and_units():
    x, y = generate_shifted_normals(1000)
    wide = np.column_stack((x * [1e-15, 1, 1e15], x[:, 0], x[:, 0] + x[:, 1], np.full(1000, 0.1)))
    expected = Fisher().fit(x, y).decision_function(x)
    np.testing.assert_allclose(Fisher().fit(wide, y).decision_function(wide), expected, atol=1e-5)


def test_missingness_contributes_to_the_likelihood_ratio():
    rng = np.random.default_rng(4)
    y = np.arange(40_000) % 2
    x = np.where(rng.random(len(y)) < np.where(y, 0.6, 0.2), np.nan, rng.normal(size=len(y)))[:, None]
    logits = Fisher().fit(x, y).decision_function([[np.nan], [0]])
    np.testing.assert_allclose(logits, np.log([0.6 / 0.2, 0.4 / 0.8]), atol=0.05)


def test_a_variable_that_is_constant_within_each_class_separates_them():
    x, y = generate_shifted_normals(200)
    x[:, 1] = y
    np.testing.assert_allclose(Fisher().fit(x, y).predict_proba(x)[:, 1], y, atol=1e-5)


def test_uninformative_variables_give_zero_logit():
    assert not Fisher().fit(np.ones((6, 2)), [0, 1] * 3).decision_function([[1, 1], [5, np.nan]]).any()


@pytest.mark.parametrize("seed", range(30))
def test_tiny_signed_sample_orders_the_class_means_correctly(seed):
    x, y = generate_shifted_normals(10, seed=seed)
    weight = np.array([1.0] * 6 + [-1.0] * 4)
    logit = Fisher().fit(x, y, weight).decision_function(x)
    assert np.isfinite(logit).all()
    assert (weight * logit)[y == 1].sum() > (weight * logit)[y == 0].sum()


def test_products_make_a_curved_boundary_linear():
    x, y, logit = generate_xor_problem(4000)
    fisher = Fisher(transform="polynomial").fit(x, y)
    assert roc_auc_score(y, fisher.decision_function(x)) > roc_auc_score(y, logit) - 0.005


def test_auc_on_the_tmva_example(public_data):
    with uproot.open(public_data / "tmva_tutorial" / "tmva_class_example.root") as file:
        background, signal = (file[name].arrays(library="np") for name in ("TreeB", "TreeS"))
    x = np.column_stack([np.append(background[f"var{i}"], signal[f"var{i}"]) for i in (1, 2, 3, 4)])
    y = np.arange(len(x)) >= len(background["var1"])
    weight = np.append(background["weight"], np.ones(y.sum()))
    score = Fisher().fit(x, y, weight).decision_function(x)
    assert roc_auc_score(y, score, sample_weight=weight) == pytest.approx(0.921, abs=0.003)


def test_multiclass_matches_scikit_learn_up_to_slope_and_offsets():
    x, y, _ = generate_three_classes(3000)
    x = (x @ np.random.default_rng(1).normal(size=(3, 3))).astype(np.float32).astype(float)
    at_origin, *at_units = Fisher().fit(x, y).decision_function(np.eye(4)[:, 1:])
    ratios = (np.array(at_units) - at_origin).T / LinearDiscriminantAnalysis().fit(x, y).coef_
    np.testing.assert_allclose(ratios, ratios[0, 0], rtol=1e-6)
    assert ratios[0, 0] == pytest.approx(1, abs=0.05)


def test_separable_class_leaves_the_others_calibrated():
    x, y, logits = generate_three_classes(30_000)
    x[:, 2] = y == 2
    fisher = Fisher().fit(x, y)
    np.testing.assert_allclose(fisher.predict_proba(x)[:, 2], y == 2, atol=1e-5)
    slope = np.polyfit(logits[y < 2, :2] @ [1, -1], fisher.decision_function(x[y < 2])[:, :2] @ [1, -1], 1)[0]
    assert slope == pytest.approx(1, abs=0.1)
