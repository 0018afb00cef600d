"""The pyhf workspace of a method's templates. Nothing here imports pyhf."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hepmva.evaluation.inputs import SampleClass
from hepmva.evaluation.records import Channel, ScoreBins, Template
from hepmva.utils.arrays import Bools, Floats

SIGNAL_STRENGTH = "mu"
CLASSES: tuple[SampleClass, ...] = ("signal", "background")
_DIRECTIONS = ("up", "down")
_MASKED_BIN_YIELD = 1e-6
_MIN_VARIED_FRACTION = 0.01
_MAX_PULL = 20.0


def _list_templates(channel: Channel, sample_class: SampleClass) -> list[Template]:
    return [template for template in channel.samples.values() if template.sample_class == sample_class]


def sum_class(channels: Sequence[Channel], sample_class: SampleClass, field: str = "sum_weights") -> Floats:
    """Return the sum of the templates' `field` over the samples of `sample_class`, in all bins of `channels`."""
    return np.concatenate(
        [
            sum((np.array(getattr(item, field)) for item in _list_templates(channel, sample_class)), zeros)
            for channel in channels
            for zeros in [np.zeros(channel.bin_count)]
        ]
    )


def list_sources(channels: Sequence[Channel]) -> list[str]:
    """Return the names of the sources of systematic uncertainty in `channels`."""
    templates = (template for channel in channels for template in channel.samples.values())
    return list(dict.fromkeys(source for template in templates for source in template.variations))


def sum_shifts(channels: Sequence[Channel], sample_class: SampleClass, source: str) -> tuple[Floats, Floats]:
    """Sum the effect of one source over the samples of a class.

    Args:
        channels: The channels of one method.
        sample_class: "signal" or "background".
        source: The name of the source.

    Returns:
        The varied minus the nominal yields, and their variances. The rows are up and down, and the columns all bins.
    """
    parts = [np.zeros((2, 2, channel.bin_count)) for channel in channels]
    for channel, (shifts, variances) in zip(channels, parts, strict=True):
        for template in _list_templates(channel, sample_class):
            if variation := template.variations.get(source):
                shifts += np.subtract([variation.up, variation.down], template.sum_weights)
                for row, errors in zip(variances, (variation.up_errors, variation.down_errors), strict=True):
                    row += np.square(errors or 0.0)
    shifts, variances = np.concatenate(parts, axis=2)
    return shifts, variances


def compute_background_error(channels: Sequence[Channel]) -> Floats:
    """Return the pre-fit uncertainty of the background in all bins of `channels`, with each source's larger side."""
    variance = sum_class(channels, "background", "sum_squared_weights")
    for source in list_sources(channels):
        variance += np.square(sum_shifts(channels, "background", source)[0]).max(axis=0)
    for name in channels[0].samples:
        templates = [channel.samples[name] for channel in channels]
        variance += np.concatenate([np.multiply(item.sum_weights, item.extrapolation_error) for item in templates]) ** 2
    return np.sqrt(variance)


def _to_numbers(values: Floats) -> tuple[float, ...]:
    return tuple(values.tolist())


def _regularise_template(template: Template, channel: Channel, is_included: Bools, fill: Floats) -> Template:
    """Replace the bins outside `is_included` by `fill`, and keep the class's varied totals positive."""
    nominal, total = np.array(template.sum_weights), sum_class([channel], template.sample_class)
    variations = {}
    for source, variation in template.variations.items():
        fields = {}
        for side, shift in zip(_DIRECTIONS, sum_shifts([channel], template.sample_class, source)[0], strict=True):
            varied, is_negative = np.array(getattr(variation, side)), is_included & (total + shift <= 0)
            factor = (_MIN_VARIED_FRACTION - 1) * total[is_negative] / shift[is_negative]
            varied[is_negative] = nominal[is_negative] + factor * (varied - nominal)[is_negative]
            fields[side] = _to_numbers(np.where(is_included, varied, fill))
            if errors := getattr(variation, f"{side}_errors"):
                fields[f"{side}_errors"] = _to_numbers(np.where(is_included, errors, 0.0))
        variations[source] = variation.model_copy(update=fields)
    return template.model_copy(
        update={
            "sum_weights": _to_numbers(np.where(is_included, nominal, fill)),
            "sum_squared_weights": _to_numbers(np.where(is_included, template.sum_squared_weights, 0.0)),
            "variations": variations,
        }
    )


