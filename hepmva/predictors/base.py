"""The base classes of fitted forms.

A form is a frozen dataclass. Its fields are numeric arrays, numbers, strings, None, other forms, or
tuples of these, and they are what a model file stores: renaming one changes the file format.
Kernels do not check bounds, so `__post_init__` must `require` whatever they rely on.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, override

import numpy as np

from hepmva.data.features import Features
from hepmva.runtime import threads
from hepmva.utils.arrays import Array, Floats, Ints, Matrix
from hepmva.utils.errors import InputError

# Steps such as polynomial widen the matrix, so a chain works on a block of events at a time.
_CHAIN_BLOCK_SIZE = 1 << 16


def require(condition: object, message: str) -> None:
    """Raise an InputError with `message` unless `condition` holds. It validates fields read from a model file."""
    if not condition:
        raise InputError(f"the model is inconsistent: {message}")


def map_row_blocks(function: Callable[[Matrix], Floats], x: Matrix, block_size: int) -> Floats:
    """Apply `function` in parallel to blocks of `block_size` rows of `x`, and concatenate the results."""
    blocks = threads.split_into_blocks(len(x), block_size) or [slice(0, 0)]
    return np.concatenate(threads.parallel_map(lambda block: function(x[block]), blocks))


class Form(ABC):
    """A fitted object that a model file can store."""

    form: ClassVar[str]
    """The name that identifies the class in model files."""

    @property
    @abstractmethod
    def input_count(self) -> int:
        """The number of input columns."""

    def require_columns(self, x: Matrix) -> None:
        """Raise an InputError unless `x` has `input_count` columns."""
        require(x.shape[1] == self.input_count, f"'{self.form}' expects {self.input_count} variables, got {x.shape[1]}")


class Step(Form):
    """A fitted transform of the input variables."""

    @property
    @abstractmethod
    def output_count(self) -> int:
        """The number of output columns."""

    @abstractmethod
    def apply(self, x: Matrix) -> Matrix:
        """Return the transformed rows of `x`, each independent of the others. `x` is not modified."""


class Predictor(Form):
    """A fitted function from input variables to raw predictions."""

    @property
    def structures(self) -> tuple[str, ...]:
        """The names of the object lists and images that `predict_raw_features` needs."""
        return ()

    @abstractmethod
    def predict_raw(self, x: Matrix) -> Floats:
        """Return finite raw predictions of shape (events, outputs) for `x`, independent of the batch.

        For binary classification, the single output estimates the log likelihood ratio. For multiclass, each
        output is a class's log likelihood up to a common term. For regression it is the target.
        """

    def predict_raw_features(self, features: Features) -> Floats:
        """Return `predict_raw` for `features`, which may include object lists and images."""
        return self.predict_raw(features.x)

    def quantise_input(self, column: int, values: Array) -> Array:
        """Map `values` of the input `column` to numbers that are equal only if no prediction distinguishes them."""
        return values

    def log_density(self, x: Matrix) -> Floats:
        """Return each class's log density at `x`, with shape (events, classes) and background before signal."""
        raise InputError("this method estimates no densities. Use likelihood, histogram, knn or kde.")


@dataclass(frozen=True, eq=False)
class Chain(Predictor):
    """A sequence of transforms followed by a predictor."""

    form = "chain"
    steps: tuple[Step, ...]
    predictor: Predictor

    def __post_init__(self) -> None:
        require(self.steps, "a chain has no steps")
        for step, following in zip(self.steps, (*self.steps[1:], self.predictor), strict=True):
            require(step.output_count == following.input_count, "a transform's outputs do not match what follows it")

    @property
    @override
    def input_count(self) -> int:
        return self.steps[0].input_count

    def transform(self, x: Matrix) -> Matrix:
        """Return `x` after all the steps."""
        for step in self.steps:
            x = step.apply(x)
        return x

    @property
    @override
    def structures(self) -> tuple[str, ...]:
        return self.predictor.structures

    @override
    def predict_raw(self, x: Matrix) -> Floats:
        return self.predict_raw_features(Features(x))

    @override
    def predict_raw_features(self, features: Features) -> Floats:
        blocks = threads.split_into_blocks(len(features), _CHAIN_BLOCK_SIZE) or [slice(0, 0)]
        parts = (features[block] for block in blocks)
        return np.concatenate(
            [self.predictor.predict_raw_features(Features(self.transform(part.x), part.structures)) for part in parts]
        )

    @override
    def log_density(self, x: Matrix) -> Floats:
        """Return the log densities of the transformed variables."""
        return self.predictor.log_density(self.transform(x))


@dataclass(frozen=True, eq=False)
class Select(Step):
    """The `columns` of `width` inputs, unchanged. There may be none."""

    form = "select"
    width: int
    columns: Ints

    def __post_init__(self) -> None:
        columns = self.columns
        is_valid = isinstance(self.width, int) and isinstance(columns, np.ndarray) and columns.dtype.kind == "i"
        require(
            is_valid and columns.ndim == 1 and ((columns >= 0) & (columns < self.width)).all(),
            "a selection must name columns",
        )

    @property
    @override
    def input_count(self) -> int:
        return self.width

    @property
    @override
    def output_count(self) -> int:
        return len(self.columns)

    @override
    def apply(self, x: Matrix) -> Matrix:
        self.require_columns(x)
        return x.take(self.columns, axis=1)


def select_inputs(predictor: Predictor, input_count: int, columns: Sequence[int]) -> Predictor:
    """Return a predictor of `input_count` inputs that passes only their `columns` to `predictor`."""
    if list(columns) == list(range(input_count)):
        return predictor
    return Chain((Select(input_count, np.array(columns, np.int64)),), predictor)
