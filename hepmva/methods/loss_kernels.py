"""The formula of each built-in loss, compiled with numba.

A per-event function maps (raw, target, parameters) to (value, gradient, hessian). It computes in the
precision of `raw`, and the compiler removes the results that its caller does not use.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import overload

from hepmva.runtime.jit import reordering_kernel, subroutine
from hepmva.utils.arrays import Array, Floats

LOGISTIC, EXPONENTIAL, HUBER, SQUARED_HINGE, SOFTMAX = range(5)

type Parameters = tuple[float, float]
type EventLoss = tuple[Any, Any, Any]

_F32 = np.float32
_MAX_EXPONENT = _F32(40)


@reordering_kernel
def approximate_exp(x: np.float32) -> np.float32:
    """Compute exp(`x`) to one part in 100,000, with `x` clipped to [-40, 40]. Unlike libm's, it vectorises."""
    power = min(max(x, -_MAX_EXPONENT), _MAX_EXPONENT) * _F32(1.4426950408889634)
    exponent = np.int32(power + _F32(127.5))
    r = (power - (_F32(exponent) - _F32(127))) * _F32(0.6931471805599453)
    series = _F32(1 / 6) + r * (_F32(1 / 24) + r * (_F32(1 / 120) + r * _F32(1 / 720)))
    series = _F32(1) + r * (_F32(1) + r * (_F32(1 / 2) + r * series))
    return _F32(series * np.int32(exponent << 23).view(np.float32))


def _exp(x: Any) -> Any:
    return math.exp(x)


@overload(_exp, strict=False)  # type: ignore[untyped-decorator]
def _select_exp(x: Any) -> Callable[[Any], Any]:
    """Use the approximation for float32, and libm for float64."""
    return (lambda x: approximate_exp(x)) if x == numba.float32 else (lambda x: math.exp(x))


@subroutine
def evaluate_logistic(raw: Any, target: Any, parameters: Parameters) -> EventLoss:
    """Evaluate log(1 + exp(-m)), where the margin m is `raw` for target 1 and `-raw` for target 0."""
    one = _F32(1)
    sign = one if target else -one
    margin = sign * raw
    odds = _exp(-abs(margin))
    confidence = one / (one + odds)
    value = math.log(one + odds) - (_F32(0) if margin > 0 else margin)
    return value, -sign * confidence * (odds if margin > 0 else one), odds * confidence * confidence


@subroutine
def evaluate_exponential(raw: Any, target: Any, parameters: Parameters) -> EventLoss:
    """Evaluate exp(-m / 2) of the margin m."""
    rate = _F32(-0.5) if target else _F32(0.5)
    value = _exp(rate * raw)
    return value, rate * value, _F32(0.25) * value


@subroutine
def evaluate_huber(raw: Any, target: Any, parameters: Parameters) -> EventLoss:
    """Evaluate Huber's loss, for the parameters (delta, tail_curvature) of `losses.HuberLoss`."""
    delta, tail_curvature = parameters
    residual = raw - target
    gradient = min(max(residual, -delta), delta)
    hessian = tail_curvature * delta / abs(residual) if abs(residual) > delta else 1.0
    return gradient * (residual - gradient / 2), gradient, hessian


@subroutine
def evaluate_squared_hinge(raw: Any, target: Any, parameters: Parameters) -> EventLoss:
    """Evaluate max(0, 1 - target raw)^2, for a target of -1 or 1."""
    slack = max(1.0 - target * raw, 0.0)
    return slack * slack, -2.0 * target * slack, 2.0 if slack > 0 else 0.0


@reordering_kernel
def evaluate_events(
    kind: int, parameters: Parameters, raw: Array, target: Array, weight: Floats, derivatives: Array
) -> float:
    """Return the weighted sum of the loss `kind`, and write its gradient and hessian to `derivatives`."""
    total = 0.0
    for event in range(len(target)):
        if kind == LOGISTIC:
            value, gradient, hessian = evaluate_logistic(raw[0, event], target[event], parameters)
        elif kind == EXPONENTIAL:
            value, gradient, hessian = evaluate_exponential(raw[0, event], target[event], parameters)
        elif kind == HUBER:
            value, gradient, hessian = evaluate_huber(raw[0, event], target[event], parameters)
        else:
            value, gradient, hessian = evaluate_squared_hinge(raw[0, event], target[event], parameters)
        total += weight[event] * value
        derivatives[0, event], derivatives[1, event] = weight[event] * gradient, weight[event] * hessian
    return total


@reordering_kernel
def evaluate_softmax(raw: Array, target: Array, weight: Floats, gradient: Array) -> float:
    """Return the weighted sum of the softmax cross entropy, and write its gradient to `gradient`."""
    total = 0.0
    for event in range(len(target)):
        max_raw, norm = raw[0, event], _F32(0)
        for output in range(1, len(raw)):
            max_raw = max(max_raw, raw[output, event])
        for output in range(len(raw)):
            gradient[output, event] = _exp(raw[output, event] - max_raw)
            norm += gradient[output, event]
        for output in range(len(raw)):
            gradient[output, event] *= weight[event] / norm
        gradient[target[event], event] -= weight[event]
        total += weight[event] * (math.log(norm) + (max_raw - raw[target[event], event]))
    return total
