"""RNTuple, with columns named as in the TTree of the same data."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, override

import awkward as ak
import numpy as np
from uproot.const import RNTupleFieldRole as Role
from uproot.const import rntuple_index_types

from hepmva.io.columns import Column, concat_columns, make_string_layout, name_members, to_column
from hepmva.io.root.pages import PageReader, verify_checksum
from hepmva.io.source import Source, find_overlaps, shuffle_columns, split_entries, translate_read_errors
from hepmva.io.spill_file import SpillFile
from hepmva.io.storage import Storage
from hepmva.utils.arrays import Array
from hepmva.utils.errors import InputError

_FieldChain = tuple[int, ...]
"""The ids of the fields from a top-level one down to an innermost one."""

_NESTED_DEFERRED_COLUMNS = 1
"""The only known feature flag, which ROOT's merger sets from 6.42 on."""


class RNTupleSource(Source):
    """One RNTuple.

    Args:
        ntuple: uproot's RNTuple.
        name: Its name in the file.
        storage: The file's bytes.
        label: Its name in messages.
    """

    def __init__(self, ntuple: Any, name: str, storage: Storage, label: str) -> None:
        self.label, self.tree_name = label, name
        self._ntuple, self._storage, self._spill_file = ntuple, storage, SpillFile()
        _verify_envelopes(ntuple)
        self._fields = ntuple.field_records
        self._boundaries = [0, *(c.num_first_entry + c.num_entries for c in ntuple.cluster_summaries)]
        self._field_columns = _group_columns_by_field(ntuple)
        self._readers: dict[int, PageReader] = {}
        # uproot builds its table of columns at first use, which is not thread-safe.
        if ntuple.column_records:
            ntuple.get_field_metadata(0)
        self._chains = dict(_iterate_leaf_fields(self._fields))
        self._paths = name_members(self._chains)
        # A TTree lets the name of a top-level object be left out.
        suffix_counts = Counter(path[1:] for path in self._chains)
        for path in self._chains:
            if path[1:] and suffix_counts[path[1:]] == 1:
                self._paths.setdefault(".".join(path[1:]), path)
        self.columns = self._paths.keys()

    @property
    def entry_count(self) -> int:
        return int(self._boundaries[-1])

    @property
    def distinct_columns(self) -> list[str]:
        projected = {field.source_field_id for field in self._fields if "Cardinality" not in field.type_name}
        return [".".join(path) for path, chain in self._chains.items() if chain[-1] not in projected]

    @override
    def close(self) -> None:
        self._storage.close()
        self._spill_file.close()

    @override
    def _split_chunks(self, columns: list[str]) -> list[tuple[int, int]]:
        fields = [field for name in columns for field in self._chains[self._paths[name]]]
        with translate_read_errors(self.label):
            readers = [self._get_reader(column) for field in fields for column in self._field_columns[field]]
            clusters = range(len(self._boundaries) - 1)
            size = sum(r.dtype.itemsize * r.count_elements(cluster) for r in readers for cluster in clusters)
        return split_entries(self.entry_count, size, self._boundaries)

    @override
    def _read_range(self, columns: list[str], start: int, stop: int) -> dict[str, Column]:
        parts, arrays = find_overlaps(self._boundaries, start, stop), {}
        for name in shuffle_columns(columns, start):
            chain = self._chains[self._paths[name]]
            with translate_read_errors(self.label, name):
                layouts = [self._read_layout(chain, 0, *part) for part in parts or [(0, 0, 0)]]
                arrays[name] = concat_columns([to_column(layout) for layout in layouts])
        return {name: arrays[name] for name in columns}

    def _read_layout(self, chain: _FieldChain, depth: int, cluster: int, start: int, stop: int) -> Any:
        """Return the awkward layout of a range of the elements of the field `chain[depth]`."""
        field, columns = self._fields[chain[depth]], self._field_columns[chain[depth]]
        has_child = depth + 1 < len(chain)
        per_entry = math.prod(self._fields[outer].repetition or 1 for outer in chain[: depth + 1])
        if any(self._fields[outer].struct_role == Role.COLLECTION for outer in chain[:depth]):
            per_entry = 0
        is_list = bool(columns) and self._ntuple.column_records[columns[0]].type in rntuple_index_types

        def read_content(low: int, high: int) -> Any:
            if has_child:
                return self._read_layout(chain, depth + 1, cluster, low, high)
            values = self._read_elements(columns, -1, cluster, low, high, 0 if is_list else per_entry)
            return ak.contents.NumpyArray(values)

        if field.struct_role in (Role.VARIANT, Role.STREAMER) or not (columns or has_child):
            raise InputError(f"its type {field.type_name} is not supported. Store its members as separate fields.")
        if length := field.repetition:
            return ak.contents.RegularArray(read_content(start * length, stop * length), length)
        if not is_list:
            return read_content(start, stop)
        ends = self._read_elements(columns, 0, cluster, max(start - 1, 0), stop, per_entry).astype(np.int64)
        offsets = ends if start else np.append(0, ends)
        counts = np.diff(offsets)
        if counts.min(initial=0) < 0:
            raise ValueError("a collection ends before it starts")
        if "RNTupleCardinality" in field.type_name:
            return ak.contents.NumpyArray(counts)
        content = read_content(int(offsets[0]), int(offsets[-1]))
        offsets = offsets - offsets[0]
        if not has_child:
            return make_string_layout(offsets, content.data.astype(np.uint8))
        if (field.type_name or field.type_alias).startswith(("std::optional", "std::unique_ptr")):
            option_index = ak.index.Index64(np.where(counts > 0, offsets[:-1], -1))
            return ak.contents.IndexedOptionArray.simplified(option_index, content)
        return ak.contents.ListOffsetArray(ak.index.Index64(offsets), content)

    def _read_elements(
        self, columns: list[int], column_index: int, cluster: int, start: int, stop: int, per_entry: int
    ) -> Array:
        """Read the first (0) or last (-1) of the columns that represent a field in this cluster."""
        representations = defaultdict(list)
        for column in columns:
            representations[self._ntuple.column_records[column].repr_idx].append(self._get_reader(column))
        readers = [representation[column_index] for representation in representations.values()]
        if start == stop:
            return np.empty(0, readers[0].dtype)
        # All but one are suppressed. If none has elements, the first is deferred and supplies zeros.
        active = max(readers, key=lambda reader: reader.count_elements(cluster))
        return active.read(cluster, start, stop, per_entry)

    def _get_reader(self, column: int) -> PageReader:
        if column not in self._readers:
            self._readers.setdefault(column, PageReader(self._ntuple, column, self._storage, self._spill_file))
        return self._readers[column]


