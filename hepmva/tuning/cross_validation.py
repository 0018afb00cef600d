"""The inner folds and the metric by which tuning compares options."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from hepmva.data.training_set import TrainingSet
from hepmva.evaluation.performance.roc import EfficiencyCurve, compute_auc
from hepmva.predictors.links import LINK_OF_TASK, LINKS
from hepmva.utils import hashing
from hepmva.utils.arrays import Floats, Ints
from hepmva.utils.errors import InputError

_MAX_FOLDS = 2000


def assign_inner_folds(data: TrainingSet, folds: int | Literal["loo"]) -> Ints:
    """Return the fold index of each row of `data`, for `folds` folds or for one per event with "loo".

    Events are assigned round-robin, by class and then by hash, so the folds are stratified and equal in size.
    """
    _, first_rows, event_index = np.unique(
        hashing.hash_integers(data.key, "tuning"), return_index=True, return_inverse=True
    )
    fold_count = len(first_rows) if folds == "loo" else min(folds, len(first_rows))
    if fold_count > _MAX_FOLDS:
        raise InputError(
            f"{fold_count:,} inner folds would each need a fit, and the limit is {_MAX_FOLDS:,}. Use 3 to 10 folds."
        )
    order = np.argsort(data.target[first_rows], kind="stable") if data.classes else np.arange(len(first_rows))
    return np.asarray(np.argsort(order)[event_index] % fold_count)


def _compute_weighted_auc(scores: Floats, is_signal: np.ndarray, weight: Floats) -> float:
    signal, background = (EfficiencyCurve(scores[rows], weight[rows]) for rows in (is_signal, ~is_signal))
    return compute_auc(signal, background, weight[is_signal], np.empty(len(signal.scores)))


def compute_metric(data: TrainingSet, fold: Ints, raw_by_fold: Sequence[Floats]) -> float:
    """Compute the metric of the pooled out-of-fold predictions.

    Args:
        data: The training events.
        fold: The fold index of each row.
        raw_by_fold: The raw predictions for each fold's rows.

    Returns:
        The AUC, the mean one-versus-rest AUC for multiclass, or the RMSE for regression.
    """
    raw = np.empty((len(fold), data.output_count))
    raw[np.argsort(fold, kind="stable")] = np.concatenate(raw_by_fold)
    scores = LINKS[LINK_OF_TASK[data.task]](raw)
    if data.task == "regression":
        return float(np.sqrt(max(np.average((scores[:, 0] - data.target) ** 2, weights=data.weight), 0.0)))
    labels = range(len(data.classes)) if data.task == "multiclass" else [1]
    weight = data.weight / np.bincount(data.target, data.weight)[data.target]
    return float(
        np.mean(
            [
                _compute_weighted_auc(column, data.target == label, weight)
                for label, column in zip(labels, scores.T, strict=True)
            ]
        )
    )
