"""A logistic regression on quadratic terms, and on a smooth function of each variable and of each pair.

The coefficients form groups, each with a Gaussian prior whose variance maximises the marginal likelihood (MacKay's
fixed point iteration). Groups that the events do not need shrink to 0, and add no noise to the ratio.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
from scipy.special import expit

from hepmva.methods.newton import compute_gram_matrix
from hepmva.methods.preprocessing import moments, step_fitting
from hepmva.predictors.base import Chain, Predictor
from hepmva.predictors.combination import Combination
from hepmva.predictors.network import DenseNetwork
from hepmva.predictors.quadratic import Quadratic
from hepmva.predictors.transforms import Impute, Lookup
from hepmva.utils.arrays import Array, Bools, Floats, Ints, Matrix

_MAX_SCORE = 3.5
_KNOT_SCORES = np.linspace(-_MAX_SCORE, _MAX_SCORE, 97)
# The number of cosines per variable is this budget divided by the number of variables, within the limits.
_COSINE_BUDGET, _MIN_COSINES, _MAX_COSINES = 120, 7, 31
# The same for the tanh units of each pair of variables. Below the minimum there are none.
_UNIT_BUDGET, _MIN_UNITS, _MAX_UNITS = 160, 10, 64
_MIN_PRECISION, _MAX_PRECISION = 1e-2, 1e9
# The rate of an exponential prior on each group's degrees of freedom, which removes groups of marginal significance.
_GROUP_PENALTY = 0.5
_PRECISION_UPDATES, _EVIDENCE_ITERATIONS, _MAX_STEPS, _MAX_HALVINGS = 4, 12, 30, 20
_LOSS_TOLERANCE = 0.02
_MIN_HESSIAN_ROWS, _HESSIAN_ROWS_PER_FEATURE = 12_000, 30


def _create_pair_units(variable_count: int) -> tuple[Floats, Floats, Ints]:
    """Return the weights, biases and pair index of fixed tanh units, spread evenly in direction and offset."""
    pairs = list(combinations(range(variable_count), 2))
    unit_count = min(_UNIT_BUDGET // max(len(pairs), 1), _MAX_UNITS)
    index = np.arange(unit_count if unit_count >= _MIN_UNITS else 0)
    angle, offset = np.pi * index * (np.sqrt(5) - 1) / 2, 4 * (index + 0.5) / max(unit_count, 1) - 2
    scale = 0.5 + np.sqrt(unit_count) / 8
    weights = np.zeros((variable_count, len(pairs), len(index)))
    for pair_index, pair in enumerate(pairs):
        weights[list(pair), pair_index] = scale * np.cos(angle), scale * np.sin(angle)
    groups = np.repeat(np.arange(len(pairs)), len(index))
    return weights.reshape(variable_count, -1), np.tile(scale * offset, len(pairs)), groups


@dataclass(frozen=True, eq=False)
class SmoothBasis:
    """The features: linear and quadratic terms on two scales, and cosines and tanh units of the normal scores."""

    scales: tuple[tuple[Lookup, Impute], ...]
    """The variables with compressed tails, and their normal scores."""
    cosines: Floats
    """Shape (frequencies, variables, knots), at the knots of the normal scores."""

    @classmethod
    def from_events(cls, x: Matrix, weight: Floats) -> Self:
        """Fit the transforms to the events `x` with the positive `weight`."""
        linear = step_fitting.fit_quantile_transform(x, weight, gentle=True)
        normal = step_fitting.fit_gaussianisation(x, weight, _KNOT_SCORES)
        impute = Impute(np.zeros(x.shape[1]), step_fitting.find_indicator_columns(x))
        frequency = np.arange(1, np.clip(_COSINE_BUDGET // x.shape[1], _MIN_COSINES, _MAX_COSINES) + 1)[:, None, None]
        phase = np.pi * np.clip(normal.values / _MAX_SCORE + 1, 0, 2) / 2
        return cls(((linear, impute), (normal, impute)), np.cos(frequency * phase) / frequency)

    @property
    def _pairs(self) -> tuple[Ints, Ints]:
        first, second = np.triu_indices(self.cosines.shape[1])
        return first, second

    def compute_features(self, x: Matrix) -> tuple[Array, Ints]:
        """Return the features of `x`, of shape (features, events), and the group index of each feature."""
        (first, second), variable_count = self._pairs, x.shape[1]
        blocks, groups = [np.ones((1, len(x)), np.float32)], [np.zeros(1, np.int64)]

        def add_block(block: Array, group: Ints) -> None:
            blocks.append(block)
            groups.append(np.concatenate(groups).max() + 1 + group)

        for lookup, impute in self.scales:
            columns = np.ascontiguousarray(impute.apply(lookup.apply(x)).T)
            add_block(columns, np.arange(len(columns)))
            add_block(columns[first] * columns[second], np.arange(len(first)))
        weights, biases, unit_groups = _create_pair_units(variable_count)
        units = weights.T.astype(np.float32) @ columns[:variable_count] + biases.astype(np.float32)[:, None]
        add_block(np.tanh(units, out=units), unit_groups)
        normal = self.scales[1][0]
        for index in range(variable_count):
            knots, column = normal.knots[index], np.ascontiguousarray(x[:, index : index + 1])
            position = Lookup(knots[None], np.searchsorted(knots, knots)[None].astype(np.float64)).apply(column)[:, 0]
            lower = np.minimum(np.nan_to_num(position), len(knots) - 2).astype(np.intp)
            table = self.cosines[:, index].astype(np.float32)
            block = table.take(lower, axis=1)
            block += np.diff(table).take(lower, axis=1) * (position - lower).astype(np.float32)
            block[:, np.isnan(position)] = 0
            # One group per octave of frequencies.
            add_block(block, np.log2(np.arange(len(table)).clip(1) + 1).astype(np.int64) - 1)
        return np.concatenate(blocks), np.concatenate(groups)

    def build_predictor(self, coefficients: Floats) -> Predictor:
        """Return the predictor of the sum of the features times `coefficients`."""
        variable_count, members = self.cosines.shape[1], []
        intercept, remaining = np.split(coefficients, [1])
        for steps in self.scales:
            width = steps[1].output_count
            linear, quadratic, remaining = np.split(remaining, [width, width + len(self._pairs[0])])
            matrix = np.zeros((1, variable_count, variable_count))
            matrix[0][self._pairs] = quadratic
            members.append(Chain(steps, Quadratic(np.zeros(width), matrix, linear[:, None].copy(), np.zeros(1))))
        weights, biases, _ = _create_pair_units(variable_count)
        outputs, remaining = np.split(remaining, [len(biases)])
        normal, impute = self.scales[1][0], Impute(np.zeros(variable_count), np.empty(0, np.int64))
        if (is_used := outputs != 0).any():
            layers = np.ascontiguousarray(weights[:, is_used]), outputs[is_used, None]
            members.append(
                Chain((normal, impute), DenseNetwork(layers, (biases[is_used], np.zeros(1)), ("tanh", "linear")))
            )
        curves = np.einsum("vf,fvk->vk", remaining.reshape(variable_count, -1), self.cosines)
        additive = Lookup(normal.knots, np.ascontiguousarray(curves)), impute
        members.append(Chain(additive, DenseNetwork((np.ones((variable_count, 1)),), (np.zeros(1),), ("linear",))))
        return Combination(tuple(members), np.ones(len(members)), intercept)


class SmoothRatio:
    """The regression of one set of events. It selects the priors on construction.

    Args:
        basis: The basis.
        x: The variables.
        is_target: The label of each event.
        weight: Positive weights, whose sum in each class is its effective event count.
    """

    def __init__(self, basis: SmoothBasis, x: Matrix, is_target: Bools, weight: Floats) -> None:
        self._features, group = basis.compute_features(x)
        self._is_target, self._weight = is_target, weight
        self._precision = np.ones(len(group))
        self.coefficients = np.zeros(len(group))
        logit = np.zeros(len(x))
        self._is_active = np.ones(len(group), np.bool_)
        for update in range(_PRECISION_UPDATES):
            self._hessian = self._compute_hessian(logit)
            information = self._hessian @ self.coefficients - self._compute_gradient(logit, weight)
            self._precision = _maximise_marginal_likelihood(self._hessian, information, group[self._is_active])
            # The first update expands the loss around a ratio of 1, which is too inexact to remove features.
            if update:
                self._keep_features(self._precision < _MAX_PRECISION)
            self.coefficients, logit = self._minimise_loss(weight, max_steps=4)

    def _keep_features(self, mask: Bools) -> None:
        self._is_active[np.flatnonzero(self._is_active)[~mask]] = False
        self._features, self._hessian = self._features[mask], self._hessian[np.ix_(mask, mask)]
        self._precision, self.coefficients = self._precision[mask], self.coefficients[mask]

    def fit_rows(self, mask: Bools) -> tuple[Floats, Floats]:
        """Fit the rows in `mask`, and return the coefficients of the basis and the logit of all rows."""
        coefficients = np.zeros(len(self._is_active))
        coefficients[self._is_active], logit = self._minimise_loss(self._weight * mask, _MAX_STEPS)
        return coefficients, logit

    def _compute_gradient(self, logit: Floats, weight: Floats) -> Floats:
        return np.asarray(self._features @ (weight * (expit(logit) - self._is_target)).astype(np.float32), np.float64)

    def _compute_hessian(self, logit: Floats) -> Floats:
        probability = expit(logit)
        event_hessian = self._weight * (probability * (1 - probability) + 1e-12)
        row_count = max(_MIN_HESSIAN_ROWS, _HESSIAN_ROWS_PER_FEATURE * len(self._features))
        rows, weight = moments.subsample_events(event_hessian, row_count)
        weight = weight * (event_hessian.sum() / weight.sum())
        return compute_gram_matrix(self._features.take(rows, axis=1).T.astype(np.float64), weight)

    def _minimise_loss(self, weight: Floats, max_steps: int) -> tuple[Floats, Floats]:
        """Take Newton steps from `coefficients`, with the stored Hessian."""

        def evaluate_loss(point: Floats) -> tuple[float, Floats]:
            logit = (point.astype(np.float32) @ self._features).astype(np.float64)
            losses = np.log1p(np.exp(-np.abs(logit))) + np.maximum(logit, 0) - self._is_target * logit
            return float(weight @ losses + self._precision @ point**2 / 2), logit

        inverse = np.linalg.inv(self._hessian * (weight.sum() / self._weight.sum()) + np.diag(self._precision))
        point = self.coefficients
        loss, logit = evaluate_loss(point)
        for _ in range(max_steps):
            gradient = self._compute_gradient(logit, weight) + self._precision * point
            step = -inverse @ gradient
            if -gradient @ step < _LOSS_TOLERANCE:
                break
            for _ in range(_MAX_HALVINGS):
                if (trial := evaluate_loss(point + step))[0] < loss:
                    break
                step /= 2
            else:
                break
            point, (loss, logit) = point + step, trial
        return point, logit


def _maximise_marginal_likelihood(hessian: Floats, information: Floats, group: Ints) -> Floats:
    """Return each coefficient's prior precision for the loss c @ hessian @ c / 2 - information @ c."""
    precision = np.ones(len(group))
    for _ in range(_EVIDENCE_ITERATIONS):
        active = np.flatnonzero(precision < _MAX_PRECISION)
        covariance = np.linalg.inv(hessian[np.ix_(active, active)] + np.diag(precision[active]))
        degrees = np.bincount(group[active], 1 - precision[active] * np.diag(covariance), group.max() + 1)
        squares = np.bincount(group[active], (covariance @ information[active]) ** 2, group.max() + 1)
        is_supported = (degrees > 1e-3) & (squares > 0)
        updated = np.where(is_supported, (1 + _GROUP_PENALTY) * degrees / np.where(is_supported, squares, 1), np.inf)
        precision = np.clip(updated, _MIN_PRECISION, _MAX_PRECISION)[group]
        precision[0] = _MIN_PRECISION
    return precision
