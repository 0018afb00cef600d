"""The selected rows of all samples, stored once, by column."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from pydantic import BaseModel

from hepmva.data.features import Features, Structures, select_structure_rows
from hepmva.data.variables import Variable
from hepmva.runtime import threads
from hepmva.utils.arrays import Array, Floats, Ints, Keys, Matrix
from hepmva.utils.options import KeyPath

# Rows to transpose at a time, so that they stay in cache.
_TRANSPOSE_BLOCK_SIZE = 4096


def stack_columns(columns: Sequence[Array], length: int, rows: slice | Ints = slice(None)) -> Matrix:
    """Copy rows of separate columns into a matrix.

    Args:
        columns: One array per variable. There may be none.
        length: The length of each column.
        rows: The rows to copy.

    Returns:
        A matrix of shape (rows, columns).
    """
    x = np.empty((len(range(length)[rows] if isinstance(rows, slice) else rows), len(columns)), np.float32)
    if not columns:
        return x
    if isinstance(rows, slice):
        columns = [column[rows] for column in columns]

    def fill_block(block: slice) -> None:
        block_rows = block if isinstance(rows, slice) else rows[block]
        by_column = np.array([column[block_rows] for column in columns], np.float32)
        for part in threads.split_into_blocks(by_column.shape[1], _TRANSPOSE_BLOCK_SIZE):
            x[block][part] = by_column[:, part].T

    threads.parallel_map(fill_block, threads.split_into_blocks(len(x), 8 * _TRANSPOSE_BLOCK_SIZE))
    return x


@dataclass(frozen=True)
class FileRows:
    """The rows of an `EventTable` that come from one file of one sample."""

    rows: slice
    index: int
    """Its index in the sample's list of files."""
    identity: str
    """Seeds the split of its entries. It does not depend on the file's name or format."""
    owner: str
    """The first sample that reads it."""
    file_signature: str
    """As in `Source`."""
    source: str
    """Equal for all samples that read this file, and for its copies that have the same entry order."""


@dataclass(frozen=True, eq=False)
class SampleRows:
    """The rows of an `EventTable` that belong to one sample, and the sample's totals."""

    rows: slice
    files: list[FileRows]
    entry_count: int
    cut_flow: Floats
    """As in `SelectedRows`, summed and normalised."""
    has_repeats: bool = False
    """Whether its yield counts several events more than once."""
    mass_fit: BaseModel | None = None
    """The `MassFit` record of a sample with `splot`."""
    weight_factors: list[float] = field(default_factory=list)
    """The normalisation factors that have multiplied its weights, in order."""


@dataclass(eq=False)
class EventTable:
    """The selected rows of all samples, concatenated in config order, as one array per column."""

    samples: dict[str, SampleRows]
    entry: Ints
    weight: Floats
    variables: dict[str, Array]
    spectators: dict[str, Array]
    digest: Keys
    """A hash of the entry's values in `digest_columns`. See `hash_entries_with_entropy`."""
    digest_bits: Ints
    digest_columns: tuple[str, ...]
    """The branches that the variables, lists and images read."""
    event_id: Ints | None = None
    object_index: Ints | None = None
    auxiliary: dict[str, Array] = field(default_factory=dict)
    """The columns of `config.auxiliary.AUXILIARY_COLUMNS` that some sample has."""
    reweighting_inputs: dict[KeyPath, Array] = field(default_factory=dict)
    """The variables under the samples' `reweight`, by key path. They are 0 in the rows of other samples."""
    branch_names: frozenset[str] = frozenset()
    """The variables' expressions that are exactly the name of a branch."""
    structures: Structures = field(default_factory=dict)
    repeat_rows: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """The rows of events that also occur under another id or in another file."""
    original_rows: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """For each of `repeat_rows`, a row of the occurrence that determines the split of all occurrences."""
    extra_inputs: dict[Variable, Array] = field(default_factory=dict)
    """The float32 inputs that only some methods have. See `with_inputs`."""
    split_keys: Keys | None = None
    """The result of `compute_split_keys`, in a table of varied events whose ids do not determine it."""
    files: list[FileRows] = field(init=False)

    def __post_init__(self) -> None:
        self.files = [file for sample in self.samples.values() for file in sample.files]

    def __len__(self) -> int:
        return len(self.entry)

    @property
    def ids(self) -> Ints:
        """The event id if the config names one, or else the entry."""
        return self.entry if self.event_id is None else self.event_id

    def copy_to_repeats(self, column: Array) -> Array:
        """Overwrite each repeated event's values in `column` with its original's, and return `column`."""
        column[self.repeat_rows] = column[self.original_rows]
        return column

    def with_inputs(self, inputs: Sequence[Variable]) -> EventTable:
        """Return a view of the table whose variables are followed by `inputs`, which are keys of `extra_inputs`."""
        return replace(self, variables=self.variables | {item.branch: self.extra_inputs[item] for item in inputs})

    def get_matrix(self, rows: slice | Ints) -> Matrix:
        """Return the variables of `rows` as a new matrix."""
        return stack_columns(list(self.variables.values()), len(self), rows)

    def get_features(self, rows: slice | Ints) -> Features:
        """Return the variables, object lists and images of `rows`."""
        return Features(self.get_matrix(rows), select_structure_rows(self.structures, rows))
