"""The tables and cells that the reports of several tasks share."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from hepmva.evaluation.records import (
    AnyResults,
    MethodBase,
    Overtraining,
    OvertrainingVerdict,
    RankedVariable,
    ScoreResult,
)
from hepmva.report.tables.cells import (
    Table,
    TableCell,
    make_error_cell,
    make_estimate_cell,
    make_number_cell,
    make_p_value_cell,
    make_text_cell,
)
from hepmva.report.tables.main import get_metric_key, make_difference_cells, make_method_cell, to_sentence_case


class _Ranked[Method](Protocol):
    @property
    def methods(self) -> Mapping[str, Method]: ...
    @property
    def ranking(self) -> Sequence[str]: ...


def iter_ranked[Method](results: _Ranked[Method]) -> Iterator[tuple[str, Method]]:
    """Yield the name and record of each method in `results`, in rank order."""
    return ((name, results.methods[name]) for name in results.ranking)


def iter_ranked_methods(results: AnyResults) -> Iterator[tuple[str, MethodBase]]:
    """Return `iter_ranked(results)`, typed for `results` of any task."""
    return iter_ranked(results)


def make_time_cells(method: MethodBase) -> list[TableCell]:
    """Return the cells with the fit and scoring times of `method`."""
    return [
        make_number_cell("fit_seconds", "Fit [s]", method.fit_seconds, ".2f"),
        make_number_cell("score_seconds", "Score [s]", method.score_seconds, ".3f"),
    ]


def make_loss_rise_cell(test: OvertrainingVerdict) -> TableCell:
    """Return the cell with the increase of the validation loss in `test`."""
    return make_number_cell(
        "validation_loss_rise", "Validation loss increase [%]", test.validation_loss_rise, ".2f", 100
    )


def make_overtraining_cells(test: Overtraining, signal: str, background: str) -> list[TableCell]:
    """Return the KS p-values and AUC gap of `test`. `signal` and `background` name the classes in the headings."""
    return [
        make_p_value_cell("ks_signal_p", f"KS p, {signal}", test.ks_signal_p),
        make_p_value_cell("ks_background_p", f"KS p, {background}", test.ks_background_p),
        make_estimate_cell("auc_gap", "AUC gap (train - test)", test.auc_gap),
    ]


def make_benchmark_cells(score: ScoreResult) -> Iterator[TableCell]:
    """Yield the test and training efficiency of `score` at each fixed background efficiency."""
    for benchmark in score.benchmarks:
        percent = f"{100 * benchmark.background_efficiency:g}"
        yield make_estimate_cell(f"test_at_{percent}_percent", f"At {percent}%, test", benchmark.test, 100)
        yield make_estimate_cell(f"train_at_{percent}_percent", f"At {percent}%, train", benchmark.train, 100)


def describe_importance(results: AnyResults) -> str:
    """Return the name of the importance measure for the task of `results`."""
    return "RMSE increase" if results.task == "regression" else f"{to_sentence_case(results.figure_name)} decrease"


def build_fold_table(results: AnyResults) -> Table:
    """Return the metric of each method in `results` for each fold."""
    key = get_metric_key(results.figure_name)
    rows = [
        [
            make_method_cell(name),
            make_number_cell("spread", "Spread", method.folds.spread, ".2g"),
            make_number_cell("expected_spread", "Expected spread", method.folds.expected_spread, ".2g"),
            *(make_estimate_cell(f"{key}_fold_{i}", f"Fold {i}", item) for i, item in enumerate(method.folds.figures)),
        ]
        for name, method in iter_ranked_methods(results)
        if method.folds
    ]
    title = f"{to_sentence_case(results.figure_name)} by fold"
    return Table.from_cells("folds", title, rows, "The spread is the standard deviation over folds.")


def build_importance_table(results: AnyResults) -> Table:
    """Return the permutation importance of each variable and method in `results`."""
    rankings = {name: method.importance for name, method in iter_ranked_methods(results)}
    return Table.from_cells(
        "importance", "Permutation importance of every variable", _make_importance_rows(results, rankings)
    )


def build_drop_variable_table(results: AnyResults) -> Table:
    """Return the change of the metric in `results` from retraining without each variable."""
    rankings = {name: method.without for name, method in iter_ranked_methods(results)}
    return Table.from_cells("without", "Training without each variable", _make_importance_rows(results, rankings))


def _make_importance_rows(
    results: AnyResults, rankings: Mapping[str, Sequence[RankedVariable]]
) -> Iterator[list[TableCell]]:
    key = "rmse_added" if results.task == "regression" else "auc_lost"
    for name, entries in rankings.items():
        for entry in entries:
            variable = make_text_cell("variable", "Variable", entry.name)
            yield [make_method_cell(name), variable, make_estimate_cell(key, describe_importance(results), entry)]


def build_learning_curve_table(results: AnyResults) -> Table:
    """Return the metric of each method in `results` for smaller training sets."""
    rows = [
        [
            make_method_cell(name),
            make_number_cell("train_rows", "Training rows", point.train_rows, ",.0f"),
            make_estimate_cell(
                get_metric_key(results.figure_name), to_sentence_case(results.figure_name), point.figure
            ),
            *make_difference_cells(point.difference, "Difference from final model"),
        ]
        for name, method in iter_ranked_methods(results)
        for point in method.learning_curve
    ]
    return Table.from_cells("learning_curve", "Learning curve", rows)


def build_coefficient_table(name: str, method: MethodBase) -> Table:
    """Return the coefficients of the linear `method` called `name`, in descending standardised magnitude."""
    outputs = method.diagnostics.coefficients
    rows = [
        [
            *([make_text_cell("output", "Output", item.output)] if item.output else []),
            make_text_cell("term", "Term", term),
            make_number_cell("coefficient", "Coefficient", value, ".6g"),
            make_number_cell("standardised", "Standardised", standardised, ".3g"),
        ]
        for item in outputs
        for term, value, standardised in [
            *sorted(zip(item.terms, item.values, item.standardised, strict=True), key=lambda row: -abs(row[2])),
            ("(intercept)", item.intercept, None),
        ]
    ]
    return Table.from_cells(f"coefficients_{name}", f"Coefficients of {name}", rows)


def build_sample_table(results: AnyResults) -> Table:
    """Return the event counts, yield and weight statistics of each sample in `results`."""
    rows = [
        [
            make_text_cell("sample", "Sample", name),
            make_text_cell("class", "" if results.task == "regression" else "Class", sample.sample_class),
            make_number_cell("entries", "Entries", sample.entries, ","),
            make_number_cell("selected", "Selected", sample.selected, ","),
            make_number_cell("train_events", "Train", sample.train_events, ","),
            make_number_cell("test_events", "Test", sample.test_events, ","),
            make_error_cell("sum_weights", "Yield", sample.sum_weights, sample.sum_weights_error),
            make_number_cell("effective_events", "Effective events", sample.effective_events, ",.0f"),
            make_number_cell("negative_share", "Negative weights [%]", sample.negative_share, ".3g", 100),
        ]
        for name, sample in results.samples.items()
    ]
    return Table.from_cells("samples", "Samples", rows)
