"""Conversion of trees with arbitrary node order, and of their objective, to a predictor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from hepmva.external.base import make_unsupported_error
from hepmva.predictors.base import Predictor
from hepmva.predictors.links import Link
from hepmva.predictors.responses import Mapped
from hepmva.predictors.trees import TreeEnsemble
from hepmva.utils.arrays import Array, Bools, Floats, Ints
from hepmva.utils.errors import InputError
from hepmva.utils.tasks import Task

type Response = Literal["logistic", "softmax", "one_vs_all", "ranking", "identity", "exp", "signed_square"]
"""The function that an objective applies to the sum of the trees."""

_FLOAT32_MAX = np.finfo(np.float32).max


@dataclass(frozen=True, eq=False)
class ImportedTree:
    """One tree, with an element for each node in each array. Node 0 is the root."""

    output: int
    left: Ints
    """Negative for a leaf."""
    right: Ints
    variable: Ints
    threshold: Array
    """float32. Greater values go right."""
    missing_right: Bools
    value: Floats


def make_categorical_error(feature_name: str) -> InputError:
    """Return the error for a categorical split on the feature `feature_name`."""
    return make_unsupported_error(
        f"a categorical split on '{feature_name}'", "Train with that feature as a number, or one-hot encoded."
    )


def _order_breadth_first(tree: ImportedTree) -> ImportedTree:
    """Return `tree` with siblings adjacent, and without the unreachable nodes that pruning leaves."""
    order, left, right = [0], tree.left.tolist(), tree.right.tolist()
    for node in order:
        if left[node] >= 0:
            order += (left[node], right[node])
        if len(order) > len(left) or node < 0:
            raise ValueError("the nodes of a tree do not form a tree")
    is_split = tree.left[order] >= 0
    first_child = 2 * np.cumsum(is_split) - 1
    return ImportedTree(
        tree.output,
        np.where(is_split, first_child, 0),
        np.where(is_split, first_child + 1, 0),
        np.where(is_split, tree.variable[order], 0),
        np.where(is_split, tree.threshold[order], np.float32(0)).clip(-_FLOAT32_MAX, _FLOAT32_MAX),
        is_split & tree.missing_right[order],
        np.where(is_split, 0.0, tree.value[order]),
    )


def build_ensemble(trees: Sequence[ImportedTree], feature_count: int, baseline: Floats) -> TreeEnsemble:
    """Return the sum of `trees` of `feature_count` features, and of `baseline`, which has a value for each output."""
    if not trees:
        raise InputError("it has no trees. Save the model after training it.")
    trees = [_order_breadth_first(tree) for tree in trees]
    return TreeEnsemble(
        variables=feature_count,
        baseline=baseline,
        sizes=np.array([len(tree.left) for tree in trees], np.int32),
        output=np.array([tree.output for tree in trees], np.int32),
        left=np.concatenate([tree.left for tree in trees], dtype=np.int32),
        variable=np.concatenate([tree.variable for tree in trees], dtype=np.int32),
        threshold=np.concatenate([tree.threshold for tree in trees]),
        missing_right=np.concatenate([tree.missing_right for tree in trees]),
        value=np.concatenate([tree.value for tree in trees]),
    )


def apply_response(ensemble: TreeEnsemble, response: Response) -> tuple[Predictor, Link, Task, int]:
    """Return the predictor and link that apply `response` to `ensemble`, with their task and output count."""
    output_count = len(ensemble.baseline)
    if (response in ("softmax", "one_vs_all")) != (output_count > 1):
        raise make_unsupported_error(f"{output_count} targets", "Train one model for each target.")
    match response:
        case "softmax" if output_count == 2:
            # The second class's probability is the logistic function of the difference.
            value = ensemble.value * np.repeat(2 * ensemble.output - 1, ensemble.sizes)
            difference = replace(ensemble, value=value, output=0 * ensemble.output, baseline=np.diff(ensemble.baseline))
            return difference, "logistic", "binary", 1
        case "softmax":
            return ensemble, "softmax", "multiclass", output_count
        case "one_vs_all":
            return Mapped(ensemble, "sigmoid"), "identity", "multiclass", output_count
        case "logistic":
            return ensemble, "logistic", "binary", 1
        case "ranking":
            return ensemble, "identity", "binary", 1
        case "identity":
            return ensemble, "identity", "regression", 1
        case "exp":
            return Mapped(ensemble, "exp"), "identity", "regression", 1
        case "signed_square":
            signs = np.array([[1.0, -1.0]])
            parts = Mapped(Mapped(ensemble, "linear", signs, np.zeros(2)), "relu")
            return Mapped(parts, "square", signs.reshape(2, 1), np.zeros(1)), "identity", "regression", 1
