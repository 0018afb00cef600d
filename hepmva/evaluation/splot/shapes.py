"""The unnormalised shapes of a mass fit.

Each is an expression, so that the fit and a sample's weights evaluate the same text.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hepmva.evaluation.splot.options import MASS, SplotOptions
from hepmva.expressions import EventBatch, Formula, Namespace
from hepmva.utils.arrays import Floats

MIN_RELATIVE_SIGMA, MAX_RELATIVE_SIGMA = 0.001, 0.25
"""The limits of a peak's width, as fractions of the fit range."""


class Parameter(NamedTuple):
    """The initial value, initial step size and limits of a fit parameter."""

    start: float
    step: float
    low: float
    high: float


@dataclass(frozen=True)
class MassShape:
    """A non-negative function of the fitted variable."""

    template: str
    """An expression of `MASS`, with the names of the parameters in braces."""
    parameters: dict[str, Parameter]

    @cached_property
    def _formula(self) -> Formula:
        text = self.template.format_map({name: name for name in self.parameters})
        return Namespace([MASS, *self.parameters]).compile(text)

    def evaluate(self, mass: Floats, values: Mapping[str, float]) -> Floats:
        """Return the shape at each `mass`, for the parameter `values`."""
        columns = {MASS: mass} | {name: np.full(len(mass), values[name]) for name in self.parameters}
        return EventBatch(columns, 0, len(mass), len(mass)).evaluate_per_event(self._formula).to_floats()

    def format_expression(self, values: Mapping[str, float]) -> str:
        """Return the shape as an expression of `MASS` only, for the parameter `values`."""
        return self.template.format_map({name: f"({values[name]!r})" for name in self.parameters})


def build_signal_shapes(options: SplotOptions, mean: float, sigma: float) -> list[MassShape]:
    """Return the variants of the peak that `options` names, starting at `mean` and `sigma`."""
    low, high = options.range
    parameters = {
        "mean": Parameter(mean, 0.1 * sigma, low, high),
        "sigma": Parameter(sigma, 0.1 * sigma, MIN_RELATIVE_SIGMA * (high - low), MAX_RELATIVE_SIGMA * (high - low)),
    }
    pull = f"(({MASS} - {{mean}}) / {{sigma}})"
    core = f"exp(-0.5 * {pull}^2)"
    if options.signal == "gaussian":
        return [MassShape(core, parameters)]
    if options.signal == "double_gaussian":
        # Without these limits, the wide Gaussian could absorb the background or replace the core.
        parameters |= {"width_ratio": Parameter(2, 0.2, 1.2, 5), "core_fraction": Parameter(0.7, 0.1, 0.1, 1)}
        wide = f"exp(-0.5 * ({pull} / {{width_ratio}})^2) / {{width_ratio}}"
        return [MassShape(f"{{core_fraction}} * {core} + (1 - {{core_fraction}}) * {wide}", parameters)]
    # As in RooCBShape, a positive alpha puts the tail below the peak.
    tail = f"exp(-0.5 * {{alpha}}^2) * pow(max(1 - ({{alpha}}^2 + {{alpha}} * {pull}) / {{n}}, 1), -{{n}})"
    return [
        MassShape(
            f"({pull} / {{alpha}} > -1) ? {core} : {tail}", parameters | {"alpha": alpha, "n": Parameter(5, 1, 1.1, 50)}
        )
        for alpha in (Parameter(1.5, 0.2, 0.3, 5), Parameter(-1.5, 0.2, -5, -0.3))
    ]


def build_background_shape(options: SplotOptions) -> MassShape:
    """Return the background that `options` names, starting as a constant."""
    low, high = options.range
    offset, span = f"({MASS} - {(low + high) / 2!r})", high - low
    if options.background == "exponential":
        return MassShape(f"exp({{slope}} * {offset})", {"slope": Parameter(0, 0.1 / span, -50 / span, 50 / span)})
    # The Chebyshev series of RooChebychev, whose coefficients are nearly uncorrelated.
    angle, orders = f"acos(max(min({offset} / {span / 2!r}, 1), -1))", range(1, options.degree + 1)
    terms = "".join(f" + {{c{order}}} * cos({order} * {angle})" for order in orders)
    return MassShape(f"max(1{terms}, 1e-9)", {f"c{order}": Parameter(0, 0.05, -5, 5) for order in orders})
