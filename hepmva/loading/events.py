"""Joining every sample's chunks into one table."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from hepmva.config.auxiliary_columns import AUXILIARY_COLUMNS
from hepmva.config.extra_inputs import collect_extra_inputs
from hepmva.config.loader import LoadedConfig
from hepmva.data.digests import FileSignature
from hepmva.data.event_table import EventTable, FileRows, SampleRows
from hepmva.data.features import UNKNOWN_SHAPE, Image
from hepmva.data.structure_definitions import get_config_path
from hepmva.data.structure_reader import StructureBuffer
from hepmva.loading import normalisation, selection, splot
from hepmva.loading.blinded_source import is_blinded
from hepmva.loading.chunks import Chunk, SampleInputs, read_chunks
from hepmva.loading.column_buffer import ColumnBuffer
from hepmva.loading.inputs import InputFile, SampleInput
from hepmva.loading.repeats import link_repeats
from hepmva.runtime.executor import LOCAL_EXECUTOR, Executor
from hepmva.utils.arrays import Floats
from hepmva.utils.progress import Progress, ignore_progress


@dataclass
class _FileTotals:
    start: int
    entries: int
    branch_names: set[str]
    file_signature: str
    signature: FileSignature
    stop: int = 0
    cut_flows: list[Floats] = field(default_factory=list)
    generator_sum: float = 0.0


def _join_chunks(
    loaded: LoadedConfig, inputs: SampleInputs, chunks: Iterable[Chunk], progress: Progress
) -> tuple[EventTable, dict[str, list[_FileTotals]]]:
    """Return the table, with unnormalised weights, and each file's totals."""
    config, column_buffer = loaded.config, ColumnBuffer()
    structures = {name: StructureBuffer(definition) for name, definition in config.structures.items()}
    totals: dict[str, list[_FileTotals]] = {name: [] for name in inputs}
    files_done, file_count, digest_columns = 0, sum(map(len, inputs.values())), None
    for chunk in chunks:
        if chunk.signature:
            totals[chunk.sample].append(
                _FileTotals(
                    column_buffer.row_count,
                    chunk.file_entries,
                    chunk.branch_names,
                    chunk.file_signature,
                    chunk.signature,
                )
            )
        digest_columns = digest_columns or chunk.digest_columns
        column_buffer.append(chunk.selected.columns, loaded.problems)
        for name, buffer in structures.items():
            with loaded.problems.collect_at(get_config_path(name, buffer.definition)):
                buffer.append(chunk.selected.structures[name])
        loaded.problems.raise_if_any()
        file = totals[chunk.sample][-1]
        file.stop = column_buffer.row_count
        file.cut_flows.append(chunk.selected.cut_flow)
        file.generator_sum += chunk.selected.generator_sum
        progress((files_done + chunk.entries.stop / max(chunk.file_entries, 1)) / file_count)
        files_done += chunk.entries.stop == chunk.file_entries
    columns = column_buffer.finish()
    samples = {
        name: SampleRows(
            slice(files[0].rows.start, files[-1].rows.stop),
            files,
            sum(file.entries for file in totals[name]),
            np.sum([cut_flow for file in totals[name] for cut_flow in file.cut_flows], axis=0),
        )
        for name, files in _build_file_rows(inputs, totals).items()
    }
    table = EventTable(
        samples,
        entry=columns["entry",],
        weight=columns["weight",],
        variables={item.branch: columns["variables", index] for index, item in enumerate(config.variables)},
        spectators={item.branch: columns["spectators", index] for index, item in enumerate(config.spectators)},
        digest=columns["digest",],
        digest_bits=columns["digest_bits",],
        digest_columns=digest_columns or (),
        event_id=columns.get(selection.EVENT_ID),
        object_index=columns.get(("object_index",)),
        auxiliary={str(path[1]): column for path, column in columns.items() if path[0] == "auxiliary"},
        reweighting_inputs={path[1:]: column for path, column in columns.items() if path[0] == "reweight"},
        branch_names=frozenset(name for file_totals in totals.values() for name in file_totals[0].branch_names),
        structures={name: buffer.structure for name, buffer in structures.items()},
        extra_inputs={variable: columns[path] for path, variable in collect_extra_inputs(config).items()},
    )
    return table, totals


def _get_input_key(item: SampleInput) -> Hashable:
    return item.location if isinstance(item, InputFile) else id(item.events)


