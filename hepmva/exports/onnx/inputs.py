"""An ONNX graph's inputs. Lists of objects and images are rectangular arrays, which the caller fills."""

import math
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from hepmva.data.features import Image, Structures
from hepmva.data.structure_definitions import ImageAxis, ImageDefinition, ListDefinition, StructureDefinition
from hepmva.data.variables import Variable
from hepmva.exports.base import format_variables
from hepmva.exports.onnx.graph import Graph, Tensor, where
from hepmva.models.input_spec import InputSpec
from hepmva.utils.arrays import Array


def mask_missing(x: Tensor, columns: Sequence[Variable]) -> Tensor:
    """Return `x` with NaN for infinities and for the sentinels of its `columns`."""
    missing = x.compare("IsInf")
    for row in zip_longest(*(column.missing for column in columns), fillvalue=np.nan):
        with np.errstate(over="ignore"):
            missing |= x.compare("Equal", np.array(row, np.float32))
    return where(missing, np.nan, x)


def declare_fold(graph: Graph, fold_count: int, float_inputs: bool) -> Tensor:
    """Add the input that selects one of `fold_count` folds to `graph`, and return the fold indices.

    With `float_inputs`, the caller passes the fold index, because float32 rounds event ids above 2^24.
    """
    if float_inputs:
        return graph.add_input("fold", np.float32, ["events"])
    return graph.add_input("event_id", np.int64, ["events"]).apply("Mod", fold_count)


def describe_fold(input_spec: InputSpec, float_inputs: bool) -> str:
    """Return the usage note on the input that `declare_fold` adds for `input_spec` and `float_inputs`."""
    if float_inputs:
        return (
            f"Also pass 'fold', float32 of shape (events,), with ({input_spec.event_id}) % {input_spec.folds}. "
            "Compute that in integers, since float32 rounds ids above 2^24. The score is NaN for any value "
            f"but an integer from 0 to {input_spec.folds - 1}."
        )
    return (
        f"Also pass 'event_id', int64 of shape (events,), with {input_spec.event_id}, which selects one of "
        f"the {input_spec.folds} folds. For an unsigned id of 2^63 or more, pass id % {input_spec.folds}."
    )


def declare_structure(
    graph: Graph, name: str, definition: StructureDefinition, float_inputs: bool
) -> tuple[Tensor, ...]:
    """Add the inputs of an object list or image.

    Args:
        graph: The graph to extend.
        name: The name of the list or image.
        definition: Its definition.
        float_inputs: Whether object counts are passed as float32.

    Returns:
        The padded objects and each event's object count, or the pixels.
    """
    columns = definition.columns
    if isinstance(definition, ImageDefinition):
        shape = ["events", *(definition.known_shape or ()), len(columns)]
        pixels = mask_missing(graph.add_input(f"image_{name}", np.float32, shape), definition.branch)
        return (where(pixels.is_nan(), 0.0, pixels),)
    objects = graph.add_input(f"objects_{name}", np.float32, ["events", f"places_{name}", len(columns)])
    counts = graph.add_input(f"count_{name}", np.float32 if float_inputs else np.int64, ["events"])
    # Casting NaN or a huge float to an integer is undefined.
    counts = where(counts > 0, counts.apply("Min", definition.max_length), 0).cast(np.int64)
    padded_length = objects.apply("Shape", dtype=np.int64, start=1, end=2)
    return mask_missing(objects, columns), counts.apply("Min", padded_length)


def build_structure_inputs(structures: Structures) -> dict[str, Array]:
    """Return the arrays of `structures`, keyed by the input names that `declare_structure` uses."""
    arrays: dict[str, Array] = {}
    for name, structure in structures.items():
        counts, width = np.diff(structure.offsets), len(structure.names)
        if isinstance(structure, Image):
            pixels = np.zeros((len(counts), math.prod(structure.shape), width), np.float32)
            pixels[np.arange(len(counts)).repeat(counts), structure.pixel] = structure.values
            arrays[f"image_{name}"] = pixels.reshape(len(counts), *structure.shape, width)
        else:
            objects = np.zeros((len(counts), counts.max(initial=0), width), np.float32)
            objects[np.arange(objects.shape[1]) < counts[:, None]] = structure.values
            arrays |= {f"objects_{name}": objects, f"count_{name}": counts}
    return arrays


def describe_structure(name: str, definition: StructureDefinition, float_inputs: bool) -> list[str]:
    """Return the usage notes on the inputs for the list or image `name`, given its `definition` and `float_inputs`."""
    notes = (
        _describe_list(name, definition, "float32" if float_inputs else "int64")
        if isinstance(definition, ListDefinition)
        else _describe_image(name, definition)
    )
    if definition.cut:
        notes.append(f"Fill '{name}' only with objects that pass {definition.cut}.")
    if definition.parent:
        notes.append(f"In '{name}', an object belongs to the row whose index is {definition.parent}.")
    return notes


def _describe_list(name: str, definition: ListDefinition, count_dtype: str) -> list[str]:
    direction = "increasing" if definition.ascending else "decreasing"
    order = f"in order of {direction} {definition.sort_by}" if definition.sort_by else "in their stored order"
    return [
        f"Pass 'objects_{name}', float32 of shape (events, any length, {len(definition.columns)}), and "
        f"'count_{name}', {count_dtype} of shape (events,), with each event's number of objects. The objects come "
        f"first, {order}. Padding and objects beyond the first {definition.max_length} are ignored.",
        f"Each object of '{name}' has these features, in this order: {format_variables(definition.columns)}.",
    ]


def _describe_image(name: str, definition: ImageDefinition) -> list[str]:
    shape = ", ".join(map(str, (*(definition.known_shape or ()), len(definition.columns))))
    notes = [f"Pass 'image_{name}', float32 of shape (events, {shape}), with 0 in empty pixels."]
    if definition.x and definition.y:
        notes.append(
            f"Its rows are {_describe_axis(definition.x)}, and its columns {_describe_axis(definition.y)}. "
            f"Its channels are sums over a pixel's objects of: {format_variables(definition.columns)}."
        )
    else:
        notes.append(f"Its channels are: {format_variables(definition.columns)}.")
    return notes


def _describe_axis(axis: ImageAxis) -> str:
    return f"{axis.bins} equal bins of {axis.expr} from {axis.range[0]!r} to {axis.range[1]!r}"
