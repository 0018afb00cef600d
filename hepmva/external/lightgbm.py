"""The text model files of LightGBM."""

import re
from collections.abc import Sequence

import numpy as np

from hepmva.external.base import ExternalModel, generate_placeholders, make_unsupported_error
from hepmva.external.trees import ImportedTree, Response, apply_response, build_ensemble, make_categorical_error
from hepmva.predictors.base import Chain
from hepmva.predictors.transforms import MaskZeros
from hepmva.utils.arrays import Ints
from hepmva.utils.tasks import MAX_CLASSES

_OBJECTIVES: dict[Response, tuple[str, ...]] = {
    "logistic": ("binary", "cross_entropy", "xentropy"),
    "softmax": ("multiclass",),
    "one_vs_all": ("multiclassova",),
    "ranking": ("lambdarank", "rank_xendcg"),
    "identity": ("regression", "regression_l1", "huber", "fair", "quantile", "mape"),
    "exp": ("poisson", "gamma", "tweedie"),
}
_RESPONSES = {name: response for response, names in _OBJECTIVES.items() for name in names}
# The bits of a node's decision_type.
_CATEGORICAL, _DEFAULT_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8
_ZERO_LIMIT = float(np.float32(1e-35))

type _Fields = dict[str, str]


def _parse_fields(section: str) -> _Fields:
    return {key: value for key, _, value in (line.partition("=") for line in section.splitlines())}


def _parse_integers(fields: _Fields, key: str) -> Ints:
    return np.array(fields[key].split(), np.int64)


def _read_tree(fields: _Fields, output: int, factor: float, names: Sequence[str]) -> ImportedTree:
    if fields.get("is_linear", "0") != "0":
        raise make_unsupported_error("linear trees", "Train without linear_tree.")
    variable, decision = _parse_integers(fields, "split_feature"), _parse_integers(fields, "decision_type")
    for index in variable[decision & _CATEGORICAL != 0]:
        raise make_categorical_error(names[index])
    exact = np.array(fields["threshold"].split(), np.float64)
    # A float32 value exceeds a float64 threshold exactly if it exceeds that threshold rounded down.
    threshold = exact.astype(np.float32)
    threshold = np.where(threshold > exact, np.nextafter(threshold, np.float32(-np.inf)), threshold)
    # A feature that had no missing values in training reads NaN as 0.
    has_default = decision & (_ZERO_IS_MISSING | _NAN_IS_MISSING) != 0
    missing_right = np.where(has_default, decision & _DEFAULT_LEFT == 0, exact < 0)
    leaves = factor * np.array(fields["leaf_value"].split(), np.float64)
    # Leaf k is the child ~k. Here the leaves follow the splits.
    left, right = (
        np.pad(np.where(child < 0, len(variable) + ~child, child), (0, len(leaves)), constant_values=-1)
        for child in (_parse_integers(fields, "left_child"), _parse_integers(fields, "right_child"))
    )
    variable, threshold, missing_right = (
        np.pad(array, (0, len(leaves))) for array in (variable, threshold, missing_right)
    )
    return ImportedTree(output, left, right, variable, threshold, missing_right, np.pad(leaves, (len(exact), 0)))


def _find_zero_as_missing(sections: Sequence[_Fields]) -> Ints:
    """Return the indices of the features in which zero means missing."""
    variable, decision = (
        np.concatenate([_parse_integers(fields, key) for fields in sections])
        for key in ("split_feature", "decision_type")
    )
    is_masked = decision & _ZERO_IS_MISSING != 0
    if np.isin(variable[~is_masked], variable[is_masked]).any():
        raise make_unsupported_error("zero_as_missing in only some of a feature's splits", "Train it in one run.")
    return np.unique(variable[is_masked])


def read_lightgbm_text(content: bytes) -> ExternalModel:
    """Return the model in `content`, the output of `Booster.save_model`."""
    body, end_marker, _ = content.decode().partition("\nend of trees")
    if not end_marker:
        raise ValueError("it lacks the line 'end of trees'")
    header, *sections = map(_parse_fields, re.split(r"\nTree=\d+", body))
    objective, *parameters = (header.get("objective") or "custom").split()
    if objective not in _RESPONSES:
        raise make_unsupported_error(
            "a custom objective, whose link function is unknown"
            if objective == "custom"
            else f"the objective {objective}",
            "If its raw score is a logit, set the file's line 'objective=binary sigmoid:1'.",
        )
    output_count = int(header["num_tree_per_iteration"])
    if output_count > MAX_CLASSES:
        raise make_unsupported_error(f"{output_count} outputs", f"The maximum is {MAX_CLASSES}.")
    factor = next((float(item.removeprefix("sigmoid:")) for item in parameters if item.startswith("sigmoid:")), 1.0)
    if "average_output" in header:
        factor /= len(sections) // output_count
    placeholders = generate_placeholders("Column_", int(header["max_feature_idx"]) + 1)
    names = tuple(header["feature_names"].split(" "))
    names = placeholders if all(name.isdigit() for name in names) else names
    trees = [_read_tree(fields, index % output_count, factor, names) for index, fields in enumerate(sections)]
    ensemble = build_ensemble(trees, len(placeholders), np.zeros(output_count))
    response = "signed_square" if "sqrt" in parameters else _RESPONSES[objective]
    predictor, link, task, output_count = apply_response(ensemble, response)
    if len(masked := _find_zero_as_missing(sections)):
        limits = np.where(np.isin(np.arange(len(placeholders)), masked), _ZERO_LIMIT, -1.0)
        predictor = Chain((MaskZeros(limits),), predictor)
    return ExternalModel("LightGBM", predictor, link, task, names, names != placeholders, output_count)
