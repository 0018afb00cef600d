"""The base class of bagging and stack: limits on nesting and fit count, and the fits of their members."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Self, override

import numpy as np
from pydantic import model_validator

from hepmva.data.extra_inputs import ExtraInput
from hepmva.data.training_set import TrainingSet
from hepmva.methods import fitting
from hepmva.methods.base import UNIFORM_PARAMETERISED_ERROR, Learner, StructureKinds
from hepmva.predictors.base import Predictor
from hepmva.utils import hashing
from hepmva.utils.arrays import Bools, Floats, Ints, Keys
from hepmva.utils.errors import InputError, prefix_errors
from hepmva.utils.progress import Progress
from hepmva.utils.tasks import Task

_MAX_DEPTH = 3
_MAX_FITS = 2000
# Each ensemble takes two levels of lists and mappings, and the innermost method up to four.
_MAX_LEVELS = 2 * _MAX_DEPTH + 4
_NESTING_ERROR = f"bagging and stack may be nested at most {_MAX_DEPTH} deep. List the inner methods in one stack."
_MAX_ATTEMPTS = 50


class Ensemble(Learner):
    """A method that fits other methods several times each."""

    tasks = ("binary", "multiclass", "regression")

    @abstractmethod
    def get_members(self) -> Mapping[str, Learner]:
        """Return the member learners by name."""

    @abstractmethod
    def get_max_fits_per_member(self) -> int:
        """Return the maximum number of times that each member is fitted."""

    @override
    def check_task(self, task: Task) -> None:
        super().check_task(task)
        for name, member in self.get_members().items():
            with self._prefix_member_errors(name, member):
                member.check_task(task)

    @override
    def select_structures(self, available: StructureKinds) -> tuple[str, ...]:
        used: list[str] = []
        for name, member in self.get_members().items():
            with self._prefix_member_errors(name, member):
                used += member.select_structures(available)
        return tuple(dict.fromkeys(used))

    @override
    def get_auxiliary_names(self) -> tuple[str, ...]:
        names = (name for member in self.get_members().values() for name in member.get_auxiliary_names())
        return tuple(dict.fromkeys(names))

    @override
    def get_member_inputs(self) -> tuple[ExtraInput, ...]:
        return tuple(request for member in self.get_members().values() for request in member.get_extra_inputs())

    @override
    def needs_variables(self) -> bool:
        return bool(self.transform) or any(member.needs_variables() for member in self.get_members().values())

    def _prefix_member_errors(self, name: str, member: Learner) -> AbstractContextManager[None]:
        return prefix_errors(f"in {self.type}, {name}" if name != member.type else f"in {self.type}")

    @override
    def describe_translation(self, row_count: int, variable_count: int, task: Task = "binary") -> str:
        members = self.get_members().items()
        return "\n".join(
            f"{name}: {line}"
            for name, member in members
            for line in member.describe_translation(row_count, variable_count, task).splitlines()
        )

    @classmethod
    @override
    def _expand(cls, value: Any) -> Any:
        """Reject deep nesting before parsing, which would be slow and could overflow the stack."""
        level = [value]
        for _ in range(_MAX_LEVELS + 1):
            level = list({id(item): item for container in level for item in _get_children(container)}.values())
        if level:
            raise ValueError(_NESTING_ERROR)
        return value

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if _get_nesting_depth(self) > _MAX_DEPTH:
            raise ValueError(_NESTING_ERROR)
        for key in ("categories", "train_on_systematics"):
            if any(getattr(member, key) for member in self.get_members().values()):
                raise ValueError(f"a member of {self.type} cannot have '{key}'. Move the key to {self.type}.")
        nested = _list_nested_members(self)
        if (self.parameterised and any(member.uniform_in for member in nested)) or (
            self.uniform_in and any(member.parameterised for member in nested)
        ):
            raise ValueError(UNIFORM_PARAMETERISED_ERROR)
        if self.transform and self.get_member_inputs():
            raise ValueError("'transform' would alter the extra inputs of its members. Move it to the members.")
        if (fit_count := _count_fits(self)) > _MAX_FITS:
            raise ValueError(
                f"this takes {fit_count:,} fits, and the limit is {_MAX_FITS:,}. Use fewer models or folds."
            )
        return self


def _get_children(value: object) -> Iterable[object]:
    return value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()


def _list_nested_members(learner: Learner) -> list[Learner]:
    members = learner.get_members().values() if isinstance(learner, Ensemble) else ()
    return [nested for member in members for nested in (member, *_list_nested_members(member))]


def _get_nesting_depth(learner: Learner) -> int:
    return 1 + max(map(_get_nesting_depth, learner.get_members().values())) if isinstance(learner, Ensemble) else 0


def _count_fits(learner: Learner) -> int:
    if not isinstance(learner, Ensemble):
        return 1
    return learner.get_max_fits_per_member() * sum(map(_count_fits, learner.get_members().values()))


def draw_uniform(
    data: TrainingSet, purpose: str, get_masks: Callable[[Floats], Iterable[Bools]], remedy: str
) -> Floats:
    """Draw a number in [0, 1) for each event, retrying until each class has a positive sum in each subset.

    Args:
        data: The events.
        purpose: The salt of the hash.
        get_masks: Maps the numbers to the masks of the training subsets.
        remedy: The last sentence of the InputError that is raised if every attempt fails.

    Returns:
        The numbers.
    """
    group = data.target if data.classes else np.zeros(len(data.weight), np.int8)
    for attempt in range(_MAX_ATTEMPTS):
        uniform = hashing.hash_to_uniform(data.key, f"{purpose} {attempt}")
        # Weights that cancel may leave a positive rounding error.
        margin = data.weight - 1e-9 * np.abs(data.weight)
        if all(np.bincount(group, margin * rows, len(data.classes)).min() > 0 for rows in get_masks(uniform)):
            return uniform
    raise InputError(f"there are too few training events to leave some out of each fit. {remedy}")


def fit_member(
    member: Learner, data: TrainingSet, rows: Bools | Ints, purpose: str, progress: Progress
) -> tuple[Predictor, str]:
    """Fit a member to a subset of the events.

    Args:
        member: The learner.
        data: All training events.
        rows: The subset.
        purpose: The salt from which the fit's seed and event keys are derived.
        progress: Called with the completed fraction.

    Returns:
        The predictor, and its advice against overtraining.
    """
    subset = data.select_rows(rows)
    seed: Keys = hashing.hash_integers(np.zeros(1, np.int64), purpose) >> np.uint64(33)
    result = fitting.fit_learner(
        member, replace(subset, key=hashing.hash_integers(subset.key, purpose)), int(seed[0]), progress
    )
    return result.predictor, result.diagnostics.against_overtraining
