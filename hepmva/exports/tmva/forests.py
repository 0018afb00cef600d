"""Trees as a TMVA BDT. Its nodes do not support missing values, so extra cuts isolate the missing codes."""

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from hepmva.exports.tmva.document import MethodWeights, create_tmva_error, format_element
from hepmva.predictors.base import Predictor
from hepmva.predictors.combination import Combination
from hepmva.predictors.trees import TreeEnsemble
from hepmva.utils.arrays import Array
from hepmva.utils.tasks import Task

DEFAULT_MISSING_CODE = np.float32(-1e30)
"""The code for a missing value of a variable that declares none."""
_MAX_NODES = 3_000_000

type _Bounds = dict[int, tuple[float, float]]
"""The interval low <= x < high to which a node's ancestors restrict each variable."""


def merge_trees(predictor: Predictor) -> TreeEnsemble | None:
    """Return one ensemble equal to `predictor`, or None if it does not consist only of trees."""
    if not isinstance(predictor, Combination):
        return predictor if isinstance(predictor, TreeEnsemble) else None
    parts = [part for part in map(merge_trees, predictor.members) if part]
    if len(parts) < len(predictor.members):
        return None
    parts = [
        replace(part, value=weight * part.value, baseline=weight * part.baseline)
        for part, weight in zip(parts, predictor.weights, strict=True)
    ]
    arrays = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in ("sizes", "output", "left", "variable", "threshold", "missing_right", "value")
    }
    return TreeEnsemble(predictor.input_count, predictor.offset + sum(part.baseline for part in parts), **arrays)


def _next_float32(value: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.nextafter(np.float32(value), np.float32(np.inf)))


def _find_direction_changes(threshold: float, missing_right: bool, codes: Sequence[float]) -> tuple[bool, list[float]]:
    """Return whether the lowest values go right, and the values at which the direction changes."""
    # Treating all values below the default code as missing saves a cut.
    ranges = [(-math.inf if code == DEFAULT_MISSING_CODE else code, _next_float32(code)) for code in codes]
    starts = sorted({-math.inf, _next_float32(threshold), *itertools.chain(*ranges)} - {math.inf})
    goes_right = [missing_right if any(low <= x < high for low, high in ranges) else x > threshold for x in starts]
    return goes_right[0], [
        x for x, side, last in zip(starts[1:], goes_right[1:], goes_right, strict=False) if side != last
    ]


def _format_node(side: str, depth: int, variable: int = -1, cut: float = 0.0, value: float = 0.0) -> str:
    """Return an unclosed start tag. x >= cut goes right. The task decides between `res` and `purity`."""
    return (
        f'<Node pos="{side}" depth="{depth}" NCoef="0" IVar="{variable}" Cut="{cut:.9g}" cType="1" '
        f'res="{value:.9g}" rms="0" purity="{value:.9g}" nType="{int(variable < 0)}"'
    )


class _TreeWriter:
    def __init__(self, trees: TreeEnsemble, codes: Sequence[Array]) -> None:
        self._left, self._value = trees.left.tolist(), trees.value.tolist()
        columns = (trees.variable, trees.threshold, trees.missing_right)
        self._tests = list(zip(*(column.tolist() for column in columns), strict=True))
        self._get_direction_changes = cache(
            lambda variable, cut, right: _find_direction_changes(cut, right, codes[variable].tolist())
        )
        self._node_count = 0

    def _find_next_cut(self, root: int, node: int, bounds: _Bounds) -> tuple[int, float | None]:
        """Skip the splits that `bounds` decides, and return a leaf, or a node with the cut that it needs."""
        while self._left[node]:
            low, high = bounds.get(self._tests[node][0], (-math.inf, math.inf))
            starts_right, changes = self._get_direction_changes(*self._tests[node])
            change_count = bisect.bisect_right(changes, low)
            if change_count < len(changes) and changes[change_count] < high:
                return node, changes[change_count]
            node = root + self._left[node] + (starts_right + change_count) % 2
        return node, None

    def format_nodes(self, root: int, factor: float) -> Iterator[str]:
        """Yield the tags of the tree at `root`, with leaves scaled by `factor`. None on the stack closes a node."""
        stack: list[tuple[str, int, int, _Bounds] | None] = [("s", 0, root, {})]
        while stack:
            if (item := stack.pop()) is None:
                yield "</Node>"
                continue
            self._node_count += 1
            if self._node_count > _MAX_NODES:
                raise create_tmva_error(
                    f"trees that take over {_MAX_NODES:,} nodes, with their cuts for missing values"
                )
            side, depth, node, bounds = item
            node, cut = self._find_next_cut(root, node, bounds)
            if cut is None:
                yield _format_node(side, depth, value=factor * self._value[node]) + "/>"
                continue
            variable = self._tests[node][0]
            low, high = bounds.get(variable, (-math.inf, math.inf))
            yield _format_node(side, depth, variable, cut) + ">"
            stack.append(None)
            stack.append(("r", depth + 1, node, bounds | {variable: (cut, high)}))
            stack.append(("l", depth + 1, node, bounds | {variable: (low, cut)}))


def _format_constant_tree(value: float) -> list[str]:
    return [_format_node("s", 0, value=value) + "/>"]


def convert_trees(trees: TreeEnsemble, task: Task, codes: Sequence[Array]) -> MethodWeights:
    """Return `trees` as a BDT for `task`, with cuts for each variable's missing `codes`.

    A binary task uses AdaBoost, which is a plain mean, because TMVA's Grad ends in a tanh that saturates.
    """
    writer, roots = _TreeWriter(trees, codes), np.cumsum(trees.sizes) - trees.sizes
    factor = len(roots) + 1.0 if task == "binary" else 1.0
    by_output = [
        [
            _format_constant_tree(factor * baseline),
            *(writer.format_nodes(root, factor) for root in roots[trees.output == k].tolist()),
        ]
        for k, baseline in enumerate(trees.baseline)
    ]
    # TMVA assigns the trees to the outputs in round-robin order.
    interleaved = itertools.chain(*itertools.zip_longest(*by_output, fillvalue=_format_constant_tree(0.0)))
    # A regression adds the first tree's weight to its response.
    weight = 1 if task == "binary" else 0
    elements = [
        format_element("BinaryTree", nodes, type="DecisionTree", boostWeight=weight, itree=index)
        for index, nodes in enumerate(interleaved)
    ]
    boost = "AdaBoost" if task == "binary" else "Grad"
    options = {"NTrees": str(len(elements)), "BoostType": boost, "UseYesNoLeaf": "False"}
    weights = format_element("Weights", elements, NTrees=len(elements), AnalysisType=int(task != "binary"))
    return MethodWeights("BDT", options, weights)
