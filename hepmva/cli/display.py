"""Progress on standard error, and tables on standard output."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, override

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from hepmva.evaluation.hypotheses import describe_summed_samples
from hepmva.evaluation.records import Comparison, MulticlassResults, Results, WorkingPoint
from hepmva.report.tables import main as tables
from hepmva.report.tables import sensitivity
from hepmva.report.tables.categories import build_category_table
from hepmva.report.tables.hypotheses import build_hypothesis_table
from hepmva.report.tables.reweighting import build_reweighting_table
from hepmva.report.tables.signal_region import build_extrapolation_table, build_region_table, describe_region
from hepmva.report.tables.systematics import build_systematic_table
from hepmva.report.tables.uniformity import build_uniformity_table
from hepmva.report.tables.varied_training import build_varied_training_table
from hepmva.utils.hypotheses import Hypothesis
from hepmva.utils.progress import Monitor

if TYPE_CHECKING:
    from hepmva.pipeline.checking import CheckedSample
    from hepmva.pipeline.outputs.results import SavedResults
    from hepmva.pipeline.tuning import TuningResult

_MAX_LINE_WIDTH = 400
_MAX_LISTED_SOURCES = 8


class _ProgressBarMonitor(Monitor):
    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    @contextmanager
    @override
    def track_step(self, description: str) -> Iterator[Callable[[float], None]]:
        task = self._progress.add_task(_remove_control_characters(description), total=None)
        yield lambda fraction: self._progress.update(task, total=1.0, completed=min(fraction, 0.999))
        self._progress.remove_task(task)


@contextmanager
def open_monitor() -> Iterator[Monitor]:
    """Yield a monitor that draws progress bars on a terminal, and otherwise logs plain lines."""
    if not sys.stderr.isatty():
        yield Monitor()
        return
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        yield _ProgressBarMonitor(progress)


def _remove_control_characters(text: str) -> str:
    """Replace control characters, so that names from users' files cannot inject escape sequences."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def _print_line(text: str, style: str = "") -> None:
    """Print `text`, wrapping only styled prose, so that paths and cut strings can be copied."""
    console = Console()
    console.print(Text(_remove_control_characters(text), style), soft_wrap=not (style and console.is_terminal))


def _group_columns(table: tables.Table, width: int) -> list[list[int]]:
    """Split the columns into groups that fit `width`, each starting with the row label columns."""
    widths = [max(map(len, column)) + 2 for column in zip(table.header, *table.rows, strict=True)]
    label_columns = list(range(table.numeric.index(True))) if True in table.numeric else [0]
    groups = [label_columns.copy()]
    for column in range(len(label_columns), len(widths)):
        if len(groups[-1]) > len(label_columns) and sum(widths[index] for index in (*groups[-1], column)) - 2 > width:
            groups.append(label_columns.copy())
        groups[-1].append(column)
    return groups


def _print_table(table: tables.Table) -> None:
    if not table.rows:
        return
    _print_line(table.title, "bold")
    console = Console()
    for columns in _group_columns(table, console.width if console.is_terminal else _MAX_LINE_WIDTH):
        rich_table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for index in columns:
            rich_table.add_column(
                Text(table.header[index]), justify="right" if table.numeric[index] else "left", overflow="fold"
            )
        for row in table.rows:
            rich_table.add_row(*(Text(_remove_control_characters(row[index])) for index in columns))
        # A number that is wrapped to fit the terminal cannot be copied.
        Console(width=_MAX_LINE_WIDTH).print(rich_table)
    for line_index, line in enumerate(table.note.splitlines()):
        _print_line(line, "" if line_index else "dim")
    _print_line("")


def show_working_points(
    results: SavedResults, points: Mapping[str, Sequence[WorkingPoint]], hypothesis: Hypothesis | None = None
) -> None:
    """Print the working `points` of each method of the run `results`, and the samples that `hypothesis` sums."""
    if isinstance(results.record, Results):
        _print_line(describe_summed_samples(results.record.samples, hypothesis))
    _print_table(tables.build_working_point_table(points, results.record.run.normalised))
    if note := describe_region(results.run):
        _print_line(note)
        _print_line("")


