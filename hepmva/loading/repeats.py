"""Events that occur more than once: in one file, in two files of a sample, or in two samples.

Equal digests alone prove nothing, since discrete or rounded values coincide by chance. Entries are repeats if
they have the same index in copies of a file, or if digests match far more often than chance allows.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice

import numpy as np

from hepmva.config.loader import LoadedConfig
from hepmva.data.event_table import EventTable
from hepmva.loading.inputs import SampleInput
from hepmva.loading.splits import compute_event_keys
from hepmva.utils import hashing
from hepmva.utils.arrays import Bools, Ints, count_true

# Fewer shared events than this, or than this fraction of the smaller file, are linked without an error.
_MIN_SHARED_EVENTS = 3
_MIN_SHARED_FRACTION = 0.01
# A low-entropy digest that occurs more often is a discrete value.
_MAX_CHANCE_MULTIPLICITY = 32
_MAX_ERRORS = 5


@dataclass(frozen=True, eq=False)
class _Overlap:
    """The events that two files share."""

    files: tuple[int, int]
    """Indices in `EventTable.files`."""
    rows: tuple[Ints, Ints]
    """The first row of each shared event, in each file."""
    is_exact: bool
    """Whether the files are one file or copies, matched by entry index."""


def _find_event_starts(table: EventTable) -> Bools:
    """Return the mask of the first row of each entry."""
    is_start = np.ones(len(table) + 1, np.bool_)
    is_start[1:-1] = table.entry[1:] != table.entry[:-1]
    is_start[[file.rows.start for file in table.files]] = True
    return is_start[:-1]


def _match_sorted(first: Ints, second: Ints) -> tuple[Ints, Ints]:
    """Return the indices of the values that two sorted arrays of distinct values share."""
    if len(first) > len(second):
        return _match_sorted(second, first)[::-1]
    indices = hashing.find_indices(first, second)
    return np.flatnonzero(indices >= 0), indices[indices >= 0]


def _find_exact_overlaps(table: EventTable, is_start: Bools) -> Iterator[_Overlap]:
    by_source: dict[str, list[int]] = {}
    for index, file in enumerate(table.files):
        by_source.setdefault(file.source, []).append(index)
    for indices in by_source.values():
        for pair in combinations(indices, 2):
            files = [table.files[index] for index in pair]
            first, second = (file.rows.start + np.flatnonzero(is_start[file.rows]) for file in files)
            in_first, in_second = _match_sorted(table.entry[first], table.entry[second])
            rows = first[in_first], second[in_second]
            if len(in_first) and np.array_equal(table.digest[rows[0]], table.digest[rows[1]]):
                yield _Overlap(pair, rows, is_exact=True)


def _find_file_indices(table: EventTable, rows: Ints) -> Ints:
    return np.searchsorted([file.rows.stop for file in table.files], rows, side="right")


def _find_group_starts(*columns: Ints) -> Ints:
    """Return the indices at which a run of equal values begins in any of the non-empty `columns`."""
    return np.append(0, 1 + np.flatnonzero(np.any([column[1:] != column[:-1] for column in columns], axis=0)))


def _find_candidates(table: EventTable, is_start: Bools, exact_overlaps: Sequence[_Overlap]) -> Ints:
    """Return the first rows of the events whose digest recurs in another entry, sorted by digest and then by row."""
    # The same entry of one file in several samples is no evidence that equal digests mean equal events.
    is_distinct = is_start.copy()
    for overlap in exact_overlaps:
        is_distinct[overlap.rows[1]] = False
    digests = table.digest[is_distinct]
    digests.sort()
    repeated, extra_counts = np.unique(digests[1:][digests[1:] == digests[:-1]], return_counts=True)
    del digests
    if not len(repeated):
        return np.empty(0, np.int64)
    index = hashing.find_indices(table.digest, repeated)
    is_rare = extra_counts < _MAX_CHANCE_MULTIPLICITY
    rows = np.flatnonzero(is_start & (index >= 0) & (is_rare[index] | (table.digest_bits > np.log2(len(table)) + 2)))
    return rows[np.argsort(index[rows], kind="stable")]


def _confirm_by_entropy(bits: Ints, event_count: int) -> Bools:
    """Return the mask of the groups of equal digests with so many bits that chance cannot explain their number."""
    observed = np.cumsum(np.bincount(bits, minlength=256)[::-1])[::-1]
    is_excess = hashing.exceeds_chance(observed, 2.0 * event_count**2 * 0.5 ** np.arange(256))
    return np.asarray(bits >= (is_excess.argmax() if is_excess.any() else 256))


def _find_content_overlaps(
    table: EventTable, rows: Ints, group: Ints, is_confirmed: Bools, is_signed: Bools
) -> Iterator[_Overlap]:
    """Yield the pairs of files that share confirmed groups, or more digests than their own collisions predict."""
    from scipy import sparse

    file = _find_file_indices(table, rows)
    starts = _find_group_starts(group, file)
    is_small = (np.bincount(group) <= _MAX_CHANCE_MULTIPLICITY)[group[starts]]
    multiplicity, rows, group, file = (np.diff(starts, append=len(rows)), rows[starts], group[starts], file[starts])
    doubletons = np.bincount(file[multiplicity == 2], minlength=len(table.files)) + 3
    is_singleton = (multiplicity == 1) & is_small
    shape, pairs = (len(table.files), len(is_confirmed)), set[tuple[int, int]]()
    for mask, by_entropy in (is_confirmed[group], True), (is_singleton, False):
        mask &= ~is_signed[group]
        incidence = sparse.csr_array((np.ones(mask.sum(), np.int32), (file[mask], group[mask])), shape)
        shared = sparse.triu(incidence @ incidence.T, 1).tocoo()
        # By Cauchy-Schwarz, independent files with D1 and D2 doubletons share <= 2 sqrt(D1 D2) singletons.
        expected = 2 * np.sqrt(doubletons[shared.row] * doubletons[shared.col])
        is_excess = shared.data >= _MIN_SHARED_EVENTS if by_entropy else hashing.exceeds_chance(shared.data, expected)
        members = sparse.csr_array((rows[mask] + 1, (file[mask], group[mask])), shape)
        for first, second in sorted(zip(shared.row[is_excess].tolist(), shared.col[is_excess].tolist(), strict=True)):
            if (first, second) not in pairs and table.files[first].source != table.files[second].source:
                pairs.add((first, second))
                first_span, second_span = (slice(*members.indptr[index : index + 2]) for index in (first, second))
                in_first, in_second = _match_sorted(members.indices[first_span], members.indices[second_span])
                matched = members.data[first_span][in_first] - 1, members.data[second_span][in_second] - 1
                yield _Overlap((first, second), matched, is_exact=False)


class _OverlapRules:
    """Decides which overlaps are errors."""

    def __init__(
        self,
        loaded: LoadedConfig,
        inputs: Mapping[str, Sequence[SampleInput]],
        table: EventTable,
        is_start: Bools,
        overlaps: Sequence[_Overlap],
    ) -> None:
        self._config, self._inputs, self._table, self._is_start = loaded.config, inputs, table, is_start
        self.sample_names = [name for name, sample in table.samples.items() for _ in sample.files]
        self._readers: dict[str, set[str]] = {file.source: set() for file in table.files}
        for file, name in zip(table.files, self.sample_names, strict=True):
            self._readers[file.source].add(name)
        for overlap in filter(self._is_substantial, overlaps):
            for index in overlap.files:
                self._readers[table.files[index].source].update(
                    self.sample_names[file_index] for file_index in overlap.files
                )

    def _is_substantial(self, overlap: _Overlap) -> bool:
        spans = sorted((self._table.files[index].rows for index in overlap.files), key=lambda s: s.stop - s.start)
        event_count = count_true(self._is_start[spans[0]])
        return overlap.is_exact or len(overlap.rows[0]) >= _MIN_SHARED_FRACTION * event_count

    def _has_common_objects(self, overlap: _Overlap) -> bool:
        """Disjoint cuts on the objects of the same events select different rows."""
        table, keys = self._table, []
        if table.object_index is None:
            return True
        for index, starts in zip(overlap.files, overlap.rows, strict=True):
            rows = table.files[index].rows
            match = hashing.find_indices(table.entry[rows], np.sort(table.entry[starts]))
            event = np.argsort(table.entry[starts])[match[match >= 0]]
            keys.append(event * 2**32 + table.object_index[rows][match >= 0])
        return bool(np.isin(keys[0], keys[1]).any())

    def _is_covered(self, name: str, readers: set[str]) -> bool:
        """Whether all of a sample's files are read by these samples too. A stray match of a glob is not."""
        files = self._table.samples[name].files
        return all(self._readers[file.source] & readers for file in files if file.rows.stop > file.rows.start)

    def has_unblinded_copy(self, overlap: _Overlap) -> bool:
        """Return whether `overlap` pairs blinded data with a sample that `blind` would treat as simulation."""
        names = [self.sample_names[index] for index in overlap.files]
        others = [name for name in names if not self._inputs[name][0].is_data]
        return bool(self._config.blind) and len(others) == 1 and self._config.samples[others[0]].is_data is None

    def is_error(self, overlap: _Overlap, may_be_covered: bool) -> bool:
        """Return whether `overlap` double-counts or unblinds events. `may_be_covered` allows for unread files."""
        if not self._is_substantial(overlap):
            return False
        if self.has_unblinded_copy(overlap):
            return True
        if not self._has_common_objects(overlap):
            return False
        samples = self._config.samples
        data_names = {name for name, sample in samples.items() if sample.sample_class == "data"}
        first, second = sorted((self.sample_names[index] for index in overlap.files), key=data_names.__contains__)
        first_weights, second_weights = (self._table.weight[rows] for rows in overlap.rows)
        if first == second:
            return not np.all(first_weights * second_weights < 0)
        weights_differ = samples[first].train_weight != samples[second].train_weight or not np.allclose(
            first_weights * np.abs(second_weights).sum(),
            second_weights * np.abs(first_weights).sum(),
            rtol=1e-4,
            atol=0,
        )
        if second in data_names and first not in data_names:
            is_sideband = weights_differ or samples[first].cut or self._config.blind
            return not (
                samples[first].is_data or (is_sideband and (may_be_covered or self._is_covered(first, data_names)))
            )
        # Weights that divide a class, such as sWeights or masks, differ in sign or are 0 in one sample.
        products = first_weights * second_weights
        first_role, second_role = ((samples[name].sample_class, samples[name].hypothesis) for name in (first, second))
        is_trained = samples[first].is_used_in_training and samples[second].is_used_in_training
        if is_trained and first_role == second_role and products.min() >= 0 < products.max():
            return True
        is_covered = self._is_covered(first, {second}) and self._is_covered(second, {first})
        return not (weights_differ and (may_be_covered or is_covered))


