"""The choice of regression loss, and the centre and scale of targets and residuals."""

import math
from dataclasses import replace
from typing import Literal, override

import numpy as np
from pydantic import Field

from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import Learner
from hepmva.methods.preprocessing import moments
from hepmva.utils.arrays import Floats
from hepmva.utils.errors import InputError
from hepmva.utils.tasks import Task

HUBER_DELTA = 1.345
"""Where Huber's loss changes from quadratic to linear, in standard deviations of normal residuals."""
_NORMAL_MEDIAN_DEVIATION = 0.6745
_MIN_DELTA = 1e-6


def _estimate_robust_spread(residual: Floats, weight: Floats) -> float:
    """Estimate the standard deviation from the median of the absolute residuals that are not 0."""
    rows = np.flatnonzero(residual)
    return (
        moments.compute_median(np.abs(residual[rows]), np.abs(weight[rows])) / _NORMAL_MEDIAN_DEVIATION
        if len(rows)
        else 0.0
    )


def estimate_huber_delta(residual: Floats, weight: Floats) -> float:
    """Return a positive delta for Huber's loss, from the robust spread of `residual` with `weight`."""
    return max(HUBER_DELTA * _estimate_robust_spread(residual, weight), _MIN_DELTA)


class RegressingLearner(Learner):
    """A learner that supports regression as well as classification."""

    tasks = ("binary", "multiclass", "regression")

    loss: Literal["squared", "huber"] = Field(
        "squared", description="For regression: the squared residual, or Huber's loss, which resists outliers."
    )

    @override
    def check_task(self, task: Task) -> None:
        super().check_task(task)
        if self.loss == "huber" and task != "regression":
            raise InputError(f"{self.type} takes loss: huber only for regression. Remove it, or give a target.")

    def estimate_centre(self, values: Floats, weight: Floats) -> float:
        """Return the mean of `values` with `weight` or, for Huber's loss, the median."""
        median = moments.compute_median(values, weight)
        # Averaging deviations from the median keeps a constant target exact.
        return median if self.loss == "huber" else median + np.average(values - median, weights=weight)

    def estimate_spread(self, residual: Floats, weight: Floats) -> float:
        """Return the RMS of `residual` with `weight` or, for Huber's loss, an estimate that ignores outliers and
        zeros.
        """
        if self.loss == "huber":
            return _estimate_robust_spread(residual, weight)
        magnitude, abs_weight = np.abs(residual), np.abs(weight)
        if not (max_magnitude := float(magnitude.max())):
            return 0.0
        return max_magnitude * math.sqrt(np.average((magnitude / max_magnitude) ** 2, weights=abs_weight))

    def standardise_target(self, data: TrainingSet) -> tuple[TrainingSet, float, float]:
        """Return `data` with targets of centre 0 and spread 1, followed by the original centre and spread."""
        centre = self.estimate_centre(data.target, data.weight)
        spread = self.estimate_spread(data.target - centre, data.weight)
        return replace(data, target=(data.target - centre) / (spread or 1.0)), centre, spread
