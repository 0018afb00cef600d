"""The soft-margin support vector machine, solved in the primal (Chapelle, Neural Comput. 19 (2007) 1155)."""

from dataclasses import replace
from typing import ClassVar, Literal, Self, override

import numpy as np
from pydantic import Field, model_validator

from hepmva.data.training_set import TrainingSet
from hepmva.methods import newton
from hepmva.methods.base import FitResult, Learner
from hepmva.methods.linear.base import DesignMatrix, encode_one_vs_rest, fit_sampled_calibration
from hepmva.methods.losses import LossData, SquaredHingeLoss
from hepmva.methods.negative_weight_fitting import fit_with_positive_weights
from hepmva.methods.preprocessing import step_fitting
from hepmva.methods.svm.hyperparameters import COSTS, SCALES, select_hyperparameters
from hepmva.methods.svm.kernels import GaussianKernel, Kernel, SigmoidKernel
from hepmva.predictors.base import Chain, Predictor
from hepmva.predictors.diagnostics import Diagnostics
from hepmva.runtime import threads
from hepmva.utils import hashing
from hepmva.utils.arrays import Floats
from hepmva.utils.progress import Progress

# Far below the statistical error of the loss.
_TOLERANCE = 1e-4


class SVMLearner(Learner):
    """Minimises |f|^2 / 2 + c sum(weight max(0, 1 - y f(x))^2) for labels y of -1 and 1."""

    tasks = ("binary", "multiclass")
    tuning_ranges: ClassVar = {
        "c": {"low": 0.03, "high": 100.0, "log": True},
        "gamma": {"low": 0.003, "high": 3.0, "log": True},
    }

    type: Literal["svm"] = "svm"
    kernel: Literal["gaussian", "rbf", "sigmoid", "linear"] = Field(
        "gaussian", description="gaussian (or rbf) is exp(-gamma d^2) at a distance d; sigmoid is tanh(gamma x.y - 1)."
    )
    c: float | None = Field(
        None,
        ge=1e-9,
        le=1e9,
        description="The cost of an event inside the margin. By default chosen from the training events, "
        "or 1 for the linear kernel.",
    )
    gamma: float | None = Field(
        None,
        ge=1e-9,
        le=1e6,
        description="The kernel's scale, for variables of unit spread. By default chosen from the training events.",
    )
    centres: int = Field(
        1000,
        ge=1,
        le=5000,
        description="The maximum number of events at which the kernel is evaluated. With all, it is exact.",
    )

    @model_validator(mode="after")
    def _check_gamma(self) -> Self:
        if self.kernel == "linear" and self.gamma is not None:
            raise ValueError("the linear kernel has no gamma. Remove it, or choose another kernel.")
        return self

    @override
    def fit(self, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
        return fit_with_positive_weights(lambda data: self._fit_events(data, progress), data, seed)

    def _fit_events(self, data: TrainingSet, progress: Progress) -> FitResult:
        if self.kernel == "linear":
            return self._fit_linear(data)
        lookup = step_fitting.fit_quantile_transform(data.x, data.weight)
        x = lookup.apply(data.x)
        impute = step_fitting.fit_imputation(x, data.weight)
        data = replace(data, x=impute.apply(x))
        kernel_class = SigmoidKernel if self.kernel == "sigmoid" else GaussianKernel
        centres = _sample_centres(data, self.centres)
        gammas = [self.gamma] if self.gamma else [scale / data.x.shape[1] for scale in SCALES]
        kernel, c = select_hyperparameters(
            [kernel_class(centres, gamma) for gamma in gammas], [self.c] if self.c else COSTS, data
        )
        predictor = _fit_kernel_machine(kernel, c, data, progress)
        diagnostics = Diagnostics(
            notes=(f"Used c {c:g}, gamma {kernel.gamma:.3g} and {len(centres)} centres.",),
            against_overtraining="Lower c or gamma.",
        )
        return FitResult(Chain((lookup, impute), predictor), diagnostics)

    def _fit_linear(self, data: TrainingSet) -> FitResult:
        design, l2 = DesignMatrix.from_data(data), 1 / ((self.c or 1.0) * data.weight.sum())
        solutions = [
            design.build_objective(LossData(target, data.weight), SquaredHingeLoss(), l2).minimise()
            for target in encode_one_vs_rest(data)
        ]
        return design.build_result(design.calibrate(np.vstack(solutions), data), data, "Lower c.")


def _sample_centres(data: TrainingSet, count: int) -> Floats:
    """Return distinct events, sampled by key with probabilities proportional to their weights."""
    priority = -np.log1p(-hashing.hash_to_uniform(data.key, "svm centres")) / data.weight
    candidates = data.x[np.argsort(priority, kind="stable")[: 4 * count]]
    return candidates[np.sort(np.unique(candidates, axis=0, return_index=True)[1])[:count]].astype(np.float64)


def _fit_kernel_machine(kernel: Kernel, c: float, data: TrainingSet, progress: Progress) -> Predictor:
    with threads.limit_threads(1):
        ridge = kernel.compute_norm_matrix() / (c * data.weight.sum())
    solutions = []
    for target in encode_one_vs_rest(data):
        objective = newton.LinearObjective(
            lambda rows: kernel.compute_features(data.x[rows]), LossData(target, data.weight), SquaredHingeLoss(), ridge
        )
        solutions.append(objective.minimise(_TOLERANCE))
        progress(len(solutions) / data.output_count)
    coefficients = np.vstack(solutions)
    weights, biases = coefficients[:, :-1].T.copy(), coefficients[:, -1].copy()
    slope, offset = fit_sampled_calibration(kernel.build_predictor(weights, biases).predict_raw, data)
    return kernel.build_predictor(slope * weights, slope * biases + offset)
