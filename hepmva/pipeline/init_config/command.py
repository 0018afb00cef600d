"""`hepmva init`: inspect a signal and a background file, and generate a runnable config."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import awkward as ak
import numpy as np

from hepmva.data.folds import assign_folds
from hepmva.evaluation.diagnostics.leakage import (
    LEAK_SEPARATION,
    estimate_unbinned_separation,
    is_constant_in_one_class,
)
from hepmva.io import Source, find_files, open_source
from hepmva.methods import DEFAULT_METHODS
from hepmva.pipeline.init_config.branch_roles import (
    WEIGHT_ROLE,
    find_sweights,
    get_role_by_name,
    is_counter,
    is_event_id_name,
)
from hepmva.utils.arrays import Array
from hepmva.utils.errors import InputError
from hepmva.utils.names import BOOKKEEPING_BRANCHES, PASSES_CUT, make_identifier

_PREVIEW_ENTRY_COUNT = 10_000
_MAX_VARIABLES = 60

_MAX_OBJECT_FEATURES = 6
_SENTINELS = (-99.0, -999.0, -9999.0, -99999.0, -999999.0)
_FOLD_COUNTS = (5, 3, 7)
_MAIN_WEIGHT = re.compile(r"(\w_|(total|tot|final|event|evt|ev|mc|gen)[_.]?)?(weight|wgt|wt|w)", re.IGNORECASE)
_KINEMATIC = re.compile(r"(^|[_.])(pt|eta|mass|m|e|ht|met)\d*$", re.IGNORECASE)


@dataclass(frozen=True)
class _Preview:
    """The first values of each numeric column; of a list, those of its first element."""

    values: dict[str, Array]
    lists: set[str]
    unusable: dict[str, str]
    singletons: set[str]
    """The lists that have one element in every entry, as Delphes stores its event-level values."""

    @cached_property
    def sweights(self) -> set[str]:
        return find_sweights(self.values)

    def get_scalar_expression(self, name: str) -> str | None:
        """Return the expression for a branch's one value in each entry, or None if it has no such value."""
        if name in self.singletons:
            return _format_first_element(name)
        return name if name in self.values and name not in self.lists else None


def _format_first_element(name: str) -> str:
    return f"{name}[0]" if re.fullmatch(r"[A-Za-z_][\w.]*", name) else f"`{name}`[0]"


def _read_preview(source: Source) -> _Preview:
    preview = _Preview({}, set(), {}, set())
    for name in source.distinct_columns:
        try:
            column = source.read([name], 0, source.count_available_entries(_PREVIEW_ENTRY_COUNT))[name]
        except InputError:
            preview.unusable[name] = "unreadable"
            continue
        if not isinstance(column, np.ndarray):
            if column.ndim > 2 or column.fields or "string" in str(column.type):
                is_nested = column.ndim > 2 and not column.fields
                preview.unusable[name] = "lists of lists: see 'objects' and 'images'" if is_nested else "not a number"
                continue
            if column.ndim == 2:
                preview.lists.add(name)
                if ak.all(ak.num(column) == 1):
                    preview.singletons.add(name)
                column = column[:, 0] if name in preview.singletons else ak.fill_none(ak.firsts(column), np.nan)
            column = ak.to_numpy(column)
        preview.values[name] = column
    return preview


def _get_exclusion_reason(name: str, signal: _Preview, background: _Preview) -> str | None:
    if unusable := signal.unusable.get(name) or background.unusable.get(name):
        return unusable
    if role := get_role_by_name(name):
        return role
    if name in signal.sweights or name in background.sweights:
        return "an sWeight"
    if (
        name not in signal.values
        or name not in background.values
        or (name in signal.lists) != (name in background.lists)
    ):
        return "not in both files"
    columns = signal.values[name], background.values[name]
    signal_values, background_values = (values[np.isfinite(values)].astype(np.float64) for values in columns)
    if not len(signal_values) or not len(background_values):
        return "always missing in one of the files"
    if signal_values.min() == signal_values.max() == background_values.min() == background_values.max():
        return "constant"
    if any(map(is_counter, columns)):
        return "it counts or identifies entries, as an event number does"
    is_disjoint = signal_values.max() < background_values.min() or background_values.max() < signal_values.min()
    if is_disjoint or estimate_unbinned_separation(*columns) >= LEAK_SEPARATION:
        return "it alone tells the files apart, as a label does"
    if is_constant_in_one_class(*columns):
        return "constant in one file only, as generator truth is in data"
    return None


