"""Fits of a non-negative weighted sum of a few sets of raw scores.

With one set this is a calibration (Platt, Advances in Large Margin Classifiers, 1999), and with several
it is stacking (Breiman, Machine Learning 24 (1996) 49).
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from hepmva.data.training_set import TrainingSet
from hepmva.methods import fitting, newton
from hepmva.methods.losses import Loss, LossData, get_default_loss
from hepmva.runtime import threads
from hepmva.utils.arrays import Floats
from hepmva.utils.statistics import compute_effective_count, count_effective_events

# Labels are moved at least this far from 0 and 1, so that separable classes still give finite weights.
_MIN_LABEL_SMOOTHING = 1e-7
# The calibration slope of scores that carry no information.
_FALLBACK_SLOPE = 1e-3
_BLOCK_SIZE = 1 << 16


@dataclass(frozen=True, eq=False)
class Blend:
    """The coefficients of a weighted sum of score sets."""

    weights: Floats
    """One for each set of scores."""
    offset: Floats
    """One for each output."""


def compute_prior_penalty(weight: Floats, width: float) -> float:
    """Return the `penalty` of a normal prior of standard deviation `width`, for events with `weight`."""
    return 1 / (count_effective_events(weight) * width**2)


def fit_blend(scores: Floats, data: TrainingSet, penalty: float = 0.0) -> Blend:
    """Minimise the mean loss plus `penalty` |weights - 1 / sets|^2 / 2.

    The loss is the cross entropy, or r^2 / 2 for a residual r. Signed weights may leave it without a minimum at
    positive weights, and then absolute weights are used. Failing that, the sets are averaged.

    Args:
        scores: Raw scores, of shape (sets, events, outputs).
        data: The same events.
        penalty: The strength of the penalty towards equal weights.

    Returns:
        The weights and offsets.
    """
    average = Blend(np.full(len(scores), 1 / len(scores)), np.zeros(data.output_count))
    return _minimise_blend_loss(scores, data, penalty, 0.0) or average


def fit_calibration(
    scores: Floats, data: TrainingSet, prior_width: float = np.inf, pseudo_count: float = 0.0
) -> tuple[float, Floats]:
    """Fit the linear map that turns scores into log likelihoods for equal class priors.

    Args:
        scores: Raw scores, of shape (events, outputs).
        data: The same events. If a class has no positive sum of weights, the map is the identity.
        prior_width: The width of a normal prior on the slope, centred on 1.
        pseudo_count: Smooths the labels by this many effective events per class. Platt's method uses 1.

    Returns:
        A positive slope, and an offset for each output.
    """
    if not data.classes or np.bincount(data.target, data.weight, len(data.classes)).min() <= 0:
        return 1.0, np.zeros(data.output_count)
    scores, data = scores[data.weight != 0], fitting.balance_classes(data)
    if blend := _minimise_blend_loss(scores[None], data, compute_prior_penalty(data.weight, prior_width), pseudo_count):
        return float(blend.weights[0]), blend.offset
    return _FALLBACK_SLOPE, -_FALLBACK_SLOPE * np.average(scores, axis=0, weights=np.abs(data.weight))


def _minimise_blend_loss(scores: Floats, data: TrainingSet, penalty: float, pseudo_count: float) -> Blend | None:
    """Return None if the loss has no minimum at which some weight is positive."""
    set_count, smoothing = len(scores), np.zeros(len(data.weight))
    if data.classes:
        counts = compute_effective_count(*(np.bincount(data.target, data.weight**k) for k in (1, 2)))
        smoothing = np.maximum(pseudo_count / (counts + len(counts)), _MIN_LABEL_SMOOTHING)[data.target]
    terms, origin = np.ascontiguousarray(scores.transpose(0, 2, 1)), np.zeros(set_count + data.output_count)
    lower_bound = np.repeat([0.0, -np.inf], [set_count, data.output_count])
    for weight in (data.weight, np.abs(data.weight)):
        events = LossData(data.target, weight / weight.sum())
        objective = _BlendObjective(terms, events, get_default_loss(data), 0 * origin, origin)
        # Label smoothing adds a term linear in the scores: a multiple of the gradient at even odds.
        smoothed = replace(events, weight=events.weight * smoothing * len(data.classes))
        linear = -replace(objective, data=smoothed).evaluate(origin)[1]
        objective = replace(objective, penalties=penalty * (lower_bound == 0), linear=linear)
        with suppress(newton.NoMinimumError, np.linalg.LinAlgError), np.errstate(all="ignore"):
            point = newton.minimise(objective, start=origin, lower_bound=lower_bound)
            if point[:set_count].any():
                return Blend(point[:set_count], point[set_count:])
    return None


@dataclass(frozen=True, eq=False)
class _BlendObjective:
    """A function of the weights followed by the offsets, for `terms` of shape (sets, outputs, events)."""

    terms: Floats
    data: LossData
    loss: Loss
    penalties: Floats
    linear: Floats
    lasso: float = 0.0

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        value, gradient = self.loss.evaluate(self._predict_raw(point, self.terms), self.data)
        deviation = point - 1 / len(self.terms)
        value += float(self.linear @ point + self.penalties @ deviation**2 / 2)
        gradient = np.append(np.tensordot(self.terms, gradient), gradient.sum(axis=1))
        return value, gradient + self.linear + self.penalties * deviation

    def compute_hessian(self, point: Floats) -> Floats:
        total = np.diag(self.penalties)
        for block in threads.split_into_blocks(len(self.data.weight), 1 + _BLOCK_SIZE // self.terms[..., 0].size):
            terms = self.terms[..., block]
            hessian = self.loss.compute_hessian(self._predict_raw(point, terms), self.data.select_rows(block))
            product = np.einsum("kle,sle->ske", hessian, terms)
            mixed = product.sum(axis=2)
            total += np.block([[np.tensordot(product, terms, ((1, 2), (1, 2))), mixed], [mixed.T, hessian.sum(axis=2)]])
        return total

    def _predict_raw(self, point: Floats, terms: Floats) -> Floats:
        return np.asarray(np.einsum("s,ske->ke", point[: len(terms)], terms) + point[len(terms) :, None])
