"""One sample's cuts, weights and variables, applied to the chunks of one source."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hepmva.config.auxiliary_columns import AUXILIARY_COLUMNS, AuxiliaryColumn
from hepmva.config.extra_inputs import collect_extra_inputs, get_sample_expression
from hepmva.config.loader import ConfigProblems
from hepmva.config.reweighting import list_reweighting_variables
from hepmva.config.samples import SampleOptions
from hepmva.config.schema import Config
from hepmva.data.digests import hash_entries_with_entropy
from hepmva.data.features import Structures
from hepmva.data.rows import RowChunk, RowReader
from hepmva.data.structure_definitions import get_config_path
from hepmva.data.structure_reader import StructureReader
from hepmva.expressions import Formula
from hepmva.expressions.syntax import parse_expression
from hepmva.io import Source
from hepmva.loading.blinded_source import BlindedSource, is_blinded, uses_entry_number
from hepmva.loading.splot_conflicts import find_splot_conflicts
from hepmva.models.blinding import is_in_window
from hepmva.utils.arrays import Array, Bools, Floats, count_true
from hepmva.utils.errors import warn
from hepmva.utils.options import KeyPath

CUT: KeyPath = ("cut",)
EVENT_ID: KeyPath = ("split", "event_id")
_BLIND: KeyPath = ("blind",)


@dataclass(frozen=True, eq=False)
class SelectedRows:
    """The rows of one chunk that pass the cuts, and the chunk's totals."""

    columns: dict[KeyPath, Array]
    """The selected rows' values, under the config key that asked for them."""
    cut_flow: Floats
    """Before and after each cut: rows, sum of weights, its variance, and rows whose cut value is missing."""
    generator_sum: float
    structures: Structures


def list_cuts(config: Config, name: str) -> dict[KeyPath, str]:
    """Return the cuts of `config` on the sample `name`, by config key, in the order of the cut flow."""
    sample = config.samples[name]
    cuts: dict[KeyPath, str | None] = {
        ("samples", name, "cut"): sample.cut,
        CUT: config.cut,
        ("samples", name, "splot"): sample.splot.range_cut if sample.splot else None,
    }
    return {path: text for path, text in cuts.items() if text}


def _compute_cut_flow_row(rows: RowChunk, weight: Floats, passes: Bools, undecided_count: int) -> list[float]:
    selected_weight = np.where(passes, weight, 0.0)
    per_event = (
        selected_weight
        if rows.counts is None
        else np.bincount(rows.get_entry_numbers() - rows.entries.start, selected_weight)
    )
    return [count_true(passes), selected_weight.sum(), np.square(per_event).sum(), undecided_count]


def require_finite(rows: RowChunk, passes: Bools, values: Array, formula: Formula) -> None:
    """Raise an InputError if `values`, those of `formula` in `rows`, has a NaN in the mask `passes`."""
    remedy = f"Cut such events away, or give them a value, as in Alt$({formula.text}, 0)."
    rows.raise_if_any(passes & np.isnan(values), f"'{formula.text}' is NaN, infinite or missing", remedy)


def uses_tree_weight(sample: SampleOptions) -> bool:
    """Return whether `TTree::SetWeight` applies to `sample`, which it does unless its sum of weights is known."""
    request = sample.sum_weights
    return not (request and (request.value or request.tree or request.histogram))


def get_tree_weight(source: Source, sample: SampleOptions) -> float:
    """Return the factor of `TTree::SetWeight`, unless a known sum of generator weights normalises the sample."""
    if source.weight == 1 or not uses_tree_weight(sample):
        return 1.0
    warn(
        f"{source.label} has the tree weight {source.weight:g} (TTree::SetWeight), which multiplies its "
        "event weights, as in TTree::Draw. Do not repeat it in 'scale' or 'weight'."
    )
    return source.weight


