"""A fast approximation of the expected discovery significance with systematic uncertainties."""

import math

import numpy as np
from scipy import optimize, special

from hepmva.utils.arrays import Floats

_MIN_BACKGROUND_RATIO = 1e-6


def approximate_significance(signal: Floats, background: Floats, variances: Floats, varied: Floats) -> float:
    """Compute the square root of q0 on Asimov data, with the background's uncertainties profiled.

    It differs from the pyhf model in that the effects of all sources add, including those of normalisations. The
    statistical parameter of each bin is profiled in closed form. Bins without positive background are ignored.

    Args:
        signal: The signal yield in each bin.
        background: The total background yield in each bin.
        variances: The variance of `background` due to the finite simulation.
        varied: The total background under each source, of shape (sources, 2, bins), with up before down.

    Returns:
        The significance in standard deviations.
    """
    is_used = background > 0
    nominal, (up, down) = background[is_used], np.moveaxis(varied[:, :, is_used], 1, 0)
    observed = nominal + np.maximum(signal[is_used], 0)
    relative_variance = variances[is_used] / nominal**2
    odd, even = (up - down) / 2, (up + down) / 2 - nominal

    def compute_q0(pulls: Floats) -> tuple[float, Floats]:
        # HistFactory's interpolation: the absolute value, smoothed by a polynomial between -1 and 1.
        inner = np.clip(pulls, -1, 1)
        magnitude = inner**2 * (15 - 10 * inner**2 + 3 * inner**4) / 8 + np.abs(pulls - inner)
        derivative = inner * (30 - 40 * inner**2 + 18 * inner**4) / 8
        expected = np.maximum(nominal + pulls @ odd + magnitude @ even, _MIN_BACKGROUND_RATIO * nominal)
        linear = 1 - expected * relative_variance
        gamma = (linear + np.sqrt(linear**2 + 4 * observed * relative_variance)) / 2
        # At the optimum, (gamma - 1) / relative_variance equals this, which is finite for a variance of 0.
        residual = observed / gamma - expected
        q0 = 2 * special.kl_div(observed, gamma * expected).sum() + relative_variance @ residual**2 + pulls @ pulls
        by_expected = 2 * (gamma - observed / expected)
        return q0, odd @ by_expected + derivative * (even @ by_expected) + 2 * pulls

    start = np.zeros(len(varied))
    q0 = optimize.minimize(compute_q0, start, jac=True, method="BFGS").fun if len(start) else compute_q0(start)[0]
    return math.sqrt(max(q0, 0))