def _record_overlap(
    loaded: LoadedConfig, names: Sequence[str], files: Sequence[SampleInput], has_unblinded_copy: bool
) -> None:
    """Record an overlap as a problem. The message has no event count, which could reveal blinded data."""
    if names[0] == names[1]:
        message = (
            f"'{files[0]}' and '{files[1]}' contain the same events, which would be counted twice. One may "
            "be a copy, a skim or a merge of the other. Remove one of them from 'files'."
        )
    else:
        other_file = "" if str(files[0]) == str(files[1]) else f", and '{names[0]}' from '{files[0]}'"
        message = (
            f"this sample and sample '{names[0]}' select the same events: it reads them from "
            f"'{files[1]}'{other_file}. Check whether a glob matches too many files, or make the samples' "
            "cuts disjoint. "
        )
        if has_unblinded_copy:
            name = names[files[0].is_data]
            message += (
                f"If '{name}' reads a copy or a skim of the data, set its 'is_data: true', so that 'blind' applies."
            )
        elif [loaded.config.samples[name].sample_class for name in names].count("data") == 1:
            message += "A sideband of the data needs its own sample, with 'is_data: true'."
        else:
            message += (
                "Two samples may share events only if they have the same files and different weights. "
                "If they are parts of one class, use one sample with the sum of their weights."
            )
    loaded.problems.add(("samples", names[1], "files"), message)


