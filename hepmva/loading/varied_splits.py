"""The side and fold of varied events: that of the nominal event, or the one that it would have had."""

from functools import cached_property

import numpy as np

from hepmva.config.schema import Config
from hepmva.data.event_table import EventTable, FileRows
from hepmva.data.folds import SplitAssignment, assign_folds
from hepmva.loading.splits import compute_event_keys, compute_split_keys
from hepmva.utils import hashing
from hepmva.utils.arrays import Bools, Ints, Keys


class SplitRule:
    """The split of one sample, extended to events that the nominal selection lacks.

    Args:
        config: The config.
        table: The nominal rows.
        split: Their split assignment.
        sample: The sample's name.
    """

    def __init__(self, config: Config, table: EventTable, split: SplitAssignment, sample: str) -> None:
        self._config, self._table, self._split = config, table, split
        self._options, self._rows = config.samples[sample], table.samples[sample].rows
        self._files = table.samples[sample].files

    @cached_property
    def _trained_events(self) -> Keys:
        return np.unique(compute_event_keys(self._table)[self._split.is_train])

    @cached_property
    def _events(self) -> tuple[Keys, Ints, Ints]:
        """The sample's sorted event keys, with the first row and the number of rows of each."""
        # A repeated event must be found under its own id, so the keys are not those of its original.
        keys = np.concatenate(
            [hashing.hash_integers(self._table.ids[file.rows], f"{file.owner}/{file.identity}") for file in self._files]
        )
        keys, first_rows, counts = np.unique(keys, return_index=True, return_counts=True)
        return keys, self._rows.start + first_rows, counts

    @cached_property
    def _ids(self) -> tuple[Keys, Ints] | None:
        """The sorted event ids and their indices in `_events`, or None if an id recurs between files."""
        ids, indices = np.unique(self._table.ids[self._events[1]].astype(np.uint64), return_index=True)
        return (ids, indices) if len(ids) == len(self._events[0]) else None

    @cached_property
    def _test_limit(self) -> int | None:
        """The smallest hash that `max_test` has excluded from the test set, if there is one."""
        if not (self._config.split.max_test and self._options.is_used_in_training):
            return None
        table, rows = self._table, self._rows
        keys = compute_split_keys(table, self._config.seed)[rows]
        passes_test = table.auxiliary["passes_test"][rows] if self._config.split.test else None
        excluded = keys[
            self._draw_test_rows(keys, passes_test) & ~self._split.is_test[rows] & ~self._split.is_train[rows]
        ]
        return int(hashing.hash_integers(excluded, "cap").min()) if len(excluded) else None

    def _draw_test_rows(self, keys: Keys, passes_test: Bools | None) -> Bools:
        if passes_test is not None:
            return passes_test.copy()
        if (fraction := self._config.split.test_fraction) and self._options.is_used_in_training:
            return hashing.hash_to_uniform(keys, "test") < fraction
        return np.ones(len(keys), np.bool_)

    def find_events(self, ids: Ints, event: Keys, by_id: bool) -> tuple[Ints, Ints]:
        """Look up events among the sample's nominal rows.

        Args:
            ids: The event id of each row.
            event: Its event key.
            by_id: Whether to ignore the file, provided that no id recurs between the sample's files.

        Returns:
            The first nominal row of each row's event, or -1, and that event's number of nominal rows.
        """
        keys, first_rows, counts = self._events
        if by_id and self._ids:
            index = hashing.find_indices(ids.astype(np.uint64), self._ids[0])
            index = np.where(index < 0, -1, self._ids[1][index])
        else:
            index = hashing.find_indices(event, keys)
        return np.where(index < 0, -1, first_rows[index]), np.where(index < 0, 0, counts[index])

    def assign_split(
        self, file: FileRows, ids: Ints, event: Keys, passes_test: Bools | None, reference_row: Ints
    ) -> tuple[Bools, Ints]:
        """Assign rows of a file to the test set and to folds.

        Args:
            file: The nominal file.
            ids: The event id of each row, or its entry number if the config names none.
            event: Its event key.
            passes_test: The nominal value of `split.test`, if the sample has one.
            reference_row: A nominal row of the same event, or -1.

        Returns:
            The mask of the test rows, and the fold of each row.
        """
        config, split = self._config, self._split
        keys = hashing.hash_integers(ids, config.seed if config.split.event_id else f"{config.seed}/{file.identity}")
        is_test = self._draw_test_rows(keys, passes_test)
        if self._test_limit is not None:
            is_test &= hashing.hash_integers(keys, "cap") < self._test_limit
        # Only a hash of the key is certain to give the same side in every sample that has the event.
        is_hashed = self._options.is_used_in_training and passes_test is None and not len(self._table.repeat_rows)
        if not (split.has_folds or is_hashed):
            is_test &= hashing.find_indices(event, self._trained_events) < 0
        fold = assign_folds(ids, config.split.folds) if config.split.folds else np.zeros(len(ids), np.int8)
        is_known = reference_row >= 0
        is_test[is_known], fold[is_known] = split.is_test[reference_row[is_known]], split.fold[reference_row[is_known]]
        return is_test, fold
