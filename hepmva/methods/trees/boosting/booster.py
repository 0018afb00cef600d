"""Add trees one after another, each grown on the derivatives of the loss so far."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hepmva.data.training_set import TrainingSet
from hepmva.methods.loss_kernels import EXPONENTIAL, HUBER, LOGISTIC, SOFTMAX
from hepmva.methods.losses import ExponentialLoss, HuberLoss, LogisticLoss, Loss, LossData, SoftmaxLoss
from hepmva.methods.regression import estimate_huber_delta
from hepmva.methods.trees.binning import BinnedEvents
from hepmva.methods.trees.boosting.derivatives import (
    copy_derivatives,
    differentiate_binary,
    differentiate_residuals,
    differentiate_softmax,
    set_leaf_values,
)
from hepmva.methods.trees.boosting.histogram import FULL_SCALE
from hepmva.methods.trees.boosting.params import BoostingParams
from hepmva.methods.trees.boosting.split_search import (
    GradientSearch,
    create_search,
    fill_top_node,
    search_top_nodes,
    update_bounds,
)
from hepmva.methods.trees.grower import (
    COMPLETE,
    FILL,
    PARTITION,
    Grower,
    advance_phase,
    create_grower,
    partition_shard,
    start_tree,
)
from hepmva.predictors.tree_kernels import BLOCK_SIZE, NODE_DTYPE, add_tree, allocate_scratch
from hepmva.runtime import spin_barrier, threads
from hepmva.runtime.jit import kernel, subroutine
from hepmva.utils import hashing
from hepmva.utils.arrays import Array, Bools, Floats, Ints, Keys

_FUSED_KINDS = {LogisticLoss: LOGISTIC, ExponentialLoss: EXPONENTIAL, SoftmaxLoss: SOFTMAX, HuberLoss: HUBER}
"""The exact types that the kernel differentiates itself. Any other loss is evaluated before each round."""
_NOT_FUSED = -1
_MAX_LOGIT_STEP = 4.0
_LOSS_BLOCK = 1 << 16
_BATCH_NODES = 1 << 22
_DELTA_EVENTS = 10_000
_DELTA_DECAY = 0.25
"""Limits the decay of Huber's delta to this fraction of the learning rate, so slow residuals stay within it."""


class _KernelParams(NamedTuple):
    loss: int
    delta: float
    max_step: float
    learning_rate: float
    subsample: float


class _EventArrays(NamedTuple):
    target: Array
    """The class labels. Empty for a regression."""
    regression_target: Floats
    weight: Array
    sampling_key: Array
    """32 random bits that, with a tree's seed, decide if the event is sampled. 0 excludes it from every tree."""
    scores: Floats
    """Shape (outputs, events)."""
    magnitudes: Floats
    """For each block, the sum of its derivatives' magnitudes."""
    provided: Floats
    """Shape (2, outputs, events): the gradient and hessian of a loss that is not fused."""


class _Batch(NamedTuple):
    """The trees that one call of the kernel grows. They add to the outputs in turn."""

    nodes: Array
    starts: Array
    """Where each tree starts in `nodes`, and where the last one stops."""
    tree_count: Array
    """The number of complete trees, as an array of one element."""
    sums: Array
    counters: Array
    kernel_params: _KernelParams


