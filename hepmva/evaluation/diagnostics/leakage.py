"""Label leakage: whether a single column determines the class, even if the classes' values interleave."""

import numpy as np

from hepmva.utils.arrays import Array, Floats

LEAK_SEPARATION = 0.95
"""The separation from which a single column is reported as a leaked label."""

_MIN_ROWS = 50
_MAX_ROWS = 2000
_MAX_CATEGORIES = 100
_MIN_ROWS_FOR_CONSTANT = 100


def _drop_repeats(values: Floats) -> Floats:
    """Keep one of consecutive equal values: the candidates of one event are not independent."""
    return values.compress(np.append(True, values[1:] != values[:-1]))


def estimate_unbinned_separation(first: Array, second: Array) -> float:
    """Estimate the separation of two classes from how rarely neighbouring values differ in class.

    This is the Friedman-Rafsky runs statistic. It needs no bins, so it also finds a flag that is 0 against
    +-1, odd against even codes, or many alternating ranges.

    Args:
        first: One class's values in stored order. All missing values count as one value.
        second: The other class's values.

    Returns:
        About 0 for equal distributions and 1 for disjoint ones. 0 if a class has fewer than 50 rows.
    """
    parts = [np.nan_to_num(values[: 50 * _MAX_ROWS].astype(np.float64), nan=np.inf) for values in (first, second)]
    if min(map(len, parts)) >= _MIN_ROWS and len(np.unique(np.concatenate(parts))) > _MAX_CATEGORIES:
        parts = [_drop_repeats(part) if len(np.unique(part)) > _MIN_ROWS else part for part in parts]
    row_count = min(_MAX_ROWS, *map(len, parts))
    if row_count < _MIN_ROWS:
        return 0.0
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.choice(part, row_count, replace=False) for part in parts])
    order = np.lexsort((rng.random(len(values)), values))
    _, group, sizes = np.unique(values[order], return_inverse=True, return_counts=True)
    is_repeated = sizes[group] > 2
    # A change of class between two repeated values, such as two codes, is no sign of overlap.
    is_code_boundary = is_repeated[1:] & is_repeated[:-1] & (group[1:] != group[:-1])
    change_count = np.count_nonzero(np.diff(order < row_count) & ~is_code_boundary)
    return max(0.0, 1 - change_count / row_count)


def is_constant_in_one_class(first: Array, second: Array) -> bool:
    """Return whether one class has a single value, and most rows of the other class have another.

    Generator truth is such a column: it has a default value in data, and in unmatched simulated events.

    Args:
        first: One class's values. All missing values count as one value.
        second: The other class's values.
    """
    parts = [np.nan_to_num(values.astype(np.float64), nan=np.inf) for values in (first, second)]
    return min(map(len, parts)) >= _MIN_ROWS_FOR_CONSTANT and any(
        (constant == constant[0]).all() and np.mean(other == constant[0]) < 0.5
        for constant, other in (parts, parts[::-1])
    )
