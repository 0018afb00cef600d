"""The weight factors that match an original sample to a target, from a cross-validated density ratio.

The log ratio is a smooth model plus, where validation events show a gain, a network that is fitted to its residual.
"""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field
from scipy.special import expit

from hepmva.data.training_set import TrainingSet
from hepmva.methods.fitting import fit_learner
from hepmva.methods.negative_weights import compute_positive_weights
from hepmva.methods.neural.mlp import MLPLearner
from hepmva.methods.preprocessing import moments
from hepmva.methods.reweighting.smooth_ratio import SmoothBasis, SmoothRatio
from hepmva.predictors.base import Predictor
from hepmva.predictors.combination import Combination
from hepmva.predictors.responses import Rescaled
from hepmva.predictors.transforms import Lookup
from hepmva.runtime.blas import limit_blas_threads
from hepmva.utils import hashing
from hepmva.utils.arrays import Bools, Floats, Ints, Keys, Matrix
from hepmva.utils.errors import InputError
from hepmva.utils.options import Options
from hepmva.utils.statistics import count_effective_events

FOLD_COUNT = 5
_MIN_EFFECTIVE_EVENTS = 10
_DEFAULT_MAX_FACTOR = 50.0
# Limits rows * features of the smooth model, and so its memory.
_MAX_FEATURE_VALUES = 1 << 28
_MIN_RESIDUAL_SIGNIFICANCE = 2.5
_MIN_RESIDUAL_EVENTS = 200
# The exponential is tabulated over this range of log factors below the largest, with a relative error below 2e-4.
_LOG_FACTOR_RANGE, _EXPONENTIAL_KNOTS = 18.0, 513


class ReweightingOptions(Options):
    """The options that the config key `reweight` and the class `Reweighter` share."""

    max_factor: float | None = Field(
        None,
        gt=1,
        le=1e6,
        description="The upper limit of the weight factors, whose mean is 1. Default: 50, or the square root of the "
        "effective event count if that is smaller.",
    )


@dataclass(frozen=True, eq=False)
class WeightedEvents:
    """The variables, signed weights and event keys of one sample."""

    x: Matrix
    weight: Floats
    key: Keys
    """Rows with equal keys, in either sample, are in the same fold."""

    def select_rows(self, rows: Bools | Ints) -> WeightedEvents:
        """Return the events of `rows`, a mask or an index array."""
        return WeightedEvents(self.x[rows], self.weight[rows], self.key[rows])


@dataclass(frozen=True, eq=False)
class LogRatio:
    """The log of the target's density divided by the original's, up to a constant."""

    by_fold: tuple[Predictor, ...]
    """Predictor k was not fitted to the events of fold k."""
    mean: Predictor
    """The mean of `by_fold`, for new events."""

    def predict(self, x: Matrix, fold: Ints) -> Floats:
        """Return the log ratio of each row of `x` from the predictor of its `fold`, or from `mean` for fold -1."""
        log_ratio = np.empty(len(x))
        for index, predictor in enumerate((self.mean, *self.by_fold), -1):
            if (mask := fold == index).any():
                log_ratio[mask] = predictor.predict_raw(x[mask])[:, 0]
        return log_ratio


def assign_reweighting_folds(key: Keys) -> Ints:
    """Return the fold of each event `key`."""
    return (FOLD_COUNT * hashing.hash_to_uniform(key, "reweighting")).astype(np.int64)


def join_samples(original: WeightedEvents, target: WeightedEvents) -> TrainingSet:
    """Return the rows with nonzero weights, with the label 0 for `original` and 1 for `target`."""
    data = TrainingSet(
        np.concatenate((original.x, target.x)),
        np.repeat(np.array([0, 1], np.int8), [len(original.x), len(target.x)]),
        np.concatenate((original.weight, target.weight)),
        np.concatenate((original.key, target.key)),
    )
    return data.select_rows(data.weight != 0)


def _prepare_sample(name: str, events: WeightedEvents) -> WeightedEvents:
    """Check the weights, and subsample a sample whose features would not fit in memory."""
    total, effective_count = events.weight.sum(), count_effective_events(events.weight)
    if not (total > 0 and effective_count >= _MIN_EFFECTIVE_EVENTS):
        raise InputError(
            f"the weights of the {name} sample sum to {total:g}, with {effective_count:.1f} effective events. "
            f"Reweighting needs a positive sum and at least {_MIN_EFFECTIVE_EVENTS}. Check its weights and cuts."
        )
    variable_count = events.x.shape[1]
    max_rows = _MAX_FEATURE_VALUES // (2 * (variable_count**2 + 10 * variable_count + 200))
    rows, weight = moments.subsample_events(events.weight, max_rows)
    return replace(events.select_rows(rows), weight=weight.astype(np.float64))


def _scale_to_effective_counts(data: TrainingSet) -> Floats:
    """Return weights that sum to the effective event count in each class, so that the loss is a log likelihood."""
    scale = np.bincount(data.target, data.weight) / np.bincount(data.target, data.weight**2)
    return np.asarray(data.weight * scale[data.target])


def _fit_sign_logit(signs: TrainingSet, basis: SmoothBasis) -> Floats:
    signs = signs.select_rows(signs.weight > 0)
    weight = signs.weight * (signs.weight.sum() / np.square(signs.weight).sum())
    return SmoothRatio(basis, signs.x, signs.target == 1, weight).fit_rows(np.ones(len(weight), np.bool_))[1]


