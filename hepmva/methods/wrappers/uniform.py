"""`uniformity: quantile`: any method's score, mapped to its quantile at the event's spectator values."""

from dataclasses import replace

import numpy as np

from hepmva.data.extra_inputs import ExtraInput
from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import FitFunction, FitResult, Learner
from hepmva.methods.linear.fisher import FisherLearner
from hepmva.methods.uniformity.conditional import MIN_EVENTS, ScoreSample, fit_quantile_map
from hepmva.methods.uniformity.smoothing import SplineSmoother, choose_knots
from hepmva.predictors.base import Predictor
from hepmva.predictors.combination import Combination
from hepmva.utils import hashing
from hepmva.utils.arrays import Array, Floats
from hepmva.utils.errors import InputError
from hepmva.utils.nonuniformity import assign_quantile_bins
from hepmva.utils.progress import Progress, scale_progress
from hepmva.utils.statistics import count_effective_events

FOLD_COUNT = 5
_MIN_CLASS_FRACTION = 0.02
_MAX_TIED_FRACTION = 0.01
_TIE_BREAKER_SCALE = 0.2
_SIGN_TEST_BIN_COUNT = 32
_SIGN_TEST_SIGMAS = 4


def _has_negative_region(values: Array, weight: Floats) -> bool:
    """Return whether the sum of `weight` is significantly negative in a range of `values`, as for their sWeights."""
    if not (weight < 0).any():
        return False
    bins = assign_quantile_bins(values, np.ones(len(values)), _SIGN_TEST_BIN_COUNT)
    return bool((np.bincount(bins, weight) < -_SIGN_TEST_SIGMAS * np.sqrt(np.bincount(bins, weight**2))).any())


def _check_protected_class(learner: Learner, spectators: Array, weight: Floats) -> None:
    for (name, class_name), values in zip((learner.uniform_in or {}).items(), spectators.T, strict=True):
        rows = np.isfinite(values)
        if (count := count_effective_events(weight[rows])) < MIN_EVENTS or not np.ptp(values[rows]):
            problem = "is constant in the" if count >= MIN_EVENTS else f"has a value in only {count:.0f} effective"
            raise InputError(
                f"uniform_in: '{name}' {problem} {class_name} training events. It must vary over at least "
                f"{MIN_EVENTS}. Add events, or remove it from uniform_in."
            )
        if _has_negative_region(values[rows], weight[rows]):
            raise InputError(
                f"uniform_in: the {class_name} weights have a negative sum in a range of '{name}', so the efficiency "
                f"there is undefined. If they are sWeights of '{name}', use its sidebands or simulation instead."
            )


def _equalise_spectators(data: TrainingSet, spectators: Array) -> TrainingSet:
    """Reweight both classes to nearly the same spectator distribution, so that learning the spectators gains nothing.

    The map would remove that part of the score, and it is more accurate the less it has to remove.
    """
    for target in (0, 1):
        rows = data.target == target
        if any(_has_negative_region(values[rows], data.weight[rows]) for values in spectators.T):
            return data
    rows = ~np.isnan(spectators).any(axis=1)
    if len(np.unique(data.target[rows])) < 2:
        return data
    smoother = SplineSmoother(choose_knots(spectators[rows]), spectators[rows], data.weight[rows], data.key[rows])
    signal_fraction = np.full(len(rows), 0.5)
    signal_fraction[rows] += smoother.basis @ smoother.fit_values(data.target[rows] - 0.5)
    factor = np.clip(np.abs(data.target - signal_fraction), _MIN_CLASS_FRACTION, 1 - _MIN_CLASS_FRACTION)
    return replace(data, weight=data.weight * factor)


def _has_ties(scores: Floats) -> bool:
    return bool(np.unique(scores, return_counts=True)[1].max() > max(_MAX_TIED_FRACTION * len(scores), 1))


def _break_ties(predictors: list[Predictor], tie_breaker: Predictor, data: TrainingSet) -> list[Predictor]:
    """Add a small multiple of `tie_breaker` to each predictor, because a cut cannot divide equal scores."""
    spread, added_spread = (form.predict_raw_features(data.features).std() for form in (predictors[-1], tie_breaker))
    weights = np.array([1.0, _TIE_BREAKER_SCALE * (spread or 1.0) / (added_spread or 1.0)])
    return [Combination((predictor, tie_breaker), weights, np.zeros(1)) for predictor in predictors]


def fit_uniform(
    learner: Learner, data: TrainingSet, seed: int, progress: Progress, fit_inner: FitFunction
) -> FitResult:
    """Fit the method, and the map that makes its efficiency uniform in the spectators of `uniform_in`.

    The method is fitted to all events, and once without each fold. The distribution that the first fit has on new
    events is estimated as that of the out-of-fold scores, plus the difference between the first fit and the folds'
    fits on their own training events. That difference holds what is particular to the first fit, and overtraining
    cancels in it.

    Args:
        learner: The method and its options.
        data: The training events.
        seed: The random seed.
        progress: Called with the completed fraction.
        fit_inner: Fits the method.

    Returns:
        The predictor of the quantile's logit, and the diagnostics of the fit to all events.
    """
    if learner.uniformity != "quantile":
        return fit_inner(learner, data, seed, progress)

    def fit_part(index: int, part: TrainingSet) -> FitResult:
        return fit_inner(learner, part, seed, scale_progress(progress, index, FOLD_COUNT + 1))

    columns = [column for name in learner.uniform_spectators for column in data.find_columns(ExtraInput(name))]
    spectators, is_protected = data.x[:, columns], data.target == learner.protected_class_index
    protected = data.select_rows(is_protected)
    _check_protected_class(learner, spectators[is_protected], protected.weight)
    equalised = _equalise_spectators(data, spectators)
    fold = (hashing.hash_to_uniform(data.key, f"uniformity {seed}") * FOLD_COUNT).astype(int)
    fits = [fit_part(index, equalised.select_rows(fold != index)) for index in range(FOLD_COUNT + 1)]
    predictors, diagnostics = [fit.predictor for fit in fits], fits[-1].diagnostics
    notes = [
        f"The score is the quantile of the method's output among {data.classes[learner.protected_class_index]} "
        f"events with the same {' and '.join(learner.uniform_spectators)}."
    ]
    has_variables = len(data.names) > len(data.reserved_names)
    has_ties = _has_ties(predictors[-1].predict_raw_features(protected.features))
    if has_variables and learner.needs_tie_breaker(has_ties):
        fisher = FisherLearner.model_validate({"transform": "gaussianise"})
        predictors = _break_ties(predictors, fit_inner(fisher, equalised, seed, lambda _: None).predictor, protected)
        notes.append("A Fisher discriminant orders the events that have equal or similar outputs.")
    scores = np.hstack([predictor.predict_raw_features(protected.features) for predictor in predictors])
    coefficients = np.where(fold[is_protected, None] == np.arange(FOLD_COUNT + 1), 1.0, -1 / (FOLD_COUNT - 1))
    coefficients[:, -1] = 1.0
    sample = ScoreSample(scores, coefficients, spectators[is_protected], protected.weight, protected.key)
    quantile_map = fit_quantile_map(predictors[-1], columns, sample)
    # Cut strings, coefficients and fitted densities describe the method before the map and the reweighting.
    changes: dict[str, object] = {"cut_strings": (), "coefficients": (), "marginals": (), "tree": ()}
    return FitResult(quantile_map, diagnostics.model_copy(update=changes | {"notes": (*notes, *diagnostics.notes)}))
