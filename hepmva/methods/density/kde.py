"""Multivariate kernel density estimation."""

import functools
from typing import ClassVar, Literal, override

from pydantic import Field

from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import FitResult
from hepmva.methods.density.references import ReferenceLearner, ValidationEvents, ValidationResult
from hepmva.predictors.diagnostics import Diagnostics
from hepmva.predictors.references import BANDWIDTH_RANGE, KernelDensity, References
from hepmva.utils.progress import Progress

# Bandwidths are tried in steps of half an octave, from 1/128 to 2.
_STEPS = range(-14, 3)
_FIRST_STEP = -2
_TOLERANCE = 1e-5


class KDELearner(ReferenceLearner):
    """Gaussian kernel density estimates of the classes, in a learnt metric."""

    tasks = ("binary", "multiclass")
    tuning_ranges: ClassVar = {"bandwidth": {"low": 0.05, "high": 2.0, "log": True}}

    type: Literal["kde"] = "kde"
    bandwidth: float | None = Field(
        None,
        ge=BANDWIDTH_RANGE[0],
        le=BANDWIDTH_RANGE[1],
        description="The width of the Gaussian kernel, in standard deviations of the most relevant variable "
        "once it is mapped to a Gaussian. By default chosen by leave-one-out validation.",
    )

    @override
    def fit(self, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
        reference_events, notes = self._select_reference_events(data, seed)
        references = reference_events.create_references()
        progress(0.5)
        if self.bandwidth is None:
            predictor = _select_bandwidth(references, reference_events.create_validation_events(references))
            notes.append(f"Leave-one-out validation chose a bandwidth of {predictor.bandwidth:.3g}.")
        else:
            predictor = KernelDensity(references, self.bandwidth)
        return FitResult(predictor, Diagnostics(notes=tuple(notes), against_overtraining="Raise bandwidth."))


def _select_bandwidth(references: References, validation_events: ValidationEvents) -> KernelDensity:
    """Minimise the leave-one-out loss by local search from a wide kernel, where the loss is least noisy."""

    @functools.cache
    def evaluate_step(step: int) -> ValidationResult:
        return validation_events.evaluate_classifier(
            KernelDensity(references, 2 ** (step / 2)).sum_neighbourhood(validation_events.points)
        )

    best = _FIRST_STEP
    for stride in (-1, 1):
        while best + stride in _STEPS and evaluate_step(best + stride).loss < evaluate_step(best).loss - _TOLERANCE:
            best += stride
    return KernelDensity(references, 2 ** (best / 2), gain=evaluate_step(best).gain)
