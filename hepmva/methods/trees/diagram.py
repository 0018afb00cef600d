"""The top levels of a single tree as text, for the diagram in the report."""

import numpy as np

from hepmva.data.training_set import TrainingSet
from hepmva.methods.trees.impurity_search import FIRST_SUM, WEIGHT
from hepmva.predictors.diagnostics import TreeNode
from hepmva.predictors.trees import TreeEnsemble
from hepmva.utils.arrays import Array

_MAX_DEPTH = 3
"""The number of levels of cuts that is shown. The diagram has one more, for their leaves."""


def build_diagram(
    tree: TreeEnsemble, sums: Array, data: TrainingSet, centre: float, spread: float
) -> tuple[TreeNode, ...]:
    """Describe the top levels of a tree.

    Args:
        tree: The ensemble, of which the first tree is described.
        sums: The row of sums of each node.
        data: The training events.
        centre: The value that was subtracted from a regression's target.
        spread: The value by which that target was then divided.

    Returns:
        The nodes in breadth-first order.
    """
    leaf_counts = np.ones(len(sums), np.int64)
    for index in np.flatnonzero(tree.left[: len(sums)])[::-1]:
        leaf_counts[index] = leaf_counts[tree.left[index]] + leaf_counts[tree.left[index] + 1]
    queue, nodes = [(0, 0)], []
    for index, depth in queue:
        means = sums[index, FIRST_SUM:] / sums[index, WEIGHT]
        node = TreeNode(
            share=sums[index, WEIGHT] / sums[0, WEIGHT],
            value=_format_majority_class(means, data.classes)
            if data.classes
            else _format_number(centre + spread * means[0], spread),
            purity=means[1] if data.task == "binary" else None,
        )
        left = int(tree.left[index])
        if left and depth < _MAX_DEPTH:
            condition = _format_condition(tree, index, data)
            node = node.model_copy(update={"question": condition, "yes": len(queue), "no": len(queue) + 1})
            queue += [(left, depth + 1), (left + 1, depth + 1)]
        elif left:
            node = node.model_copy(update={"hidden_leaves": int(leaf_counts[index])})
        nodes.append(node)
    return tuple(nodes)


def _format_majority_class(fractions: Array, classes: tuple[str, ...]) -> str:
    return f"{fractions.max():.0%} {classes[fractions.argmax()]}"


def _format_number(value: float, resolution: float) -> str:
    """Format with four digits, or more where the value is large against `resolution`.

    >>> _format_number(3.14159, 1), _format_number(91187.64, 20)
    ('3.142', '91187.6')
    """
    return f"{value:.{min(max(4, 3 + int(np.log10(max(abs(value) / resolution, 1)))), 17)}g}"


def _format_condition(tree: TreeEnsemble, index: int, data: TrainingSet) -> str:
    """Return the condition that sends an event to the left child."""
    variable, threshold = tree.variable[index], tree.threshold[index]
    name, values = data.names[variable], data.x[:, variable]
    if threshold == np.finfo(np.float32).max:
        return f"{name} is not missing"
    is_missing = np.isnan(values)
    low, high = np.quantile(values[~is_missing].astype(np.float64), [0.1, 0.9])
    condition = f"{name} <= {_format_number(float(threshold), high - low or np.inf)}"
    return condition + " or missing" * bool(is_missing.any() and not tree.missing_right[index])
