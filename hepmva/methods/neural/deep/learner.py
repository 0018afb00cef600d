"""The options, input selection and fit that cnn, rnn and attention share."""

import importlib
import importlib.util
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self, override

import numpy as np
from pydantic import BeforeValidator, Field, field_validator, model_validator

from hepmva.data.features import Features, Image, select_structure_rows
from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import FitResult, NotInstalledError, StructureKinds
from hepmva.methods.neural import training_loop
from hepmva.methods.neural.base import LayerWidths, NetworkLearner
from hepmva.methods.neural.deep import initialisation
from hepmva.predictors.base import Predictor
from hepmva.predictors.combination import Combination
from hepmva.predictors.deep import DeepNetwork
from hepmva.predictors.deep.encoders import Encoder, apply_steps
from hepmva.predictors.diagnostics import LossHistory
from hepmva.runtime import threads
from hepmva.utils import hashing
from hepmva.utils.arrays import Bools, Floats, Ints
from hepmva.utils.errors import InputError, suggest_name
from hepmva.utils.options import UnitFraction, as_list
from hepmva.utils.progress import Progress
from hepmva.utils.tasks import Task

_OVERTRAINING_ADVICE = "Raise dropout or l2, use fewer units, or set early_stopping: true."
_STRUCTURE_DESCRIPTIONS = {"objects": ("a list of objects", "objects"), "image": ("an image", "images")}
"""The description of each kind of input, and the config key that declares it."""

_Names = Annotated[tuple[str, ...], BeforeValidator(as_list, json_schema_input_type=list[str] | str)]


