"""A recurrent network for ordered lists of objects."""

from typing import ClassVar, Literal, Self, override

import numpy as np
from pydantic import Field, model_validator

from hepmva.data.features import ObjectList
from hepmva.data.training_set import TrainingSet
from hepmva.methods.neural.base import LayerWidths
from hepmva.methods.neural.deep import initialisation
from hepmva.methods.neural.deep.learner import DeepLearner
from hepmva.predictors.deep import SequenceEncoder

# The standard deviation of the input and recurrent weights, times the square root of their input count.
_GAINS = (0.7, 0.5)


class RNNLearner(DeepLearner):
    """Recurrent cells that read each list in its order, then dense layers."""

    structure_kind = "objects"

    tuning_ranges: ClassVar = {
        "cell": ["lstm", "gru"],
        "units": [[32], [64], [128], [64, 64]],
        "learning_rate": {"low": 0.0005, "high": 0.01, "log": True},
        "dropout": [0.0, 0.1, 0.3],
    }

    type: Literal["rnn"] = "rnn"
    cell: Literal["elman", "lstm", "gru"] = Field("lstm", description="The kind of recurrent cell.")
    units: LayerWidths = Field((64,), description="The size of the state of each recurrent layer.")
    readout: Literal["sum", "last"] = Field(
        "sum", description="The input of the dense layers: the sum of the states after each object, or the last one."
    )

    @model_validator(mode="after")
    def _validate_units(self) -> Self:
        if not self.units:
            raise ValueError("units is empty. Give the size of at least one recurrent layer.")
        return self

    @override
    def _create_encoder(
        self, name: str, structure: ObjectList, data: TrainingSet, rng: np.random.Generator
    ) -> SequenceEncoder:
        steps = initialisation.fit_list_scaling(structure, data)
        shapes = SequenceEncoder.get_layer_shapes(steps[-1].output_count, self.units, self.cell)
        layers = initialisation.create_random_layers(shapes, _GAINS * len(self.units), rng)
        if self.cell != "elman":
            # The second gate is the forget or update gate. A bias of 1 lets gradients reach the first objects.
            for feedback in layers[1::2]:
                feedback.biases[feedback.input_count : 2 * feedback.input_count] = 1.0
        factor = initialisation.compute_pooling_factor(structure) if self.readout == "sum" else 1.0
        return SequenceEncoder(name, layers, steps, factor, self.cell, self.readout)
