"""The performance of one score for signal against background, or for one class against the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hepmva.evaluation.diagnostics.overtraining import TrainTestSamples
from hepmva.evaluation.performance.curves import compute_roc_and_scan
from hepmva.evaluation.performance.roc import RocCurve
from hepmva.evaluation.performance.separation import choose_separation_cuts, estimate_binned_separation
from hepmva.evaluation.performance.working_points import NoCutError, find_target_cut, solve_working_point
from hepmva.evaluation.records import Benchmark, CutScan, Estimate
from hepmva.evaluation.records.common import flatten_estimate
from hepmva.evaluation.requests import WorkingPointRequest
from hepmva.evaluation.statistics.weighted_sample import Measurement, WeightedSample
from hepmva.predictors.diagnostics import CutString
from hepmva.utils.arrays import Floats

_BENCHMARK_EFFICIENCIES = (0.01, 0.1, 0.3)


@dataclass(frozen=True, eq=False)
class ScoreEvaluation:
    """The performance of a score on the test set."""

    fields: dict[str, Any]
    """The fields of `ScoreResult` that depend only on the test set."""
    scan: CutScan
    auc: Measurement
    ranking_metric: Measurement | None
    """The ranked quantity at the first working point."""


@dataclass(frozen=True, eq=False)
class TrainingEvaluation:
    """The performance of a score on the training set, and the curves that the overtraining test compares."""

    fields: dict[str, Any]
    """The fields of `ScoreResult` that involve the training set."""
    train: RocCurve | None
    test: RocCurve
    """The test curve of the samples that also have training events."""
    train_auc: Measurement | None


def evaluate_on_test_set(
    curve: RocCurve,
    scores: Floats,
    subsample: WeightedSample,
    requests: Sequence[WorkingPointRequest],
    cut_strings: Sequence[CutString] = (),
) -> ScoreEvaluation:
    """Compute the AUC, separation, working points and curves of a score on the test set.

    Args:
        curve: The ROC curve of the test sample.
        scores: One score for each row of `ScoredEvents`.
        subsample: A subsample of the test rows, from which bin edges are chosen.
        requests: The requested working points, at least one.
        cut_strings: The method's rectangular cuts, if it has any.

    Returns:
        The record fields, and the measurements by which methods are compared.
    """
    test = curve.weighted_sample
    first = solve_working_point(curve, scores, requests[0], cut_strings)
    points = (
        first.point,
        *(solve_working_point(curve, scores, request, cut_strings).point for request in requests[1:]),
    )
    point_cuts = [point.cut for point in points if point.cut is not None]
    roc, scan = compute_roc_and_scan(curve, point_cuts, requests[0].background_systematic)
    auc = curve.compute_auc().to_float32()
    cuts = choose_separation_cuts(scores, subsample)
    fields = flatten_estimate("auc", test.estimate(auc)) | {
        "separation": estimate_binned_separation(test, curve.assign_bins(cuts), len(cuts) + 1),
        "working_points": points,
        "roc": roc,
    }
    return ScoreEvaluation(fields, scan, auc, first.ranking_metric)


def evaluate_on_training_set(
    curve: RocCurve, scores: Floats, train_scores: Floats, train_test: TrainTestSamples | None
) -> TrainingEvaluation:
    """Compute the training AUC, and the benchmark efficiencies on the training and test sets.

    Args:
        curve: The ROC curve of the test sample.
        scores: One score for each row of `ScoredEvents`.
        train_scores: For each training row of `ScoredEvents`, its score from a model that was trained on it.
        train_test: The rows to compare, or None if there is no training set.

    Returns:
        The record fields, and the curves for the overtraining test.
    """
    test_benchmarks = _compute_benchmarks(curve)
    train_benchmarks: list[Estimate | None] = [None] * len(_BENCHMARK_EFFICIENCIES)
    train = auc = None
    if train_test:
        train = RocCurve.from_scores(train_test.train, train_scores)
        train_benchmarks, auc = _compute_benchmarks(train), train.compute_auc().to_float32()
        if train_test.test is not curve.weighted_sample:
            curve = RocCurve.from_scores(train_test.test, scores)
    fields = flatten_estimate("auc_train", train_test.train.estimate(auc) if train_test and auc else None)
    fields["benchmarks"] = tuple(
        Benchmark(background_efficiency=background, test=on_test, train=on_train)
        for background, on_test, on_train in zip(
            _BENCHMARK_EFFICIENCIES, test_benchmarks, train_benchmarks, strict=True
        )
    )
    return TrainingEvaluation(fields, train, curve, auc)


def _compute_benchmarks(curve: RocCurve) -> list[Estimate | None]:
    def estimate_signal_efficiency(background: float) -> Estimate | None:
        try:
            _, efficiency = find_target_cut(
                curve, WorkingPointRequest.model_validate({"background_efficiency": background})
            )
        except NoCutError:
            return None
        return curve.weighted_sample.estimate(efficiency)

    return [estimate_signal_efficiency(background) for background in _BENCHMARK_EFFICIENCIES]
