"""Reading the rows of each systematic variation, with their nominal side, fold and normalisation."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from hepmva.config.loader import LoadedConfig
from hepmva.config.systematics import Variation
from hepmva.data.event_table import EventTable, FileRows, stack_columns
from hepmva.data.features import Features, Structure
from hepmva.data.folds import SplitAssignment
from hepmva.data.rows import RowChunk
from hepmva.data.variables import Variable
from hepmva.io import Source
from hepmva.loading.chunks import SampleInputs
from hepmva.loading.inputs import SampleInput
from hepmva.loading.selection import require_finite
from hepmva.loading.splits import compute_event_keys
from hepmva.loading.variation_inputs import compute_alternative_factor, find_alternative_inputs
from hepmva.loading.variation_reader import WEIGHT, VariationReader
from hepmva.loading.varied_splits import SplitRule
from hepmva.models.model import Model
from hepmva.utils import hashing
from hepmva.utils.arrays import Array, Bools, Floats, Ints, Keys, Matrix
from hepmva.utils.names import CANDIDATE_RANK, REWEIGHT_FACTOR


def _find_differences(first: Array, second: Array) -> Bools:
    """Return the mask of the rows in which the arrays differ. NaN equals NaN."""
    differs: Bools = (first != second) & ((first == first) | (second == second))
    return differs if differs.ndim == 1 else np.asarray(differs.any(axis=1))


def _are_equal_structures(first: Structure, second: Structure) -> bool:
    names = vars(first).keys() & {"offsets", "values", "pixel"}
    return all(np.array_equal(getattr(first, name), getattr(second, name), equal_nan=True) for name in names)


@dataclass(eq=False)
class EvaluatedChunk:
    """The columns of a range of entries, which all variations of a reader share."""

    reader: VariationReader
    rows: RowChunk
    _nominal_values: dict[Hashable, Any] = field(default_factory=dict, init=False)
    _matrices: dict[tuple[Variable, ...], Matrix] = field(default_factory=dict, init=False)

    def copy_rows(self) -> RowChunk:
        """Return the rows with an empty cache of definitions, so that a variation's values are released after use."""
        return replace(self.rows, batch=self.rows.batch.with_columns(self.rows.columns))

    def get_nominal(self, key: Hashable) -> Any:
        """Return the nominal quantity `key` of all rows, which is evaluated once."""
        if key not in self._nominal_values:
            self._nominal_values[key] = self.reader.nominal[key].evaluate(self.rows)
        return self._nominal_values[key]

    def get_nominal_matrix(self, variables: tuple[Variable, ...]) -> Matrix:
        """Return the nominal `variables` of all rows, which are transposed once."""
        if variables not in self._matrices:
            self._matrices[variables] = stack_columns(list(map(self.get_nominal, variables)), len(self.rows))
        return self._matrices[variables]


