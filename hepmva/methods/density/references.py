"""The selection, embedding and validation of reference events, shared by knn and kde."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from hepmva.data.training_set import TrainingSet
from hepmva.methods import fitting
from hepmva.methods.base import Learner
from hepmva.methods.density import metric_learning
from hepmva.methods.density.metric_learning import WeightedRows
from hepmva.predictors import cell_sums
from hepmva.predictors.references import MetricSpace, References
from hepmva.utils import hashing
from hepmva.utils.arrays import Array, Floats, Ints, Matrix
from hepmva.utils.errors import prefix_errors

# Scoring time is proportional to the number of references. For samples above the first limit, the default number
# decreases towards the second.
_MAX_DEFAULT_REFERENCES, _MIN_DEFAULT_REFERENCES = 150_000, 40_000
_MAX_VALIDATION_EVENTS = 8192
# Up to this many equal rows may be copies of one event, which new events will not coincide with.
_MAX_COPIES = 8
_MAX_LOG_RATIO = 20.0
_MIN_VARIANCE = 1e-20
_GAINS = 2 ** np.linspace(-1, 1, 17)


class ValidationResult(NamedTuple):
    """A leave-one-out loss, and the factor on the raw output that minimises it."""

    loss: float
    """The leave-one-out log loss per event. For regression, that of normal residuals."""
    gain: float


@dataclass(frozen=True, eq=False)
class ValidationEvents:
    """The training events on which options are compared by leave-one-out validation."""

    points: Matrix
    target: Array
    weight: Floats
    correction: Floats
    """Added to an event's neighbourhood sums, to exclude it and its copies instead of an average event."""

    def evaluate_classifier(self, neighbourhood_sums: Floats) -> ValidationResult:
        """Return the leave-one-out log loss of a classifier with `neighbourhood_sums` at these events.

        Smoothing shrinks log ratios towards 0 without changing their order, so the loss is minimised over a factor
        on the log ratios.
        """
        sums = np.log(cell_sums.add_prior(neighbourhood_sums + self.correction)).T
        rows, classes = np.arange(len(self.target)), len(sums)
        others = (self.target + np.arange(1, classes)[:, None]) % classes
        errors = (sums[others, rows] - sums[self.target, rows]).clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
        odds = sum(np.exp(np.outer(_GAINS, error)) for error in errors)
        losses = (np.log1p(odds) * self.weight).mean(axis=1)
        return ValidationResult(float(losses.min()), float(_GAINS[losses.argmin()]))

    def evaluate_regressor(self, neighbourhood_sums: Floats) -> ValidationResult:
        """Return the leave-one-out loss of a regressor with `neighbourhood_sums`, for a centred target."""
        mean = cell_sums.compute_mean_target(neighbourhood_sums + self.correction)
        gain = metric_learning.fit_gain(mean, self.target, self.weight)
        # A sum of squares with signed weights would have no lower bound.
        variance = np.average((gain * mean - self.target) ** 2, weights=np.abs(self.weight))
        return ValidationResult(0.5 * float(np.log(variance + _MIN_VARIANCE)), gain)


@dataclass(frozen=True, eq=False)
class ReferenceEvents:
    """The reference events, sorted by their values, with their metric space."""

    data: TrainingSet
    space: MetricSpace
    point_index: Ints
    """The index of each event's point. Events with equal values share a point."""
    validation_rows: WeightedRows

    def create_references(self) -> References:
        """Return the distinct points, each with its event count and sums of weights."""
        data, counts = self.data, np.bincount(self.point_index)
        sums = cell_sums.sum_by_cell(self.point_index, len(counts), data.target, data.weight, len(data.classes))
        return References(self.space, data.x[np.cumsum(counts) - 1], counts, sums)

    def create_validation_events(self, references: References) -> ValidationEvents:
        """Return the validation events, with their leave-one-out corrections for `references`."""
        rows, weight = self.validation_rows
        data = self.data.select_rows(rows)
        points = self.point_index[rows]
        counts, point_sums = references.counts[points, None], references.tallies[points]
        own_sums = cell_sums.sum_by_cell(np.arange(len(rows)), len(rows), data.target, data.weight, len(data.classes))
        own_sums = np.where(counts <= _MAX_COPIES, point_sums, own_sums)
        return ValidationEvents(
            self.space.compute_coordinates(data.x), data.target, weight, point_sums / counts - own_sums
        )


