"""Fisher's linear discriminant (Annals of Eugenics 7 (1936) 179)."""

from typing import ClassVar, Literal, override

import numpy as np

from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import FitResult, Learner
from hepmva.methods.blending import fit_calibration
from hepmva.methods.linear.coefficients import tabulate_coefficients
from hepmva.methods.preprocessing import moments, step_fitting
from hepmva.predictors.base import Chain
from hepmva.predictors.diagnostics import Diagnostics
from hepmva.predictors.network import DenseNetwork
from hepmva.utils.arrays import Floats, Matrix
from hepmva.utils.progress import Progress

# The minimum within-class variance along a direction, as a fraction of the total.
_MIN_WITHIN_VARIANCE = 1e-4


class FisherLearner(Learner):
    """The linear combination that maximises the separation of the class means relative to the within-class variance."""

    tasks = ("binary", "multiclass")
    tuning_ranges: ClassVar = {"transform": [[], ["gaussianise"], ["gaussianise", "polynomial"]]}

    type: Literal["fisher"] = "fisher"

    @override
    def fit(self, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
        impute = step_fitting.fit_imputation(data.x, data.weight)
        x = impute.apply(data.x)
        matrix, bias, spread = _compute_discriminants(x, data)
        progress(0.7)
        slope, offset = fit_calibration(_build_linear_network(matrix, bias).predict_raw(x), data)
        network = _build_linear_network(slope * matrix, slope * bias + offset)
        diagnostics = Diagnostics(
            against_overtraining="Use fewer variables, or set transform: {pca: N}.",
            coefficients=tabulate_coefficients(network, impute, data, spread),
        )
        return FitResult(Chain((impute,), network), diagnostics)


def _build_linear_network(matrix: Floats, bias: Floats) -> DenseNetwork:
    return DenseNetwork((matrix,), (bias,), ("linear",))


def _compute_discriminants(x: Matrix, data: TrainingSet) -> tuple[Floats, Floats, Floats]:
    """Return the matrix (variables, outputs), the biases, and each variable's standard deviation.

    They give the log likelihoods of Gaussians with a common covariance W: class k has W^-1 m_k for its mean m_k.
    For two classes the total covariance gives the same direction, and one output of unit variance.
    """
    means = np.array([moments.compute_mean(x, data.weight * (data.target == k)) for k in range(len(data.classes))])
    centre = means.mean(axis=0)
    covariance = moments.compute_covariance(x, data.weight, centre)
    whiten, spread = moments.compute_whitening(covariance), np.sqrt(np.diag(covariance))
    shifts = (means - centre) @ whiten
    if data.task == "binary":
        matrix = whiten @ shifts[1:].T / (np.linalg.norm(shifts[1]) or 1.0)
        return matrix, -centre @ matrix, spread
    between, axes = np.linalg.eigh(shifts.T @ shifts / len(shifts))
    matrix = whiten @ (axes / np.maximum(1 - between, _MIN_WITHIN_VARIANCE)) @ axes.T @ shifts.T
    return matrix, -np.einsum("kv,vk->k", (means + centre) / 2, matrix), spread
