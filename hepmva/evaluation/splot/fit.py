"""An extended maximum-likelihood fit of a peak on a background, and its sWeights.

The likelihood is binned much more finely than the narrowest allowed peak, so its cost does not depend on the number
of events. The sWeights use the unbinned masses.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hepmva.evaluation.splot import shapes
from hepmva.evaluation.splot.options import SplotOptions
from hepmva.evaluation.splot.records import FitParameter, MassFit
from hepmva.evaluation.splot.shapes import MassShape, Parameter
from hepmva.utils.arrays import Floats, Ints
from hepmva.utils.errors import InputError

if TYPE_CHECKING:
    from iminuit import Minuit

_BIN_COUNT = 2000
_TEST_BIN_COUNTS = (20, 25, 40, 50, 80, 100, 200)
_CURVE_STEP = 4
_MIN_EVENTS = 50
_MIN_EXPECTED_PER_BIN = 5
_MIN_SIGNIFICANCE = 5.0
_MAX_FAILING_P_VALUE = 1e-6
_MAX_RELATIVE_EXCESS = 0.01
_YIELD_NAMES = ("signal_yield", "background_yield")
_SHAPE_REMEDY = (
    "Try another 'signal' (gaussian, double_gaussian, crystal_ball) or 'background' (exponential, polynomial with a "
    "'degree'), or a 'range' that excludes other peaks and thresholds."
)


def _compute_deviance(counts: Floats | Ints, expected: Floats) -> Floats:
    """Return twice each bin's Poisson log-likelihood ratio to a perfect fit."""
    expected = np.maximum(expected, 1e-100)
    return np.asarray(2 * (expected - counts + counts * np.log(np.maximum(counts, 1) / expected)))


@dataclass(frozen=True, eq=False)
class _Model:
    """Shapes by the name of their yield, and the histogram that they are fitted to."""

    centres: Floats
    counts: Ints
    components: dict[str, MassShape]

    def compute_probabilities(self, values: Mapping[str, float]) -> Floats:
        """Return each component's probability for each bin, with shape (components, bins)."""
        heights = np.array([shape.evaluate(self.centres, values) for shape in self.components.values()])
        return np.asarray(heights / np.maximum(heights.sum(axis=1, keepdims=True), 1e-300))

    def compute_expected(self, values: Mapping[str, float]) -> Floats:
        """Return each component's expected count in each bin."""
        return np.asarray([[values[name]] for name in self.components] * self.compute_probabilities(values))

    def run_migrad(self, starts: Mapping[str, float]) -> Minuit:
        """Run Migrad from `starts`, which has the yields and may override the shapes' initial values."""
        from iminuit import Minuit  # Only runs with sWeights need it.

        total = float(self.counts.sum())
        parameters = {name: Parameter(starts[name], math.sqrt(total), 0, 2 * total) for name in self.components}
        for shape in self.components.values():
            parameters |= shape.parameters

        def compute_cost(values: Floats) -> float:
            expected = self.compute_expected(dict(zip(parameters, values, strict=True))).sum(axis=0)
            return float(_compute_deviance(self.counts, expected).sum())

        initial_values = np.array([starts.get(name, item.start) for name, item in parameters.items()])
        minuit = Minuit(compute_cost, initial_values, name=list(parameters))
        minuit.errors = [item.step for item in parameters.values()]
        minuit.limits = [(item.low, item.high) for item in parameters.values()]
        return minuit.migrad(ncall=3000)

    def estimate_parameters(self, minuit: Minuit) -> dict[str, FitParameter]:
        """Return the fitted parameters, with errors from the Fisher information.

        Hesse underestimates all errors if a parameter is redundant, like the tail of a Gaussian peak. Here, such a
        parameter is constrained by the variance of a uniform distribution between its limits.
        """
        values, parameters = _get_values(minuit), list(minuit.params)
        expected = self.compute_expected(values).sum(axis=0)
        spans = np.array([item.upper_limit - item.lower_limit for item in parameters])
        shifted = (values | {item.name: item.value + 1e-8 * span} for item, span in zip(parameters, spans, strict=True))
        jacobian = np.array([self.compute_expected(point).sum(axis=0) - expected for point in shifted]) / 1e-8
        information = (jacobian / np.maximum(expected, 1e-100)) @ jacobian.T + 12 * np.eye(len(spans))
        errors = spans * np.sqrt(np.diag(np.linalg.inv(information)))
        return {
            item.name: FitParameter(
                value=item.value,
                error=error,
                at_limit=bool(min(item.value - item.lower_limit, item.upper_limit - item.value) < error / 2),
            )
            for item, error in zip(parameters, errors, strict=True)
        }


def _get_values(minuit: Minuit) -> dict[str, float]:
    return {parameter.name: float(parameter.value) for parameter in minuit.params}


