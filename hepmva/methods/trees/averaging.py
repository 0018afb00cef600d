"""The average of many deep trees, calibrated on their out-of-bag predictions."""

import numpy as np

from hepmva.methods.trees.assembly import assemble_ensemble
from hepmva.methods.trees.boosting.params import TreeParams
from hepmva.methods.trees.calibration import calibrate_ensemble, sample_calibration_rows
from hepmva.methods.trees.impurity_trees import TreeBuilder, replace_node_values
from hepmva.methods.trees.preparation import PreparedData
from hepmva.predictors.trees import TreeEnsemble
from hepmva.runtime import threads
from hepmva.utils import hashing
from hepmva.utils.arrays import Array, Bools, Floats, Ints
from hepmva.utils.progress import Progress

_MAX_CALIBRATION_SUBSAMPLE = 0.8
"""Above this `subsample` too few events are out of bag, so an auxiliary forest is grown for the calibration."""
_AUXILIARY_TREE_COUNT = 60
_SMOOTHING = 5
"""In effective events. With less, small pure leaves would count the events and ignore their weights."""
_CALIBRATION_EVENT_COUNT = 20_000


def fit_forest(
    prepared: PreparedData, params: TreeParams, tree_count: int, subsample: float, seed: int, progress: Progress
) -> TreeEnsemble:
    """Grow, average and calibrate a forest.

    Args:
        prepared: The binned training events.
        params: The options of each tree.
        tree_count: The number of trees.
        subsample: The fraction of events sampled for each tree.
        seed: The random seed.
        progress: Called with the completed fraction.

    Returns:
        The forest.
    """
    data, builder = prepared.data, TreeBuilder(prepared, params, _SMOOTHING, seed)
    rows = sample_calibration_rows(data, _CALIBRATION_EVENT_COUNT) if data.classes else np.zeros(0, np.int64)
    trees, scores, counts = _grow_trees(builder, tree_count, subsample, rows, progress)
    ensemble = assemble_ensemble(trees, prepared.binned, 1 / tree_count, np.zeros(data.output_count))
    if not data.classes:
        return prepared.to_target_units(ensemble)
    if subsample > _MAX_CALIBRATION_SUBSAMPLE:
        _, scores, counts = _grow_trees(
            builder, min(tree_count, _AUXILIARY_TREE_COUNT), _MAX_CALIBRATION_SUBSAMPLE, rows, lambda fraction: None
        )
    is_out_of_bag = counts > 0
    return calibrate_ensemble(
        ensemble, scores[is_out_of_bag] / counts[is_out_of_bag, None], data.select_rows(rows[is_out_of_bag])
    )


def _grow_trees(
    builder: TreeBuilder, tree_count: int, subsample: float, rows: Ints, progress: Progress
) -> tuple[list[Array], Floats, Ints]:
    """Return each output's trees, and the sum and count of the out-of-bag predictions of `rows`."""
    data, codes = builder.data, builder.get_codes(rows)

    def grow_tree(tree_index: int) -> tuple[list[Array], Floats, Bools]:
        is_in_bag = hashing.hash_to_uniform(data.key, f"forest {tree_index}") < subsample
        tree = builder.grow(np.flatnonzero(is_in_bag), tree_index)
        outputs, is_out_of_bag = builder.predict_nodes(tree), ~is_in_bag[rows]
        copies = [replace_node_values(tree.nodes, values) for values in outputs.T]
        return copies, outputs[tree.find_leaves(codes)] * is_out_of_bag[:, None], is_out_of_bag

    trees: list[Array] = []
    scores, counts = np.zeros((len(rows), data.output_count)), np.zeros(len(rows), np.int64)
    for copies, outputs, is_out_of_bag in threads.parallel_imap(grow_tree, range(tree_count)):
        trees += copies
        scores += outputs
        counts += is_out_of_bag
        progress(len(trees) / data.output_count / tree_count)
    return trees, scores, counts
