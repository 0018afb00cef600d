"""Newton's method, and the penalised loss of a model that is linear in its coefficients.

Sums run over fixed blocks of rows, each with one BLAS thread, so results are independent of the thread count.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Protocol

import numpy as np

from hepmva.methods.losses import Loss, LossData
from hepmva.methods.preprocessing import moments
from hepmva.runtime import threads
from hepmva.runtime.blas import limit_blas_threads
from hepmva.utils.arrays import Floats, Ints

_BLOCK_SIZE = 1 << 17
_MIN_BLOCK_ROWS = 512
_TOLERANCE = 1e-10
_MAX_STEPS = 200
_MAX_HALVINGS = 40
_MAX_LASSO_STEPS = 20_000
# A Hessian that would take more multiplications than this is estimated from some of the rows.
_MAX_HESSIAN_MULTIPLICATIONS = 1 << 34
_MIN_ROWS_PER_COEFFICIENT = 20
# A Hessian is reused while each step's predicted gain is at most this fraction of the previous one.
_HESSIAN_REUSE_RATIO = 0.02


class NoMinimumError(ArithmeticError):
    """Negative weights make the loss unbounded from below."""


class Objective(Protocol):
    """A smooth convex function of the events in `data`, plus the penalty lasso @ |point|."""

    @property
    def data(self) -> LossData:
        """The events."""

    @property
    def lasso(self) -> Floats | float:
        """The L1 penalty on each coordinate."""

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        """Return the value at `point`, and its gradient without the lasso term."""

    def compute_hessian(self, point: Floats) -> Floats:
        """Return the matrix of second derivatives at `point`."""


@dataclass(frozen=True, eq=False)
class LinearObjective:
    """The mean loss of coefficients @ features, plus c @ ridge @ c / 2 + lasso @ |c| for each output's c."""

    features: Callable[[slice | Ints], Floats]
    """Returns the matrix (rows, features) of the given rows, so the full matrix need not be in memory."""
    data: LossData
    loss: Loss
    ridge: Floats
    lasso: Floats | float = 0.0

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        """Return the value at `point`, and its gradient without the lasso term."""

        def sum_block(rows: slice) -> Floats:
            features = self.features(rows)
            value, gradient = self.loss.evaluate(point @ features.T, self.data.select_rows(rows))
            return np.append(gradient @ features, value)

        sums = self._sum_rows(sum_block, len(self.data.weight)) / self.data.weight.sum()
        ridge_gradient = point @ self.ridge
        penalty = np.vdot(ridge_gradient, point) / 2 + (self.lasso * np.abs(point)).sum()
        return float(sums[-1] + penalty), sums[:-1].reshape(point.shape) + ridge_gradient

    def compute_hessian(self, point: Floats) -> Floats:
        """Return the Hessian at the flattened `point`, estimated from a subsample if it is expensive."""
        output_count, width = point.shape
        count = max(_MAX_HESSIAN_MULTIPLICATIONS // point.size**2, _MIN_ROWS_PER_COEFFICIENT * point.size)
        sampled_rows, weight = moments.subsample_events(self.data.weight, count)

        def sum_block(block: slice) -> Floats:
            rows = block if len(sampled_rows) == len(self.data.weight) else sampled_rows[block]
            features = self.features(rows)
            event_hessian = self.loss.compute_hessian(point @ features.T, self.data.select_rows(rows, weight[block]))
            block_hessian = np.empty((output_count, width, output_count, width))
            for i, j in combinations_with_replacement(range(output_count), 2):
                block_hessian[i, :, j] = block_hessian[j, :, i] = compute_gram_matrix(features, event_hessian[i, j])
            return block_hessian.reshape(point.size, point.size)

        mean = self._sum_rows(sum_block, len(sampled_rows)) / weight.sum()
        return np.asarray(mean + np.kron(np.eye(output_count), self.ridge))

    def minimise(self, tolerance: float = _TOLERANCE) -> Floats:
        """Return the best coefficients, of shape (outputs, features), searching from 0."""
        return minimise(self, np.zeros((self.loss.outputs, len(self.ridge))), tolerance)

    def _sum_rows(self, function: Callable[[slice], Floats], row_count: int) -> Floats:
        if not self.loss.is_separable:
            return function(slice(0, row_count))
        return sum_blocks(function, row_count, max(len(self.ridge), self.loss.outputs**2))


def sum_blocks(function: Callable[[slice], Floats], row_count: int, width: int) -> Floats:
    """Sum a function over blocks of rows, in parallel.

    Args:
        function: Maps a slice of rows to an array.
        row_count: The number of rows.
        width: The number of values in memory per row, which sets the block size.

    Returns:
        The sum.
    """
    blocks = threads.split_into_blocks(row_count, max(_BLOCK_SIZE // width, _MIN_BLOCK_ROWS))
    return np.asarray(sum(threads.parallel_imap(function, blocks)))


def compute_gram_matrix(features: Floats, weight: Floats) -> Floats:
    """Return `features.T @ diag(weight) @ features`."""
    if weight.min() < 0:
        return np.asarray((features.T * weight) @ features)
    # BLAS does half the work for a matrix times its own transpose.
    if weight.min() == weight.max():
        return np.asarray(features.T @ features * weight[0])
    scaled = features * np.sqrt(weight)[:, None]
    return np.asarray(scaled.T @ scaled)


def minimise(
    objective: Objective, start: Floats, tolerance: float = _TOLERANCE, lower_bound: Floats | None = None
) -> Floats:
    """Minimise by Newton steps with a backtracking line search.

    Args:
        objective: The function to minimise.
        start: The initial point.
        tolerance: Stop when a step would gain less than this fraction of the value.
        lower_bound: The minimum of each coordinate of a one-dimensional point.

    Returns:
        The point of the minimum. Raises NoMinimumError if negative weights leave none.
    """
    point, is_signed = start, objective.data.weight.min() < 0
    with limit_blas_threads():
        value, gradient = objective.evaluate(point)
        absolute_tolerance = 1e-3 * tolerance * value
        model, last_gain = QuadraticModel(objective.compute_hessian(point), objective.lasso, lower_bound), np.inf
        for _ in range(_MAX_STEPS):
            step, gain = model.compute_step(point, gradient)
            if gain > max(_HESSIAN_REUSE_RATIO * last_gain, tolerance * value):
                model = QuadraticModel(objective.compute_hessian(point), objective.lasso, lower_bound)
                step, gain = model.compute_step(point, gradient)
            if is_signed and (value < 0 or not model.is_convex):
                raise NoMinimumError
            if gain <= max(tolerance * value, absolute_tolerance):
                return point + step
            for _ in range(_MAX_HALVINGS):
                trial = objective.evaluate(point + step)
                if trial[0] < value:
                    break
                step /= 2
            else:
                break
            point, (value, gradient), last_gain = point + step, trial, gain
    return point


class QuadraticModel:
    """A quadratic with a lasso penalty or a lower bound, scaled so that its Hessian has a unit diagonal."""

    def __init__(self, hessian: Floats, lasso: Floats | float, lower_bound: Floats | None = None) -> None:
        self.lasso, self.lower_bound = lasso, lower_bound
        self.scale = moments.invert_positive(np.sqrt(np.abs(np.diag(hessian))))
        self.hessian = hessian * np.outer(self.scale, self.scale)
        self.eigenvalues, self.eigenvectors = np.linalg.eigh(self.hessian)
        self.is_convex = self.eigenvalues[0] > -moments.NEGLIGIBLE

    def compute_step(self, point: Floats, gradient: Floats) -> tuple[Floats, float]:
        """Return the step to the minimum from `point` with `gradient`, and the first-order decrease of the value."""
        scaled_gradient = self.scale * gradient.ravel()
        if np.any(self.lasso) and self.is_convex:
            start = point.ravel() * moments.invert_positive(self.scale)
            lasso = self.scale * np.broadcast_to(self.lasso, point.shape).ravel()
            end = self.scale * self._solve_lasso(start, scaled_gradient, lasso)
            step = end.reshape(point.shape) - point
        else:
            # Constant and redundant features give eigenvalues of 0. The step is 0 along their eigenvectors.
            inverse_eigenvalues = moments.invert_positive(self.eigenvalues * (self.eigenvalues > moments.NEGLIGIBLE))
            step = -(
                self.scale * (self.eigenvectors @ (inverse_eigenvalues * (scaled_gradient @ self.eigenvectors)))
            ).reshape(point.shape)
        if self.lower_bound is not None and (point + step < self.lower_bound).any():
            step = self._solve_bounded(scaled_gradient, self.lower_bound - point)
        shrinkage = (self.lasso * (np.abs(point) - np.abs(point + step))).sum()
        return step, float(shrinkage - np.vdot(gradient, step))

    def _solve_bounded(self, gradient: Floats, min_step: Floats) -> Floats:
        # Importing scipy.optimize is slow, and most fits never reach a bound.
        from scipy.optimize import lsq_linear

        roots = np.sqrt(np.maximum(self.eigenvalues, moments.NEGLIGIBLE))
        bounds = min_step / np.where(self.scale, self.scale, 1.0), np.inf
        result = lsq_linear((self.eigenvectors * roots).T, -(gradient @ self.eigenvectors) / roots, bounds, "bvls")
        return np.where(result.active_mask, min_step, self.scale * result.x)

    def _solve_lasso(self, start: Floats, gradient: Floats, lasso: Floats) -> Floats:
        """Minimise by accelerated soft thresholding with restarts (O'Donoghue and Candes, arXiv:1204.3982)."""
        step_size = 1 / self.eigenvalues[-1]
        point, extrapolated, steps_since_restart = start, start, 0
        for _ in range(_MAX_LASSO_STEPS):
            descended = extrapolated - step_size * (gradient + self.hessian @ (extrapolated - start))
            next_point = descended - np.clip(descended, -step_size * lasso, step_size * lasso)
            if np.abs(next_point - extrapolated).max() <= 1e-10 * np.abs(next_point).max():
                return np.asarray(next_point)
            steps_since_restart = (
                0 if (extrapolated - next_point) @ (next_point - point) > 0 else steps_since_restart + 1
            )
            point, extrapolated = (
                next_point,
                next_point + steps_since_restart / (steps_since_restart + 3) * (next_point - point),
            )
        return point
