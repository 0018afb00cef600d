"""Steps of stochastic gradient descent on one flat vector of parameters."""

import math

import numpy as np

from hepmva.runtime.jit import kernel
from hepmva.utils.arrays import Array

_SQUARE_DECAY = 0.999
_EPSILON = np.float32(1e-8)
_AVERAGING = 8
_ZERO = np.float32(0.0)
# Exponentially decaying values become subnormal, which many processors handle a hundred times slower.
_TINY = np.float32(1e-15)


@kernel
def _update_parameters(state: Array, gradient: Array, penalties: Array, rates: Array, adaptive: bool) -> None:
    parameters, average, mean, square = state[0], state[1], state[2], state[3]
    l1, l2, threshold = penalties[0], penalties[1], penalties[2]
    rate, mean_rate, square_rate, average_rate = rates[0], rates[1], rates[2], rates[3]
    for i in range(len(gradient)):
        value = parameters[i]
        penalised_gradient = gradient[i] + l2[i] * value + (l1[i] if value > 0 else -l1[i] if value < 0 else _ZERO)
        mean[i] = _flush_to_zero(mean[i] + mean_rate * (penalised_gradient - mean[i]))
        square[i] += square_rate * (penalised_gradient * penalised_gradient + _TINY * _TINY - square[i])
        rms_gradient = math.sqrt(square[i])
        step = rate / (rms_gradient + _EPSILON) if adaptive else rate
        value -= step * mean[i]
        shrinkage = step * threshold[i] * rms_gradient
        parameters[i] = _flush_to_zero(
            value - shrinkage if value > shrinkage else value + shrinkage if value < -shrinkage else _ZERO
        )
        average[i] = _flush_to_zero(average[i] + average_rate * (parameters[i] - average[i]))


@kernel
def _flush_to_zero(value: np.float32) -> np.float32:
    return _ZERO if abs(value) < _TINY else value


class Optimiser:
    """Adam (Kingma and Ba, arXiv:1412.6980) if `adaptive`, else SGD with momentum.

    `penalties` holds l1, l2 and a threshold for each parameter w. The loss gains l1 |w| + l2 w^2 / 2.
    The threshold is an L1 penalty in units of the gradient's own root mean square: w leaves 0 only if
    its mean gradient is more than that fraction of it.

    `average` is the mean of about the last tenth of the steps (Shamir and Zhang, arXiv:1212.1824). It
    cancels their noise as a decaying learning rate would, without knowing when training will end.
    """

    def __init__(self, initial: Array, penalties: Array, adaptive: bool, rate: float, momentum: float) -> None:
        self._state = np.zeros((4, len(initial)), np.float32)
        self._state[:2] = initial
        self.parameters, self.average = self._state[:2]
        self._penalties = penalties.astype(np.float32)
        self._adaptive, self._rate, self._momentum = adaptive, rate, momentum
        self._step_count = 0

    def step(self, gradient: Array) -> None:
        """Update `parameters` and `average` with the `gradient` of one batch."""
        self._step_count += 1
        # Running means at these rates are Adam's moments with their bias corrected.
        momentum_sum = (1 - self._momentum**self._step_count) / (1 - self._momentum)
        square_rate = (1 - _SQUARE_DECAY) / (1 - _SQUARE_DECAY**self._step_count)
        rate = self._rate if self._adaptive else self._rate * momentum_sum
        average_rate = (_AVERAGING + 1) / (_AVERAGING + self._step_count)
        rates = np.array((rate, 1 / momentum_sum, square_rate, average_rate), np.float32)
        _update_parameters(self._state, gradient, self._penalties, rates, self._adaptive)
