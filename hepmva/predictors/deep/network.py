"""A deep network: an encoder for each list or image, then dense layers that ordinary variables join."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, override

import numpy as np

from hepmva.data.features import Features
from hepmva.predictors.base import Predictor, Step, require
from hepmva.predictors.deep.encoders import Encoder, apply_steps, require_steps
from hepmva.predictors.deep.numpy_operations import NumpyOperations
from hepmva.predictors.deep.operations import (
    Layer,
    Operations,
    Values,
    get_dense_shapes,
    require_layers,
    require_shapes,
)
from hepmva.predictors.transforms import require_indices
from hepmva.runtime import threads
from hepmva.utils.arrays import Array, Floats, Ints, Matrix
from hepmva.utils.errors import InputError

_BLOCK_VALUES = 1 << 19


@dataclass(frozen=True, eq=False)
class DeepNetwork(Predictor):
    """Encoders whose outputs are concatenated with ordinary variables and passed to dense layers."""

    form = "deep_network"
    encoders: tuple[Encoder[Any], ...]
    columns: int
    """The number of ordinary variables."""
    joined: Ints
    """The indices of the variables that are concatenated with the encoders' outputs."""
    steps: tuple[Step, ...]
    """The transforms of the `joined` variables."""
    head: tuple[Layer, ...]
    """The final dense layers. All but the last are followed by ReLU."""

    def __post_init__(self) -> None:
        encoders = self.encoders
        require(encoders and all(isinstance(encoder, Encoder) for encoder in encoders), "a network has no encoders")
        require(len(set(self.structures)) == len(encoders), "a network reads a list or an image twice")
        require(isinstance(self.columns, int) and self.columns >= 0, "a network's variables are not counted")
        require_indices(self.joined, 1, range(self.columns), "a network's joined variables")
        require_layers(self.head)
        width = sum(encoder.output_count for encoder in encoders) + require_steps(self.steps, len(self.joined))
        require_shapes(self.head, get_dense_shapes(width, [layer.output_count for layer in self.head]))

    @property
    @override
    def input_count(self) -> int:
        return self.columns

    @property
    @override
    def structures(self) -> tuple[str, ...]:
        return tuple(encoder.source for encoder in self.encoders)

    @property
    def layers(self) -> tuple[Layer, ...]:
        return (*(layer for encoder in self.encoders for layer in encoder.layers), *self.head)

    def replace_layers(self, layers: Sequence[Layer]) -> Self:
        """Return a copy with other `layers`, in the order of the property of that name."""
        remaining = iter(layers)
        encoders = [
            replace(encoder, layers=tuple(next(remaining) for _ in encoder.layers)) for encoder in self.encoders
        ]
        return replace(self, encoders=tuple(encoders), head=tuple(remaining))

    def scale_features(self, features: Features) -> Features:
        """Return the network's inputs from `features`, with the fitted transforms applied."""
        structures = {
            encoder.source: encoder.scale_structure(features.structures[encoder.source]) for encoder in self.encoders
        }
        return Features(apply_steps(self.steps, features.x[:, self.joined]), structures)

    def pad_batches(self, scaled: Features, rows: Ints) -> list[tuple[Array, ...]]:
        """Return each encoder's padded batch for the events `rows` of `scaled`."""
        return [encoder.pad_batch(scaled.structures[encoder.source], rows) for encoder in self.encoders]

    def forward(self, ops: Operations, variables: Values, batches: Sequence[Sequence[Values]]) -> Values:
        """Compute raw predictions with `ops`, from scaled `variables` and the encoders' padded `batches`."""
        parts = [
            ops.apply_dropout(encoder.encode(ops, batch)) for encoder, batch in zip(self.encoders, batches, strict=True)
        ]
        x = ops.concat([*parts, variables] if len(self.joined) else parts)
        for layer in self.head[:-1]:
            x = ops.apply_dropout(ops.relu(ops.dense(x, layer)))
        return ops.dense(x, self.head[-1])

    @override
    def predict_raw(self, x: Matrix) -> Floats:
        return self.predict_raw_features(Features(x))

    @override
    def predict_raw_features(self, features: Features) -> Floats:
        features = self._select_inputs(features)
        ops, out = NumpyOperations(self.layers), np.empty((len(features), self.head[-1].output_count))

        def score_rows(rows: Ints) -> None:
            scaled = self.scale_features(features[rows])
            out[rows] = self.forward(ops, scaled.x, self.pad_batches(scaled, np.arange(len(rows))))

        threads.parallel_map(score_rows, self._iter_row_blocks(features))
        return out

    def _select_inputs(self, features: Features) -> Features:
        self.require_columns(features.x)
        for encoder in self.encoders:
            if not encoder.accepts_structure(features.structures.get(encoder.source)):
                raise InputError(
                    f"this network needs '{encoder.source}' with the features and shape that it was trained on."
                )
        return features.select_structures(self.structures)

    def _iter_row_blocks(self, features: Features) -> Iterator[Ints]:
        """Yield blocks of rows with similar padded lengths, small enough to stay in cache."""
        memory = sum(
            (
                encoder.estimate_memory(encoder.get_padded_lengths(features.structures[encoder.source]))
                for encoder in self.encoders
            ),
            np.full(len(features), max(layer.output_count for layer in self.head)),
        )
        pending = np.argsort(-memory)
        while len(pending):
            block, pending = np.split(pending, [1 + _BLOCK_VALUES // memory[pending[0]]])
            yield block
