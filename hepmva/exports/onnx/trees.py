"""Trees, as a TreeEnsembleRegressor."""

import numpy as np
from onnx import numpy_helper

from hepmva.exports.onnx.graph import Tensor, write_form
from hepmva.predictors.trees import TreeEnsemble


@write_form.register
def _write_tree_ensemble(form: TreeEnsemble, x: Tensor) -> Tensor:
    """Use float64 inputs, so that the operator sums leaves in float64 and rounds only its result."""
    if not len(form.sizes):
        return x.take(np.array([0]), axis=1).is_nan().to_float64() * 0.0 + form.baseline
    tree = np.arange(len(form.sizes)).repeat(form.sizes)
    node = np.arange(len(tree)) - (np.cumsum(form.sizes) - form.sizes)[tree]
    is_leaf = form.left == 0
    sums = x.to_float64().apply(
        "TreeEnsembleRegressor",
        dtype=np.float32,
        domain="ai.onnx.ml",
        n_targets=len(form.baseline),
        nodes_treeids=tree.tolist(),
        nodes_nodeids=node.tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_featureids=form.variable.tolist(),
        nodes_values_as_tensor=numpy_helper.from_array(form.threshold.astype(np.float64)),
        nodes_truenodeids=form.left.tolist(),
        nodes_falsenodeids=np.where(is_leaf, 0, form.left + 1).tolist(),
        nodes_missing_value_tracks_true=(~form.missing_right).astype(int).tolist(),
        target_treeids=tree[is_leaf].tolist(),
        target_nodeids=node[is_leaf].tolist(),
        target_ids=form.output[tree[is_leaf]].tolist(),
        target_weights_as_tensor=numpy_helper.from_array(form.value[is_leaf]),
    )
    return sums.to_float64() + form.baseline