def _find_peak(model: _Model, expected: Floats, degree: int) -> tuple[float, float, float]:
    """Return the mean, width and yield of the Gaussian that most improves the background-only fit `expected`.

    Each candidate is a linear least-squares fit, in which the background may change by a polynomial of `degree`.
    """
    centres, span = model.centres, model.centres[-1] - model.centres[0]
    scale = 1 / np.sqrt(expected + 0.05 * expected.mean())
    polynomials = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(centres)), degree)
    basis = np.linalg.qr(polynomials * (expected * scale)[:, None])[0]
    residuals, candidates = (model.counts - expected) * scale, []
    for sigma in np.geomspace(2 * shapes.MIN_RELATIVE_SIGMA, 0.6 * shapes.MAX_RELATIVE_SIGMA, 10) * span:
        means = np.arange(centres[0] + sigma, centres[-1] - sigma, sigma / 2)
        templates = np.exp(-0.5 * np.minimum(((centres - means[:, None]) / sigma) ** 2, 100))
        templates *= scale / templates.sum(axis=1, keepdims=True)
        templates -= templates @ basis @ basis.T
        norms = np.linalg.norm(templates, axis=1)
        significances = templates @ residuals / norms
        best = significances.argmax()
        candidates.append((significances[best], means[best], sigma, significances[best] / norms[best]))
    _, mean, sigma, signal_yield = map(float, max(candidates))
    total = float(model.counts.sum())
    return mean, sigma, min(max(signal_yield, 1.0), 0.9 * total)


def _fit_histogram(options: SplotOptions, centres: Floats, counts: Ints) -> tuple[_Model, Minuit, float]:
    """Return the best model, its minimisation, and its significance against the background alone."""
    total, background = float(counts.sum()), shapes.build_background_shape(options)
    null_model = _Model(centres, counts, {"background_yield": background})
    null_fit = null_model.run_migrad({"background_yield": total})
    expected = null_model.compute_expected(_get_values(null_fit))[0]
    mean, sigma, signal_yield = _find_peak(null_model, expected, len(background.parameters))

    def fit_variants(variants: list[MassShape], starts: Mapping[str, float]) -> tuple[_Model, Minuit]:
        models = [
            _Model(centres, counts, dict(zip(_YIELD_NAMES, (item, background), strict=True))) for item in variants
        ]
        fits = [(model, model.run_migrad(starts)) for model in models]
        # An invalid minimum is preferred only if it is clearly deeper.
        return min(fits, key=lambda fit: fit[1].fval + (not fit[1].valid))

    # A Gaussian converges from a rough start, and then gives the other shapes theirs.
    gaussian = shapes.build_signal_shapes(options.model_copy(update={"signal": "gaussian"}), mean, sigma)
    model, fit = fit_variants(gaussian, {"signal_yield": signal_yield, "background_yield": total - signal_yield})
    if options.signal != "gaussian":
        values = _get_values(fit)
        model, fit = fit_variants(shapes.build_signal_shapes(options, values["mean"], values["sigma"]), values)
    return model, fit, math.sqrt(max(null_fit.fval - fit.fval, 0))


def _check_peak(options: SplotOptions, values: Mapping[str, float], significance: float) -> None:
    """Raise an InputError unless the fit found a significant peak inside the range."""
    (low, high), mean, sigma = options.range, values["mean"], values["sigma"]
    candidate = f"The best candidate, at {mean:.6g} with width {sigma:.3g},"
    if significance < _MIN_SIGNIFICANCE:
        cause = f"has a significance of {significance:.1f}, and {_MIN_SIGNIFICANCE:g} is required"
    elif not low + 1.5 * sigma < mean < high - 1.5 * sigma or sigma > 0.99 * shapes.MAX_RELATIVE_SIGMA * (high - low):
        cause = "is too wide or too close to the edge of the range to be separated from the background"
    elif sigma < 1.01 * shapes.MIN_RELATIVE_SIGMA * (high - low):
        cause = f"is narrower than {shapes.MIN_RELATIVE_SIGMA:.1%} of the range"
    else:
        return
    raise InputError(
        f"the fit found no peak of '{options.variable}' between {low:g} and {high:g}. {candidate} {cause}. "
        "Check that 'range' holds the peak and a sideband on each side, and that the cuts keep the signal."
    )


def _choose_test_bins(expected: Floats, relative_sigma: float) -> Ints:
    """Return the index of the first fit bin in each bin of the chi-square test.

    The bins resolve the peak if there are enough events, and sparse ones are merged.
    """
    target = min(max(2 / relative_sigma, 50), expected.sum() / 20)
    step = _BIN_COUNT // min(_TEST_BIN_COUNTS, key=lambda count: abs(count - target))
    cumulative, starts = np.append(0, expected.cumsum()), [0]
    for start in range(step, _BIN_COUNT, step):
        if min(cumulative[start] - cumulative[starts[-1]], cumulative[-1] - cumulative[start]) >= _MIN_EXPECTED_PER_BIN:
            starts.append(start)
    return np.array(starts)


