"""Forms that select or transform the outputs of predictors, mostly for models imported from TMVA or another library."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import override

import numpy as np

from hepmva.data.extra_inputs import assign_categories
from hepmva.data.features import Features
from hepmva.predictors.base import Predictor, Step, map_row_blocks, require
from hepmva.predictors.network import ACTIVATIONS
from hepmva.predictors.transforms import multiply_rowwise, require_finite, require_indices
from hepmva.utils.arrays import Floats, Ints, Matrix

_BLOCK_SIZE = 1 << 13


def _apply_softmax(z: Floats) -> Floats:
    odds = np.exp(z - z.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def _get_activation(name: str) -> Callable[[Floats], Floats]:
    return lambda z: ACTIVATIONS[name](z, np.empty_like(z))


FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    **{name: _get_activation(name) for name in ("linear", "relu", "sigmoid", "tanh")},
    "abs": np.abs,
    "clip": lambda z: np.clip(z, -1.0, 1.0),
    "exp": np.exp,
    "gaussian": lambda z: np.exp(-0.5 * np.square(z)),
    "softmax": _apply_softmax,
    "square": np.square,
}


def _require_predictor(predictor: object) -> None:
    require(isinstance(predictor, Predictor), "a response has no predictor")


@dataclass(frozen=True, eq=False)
class Mapped(Predictor):
    """function(the predictor's outputs), and then @ weights + biases if there are any."""

    form = "mapped"
    predictor: Predictor
    function: str
    weights: Floats | None = None
    biases: Floats | None = None

    def __post_init__(self) -> None:
        _require_predictor(self.predictor)
        require(self.function in FUNCTIONS, f"a response has the unknown function '{self.function}'")
        require((self.weights is None) == (self.biases is None), "a response's layer is incomplete")
        if self.weights is not None and self.biases is not None:
            require_finite(self.weights, 2, "a response's weights")
            require_finite(self.biases, 1, "a response's biases")
            require(self.weights.shape[1] == len(self.biases), "a response needs a bias for each output")

    @property
    @override
    def input_count(self) -> int:
        return self.predictor.input_count

    @override
    def predict_raw(self, x: Matrix) -> Floats:
        values = FUNCTIONS[self.function](self.predictor.predict_raw(x))
        if self.weights is None or self.biases is None:
            return values
        require(values.shape[1] == len(self.weights), "a response's layers do not fit together")
        return multiply_rowwise(values, self.weights, self.biases)

    @override
    def log_density(self, x: Matrix) -> Floats:
        return self.predictor.log_density(x)


@dataclass(frozen=True, eq=False)
class Rescaled(Predictor):
    """The predictor's outputs, rounded to float32 and sent through steps, of which there may be none."""

    form = "rescaled"
    predictor: Predictor
    steps: tuple[Step, ...]

    def __post_init__(self) -> None:
        _require_predictor(self.predictor)
        require(all(isinstance(step, Step) for step in self.steps), "a rescaling holds more than transforms")

    @property
    @override
    def input_count(self) -> int:
        return self.predictor.input_count

    @override
    def predict_raw(self, x: Matrix) -> Floats:
        values = self.predictor.predict_raw(x).astype(np.float32, order="C")
        for step in self.steps:
            values = step.apply(values)
        return values.astype(np.float64)


@dataclass(frozen=True, eq=False)
class RoundedLinear(Predictor):
    """biases + x @ weights, rounded to float32 at the start and after each input's term is added.

    That rounding is well above 1e-5 for an input that is far from 0 compared with its spread.
    """

    form = "rounded_linear"
    weights: Floats
    """Shape (inputs, outputs)."""
    biases: Floats

    def __post_init__(self) -> None:
        require_finite(self.weights, 2, "a linear model's weights")
        require_finite(self.biases, 1, "a linear model's biases")
        require(self.weights.shape[1] == len(self.biases), "a linear model needs a bias for each output")

    @property
    @override
    def input_count(self) -> int:
        return len(self.weights)

    @override
    def predict_raw(self, x: Matrix) -> Floats:
        total = np.tile(self.biases.astype(np.float32), (len(x), 1))
        for column, weights in zip(x.T, self.weights, strict=True):
            total += column[:, None] * weights
        return total.astype(np.float64)


@dataclass(frozen=True, eq=False)
class CentralMean(Predictor):
    """The unweighted mean of the outputs around their weighted median.

    With the n outputs in stable ascending order, the median is the first at which the running sum of
    weights exceeds half their total. The mean includes up to n // 6 outputs on either side of it.
    """

    form = "central_mean"
    predictor: Predictor
    weights: Floats

    def __post_init__(self) -> None:
        _require_predictor(self.predictor)
        require_finite(self.weights, 1, "a median's weights")
        require(self.weights.sum() > 0, "a median's weights must have a positive sum")

    @property
    @override
    def input_count(self) -> int:
        return self.predictor.input_count

    @override
    def predict_raw(self, x: Matrix) -> Floats:
        values, count = self.predictor.predict_raw(x), len(self.weights)
        require(values.shape[1] == count, "a median needs a weight for each output")
        order = np.argsort(values, axis=1, kind="stable")
        exceeds_half = np.cumsum(self.weights[order], axis=1) > np.cumsum(self.weights)[-1] / 2
        is_central = np.abs(np.arange(count) - exceeds_half.argmax(axis=1, keepdims=True)) <= count // 6
        ordered = np.take_along_axis(values, order, axis=1)
        return np.asarray(ordered.mean(axis=1, keepdims=True, where=is_central))


@dataclass(frozen=True, eq=False)
class Router(Predictor):
    """Each event is scored by the predictor of its category.

    One input for each predictor is a flag, and an event is in a category if its flag is above 0.5.
    Each predictor takes all the inputs.
    """

    form = "router"
    predictors: tuple[Predictor, ...]
    otherwise: float | None
    """The output for an event in no category. None means NaN."""
    names: tuple[str, ...] = ()
    """The name of each category. An event in several is scored by the first, or gets NaN if there are no names."""
    flags: Ints | None = None
    """The column of each flag. By default they are the last inputs."""

    def __post_init__(self) -> None:
        require(self.predictors, "there are no categories")
        require(isinstance(self.otherwise, float | None), "the categories have no default")
        for predictor in self.predictors:
            _require_predictor(predictor)
            require(predictor.input_count == self.input_count, "the categories' inputs differ")
        require_indices(self.flag_columns, 1, range(self.input_count), "the categories' flags")
        require(len(self.flag_columns) == len(self.predictors), "each category needs a flag")
        require(len(self.names) in (0, len(self.predictors)), "each category needs a name")

    @property
    def flag_columns(self) -> Ints:
        """The input column of each category's flag."""
        return self.input_count + np.arange(-len(self.predictors), 0) if self.flags is None else self.flags

    @property
    @override
    def structures(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for predictor in self.predictors for name in predictor.structures))

    @property
    @override
    def input_count(self) -> int:
        return self.predictors[0].input_count

    @override
    def predict_raw(self, x: Matrix) -> Floats:
        return self.predict_raw_features(Features(x))

    @override
    def predict_raw_features(self, features: Features) -> Floats:
        in_category = features.x[:, self.flag_columns] > 0.5
        assigned = assign_categories(in_category)
        parts = [item.predict_raw_features(features[assigned == index]) for index, item in enumerate(self.predictors)]
        require(len({part.shape[1] for part in parts}) == 1, "the categories' outputs differ in number")
        values = np.full((len(features), parts[0].shape[1]), self.otherwise, np.float64)
        for index, part in enumerate(parts):
            values[assigned == index] = part
        if not self.names:
            values[in_category.sum(axis=1) > 1] = np.nan
        return values