def _quote_yaml(text: str) -> str:
    """Quote `text` if necessary as a JSON string, which is valid YAML and stays on one line."""
    return text if re.fullmatch(r"(?!(?i:null|true|false)$)[A-Za-z_/][\w./]*", text) else json.dumps(text)


def _format_variable(name: str, signal: _Preview, background: _Preview, used_names: set[str]) -> str:
    expr = _format_first_element(name) if name in signal.lists else name
    branch = make_identifier(expr)
    while branch in used_names:
        branch += "_"
    used_names.add(branch)
    values = np.concatenate([preview.values[name].astype(np.float64) for preview in (signal, background)])
    # A sentinel lies far below all true values.
    sentinels = [
        value
        for value in _SENTINELS
        if (values == value).any() and not ((values < value / 2) & (values != value)).any()
    ]
    options = [f"name: {branch}"] if branch != make_identifier(expr) else []
    options += [f"missing: {sentinels[0]:g}"] if sentinels else []
    return f"{{expr: {_quote_yaml(expr)}, {', '.join(options)}}}" if options else _quote_yaml(expr)


def _format_sample(sample_class: str, files: str, preview: _Preview) -> Iterator[str]:
    yield f"  {sample_class}:"
    yield f"    files: {_quote_yaml(files)}"
    weights = {
        name: expression
        for name in preview.values
        if get_role_by_name(name) == WEIGHT_ROLE and (expression := preview.get_scalar_expression(name))
    }
    usable = [
        name
        for name in weights
        if _MAIN_WEIGHT.fullmatch(name) and np.isfinite(preview.values[name]).all() and preview.values[name].sum() > 0
    ]
    if usable:
        yield f"    weight: {_quote_yaml(weights[min(usable, key=len)])}   # chosen by its name: check it"
    elif weights:
        yield f"    # weight: {_quote_yaml(next(iter(weights.values())))}   # or a product of such branches"
    yield "    # scale: 1.0   # or cross_section, with luminosity and sum_weights"


def _is_event_id(ids: Array) -> bool:
    # A float32 rounds event numbers above 2^24, which later entries may have.
    is_exact = ids.dtype.kind in "iu" or (
        ids.dtype == np.float64 and np.array_equal(ids, np.round(ids)) and np.abs(ids).max() < 2**53
    )
    return bool(is_exact and len(np.unique(ids)) > len(ids) / 100 + 1)


def _has_balanced_folds(ids: Array, fold_count: int) -> bool:
    """Return whether each fold gets at least half of an even split, unlike with ids in steps of `fold_count`."""
    sizes = np.bincount(
        assign_folds(ids.astype(np.uint64 if ids.dtype.kind == "u" else np.int64), fold_count), minlength=fold_count
    )
    return bool(sizes.min() >= len(ids) / fold_count / 2)


def _format_split(signal: _Preview, background: _Preview) -> list[str]:
    """Return the `split` section: folds if both files have an event id, and otherwise a test fraction."""
    lines = ["  test_fraction: 0.5   # or `folds: 5` with an event_id, to test on every event"]
    for name in sorted(filter(is_event_id_name, signal.values), key=len):
        expression = signal.get_scalar_expression(name)
        if not expression or expression != background.get_scalar_expression(name):
            continue
        columns = signal.values[name], background.values[name]
        if all(map(_is_event_id, columns)):
            for fold_count in _FOLD_COUNTS:
                if all(_has_balanced_folds(ids, fold_count) for ids in columns):
                    lines = [f"  folds: {fold_count}   # each event is scored by a model that never saw it"]
                    break
            return [*lines, f"  event_id: {_quote_yaml(expression)}"]
    return [*lines, "  # event_id: event   # keeps all rows of an event in the training set or in the test set"]


