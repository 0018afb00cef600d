"""The initial state of a deep network: fitted input scaling and random layers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hepmva.data.features import Image, ObjectList
from hepmva.data.training_set import TrainingSet
from hepmva.methods.neural.base import MAX_WEIGHTS
from hepmva.methods.neural.training_loop import TrainingProblem
from hepmva.methods.preprocessing import moments, step_fitting
from hepmva.predictors.base import Step
from hepmva.predictors.deep import DeepNetwork, Layer
from hepmva.predictors.deep.encoders import Encoder, compress_values
from hepmva.predictors.deep.operations import get_dense_shapes
from hepmva.predictors.transforms import Impute, Lookup, Scale
from hepmva.utils.arrays import Floats, Ints, Matrix
from hepmva.utils.errors import InputError

RELU_GAIN = math.sqrt(2)
"""The gain that preserves the variance of values through a ReLU layer (He et al., arXiv:1502.01852)."""
SMALL_GAIN = 0.1
"""The gain of a layer whose initial output should be small."""
_BIAS_SCALE = 0.1
_MAX_DISCRETE_VALUES = 32
_MAX_SAMPLE_SIZE = 1 << 15
"""The maximum number of objects or pixels that a scaling is fitted to."""


def fit_variable_scaling(data: TrainingSet, joined: Ints) -> tuple[Step, ...]:
    """Return the steps that scale and impute the columns `joined` of `data`."""
    x = data.x[:, joined]
    return (
        _append_imputation(x, step_fitting.fit_quantile_transform(x, data.weight, gentle=not data.classes))
        if len(joined)
        else ()
    )


def fit_list_scaling(objects: ObjectList, data: TrainingSet) -> tuple[Step, ...]:
    """Return the steps that scale and impute the features of `objects`, with the weights of `data`."""
    sample, draws = _subsample_structure(objects, data.weight)
    # The map is constant outside the fitted range, so the sample must include the extreme values.
    sample = np.vstack((sample, np.fmin.reduce(objects.values), np.fmax.reduce(objects.values)))
    lookup = step_fitting.fit_quantile_transform(
        sample, np.append(draws, [draws.min()] * 2), not data.classes, _MAX_DISCRETE_VALUES
    )
    return _append_imputation(objects.values, lookup)


def _append_imputation(x: Matrix, lookup: Lookup) -> tuple[Step, ...]:
    """Impute missing values with 0, which is the mean of a column after the quantile transform."""
    return lookup, Impute(np.zeros(lookup.output_count), step_fitting.find_indicator_columns(x))


def _subsample_structure(structure: ObjectList | Image, weight: Floats) -> tuple[Matrix, Floats]:
    rows, draws = moments.subsample_events(np.repeat(np.abs(weight), np.diff(structure.offsets)), _MAX_SAMPLE_SIZE)
    return structure.values[rows], draws


def compute_pooling_factor(objects: ObjectList) -> float:
    """Return 1 / the RMS list length of `objects`, which scales sums over objects to about 1."""
    return float(np.mean(np.diff(objects.offsets) ** 2.0) ** -0.5)


def fit_image_scaling(image: Image, weight: Floats) -> tuple[Floats, Scale]:
    """Return each channel's median non-zero magnitude, and the scaling of the compressed pixels.

    Args:
        image: The training images.
        weight: The weight of each event.
    """
    sample, draws = _subsample_structure(image, weight)
    sizes = moments.compute_quantiles(np.where(sample != 0, np.abs(sample), np.nan), draws, [0.5])[0]
    unit = np.where(sizes > 0, sizes, 1.0)
    occupancy = len(image.values) / (len(image) * math.prod(image.shape))
    # One row of zeros represents all empty pixels.
    values = np.vstack((compress_values(sample, unit), np.zeros((1, len(unit)), np.float32)))
    return unit, step_fitting.fit_scale(values, np.append(occupancy * draws / draws.sum(), 1 - occupancy))


def create_random_layers(
    shapes: Sequence[tuple[int, ...]], gains: Sequence[float], rng: np.random.Generator
) -> tuple[Layer, ...]:
    """Draw layers of `shapes` from `rng`, with standard deviations of `gains` / sqrt(inputs).

    The biases are non-zero, so that an object whose scaled features are all 0 still contributes.
    """
    if (count := sum(map(math.prod, shapes))) > MAX_WEIGHTS:
        raise InputError(
            f"these layers have {count:,} weights, and the limit is {MAX_WEIGHTS:,}. "
            "Use fewer units, or pool an image more."
        )
    return tuple(
        Layer(
            rng.standard_normal(shape, np.float32) * (gain / math.sqrt(math.prod(shape[1:]))),
            rng.standard_normal(shape[0], np.float32) * (gain * _BIAS_SCALE),
        )
        for shape, gain in zip(shapes, gains, strict=True)
    )


def create_initial_network(
    encoders: Sequence[Encoder[Any]], hidden: Sequence[int], problem: TrainingProblem, rng: np.random.Generator
) -> DeepNetwork:
    """Return an untrained network whose output is close to the best constant.

    Args:
        encoders: The encoders of the lists or images.
        hidden: The width of each hidden dense layer.
        problem: The training events. The dense layers take all of its variables, unscaled.
        rng: Draws the weights.
    """
    initial_prediction, columns = problem.loss.get_initial_prediction(problem.data), problem.x.shape[1]
    shapes = get_dense_shapes(
        sum(encoder.output_count for encoder in encoders) + columns, (*hidden, len(initial_prediction))
    )
    head = create_random_layers(shapes, [*[RELU_GAIN] * len(hidden), SMALL_GAIN], rng)
    head[-1].biases[:] = initial_prediction
    return DeepNetwork(tuple(encoders), columns, np.arange(columns), (), head)
