"""Fits with negative weights, for the methods whose objective may then have no minimum."""

from collections.abc import Callable
from dataclasses import replace

from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import FitResult
from hepmva.methods.negative_weights import SIGNS_NOTE
from hepmva.methods.newton import NoMinimumError
from hepmva.methods.trees.binning import bin_events
from hepmva.methods.trees.boosting.params import sample_rows_by_class
from hepmva.methods.trees.sign_classifier import fit_positive_weights

_MAX_BINS = 64

type _FitFunction = Callable[[TrainingSet], FitResult]


def fit_with_positive_weights(fit: _FitFunction, data: TrainingSet, seed: int) -> FitResult:
    """Fit with positive weights that describe the same densities as the signed ones.

    Args:
        fit: Fits a training set.
        data: The events, with signed weights.
        seed: The seed of the sign classifier.

    Returns:
        The result of `fit`, with a note if any weight was replaced.
    """
    if data.weight.min() > 0:
        return fit(data)
    binned = bin_events(data.x, sample_rows_by_class(data), _MAX_BINS)
    result = fit(replace(data, weight=fit_positive_weights(data, binned, seed)))
    notes = (*result.diagnostics.notes, SIGNS_NOTE)
    return FitResult(result.predictor, result.diagnostics.model_copy(update={"notes": notes}))


def fit_with_signed_weights(fit: _FitFunction, data: TrainingSet, seed: int) -> FitResult:
    """Call `fit` on `data`. If it raises NoMinimumError, use `fit_with_positive_weights` with `seed`."""
    try:
        return fit(data)
    except NoMinimumError:
        return fit_with_positive_weights(fit, data, seed)
