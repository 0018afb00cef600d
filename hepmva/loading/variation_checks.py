"""The checks that each systematic variation can be evaluated, and that it changes something."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain

import numpy as np

from hepmva.config.loader import LoadedConfig
from hepmva.config.systematics import Variation, list_named_samples
from hepmva.loading.blinded_source import uses_entry_number
from hepmva.loading.chunks import SampleInputs, check_and_get_signatures
from hepmva.loading.inputs import InputFile, SampleInput
from hepmva.loading.variation_inputs import find_alternative_inputs, list_input_variations
from hepmva.loading.variation_reader import VariationReader
from hepmva.loading.variations import EvaluatedChunk, VariedRows
from hepmva.models.model import Model
from hepmva.utils.errors import InputError, suggest_name

_MAX_CHECKED_ENTRIES = 1000


def report_unchanged_variations(
    loaded: LoadedConfig, variations: Sequence[Variation], changed: Collection[tuple[Variation, str]]
) -> None:
    """Raise an InputError for each variation that changes no sample, or not one that its source names.

    Args:
        loaded: The config.
        variations: The variations.
        changed: The pairs of a variation and a sample that it changes, or may change.
    """
    for variation in variations:
        unchanged = [name for name in variation.samples if (variation, name) not in changed]
        is_named = bool(list_named_samples(loaded.config.systematics[variation.source]))
        if unchanged and (is_named or len(unchanged) == len(variation.samples)):
            loaded.problems.add(
                variation.key_path,
                f"this variation changes nothing in {', '.join(unchanged)}: the selection, weights and inputs equal "
                "the nominal ones. Correct or remove it. For a source that acts in one direction only, give that "
                "direction with 'symmetrise: false'.",
            )
    loaded.problems.raise_if_any()


def _may_change_rows(reader: VariationReader, variation: Variation, chunk: EvaluatedChunk, is_complete: bool) -> bool:
    """Evaluate `variation` on `chunk`. Unless that is the whole sample, only equal texts prove that nothing changes."""
    mask = np.ones(len(chunk.rows), np.bool_)
    rows = VariedRows(chunk, variation, mask)
    if variation.is_alternative or rows.differs_from_nominal(mask):
        return True
    replacements = [(name, variation.shifts[name]) for name in reader.list_used_names(variation)]
    if variation.weight:
        replacements.append((reader.loaded.config.samples[reader.sample].weight or "1", variation.weight))
    return not is_complete and any(old.replace(" ", "") != new.replace(" ", "") for old, new in replacements)


def _have_same_inputs(first: Sequence[SampleInput], second: Sequence[SampleInput]) -> bool:
    first_keys, second_keys = (
        [item.location if isinstance(item, InputFile) else id(item.events) for item in items]
        for items in (first, second)
    )
    return first_keys == second_keys


def check_variations(loaded: LoadedConfig, inputs: SampleInputs, existing: Mapping[str, Model]) -> None:
    """Evaluate all variations on the first entries of each sample, so that errors precede the training.

    Args:
        loaded: The config.
        inputs: Each sample's files.
        existing: The existing models, by method name.

    Raises:
        InputError: A variation is invalid, varies a name that is not used, or provably changes nothing.
    """
    variations, changed = list_input_variations(loaded, inputs), set()
    if variations:
        # An invalid nominal expression must be reported under its own key.
        check_and_get_signatures(loaded, {name: items[:1] for name, items in inputs.items()})
    used_names: dict[Variation, set[str]] = {variation: set() for variation in variations}
    known_names = set(loaded.config.define)
    files: list[tuple[str, Sequence[SampleInput], list[Variation]]] = []
    for name, items in inputs.items():
        affecting = [variation for variation in variations if name in variation.samples]
        if affecting and items[0].is_data:
            loaded.problems.add(affecting[0].key_path, f"'{name}' reads data, which is never varied. Remove it.")
            raise loaded.problems.build_error()
        if own := [variation for variation in affecting if not variation.is_alternative]:
            files.append((name, items, own))
        alternatives = (variation for variation in affecting if variation.is_alternative)
        files += [(name, find_alternative_inputs(loaded, inputs, item, name), [item]) for item in alternatives]
    for name, items, provided in files:
        source = None
        with loaded.problems.collect_at(provided[0].key_path):
            source = items[0].open()
        if source is None:
            continue
        with source:
            reader = VariationReader(loaded, name, source, provided, existing)
            entry_count = source.count_available_entries(_MAX_CHECKED_ENTRIES)
            chunk = EvaluatedChunk(reader, reader.reader.read(range(entry_count)))
            known_names.update(chain.from_iterable(f.columns for q in reader.nominal.values() for f in q.formulas))
            for variation in provided:
                used_names[variation] |= reader.list_used_names(variation)
                with reader.report_errors(variation):
                    if variation.is_alternative and reader.event_id and uses_entry_number(reader.event_id):
                        raise InputError(
                            f"the event_id '{reader.event_id.text}' uses the entry number, which does not identify "
                            "an event in another tree. Name the event number in 'split.event_id'."
                        )
                    is_complete = len(items) == 1 and entry_count < _MAX_CHECKED_ENTRIES
                    is_copy = variation.is_alternative and _have_same_inputs(items, inputs[name])
                    if _may_change_rows(reader, variation, chunk, is_complete) and not (
                        is_copy and not variation.shifts and not variation.weight
                    ):
                        changed.add((variation, name))
    loaded.problems.raise_if_any()
    for variation, names in used_names.items():
        for name in sorted(variation.shifts.keys() - names):
            loaded.problems.add(
                ("systematics", variation.source, "vary", variation.direction, name),
                f"no cut, weight, input or observable uses '{name}', so varying it changes nothing. "
                + suggest_name(name, sorted(known_names - {name})),
            )
    loaded.problems.raise_if_any()
    report_unchanged_variations(loaded, variations, changed)
