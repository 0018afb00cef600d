"""The JSON and UBJSON model files of XGBoost, from version 1.0."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hepmva.external.base import ExternalModel, generate_placeholders, make_unsupported_error
from hepmva.external.trees import ImportedTree, Response, apply_response, build_ensemble, make_categorical_error
from hepmva.external.ubjson import decode_ubjson
from hepmva.utils.arrays import Floats
from hepmva.utils.errors import warn
from hepmva.utils.tasks import MAX_CLASSES

_OBJECTIVES: dict[Response, tuple[str, ...]] = {
    "logistic": ("binary:logistic", "reg:logistic"),
    "softmax": ("multi:softprob", "multi:softmax"),
    "ranking": ("binary:logitraw", "rank:pairwise", "rank:ndcg", "rank:map"),
    "identity": (
        *("reg:squarederror", "reg:linear", "reg:squaredlogerror", "reg:pseudohubererror"),
        *("reg:absoluteerror", "reg:quantileerror"),
    ),
    "exp": ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"),
}
_RESPONSES = {name: response for response, names in _OBJECTIVES.items() for name in names}


def _read_tree(tree: dict[str, Any], output: int, weight: float, names: Sequence[str]) -> ImportedTree:
    if int(tree["tree_param"].get("size_leaf_vector", 0)) > 1:
        raise make_unsupported_error("vector leaves", "Train with multi_strategy='one_output_per_tree'.")
    left, variable = np.array(tree["left_children"], np.int64), np.array(tree["split_indices"], np.int64)
    for node in np.flatnonzero(tree.get("split_type", ())):
        if left[node] >= 0:
            raise make_categorical_error(names[variable[node]])
    # For a leaf, the condition holds its value.
    conditions = np.array(tree["split_conditions"], np.float32)
    return ImportedTree(
        output,
        left,
        np.array(tree["right_children"], np.int64),
        variable,
        # XGBoost sends a value that equals the condition to the right.
        np.nextafter(conditions, np.float32(-np.inf)),
        ~np.array(tree["default_left"], np.bool_),
        conditions.astype(np.float64) * weight,
    )


def _compute_baseline(document: dict[str, Any], objective: str) -> Floats:
    """Convert `base_score`, a number or (from version 3.1) a list in the units of predictions, to raw values."""
    parameters = document["learner"]["learner_model_param"]
    output_count = max(int(parameters["num_class"]), int(parameters.get("num_target", 1)))
    if output_count > MAX_CLASSES:
        raise make_unsupported_error(f"{output_count} outputs", f"The maximum is {MAX_CLASSES}.")
    base_score = np.array(parameters["base_score"].strip("[]").split(","), np.float32)
    baseline = np.full(output_count, base_score, np.float64)
    is_probability = objective == "binary:logitraw" and list(document["version"]) < [1, 3, 1]
    if is_probability or _RESPONSES[objective] == "logistic":
        return np.log(baseline / (1 - baseline))
    return np.log(baseline) if _RESPONSES[objective] == "exp" else baseline


def _count_best_trees(attributes: dict[str, Any], model: dict[str, Any], output_count: int) -> int:
    """Return the number of trees up to the best iteration of early stopping, or of all trees."""
    tree_count, parallel_count = len(model["trees"]), model["gbtree_model_param"].get("num_parallel_tree")
    if parallel_count and attributes.get("best_iteration") is not None:
        best_count = (int(attributes["best_iteration"]) + 1) * int(parallel_count) * output_count
    else:
        # Before version 1.6, only best_ntree_limit accounts for parallel trees.
        best_count = int(attributes.get("best_ntree_limit") or tree_count) * output_count
    if best_count < tree_count:
        warn(
            f"this XGBoost model was stopped early, so its first {best_count} of {tree_count} trees are used, as in "
            "XGBoost's scikit-learn classes. Booster.predict uses all."
        )
    return min(best_count, tree_count)


def _read_document(document: dict[str, Any]) -> ExternalModel:
    learner = document["learner"]
    booster, objective = learner["gradient_booster"], learner["objective"]["name"]
    # The scikit-learn classes of version 1 store their own attributes, such as `missing`.
    attributes = json.loads(learner["attributes"].get("scikit_learn", "{}")) | learner["attributes"]
    if booster["name"] not in ("gbtree", "dart"):
        raise make_unsupported_error(f"the booster {booster['name']}", "Train with booster='gbtree'.")
    if objective not in _RESPONSES:
        raise make_unsupported_error(f"the objective {objective}", f"Train with one of {', '.join(_RESPONSES)}.")
    placeholders = generate_placeholders("f", int(learner["learner_model_param"]["num_feature"]))
    names = tuple(learner.get("feature_names") or placeholders)
    # A DataFrame's default column labels are not names.
    names = placeholders if all(name.isdigit() for name in names) else names
    model, baseline = booster.get("gbtree", booster)["model"], _compute_baseline(document, objective)
    weights = booster.get("weight_drop", model.get("weight_drop", ()))
    trees = [
        _read_tree(model["trees"][index], int(model["tree_info"][index]), weights[index] if len(weights) else 1, names)
        for index in range(_count_best_trees(attributes, model, len(baseline)))
    ]
    ensemble = build_ensemble(trees, len(placeholders), baseline)
    predictor, link, task, output_count = apply_response(ensemble, _RESPONSES[objective])
    sentinel = attributes.get("missing")
    missing = (float(sentinel),) if sentinel is not None and math.isfinite(sentinel) else ()
    return ExternalModel("XGBoost", predictor, link, task, names, names != placeholders, output_count, missing)


def read_xgboost_json(content: bytes) -> ExternalModel:
    """Return the model in the JSON document `content`."""
    return _read_document(json.loads(content))


def read_xgboost_ubjson(content: bytes) -> ExternalModel:
    """Return the model in the UBJSON document `content`."""
    return _read_document(decode_ubjson(content))
