"""The design matrix, calibration and result shared by logistic, linear, perceptron and svm."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hepmva.data.training_set import TrainingSet
from hepmva.methods import newton
from hepmva.methods.base import FitResult
from hepmva.methods.blending import fit_calibration
from hepmva.methods.linear.coefficients import tabulate_coefficients
from hepmva.methods.losses import Loss, LossData
from hepmva.methods.preprocessing import moments, step_fitting
from hepmva.predictors.base import Chain
from hepmva.predictors.diagnostics import Diagnostics
from hepmva.predictors.network import DenseNetwork
from hepmva.predictors.transforms import Impute, Scale
from hepmva.runtime.blas import limit_blas_threads
from hepmva.utils.arrays import Array, Floats, Ints, Matrix

_CALIBRATION_ROWS = 1 << 15
_ORIGIN_SAMPLE_SIZE = 64


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """The features: the imputed and standardised variables, missing-value indicators, and 1 for the intercept."""

    impute: Impute
    scale: Scale
    x: Matrix
    """Imputed, but in the variables' own units."""
    products: Floats
    """The weighted mean product of each pair of columns: the features, followed by any targets."""

    @classmethod
    def from_data(cls, data: TrainingSet, targets: Sequence[Array] = ()) -> Self:
        """Build the features of `data`, and their mean products with each other and with `targets`."""
        impute = step_fitting.fit_imputation(data.x, data.weight) if np.isnan(data.x.min()) else None
        x = impute.apply(data.x) if impute else data.x
        variable_count = x.shape[1]
        # Sums about a typical value lose no precision, and are exactly 0 for a constant.
        sample = np.sort(x[:: 1 + len(x) // _ORIGIN_SAMPLE_SIZE], axis=0)
        origin = sample[len(sample) // 2].astype(np.float64)
        products = _compute_mean_products(x, origin, targets, data.weight)
        shift = products[variable_count, :variable_count]
        if data.weight.min() < 0:
            spread = moments.compute_standard_deviation(x, data.weight, origin + shift)
        else:
            spread = np.sqrt(np.maximum(np.diag(products)[:variable_count] - shift**2, 0.0))
        scale = Scale(origin + shift, moments.invert_positive(spread))
        basis_change = np.diag(np.append(scale.factor, np.ones(1 + len(targets))))
        basis_change[variable_count, :variable_count] = -shift * scale.factor
        products = np.einsum("ji,jk->ik", basis_change, np.einsum("ij,jk->ik", products, basis_change))
        return cls(impute or Impute(scale.centre, np.zeros(0, np.int64)), scale, x, products)

    @cached_property
    def matrix(self) -> Matrix:
        """The features, of shape (events, features)."""
        return np.hstack((self.scale.apply(self.x), np.ones((len(self.x), 1), np.float32)))

    @property
    def penalty_mask(self) -> Floats:
        """1 for each feature, and 0 for the intercept, which is not penalised."""
        return np.append(np.ones(self.scale.output_count), 0.0)

    def build_objective(self, data: LossData, loss: Loss, l2: float, l1: float = 0.0) -> newton.LinearObjective:
        """Build the penalised objective of the coefficients.

        Args:
            data: The targets and weights.
            loss: The loss.
            l2: The ridge penalty.
            l1: The lasso penalty.

        Returns:
            The objective.
        """
        matrix = self.matrix

        def features(rows: slice | Ints) -> Floats:
            return matrix[rows].astype(np.float64)

        return newton.LinearObjective(features, data, loss, np.diag(l2 * self.penalty_mask), l1 * self.penalty_mask)

    def build_network(self, coefficients: Floats) -> DenseNetwork:
        """Return the linear function of the unscaled variables, for `coefficients` of shape (outputs, features)."""
        weights = self.scale.factor[:, None] * coefficients[:, :-1].T
        biases = coefficients[:, -1] - (self.scale.centre[:, None] * weights).sum(axis=0)
        return DenseNetwork((np.ascontiguousarray(weights),), (biases,), ("linear",))

    def calibrate(self, coefficients: Floats, data: TrainingSet) -> Floats:
        """Return `coefficients` scaled and shifted to estimate log likelihoods on `data`."""
        slope, offset = fit_sampled_calibration(self.build_network(coefficients).predict_raw, replace(data, x=self.x))
        return np.column_stack((slope * coefficients[:, :-1], slope * coefficients[:, -1] + offset))

    def build_result(self, coefficients: Floats, data: TrainingSet, advice: str) -> FitResult:
        """Build the result of a fit.

        Args:
            coefficients: The coefficients, of shape (outputs, features).
            data: The training events.
            advice: The advice against overtraining.

        Returns:
            The predictor, with its coefficients among the diagnostics.
        """
        network = self.build_network(coefficients)
        records = tabulate_coefficients(network, self.impute, data, moments.invert_positive(self.scale.factor))
        return FitResult(Chain((self.impute,), network), Diagnostics(against_overtraining=advice, coefficients=records))


def _compute_mean_products(x: Matrix, origin: Floats, targets: Sequence[Array], weight: Floats) -> Floats:
    """Return the weighted mean product of each pair among the columns of x - origin, 1, and the targets."""
    variable_count = len(origin)
    width = variable_count + 1 + len(targets)

    def sum_block(rows: slice) -> Floats:
        columns = np.empty((width, rows.stop - rows.start))
        columns[:variable_count] = x[rows].T
        columns[:variable_count] -= origin[:, None]
        for index, values in enumerate((1.0, *(target[rows] for target in targets)), variable_count):
            columns[index] = values
        return newton.compute_gram_matrix(columns.T, weight[rows])

    with limit_blas_threads():
        return np.asarray(newton.sum_blocks(sum_block, len(x), width) / weight.sum())


def encode_one_vs_rest(data: TrainingSet) -> list[Array]:
    """Return a target for each output of `data`: 1 in its class and -1 in the others."""
    labels = range(len(data.classes)) if data.task == "multiclass" else (1,)
    return [2 * (data.target == label).astype(np.int8) - 1 for label in labels]


def fit_sampled_calibration(predict_raw: Callable[[Matrix], Floats], data: TrainingSet) -> tuple[float, Floats]:
    """Return the slope and offsets that calibrate `predict_raw`, fitted to a subsample of `data`."""
    rows, weight = moments.subsample_events(data.weight, _CALIBRATION_ROWS)
    sample = replace(data.select_rows(rows), weight=weight)
    return fit_calibration(predict_raw(sample.x), sample)