class VariedRows:
    """The rows of a chunk that pass the cuts in one variation. Only the quantities that it replaces are evaluated.

    Args:
        chunk: The chunk.
        variation: One of the variations of its reader.
        mask: The rows to consider.
    """

    def __init__(self, chunk: EvaluatedChunk, variation: Variation, mask: Bools) -> None:
        self._chunk, self._varied = chunk, chunk.reader.varied[variation]
        self._quantities = chunk.reader.nominal | self._varied
        self._rows = chunk.copy_rows()
        self._values: dict[Hashable, Any] = {}
        self._cuts = [key for key in self._quantities if isinstance(key, tuple) and key[0] == "cut"]
        for cut_key in self._cuts:
            mask = mask & self._evaluate(cut_key)
        self.mask, self.indices = mask, np.flatnonzero(mask)
        """The selected rows, as a mask and as indices of the chunk's rows."""
        for key in self._quantities.keys() & {WEIGHT, CANDIDATE_RANK}:
            require_finite(self._rows, mask, self._evaluate(key), self._quantities[key].formulas[0])

    def _evaluate(self, key: Hashable) -> Any:
        if key not in self._varied:
            return self._chunk.get_nominal(key)
        if key not in self._values:
            self._values[key] = self._varied[key].evaluate(self._rows)
        return self._values[key]

    def get_values(self, key: Hashable) -> Array | None:
        """Return the quantity `key` of `VariationReader` in the selected rows, or None if the config lacks it."""
        return self._evaluate(key)[self.indices] if key in self._quantities else None

    def _get_structure(self, name: str) -> Structure:
        if (key := ("structure", name)) not in self._values:
            self._values[key] = self._quantities[key].evaluate(self._rows, self.mask)
        structure: Structure = self._values[key]
        return structure

    def get_features(self, variables: Sequence[Variable], structures: Sequence[str], subset: Ints) -> Features:
        """Return the inputs `variables` and `structures` of the selected rows that have the indices `subset`."""
        indices = self.indices[subset]
        if self._chunk.reader.is_alternative:
            x = stack_columns([self._evaluate(item) for item in variables], len(self._rows), indices)
        else:
            x = self._chunk.get_nominal_matrix(tuple(variables)).take(indices, axis=0)
            for column, item in enumerate(variables):
                if item in self._varied:
                    x[:, column] = self._evaluate(item)[indices]
        return Features(x, {name: self._get_structure(name)[subset] for name in structures})

    def get_model_inputs(self, method: str, subset: Ints) -> tuple[Features, Ints]:
        """Return the inputs and folds of the existing model `method` in the selected rows `subset`."""
        inputs = self._evaluate(("model", method))
        return inputs.features[self.indices[subset]], inputs.fold[self.indices[subset]]

    def find_changed_rows(self, keys: Sequence[Hashable]) -> Bools:
        """Return the mask of the selected rows in which one of the quantities `keys` may differ from the nominal."""
        is_changed = np.full(len(self.indices), self._chunk.reader.is_alternative)
        for key in () if is_changed.all() else self._varied.keys() & keys:
            if isinstance(key, tuple) and key[0] == "structure":
                nominal = self._chunk.reader.nominal[key].evaluate(self._chunk.rows, self.mask)
                is_changed |= not _are_equal_structures(self._get_structure(key[1]), nominal)
                continue
            varied, nominal = self._evaluate(key), self._chunk.get_nominal(key)
            if isinstance(key, tuple) and key[0] == "model":
                is_changed |= not all(
                    map(_are_equal_structures, varied.structures.values(), nominal.structures.values(), strict=True)
                )
                varied, nominal = varied.x, nominal.x
            is_changed |= _find_differences(varied, nominal)[self.indices]
        return is_changed

    def find_distinguished_rows(self, model: Model, fold: Ints) -> Bools:
        """Return the mask of the selected rows whose varied inputs may change the score of `model` in their `fold`."""
        spec = model.input_spec
        is_changed = self.find_changed_rows([("structure", name) for name in spec.structures])
        for column, item in enumerate(spec.variables):
            if item in self._varied and not is_changed.all():
                varied, nominal = self._evaluate(item)[self.indices], self._chunk.get_nominal(item)[self.indices]
                for index, predictor in enumerate(model.predictors):
                    rows = fold == index
                    codes = (predictor.quantise_input(column, values[rows]) for values in (varied, nominal))
                    is_changed[rows] |= _find_differences(*codes)
        return is_changed

    def differs_from_nominal(self, mask: Bools) -> bool:
        """Return whether the variation changes the selection among the rows `mask`, or a selected row's quantity."""
        for key in self._cuts:
            mask = mask & self._chunk.get_nominal(key)
        return not np.array_equal(mask, self.mask) or bool(self.find_changed_rows([*self._varied]).any())


@dataclass(frozen=True, eq=False)
class VariedFile:
    """A file of a sample, or of an alternative, with the variations that it provides."""

    sample: str
    item: SampleInput
    variations: Sequence[Variation]
    nominal: FileRows
    """The nominal file. For an alternative, it only seeds the event keys."""
    weight_factors: Sequence[float]
    """As in `SampleRows`."""

    @property
    def key(self) -> str:
        """The seed of its event keys, which is equal for samples that read the same file."""
        return f"{self.nominal.owner}/{self.nominal.identity}"


