"""Least squares or Huber's regression, with ridge and lasso penalties."""

from dataclasses import replace
from typing import ClassVar, Literal, override

import numpy as np
from pydantic import Field

from hepmva.data.training_set import TrainingSet
from hepmva.methods import newton
from hepmva.methods.base import FitResult
from hepmva.methods.linear.base import DesignMatrix, encode_one_vs_rest
from hepmva.methods.losses import HuberLoss, LossData
from hepmva.methods.negative_weight_fitting import fit_with_signed_weights
from hepmva.methods.regression import HUBER_DELTA, RegressingLearner
from hepmva.runtime import threads
from hepmva.utils.arrays import Floats
from hepmva.utils.progress import Progress

_ADVICE = "Raise l2 or l1, or use fewer variables."
# Residuals below this fraction of the target's spread are float32 rounding errors.
_MIN_RELATIVE_DELTA = 1e-7
_HUBER_ROUNDS = 30


class LinearLearner(RegressingLearner):
    """A linear function fitted by least squares, to a target or to class labels of -1 and 1."""

    tuning_ranges: ClassVar = {"l2": {"low": 1e-07, "high": 1.0, "log": True}, "l1": [0.0, 0.0001, 0.001, 0.01]}

    type: Literal["linear"] = "linear"
    l2: float = Field(
        0.0, ge=0, le=1e6, description="Ridge: adds l2 b^2 / 2 to the mean loss for each standardised slope b."
    )
    l1: float = Field(
        0.0, ge=0, le=1e6, description="Lasso: adds l1 |b| to the mean loss for each standardised slope b."
    )

    @override
    def fit(self, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
        return fit_with_signed_weights(self._fit_classification if data.classes else self._fit_regression, data, seed)

    def _fit_classification(self, data: TrainingSet) -> FitResult:
        design = DesignMatrix.from_data(data, encode_one_vs_rest(data))
        coefficients = _solve_least_squares(design, self.l2, self.l1, data.weight)
        return design.build_result(design.calibrate(coefficients, data), data, _ADVICE)

    def _fit_regression(self, data: TrainingSet) -> FitResult:
        target, weight = data.target, data.weight
        if self.loss == "huber":
            centre = self.estimate_centre(target, weight)
        else:
            # Averaging deviations from one value keeps a constant target exact.
            centre = target[0] + np.average(target - target[0], weights=weight)
        target = target - centre
        l1 = self.l1 and self.l1 * self.estimate_spread(target, weight)
        design = DesignMatrix.from_data(data, [target])
        coefficients = _solve_least_squares(design, self.l2, l1, weight)
        if self.loss == "huber":
            coefficients = self._fit_huber(
                design.build_objective(LossData(target, weight), HuberLoss(), self.l2, l1), design, coefficients
            )
        coefficients[:, -1] += centre
        return design.build_result(coefficients, data, _ADVICE)

    def _fit_huber(self, objective: newton.LinearObjective, design: DesignMatrix, coefficients: Floats) -> Floats:
        """Alternate between minimising Huber's loss and estimating its delta, until delta converges."""
        min_delta, delta = (
            _MIN_RELATIVE_DELTA * self.estimate_spread(objective.data.target, objective.data.weight),
            np.inf,
        )
        for _ in range(_HUBER_ROUNDS):
            residual = design.build_network(coefficients).predict_raw(design.x)[:, 0] - objective.data.target
            previous, delta = delta, HUBER_DELTA * self.estimate_spread(residual, objective.data.weight)
            if delta <= min_delta or abs(delta - previous) < 0.01 * delta:
                break
            coefficients = newton.minimise(replace(objective, loss=HuberLoss(delta)), coefficients)
        return coefficients


def _solve_least_squares(design: DesignMatrix, l2: float, l1: float, weight: Floats) -> Floats:
    """Return the coefficients, of shape (targets, features)."""
    width = len(design.penalty_mask)
    with threads.limit_threads(1):
        # Signed weights can give a negative mean squared residual, and then there is no minimum.
        if weight.min() < 0 and not newton.QuadraticModel(design.products, 0.0).is_convex:
            raise newton.NoMinimumError
        loss = newton.QuadraticModel(
            design.products[:width, :width] + np.diag(l2 * design.penalty_mask), l1 * design.penalty_mask
        )
        return np.array(
            [
                loss.compute_step(np.zeros(width), -target_products)[0]
                for target_products in design.products[width:, :width]
            ]
        )
