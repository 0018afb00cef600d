import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot
from sklearn.metrics import roc_auc_score

from hepmva.data.rows import RowChunk
from hepmva.estimators import Cuts
from hepmva.expressions import EventBatch, Namespace
from hepmva.methods.cuts.cut_strings import CutRange, build_sentinel_condition, get_float32_below, round_threshold
from tests.support.generators import generate_correlated_gaussians

EXPRESSIONS = ["a", "a - b", "n", "n > 2 && b < 0", "pt[1]", "a < 0 ? b : -b", "log(b)", "rounded", "large"]


def generate_events(count, seed):
    rng = np.random.default_rng(seed)
    y = np.arange(count) % 2
    n = rng.poisson(1.5 + y)
    columns = {
        "a": (rng.normal(size=count) + 0.5 * y).astype(np.float32),
        "b": rng.normal(size=count) * (1 - 0.3 * y) + 0.3 * y,
        "n": n,
        "pt": ak.unflatten(rng.exponential(np.repeat(30 + 20 * y, n)), n),
        "rounded": (rng.normal(size=count) - 0.5 * y).round(2),
        "large": 2**30 + rng.integers(0, 500 + 300 * y),
    }
    return RowChunk(columns, range(count), EventBatch(columns, 0, count, count), None), y


def evaluate_variable(rows, text, sentinels=()):
    return rows.evaluate_variable(Namespace(rows.columns).compile(text), sentinels)


def evaluate_cut(rows, text):
    return rows.evaluate(Namespace(rows.columns).compile(text)).to_cut_masks()[0]


def build_frame(rows, expressions):
    return pd.DataFrame({text: evaluate_variable(rows, text) for text in expressions})


