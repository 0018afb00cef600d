"""The split into training and test sets, and the weights that scale each set to its sample's yield."""

from collections import Counter

import numpy as np

from hepmva.config.loader import LoadedConfig
from hepmva.config.reweighting import is_training_only
from hepmva.config.schema import Config
from hepmva.data.event_table import EventTable
from hepmva.data.features import select_structure_rows
from hepmva.data.folds import SplitAssignment, assign_folds
from hepmva.data.training_set import TrainingSet
from hepmva.methods.cuts.cut_strings import build_sentinel_condition
from hepmva.utils import hashing
from hepmva.utils.arrays import Array, Bools, Floats, Keys, count_true
from hepmva.utils.errors import InputError
from hepmva.utils.hypotheses import format_hypothesis
from hepmva.utils.names import REWEIGHT_FACTOR, TARGET


def compute_split_keys(table: EventTable, seed: int) -> Keys:
    """Return a hash, seeded by `seed`, of each event id in `table`, or else of the file's identity and entry.

    Repeats of an event have one key, so no selection by key separates them.
    """
    if table.split_keys is not None:
        return table.split_keys
    if table.event_id is not None:
        return table.copy_to_repeats(hashing.hash_integers(table.event_id, seed))
    keys = [hashing.hash_integers(table.entry[file.rows], f"{seed}/{file.identity}") for file in table.files]
    return table.copy_to_repeats(np.concatenate(keys))


def compute_event_keys(table: EventTable) -> Keys:
    """Return a key for each row's event in `table`. It depends on the file too, as ids recur between files."""
    keys = [hashing.hash_integers(table.ids[file.rows], f"{file.owner}/{file.identity}") for file in table.files]
    return table.copy_to_repeats(np.concatenate(keys))


def _limit_row_count(mask: Bools, keys: Keys, max_count: int | None) -> Bools:
    """Return a random subset of `mask` with at most `max_count` rows, without splitting any event."""
    if max_count is None or np.count_nonzero(mask) <= max_count:
        return mask
    order = hashing.hash_integers(keys, "cap")
    return np.logical_and(mask, order < int(np.partition(order[mask], max_count)[max_count]))


def _get_sample_limit(limits: int | dict[str, int] | None, name: str) -> int | None:
    return limits.get(name) if isinstance(limits, dict) else limits


def assign_split(loaded: LoadedConfig, table: EventTable) -> SplitAssignment:
    """Assign rows to the training set, the test set and folds.

    Args:
        loaded: The config.
        table: The selected rows.

    Returns:
        The assignment of each row.

    Raises:
        InputError: A class or a fold has no training events, or a yield is not positive.
    """
    config, split = loaded.config, loaded.config.split
    keys = compute_split_keys(table, config.seed)
    is_train, is_test = np.zeros(len(table), np.bool_), np.ones(len(table), np.bool_)
    passes_test = table.copy_to_repeats(table.auxiliary["passes_test"].copy()) if split.test else None
    for name, sample in config.samples.items():
        rows = table.samples[name].rows
        if not sample.is_used_in_training:
            continue
        if passes_test is not None:
            is_test[rows] = passes_test[rows]
        elif split.test_fraction:
            is_test[rows] = hashing.hash_to_uniform(keys[rows], "test") < split.test_fraction
        is_train[rows] = _limit_row_count(
            ~is_test[rows] | bool(split.folds), keys[rows], _get_sample_limit(split.max_train, name)
        )
        is_test[rows] = _limit_row_count(is_test[rows], keys[rows], _get_sample_limit(split.max_test, name))
    fold = assign_folds(table.ids, split.folds) if split.folds else np.zeros(len(table), np.int8)
    # An evaluation-only sample may share events with a training sample, for example under other weights.
    evaluation_only = [
        name for name, sample in config.samples.items() if not sample.train and sample.sample_class != "data"
    ]
    if evaluation_only and not split.folds:
        events = compute_event_keys(table)
        trained_events = np.sort(events[is_train])
        for rows in (table.samples[name].rows for name in evaluation_only):
            is_test[rows] = hashing.find_indices(events[rows], trained_events) < 0
    assignment = SplitAssignment(is_train, is_test, table.copy_to_repeats(fold), bool(loaded.config.split.folds))
    _record_empty_sets(loaded, table, assignment)
    loaded.problems.raise_if_any()
    return assignment


def _record_empty_sets(loaded: LoadedConfig, table: EventTable, assignment: SplitAssignment) -> None:
    config, add_problem = loaded.config, loaded.problems.add
    for class_name in config.class_names or ("selected",):
        members = {
            name: table.samples[name].rows
            for name, sample in config.samples.items()
            if config.target or sample.sample_class == class_name
        }
        total = sum(table.weight[rows].sum() for rows in members.values())
        if not 0 < total < np.inf:
            add_problem(
                ("samples", next(iter(members))),
                f"the weights of the {class_name} class ({', '.join(members)}) sum to {total:g}, and must sum to "
                "more than 0. Check 'weight' and 'scale'.",
            )
            continue
        folds = np.concatenate([assignment.fold[rows][assignment.is_train[rows]] for rows in members.values()])
        empty = np.flatnonzero(np.bincount(folds, minlength=config.split.folds or 1) == 0)
        if len(empty) and config.split.folds:
            add_problem(
                ("split", "event_id"),
                f"no {class_name} event falls in fold {empty[0]}, as {config.split.event_id} % "
                f"{config.split.folds} is never {empty[0]}. The ids may be all even, or skimmed by their "
                "remainder: use another number of folds, another id or Entry$.",
            )
        elif len(empty):
            add_problem(("split",), f"no {class_name} event is left to train on. Change the split, or add events.")
        for name, rows in members.items():
            if _compute_yield_scale(table.weight[rows], assignment.is_test[rows]) is None:
                add_problem(
                    ("samples", name),
                    f"its {np.count_nonzero(assignment.is_test[rows])} test events, of {rows.stop - rows.start} "
                    f"selected, have weights that sum to {table.weight[rows][assignment.is_test[rows]].sum():g}, "
                    "and cannot be scaled to its yield. Change the split, use folds, or set 'train: false' to "
                    "test on all of them.",
                )


