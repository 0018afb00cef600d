"""The multilayer perceptron: its options, and the preprocessing of its inputs and targets."""

from dataclasses import replace
from itertools import pairwise
from typing import ClassVar, Literal, Self, override

import numpy as np
from pydantic import Field, model_validator

from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import FitResult
from hepmva.methods.neural import training_loop
from hepmva.methods.neural.backpropagation import Architecture
from hepmva.methods.neural.base import MAX_WEIGHTS, LayerWidths, NetworkLearner
from hepmva.methods.preprocessing import step_fitting
from hepmva.predictors.base import Chain
from hepmva.predictors.diagnostics import Diagnostics
from hepmva.predictors.network import DenseNetwork
from hepmva.utils import hashing
from hepmva.utils.arrays import Floats, Matrix
from hepmva.utils.options import UnitFraction
from hepmva.utils.progress import Progress
from hepmva.utils.tasks import Task

_SIGN_LAYERS = (32, 32)
_OVERTRAINING_ADVICE = "Raise sparsity or dropout, use fewer hidden units, or set early_stopping: true."


class MLPLearner(NetworkLearner):
    """A network of dense layers, trained on the cross entropy or on a regression's residuals."""

    default_epochs, default_row_budget, default_patience, min_default_batch_size = 300, 100_000_000, 10, 16

    tuning_ranges: ClassVar = {
        "hidden": [[32], [64, 64], [128, 128], [64, 64, 64]],
        "learning_rate": {"low": 0.0005, "high": 0.02, "log": True},
        "dropout": [0.0, 0.1, 0.2],
        "sparsity": {"low": 0.0, "high": 3.0},
    }

    type: Literal["mlp"] = "mlp"
    hidden: LayerWidths = Field((64, 64), description="The number of units in each hidden layer.")
    activation: Literal["auto", "relu", "smooth_relu", "tanh", "sigmoid", "softplus"] = Field(
        "auto", description="The hidden layers' activation. auto is relu, or smooth_relu for regression."
    )
    optimiser: Literal["adam", "sgd"] = Field("adam", description="Adam, or plain SGD with momentum.")
    learning_rate: float | None = Field(
        None, gt=0, le=1e6, description="The step size. Default: 0.004 for Adam and 0.05 for SGD."
    )
    momentum: float = Field(0.9, ge=0, lt=1, description="SGD's momentum, or Adam's first decay rate.")
    sparsity: float = Field(
        1.2,
        ge=0,
        le=100,
        description="Keep an input weight at 0 unless its gradient is this many standard errors from 0.",
    )
    l1: float = Field(0.0, ge=0, le=1000, description="Adds l1 |w| to the mean loss for each weight w.")
    dropout: UnitFraction = Field(0.0, ge=0, le=0.95, description="The fraction of hidden units dropped in each step.")
    batch_norm: bool = Field(False, description="Normalise each hidden layer before its activation.")

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        if (weights := sum(a * b for a, b in pairwise(self.hidden))) > MAX_WEIGHTS:
            raise ValueError(f"hidden results in {weights:,} weights, and the limit is {MAX_WEIGHTS:,}")
        if self.batch_norm and self.batch_size == 1:
            raise ValueError("batch_norm needs a batch_size of at least 2")
        return self

    @override
    def _fit_model(self, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
        lookup = step_fitting.fit_quantile_transform(data.x, data.weight, gentle=not data.classes)
        x = lookup.apply(data.x)
        impute = step_fitting.fit_imputation(x, data.weight)
        data = replace(data, x=impute.apply(x))
        network, diagnostics = (self._train_network if data.classes else self._train_regression)(data, seed, progress)
        return FitResult(Chain((lookup, impute), network), diagnostics)

    def _train_regression(self, data: TrainingSet, seed: int, progress: Progress) -> tuple[DenseNetwork, Diagnostics]:
        standardised_data, centre, spread = self.standardise_target(data)
        network, diagnostics = self._train_network(standardised_data, seed, progress)
        weights = (*network.weights[:-1], network.weights[-1] * spread)
        biases = (*network.biases[:-1], network.biases[-1] * spread + centre)
        return replace(network, weights=weights, biases=biases), diagnostics

    def _train_network(self, data: TrainingSet, seed: int, progress: Progress) -> tuple[DenseNetwork, Diagnostics]:
        rng = np.random.default_rng(hashing.hash_integers(np.zeros(1, np.int64), seed))
        problem = self._create_problem(data, lambda signs, rows: _fit_sign_logit(signs, rng))
        schedule = self._create_mlp_schedule(problem)
        network, history = training_loop.train_dense_network(
            self._create_architecture(data.x, data.output_count, data.task), schedule, problem, rng, progress
        )
        if history.validation and not data.classes:
            network = training_loop.refit_output_layer(network, problem)
        return network, self._create_diagnostics(data, history, schedule.batch_size, _OVERTRAINING_ADVICE)

    def _create_architecture(self, x: Matrix, output_count: int = 1, task: Task = "binary") -> Architecture:
        default_activation = "smooth_relu" if task == "regression" else "relu"
        activation = default_activation if self.activation == "auto" else self.activation
        return Architecture((x.shape[1], *self.hidden, output_count), activation, self.batch_norm, self.dropout)

    def _create_mlp_schedule(self, problem: training_loop.TrainingProblem) -> training_loop.TrainingSchedule:
        return self._create_schedule(
            problem,
            adaptive=self.optimiser == "adam",
            learning_rate=self.learning_rate or (0.004 if self.optimiser == "adam" else 0.05),
            momentum=self.momentum,
            l1=self.l1,
            sparsity=self.sparsity,
        )


def _fit_sign_logit(signs: training_loop.TrainingProblem, rng: np.random.Generator) -> Floats:
    learner = MLPLearner.model_validate({"hidden": _SIGN_LAYERS})
    schedule = learner._create_mlp_schedule(signs)
    network, _ = training_loop.train_dense_network(
        learner._create_architecture(signs.x), schedule, signs, rng, lambda fraction: None
    )
    return network.predict_raw(signs.x)[:, 0]
