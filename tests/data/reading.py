"""Helpers that read object lists and images as a run does, and convert them to plain Python."""

import awkward as ak
import numpy as np

from hepmva.config.loader import load_config
from hepmva.data.rows import RowReader
from hepmva.data.structure_definitions import ImageDefinition, ListDefinition
from hepmva.data.structure_reader import StructureReader
from hepmva.io import open_memory_source


def read_structure(definition, events, passes=None, per_object=None, define=None, source=None):
    reader = RowReader(source or open_memory_source(events, "events"), define or {})
    formulas = {key: reader.compile(quantity.expr) for key, quantity in definition.quantities.items()}
    if per_object:
        reader.use_object_rows(per_object)
    rows = reader.read(range(reader.source.entry_count))
    return StructureReader(definition, formulas).read(rows, None if passes is None else np.array(passes))


def read_objects(events, keys, **options):
    return read_structure(ListDefinition.model_validate(keys), events, **options)


def read_image(events, keys, **options):
    return read_structure(ImageDefinition.model_validate(keys), events, **options)


def to_nested_lists(structure):
    """Return each row's objects as lists, with None for missing values."""
    values = [[None if np.isnan(value) else value for value in row] for row in structure.values.tolist()]
    return [values[start:stop] for start, stop in zip(structure.offsets, structure.offsets[1:], strict=False)]


def to_dense_pixels(image):
    """Return an array of shape (rows, height, width, channels)."""
    assert image.pixel.dtype == np.int32
    assert image.values.dtype == np.float32
    pixels = np.zeros((len(image), image.shape[0] * image.shape[1], len(image.names)))
    for row in range(len(image)):
        span = slice(*image.offsets[row : row + 2])
        assert (np.diff(image.pixel[span]) > 0).all()
        pixels[row, image.pixel[span]] = image.values[span]
    return pixels.reshape(len(image), *image.shape, len(image.names))


def generate_particles(seed, events=60, max_count=12, missing_fraction=0.1):
    """Return coarsely rounded values, so that keys tie and coordinates fall on edges."""
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, max_count + 1, events)

    def generate_column(low, high):
        values = rng.integers(4 * low, 4 * high + 1, counts.sum()) / 4
        return ak.unflatten(np.where(rng.random(len(values)) < missing_fraction, np.nan, values), counts)

    return {
        "pt": generate_column(0, 4),
        "eta": generate_column(-2, 2),
        "phi": generate_column(-2, 2),
        "shift": rng.integers(0, 3, events),
    }


def describe_problems(**keys):
    problems = load_config({"samples": {"signal": "s.root", "background": "b.root"}, **keys}).problems
    return str(problems.build_error()) if problems else ""
