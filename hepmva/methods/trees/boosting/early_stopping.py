"""Boosting of one or several fits in lockstep, with early stopping on their mean validation loss."""

from dataclasses import dataclass

import numpy as np

from hepmva.data.training_set import TrainingSet
from hepmva.methods.losses import Loss
from hepmva.methods.trees.assembly import assemble_ensemble
from hepmva.methods.trees.binning import BinnedEvents
from hepmva.methods.trees.boosting.booster import Booster, compute_mean_losses, run_rounds
from hepmva.methods.trees.boosting.params import BoostingParams
from hepmva.predictors.diagnostics import LossHistory
from hepmva.predictors.trees import TreeEnsemble
from hepmva.runtime import threads
from hepmva.utils import hashing
from hepmva.utils.arrays import Bools, Keys
from hepmva.utils.progress import Progress

_EVENTS_PER_SHARD = 8192
_OVERSHOOT_FRACTION = 0.3
"""Boosting continues past the best number of trees by this fraction of it, plus two evaluations."""


@dataclass(frozen=True, eq=False)
class BoostingResult:
    """The trees up to the best round, and the losses of all rounds."""

    ensemble: TreeEnsemble
    """The mean of the fits."""
    history: LossHistory


def boost_trees(
    data: TrainingSet, binned: BinnedEvents, params: BoostingParams, loss: Loss, progress: Progress
) -> BoostingResult:
    """Boost trees until the validation loss stops falling or `params.trees` is reached.

    Args:
        data: The training events, with no negative weight.
        binned: Their bin codes.
        params: The options.
        loss: The loss to minimise.
        progress: Called with the completed fraction.

    Returns:
        The mean of the fits, and the loss history.
    """
    shard_count = max(min(-(-threads.get_thread_count() // params.fits), len(data.x) // _EVENTS_PER_SHARD), 1)
    seeds = hashing.hash_integers(np.arange(params.fits), f"bdt {params.seed}")
    boosters = [
        Booster(data, binned, is_validation, params, loss, seed, shard_count)
        for is_validation, seed in zip(_select_validation_events(data.key, params), seeds, strict=True)
    ]
    steps, losses = [0], [compute_mean_losses(boosters, loss, len(data.x))]
    has_validation = losses[0][1] > 0
    best_index, interval = 0, _get_evaluation_interval(params)
    while steps[-1] < params.trees and len(steps) - 1 < (1 + _OVERSHOOT_FRACTION) * best_index + 2:
        steps.append(min(steps[-1] + interval, params.trees))
        run_rounds(boosters, steps[-1] - steps[-2])
        losses.append(compute_mean_losses(boosters, loss, len(data.x)))
        progress(steps[-1] / params.trees)
        tolerance = 1e-5 if data.classes else max(1e-4 * min(losses[best_index][1], 1), 1e-12)
        if not has_validation or best_index == 0 or losses[-1][1] < losses[best_index][1] - tolerance:
            best_index = len(steps) - 1
    train, validation = np.transpose(losses).tolist()
    best_tree_count = steps[best_index]
    history = LossHistory(
        unit="trees",
        steps=tuple(steps),
        train=train,
        validation=validation if has_validation else (),
        kept=best_tree_count,
    )
    trees = [tree for booster in boosters for tree in booster.trees[: best_tree_count * data.output_count]]
    return BoostingResult(
        assemble_ensemble(trees, binned, 1 / params.fits, np.full(data.output_count, params.baseline)), history
    )


def _select_validation_events(keys: Keys, params: BoostingParams) -> list[Bools]:
    """Return a mask of validation events for each fit. The masks are disjoint."""
    if not params.early_stopping:
        return [np.zeros(len(keys), bool)] * params.fits
    fraction = min(params.validation_fraction, 1 / params.fits)
    fit_index = hashing.hash_to_uniform(keys, "bdt validation") // fraction
    return [fit_index == fit for fit in range(params.fits)]


def _get_evaluation_interval(params: BoostingParams) -> int:
    """Return the number of trees between two evaluations of the loss."""
    if params.early_stopping:
        return max(round(min(0.4 / params.learning_rate, params.trees / 10)), 5)
    return max(params.trees // 20, 10)
