"""The section on the mass fits from which sWeights were computed."""

from functools import partial

from hepmva.evaluation.records import AnyResults
from hepmva.evaluation.splot.records import MassFit
from hepmva.report.figures.splot import plot_mass_fit
from hepmva.report.figures.text import get_variable_label
from hepmva.report.page import Block, Gallery, Plot, Section
from hepmva.report.tables import cells
from hepmva.report.tables.cells import Table


def _build_parameter_table(name: str, fit: MassFit) -> Table:
    rows = [
        [
            cells.make_text_cell("parameter", "Parameter", key),
            cells.make_estimate_cell("value", "Value", parameter),
            cells.make_flag_cell("at_limit", "At a limit", parameter.at_limit),
        ]
        for key, parameter in fit.parameters.items()
    ]
    note = f"Signal: {fit.signal_shape}. Background: {fit.background_shape}. Errors at a limit are unreliable."
    return Table.from_cells(f"splot_parameters_{name}", "Fitted parameters", rows, note)


def _build_dependence_table(name: str, fit: MassFit) -> Table:
    rows = [
        [
            cells.make_text_cell("variable", "Variable", key),
            cells.make_number_cell("signal", "In signal", test.signal, ".3f"),
            cells.make_number_cell("background", "In background", test.background, ".3f"),
            cells.make_p_value_cell("p_value", "p-value", test.p_value),
            cells.make_flag_cell("is_dependent", "Dependent", test.is_dependent),
        ]
        for key, test in sorted(fit.dependence.items(), key=lambda item: item[1].p_value)
    ]
    note = (
        "sWeights require inputs that are independent of the fitted variable within each component. "
        "The numbers are on the scale of a correlation coefficient, and include statistical noise."
    )
    return Table.from_cells(f"splot_dependence_{name}", f"Dependence on {fit.variable}", rows, note)


def build_splot_section(results: AnyResults) -> Section:
    """Return the section with each mass fit of `results`. It is empty if no sample has `splot`."""
    blocks: list[Block] = []
    for names, fit in results.group_mass_fits():
        labels = (
            get_variable_label(key, info)
            for key, info in results.run.spectators.items()
            if fit.variable in (key, info.expression)
        )
        caption = (
            f"χ² / ndf = {fit.chi2:.1f} / {fit.degrees_of_freedom}, p-value {cells.format_p_value(fit.p_value)}. "
            f"The peak's significance is {fit.significance:.1f}."
        )
        plot = Plot(f"splot_{names[0]}", fit.variable, partial(plot_mass_fit, fit, next(labels, fit.variable)), caption)
        blocks += [
            Gallery(f"Mass fit of {', '.join(names)}", [plot], columns=2),
            _build_parameter_table(names[0], fit),
            _build_dependence_table(names[0], fit),
        ]
    return Section("sPlot", blocks)
