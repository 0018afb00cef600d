"""Evidence from the loss that training continued past the minimum of the generalisation loss."""

import numpy as np

from hepmva.evaluation.performance.metrics import measure_mean
from hepmva.evaluation.statistics.weighted_sample import Measurement, WeightedSample
from hepmva.predictors.diagnostics import LossHistory
from hepmva.utils.arrays import Floats

_LOGIT_SCALES = np.linspace(0.1, 0.9, 9)
_MIN_SIGMAS = 3
_MAX_ROWS = 50_000


def compute_validation_rise(history: LossHistory | None) -> tuple[float, str] | None:
    """Return the relative rise of the validation loss in `history` from its minimum to the final model.

    The second value describes the step of the minimum, such as "20 trees". Without a validation loss, return None.
    """
    if history is None or not history.validation:
        return None
    points = [
        (loss, step) for loss, step in zip(history.validation, history.steps, strict=True) if step <= history.kept
    ]
    if not points or not min(points)[0] > 0:
        return None
    min_loss, step = min(points)
    return points[-1][0] / min_loss - 1, f"{step} {history.unit}"


def _compute_log_loss(weighted_sample: WeightedSample, logits: Floats) -> Measurement:
    """Return the class-balanced log loss of `logits`, which has the shape (rows, classes)."""
    value, gradients, class_count = 0.0, [], len(weighted_sample.classes)
    for index, (rows, part) in enumerate(weighted_sample.split(logits)):
        loss = measure_mean(rows, np.log(np.exp(part).sum(axis=1)) - part[:, index])
        value += loss.value / class_count
        gradients.append(loss.gradient / class_count)
    return Measurement(value, np.concatenate(gradients))


def measure_overconfidence(test: WeightedSample, scores: Floats) -> float:
    """Return the relative excess of the loss of `scores` on `test` over its minimum under temperature scaling.

    The result is 0 unless the excess is significant. A model that stops at its minimum validation loss gains almost
    nothing from scaling down its logits, so a large value shows overtraining even without a validation set.
    """
    test = test.draw_subsample(_MAX_ROWS)
    probabilities = test.rows.take(scores)
    if probabilities.ndim == 1:
        probabilities = np.column_stack([probabilities, 1 - probabilities])
    logits = np.log(np.maximum(probabilities, 1e-15))
    unscaled = _compute_log_loss(test, logits)
    scaled = min((_compute_log_loss(test, factor * logits) for factor in _LOGIT_SCALES), key=lambda loss: loss.value)
    excess = test.estimate(unscaled - scaled)
    return excess.value / scaled.value if scaled.value > 0 and excess.value > _MIN_SIGMAS * excess.error else 0.0
