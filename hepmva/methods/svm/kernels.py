"""The kernels of a support vector machine, each taken between events and a fixed set of centres."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np

from hepmva.predictors import radial
from hepmva.predictors.base import Predictor
from hepmva.predictors.network import DenseNetwork
from hepmva.utils.arrays import Floats, Matrix


@dataclass(frozen=True, eq=False)
class Kernel(ABC):
    """A kernel function of scale `gamma`, with fixed `centres` of shape (centres, variables)."""

    centres: Floats
    gamma: float

    @abstractmethod
    def _evaluate(self, x: Matrix) -> Floats:
        """Return the kernel between each row and each centre, and one more column of arbitrary finite values."""

    @abstractmethod
    def build_predictor(self, weights: Floats, biases: Floats) -> Predictor:
        """Return the predictor of `biases` plus the sum of the kernel over the centres with `weights`."""

    def compute_features(self, x: Matrix) -> Floats:
        """Return the kernel between each row of `x` and each centre, followed by 1 for the intercept."""
        values = self._evaluate(x)
        values[:, -1] = 1.0
        return values

    def compute_norm_matrix(self) -> Floats:
        """Return the matrix N for which a @ N @ a is the squared norm of the function with coefficients a.

        That is the kernel between the centres. The sigmoid kernel has negative eigenvalues, and their absolute
        values are taken (Oglic and Gaertner, arXiv:1809.02157). The intercept is free.
        """
        values, axes = np.linalg.eigh(self._evaluate(self.centres.astype(np.float32))[:, :-1])
        return np.pad((axes * np.abs(values)) @ axes.T, (0, 1))


class GaussianKernel(Kernel):
    """The kernel exp(-gamma |x - c|^2)."""

    @cached_property
    def _matrix(self) -> Floats:
        return np.pad(np.vstack(radial.compute_exponent_terms(self.centres, self.gamma)), ((0, 0), (0, 1)))

    @override
    def _evaluate(self, x: Matrix) -> Floats:
        exponent = _append_ones(radial.append_squared_norm(x)) @ self._matrix
        return np.asarray(np.exp(exponent, out=exponent))

    @override
    def build_predictor(self, weights: Floats, biases: Floats) -> Predictor:
        return radial.RadialSum(self.centres, self.gamma, weights, biases)


class SigmoidKernel(Kernel):
    """The kernel tanh(gamma x.c - 1). Without the offset, every function would be odd in x."""

    @cached_property
    def _matrix(self) -> Floats:
        return np.pad(np.vstack((self.gamma * self.centres.T, -np.ones(len(self.centres)))), ((0, 0), (0, 1)))

    @override
    def _evaluate(self, x: Matrix) -> Floats:
        argument = _append_ones(x) @ self._matrix
        return np.asarray(np.tanh(argument, out=argument))

    @override
    def build_predictor(self, weights: Floats, biases: Floats) -> Predictor:
        matrix = self._matrix[:, :-1]
        return DenseNetwork((matrix[:-1].copy(), weights), (matrix[-1].copy(), biases), ("tanh", "linear"))


def _append_ones(x: Matrix | Floats) -> Floats:
    return np.hstack((x, np.ones((len(x), 1))), dtype=np.float64)
