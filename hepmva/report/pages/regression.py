"""The report of a regression."""

from collections.abc import Iterator, Mapping
from functools import partial

from hepmva.evaluation.inputs import VariableInfo
from hepmva.evaluation.records import Profile, RegressionMethod, RegressionResults, RegressionVariable
from hepmva.report.colors import LineStyle, assign_line_styles
from hepmva.report.figures import heatmaps, regression
from hepmva.report.figures.text import get_variable_label
from hepmva.report.page import Block, CollapsedTable, Gallery, Page, Plot, Section
from hepmva.report.pages import shared
from hepmva.report.pages.categories import build_category_section
from hepmva.report.pages.lists_and_images import build_structure_section
from hepmva.report.tables import main as tables
from hepmva.report.tables import shared as shared_tables
from hepmva.report.tables.cells import (
    Table,
    TableCell,
    format_with_error,
    make_error_cell,
    make_estimate_cell,
    make_number_cell,
    make_p_value_cell,
    make_text_cell,
)
from hepmva.report.tables.main import make_method_cell
from hepmva.report.tables.shared import iter_ranked


def build_regression_page(results: RegressionResults) -> Page:
    """Return the page for the regression `results`."""
    styles, run = assign_line_styles(results.methods), results.run
    residuals = [
        shared.create_overtraining_plot(
            name, method.overtraining, partial(regression.plot_overtraining, name, method, styles[name])
        )
        for name, method in iter_ranked(results)
    ]
    tests: list[Block] = [_build_overtraining_table(results), Gallery("Training and test residuals", residuals)]
    spectators = [
        *_create_variable_plots("spectator", results.spectators, run.spectators),
        *_create_profile_plots(results, results.spectators, run.spectators),
    ]
    sections = [
        _build_comparison_section(results, styles),
        _build_residual_section(results, styles),
        build_category_section(results),
        shared.build_overtraining_section(results, styles, tests),
        _build_variable_section(results, styles),
        build_structure_section(results),
        shared.build_study_section(results, styles),
        shared.build_model_section(results),
        Section("Spectators", [Gallery("Distributions, and the target against each", spectators)]),
        shared.build_sample_section(results),
    ]
    return Page("regression.html", run, styles, sections, {"results": results})


def create_overview_plots(
    methods: Mapping[str, RegressionMethod], styles: Mapping[str, LineStyle], target: VariableInfo | None
) -> list[Plot]:
    """Create the plots that overlay the residuals, resolution and bias of `methods`, in `styles`, for `target`."""
    by_target = {name: method.by_target for name, method in methods.items()}
    by_prediction = {name: method.by_prediction for name, method in methods.items()}
    draw_by_target = partial(regression.plot_profiles, by_target, styles, _get_target_label(target))
    return [
        Plot("residuals", "Residuals", partial(regression.plot_residuals, methods, styles), shared.OVERFLOW_NOTE),
        Plot(
            "resolution_by_target",
            "Resolution against the target",
            partial(draw_by_target, bias=False),
            "The standard deviation of the residuals, in bins of about equal weight.",
        ),
        Plot(
            "bias_by_target",
            "Bias against the target",
            partial(draw_by_target, bias=True),
            "The mean residual. It tends to fall, since even the best estimate regresses to the mean target.",
        ),
        Plot(
            "bias_by_prediction",
            "Bias against the prediction",
            partial(regression.plot_profiles, by_prediction, styles, _get_target_label(target, "Predicted"), bias=True),
            "This is 0 everywhere for a calibrated estimate of the mean.",
        ),
    ]


def _get_target_label(target: VariableInfo | None, prefix: str = "True") -> str:
    """Prefix the target's label, preserving its type if it is `MathText`."""
    label = get_variable_label("target", target)
    return type(label)(f"{prefix} {label}")


def _create_variable_plots(
    prefix: str, records: Mapping[str, RegressionVariable], infos: Mapping[str, VariableInfo]
) -> Iterator[Plot]:
    for name, variable in records.items():
        label = get_variable_label(name, infos[name])
        yield from shared.create_distribution_plots(f"{prefix}_{name}", name, label, variable)


def _create_profile_plots(
    results: RegressionResults, records: Mapping[str, RegressionVariable], infos: Mapping[str, VariableInfo]
) -> Iterator[Plot]:
    for name, variable in records.items():
        if variable.binning and variable.target:
            labels = get_variable_label(name, infos[name]), _get_target_label(results.run.target)
            draw = partial(regression.plot_target_profile, variable.binning, variable.target, *labels)
            caption = ""
            if explained := variable.explained:
                caption = (
                    f"Explains {format_with_error(100 * explained.value, 100 * explained.error)}% of the variance."
                )
            yield Plot(f"target_by_{name}", name, draw, caption)


