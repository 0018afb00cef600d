"""Findings: the problems, warnings and notes that a run reports about itself."""

from collections.abc import Iterable
from typing import get_args

from hepmva.evaluation.findings.categories import check_categories
from hepmva.evaluation.findings.lists_and_images import check_structures
from hepmva.evaluation.findings.methods import check_methods
from hepmva.evaluation.findings.samples import check_samples
from hepmva.evaluation.findings.signal_region import check_signal_region
from hepmva.evaluation.findings.splot import check_mass_fits
from hepmva.evaluation.findings.templates import check_templates
from hepmva.evaluation.findings.variables import check_variables
from hepmva.evaluation.inputs import ScoredEvents
from hepmva.evaluation.records import AnyResults, Finding, Severity
from hepmva.evaluation.statistics.weighted_sample import WeightedSample


def run_diagnostics(results: AnyResults, events: ScoredEvents, test: WeightedSample) -> tuple[Finding, ...]:
    """Run every diagnostic check.

    Args:
        results: The results of the run.
        events: The scored events of the run.
        test: The simulated test sample.

    Returns:
        The findings, most severe first.
    """
    findings = [
        *check_methods(results),
        *check_categories(results),
        *check_variables(results, events, test),
        *check_structures(results),
        *check_samples(results, test),
        *check_mass_fits(results),
        *check_templates(results),
        *check_signal_region(results, events),
    ]
    return sort_findings(findings)


def sort_findings(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Return `findings` with the most severe first."""
    return tuple(sorted(findings, key=lambda finding: get_args(Severity.__value__).index(finding.severity)))
