"""k nearest neighbours."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, Literal, override

import numpy as np
from pydantic import Field

from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import FitResult
from hepmva.methods.density.references import ReferenceEvents, ReferenceLearner, ValidationEvents, ValidationResult
from hepmva.methods.regression import HUBER_DELTA, RegressingLearner
from hepmva.predictors import cell_sums
from hepmva.predictors.base import Predictor
from hepmva.predictors.diagnostics import Diagnostics
from hepmva.predictors.references import MAX_NEIGHBOURS, NeighbourMean, Neighbours
from hepmva.utils.arrays import Floats
from hepmva.utils.errors import InputError
from hepmva.utils.progress import Progress

_FALLOFF = {"plain": 0.0, "gaussian": 0.5}
_NEIGHBOUR_COUNTS = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
_MAX_EFFECTIVE_NEIGHBOURS = 256
# More neighbours take longer to find, and must lower the loss by more than this.
_TOLERANCE = 2e-4
_HUBER_ITERATIONS = 3
_HUBER_NEIGHBOURS = 8

type _Evaluator = Callable[[ValidationEvents, Floats], ValidationResult]


class KNNLearner(ReferenceLearner, RegressingLearner):
    """The class weights or the mean target of the k nearest training events, in a learnt metric."""

    tuning_ranges: ClassVar = {"k": {"low": 3, "high": 300, "log": True}}

    type: Literal["knn"] = "knn"
    k: int | None = Field(
        None,
        ge=1,
        le=MAX_NEIGHBOURS,
        description="The number of neighbours. By default chosen by leave-one-out validation.",
    )
    weighting: Literal["gaussian", "plain"] = Field(
        "gaussian",
        description="Whether a neighbour at distance d counts exp(-d²/2r²), with r the distance of the k-th, "
        "or all count the same.",
    )

    @override
    def needs_tie_breaker(self, has_ties: bool) -> bool:
        # Events whose neighbours are all of one class have outputs that differ only by those neighbours' weights.
        return True

    @override
    def fit(self, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
        predictor: Predictor
        if data.classes:
            reference_events, notes = self._select_reference_events(data, seed)
            progress(0.5)
            predictor = neighbours = self._fit_neighbours(reference_events, ValidationEvents.evaluate_classifier)
        else:
            centre = self.estimate_centre(data.target, data.weight)
            spread = self.estimate_spread(data.target - centre, data.weight)
            reference_events, notes = self._select_reference_events(
                replace(data, target=(data.target - centre) / (spread or 1.0)), seed
            )
            progress(0.5)
            if self.loss == "huber":
                reference_events = replace(
                    reference_events,
                    data=replace(reference_events.data, target=self._winsorise_targets(reference_events)),
                )
            neighbours = self._fit_neighbours(reference_events, ValidationEvents.evaluate_regressor)
            predictor = NeighbourMean(replace(neighbours, gain=1.0), centre, spread * neighbours.gain)
        if self.k is None:
            notes.append(f"Leave-one-out validation chose k = {neighbours.k}.")
        return FitResult(predictor, Diagnostics(notes=tuple(notes), against_overtraining="Raise k."))

    def _fit_neighbours(self, reference_events: ReferenceEvents, evaluate: _Evaluator) -> Neighbours:
        references, event_count = reference_events.create_references(), len(reference_events.point_index)
        predictor = Neighbours(references, self.k or 1, _FALLOFF[self.weighting])
        if self.k is None:
            return _select_neighbour_count(predictor, reference_events.create_validation_events(references), evaluate)
        if self.k >= event_count:
            raise InputError(f"k is {self.k:,}, but must be less than the {event_count:,} reference events. Lower k.")
        return predictor

    def _winsorise_targets(self, reference_events: ReferenceEvents) -> Floats:
        """Clip each target to within Huber's delta of a robust mean of its neighbours.

        A plain mean of these nearly minimises Huber's loss of the true ones. The robust means come
        from weights delta / |residual|, computed iteratively.
        """
        data, residual = reference_events.data, reference_events.data.target
        delta = HUBER_DELTA
        for _ in range(_HUBER_ITERATIONS):
            weight = data.weight / np.maximum(np.abs(residual) / delta, 1.0)
            references = replace(reference_events, data=replace(data, weight=weight)).create_references()
            sums = Neighbours(references, _HUBER_NEIGHBOURS, 0.0).sum_neighbourhood(
                reference_events.space.compute_coordinates(references.points)
            )
            residual = data.target - cell_sums.compute_mean_target(sums)[reference_events.point_index]
            delta = HUBER_DELTA * self.estimate_spread(residual, data.weight) or delta
        return np.asarray(data.target - residual + np.clip(residual, -delta, delta))


def _select_neighbour_count(
    predictor: Neighbours, validation_events: ValidationEvents, evaluate: _Evaluator
) -> Neighbours:
    counts, sums = predictor.references.counts, predictor.references.tallies
    # Unequal and negative weights reduce the effective count by the factor mean(w^2), since mean(w) is 1.
    max_count = min(int(counts.sum()) // 2, round(_MAX_EFFECTIVE_NEIGHBOURS * sums[:, -1].sum() / counts.sum()))
    sizes = tuple(size for size in _NEIGHBOUR_COUNTS if size <= max(max_count, 1))
    neighbourhoods = predictor.sum_neighbourhoods(validation_events.points, sizes, predictor.falloff)
    losses, gains = np.transpose(
        [evaluate(validation_events, neighbourhood[:, :-1]) for neighbourhood in neighbourhoods.transpose(1, 0, 2)]
    )
    best = np.argmax(losses <= losses.min() + _TOLERANCE)
    return replace(predictor, k=sizes[best], gain=float(gains[best]))
