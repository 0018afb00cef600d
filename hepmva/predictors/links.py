"""The fixed maps from a predictor's raw values to scores."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from hepmva.utils.arrays import Floats
from hepmva.utils.tasks import Task

type Link = Literal["logistic", "softmax", "identity"]

LINEAR_TAIL_LOGIT = 15.0


def _compress_tails(logit: Floats) -> Floats:
    """Map logits z beyond 15 to 15 + log(1 + z - 15), so that no scores tie at 0 or 1."""
    linear = np.clip(logit, -LINEAR_TAIL_LOGIT, LINEAR_TAIL_LOGIT)
    excess = logit - linear
    if excess.any():
        linear += np.copysign(np.log1p(np.abs(excess)), excess)
    return linear


def logit_to_score(logit: Floats) -> Floats:
    """Return the logistic function of `logit`, with compressed tails.

    >>> logit_to_score(np.array([0.0, 100.0, 101.0])).round(12).tolist()
    [0.5, 0.999999996443, 0.999999996484]
    """
    return 1.0 / (1.0 + np.exp(-_compress_tails(logit)))


def softmax(logits: Floats) -> Floats:
    """Return the class probabilities for each row of `logits`, with compressed tails.

    >>> softmax(np.log([[1.0, 3.0, 4.0]])).round(12).tolist()
    [[0.125, 0.375, 0.5]]
    """
    odds = np.exp(_compress_tails(logits - logits.max(axis=1, keepdims=True)))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


LINKS: dict[Link, Callable[[Floats], Floats]] = {"logistic": logit_to_score, "softmax": softmax, "identity": np.asarray}
LINK_OF_TASK: dict[Task, Link] = {"binary": "logistic", "multiclass": "softmax", "regression": "identity"}
