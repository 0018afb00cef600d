"""Quadratic discriminant analysis: one multivariate Gaussian for each class."""

from typing import ClassVar, Literal, override

import numpy as np
from pydantic import Field

from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import FitResult, Learner
from hepmva.methods.preprocessing import moments, step_fitting
from hepmva.predictors.base import Chain
from hepmva.predictors.diagnostics import Diagnostics
from hepmva.predictors.quadratic import Quadratic
from hepmva.runtime import threads
from hepmva.runtime.blas import limit_blas_threads
from hepmva.utils.arrays import Floats
from hepmva.utils.options import UnitFraction
from hepmva.utils.progress import Progress
from hepmva.utils.statistics import count_effective_events

# The minimum variance of a class along a direction, as a fraction of the total.
_MIN_VARIANCE = 1e-7


class QDALearner(Learner):
    """The likelihood ratio of Gaussians that each have their class's mean and covariance."""

    tasks = ("binary", "multiclass")
    tuning_ranges: ClassVar = {
        "shrinkage": {"low": 0.0001, "high": 0.5, "log": True},
        "transform": [[], ["gaussianise"]],
    }

    type: Literal["qda"] = "qda"
    shrinkage: UnitFraction | None = Field(
        None,
        ge=0,
        le=1,
        description="How far each class's covariance moves towards the mean of all; 1 gives a linear "
        "function. Default: variables / (variables + the class's effective events).",
    )

    @override
    def fit(self, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
        impute = step_fitting.fit_imputation(data.x, data.weight)
        x = impute.apply(data.x)

        def compute_class_moments(label: int) -> tuple[Floats, Floats, float]:
            members = np.flatnonzero(data.target == label)
            rows, weight = x.take(members, axis=0), data.weight[members]
            mean = moments.compute_mean(rows, weight)
            return mean, moments.compute_covariance(rows, weight, mean), count_effective_events(weight)

        # BLAS rounds differently on several threads.
        with limit_blas_threads():
            summaries = threads.parallel_map(compute_class_moments, range(len(data.classes)))
            quadratic = self._build_log_likelihoods(*map(np.array, zip(*summaries, strict=True)))
        advice = "Raise shrinkage, or use fewer variables."
        return FitResult(Chain((impute,), to_log_ratio(quadratic)), Diagnostics(against_overtraining=advice))

    def _build_log_likelihoods(self, means: Floats, covariances: Floats, effective_counts: Floats) -> Quadratic:
        centre, pooled = means.mean(axis=0), covariances.mean(axis=0)
        shifts = means - centre
        total = pooled + shifts.T @ shifts / len(shifts)
        # Directions of zero variance carry no information, and are dropped.
        varies = np.sqrt(np.diag(total)) > moments.NEGLIGIBLE * np.abs(centre)
        scale, variances, axes = moments.compute_principal_axes(total * np.outer(varies, varies))
        is_kept = variances > 0
        whiten = scale[:, None] * axes[:, is_kept] / np.sqrt(variances[is_kept])
        shrinkage = is_kept.sum() / (is_kept.sum() + effective_counts) if self.shrinkage is None else self.shrinkage
        shrunk = covariances + np.reshape(shrinkage, (-1, 1, 1)) * (pooled - covariances)
        eigenvalues, directions = np.linalg.eigh(whiten.T @ shrunk @ whiten)
        eigenvalues = np.maximum(eigenvalues, _MIN_VARIANCE)
        roots = whiten @ directions / np.sqrt(eigenvalues)[:, None]
        whitened_shifts = np.einsum("kv,kva->ka", shifts, roots)
        return Quadratic(
            centre,
            -0.5 * roots @ roots.transpose(0, 2, 1),
            np.einsum("kva,ka->vk", roots, whitened_shifts),
            -0.5 * (whitened_shifts**2 + np.log(eigenvalues)).sum(axis=1),
        )


def to_log_ratio(quadratic: Quadratic) -> Quadratic:
    """Return the difference of the two log likelihoods in `quadratic`. A multiclass one is returned unchanged."""
    if len(quadratic.biases) > 2:
        return quadratic
    return Quadratic(
        quadratic.centre,
        np.diff(quadratic.matrices, axis=0),
        np.diff(quadratic.weights, axis=1),
        np.diff(quadratic.biases),
    )
