"""The search for the strength of the flatness penalty, on validation events.

A quadratic penalty shrinks the nonuniformity beyond the statistical floor about as 1 / (1 + strength / constant). So
its inverse is extrapolated linearly from trial fits, whose nonuniformity is large enough to be measured, to a target
that the validation set alone could not resolve.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hepmva.data.training_set import TrainingSet
from hepmva.methods.fitting import balance_classes
from hepmva.predictors.base import Predictor
from hepmva.utils import hashing
from hepmva.utils.nonuniformity import Nonuniformity, measure_nonuniformity
from hepmva.utils.statistics import count_effective_events

INITIAL_STRENGTH, MAX_STRENGTH = 3.0, 100.0
_VALIDATION_FRACTION = 0.4
_MAX_TRIAL_ROWS = 200_000
_MIN_EFFECTIVE_EVENTS = 100
_TARGET_FLOOR_FRACTION, _MIN_TARGET = 0.7, 0.02
_MAX_STRENGTH_RATIO = 10.0
"""A strength beyond this multiple of the last trial's is not extrapolated to, and another trial is made."""


@dataclass(frozen=True)
class StrengthTrial:
    """A fit at one `strength`, and its `nonuniformity` on the validation events."""

    strength: float
    nonuniformity: Nonuniformity

    @property
    def excess(self) -> float:
        """The nonuniformity minus its statistical floor, in quadrature."""
        return math.sqrt(max(self.nonuniformity.value**2 - self.nonuniformity.floor**2, 0.0))


@dataclass(frozen=True)
class StrengthSearch:
    """The selected `strength`, and the `trials`, which are empty if there were too few events for a search."""

    strength: float
    trials: tuple[StrengthTrial, ...] = ()

    def describe(self) -> str:
        """Return the note for the report."""
        if not self.trials:
            return f"There were too few events to search for uniformity_strength, so it is {self.strength:g}."
        results = ", ".join(f"{trial.nonuniformity.value:.2g} at {trial.strength:g}" for trial in self.trials)
        return (
            f"The search selected uniformity_strength {self.strength:g}. On validation events, the nonuniformity was "
            f"{results}, with a statistical floor of {self.trials[-1].nonuniformity.floor:.2g}."
        )


def search_strength(
    fit_trial: Callable[[TrainingSet, float], Predictor], data: TrainingSet, spectators: tuple[str, ...]
) -> StrengthSearch:
    """Find the strength at which the excess nonuniformity falls just below the statistical floor of the training set.

    Args:
        fit_trial: Fits a training set at a strength, which may be 0.
        data: The training events, with signed weights.
        spectators: The auxiliary columns, which are NaN outside the protected class.

    Returns:
        The strength and the trials.
    """
    coordinates = np.column_stack([data.auxiliary[name] for name in spectators])
    is_protected = np.isfinite(coordinates).all(axis=1)
    uniform = hashing.hash_to_uniform(data.key, "uniformity strength") * max(len(data.key) / _MAX_TRIAL_ROWS, 1)
    is_validation = (uniform < _VALIDATION_FRACTION) & is_protected
    training, validation = (
        data.select_rows((uniform >= _VALIDATION_FRACTION) & (uniform < 1)),
        data.select_rows(is_validation),
    )
    class_totals = np.bincount(training.target, training.weight, 2)
    if class_totals.min() <= 0 or count_effective_events(validation.weight) < _MIN_EFFECTIVE_EVENTS:
        return StrengthSearch(INITIAL_STRENGTH)
    training, event_indices = balance_classes(training), np.unique(validation.key, return_inverse=True)[1]
    trials: list[StrengthTrial] = []
    strength, is_final = 0.0, False
    while not is_final:
        score = fit_trial(training, strength).predict_raw_features(validation.features)[:, 0]
        nonuniformity = measure_nonuniformity(score, coordinates[is_validation], validation.weight, event_indices)
        if nonuniformity is None:
            return StrengthSearch(INITIAL_STRENGTH)
        trials.append(StrengthTrial(strength, nonuniformity))
        training_floor = nonuniformity.floor * math.sqrt(is_validation.sum() / is_protected.sum())
        target = max(_TARGET_FLOOR_FRACTION * training_floor, _MIN_TARGET)
        strength, is_final = propose_strength(trials, target)
    return StrengthSearch(strength, tuple(trials))


def propose_strength(trials: list[StrengthTrial], target: float) -> tuple[float, bool]:
    """Return the strength that follows `trials`, the first of which is at 0, and whether it is final for `target`."""
    plain, last = trials[0], trials[-1]
    if len(trials) == 1:
        return INITIAL_STRENGTH, False
    if last.excess <= target:
        return last.strength, True
    if len(trials) > 2 and last.excess >= trials[-2].excess:
        return trials[-2].strength, True
    improvement = 1 / last.excess - 1 / max(plain.excess, target)
    ratio = (1 / target - 1 / max(plain.excess, target)) / improvement if improvement > 0 else math.inf
    strength = min(float(f"{last.strength * min(ratio, _MAX_STRENGTH_RATIO):.2g}"), MAX_STRENGTH)
    return strength, ratio <= _MAX_STRENGTH_RATIO or strength == MAX_STRENGTH