def _link_events(loaded: LoadedConfig, table: EventTable, first: Ints, second: Ints) -> tuple[Ints, Ints]:
    """Return all rows of the events that these pairs of rows connect, and the original row of each."""
    keys = compute_event_keys(table)
    is_new = keys[first] != keys[second]
    if not is_new.any():
        return table.repeat_rows, table.original_rows
    from scipy import sparse

    nodes, ends = np.unique(keys[np.append(first[is_new], second[is_new])], return_inverse=True)
    graph = sparse.coo_array((np.ones(len(ends) // 2, np.bool_), np.split(ends, 2)), (len(nodes), len(nodes)))
    node = hashing.find_indices(keys, nodes)
    rows = np.flatnonzero(node >= 0)
    component = sparse.csgraph.connected_components(graph, directed=False)[1][node[rows]]
    # Only the rows of a training sample have a value of `split.test`.
    is_training_file = [
        loaded.config.samples[name].is_used_in_training for name, sample in table.samples.items() for _ in sample.files
    ]
    order = np.lexsort(
        (keys[rows], table.ids[rows], ~np.array(is_training_file)[_find_file_indices(table, rows)], component)
    )
    return rows, rows[order[_find_group_starts(component[order])]][component]


def _find_inflated_samples(table: EventTable, first: Ints, second: Ints) -> set[str]:
    """Return the samples that contain several of these pairs of rows, other than candidates of one event."""
    is_repeat = np.ones(len(first), np.bool_)
    for column in (table.weight, *table.spectators.values()) if table.event_id is not None else ():
        differs = (column[first] != column[second]) & ~np.isnan(column[first])
        is_repeat &= ~(differs & (table.ids[first] == table.ids[second]))
    first, second = first[is_repeat], second[is_repeat]
    return {
        name
        for name, sample in table.samples.items()
        if len(np.unique(table.digest[first[(first >= sample.rows.start) & (second < sample.rows.stop)]]))
        >= _MIN_SHARED_EVENTS
    }


def link_repeats(
    loaded: LoadedConfig, inputs: Mapping[str, Sequence[SampleInput]], table: EventTable, is_partial: bool = False
) -> EventTable:
    """Find repeated events, and link each to its original so that no split separates them.

    Args:
        loaded: The config.
        inputs: Each sample's files.
        table: The selected rows.
        is_partial: Whether the table has only the first entries of some files.

    Returns:
        The table with `repeat_rows`, `original_rows` and each sample's `has_repeats` set.

    Raises:
        InputError: Two files of a sample, or two samples, contain the same events.
    """
    is_start = _find_event_starts(table)
    overlaps = list(_find_exact_overlaps(table, is_start))
    rows = _find_candidates(table, is_start, overlaps)
    links, inflated = [], set[str]()
    if len(rows):
        starts = _find_group_starts(table.digest[rows])
        group = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(rows)))
        is_confirmed = _confirm_by_entropy(np.maximum.reduceat(table.digest_bits[rows], starts), len(table))
        # An event that is added with weights +1 and -1 is not counted twice.
        weight = table.weight[rows]
        is_signed = (np.minimum.reduceat(weight, starts) < 0) & (np.maximum.reduceat(weight, starts) > 0)
        overlaps += _find_content_overlaps(table, rows, group, is_confirmed, is_signed)
        pairs = np.flatnonzero((group[1:] == group[:-1]) & is_confirmed[group[1:]])
        links.append((rows[pairs], rows[pairs + 1]))
        pairs = pairs[~is_signed[group[pairs]]]
        inflated = _find_inflated_samples(table, rows[pairs], rows[pairs + 1])
    rules = _OverlapRules(loaded, inputs, table, is_start, overlaps)
    items = [inputs[name][file.index] for name, file in zip(rules.sample_names, table.files, strict=True)]
    # The counterpart of a file may be among the files, or the entries, that were not read.
    lacks_files = len(items) < sum(map(len, inputs.values()))
    errors = (item for item in overlaps if rules.is_error(item, lacks_files or (is_partial and not item.is_exact)))
    for overlap in islice(errors, _MAX_ERRORS):
        names, files = [rules.sample_names[i] for i in overlap.files], [items[i] for i in overlap.files]
        _record_overlap(loaded, names, files, rules.has_unblinded_copy(overlap))
    loaded.problems.raise_if_any()
    links += [overlap.rows for overlap in overlaps]
    if not links:
        return table
    repeat_rows, original_rows = _link_events(loaded, table, *map(np.concatenate, zip(*links, strict=True)))
    samples = {name: replace(sample, has_repeats=name in inflated) for name, sample in table.samples.items()}
    return replace(table, samples=samples, repeat_rows=repeat_rows, original_rows=original_rows)
