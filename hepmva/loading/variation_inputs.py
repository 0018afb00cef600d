"""The files of the variations that replace a sample's tree or files."""

from collections.abc import Sequence
from dataclasses import replace

from hepmva.config.loader import LoadedConfig
from hepmva.config.systematic_options import FilesBySample
from hepmva.config.systematics import Variation, list_variations
from hepmva.data.rows import RowReader
from hepmva.loading.chunks import SampleInputs, read_file_signature
from hepmva.loading.inputs import InputFile, SampleInput, find_sample_inputs, have_common_input
from hepmva.loading.normalisation import compute_normalisation_factor
from hepmva.loading.selection import get_tree_weight, sum_over_events
from hepmva.utils.errors import InputError


def list_data_samples(inputs: SampleInputs) -> list[str]:
    """Return the samples of `inputs` that are recorded data, by their own keys or by a file that they share."""
    return [name for name, items in inputs.items() if items[0].is_data]


def list_input_variations(loaded: LoadedConfig, inputs: SampleInputs) -> list[Variation]:
    """Return the variations of `loaded`, which by default affect the samples of `inputs` that are not data."""
    return list_variations(loaded.config, list_data_samples(inputs))


def _find_inputs(loaded: LoadedConfig, inputs: SampleInputs, variation: Variation, name: str) -> Sequence[SampleInput]:
    sample = loaded.config.samples[name]
    # A friend is aligned with the nominal entries, so an alternative has none.
    if variation.files is not None:
        files = variation.files[name] if isinstance(variation.files, FilesBySample) else variation.files
        changes = {"files": files, "tree": variation.tree or sample.tree, "friends": ()}
        items = find_sample_inputs(sample.model_copy(update=changes), loaded.base_directory)
    else:
        items = [
            InputFile(replace(item.location, tree=variation.tree))
            for item in inputs[name]
            if isinstance(item, InputFile)
        ]
        if not items:
            raise InputError(f"sample '{name}' is a table in memory, which has no other trees. Use 'files'.")
    for data_name in list_data_samples(inputs):
        if have_common_input(inputs[data_name], items):
            raise InputError(f"this reads the events of the data sample '{data_name}'. Name simulated events.")
    return items


def find_alternative_inputs(
    loaded: LoadedConfig, inputs: SampleInputs, variation: Variation, name: str
) -> Sequence[SampleInput]:
    """Find the files that replace a sample's, or raise an InputError.

    Args:
        loaded: The config.
        inputs: Each sample's nominal files.
        variation: A variation with `tree` or `files`.
        name: One of its samples.

    Returns:
        The alternative files.
    """
    with loaded.problems.collect_at(variation.key_path):
        return _find_inputs(loaded, inputs, variation, name)
    raise loaded.problems.build_error()


def find_all_alternative_inputs(loaded: LoadedConfig, inputs: SampleInputs) -> dict[Variation, SampleInputs]:
    """Return the files of each variation of `loaded` that replaces some of the nominal `inputs`, by sample name."""
    return {
        variation: {name: find_alternative_inputs(loaded, inputs, variation, name) for name in variation.samples}
        for variation in list_input_variations(loaded, inputs)
        if variation.is_alternative
    }


def read_alternative_signatures(loaded: LoadedConfig, inputs: SampleInputs) -> list[list[str]]:
    """Return the file signatures of each sample in each variation of `loaded` that replaces some of `inputs`."""
    by_variation = find_all_alternative_inputs(loaded, inputs).values()
    return [list(map(read_file_signature, items)) for by_sample in by_variation for items in by_sample.values()]


def _sum_generator_weights(loaded: LoadedConfig, name: str, expr: str, item: SampleInput) -> float:
    with item.open() as source:
        reader = RowReader(source, loaded.config.define)
        formula = reader.compile(expr, is_cut=True)
        total = sum(sum_over_events(reader.read(entries), formula) for entries in reader.get_chunk_ranges())
        return get_tree_weight(source, loaded.config.samples[name]) * total


def compute_alternative_factor(
    loaded: LoadedConfig, variation: Variation, name: str, items: Sequence[SampleInput]
) -> float | None:
    """Compute the normalisation of alternative files, which may hold another number of generated events.

    Args:
        loaded: The config.
        variation: A variation with `tree` or `files`.
        name: One of its samples.
        items: The alternative files of that sample.

    Returns:
        The result of `compute_normalisation_factor` for `items`, or None if the nominal factor applies.
    """
    sample = loaded.config.samples[name]
    if variation.files is None or not (request := sample.sum_weights) or request.value:
        return None
    with loaded.problems.collect_at(variation.key_path):
        expr = None if request.tree else request.expr
        total = sum(_sum_generator_weights(loaded, name, expr, item) for item in items) if expr else 0.0
        return compute_normalisation_factor(loaded.config, sample, items, total)
    raise loaded.problems.build_error()
