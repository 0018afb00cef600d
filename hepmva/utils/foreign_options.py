"""Suggestions for unknown options, which may be named as in XGBoost, LightGBM or scikit-learn."""

from collections.abc import Collection

from hepmva.utils.errors import suggest_name

# For each of our options: its names in other libraries, and how its meaning differs.
_EQUIVALENTS = {
    "trees": ("n_estimators num_boost_round num_round num_iterations num_trees n_trees ntrees max_iter iterations", ""),
    "models": ("n_estimators", ""),
    "learning_rate": ("eta shrinkage shrinkage_rate learning_rate_init lr", ""),
    "variable_share": (
        "colsample_bytree colsample_bylevel colsample_bynode feature_fraction feature_fraction_bynode max_features",
        ", the fraction of variables drawn for each node",
    ),
    "subsample": ("bagging_fraction max_samples sub_row", ""),
    "max_depth": ("num_leaves max_leaves max_leaf_nodes depth", ", which limits a tree to 2^max_depth leaves"),
    "min_leaf_events": (
        "min_child_weight min_child_samples min_data_in_leaf min_sum_hessian_in_leaf min_samples_leaf "
        "min_samples_split",
        ", the minimum size of a leaf in events",
    ),
    "l2": ("reg_lambda lambda lambda_l2 l2_regularization l2_leaf_reg", ""),
    "bins": ("max_bin max_bins", ""),
    "early_stopping": ("early_stopping_rounds early_stopping_round n_iter_no_change", ", which is true or false"),
    "monotone": ("monotone_constraints monotonic_cst", ", as in {ip_chi2: increasing}"),
    "boost": ("booster boosting boosting_type", ", which is gradient or ada"),
    "hidden": ("hidden_layer_sizes", ""),
    "epochs": ("max_iter", ""),
    "k": ("n_neighbors", ""),
    "seed": ("random_state random_seed", ""),
    "threads": ("n_jobs nthread num_threads", ""),
}
# For methods of trees: the names without an equivalent option, and what to do instead.
_ALTERNATIVES = {
    "scale_pos_weight class_weight is_unbalance": "Training always balances the classes, so remove it.",
    "objective eval_metric metric num_class": "The loss follows from the task, so remove it.",
    "gamma min_split_loss min_split_gain min_gain_to_split reg_alpha alpha lambda_l1": (
        "There is no such penalty. Regularise with 'min_leaf_events' or 'max_depth'."
    ),
    "random_state random_seed": "Set 'seed' at the top level of the config.",
    "n_jobs nthread num_threads": "Set 'threads' for the whole run.",
    "tree_method": "Trees are always grown on histograms, so remove it.",
}


def suggest_option(name: str, options: Collection[str]) -> str:
    """Return a sentence that names the one of `options` that corresponds to `name`, or else the closest.

    >>> suggest_option("eta", ["trees", "learning_rate"])
    "The corresponding option is 'learning_rate'."
    """
    key = name.lower().replace("-", "_")
    for option, (foreign_names, remark) in _EQUIVALENTS.items():
        if option in options and key in foreign_names.split():
            return f"The corresponding option is '{option}'{remark}."
    for foreign_names, advice in _ALTERNATIVES.items():
        if "max_depth" in options and key in foreign_names.split():
            return advice
    return suggest_name(name, options)
