from dataclasses import replace

import numpy as np
import pytest

from hepmva.predictors.diagnostics import Diagnostics, LossHistory
from tests.evaluation.runs import (
    SHIFTS,
    evaluate_binary_run,
    get_subjects,
    make_gaussian_events,
    make_gaussian_toy,
    make_gaussian_toys,
)
from tests.support.toy_scores import build_scored_events


def make_memorised_scores(events):
    """Scores that have moved towards each row's true class."""
    is_signal = np.arange(len(events.weight)) < events.samples["higgs"].selected
    return {"ideal": 0.8 * events.scores["ideal"] + 0.2 * is_signal}


def make_diagnostics(*validation, kept=40):
    losses = LossHistory(
        unit="trees", steps=(10, 20, 30, 40), train=(0.5, 0.4, 0.3, 0.2), validation=validation, kept=kept
    )
    return Diagnostics(history=losses, against_overtraining="a lower max_depth")


@pytest.mark.parametrize(
    ("diagnostics", "verdict", "words"),
    [
        (make_diagnostics(0.5, 0.45, 0.44, 0.44), "scores differ", "no evidence that performance was lost"),
        (make_diagnostics(0.5, 0.45, 0.5, 0.54, kept=20), "scores differ", "must not be reused"),
        (make_diagnostics(), "scores differ", "no validation loss"),
        (make_diagnostics(0.5, 0.45, 0.5, 0.54), "performance lost", "20% from its minimum at 20 trees"),
        (make_diagnostics(0.5, 0.45, 0.46, 0.47), "performance lost", "a lower max_depth"),
    ],
)
def test_verdict_distinguishes_differing_scores_from_lost_performance(diagnostics, verdict, words):
    events = make_gaussian_events()
    results = evaluate_binary_run(events, train_scores=make_memorised_scores(events), diagnostics=diagnostics)
    test = results.methods["ideal"].overtraining
    assert (test.overtrained, test.verdict) == (True, verdict)
    assert words in test.message
    severities = [finding.severity for finding in results.findings if "ideal" in finding.subjects]
    if verdict == "performance lost":
        assert (severities, ("ideal",) in get_subjects(results, "overtraining")) == (["warning"], True)
    else:
        assert (severities, len(get_subjects(results, "training and test scores differ"))) == (["note"], 1)


def test_overconfident_scores_show_lost_performance_without_validation_events():
    events = make_gaussian_events()
    cubed_odds = (events.scores["ideal"] / (1 - events.scores["ideal"])) ** 3
    overconfident = replace(events, scores={"ideal": cubed_odds / (1 + cubed_odds)})
    for diagnostics, verdict in ((make_diagnostics(), "performance lost"), (Diagnostics(), "scores differ")):
        results = evaluate_binary_run(
            overconfident, train_scores=make_memorised_scores(overconfident), diagnostics=diagnostics
        )
        assert results.methods["ideal"].overtraining.verdict == verdict


def test_small_loss_fluctuation_alone_is_not_overtraining():
    results = evaluate_binary_run(make_gaussian_events(), diagnostics=make_diagnostics(0.5, 0.45, 0.46, 0.47))
    assert results.methods["ideal"].overtraining.verdict == "fine"


def test_folds_detect_overtraining_and_give_the_spread():
    events = make_gaussian_events(folds=4)
    results = evaluate_binary_run(events, train_scores=make_memorised_scores(events), folds=4)
    assert results.methods["ideal"].overtraining.overtrained
    assert results.methods["partial"].overtraining.ks_signal_p == 1
    method = results.methods["ideal"]
    assert np.mean([auc.value for auc in method.folds.auc]) == pytest.approx(method.auc, abs=0.001)
    assert method.folds.expected_spread == pytest.approx(2 * method.auc_error, rel=0.05)


def test_evaluation_only_sample_is_excluded_from_comparison():
    toys = make_gaussian_toys()
    signal_like = replace(
        make_gaussian_toy(np.random.default_rng(5), "signal", 2000), sample_class="background", is_test=True
    )
    baseline, extended = (
        evaluate_binary_run(build_scored_events(variant, SHIFTS)).methods["ideal"]
        for variant in (toys, toys | {"extra": signal_like})
    )
    assert extended.auc < baseline.auc - 0.1
    assert extended.overtraining.auc_gap.value == pytest.approx(baseline.auc_train - baseline.auc)
    assert extended.overtraining.ks_background_p == baseline.overtraining.ks_background_p


def test_unequally_split_samples_are_compared_in_equal_proportions():
    toys = make_gaussian_toys()
    signal_like = make_gaussian_toy(np.random.default_rng(5), "signal", 4000, 0.5)
    toys["extra"] = replace(signal_like, sample_class="background", is_test=np.arange(4000) % 5 > 0)
    method = evaluate_binary_run(build_scored_events(toys, SHIFTS)).methods["ideal"]
    assert method.overtraining.verdict == "fine"
    assert method.auc_train == pytest.approx(method.auc, abs=0.02)


def test_verdict_is_not_tested_without_training_rows():
    toys = {name: replace(toy, is_test=True) for name, toy in make_gaussian_toys(500).items()}
    method = evaluate_binary_run(build_scored_events(toys, SHIFTS)).methods["ideal"]
    assert (method.overtraining.verdict, method.auc_train, method.scores.signal_train) == ("not tested", None, None)
