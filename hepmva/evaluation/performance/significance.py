"""Figures of merit of the yields that pass a cut, and their derivatives."""

from collections.abc import Callable, Sequence

import numpy as np

from hepmva.evaluation.requests import FigureOfMeritName
from hepmva.evaluation.statistics.weighted_sample import Measurement, WeightedSample
from hepmva.evaluation.statistics.weights import sum_products
from hepmva.utils.arrays import Bools, Floats

type FigureOfMerit = Callable[[Floats, Floats, Floats, Floats], Floats]
"""A function of four yields: signal passing (s) and failing (s_fail), background passing (b) and failing (b_fail)."""


def _compute_deviance(excess: Floats) -> Floats:
    """Return (1 + x) ln(1 + x) - x, using its series where the terms would cancel."""
    series = excess**2 * (1 / 2 - excess / 6 + excess**2 / 12)
    return np.where(np.abs(excess) < 1e-4, series, (1 + excess) * np.log1p(excess) - excess)


def compute_asimov_significance(signal: Floats, background: Floats, systematic: float = 0.0) -> Floats:
    """Compute the median discovery significance of a counting experiment.

    Without a systematic uncertainty it is sqrt(2 ((S + B) ln(1 + S/B) - S)): Cowan, Cranmer, Gross and Vitells,
    arXiv:1007.1727. With one, the background is constrained by a control region of 1 / systematic^2 events.

    Args:
        signal: The signal yields. Negative values count as 0.
        background: The background yields, which must be positive.
        systematic: The relative systematic uncertainty of the background yield.

    Returns:
        The significances, in standard deviations.
    """
    signal = np.maximum(signal, 0.0)
    transfer = systematic**2 * background
    absorbed = signal * transfer / (1 + transfer)
    fitted = background + absorbed
    deviance = fitted * _compute_deviance(signal / (1 + transfer) / fitted)
    if systematic:
        deviance = deviance + fitted / transfer * _compute_deviance(-absorbed / fitted)
    return np.sqrt(2 * deviance)


def make_figure_of_merit(name: FigureOfMeritName, systematic: float = 0.0, sigma: float = 3.0) -> FigureOfMerit:
    """Build a figure of merit as a function of the four yields.

    Args:
        name: The name of the figure of merit.
        systematic: The relative systematic uncertainty of the background yield.
        sigma: The target significance of the Punzi figure of merit.

    Returns:
        The function.
    """

    def compute_variance(background: Floats) -> Floats:
        return background + (systematic * background) ** 2

    formulas: dict[FigureOfMeritName, FigureOfMerit] = {
        "asimov": lambda s, s_fail, b, b_fail: compute_asimov_significance(s, b, systematic),
        "s_over_sqrt_b": lambda s, s_fail, b, b_fail: s / np.sqrt(compute_variance(b)),
        "s_over_sqrt_s_plus_b": lambda s, s_fail, b, b_fail: s / np.sqrt(s + compute_variance(b)),
        "punzi": lambda s, s_fail, b, b_fail: s / (s + s_fail) / (sigma / 2 + np.sqrt(compute_variance(b))),
        "efficiency_times_purity": lambda s, s_fail, b, b_fail: s / (s + s_fail) * s / (s + b),
    }
    return formulas[name]


def compute_signal_efficiency(s: Floats, s_fail: Floats, b: Floats, b_fail: Floats) -> Floats:
    """Return the fraction of the signal that passes, as a `FigureOfMerit`."""
    return s / (s + s_fail)


def compute_background_efficiency(s: Floats, s_fail: Floats, b: Floats, b_fail: Floats) -> Floats:
    """Return the fraction of the background that passes, as a `FigureOfMerit`."""
    return b / (b + b_fail)


def compute_accuracy(s: Floats, s_fail: Floats, b: Floats, b_fail: Floats) -> Floats:
    """Return the fraction of the total yield that is classified correctly, as a `FigureOfMerit`."""
    return (s + b_fail) / (s + s_fail + b + b_fail)


def compute_precision(s: Floats, s_fail: Floats, b: Floats, b_fail: Floats) -> Floats:
    """Return the signal purity after the cut, as a `FigureOfMerit`."""
    return s / (s + b)


def compute_f1(s: Floats, s_fail: Floats, b: Floats, b_fail: Floats) -> Floats:
    """Return the harmonic mean of signal efficiency and purity, as a `FigureOfMerit`."""
    return 2 * s / (2 * s + s_fail + b)


def compute_derivatives(function: Callable[..., Floats], yields: Sequence[Floats]) -> list[Floats]:
    """Return the derivative of `function` with respect to each of `yields`, by central differences.

    The derivative is set to 0 for a yield of 0, which has no uncertainty to propagate.
    """
    gradients = []
    for index, value in enumerate(yields):
        step = 1e-4 * value
        up, down = (function(*yields[:index], value + shift, *yields[index + 1 :]) for shift in (step, -step))
        gradients.append((up - down) / np.where(step == 0, 1.0, 2 * step))
    return gradients


class CutSelection:
    """The rows of a weighted sample that pass a cut, and the four yields that result."""

    def __init__(self, weighted_sample: WeightedSample, passes: Bools) -> None:
        self.weighted_sample = weighted_sample
        self.passes = np.split(passes, [len(weighted_sample.signal)])
        """The pass masks of the signal and of the background."""
        self.yields = [
            np.array(sum_products(rows.weight, mask))
            for rows, passed in zip(weighted_sample.classes, self.passes, strict=True)
            for mask in (passed, ~passed)
        ]
        self.signal, self.background = float(self.yields[0]), float(self.yields[2])

    def measure(self, figure_of_merit: FigureOfMerit) -> Measurement:
        """Return the value of `make_figure_of_merit` for these yields, with its gradient."""
        gradients = np.reshape(compute_derivatives(figure_of_merit, self.yields), (2, 2))
        gradient = np.empty(len(self.weighted_sample.rows))
        parts = np.split(gradient, [len(self.weighted_sample.signal)])
        for part, passed, (if_passed, if_failed) in zip(parts, self.passes, gradients, strict=True):
            np.multiply(passed, if_passed - if_failed, out=part)
            part += if_failed
        return Measurement(float(figure_of_merit(*self.yields)), gradient)