class DeepLearner(NetworkLearner):
    """An encoder for each list or image, followed by dense layers that also take ordinary variables."""

    default_epochs, default_row_budget, default_patience, min_default_batch_size = 60, 10_000_000, 5, 32

    structure_kind: ClassVar[Literal["objects", "image"]]
    default_classifier_dropout: ClassVar[float] = 0.0
    """Regression has no dropout by default, because it would shrink the predictions."""

    inputs: _Names | None = Field(
        None, description="The lists or images to learn from, by name. Default: all of the kind that it reads."
    )
    variables: _Names | None = Field(
        None, description="The ordinary variables that the hidden layers also take: [] for none. Default: all."
    )
    hidden: LayerWidths = Field((64,), description="The number of units in each of the last, dense layers.")
    learning_rate: float = Field(0.006, gt=0, le=1e6, description="Adam's step size.")
    gradient_clip: float | None = Field(
        1.0, gt=0, description="The maximum norm of the gradient of the mean loss. null for no limit."
    )
    dropout: Annotated[UnitFraction, Field(ge=0, le=0.95)] | None = Field(
        None,
        description="The fraction of the dense layers' inputs dropped in each step. Default: 0.1 for a cnn "
        "classifier, and otherwise 0.",
    )
    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto", description="Where to train. auto uses a GPU if there is one. Scoring is always on the CPU."
    )

    @field_validator("device", mode="before")
    @classmethod
    def _normalise_device(cls, value: object) -> object:
        return "cuda" if str(value).lower() == "gpu" else value

    @model_validator(mode="after")
    def _validate_inputs(self) -> Self:
        if self.inputs == ():
            raise ValueError("inputs is empty. Name at least one, or leave the key out.")
        if self.transform and self.variables is not None:
            raise ValueError("transform acts on all ordinary variables, so it cannot go with variables. Remove one.")
        return self

    @override
    def check_task(self, task: Task) -> None:
        super().check_task(task)
        self._require_torch(importlib.util.find_spec)

    @override
    def needs_variables(self) -> bool:
        return bool(self.transform or self.variables)

    @override
    def check_variables(self, names: Sequence[str], expressions: Sequence[str]) -> None:
        self._select_variables(names, expressions)

    @override
    def select_structures(self, available: StructureKinds) -> tuple[str, ...]:
        suitable = tuple(name for name, kind in available.items() if kind == self.structure_kind)
        description, key = _STRUCTURE_DESCRIPTIONS[self.structure_kind]
        if not suitable:
            raise InputError(f"{self.type} learns from {description}, and there is none. Declare one under '{key}'.")
        for name in self.inputs or ():
            if name not in suitable:
                actual = (
                    _STRUCTURE_DESCRIPTIONS[available[name]][0] if name in available else f"not declared under '{key}'"
                )
                raise InputError(
                    f"{self.type} learns from {description}, and '{name}' is {actual}. {suggest_name(name, suitable)}"
                )
        return tuple(dict.fromkeys(self.inputs or suitable))

    @override
    def _fit_model(self, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
        if self.dropout is None:
            dropout = self.default_classifier_dropout if data.classes else 0.0
            return self.model_copy(update={"dropout": dropout})._fit_model(data, seed, progress)
        self._require_torch(importlib.import_module)
        from hepmva.methods.neural.deep import backend

        device = backend.describe_device(backend.select_device(self.device))
        rng = np.random.default_rng(hashing.hash_integers(np.zeros(1, np.int64), seed))
        data, centre, spread = (data, 0.0, 1.0) if data.classes else self.standardise_target(data)
        encoders, joined = self._create_encoders(data, rng), self._select_variables(data.names, data.expressions)
        steps = initialisation.fit_variable_scaling(data, joined)
        scaled = {encoder.source: encoder.scale_structure(data.structures[encoder.source]) for encoder in encoders}

        def fit_sign_logit(signs: training_loop.TrainingProblem, rows: Bools) -> Floats:
            network, _ = self._train_network(
                encoders, Features(signs.x, select_structure_rows(scaled, rows)), signs, rng, lambda fraction: None
            )
            return network.predict_raw_features(Features(signs.x, select_structure_rows(data.structures, rows)))[:, 0]

        x = apply_steps(steps, data.x[:, joined])
        problem = self._create_problem(replace(data, x=x), fit_sign_logit)
        network, history = self._train_network(encoders, Features(x, scaled), problem, rng, progress)
        predictor: Predictor = replace(network, columns=data.x.shape[1], joined=joined, steps=steps)
        if not data.classes:
            predictor = Combination((predictor,), np.array([spread]), np.array([centre]))
        batch_size = self._create_schedule(problem, learning_rate=self.learning_rate).batch_size
        diagnostics = self._create_diagnostics(data, history, batch_size, _OVERTRAINING_ADVICE)
        parameter_count = sum(layer.weights.size + layer.biases.size for layer in network.layers)
        notes = (f"It has {parameter_count:,} parameters, and was trained on {device}.", *diagnostics.notes)
        return FitResult(predictor, diagnostics.model_copy(update={"notes": notes}))

    @abstractmethod
    def _create_encoder(self, name: str, structure: Any, data: TrainingSet, rng: np.random.Generator) -> Encoder[Any]:
        """Return an encoder with fitted input scaling and random layers."""

    def _uses_batch_norm(self) -> bool:
        return False

    def _require_torch(self, find_module: Callable[[str], object]) -> None:
        try:
            module = find_module("torch")
        except ImportError:
            module = None
        if not module:
            raise NotInstalledError(
                f'{self.type} needs PyTorch for training. Run `pip install ".[deep]"` in hepmva\'s checkout.'
            )

    def _create_encoders(self, data: TrainingSet, rng: np.random.Generator) -> list[Encoder[Any]]:
        kinds: StructureKinds = {
            name: "image" if isinstance(structure, Image) else "objects" for name, structure in data.structures.items()
        }
        encoders = []
        for name in self.select_structures(kinds):
            structure = data.structures[name]
            if not len(structure.values):
                raise InputError(f"'{name}' is empty in every training event. Check its cut and its expressions.")
            encoders.append(self._create_encoder(name, structure, data, rng))
        return encoders

    def _select_variables(self, names: Sequence[str], expressions: Sequence[str]) -> Ints:
        if self.variables is None:
            return np.arange(len(names))
        indices = {name: index for labels in (expressions, names) for index, name in enumerate(labels)}
        for name in self.variables:
            if name not in indices:
                raise InputError(f"variables: '{name}' is not an input variable. {suggest_name(name, names)}")
        return np.unique(np.array([indices[name] for name in self.variables], np.int64))

    def _train_network(
        self,
        encoders: Sequence[Encoder[Any]],
        scaled: Features,
        problem: training_loop.TrainingProblem,
        rng: np.random.Generator,
        progress: Progress,
    ) -> tuple[DeepNetwork, LossHistory]:
        from hepmva.methods.neural.deep import backend, trainer

        initial_network = initialisation.create_initial_network(encoders, self.hidden, problem, rng)
        schedule = self._create_schedule(problem, learning_rate=self.learning_rate)
        options = trainer.DeepTrainingOptions(
            backend.select_device(self.device), self._uses_batch_norm(), self.dropout or 0.0, self.gradient_clip
        )
        with backend.create_executor(threads.get_thread_count()) as executor:
            deep_trainer = trainer.DeepTrainer(initial_network, scaled, problem, schedule, options, rng, executor)
            return training_loop.run_epochs(deep_trainer, schedule, problem, rng, progress)
