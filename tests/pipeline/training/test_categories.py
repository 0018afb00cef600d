"""Methods with `categories`, from the config to the report, `apply` and the exports."""

import numpy as np
import pandas as pd
import pytest

import hepmva
from hepmva.methods import Fisher
from hepmva.utils.errors import HepmvaWarning, InputError

REGIONS = {"central": "eta < 1", "forward": "eta >= 1"}
FORWARD_FRACTIONS = (0.8, 0.2)


def generate_events(label, event_count=4000, seed=0):
    """`x` separates in the central region, `y` in the forward one, and the classes populate them differently."""
    rng = np.random.default_rng([seed, label])
    is_forward = rng.random(event_count) < FORWARD_FRACTIONS[min(label, 1)]
    return pd.DataFrame(
        {
            "eta": is_forward + rng.uniform(0.01, 0.99, event_count),
            "x": rng.normal(label * ~is_forward + 3 * is_forward),
            "y": rng.normal(-label * is_forward),
            "w": rng.uniform(-0.2, 2, event_count),
            "event": np.arange(event_count) + label * event_count,
        }
    )


def compute_true_log_ratio(events):
    return np.where(events.eta >= 1, -events.y - 0.5 - np.log(4), events.x - 0.5 + np.log(4))


def train_method(directory, method, event_count=4000, **keys):
    samples = {
        name: {"files": generate_events(label, event_count), "weight": "w"}
        for label, name in enumerate(keys.get("classes", ("background", "signal")))
    }
    config = {"samples": samples, "variables": ["x", "y"], "spectators": ["eta"], "report": {"figures": False}}
    results = hepmva.train(config | {"methods": {"by_eta": method}} | keys, directory / "out")
    return results.record, hepmva.load(directory / "out/models/by_eta.hepmva")


def test_scores_estimate_the_overall_likelihood_ratio(tmp_path):
    _, model = train_method(tmp_path, {"type": "fisher", "categories": REGIONS}, 20_000)
    events = generate_events(0, seed=1)
    scores = model.predict(events)
    assert np.abs(np.log(scores / (1 - scores)) - compute_true_log_ratio(events)).mean() < 0.1


def test_category_metrics_match_the_saved_scores(tmp_path):
    split = {"folds": 2, "event_id": "event"}
    record, _ = train_method(tmp_path, {"type": "fisher", "categories": REGIONS}, split=split)
    saved = [hepmva.load(tmp_path / "out/models/by_eta.hepmva").predict(generate_events(label)) for label in (0, 1)]
    for name, cut in REGIONS.items():
        category = record.methods["by_eta"].categories[name]
        parts = [generate_events(label).assign(score=saved[label]).query(cut) for label in (0, 1)]
        background, signal = (part.w.to_numpy() / part.w.sum() for part in parts)
        is_ordered = np.greater.outer(parts[1].score.to_numpy(), parts[0].score.to_numpy())
        assert category.score.auc == pytest.approx(signal @ is_ordered @ background)
        assert category.yields["signal"].sum_weights == pytest.approx(parts[1].w.sum())
        assert category.yields["signal"].error == pytest.approx(np.linalg.norm(parts[1].w), rel=1e-3)
        point = category.score.working_points[0]
        assert point.signal_efficiency == pytest.approx(0.8, abs=0.01)
        assert point.background_yield == pytest.approx(parts[0].w[parts[0].score >= point.cut].sum())


def test_category_yields_add_up_at_the_overall_cuts(tmp_path):
    record, _ = train_method(tmp_path, {"type": "fisher", "categories": REGIONS}, signal_region="y < 1")
    method = record.methods["by_eta"]
    for index, overall in enumerate(method.working_points):
        points = [category.score.at_overall_cuts[index] for category in method.categories.values()]
        assert sum(point.signal_yield for point in points) == pytest.approx(overall.signal_yield)
        assert sum(point.background_yield for point in points) == pytest.approx(overall.background_yield)


def test_categories_have_their_own_variables_and_options(tmp_path):
    categories = {
        "central": {"cut": "eta < 1", "variables": "x"},
        "forward": {"cut": "eta >= 1", "variables": ["2 * y"], "transform": "standardise"},
    }
    record, model = train_method(tmp_path, {"type": "fisher", "categories": categories})
    events = generate_events(0, seed=1)
    changed = events.assign(x=events.x + (events.eta >= 1), y=events.y + (events.eta < 1))
    np.testing.assert_array_equal(model.predict(changed), model.predict(events))
    terms = [item.terms for item in record.methods["by_eta"].diagnostics.coefficients]
    assert terms[0] == ("x",)
    assert len(terms[1]) == 1
    assert "transformed" in terms[1][0]


def test_gaps_and_overlaps_are_reported(tmp_path):
    record, model = train_method(
        tmp_path, {"type": "fisher", "categories": {"a": "eta < 1", "b": "eta > 0.5 && eta < 1.5"}}
    )
    events = pd.concat([generate_events(0), generate_events(1)])
    in_none, in_both = events.eta >= 1.5, events.eta.between(0.5, 1)
    messages = {finding.topic: finding.message for finding in record.findings}
    assert messages["no category"].startswith(f"{in_none.sum():,} of 8,000")
    assert messages["several categories"].startswith(f"{in_both.sum():,} of 8,000")
    with pytest.warns(HepmvaWarning) as warnings:
        scores = model.predict(events)
    assert f"{in_none.sum():,} of 8,000 events are in no category" in str(warnings[0].message)
    assert f"{in_both.sum():,} of 8,000 events are in several" in str(warnings[1].message)
    assert scores[in_none].max() < scores[~in_none].min()
    np.testing.assert_array_equal(scores[in_both], model.predict(events[in_both].assign(eta=0.0)))


