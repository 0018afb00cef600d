"""The loss interface of boosted trees, networks and linear models, and the built-in losses."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, override

import numpy as np

from hepmva.data.training_set import TrainingSet
from hepmva.methods import loss_kernels
from hepmva.runtime.jit import kernel
from hepmva.utils.arrays import Array, Floats, Ints
from hepmva.utils.statistics import count_effective_events

# The mean of min(r^2 / delta^2, 1) for normal residuals r, where delta is 1.345 standard deviations.
_HUBER_CLIPPED_MEAN = 0.3926
_MAX_DELTA_ITERATIONS = 200
_MIN_DELTA = 1e-9


@dataclass(frozen=True, eq=False)
class LossData:
    """The per-event inputs of a loss, apart from the predictions."""

    target: Array
    weight: Floats
    auxiliary: Mapping[str, Array] = field(default_factory=dict)

    def select_rows(self, rows: slice | Ints, weight: Floats | None = None) -> LossData:
        """Return the data of `rows`, with `weight` in place of their weights if it is provided."""
        auxiliary = {name: column[rows] for name, column in self.auxiliary.items()}
        return LossData(self.target[rows], self.weight[rows] if weight is None else weight, auxiliary)


class Loss(ABC):
    """A function of all events' raw predictions that scales in proportion to the weights."""

    outputs: int = 1
    is_separable: ClassVar[bool] = False
    """Whether it is a sum of per-event terms, and so may be evaluated in blocks of rows."""

    @abstractmethod
    def evaluate(self, raw: Array, data: LossData) -> tuple[float, Array]:
        """Compute the loss and its gradient.

        Args:
            raw: The predictions, of shape (outputs, events), in float32 or float64.
            data: The targets, weights and auxiliary columns of the same events.

        Returns:
            The weighted sum over the events, and its gradient with the shape of `raw`.
        """

    @abstractmethod
    def compute_hessian(self, raw: Array, data: LossData) -> Array:
        """Compute each event's second derivatives, or a positive semidefinite approximation of them.

        Args:
            raw: The predictions, as in `evaluate`.
            data: The targets, weights and auxiliary columns of the same events.

        Returns:
            An array of shape (outputs, outputs, events), including the weights.
        """

    def differentiate(self, raw: Array, data: LossData) -> tuple[Array, Array]:
        """Return the gradient and the hessian's diagonal at `raw` for `data`, each with the shape of `raw`."""
        return self.evaluate(raw, data)[1], self.compute_hessian(raw, data).diagonal().T

    def get_initial_prediction(self, data: LossData) -> Floats:
        """Return the constant outputs that a network starts from. Regression targets are centred."""
        return np.zeros(self.outputs)


class _CompiledLoss(Loss):
    """A single-output loss with a per-event function in `loss_kernels`."""

    is_separable = True
    kind: ClassVar[int]

    @override
    def evaluate(self, raw: Array, data: LossData) -> tuple[float, Array]:
        value, derivatives = self._run_kernel(raw, data)
        return value, derivatives[:1]

    @override
    def compute_hessian(self, raw: Array, data: LossData) -> Array:
        return self._run_kernel(raw, data)[1][None, 1:]

    @override
    def differentiate(self, raw: Array, data: LossData) -> tuple[Array, Array]:
        derivatives = self._run_kernel(raw, data)[1]
        return derivatives[:1], derivatives[1:]

    def _get_parameters(self) -> loss_kernels.Parameters:
        return 0.0, 0.0

    def _run_kernel(self, raw: Array, data: LossData) -> tuple[float, Array]:
        parameters, derivatives = self._get_parameters(), np.empty((2, len(data.target)), raw.dtype)
        value = loss_kernels.evaluate_events(self.kind, parameters, raw, data.target, data.weight, derivatives)
        return value, derivatives


class LogisticLoss(_CompiledLoss):
    """The cross entropy of one logit, for a target of 0 or 1."""

    kind = loss_kernels.LOGISTIC

    @override
    def get_initial_prediction(self, data: LossData) -> Floats:
        return np.diff(SoftmaxLoss(2).get_initial_prediction(data))


