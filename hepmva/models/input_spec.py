"""The specification of a model's inputs, and the reader that evaluates it on a source."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic import SerializerFunctionWrapHandler, model_serializer, model_validator

from hepmva.data.event_table import stack_columns
from hepmva.data.features import Features, Structure, Structures
from hepmva.data.folds import assign_folds
from hepmva.data.object_lists import CUT
from hepmva.data.rows import RowChunk, RowReader
from hepmva.data.structure_definitions import ImageDefinition, ListDefinition, StructureDefinition
from hepmva.data.structure_reader import StructureReader
from hepmva.data.variables import Variable
from hepmva.expressions import Formula
from hepmva.io import Source
from hepmva.models.saved_tables import ResolvedExpression, TableKind, TableManifest, find_names, get_source_kind
from hepmva.models.stored_columns import find_stored_columns
from hepmva.predictors.diagnostics import Record
from hepmva.utils.arrays import Bools, Ints, Matrix
from hepmva.utils.errors import InputError, prefix_errors, warn

_OMITTED_IF_DEFAULT = ("objects", "images", "cuts_compare_nan", "table_kind", "parameters", "best_candidate")


class PrecomputedColumns(Record):
    """Columns that may hold a variable's finished value."""

    names: tuple[str, ...] = ()
    """The columns that take precedence over evaluating the expression."""
    title: str | None = None
    """The column that is used if the expression cannot be evaluated."""


class CandidateRule(Record):
    """How `apply` chooses the best candidate of each event."""

    rank: str
    """"score", or the expression that is highest for the best candidate."""
    event_id: str | None
    """The expression that is equal for the candidates of an event. None if each entry is an event."""


class InputSpec(Record):
    """The expressions that define a model's inputs, cut and folds. Model files store it as "recipe"."""

    variables: tuple[Variable, ...]
    define: dict[str, str] = {}  # noqa: RUF012
    cut: str | None = None
    per_object: str | None = None
    event_id: str | None = None
    folds: int = 0
    root_arithmetic: bool = False
    """Whether undefined operations such as log(0) and 1/0 have TTreeFormula's values, as in TMVA's training."""
    ready: tuple[PrecomputedColumns, ...] = ()
    """The precomputed columns of each variable of an imported weight file. Empty for other models."""
    objects: dict[str, ListDefinition] = {}  # noqa: RUF012
    images: dict[str, ImageDefinition] = {}  # noqa: RUF012
    parameters: dict[str, tuple[float, float]] = {}  # noqa: RUF012
    """The trained range of each parameter of the hypothesis. Their values are among `variables`."""
    cuts_compare_nan: bool = False
    """Whether a stored NaN compares as in C in its cuts. In older model files, it fails any comparison."""
    table_kind: TableKind = "raw"
    """The kind of table that it was trained on. The columns of such tables are its raw branches."""
    best_candidate: CandidateRule | None = None

    def require_no_parameters(self) -> None:
        """Raise an InputError if the model is parameterised and its hypothesis is not fixed."""
        if self.parameters:
            ranges = ", ".join(f"{name} ({low:g} to {high:g})" for name, (low, high) in self.parameters.items())
            raise InputError(f"the model is parameterised. Give it a hypothesis, with a value for {ranges}.")

    @property
    def structures(self) -> dict[str, StructureDefinition]:
        return {**self.objects, **self.images}

    @model_serializer(mode="wrap")
    def _omit_default_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        omitted = [key for key in _OMITTED_IF_DEFAULT if getattr(self, key) == InputSpec.model_fields[key].default]
        return {key: value for key, value in dump(self).items() if key not in omitted}

    def build_manifest(self, spectators: Iterable[Variable] = ()) -> TableManifest:
        """Describe the scores.root of a run with these inputs and these `spectators`."""
        return TableManifest(
            columns={
                variable.branch: ResolvedExpression.from_expression(variable.expr, self.define)
                for variable in (*self.variables, *spectators)
            },
            cut=ResolvedExpression.from_expression(self.cut or "1", self.define),
            event_id=ResolvedExpression.from_expression(self.event_id or "Entry$", self.define),
        )

    def override_definitions(self, definitions: Mapping[str, str]) -> Self:
        """Return a copy with a config's `definitions`, and warn of each own definition that they replace."""
        quantities = (quantity for structure in self.structures.values() for quantity in structure.quantities.values())
        used = {name for quantity in (*self.variables, *quantities) for name in find_names(quantity.expr, self.define)}
        for name in sorted(used & self.define.keys() & definitions.keys()):
            if definitions[name] != self.define[name]:
                warn(
                    f"the config's definition of '{name}', {definitions[name]}, replaces the one that the "
                    f"model was trained with, {self.define[name]}. Rename it if it is another quantity."
                )
        return self.model_copy(update={"define": {**self.define, **definitions}})

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if not all(image.known_shape for image in self.images.values()):
            raise ValueError("one of its images has no shape")
        if self.ready and len(self.ready) != len(self.variables):
            raise ValueError("its variables and their precomputed columns differ in number")
        return self