class Selection:
    """A sample's expressions, compiled for one source.

    Errors are recorded in `problems` under their config key, so that one pass finds all of them.
    """

    def __init__(self, config: Config, name: str, source: Source, problems: ConfigProblems, is_data: bool) -> None:
        self._config, self._problems, self._sample_path = config, problems, ("samples", name)
        splot, self._cuts = config.samples[name].splot, list_cuts(config, name)
        self.reader = RowReader(source, config.define | (splot.build_definitions() if splot else {}))
        self._structures = config.structures
        self._is_blinded_source = isinstance(source, BlindedSource)
        self._auxiliary = {column.get_key_path(name): column for column in AUXILIARY_COLUMNS.values()}
        self._extra_inputs = collect_extra_inputs(config)
        self._reweighting_variables = list_reweighting_variables(config, name)
        self._formulas: dict[KeyPath, Formula] = {}
        # A definition may need branches that only some samples have, but its syntax must hold in all.
        for defined_name, definition in config.define.items():
            if definition not in source.columns:
                with problems.collect_at(("define", defined_name)):
                    parse_expression(definition)
        may_lack_spectators = is_data and not all(sample.holds_data for sample in config.samples.values())
        for path, text in self._collect_expressions(name).items():
            # Data lacks generator-level spectators. A typo is still reported for the simulated samples.
            if text and not (may_lack_spectators and path[0] == "spectators" and self.reader.try_compile(text) is None):
                with problems.collect_at(path, source.label):
                    self._formulas[path] = self.reader.compile(text, self._is_cut(path))
        for path, message in find_splot_conflicts(config, name, source, self._formulas):
            problems.add(path, message)
        if EVENT_ID in self._formulas:
            source.declare_event_id(self._formulas[EVENT_ID].columns)
        self._tree_weight = get_tree_weight(source, config.samples[name])
        if config.per_object:
            with problems.collect_at(("per_object",), source.label):
                self.reader.use_object_rows(config.per_object)
        if is_blinded(config, name, is_data):
            self._record_blinding_conflicts(config.samples[name])

    def _record_blinding_conflicts(self, sample: SampleOptions) -> None:
        """Record the keys whose values would depend on the blinded events."""
        if sample.sum_weights and not sample.sum_weights.value:
            self._problems.add(
                self._get_sample_path("sum_weights"),
                "a sum over all entries of blinded data would reveal the blinded count. Use 'scale'.",
            )
        event_id = self._formulas.get(EVENT_ID)
        if sample.is_used_in_training and self._config.split.folds and event_id and uses_entry_number(event_id):
            # Training skips the blinded entry numbers and `apply` does not, so their folds would differ.
            self._problems.add(
                EVENT_ID,
                f"folds of blinded training data cannot use the entry number in '{event_id.text}', which "
                "counts the blinded entries. Name the event number, or split by 'test_fraction'.",
            )

    def _collect_expressions(self, name: str) -> dict[KeyPath, str | None]:
        config, sample = self._config, self._config.samples[name]
        texts = {**self._cuts, EVENT_ID: config.split.event_id}
        for key in ("variables", "spectators"):
            texts |= {(key, index): variable.expr for index, variable in enumerate(getattr(config, key))}
        texts |= {path: get_sample_expression(config, sample, item) for path, item in self._extra_inputs.items()}
        for structure, definition in self._structures.items():
            path = get_config_path(structure, definition)
            texts |= {(*path, *key): quantity.expr for key, quantity in definition.quantities.items()}
        texts |= {self._get_sample_path("weight"): sample.weight}
        texts |= {path: column.get_expression(config, sample) for path, column in self._auxiliary.items()}
        texts |= {path: variable.expr for path, variable in self._reweighting_variables.items()}
        if sample.sum_weights and not sample.sum_weights.tree:
            texts[self._get_sample_path("sum_weights")] = sample.sum_weights.expr
        if self._is_blinded_source:
            texts[_BLIND] = config.blind
        return texts

    @property
    def digest_columns(self) -> tuple[str, ...]:
        """The branches that the variables, lists and images read."""
        keys = {"variables", *(get_config_path(name, definition)[0] for name, definition in self._structures.items())}
        inputs = (formula for path, formula in self._formulas.items() if path[0] in keys)
        return tuple(sorted({name for formula in inputs for name in formula.columns}))

    def _is_cut(self, path: KeyPath) -> bool:
        """Whether a stored NaN compares as in C. Weights often hold cuts; `blind` must stay conservative."""
        if path in self._auxiliary:
            return self._auxiliary[path].rule in ("weight", "cut", "event_cut")
        if path in self._extra_inputs:
            return False
        return path in self._cuts or path in map(self._get_sample_path, ("weight", "sum_weights"))

    def _get_sample_path(self, key: str) -> KeyPath:
        return (*self._sample_path, key)

    def _evaluate_key(self, path: KeyPath, evaluate: Callable[[Formula], Any], default: Any = None) -> Any:
        if path in self._formulas:
            with self._problems.collect_at(path, self.reader.source.label):
                return evaluate(self._formulas[path])
        return default

    def select_rows(self, entries: range) -> SelectedRows:
        """Read `entries`, apply the sample's cut and the common cut, and return the passing rows."""
        rows = self.reader.read(entries)
        weight = self._tree_weight * self._evaluate_key(
            self._get_sample_path("weight"), lambda formula: rows.evaluate(formula).to_floats(), np.ones(len(rows))
        )
        finite_weight = np.nan_to_num(weight)
        passes = np.ones(len(rows), np.bool_)
        cut_flow = [_compute_cut_flow_row(rows, finite_weight, passes, 0)]
        for path in self._cuts:
            masks = self._evaluate_key(path, lambda formula: rows.evaluate(formula).to_cut_masks())
            if masks:
                undecided_count = count_true(passes & masks[1])
                passes = passes & masks[0]
                cut_flow.append(_compute_cut_flow_row(rows, finite_weight, passes, undecided_count))
        columns = self._evaluate_columns(rows, passes, weight)
        if not passes.all():
            selected_rows = np.flatnonzero(passes)
            columns = {path: column[selected_rows] for path, column in columns.items()}
        generator_sum = self._tree_weight * self._evaluate_key(
            self._get_sample_path("sum_weights"), partial(sum_over_events, rows), 0.0
        )
        return SelectedRows(columns, np.array(cut_flow, np.float64), generator_sum, self._read_structures(rows, passes))

    def _read_structures(self, rows: RowChunk, passes: Bools) -> Structures:
        structures = {}
        for name, definition in self._structures.items():
            path = get_config_path(name, definition)
            if all((*path, *key) in self._formulas for key in definition.quantities):
                formulas = {key: self._formulas[*path, *key] for key in definition.quantities}
                with self._problems.collect_at(path, self.reader.source.label):
                    structures[name] = StructureReader(definition, formulas).read(rows, passes)
        return structures

    def _read_auxiliary(self, column: AuxiliaryColumn, rows: RowChunk, passes: Bools, formula: Formula) -> Array | None:
        if column.rule == "window":
            return None if self._is_blinded_source else is_in_window(rows, formula)
        if column.rule == "cut":
            return rows.evaluate(formula).to_cut_masks()[0]
        if column.rule == "event_cut":
            values = rows.broadcast(rows.batch.evaluate_per_event(formula).to_floats())
        elif column.rule == "target" and self._config.target:
            values = rows.evaluate_spectator(formula, self._config.target.missing).astype(np.float64)
        else:
            values = rows.evaluate(formula).to_floats()
        require_finite(rows, passes, values, formula)
        if column.rule == "weight":
            return self._tree_weight * values
        return values != 0 if column.rule == "event_cut" else values

    def _evaluate_columns(self, rows: RowChunk, passes: Bools, weight: Floats) -> dict[KeyPath, Array]:
        self._evaluate_key(self._get_sample_path("weight"), partial(require_finite, rows, passes, weight))
        entry = rows.get_entry_numbers()
        # Branches, unlike the variables, show their rounding and are equal in float32 and float64 copies.
        digest, bits = hash_entries_with_entropy(
            {name: rows.columns[name] for name in self.digest_columns}, len(rows.entries)
        )
        columns: dict[KeyPath, Array | None] = {
            ("entry",): entry,
            ("digest",): rows.broadcast(digest),
            ("digest_bits",): rows.broadcast(bits),
            ("weight",): weight,
            EVENT_ID: self._evaluate_key(EVENT_ID, lambda formula: rows.evaluate_event_ids(formula, passes)),
        }
        for name, (path, column) in zip(AUXILIARY_COLUMNS, self._auxiliary.items(), strict=True):
            columns["auxiliary", name] = self._evaluate_key(path, partial(self._read_auxiliary, column, rows, passes))
        if rows.counts is not None:
            columns["object_index",] = (np.arange(len(rows)) - np.searchsorted(entry, entry)).astype(np.int32)
        all_missing = np.broadcast_to(np.float32(np.nan), len(rows))
        for key, read in (("variables", rows.evaluate_variable), ("spectators", rows.evaluate_spectator)):
            for index, variable in enumerate(getattr(self._config, key)):
                columns[key, index] = self._evaluate_key(
                    (key, index), partial(read, sentinels=variable.missing), all_missing
                )
        for path, variable in self._extra_inputs.items():
            columns[path] = self._evaluate_key(
                path, partial(rows.evaluate_variable, sentinels=variable.missing), all_missing
            )
        for path, variable in self._reweighting_variables.items():
            columns["reweight", *path] = self._evaluate_key(
                path, partial(rows.evaluate_variable, sentinels=variable.missing)
            )
        return {path: column for path, column in columns.items() if column is not None}


def sum_over_events(rows: RowChunk, formula: Formula) -> float:
    """Return the sum of `formula` over all events of a chunk, before any cut."""
    values = rows.batch.evaluate_per_event(formula).to_floats()
    # NaN is not an error here, since the cut may remove that event.
    return float(np.nansum(values))
