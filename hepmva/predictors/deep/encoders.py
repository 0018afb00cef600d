"""The encoders of a deep network, which map each event's list or image to a fixed-length vector."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, override

import numpy as np

from hepmva.data.features import Image, ObjectList
from hepmva.predictors.base import Form, Step, require
from hepmva.predictors.deep.operations import (
    GATES,
    Cell,
    Layer,
    Operations,
    Values,
    get_dense_shapes,
    require_layers,
    require_shapes,
)
from hepmva.predictors.transforms import Scale, require_finite
from hepmva.runtime.jit import kernel
from hepmva.utils.arrays import Array, Floats, Ints, Matrix

MAX_POOL = 16
_BLOCK_LAYERS = 4


def require_steps(steps: Sequence[Step], inputs: int) -> int:
    """Check that `steps` form a chain with `inputs` input columns, and return its number of output columns."""
    for step in steps:
        require(isinstance(step, Step) and step.input_count == inputs, "a network's transforms do not fit together")
        inputs = step.output_count
    return inputs


def apply_steps(steps: Sequence[Step], x: Matrix) -> Matrix:
    """Return `x` after each of `steps` in order."""
    for step in steps:
        x = step.apply(x)
    return x


def _are_positive_integers(values: Sequence[object]) -> bool:
    return all(isinstance(value, int) and value > 0 for value in values)


@dataclass(frozen=True, eq=False)
class Encoder[Structure: (ObjectList, Image)](Form):
    """The layers that map one list or image to a vector for each event."""

    source: str
    """The name of the list or image."""
    layers: tuple[Layer, ...]

    def __post_init__(self) -> None:
        require(isinstance(self.source, str), "a network's input has no name")
        require_layers(self.layers)

    @property
    @abstractmethod
    def output_count(self) -> int:
        """The length of the encoded vector."""

    @abstractmethod
    def accepts_structure(self, structure: object) -> bool:
        """Return whether `structure` has the type, features and shape of the training input."""

    @abstractmethod
    def scale_structure(self, structure: Structure) -> Structure:
        """Return `structure` with the fitted transforms applied to its values."""

    @abstractmethod
    def get_padded_lengths(self, structure: Structure) -> Ints:
        """Return the number of objects or pixels that each event of `structure` occupies in a batch."""

    @abstractmethod
    def estimate_memory(self, lengths: Ints) -> Ints:
        """Estimate the peak number of intermediate values for scoring an event of each of `lengths`."""

    @abstractmethod
    def estimate_multiplications(self, length: float) -> float:
        """Estimate the number of multiplications for an event of this `length`."""

    @abstractmethod
    def pad_batch(self, scaled: Structure, rows: Ints) -> tuple[Array, ...]:
        """Return the events `rows` of `scaled` as rectangular arrays, for `encode`."""

    @abstractmethod
    def encode(self, ops: Operations, batch: Sequence[Values]) -> Values:
        """Return the encoding of `batch`, with shape (events, outputs), computed with `ops`."""


@kernel
def _scatter_pixels(rows: Ints, offsets: Ints, pixel: Ints, values: Matrix, out: Array) -> None:
    for index in range(len(rows)):
        for entry_index in range(offsets[rows[index]], offsets[rows[index] + 1]):
            for channel in range(values.shape[1]):
                out[index, pixel[entry_index], channel] = values[entry_index, channel]


@dataclass(frozen=True, eq=False)
class ImageEncoder(Encoder[Image]):
    """A convolutional encoder: each layer applies a convolution, max pooling and ReLU.

    A pixel value v is first transformed to `scale`(arcsinh(v / `unit`)).
    """

    form = "image_encoder"
    shape: tuple[int, int]
    unit: Floats
    """One for each channel."""
    scale: Scale
    pools: tuple[int, ...]
    """The size of the pooling window after each layer."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_finite(self.unit, 1, "an image's units")
        require((self.unit > 0).all() and isinstance(self.scale, Scale), "an image's scaling is not valid")
        require_steps([self.scale], self.input_count)
        require(len(self.shape) == 2 and _are_positive_integers(self.shape), "an image's shape is not valid")
        require(len(self.pools) == len(self.layers) and _are_positive_integers(self.pools), "the pooling is not valid")
        require(max(self.pools) <= MAX_POOL, "the pooling is not valid")
        odd_sizes = [layer.weights.shape[1] | 1 for layer in self.layers]
        filters = [layer.output_count for layer in self.layers]
        require_shapes(self.layers, self.get_layer_shapes(self.input_count, filters, odd_sizes))

    @staticmethod
    def get_layer_shapes(channels: int, filters: Sequence[int], sizes: Sequence[int]) -> list[tuple[int, ...]]:
        """Return the weight shapes for `channels` inputs, and each layer's `filters` and kernel `sizes`."""
        pairs = zip(get_dense_shapes(channels, filters), sizes, strict=True)
        return [(outputs, size, size, inputs) for (outputs, inputs), size in pairs]

    @property
    @override
    def input_count(self) -> int:
        return len(self.unit)

    @property
    @override
    def output_count(self) -> int:
        rows, columns = (-(-side // math.prod(self.pools)) for side in self.shape)
        return rows * columns * self.layers[-1].output_count

    @override
    def accepts_structure(self, structure: object) -> bool:
        return isinstance(structure, Image) and (*structure.shape, len(structure.names)) == (
            *self.shape,
            self.input_count,
        )

    @override
    def scale_structure(self, structure: Image) -> Image:
        return replace(structure, values=self.scale.apply(compress_values(structure.values, self.unit)))

    @override
    def get_padded_lengths(self, structure: Image) -> Ints:
        return np.full(len(structure), math.prod(self.shape))

    @override
    def estimate_memory(self, lengths: Ints) -> Ints:
        widths = (max(layer.output_count, layer.weights[0].size) for layer in self.layers)
        return lengths * max(width // math.prod(self.pools[:index]) ** 2 for index, width in enumerate(widths))

    @override
    def estimate_multiplications(self, length: float) -> float:
        sizes = (layer.weights.size for layer in self.layers)
        return sum(length * size / math.prod(self.pools[:index]) ** 2 for index, size in enumerate(sizes))

    @override
    def pad_batch(self, scaled: Image, rows: Ints) -> tuple[Array, ...]:
        pixels = np.empty((len(rows), math.prod(self.shape), self.input_count), np.float32)
        pixels[:] = -self.scale.centre * self.scale.factor
        _scatter_pixels(rows, scaled.offsets, scaled.pixel, scaled.values, pixels)
        return (pixels.reshape(len(rows), *self.shape, self.input_count),)

    @override
    def encode(self, ops: Operations, batch: Sequence[Values]) -> Values:
        (x,) = batch
        for layer, pool in zip(self.layers, self.pools, strict=True):
            x = ops.conv2d(x, layer)
            x = ops.relu(ops.max_pool2d(x, pool) if pool > 1 else x)
        return ops.flatten(x)


def compress_values(values: Matrix, unit: Floats) -> Matrix:
    """Return arcsinh(`values` / `unit`), which is linear for small values and logarithmic for large ones."""
    return np.arcsinh(values / unit).astype(np.float32)


@dataclass(frozen=True, eq=False)
class ListEncoder(Encoder[ObjectList]):
    """An encoder of object lists. A batch holds the padded features and the mask of the objects to sum."""

    steps: tuple[Step, ...]
    """The transforms of each object's features."""
    factor: float
    """Multiplies the sum over objects."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.steps, "a list's features have no transforms")
        require(isinstance(self.factor, float) and math.isfinite(self.factor), "a list's factor is not finite")
        require_shapes(self.layers, self._get_expected_shapes(require_steps(self.steps, self.input_count)))

    @abstractmethod
    def _get_expected_shapes(self, features: int) -> list[tuple[int, ...]]:
        """Return the weight shapes that the layers must have."""

    @property
    @override
    def input_count(self) -> int:
        return self.steps[0].input_count

    @override
    def accepts_structure(self, structure: object) -> bool:
        return isinstance(structure, ObjectList) and len(structure.names) == self.input_count

    @override
    def scale_structure(self, structure: ObjectList) -> ObjectList:
        return replace(structure, values=apply_steps(self.steps, structure.values))

    @override
    def get_padded_lengths(self, structure: ObjectList) -> Ints:
        return np.maximum(np.diff(structure.offsets), 1)

    @override
    def estimate_memory(self, lengths: Ints) -> Ints:
        return lengths * max(max(layer.input_count, layer.output_count) for layer in self.layers)

    @override
    def estimate_multiplications(self, length: float) -> float:
        return length * sum(layer.weights.size for layer in self.layers)

    @override
    def pad_batch(self, scaled: ObjectList, rows: Ints) -> tuple[Array, ...]:
        starts = scaled.offsets[rows, None]
        counts = scaled.offsets[rows + 1, None] - starts
        indices = np.arange(counts.max(initial=1))
        # Padding has no effect as long as it is finite, so the next events' objects are used for it.
        values = scaled.values if len(scaled.values) else np.zeros((1, scaled.values.shape[1]), np.float32)
        return values.take(starts + indices, axis=0, mode="clip"), self.get_pooling_mask(counts - indices)

    def get_pooling_mask(self, remaining: Values) -> Values:
        """Return the mask of objects to sum, given the number of objects `remaining` from each index on."""
        return remaining > 0


@dataclass(frozen=True, eq=False)
class SequenceEncoder(ListEncoder):
    """Stacked recurrent cells. Each has an input layer followed by a hidden-state layer."""

    form = "sequence_encoder"
    cell: Cell
    readout: Literal["sum", "last"]
    """Whether the states after all objects are summed, or the last is used. An empty list gives 0."""

    @staticmethod
    def get_layer_shapes(features: int, units: Sequence[int], cell: Cell) -> list[tuple[int, ...]]:
        """Return the weight shapes for `features` inputs and a stack of `cell` with these numbers of `units`."""
        pairs = get_dense_shapes(features, units)
        return [(GATES[cell] * width, inputs) for width, before in pairs for inputs in (before, width)]

    @override
    def _get_expected_shapes(self, features: int) -> list[tuple[int, ...]]:
        require(self.cell in GATES and self.readout in ("sum", "last"), "a network's cell is not known")
        return self.get_layer_shapes(features, [layer.input_count for layer in self.layers[1::2]], self.cell)

    @property
    @override
    def output_count(self) -> int:
        return self.layers[-1].input_count

    @override
    def get_pooling_mask(self, remaining: Values) -> Values:
        return remaining > 0 if self.readout == "sum" else (remaining > 0) & (remaining < 2)

    @override
    def encode(self, ops: Operations, batch: Sequence[Values]) -> Values:
        x, mask = batch
        for entry, feedback in zip(self.layers[::2], self.layers[1::2], strict=True):
            x = ops.run_recurrent(x, self.cell, entry, feedback)
        return ops.masked_sum(x, mask) * self.factor


@dataclass(frozen=True, eq=False)
class SetEncoder(ListEncoder):
    """Dense layers for each object, then blocks of self-attention, then a sum over the objects.

    A block normalises before each of its two branches (Xiong et al., arXiv:2002.04745). With no blocks
    this is Deep Sets (Zaheer et al., arXiv:1703.06114).
    """

    form = "set_encoder"
    embedding: int
    """The number of dense layers. Each block has four more."""
    heads: int

    @staticmethod
    def get_layer_shapes(features: int, embedding: Sequence[int], blocks: int) -> list[tuple[int, ...]]:
        """Return the weight shapes for `features` inputs, the `embedding` widths and attention `blocks`."""
        width = embedding[-1]
        block = [(3 * width, width), (width, width), (2 * width, width), (width, 2 * width)]
        return [*get_dense_shapes(features, embedding), *block * blocks]

    @override
    def _get_expected_shapes(self, features: int) -> list[tuple[int, ...]]:
        require(_are_positive_integers((self.embedding, self.heads)), "a network's attention is not valid")
        blocks = (len(self.layers) - self.embedding) // _BLOCK_LAYERS
        require(blocks >= 0 and self.output_count % self.heads == 0, "a network's attention is not valid")
        return self.get_layer_shapes(features, [layer.output_count for layer in self.layers[: self.embedding]], blocks)

    @property
    @override
    def output_count(self) -> int:
        return self.layers[-1].output_count

    @override
    def encode(self, ops: Operations, batch: Sequence[Values]) -> Values:
        x, mask = batch
        for layer in self.layers[: self.embedding]:
            x = ops.relu(ops.dense(x, layer))
        for start in range(self.embedding, len(self.layers), _BLOCK_LAYERS):
            projection, merging, widening, narrowing = self.layers[start : start + _BLOCK_LAYERS]
            projected = ops.dense(ops.layer_norm(x), projection)
            x = x + ops.dense(ops.attend(projected, mask, self.heads, self.output_count // self.heads), merging)
            x = x + ops.dense(ops.relu(ops.dense(ops.layer_norm(x), widening)), narrowing)
        return ops.masked_sum(x, mask) * self.factor
