"""Selection of the kernel's scale and the cost c, by a least-squares SVM on a subsample of the events.

Its leave-one-out predictions have a closed form, for all costs at once (Rifkin and Lippert,
MIT-CSAIL-TR-2007-025).
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hepmva.data.training_set import TrainingSet
from hepmva.methods.linear.base import encode_one_vs_rest
from hepmva.methods.losses import LossData, SquaredHingeLoss
from hepmva.methods.preprocessing import moments
from hepmva.methods.svm.kernels import Kernel
from hepmva.runtime import threads
from hepmva.runtime.blas import limit_blas_threads
from hepmva.utils.arrays import Floats

COSTS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)
SCALES = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
"""Values of gamma times the number of variables."""

_MAX_ROWS = 8192
_MAX_CENTRES = 300
_MIN_RELATIVE_EIGENVALUE = 1e-9


def select_hyperparameters(
    kernels: Sequence[Kernel], costs: Sequence[float], data: TrainingSet
) -> tuple[Kernel, float]:
    """Select the kernel and cost with the lowest leave-one-out loss.

    Args:
        kernels: The candidate kernels.
        costs: The candidate values of c.
        data: The training events, with positive weights.

    Returns:
        The kernel and the cost.
    """
    if len(kernels) == len(costs) == 1:
        return kernels[0], costs[0]
    rows, weight = moments.subsample_events(data.weight, _MAX_ROWS)
    sample = replace(data.select_rows(rows), weight=weight)
    reduced_kernels = [replace(kernel, centres=kernel.centres[:_MAX_CENTRES]) for kernel in kernels]
    with limit_blas_threads():
        losses = np.array(
            threads.parallel_map(lambda kernel: _compute_leave_one_out_losses(kernel, costs, sample), reduced_kernels)
        )
    kernel, cost = divmod(int(losses.argmin()), len(costs))
    return kernels[kernel], costs[cost]


def _compute_leave_one_out_losses(kernel: Kernel, costs: Sequence[float], data: TrainingSet) -> Floats:
    """Return the mean leave-one-out squared hinge loss for each cost."""
    fraction, root_weight = data.weight / data.weight.sum(), np.sqrt(data.weight)[:, None]
    eigenvalues, axes = np.linalg.eigh(kernel.compute_norm_matrix()[:-1, :-1])
    is_kept = eigenvalues > _MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]
    features = kernel.compute_features(data.x)[:, :-1] @ (axes[:, is_kept] / np.sqrt(eigenvalues[is_kept]))
    features = root_weight * (features - fraction @ features)
    variances, directions = np.linalg.eigh(features.T @ features)
    features = features @ directions
    targets = np.column_stack(encode_one_vs_rest(data))
    centred = targets - fraction @ targets
    projections = features.T @ (root_weight * centred)
    shrinkages = 1 / (np.abs(variances)[:, None] + 0.5 / np.array(costs))
    leverages = np.square(features) @ shrinkages + fraction[:, None]
    losses, loss_data = [], LossData(targets.ravel(), np.repeat(fraction, targets.shape[1]))
    for shrinkage, leverage in zip(shrinkages.T, leverages.T, strict=True):
        residual = (centred - features @ (shrinkage[:, None] * projections) / root_weight) / (1 - leverage[:, None])
        losses.append(SquaredHingeLoss().evaluate((targets - residual).reshape(1, -1), loss_data)[0])
    return np.array(losses)
