"""Detection of the events that a model trained on.

A model keeps two kinds of hashes, each for a sample of them. Digests cover the stored branches behind the
inputs, so they survive skims, merges and variations. Fingerprints cover the id (or entry) and the evaluated
inputs, so they also recognise events with few distinct values, or in a file that lacks those branches.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hepmva.data.digests import hash_entries
from hepmva.data.event_table import EventTable
from hepmva.data.features import Features, Structure
from hepmva.data.folds import SplitAssignment
from hepmva.data.rows import RowReader
from hepmva.models.input_spec import ModelInputs
from hepmva.predictors.base import require
from hepmva.utils import hashing
from hepmva.utils.arrays import Ints, Keys, Matrix, count_true

_FINGERPRINT_SAMPLE_SIZE = 4096
DIGEST_SAMPLE_SIZE = 65_536


def _hash_ids(ids: Ints) -> Keys:
    return hashing.hash_integers(ids, "overlap")


def select_fingerprint_rows(ids: Ints) -> Ints:
    """Return the indices of the rows to fingerprint: those whose `ids` have the lowest hashes."""
    if len(ids) <= _FINGERPRINT_SAMPLE_SIZE:
        return np.arange(len(ids))
    return np.argpartition(_hash_ids(ids), _FINGERPRINT_SAMPLE_SIZE)[:_FINGERPRINT_SAMPLE_SIZE]


def _hash_rows(x: Matrix) -> Keys:
    factors = hashing.hash_integers(np.arange(x.shape[1]), "columns") | np.uint64(1)
    return np.asarray((np.nan_to_num(x, nan=np.inf).view(np.uint32) * factors).sum(axis=1))


def _hash_structure(structure: Structure) -> Keys:
    cumulative = np.zeros(len(structure.values) + 1, np.uint64)
    np.cumsum(hashing.hash_integers(_hash_rows(structure.values), "objects"), out=cumulative[1:])
    return np.diff(cumulative[structure.offsets])


def fingerprint_events(ids: Ints, features: Features) -> Keys:
    """Return 64-bit fingerprints, whose upper half hashes `ids` and whose lower half hashes `features`."""
    values = hashing.hash_integers(
        sum(map(_hash_structure, features.structures.values()), _hash_rows(features.x)), "values"
    )
    half = np.uint64(32)
    return np.asarray((_hash_ids(ids) >> half << half) | (values >> half))


def select_unique_fingerprints(fingerprints: Keys) -> Keys:
    """Return the sorted `fingerprints` whose feature hash is unique. Others would match unrelated events."""
    _, first, counts = np.unique(fingerprints.astype(np.uint32), return_index=True, return_counts=True)
    return np.sort(np.asarray(fingerprints[first[counts == 1]], np.uint64))


@dataclass(frozen=True, eq=False)
class TrainingDigests:
    """The lowest digests of a model's training events. The fields are keys of the model file."""

    columns: tuple[str, ...]
    """The branches that `digests.hash_entries` hashed."""
    digests: Keys
    """Sorted and distinct."""
    bits: Ints
    """The entropy of each event's values."""
    folds: Ints
    """The fold whose predictor did not train on each event, or -1 without folds."""
    split: str
    """The config's `seed` and `split`, for messages."""

    def __post_init__(self) -> None:
        shapes = {array.shape for array in (self.digests, self.bits, self.folds)}
        require(
            shapes == {(self.digests.size,)} and self.digests.dtype == np.uint64 and self.bits.dtype == np.uint8,
            "its training digests are inconsistent",
        )

    @classmethod
    def from_table(cls, table: EventTable, assignment: SplitAssignment, split: str) -> Self:
        """Sample the training events of a run.

        Args:
            table: The run's selected rows.
            assignment: Their split.
            split: The config's `seed` and `split`, as text.

        Returns:
            The digests of up to `DIGEST_SAMPLE_SIZE` events.
        """
        rows = np.flatnonzero(assignment.is_train & (table.digest_bits > 0))
        if len(rows) > DIGEST_SAMPLE_SIZE:
            digests = table.digest[rows]
            rows = rows[digests < np.partition(digests, DIGEST_SAMPLE_SIZE)[DIGEST_SAMPLE_SIZE]]
        digests, first = np.unique(table.digest[rows], return_index=True)
        folds = assignment.fold[rows[first]] if assignment.has_folds else np.full(len(first), -1, np.int8)
        return cls(table.digest_columns, digests, table.digest_bits[rows[first]], folds, split)


class OverlapCounter:
    """Counts the rows that are scored by a predictor that trained on them.

    Args:
        trained_on: The model's fingerprints.
        training_digests: Its digests. Older models have none.
    """

    def __init__(self, trained_on: Keys, training_digests: TrainingDigests | None) -> None:
        self._trained_on, self._stored = trained_on, training_digests
        self._is_matched = np.zeros(len(training_digests.digests) if training_digests else 0, np.bool_)
        self._row_count = self._id_matches = self.fingerprint_matches = 0

    def request_columns(self, reader: RowReader) -> None:
        """Make `reader` read the hashed branches, if its source has them all."""
        if self._stored and all(name in reader.source.columns for name in self._stored.columns):
            reader.columns.update(self._stored.columns)

    def add_rows(self, inputs: ModelInputs, indices: Ints | slice = slice(None)) -> None:
        """Look up the rows of `inputs` that `indices` selects."""
        rows, stored = inputs.rows, self._stored
        if stored and len(stored.digests) and rows.columns.keys() >= set(stored.columns):
            digests = hash_entries({name: rows.columns[name] for name in stored.columns}, len(rows.entries))
            match = hashing.find_indices(rows.broadcast(digests)[indices], stored.digests)
            self._is_matched[match[(match >= 0) & (stored.folds[match] != inputs.fold[indices])]] = True
            self._row_count += len(match)
        if len(self._trained_on) and inputs.ids is not None:
            candidates = np.arange(len(inputs.ids))[indices]
            candidates = candidates[
                hashing.find_indices(_hash_ids(inputs.ids[candidates]) >> 32, self._trained_on >> 32) >= 0
            ]
            self._id_matches += len(candidates)
            hashes = fingerprint_events(inputs.ids[candidates], inputs.features[candidates])
            self.fingerprint_matches += count_true(np.isin(hashes, self._trained_on))

    @property
    def is_significant(self) -> bool:
        """Whether there are more matches than rounded values and reused event numbers can explain."""
        # A value that occurred once among n has a probability of the order of 1 / n.
        if hashing.exceeds_chance(self.fingerprint_matches, self._id_matches / (len(self._trained_on) + 1)):
            return True
        if not self._stored:
            return False
        # Each level counts the digests with at least that many bits.
        bits = self._stored.bits
        observed = np.cumsum(np.bincount(bits[self._is_matched], minlength=256)[::-1])
        chance = np.cumsum((np.bincount(bits, minlength=256) * 0.5 ** np.arange(256))[::-1])
        return bool(hashing.exceeds_chance(observed, 4 * self._row_count * chance).any())
