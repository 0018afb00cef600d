"""The expressions of one sample in all its variations, compiled for one source."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from hepmva.config.auxiliary_columns import AUXILIARY_COLUMNS
from hepmva.config.extra_inputs import collect_extra_inputs, get_sample_expression
from hepmva.config.loader import LoadedConfig
from hepmva.config.schema import Config
from hepmva.config.systematics import Variation
from hepmva.data.object_lists import CUT
from hepmva.data.rows import RowChunk, RowReader
from hepmva.data.structure_reader import StructureReader
from hepmva.data.variables import Variable
from hepmva.expressions import Formula
from hepmva.io import Source
from hepmva.loading.selection import get_tree_weight, list_cuts
from hepmva.models.input_spec import InputSpec, ModelInputReader, ModelInputs
from hepmva.models.model import Model
from hepmva.utils.arrays import Array
from hepmva.utils.errors import InputError, collect_warnings, prefix_errors
from hepmva.utils.names import CANDIDATE_RANK, REGION_FACTOR

WEIGHT = "weight"


@dataclass(frozen=True, eq=False)
class VariedQuantity:
    """A value of each row, and the formulas that it depends on."""

    formulas: Sequence[Formula]
    evaluate: Callable[..., Any]
    """It takes a `RowChunk`. That of a list or an image also takes the mask of the rows."""


def get_observables(config: Config) -> dict[str, Variable]:
    """Return the spectators and variables that the templates of `config` bin, by the name that `templates` uses."""
    declared = {key: item for item in (*config.variables, *config.spectators) for key in (item.branch, item.name)}
    return {name: declared[name] for name in config.templates.observable or () if name in declared}


def _evaluate_number(formula: Formula, rows: RowChunk) -> Array:
    return rows.evaluate(formula).to_floats()


def _evaluate_cut(formula: Formula, rows: RowChunk) -> Array:
    return rows.evaluate(formula).to_cut_masks()[0]


def _evaluate_model_inputs(reader: ModelInputReader, rows: RowChunk) -> ModelInputs:
    return reader.evaluate_inputs(reader.reader.make_chunk(rows.columns, rows.entries))


class VariationReader:
    """Compiles what the templates need of a sample, and reads the columns of all variations together.

    The keys of the quantities are `WEIGHT`, `REGION_FACTOR`, `CANDIDATE_RANK`, each input `Variable`, and the pairs
    ("cut", index), ("observable", name), ("structure", name) and ("model", name).

    Args:
        loaded: The config, whose `problems` receives the errors that are raised.
        sample: The sample's name.
        source: One of its files, or of an alternative's.
        variations: One alternative, or any number of variations of the sample's own files.
        existing: The existing models, by method name.
        reweighter: The inputs of the model that reweights the sample, if there is one.
    """

    def __init__(
        self,
        loaded: LoadedConfig,
        sample: str,
        source: Source,
        variations: Sequence[Variation],
        existing: Mapping[str, Model],
        reweighter: InputSpec | None = None,
    ) -> None:
        self.loaded, self.sample, self.source, self._existing = loaded, sample, source, existing
        config, options = loaded.config, loaded.config.samples[sample]
        self.is_alternative = variations[0].is_alternative
        self.reader = RowReader(source, config.define)
        self.varied: dict[Variation, dict[Hashable, VariedQuantity]] = {}
        """The quantities that each variation replaces."""
        # Reading the nominal events has issued the same warnings.
        with collect_warnings():
            self.tree_weight = get_tree_weight(source, options)
            with self.report_errors(variations[0]):
                # A variation never changes an event's identity or its side of the split.
                self.event_id = self.reader.compile(config.split.event_id) if config.split.event_id else None
                test = AUXILIARY_COLUMNS["passes_test"].get_expression(config, options)
                self.test = self.reader.compile(test, is_cut=True) if test else None
                self.reweighter = self._compile_model(reweighter, {}) if reweighter else None
                self.nominal = {} if self.is_alternative else self._compile_quantities({}, options.weight)
            for variation in variations:
                with self.report_errors(variation):
                    self.varied[variation] = self._compile_variation(variation)
        for quantities in (self.nominal, *self.varied.values()):
            for quantity in quantities.values():
                self._request_columns(quantity)
        if self.event_id:
            source.declare_event_id(self.event_id.columns)
        if config.per_object:
            with self.report_errors(variations[0]):
                self.reader.use_object_rows(config.per_object)

    @contextmanager
    def report_errors(self, variation: Variation) -> Iterator[None]:
        """Raise an InputError from the block again, with the config key of `variation`."""
        try:
            yield
        except InputError as error:
            self.loaded.problems.add(variation.key_path, f"in sample '{self.sample}': {error}", self.source.label)
            raise self.loaded.problems.build_error() from None

    def list_used_names(self, variation: Variation) -> set[str]:
        """Return the varied names of `variation` on which some quantity depends."""
        quantities = self.varied[variation].values()
        return {name for quantity in quantities for formula in quantity.formulas for name in formula.variations}

    def _request_columns(self, quantity: VariedQuantity) -> None:
        for formula in quantity.formulas:
            self.reader.register_formula(formula)

    def _compile_variation(self, variation: Variation) -> dict[Hashable, VariedQuantity]:
        weight = variation.weight or self.loaded.config.samples[self.sample].weight
        if variation.is_weight_only:
            formula = self.reader.compile(str(weight), is_cut=True)
            return {WEIGHT: VariedQuantity([formula], partial(_evaluate_number, formula))}
        return {
            key: quantity
            for key, quantity in self._compile_quantities(variation.shifts, weight).items()
            if self.is_alternative
            or (key == WEIGHT and variation.weight)
            or any(formula.variations for formula in quantity.formulas)
        }

    def _compile_model(self, spec: InputSpec, shifts: Mapping[str, str]) -> VariedQuantity:
        reader = ModelInputReader(spec, self.source, shifts)
        self.reader.columns |= reader.reader.columns
        return VariedQuantity(reader.formulas, partial(_evaluate_model_inputs, reader))

    def _find_varied_inputs(self, names: Collection[str]) -> dict[str, str]:
        """Return the expressions of the inputs that are varied under their own names, as `apply` allows."""
        config = self.loaded.config
        features = (item for definition in config.structures.values() for item in definition.quantities.values())
        return {
            item.name: item.expr
            for item in (*config.variables, *config.spectators, *features)
            if item.name in names and item.name not in self.source.columns and item.name not in config.define
        }

    def _compile_quantities(self, shifts: Mapping[str, str], weight: str | None) -> dict[Hashable, VariedQuantity]:
        config, options = self.loaded.config, self.loaded.config.samples[self.sample]
        varied_inputs = self._find_varied_inputs(shifts)
        reader = RowReader(self.source, config.define, shifts, variables=varied_inputs)
        quantities: dict[Hashable, VariedQuantity] = {}

        def add_expression(key: Hashable, text: str | None, evaluate: Callable[..., Array], is_cut: bool) -> None:
            if text:
                formula = reader.compile(text, is_cut)
                quantities[key] = VariedQuantity([formula], partial(evaluate, formula))

        def add_variable(key: Hashable, item: Variable, text: str | None, evaluate: Callable[..., Array]) -> None:
            text = item.name if item.name in varied_inputs else text
            add_expression(key, text, lambda formula, rows: evaluate(rows, formula, item.missing), False)

        add_expression(WEIGHT, weight or "1", _evaluate_number, True)
        for index, text in enumerate(list_cuts(config, self.sample).values()):
            add_expression(("cut", index), text, _evaluate_cut, True)
        add_expression(REGION_FACTOR, config.signal_region, _evaluate_cut, True)
        rank = AUXILIARY_COLUMNS[CANDIDATE_RANK].get_expression(config, options)
        add_expression(CANDIDATE_RANK, rank, _evaluate_number, False)
        for item in (*config.variables, *collect_extra_inputs(config).values()):
            add_variable(item, item, get_sample_expression(config, options, item), RowChunk.evaluate_variable)
        for name, item in get_observables(config).items():
            evaluate = RowChunk.evaluate_spectator if item in config.spectators else RowChunk.evaluate_variable
            add_variable(("observable", name), item, item.expr, evaluate)
        for name, definition in config.structures.items():
            formulas = {
                key: reader.compile(item.name if item.name in varied_inputs else item.expr, is_cut=key == CUT)
                for key, item in definition.quantities.items()
            }
            quantities["structure", name] = VariedQuantity(
                [*formulas.values()], StructureReader(definition, formulas).read
            )
        for name, model in self._existing.items():
            with prefix_errors(f"method '{name}'"):
                quantities["model", name] = self._compile_model(model.input_spec, shifts)
        return quantities