def _fit_residuals(data: TrainingSet, fold: Ints, logits: list[Floats], seed: int) -> tuple[list[Predictor], float]:
    """Return each fold's network and their common coefficient, or no networks if they gain nothing."""
    batch_size = int(np.clip(len(fold) // 128, 64, 512))
    learner = MLPLearner.model_validate(
        {"hidden": (32, 32), "batch_size": batch_size, "learning_rate": 0.01, "patience": 3, "epochs": 30}
    )
    networks, gradient, hessian, variance = [], 0.0, 0.0, 0.0
    for index, logit in enumerate(logits):
        probability, is_validation = expit(logit), fold == index
        error = data.weight * (data.target - probability)
        # With these weights, the log ratio of the two classes is the residual of `logit`.
        training = replace(data, weight=np.abs(error) * ~is_validation)
        networks.append(fit_learner(learner, training, seed + index).predictor)
        residual = networks[-1].predict_raw(data.x[is_validation])[:, 0]
        gradient += error[is_validation] @ residual
        variance += np.square(error[is_validation] * residual).sum()
        hessian += (data.weight * probability * (1 - probability))[is_validation] @ residual**2
        if not gradient > _MIN_RESIDUAL_SIGNIFICANCE * np.sqrt(variance):
            return [], 0.0
    return networks, min(gradient / hessian, 1.0)


def fit_log_ratio(original: WeightedEvents, target: WeightedEvents, seed: int) -> LogRatio:
    """Fit the log density ratio on each fold.

    Args:
        original: The sample to reweight.
        target: The sample to match.
        seed: The random seed.

    Returns:
        The predictors of the log ratio.
    """
    data = join_samples(_prepare_sample("original", original), _prepare_sample("target", target))
    fold = assign_reweighting_folds(data.key)
    with limit_blas_threads():
        magnitude = np.abs(data.weight)
        basis = SmoothBasis.from_events(data.x, magnitude / np.bincount(data.target, magnitude)[data.target])
        data = replace(data, weight=compute_positive_weights(data, lambda signs: _fit_sign_logit(signs, basis)))
        data = replace(data, weight=_scale_to_effective_counts(data))
        regression = SmoothRatio(basis, data.x, data.target == 1, data.weight)
        coefficients, logits = zip(*(regression.fit_rows(fold != index) for index in range(FOLD_COUNT)), strict=True)
    by_fold, mean = list(map(basis.build_predictor, coefficients)), basis.build_predictor(np.mean(coefficients, axis=0))
    # The smooth model covers all interactions of up to two variables.
    if data.x.shape[1] > 2 and np.bincount(data.target, data.weight).min() >= _MIN_RESIDUAL_EVENTS:
        networks, coefficient = _fit_residuals(data, fold, list(logits), seed)
        if networks:
            pairs = zip(by_fold, networks, strict=True)
            by_fold = [Combination(pair, np.array([1.0, coefficient]), np.zeros(1)) for pair in pairs]
            mean = Combination(
                (mean, *networks), np.array([1.0, *[coefficient / FOLD_COUNT] * FOLD_COUNT]), np.zeros(1)
            )
    return LogRatio(tuple(by_fold), mean)


def get_max_factor(options: ReweightingOptions, weight: Floats) -> float:
    """Return the limit of the factors under `options`, for an original sample with `weight`."""
    return options.max_factor or min(_DEFAULT_MAX_FACTOR, float(np.sqrt(count_effective_events(weight))))


def fit_factor_lookup(log_ratio: Floats, weight: Floats, options: ReweightingOptions) -> Lookup:
    """Fit the map from a log ratio to a factor: an exponential that is truncated and preserves the yield.

    Args:
        log_ratio: The log ratio of each original event.
        weight: Their signed weights.
        options: The limit of the factors.

    Returns:
        The map, as a step of one column.
    """
    max_factor = get_max_factor(options, weight)
    offsets = np.linspace(-_LOG_FACTOR_RANGE, 0, _EXPONENTIAL_KNOTS)
    low, high = log_ratio.min(), log_ratio.max() + np.log(max_factor) + 1
    for _ in range(24):
        threshold = (low + high) / 2
        total = max_factor * (weight * np.exp(np.clip(log_ratio - threshold, -_LOG_FACTOR_RANGE, 0))).sum()
        low, high = (threshold, high) if total > weight.sum() else (low, threshold)
    # At `low` the total exceeds the yield, so the final scaling keeps the factors below `max_factor`.
    lookup = Lookup((low + offsets)[None], np.exp(offsets)[None])
    return Lookup(lookup.knots, lookup.values * (weight.sum() / (weight * compute_factors(lookup, log_ratio)).sum()))


def compute_factors(lookup: Lookup, log_ratio: Floats) -> Floats:
    """Return the factor that `lookup`, from `fit_factor_lookup`, assigns to each `log_ratio`."""
    return lookup.apply(log_ratio.astype(np.float32)[:, None])[:, 0].astype(np.float64)


def build_factor_predictor(log_ratio: LogRatio, lookup: Lookup) -> Predictor:
    """Return the predictor of the factor of new events, from the mean of `log_ratio` and from `lookup`."""
    return Rescaled(log_ratio.mean, (lookup,))