def show_results(results: SavedResults) -> None:
    """Print the cut flow, working points or class AUCs, warnings and method ranking of `results`."""
    record = results.record
    _print_table(tables.build_cut_flow_table(record))
    if record.reweighting:
        _print_table(build_reweighting_table(record.reweighting))
    if isinstance(record, Results):
        for table in (build_extrapolation_table(record), build_region_table(record)):
            if table.rows:
                _print_table(table)
        _print_table(build_hypothesis_table(record, record.ranking[:1]))
        show_working_points(results, {record.ranking[0]: record.methods[record.ranking[0]].working_points})
        _print_table(build_uniformity_table(record))
    if isinstance(record, MulticlassResults):
        _print_table(tables.build_class_auc_table(record))
    _print_table(build_systematic_table(record, record.ranking[:1], _MAX_LISTED_SOURCES))
    _print_table(build_category_table(record))
    _print_table(sensitivity.build_sensitivity_table(record))
    _print_table(build_varied_training_table(record))
    for build_table in (sensitivity.build_limit_table, sensitivity.build_impact_table):
        _print_table(build_table(record, record.ranking[:1]))
    warnings = [finding for finding in record.findings if finding.severity != "note"]
    for finding in warnings:
        _print_line(
            f"{finding.severity.capitalize()}: {finding.message}", "red" if finding.severity == "problem" else "yellow"
        )
    if warnings:
        _print_line("")
    _print_table(tables.build_ranking_table(record))
    if headline := sensitivity.describe_sensitivity(record):
        _print_line(headline)
    _print_line(f"Report: {results.folder / 'report.html'}")


def show_comparison(comparison: Comparison) -> None:
    """Print the table and the conclusion of a `comparison` of runs."""
    _print_table(tables.build_comparison_table(comparison))
    _print_line(comparison.message)


def _build_structure_table(samples: Mapping[str, CheckedSample]) -> tables.Table:
    header = ("Sample", "List or image", "Mean objects or pixels", "Empty [%]", "Truncated or cropped [%]")
    rows = tuple(
        (
            name,
            key,
            *(
                f"{count / sample.selected_row_count:.1f}"
                for count in (counts.element_count, 100 * counts.empty_row_count, 100 * counts.incomplete_row_count)
            ),
        )
        for name, sample in samples.items()
        for key, counts in sample.structures.items()
        if sample.selected_row_count
    )
    return tables.Table("Lists and images", header, rows, (False, False, True, True, True))


def show_check_results(config: Path, samples: Mapping[str, CheckedSample]) -> None:
    """Print the counts of the `samples` that were checked for the file `config`."""
    header = ("Sample", "Files", "Files opened", "Entries read", "Rows selected")
    rows = tuple(
        (
            name,
            f"{sample.file_count:,}",
            f"{sample.opened_file_count:,}",
            *(
                "blinded" if sample.is_blinded else f"{count:,}"
                for count in (sample.entry_count, sample.selected_row_count)
            ),
        )
        for name, sample in samples.items()
    )
    _print_table(tables.Table("Samples", header, rows, (False, *[True] * 4)))
    _print_table(_build_structure_table(samples))
    _print_line(f"No problem found in {config}.")


def show_tuning_results(tuned: TuningResult) -> None:
    """Print each search of `tuned` with its best options, and the command that trains them."""
    header = ("Method", "Trials", f"{tuned.metric} before", f"{tuned.metric} after", "Best options")
    rows = tuple(
        (
            search.method if search.fold is None else f"{search.method}, fold {search.fold}",
            str(sum(trial.figure is not None for trial in search.trials)),
            *("-" if trial.figure is None else f"{trial.figure:.5g}" for trial in (search.trials[0], search.best)),
            ", ".join(f"{name}: {value}" for name, value in search.best.options.items()) or "unchanged",
        )
        for search in tuned.searches
    )
    note = "These values are cross-validated on the training set. Quote the test set result instead."
    _print_table(tables.Table("Hyperparameter searches", header, rows, (False, True, True, True, False), note))
    for search in tuned.searches:
        if errors := [trial.refusal for trial in search.trials if trial.figure is None]:
            _print_line(f"{search.method}: {len(errors)} more trials failed. First error: {errors[0]}", "yellow")
    _print_line(f"Next: hepmva train {tuned.config}")