def _verify_envelopes(ntuple: Any) -> None:
    """Check the feature flags and the page lists' checksums, which uproot ignores."""

    def read_envelope(locator: Any, size: int, description: str) -> bytes:
        data = bytes(ntuple.read_locator(locator, size)[0].raw_data)
        verify_checksum(data, f"the RNTuple's {description}")
        return data

    if (epoch := ntuple.member("fVersionEpoch")) != 1:
        raise InputError(f"RNTuple format epoch {epoch} is not supported. Write it in format 1 or as a TTree.")
    for name in ("Header", "Footer"):
        offset, stored_size, size = (ntuple.member(f"f{key}{name}") for key in ("Seek", "NBytes", "Len"))
        data = read_envelope(SimpleNamespace(offset=offset, num_bytes=stored_size), size, name.lower())
        if flags := int.from_bytes(data[8:16], "little") & ~_NESTED_DEFERRED_COLUMNS:
            raise InputError(
                f"the RNTuple has the feature flags {flags:#x}, which are not supported. "
                "Update hepmva, or write the data as a TTree."
            )
    for group in ntuple.footer.cluster_group_records:
        read_envelope(group.page_list_link.locator, group.page_list_link.env_uncomp_size, "page list")


def _group_columns_by_field(ntuple: Any) -> dict[int, list[int]]:
    """Return the column ids of each field. A projected field has those of its source field."""
    own_columns = defaultdict(list)
    for index, column in enumerate(ntuple.column_records):
        own_columns[column.field_id].append(index)
    return {
        index: own_columns[index if field.source_field_id is None else field.source_field_id]
        for index, field in enumerate(ntuple.field_records)
    }


def _iterate_leaf_fields(fields: list[Any]) -> Iterator[tuple[tuple[str, ...], _FieldChain]]:
    """Yield the path and field ids of each innermost field. Collection items and base classes add no name."""
    parents = {field.parent_field_id for index, field in enumerate(fields) if field.parent_field_id != index}
    ancestry: dict[int, tuple[tuple[str, ...], _FieldChain]] = {}
    for index, field in enumerate(fields):
        path, chain = ((), ()) if field.parent_field_id == index else ancestry[field.parent_field_id]
        is_member = not chain or fields[chain[-1]].struct_role == Role.RECORD
        is_named = is_member and not field.field_name.startswith(":")
        ancestry[index] = (*path, field.field_name) if is_named else path, (*chain, index)
        if index not in parents and field.struct_role != Role.RECORD:
            yield ancestry[index]
