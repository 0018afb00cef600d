"""Summaries of the object lists and images that networks take as input: occupancy and contents."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hepmva.data.features import Image
from hepmva.data.structure_definitions import ImageAxis, ImageDefinition, ListDefinition
from hepmva.evaluation.diagnostics.variables import compute_distribution
from hepmva.evaluation.inputs import InputStructure, TrainedMethod
from hepmva.evaluation.records import Distribution, Filling, ImageSummary, ListSummary
from hepmva.evaluation.statistics.weighted_histogram import round_values
from hepmva.evaluation.statistics.weighted_sample import ClassRows, ProcessRows, WeightedSample
from hepmva.evaluation.statistics.weights import index_events, sum_products
from hepmva.utils.arrays import Array, Floats, Ints

_MAX_OBJECTS = 200_000
_MAX_PIXELS = 2_000_000
_MIN_ROWS = 500
_MAX_CELLS = 48
_MAX_CHANNELS = 4


def _compute_filling(rows: ClassRows, counts: Ints, dropped_fraction: float | None) -> Filling:
    row_counts = rows.take(counts)
    return Filling(
        mean_count=sum_products(rows.weight, row_counts.astype(np.float64)) / rows.total,
        empty=sum_products(rows.weight, row_counts == 0) / rows.total,
        left_out=dropped_fraction,
    )


def _subsample_by_size(test: WeightedSample, counts: Ints, element_count: int) -> WeightedSample:
    """Return a subsample with about `element_count` objects or pixels in each class."""
    return test.draw_subsample(max(int(element_count / max(test.rows.take(counts).mean(), 1)), _MIN_ROWS))


def _expand_to_objects(weighted_sample: WeightedSample, counts: Ints) -> WeightedSample:
    """Return a sample with one row per object, in row order. The objects of an event remain one statistical unit."""
    row_counts = weighted_sample.rows.take(counts)
    events = np.repeat(weighted_sample.rows.take(weighted_sample.event_numbers), row_counts)
    start, classes = 0, {}
    for name, rows in weighted_sample.by_name.items():
        samples = []
        for sample in rows.samples:
            weight = np.repeat(sample.weight, counts[sample.rows])
            indices = np.arange(start, start := start + len(weight))
            if len(indices):
                samples.append(ProcessRows(sample.name, indices, weight, index_events(events[indices]), 0.0, 0.0))
        if (objects := ClassRows(tuple(samples))).total > 0:
            classes[name] = objects
    return WeightedSample(tuple(classes.values()), events, tuple(classes))


def _compute_feature_distributions(source: InputStructure, test: WeightedSample) -> dict[str, Distribution]:
    counts = source.count_objects()
    subsample = _subsample_by_size(test, counts, _MAX_OBJECTS)
    objects, lists = _expand_to_objects(subsample, counts), source.select_rows(subsample.rows.indices)
    if not objects.classes:
        return {}
    binning_sample = objects.draw_subsample(_MAX_OBJECTS // 20)
    columns = zip(lists.names, lists.values.T, strict=True)
    return {name: compute_distribution(column, objects, binning_sample) for name, column in columns}


def _build_list_fields(
    source: InputStructure, dropped_counts: Array, test: WeightedSample, subsample: WeightedSample
) -> dict[str, Any]:
    counts = source.count_objects()
    return {
        "filling": {
            name: _compute_filling(rows, counts, sum_products(rows.weight, rows.take(dropped_counts) > 0) / rows.total)
            for name, rows in test.by_name.items()
        },
        "multiplicity": compute_distribution(counts + dropped_counts, test, subsample),
        "features": _compute_feature_distributions(source, test),
    }


def _get_cell_borders(pixels: int) -> Ints:
    return np.append(np.arange(0, pixels, -(-pixels // _MAX_CELLS)), pixels)


def _get_cell_edges(axis: ImageAxis | None, pixels: int) -> Floats:
    """Return the cell edges along `axis`. The pixels of a stored image are centred on their indices."""
    low, high = axis.range if axis else (-0.5, pixels - 0.5)
    return np.asarray(low + (high - low) * _get_cell_borders(pixels) / pixels)


def _compute_mean_image(image: Image, weight: Floats, channel: int) -> Floats:
    height, width = image.shape
    pixel_weight = np.repeat(weight / weight.sum(), np.diff(image.offsets))
    mean = np.bincount(image.pixel, image.values[:, channel] * pixel_weight, height * width).reshape(image.shape)
    x, y = _get_cell_borders(height), _get_cell_borders(width)
    sums = np.add.reduceat(np.add.reduceat(mean, x[:-1], 0), y[:-1], 1)
    return np.asarray(sums / np.outer(np.diff(x), np.diff(y)))


def _compute_fraction_outside(image: Image, weight: Floats) -> float | None:
    if image.left_out is None:
        return None
    outside = sum_products(weight, image.left_out.astype(np.float64))
    total = outside + sum_products(np.repeat(weight, np.diff(image.offsets)), np.abs(image.values[:, 0], dtype=float))
    return outside / total if total > 0 else 0.0


def _build_image_fields(
    source: InputStructure, definition: ImageDefinition, images: Image, test: WeightedSample
) -> dict[str, Any]:
    counts, filling = source.count_objects(), {}
    means: dict[str, dict[str, Any]] = {name: {} for name in images.names[:_MAX_CHANNELS]}
    for name, rows in _subsample_by_size(test, counts, _MAX_PIXELS).by_name.items():
        image = images[source.get_indices(rows.indices)]
        filling[name] = _compute_filling(test.by_name[name], counts, _compute_fraction_outside(image, rows.weight))
        for channel, by_class in enumerate(means.values()):
            by_class[name] = tuple(map(round_values, _compute_mean_image(image, rows.weight, channel)))
    return {
        "filling": filling,
        "x_edges": tuple(_get_cell_edges(definition.x, images.shape[0]).tolist()),
        "y_edges": tuple(_get_cell_edges(definition.y, images.shape[1]).tolist()),
        "means": means,
    }


def summarise_structures(
    methods: Mapping[str, TrainedMethod], test: WeightedSample, subsample: WeightedSample
) -> dict[str, Any]:
    """Summarise each object list and image that a method takes as input.

    Args:
        methods: The trained methods, by name.
        test: The simulated test sample.
        subsample: A subsample of the test rows, from which bin edges are chosen.

    Returns:
        The `objects` and `images` fields of the results.
    """
    lists, images = {}, {}
    for name, source in {key: value for method in methods.values() for key, value in method.structures.items()}.items():
        used_by = tuple(key for key, method in methods.items() if name in method.structures)
        definition, structure = source.definition, source.structure
        if isinstance(definition, ListDefinition) and structure.left_out is not None:
            fields = _build_list_fields(source, structure.left_out[source.rows], test, subsample)
            lists[name] = ListSummary(definition=definition, used_by=used_by, **fields)
        elif isinstance(definition, ImageDefinition) and isinstance(structure, Image):
            fields = _build_image_fields(source, definition, structure, test)
            images[name] = ImageSummary(definition=definition, used_by=used_by, **fields)
    return {"objects": lists, "images": images}
