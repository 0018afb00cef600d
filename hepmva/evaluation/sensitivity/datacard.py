"""The text and histograms of a datacard for CMS's Combine.

The total of each class in each bin is that of the pyhf workspace, from `regularise_channel`. Combine sets each
process's negative bins to zero, which would raise that total, so they are removed here in a way that preserves it.
"""

import json
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from hepmva.evaluation.records import Channel, Template
from hepmva.evaluation.sensitivity.workspace import (
    CLASSES,
    compute_norm_factors,
    regularise_channel,
    sum_class,
    sum_shifts,
)
from hepmva.utils.arrays import Bools, Floats
from hepmva.utils.names import make_identifier

_DATA_NAME = "data_obs"
# Combine's workspace defines these, and a nuisance parameter of the same name would be merged with them.
_RESERVED_PARAMETERS = ("r", "MH", "CMS_th1x", "CMS_channel")
# Combine interpolates the logarithm of a process's total, so a variation cannot remove all of it.
_MIN_YIELD_RATIO = 1e-3
_POISSON_THRESHOLD = 10
_DIRECTIONS = ("up", "down")


@dataclass(frozen=True)
class ShapeHistogram:
    """A histogram of the shapes file."""

    edges: Sequence[float]
    yields: Floats
    variances: Floats


@dataclass(frozen=True)
class Datacard:
    """A datacard, and the histograms of its shapes file by path."""

    text: str
    shapes: dict[str, ShapeHistogram]


@dataclass(frozen=True)
class _Process:
    """One sample in one channel, which is one column of the card."""

    sample: str
    is_signal: bool
    yields: Floats
    variances: Floats
    factors: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The up and down factors of each normalisation source."""
    varied_yields: dict[str, tuple[Floats, Floats]] = field(default_factory=dict)
    """The up and down yields of each shape source."""


def _assign_safe_names(names: Iterable[str], reserved: Collection[str] = ()) -> dict[str, str]:
    """Map `names` to distinct identifiers. A name that is safe already has priority, and is unchanged."""
    candidates = {name: re.sub("_+", "_", make_identifier(name)) for name in names}
    safe_names: dict[str, str] = {}
    for name in sorted(candidates, key=lambda name: candidates[name] != name):
        candidate, number = candidates[name], 1
        while candidate in reserved or candidate in safe_names.values():
            number += 1
            candidate = f"{candidates[name].rstrip('_')}_{number}"
        safe_names[name] = candidate
    return {name: safe_names[name] for name in candidates}


def _remove_negative_yields(yields: Floats) -> Floats:
    """Set negative `yields` (processes, bins) to 0, and scale the others to each bin's total, or to 0."""
    positive = np.maximum(yields, 0)
    total = positive.sum(axis=0)
    scaled: Floats = positive * (np.maximum(yields.sum(axis=0), 0) / np.where(total > 0, total, 1))
    return scaled


def _get_varied_yields(template: Template, source: str, direction: str) -> Sequence[float]:
    return getattr(template.variations[source], direction) if source in template.variations else template.sum_weights


def _compute_factors(sample: str, template: Template, shape_sources: Collection[str]) -> dict[str, tuple[float, float]]:
    factors = {name: compute_norm_factors(template, name) for name in template.variations if name not in shape_sources}
    if error := template.extrapolation_error:
        factors[f"extrapolation_{sample}"] = (math.exp(error), math.exp(-error))
    return factors


def _build_processes(
    templates: Mapping[str, Template], is_used: Bools, shape_sources: Collection[str], notes: list[str]
) -> list[_Process]:
    """Convert the `templates` of one class in the bins `is_used`, and append each change to `notes`."""
    original = np.array([template.sum_weights for template in templates.values()]) * is_used
    nominal = _remove_negative_yields(original)
    is_included = nominal.any(axis=1)
    for sample, row, has_yield in zip(templates, original, is_included, strict=True):
        if (row < 0).any():
            notes.append(f"{json.dumps(sample)} was negative in bins {(np.flatnonzero(row < 0) + 1).tolist()}")
        if not has_yield:
            notes.append(f"{json.dumps(sample)} has no positive yield and is omitted")

    def merge_omitted_rows(rows: Sequence[Sequence[float]] | Floats) -> Floats:
        # The largest process takes over the variances and variations of the omitted ones.
        merged: Floats = np.array(rows) * is_used
        merged[nominal.sum(axis=1).argmax()] += merged[~is_included].sum(axis=0)
        merged[~is_included] = 0
        return merged

    variances = merge_omitted_rows([template.sum_squared_weights for template in templates.values()])
    processes = {
        index: _Process(
            sample,
            template.sample_class == "signal",
            nominal[index],
            variances[index],
            _compute_factors(sample, template, shape_sources),
        )
        for index, (sample, template) in enumerate(templates.items())
        if is_included[index]
    }
    for source in shape_sources:
        by_direction = []
        for direction in _DIRECTIONS:
            varied = np.array([_get_varied_yields(template, source, direction) for template in templates.values()])
            by_direction.append(merge_omitted_rows(_remove_negative_yields(varied)))
        for index, process in processes.items():
            floor = _MIN_YIELD_RATIO * process.yields
            up, down = (rows[index] if rows[index].sum() >= floor.sum() else floor for rows in by_direction)
            if up is floor or down is floor:
                notes.append(
                    f"{json.dumps(source)} removes {json.dumps(process.sample)}, and is limited to a factor "
                    f"{_MIN_YIELD_RATIO}"
                )
            if not np.allclose([up, down], process.yields, rtol=1e-12, atol=0):
                process.varied_yields[source] = (up, down)
    return list(processes.values())


