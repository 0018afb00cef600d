"""The files of each sample, and what identifies them."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, override

from hepmva.config.loader import LoadedConfig
from hepmva.config.samples import FriendOptions, SampleOptions
from hepmva.config.schema import Config
from hepmva.io import EmptySource, Location, Source, find_files, is_table, open_memory_source, open_source, redact_url
from hepmva.loading.blinded_source import BlindedSource, BlindWindow, redact_numbers
from hepmva.utils.errors import InputError, warn

_IN_MEMORY_SUFFIX = " in memory>"
_MAX_TEMPLATE_COUNT = 50


@dataclass(frozen=True, eq=False, kw_only=True)
class _Input(ABC):
    is_data: bool = field(default=False, compare=False)
    """Whether its sample is recorded data, by its own keys or by a file that it shares."""
    window: BlindWindow | None = field(default=None, compare=False)

    def open(self) -> Source:
        """Open the events, without the entries in `window`."""
        if not self.window:
            return self._open_all_entries()
        with redact_numbers():
            return BlindedSource(self._open_all_entries(), self.window)

    @abstractmethod
    def _open_all_entries(self) -> Source: ...


@dataclass(frozen=True)
class InputFile(_Input):
    """A tree or table in a file, with its friend trees."""

    location: Location
    friends: tuple[Location, ...] = ()
    templates: tuple[InputFile, ...] = field(default=(), compare=False, repr=False)
    """Files of the same sample. A tree without entries or branches takes its columns from one of them."""

    def __str__(self) -> str:
        return redact_url(str(self.location))

    @override
    def _open_all_entries(self) -> Source:
        source = open_source(self.location, self.friends)
        if source.columns or source.entry_count:
            return source
        source.close()
        for item in self.templates:
            if (template := open_source(item.location, item.friends)).columns:
                return EmptySource(source, template)
            template.close()
        raise InputError(f"{source.label}: the tree has no entries and no branches. Leave the file out.")


@dataclass(frozen=True, eq=False)
class InputTable(_Input):
    """Events that a Python caller holds in memory."""

    events: Any

    def __str__(self) -> str:
        return f"<{type(self.events).__name__}{_IN_MEMORY_SUFFIX}"

    @override
    def _open_all_entries(self) -> Source:
        return open_memory_source(self.events, str(self))


SampleInput = InputFile | InputTable


def attach_friends(
    locations: Sequence[Location], friends: Sequence[FriendOptions], base_directory: Path
) -> list[InputFile]:
    """Pair each file with its friends, in order.

    Args:
        locations: The sample's files.
        friends: The sample's friend trees.
        base_directory: The directory that relative paths are resolved against.

    Returns:
        One input per location.
    """
    friend_lists = []
    for friend in friends:
        if friend.files:
            friend_locations = find_files(friend.files, base_directory, friend.tree)
        else:
            friend_locations = [replace(location, tree=friend.tree) for location in locations]
        if len(friend_locations) != len(locations):
            raise InputError(
                f"there are {len(locations)} files, but {len(friend_locations)} friend files. "
                "Give one friend for each file."
            )
        friend_lists.append(friend_locations)
    files = [InputFile(location, tuple(paired)) for location, *paired in zip(locations, *friend_lists, strict=True)]
    # A subset, because every task that is sent to a worker carries it.
    templates = tuple(files[:: 1 + len(files) // _MAX_TEMPLATE_COUNT])
    return [replace(item, templates=templates) for item in files]


def find_sample_inputs(sample: SampleOptions, base_directory: Path) -> Sequence[SampleInput]:
    """Return the files or the table of `sample`, with relative paths resolved against `base_directory`."""
    if not is_table(sample.files):
        if sample.files[0].endswith(_IN_MEMORY_SUFFIX):
            raise InputError("that run took this sample from Python. Give it a file, or run it from Python again.")
        return attach_friends(find_files(sample.files, base_directory, sample.tree), sample.friends, base_directory)
    if sample.friends or (sample.sum_weights and (sample.sum_weights.tree or sample.sum_weights.histogram)):
        raise InputError("a table in memory has no other trees or histograms. Put what it needs in its columns.")
    return [InputTable(sample.files)]


def have_common_input(first: Sequence[SampleInput], second: Sequence[SampleInput]) -> bool:
    """Return whether `first` and `second` share a tree of a file, or the same in-memory table."""
    if isinstance(first[0], InputTable) and isinstance(second[0], InputTable):
        return first[0].events is second[0].events
    by_path = defaultdict(list)
    for item in first:
        if isinstance(item, InputFile):
            by_path[item.location.real_path].append(item.location)
    return any(
        any(map(item.location.may_have_same_tree, by_path[item.location.real_path]))
        for item in second
        if isinstance(item, InputFile)
    )


def _mark_data(config: Config, inputs: Mapping[str, Sequence[SampleInput]]) -> dict[str, Sequence[SampleInput]]:
    """Set `is_data` and `window` on the inputs of data samples, and of samples that share one of them."""
    marked, window = dict(inputs), BlindWindow.from_config(config)
    data_names = [name for name in inputs if config.samples[name].holds_data]
    # The list grows during the loop, since an implied data sample implies further ones.
    for data_name in data_names:
        marked[data_name] = [replace(item, is_data=True, window=window) for item in inputs[data_name]]
        for name, items in inputs.items():
            is_undeclared = name not in data_names and config.samples[name].is_data is None
            if is_undeclared and have_common_input(inputs[data_name], items):
                data_names.append(name)
                if window:
                    warn(
                        f"sample '{name}' reads a file of the data sample '{data_name}', so 'blind' applies "
                        "to it. Set 'is_data: true' to confirm that, or 'is_data: false' for simulation."
                    )
    return marked


def find_inputs(loaded: LoadedConfig) -> dict[str, Sequence[SampleInput]]:
    """Return the inputs of each sample of `loaded`, and record missing files in its `problems`."""
    inputs = {}
    for name, sample in loaded.config.samples.items():
        with loaded.problems.collect_at(("samples", name, "files")):
            inputs[name] = find_sample_inputs(sample, loaded.base_directory)
    return _mark_data(loaded.config, inputs)


@contextmanager
def close_on_exit() -> Iterator[list[Source]]:
    """Yield a list of sources. Those that remain in it are closed when the block exits."""
    sources: list[Source] = []
    try:
        yield sources
    finally:
        for source in sources:
            source.close()
