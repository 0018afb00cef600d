"""The main tables, which the command line and notebooks show too. Nothing here imports matplotlib."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from markupsafe import Markup

from hepmva.evaluation.hypotheses import describe_summed_samples, get_headline_hypothesis
from hepmva.evaluation.records import AnyResults, Comparison, Difference, MulticlassResults, Results, WorkingPoint
from hepmva.evaluation.records.sensitivity import RANKED_BY_SENSITIVITY
from hepmva.report.tables.cells import (
    Table,
    TableCell,
    make_error_cell,
    make_estimate_cell,
    make_flag_cell,
    make_number_cell,
    make_text_cell,
)
from hepmva.report.tables.formats import render_html

__all__ = [
    "Table",
    "build_class_auc_table",
    "build_comparison_table",
    "build_cut_flow_table",
    "build_ranking_table",
    "build_working_point_table",
    "render_notebook_html",
]

UNNORMALISED_NOTE = (
    "A sample has no weight, scale or cross section, so its yield is an event count and significances are "
    "unnormalised: use them only to compare methods."
)
SIGNIFICANT_DIFFERENCE_NOTE = (
    "Differences are paired on the same events, and significant if they exceed twice their uncertainty."
)

_FORMULAS = {"asimov": "the Asimov significance", "s_over_sqrt_b": "S/sqrt(B)", "s_over_sqrt_s_plus_b": "S/sqrt(S+B)"}
_ABBREVIATIONS = {
    "Signal eff.": "S eff.",
    "Bkg. eff.": "B eff.",
    "unnormalised": "unnorm.",
    "signal efficiency": "S eff.",
    "background efficiency": "B eff.",
    "background rejection": "B rej.",
    " significance": "",
}


def build_ranking_table(results: AnyResults) -> Table:
    """Return the methods of `results` in rank order, with their metrics and overtraining verdicts."""
    is_ranked_by_metric = results.ranked_by == results.figure_name
    key = get_metric_key(results.figure_name)
    heading = to_sentence_case(results.ranked_by.split(" at ")[0].replace("background", "bkg."))
    rows = [
        [
            make_method_cell(name),
            make_estimate_cell(key if is_ranked_by_metric else "ranking_value", heading, method.ranking_value),
            *make_difference_cells(method.ranking_difference),
            *_make_secondary_metric_cells(results, name),
            make_text_cell("overtraining", "Overtraining", method.overtraining.verdict),
            make_number_cell("fit_seconds", "Fit [s]", method.fit_seconds, ".2f"),
        ]
        for name in results.ranking
        for method in [results.methods[name]]
    ]
    note = (
        SIGNIFICANT_DIFFERENCE_NOTE
        if is_ranked_by_metric or results.ranked_by == RANKED_BY_SENSITIVITY
        else f"Uncertainties include that of the cut value. {SIGNIFICANT_DIFFERENCE_NOTE}"
    )
    if get_headline_hypothesis(results.samples):
        note = f"{describe_summed_samples(results.samples)} {note}"
    return Table.from_cells("ranking", f"Methods, ranked by {results.ranked_by}", rows, note)


def _make_secondary_metric_cells(results: AnyResults, name: str) -> Iterator[TableCell]:
    if results.task == "regression":
        yield make_error_cell("r2", "R-squared", results.methods[name].r2, results.methods[name].r2_error)
    elif results.task == "multiclass":
        method = results.methods[name]
        accuracy = method.balanced_accuracy, method.balanced_accuracy_error
        yield make_error_cell("balanced_accuracy", "Balanced acc. [%]", *accuracy, factor=100)
    elif results.ranked_by != results.figure_name:
        yield make_estimate_cell("auc", "AUC", results.methods[name].figure)


def build_class_auc_table(results: MulticlassResults) -> Table:
    """Return the one-vs-rest AUC of each class and method in `results`."""
    rows = [
        [
            make_method_cell(name),
            *(
                make_estimate_cell(f"auc[{key}]", key, result.figure)
                for key, result in results.methods[name].classes.items()
            ),
        ]
        for name in results.ranking
    ]
    return Table.from_cells("class_auc", "AUC of each class against the rest", rows)


def build_comparison_table(comparison: Comparison) -> Table:
    """Return all methods of the runs in `comparison`, in rank order."""
    metric_name = comparison.figure_name
    rows = [
        [
            make_method_cell(format_run_method(entry.run, entry.method)),
            make_estimate_cell(get_metric_key(metric_name), to_sentence_case(metric_name), entry.figure),
            *make_difference_cells(entry.difference),
            make_text_cell("overtraining", "Overtraining", entry.verdict),
        ]
        for entry in comparison.methods
    ]
    note = SIGNIFICANT_DIFFERENCE_NOTE
    if not comparison.same_test_events:
        note += " No difference is quoted for a run whose test events differ from the best method's."
    return Table.from_cells("ranking", f"Methods, ranked by {metric_name}", rows, note)


def build_working_point_table(points_by_method: Mapping[str, Sequence[WorkingPoint]], normalised: bool = True) -> Table:
    """Return the working points, abbreviated to fit a terminal, with each cut string as a line of the note.

    Args:
        points_by_method: The working points of each method.
        normalised: Whether the yields are expected event counts.
    """
    table = build_wide_working_point_table(points_by_method, normalised)
    rows = (
        (_abbreviate_text(label), method, *(text.replace(" ± ", "±") for text in numbers))
        for label, method, *numbers in table.rows
    )
    strings = (
        f"Cuts of {method} at {label}: {text}" for label, method, text in build_cut_string_table(points_by_method).rows
    )
    note = "\n".join([table.note, *strings])
    return replace(table, header=tuple(map(_abbreviate_text, table.header)), rows=tuple(rows), note=note)


def build_wide_working_point_table(
    points_by_method: Mapping[str, Sequence[WorkingPoint]], normalised: bool, subject: str = "Method"
) -> Table:
    """Return the cut, efficiencies, yields and significance of each working point.

    Args:
        points_by_method: The working points of each method or class.
        normalised: Whether the yields are expected event counts.
        subject: The heading of the column with the keys of `points_by_method`.
    """
    points = list(iter_by_request(points_by_method))
    merit_names = {point.target: name for _, point in points if (name := _get_merit_name(point))}
    rows = [
        [
            make_text_cell("working_point", "Working point", format_point_label(point)),
            make_text_cell(subject.lower(), subject, name),
            make_text_cell("status", "", point.status),
            make_number_cell("cut", "", point.cut),
            make_number_cell("short_cut", "Cut", point.short_cut),
            *_make_efficiency_cells(point),
            make_error_cell("signal_yield", "S", point.signal_yield, point.signal_yield_error),
            make_error_cell("background_yield", "B", point.background_yield, point.background_yield_error),
            *(
                make_estimate_cell(str(target), heading, point.figure_of_merit if point.target == target else None)
                for target, heading in merit_names.items()
            ),
            make_error_cell(
                "significance", "Z" if normalised else "Z (unnormalised)", point.significance, point.significance_error
            ),
            make_text_cell("significance_formula", "", point.significance_formula),
            make_number_cell("background_systematic", "", point.background_systematic),
            make_text_cell("note", "", point.note),
            make_text_cell("cut_string", "", point.cut_string or ""),
        ]
        for name, point in points
    ]
    sentences = ["An event passes if its score is at least the cut.", *_describe_z_column(points)]
    sentences += [*([] if normalised else [UNNORMALISED_NOTE]), *_describe_statuses(points)]
    return Table.from_cells("working_points", "Efficiencies, yields and significance", rows, " ".join(sentences))


def build_cut_string_table(points_by_method: Mapping[str, Sequence[WorkingPoint]]) -> Table:
    """Return the rectangular cuts of the working points in `points_by_method` that have them."""
    rows = [
        [
            make_text_cell("working_point", "Working point", format_point_label(point)),
            make_method_cell(name),
            make_text_cell("cut_string", "Cuts", point.cut_string),
        ]
        for name, point in iter_by_request(points_by_method)
        if point.cut_string
    ]
    return Table.from_cells("cut_strings", "Equivalent cuts on the input variables", rows)


def build_cut_flow_table(results: AnyResults) -> Table:
    """Return the entries and yield of each sample in `results` after each cut."""
    stages = [(name, stage) for name, sample in results.samples.items() for stage in sample.cut_flow]
    undecided = "Failed (missing value)" if any(stage.undecided for _, stage in stages) else ""
    rows = [
        [
            make_text_cell("sample", "Sample", name),
            make_text_cell("stage", "Stage", stage.name),
            make_number_cell("entries", "Entries", stage.entries, ","),
            make_error_cell("sum_weights", "Sum of weights", stage.sum_weights, stage.sum_weights_error),
            make_number_cell("failed_as_missing", undecided, stage.undecided, ","),
        ]
        for name, stage in stages
    ]
    return Table.from_cells("cut_flow", "Cut flow", rows)


def render_notebook_html(results: AnyResults) -> str:
    """Return the ranking, main tables and warnings of `results` as unstyled HTML."""
    tables = [build_ranking_table(results)]
    if results.task == "binary":
        points = get_ranked_points(results)
        tables += [build_wide_working_point_table(points, results.run.normalised), build_cut_string_table(points)]
    elif results.task == "multiclass":
        tables.append(build_class_auc_table(results))
    parts = [
        Markup("<p><strong>{}</strong></p>{}<p>{}</p>").format(table.title, render_html(table), table.note)
        for table in tables
        if table.rows
    ]
    parts += [
        Markup("<p><strong>{}:</strong> {}</p>").format(finding.severity.capitalize(), finding.message)
        for finding in results.findings
        if finding.severity != "note"
    ]
    return f"<div>{''.join(parts)}</div>"


def get_metric_key(metric_name: str) -> str:
    """Return the CSV column of the metric `metric_name`, which is also its key in results.json."""
    return metric_name.removeprefix("mean ").lower()


def to_sentence_case(text: str) -> str:
    """Return `text` with a capital first letter."""
    return text[:1].upper() + text[1:]


def format_run_method(run: str, method: str) -> str:
    """Return the label of `method` in `run`, for a comparison of runs."""
    return f"{run}: {method}"


def get_ranked_points(results: Results) -> dict[str, Sequence[WorkingPoint]]:
    """Return the working points of each method in `results`, in rank order."""
    return {name: results.methods[name].working_points for name in results.ranking}


def iter_by_request(points_by_method: Mapping[str, Sequence[WorkingPoint]]) -> Iterator[tuple[str, WorkingPoint]]:
    """Yield the first working point of each method in `points_by_method`, then the second of each, and so on."""
    for index in range(max(map(len, points_by_method.values()), default=0)):
        yield from ((name, points[index]) for name, points in points_by_method.items() if index < len(points))


def make_method_cell(name: str) -> TableCell:
    """Return the cell with the method `name`."""
    return make_text_cell("method", "Method", name)


def make_difference_cells(difference: Difference | None, heading: str = "Difference from best") -> list[TableCell]:
    """Return the cells with the paired `difference`, under `heading`, and whether it is significant."""
    return [
        make_estimate_cell("difference", heading, difference),
        make_flag_cell("difference_is_real", "Significant (2σ)", difference.significant if difference else None),
    ]


def _make_efficiency_cells(point: WorkingPoint) -> list[TableCell]:
    signal = point.signal_efficiency, point.signal_efficiency_error
    background = point.background_efficiency, point.background_efficiency_error
    return [
        make_error_cell("signal_efficiency", "Signal eff. [%]", *signal, factor=100),
        make_error_cell("background_efficiency", "Bkg. eff. [%]", *background, factor=100),
    ]


def format_point_label(point: WorkingPoint) -> str:
    """Return the label of `point`, with its systematic uncertainty if it has one."""
    systematic = point.background_systematic
    return f"{point.label} ({100 * systematic:g}% syst.)" if systematic else point.label


def _get_merit_name(point: WorkingPoint) -> str | None:
    """Return the name of the figure that the point maximises, unless that is its significance."""
    is_own = point.kind == "best" and point.target != point.significance_formula
    return to_sentence_case(point.label.removeprefix("best ")) if is_own else None


def describe_significance(point: WorkingPoint) -> str:
    """Return the name of the significance formula that `point` uses."""
    name = _FORMULAS[point.significance_formula]
    if point.background_systematic:
        return f"{name} with a {100 * point.background_systematic:g}% background systematic"
    return name


def _abbreviate_text(text: str) -> str:
    for long, short in _ABBREVIATIONS.items():
        text = text.replace(long, short)
    return text


def _describe_z_column(points: Sequence[tuple[str, WorkingPoint]]) -> Iterator[str]:
    meanings = {format_point_label(point): describe_significance(point) for _, point in points}
    if len(set(meanings.values())) == 1:
        yield f"Z is {describe_significance(points[0][1])}."
    else:
        yield from (f"For {label}, Z is {meaning}." for label, meaning in meanings.items())
    if any(point.target == "punzi" for _, point in points):
        yield "The Punzi figure is signal efficiency / (sigma/2 + sqrt(B)), for any signal normalisation."
    if any(point.kind == "best" for _, point in points):
        yield "At an optimum, Z is cross-fitted: each half of the test set is evaluated at the other's optimal cut."


def _describe_statuses(points: Sequence[tuple[str, WorkingPoint]]) -> Iterator[str]:
    """Yield each status and note once, with the methods that it applies to."""
    methods: dict[tuple[str, str], list[str]] = {}
    for name, point in points:
        if remark := ("" if point.status == "ok" else f"{point.status}. ") + point.note:
            methods.setdefault((format_point_label(point), remark.strip()), []).append(name)
    for (label, remark), names in methods.items():
        yield f"For {', '.join(names)} at {label}: {remark}"
