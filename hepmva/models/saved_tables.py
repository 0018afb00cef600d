"""Tables that hold evaluated variables instead of raw branches: scores.root and TMVA's TestTree.

With `pt := log(pt)`, such a table's column `pt` holds the logarithm, which must not be taken again.
"""

import re
from collections.abc import Collection, Mapping
from typing import Literal, Self

from pydantic import ValidationError

from hepmva.io import Source
from hepmva.predictors.diagnostics import Record

type TableKind = Literal["raw", "scores", "tmva"]

_MARKER_COLUMNS: dict[TableKind, set[str]] = {"scores": {"event_key", "eval_weight"}, "tmva": {"classID", "className"}}
_TMVA_ESCAPES = {"*": "_T_", "/": "_D_", "+": "_P_", "-": "_M_"}


def get_table_kind(columns: Collection[str]) -> TableKind:
    """Return which program wrote a table with these `columns`, or "raw" for any other table."""
    kinds = (kind for kind, markers in _MARKER_COLUMNS.items() if all(name in columns for name in markers))
    return next(kinds, "raw")


def get_source_kind(source: Source) -> TableKind:
    """Return the kind of the main tree of `source`, whose columns take precedence over those of its friends."""
    kind = get_table_kind(source.columns)
    if kind == "raw":
        return kind
    # A friend's column is listed under its qualified name only where the main tree has that name too.
    qualified = {name for name in source.columns if name.partition(".")[2] in _MARKER_COLUMNS[kind]}
    return kind if qualified <= set(source.distinct_columns) else "raw"


def mangle_tmva_name(label: str) -> str:
    """Return the branch name that TMVA gives the variable `label` in TestTree and TrainTree.

    >>> mangle_tmva_name("-log(x[0])")
    '_M_log_x_0__'
    """
    return re.sub(r"::|[$&|!%^()'<>?= \[\]*/+-]", lambda match: _TMVA_ESCAPES.get(match[0], "_"), label)


def find_names(expression: str, definitions: Mapping[str, str]) -> set[str]:
    """Return every word that may name a branch or definition, in `expression` and the definitions it uses.

    It works on the text, so the branches need not exist.

    >>> sorted(find_names("2*ht", {"ht": "pt.size() + `b-tag`"}))
    ['b', 'b-tag', 'ht', 'pt', 'pt.size', 'tag']
    """
    names, pending = set[str](), [expression]
    while pending:
        text = pending.pop()
        words = re.findall(r"(?<![\w.])[^\W\d][\w.]*", text) + re.findall(r"`([^`]+)`", text)
        new_names = {*words, *(word.partition(".")[0] for word in words), *({text} & definitions.keys())}
        pending += [definitions[name] for name in new_names - names if name in definitions]
        names |= new_names
    return names


class ResolvedExpression(Record):
    """An expression with the definitions that it uses. Equal quantities have equal values."""

    expr: str
    define: dict[str, str] = {}  # noqa: RUF012

    @classmethod
    def from_expression(cls, expression: str, definitions: Mapping[str, str]) -> Self:
        """Return the quantity of `expression`, which keeps only the `definitions` that it uses."""
        names = find_names(expression, definitions)
        return cls(expr=expression, define={key: text for key, text in definitions.items() if key in names})

    def shadows(self, column: str) -> bool:
        """Return whether saving this quantity as `column` replaces a name that it reads."""
        is_copy = self.expr == column and not self.define
        return not is_copy and column in find_names(self.expr, self.define)


class TableManifest(Record):
    """What a tree of scores.root holds. Its JSON is the tree's title."""

    columns: dict[str, ResolvedExpression]
    cut: ResolvedExpression
    event_id: ResolvedExpression

    @classmethod
    def from_title(cls, title: str) -> Self | None:
        """Return the manifest in a tree's `title`, or None if the tree was written without one."""
        try:
            return cls.model_validate_json(title)
        except ValidationError:
            return None
