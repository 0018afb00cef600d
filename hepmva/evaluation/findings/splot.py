"""Findings about the mass fits from which sWeights were computed."""

from collections.abc import Iterator

from hepmva.evaluation.findings.wording import format_names, make_findings
from hepmva.evaluation.records import AnyResults, Finding

_MIN_P_VALUE = 0.001


def check_mass_fits(results: AnyResults) -> Iterator[Finding]:
    """Yield a warning for each poor mass fit of `results`, and for the inputs that depend on its variable."""
    for names, fit in results.group_mass_fits():
        yield from make_findings(
            "warning",
            "poor mass fit",
            names if fit.p_value < _MIN_P_VALUE else (),
            f"The fit of {{}} describes {fit.variable} poorly (chi2 / ndf = {fit.chi2:.0f} / "
            f"{fit.degrees_of_freedom}), so its sWeights mix signal and background. Inspect the pulls, and try "
            "another 'signal', 'background' or 'range' in 'splot'.",
        )
        yield from make_findings(
            "warning",
            "depends on the mass",
            [name for name, test in fit.dependence.items() if test.is_dependent],
            f"The distribution of {{}} depends on {fit.variable} within the signal or the background of "
            f"{format_names(names)}. sWeights assume independence, so the sWeighted distributions and the metrics "
            "are biased, and a classifier can learn the weights themselves. Remove these inputs, or narrow the "
            "'range' of 'splot'.",
        )
