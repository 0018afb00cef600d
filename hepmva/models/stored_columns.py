"""Matching a model's variables to the columns that already hold them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hepmva.data.rows import RowReader
from hepmva.io import Source
from hepmva.models.saved_tables import (
    ResolvedExpression,
    TableKind,
    TableManifest,
    find_names,
    get_source_kind,
    mangle_tmva_name,
)
from hepmva.utils.errors import warn

if TYPE_CHECKING:
    from hepmva.models.input_spec import InputSpec


@dataclass(frozen=True)
class StoredColumns:
    """Which columns of a source hold a model's evaluated quantities."""

    variables: list[str | None]
    """For each variable, the column that holds it, if there is one."""
    hidden: set[str]
    """The columns that do not hold the raw branch of their name."""
    is_evaluated: bool = False
    """Whether the source holds the variables evaluated, so that columns take precedence over expressions."""
    manifest: TableManifest | None = None
    """Set for scores.root. For a file without one, it is that of the model's own run."""
    is_matched_by_expression: bool = False
    """Whether the source records each column's expression, so that no match depends on a name."""


def _match_manifest(input_spec: InputSpec, source: Source, manifest: TableManifest) -> StoredColumns | None:
    """Match by expression. None if the model was trained on such a table, and this is not its output."""
    columns = {name: quantity for name, quantity in manifest.columns.items() if name in source.columns}
    quantities = (
        ResolvedExpression.from_expression(variable.expr, input_spec.define) for variable in input_spec.variables
    )
    names = [next((name for name in columns if columns[name] == quantity), None) for quantity in quantities]
    if input_spec.table_kind == "scores" and not all(names):
        return None
    hidden = {name for name in columns if columns[name].shadows(name)}
    return StoredColumns(names, hidden, True, manifest, is_matched_by_expression=True)


def _match_names(input_spec: InputSpec, source: Source, kind: TableKind, reader: RowReader) -> StoredColumns:
    """Match by name, and decide whether a column that has the name of a raw branch is that branch."""
    raw_names = {name for variable in input_spec.variables for name in find_names(variable.expr, input_spec.define)}
    names, shadowing = list[str | None](), dict[str, str]()
    for index, variable in enumerate(input_spec.variables):
        candidates = [variable.expr, *(input_spec.ready[index].names if input_spec.ready else [variable.name])]
        if kind == "tmva":
            candidates.append(mangle_tmva_name(variable.name))
        elif kind == "scores" or not input_spec.ready:
            candidates.append(variable.branch)
        # In an evaluated table, `a := b` is the column a, even if there is a column b.
        ordered = candidates if kind == "raw" and input_spec.ready else [*candidates[1:], candidates[0]]
        name = next((name for name in ordered if name in source.columns), None)
        names.append(name)
        if name in raw_names and (name != variable.expr or (name in input_spec.define and not input_spec.ready)):
            shadowing[name] = input_spec.define.get(variable.expr, variable.expr)
    lacks_raw_branches = any(
        name and name not in raw_names and not reader.try_compile(variable.expr)
        for name, variable in zip(names, input_spec.variables, strict=True)
    )
    is_saved = kind == "tmva" or (kind == "scores" and all(names))
    is_evaluated = is_saved or (kind == "raw" and lacks_raw_branches and bool(shadowing))
    for name, expression in shadowing.items() if is_evaluated or kind != "raw" else ():
        meaning = f"hold {expression} already" if is_evaluated else "be the raw branch"
        warn(
            f"this input holds evaluated variables, and does not record their expressions. Its column "
            f"'{name}' is taken to {meaning}. If that is wrong, use an input with all the raw branches."
        )
    if is_evaluated:
        return StoredColumns(names, set(shadowing), True, input_spec.build_manifest() if kind == "scores" else None)
    return StoredColumns([None if name in raw_names else name for name in names], set())


def find_stored_columns(input_spec: InputSpec, source: Source, variations: Mapping[str, str]) -> StoredColumns:
    """Find the columns that hold a model's variables, and warn where that depends on their names alone.

    Args:
        input_spec: The model's inputs.
        source: The table to score.
        variations: The replacement expression for each varied name.

    Returns:
        The column of each variable, and the columns that must not be read as raw branches.
    """
    kind = get_source_kind(source)
    manifest = TableManifest.from_title(source.title) if kind == "scores" else None
    if manifest and (stored := _match_manifest(input_spec, source, manifest)):
        return stored
    if kind == input_spec.table_kind != "raw":
        return StoredColumns([None] * len(input_spec.variables), set())
    return _match_names(input_spec, source, kind, RowReader(source, input_spec.define, variations))
