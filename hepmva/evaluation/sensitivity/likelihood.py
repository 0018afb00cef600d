"""A pyhf model with Asimov data, and its profile likelihood ratio."""

import contextlib
import logging
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyhf

from hepmva.utils.arrays import Bools, Floats

_JACOBIAN_STEP = 1e-4
_INVALID_OBJECTIVE = 1e10
"""Replaces the undefined likelihood of a negative prediction, so that the line search steps back."""

# pyhf logs a traceback before it raises FailedMinimization. Without a handler, Python would print it to stderr.
logging.getLogger("pyhf.optimize").addHandler(logging.NullHandler())


class AsimovLikelihood:
    """The likelihood of a workspace's nominal prediction at one signal strength, where it has its maximum.

    Attributes:
        model: The pyhf model.
        truth: The parameters that generate the data.
        covariance: The inverse Hessian of the negative log-likelihood at `truth`, with zeros for fixed parameters.
    """

    def __init__(self, model: Any, batch_model: Any, mu: float) -> None:
        """Generate data at `mu`. `batch_model` is `model` with a batch size of its number of parameters."""
        self.model, self._batch_model = model, batch_model
        self.truth = np.array(model.config.suggested_init(), np.float64)
        self.truth[model.config.poi_index] = mu
        self.bounds = np.array(model.config.suggested_bounds(), np.float64)
        self._is_free = ~np.array(model.config.suggested_fixed())
        self._data = np.asarray(model.expected_data(self.truth))
        self._max_log_likelihood = float(model.logpdf(self.truth, self._data)[0])
        counts = self._data[: model.config.nmaindata]
        self._rounding_error = float(np.finfo(float).eps * np.sum(counts * np.log1p(counts) + 10))
        self._hessian = self._compute_hessian(counts)
        self.covariance = self.compute_covariance(())

    def _compute_hessian(self, counts: Floats) -> Floats:
        """On Asimov data the Hessian equals the Fisher information, which needs only first derivatives."""
        config = self.model.config
        steps = _JACOBIAN_STEP * np.eye(config.npars)
        up, down = (np.asarray(self._batch_model.expected_actualdata(self.truth + step)) for step in (steps, -steps))
        jacobian, precisions = (up - down) / (2 * _JACOBIAN_STEP), np.zeros(config.npars)
        for name in config.auxdata_order:
            precisions[config.par_slice(name)] = np.asarray(config.param_set(name).width()) ** -2.0
        return np.asarray((jacobian / counts) @ jacobian.T + np.diag(precisions))

    def compute_covariance(self, fixed_indices: Iterable[int]) -> Floats:
        """Return the covariance at `truth`, with the parameters at `fixed_indices` fixed."""
        is_free = self._is_free.copy()
        is_free[list(fixed_indices)] = False
        block, covariance = np.ix_(is_free, is_free), np.zeros_like(self._hessian)
        scales = np.diag(self._hessian[block]) ** -0.5
        normalisation = np.outer(scales, scales)
        covariance[block] = np.linalg.inv(self._hessian[block] * normalisation) * normalisation
        return covariance

    def compute_ratio(self, parameters: Floats) -> float:
        """Return -2 ln(L / L_max) at `parameters`, or a large number where a prediction is negative."""
        with np.errstate(all="ignore"):
            return 2 * float(self._to_objective(self.model.logpdf(parameters, self._data))[0])

    def _to_objective(self, log_likelihoods: Any) -> Floats:
        values = self._max_log_likelihood - np.asarray(log_likelihoods)
        return np.where(np.isfinite(values), values, _INVALID_OBJECTIVE)

    def _choose_start(self, index: int, value: float) -> Floats:
        """Return the best of a few points between `truth` and the minimum of the quadratic approximation."""
        shift = (value - self.truth[index]) * self.covariance[index] / self.covariance[index, index]
        starts = np.clip(self.truth + np.outer([1, 0.5, 0.2, 0], shift), *self.bounds.T)
        starts[:, index] = value
        return np.array(min(starts, key=self.compute_ratio))

    def fit_conditionally(
        self, index: int, value: float, start_values: Mapping[int, float] | None = None
    ) -> tuple[float, Floats]:
        """Maximise the likelihood with one parameter fixed.

        Args:
            index: The index of the fixed parameter.
            value: Its value.
            start_values: Starting values by index, which replace the default ones.

        Returns:
            -2 ln(L / L_max), and the fitted parameters.

        Raises:
            pyhf.exceptions.FailedMinimization: The fit did not converge.
            RuntimeError: It found no parameters at which all predictions are positive.
        """
        start, is_free = self._choose_start(index, value), self._is_free.copy()
        for start_index, start_value in (start_values or {}).items():
            start[start_index] = start_value
        is_free[index] = False
        if not is_free.any():
            return self.compute_ratio(start), start
        # The optimiser assumes a unit Hessian at first. Whitened coordinates need a few iterations but allow no bounds,
        # so a fit that fails or leaves the bounds is repeated in coordinates that are only scaled.
        hessian, bounds = self._hessian[np.ix_(is_free, is_free)], self.bounds[is_free]
        scales = np.diag(hessian) ** -0.5
        whitening = np.linalg.inv(np.linalg.cholesky(hessian * np.outer(scales, scales))).T
        with contextlib.suppress(pyhf.exceptions.FailedMinimization, RuntimeError):
            ratio, fitted = self._run_optimizer(start, is_free, scales[:, None] * whitening, None)
            if np.array_equal(fitted[is_free], np.clip(fitted[is_free], *bounds.T)):
                return ratio, fitted
        scaled_bounds = (bounds - start[is_free, None]) / scales[:, None]
        return self._run_optimizer(start, is_free, np.diag(scales), scaled_bounds.tolist())

    def _run_optimizer(self, start: Floats, is_free: Bools, basis: Floats, bounds: Any) -> tuple[float, Floats]:
        """Run pyhf's optimiser on the offsets of the free parameters from `start`, in the columns of `basis`."""

        def to_parameters(offsets: Floats) -> Floats:
            parameters = start.copy()
            parameters[is_free] += basis @ offsets
            return parameters

        def evaluate_batch(_function: object, points: Iterable[Floats]) -> Floats:
            """Evaluate all points of a finite-difference gradient in one call, which is several times faster."""
            rows = np.array([to_parameters(point) for point in points])
            batch = np.resize(rows, (len(start), len(start)))
            return self._to_objective(self._batch_model.logpdf(batch, self._data))[: len(rows), None]

        options = {"workers": evaluate_batch, "eps": max(1e-6, 2 * self._rounding_error**0.5)}
        optimizer = pyhf.optimize.scipy_optimizer(
            tolerance=max(1e-7, 100 * self._rounding_error), maxiter=1000, solver_options=options
        )
        with np.errstate(all="ignore"):
            offsets = optimizer.minimize(
                lambda offsets, *_: [self.compute_ratio(to_parameters(np.asarray(offsets))) / 2],
                self._data,
                self.model,
                [0.0] * len(basis),
                bounds,
                do_grad=False,
            )
        parameters = to_parameters(np.asarray(offsets))
        if (ratio := self.compute_ratio(parameters)) >= _INVALID_OBJECTIVE:
            raise RuntimeError("a bin's prediction is negative at the result")
        return max(ratio, 0.0), parameters
