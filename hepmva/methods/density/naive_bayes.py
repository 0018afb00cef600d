"""Naive Bayes: a product of one Gaussian or one table of frequencies for each variable and class."""

from dataclasses import dataclass
from typing import ClassVar, Literal, override

import numpy as np
from pydantic import Field

from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import FitResult, Learner
from hepmva.methods.linear.qda import to_log_ratio
from hepmva.methods.preprocessing import moments
from hepmva.predictors.base import Chain, Step
from hepmva.predictors.diagnostics import Diagnostics
from hepmva.predictors.quadratic import Quadratic
from hepmva.predictors.transforms import Impute, Lookup, Polynomial
from hepmva.runtime import threads
from hepmva.utils.arrays import Array, Floats, Ints
from hepmva.utils.errors import InputError
from hepmva.utils.progress import Progress
from hepmva.utils.statistics import count_effective_events

MAX_DISCRETE_VALUES = 10_000
_MAX_AUTO_DISCRETE_VALUES = 32
_EVENTS_PER_VALUE = 5
_PREVIEW_ROWS = 1024
_MIN_VARIANCE = 1e-9
# A Gaussian variable passes through a lookup unchanged within this many standard deviations.
_IDENTITY_RANGE = 1e6
_FLOAT32_MAX = np.finfo(np.float32).max


