"""The record of a method's expected sensitivity in a binned fit."""

from typing import Literal

from pydantic import Field

from hepmva.evaluation.records.common import Numbers
from hepmva.predictors.diagnostics import Record

RANKED_BY_SENSITIVITY = "expected significance"


class Sensitivity(Record):
    """The results of pyhf fits to Asimov data. `mu` is the signal strength. A failed fit gives None."""

    significance: float | None = None
    """The median discovery significance for `mu` = 1, with all nuisance parameters profiled."""
    significance_error: float | None = None
    """The uncertainty of `significance` from the finite number of simulated events."""
    significance_stat_only: float | None = None
    """The significance with all nuisance parameters fixed, including those of the simulation's statistics."""
    upper_limit: float | None = None
    """The median 95% CLs upper limit on `mu`, if there is no signal."""
    upper_limit_bands: Numbers = ()
    """The expected limits at -2, -1, 0, +1 and +2 standard deviations. Empty if the fit of one failed."""
    mu_error: float | None = None
    """The uncertainty of `mu` at `mu` = 1, from the Hessian."""
    mu_error_stat_only: float | None = None
    """The same with all nuisance parameters fixed."""
    impacts: dict[str, float] = Field(default_factory=dict)
    """By source, largest first: the absolute shift of `mu` if the source moves by its post-fit uncertainty."""
    constraints: dict[str, float] = Field(default_factory=dict)
    """By source: its post-fit uncertainty, in units of the pre-fit one."""
    simulation_impact: float | None = None
    """The part of `mu_error`, in quadrature, that is due to the templates' statistical uncertainties."""
    observations: Literal["asimov", "data"] = "asimov"
    """What the workspace holds as observations. The values above never use observed data."""
    failures: tuple[str, ...] = ()
    """A sentence for each fit that failed."""
    warnings: tuple[str, ...] = ()
    """A sentence for each adjustment of the templates, and for each limitation of the values."""
