"""The training options, loss and validation split that mlp and the deep networks share."""

import math
from collections.abc import Callable
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator, Field

from hepmva.data.training_set import TrainingSet
from hepmva.methods.losses import LogisticLoss, Loss, ScaleFreeHuberLoss, get_default_loss
from hepmva.methods.negative_weights import SIGNS_NOTE, compute_positive_weights
from hepmva.methods.neural.training_loop import TrainingProblem, TrainingSchedule
from hepmva.methods.penalty.learner import PenalisableLearner
from hepmva.predictors.diagnostics import Diagnostics, LossHistory
from hepmva.utils import hashing
from hepmva.utils.arrays import Array, Bools, Floats
from hepmva.utils.options import UnitFraction, as_list

MAX_WEIGHTS = 20_000_000
_VALIDATION_FRACTION = 0.15
_MIN_VALIDATION_ROWS = 5
_PENALTY_BATCH_SIZE, _MIN_PENALTY_STEPS = 1024, 2000

type _SignLogitFitter = Callable[[TrainingProblem, Bools], Floats]
"""Fits a problem that consists of the masked rows, and returns the logit of each."""


def _parse_layer_values(value: object) -> object:
    """Accept a list, a single number, or TMVA's comma-separated text such as "64,32"."""
    return as_list(value.split(",") if isinstance(value, str) else value)


PER_LAYER_VALIDATOR = BeforeValidator(_parse_layer_values, json_schema_input_type=list[int] | int | str)
LayerWidths = Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], Field(max_length=32), PER_LAYER_VALIDATOR]


class NetworkLearner(PenalisableLearner):
    """A method that is trained by stochastic gradient descent."""

    default_epochs: ClassVar[int]
    default_row_budget: ClassVar[int]
    """The default number of epochs falls, to at least 10, to keep epochs * rows below this."""
    default_patience: ClassVar[int]
    min_default_batch_size: ClassVar[int]

    epochs: int | None = Field(
        None,
        ge=1,
        le=100_000,
        description="The maximum number of passes over the events. Default: 300 for mlp, falling to 10 for 10 million "
        "events; 60 for the deep networks, falling to 10 for a million.",
    )
    batch_size: int | None = Field(
        None,
        ge=1,
        le=1 << 20,
        description="The number of events per step. Default: from 16 (32 for the deep networks) to 1024, "
        "growing with the sample; 1024 with `uniformity: penalty`.",
    )
    early_stopping: bool = Field(
        True, description="Split off a validation set, and keep the epoch with the lowest validation loss."
    )
    patience: int | None = Field(
        None,
        ge=1,
        le=100_000,
        description="Stop after this many epochs without improvement. Default: 10 (5 for the deep networks), "
        "or enough for 500 steps.",
    )
    validation_fraction: UnitFraction = Field(
        _VALIDATION_FRACTION, gt=0, lt=1, description="The fraction of training events in the validation set."
    )
    l2: float = Field(0.0, ge=0, le=1000, description="Adds l2 w^2 / 2 to the mean loss for each weight w.")

    def create_loss(self, data: TrainingSet) -> Loss:
        """Return the loss to minimise on `data`."""
        return ScaleFreeHuberLoss() if self.loss == "huber" else self._create_flatness_loss() or get_default_loss(data)

    def _create_problem(self, data: TrainingSet, fit_signs: _SignLogitFitter) -> TrainingProblem:
        """Make the weights positive, and split off a validation set unless either set would be too small."""
        uniform = hashing.hash_to_uniform(data.key, "validation")

        def fit_sign_logit(signs: TrainingSet) -> Floats:
            rows = signs.weight > 0
            is_validation, magnitude = uniform[rows] < _VALIDATION_FRACTION, signs.weight[rows]
            is_validation &= not is_validation.all()
            return fit_signs(
                TrainingProblem(
                    signs.x[rows],
                    signs.target[rows],
                    magnitude * ~is_validation,
                    magnitude * is_validation,
                    LogisticLoss(),
                ),
                rows,
            )

        weight = compute_positive_weights(data, fit_sign_logit)
        group = data.target if data.classes else np.zeros(len(uniform), np.int8)
        is_validation = uniform < self.validation_fraction * self.early_stopping
        is_validation &= _can_validate(group, is_validation)
        training, validation = (
            _balance_classes(group, weight * ~is_validation),
            _balance_classes(group, weight * is_validation),
        )
        return TrainingProblem(data.x, data.target, training, validation, self.create_loss(data), data.auxiliary)

    def _create_schedule(self, problem: TrainingProblem, **optimiser_options: Any) -> TrainingSchedule:
        row_count = int(np.count_nonzero(problem.training))
        sqrt_batch_size = 2 ** round(math.log2(row_count) / 2)
        batch_size, min_steps = min(max(sqrt_batch_size, self.min_default_batch_size), 1024), 0
        if self.uniformity_strength and problem.auxiliary:
            # Each batch must resolve the quantiles of the score in every range of the spectators.
            batch_size, min_steps = _PENALTY_BATCH_SIZE, _MIN_PENALTY_STEPS
        batch_size = min(self.batch_size or batch_size, row_count)
        epochs = min(max(self.default_row_budget // row_count, 10), self.default_epochs)
        return TrainingSchedule(
            epochs=self.epochs or max(epochs, min_steps * batch_size // row_count),
            batch_size=batch_size,
            patience=self.patience or max(self.default_patience, 500 // math.ceil(row_count / batch_size)),
            l2=self.l2,
            **optimiser_options,
        )

    def _create_diagnostics(self, data: TrainingSet, history: LossHistory, batch_size: int, advice: str) -> Diagnostics:
        notes = []
        if self.early_stopping and not history.validation:
            notes.append("There were too few events for a validation set, so there was no early stopping.")
        notes.append(f"Kept epoch {history.kept} of {len(history.steps)}, trained in batches of {batch_size}.")
        if (data.weight < 0).any():
            notes.append(SIGNS_NOTE)
        return Diagnostics(history=history, notes=tuple(notes), against_overtraining=advice)


def _can_validate(group: Array, is_validation: Bools) -> bool:
    counts = np.bincount(2 * group + is_validation, minlength=2 * group.max() + 2)
    return bool(counts.min() >= _MIN_VALIDATION_ROWS)


def _balance_classes(group: Array, weight: Floats) -> Floats:
    """Rescale each class to a total weight of 1, which the validation split would otherwise change."""
    return weight / np.bincount(group, weight)[group] if weight.any() else weight
