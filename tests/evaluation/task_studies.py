"""Coverage and false-alarm rates of the regression and multiclass evaluations, on the toys of tests.support.toy_scores.

python -m tests.evaluation.task_studies TOYS EVENTS [SCENARIO...]
"""

import sys
from collections import defaultdict
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from hepmva.evaluation.multiclass import compute_confusion_fields
from hepmva.evaluation.performance.metrics import get_metric
from hepmva.evaluation.statistics.weighted_sample import select_test_sample
from tests.evaluation.tasks import evaluate_toy_run
from tests.support.toy_scores import NOISE_WIDTH, SCENARIOS, Source

SHRINK = 0.5
BOUNDARY = 0.75


def make_regression_toy(scenario, rng, events):
    """The target is the sharp score. One prediction is the blurred score, and the other a fraction of that."""
    toy_events = scenario.draw(rng, events)
    blurred = toy_events.scores["blurred"]
    return replace(
        toy_events, target=toy_events.scores["sharp"], scores={"unscaled": blurred, "shrunk": SHRINK * blurred}
    )


def compute_regression_truth(scenario):
    def average(function):
        means = [function(source.mean) for source in scenario.sources]
        return np.average(means, weights=[source.expected_yield for source in scenario.sources])

    def compute_mean_absolute(mean):
        shift, normal = (SHRINK - 1) * mean, NormalDist()
        return 2 * width * normal.pdf(shift / width) + shift * (2 * normal.cdf(shift / width) - 1)

    width = np.hypot(1 - SHRINK, SHRINK * NOISE_WIDTH)
    centre, second_moment = average(lambda mean: mean), average(lambda mean: mean**2)
    bias, square = (SHRINK - 1) * centre, width**2 + (SHRINK - 1) ** 2 * second_moment
    return {
        "rmse": np.sqrt(square),
        "mae": average(compute_mean_absolute),
        "bias": bias,
        "resolution": np.sqrt(square - bias**2),
        "r2": 1 - square / (1 + second_moment - centre**2),
    }


def run_regression_trial(scenario, rng, events):
    methods = evaluate_toy_run(make_regression_toy(scenario, rng, events), {}, folds=scenario.folds).methods
    shrunk, unscaled, truth = methods["shrunk"], methods["unscaled"], compute_regression_truth(scenario)
    estimates = {key: (getattr(shrunk, key), getattr(shrunk, f"{key}_error"), true) for key, true in truth.items()}
    difference = shrunk.ranking_difference or unscaled.ranking_difference
    sign = 1 if shrunk.ranking_difference else -1
    estimates["paired difference of RMSE"] = (sign * difference.value, difference.error, truth["rmse"] - NOISE_WIDTH)
    profile = unscaled.by_target
    index = rng.choice([index for index, mean in enumerate(profile.mean) if mean is not None])
    estimates["bias in a bin"] = profile.mean[index], profile.mean_error[index], 0
    estimates["resolution in a bin"] = profile.deviation[index] or 0, profile.deviation_error[index], NOISE_WIDTH
    return _check_coverage(estimates) | {"false alarms, regression": shrunk.overtraining.overtrained}


def make_multiclass_toy(scenario, rng, events):
    """Add a third class to the scenario. The predicted class changes where the value crosses `BOUNDARY`."""
    scenario = replace(scenario, sources=(*scenario.sources, Source("third", -1.5, 300)))
    toy_events = scenario.draw(rng, events)
    scores = {name: np.column_stack([x - BOUNDARY, 1e-9 * x, -x - BOUNDARY]) for name, x in toy_events.scores.items()}
    return scenario, replace(toy_events, scores=scores)


def run_multiclass_trial(scenario, rng, events):
    scenario, toy_events = make_multiclass_toy(scenario, rng, events)
    classes = "signal", "background", "third"

    def compute_true_mean_auc(blur):
        def auc(name, sign):
            sources = (
                replace(
                    source,
                    sample_class="signal" if source.sample_class == name else "background",
                    mean=sign * source.mean,
                )
                for source in scenario.sources
            )
            return replace(scenario, sources=tuple(sources)).compute_auc(blur)

        return np.mean(list(map(auc, classes, (1, 1, -1), strict=True)))

    test = select_test_sample(toy_events, classes)
    sharp, blurred = (get_metric(toy_events).evaluate(test, toy_events.scores[name]) for name in ("sharp", "blurred"))
    auc, difference = test.estimate(sharp), test.compute_difference(blurred, sharp)
    matrix, above = compute_confusion_fields(test, toy_events.scores["sharp"]), scenario.compute_efficiency
    recalls = (
        above("signal", BOUNDARY),
        above("background", -BOUNDARY) - above("background", BOUNDARY),
        1 - above("third", -BOUNDARY),
    )
    cell = matrix["confusion_matrix"]["background"]["signal"]
    return _check_coverage(
        {
            "mean AUC": (auc.value, auc.error, compute_true_mean_auc(0)),
            "paired difference of mean AUC": (
                difference.value,
                difference.error,
                compute_true_mean_auc(NOISE_WIDTH) - compute_true_mean_auc(0),
            ),
            "balanced accuracy": (matrix["balanced_accuracy"], matrix["balanced_accuracy_error"], np.mean(recalls)),
            "confusion": (cell.value, cell.error, above("background", BOUNDARY)),
        }
    )


def run_multiclass_alarm_trial(scenario, rng, events):
    _, toy_events = make_multiclass_toy(scenario, rng, events)
    toy_events = replace(toy_events, scores={"sharp": toy_events.scores["sharp"]})
    results = evaluate_toy_run(toy_events, {}, {"signal_efficiency": 0.5}, folds=scenario.folds)
    return {"false alarms, three classes": results.methods["sharp"].overtraining.overtrained}


def _check_coverage(estimates):
    return {name: abs(value - truth) <= error for name, (value, error, truth) in estimates.items()}


def measure_rates(run_trial, scenario, toys, events, seed=0):
    rng, outcomes = np.random.default_rng(seed), defaultdict(list)
    for _ in range(toys):
        for name, outcome in run_trial(scenario, rng, events).items():
            outcomes[name].append(outcome)
    return {name: np.mean(values) for name, values in outcomes.items()}


def main(toys, events, *names):
    scenarios = {name: SCENARIOS[name] for name in names or SCENARIOS}
    print(f"| | {' | '.join(scenarios)} |\n|---|{'---|' * len(scenarios)}")
    for run_trial in run_regression_trial, run_multiclass_trial, run_multiclass_alarm_trial:
        columns = [measure_rates(run_trial, scenario, int(toys), int(events)) for scenario in scenarios.values()]
        for metric in columns[0]:
            print(f"| {metric} | {' | '.join(f'{100 * column[metric]:.1f}' for column in columns)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
