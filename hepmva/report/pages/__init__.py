"""The sections of each kind of report, in order."""

from dataclasses import replace

from hepmva.evaluation.records import AnyResults
from hepmva.report.page import Page
from hepmva.report.pages.binary import build_binary_page
from hepmva.report.pages.multiclass import build_multiclass_page
from hepmva.report.pages.regression import build_regression_page
from hepmva.report.pages.reweighting import build_reweighting_section
from hepmva.report.pages.sensitivity import build_sensitivity_section
from hepmva.report.pages.splot import build_splot_section


def build_run_page(results: AnyResults) -> Page:
    """Return the page for the task of `results`."""
    page = _build_task_page(results)
    *sections, samples = page.sections
    sections.insert(0, build_sensitivity_section(results))
    return replace(
        page,
        sections=[*sections, build_splot_section(results), build_reweighting_section(results.reweighting), samples],
    )


def _build_task_page(results: AnyResults) -> Page:
    if results.task == "binary":
        return build_binary_page(results)
    return build_multiclass_page(results) if results.task == "multiclass" else build_regression_page(results)