def regularise_channel(channel: Channel) -> Channel:
    """Return a copy of `channel` that predicts a positive count in each bin, for any signal strength.

    A bin without positive background would give an infinite significance, so it is masked: it gets no signal, and a
    negligible background and observation. A negative signal total is set to 0. A variation that leaves a class no
    positive total is scaled to leave 1% of it. Single samples keep negative bins, since only their sum matters.
    """
    signal, background = (sum_class([channel], name) for name in CLASSES)
    is_included = {"background": background > 0, "signal": (background > 0) & (signal > 0)}
    fill = np.full(channel.bin_count, _MASKED_BIN_YIELD / len(_list_templates(channel, "background")))
    samples = {
        name: _regularise_template(
            template, channel, is_included[template.sample_class], fill * (template.sample_class == "background")
        )
        for name, template in channel.samples.items()
    }
    observed = channel.observed and _to_numbers(np.where(background > 0, channel.observed, _MASKED_BIN_YIELD))
    return channel.model_copy(update={"samples": samples, "observed": observed})


def compute_norm_factors(template: Template, source: str) -> tuple[float, float]:
    """Return the positive up and down factors of the normalisation `source` of a `template` that is not empty."""
    index, variation = int(np.abs(template.sum_weights).argmax()), template.variations[source]
    up, down = (side[index] / template.sum_weights[index] for side in (variation.up, variation.down))
    return max(up, _MIN_VARIED_FRACTION), max(down, _MIN_VARIED_FRACTION)


def _build_sample(channel: Channel, name: str) -> dict[str, Any]:
    template = channel.samples[name]
    nominal, errors = np.array(template.sum_weights), np.sqrt(template.sum_squared_weights)
    modifiers: list[tuple[str, str, Any]] = [
        (f"staterror_{channel.name}_{template.sample_class}", "staterror", errors.tolist())
    ]
    if error := template.extrapolation_error:
        modifiers.append((f"extrapolation_{name}", "normsys", {"hi": math.exp(error), "lo": math.exp(-error)}))
    for source, variation in template.variations.items():
        if variation.kind == "shape":
            modifiers.append((source, "histosys", {"hi_data": list(variation.up), "lo_data": list(variation.down)}))
        elif nominal.any():
            high, low = compute_norm_factors(template, source)
            modifiers.append((source, "normsys", {"hi": high, "lo": low}))
    if template.sample_class == "signal":
        modifiers.append((SIGNAL_STRENGTH, "normfactor", None))
    entries = [dict(zip(("name", "type", "data"), modifier, strict=True)) for modifier in modifiers]
    return {"name": name, "data": nominal.tolist(), "modifiers": entries}


def _build_parameters(channels: Sequence[Channel], specs: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    signal, background = (sum_class(channels, name) for name in CLASSES)
    error = np.sqrt(background + compute_background_error(channels) ** 2) + 1
    # pyhf's default bound of 10 would lie below the upper limit on a weak signal.
    max_mu = 10 * max(1.0, 1 / (float(np.max(signal / error)) or 1))
    modifiers = [modifier for spec in specs for sample in spec["samples"] for modifier in sample["modifiers"]]
    sources = {item["name"] for item in modifiers if item["type"] in ("normsys", "histosys")}
    # A strong signal pulls a source beyond the default bound of 5, which would overstate the significance.
    return [
        {"name": SIGNAL_STRENGTH, "inits": [1.0], "bounds": [[0.0, max_mu]]},
        *({"name": name, "bounds": [[-_MAX_PULL, _MAX_PULL]]} for name in sorted(sources)),
    ]


def build_pyhf_workspace(bins: ScoreBins) -> dict[str, Any]:
    """Build a pyhf workspace with a signal strength `mu`, and a parameter named after each source.

    Each class has its own statistical uncertainty in each bin, so that a large signal does not dilute the
    background's. Without unblinded data, the observations are signal plus background, and the measurement's name
    ends in `_asimov`.

    Args:
        bins: The templates, to which `regularise_channel` is applied.

    Returns:
        The workspace specification, ready to be written as JSON.
    """
    channels = [regularise_channel(channel) for channel in bins.get_channels()]
    specs = [
        {"name": channel.name, "samples": [_build_sample(channel, name) for name in channel.samples]}
        for channel in channels
    ]
    observations = [
        {"name": channel.name, "data": list(channel.observed or asimov.tolist())}
        for channel in channels
        for asimov in [sum_class([channel], "signal") + sum_class([channel], "background")]
    ]
    measurement = {
        "name": "signal_strength" if channels[0].observed else "signal_strength_asimov",
        "config": {"poi": SIGNAL_STRENGTH, "parameters": _build_parameters(channels, specs)},
    }
    return {"channels": specs, "observations": observations, "measurements": [measurement], "version": "1.0.0"}