@pytest.mark.parametrize("expressions", [EXPRESSIONS, *([text] for text in EXPRESSIONS)])
def test_each_string_selects_the_events_that_pass_its_score(expressions):
    training, y = generate_events(3000, 0)
    estimator = Cuts().fit(build_frame(training, expressions), y)
    rows, _ = generate_events(10_000, 1)
    scores = estimator.predict_proba(build_frame(rows, expressions))[:, 1]
    strings = estimator.diagnostics_.cut_strings
    assert len(strings) > 1
    assert (np.diff([item.score_cut for item in strings]) > 0).all()
    for item in strings[:: 1 + len(strings) // 100]:
        assert np.array_equal(evaluate_cut(rows, item.text), scores >= item.score_cut), item.text


def test_unseen_missing_value_fails_both_cut_string_and_score_cut():
    x, y = generate_correlated_gaussians(1000)
    estimator = Cuts().fit(x, y)
    x[np.random.default_rng(0).random(x.shape) < 0.2] = np.nan
    columns = {f"x{index}": column for index, column in enumerate(x.T)}
    rows = RowChunk(columns, range(1000), EventBatch(columns, 0, 1000, 1000), None)
    scores = estimator.predict_proba(x)[:, 1]
    for item in estimator.diagnostics_.cut_strings:
        assert np.array_equal(evaluate_cut(rows, item.text), scores >= item.score_cut)


@pytest.mark.parametrize("scale", [1e-30, 1e-3, 1, 1e9, 1e37])
def test_thresholds_are_short_and_exact_one_float32_step_away(scale):
    values = np.sort(np.random.default_rng(0).normal(size=20_000) * scale).astype(np.float32)
    for edge in values[100:-100:500]:
        threshold = round_threshold(values, float(edge))
        assert float(f"{threshold:.7g}") == threshold
        assert abs(np.count_nonzero(values < threshold) - np.count_nonzero(values <= edge)) <= 10
        last = get_float32_below(threshold)
        columns = {"x": np.array([last, np.nextafter(last, np.float32(np.inf)), threshold], np.float64)}
        rows = RowChunk(columns, range(3), EventBatch(columns, 0, 3, 3), None)
        above = columns["x"].astype(np.float32) > last
        assert np.array_equal(evaluate_cut(rows, CutRange(lower=threshold).format_condition("x")), above)
        assert np.array_equal(evaluate_cut(rows, CutRange(upper=threshold).format_condition("x")), ~above)


def test_whole_numbers_get_plain_thresholds():
    assert round_threshold(np.float32([100, 100, 101]), 100.5) == 100.5
    assert round_threshold(np.float32([0, 2e9]), 1e9) == 1e9


def test_operands_are_parenthesised_or_quoted_only_if_needed():
    texts = [CutRange(lower=1.5, missing=False).format_condition(text) for text in ("a+b", "a|b", "(a>b)", "jet pt")]
    assert texts == ["a+b >= 1.5", "(a|b) >= 1.5", "(a>b) >= 1.5", "`jet pt` >= 1.5"]


@pytest.mark.parametrize("text", ["a", "abs(a) - b", "pt[1]", "TMath::Abs(pt[1]) * 1e-3 + `a`"])
@pytest.mark.parametrize(
    "cut_range",
    [CutRange(lower=0.5), CutRange(upper=0.5, missing=False), CutRange(missing=False), CutRange(present=False)],
)
def test_declared_sentinels_count_as_missing(text, cut_range):
    rows, _ = generate_events(1000, 0)
    rows.columns["a"][::3] = rows.columns["b"][::5] = -999.9
    rows.columns["pt"] = ak.where(rows.columns["pt"] < 9, -999.9, rows.columns["pt"])
    x = evaluate_variable(rows, text, [-999.9])
    expected = np.where(
        np.isnan(x), cut_range.missing, cut_range.present & (x >= cut_range.lower) & (x < cut_range.upper)
    )
    assert np.array_equal(
        evaluate_cut(rows, cut_range.format_condition(text, build_sentinel_condition(text, [-999.9], ()))), expected
    )


@pytest.mark.parametrize("text", ["Sum$(pt)", "Alt$(a, 0)", "a > 0 ? a : b", "pt[n-1]", "2 * defined", "p4.Pt()"])
def test_inexpressible_sentinel_condition_is_none(text):
    assert build_sentinel_condition(text, [-999], ["defined"]) is None
    assert build_sentinel_condition(text, [], ["defined"]) == ""


def test_box_shaped_signal_is_recovered():
    x = np.random.default_rng(0).uniform(-1, 1, (20_000, 4))
    y = (np.abs(x[:, 0]) < 0.5) & (x[:, 1] > 0) & (x[:, 2] < 0.6)
    scores = Cuts().fit(x[:10_000], y[:10_000]).decision_function(x[10_000:])
    assert roc_auc_score(y[10_000:], scores) > 0.995


def test_there_is_a_box_for_every_signal_efficiency():
    x, y = generate_correlated_gaussians(20_000)
    scores = Cuts().fit(x, y).decision_function(x[y == 1])
    assert np.unique(scores, return_counts=True)[1].max() < 0.015 * len(scores)


def test_cuts_on_transformed_variables_have_no_strings():
    diagnostics = Cuts(transform="pca").fit(*generate_correlated_gaussians(100)).diagnostics_
    assert not diagnostics.cut_strings
    assert "no cut strings" in diagnostics.notes[0]


def test_auc_exceeds_tmva_on_its_tutorial(public_data):
    """The boxes of TMVA 6.40, trained on the even entries with the tutorial's options, reach 0.7981."""
    with uproot.open(public_data / "tmva_tutorial" / "tmva_class_example.root") as file:
        signal, background = (file[name].arrays(library="pd") for name in ("TreeS", "TreeB"))
    frame = pd.concat((signal.assign(y=1, weight=1.0), background.assign(y=0)), ignore_index=True)
    x = np.column_stack((frame.var1 + frame.var2, frame.var1 - frame.var2, frame.var3, frame.var4))
    scores = Cuts().fit(x[::2], frame.y[::2], frame.weight[::2]).decision_function(x[1::2])
    assert roc_auc_score(frame.y[1::2], scores, sample_weight=frame.weight[1::2]) > 0.7981
