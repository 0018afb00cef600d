"""`hepmva check`: validate a config on the first entries of its files, without training."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest

import numpy as np

from hepmva.config.loader import LoadedConfig, load_config
from hepmva.data.features import Structure
from hepmva.loading.blinded_source import is_blinded
from hepmva.loading.chunks import Chunk, open_selection, read_chunk
from hepmva.loading.events import check_repeats, check_selection_not_empty
from hepmva.loading.inputs import SampleInput, close_on_exit, find_inputs
from hepmva.loading.normalisation import read_generator_weight_sum
from hepmva.loading.variation_checks import check_variations
from hepmva.models.input_spec import ModelInputReader
from hepmva.models.model import Model
from hepmva.pipeline.start import ConfigSource
from hepmva.pipeline.training.existing_models import load_existing_models
from hepmva.utils.arrays import count_true

_MAX_CHECKED_ENTRIES = 1000
_TIME_LIMIT_SECONDS = 3.0


@dataclass
class CheckedStructure:
    """Counts in the selected rows of one list or image."""

    element_count: int = 0
    """The number of retained objects or filled pixels."""
    empty_row_count: int = 0
    incomplete_row_count: int = 0
    """The number of rows with objects beyond `max_length`, or weight outside the image."""

    def add(self, structure: Structure) -> None:
        """Add the rows of `structure` to the counts."""
        self.element_count += len(structure.values)
        self.empty_row_count += count_true(np.diff(structure.offsets) == 0)
        self.incomplete_row_count += 0 if structure.left_out is None else count_true(structure.left_out > 0)


@dataclass
class CheckedSample:
    """What `check` read of one sample.

    Attributes:
        file_count: The number of files in the sample.
        is_blinded: Whether the sample is blinded. If so, its entries are evaluated but not counted.
        opened_file_count: The number of files that were opened.
        fully_read_file_count: The number of files of which all entries were read.
        entry_count: The number of entries that were read.
        selected_row_count: The number of rows that passed the cuts.
        structures: The counts for each list and image, by name.
    """

    file_count: int
    is_blinded: bool = False
    opened_file_count: int = 0
    fully_read_file_count: int = 0
    entry_count: int = 0
    selected_row_count: int = 0
    structures: dict[str, CheckedStructure] = field(default_factory=dict)


def _check_file(
    loaded: LoadedConfig, name: str, item: SampleInput, existing: Mapping[str, Model], checked: CheckedSample
) -> Chunk | None:
    """Evaluate a sample's expressions on the first entries of a file."""
    if item.window:
        item = replace(item, window=replace(item.window, min_entries=_MAX_CHECKED_ENTRIES))
    with close_on_exit() as sources:
        selection = open_selection(loaded, name, item, sources)
        if selection is None:
            return None
        for method, model in existing.items():
            with loaded.problems.collect_at(("methods", method), str(item)):
                ModelInputReader(model.input_spec, selection.reader.source)
        request = loaded.config.samples[name].sum_weights
        if request and (request.tree or request.histogram):
            with loaded.problems.collect_at(("samples", name, "sum_weights")):
                read_generator_weight_sum(request, [item])
        if item.window and loaded.problems:
            # Reading applies the window, which would repeat the problems of its expressions.
            return None
        with loaded.problems.collect_at(("samples", name, "files")):
            entries = selection.reader.source.count_available_entries(_MAX_CHECKED_ENTRIES)
            chunk = read_chunk(name, selection, range(entries), entries)
            selected = chunk.selected
            checked.opened_file_count += 1
            checked.fully_read_file_count += entries < _MAX_CHECKED_ENTRIES
            if checked.is_blinded:
                return chunk
            for key, structure in selected.structures.items():
                checked.structures.setdefault(key, CheckedStructure()).add(structure)
            checked.entry_count += entries
            checked.selected_row_count += int(selected.cut_flow[-1, 0])
            return chunk
    return None


def check(config: ConfigSource, overrides: Sequence[str] = ()) -> dict[str, CheckedSample]:
    """Validate a config, its files and its expressions without training.

    Every file must exist. The expressions are evaluated on the first 1000 entries of each sample's first file, and
    then of further files for about three seconds.

    Args:
        config: The path of a YAML file, or a dict with the same keys.
        overrides: Settings that replace the config's, such as `"methods.bdt.trees=200"`.

    Returns:
        The numbers of files, entries and selected rows that were checked, by sample name.

    Raises:
        InputError: The config is invalid. The message lists all problems.
    """
    loaded = load_config(config, overrides)
    inputs, existing = find_inputs(loaded), load_existing_models(loaded)
    checked = {
        name: CheckedSample(len(items), is_blinded(loaded.config, name, items[0].is_data))
        for name, items in inputs.items()
    }
    chunks: dict[str, list[Chunk]] = {name: [] for name in inputs}
    deadline = time.monotonic() + _TIME_LIMIT_SECONDS
    for items in zip_longest(*inputs.values()):
        for name, item in zip(inputs, items, strict=True):
            if item is not None and (chunk := _check_file(loaded, name, item, existing, checked[name])):
                chunks[name].append(chunk)
        if time.monotonic() > deadline:
            break
    loaded.problems.raise_if_any()
    for name, sample in checked.items():
        if sample.fully_read_file_count == sample.file_count:
            check_selection_not_empty(loaded, name, np.sum([chunk.selected.cut_flow for chunk in chunks[name]], axis=0))
    loaded.problems.raise_if_any()
    check_repeats(loaded, inputs, chain.from_iterable(chunks.values()))
    check_variations(loaded, inputs, existing)
    return checked
