"""Bounds on the steps of a tree's nodes, which make the tree monotone.

A cut on a constrained variable bounds all steps on one side from above, and all on the other from below, by the mean
of its children's steps. Children inherit their parent's bounds.
"""

from hepmva.methods.trees.splitting import compute_bounded_step
from hepmva.runtime.jit import subroutine
from hepmva.utils.arrays import Array, Floats


@subroutine
def bound_children(
    bounds: Floats, tree: Array, index: int, sums: Array, l2: float, directions: Array, code_counts: Array
) -> None:
    """Set the bounds of both children of one node.

    Args:
        bounds: Each node's minimum and maximum step.
        tree: The nodes.
        index: The index of the parent.
        sums: Each node's sums of negative gradients and hessians.
        l2: The penalty on squared steps, in the units of `sums`.
        directions: Each binned variable's direction: 1, -1 or 0.
        code_counts: Each binned variable's number of codes.
    """
    node, low, high = tree[index], bounds[index, 0], bounds[index, 1]
    left, middle = int(node.left), 0.0
    for child in range(left, left + 2):
        bounds[child, 0], bounds[child, 1] = low, high
        middle += compute_bounded_step(sums[child, 0], sums[child, 1] + l2, low, high) / 2
    # The last cut separates only the missing values, which have no order.
    if directions[node.column] and node.cut < code_counts[node.column] - 1:
        is_increasing = int(directions[node.column] > 0)
        bounds[left, is_increasing] = bounds[left + 1, 1 - is_increasing] = middle
