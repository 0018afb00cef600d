"""The best-candidate flags of `apply`.

The candidates of an event may be anywhere in a file, so no flag is known before the last chunk is scored. The scored
chunks wait in a temporary file, and the events are partitioned by hash so that only one partition is in memory.
"""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import awkward as ak
import numpy as np

from hepmva.data.candidates import find_best_candidates
from hepmva.data.rows import RowReader
from hepmva.io.spill_file import Extent, SpillFile
from hepmva.models.input_spec import CandidateRule, ModelInputs
from hepmva.models.model import Model
from hepmva.models.saved_tables import get_source_kind
from hepmva.utils import hashing
from hepmva.utils.arrays import Array, Ints
from hepmva.utils.errors import prefix_errors, warn
from hepmva.utils.names import BEST_CANDIDATE, BY_SCORE, get_best_candidate_branch

_CANDIDATE = np.dtype([("event", np.uint64), ("rank", np.float64), ("chunk", np.int32), ("row", np.int32)])


def get_flag_branch(model: Model) -> str | None:
    """Return the name of the best-candidate branch that `apply` writes for `model`, if it writes one."""
    if not (rule := model.input_spec.best_candidate):
        return None
    return get_best_candidate_branch(model.name) if rule.rank == BY_SCORE else BEST_CANDIDATE


@dataclass
class _PartitionedRecords:
    """Blocks of `_CANDIDATE` records on disk, which are read back by partition."""

    spill: SpillFile
    partition_count: int
    blocks: list[tuple[Extent, Ints]] = field(default_factory=list)

    def append(self, records: Array, partition: Ints) -> None:
        if len(records):
            order = np.argsort(partition, kind="stable")
            offsets = np.searchsorted(partition[order], np.arange(self.partition_count + 1)) * _CANDIDATE.itemsize
            self.blocks.append((self.spill.store_bytes(records[order].tobytes()), offsets))

    def read(self, index: int) -> Array:
        parts = (extent[offsets[index] : offsets[index + 1]] for extent, offsets in self.blocks)
        return np.frombuffer(b"".join(parts), _CANDIDATE)


class CandidateFlagger:
    """Holds back the scored chunks of one source, and adds the flags of the best candidates to them.

    Args:
        rule: The rule of the models, which come from one run.
        models: The models of `apply`.
        reader: The reader of the source. The columns that rank the candidates are added to it.
        suffix: Text appended to the names of the flags.
    """

    def __init__(self, rule: CandidateRule, models: Sequence[Model], reader: RowReader, suffix: str) -> None:
        self._indices = {name + suffix: index for index, model in enumerate(models) if (name := get_flag_branch(model))}
        with prefix_errors("the model's 'best_candidate'"):
            self._event_id = reader.compile(rule.event_id or "Entry$")
            self._rank = None if rule.rank == BY_SCORE else reader.compile(rule.rank)
        self._spill = SpillFile()
        self._chunks: list[Extent] = []
        self._candidates: dict[str, _PartitionedRecords] = {}

    def add_chunk(
        self, branches: Mapping[str, Any], inputs: ModelInputs, scores: Sequence[Any], chunk_count: int
    ) -> None:
        """Store one chunk. Only the rows that pass the cut are candidates.

        Args:
            branches: The chunk's output branches.
            inputs: Its rows and cut mask.
            scores: Each model's score branch.
            chunk_count: The number of chunks in the source, which is also the number of partitions.
        """
        rows = np.flatnonzero(inputs.passes_cut)
        records = np.empty(len(rows), _CANDIDATE)
        records["event"] = inputs.rows.evaluate_event_ids(self._event_id, inputs.passes_cut)[rows]
        records["chunk"], records["row"] = len(self._chunks), rows
        partition = (hashing.hash_integers(records["event"], "partition") % chunk_count).astype(np.int64)
        for name, index in self._indices.items():
            rank = inputs.rows.evaluate(self._rank).to_floats() if self._rank else np.asarray(ak.ravel(scores[index]))
            records["rank"] = rank[rows]
            self._candidates.setdefault(name, _PartitionedRecords(self._spill, chunk_count)).append(records, partition)
        # The file is anonymous, so only this object can write what it unpickles.
        self._chunks.append(self._spill.store_bytes(pickle.dumps((branches, len(inputs.rows), inputs.rows.counts))))

    def _find_winners(self, candidates: _PartitionedRecords) -> _PartitionedRecords:
        """Return the best of `candidates`, partitioned by chunk."""
        winners = _PartitionedRecords(self._spill, len(self._chunks))
        for index in range(candidates.partition_count):
            records = candidates.read(index)
            best = records[find_best_candidates(records["event"], records["rank"], np.arange(len(records)))]
            winners.append(best, best["chunk"])
        return winners

    def iter_flagged_chunks(self) -> Iterator[dict[str, Any]]:
        """Yield the branches of each stored chunk with the flags, and then delete the temporary file."""
        winners = {name: self._find_winners(candidates) for name, candidates in self._candidates.items()}
        for index, extent in enumerate(self._chunks):
            branches, row_count, counts = pickle.loads(extent[:])
            for name, records in winners.items():
                is_best = np.zeros(row_count, np.bool_)
                is_best[records.read(index)["row"]] = True
                branches[name] = is_best if counts is None else ak.unflatten(is_best, counts)
            yield branches
        self._spill.close()


def create_flagger(models: Sequence[Model], reader: RowReader, suffix: str) -> CandidateFlagger | None:
    """Return the flagger for `models`, `reader` and `suffix`, or None without a rule or on a table of saved rows."""
    rule = models[0].input_spec.best_candidate
    if rule and get_source_kind(reader.source) not in ("raw", models[0].input_spec.table_kind):
        warn(f"{reader.source.label} is a table of evaluated rows, so no best candidates are flagged.")
        return None
    return CandidateFlagger(rule, models, reader, suffix) if rule else None
