"""A test of the assumption behind sWeights: within signal and within background, no input depends on the mass.

A plain correlation with the mass would flag every input that separates the classes. Under the assumption, the mean of
any function of an input at mass m is linear in the signal fraction r(m). So the test regresses the input's rank on r
and 1 - r, and on their products with two Legendre polynomials of the mass quantile in each component. The
coefficients of those products must vanish.
"""

from collections.abc import Mapping

import numpy as np

from hepmva.evaluation.splot.records import MassDependence, MassFit
from hepmva.utils.arrays import Array, Floats

_MAX_ROWS = 200_000
_MAX_FALSE_ALARM_RATE = 0.002
_MIN_EFFECT = 0.05
# The columns of the design matrix that hold the signal's and the background's polynomials.
_COMPONENT_TERMS = (slice(1, 3), slice(4, 6))


def _build_design(fit: MassFit, mass: Floats) -> Floats:
    """Return each component's fraction at `mass`, times 1 and times two orthonormal polynomials of its quantile."""
    densities = np.array([fit.signal_density, fit.background_density])
    edges = np.linspace(fit.edges[0], fit.edges[-1], densities.shape[1] + 1)
    columns = []
    for density in densities:
        fraction = np.interp(mass, (edges[1:] + edges[:-1]) / 2, density / densities.sum(axis=0))
        quantile = np.interp(mass, edges, np.append(0, density.cumsum()) / density.sum())
        columns.append(fraction[:, None] * np.polynomial.legendre.legvander(2 * quantile - 1, 2) * np.sqrt([1, 3, 5]))
    return np.hstack(columns)


def _test_component_terms(design: Floats, solver: Floats, statistic: Floats) -> list[tuple[float, float]]:
    """Return the effect size and the Wald test's p-value for each component, with a sandwich covariance."""
    if statistic.std() < 1e-9:
        return [(0.0, 1.0)] * 2
    statistic = (statistic - statistic.mean()) / statistic.std()
    coefficients = solver @ statistic
    influence = solver * (statistic - design @ coefficients)
    covariance, tests = influence @ influence.T, []
    for terms in _COMPONENT_TERMS:
        chi2 = coefficients[terms] @ np.linalg.pinv(covariance[terms, terms]) @ coefficients[terms]
        tests.append((float(np.linalg.norm(coefficients[terms])), float(np.exp(-chi2 / 2))))
    return tests


def measure_mass_dependence(fit: MassFit, mass: Floats, variables: Mapping[str, Array]) -> dict[str, MassDependence]:
    """Test whether the location or the spread of each input depends on the fitted variable.

    Args:
        fit: The mass fit.
        mass: The fitted variable of each row.
        variables: The inputs of the same rows, by name. A missing value ranks above all others.

    Returns:
        The test of each input, by name.
    """
    rows = slice(None, None, 1 + len(mass) // _MAX_ROWS)
    design = _build_design(fit, mass[rows])
    solver, records = np.linalg.pinv(design), {}
    for name, column in variables.items():
        _, indices, counts = np.unique(column[rows], return_inverse=True, return_counts=True)
        rank = (counts.cumsum() - counts / 2)[indices] / len(indices)
        tests = np.array([_test_component_terms(design, solver, statistic) for statistic in (rank, (rank - 0.5) ** 2)])
        effects, p_values = tests[..., 0], np.minimum(tests[..., 1] * tests[..., 1].size, 1)
        signal, background = effects[p_values.argmin(axis=0), [0, 1]].tolist()
        records[name] = MassDependence(
            signal=signal,
            background=background,
            p_value=p_values.min(),
            is_dependent=bool(np.any((effects > _MIN_EFFECT) & (p_values * len(variables) < _MAX_FALSE_ALARM_RATE))),
        )
    return records
