"""The weighted rows that a learner is fitted to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from hepmva.data.extra_inputs import ExtraInput
from hepmva.data.features import Features, Structures, select_structure_rows
from hepmva.utils.arrays import Array, Bools, Floats, Ints, Keys, Matrix
from hepmva.utils.errors import InputError, suggest_name
from hepmva.utils.tasks import BINARY_CLASSES, Task


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The inputs, targets and weights of the training rows.

    When a learner receives them, no weight is zero, the mean weight is 1, and all classes' signed
    weights have the same sum.
    """

    x: Matrix
    target: Array
    """int8 indices into `classes` or, for regression, finite float64 values."""
    weight: Floats
    key: Keys
    """A seeded hash that the rows of one event share. Sample events with `hash_to_uniform`."""
    task: Task = "binary"
    classes: tuple[str, ...] = BINARY_CLASSES
    """Empty for regression."""
    names: tuple[str, ...] = ()
    """The column names. `fit_learner` generates them if there are none."""
    expressions: tuple[str, ...] = ()
    """The expression of each column. Empty after a transform."""
    sentinel_tests: tuple[str | None, ...] = ()
    """Each column's result of `build_sentinel_condition`, or empty."""
    structures: Structures = field(default_factory=dict)
    auxiliary: Mapping[str, Array] = field(default_factory=dict)
    """Per-row columns that training reads and scoring does not, such as a spectator."""
    requested_names: Mapping[ExtraInput, tuple[str, ...]] = field(default_factory=dict)
    """The names of the columns of `x` that each of the learner's extra inputs resolves to."""
    reserved_names: tuple[str, ...] = ()
    """The columns of `x` that are only for wrappers. `fit_learner` hides them from the method."""
    has_varied_events: bool = False
    """Whether the rows are those that `train_on_systematics` asks for."""

    @property
    def features(self) -> Features:
        """The variables, object lists and images."""
        return Features(self.x, self.structures)

    @property
    def output_count(self) -> int:
        """The number of raw values that a predictor must give."""
        return len(self.classes) if self.task == "multiclass" else 1

    def find_columns(self, request: ExtraInput) -> list[int]:
        """Return the indices of the columns of `x` that hold `request`, or raise an InputError."""
        names = self.requested_names.get(request, (request.text,))
        for name in names:
            if name not in self.names:
                raise InputError(f"'{name}' is not among the input columns. {suggest_name(name, self.names)}")
        return [self.names.index(name) for name in names]

    def release_columns(self, columns: Sequence[int]) -> Self:
        """Return the training set in which the method trains on the reserved `columns` too."""
        released = {self.names[column] for column in columns}
        return replace(self, reserved_names=tuple(name for name in self.reserved_names if name not in released))

    def select_columns(self, columns: Sequence[int]) -> Self:
        """Return the training set with only the `columns` of `x`, in that order."""

        def select_items[Item](items: tuple[Item, ...]) -> tuple[Item, ...]:
            return tuple(items[column] for column in columns) if items else ()

        return replace(
            self,
            x=self.x.take(np.array(columns, np.intp), axis=1),
            names=select_items(self.names),
            expressions=select_items(self.expressions),
            sentinel_tests=select_items(self.sentinel_tests),
        )

    def select_rows(self, rows: Bools | Ints) -> Self:
        """Return the training set of `rows`, a mask or an index array. Weights are not renormalised."""
        return replace(
            self,
            x=self.x[rows],
            target=self.target[rows],
            weight=self.weight[rows],
            key=self.key[rows],
            structures=select_structure_rows(self.structures, rows),
            auxiliary={name: column[rows] for name, column in self.auxiliary.items()},
        )
