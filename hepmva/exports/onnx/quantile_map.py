"""The map from a score to its quantile at the event's spectator values."""

import itertools

import numpy as np

from hepmva.exports.onnx.forms import find_intervals
from hepmva.exports.onnx.graph import Tensor, where, write_form
from hepmva.predictors.quantile_map import QuantileMap
from hepmva.utils.arrays import Floats


def _locate_values(knots: Floats, values: Tensor) -> tuple[Tensor, Tensor]:
    left = find_intervals(knots[None], values)
    return left, (values - left.index_into(knots)) / left.index_into(np.diff(knots))


@write_form.register
def _write_quantile_map(form: QuantileMap, x: Tensor) -> Tensor:
    score_index, score_fraction = _locate_values(form.score_knots, write_form(form.predictor, x))
    axes = []
    for axis, (column, knots) in enumerate(zip(form.columns, form.spectator_knots, strict=True)):
        values = x.take(np.array([column]), axis=1)
        left, fraction = _locate_values(knots, values.to_float64())
        left, fraction = where(values.is_nan(), len(knots) - 1, left), where(values.is_nan(), 1.0, fraction.clip(0, 1))
        stride = int(np.prod(form.logits.shape[axis + 1 :]))
        axes.append(((left * stride, 1 - fraction), ((left + 1) * stride, fraction)))
    logits, total = x.graph.constant(form.logits.ravel()), x.graph.constant(0.0)
    for corner in itertools.product(*axes):
        index = sum((offset for offset, _ in corner), score_index)
        first = logits.take(index)
        term = first + score_fraction * (logits.take(index + 1) - first)
        for _, coefficient in corner:
            term *= coefficient
        total += term
    return total