def _format_variables(signal: _Preview, background: _Preview) -> Iterator[str]:
    names = dict.fromkeys([*signal.values, *signal.unusable, *background.values, *background.unusable])
    reasons = {name: _get_exclusion_reason(name, signal, background) for name in names}
    # Where there are too many, kinematics come first, and trigger bits and flags last.
    usable = sorted(
        (name for name in names if not reasons[name]),
        key=lambda name: (not _KINEMATIC.search(name), signal.values[name].dtype.kind != "f", len(name)),
    )
    if not usable:
        raise InputError("the files share no numeric branch that is usable as a variable. Check the files and trees.")
    selected_names, omitted_count = set(usable[:_MAX_VARIABLES]), len(usable) - _MAX_VARIABLES
    used_names = {*BOOKKEEPING_BRANCHES, PASSES_CUT, *DEFAULT_METHODS["binary"]}
    yield from (
        f"  - {_format_variable(name, signal, background, used_names)}" for name in names if name in selected_names
    )
    if omitted_count > 0:
        yield f"  # {omitted_count} more branches are usable. These {_MAX_VARIABLES} were selected by name."
    yield from (f"  # - {_quote_yaml(name)}   # left out: {reason}" for name, reason in reasons.items() if reason)


def _format_objects(signal: _Preview, background: _Preview) -> Iterator[str]:
    """Yield a commented `objects` section for the collection with the most usable branches."""
    collections: dict[str, list[str]] = defaultdict(list)
    for name in signal.values:
        member = re.fullmatch(r"([A-Za-z]\w*?)[_.][\w.]+", name)
        if member and name in signal.lists and not _get_exclusion_reason(name, signal, background):
            collections[member[1]].append(name)
    if collections:
        collection, members = max(collections.items(), key=lambda item: len(item[1]))
        features = sorted(members, key=lambda name: not _KINEMATIC.search(name))[:_MAX_OBJECT_FEATURES]
        yield "# objects:   # whole lists, for the methods rnn and attention"
        yield f"#   {_quote_yaml(collection)}: {{features: [{', '.join(features)}]}}"


def generate_config(signal: str, background: str, tree: str | None = None) -> str:
    """Generate a commented config from the first entries of a signal and a background file.

    Args:
        signal: The path or glob pattern of the signal files. Only the first file is read.
        background: The path or glob pattern of the background files. Only the first file is read.
        tree: The name of the tree, if the files contain several.

    Returns:
        The config as YAML text.
    """
    previews, samples = {}, list[str]()
    for sample_class, pattern in (("signal", signal), ("background", background)):
        with open_source(find_files([pattern], Path.cwd(), tree)[0]) as source:
            if not source.count_available_entries(1):
                raise InputError(f"{source.label} has no entries. Name a file that holds events.")
            previews[sample_class] = _read_preview(source)
        is_anchored = "://" in pattern or pattern.startswith(("~", "$"))
        samples += _format_sample(
            sample_class, pattern if is_anchored else str(Path.cwd() / pattern), previews[sample_class]
        )
        samples += [f"    tree: {_quote_yaml(tree)}"] if tree else []
    lines = [
        "# Written by `hepmva init`. Run it with `hepmva train`, or test it with `hepmva check`.",
        "samples:",
        *samples,
        "# cut: nJet >= 2 && MET_pt > 30   # in ROOT's syntax",
        "variables:",
        *_format_variables(previews["signal"], previews["background"]),
        *_format_objects(previews["signal"], previews["background"]),
        "# spectators: [mass]   # saved and plotted, never trained on",
        "split:",
        *_format_split(previews["signal"], previews["background"]),
        f"methods: [{', '.join(DEFAULT_METHODS['binary'])}]",
        "working_points:",
        "  - signal_efficiency: 80%",
        "  - background_rejection: 90%",
        "  - best: asimov",
    ]
    return "\n".join(lines) + "\n"
