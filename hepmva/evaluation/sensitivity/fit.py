"""The expected significance, limit and impacts of one method, from the asymptotic formulae of arXiv:1007.1727."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyhf
from scipy.optimize import newton
from scipy.special import ndtr, ndtri

from hepmva.evaluation.findings.wording import format_names
from hepmva.evaluation.records import Channel, ScoreBins
from hepmva.evaluation.records.sensitivity import Sensitivity
from hepmva.evaluation.sensitivity.likelihood import AsimovLikelihood
from hepmva.evaluation.sensitivity.ranking import SensitivityFit
from hepmva.evaluation.sensitivity.template_checks import check_templates, list_one_sided_sources
from hepmva.evaluation.sensitivity.workspace import (
    build_pyhf_workspace,
    list_sources,
    regularise_channel,
    sum_class,
    sum_shifts,
)
from hepmva.utils.arrays import Floats

_CLS_THRESHOLD = 0.05
_LIMIT_TOLERANCE = 5e-3
"""The last secant step in ln(mu). The remaining error is much smaller."""
_MIN_FITTED_SIGNIFICANCE = 0.01
"""Below this the likelihood is quadratic, and its ratio is lost in the optimiser's tolerance."""


class _MethodFits:
    """The fits of one workspace. Each `compute_` method returns fields of `Sensitivity`."""

    def __init__(self, bins: ScoreBins, channels: Sequence[Channel]) -> None:
        workspace = pyhf.Workspace(build_pyhf_workspace(bins), validate=False)
        model = workspace.model(validate=False)
        batch_model = workspace.model(batch_size=model.config.npars, validate=False)
        self._config, self._channels = model.config, channels
        self._with_signal, self._without_signal = (AsimovLikelihood(model, batch_model, mu) for mu in (1.0, 0.0))
        self._poi: int = model.config.poi_index
        sources = {name for name, kind in model.config.modifiers if kind in ("normsys", "histosys")}
        self._sources: dict[str, int] = {name: model.config.par_slice(name).start for name in sorted(sources)}
        self._one_sided = [self._sources[name] for name in list_one_sided_sources(channels)]
        self._limit_ratios: dict[float, float] = {}
        self._lower_limits: list[float] = []
        self.gradients: Floats | None = None
        self.variation_variance = 0.0
        self.warnings: list[str] = []

    def _profile_likelihood(self, likelihood: AsimovLikelihood, mu: float) -> tuple[float, Floats]:
        """A one-sided source has a minimum on each side of 0, so the fit also starts on both."""
        starts = [{}, *(dict.fromkeys(self._one_sided, value) for value in (1.0, -1.0) if self._one_sided)]
        return min((likelihood.fit_conditionally(self._poi, mu, start) for start in starts), key=lambda fit: fit[0])

    def compute_significance(self) -> dict[str, Any]:
        likelihood = self._with_signal
        significance = float(likelihood.covariance[self._poi, self._poi] ** -0.5)
        ratio, fitted = self._profile_likelihood(likelihood, 0.0)
        if significance > _MIN_FITTED_SIGNIFICANCE:
            significance = math.sqrt(ratio)
        is_at_bound = np.isclose(fitted[:, None], likelihood.bounds, rtol=1e-4, atol=0).any(axis=1)
        if names := [self._config.par_names[index] for index in np.flatnonzero(is_at_bound) if index != self._poi]:
            self.warnings.append(
                f"The fit without signal pulls {format_names(names)} to a bound, so the significance may be too high."
            )
        return {"significance": significance, "significance_error": self._propagate_errors(fitted, significance)}

    def _propagate_errors(self, fitted: Floats, significance: float) -> float:
        """At a minimum the nuisance parameters are stationary, so only the Poisson terms are differentiated."""
        channels = self._channels
        signal, background = sum_class(channels, "signal"), sum_class(channels, "background")
        prediction = np.asarray(self._with_signal.model.expected_actualdata(fitted))
        prediction = np.concatenate([prediction[self._config.channel_slices[item.name]] for item in channels])
        excess = (signal + background) / prediction - 1
        by_signal = np.log1p(excess) / significance
        self.gradients = np.array(
            [by_signal * (signal > 0), by_signal - excess * prediction / background / significance]
        )
        for source in set(list_sources(channels)) & set(self._sources):
            pull = fitted[self._sources[source]]
            variances = sum_shifts(channels, "background", source)[1][int(pull < 0)]
            self.variation_variance += float(np.sum((pull * excess / significance) ** 2 * variances))
        squares = [sum_class(channels, name, "sum_squared_weights") for name in ("signal", "background")]
        return math.sqrt(np.sum(self.gradients**2 * squares) + self.variation_variance)

    def _find_limit(self, sigmas: int) -> float:
        """On background-only Asimov data, CLs reaches its threshold at a known sqrt(q_mu) for each band."""
        likelihood, ratios = self._without_signal, self._limit_ratios
        target = ndtri(1 - _CLS_THRESHOLD * ndtr(sigmas)) + sigmas

        def compute_residual(log_mu: float) -> float:
            if log_mu not in ratios:
                ratios[log_mu] = self._profile_likelihood(likelihood, math.exp(log_mu))[0]
            return math.log(ratios[log_mu]) / 2 - math.log(target)

        # The second term is the scale of the limit in a search without background.
        signal = sum_class(self._channels, "signal")
        sigma = max(math.sqrt(likelihood.covariance[self._poi, self._poi]), 0.5 / signal.sum())
        # Each search starts at the last point of the previous one, whose fit is stored.
        log_mu = next(reversed(ratios), math.log(sigma * target))
        second = log_mu - compute_residual(log_mu) + _LIMIT_TOLERANCE
        return math.exp(newton(compute_residual, log_mu, x1=second, tol=_LIMIT_TOLERANCE))

    def compute_limit(self) -> dict[str, Any]:
        self._lower_limits = [self._find_limit(sigmas) for sigmas in (-2, -1, 0)]
        return {"upper_limit": self._lower_limits[-1]}

    def compute_upper_bands(self) -> dict[str, Any]:
        """A large uncertainty of the signal can make these infinite while the median is finite."""
        if not self._lower_limits:
            return {}
        return {"upper_limit_bands": (*self._lower_limits, self._find_limit(1), self._find_limit(2))}

    def compute_errors(self) -> dict[str, Any]:
        likelihood, poi = self._with_signal, self._poi
        nuisances = set(range(self._config.npars)) - {poi}
        variance, stat_only, without_simulation = (
            float(likelihood.compute_covariance(fixed)[poi, poi])
            for fixed in ((), nuisances, nuisances - set(self._sources.values()))
        )
        no_signal = np.where(np.arange(self._config.npars) == poi, 0.0, likelihood.truth)
        significance = stat_only**-0.5
        if significance > _MIN_FITTED_SIGNIFICANCE:
            significance = math.sqrt(likelihood.compute_ratio(no_signal))
        return {
            "significance_stat_only": significance,
            "mu_error": math.sqrt(variance),
            "mu_error_stat_only": math.sqrt(stat_only),
            "simulation_impact": math.sqrt(max(variance - without_simulation, 0)),
        }

    def compute_impacts(self) -> dict[str, Any]:
        likelihood, impacts, constraints = self._with_signal, {}, {}
        for name, index in self._sources.items():
            constraints[name] = error = math.sqrt(likelihood.covariance[index, index])
            impacts[name] = abs(float(likelihood.covariance[self._poi, index])) / error
            if index in self._one_sided:  # The Hessian has only the antisymmetric part of a variation.
                refits = (likelihood.fit_conditionally(index, value)[1] for value in (error, -error))
                impacts[name] = max(abs(float(fitted[self._poi]) - 1) for fitted in refits)
        return {"impacts": dict(sorted(impacts.items(), key=lambda item: -item[1])), "constraints": constraints}


