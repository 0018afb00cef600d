"""A weighted sum of other predictors."""

from dataclasses import dataclass
from typing import override

import numpy as np

from hepmva.data.features import Features
from hepmva.predictors.base import Predictor, require
from hepmva.predictors.transforms import require_finite
from hepmva.utils.arrays import Floats, Matrix


@dataclass(frozen=True, eq=False)
class Combination(Predictor):
    """`offset` plus the sum of each member's raw values times its weight."""

    form = "combination"
    members: tuple[Predictor, ...]
    weights: Floats
    offset: Floats
    """One for each output."""

    def __post_init__(self) -> None:
        require_finite(self.weights, 1, "a combination's weights")
        require_finite(self.offset, 1, "a combination's offsets")
        require(len(self.members) == len(self.weights), "a combination needs a weight for each member")
        for member in self.members:
            require(
                isinstance(member, Predictor) and member.input_count == self.input_count,
                "a combination's members must be predictors of the same variables",
            )

    @property
    @override
    def input_count(self) -> int:
        return self.members[0].input_count

    @property
    @override
    def structures(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for member in self.members for name in member.structures))

    @override
    def predict_raw(self, x: Matrix) -> Floats:
        return self.predict_raw_features(Features(x))

    @override
    def predict_raw_features(self, features: Features) -> Floats:
        total = np.tile(self.offset, (len(features), 1))
        for member, weight in zip(self.members, self.weights, strict=True):
            raw = member.predict_raw_features(features)
            require(raw.shape == total.shape, "a combination's members differ in their number of outputs")
            total += weight * raw
        return total
