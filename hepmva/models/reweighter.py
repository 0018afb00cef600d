"""The model file of a reweighter."""

from typing import Any

import numpy as np

from hepmva.models.input_spec import InputSpec
from hepmva.models.model import Model
from hepmva.predictors.base import Predictor


def build_reweighter_model(name: str, options: dict[str, Any], input_spec: InputSpec, predictor: Predictor) -> Model:
    """Build a regression model whose prediction is a weight factor.

    Args:
        name: The model's name, which is also the name of its output branch.
        options: The reweighter's options, for information only.
        input_spec: The variables.
        predictor: The predictor of the factor.

    Returns:
        The model.
    """
    options = {"type": "reweighter"} | options
    return Model(name, options, input_spec, (predictor,), np.empty(0, np.uint64), "regression", link="identity")
