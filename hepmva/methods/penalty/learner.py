"""The base class of the learners that implement `uniformity: penalty`."""

from abc import abstractmethod
from dataclasses import replace
from typing import Self, override

import numpy as np
from pydantic import Field, model_validator

from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import FitResult
from hepmva.methods.blending import fit_calibration
from hepmva.methods.penalty.flatness import FlatnessLoss, compute_quantile_coordinates
from hepmva.methods.penalty.strength import search_strength
from hepmva.methods.regression import RegressingLearner
from hepmva.methods.trees.calibration import sample_calibration_rows
from hepmva.predictors.base import Predictor
from hepmva.predictors.combination import Combination
from hepmva.utils.errors import InputError
from hepmva.utils.progress import Progress

_CALIBRATION_EVENT_COUNT = 100_000


def _calibrate_predictor(predictor: Predictor, data: TrainingSet) -> Predictor:
    """Scale and shift the raw score to a log likelihood ratio, since the penalty shrinks it. The order is kept."""
    sample = data.select_rows(sample_calibration_rows(data, _CALIBRATION_EVENT_COUNT))
    slope, offset = fit_calibration(predictor.predict_raw_features(sample.features), sample, pseudo_count=1.0)
    return Combination((predictor,), np.array([slope]), offset)


class PenalisableLearner(RegressingLearner):
    """A learner that can minimise a `FlatnessLoss`."""

    has_uniformity_penalty = True

    uniformity_strength: float | None = Field(
        None,
        ge=0,
        le=1000,
        description="The factor on the penalty of `uniformity: penalty`. A higher one gives a more uniform efficiency "
        "and a lower AUC. By default it is found on validation events, from 3 to 100.",
    )

    @model_validator(mode="after")
    def _check_strength(self) -> Self:
        if self.uniformity_strength is not None and self.uniformity != "penalty":
            raise ValueError("uniformity_strength needs uniformity: penalty. Add that, or remove uniformity_strength.")
        return self

    @override
    def fit(self, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
        if self.uniformity != "penalty":
            return self._fit_model(data, seed, progress)
        data = self._convert_spectators(data)

        def fit_trial(events: TrainingSet, strength: float) -> Predictor:
            learner = self.model_copy(update={"uniformity_strength": strength})
            return learner._fit_model(events, seed, lambda fraction: progress(0.0)).predictor

        if (strength := self.uniformity_strength) is None:
            search = search_strength(fit_trial, data, self.uniform_spectators)
            strength, note = search.strength, search.describe()
        else:
            note = f"The flatness penalty has the configured uniformity_strength {strength:g}."
        result = self.model_copy(update={"uniformity_strength": strength})._fit_model(data, seed, progress)
        changes = {"notes": (note, *result.diagnostics.notes), "uniformity_strength": strength}
        return FitResult(_calibrate_predictor(result.predictor, data), result.diagnostics.model_copy(update=changes))

    @abstractmethod
    def _fit_model(self, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
        """Fit as `fit` does, at the current `uniformity_strength`."""

    def _create_flatness_loss(self, hessian_factor: float = 1.0) -> FlatnessLoss | None:
        """Return the penalised loss, or None if there is no penalty."""
        if not self.uniformity_strength:
            return None
        return FlatnessLoss(
            self.uniform_spectators, self.protected_class_index, self.uniformity_strength, hessian_factor
        )

    def _convert_spectators(self, data: TrainingSet) -> TrainingSet:
        """Replace each spectator by its quantile in the protected class, and by NaN in the other class."""
        weight, auxiliary = data.weight * (data.target == self.protected_class_index), dict(data.auxiliary)
        for name in self.uniform_spectators:
            auxiliary[name] = coordinates = compute_quantile_coordinates(auxiliary[name], weight)
            if np.unique(coordinates[np.isfinite(coordinates)]).size < 2:
                raise InputError(
                    f"uniform_in: '{name}' is constant or missing in all {data.classes[self.protected_class_index]} "
                    "training events. Check its expression, or remove it."
                )
        return replace(data, auxiliary=auxiliary)
