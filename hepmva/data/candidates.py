"""The choice of one candidate in each event, which training and `apply` share."""

import numpy as np

from hepmva.utils.arrays import Array, Bools, Ints


def find_best_candidates(event: Array, rank: Array, position: Ints) -> Bools:
    """Find the candidate of the highest rank in each event.

    Args:
        event: Each row's event identifier. The rows of an event need not be adjacent.
        rank: Each row's rank. NaN is the lowest.
        position: Each row's position in its file. The lowest wins a tie, and the rows of an event that have the
            same position are one candidate, which several samples contain.

    Returns:
        The mask of the best candidates.

    >>> find_best_candidates(np.array([7, 8, 7, 8]), np.array([0.1, 0.5, 0.9, 0.5]), np.arange(4)).tolist()
    [False, True, True, False]
    """
    order = np.lexsort((position, -rank, event))
    _, starts, event_index = np.unique(event[order], return_index=True, return_inverse=True)
    is_best = np.empty(len(event), np.bool_)
    is_best[order] = position[order] == position[order[starts]][event_index]
    return is_best
