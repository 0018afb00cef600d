"""Parallel reading and selection of every sample's chunks, in a deterministic order."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import override

from hepmva.config.loader import ConfigProblems, LoadedConfig
from hepmva.config.schema import Config
from hepmva.data.digests import FileSignature, compute_file_signature
from hepmva.io import Source
from hepmva.loading.inputs import InputFile, SampleInput, close_on_exit
from hepmva.loading.selection import SelectedRows, Selection
from hepmva.runtime import threads
from hepmva.runtime.executor import LOCAL_EXECUTOR, Executor
from hepmva.utils.options import KeyPath
from hepmva.utils.progress import Progress

SampleInputs = Mapping[str, Sequence[SampleInput]]

_TASKS_PER_SLOT = 2


@dataclass(frozen=True, eq=False)
class Chunk:
    """The selected rows of a range of entries, and the metadata of their file."""

    sample: str
    entries: range
    selected: SelectedRows
    file_entries: int
    branch_names: set[str]
    """The names of the source's columns."""
    file_signature: str
    """As in `Source`."""
    digest_columns: tuple[str, ...]
    signature: FileSignature | None
    """Set in the first chunk of a file."""


def open_selection(loaded: LoadedConfig, name: str, item: SampleInput, sources: list[Source]) -> Selection | None:
    """Open an input, and compile a sample's expressions for it.

    Args:
        loaded: The config, whose `problems` receives any error.
        name: The sample's name.
        item: One of its inputs.
        sources: Receives the opened source, which the caller must close.

    Returns:
        The selection, or None if the input cannot be opened.
    """
    key = "tree" if loaded.config.samples[name].tree else "files"
    with loaded.problems.collect_at(("samples", name, key)):
        sources.append(item.open())
        return Selection(loaded.config, name, sources[-1], loaded.problems, item.is_data)
    return None


def strip_inputs(config: Config) -> Config:
    """Return `config` without the file lists and in-memory tables, which a worker does not need."""
    samples = {name: sample.model_copy(update={"files": ()}) for name, sample in config.samples.items()}
    return config.model_copy(update={"samples": samples})


def _get_entry_ranges(selection: Selection) -> list[range]:
    return selection.reader.get_chunk_ranges() or [range(0)]


def read_chunk(name: str, selection: Selection, entries: range, file_entries: int | None = None) -> Chunk:
    """Select the rows of some entries of a file.

    Args:
        name: The sample's name.
        selection: The sample's expressions, compiled for the file.
        entries: The entries to read.
        file_entries: Replaces the file's number of entries, which takes a full pass over a CSV file.

    Returns:
        The selected rows, and the file's metadata.
    """
    source = selection.reader.source
    selected, signature = selection.select_rows(entries), None if entries.start else compute_file_signature(source)
    return Chunk(
        name,
        entries,
        selected,
        source.entry_count if file_entries is None else file_entries,
        set(source.columns),
        source.file_signature,
        selection.digest_columns,
        signature,
    )


def _open_first_files(loaded: LoadedConfig, inputs: SampleInputs, sources: list[Source]) -> list[Selection | None]:
    """Compile every sample's expressions before any is read, so that errors are reported early."""
    selections = [open_selection(loaded, name, items[0], sources) for name, items in inputs.items()]
    loaded.problems.raise_if_any()
    return selections


def _plan_chunks(
    loaded: LoadedConfig, inputs: SampleInputs, sources: list[Source]
) -> Iterator[tuple[str, Selection, range]]:
    for (name, items), first in zip(inputs.items(), _open_first_files(loaded, inputs, sources), strict=True):
        for index, item in enumerate(items):
            selection = open_selection(loaded, name, item, sources) if index else first
            if selection is None or loaded.problems:
                raise loaded.problems.build_error()
            for entries in _get_entry_ranges(selection):
                yield name, selection, entries


def _read_locally(loaded: LoadedConfig, inputs: SampleInputs) -> Generator[Chunk]:
    def read_task(task: tuple[str, Selection, range]) -> tuple[Source, Chunk]:
        return task[1].reader.source, read_chunk(*task)

    with (
        close_on_exit() as sources,
        closing(threads.parallel_imap(read_task, _plan_chunks(loaded, inputs, sources))) as stream,
    ):
        for source, chunk in stream:
            loaded.problems.raise_if_any()
            if chunk.entries.stop == chunk.file_entries:
                sources.remove(source)
                source.close()
            yield chunk


@dataclass
class _WorkerProblems(ConfigProblems):
    """A worker's problems, to be added in the process that has the config's line numbers."""

    records: list[tuple[KeyPath, str, str]] = field(default_factory=list)

    @override
    def add(self, path: KeyPath, message: str, file: str = "", line: int | None = None) -> None:
        self.records.append((path, message, file))


def _read_part(
    config: Config, name: str, item: SampleInput, part_index: int, part_count: int, progress: Progress
) -> tuple[list[Chunk], _WorkerProblems]:
    """Read the chunks in one of `part_count` consecutive parts of a file."""
    problems = _WorkerProblems("", None)
    with close_on_exit() as sources:
        selection = open_selection(LoadedConfig(config, None, problems), name, item, sources)
        if selection is None or problems.records:
            return [], problems
        ranges = _get_entry_ranges(selection)
        part_ranges = ranges[part_index * len(ranges) // part_count : (part_index + 1) * len(ranges) // part_count]
        return threads.parallel_map(lambda entries: read_chunk(name, selection, entries), part_ranges), problems


def _read_distributed(loaded: LoadedConfig, inputs: SampleInputs, executor: Executor) -> Generator[Chunk]:
    with close_on_exit() as sources:
        _open_first_files(loaded, inputs, sources)
    config, files = strip_inputs(loaded.config), [(name, item) for name in inputs for item in inputs[name]]

    def plan_parts() -> Iterator[tuple[str, SampleInput, int, int]]:
        for name, item in files:
            part_count = -(-_TASKS_PER_SLOT * executor.get_slot_count() // len(files))
            yield from ((name, item, part, part_count) for part in range(part_count))

    def read_part(part: tuple[str, SampleInput, int, int]) -> tuple[list[Chunk], _WorkerProblems]:
        return (executor if isinstance(part[1], InputFile) else LOCAL_EXECUTOR).call(_read_part, config, *part)

    for chunks, problems in executor.map(read_part, plan_parts()):
        for problem in problems.records:
            loaded.problems.add(*problem)
        loaded.problems.raise_if_any()
        yield from chunks


def read_chunks(loaded: LoadedConfig, inputs: SampleInputs, executor: Executor) -> Generator[Chunk]:
    """Read all inputs. The chunks, and so the sums over them, do not depend on the executor.

    Args:
        loaded: The config.
        inputs: Each sample's files.
        executor: Runs the reading tasks.

    Returns:
        The chunks, ordered by sample, file and entry.
    """
    return _read_locally(loaded, inputs) if executor is LOCAL_EXECUTOR else _read_distributed(loaded, inputs, executor)


def read_file_signature(item: SampleInput) -> str:
    """Open `item`, and return its `Source.file_signature`."""
    with item.open() as source:
        return source.file_signature


def check_and_get_signatures(loaded: LoadedConfig, inputs: SampleInputs) -> list[list[str]]:
    """Check the expressions of `loaded` on each sample's first file, and return the signatures of `inputs`."""
    with close_on_exit() as sources:
        _open_first_files(loaded, inputs, sources)
    return [threads.parallel_map(read_file_signature, items) for items in inputs.values()]
