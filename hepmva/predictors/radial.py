"""A weighted sum of Gaussian radial basis functions."""

from dataclasses import dataclass
from typing import override

import numpy as np

from hepmva.predictors.base import Predictor, map_row_blocks, require
from hepmva.predictors.transforms import multiply_rowwise, require_finite
from hepmva.utils.arrays import Floats, Matrix

_BLOCK_VALUES = 1 << 16


@dataclass(frozen=True, eq=False)
class RadialSum(Predictor):
    """Output k is biases[k] plus the sum over j of weights[j, k] exp(-gamma |x - centres[j]|^2), in float64.

    It has no rule for missing values, so an Impute step must precede it.
    """

    form = "radial_sum"
    centres: Floats
    gamma: float
    weights: Floats
    biases: Floats

    def __post_init__(self) -> None:
        require_finite(self.centres, 2, "a radial sum's centres")
        require_finite(self.weights, 2, "a radial sum's weights")
        require_finite(self.biases, 1, "a radial sum's biases")
        require(isinstance(self.gamma, float) and 0 < self.gamma < np.inf, "a radial sum has no width")
        fits = self.weights.shape == (len(self.centres), len(self.biases))
        require(fits, "a radial sum needs a weight for each centre and output")

    @property
    @override
    def input_count(self) -> int:
        return int(self.centres.shape[1])

    @override
    def predict_raw(self, x: Matrix) -> Floats:
        self.require_columns(x)
        matrix, offset = compute_exponent_terms(self.centres, self.gamma)

        def predict_block(block: Matrix) -> Floats:
            exponent = multiply_rowwise(append_squared_norm(block), matrix, offset)
            np.minimum(exponent, 0.0, out=exponent)
            return multiply_rowwise(np.exp(exponent, out=exponent), self.weights, self.biases)

        return map_row_blocks(predict_block, x, 1 + _BLOCK_VALUES // max(self.centres.shape))


def append_squared_norm(x: Matrix) -> Floats:
    """Return the rows of `x` in float64, each followed by its squared norm."""
    values = x.astype(np.float64)
    return np.hstack((values, multiply_rowwise(values * values, np.ones((x.shape[1], 1)))))


def compute_exponent_terms(centres: Floats, gamma: float) -> tuple[Floats, Floats]:
    """Return the matrix and offsets that map `append_squared_norm(x)` to -`gamma` |x - c|^2 for c in `centres`."""
    matrix = np.vstack((2 * gamma * centres.T, np.full(len(centres), -gamma)))
    return np.ascontiguousarray(matrix), -gamma * np.square(centres).sum(axis=1)