class ReferenceLearner(Learner):
    """A method that scores an event by its distances to stored training events."""

    scaling: Literal["relevance", "equal"] = Field(
        "relevance",
        description="The weight of each variable in a distance, once it is mapped to a standard Gaussian: "
        "its fitted relevance to the target, or equal weights.",
    )
    max_references: int | None = Field(
        None,
        ge=100,
        le=10**9,
        description="Subsample the training events to about this many. By default up to "
        f"{_MAX_DEFAULT_REFERENCES:,} are all kept, and larger samples keep between that and "
        f"{_MIN_DEFAULT_REFERENCES:,}, to bound the scoring time.",
    )

    def _select_reference_events(self, data: TrainingSet, seed: int) -> tuple[ReferenceEvents, list[str]]:
        """Return the reference events, and notes on their subsampling and scaling."""
        notes = []
        event_count = len(data.x)
        limit = self.max_references or max(
            _MIN_DEFAULT_REFERENCES, int(_MAX_DEFAULT_REFERENCES * (_MAX_DEFAULT_REFERENCES / event_count) ** 0.5)
        )
        if event_count > limit:
            data = _subsample_events(data, limit)
            notes.append(
                f"The {event_count:,} training events were subsampled to {len(data.x):,} references, reweighted to "
                "keep the densities. Raise max_references for better separation and slower scoring."
            )
        order, point_index = _sort_by_value(data)
        data = data.select_rows(order)
        rng = np.random.default_rng(hashing.hash_integers(np.arange(1), seed))

        space = metric_learning.fit_gaussian_space(data)
        if self.scaling == "relevance":
            may_be_copy = np.bincount(point_index)[point_index] <= _MAX_COPIES
            identity = np.where(may_be_copy, point_index, -1 - np.arange(len(point_index)))
            space = replace(space, scale=metric_learning.fit_relevance_scale(space, data, identity, rng))
        if (space.scale != 1).any():
            scales = ", ".join(f"{scale:.2g}" for scale in space.scale)
            notes.append(f"In distances the variables are scaled by their relevance, in order: {scales}.")
        return ReferenceEvents(
            data, space, point_index, metric_learning.sample_rows(data.weight, _MAX_VALIDATION_EVENTS, rng)
        ), notes


def _subsample_events(data: TrainingSet, limit: int) -> TrainingSet:
    """Keep about `limit` events with probabilities proportional to |weight|, and divide weights by those."""
    magnitude = np.abs(data.weight)
    rate = limit / magnitude.sum()
    # Probabilities are capped at 1, so the rate is iterated to reach the limit.
    for _ in range(5):
        rate *= limit / np.minimum(rate * magnitude, 1.0).sum()
    probability = np.minimum(rate * magnitude, 1.0)
    keep = hashing.hash_to_uniform(data.key, "references") < probability
    with prefix_errors(f"after subsampling to {limit:,} events (max_references)"):
        return fitting.balance_classes(replace(data, weight=data.weight / probability).select_rows(keep))


def _sort_by_value(data: TrainingSet) -> tuple[Ints, Ints]:
    """Return an order of the events that depends only on their values, and their point indices in that order."""

    def refine_ranks(rank: Ints, columns: Iterable[Array]) -> Ints:
        for column in columns:
            if rank.max() == len(rank) - 1:
                break
            indices = np.unique(column, return_inverse=True)[1]
            rank = np.unique(rank * len(rank) + indices, return_inverse=True)[1] if rank.any() else indices
        return rank

    point_index = refine_ranks(np.zeros(len(data.x), np.intp), data.x.T)
    order = np.argsort(refine_ranks(point_index, (data.target, data.weight)))
    return order, point_index[order]