@pytest.mark.slow
def test_multiclass_scores_include_the_class_fractions(tmp_path):
    record, model = train_method(tmp_path, {"type": "fisher", "categories": REGIONS}, classes=["a", "b", "c"])
    # At x = 0.5, the classes a and b have equal densities within the central region.
    [scores] = model.predict({"eta": np.zeros(1), "x": np.full(1, 0.5), "y": np.zeros(1)})
    assert scores[1] / scores[0] == pytest.approx(4, rel=0.2)
    assert record.methods["by_eta"].categories["central"].figure.value > 0.7


def test_regression_is_fitted_in_each_category(tmp_path):
    record, _ = train_method(tmp_path, {"type": "linear", "categories": REGIONS}, target="eta < 1 ? x : 5 - y")
    assert all(category.figure.value < 0.01 for category in record.methods["by_eta"].categories.values())


def test_tmva_category_booking_is_translated(tmp_path):
    categories = {
        "central": {"cut": "eta < 1", "variables": "x:TMath::Abs(y)", "tmva": "kFisher", "options": "!H:Fisher"},
        "forward": {"cut": "eta >= 1", "variables": "y", "tmva": "LD", "options": "VarTransform=D"},
    }
    record, model = train_method(
        tmp_path, {"tmva": "TMVA::Types::kCategory", "options": "!V", "categories": categories}
    )
    notes = " ".join(record.methods["by_eta"].diagnostics.notes)
    assert "Category central: TMVA's Fisher became" in notes
    assert "Category forward: TMVA's LD became" in notes
    events = generate_events(0, seed=1)
    assert np.corrcoef(model.predict(events), 1 / (1 + np.exp(-compute_true_log_ratio(events))))[0, 1] > 0.98


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"type": "bdt", "categories": {"a": {"cut": "eta < 1", "tres": 5}}}, "category 'a'.*Did you mean 'trees'"),
        ({"type": "bdt", "categories": {"a": {"cut": "eta < 1", "type": "mlp"}}}, "same in all categories"),
        ({"type": "fisher", "categories": {"a": "etta < 1"}}, "category_a.*Did you mean 'eta'"),
        ({"type": "fisher", "categories": {"a": "eta < 5", "b": "eta < 1"}}, "category 'b'.*no training events"),
        ({"type": "fisher", "categories": {"a": "event < 4000"}}, "category 'a'.*signal training events"),
        ({"type": "bagging", "method": {"type": "fisher", "categories": REGIONS}}, "Move the key"),
        ({"tmva": "Category"}, "AddMethod"),
    ],
)
def test_invalid_categories_are_rejected(tmp_path, method, message):
    with pytest.raises(InputError, match=message):
        train_method(tmp_path, method)


@pytest.mark.slow
def test_penalised_scores_are_uniform_in_a_spectator_that_defines_the_categories(tmp_path):
    penalty = {"uniform_in": {"eta": "background"}, "uniformity": "penalty", "uniformity_strength": 10}
    _, model = train_method(tmp_path, {"type": "bdt", "trees": 30, "categories": REGIONS, **penalty}, 8000)
    events = pd.concat([generate_events(label, 20_000, seed=1).assign(label=label) for label in (0, 1)])
    events["score"] = model.predict(events)
    background = events[events.label == 0]
    for efficiency in (0.5, 0.1):
        passes = background.score > background.score.quantile(1 - efficiency)
        np.testing.assert_allclose(passes.groupby(background.eta < 1).mean(), efficiency, rtol=0.2)
    for _, half in events.groupby(events.score > events.score.median()):
        assert half.score.mean() == pytest.approx(half.label.mean(), abs=0.05)


def test_estimator_takes_flag_columns():
    events = pd.concat([generate_events(0), generate_events(1)])
    x = events[["x", "y"]].assign(central=1.0 * (events.eta < 1), forward=1.0 * (events.eta >= 1))
    estimator = Fisher(categories={"central": "central", "forward": "forward"}).fit(x, np.repeat([0, 1], 4000))
    assert np.abs(estimator.decision_function(x) - compute_true_log_ratio(events)).mean() < 0.15


@pytest.mark.slow
def test_commands_apply_export_resume_and_tune(workspace):
    pytest.importorskip("onnxruntime")
    pytest.importorskip("optuna")
    workspace.write_samples()
    methods = {"fisher": None, "by_w": {"type": "logistic", "categories": {"low": "w < 1", "high": "w >= 0.9"}}}
    workspace.train(methods=methods, tune={"trials": 2, "methods": ["by_w"]})
    with pytest.warns(HepmvaWarning, match="several categories"):
        workspace.run_command("apply", "out/models/by_w.hepmva", "s.root", "-o", "scored.root")
    np.testing.assert_allclose(workspace.read_tree("scored.root")["by_w"], workspace.read_scores()["by_w"])
    for format_name, suffix in (("onnx", "onnx"), ("cpp", "hpp")):
        workspace.run_command("export", "out/models/by_w.hepmva", "--to", format_name, "-o", f"model.{suffix}")
    error = workspace.run_invalid_command("export", "out/models/by_w.hepmva", "--to", "tmva", "-o", "model.xml")
    assert "categories" in error
    workspace.run_command("tune", "c.yaml")
    methods["by_w"]["categories"]["low"] = "w < 0.9"
    assert workspace.run_and_list_fits("train", workspace.write_config(methods=methods), "-o", "out") == ["by_w"]
