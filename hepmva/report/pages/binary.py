"""The report of a binary classification."""

from collections.abc import Iterator, Mapping
from functools import partial

from hepmva.evaluation.hypotheses import describe_summed_samples
from hepmva.evaluation.records import DataComparison, Results, VariableSummary, WorkingPoint
from hepmva.predictors.diagnostics import Marginal
from hepmva.report.colors import LIMIT_LINE, LineStyle, assign_line_styles
from hepmva.report.figures import histograms, scores, variables
from hepmva.report.figures.text import get_variable_label
from hepmva.report.page import Block, CollapsedTable, Gallery, Page, Plot, Section
from hepmva.report.pages import shared
from hepmva.report.pages.categories import build_category_section
from hepmva.report.pages.hypotheses import build_hypothesis_section
from hepmva.report.pages.lists_and_images import build_structure_section
from hepmva.report.pages.roc import DEFAULT_TARGET, create_roc_curve, create_roc_explorer
from hepmva.report.pages.shared import collapse_if_long
from hepmva.report.pages.signal_region import build_region_section
from hepmva.report.pages.templates import build_template_blocks
from hepmva.report.pages.uniformity import build_uniformity_section
from hepmva.report.tables import binary as details
from hepmva.report.tables import main as tables
from hepmva.report.tables.cells import format_with_error
from hepmva.report.tables.shared import build_fold_table, iter_ranked
from hepmva.report.tables.signal_region import describe_region
from hepmva.report.tables.systematics import build_systematic_table

_LIMIT_NAME = "True likelihood ratio"


def build_binary_page(results: Results) -> Page:
    """Return the page for the binary classification `results`."""
    styles, point = assign_line_styles(results.methods), _get_headline_point(results)
    score_plots = [
        shared.create_overtraining_plot(name, method.overtraining, partial(scores.plot_overtraining, name, method))
        for name, method in iter_ranked(results)
    ]
    distributions = Gallery("Training and test scores", score_plots)
    note = f"Test events, most separating variable first. {shared.OVERFLOW_NOTE}"
    inputs = Gallery("Distributions", list(_create_input_plots(results)), note)
    sections = [
        build_hypothesis_section(results, styles),
        _build_comparison_section(results, styles, point),
        _build_working_point_section(results, point),
        build_region_section(results),
        build_category_section(results),
        shared.build_overtraining_section(results, styles, [details.build_overtraining_table(results), distributions]),
        _build_cut_scan_section(results, styles),
        shared.build_variable_section(results, styles, [inputs], "Separation", details.build_variable_table(results)),
        build_structure_section(results),
        shared.build_study_section(results, styles),
        shared.build_model_section(results),
        _build_spectator_section(results),
        build_uniformity_section(results),
        _build_data_section(results),
        _build_score_section(results, styles),
        shared.build_sample_section(results),
    ]
    context = {"results": results, "point": point, "significance": point and tables.describe_significance(point)}
    context["region_note"] = describe_region(results.run)
    context["summed_samples"] = describe_summed_samples(results.samples)
    return Page("binary.html", results.run, {_LIMIT_NAME: LIMIT_LINE, **styles}, sections, context)


def _get_headline_point(results: Results) -> WorkingPoint | None:
    """Return the best method's first reachable working point."""
    points = results.methods[results.ranking[0]].working_points
    return next((point for point in points if point.status == "ok"), None)


def _build_comparison_section(results: Results, styles: Mapping[str, LineStyle], point: WorkingPoint | None) -> Section:
    curves = [create_roc_curve(name, styles[name], method, results) for name, method in iter_ranked(results)]
    limits = [create_roc_curve(_LIMIT_NAME, LIMIT_LINE, results.limit, results)] if results.limit else []
    target = point.signal_efficiency if point and point.signal_efficiency else DEFAULT_TARGET
    blocks: list[Block] = [
        create_roc_explorer(curves + limits, target=target),
        tables.build_ranking_table(results),
        details.build_auc_table(results),
        details.build_benchmark_table(results),
        shared.build_ranking_gallery(results, styles, results.limit.auc if results.limit else None),
        build_fold_table(results),
    ]
    return Section("Comparison", blocks)


def _build_working_point_section(results: Results, point: WorkingPoint | None) -> Section:
    best, points = results.ranking[0], tables.get_ranked_points(results)
    blocks: list[Block] = [
        tables.build_wide_working_point_table(points, results.run.normalised),
        tables.build_cut_string_table(points),
    ]
    if point:
        blocks += [details.build_point_yield_table(best, point), details.build_point_confusion_table(best, point)]
    blocks.append(shared.collapse_if_long(build_systematic_table(results, results.ranking)))
    detail_tables = (
        details.build_optimum_table(results),
        details.build_confusion_table(results),
        details.build_yield_table(results),
    )
    return Section("Working points", [*blocks, *map(CollapsedTable, detail_tables)])