def _convert_channel(
    channel: Channel, shape_sources: Collection[str], notes: list[str]
) -> tuple[list[_Process], Floats]:
    """Return the processes of `channel`, signal first, and its observation, and append each change to `notes`."""
    is_used = sum_class([channel], "background") > 0
    if not is_used.any():
        notes.append("omitted, since it has no positive background")
        return [], np.zeros(channel.bin_count)
    if not is_used.all():
        notes.append(f"bins {(np.flatnonzero(~is_used) + 1).tolist()} have no positive background and are emptied")
    if (is_negative := is_used & (sum_class([channel], "signal") < 0)).any():
        notes.append(f"the negative signal in bins {(np.flatnonzero(is_negative) + 1).tolist()} is set to 0")
    regularised = regularise_channel(channel)
    for source in shape_sources:
        for class_name in CLASSES:
            total = sum_class([channel], class_name)
            if (is_used & (total > 0) & (total + sum_shifts([channel], class_name, source)[0] <= 0)).any():
                notes.append(f"{json.dumps(source)} removes a bin's {class_name}, so 1% of the nominal yield is kept")
    signal, background = (
        {name: template for name, template in regularised.samples.items() if template.sample_class == class_name}
        for class_name in CLASSES
    )
    processes = [
        process
        for templates in filter(None, (signal, background))
        for process in _build_processes(templates, is_used, shape_sources, notes)
    ]
    if channel.observed is None:
        return processes, np.sum([process.yields for process in processes], axis=0)
    return processes, np.array(channel.observed) * is_used


def _format_table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]


def _format_effect(process: _Process, source: str) -> str:
    if source in process.factors:
        up, down = process.factors[source]
        return f"{down:.8g}/{up:.8g}"
    return "1" if source in process.varied_yields else "-"


def build_datacard(channels: Sequence[Channel], shapes_name: str) -> Datacard | None:
    """Build a shape datacard with a bin for each channel and a process for each sample.

    Args:
        channels: The channels of one method and hypothesis.
        shapes_name: The path of the shapes file, relative to the card.

    Returns:
        The card, whose comments list all changes to names and yields. None if no bin has both signal and
        background, since Combine rejects such a card.
    """
    templates = [template for channel in channels for template in channel.samples.values()]
    shape_sources = dict.fromkeys(
        source for template in templates for source, item in template.variations.items() if item.kind == "shape"
    )
    bin_names = _assign_safe_names(channel.name for channel in channels)
    columns: list[tuple[str, _Process]] = []
    observations, edges, comments = {}, {}, []
    for channel in channels:
        notes: list[str] = []
        name, (processes, observed) = bin_names[channel.name], _convert_channel(channel, shape_sources, notes)
        comments += [f"Channel {name}: {note}." for note in notes]
        columns += [(name, process) for process in processes]
        if processes:
            observations[name], edges[name] = observed, channel.edges
    signals, backgrounds = (
        list(dict.fromkeys(process.sample for _, process in columns if process.is_signal == is_signal))
        for is_signal in (True, False)
    )
    if not signals:
        return None
    # Combine's signals are the processes with an index of 0 or less.
    indices = {sample: index for index, sample in enumerate([*signals, *backgrounds], 1 - len(signals))}
    process_names = _assign_safe_names(indices, [_DATA_NAME])
    source_names = _assign_safe_names(
        (source for _, process in columns for source in (*process.factors, *process.varied_yields)),
        _RESERVED_PARAMETERS,
    )
    for names in (bin_names, process_names, source_names):
        comments += [f"{json.dumps(name)} is renamed to {safe}." for name, safe in names.items() if name != safe]

    shapes = {
        f"{name}/{_DATA_NAME}": ShapeHistogram(edges[name], counts, abs(counts))
        for name, counts in observations.items()
    }
    for name, process in columns:
        path = f"{name}/{process_names[process.sample]}"
        shapes[path] = ShapeHistogram(edges[name], process.yields, process.variances)
        for source, by_direction in process.varied_yields.items():
            for direction, yields in zip(("Up", "Down"), by_direction, strict=True):
                shapes[f"{path}__{source_names[source]}{direction}"] = ShapeHistogram(
                    edges[name], yields, process.variances
                )

    table = _format_table(
        [
            ["bin", "", *(name for name, _ in columns)],
            ["process", "", *(process_names[process.sample] for _, process in columns)],
            ["process", "", *(str(indices[process.sample]) for _, process in columns)],
            ["rate", "", *(f"{process.yields.sum():.10g}" for _, process in columns)],
            *(
                [name, "shape" if source in shape_sources else "lnN"]
                + [_format_effect(process, source) for _, process in columns]
                for source, name in source_names.items()
            ),
        ]
    )
    is_asimov = channels[0].observed is None
    header = "ASIMOV DATA: data_obs is the expected signal plus background." if is_asimov else "Observed data."
    totals = (f"{counts.sum():.10g}" for counts in observations.values())
    sections = [
        [f"# {comment}" for comment in (header, *comments)]
        + [f"imax {len(observations)}", f"jmax {len(indices) - 1}", f"kmax {len(source_names)}"],
        [f"shapes * * {shapes_name} $CHANNEL/$PROCESS $CHANNEL/$PROCESS__$SYSTEMATIC"],
        _format_table([["bin", *observations], ["observation", *totals]]),
        table[:4],
        [*table[4:], f"* autoMCStats {_POISSON_THRESHOLD}"],
    ]
    return Datacard(f"\n{'-' * 40}\n".join(map("\n".join, sections)) + "\n", shapes)
