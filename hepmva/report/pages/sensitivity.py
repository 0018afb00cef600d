"""The report section of the binned fit."""

from collections.abc import Iterator, Sequence
from functools import partial

from hepmva.evaluation.records import AnyResults, Channel, RankedVariable, Results
from hepmva.evaluation.records.sensitivity import Sensitivity
from hepmva.evaluation.sensitivity.workspace import list_sources, sum_shifts
from hepmva.report.colors import METHOD_COLORS
from hepmva.report.figures import sensitivity as figures
from hepmva.report.figures.models import plot_variable_ranking
from hepmva.report.figures.text import escape_text
from hepmva.report.page import Block, Gallery, Plot, Section
from hepmva.report.pages.hypotheses import group_scans
from hepmva.report.pages.shared import collapse_if_long
from hepmva.report.tables import sensitivity as tables
from hepmva.report.tables.varied_training import build_varied_training_table
from hepmva.utils.hypotheses import append_hypothesis, format_hypothesis

_MAX_PLOTTED_IMPACTS = 20


def _create_impact_plots(method: str, record: Sensitivity) -> Iterator[Plot]:
    impacts = sorted(tables.list_impacts(record), key=lambda item: -item[1])[:_MAX_PLOTTED_IMPACTS]
    if impacts:
        entries = [RankedVariable(name=name, value=value, error=0.0) for name, value in impacts]
        labels = [escape_text(entry.name) for entry in entries]
        draw = partial(plot_variable_ranking, entries, labels, "Impact on the signal strength", METHOD_COLORS[0])
        yield Plot(f"impacts_{method}", "Impacts", draw, method=method)


def _create_limit_plots(results: Results, method: str) -> Iterator[Plot]:
    for parameter in results.hypotheses[0].hypothesis if results.hypotheses else ():
        for fixed, entries in group_scans(results, parameter):
            x = [entry.hypothesis[parameter] for entry in entries]
            bands = [(entry.methods[method].sensitivity or Sensitivity()).upper_limit_bands for entry in entries]
            if len(set(x)) > 1 and any(bands):
                title = ", ".join(filter(None, (method, format_hypothesis(fixed))))
                draw = partial(figures.plot_limits, x, bands, parameter, title)
                yield Plot(
                    append_hypothesis(f"limit_{parameter}", fixed).rstrip("_"), "Expected limit", draw, method=method
                )


def _create_variation_plots(method: str, channels: Sequence[Channel], record: Sensitivity) -> Iterator[Plot]:
    for source in sorted(list_sources(channels), key=lambda source: -record.impacts.get(source, 0)):
        for name in ("signal", "background"):
            if sum_shifts(channels, name, source)[0].any():
                draw = partial(figures.plot_variation, method, channels, name, source)
                yield Plot(f"variation_{source}_{name}", f"{source}, {name}", draw, method=method)


def build_sensitivity_section(results: AnyResults) -> Section:
    """Return the sensitivity of each method in `results`, and the figures of the best one. Empty without a fit."""
    best, records = results.ranking[0], tables.get_sensitivities(results)
    if results.task == "regression" or not records or not (bins := results.methods[best].score_bins):
        return Section("Sensitivity", [])
    channels = bins.get_channels()
    caption = "The band has the statistical and systematic uncertainties of the background, in quadrature."
    plots = [
        *(_create_limit_plots(results, best) if results.task == "binary" else ()),
        Plot(f"prefit_{best}", "Pre-fit yields", partial(figures.plot_prefit_stack, best, channels), caption, best),
        *_create_impact_plots(best, records[best]),
    ]
    note = "Largest impact first. A ratio's band is the statistical uncertainty of the difference from the nominal."
    blocks: list[Block] = [
        tables.build_sensitivity_table(results),
        build_varied_training_table(results),
        collapse_if_long(tables.build_limit_table(results, results.ranking)),
        Gallery(f"The fit of {best}", plots),
        collapse_if_long(tables.build_impact_table(results, results.ranking)),
        Gallery("Variations", list(_create_variation_plots(best, channels, records[best])), note),
    ]
    observations = "the unblinded data" if records[best].observations == "data" else "Asimov data"
    introduction = (
        f"All values here are expected ones. The workspaces in templates/ have {observations} as observations."
    )
    return Section("Sensitivity", blocks, introduction)