def _compute_yield_scale(weight: Floats, mask: Bools) -> float | None:
    """Return the factor that scales the weights in `mask` to the total, or None if it is not positive."""
    total, subtotal = float(weight.sum()), float(weight[mask].sum())
    if total == subtotal and mask.any():
        return 1.0
    return total / subtotal if subtotal and total / subtotal > 0 else None


def compute_training_scale(weight: Floats, mask: Bools) -> float:
    """Return the factor that scales `weight` in `mask` to its total, or by row count if signed weights cancel."""
    return _compute_yield_scale(weight, mask) or len(mask) / count_true(mask)


def compute_evaluation_weights(table: EventTable, assignment: SplitAssignment) -> Floats:
    """Return the weights of `table`: 0 outside the test set of `assignment`, and scaled to each sample's yield."""
    weights = np.where(assignment.is_test, table.weight, 0.0)
    for sample in table.samples.values():
        weights[sample.rows] *= _compute_yield_scale(table.weight[sample.rows], assignment.is_test[sample.rows]) or 1.0
    return weights


def get_training_weights(config: Config, table: EventTable, name: str) -> Floats:
    """Return the weights in `table` of the sample `name`, with what `config` changes for training only."""
    sample, rows = config.samples[name], table.samples[name].rows
    weight = (table.auxiliary["train_weight"] if sample.train_weight and sample.is_used_in_training else table.weight)[
        rows
    ]
    if sample.reweight and is_training_only(config, name):
        return weight * table.auxiliary[REWEIGHT_FACTOR][rows]
    return weight


def _equalise_hypotheses(weights: list[Floats], hypotheses: list[str]) -> list[Floats]:
    """Scale the samples' `weights` to a sum of 1 in each of `hypotheses`, which is empty for a sample without one."""
    totals = dict.fromkeys(filter(None, hypotheses), 0.0)
    for weight, hypothesis in zip(weights, hypotheses, strict=True):
        if hypothesis:
            totals[hypothesis] += float(weight.sum())
    for hypothesis, total in totals.items():
        if not total > 0:
            raise InputError(
                f"the training weights of the hypothesis {hypothesis} sum to {total:g}, and must sum to more than 0. "
                "Check 'weight' and 'scale'."
            )
    return [weight / totals[key] if key else weight for weight, key in zip(weights, hypotheses, strict=True)]


def build_training_set(config: Config, table: EventTable, assignment: SplitAssignment, fold: int) -> TrainingSet:
    """Collect the training rows of one fold, with each sample's weights scaled to its full yield.

    Args:
        config: The config.
        table: The selected rows.
        assignment: Their split.
        fold: The fold that is excluded, or 0 without folds.

    Returns:
        The training set, before its classes are balanced.
    """
    is_training = assignment.get_training_rows(fold)
    weights, targets, hypotheses = list[Floats](), list[Array](), list[str]()
    for name, sample in config.samples.items():
        rows = table.samples[name].rows
        weight, mask = get_training_weights(config, table, name), is_training[rows]
        if mask.any():
            weights.append(weight[mask] * compute_training_scale(weight, mask))
            hypotheses.append(format_hypothesis(sample.hypothesis or {}))
            if config.target is None:
                targets.append(np.full(len(weights[-1]), config.class_names.index(sample.sample_class), np.int8))
            else:
                targets.append(table.auxiliary[TARGET][rows][mask])
    expressions = tuple(
        f"`{item.expr}`" if item.expr in table.branch_names and not item.expr.isidentifier() else item.expr
        for item in config.variables
    )
    return TrainingSet(
        key=compute_split_keys(table, config.seed)[is_training],
        x=table.get_matrix(np.flatnonzero(is_training)),
        target=np.concatenate(targets),
        weight=np.concatenate(_equalise_hypotheses(weights, hypotheses)),
        structures=select_structure_rows(table.structures, is_training),
        task=config.task,
        classes=config.class_names,
        names=tuple(variable.branch for variable in config.variables),
        expressions=expressions,
        sentinel_tests=tuple(
            build_sentinel_condition(expression, variable.missing, config.define)
            for expression, variable in zip(expressions, config.variables, strict=True)
        ),
    )


def count_smallest_class(config: Config, table: EventTable, mask: Bools) -> int:
    """Return the smallest number of rows that any class has in a mask.

    Args:
        config: The config.
        table: The selected rows.
        mask: The rows to count.
    """
    counts: Counter[str] = Counter()
    for name, sample in config.samples.items():
        if sample.is_used_in_training:
            counts["" if config.target else sample.sample_class] += count_true(mask[table.samples[name].rows])
    return min(counts.values())
