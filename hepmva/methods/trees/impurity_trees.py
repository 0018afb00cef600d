"""Grow deep trees that predict a class or a target on their own, for single trees and forests."""

from dataclasses import dataclass

import numpy as np

from hepmva.methods.trees.boosting.params import TreeParams
from hepmva.methods.trees.grower import create_grower
from hepmva.methods.trees.impurity_search import (
    FIRST_SUM,
    WEIGHT,
    ImpuritySearch,
    create_workspace,
    grow_tree,
    to_fixed_point,
)
from hepmva.methods.trees.preparation import PreparedData
from hepmva.predictors.tree_kernels import NODE_DTYPE, add_tree, allocate_scratch
from hepmva.runtime.jit import kernel
from hepmva.utils import hashing
from hepmva.utils.arrays import Array, Floats, Ints


@dataclass(frozen=True, eq=False)
class GrownTree:
    """One tree's nodes, with the sums from which their values are estimated."""

    nodes: Array
    depth: int
    sums: Array
    """Each node's row of sums, as in `impurity_search`."""

    @property
    def leaf_count(self) -> int:
        """The number of leaves."""
        return (len(self.nodes) + 1) // 2

    def find_leaves(self, codes: Array) -> Ints:
        """Return the index of each event's leaf, for `codes` of shape (variables, events)."""
        indexed_nodes = replace_node_values(self.nodes, np.arange(len(self.nodes)))
        leaf_indices = np.zeros(codes.shape[1])
        _add_tree(indexed_nodes, self.depth, codes, leaf_indices, allocate_scratch(len(leaf_indices)))
        return leaf_indices.astype(np.int64)


def replace_node_values(nodes: Array, values: Array) -> Array:
    """Return a copy of `nodes` that holds `values`."""
    nodes = nodes.copy()
    nodes["value"] = values
    return nodes


class TreeBuilder:
    """Grows trees with the same options on any rows of one training set. It is thread-safe.

    Args:
        prepared: The binned training events.
        params: The options of each tree.
        smoothing: The weight of a parent's class fractions in those of its child, in effective events.
        seed: The random seed.
    """

    def __init__(self, prepared: PreparedData, params: TreeParams, smoothing: float, seed: int) -> None:
        self.data, self._binned, self._seed = prepared.data, prepared.binned, seed
        self.entries, scale = to_fixed_point(self.data)
        self._smoothing = smoothing
        self._event_weight = scale * prepared.event_weight
        self._search = ImpuritySearch(
            self._binned.by_event,
            self._binned.code_counts,
            self.entries,
            params.max_depth,
            params.min_leaf_events,
            params.variables_per_node,
            params.entropy,
            params.random_cuts,
        )

    def grow(self, rows: Ints, tree_index: int) -> GrownTree:
        """Grow a tree on `rows`. Its random choices are determined by the seed and `tree_index`."""
        search, width = self._search, FIRST_SUM + max(len(self.data.classes), 1)
        seed = hashing.hash_integers(np.array([tree_index]), f"tree {self._seed}")[0]
        # The grower skips the search of its last level, and only a search adds up a node's sums.
        grower = create_grower(self._binned, search.max_depth + 1, seed, 1)
        grower.events[0, 0, : len(rows)], grower.spans[0, 0, 1] = rows, len(rows)
        max_node_count = 2 * (len(rows) // search.min_leaf_events) + 1
        nodes, sums = np.zeros(max_node_count, NODE_DTYPE), np.zeros((max_node_count, width), np.int64)
        grow_tree(search, grower, create_workspace(len(rows), len(search.code_counts), width), nodes, sums)
        size = grower.state["size"].item()
        return GrownTree(nodes[:size], grower.state["depth"].item(), sums[:size])

    def get_codes(self, rows: Ints) -> Array:
        """Return the bin codes of `rows`, with shape (variables, events)."""
        return np.ascontiguousarray(self._binned.by_event[rows].T)

    def estimate_nodes(self, tree: GrownTree) -> Floats:
        """Return the mean target or the log class fractions of each node of `tree`, with one row per node.

        The fractions are smoothed towards those of the parent, so a pure leaf has a finite likelihood ratio.
        """
        if not self.data.classes:
            return np.asarray(tree.sums[:, FIRST_SUM:] / np.maximum(tree.sums[:, [WEIGHT]], 1))
        fractions = np.full((len(tree.nodes), len(self.data.classes)), 1 / len(self.data.classes))
        _smooth_fractions(tree.nodes, tree.sums, self._smoothing * self._event_weight, fractions)
        # A sample cannot resolve a fraction far below one event in the whole sample.
        min_fraction = 0.1 * self._event_weight / (tree.sums[0, WEIGHT] + fractions.shape[1] * self._event_weight)
        return np.asarray(np.log(np.maximum(fractions, min_fraction)))

    def predict_nodes(self, tree: GrownTree) -> Floats:
        """Return the raw prediction of each node of `tree`, with shape (nodes, outputs)."""
        estimates = self.estimate_nodes(tree)
        return np.diff(estimates) if self.data.task == "binary" else estimates


@kernel
def _smooth_fractions(nodes: Array, sums: Array, prior_weight: float, fractions: Floats) -> None:
    """Replace the root's prior in `fractions` by each node's estimate."""
    for index in range(len(nodes)):
        left = nodes[index].left
        for label in range(fractions.shape[1]):
            amount = sums[index, FIRST_SUM + label] + prior_weight * fractions[index, label]
            fractions[index, label] = fraction = amount / (sums[index, WEIGHT] + prior_weight)
            if left != index:
                fractions[left, label] = fractions[left + 1, label] = fraction


@kernel
def _add_tree(tree: Array, depth: int, codes: Array, scores: Floats, scratch: Array) -> None:
    add_tree(tree, depth, codes, scores, scratch)