@dataclass(frozen=True, eq=False)
class ModelInputs:
    """The evaluated inputs of one chunk of rows."""

    rows: RowChunk
    x: Matrix
    structures: Structures
    passes_cut: Bools
    fold: Ints
    ids: Ints | None
    """The event id, or the entry if training had none. None where the source lacks it."""

    @property
    def features(self) -> Features:
        return Features(self.x, self.structures)


def _find_varied_inputs(input_spec: InputSpec, source: Source, variations: Mapping[str, str]) -> dict[str, str]:
    """Return the expressions of the variables, features and channels that are varied under their own names."""
    quantities = (
        quantity for structure in input_spec.structures.values() for quantity in structure.quantities.values()
    )
    varied_inputs: dict[str, str] = {}
    for quantity in (*input_spec.variables, *quantities):
        name = quantity.name
        if name not in variations or name in source.columns or name in input_spec.define:
            continue
        if varied_inputs.setdefault(name, quantity.expr) != quantity.expr:
            raise InputError(
                f"cannot vary '{name}': the model has two inputs of that name, {varied_inputs[name]} and "
                f"{quantity.expr}. Vary a branch that they read."
            )
    return varied_inputs


def _describe_structure(name: str, definition: StructureDefinition) -> str:
    return f"the model's {'list' if isinstance(definition, ListDefinition) else 'image'} '{name}'"


