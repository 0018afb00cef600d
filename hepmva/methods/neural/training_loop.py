"""The epoch loop that trains any network on positive weights, and the trainer of dense networks."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from hepmva.methods.losses import Loss, LossData
from hepmva.methods.neural.backpropagation import Architecture, Backpropagation
from hepmva.methods.neural.optimiser import Optimiser
from hepmva.methods.preprocessing import moments
from hepmva.predictors.diagnostics import LossHistory
from hepmva.predictors.network import DenseNetwork
from hepmva.runtime import threads
from hepmva.utils.arrays import Array, Floats, Ints, Matrix
from hepmva.utils.errors import InputError
from hepmva.utils.progress import Progress
from hepmva.utils.statistics import count_effective_events

# Training has diverged if the loss exceeds both this value and this multiple of the best constant's loss.
_DIVERGENCE_FACTOR = 20.0
# A threshold of 1 would keep every weight at 0.
_MAX_SPARSITY_THRESHOLD = 0.5
_BATCH_NORM_ROWS = 1 << 13
_MAX_REFIT_ROWS, _MAX_REFIT_VALUES = 1 << 17, 1 << 23
_RIDGE_PENALTIES = 10.0 ** -np.arange(11)


@dataclass(frozen=True)
class TrainingSchedule:
    """The resolved training options. `NetworkLearner` and `MLPLearner` describe the fields."""

    epochs: int
    batch_size: int
    patience: int
    learning_rate: float
    l2: float
    adaptive: bool = True
    momentum: float = 0.9
    l1: float = 0.0
    sparsity: float = 0.0


@dataclass(frozen=True, eq=False)
class TrainingProblem:
    """Rows with non-negative training and validation weights. The latter are all 0 without early stopping."""

    x: Matrix
    target: Array
    training: Floats
    validation: Floats
    loss: Loss
    auxiliary: Mapping[str, Array] = field(default_factory=dict)

    @cached_property
    def data(self) -> LossData:
        """The inputs of the loss, with the training weights."""
        return LossData(self.target, self.training, self.auxiliary)


class Trainer[Network](Protocol):
    """The operations on one kind of network that `run_epochs` needs."""

    optimiser: Optimiser

    def run_epoch(self, batches: Ints) -> float:
        """Take one step per row of `batches`, which holds event indices, and return the mean loss."""

    def build_network(self) -> Network:
        """Return the network whose parameters are the optimiser's average."""

    def predict_raw(self, network: Network, rows: Ints) -> Floats:
        """Return the raw outputs of `network` for the events `rows`."""


