"""Boosted trees as the sign classifier of `negative_weights`."""

import numpy as np

from hepmva.data.training_set import TrainingSet
from hepmva.methods.losses import LogisticLoss
from hepmva.methods.negative_weights import compute_positive_weights
from hepmva.methods.trees.binning import BinnedEvents, bin_events
from hepmva.methods.trees.boosting.early_stopping import boost_trees
from hepmva.methods.trees.boosting.params import (
    MAX_THRESHOLDS,
    BoostingParams,
    get_validation_fraction,
    sample_rows_by_class,
)
from hepmva.utils.arrays import Floats

_JOINT_BINS = 64


def fit_positive_weights(data: TrainingSet, binned: BinnedEvents, seed: int) -> Floats:
    """Return positive weights with the same densities as `data`, whose bins are `binned`. `seed` seeds the trees."""

    def fit_sign_logit(signs: TrainingSet) -> Floats:
        sign_bins = binned if signs.x is data.x else bin_events(signs.x, sample_rows_by_class(data), _JOINT_BINS)
        return _fit_logit(signs, sign_bins, seed)

    return compute_positive_weights(data, fit_sign_logit)


def _fit_logit(signs: TrainingSet, binned: BinnedEvents, seed: int) -> Floats:
    """Classify the sign of the weight. Early stopping keeps the logit constant if the sign is independent of x."""
    event_count = int(np.count_nonzero(signs.weight))
    negative, positive = np.bincount(signs.target, signs.weight, 2)
    params = BoostingParams(
        trees=500,
        validation_fraction=get_validation_fraction(event_count),
        fits=4 if len(signs.x) < 100_000 else 1,
        learning_rate=0.05 if event_count < 100_000 else 0.2,
        subsample=0.5,
        max_depth=4,
        variable_share=1,
        cuts_per_variable=MAX_THRESHOLDS,
        min_leaf_events=min(50, event_count / 20),
        l2=(negative + positive) / event_count,
        seed=seed,
        baseline=np.log(positive) - np.log(negative),
    )
    result = boost_trees(signs, binned, params, LogisticLoss(), lambda fraction: None)
    return result.ensemble.predict_raw(signs.x)[signs.weight > 0, 0]
