"""Sculpting: the change that a cut on the score causes in the background shape of a spectator."""

import math

import numpy as np

from hepmva.evaluation.diagnostics.sweights import measure_sculpting
from hepmva.evaluation.records import Estimate, Sculpting
from hepmva.evaluation.statistics.kolmogorov_smirnov import compute_ks_p_value
from hepmva.evaluation.statistics.weighted_histogram import fill_histogram
from hepmva.evaluation.statistics.weighted_sample import ClassRows
from hepmva.utils.arrays import Bools, Ints

_SIGNIFICANCE_LEVEL = 0.01
_MIN_DISTANCE = 0.05
_MIN_EVENTS = 10


def check_sculpting(
    name: str, point_index: int, rows: ClassRows, bins: Ints, bin_count: int, passes: Bools, sweights: bool = False
) -> Sculpting | None:
    """Test whether a cut changes the background shape of a spectator.

    The shapes before and after the cut are correlated, so the test compares passing with failing events. Their KS
    distance, times the fraction that fails, is the KS distance between the shapes before and after.

    Args:
        name: The name of the spectator.
        point_index: The index of the working point.
        rows: The background rows.
        bins: Each row's bin of the spectator, or `bin_count` if the value is missing.
        bin_count: The number of bins.
        passes: Whether each row passes the cut.
        sweights: The result of `has_sweights` for the spectator.

    Returns:
        The result, or None if no background passes.
    """
    passing_bins = np.where(passes, bins, bin_count)
    after = fill_histogram(rows, passing_bins, bin_count)
    if after.total <= 0:
        return None
    passed = fill_histogram(rows, passing_bins, bin_count, cumulative=True)
    failed = fill_histogram(rows, np.where(passes, bin_count, bins), bin_count, cumulative=True)
    distance, after_shape = Estimate(value=0.0, error=0.0), after.normalise()
    probability: float | None = 1.0
    if failed.total > 0:
        if sweights:
            after_shape, distance, probability = measure_sculpting(rows, bins, bin_count, passes)
        else:
            differences = np.abs(passed.fractions - failed.fractions)
            peak = int(np.argmax(differences))
            error = math.sqrt(passed.fraction_variances[peak] + failed.fraction_variances[peak])
            failing_fraction = failed.total / (passed.total + failed.total)
            distance = Estimate(value=failing_fraction * differences[peak], error=failing_fraction * error)
            probability = compute_ks_p_value(float(differences[peak]), passed, failed, np.ones(bin_count))
        if min(passed.effective_events[0], failed.effective_events[0]) < _MIN_EVENTS:
            probability = None
    return Sculpting(
        spectator=name,
        working_point=point_index,
        after=after_shape,
        sweights=sweights,
        distance=distance,
        p_value=probability,
        sculpted=None if probability is None else probability < _SIGNIFICANCE_LEVEL and distance.value > _MIN_DISTANCE,
    )
