"""Findings about the input variables."""

from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np

from hepmva.evaluation.diagnostics.leakage import (
    LEAK_SEPARATION,
    estimate_unbinned_separation,
    is_constant_in_one_class,
)
from hepmva.evaluation.findings.wording import make_findings
from hepmva.evaluation.inputs import ScoredEvents
from hepmva.evaluation.records import AnyResults, Finding, MulticlassResults, Results
from hepmva.evaluation.statistics.weighted_sample import ClassRows, WeightedSample
from hepmva.utils.arrays import Array, Floats, Ints

_LEAK_TEST_ROWS = 4000
_EQUIVALENT_CORRELATION = 0.9999
_MAX_MISSING_FRACTION = 0.5
_MONOTONIC_TEST_ROWS = 2000
_MIN_MONOTONIC_TEST_ROWS = 50
_RANK_VARIATION_TOLERANCE = 1.02


def check_variables(results: AnyResults, events: ScoredEvents, test: WeightedSample) -> Iterator[Finding]:
    """Yield the findings on leaking, redundant and missing input variables.

    Args:
        results: The results of the run.
        events: The scored events of the run.
        test: The simulated test sample.
    """
    if results.task != "regression":
        yield from _check_label_leakage(results, events, test)
    elif events.target is not None:
        yield from _check_target_leakage(events.variables, events.target, test)
    yield from _check_redundant_variables(results, events.variables)
    yield from _check_missing_values(results)


def _get_first_rows(rows: ClassRows, events: ScoredEvents) -> Ints:
    """Return the index of one row of each event, in random order."""
    indices = np.random.default_rng(0).permutation(rows.indices)
    return indices[np.sort(np.unique(events.event[indices], return_index=True)[1])]


def _check_label_leakage(
    results: Results | MulticlassResults, events: ScoredEvents, test: WeightedSample
) -> Iterator[Finding]:
    is_multiclass = results.task == "multiclass"
    pairs = zip(test.names, test.one_vs_rest, strict=True) if is_multiclass else [("", test)]
    indices = {
        name: [_get_first_rows(rows, events) for rows in pair.draw_subsample(_LEAK_TEST_ROWS).classes]
        for name, pair in pairs
    }
    for variable in results.separation_ranking:
        column = events.variables[variable.name]
        separations = {
            name: estimate_unbinned_separation(column[class_rows], column[other_rows])
            for name, (class_rows, other_rows) in indices.items()
        }
        if variable.value >= LEAK_SEPARATION:
            separations = {"": variable.value}
            if results.task == "multiclass":
                binned = results.variables[variable.name].separations
                separations = {name: estimate.value for name, estimate in binned.items()}
        class_name, separation = max(separations.items(), key=lambda item: item[1])
        if separation >= LEAK_SEPARATION:
            class_text = f"'{class_name}' " if is_multiclass else ""
            symptom = f"alone separates {class_text}almost perfectly (separation {separation:.3f})"
        elif any(
            is_constant_in_one_class(column[class_rows], column[other_rows])
            for class_rows, other_rows in indices.values()
        ):
            symptom = "has a single value in one class, and a different value in most other events"
        else:
            continue
        scope = "all classes" if is_multiclass else "signal, background and data"
        yield from make_findings(
            "problem",
            "leaked label",
            [variable.name],
            f"The variable {{}} {symptom}, which indicates label leakage. Check that it is defined and "
            f"reconstructed identically in {scope}.",
        )


def _is_monotonic(column: Array, target: Floats) -> bool:
    """Return whether `target` is monotonic in `column`: the total variation of its rank then equals its range."""
    is_finite = np.isfinite(column)
    values, target = column[is_finite], target[is_finite]
    if len(values) < _MIN_MONOTONIC_TEST_ROWS:
        return False
    # Rows with equal values must not keep the order of their samples, which may be that of the target.
    order = np.lexsort((np.arange(len(values)) % 7, values))
    ranks = np.searchsorted(np.sort(target), target[order])
    return bool(0 < np.abs(np.diff(ranks)).sum() <= _RANK_VARIATION_TOLERANCE * ranks.max())


def _check_target_leakage(columns: Mapping[str, Array], target: Floats, test: WeightedSample) -> Iterator[Finding]:
    if _is_constant(test.rows.take(target)):
        message = "The target has the same value in every test event, so there is nothing to estimate."
        yield Finding(severity="problem", topic="constant target", subjects=(), message=message)
    rows = test.draw_subsample(_MONOTONIC_TEST_ROWS).rows
    yield from make_findings(
        "problem",
        "leaked target",
        [name for name, column in columns.items() if _is_monotonic(rows.take(column), rows.take(target))],
        "The target is a monotonic function of {}, which indicates target leakage. Check that each such "
        "variable is available in data, without generator-level information.",
    )


def _is_constant(column: Array) -> bool:
    """Return whether `column` has a single value, counting NaN as a value."""
    return bool(column.min() == column.max() or np.isnan(np.fmax.reduce(column)))


def _find_duplicates(results: AnyResults, columns: Mapping[str, Array]) -> Iterator[list[str]]:
    """Yield groups of variables that are equal, or fully linearly correlated in every class."""
    correlations = results.correlations
    indices = {name: index for index, name in enumerate(correlations.variables)}
    prefixes = {name: column[:1000].tobytes() for name, column in columns.items()}

    def is_equivalent(first: str, second: str) -> bool:
        if prefixes[first] == prefixes[second] and np.array_equal(columns[first], columns[second], equal_nan=True):
            return True
        return results.variables[first].missing == results.variables[second].missing and all(
            abs(matrix[indices[first]][indices[second]] or 0) > _EQUIVALENT_CORRELATION
            for matrix in correlations.matrices.values()
        )

    original: dict[str, str] = {}
    for first, second in combinations(columns, 2):
        if first not in original and second not in original and is_equivalent(first, second):
            original[second] = first
    for first in dict.fromkeys(original.values()):
        yield [first, *(name for name, source in original.items() if source == first)]


def _check_redundant_variables(results: AnyResults, columns: Mapping[str, Array]) -> Iterator[Finding]:
    constant = [name for name, column in columns.items() if _is_constant(column)]
    yield from make_findings(
        "warning",
        "constant variable",
        constant,
        "The value of {} is constant or missing in all selected events, so it carries no information.",
    )
    for group in _find_duplicates(results, {name: column for name, column in columns.items() if name not in constant}):
        yield from make_findings(
            "warning",
            "duplicate variables",
            group,
            "The variables {} are equal or fully correlated, so their importance is divided among them. Keep "
            "only one of them.",
        )


def _check_missing_values(results: AnyResults) -> Iterator[Finding]:
    sparse = [
        name
        for name, variable in results.variables.items()
        if variable.binning and max(variable.missing.values()) > _MAX_MISSING_FRACTION
    ]
    subject_by_task = {
        "binary": "the signal or background weight",
        "multiclass": "the weight of a class",
        "regression": "the total weight",
    }
    yield from make_findings(
        "note",
        "missing values",
        sparse,
        f"The value of {{}} is missing for more than 50% of {subject_by_task[results.task]}.",
    )
