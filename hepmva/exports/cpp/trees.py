"""A compact layout of trees, because compile time grows with the number of literals."""

import numpy as np

from hepmva.predictors.trees import TreeEnsemble
from hepmva.utils.arrays import Array


def build_split_tables(trees: TreeEnsemble) -> dict[str, Array]:
    """Return the arrays that describe `trees`, with splits and leaves indexed separately.

    A link to a node is the index of a split, or the bitwise complement of the index of a leaf.
    """
    is_split = trees.left > 0
    link = np.where(is_split, np.cumsum(is_split) - 1, -np.cumsum(~is_split, dtype=np.int64))
    roots = np.cumsum(trees.sizes) - trees.sizes
    left = (np.repeat(roots, trees.sizes) + trees.left)[is_split]
    return {
        "roots": link[roots],
        "children": np.column_stack((link[left], link[left + 1])),
        "tests": (2 * trees.variable.astype(np.int64) + trees.missing_right)[is_split],
        "thresholds": trees.threshold[is_split],
        "leaves": trees.value[~is_split],
    }
