"""The overtraining test: comparisons of training and test scores, combined into one verdict.

With folds, the training and test sets contain the same events. The tests still treat them as independent, and so
check whether the scores differ by more than the statistical precision of the samples. This keeps the false-positive
rate below its nominal value, whereas a paired test would flag the negligible bias of any fit.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np

from hepmva.evaluation.diagnostics.loss_history import compute_validation_rise, measure_overconfidence
from hepmva.evaluation.inputs import ScoredEvents
from hepmva.evaluation.performance.curves import make_score_edges
from hepmva.evaluation.performance.roc import EfficiencyCurve, RocCurve
from hepmva.evaluation.records import Estimate, Overtraining, OvertrainingVerdict, ScoreDistributions, Verdict
from hepmva.evaluation.statistics.kolmogorov_smirnov import KSResult, run_ks_test
from hepmva.evaluation.statistics.weighted_sample import (
    ClassRows,
    Measurement,
    ProcessRows,
    WeightedSample,
    select_class_rows,
)
from hepmva.predictors.diagnostics import Diagnostics, LossHistory
from hepmva.utils.arrays import Floats

# Each of the three tests has a false-positive rate of 1.5%, so their combination has at most 4.5%.
_SIGNIFICANCE_LEVEL = 0.015
_MIN_EVENTS = 5
_MAX_LOSS_RISE = 0.02
_MAX_LOSS_RISE_ALONE = 0.1
"""The threshold if no other test fails: a smaller rise may be a fluctuation of a small validation set."""


@dataclass(frozen=True, eq=False)
class TrainTestSamples:
    """The training and test rows of the samples that have both, scaled to the same yields."""

    train: WeightedSample
    test: WeightedSample
    folded: bool

    def select_one_vs_rest(self, index: int) -> TrainTestSamples:
        """Return the same rows with class `index` as the signal, and all other classes as the background."""
        return TrainTestSamples(self.train.one_vs_rest[index], self.test.one_vs_rest[index], self.folded)


@dataclass(frozen=True)
class OvertrainingTests:
    """The outcome of the statistical tests that compare the training and test sets."""

    failures: tuple[str, ...] = ()
    """A short description of each test that failed."""
    is_complete: bool = False
    """Whether there were enough events for all tests."""


def _select_training_rows(events: ScoredEvents, test_rows: ProcessRows) -> ProcessRows | None:
    """Return the training rows of a sample, scaled to the yield of its test rows."""
    for sample in select_class_rows(events, [test_rows.name], events.is_train, events.weight).samples:
        if np.array_equal(sample.rows, test_rows.rows):
            return test_rows
        if (scale := test_rows.total * sample.inverse_total) > 0:
            return replace(sample, weight=sample.weight * scale, coverage=1 / scale)
    return None


def select_train_test_samples(events: ScoredEvents, test: WeightedSample, folds: int) -> TrainTestSamples | None:
    """Select the rows that the overtraining test compares.

    Args:
        events: The scored events of the run.
        test: The simulated test sample.
        folds: The number of cross-validation folds, or 0 for a single split.

    Returns:
        The samples that have both training and test rows, or None if a class has no such sample.
    """
    train_classes, test_classes = [], []
    for test_rows in test.classes:
        samples = tuple(filter(None, (_select_training_rows(events, sample) for sample in test_rows.samples)))
        trained = {sample.name for sample in samples}
        train_classes.append(ClassRows(samples))
        test_classes.append(ClassRows(tuple(sample for sample in test_rows.samples if sample.name in trained)))
    train = replace(test, classes=tuple(train_classes))
    if not train.has_positive_totals:
        return None
    if len(train.rows.samples) < len(test.rows.samples):
        test = replace(test, classes=tuple(test_classes))
    return TrainTestSamples(train, test, folded=folds > 0)


def compare_distributions(
    train: tuple[ClassRows, EfficiencyCurve], test: tuple[ClassRows, EfficiencyCurve]
) -> KSResult | None:
    """Run the KS test of `train` against `test`, or return None if either has too few events.

    Both are scaled to the same yields, so the uncertainties of the yields cancel.
    """
    if min(train[0].effective_events, test[0].effective_events) < _MIN_EVENTS:
        return None
    return run_ks_test((train[0].with_fixed_yields(), train[1]), (test[0].with_fixed_yields(), test[1]))


def compute_gap(first: tuple[WeightedSample, Measurement], second: tuple[WeightedSample, Measurement]) -> Estimate:
    """Return the metric of `first` minus that of `second`, treating the two samples as independent."""
    first_estimate, second_estimate = (
        weighted_sample.with_fixed_yields().estimate(measurement) for weighted_sample, measurement in (first, second)
    )
    return Estimate(
        value=first_estimate.value - second_estimate.value,
        error=math.hypot(first_estimate.error, second_estimate.error),
    )


def combine_tests(
    tests: Mapping[str, KSResult | None], gap: Estimate | None, gap_description: str, score_count: int = 1
) -> OvertrainingTests:
    """Apply the significance level to the KS tests and to the gap in the metric.

    Args:
        tests: The KS results by class name, with None for too few events.
        gap: The amount by which the training metric is better than the test metric.
        gap_description: The text that introduces a significant gap.
        score_count: The number of scores that are tested, for the Bonferroni correction.

    Returns:
        The failed tests.
    """
    level = _SIGNIFICANCE_LEVEL / score_count
    failures = [
        f"{name} KS p {'< 1e-10' if test.p_value < 1e-10 else f'= {test.p_value:.2g}'}"
        for name, test in tests.items()
        if test and test.p_value < level
    ]
    is_complete = all(tests.values())
    if is_complete and gap and gap.value > NormalDist().inv_cdf(1 - level) * gap.error + 1e-9:
        failures.append(f"{gap_description} by {gap.value:.2g} ± {gap.error:.2g}")
    return OvertrainingTests(tuple(failures), is_complete)


def _describe_performance_loss(
    scores_differ: bool, history: LossHistory | None, excess_loss: Callable[[], float]
) -> str:
    """Describe the evidence that performance was lost, or return "" if there is none."""
    if rise := compute_validation_rise(history):
        if rise[0] > (_MAX_LOSS_RISE if scores_differ else _MAX_LOSS_RISE_ALONE):
            return f"The validation loss rose by {rise[0]:.0%} from its minimum at {rise[1]}"
    elif history and scores_differ and (excess := excess_loss()) > _MAX_LOSS_RISE:
        return f"Overconfident scores raise the test loss by {excess:.0%} (relative to temperature scaling)"
    return ""


def _describe_verdict(
    failures: Sequence[str], loss_reason: str, folded: bool, diagnostics: Diagnostics
) -> tuple[Verdict, str]:
    advice = diagnostics.against_overtraining.strip().rstrip(".")
    remedy = f" To reduce overtraining: {advice}." if advice else ""
    validity = (
        "The metrics remain unbiased, since every event is scored by a model that was not trained on it."
        if folded
        else "Test-set metrics remain unbiased, but the training events must not be reused in the analysis."
    )
    if loss_reason:
        return "performance lost", f"{loss_reason}, so performance was lost.{remedy} {validity}"
    if failures:
        loss = (
            "The validation loss did not rise, so there is no evidence that performance was lost."
            if compute_validation_rise(diagnostics.history)
            else f"There is no validation loss to determine whether performance was lost.{remedy}"
        )
        return "scores differ", f"Training and test scores differ ({', '.join(failures)}). {validity} {loss}"
    return "fine", "Training and test scores agree within their statistical uncertainties."


def decide_verdict(
    tests: OvertrainingTests,
    folded: bool,
    diagnostics: Diagnostics,
    pretrained: bool = False,
    excess_loss: Callable[[], float] = lambda: 0.0,
) -> OvertrainingVerdict:
    """Combine the tests and the loss history into an overtraining verdict.

    Args:
        tests: The outcome of the statistical tests.
        folded: Whether the run uses k-fold cross-validation.
        diagnostics: The method's training diagnostics.
        pretrained: Whether the model was trained outside this run.
        excess_loss: A function that returns `measure_overconfidence`, called only if there is no validation loss.

    Returns:
        The verdict and its message.
    """
    loss_reason = _describe_performance_loss(bool(tests.failures), diagnostics.history, excess_loss)
    verdict, message = _describe_verdict(tests.failures, loss_reason, folded, diagnostics)
    if pretrained:
        verdict, message = "not tested", "The model was trained elsewhere, so its training set is unknown."
    elif verdict == "fine" and not tests.is_complete:
        verdict, message = (
            "not tested",
            "The samples that are in both the training and the test set have too few effective events.",
        )
    rise = compute_validation_rise(diagnostics.history)
    return OvertrainingVerdict(
        overtrained=verdict in ("scores differ", "performance lost"),
        verdict=verdict,
        message=message,
        validation_loss_rise=rise[0] if rise else None,
    )


def compare_curves(
    train: RocCurve | None, test: RocCurve, names: tuple[str, str] = ("signal", "background"), score_count: int = 1
) -> tuple[OvertrainingTests, dict[str, Any]]:
    """Compare the training and test scores of both classes, and their AUCs.

    Args:
        train: The ROC curve of `TrainTestSamples.train`, or None if there is none.
        test: The ROC curve of the matching test rows.
        names: The names of the two classes in messages.
        score_count: The number of scores that are tested, for the Bonferroni correction.

    Returns:
        The outcome, and the fields that `Overtraining` adds to the verdict.
    """
    signal = background = gap = None
    if train:
        train_sample, test_sample = train.weighted_sample, test.weighted_sample
        signal = compare_distributions((train_sample.signal, train.signal), (test_sample.signal, test.signal))
        background = compare_distributions(
            (train_sample.background, train.background), (test_sample.background, test.background)
        )
        gap = compute_gap(
            (train_sample, train.compute_auc().to_float32()), (test_sample, test.compute_auc().to_float32())
        )
    fields: dict[str, Any] = {"auc_gap": gap}
    for name, ks_result in (("signal", signal), ("background", background)):
        fields |= {
            f"ks_{name}_p": ks_result and ks_result.p_value,
            f"ks_{name}_distance": ks_result and ks_result.distance,
        }
    tests = dict(zip(names, (signal, background), strict=True))
    return combine_tests(tests, gap, "training AUC higher", score_count), fields


def check_overtraining(
    train: RocCurve | None,
    test: RocCurve,
    scores: Floats,
    folded: bool,
    diagnostics: Diagnostics,
    pretrained: bool = False,
) -> tuple[Overtraining, ScoreDistributions]:
    """Run the overtraining test of a binary classifier.

    Args:
        train: The ROC curve of `TrainTestSamples.train`, or None if there is none.
        test: The ROC curve of the matching test rows.
        scores: The scores from which `test` was built, one for each row of `ScoredEvents`.
        folded: Whether the run uses k-fold cross-validation.
        diagnostics: The method's training diagnostics.
        pretrained: Whether the model was trained outside this run.

    Returns:
        The result of the test, and the score distributions that it compares.
    """
    tests, fields = compare_curves(train, test)
    verdict = decide_verdict(
        tests, folded, diagnostics, pretrained, lambda: measure_overconfidence(test.weighted_sample, scores)
    )
    return Overtraining(**dict(verdict), **fields), _build_distributions(train, test)


def _build_distributions(train: RocCurve | None, test: RocCurve) -> ScoreDistributions:
    edges = make_score_edges([test, train] if train else [test])
    signal, background = (histogram.normalise() for histogram in test.fill_histograms(edges[1:-1]))
    train_shapes = (
        [histogram.normalise() for histogram in train.fill_histograms(edges[1:-1])] if train else [None, None]
    )
    return ScoreDistributions(
        edges=tuple(edges.tolist()),
        signal_test=signal,
        background_test=background,
        signal_train=train_shapes[0],
        background_train=train_shapes[1],
    )