def _build_cut_scan_section(results: Results, styles: Mapping[str, LineStyle]) -> Section:
    note = (
        f"Curves stop where fewer than {results.min_background_events:g} effective background events pass. "
        "Their maxima are biased upwards by the choice of cut, so quote an optimised working point instead."
    )
    if not results.run.normalised:
        note += " " + tables.UNNORMALISED_NOTE
    scans = [
        Plot(f"cut_scan_{name}", name, partial(scores.plot_cut_scan, name, method), method=name)
        for name, method in iter_ranked(results)
    ]
    records = {name: method.scan for name, method in iter_ranked(results)}
    draw = partial(scores.plot_significance, records, styles, normalised=results.run.normalised)
    significances = [
        Plot("significance_by_cut", "Significance vs. cut", partial(draw, by_cut=True)),
        Plot("significance_by_efficiency", "Significance vs. signal efficiency", partial(draw, by_cut=False)),
    ]
    blocks = [
        Gallery("Significance", significances, note, columns=2),
        Gallery("Efficiency and purity", scans, "Vertical lines mark the working points."),
    ]
    return Section("Cut scans", blocks)


def _create_variable_plots(
    prefix: str, name: str, label: str, variable: VariableSummary, marginal: Marginal | None = None
) -> list[Plot]:
    caption = f"Separation {format_with_error(variable.separation.value, variable.separation.error)}."
    return shared.create_distribution_plots(f"{prefix}_{name}", name, label, variable, caption, marginal=marginal)


def _create_input_plots(results: Results) -> Iterator[Plot]:
    """Yield the most separating variable first, with the densities of the best method that fitted any."""
    all_marginals = (method.diagnostics.marginals for _, method in iter_ranked(results))
    marginals = dict(zip(results.variables, next(filter(None, all_marginals), ()), strict=False))
    for name in shared.get_ranked_names(results):
        label = get_variable_label(name, results.run.variables[name])
        yield from _create_variable_plots("input", name, label, results.variables[name], marginals.get(name))


def _create_spectator_plots(results: Results, name: str) -> Iterator[Plot]:
    """Yield the spectator's distribution, then its background shape after each method's cuts."""
    spectator, label = results.spectators[name], get_variable_label(name, results.run.spectators[name])
    yield from _create_variable_plots("spectator", name, label, spectator)
    for method_name, method in iter_ranked(results):
        entries = [
            (tables.format_point_label(method.working_points[entry.working_point]), entry)
            for entry in method.sculpting
            if entry.spectator == name
        ]
        if not (entries and spectator.binning and spectator.background):
            continue
        sculpted = ", ".join(point for point, entry in entries if entry.sculpted)
        untested = ", ".join(point for point, entry in entries if entry.sculpted is None)
        sentences = (sculpted and f"Sculpted at {sculpted}.", untested and f"Too few events to test at {untested}.")
        caption = " ".join(filter(None, sentences)) or "No sculpting was found."
        after = {entry.working_point: (point, entry.after) for point, entry in entries}
        draw = partial(variables.plot_sculpting, method_name, spectator.binning, spectator.background, after, label)
        yield Plot(f"sculpting_{name}_{method_name}", method_name, draw, caption, method_name, bool(sculpted))


def _build_spectator_section(results: Results) -> Section:
    galleries = [Gallery(name, list(_create_spectator_plots(results, name))) for name in results.spectators]
    introduction = "A cut sculpts a spectator if it changes the background's shape, which can fake a peak."
    return Section("Spectators", [*galleries, collapse_if_long(details.build_sculpting_table(results))], introduction)


def _build_data_section(results: Results) -> Section:
    quantities: list[tuple[str, str, DataComparison | None]] = [
        (f"{name} score", f"{name} score", method.data) for name, method in iter_ranked(results)
    ]
    for records, infos in ((results.variables, results.run.variables), (results.spectators, results.run.spectators)):
        quantities += [(name, get_variable_label(name, infos[name]), record.data) for name, record in records.items()]
    signals = [name for name, sample in results.samples.items() if sample.sample_class == "signal"]
    plots = [
        Plot(f"data_{name}", name, partial(histograms.plot_data_comparison, data, label, signals))
        for name, label, data in quantities
        if data
    ]
    table = details.build_data_table({name: data for name, _, data in quantities if data})
    return Section(
        "Data",
        [
            Gallery(
                "Data and background prediction",
                plots,
                f"A grey triangle marks a ratio above 2. {shared.OVERFLOW_NOTE}",
            ),
            collapse_if_long(table),
        ],
        results.run.blinding,
    )


def _build_score_section(results: Results, styles: Mapping[str, LineStyle]) -> Section:
    calibrations = [
        Plot(
            f"calibration_{name}",
            name,
            partial(scores.plot_calibration, name, method.calibration, styles[name]),
            method=name,
        )
        for name, method in iter_ranked(results)
        if method.calibration
    ]
    calibration_note = "With classes of equal weight, a calibrated score equals the signal fraction at that score."
    blocks = [Gallery("Calibration", calibrations, calibration_note), *build_template_blocks(results)]
    return Section("Scores", blocks)
