"""Pseudo-experiments that measure the coverage of errors and the error rates of statistical tests."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from hepmva.estimators import BDT
from hepmva.evaluation.diagnostics.overtraining import check_overtraining, select_train_test_samples
from hepmva.evaluation.performance.roc import RocCurve
from hepmva.evaluation.performance.working_points import solve_working_point
from hepmva.evaluation.requests import WorkingPointRequest
from hepmva.evaluation.statistics.weighted_sample import select_test_sample
from hepmva.predictors.diagnostics import Diagnostics
from tests.support.toy_scores import NOISE_WIDTH


def compute_pulls(scenario, events):
    """Each metric's distance from its true value, in units of its error."""
    test = select_test_sample(events)
    scores = events.scores["sharp"]
    curve = RocCurve.from_scores(test, scores)
    auc = test.estimate(curve.compute_auc())
    difference = test.compute_difference(
        RocCurve.from_scores(test, events.scores["blurred"]).compute_auc(), curve.compute_auc()
    )
    requests = ({"signal_efficiency": 0.5}, {"background_efficiency": 0.1}, {"background_efficiency": 0.01})
    half, loose, tight, best = (
        solve_working_point(curve, scores, WorkingPointRequest(**request)).point
        for request in (*requests, {"best": "asimov"})
    )
    estimates = {
        "AUC": (auc.value, auc.error, scenario.compute_auc()),
        "paired difference": (
            difference.value,
            difference.error,
            scenario.compute_auc(NOISE_WIDTH) - scenario.compute_auc(),
        ),
    }
    for name, point in (("signal", loose), ("background", half)):
        for metric, truth in (("efficiency", scenario.compute_efficiency), ("yield", scenario.compute_yield)):
            key = f"{name}_{metric}"
            estimates[f"{name} {metric}"] = (
                getattr(point, key),
                getattr(point, f"{key}_error"),
                truth(name, point.cut),
            )
    for name, point, targeted, other in (
        ("signal at 10% background", loose, "background", "signal"),
        ("signal at 1% background", tight, "background", "signal"),
        ("background at 50% signal", half, "signal", "background"),
    ):
        if point.at_target:
            truth = scenario.compute_efficiency(other, scenario.compute_cut(targeted, point.target))
            estimates[name] = point.at_target.value, point.at_target.error, truth
    for name, point in (("significance", half), ("best significance", best)):
        if point.significance:
            estimates[name] = (point.significance, point.significance_error, scenario.compute_significance(point.cut))
    return {name: (value - truth) / error for name, (value, error, truth) in estimates.items()}


def measure_coverage(scenario, toys, events, seed=0):
    """For each metric, the fraction of toys whose 68% interval holds the true value."""
    rng = np.random.default_rng(seed)
    covered = defaultdict(list)
    for _ in range(toys):
        for name, pull in compute_pulls(scenario, scenario.draw(rng, events)).items():
            covered[name].append(abs(pull) <= 1)
    return {name: np.mean(values) for name, values in covered.items()}


def run_overtraining_test(events, train_scores, scores, folds=0):
    samples = select_train_test_samples(events, select_test_sample(events), folds)
    return check_overtraining(
        RocCurve.from_scores(samples.train, train_scores),
        RocCurve.from_scores(samples.test, scores),
        scores,
        samples.folded,
        Diagnostics(),
    )[0]


def measure_false_alarms(scenario, toys, events, seed=0):
    """False alarms for a fixed classifier, and how often a KS test's p-value is low."""
    rng = np.random.default_rng(seed)
    draws = (scenario.draw(rng, events) for _ in range(toys))
    tests = [run_overtraining_test(toy, toy.scores["sharp"], toy.scores["sharp"], scenario.folds) for toy in draws]
    p_values = np.array([(test.ks_signal_p, test.ks_background_p) for test in tests])
    return {
        "false alarms": np.mean([test.overtrained for test in tests]),
        "KS p < 0.05": np.mean(p_values < 0.05),
        "KS p < 0.5": np.mean(p_values < 0.5),
    }


def measure_false_gains(scenario, toys, events, seed=0):
    """How often a gain in significance is claimed when signal and background have one distribution."""
    rng = np.random.default_rng(seed)
    null_scenario = replace(scenario, sources=tuple(replace(source, mean=0.0) for source in scenario.sources))
    claims = []
    for _ in range(toys):
        toy = null_scenario.draw(rng, events)
        scores = toy.scores["sharp"]
        claims.append(
            solve_working_point(
                RocCurve.from_scores(select_test_sample(toy), scores), scores, WorkingPointRequest(best="asimov")
            ).point.gains
        )
    return {"gain claimed": np.mean([claim is True for claim in claims])}


def measure_detection_rate(scenario, toys, events, seed=0):
    """How often a deep BDT without early stopping is called overtrained, always in a plain split."""
    rng = np.random.default_rng(seed)
    verdicts = []
    for _ in range(toys):
        toy = replace(scenario, folds=0).draw(rng, events)
        x = np.column_stack([toy.scores["sharp"], rng.normal(size=(len(toy.weight), 3))])
        y = np.concatenate([np.full(s.selected, s.sample_class == "signal") for s in toy.samples.values()])
        train = toy.is_train
        model = BDT(trees=100, max_depth=8, learning_rate=0.3, subsample=1, early_stopping=False)
        scores = model.fit(x[train], y[train], sample_weight=toy.weight[train]).predict_proba(x)[:, 1]
        verdicts.append(run_overtraining_test(toy, scores, scores).overtrained)
    return {"detected": np.mean(verdicts)}
