"""The section on the object lists and images that the networks use."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from hepmva.data.structure_definitions import ListDefinition, StructureDefinition
from hepmva.data.variables import Variable
from hepmva.evaluation.inputs import VariableInfo
from hepmva.evaluation.records import AnyResults, ImageSummary, ListSummary
from hepmva.report.figures import heatmaps
from hepmva.report.figures.text import get_variable_label
from hepmva.report.page import Block, Gallery, Plot, Section
from hepmva.report.pages.shared import OVERFLOW_NOTE, create_distribution_plots
from hepmva.report.tables.cells import Table, make_number_cell, make_text_cell

_Summaries = Mapping[str, ListSummary | ImageSummary]


def _describe_rules(definition: StructureDefinition) -> Iterator[str]:
    if definition.parent:
        yield f"rows by {definition.parent}"
    if definition.cut:
        yield f"cut {definition.cut}"
    if isinstance(definition, ListDefinition):
        direction = "lowest" if definition.ascending else "highest"
        yield f"{direction} {definition.sort_by} first" if definition.sort_by else "in stored order"
        yield f"at most {definition.max_length}"
    elif definition.shape:
        yield f"stored as {definition.shape[0]} x {definition.shape[1]} pixels"
    else:
        for axis in filter(None, (definition.x, definition.y)):
            yield f"{axis.bins} bins of {axis.expr} from {axis.range[0]:g} to {axis.range[1]:g}"


def _build_definition_table(summaries: _Summaries) -> Table:
    rows = [
        [
            make_text_cell("name", "Name", name),
            make_text_cell("used_by", "Used by", ", ".join(summary.used_by)),
            make_text_cell(
                "columns", "Features or channels", "; ".join(item.expr for item in summary.definition.columns)
            ),
            make_text_cell("rules", "Rules", "; ".join(_describe_rules(summary.definition))),
        ]
        for name, summary in summaries.items()
    ]
    return Table.from_cells("lists_and_images", "Definitions", rows)


def _build_occupancy_table(summaries: _Summaries, name: str, count_label: str, dropped_label: str) -> Table:
    rows = [
        [
            make_text_cell("name", "Name", key),
            make_text_cell("class", "Class", class_name),
            make_number_cell("mean_count", f"Mean {count_label}", occupancy.mean_count, ".1f"),
            make_number_cell("empty", "Empty [%]", occupancy.empty, ".3g", 100),
            make_number_cell("left_out", f"{dropped_label} [%]", occupancy.left_out, ".3g", 100),
        ]
        for key, summary in summaries.items()
        for class_name, occupancy in summary.filling.items()
    ]
    return Table.from_cells(name, name.capitalize(), rows)


def _get_label(quantity: Variable) -> str:
    return get_variable_label(quantity.name, VariableInfo(expression=quantity.expr, label=quantity.label or ""))


def _create_list_plots(name: str, summary: ListSummary) -> Iterator[Plot]:
    max_length = summary.definition.max_length
    is_truncated = any(occupancy.left_out for occupancy in summary.filling.values())
    caption = f"Objects that pass the cut, of which at most {max_length} are kept."
    max_count = max_length if is_truncated else None
    yield from create_distribution_plots(
        f"objects_{name}", "Multiplicity", "Number of objects", summary.multiplicity, caption, max_count=max_count
    )
    # Stored keys may be of an older naming version, so features are paired by position.
    for feature, (branch, record) in zip(summary.definition.features, summary.features.items(), strict=False):
        stem = f"objects_{name}_{branch}"
        yield from create_distribution_plots(
            stem, feature.name, _get_label(feature), record, unit="objects", class_names=list(summary.filling)
        )


def _create_image_plots(name: str, summary: ImageSummary) -> Iterator[Plot]:
    definition = summary.definition
    x_label = _get_label(definition.x) if definition.x else "First index"
    y_label = _get_label(definition.y) if definition.y else "Second index"
    for channel, (key, by_class) in zip(definition.columns, summary.means.items(), strict=False):
        for class_name, means in by_class.items():
            labels = x_label, y_label, f"Mean {channel.name} in {class_name}"
            draw = partial(heatmaps.plot_mean_image, summary, key, class_name, labels)
            caption = "Cells whose mean is negative are white." if np.min(means) < 0 else ""
            yield Plot(f"image_{name}_{key}_{class_name}", f"{channel.name}, {class_name}", draw, caption)


def build_structure_section(results: AnyResults) -> Section:
    """Return the section on the object lists and images in `results`."""
    blocks: list[Block] = [
        _build_definition_table({**results.objects, **results.images}),
        _build_occupancy_table(results.objects, "lists", "objects kept", "Truncated"),
        _build_occupancy_table(results.images, "images", "pixels filled", "Weight out of range"),
    ]
    note = f"Each kept object has its event's weight. {OVERFLOW_NOTE}"
    blocks += [Gallery(name, list(_create_list_plots(name, item)), note) for name, item in results.objects.items()]
    for name, image in results.images.items():
        note = "The mean pixel in each class."
        if len(image.means) < len(image.definition.columns):
            note += f" Only the first {len(image.means)} channels are drawn."
        columns = 4 if len(image.filling) % 2 == 0 else 3
        blocks.append(Gallery(name, list(_create_image_plots(name, image)), note, columns))
    return Section("Lists and images", blocks, "The inputs of the deep networks, in test events.")
