"""Findings about the bins of a fit."""

from collections.abc import Iterator

from hepmva.evaluation.findings.wording import make_findings
from hepmva.evaluation.records import AnyResults, Finding


def check_templates(results: AnyResults) -> Iterator[Finding]:
    """Yield the findings on the requested bins of `results` that have too little background."""
    if results.task == "regression":
        return
    requested = {
        name: bins for name, method in results.methods.items() if (bins := method.score_bins) and bins.channels
    }
    yield from make_findings(
        "warning",
        "sparse fit bins",
        [name for name, bins in requested.items() if not bins.enough_background],
        "A bin in the fit templates of {} has less background than 'min_background_events' or 'min_background_yield' "
        "of 'templates', so a fit is unreliable. Use wider bins, or more background events.",
    )
    yield from make_findings(
        "note",
        "merged fit bins",
        [name for name, bins in requested.items() if any(channel.merged_edges for channel in bins.channels)],
        "Bins of the observable with too little background were merged in the fit templates of {}.",
    )
