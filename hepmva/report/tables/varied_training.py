"""The table that compares each method with `train_on_systematics` to the same method without it."""

from collections.abc import Iterator

from hepmva.evaluation.records import AnyResults, MulticlassResults, Results
from hepmva.evaluation.records.sensitivity import Sensitivity
from hepmva.evaluation.records.varied_training import VariedTraining
from hepmva.report.tables.cells import (
    Table,
    TableCell,
    make_error_cell,
    make_estimate_cell,
    make_flag_cell,
    make_number_cell,
    make_text_cell,
)

_NOTE = (
    "Z is the expected significance. The gain is the difference in Z from the row above, paired on the same events, "
    "and is significant if it exceeds twice its uncertainty."
)


def _build_rows(results: Results | MulticlassResults, name: str, record: VariedTraining) -> Iterator[list[TableCell]]:
    for key, sources, gain in ((record.reference, (), None), (name, record.sources, record.significance_gain)):
        method = results.methods[key]
        fit = method.sensitivity or Sensitivity()
        yield [
            make_text_cell("method", "Method", key),
            make_text_cell("trained_on", "Trained on", ", ".join(("nominal", *sources))),
            make_estimate_cell("auc", results.figure_name, method.figure),
            make_number_cell("significance_stat_only", "Z, stat. only", fit.significance_stat_only, ".3g"),
            make_error_cell("significance", "Z", fit.significance, fit.significance_error),
            make_estimate_cell("significance_gain", "Gain", gain),
            make_flag_cell("significant", "Significant", gain.significant if gain else None),
            make_number_cell("upper_limit", "Limit on mu", fit.upper_limit, ".3g"),
        ]


def build_varied_training_table(results: AnyResults) -> Table:
    """Return two rows for each method of `results` that trains on varied events: its reference's and its own."""
    rows = list[list[TableCell]]()
    if results.task != "regression":
        for name in results.ranking:
            if record := results.methods[name].varied_training:
                rows += _build_rows(results, name, record)
    return Table.from_cells("varied_training", "Training on varied events", rows, _NOTE)
