"""A learner's request for a model input that need not be among the config's variables."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from hepmva.utils.arrays import Bools, Ints


@dataclass(frozen=True)
class ExtraInput:
    """A request that `config.extra_inputs` resolves to columns of the model's input."""

    text: str
    """For a "variable", the name of a variable or a spectator, or an expression. For a "cut", its expression."""
    kind: Literal["variable", "cut", "hypothesis"] = "variable"
    name: str = ""
    """The column name of a cut."""


HYPOTHESIS_INPUT = ExtraInput("hypothesis", "hypothesis")
"""The request for a column with each parameter of the signal hypothesis."""


def assign_categories(in_category: Bools) -> Ints:
    """Return the index of the first true column in each row of `in_category`, or -1 if there is none."""
    return np.where(in_category.any(axis=1), in_category.argmax(axis=1), -1)