class Booster:
    """One boosted fit, which also tracks the scores of its validation events.

    Args:
        data: The training events, with no negative weight.
        binned: Their bin codes.
        is_validation: The mask of the validation events.
        params: The options.
        loss: The loss. A finite Huber delta is estimated again as the residuals shrink.
        seed: The random seed.
        shard_count: The number of threads that can work on one tree.
    """

    def __init__(
        self,
        data: TrainingSet,
        binned: BinnedEvents,
        is_validation: Bools,
        params: BoostingParams,
        loss: Loss,
        seed: int,
        shard_count: int,
    ) -> None:
        self.shard_count = shard_count
        self.trees: list[Array] = []
        self._params, self._loss, self._kind = params, loss, _FUSED_KINDS.get(type(loss), _NOT_FUSED)
        self._adapts_delta = isinstance(loss, HuberLoss) and loss.delta < math.inf
        self._data = LossData(data.target, data.weight, data.auxiliary)
        self._rows = [np.flatnonzero(mask & (data.weight > 0)) for mask in (~is_validation, is_validation)]
        sampling_key = hashing.hash_integers(data.key, "bdt subsample").astype(np.uint32) | np.uint32(1)
        self._events = _EventArrays(
            data.target.astype(np.int8) if data.classes else np.zeros(0, np.int8),
            np.zeros(0) if data.classes else np.array(data.target, np.float64),
            data.weight.astype(np.float32),
            sampling_key * (~is_validation & (data.weight > 0)),
            np.full((data.output_count, len(sampling_key)), params.baseline, np.float64),
            np.zeros(len(binned.by_variable)),
            np.zeros((2, data.output_count, len(sampling_key) if self._kind == _NOT_FUSED else 0)),
        )
        self._grower = create_grower(binned, params.max_depth, seed, shard_count)
        self._delta_rows = _sample_delta_rows(data.key, is_validation) if self._adapts_delta else np.zeros(0, np.int64)
        self._min_delta = 0.0
        self._max_tree_nodes = min(2 ** (params.max_depth + 1), 2 * len(sampling_key))
        self._search = create_search(binned, params, self._grower, self._max_tree_nodes)
        self._max_round_nodes = data.output_count * self._max_tree_nodes
        self.max_batch_rounds = 1 if self._kind == _NOT_FUSED else max(_BATCH_NODES // self._max_round_nodes, 1)

    @cached_property
    def _training_data(self) -> LossData:
        return self._data.select_rows(self._rows[0])

    def create_batch(self, round_count: int) -> _Batch:
        """Return an empty batch for the next `round_count` trees of each output."""
        events, params, delta = self._events, self._params, math.inf
        max_step = _MAX_LOGIT_STEP if len(events.target) else math.inf
        if self._adapts_delta:
            sample = self._data.select_rows(self._delta_rows)
            residual = events.scores[0, self._delta_rows] - sample.target
            delta = max(estimate_huber_delta(residual, sample.weight), self._min_delta)
            self._min_delta = delta * math.exp(-min(_DELTA_DECAY * params.learning_rate * round_count, 20))
        if self._kind == _NOT_FUSED:
            # Validation rows stay out, or a loss that is not separable would leak them into training.
            rows = self._rows[0]
            gradient, hessian = self._loss.differentiate(events.scores.take(rows, axis=1), self._training_data)
            _scatter_derivatives(gradient, hessian, rows, events.provided)
        return _Batch(
            np.empty(round_count * self._max_round_nodes, NODE_DTYPE),
            np.zeros(round_count * len(events.scores) + 1, np.int64),
            np.zeros(1, np.int64),
            np.empty((self._max_tree_nodes, 2), np.int64),
            spin_barrier.make_counters(self.shard_count),
            _KernelParams(self._kind, float(delta), max_step, float(params.learning_rate), float(params.subsample)),
        )

    def run_batch(self, batch: _Batch, thread_index: int) -> None:
        """Grow trees as thread `thread_index` until `batch` is complete. Other threads may do so concurrently."""
        _run_boosting(self._search, self._grower, self._events, batch, thread_index, allocate_scratch(BLOCK_SIZE))

    def store_trees(self, batch: _Batch) -> None:
        """Append the trees of a complete `batch` to `trees`."""
        nodes = batch.nodes[: batch.starts[-1]].copy()
        self.trees += [nodes[start:stop] for start, stop in pairwise(batch.starts.tolist())]

    def sum_losses(self, part: int, part_count: int) -> list[tuple[float, float]]:
        """Return the sums of losses and of weights in one part of the training and of the validation rows."""
        sums: list[tuple[float, float]] = []
        for all_rows in self._rows:
            rows = all_rows[part * len(all_rows) // part_count : (part + 1) * len(all_rows) // part_count]
            raw, data = self._events.scores.take(rows, axis=1), self._data.select_rows(rows)
            if self._kind == HUBER:
                # Losses with different deltas are not comparable, so the absolute residual is monitored instead.
                value = np.sum(data.weight * np.abs(raw[0] - data.target) ** (1 if self._adapts_delta else 2))
            else:
                raw = raw if self._kind == _NOT_FUSED else raw.astype(np.float32)
                value = self._loss.evaluate(raw, data)[0] if len(rows) else 0.0
            sums.append((value, data.weight.sum()))
        return sums


@kernel
def _scatter_derivatives(gradient: Array, hessian: Array, rows: Ints, provided: Floats) -> None:
    for output in range(len(gradient)):
        for index, row in enumerate(rows):
            provided[0, output, row], provided[1, output, row] = gradient[output, index], max(hessian[output, index], 0)


def _sample_delta_rows(keys: Keys, is_validation: Bools) -> Ints:
    """Return rows for estimating delta. Validation rows are preferred, as training residuals are biased low."""
    rows = np.flatnonzero(is_validation if is_validation.any() else ~is_validation)
    return rows[hashing.hash_to_uniform(keys[rows], "bdt residuals") < _DELTA_EVENTS / len(rows)]


def run_rounds(boosters: Sequence[Booster], round_count: int) -> None:
    """Add `round_count` trees to each output of each of the `boosters`."""
    for block in threads.split_into_blocks(round_count, boosters[0].max_batch_rounds):
        batches = [(booster, booster.create_batch(block.stop - block.start)) for booster in boosters]
        tasks = [
            partial(booster.run_batch, batch, thread_index)
            for booster, batch in batches
            for thread_index in range(booster.shard_count)
        ]
        threads.parallel_map(lambda task: task(), tasks)
        for booster, batch in batches:
            booster.store_trees(batch)


def compute_mean_losses(boosters: Sequence[Booster], loss: Loss, event_count: int) -> tuple[float, float]:
    """Average the loss over all fits.

    Args:
        boosters: The fits.
        loss: The loss that they minimise.
        event_count: The number of events in the training set.

    Returns:
        The training loss and the validation loss, which is 0 without validation events.
    """
    part_count = -(-event_count // _LOSS_BLOCK) if loss.is_separable else 1
    sums = threads.parallel_map(
        lambda part: [booster.sum_losses(part, part_count) for booster in boosters], range(part_count)
    )
    train, validation = (float(value / (weight or 1)) for value, weight in np.array(sums, np.float64).sum(axis=(0, 1)))
    return train, validation


@kernel
def _run_boosting(
    search: GradientSearch, grower: Grower, events: _EventArrays, batch: _Batch, thread_index: int, scratch: Array
) -> None:
    state, shard_count = grower.state[0], len(grower.spans)
    while True:
        shard = spin_barrier.claim_task(batch.counters, shard_count, thread_index)
        if shard < 0:
            return
        if state.phase == COMPLETE:
            _prepare_next_tree(search, grower, events, batch, shard, scratch)
        elif state.phase == PARTITION:
            partition_shard(grower, shard)
        elif state.phase == FILL:
            fill_top_node(search, grower, shard)
        else:
            search_top_nodes(search, grower, shard, batch.sums)
        if spin_barrier.finish_task(batch.counters, shard_count):
            spin_barrier.advance_phase(batch.counters, _advance_batch(search, grower, events, batch))


@subroutine
def _prepare_next_tree(
    search: GradientSearch, grower: Grower, events: _EventArrays, batch: _Batch, shard: int, scratch: Array
) -> None:
    """Add the last tree to a shard's scores, and compute the derivatives and subsample for the next."""
    state, tree_count, selected_count = grower.state[0], batch.tree_count[0], 0
    kernel_params, output_count = batch.kernel_params, len(events.scores)
    previous_output, output = (tree_count - 1) % output_count, tree_count % output_count
    tree = batch.nodes[batch.starts[max(tree_count - 1, 0)] : batch.starts[tree_count]]
    # Blocks are assigned round-robin, because events of one class, and so of one node, are often contiguous.
    for block in range(shard, len(events.magnitudes), len(grower.spans)):
        start, stop = block * BLOCK_SIZE, (block + 1) * BLOCK_SIZE
        scores = events.scores[previous_output, start:stop]
        if tree_count > 0:
            add_tree(tree, state.depth, grower.by_variable[block], scores, scratch)
        if tree_count + 1 < len(batch.starts):
            target, weight = events.target[start:stop], events.weight[start:stop]
            derivatives = search.derivatives[start:stop]
            if kernel_params.loss == SOFTMAX:
                odds = scratch.view(np.float32)
                magnitude = differentiate_softmax(events.scores, output, start, target, weight, derivatives, odds)
            elif kernel_params.loss == HUBER:
                values = events.regression_target[start:stop]
                magnitude = differentiate_residuals(kernel_params.delta, scores, values, weight, derivatives)
            elif kernel_params.loss == _NOT_FUSED:
                provided = events.provided[:, output, start:stop]
                magnitude = copy_derivatives(provided[0], provided[1], derivatives)
            else:
                magnitude = differentiate_binary(kernel_params.loss == EXPONENTIAL, scores, target, weight, derivatives)
            events.magnitudes[block] = magnitude
            selected = grower.events[shard, 0, selected_count:]
            selected_count += draw_subsample(
                events.sampling_key[start:stop], state.seed, kernel_params.subsample, start, selected
            )
    grower.spans[shard, 0, 0], grower.spans[shard, 0, 1] = 0, selected_count


@subroutine
def draw_subsample(sampling_keys: Array, seed: np.uint64, fraction: float, first_index: int, selected: Array) -> int:
    """Write `fraction` of the event indices, counted from `first_index`, to `selected`, and return their count."""
    factor, limit = np.uint32(seed >> np.uint64(32)) | np.uint32(1), np.uint32(fraction * (2.0**32 - 1))
    count = np.uint64(0)
    for event in range(len(sampling_keys)):
        selected[count] = first_index + event
        # Subtracting 1 wraps a key of 0 around to the maximum, so it is never sampled.
        count += np.uint64(np.uint32(sampling_keys[event] * factor - np.uint32(1)) < limit)
    return np.int64(count).item()


@subroutine
def _advance_batch(search: GradientSearch, grower: Grower, events: _EventArrays, batch: _Batch) -> bool:
    """Step to the next phase, and return whether there is one."""
    state, tree_count = grower.state[0], batch.tree_count[0]
    if state.phase == COMPLETE:
        if tree_count + 1 == len(batch.starts):
            return False
        magnitude = 0.0
        for block in range(len(events.magnitudes)):
            magnitude += events.magnitudes[block]
        search.scale[0] = FULL_SCALE / max(magnitude, 1e-100)
        start_tree(grower)
        return True
    tree = batch.nodes[batch.starts[tree_count] :]
    advance_phase(grower, tree, batch.sums)
    if len(search.bounds):
        update_bounds(search, grower, tree, batch.sums)
    if state.phase == COMPLETE:
        set_leaf_values(
            batch.kernel_params.loss,
            batch.kernel_params.max_step,
            batch.kernel_params.learning_rate,
            search.l2 * search.scale[0],
            tree[: state.size],
            batch.sums,
            search.bounds,
        )
        batch.starts[tree_count + 1], batch.tree_count[0] = batch.starts[tree_count] + state.size, tree_count + 1
    return True
