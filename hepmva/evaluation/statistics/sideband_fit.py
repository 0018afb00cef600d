"""The unbinned fit of a sideband's shape, and the transfer factor from the sideband to the signal window."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hepmva.evaluation.statistics.weights import index_events, sum_by_event, sum_products
from hepmva.utils.arrays import Bools, Floats, Ints

type SidebandShape = Literal["exponential", "linear", "flat"]

_MAX_SLOPES = {"exponential": 200.0, "linear": 1 - 1e-4}
_SLOPE_STEP = 1e-5


def is_in_intervals(x: Floats, intervals: Floats) -> Bools:
    """Return whether each of `x` is in one of the closed `intervals`, of shape (intervals, 2)."""
    return np.asarray(np.any([(low <= x) & (x <= high) for low, high in intervals], axis=0))


@dataclass(frozen=True)
class SidebandFit:
    """A fitted slope, and the ratio of the yield in the window to that in the sidebands."""

    slope: float
    slope_error: float
    factor: float
    factor_error: float


@dataclass(frozen=True, eq=False)
class SidebandModel:
    """The density exp(slope u), 1 + slope u or 1, where u runs from -1 to 1 across the sidebands and the window.

    `sidebands` and `window` are the edges of intervals, of shape (intervals, 2).
    """

    shape: SidebandShape
    sidebands: Floats
    window: Floats

    def _standardise(self, x: Floats) -> Floats:
        edges = np.concatenate([self.sidebands, self.window])
        return np.asarray((2 * x - edges.min() - edges.max()) / np.ptp(edges))

    def integrate(self, intervals: Floats, slope: float) -> Floats:
        """Return the integral of the unnormalised density with `slope` over each of `intervals`."""
        low, high = self._standardise(intervals).T
        if self.shape == "exponential" and slope:
            return np.asarray(np.exp(slope * low) * np.expm1(slope * (high - low)) / slope)
        return np.asarray((high - low) * (1 + slope * (low + high) / 2))

    def _differentiate_log_integral(self, intervals: Floats, slope: float) -> float:
        up, down = (self.integrate(intervals, slope + step).sum() for step in (_SLOPE_STEP, -_SLOPE_STEP))
        return math.log(up / down) / (2 * _SLOPE_STEP)

    def fit(self, x: Floats, weight: Floats, event: Ints) -> SidebandFit | None:
        """Maximise the weighted likelihood. The sandwich estimator gives the uncertainty for any signed weights.

        Args:
            x: The variable of each row, inside the sidebands.
            weight: The weight of each row.
            event: The event of each row. The rows of an event are one statistical unit.

        Returns:
            The fit, or None if the likelihood has no maximum at which the density is positive.
        """
        from scipy.optimize import brentq  # Slow to import, and only runs with a sideband need it.

        u, slope, slope_error = self._standardise(x), 0.0, 0.0

        def compute_gradients(slope: float) -> Floats:
            gradients = u if self.shape == "exponential" else u / (1 + slope * u)
            return weight * (gradients - self._differentiate_log_integral(self.sidebands, slope))

        def sum_gradients(slope: float) -> float:
            return float(compute_gradients(slope).sum())

        if not weight.sum() > 0:
            return None
        if limit := _MAX_SLOPES.get(self.shape):
            # The narrowest bracket avoids the poles that negative weights cause at the limits of a linear shape.
            bounds = (fraction * limit for fraction in (0.5, 0.8, 0.95, 1.0))
            bound = next((bound for bound in bounds if sum_gradients(-bound) > 0 > sum_gradients(bound)), None)
            if bound is None:
                return None
            slope = float(brentq(sum_gradients, -bound, bound, xtol=1e-9))
            step = min(1e-3, (limit - abs(slope)) / 2)
            hessian = (sum_gradients(slope + step) - sum_gradients(slope - step)) / (2 * step)
            by_event = sum_by_event(compute_gradients(slope), index_events(event))
            slope_error = math.sqrt(sum_products(by_event, by_event)) / abs(hessian)
        regions = (self.window, self.sidebands)
        window, sidebands = (float(self.integrate(intervals, slope).sum()) for intervals in regions)
        by_window, by_sidebands = (self._differentiate_log_integral(intervals, slope) for intervals in regions)
        factor = window / sidebands
        return SidebandFit(slope, slope_error, factor, factor * abs(by_window - by_sidebands) * slope_error)