def _build_comparison_section(results: RegressionResults, styles: Mapping[str, LineStyle]) -> Section:
    blocks: list[Block] = [
        tables.build_ranking_table(results),
        shared.build_ranking_gallery(results, styles),
        _build_residual_table(results),
        shared_tables.build_fold_table(results),
    ]
    return Section("Comparison", blocks)


def _build_residual_section(results: RegressionResults, styles: Mapping[str, LineStyle]) -> Section:
    overview = create_overview_plots(dict(iter_ranked(results)), styles, results.run.target)
    label, bands, responses = _get_target_label(results.run.target), [], []
    for name, method in iter_ranked(results):
        draw = partial(regression.plot_residual_band, name, method.by_target, styles[name], label)
        bands.append(Plot(f"residual_band_{name}", name, draw, method=name))
        draw = partial(heatmaps.plot_response, name, method.response, label)
        responses.append(Plot(f"response_{name}", name, draw, method=name))
    by_target = {name: method.by_target for name, method in iter_ranked(results)}
    by_prediction = {name: method.by_prediction for name, method in iter_ranked(results)}
    blocks: list[Block] = [
        Gallery("Bias and resolution", overview, columns=2),
        Gallery("Residuals against the target", bands),
        Gallery("Prediction against target", responses, "On the dashed line, the prediction is exact."),
        CollapsedTable(_build_profile_table("target", by_target)),
        CollapsedTable(_build_profile_table("prediction", by_prediction)),
    ]
    return Section("Residuals", blocks, "A residual is the prediction minus the target, in the target's unit.")


def _build_variable_section(results: RegressionResults, styles: Mapping[str, LineStyle]) -> Section:
    infos = results.run.variables
    by_rank = {name: results.variables[name] for name in shared.get_ranked_names(results)}
    shapes = [
        *shared.create_distribution_plots("target", "Target", _get_target_label(results.run.target), results.target),
        *_create_variable_plots("input", by_rank, infos),
    ]
    galleries = [
        Gallery("Distributions", shapes, f"Test events, in descending explained variance. {shared.OVERFLOW_NOTE}"),
        Gallery("The target against each variable", list(_create_profile_plots(results, by_rank, infos))),
    ]
    rows = [
        [
            make_text_cell("variable", "Variable", name),
            make_text_cell("expression", "Expression", infos[name].expression),
            make_estimate_cell("explained", "Variance explained [%]", variable.explained, 100),
            *(
                make_number_cell("missing", "Missing [%]", fraction, ".3g", 100)
                for fraction in variable.missing.values()
            ),
        ]
        for name, variable in by_rank.items()
    ]
    table = Table.from_cells("variables", "Variables, ranked by explained variance", rows)
    return shared.build_variable_section(results, styles, galleries, "Fraction of variance explained", table)


def _build_residual_table(results: RegressionResults) -> Table:
    rows = [
        [
            make_method_cell(name),
            make_text_cell("type", "Type", method.type),
            make_estimate_cell("rmse", "RMSE, test", method.figure),
            make_error_cell("rmse_train", "RMSE, train", method.rmse_train, method.rmse_train_error),
            make_error_cell("mae", "MAE", method.mae, method.mae_error),
            make_error_cell("bias", "Bias", method.bias, method.bias_error),
            make_error_cell("resolution", "Resolution", method.resolution, method.resolution_error),
            *shared_tables.make_time_cells(method),
        ]
        for name, method in iter_ranked(results)
    ]
    note = "MAE is the mean absolute residual, bias the mean residual and resolution the standard deviation."
    return Table.from_cells("residuals", "Residuals and time", rows, note)


def _build_overtraining_table(results: RegressionResults) -> Table:
    rows = [
        [
            make_method_cell(name),
            make_text_cell("verdict", "Verdict", method.overtraining.verdict),
            make_p_value_cell("ks_p", "KS p, residuals", method.overtraining.ks_p),
            make_estimate_cell("rmse_gap", "RMSE gap (test - train)", method.overtraining.rmse_gap),
            shared_tables.make_loss_rise_cell(method.overtraining),
        ]
        for name, method in iter_ranked(results)
    ]
    return Table.from_cells("overtraining", "Overtraining tests", rows)


def _build_profile_table(abscissa: str, profiles: Mapping[str, Profile]) -> Table:
    rows: list[list[TableCell]] = [
        [
            make_method_cell(name),
            make_number_cell(f"mean_{abscissa}", f"Mean {abscissa}", position, ".4g"),
            make_error_cell("bias", "Bias", profile.mean[index], profile.mean_error[index]),
            make_error_cell("resolution", "Resolution", profile.deviation[index], profile.deviation_error[index]),
        ]
        for name, profile in profiles.items()
        for index, position in enumerate(profile.position)
        if position is not None
    ]
    return Table.from_cells(f"by_{abscissa}", f"Bias and resolution in bins of the {abscissa}", rows)
