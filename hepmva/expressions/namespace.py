"""Resolution of the names in an expression."""

from collections.abc import Collection, Mapping
from functools import partial
from types import MappingProxyType
from typing import NamedTuple

from hepmva.expressions.compiler import Compiler
from hepmva.expressions.formula import Formula, Node
from hepmva.expressions.syntax import TextPosition
from hepmva.utils.errors import InputError

_MAX_DEPTH = 64
_EMPTY: Mapping[str, str] = MappingProxyType({})


class _Expansion(NamedTuple):
    """A name that expands to an expression, and whether variations apply inside that expression."""

    kind: str
    name: str
    is_varied: bool


class _AttributedError(InputError):
    """An error whose message already names the definition, alias or variation that caused it."""


class Namespace:
    """The names available in one file.

    Variations take precedence, then definitions and variables, then columns, then aliases. As in ROOT,
    `tree_name.x` and `x.x` (a branch with its only leaf) are spellings of `x`.

    Args:
        columns: The file's column names.
        definitions: Expressions that may use each other in any order. A self-reference means the column.
        aliases: The expressions stored in the tree. As in ROOT, they cannot use definitions.
        variations: Expressions that replace a name everywhere. Inside them, all names are nominal.
        variables: A model's variables by name. They resolve as definitions, but use the model's arithmetic.
        tree_name: The optional prefix of column names.
    """

    def __init__(
        self,
        columns: Collection[str],
        definitions: Mapping[str, str] = _EMPTY,
        aliases: Mapping[str, str] = _EMPTY,
        variations: Mapping[str, str] = _EMPTY,
        variables: Mapping[str, str] = _EMPTY,
        tree_name: str = "",
    ) -> None:
        self._columns = dict.fromkeys(columns)
        self._variables = variables
        self._tree_name = tree_name
        self._texts = {"definition": {**definitions, **variables}, "alias": aliases, "variation": variations}
        self._compiled: dict[_Expansion, Node] = {}

    def compile(self, text: str, is_cut: bool = False) -> Formula:
        """Resolve every name in an expression, or raise an InputError that shows the position of the error.

        Args:
            text: The expression.
            is_cut: Whether a stored NaN compares as in C, also inside the definitions that `text` uses.

        Returns:
            The compiled formula.
        """
        return Formula.from_root(text, self._make_compiler(text, ()).compile_formula(), is_cut)

    def _make_compiler(self, text: str, stack: tuple[_Expansion, ...]) -> Compiler:
        return Compiler(text, partial(self._resolve_name, stack), partial(self._list_names, stack))

    def _list_names(self, stack: tuple[_Expansion, ...]) -> list[str]:
        defined = [name for name in self._texts["definition"] if self._sees_definition(stack, name)]
        return [*defined, *self._columns, *self._texts["alias"]]

    def _sees_definition(self, stack: tuple[_Expansion, ...], name: str) -> bool:
        hidden = stack and (stack[-1].kind == "alias" or stack[-1][:2] == ("definition", name))
        return name in self._texts["definition"] and not hidden

    def _resolve_name(self, stack: tuple[_Expansion, ...], name: str, location: TextPosition) -> Node | None:
        """Return the node of `name` inside the innermost expansion of `stack`, or None if it is unknown."""
        is_varied = stack[-1].is_varied if stack else bool(self._texts["variation"])
        is_defined, sees_definition = name in self._texts["definition"], self._sees_definition(stack, name)
        if is_varied and name in self._texts["variation"] and is_defined == sees_definition:
            return self._expand_name(_Expansion("variation", name, False), stack, location)
        if sees_definition:
            return self._expand_name(_Expansion("definition", name, is_varied), stack, location)
        if name in self._columns:
            return Node("column", (), name, location)
        if name in self._texts["alias"]:
            return self._expand_name(_Expansion("alias", name, is_varied), stack, location)
        if stack and stack[-1][:2] == ("definition", name):
            raise location.make_error(f"'{name}' is defined by itself, and the file has no branch of that name.")
        prefix, _, suffix = name.partition(".")
        if suffix and (prefix == self._tree_name or (prefix == suffix and prefix in self._columns)):
            return self._resolve_name(stack, suffix, location)
        return None

    def _expand_name(self, expansion: _Expansion, stack: tuple[_Expansion, ...], location: TextPosition) -> Node:
        if expansion in self._compiled:
            return self._compiled[expansion]
        if expansion in stack:
            cycle = " -> ".join(link.name for link in (*stack[stack.index(expansion) :], expansion))
            raise location.make_error(f"These names are defined by each other: {cycle}.")
        if len(stack) == _MAX_DEPTH:
            raise location.make_error(f"Names are defined through more than {_MAX_DEPTH} others in a row.")
        try:
            body = self._make_compiler(self._texts[expansion.kind][expansion.name], (*stack, expansion)).compile()
        except _AttributedError:
            raise
        except InputError as error:
            raise _AttributedError(f"in the {expansion.kind} '{expansion.name}': {error}") from None
        is_variable = expansion.kind == "definition" and expansion.name in self._variables
        operation = "variable" if is_variable else expansion.kind
        node = Node(operation, (body,), expansion.name, body.location, body.is_unbound, body.collection_count)
        return self._compiled.setdefault(expansion, node)