class ModelInputReader:
    """Evaluates a model's inputs on one source.

    Args:
        input_spec: The model's inputs.
        source: The table to read.
        variations: The replacement expression for each varied name.
        cut: An expression that replaces the model's cut. An empty string selects all rows.
    """

    def __init__(
        self, input_spec: InputSpec, source: Source, variations: Mapping[str, str] | None = None, cut: str | None = None
    ) -> None:
        input_spec.require_no_parameters()
        self._input_spec = input_spec
        self._variations = variations = dict(variations or {})
        self._stored = find_stored_columns(input_spec, source, variations)
        varied_inputs = _find_varied_inputs(input_spec, source, variations)
        self.reader = RowReader(
            source, input_spec.define, variations, input_spec.root_arithmetic, varied_inputs, self._stored.hidden
        )
        self._variables = []
        for index, variable in enumerate(input_spec.variables):
            with prefix_errors(f"the model's variable '{variable.name}'"):
                is_varied = variable.name in varied_inputs
                self._variables.append(
                    self.reader.compile(variable.name) if is_varied else self._compile_variable(index)
                )
        self._structures = {
            name: self._compile_structure(name, definition, varied_inputs)
            for name, definition in input_spec.structures.items()
        }
        with prefix_errors("the model's cut (the option 'cut' replaces it)"):
            self._cut = self._compile_cut(cut)
        self._event_id = self._compile_event_id()
        source.declare_event_id(self._event_id.columns if self._event_id else ())
        # A saved table has an entry for each object already.
        if input_spec.per_object and get_source_kind(source) == "raw":
            self.reader.use_object_rows(input_spec.per_object)

    def _compile_variable(self, index: int) -> Formula:
        """Compile one variable, from its expression or from the column that holds it."""
        input_spec, stored, variable = self._input_spec, self._stored, self._input_spec.variables[index]
        column, formula = stored.variables[index], self.reader.try_compile(variable.expr)
        # A weight file has no definitions of its own: they are a config's, and change its inputs.
        changes = self._variations.keys() | (
            input_spec.define.keys() if input_spec.ready and not stored.manifest else ()
        )
        changed = sorted(find_names(variable.expr, input_spec.define) & changes)
        prefers_column = stored.is_evaluated or input_spec.ready or column in self._variations
        if formula and (changed or formula.variations or not column or not prefers_column):
            return self.reader.compile(variable.expr)
        if column and changed and not formula:
            raise InputError(
                f"this input holds it evaluated, in the column '{column}', so changing '{changed[0]}' cannot "
                "change it. Use an input with all the raw branches."
            )
        title = input_spec.ready[index].title if input_spec.ready else None
        if not column and title in self.reader.source.columns and not self._is_referenced(title):
            column = title
        if not column:
            self._require_raw_branches(variable.expr)
            return self.reader.compile(variable.expr)
        is_expected = stored.is_matched_by_expression or column in stored.hidden
        if not formula and not is_expected and (column == title or not input_spec.ready):
            warn(f"'{variable.expr}' cannot be computed from this input, so its column '{column}' is used.")
        is_defined = column in changes and column in input_spec.define and column not in stored.hidden
        return self.reader.compile(column) if is_defined else self.reader.compile_stored(column)

    def _require_raw_branches(self, expression: str) -> None:
        if hidden := sorted(find_names(expression, self._input_spec.define) & self._stored.hidden):
            raise InputError(
                f"it reads the raw branch '{hidden[0]}', but this input's column of that name holds an "
                "evaluated variable. Use an input with the raw branches."
            )

    def _is_referenced(self, name: str | None) -> bool:
        return any(name in find_names(variable.expr, {}) for variable in self._input_spec.variables)

    def _compile_cut(self, cut: str | None) -> Formula | None:
        input_spec, stored = self._input_spec, self._stored
        if cut is None:
            is_applied = stored.manifest and stored.manifest.cut == input_spec.build_manifest().cut
            if is_applied and not find_names(input_spec.cut or "", input_spec.define) & self._variations.keys():
                return None
            if input_spec.cut and not self.reader.try_compile(input_spec.cut):
                self._require_raw_branches(input_spec.cut)
            return self.reader.compile(input_spec.cut, input_spec.cuts_compare_nan) if input_spec.cut else None
        if cut and stored.is_evaluated and not self.reader.try_compile(cut):
            return self.reader.compile_stored(cut, is_cut=True)
        return self.reader.compile(cut, is_cut=True) if cut else None

    def _compile_structure(
        self, name: str, definition: StructureDefinition, varied_inputs: Mapping[str, str]
    ) -> StructureReader:
        with prefix_errors(_describe_structure(name, definition)):
            formulas = {
                key: self.reader.compile(
                    quantity.name if quantity.name in varied_inputs else quantity.expr,
                    is_cut=key == CUT and self._input_spec.cuts_compare_nan,
                )
                for key, quantity in definition.quantities.items()
            }
        return StructureReader(definition, formulas)

    def _compile_event_id(self) -> Formula | None:
        manifest = self._stored.manifest
        is_saved = manifest and manifest.event_id == self._input_spec.build_manifest().event_id
        if is_saved and "event_id" in self.reader.source.columns:
            return self.reader.compile_stored("event_id")
        try:
            with prefix_errors(
                "the event id, which selects each event's fold (a variation can map it to another branch)"
            ):
                return self.reader.compile(self._input_spec.event_id or "Entry$")
        except InputError:
            if self._input_spec.folds:
                raise
        return None

    @property
    def formulas(self) -> list[Formula]:
        structure_formulas = (
            formula for structure in self._structures.values() for formula in structure.formulas.values()
        )
        return list(filter(None, (*self._variables, *structure_formulas, self._cut, self._event_id)))

    @property
    def folds_by_entry(self) -> bool:
        return bool(self._input_spec.folds and self._event_id and self._event_id.uses_entry)

    def read_inputs(self, entries: range) -> ModelInputs:
        """Read the source's `entries`, and return their evaluated inputs."""
        return self.evaluate_inputs(self.reader.read(entries))

    def _read_structure(self, name: str, rows: RowChunk) -> Structure:
        with prefix_errors(_describe_structure(name, self._structures[name].definition)):
            return self._structures[name].read(rows)

    def evaluate_inputs(self, rows: RowChunk) -> ModelInputs:
        """Return the variables, lists, images, cut mask and folds of `rows`."""
        pairs = zip(self._variables, self._input_spec.variables, strict=True)
        x = stack_columns([rows.evaluate_variable(formula, variable.missing) for formula, variable in pairs], len(rows))
        structures = {name: self._read_structure(name, rows) for name in self._structures}
        passes = rows.evaluate(self._cut).to_cut_masks()[0] if self._cut else np.ones(len(rows), np.bool_)
        folds = self._input_spec.folds
        ids = rows.evaluate_event_ids(self._event_id, passes & bool(folds)) if self._event_id else None
        if folds and ids is not None and self._stored.manifest:
            is_masked = ids.astype(np.int64) == -1
            rows.raise_if_any(is_masked, "the event id of blinded data is masked", "Use the original data files.")
        fold = assign_folds(ids, folds) if folds and ids is not None else np.zeros(len(rows), np.int8)
        return ModelInputs(rows, x, structures, passes, fold, ids)