class ExponentialLoss(_CompiledLoss):
    """AdaBoost's loss, for a target of 0 or 1 (Friedman et al., Ann. Statist. 28 (2000) 337)."""

    kind = loss_kernels.EXPONENTIAL


class SquaredHingeLoss(_CompiledLoss):
    """max(0, 1 - y f)^2 for a prediction f and a target y of -1 or 1."""

    kind = loss_kernels.SQUARED_HINGE


@dataclass(frozen=True)
class HuberLoss(_CompiledLoss):
    """r^2 / 2 for a residual r, continued linearly beyond |r| = `delta`. By default, least squares."""

    kind = loss_kernels.HUBER

    delta: float = math.inf
    tail_curvature: float = 1e-3
    """Beyond `delta` the hessian is this times delta / |r|, which keeps Newton steps finite. With 1 it is
    that of a quadratic upper bound, so no step overshoots."""

    def _get_parameters(self) -> loss_kernels.Parameters:
        return float(self.delta), self.tail_curvature


@dataclass(frozen=True)
class SoftmaxLoss(Loss):
    """The cross entropy of one logit for each class."""

    is_separable = True

    outputs: int = field()

    @override
    def evaluate(self, raw: Array, data: LossData) -> tuple[float, Array]:
        gradient = np.empty(raw.shape, raw.dtype)
        return loss_kernels.evaluate_softmax(raw, data.target, data.weight, gradient), gradient

    @override
    def compute_hessian(self, raw: Array, data: LossData) -> Array:
        probability = np.exp(raw - raw.max(axis=0))
        probability /= probability.sum(axis=0)
        return np.asarray(data.weight * probability * (np.eye(len(raw))[:, :, None] - probability[:, None]))

    @override
    def get_initial_prediction(self, data: LossData) -> Floats:
        # One more effective event in each class keeps the odds finite.
        totals = np.bincount(data.target, data.weight, self.outputs) / data.weight.sum()
        totals += 1 / count_effective_events(data.weight)
        return np.asarray(np.log(totals / totals.mean()))


class ScaleFreeHuberLoss(Loss):
    """HuberLoss(delta) / delta + 0.1963 delta, at the delta that minimises it.

    For normal residuals that delta is 1.345 standard deviations (Huber's "proposal 2", Annals of
    Mathematical Statistics 35 (1964) 73).
    """

    @override
    def evaluate(self, raw: Array, data: LossData) -> tuple[float, Array]:
        delta = _fit_delta(raw[0] - data.target, data.weight)
        value, gradient = HuberLoss(delta).evaluate(raw, data)
        return value / delta + _HUBER_CLIPPED_MEAN * delta / 2 * data.weight.sum(), gradient / delta

    @override
    def compute_hessian(self, raw: Array, data: LossData) -> Array:
        delta = _fit_delta(raw[0] - data.target, data.weight)
        return HuberLoss(delta, tail_curvature=1.0).compute_hessian(raw, data) / delta


@kernel
def _fit_delta(residual: Floats, weight: Floats) -> float:
    delta, total_weight = _MIN_DELTA, weight.sum()
    for i in range(len(residual)):
        delta += weight[i] * abs(residual[i]) / total_weight
    for _ in range(_MAX_DELTA_ITERATIONS):
        clipped = 0.0
        for i in range(len(residual)):
            clipped += weight[i] * min(residual[i] * residual[i], delta * delta)
        previous, delta = delta, max(math.sqrt(clipped / total_weight / _HUBER_CLIPPED_MEAN), _MIN_DELTA)
        if abs(delta - previous) < 1e-7 * delta:
            break
    return delta


def get_default_loss(data: TrainingSet) -> Loss:
    """Return the cross entropy for a classification, and the squared residual for a regression."""
    if data.task == "regression":
        return HuberLoss()
    return LogisticLoss() if data.task == "binary" else SoftmaxLoss(data.output_count)
