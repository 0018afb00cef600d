"""Sums of signed weights, with the rows of one event treated as one statistical unit."""

import math
from typing import Any

import numpy as np

from hepmva.evaluation.records import WeightSummary
from hepmva.utils.arrays import Bools, Floats, Ints
from hepmva.utils.statistics import compute_effective_count

ROUNDING_TOLERANCE = 1e-9
"""The relative tolerance within which a sum of weights meets a target."""


def index_events(event: Ints) -> Ints | None:
    """Return the identifiers in `event` renumbered from 0, or None if no two rows belong to the same event."""
    ordered = np.sort(event)
    starts = ordered[1:] != ordered[:-1]
    if starts.all():
        return None
    del ordered
    event_indices = np.zeros(len(event), np.intp)
    event_indices[np.argsort(event)[1:]] = np.cumsum(starts)
    return event_indices


def sum_by_event(values: Floats, event_indices: Ints | None) -> Floats:
    """Sum `values` over the rows of each event, given the `event_indices` from `index_events`."""
    return values if event_indices is None else np.bincount(event_indices, values).astype(np.float64, copy=False)


def sum_products(first: Floats, second: Floats | Bools) -> float:
    """Return the dot product of `first` and `second`. Unlike BLAS, it rounds the same for any thread count."""
    return float(np.einsum("i,i", first, second))


def is_at_least(amount: float | Floats, minimum: float) -> Any:
    """Return whether the sum of weights `amount` (a scalar or an array) reaches `minimum`, up to rounding."""
    return amount >= minimum * (1 - ROUNDING_TOLERANCE)


def make_weight_summary(total: float, variance: float) -> WeightSummary:
    """Return the summary of a sum of weights, `total`, that has this `variance`."""
    effective = float(compute_effective_count(total, variance))
    return WeightSummary(sum_weights=total, error=math.sqrt(variance), effective_events=effective)


def summarise_weights(weight: Floats, event: Ints) -> WeightSummary:
    """Return the sum of `weight`, its uncertainty and the effective event count, with rows grouped by `event`.

    >>> round(summarise_weights(np.array([1.0] * 999 + [1000.0]), np.arange(1000)).effective_events, 2)
    3.99
    """
    totals = sum_by_event(weight, index_events(event))
    return make_weight_summary(float(weight.sum()), sum_products(totals, totals))
