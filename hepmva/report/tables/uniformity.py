"""The tables of a run that uses `uniform_in`."""

from hepmva.evaluation.records import Results
from hepmva.report.tables.cells import Table, make_estimate_cell, make_flag_cell, make_number_cell, make_text_cell
from hepmva.report.tables.main import make_method_cell
from hepmva.report.tables.shared import iter_ranked

_FLOOR_NOTE = (
    "Nonuniformity is the RMS relative deviation of the efficiency over 8 quantile bins (16 for two spectators), at "
    "50% and 10% efficiency. The floor is its value for a uniform score, from the statistics of the test set."
)


def build_uniformity_table(results: Results) -> Table:
    """Return the nonuniformity that each method of `results` with `uniform_in` reached, and its cost in AUC."""
    rows = []
    for name, method in iter_ranked(results):
        if not (uniformity := method.uniformity):
            continue
        change = make_estimate_cell("auc_change", "AUC change", uniformity.auc_change)
        reference = uniformity.reference or f"{name} without uniform_in"
        rows += [
            [
                make_method_cell(name),
                make_text_cell("spectator", "Uniform in", ", ".join(dependence.spectators)),
                make_text_cell("class", "Class", dependence.class_name),
                make_number_cell("nonuniformity", "Nonuniformity", dependence.nonuniformity, ".3f"),
                make_number_cell("floor", "Floor", dependence.floor, ".3f"),
                change,
                make_text_cell("reference", "Relative to", reference),
            ]
            for dependence in uniformity.get_protected()
        ]
    note = f"{_FLOOR_NOTE} The AUC change is relative to the same method without uniform_in."
    return Table.from_cells("uniformity", "Uniformity and its cost", rows, note)


def build_nonuniformity_table(results: Results) -> Table:
    """Return the nonuniformity of every method of `results`, for each class and each spectator that was measured."""
    rows = [
        [
            make_method_cell(name),
            make_text_cell("spectator", "Spectator", ", ".join(dependence.spectators)),
            make_text_cell("class", "Class", dependence.class_name),
            make_flag_cell("protected", "Protected", dependence in method.uniformity.get_protected()),
            make_number_cell("nonuniformity", "Nonuniformity", dependence.nonuniformity, ".3f"),
            make_number_cell("floor", "Floor", dependence.floor, ".3f"),
        ]
        for name, method in iter_ranked(results)
        if method.uniformity
        for dependence in method.uniformity.dependences
    ]
    return Table.from_cells("nonuniformity", "Nonuniformity of all methods", rows, _FLOOR_NOTE)
