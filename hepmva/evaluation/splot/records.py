"""The records of a mass fit."""

from hepmva.predictors.diagnostics import Record


class FitParameter(Record):
    """A fitted parameter, in the units of the fitted variable."""

    value: float
    error: float
    at_limit: bool = False
    """Whether it is within half its error of a limit, where that error is unreliable."""


class MassDependence(Record):
    """How much an input variable depends on the fitted variable within signal and within background."""

    signal: float
    """The RMS change of its mean rank across the peak, in standard deviations of the rank."""
    background: float
    """The same across the background. For a linear dependence, this is about the rank correlation."""
    p_value: float
    """The p-value of independence in both components."""
    is_dependent: bool
    """Whether the dependence is both significant and large enough to bias sWeighted distributions."""


class MassFit(Record):
    """The fit from which a sample's sWeights were computed."""

    variable: str
    """The fitted expression."""
    signal_shape: str
    background_shape: str
    parameters: dict[str, FitParameter]
    """`signal_yield`, `background_yield` and the parameters of both shapes."""
    significance: float
    """The peak's local significance: sqrt(2 ln(likelihood ratio)) against a fit without signal."""
    chi2: float
    """The sum of the squared `pulls`."""
    degrees_of_freedom: int
    p_value: float
    edges: tuple[float, ...]
    """The edges of the bins of the goodness-of-fit test, which span the fit range."""
    counts: tuple[int, ...]
    """The observed number of rows in each bin."""
    pulls: tuple[float, ...]
    """The signed square root of each bin's Poisson deviance."""
    signal_density: tuple[float, ...]
    """The fitted signal events per unit of the variable, at the centres of equal intervals of the range."""
    background_density: tuple[float, ...]
    sweights: tuple[str, str]
    """The signal and background sWeights inside the range, as TTreeFormula expressions of `splot_variable`."""
    dependence: dict[str, MassDependence] = {}  # noqa: RUF012
    """The test of each input variable, by name."""
