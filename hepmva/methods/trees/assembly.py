"""Conversion of trees that cut on bin codes into a predictor that cuts on values."""

from collections.abc import Sequence

import numpy as np

from hepmva.methods.trees.binning import BinnedEvents
from hepmva.predictors.trees import TreeEnsemble
from hepmva.utils.arrays import Array, Floats


def assemble_ensemble(trees: Sequence[Array], binned: BinnedEvents, factor: float, baseline: Floats) -> TreeEnsemble:
    """Build the predictor of a sequence of trees.

    Args:
        trees: Each tree's nodes. Tree i adds to output i modulo the number of outputs.
        binned: The bins that the cuts refer to.
        factor: The factor on every leaf value.
        baseline: The initial prediction of each output.

    Returns:
        The ensemble.
    """
    sizes = np.array([len(tree) for tree in trees], np.int32)
    nodes = np.concatenate(trees)
    is_split = nodes["left"] != np.arange(len(nodes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    column = nodes["column"]
    return TreeEnsemble(
        variables=binned.input_count,
        baseline=baseline,
        sizes=sizes,
        output=np.arange(len(trees), dtype=np.int32) % len(baseline),
        left=np.where(is_split, nodes["left"], 0).astype(np.int32),
        variable=binned.variables[column].astype(np.int32),
        threshold=np.where(is_split, binned.get_thresholds(column, nodes["cut"]), np.float32(0)),
        missing_right=nodes["missing_right"].astype(bool),
        value=np.where(is_split, 0.0, factor * nodes["value"]),
    )