class NaiveBayesLearner(Learner):
    """Treats the variables as independent within each class."""

    tasks = ("binary", "multiclass")
    tuning_ranges: ClassVar = {"transform": [[], ["gaussianise"], ["gaussianise", "decorrelate"]]}

    type: Literal["naive_bayes"] = "naive_bayes"
    distribution: Literal["auto", "gaussian", "discrete"] = Field(
        "auto",
        description=f"Each variable's model. auto is discrete for at most {_MAX_AUTO_DISCRETE_VALUES} distinct values "
        f"that have {_EVENTS_PER_VALUE} events each on average, and else gaussian.",
    )
    smoothing: float = Field(
        1.0, gt=0, le=1e9, description="Events added to each class's count of each discrete value; 1 is Laplace's rule."
    )

    @override
    def fit(self, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
        class_rows: list[Ints] = [np.flatnonzero(data.target == label) for label in range(len(data.classes))]
        effective_counts = np.array([count_effective_events(data.weight[rows]) for rows in class_rows])
        estimator = _FrequencyEstimator(data.target, data.weight, effective_counts, self.smoothing)
        discrete_values = threads.parallel_map(
            lambda column: self._find_discrete_values(data, column), range(data.x.shape[1])
        )
        tables = {
            column: estimator.fit_table(data.x[:, column], values)
            for column, values in enumerate(discrete_values)
            if values is not None
        }
        gaussians = _Gaussians.fit(data, class_rows, estimator, list(tables))
        discrete = ", ".join(data.names[column] for column in tables)
        diagnostics = Diagnostics(
            notes=(f"Taken as discrete: {discrete}.",) if tables else (),
            against_overtraining="Raise smoothing, or use fewer variables.",
        )
        return FitResult(_build_predictor(gaussians, tables), diagnostics)

    def _find_discrete_values(self, data: TrainingSet, column: int) -> Array | None:
        """Return the distinct values of a discrete variable, or None for a Gaussian one."""
        if self.distribution == "gaussian":
            return None
        max_count = (
            min(_MAX_AUTO_DISCRETE_VALUES, len(data.x) // _EVENTS_PER_VALUE)
            if self.distribution == "auto"
            else MAX_DISCRETE_VALUES
        )
        # The first rows are enough to identify most continuous variables.
        for rows in (data.x[:_PREVIEW_ROWS, column], data.x[:, column]):
            values = np.unique(rows[~np.isnan(rows)])
            if len(values) > max_count and self.distribution == "auto":
                return None
        if len(values) > max_count:
            raise InputError(
                f"naive_bayes cannot take '{data.names[column]}' as discrete: it has {len(values):,} "
                f"distinct values, and the limit is {MAX_DISCRETE_VALUES:,}. Use distribution: auto."
            )
        return values if len(values) > 1 else None


@dataclass(frozen=True, eq=False)
class _DiscreteTable:
    """A discrete variable's log probabilities, as a lookup that is 0 for every class at unseen values."""

    knots: Floats
    values: Floats
    """Shape (classes, knots)."""
    missing: Floats


@dataclass(frozen=True, eq=False)
class _FrequencyEstimator:
    target: Array
    weight: Floats
    effective_counts: Floats
    """The effective number of events in each class."""
    smoothing: float

    def compute_log_probabilities(self, cell: Ints, cell_count: int) -> Floats:
        """Return an array of shape (classes, cells). An empty cell gets 0, so that it favours no class."""
        class_count = len(self.effective_counts)
        sums = np.bincount(cell * class_count + self.target, self.weight, cell_count * class_count).reshape(
            cell_count, class_count
        )
        seen = sums.any(axis=1)
        counts = np.maximum(sums / sums.sum(axis=0) * self.effective_counts, 0.0) + self.smoothing
        return np.asarray(np.log(counts / counts[seen].sum(axis=0)).T * seen)

    def fit_table(self, column: Array, values: Array) -> _DiscreteTable:
        # NaN sorts last, so missing values get a cell of their own.
        logs = self.compute_log_probabilities(np.searchsorted(values, column), len(values) + 1)
        adjacent = (np.nextafter(values, -_FLOAT32_MAX), np.nextafter(values, _FLOAT32_MAX))
        knots = np.unique(np.concatenate((values, *adjacent)))
        knot_values = np.zeros((len(logs), len(knots)))
        knot_values[:, np.searchsorted(knots, values)] = logs[:, :-1]
        return _DiscreteTable(knots.astype(np.float64), knot_values, logs[:, -1])


@dataclass(frozen=True, eq=False)
class _Gaussians:
    """Each class's log density as square d^2 + linear d + constant, where d = x - centre.

    The last four have the shape (classes, variables), and are 0 for discrete variables.
    """

    centre: Floats
    spread: Floats
    square: Floats
    linear: Floats
    constant: Floats
    missing: Floats
    """The term that replaces `constant` for a missing value."""

    @classmethod
    def fit(
        cls, data: TrainingSet, class_rows: list[Ints], estimator: _FrequencyEstimator, discrete: list[int]
    ) -> _Gaussians:
        def compute_moments(rows: Ints) -> tuple[Floats, Floats, Floats]:
            x, weight = data.x.take(rows, axis=0), data.weight[rows]
            mean = moments.compute_mean(x, weight)
            missing = np.isnan(x).sum(axis=0) if np.isnan(x.min()) else np.zeros(x.shape[1])
            return mean, moments.compute_standard_deviation(x, weight, mean) ** 2, missing / len(x)

        means, variances, missing = map(np.array, zip(*threads.parallel_map(compute_moments, class_rows), strict=True))
        present = missing < 1
        fraction = present / np.maximum(present.sum(axis=0), 1)
        # An Impute gives float32, and a missing value must lie exactly at the centre.
        centre = (fraction * means).sum(axis=0).astype(np.float32).astype(np.float64)
        shifts = (means - centre) * present
        total = (fraction * (variances + shifts**2)).sum(axis=0)
        total *= np.sqrt(total) > moments.NEGLIGIBLE * np.abs(centre)
        # A class with zero variance gets the pooled variance divided by 1 + its effective number of events.
        pooled = (fraction * variances).sum(axis=0)
        variances = np.where(variances > 0, variances, pooled / (1 + estimator.effective_counts[:, None]))
        precision = moments.invert_positive(np.maximum(np.where(present, variances, total), _MIN_VARIANCE * total))
        precision[:, total == 0] = precision[:, discrete] = 0.0
        relative_precision = np.where(precision > 0, precision * total, 1.0)
        constant = 0.5 * (np.log(relative_precision) - precision * shifts**2)
        presence = np.zeros((2, *constant.shape))
        for column in np.setdiff1d(np.flatnonzero(missing.any(axis=0)), discrete):
            presence[:, :, column] = estimator.compute_log_probabilities(
                np.isnan(data.x[:, column]).astype(np.int64), 2
            ).T
        return cls(centre, np.sqrt(total), -0.5 * precision, precision * shifts, constant + presence[0], presence[1])


def _build_predictor(gaussians: _Gaussians, tables: dict[int, _DiscreteTable]) -> Chain:
    """Return the predictor that sums the log likelihoods of all variables.

    The quadratic form's inputs are the variables, each table's value for each class, and then a flag
    for each variable that is missing.
    """
    class_count, variable_count = gaussians.square.shape
    fill = np.concatenate((gaussians.centre, *(table.missing for table in tables.values())))
    impute = Impute(fill, np.arange(variable_count))
    flags = (gaussians.missing - gaussians.constant).T
    quadratic = Quadratic(
        np.pad(gaussians.centre, (0, impute.output_count - variable_count)),
        gaussians.square[:, :, None] * np.eye(variable_count),
        np.vstack((gaussians.linear.T, np.tile(np.eye(class_count), (len(tables), 1)), flags)),
        gaussians.constant.sum(axis=1),
    )
    return Chain((*_build_lookup_steps(gaussians, tables), impute), to_log_ratio(quadratic))


def _build_lookup_steps(gaussians: _Gaussians, tables: dict[int, _DiscreteTable]) -> tuple[Step, ...]:
    """Return steps that keep the variables, and append each table's value for each class."""
    if not tables:
        return ()
    class_count, variable_count = gaussians.square.shape
    columns = np.append(np.arange(variable_count), np.repeat(list(tables), class_count))
    ends = gaussians.centre[:, None] + gaussians.spread[:, None] * [-_IDENTITY_RANGE, _IDENTITY_RANGE]
    curves = [(knots, knots) for knots in ends]
    curves += [(table.knots, values) for table in tables.values() for values in table.values]
    knot_count = max(len(knots) for knots, _ in curves)
    knots, values = np.stack([np.pad(curve, ((0, 0), (0, knot_count - len(curve[0]))), "edge") for curve in curves], 1)
    return Polynomial(variable_count, columns[:, None]), Lookup(knots.copy(), values.copy())
