"""The summary table of reweighted samples."""

from collections.abc import Mapping

from hepmva.evaluation.records import Reweighting
from hepmva.report.tables.cells import Table, make_estimate_cell, make_number_cell, make_text_cell


def build_reweighting_table(results: Mapping[str, Reweighting]) -> Table:
    """Return the two-sample test and the effective events of each reweighting in `results`."""
    rows = [
        [
            make_text_cell("sample", "Sample", name),
            make_text_cell("target", "Target", result.target),
            make_text_cell("applied_to", "Applied to", "training only" if result.training_only else "all results"),
            make_estimate_cell("auc_before", "AUC before", result.auc_before),
            make_estimate_cell("auc_after", "AUC after", result.auc_after),
            make_number_cell("effective_events_before", "Eff. events before", result.effective_events_before, ",.0f"),
            make_number_cell("effective_events_after", "Eff. events after", result.effective_events_after, ",.0f"),
            make_number_cell("max_factor", "Max factor", result.max_factor, ".3g"),
        ]
        for name, result in results.items()
    ]
    note = "The AUC is that of a classifier between the sample and its target: 0.5 means that they match."
    return Table.from_cells("reweighting", "Reweighting", rows, note)
