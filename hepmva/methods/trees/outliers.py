"""Huber's loss for trees whose leaves are plain means.

With a robust first estimate f(x), each target y becomes f + clip(y - f, -delta, delta). Least squares
on these pseudo-observations has the same solution as Huber's loss (Huber, Robust Statistics, 1981).
"""

from dataclasses import replace

import numpy as np

from hepmva.methods.losses import HuberLoss
from hepmva.methods.regression import HUBER_DELTA, estimate_huber_delta
from hepmva.methods.trees.boosting.early_stopping import boost_trees
from hepmva.methods.trees.boosting.params import MAX_THRESHOLDS, BoostingParams, get_validation_fraction
from hepmva.methods.trees.preparation import PreparedData


def clip_outliers(prepared: PreparedData, seed: int) -> PreparedData:
    """Return `prepared` with pseudo-observations as targets, from boosted trees fitted with `seed`."""
    data, loss = prepared.data, HuberLoss(HUBER_DELTA)
    params = BoostingParams(
        trees=300,
        validation_fraction=get_validation_fraction(len(data.x)),
        fits=1,
        learning_rate=0.2,
        subsample=0.7,
        max_depth=4 if len(data.x) < 20_000 else 6,
        variable_share=1,
        cuts_per_variable=MAX_THRESHOLDS,
        min_leaf_events=min(5, len(data.x) / 50),
        l2=prepared.event_weight,
        seed=seed,
    )
    estimate = boost_trees(data, prepared.binned, params, loss, lambda fraction: None).ensemble.predict_raw(data.x)[
        :, 0
    ]
    residual = data.target - estimate
    delta = estimate_huber_delta(residual, data.weight)
    return replace(prepared, data=replace(data, target=estimate + np.clip(residual, -delta, delta)))
