"""A transformer for unordered lists of objects (Vaswani et al., arXiv:1706.03762)."""

from typing import ClassVar, Literal, Self, override

import numpy as np
from pydantic import Field, model_validator

from hepmva.data.features import ObjectList
from hepmva.data.training_set import TrainingSet
from hepmva.methods.neural.base import LayerWidths
from hepmva.methods.neural.deep import initialisation
from hepmva.methods.neural.deep.initialisation import RELU_GAIN, SMALL_GAIN
from hepmva.methods.neural.deep.learner import DeepLearner
from hepmva.predictors.deep import SetEncoder

# The output layer of each residual branch starts with small weights.
_BLOCK_GAINS = (1.0, SMALL_GAIN, RELU_GAIN, SMALL_GAIN)


class AttentionLearner(DeepLearner):
    """Dense layers for each object, self-attention among them, their sum, then dense layers."""

    structure_kind = "objects"

    tuning_ranges: ClassVar = {
        "embedding": [[32], [64, 32], [64, 64]],
        "layers": {"low": 0, "high": 3},
        "learning_rate": {"low": 0.0005, "high": 0.01, "log": True},
        "dropout": [0.0, 0.1, 0.3],
    }

    type: Literal["attention"] = "attention"
    embedding: LayerWidths = Field(
        (64, 32), description="The units in each dense layer that every object passes first. Attention keeps the last."
    )
    layers: int = Field(2, ge=0, le=32, description="The number of attention layers. With 0 it is a Deep Sets model.")
    heads: int = Field(
        2, ge=1, le=64, description="The number of heads per layer, which must divide the embedding's size."
    )

    @model_validator(mode="after")
    def _validate_heads(self) -> Self:
        if not self.embedding:
            raise ValueError("embedding is empty. Give the number of units of at least one layer.")
        if self.layers and self.embedding[-1] % self.heads:
            raise ValueError(
                f"{self.heads} heads cannot share {self.embedding[-1]} units evenly. "
                "Make the last number of embedding a multiple of heads."
            )
        return self

    @override
    def _create_encoder(
        self, name: str, structure: ObjectList, data: TrainingSet, rng: np.random.Generator
    ) -> SetEncoder:
        steps, depth = initialisation.fit_list_scaling(structure, data), len(self.embedding)
        shapes = SetEncoder.get_layer_shapes(steps[-1].output_count, self.embedding, self.layers)
        layers = initialisation.create_random_layers(shapes, (RELU_GAIN,) * depth + _BLOCK_GAINS * self.layers, rng)
        heads = self.heads if self.layers else 1
        return SetEncoder(name, layers, steps, initialisation.compute_pooling_factor(structure), depth, heads)
