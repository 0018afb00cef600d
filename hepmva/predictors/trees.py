"""A sum of decision trees."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, override

import numpy as np

from hepmva.predictors.base import Predictor, require
from hepmva.predictors.tree_kernels import (
    BLOCK_SIZE,
    LEAF_CUT,
    MAX_EDGES,
    NODE_DTYPE,
    add_tree,
    allocate_scratch,
    build_search_tables,
    encode_bins,
)
from hepmva.runtime import threads
from hepmva.runtime.jit import kernel, subroutine
from hepmva.utils.arrays import Array, Bools, Floats, Ints, Matrix

_MAX_DEPTH = 1000
_TASK_SIZE = 8 * BLOCK_SIZE


class _Layout(NamedTuple):
    """The trees in terms of codes. A variable with many thresholds takes several columns of codes."""

    variables: Array
    tables: Array
    nodes: Array
    starts: Array
    depths: Array
    output: Array


@dataclass(frozen=True, eq=False)
class TreeEnsemble(Predictor):
    """Each output is its baseline plus one leaf's value from each of its trees.

    An event goes to a node's right child if `x[variable] > threshold` in float32, or if that value
    is missing and `missing_right` is set.
    """

    form = "trees"
    variables: int
    baseline: Floats
    """One for each output."""
    sizes: Ints
    """The number of nodes in each tree. The arrays of nodes list one tree after another, root first."""
    output: Ints
    """The output that each tree adds to."""
    left: Ints
    """Each node's left child, counted from its tree's root, or 0 for a leaf. The right child is the next."""
    variable: Ints
    threshold: Array
    missing_right: Bools
    value: Floats
    """Only those of leaves are used."""

    def __post_init__(self) -> None:
        self._require_field_types()
        nodes = len(self.left)
        require(self.variables > 0 and len(self.baseline) > 0, "trees need inputs and outputs")
        require(
            ((self.sizes > 0) & (self.sizes <= nodes)).all() and self.sizes.sum() == nodes,
            "the trees' sizes do not add up to their nodes",
        )
        require(((self.output >= 0) & (self.output < len(self.baseline))).all(), "a tree adds to an unknown output")
        require(((self.variable >= 0) & (self.variable < self.variables)).all(), "a node cuts on an unknown variable")
        require(np.isfinite(self.threshold).all(), "a tree's threshold is not finite")
        with np.errstate(over="ignore"):
            bound = np.abs(self.value).sum() + np.abs(self.baseline).sum()
        require(np.isfinite(bound), "a tree's value is not finite")
        splits = np.flatnonzero(self.left)
        left, roots = self.left[splits].astype(np.int64), self._compute_roots()[splits]
        require(
            ((left > splits - roots) & (left < np.repeat(self.sizes, self.sizes)[splits] - 1)).all(),
            "a node's children do not follow it within its tree",
        )
        parents = np.bincount(
            np.concatenate((roots + left, roots + left + 1, self._compute_offsets()[:-1])), minlength=nodes
        )
        require((parents == 1).all(), "a node does not have exactly one parent")
        require((self._depths <= _MAX_DEPTH).all(), f"a tree is more than {_MAX_DEPTH} cuts deep")

    def _require_field_types(self) -> None:
        require(isinstance(self.variables, int), "the trees' number of variables is not an integer")
        for names, kind, length_reference in (
            (("baseline",), np.float64, self.baseline),
            (("sizes", "output"), np.signedinteger, self.sizes),
            (("left", "variable"), np.signedinteger, self.left),
            (("threshold",), np.float32, self.left),
            (("missing_right",), np.bool_, self.left),
            (("value",), np.float64, self.left),
        ):
            for name in names:
                array = getattr(self, name)
                require(
                    isinstance(array, np.ndarray)
                    and np.issubdtype(array.dtype, kind)
                    and array.shape == (length_reference.size,),
                    f"the trees' '{name}' has the wrong type or shape",
                )

    @property
    @override
    def input_count(self) -> int:
        return self.variables

    @override
    def predict_raw(self, x: Matrix) -> Floats:
        self.require_columns(x)
        layout = self._layout
        scores = np.full((len(self.baseline), len(x)), self.baseline[:, None], np.float64)

        def score_range(task: slice) -> None:
            # An odd number of cache lines for each column keeps them from evicting each other.
            block = min(len(x), BLOCK_SIZE)
            codes = np.empty((len(layout.variables), block + 64), np.uint8)
            scratch = allocate_scratch(block)
            for start in range(task.start, task.stop, BLOCK_SIZE):
                stop = min(start + BLOCK_SIZE, task.stop)
                encode_bins(x[start:stop], layout.variables, layout.tables, codes)
                _score_block(layout, codes, scores, start, stop, scratch)

        threads.parallel_map(score_range, threads.split_into_blocks(len(x), _TASK_SIZE))
        return scores.T

    @override
    def quantise_input(self, column: int, values: Array) -> Array:
        thresholds = np.unique(self.threshold[(self.left > 0) & (self.variable == column)])
        return np.where(np.isnan(values), -1, np.searchsorted(thresholds, values))

    def _compute_offsets(self) -> Ints:
        return np.concatenate(([0], np.cumsum(self.sizes, dtype=np.int64)))

    def _compute_roots(self) -> Ints:
        """Return the index of the root of each node's tree."""
        return np.repeat(self._compute_offsets()[:-1], self.sizes)

    @cached_property
    def _depths(self) -> Ints:
        depths, roots = np.zeros(len(self.sizes), np.int64), self._compute_offsets()[:-1]
        nodes, trees, depth = roots, np.arange(len(roots)), 0
        while len(nodes) and depth <= _MAX_DEPTH + 1:
            depths[trees] = depth
            splits = self.left[nodes] > 0
            left = roots[trees[splits]] + self.left[nodes[splits]]
            nodes, trees, depth = np.concatenate((left, left + 1)), np.tile(trees[splits], 2), depth + 1
        return depths

    @cached_property
    def _layout(self) -> _Layout:
        is_split = self.left > 0
        nodes = np.zeros(len(self.left), NODE_DTYPE)
        nodes["value"] = self.value
        nodes["left"] = np.where(is_split, self.left, np.arange(len(nodes)) - self._compute_roots())
        nodes["missing_right"] = self.missing_right & is_split
        nodes["cut"] = LEAF_CUT
        splits = np.flatnonzero(is_split)
        splits = splits[np.argsort(self.variable[splits])]
        used, first_indices = np.unique(self.variable[splits], return_index=True)
        variables: list[int] = []
        edges: list[Array] = []
        for variable, split_nodes in zip(used, np.split(splits, first_indices)[1:], strict=True):
            thresholds, rank = np.unique(self.threshold[split_nodes], return_inverse=True)
            nodes["column"][split_nodes] = len(variables) + rank // MAX_EDGES
            nodes["cut"][split_nodes] = 1 + rank % MAX_EDGES
            for part in threads.split_into_blocks(len(thresholds), MAX_EDGES):
                variables.append(variable)
                edges.append(thresholds[part])
        return _Layout(
            np.array(variables, np.uint32),
            build_search_tables(edges),
            nodes,
            self._compute_offsets(),
            self._depths,
            self.output.astype(np.int64),
        )


@kernel
def _score_block(layout: _Layout, codes: Array, scores: Floats, start: int, stop: int, scratch: Array) -> None:
    # Here each slice would count a reference, which costs more than one event's traversal of a tree.
    _add_trees(layout, codes, scores, start, stop, scratch)


@subroutine
def _add_trees(layout: _Layout, codes: Array, scores: Floats, start: int, stop: int, scratch: Array) -> None:
    for tree in range(len(layout.depths)):
        nodes = layout.nodes[layout.starts[tree] : layout.starts[tree + 1]]
        add_tree(nodes, layout.depths[tree], codes, scores[layout.output[tree], start:stop], scratch)
