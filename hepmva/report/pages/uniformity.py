"""The report section of a run that uses `uniform_in`."""

from collections import defaultdict
from functools import partial

from hepmva.evaluation.records import Results
from hepmva.report.figures.text import get_variable_label
from hepmva.report.figures.uniformity import plot_efficiency_profiles
from hepmva.report.page import Gallery, Plot, Section
from hepmva.report.pages.shared import collapse_if_long
from hepmva.report.tables.shared import iter_ranked
from hepmva.report.tables.uniformity import build_nonuniformity_table, build_uniformity_table

_CUT_NOTE = "Each class is cut at 50% and at 10% of its own efficiency, and is shown in its own 8 quantile bins."


def build_uniformity_section(results: Results) -> Section:
    """Return the section on the methods of `results` that have `uniform_in`. It is empty if there are none."""
    records = {name: method.uniformity for name, method in iter_ranked(results) if method.uniformity}
    references = {record.reference for record in records.values()}
    infos, plots = results.run.variables | results.run.spectators, defaultdict(list)
    for name, record in records.items():
        by_spectator = defaultdict(list)
        for dependence in record.dependences:
            if dependence.profiles and (record.uniform_in or name in references):
                by_spectator[dependence.spectators[0]].append(dependence)
        for spectator, dependences in by_spectator.items():
            label = get_variable_label(spectator, infos[spectator]) if spectator in infos else spectator
            parts = (f"{item.nonuniformity:.2f} for {item.class_name} (floor {item.floor:.2f})" for item in dependences)
            draw = partial(plot_efficiency_profiles, name, dependences, label)
            caption = f"Nonuniformity {' and '.join(parts)}."
            plots[spectator].append(Plot(f"efficiency_{spectator}_{name}", name, draw, caption, name))
    galleries = [Gallery(f"Efficiency vs. {spectator}", items, _CUT_NOTE) for spectator, items in plots.items()]
    return Section(
        "Uniformity",
        [build_uniformity_table(results), *galleries, collapse_if_long(build_nonuniformity_table(results))],
    )
