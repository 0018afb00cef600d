"""The optimisation steps of a deep network, for `training_loop.run_epochs`.

PyTorch only computes gradients. On a CPU each batch is split into parts, whose number depends only on the amount of
work. Each part runs on one thread, and the gradients are summed in order, so results do not depend on the number of
threads.
"""

import itertools
import math
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from hepmva.data.features import Features
from hepmva.methods.neural.deep import backend
from hepmva.methods.neural.optimiser import Optimiser
from hepmva.methods.neural.training_loop import TrainingProblem, TrainingSchedule
from hepmva.methods.preprocessing import moments
from hepmva.predictors.deep import DeepNetwork, Layer
from hepmva.predictors.deep.operations import EPSILON
from hepmva.runtime import threads
from hepmva.utils.arrays import Array, Floats, Ints

# Every module must be importable without PyTorch. Learners check for it before they call this one.
with suppress(ImportError):
    import torch
    from torch import Tensor

# The multiplications in a forward pass that outweigh the overhead of a second part, and of each further one.
_MIN_SPLIT_MULTIPLICATIONS, _MULTIPLICATIONS_PER_PART = 4e6, 2e7
_MIN_PART_ROWS, _MAX_PARTS = 16, 64
_BATCH_NORM_ROWS = 512
# A pass without gradients fits this many times more events in the same memory.
_SCORING_FACTOR = 4


@dataclass(frozen=True)
class DeepTrainingOptions:
    """The training options that are specific to deep networks."""

    device: torch.device
    batch_norm: bool
    dropout: float
    gradient_clip: float | None


def _count_parts(batch_size: int, multiplications: float) -> int:
    """Return a power of 2, which divides evenly among typical CPU counts."""
    target_count = max(
        multiplications / _MULTIPLICATIONS_PER_PART, 2 if multiplications > _MIN_SPLIT_MULTIPLICATIONS else 1
    )
    return 1 << int(math.log2(max(min(target_count, batch_size / _MIN_PART_ROWS, _MAX_PARTS), 1)))