def _build_file_rows(inputs: SampleInputs, totals: Mapping[str, list[_FileTotals]]) -> dict[str, list[FileRows]]:
    """A file's identity is its length and its rank by signature among the sample's files of that length.

    So its events keep their split when it is moved, renamed, reordered or written in another format, and when
    the config's variables or cuts change.
    """
    identities: dict[Hashable, tuple[str, str]] = {}
    files: dict[str, list[FileRows]] = {name: [] for name in inputs}
    for name, items in inputs.items():
        lengths: Counter[int] = Counter()
        pairs = list(zip(items, totals[name], strict=False))
        for item, file in sorted(pairs, key=lambda pair: (pair[1].signature, str(pair[0]))):
            identities.setdefault(_get_input_key(item), (f"{file.entries}/{lengths[file.entries]}", name))
            lengths[file.entries] += 1
        for index, (item, file) in enumerate(pairs):
            identity, owner = identities[_get_input_key(item)]
            source = str(file.signature.digest) if file.signature.is_unique else f"{owner}/{identity}"
            files[name].append(
                FileRows(slice(file.start, file.stop), index, identity, owner, file.file_signature, source)
            )
    return files


def check_selection_not_empty(loaded: LoadedConfig, name: str, cut_flow: Floats) -> None:
    """Record a problem that names the cut, if one leaves a sample without rows.

    Args:
        loaded: The config, whose `problems` is extended.
        name: The sample's name.
        cut_flow: The sample's cut flow, as in `SelectedRows`.
    """
    if is_blinded(loaded.config, name, loaded.config.samples[name].sample_class == "data"):
        # All of its events may be blinded, and an error would tell whether any is.
        return
    if not cut_flow[0, 0]:
        loaded.problems.add(("samples", name, "files"), "the selection is empty: the files hold no rows. Check them.")
    cuts = selection.list_cuts(loaded.config, name)
    for (path, text), before, after in zip(cuts.items(), cut_flow, cut_flow[1:], strict=False):
        if before[0] and not after[0]:
            missing = f" Its value is missing for {after[3]:,.0f}." if after[3] else ""
            loaded.problems.add(
                path,
                f"the selection is empty: none of the {before[0]:,.0f} rows of sample '{name}' pass '{text}'."
                f"{missing} Loosen the cut, or remove the sample.",
            )


def load_events(
    loaded: LoadedConfig, inputs: SampleInputs, progress: Progress, executor: Executor = LOCAL_EXECUTOR
) -> EventTable:
    """Read and select the events of all samples.

    Args:
        loaded: The config.
        inputs: Each sample's files.
        progress: Receives the fraction read.
        executor: Runs the reading tasks.

    Returns:
        The selected rows, with normalised weights and with repeated events linked.
    """
    config = loaded.config
    with_sweights, mass_fits = splot.fit_samples(loaded, inputs, executor)
    with closing(read_chunks(with_sweights, inputs, executor)) as chunks:
        table, totals = _join_chunks(loaded, inputs, chunks, progress)
    splot.attach_fits(loaded.config, table, mass_fits)
    for name, sample in table.samples.items():
        check_selection_not_empty(loaded, name, sample.cut_flow)
        with loaded.problems.collect_at(("samples", name, "sum_weights")):
            generator_sum = sum(file.generator_sum for file in totals[name])
            _scale_weights(
                table,
                name,
                normalisation.compute_normalisation_factor(config, config.samples[name], inputs[name], generator_sum),
            )
        if (expected_yield := config.samples[name].expected_yield) and not loaded.problems:
            with loaded.problems.collect_at(("samples", name, "yield")):
                selected_sum = float(table.weight[sample.rows].sum())
                _scale_weights(table, name, normalisation.compute_yield_factor(expected_yield, selected_sum))
    loaded.problems.raise_if_any()
    for name, structure in table.structures.items():
        if isinstance(structure, Image) and structure.shape == UNKNOWN_SHAPE:
            loaded.problems.add(("images", name), "no selected event has any pixels. Check 'branch'.")
    loaded.problems.raise_if_any()
    return link_repeats(loaded, inputs, table)


def _scale_weights(table: EventTable, name: str, factor: float) -> None:
    sample = table.samples[name]
    table.weight[sample.rows] *= factor
    sample.weight_factors.append(factor)
    for column_name, column in table.auxiliary.items():
        if AUXILIARY_COLUMNS[column_name].rule == "weight":
            column[sample.rows] *= factor
    sample.cut_flow[:] *= [1.0, factor, factor**2, 1.0]


def check_repeats(loaded: LoadedConfig, inputs: SampleInputs, chunks: Iterable[Chunk]) -> None:
    """Look for duplicated files and overlapping samples in the first entries of the files.

    Args:
        loaded: The config.
        inputs: Each sample's files.
        chunks: For each sample in order, the first chunk of one or more of its first files.

    Raises:
        InputError: Two files of a sample, or two samples, contain the same events.
    """
    table, _ = _join_chunks(loaded, inputs, chunks, ignore_progress)
    for name, sample in loaded.config.samples.items():
        _scale_weights(table, name, sample.scale)
    link_repeats(loaded, inputs, table, is_partial=True)
