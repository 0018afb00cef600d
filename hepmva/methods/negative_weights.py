"""Replace signed weights by positive ones that describe the same densities.

Within a class, let s(x) be the mean sign of the weights near x, with each event counted by |w|. Then
|w| s(x) has the same expected sum as w in every region (Nachman and Noll, arXiv:2505.03724). Unlike
signed weights, it bounds the loss from below, and it has less variance.
"""

from collections.abc import Callable

import numpy as np

from hepmva.data.training_set import TrainingSet
from hepmva.utils.arrays import Floats, as_matrix

SIGNS_NOTE = "Negative weights were spread over similar events, which keeps the signed densities."
_MIN_SIGN_FRACTION = 0.01
"""The minimum of s(x), as a fraction of the class's mean sign."""


def compute_positive_weights(data: TrainingSet, fit_sign_logit: Callable[[TrainingSet], Floats]) -> Floats:
    """Compute |w| s(x), with each class's sum unchanged.

    s also depends on the auxiliary columns and on a regression's target, which keeps their joint densities with x.

    Args:
        data: Events with signed weights, none of them 0.
        fit_sign_logit: Fits a classifier to a set whose target is w > 0 and whose weight is |w| in one
            class and 0 elsewhere, and returns its logits for the rows of that class.

    Returns:
        A positive weight for each row.
    """
    weight, x, group = np.abs(data.weight), data.x, data.target
    if not data.classes:
        group = np.zeros(len(x), np.int8)
    columns = [*data.auxiliary.values(), *([] if data.classes else [data.target])]
    if columns and data.weight.min() < 0:
        x = np.hstack((x, as_matrix(np.arcsinh(np.nan_to_num(np.column_stack(columns))))))
    for label in np.unique(group[data.weight < 0]):
        is_member = group == label
        total = data.weight[is_member].sum()
        signs = TrainingSet(x, (data.weight > 0).astype(np.int8), weight * is_member, data.key)
        floor = _MIN_SIGN_FRACTION * total / signs.weight.sum()
        weight[is_member] *= np.maximum(np.tanh(fit_sign_logit(signs) / 2), floor)
        weight[is_member] *= total / weight[is_member].sum()
    return weight
