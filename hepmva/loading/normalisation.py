"""The factor that turns a sample's event weights into expected yields."""

import math
from collections.abc import Sequence
from dataclasses import replace

from hepmva.config import units
from hepmva.config.samples import SampleOptions, SumWeightsOptions
from hepmva.config.schema import Config
from hepmva.data.rows import RowReader
from hepmva.io import Location, open_source, read_histogram_sum
from hepmva.loading.inputs import InputFile, SampleInput
from hepmva.utils.errors import InputError, prefix_errors


def _sum_over_tree(location: Location, expr: str) -> float:
    with open_source(location) as source, prefix_errors(source.label):
        reader = RowReader(source, {})
        formula = reader.compile(expr)
        return sum(float(reader.read(chunk).evaluate(formula).to_floats().sum()) for chunk in reader.get_chunk_ranges())


def read_generator_weight_sum(request: SumWeightsOptions, inputs: Sequence[SampleInput]) -> float:
    """Return the sum of generator weights over `inputs`, from the tree or histogram that `request` names."""
    # A file that gives the sample two trees still counts once.
    files = {item.location.path: item.location for item in inputs if isinstance(item, InputFile)}.values()
    if request.histogram:
        return sum(read_histogram_sum(location, request.histogram, request.bin) for location in files)
    return sum(_sum_over_tree(replace(location, tree=request.tree), str(request.expr)) for location in files)


def compute_normalisation_factor(
    config: Config, sample: SampleOptions, inputs: Sequence[SampleInput], summed_over_events: float
) -> float:
    """Compute scale x cross section x luminosity / sum of generator weights. An absent factor is 1.

    Args:
        config: The config, for its luminosity.
        sample: The sample's options.
        inputs: The sample's files.
        summed_over_events: The sum of the `sum_weights` expression over all entries of the sample.

    Returns:
        The factor on the sample's event weights.
    """
    factor = sample.scale
    if sample.cross_section:
        luminosity = str(sample.luminosity or config.luminosity)
        factor *= units.parse_cross_section(sample.cross_section) * units.parse_luminosity(luminosity)
    if request := sample.sum_weights:
        is_stored = request.tree or request.histogram
        total = request.value or (read_generator_weight_sum(request, inputs) if is_stored else summed_over_events)
        if not 0 < total < math.inf:
            raise InputError(
                f"the generator weights sum to {total:g}, and must sum to more than 0. Check their source."
            )
        factor /= total
    return factor


def compute_yield_factor(expected_yield: float, selected_sum: float) -> float:
    """Return the factor that scales the sum of a sample's selected weights, `selected_sum`, to `expected_yield`."""
    if not selected_sum > 0:
        raise InputError(f"the selected weights sum to {selected_sum:g}, and must sum to more than 0. Check 'weight'.")
    return expected_yield / selected_sum


def find_normalised_classes(config: Config) -> tuple[str, ...]:
    """Return the classes other than data in which every sample has a key that makes its weights a yield."""
    is_normalised: dict[str, bool] = {}
    for sample in config.samples.values():
        has_factor = any(
            (sample.weight, sample.scale != 1, sample.sum_weights, sample.expected_yield, sample.extrapolate)
        )
        is_normalised[sample.sample_class] = is_normalised.get(sample.sample_class, True) and has_factor
    return tuple(name for name in is_normalised if is_normalised[name] and name != "data")
