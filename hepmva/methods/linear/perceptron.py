"""The averaged perceptron (Freund and Schapire, Machine Learning 37 (1999) 277)."""

from typing import ClassVar, Literal, override

import numpy as np
from pydantic import Field

from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import FitResult, Learner
from hepmva.methods.linear.base import DesignMatrix
from hepmva.methods.negative_weight_fitting import fit_with_positive_weights
from hepmva.methods.preprocessing import moments
from hepmva.runtime import threads
from hepmva.utils import hashing
from hepmva.utils.arrays import Array, Floats
from hepmva.utils.progress import Progress

_BATCH_COUNT = 128


class PerceptronLearner(Learner):
    """A linear function that is updated on the events that it misclassifies."""

    tasks = ("binary", "multiclass")
    tuning_ranges: ClassVar = {"epochs": {"low": 2, "high": 50, "log": True}}

    type: Literal["perceptron"] = "perceptron"
    epochs: int = Field(
        10, ge=1, le=10_000, description="The maximum number of passes over the events. Training stops at zero errors."
    )

    @override
    def fit(self, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
        return fit_with_positive_weights(lambda data: self._fit_events(data, progress), data, seed)

    def _fit_events(self, data: TrainingSet, progress: Progress) -> FitResult:
        design = DesignMatrix.from_data(data)
        with threads.limit_threads(1):
            coefficients = self._run_epochs(design, data, progress)
        if data.task == "binary":
            coefficients = np.diff(coefficients, axis=0)
        return design.build_result(design.calibrate(coefficients, data), data, "Use fewer variables.")

    def _run_epochs(self, design: DesignMatrix, data: TrainingSet, progress: Progress) -> Floats:
        """Return the coefficients (classes, features) that make no error, or else their mean over all steps."""
        order = np.argsort(hashing.hash_integers(data.key, "perceptron"), kind="stable")
        x, target, weight = design.matrix.take(order, axis=0), data.target[order], data.weight[order]
        labels = np.arange(len(data.classes))[:, None]
        # Steps in this metric are those on whitened variables, so correlations do not slow them.
        whiten = moments.compute_whitening(design.products)
        metric = whiten @ whiten.T
        batches = threads.split_into_blocks(len(x), -(-len(x) // _BATCH_COUNT))
        coefficients, total = np.zeros((2, len(labels), x.shape[1]))
        for epoch in range(self.epochs):
            error_count = 0
            for batch in batches:
                features, is_target = x[batch].astype(np.float64), labels == target[batch]
                updates = _compute_updates(coefficients @ features.T, is_target)
                error_count += int(np.count_nonzero(updates))
                coefficients += (updates * weight[batch]) @ features @ metric
                total += coefficients
            if not error_count:
                total = coefficients
                break
            progress((epoch + 1) / self.epochs)
        return np.asarray(total / (np.abs(total).max() or 1.0))


def _compute_updates(raw: Floats, is_target: Array) -> Floats:
    """For each misclassified event, return 1 for its class and -1 divided among the top-scoring classes."""
    is_competing = (raw == raw.max(axis=0)) & ~is_target
    competitor_count = is_competing.sum(axis=0)
    return np.asarray(is_target * (competitor_count > 0) - is_competing / np.maximum(competitor_count, 1))
