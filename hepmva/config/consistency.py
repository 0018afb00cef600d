"""Checks that involve several keys of a config."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from hepmva.config.auxiliary_columns import AUXILIARY_COLUMNS, list_required_columns
from hepmva.config.schema import Config
from hepmva.data.structure_definitions import get_config_path
from hepmva.methods.base import Learner
from hepmva.tmva.booking import Booking
from hepmva.utils.errors import InputError, suggest_name
from hepmva.utils.names import (
    BEST_CANDIDATE,
    BOOKKEEPING_BRANCHES,
    PASSES_CUT,
    get_best_candidate_branch,
    get_score_branches,
    make_identifier,
)
from hepmva.utils.options import KeyPath, normalise_key
from hepmva.utils.tasks import BINARY_CLASSES, TASK_DESCRIPTIONS

_Problem = tuple[KeyPath, str]

BOOKING_NOT_TUNABLE = "it is a TMVA booking. Replace it with the options that 'hepmva train' prints for it."

_BINARY_KEYS = ("unblind", "true_log_ratio")


def find_incompatible_keys(config: Config) -> Iterator[_Problem]:
    """Yield the path and a message for each key of `config` that does not apply to its task."""
    if config.classes and config.target:
        yield ("target",), "'target' makes a regression, and 'classes' a classification. Keep one."
    if config.classes and (len(set(config.classes)) < max(len(config.classes), 2) or "data" in config.classes):
        yield ("classes",), "expected two or more different names, none of them 'data'."
    for name, sample in config.samples.items():
        path = ("samples", name, "class")
        if sample.sample_class == "data":
            if config.task != "binary":
                yield (path, "only a signal score can blind data. Remove the sample, and score it with 'hepmva apply'.")
        elif config.class_names and sample.sample_class not in config.class_names:
            class_names = config.classes or (*BINARY_CLASSES, "data")
            hint = "" if config.classes else " A multiclass task needs a top-level 'classes: [...]'."
            yield (
                path,
                f"'{sample.sample_class}' is not a class. {suggest_name(sample.sample_class, class_names)}{hint}",
            )
    for index, variable in enumerate(config.variables):
        if config.target and variable.expr == config.target.expr:
            yield ("variables", index), f"'{variable.expr}' is the target itself. Remove it."
    for name, definition in config.declared_structures:
        key = get_config_path(name, definition)
        if definition.parent and not config.per_object:
            yield (*key, "parent"), "this names a row of 'per_object'. Add that key, or remove this one."
        if config.target and any(column.expr == config.target.expr for column in definition.columns):
            yield key, f"'{config.target.expr}' is the target itself. Remove it."
    incompatible_keys = {"binary": (), "multiclass": _BINARY_KEYS, "regression": (*_BINARY_KEYS, "working_points")}
    for incompatible_key in incompatible_keys[config.task]:
        if getattr(config, incompatible_key):
            yield (incompatible_key,), f"this has no meaning for {TASK_DESCRIPTIONS[config.task]}. Remove it."


def find_missing_keys(config: Config) -> Iterator[_Problem]:
    """Yield the path and a message for each sample or key that `config` requires and lacks."""
    training_classes = {sample.sample_class for sample in config.samples.values() if sample.is_used_in_training}
    for class_name in config.class_names:
        if class_name not in training_classes:
            yield ("samples",), f"there is no {class_name} sample to train on. Add one with 'class: {class_name}'."
    if config.target and not training_classes:
        yield ("samples",), "there is no sample to train on. Add one."
    if not config.variables and not config.structure_kinds:
        yield ("variables",), "the list is empty or absent. Give at least one."
    if not config.methods:
        yield ("methods",), "the list is empty. Give at least one."
    if config.blind and not any(sample.holds_data for sample in config.samples.values()):
        yield (
            ("blind",),
            "no sample is data, so nothing would be blinded. Set 'is_data: true' on a data sample that "
            "trains, such as a sideband, or remove 'blind'.",
        )
    for key in ("max_train", "max_test"):
        limits = getattr(config.split, key)
        for name in limits if isinstance(limits, dict) else ():
            if name not in config.samples:
                yield ("split", key, name), f"there is no sample '{name}'. {suggest_name(name, config.samples)}"
    for name, sample in config.samples.items():
        path = ("samples", name, "cross_section")
        if sample.cross_section and sample.holds_data:
            yield path, "data has no cross section. Remove it, or change the sample's 'class' or 'is_data'."
        if sample.cross_section and not (sample.luminosity or config.luminosity):
            yield path, "a cross section needs a luminosity. Add a line such as 'luminosity: 139 /fb'."
        if sample.cross_section and not sample.sum_weights:
            yield (
                path,
                "a cross section needs 'sum_weights', the sum of generator weights before any skim. Give a "
                "number, an expression such as genWeight (unskimmed files only), "
                "{tree: Runs, expr: genEventSumw} or {histogram: NAME, bin: N}.",
            )


def _check_required_column(config: Config, name: str) -> None:
    """Raise an InputError unless `name` is exactly one column that all training samples have."""
    spectators = [spelling for item in config.spectators for spelling in (item.name, item.branch)]
    column = AUXILIARY_COLUMNS.get(name)
    if column is None and name not in spectators:
        raise InputError(f"it needs the column '{name}'. Add it to 'spectators'. {suggest_name(name, spectators)}")
    for sample_name, sample in config.samples.items():
        if (
            column
            and sample.is_used_in_training
            and bool(column.get_expression(config, sample)) == (name in spectators)
        ):
            key = ".".join(map(str, column.get_key_path(sample_name)))
            if name in spectators:
                raise InputError(f"its column '{name}' is both a spectator and '{key}'. Rename the spectator.")
            raise InputError(f"it needs the column '{name}' in all training samples. Set '{key}'.")


def _check_uniform_spectators(config: Config, learner: Learner) -> None:
    expressions = {item.name: item.expr for item in (*config.variables, *config.spectators)}
    for name, class_name in (learner.uniform_in or {}).items():
        for sample_name, sample in config.samples.items():
            is_protected = sample.is_used_in_training and sample.sample_class == class_name
            if is_protected and sample.splot and sample.splot.variable in (name, expressions.get(name)):
                raise InputError(
                    f"uniform_in: '{name}' is the variable of the splot of '{sample_name}', and sWeights do not "
                    f"separate the classes at one value of it. Take the {class_name} from sidebands or simulation."
                )


def find_missing_method_inputs(config: Config) -> Iterator[_Problem]:
    """Yield the path and a message for each method of `config` whose required inputs are missing."""
    for name, learner in config.learners.items():
        try:
            learner.select_structures(config.structure_kinds)
            _check_uniform_spectators(config, learner)
            for column_name in list_required_columns(config, name):
                _check_required_column(config, column_name)
            learner.check_variables(
                [item.branch for item in config.variables], [item.expr for item in config.variables]
            )
        except InputError as error:
            yield ("methods", name), str(error)
        if learner.needs_variables() and config.structure_kinds and not config.variables:
            yield (
                ("methods", name),
                "it needs 'variables', and there are none. Add some, or remove it or its transform.",
            )


def _find_invalid_changes(path: KeyPath, learner: Learner, changes: Iterable[Mapping[str, Any]]) -> Iterator[_Problem]:
    for options in changes:
        try:
            learner.with_options(options)
        except InputError as error:
            yield path, str(error)


def find_invalid_method_options(config: Config) -> Iterator[_Problem]:
    """Yield the path and a message for each invalid method or option in `tune` and `fold_options` of `config`."""
    method_names = {
        ("tune", "methods"): config.tune.methods,
        ("tune", "ranges"): config.tune.ranges,
        ("fold_options",): config.fold_options,
    }
    for path, names in method_names.items():
        for name in names:
            if name not in config.learners:
                yield (*path, name), f"there is no method '{name}' to train. {suggest_name(name, config.learners)}"
    for name, learner in config.learners.items():
        if isinstance(learner, Booking) and name in config.tune.ranges:
            yield ("tune", "ranges", name), BOOKING_NOT_TUNABLE
            continue
        for option, values in config.tune.ranges.get(name, {}).items():
            yield from _find_invalid_changes(
                ("tune", "ranges", name, option), learner, ({option: value} for value in values.iterate_extremes())
            )
        by_fold = config.fold_options.get(name, ())
        yield from _find_invalid_changes(("fold_options", name), learner, by_fold)
        explicit_options = learner.model_dump(exclude_defaults=True)
        for option in sorted(
            {normalise_key(option) for options in by_fold for option in options} & explicit_options.keys()
        ):
            yield ("methods", name, option), "'fold_options' sets this too, and would override it. Keep one."
        if by_fold and len(by_fold) != config.split.folds:
            yield (
                ("fold_options", name),
                f"these are for {len(by_fold)} folds, which the split does not have. Tune again.",
            )


def _find_collisions(
    names: Iterable[tuple[KeyPath, str]], reserved_names: Mapping[str, str], remedy: str
) -> Iterator[_Problem]:
    owners = dict(reserved_names)
    for path, name in names:
        identifier = make_identifier(name)
        if identifier in owners:
            yield (
                path,
                f"'{name}' would be saved as '{identifier}', which clashes with {owners[identifier]}. {remedy}",
            )
        owners.setdefault(identifier, f"'{name}'")


def find_name_collisions(config: Config) -> Iterator[_Problem]:
    """Yield the path and a message for each name in `config` whose output name is already in use."""
    branches: list[tuple[KeyPath, str]] = [
        (("methods", name), branch) for name in config.methods for branch in get_score_branches(name, config.classes)
    ]
    for key in ("variables", "spectators"):
        branches += [((key, index), variable.name) for index, variable in enumerate(getattr(config, key))]
    remedy = "Remove it, or rename it: a variable is named as in 'other_name := expression'."
    reserved = [*BOOKKEEPING_BRANCHES, PASSES_CUT]
    if config.best_candidate:
        reserved += [BEST_CANDIDATE, *map(get_best_candidate_branch, config.methods)]
    for name, column in AUXILIARY_COLUMNS.items():
        if column.is_saved and any(column.get_expression(config, sample) for sample in config.samples.values()):
            reserved.append(name)
    yield from _find_collisions(branches, dict.fromkeys(reserved, "a branch that hepmva writes"), remedy)
    inputs = [(get_config_path(name, definition), name) for name, definition in config.declared_structures]
    reserved_names = {variable.branch: f"the variable '{variable.name}'" for variable in config.variables}
    yield from _find_collisions(inputs, reserved_names, "Rename one.")
    yield from _find_collisions(((("samples", name), name) for name in config.samples), {}, "Rename one.")
