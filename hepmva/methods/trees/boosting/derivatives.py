"""The derivatives that a tree is grown on, and the step that a leaf takes from their sums.

The kernels write to `derivatives`, an array of `DERIVATIVES_DTYPE`, from each event's raw `scores`, `target` and
`weight`. They return an upper bound on the sums of the derivatives' magnitudes.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hepmva.methods import loss_kernels
from hepmva.methods.loss_kernels import EXPONENTIAL, EventLoss, approximate_exp
from hepmva.runtime.jit import reordering_kernel, subroutine
from hepmva.utils.arrays import Array, Floats

_F32 = np.float32
_TINY = 1e-100


@reordering_kernel
def differentiate_binary(is_ada: bool, scores: Floats, target: Array, weight: Array, derivatives: Array) -> float:
    """Differentiate the logistic loss or, if `is_ada`, the exponential loss, scaled to give the boosted weights."""
    if is_ada:
        return _fill_derivatives(loss_kernels.evaluate_exponential, _F32, 2, 0.0, scores, target, weight, derivatives)
    return _fill_derivatives(loss_kernels.evaluate_logistic, _F32, 1, 0.0, scores, target, weight, derivatives)


@reordering_kernel
def differentiate_residuals(delta: float, scores: Floats, target: Floats, weight: Array, derivatives: Array) -> float:
    """Differentiate Huber's loss. Beyond `delta`, the hessian is that of a quadratic upper bound."""
    return _fill_derivatives(loss_kernels.evaluate_huber, np.float64, 1, delta, scores, target, weight, derivatives)


@subroutine
def _fill_derivatives(
    evaluate: Callable[..., EventLoss],
    dtype: Any,
    unit: int,
    delta: float,
    scores: Floats,
    target: Array,
    weight: Array,
    derivatives: Array,
) -> float:
    """Differentiate a per-event function by score / `unit`, in the precision `dtype`."""
    magnitude, factor = dtype(0), dtype(unit)
    for event in range(len(scores)):
        _, gradient, hessian = evaluate(dtype(scores[event]), target[event], (delta, 1.0))
        gradient, hessian = weight[event] * factor * gradient, weight[event] * factor * factor * hessian
        derivatives[event].gradient, derivatives[event].hessian = -gradient, hessian
        magnitude += max(abs(gradient), hessian)
    return float(magnitude)


@subroutine
def copy_derivatives(gradient: Array, hessian: Array, derivatives: Array) -> float:
    """Copy the `gradient` and `hessian` that a `Loss` computed."""
    magnitude = 0.0
    for event in range(len(derivatives)):
        derivatives[event].gradient, derivatives[event].hessian = -gradient[event], hessian[event]
        magnitude += max(abs(gradient[event]), hessian[event])
    return magnitude


@reordering_kernel
def differentiate_softmax(
    scores: Floats, output: int, start: int, target: Array, weight: Array, derivatives: Array, odds: Array
) -> float:
    """Differentiate the cross entropy by `scores[output]`, for the events from `start`. `odds` is a buffer."""
    event_count, magnitude = len(target), _F32(0)
    for event in range(event_count):
        odds[event] = 0
    for other in range(len(scores)):
        if other != output:
            for event in range(event_count):
                index = np.uint64(start + event)
                difference = _F32(scores[other, index] - scores[output, index])
                odds[event] += approximate_exp(difference)
    for event in range(event_count):
        probability = _F32(1) / (_F32(1) + odds[event])
        complement = odds[event] * probability
        negative_gradient = weight[event] * (complement if target[event] == output else -probability)
        derivatives[event].gradient, derivatives[event].hessian = (
            negative_gradient,
            weight[event] * probability * complement,
        )
        magnitude += abs(negative_gradient)
    return float(magnitude)


@subroutine
def set_leaf_values(
    loss_kind: int, max_step: float, learning_rate: float, l2: float, tree: Array, sums: Array, bounds: Floats
) -> None:
    """Set each leaf's value from its sums G and H of negative gradients and hessians.

    Gradient boosting takes the Newton step G / (H + l2). AdaBoost takes the sign of G times the tree weight log((1
    - error) / error) (Freund and Schapire, J. Comput. Syst. Sci. 55 (1997) 119).

    Args:
        loss_kind: One of the constants in `loss_kernels`.
        max_step: The maximum magnitude of a step.
        learning_rate: The factor on each step.
        l2: The penalty, in the units of `sums`.
        tree: The nodes, which receive the values.
        sums: G and H of each node.
        bounds: Each node's minimum and maximum Newton step, or empty. AdaBoost takes the sign of the bounded step.
    """
    margin = 0.0
    for index in range(len(tree)):
        step = sums[index, 0] / (sums[index, 1] + l2 + _TINY)
        tree[index].value = min(max(step, bounds[index, 0]), bounds[index, 1]) if len(bounds) else step
        if tree[index].left == index:
            margin += sums[index, 0] * np.sign(tree[index].value)
    margin = min(max(margin, 0.0) / (sums[0, 1] + _TINY), 1.0)
    tree_weight = math.log((1 + margin) / (1 - margin + _TINY))
    for index in range(len(tree)):
        step = tree_weight * np.sign(tree[index].value) if loss_kind == EXPONENTIAL else tree[index].value
        tree[index].value = learning_rate * min(max(step, -max_step), max_step)
