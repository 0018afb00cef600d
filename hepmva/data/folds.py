"""The assignment of rows to the training set, the test set and folds."""

from dataclasses import dataclass

import numpy as np

from hepmva.utils.arrays import Bools, Ints


@dataclass(frozen=True, eq=False)
class SplitAssignment:
    """For each row: whether it is in the training set, whether it is in the test set, and its fold."""

    is_train: Bools
    is_test: Bools
    fold: Ints
    """0 throughout without folds."""
    has_folds: bool

    def get_training_rows(self, fold: int) -> Bools:
        """Return the mask of the rows that the model of `fold` trains on."""
        return self.is_train & (self.fold != fold) if self.has_folds else self.is_train


def assign_folds(event_id: Ints, folds: int) -> Ints:
    """Return each row's fold, `event_id` modulo `folds`, in exact integer arithmetic.

    >>> assign_folds(np.array([2**53 + 1], np.uint64), 2).tolist()
    [1]
    """
    return (event_id % event_id.dtype.type(folds)).astype(np.int8)
