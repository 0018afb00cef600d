"""`hepmva report`: render the report of a saved run again, or compare several runs."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from hepmva import report
from hepmva.config.schema import ReportOptions
from hepmva.evaluation.comparison import build_comparison
from hepmva.evaluation.records import Comparison
from hepmva.pipeline.outputs.directory import OutputDirectory, write_files
from hepmva.pipeline.outputs.results import SavedResults, load_results
from hepmva.report.workers import start_workers
from hepmva.utils.errors import InputError
from hepmva.utils.files import refuse_overwriting, write_atomically
from hepmva.utils.options import validate_options

_PAGE_NAME = "report.html"
_OWNER = "hepmva report"


def _write_report(files: dict[str, bytes], output: Path, force: bool) -> Path:
    if output.suffix.lower() != ".html":
        directory = OutputDirectory(output, _OWNER, _OWNER, force)
        directory.check(files)
        with directory.replace_files() as staging:
            write_files(staging, files)
        return output / _PAGE_NAME
    refuse_overwriting([output], (), "an input", force)
    with write_atomically(output) as partial:
        partial.write_bytes(files[_PAGE_NAME])
    return output


def _load_with_options(directory: Path, report_options: Mapping[str, str]) -> SavedResults:
    results = load_results(directory)
    changes = validate_options(ReportOptions, report_options, "report").model_dump(exclude_unset=True)
    run = results.record.run.model_copy(update=changes)
    return SavedResults(results.folder, results.record.model_copy(update={"run": run}))


def rebuild_report(directory: Path, output: Path | None, report_options: Mapping[str, str], force: bool) -> Path:
    """Render the page, figures and tables of a saved run again.

    Args:
        directory: The results directory.
        output: A directory or an .html file to write, or None to replace the report in `directory`.
        report_options: Keys of the config's `report` section that replace the saved values.
        force: Whether to replace existing files at `output`.

    Returns:
        The path of the HTML page.
    """
    results = _load_with_options(directory, report_options)
    with start_workers() as workers:
        files = report.render_report(results.record, workers)
    if output and output.resolve() != results.folder.resolve():
        return _write_report(files, output, force)
    with OutputDirectory(results.folder, None, force=True).replace_files(keep_others=True) as staging:
        write_files(staging, files)
    return results.folder / _PAGE_NAME


def compare_runs(
    directories: Sequence[Path], output: Path, report_options: Mapping[str, str], force: bool
) -> tuple[Path, Comparison]:
    """Write a report that compares saved runs.

    Args:
        directories: The results directories.
        output: A directory or an .html file to write.
        report_options: Keys of the config's `report` section that replace the saved values.
        force: Whether to replace existing files at `output`.

    Returns:
        The path of the HTML page, and the comparison.
    """
    saved = [_load_with_options(directory, report_options) for directory in directories]
    paths = [results.folder.resolve() for results in saved]
    if len(set(paths)) < len(paths):
        raise InputError("a results directory is named twice. Name each once.")
    # The shortest names that distinguish the runs.
    common = os.path.commonpath([path.parent for path in paths])
    runs = {str(path.relative_to(common)): results for path, results in zip(paths, saved, strict=True)}
    comparison = build_comparison({name: (results.record, results.events()) for name, results in runs.items()})
    records = {name: results.record for name, results in runs.items()}
    with start_workers() as workers:
        files = report.render_comparison(records, comparison, workers)
    return _write_report(files, output, force), comparison
