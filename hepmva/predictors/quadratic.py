"""A quadratic function of the variables."""

from dataclasses import dataclass
from typing import override

import numpy as np

from hepmva.predictors.base import Predictor, map_row_blocks, require
from hepmva.predictors.transforms import multiply_rowwise, require_finite
from hepmva.utils.arrays import Floats, Matrix

_BLOCK_VALUES = 1 << 16


@dataclass(frozen=True, eq=False)
class Quadratic(Predictor):
    """Output k is u @ matrices[k] @ u + d @ weights[:, k] + biases[k], in float64.

    Here d is x - centre, and u is as many of d's first columns as a matrix has. There is no rule for
    missing values, so an Impute step must precede it.
    """

    form = "quadratic"
    centre: Floats
    matrices: Floats
    weights: Floats
    biases: Floats

    def __post_init__(self) -> None:
        require_finite(self.centre, 1, "a quadratic form's centres")
        require_finite(self.matrices, 3, "a quadratic form's matrices")
        require_finite(self.weights, 2, "a quadratic form's weights")
        require_finite(self.biases, 1, "a quadratic form's biases")
        outputs, rows, columns = self.matrices.shape
        fits = self.weights.shape == (self.input_count, outputs) and len(self.biases) == outputs
        require(fits and rows == columns <= self.input_count, "a quadratic form's parts do not fit together")

    @property
    @override
    def input_count(self) -> int:
        return len(self.centre)

    @override
    def predict_raw(self, x: Matrix) -> Floats:
        self.require_columns(x)
        return map_row_blocks(self._predict_block, x, 1 + _BLOCK_VALUES // self.input_count)

    def _predict_block(self, x: Matrix) -> Floats:
        deviation = x - self.centre
        raw = multiply_rowwise(deviation, self.weights, self.biases)
        leading = np.ascontiguousarray(deviation[:, : self.matrices.shape[1]])
        ones = np.ones((leading.shape[1], 1))
        for output, matrix in enumerate(self.matrices):
            raw[:, output] += multiply_rowwise(leading * multiply_rowwise(leading, matrix), ones)[:, 0]
        return raw
