"""Cost-complexity pruning (Breiman, Friedman, Olshen and Stone, Classification and Regression Trees, 1984).

For a penalty per leaf, the best subtree minimises the training loss plus the penalties. The penalty
is selected by the loss of its subtree on the validation set.
"""

import numpy as np

from hepmva.methods.trees.impurity_search import COUNT, FIRST_SUM, WEIGHT
from hepmva.methods.trees.impurity_trees import GrownTree, TreeBuilder
from hepmva.predictors.tree_kernels import LEAF_CUT
from hepmva.utils.arrays import Array, Bools, Floats, Ints

_PENALTIES = np.append(np.geomspace(1, 1e-9, 64), 0)
"""As fractions of the unpruned tree's gain. In decreasing order, so a tie selects the smaller tree."""


def prune_tree(builder: TreeBuilder, tree: GrownTree, validation_rows: Ints) -> GrownTree:
    """Prune a tree.

    Args:
        builder: The builder that grew it.
        tree: The unpruned tree.
        validation_rows: Rows that it was not grown on.

    Returns:
        The best subtree, with the validation rows added to its sums.
    """
    left = tree.nodes["left"].astype(np.int64)
    is_split = left != np.arange(len(left))
    levels = _find_split_levels(left, is_split)
    validation_sums = _sum_by_leaf(
        builder.entries[validation_rows], tree.find_leaves(builder.get_codes(validation_rows)), tree.sums.shape
    )
    for splits in reversed(levels):
        validation_sums[splits] = validation_sums[left[splits]] + validation_sums[left[splits] + 1]
    estimates, is_regression = builder.estimate_nodes(tree), not builder.data.classes
    losses = np.array([_compute_node_losses(sums, estimates, is_regression) for sums in (tree.sums, validation_sums)])
    gain = abs(losses[0, 0] - losses[0, ~is_split].sum())
    subtrees = (_find_best_subtree(left, levels, losses, penalty * gain) for penalty in _PENALTIES)
    _, is_split = min(subtrees, key=lambda subtree: subtree[0])
    return _extract_subtree(GrownTree(tree.nodes, tree.depth, tree.sums + validation_sums), left, is_split)


def _find_split_levels(left: Ints, is_split: Bools) -> list[Ints]:
    """Return, for each depth, the split nodes that are reachable from the root."""
    levels: list[Ints] = []
    nodes = np.zeros(1, np.int64)
    while len(splits := nodes[is_split[nodes]]):
        levels.append(splits)
        nodes = np.concatenate((left[splits], left[splits] + 1))
    return levels


def _sum_by_leaf(entries: Array, leaves: Ints, shape: tuple[int, ...]) -> Array:
    sums, starts = np.zeros(shape[0] * shape[1], np.int64), leaves * shape[1]
    for column, amount in ((COUNT, 1), (WEIGHT, entries["weight"]), (entries["column"], entries["amount"])):
        np.add.at(sums, starts + column, amount)
    return sums.reshape(shape)


def _compute_node_losses(sums: Array, estimates: Floats, is_regression: bool) -> Floats:
    """Return each node's loss as a leaf: the cross entropy or, up to a constant, half the squared residuals."""
    linear = -(sums[:, FIRST_SUM:] * estimates).sum(axis=1)
    return np.asarray(linear + sums[:, WEIGHT] * estimates[:, 0] ** 2 / 2 if is_regression else linear)


def _find_best_subtree(left: Ints, levels: list[Ints], losses: Floats, penalty: float) -> tuple[float, Bools]:
    """Return the validation loss of the best subtree for `penalty`, and the mask of its split nodes."""
    costs, is_split = losses + np.array([[penalty], [0]]), np.zeros(len(left), bool)
    for splits in reversed(levels):
        child_costs = costs[:, left[splits]] + costs[:, left[splits] + 1]
        is_split[splits] = is_improvement = child_costs[0] < costs[0, splits]
        costs[:, splits[is_improvement]] = child_costs[:, is_improvement]
    return float(costs[1, 0]), is_split


def _extract_subtree(tree: GrownTree, left: Ints, is_split: Bools) -> GrownTree:
    levels, is_kept = _find_split_levels(left, is_split), np.arange(len(left)) == 0
    for splits in levels:
        is_kept[left[splits]] = is_kept[left[splits] + 1] = True
    nodes, new_indices = tree.nodes[is_kept], np.cumsum(is_kept) - 1
    nodes["left"] = np.where(is_split, new_indices[left], new_indices)[is_kept]
    nodes["cut"][~is_split[is_kept]] = LEAF_CUT
    nodes["missing_right"] &= is_split[is_kept]
    return GrownTree(nodes, len(levels), tree.sums[is_kept])