def run_epochs[Network](
    trainer: Trainer[Network],
    schedule: TrainingSchedule,
    problem: TrainingProblem,
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[Network, LossHistory]:
    """Train until early stopping or the last epoch.

    Args:
        trainer: Takes the optimisation steps.
        schedule: The training options.
        problem: The events and the loss.
        rng: Draws the batches.
        progress: Receives the fraction of epochs completed.

    Returns:
        The network with the lowest validation loss, or the last one without validation, and the loss history.

    Raises:
        InputError: If training diverges.
    """
    validation_rows = np.flatnonzero(problem.validation)
    losses: list[float] = []
    validation_losses: list[float] = []
    with np.errstate(all="ignore"):
        for epoch in range(1, schedule.epochs + 1):
            batches = _draw_batches(problem.training, schedule.batch_size, rng)
            losses.append(trainer.run_epoch(batches))
            if _has_diverged(losses[-1], problem, batches.ravel()) or not np.isfinite(trainer.optimiser.average).all():
                raise InputError(
                    f"training diverged in epoch {epoch}. Set learning_rate below {schedule.learning_rate:g}."
                )
            if len(validation_rows):
                network = trainer.build_network()
                validation_losses.append(
                    _compute_mean_loss(
                        problem,
                        trainer.predict_raw(network, validation_rows),
                        validation_rows,
                        problem.validation[validation_rows],
                    )
                )
                if validation_losses[-1] == min(validation_losses):
                    best, best_epoch = network, epoch
            progress(epoch / schedule.epochs)
            if _should_stop(validation_losses, schedule.patience, problem):
                break
        if not len(validation_rows):
            best, best_epoch = trainer.build_network(), schedule.epochs
    steps = tuple(range(1, len(losses) + 1))
    return best, LossHistory(
        unit="epochs", steps=steps, train=tuple(losses), validation=tuple(validation_losses), kept=best_epoch
    )


class _DenseTrainer:
    def __init__(
        self, architecture: Architecture, schedule: TrainingSchedule, problem: TrainingProblem, rng: np.random.Generator
    ) -> None:
        self._architecture, self._problem = architecture, problem
        self.optimiser = _create_optimiser(architecture, schedule, problem, rng)
        self._backpropagation = Backpropagation(
            architecture, problem.loss, self.optimiser.parameters, schedule.batch_size, rng
        )
        offsets = rng.random(_BATCH_NORM_ROWS)
        self._sample = problem.x[moments.resample_rows(problem.training, _BATCH_NORM_ROWS, offsets)]

    def run_epoch(self, batches: Ints) -> float:
        total, problem, weight = 0.0, self._problem, np.full(batches.shape[1], 1 / batches.shape[1])
        for rows in batches:
            total += self._backpropagation.compute_loss(
                problem.x.take(rows, axis=0), problem.data.select_rows(rows, weight)
            )
            self.optimiser.step(self._backpropagation.gradient)
        return total / len(batches)

    def build_network(self) -> DenseNetwork:
        return self._architecture.build_network(self.optimiser.average, self._sample)

    def predict_raw(self, network: DenseNetwork, rows: Ints) -> Floats:
        return network.predict_raw(self._problem.x.take(rows, axis=0))


def train_dense_network(
    architecture: Architecture,
    schedule: TrainingSchedule,
    problem: TrainingProblem,
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[DenseNetwork, LossHistory]:
    """Train a new dense network.

    Args:
        architecture: The shape of the network.
        schedule: The training options.
        problem: The events and the loss.
        rng: Draws the initial weights, the batches and the dropout masks.
        progress: Receives the fraction of epochs completed.

    Returns:
        The network and its loss history, as from `run_epochs`.
    """
    trainer = _DenseTrainer(architecture, schedule, problem, rng)
    # Matrices this small gain nothing from BLAS's threads, which would also change the rounding.
    with threads.limit_threads(1):
        return run_epochs(trainer, schedule, problem, rng, progress)


def refit_output_layer(network: DenseNetwork, problem: TrainingProblem) -> DenseNetwork:
    """Return `network` with its output layer refitted to `problem`, at the ridge penalty that validates best.

    Stochastic steps are slow to remove the last small residuals, which matter where noise is low.
    """
    width = len(network.weights[-1])
    hidden = replace(
        network,
        weights=(*network.weights[:-1], np.eye(width, width + 1)),
        biases=(*network.biases[:-1], np.eye(width + 1)[-1]),
    )
    output_layer = np.append(network.weights[-1], network.biases[-1])

    def sample_activations(weight: Floats) -> tuple[Ints, Floats, Floats]:
        present = np.flatnonzero(weight)
        rows, weight = moments.subsample_events(weight[present], min(_MAX_REFIT_ROWS, _MAX_REFIT_VALUES // width))
        return present[rows], weight / weight.sum(), hidden.predict_raw(problem.x[present[rows]])

    rows, weight, values = sample_activations(problem.training)
    raw, data = (values @ output_layer)[None], problem.data.select_rows(rows, weight)
    hessian = problem.loss.compute_hessian(raw, data)[0, 0]
    variances, axes = np.linalg.eigh((values.T * hessian) @ values / hessian.sum())
    negative_gradient = -problem.loss.evaluate(raw, data)[1][0] @ values @ axes / hessian.sum()
    candidates = [
        output_layer,
        *(output_layer + axes @ (negative_gradient / (np.abs(variances) + ridge)) for ridge in _RIDGE_PENALTIES),
    ]
    rows, weight, values = sample_activations(problem.validation)
    best = min(candidates, key=lambda layer: _compute_mean_loss(problem, values @ layer[:, None], rows, weight))
    return replace(network, weights=(*network.weights[:-1], best[:-1, None]), biases=(*network.biases[:-1], best[-1:]))


def _create_optimiser(
    architecture: Architecture, schedule: TrainingSchedule, problem: TrainingProblem, rng: np.random.Generator
) -> Optimiser:
    weight = problem.training
    # The mean of a gradient that is only a statistical fluctuation is this fraction of its batch noise.
    fluctuation = math.sqrt(schedule.batch_size / count_effective_events(weight))
    threshold = min(schedule.sparsity * fluctuation, _MAX_SPARSITY_THRESHOLD)
    all_weights, input_weights = architecture.get_weight_mask(slice(None)), architecture.get_weight_mask(slice(1))
    return Optimiser(
        architecture.draw_initial_parameters(problem.loss.get_initial_prediction(problem.data), rng),
        np.stack((schedule.l1 * all_weights, schedule.l2 * all_weights, threshold * input_weights)),
        schedule.adaptive,
        schedule.learning_rate,
        schedule.momentum,
    )


def _draw_batches(weight: Floats, size: int, rng: np.random.Generator) -> Array:
    """Return one row of indices per batch. Sampling by weight avoids large steps from high-weight events."""
    count = size * math.ceil(np.count_nonzero(weight) / size)
    rows = moments.resample_rows(weight, count, rng.random())
    rng.shuffle(rows)
    return rows.reshape(-1, size)


def _compute_mean_loss(problem: TrainingProblem, raw: Floats, rows: Ints, weight: Floats) -> float:
    output = np.ascontiguousarray(raw.T, np.float32)
    return problem.loss.evaluate(output, problem.data.select_rows(rows, weight / weight.sum()))[0]


def _has_diverged(loss: float, problem: TrainingProblem, rows: Ints) -> bool:
    if loss < _DIVERGENCE_FACTOR:
        return False
    initial_predictions = np.tile(problem.loss.get_initial_prediction(problem.data), (len(rows), 1))
    return not loss < _DIVERGENCE_FACTOR * _compute_mean_loss(problem, initial_predictions, rows, np.ones(len(rows)))


def _should_stop(losses: list[float], patience: int, problem: TrainingProblem) -> bool:
    if len(losses) <= patience:
        return False
    previous_best = min(losses[:-patience])
    is_regression = problem.target.dtype.kind == "f"
    return min(losses[-patience:]) > previous_best - (2e-4 * min(previous_best, 1.0) if is_regression else 1e-4)
