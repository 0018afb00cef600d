"""The state and the evaluation steps that all tasks have in common."""

import math
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from hepmva.evaluation.comparison import fingerprint_test_set
from hepmva.evaluation.diagnostics.overtraining import TrainTestSamples, select_train_test_samples
from hepmva.evaluation.inputs import RunInfo, ScoredEvents, TrainedMethod
from hepmva.evaluation.performance.importance import compute_permutation_importance, compute_retraining_importance
from hepmva.evaluation.performance.metrics import Metric, get_metric
from hepmva.evaluation.records import Estimate, LearningPoint
from hepmva.evaluation.signal_region import restrict_events
from hepmva.evaluation.statistics.weighted_sample import Measurement, WeightedSample, select_test_sample
from hepmva.runtime import threads
from hepmva.utils.arrays import Floats

ROWS_FOR_BINNING = 10_000


@dataclass(frozen=True, eq=False)
class EvaluationContext:
    """The samples and the metric on which all methods of a run are evaluated."""

    run: RunInfo
    events: ScoredEvents
    metric: Metric
    test: WeightedSample
    subsample: WeightedSample
    """A subsample of the test rows, from which bin edges are chosen."""
    train_test: TrainTestSamples | None

    @classmethod
    def from_events(cls, run: RunInfo, events: ScoredEvents) -> Self:
        """Select the test and training samples of `run` from `events`."""
        test = select_test_sample(events, run.classes)
        train_test = select_train_test_samples(events, test, run.folds)
        return cls(run, events, get_metric(events), test, test.draw_subsample(ROWS_FOR_BINNING), train_test)

    def restrict_to_region(self, method: str | None = None) -> Self:
        """Return the context of `restrict_events` for `method`, or this one if all selected rows count."""
        events = restrict_events(self.events, method)
        return self if events is self.events else self.from_events(self.run, events)

    def get_train_test(self, method: TrainedMethod) -> TrainTestSamples | None:
        """Return the samples for the overtraining test of `method`, or None if it cannot be tested."""
        return None if method.pretrained else self.train_test

    def build_run_fields(self) -> dict[str, Any]:
        """Return the fields of `ResultsBase` that do not depend on the methods."""
        return {
            "run": self.run,
            "samples": dict(self.events.samples),
            "test_fingerprint": fingerprint_test_set(self.events, self.test),
        }

    def build_method_fields(self, method: TrainedMethod, scores: Floats) -> dict[str, Any]:
        """Return the fields of `MethodBase` for `method` and its `scores`, except for overtraining and ranking."""
        test, metric = self.test, self.metric
        return {
            "type": method.type,
            "pretrained": method.pretrained,
            "fit_seconds": method.fit_seconds,
            "score_seconds": method.score_seconds,
            "folds": self._compute_fold_spread(scores) if self.run.folds else None,
            "importance": compute_permutation_importance(self.events, test, metric, method, scores, self.run.seed),
            "without": compute_retraining_importance(test, metric, method, scores),
            "learning_curve": self._compute_learning_curve(method, scores),
            "diagnostics": method.diagnostics,
        }

    def build_rank_fields(self, measurement: Measurement | None, best: Measurement | None) -> dict[str, Any]:
        """Return the ranking fields of `MethodBase`, from a method's `measurement` and the `best` method's."""
        paired = (
            self.test.compute_difference(measurement, best)
            if measurement and best and measurement is not best
            else None
        )
        return {"ranking_value": self.test.estimate(measurement) if measurement else None, "ranking_difference": paired}

    def _compute_fold_spread(self, scores: Floats) -> dict[str, Any]:
        def evaluate_fold(fold: int) -> Estimate | None:
            fold_sample = self.test.select_rows(
                lambda sample: self.events.fold[sample.rows] == fold
            ).with_fixed_yields()
            measurement = self.metric.evaluate(fold_sample, scores) if fold_sample.has_positive_totals else None
            return fold_sample.estimate(measurement) if measurement else None

        estimates = tuple(map(evaluate_fold, range(self.run.folds)))
        defined = [estimate for estimate in estimates if estimate]
        if len(defined) < 2:
            return {self.metric.key: estimates, "spread": None, "expected_spread": None}
        return {
            self.metric.key: estimates,
            "spread": statistics.stdev(estimate.value for estimate in defined),
            "expected_spread": math.sqrt(statistics.fmean(estimate.error**2 for estimate in defined)),
        }

    def _compute_learning_curve(self, method: TrainedMethod, scores: Floats) -> tuple[LearningPoint, ...]:
        final = self.metric.evaluate(self.test, scores) if method.learning_curve else None
        return tuple(
            LearningPoint(
                train_rows=row_count,
                figure=self.test.estimate(measurement),
                difference=self.test.compute_difference(measurement, final),
            )
            for row_count, subset_scores in sorted(method.learning_curve, key=lambda point: point[0])
            if final and (measurement := self.metric.evaluate(self.test, subset_scores))
        )


def map_in_parallel[Item, Result](
    items: Mapping[str, Item], function: Callable[[str, Item], Result]
) -> dict[str, Result]:
    """Return `function(name, item)` for each entry of `items`, by name, computed in threads."""
    return dict(zip(items, threads.parallel_map(lambda item: function(*item), items.items()), strict=True))