def compute_sensitivity(bins: ScoreBins) -> SensitivityFit:
    """Fit the workspace of `bins` to Asimov data. A fit that fails is listed in the record, and raises no error."""
    channels = [regularise_channel(channel) for channel in bins.get_channels()]
    warnings = list(check_templates(bins.get_channels(), channels))
    fields: dict[str, Any] = {"observations": "data" if channels[0].observed else "asimov"}
    if not sum_class(channels, "signal").any():
        failure = "No bin has both signal and background, so nothing was fitted."
        return SensitivityFit(Sensitivity(**fields, failures=(failure,), warnings=tuple(warnings)))
    fits, failures = _MethodFits(bins, channels), []
    steps: dict[str, Callable[[], dict[str, Any]]] = {
        "error on mu": fits.compute_errors,
        "significance": fits.compute_significance,
        "upper limit": fits.compute_limit,
        "bands of the upper limit": fits.compute_upper_bands,
        "impacts": fits.compute_impacts,
    }
    for name, compute in steps.items():
        try:
            fields |= compute()
        except (pyhf.exceptions.FailedMinimization, RuntimeError, ValueError, OverflowError) as error:
            failures.append(f"The fit for the {name} failed: {str(error).rstrip('.')}.")
    record = Sensitivity(**fields, failures=tuple(failures), warnings=(*warnings, *fits.warnings))
    return SensitivityFit(record, fits.gradients, fits.variation_variance)