@dataclass(frozen=True, eq=False)
class Guarded(Predictor):
    """The predictor's outputs, or `missing` for an event with a missing input or a non-finite output."""

    form = "guarded"
    predictor: Predictor
    missing: float | None
    """The placeholder output. None means NaN."""

    def __post_init__(self) -> None:
        _require_predictor(self.predictor)
        require(isinstance(self.missing, float | None), "there is no result for missing values")

    @property
    @override
    def input_count(self) -> int:
        return self.predictor.input_count

    @override
    def predict_raw(self, x: Matrix) -> Floats:
        self.require_columns(x)
        # Blocks also bound the memory of the inner forms: a column for each tree, neuron or Fisher cut.
        return map_row_blocks(self._predict_block, x, _BLOCK_SIZE)

    def _predict_block(self, x: Matrix) -> Floats:
        is_invalid = np.zeros(len(x), np.bool_)
        if np.isnan(x.min(initial=0.0)):
            is_invalid |= np.isnan(x).any(axis=1)
            x = np.nan_to_num(x)
        with np.errstate(all="ignore"):
            values = self.predictor.predict_raw(x)
        is_invalid |= ~np.isfinite(values).all(axis=1)
        return np.where(is_invalid[:, None], np.nan if self.missing is None else self.missing, values)
