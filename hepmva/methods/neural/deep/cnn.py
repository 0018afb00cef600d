"""A convolutional network for images."""

from typing import Annotated, ClassVar, Literal, Self, override

import numpy as np
from pydantic import Field, model_validator

from hepmva.data.features import Image
from hepmva.data.training_set import TrainingSet
from hepmva.methods.neural.base import PER_LAYER_VALIDATOR, LayerWidths
from hepmva.methods.neural.deep import initialisation
from hepmva.methods.neural.deep.learner import DeepLearner
from hepmva.predictors.deep.encoders import MAX_POOL, ImageEncoder

_WindowSizes = Annotated[tuple[Annotated[int, Field(ge=1, le=MAX_POOL)], ...], PER_LAYER_VALIDATOR]


class CNNLearner(DeepLearner):
    """Layers that each convolve, normalise, pool and rectify, then dense layers."""

    structure_kind = "image"
    default_classifier_dropout = 0.1

    tuning_ranges: ClassVar = {
        "filters": [[8, 8], [16, 16, 16], [16, 32, 32], [32, 32, 64]],
        "learning_rate": {"low": 0.0005, "high": 0.01, "log": True},
        "dropout": [0.0, 0.1, 0.3],
    }

    type: Literal["cnn"] = "cnn"
    filters: LayerWidths = Field((16, 16, 16), description="The number of filters in each convolution.")
    kernel_size: _WindowSizes = Field(
        (3,), description="The filter size, an odd number: one for all layers, or one per layer."
    )
    pool: _WindowSizes = Field(
        (2,), description="The max pooling size after a convolution, 1 for none: one for all, or one per layer."
    )
    batch_norm: bool = Field(True, description="Normalise each convolution's outputs over the batch.")

    @model_validator(mode="after")
    def _validate_layers(self) -> Self:
        if not self.filters:
            raise ValueError("filters is empty. Give the number of filters of at least one convolution.")
        for name in ("kernel_size", "pool"):
            if (count := len(getattr(self, name))) not in (1, len(self.filters)):
                raise ValueError(
                    f"{name} has {count} values, and filters has {len(self.filters)}. Give one, or one for each."
                )
        if not all(size % 2 for size in self.kernel_size):
            raise ValueError("kernel_size must be odd, so that a filter has a centre.")
        if self.batch_norm and self.batch_size == 1:
            raise ValueError("batch_norm needs a batch_size of at least 2.")
        return self

    @override
    def _uses_batch_norm(self) -> bool:
        return self.batch_norm

    @override
    def _create_encoder(self, name: str, structure: Image, data: TrainingSet, rng: np.random.Generator) -> ImageEncoder:
        count = len(self.filters)
        sizes, pools = ((values * count)[:count] for values in (self.kernel_size, self.pool))
        shapes = ImageEncoder.get_layer_shapes(len(structure.names), self.filters, sizes)
        layers = initialisation.create_random_layers(shapes, [initialisation.RELU_GAIN] * count, rng)
        rows, columns = map(int, structure.shape)
        return ImageEncoder(
            name, layers, (rows, columns), *initialisation.fit_image_scaling(structure, data.weight), pools
        )
