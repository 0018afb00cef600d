"""The description of a run's samples and systematic variations that its model files store."""

import math
from collections.abc import Iterator, Sequence

from hepmva.config.reweighting import is_training_only
from hepmva.config.schema import Config
from hepmva.config.systematic_options import DIRECTIONS
from hepmva.config.systematics import list_affected_samples, list_variations
from hepmva.data.event_table import EventTable
from hepmva.loading.chunks import SampleInputs
from hepmva.loading.selection import uses_tree_weight
from hepmva.models.analysis import AnalysisSpec, SampleSpec, VariationSpec


def _describe_sample(config: Config, name: str, table: EventTable) -> SampleSpec:
    sample = config.samples[name]
    is_unsupported = {
        "splot": sample.splot,
        "reweight": sample.reweight and not is_training_only(config, name),
        # This factor would reveal the number of blinded events.
        "yield": sample.expected_yield and sample.is_search_data and not config.unblind,
    }
    if key := next((key for key, value in is_unsupported.items() if value), None):
        return SampleSpec(unsupported_key=key)
    return SampleSpec(
        cut=sample.cut,
        weight=sample.weight or "1",
        factor=math.prod(table.samples[name].weight_factors),
        uses_tree_weight=uses_tree_weight(sample),
    )


def _iter_variations(config: Config, data_samples: Sequence[str]) -> Iterator[VariationSpec]:
    for name, source in config.systematics.items():
        samples = list_affected_samples(config, name, data_samples)
        for direction, opposite in zip(DIRECTIONS, DIRECTIONS[::-1], strict=True) if source.norm else ():
            if (change := getattr(source.norm, direction)) is None:
                change = -getattr(source.norm, opposite) if source.symmetrise else 0.0
            yield VariationSpec(source=name, direction=direction, samples=samples, factor=1 + change)
    for item in list_variations(config, data_samples):
        spec = VariationSpec(
            source=item.source,
            direction=item.direction,
            samples=item.samples,
            weight=item.weight,
            shifts=dict(item.shifts),
            is_alternative=item.is_alternative,
        )
        yield spec
        source = config.systematics[item.source]
        if item.is_weight_only and source.symmetrise and len(source.directions) == 1:
            yield spec.model_copy(update={"direction": "down" if item.direction == "up" else "up", "is_mirrored": True})


def build_analysis_spec(config: Config, inputs: SampleInputs, table: EventTable) -> AnalysisSpec:
    """Describe the samples and sources of `config`, with the normalisations that reading `inputs` gave in `table`."""
    return AnalysisSpec(
        cut=config.cut,
        spectators=config.spectators,
        samples={name: _describe_sample(config, name, table) for name in config.samples},
        variations=tuple(_iter_variations(config, [name for name in inputs if inputs[name][0].is_data])),
    )
