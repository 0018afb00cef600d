"""Statistics of weighted events that training and evaluation share."""

import numpy as np

from hepmva.utils.arrays import Floats


def compute_effective_count(total: Floats | float, squares: Floats | float) -> Floats:
    """Compute Kish's effective event count, (sum w)^2 / sum w^2, elementwise.

    Args:
        total: The sum of weights.
        squares: The sum of squared weights.

    Returns:
        The number of unweighted events with the same relative error, or 0 where `squares` is 0.
    """
    return np.asarray(np.square(total) / np.where(np.greater(squares, 0), squares, np.inf))


def count_effective_events(weight: Floats) -> float:
    """Return the effective event count of an array of weights."""
    return float(compute_effective_count(weight.sum(), np.square(weight).sum()))