class VariedChunk(EvaluatedChunk):
    """A chunk whose rows, selected or not, are matched to the nominal events.

    Attributes:
        nominal_row: Each row's index in the event table, or -1 if it is not there or comes from an alternative.
        nominal_rows: The rows of the event table that come from these entries.
        event: Each row's event key, as from `compute_event_keys`.
        object_index: Each row's index in its entry.
        is_test: Whether each row is a test row. No model has trained on its event, apart from other folds' models.
        fold: Each row's fold.
    """

    def __init__(self, events: VariedEvents, file: VariedFile, reader: VariationReader, entries: range) -> None:
        rows, table, rule = reader.reader.read(entries), events.table, events.rules[file.sample]
        super().__init__(reader, rows)
        self._events, self.file, entry = events, file, rows.get_entry_numbers()
        first_rows = np.arange(len(entries)) if rows.counts is None else np.cumsum(rows.counts) - rows.counts
        self.object_index = np.arange(len(rows)) - rows.broadcast(first_rows)
        self._required = [
            (rows.broadcast(rows.batch.evaluate_per_event(formula).to_floats()), formula)
            for formula in filter(None, (reader.event_id, reader.test))
        ]
        ids = rows.evaluate_event_ids(reader.event_id, ~np.isnan(self._required[0][0])) if reader.event_id else entry
        self.event = hashing.hash_integers(ids, file.key)
        self.nominal_row, self.nominal_rows = np.full(len(rows), -1), np.empty(0, np.int64)
        if not reader.is_alternative:
            bounds = file.nominal.rows.start + np.searchsorted(
                table.entry[file.nominal.rows], (entries.start, entries.stop)
            )
            self.nominal_rows = np.arange(*bounds)
            offsets = 0 if table.object_index is None else table.object_index[self.nominal_rows]
            self.nominal_row[first_rows[table.entry[self.nominal_rows] - entries.start] + offsets] = self.nominal_rows
        reference_row = self._factor_row = self.nominal_row
        if reader.is_alternative or len(table.repeat_rows):
            event_row, row_count = rule.find_events(ids, self.event, reader.is_alternative)
            reference_row = np.where(self.nominal_row < 0, event_row, self.nominal_row)
            self.event = np.where(reference_row < 0, self.event, events.event_keys[reference_row])
            if reader.is_alternative and table.object_index is None:
                self._factor_row = np.where(row_count == 1, event_row, -1)
        passes_test = self._required[-1][0] != 0 if reader.test else None
        self.is_test, self.fold = rule.assign_split(file.nominal, ids, self.event, passes_test, reference_row)

    @cached_property
    def _reweighting_factors(self) -> Floats | None:
        """The out-of-fold factor of each nominal row, and the reweighter's prediction for the other rows."""
        if not self.reader.reweighter:
            return None
        factors, is_new = self._events.table.auxiliary[REWEIGHT_FACTOR][self._factor_row], self._factor_row < 0
        if is_new.any():
            inputs = self.reader.reweighter.evaluate(self.rows)
            model = self._events.reweighters[self.file.sample]
            factors[is_new] = model.score_features(inputs.features[is_new], inputs.fold[is_new])
        return np.asarray(factors)

    def select_rows(self, variation: Variation, mask: Bools) -> VariedRows:
        """Return the rows in `mask` that pass the cuts in `variation`."""
        selected = VariedRows(self, variation, mask)
        for values, formula in self._required:
            require_finite(self.rows, selected.mask, values, formula)
        return selected

    def evaluate_weights(self, variation: Variation, mask: Bools, indices: Ints) -> Floats:
        """Return the normalised weights in the weight-only `variation` of the rows `mask`, which are `indices`."""
        quantity = self.reader.varied[variation][WEIGHT]
        weight = quantity.evaluate(self.copy_rows())
        require_finite(self.rows, mask, weight, quantity.formulas[0])
        return self.normalise_weights(weight[indices], indices)

    def normalise_weights(self, weight: Floats, indices: Ints) -> Floats:
        """Apply the nominal factors to `weight`, the values of the weight expression in the rows `indices`."""
        # The order of the products is that of the nominal weights, so that an unchanged weight is exactly equal.
        weight = self.reader.tree_weight * weight
        for factor in self.file.weight_factors:
            weight *= factor
        return weight if self._reweighting_factors is None else weight * self._reweighting_factors[indices]


@dataclass(eq=False)
class VariedEvents:
    """The nominal events of a run, to which varied events are matched."""

    loaded: LoadedConfig
    inputs: SampleInputs
    table: EventTable
    split: SplitAssignment
    reweighters: Mapping[str, Model] = field(default_factory=dict)
    """By sample name, the reweighters whose factors are in the table's weights."""
    existing: Mapping[str, Model] = field(default_factory=dict)
    """The existing models, by method name."""

    def __post_init__(self) -> None:
        self.rules = {name: SplitRule(self.loaded.config, self.table, self.split, name) for name in self.inputs}

    @cached_property
    def event_keys(self) -> Keys:
        return compute_event_keys(self.table)

    def list_files(self, variations: Sequence[Variation]) -> list[VariedFile]:
        """Return each nominal file with those `variations` that it provides, and then the alternatives' files."""
        files = []
        for name, sample in self.table.samples.items():
            if own := [item for item in variations if name in item.samples and not item.is_alternative]:
                pairs = zip(self.inputs[name], sample.files, strict=True)
                files += [VariedFile(name, item, own, file, sample.weight_factors) for item, file in pairs]
        for variation in (item for item in variations if item.is_alternative):
            for name in variation.samples:
                sample, items = (
                    self.table.samples[name],
                    find_alternative_inputs(self.loaded, self.inputs, variation, name),
                )
                factor = compute_alternative_factor(self.loaded, variation, name, items)
                factors = sample.weight_factors if factor is None else [factor, *sample.weight_factors[1:]]
                partners = sample.files
                if len(items) != len(partners):
                    partners = [replace(partners[0], identity=f"alternative {index}") for index in range(len(items))]
                pairs = zip(items, partners, strict=True)
                files += [VariedFile(name, item, [variation], file, factors) for item, file in pairs]
        return files

    def open_reader(self, file: VariedFile, source: Source) -> VariationReader:
        """Compile the variations of `file` for `source`, which is the result of opening it."""
        reweighter = self.reweighters.get(file.sample)
        reweighter_spec = reweighter.input_spec if reweighter else None
        return VariationReader(self.loaded, file.sample, source, file.variations, self.existing, reweighter_spec)

    def read_chunks(self, variations: Sequence[Variation]) -> Iterator[VariedChunk]:
        """Yield the chunks of all files of `variations`, one at a time."""
        for file in self.list_files(variations):
            with file.item.open() as source:
                reader = self.open_reader(file, source)
                for entries in reader.reader.get_chunk_ranges():
                    yield VariedChunk(self, file, reader, entries)
