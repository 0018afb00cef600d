"""The report section of a scan over signal hypotheses."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial

from hepmva.evaluation.hypotheses import get_headline_hypothesis
from hepmva.evaluation.records import Results
from hepmva.evaluation.records.hypotheses import HypothesisMethod, HypothesisResult
from hepmva.report.colors import LineStyle
from hepmva.report.figures.hypotheses import plot_hypothesis_scan
from hepmva.report.page import Block, CollapsedTable, Gallery, Plot, Section
from hepmva.report.tables.hypotheses import build_hypothesis_point_table, build_hypothesis_table
from hepmva.utils.hypotheses import append_hypothesis, format_hypothesis

_METRIC_LABELS = {"auc": "AUC", "significance": "Significance at the cut", "binned_significance": "Binned significance"}


def _get_metric(method: HypothesisMethod, key: str) -> tuple[float | None, float | None]:
    if key == "binned_significance":
        binned = method.score_bins.significance
        return (binned.value, binned.error) if binned else (None, None)
    record = method if key == "auc" else method.working_points[0]
    return getattr(record, key), getattr(record, f"{key}_error")


def group_scans(results: Results, parameter: str) -> Iterator[tuple[dict[str, float], list[HypothesisResult]]]:
    """Yield each combination of values of the other parameters, with its hypotheses in order of `parameter`."""
    groups: dict[tuple[tuple[str, float], ...], list[HypothesisResult]] = defaultdict(list)
    for entry in sorted(results.hypotheses, key=lambda entry: entry.hypothesis[parameter]):
        groups[tuple(sorted(item for item in entry.hypothesis.items() if item[0] != parameter))].append(entry)
    # Scattered points share no values, and are drawn together.
    scans = {fixed: entries for fixed, entries in groups.items() if len(entries) > 1}
    for fixed, entries in (scans or {(): [entry for group in groups.values() for entry in group]}).items():
        yield dict(fixed), entries


def _create_scan_plots(results: Results, styles: Mapping[str, LineStyle], parameter: str) -> Iterator[Plot]:
    """Yield each metric against `parameter`, for each combination of values of the other parameters."""
    for fixed, entries in group_scans(results, parameter):
        x, title = [entry.hypothesis[parameter] for entry in entries], format_hypothesis(fixed)
        for key, label in _METRIC_LABELS.items() if len(set(x)) > 1 else ():
            series = {name: [_get_metric(entry.methods[name], key) for entry in entries] for name in results.ranking}
            y_label = label if key == "auc" or results.run.normalised else f"{label} (unnorm.)"
            draw = partial(plot_hypothesis_scan, x, series, styles, (parameter, y_label), title)
            yield Plot(append_hypothesis(f"scan_{key}_{parameter}", fixed).rstrip("_"), label, draw, title)


def build_hypothesis_section(results: Results, styles: Mapping[str, LineStyle]) -> Section:
    """Return the tables and plots of the hypotheses in `results`, with each method in its style from `styles`."""
    headline = get_headline_hypothesis(results.samples)
    if headline is None:
        return Section("Hypotheses", [])
    blocks: list[Block] = [
        *(Gallery(f"Against {name}", list(_create_scan_plots(results, styles, name))) for name in headline),
        build_hypothesis_table(results, results.ranking),
        CollapsedTable(build_hypothesis_point_table(results)),
    ]
    introduction = f"Hypotheses are never summed. All other sections are for {format_hypothesis(headline)} alone."
    return Section("Hypotheses", blocks, introduction)