def _build_sweights(model: _Model, values: Mapping[str, float], mass: Floats) -> tuple[str, str]:
    """Return the expressions of both sWeights, by equations 10 and 14 of Pivk and Le Diberder."""
    components = list(model.components.values())
    norms = np.array([shape.evaluate(model.centres, values).sum() for shape in components])
    densities = np.array([shape.evaluate(mass, values) for shape in components]) / norms[:, None]
    yields = np.array([values[name] for name in model.components])
    # sWeights sum to 1 only at the unbinned optimum of the yields, which Newton's method reaches in a few steps.
    for _ in range(8):
        ratios = densities / np.einsum("i,ij", yields, densities)
        covariance = np.linalg.inv(np.einsum("ik,jk", ratios, ratios))
        previous, yields = yields, np.maximum(yields + covariance @ (ratios.sum(axis=1) - 1), yields / 2)
    texts = [shape.format_expression(values) for shape in components]

    def format_sum(coefficients: Floats) -> str:
        terms = zip((coefficients / norms).tolist(), texts, strict=True)
        return " + ".join(f"({coefficient!r}) * ({text})" for coefficient, text in terms)

    signal, background = (f"({format_sum(row)}) / ({format_sum(previous)})" for row in covariance)
    return signal, background


def fit_mass(options: SplotOptions, mass: Floats) -> MassFit:
    """Fit a peak on a background, without initial values from the user.

    Args:
        options: The range and the shapes.
        mass: The fitted variable of each row. All values are inside the range.

    Returns:
        The fit, with the expressions of its sWeights.

    Raises:
        InputError: There are too few rows, there is no peak, or the fit does not converge or describe the data.
    """
    from scipy.special import chdtrc  # Slow to import, and only runs with sWeights need it.

    low, high = options.range
    if len(mass) < _MIN_EVENTS:
        raise InputError(
            f"only {len(mass)} selected rows have '{options.variable}' between {low:g} and {high:g}, and the fit "
            f"needs {_MIN_EVENTS}. Check the cuts, and whether 'range' has the variable's unit (MeV or GeV)."
        )
    counts, edges = np.histogram(mass, _BIN_COUNT, options.range)
    if max(mass.min() - low, high - mass.max()) > (high - low) / 2:
        raise InputError(
            f"'{options.variable}' is between {mass.min():.6g} and {mass.max():.6g} in the selected rows, which "
            f"leaves most of the range from {low:g} to {high:g} empty. Narrow 'range'."
        )
    model, minuit, significance = _fit_histogram(options, (edges[1:] + edges[:-1]) / 2, counts)
    values = _get_values(minuit)
    _check_peak(options, values, significance)
    components = model.compute_expected(values)
    starts = _choose_test_bins(components.sum(axis=0), values["sigma"] / (high - low))
    observed, expected = np.add.reduceat(counts, starts), np.add.reduceat(components.sum(axis=0), starts)
    pulls = np.sign(observed - expected) * np.sqrt(np.maximum(_compute_deviance(observed, expected), 0))
    chi2, degrees_of_freedom = float(pulls @ pulls), max(len(starts) - minuit.nfit, 1)
    p_value, test_edges = float(chdtrc(degrees_of_freedom, chi2)), np.append(edges[starts], high)
    # With enough events every model has a bad chi-square, so the excess must also matter relative to the peak.
    is_material = chi2 - degrees_of_freedom > _MAX_RELATIVE_EXCESS * significance**2
    if chi2 > options.max_chi2 * degrees_of_freedom and p_value < _MAX_FAILING_P_VALUE and is_material:
        worst = int(np.abs(pulls).argmax())
        raise InputError(
            f"the fit does not describe '{options.variable}': chi2 / ndf = {chi2:.0f} / {degrees_of_freedom}, and "
            f"'max_chi2' is {options.max_chi2:g}. The largest pull is {pulls[worst]:+.1f}, between "
            f"{test_edges[worst]:.6g} and {test_edges[worst + 1]:.6g}. The selected rows span {mass.min():.6g} to "
            f"{mass.max():.6g}. {_SHAPE_REMEDY}"
        )
    if not minuit.valid:
        raise InputError(f"the fit of '{options.variable}' did not converge. {_SHAPE_REMEDY}")
    if values["background_yield"] < 1:
        raise InputError(
            f"the fit of '{options.variable}' found no background, so sWeights are undefined. Remove 'splot' from "
            "a pure signal sample, or widen 'range'."
        )
    densities = components.reshape(2, -1, _CURVE_STEP).mean(axis=2) * _BIN_COUNT / (high - low)
    return MassFit(
        variable=options.variable,
        signal_shape=options.signal,
        background_shape=options.background,
        parameters=model.estimate_parameters(minuit),
        significance=significance,
        chi2=chi2,
        degrees_of_freedom=degrees_of_freedom,
        p_value=p_value,
        edges=tuple(test_edges.tolist()),
        counts=tuple(observed.tolist()),
        pulls=tuple(pulls.tolist()),
        signal_density=tuple(densities[0].tolist()),
        background_density=tuple(densities[1].tolist()),
        sweights=_build_sweights(model, values, mass),
    )
