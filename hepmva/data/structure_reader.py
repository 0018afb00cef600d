"""Object lists and images: read from a chunk's rows, and joined over the chunks.

Training and application both read through here, so that they cannot see different values.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from hepmva.data.features import UNKNOWN_SHAPE, Image, ObjectList, Structure
from hepmva.data.images import build_binned_image, build_stored_image
from hepmva.data.object_lists import ObjectColumns, Quantity, build_object_list
from hepmva.data.rows import RowChunk
from hepmva.data.structure_definitions import ListDefinition, StructureDefinition
from hepmva.expressions import Formula
from hepmva.utils.arrays import Array, Bools
from hepmva.utils.errors import InputError
from hepmva.utils.options import KeyPath


def make_empty_structure(definition: StructureDefinition, row_count: int = 0) -> Structure:
    """Return a structure of `definition` with `row_count` rows and no objects or pixels."""
    names = tuple(column.branch for column in definition.columns)
    fields = names, np.zeros(row_count + 1, np.int64), np.empty((0, len(names)), np.float32)
    if isinstance(definition, ListDefinition):
        return ObjectList(*fields, definition.max_length, left_out=np.zeros(row_count, np.float32))
    left_out = None if definition.branch else np.zeros(row_count, np.float32)
    return Image(*fields, definition.known_shape or UNKNOWN_SHAPE, np.empty(0, np.int32), left_out=left_out)


@dataclass(frozen=True, eq=False)
class StructureReader:
    """Evaluates one object list or image on chunks."""

    definition: StructureDefinition
    formulas: Mapping[KeyPath, Formula]
    """The compiled expression of each of the definition's quantities."""

    def read(self, rows: RowChunk, passes: Bools | None = None) -> Structure:
        """Return the structure of the `rows` in the mask `passes`, or of all. Other events are not evaluated."""
        if not len(rows) or (passes is not None and not passes.any()):
            return make_empty_structure(self.definition)
        if passes is None or passes.all():
            return self._build_structure(ObjectColumns.from_batch(rows.batch, self._get_quantities(), rows.counts))
        is_needed = np.zeros(len(rows.entries), np.bool_)
        is_needed[rows.get_entry_numbers()[passes] - rows.entries.start] = True
        columns = {name for formula in self.formulas.values() for name in formula.columns}
        batch = rows.batch.select_events(np.flatnonzero(is_needed), columns)
        if rows.counts is None:
            return self._build_structure(ObjectColumns.from_batch(batch, self._get_quantities(), None))
        objects = ObjectColumns.from_batch(batch, self._get_quantities(), rows.counts[is_needed])
        return self._build_structure(objects)[passes[rows.broadcast(is_needed)]]

    def _get_quantities(self) -> dict[KeyPath, Quantity]:
        quantities = self.definition.quantities.items()
        return {key: Quantity(self.formulas[key], quantity.missing) for key, quantity in quantities}

    def _build_structure(self, objects: ObjectColumns) -> Structure:
        definition = self.definition
        if isinstance(definition, ListDefinition):
            return build_object_list(definition, objects)
        if definition.x and definition.y:
            return build_binned_image(definition, definition.x, definition.y, objects)
        return build_stored_image(definition, objects)


def _extend_in_place(array: Array, values: Array) -> None:
    start = len(array)
    array.resize((start + len(values), *array.shape[1:]), refcheck=False)
    array[start:] = values


def _list_array_fields(structure: Structure) -> Iterable[str]:
    return (name for name, value in vars(structure).items() if isinstance(value, np.ndarray))


@dataclass(eq=False)
class StructureBuffer:
    """A structure that grows in place. Concatenating chunks at the end would double the peak memory."""

    definition: StructureDefinition
    structure: Structure = field(init=False)

    def __post_init__(self) -> None:
        self.structure = make_empty_structure(self.definition)

    def append(self, part: Structure) -> None:
        """Append the rows of `part`. Raise an InputError if its image shape differs from earlier ones."""
        if isinstance(self.structure, Image) and isinstance(part, Image) and part.shape != UNKNOWN_SHAPE:
            if self.structure.shape not in (UNKNOWN_SHAPE, part.shape):
                sizes = (" x ".join(map(str, image.shape)) for image in (self.structure, part))
                raise InputError(f"some events have {next(sizes)} pixels, and others {next(sizes)}. All need the same.")
            self.structure = replace(self.structure, shape=part.shape)
        part = replace(part, offsets=part.offsets[1:] + len(self.structure.values))
        for name in _list_array_fields(self.structure):
            _extend_in_place(getattr(self.structure, name), getattr(part, name))