class DeepTrainer:
    """A `training_loop.Trainer` that starts from `initial_network`, on features that are already scaled."""

    def __init__(
        self,
        initial_network: DeepNetwork,
        scaled: Features,
        problem: TrainingProblem,
        schedule: TrainingSchedule,
        options: DeepTrainingOptions,
        rng: np.random.Generator,
        executor: Executor,
    ) -> None:
        self._initial_network, self._scaled, self._problem, self._options = initial_network, scaled, problem, options
        self._executor = executor
        lengths = [
            encoder.get_padded_lengths(scaled.structures[encoder.source]) for encoder in initial_network.encoders
        ]
        self._lengths = np.sum(lengths, axis=0)
        multiplications = sum(layer.weights.size for layer in initial_network.head) + sum(
            encoder.estimate_multiplications(length.mean())
            for encoder, length in zip(initial_network.encoders, lengths, strict=True)
        )
        # A penalty on an auxiliary column compares events with each other, so it needs the whole batch.
        can_split = options.device.type == "cpu" and not problem.auxiliary
        parts = _count_parts(schedule.batch_size, schedule.batch_size * multiplications) if can_split else 1
        self._part_rows = math.ceil(schedule.batch_size / parts)
        self._parts = np.array_split(np.arange(schedule.batch_size), parts)
        self._shapes = [array.shape for array in _get_arrays(initial_network.layers)]
        self._sizes = [math.prod(shape) for shape in self._shapes]
        penalties = np.zeros((3, sum(self._sizes)), np.float32)
        penalties[1] = np.repeat(np.resize([schedule.l2, 0.0], len(self._sizes)), self._sizes)
        self.optimiser = Optimiser(
            _flatten_layers(initial_network.layers),
            penalties,
            schedule.adaptive,
            schedule.learning_rate,
            schedule.momentum,
        )
        count = self._part_rows * math.ceil(_BATCH_NORM_ROWS / self._part_rows)
        self._sample = rng.permutation(moments.resample_rows(problem.training, count, rng.random(count)))
        self._seeds = itertools.count(int(rng.integers(1 << 62)))
        self._parameters, self._layer_tensors = executor.submit(self._create_trainable_tensors).result()

    def run_epoch(self, batches: Ints) -> float:
        """Take one step per row of `batches` and return the mean loss, in one task to avoid a wake-up per step."""
        stop_event = threading.Event()

        def run_steps() -> float:
            with np.errstate(all="ignore"):
                return sum(self._run_step(rows) for rows in batches if not stop_event.is_set()) / len(batches)

        try:
            return self._executor.submit(run_steps).result()
        finally:
            stop_event.set()

    def build_network(self) -> DeepNetwork:
        """Return the averaged network, with batch norm folded in using the moments of a sample of events."""
        average = self.optimiser.average.copy()
        batch_moments: list[dict[Layer, Array]] = []
        if self._options.batch_norm:
            parts = self._sample.reshape(-1, self._part_rows)
            batch_moments = list(self._executor.map(lambda rows: self._compute_moments(average, rows), parts))
        chunks = np.split(average, np.cumsum(self._sizes)[:-1])
        arrays = [chunk.reshape(shape) for chunk, shape in zip(chunks, self._shapes, strict=True)]
        layers = dict(
            zip(self._initial_network.layers, map(Layer, arrays[::2], arrays[1::2], strict=True), strict=True)
        )
        for key in batch_moments[0] if batch_moments else ():
            layers[key] = _fold_batch_norm(layers[key], *np.mean([part[key] for part in batch_moments], axis=0))
        return self._initial_network.replace_layers(list(layers.values()))

    def predict_raw(self, network: DeepNetwork, rows: Ints) -> Floats:
        """Return the raw outputs of `network` for the events `rows`."""
        parameters, order = _flatten_layers(network.layers), np.argsort(-self._lengths[rows], kind="stable")
        parts = [
            rows[order[block]] for block in threads.split_into_blocks(len(rows), _SCORING_FACTOR * self._part_rows)
        ]
        out = np.empty((len(rows), network.head[-1].output_count))
        out[order] = np.concatenate(list(self._executor.map(lambda part: self._predict_part(parameters, part), parts)))
        return out

    def _create_trainable_tensors(self) -> tuple[Tensor, Mapping[Layer, tuple[Tensor, Tensor]]]:
        """Return the flat parameter tensor, and each layer's views of it."""
        parameters = self._copy_to_device(self.optimiser.parameters).requires_grad_()
        return parameters, self._split_parameters(parameters)

    def _run_step(self, rows: Ints) -> float:
        # Lists of similar length need little padding. The longest go first, to balance the threads.
        rows = rows[np.argsort(-self._lengths[rows], kind="stable")]
        parts = [partial(self._compute_gradient, rows[part], next(self._seeds)) for part in self._parts]
        (loss, gradient), *others = backend.run_tasks(self._executor, parts)
        for other_loss, other_gradient in others:
            loss += other_loss
            gradient += other_gradient
        norm = math.sqrt(np.einsum("i,i->", gradient, gradient)) / len(rows)
        gradient /= len(rows) * max(norm / (self._options.gradient_clip or math.inf), 1.0)
        self.optimiser.step(gradient)
        self._parameters.data.copy_(torch.from_numpy(self.optimiser.parameters))
        return loss / len(rows)

    def _compute_gradient(self, rows: Ints, seed: int) -> tuple[float, Array]:
        """Return the loss and its gradient, summed over `rows`."""
        ops = backend.TorchOperations(self._layer_tensors, self._options.batch_norm, self._options.dropout, seed)
        raw = self._forward(ops, rows)
        output = np.ascontiguousarray(raw.numpy(force=True).T)
        with np.errstate(all="ignore"):
            loss, output_gradient = self._problem.loss.evaluate(
                output, self._problem.data.select_rows(rows, np.ones(len(rows)))
            )
        (gradient,) = torch.autograd.grad(raw, self._parameters, self._copy_to_device(output_gradient.T))
        return loss, gradient.numpy(force=True)

    def _compute_moments(self, parameters: Array, rows: Ints) -> dict[Layer, Array]:
        ops = backend.TorchOperations(self._split_parameters(self._copy_to_device(parameters)), batch_norm=True)
        self._forward(ops, rows)
        return {layer: batch_moments.numpy(force=True) for layer, batch_moments in ops.moments.items()}

    def _predict_part(self, parameters: Array, rows: Ints) -> Array:
        with torch.no_grad():
            ops = backend.TorchOperations(self._split_parameters(self._copy_to_device(parameters)))
            return self._forward(ops, rows).numpy(force=True)

    def _forward(self, ops: backend.TorchOperations, rows: Ints) -> Tensor:
        padded = self._initial_network.pad_batches(self._scaled, rows)
        batches = [[self._copy_to_device(array) for array in batch] for batch in padded]
        with backend.get_autocast_context(self._options.device):
            raw: Tensor = self._initial_network.forward(ops, self._copy_to_device(self._scaled.x[rows]), batches)
        return raw.float()

    def _copy_to_device(self, array: Array) -> Tensor:
        """Always copy, because PyTorch aligns its own memory and alignment can change the rounding of products."""
        return torch.from_numpy(array).to(self._options.device, copy=True)

    def _split_parameters(self, parameters: Tensor) -> Mapping[Layer, tuple[Tensor, Tensor]]:
        chunks = torch.split(parameters, self._sizes)
        tensors = [chunk.view(shape) for chunk, shape in zip(chunks, self._shapes, strict=True)]
        return dict(zip(self._initial_network.layers, zip(tensors[::2], tensors[1::2], strict=True), strict=True))


def _get_arrays(layers: Sequence[Layer]) -> list[Array]:
    return [array for layer in layers for array in (layer.weights, layer.biases)]


def _flatten_layers(layers: Sequence[Layer]) -> Array:
    return np.concatenate(_get_arrays(layers), axis=None)


def _fold_batch_norm(layer: Layer, mean: Array, variance: Array) -> Layer:
    """Return the convolution that computes (w x - mean) / sqrt(variance + EPSILON) + b."""
    factor = 1 / np.sqrt(variance + EPSILON)
    return Layer(layer.weights * factor[:, None, None, None], layer.biases - mean * factor)
