"""Compilation of postfix tokens to a graph of operations."""

import functools
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepmva.expressions import vectors
from hepmva.expressions.formula import MAX_OPERATIONS, Node, sort_topologically
from hepmva.expressions.functions import CONSTANT_CALLS, CONSTANTS, FUNCTIONS, MAX_ARGUMENTS, NAMED_FUNCTIONS
from hepmva.expressions.syntax import TextPosition, Token, parse_expression
from hepmva.utils.errors import InputError, suggest_name

type _NameResolver = Callable[[str, TextPosition], Node | None]

_COUNTERS = {"Entry$": "Entry$", "LocalEntry$": "Entry$", "Entries$": "Entries$", "LocalEntries$": "Entries$"}
_LOOP_VARIABLES = {"Iteration$": "iteration", "Length$": "loop length"}
_OPTIONAL_PREFIX = re.compile(r"^(std|(ROOT::)?VecOps)::")


@dataclass(frozen=True)
class _Path:
    """A name or value with the members and indices that follow it. In a[0].b, the column is a.b."""

    base: str | Node
    location: TextPosition
    indices: tuple[Node | None, ...] = ()
    outermost: bool = False
    is_spatial: bool = False
    """Whether Vect() was called, so that methods are those of the three-vector."""


type _Operand = Node | _Path


class Compiler:
    """Compiles one expression.

    Args:
        text: The expression.
        lookup: Returns the node of a name, or None if it is unknown.
        list_names: Returns the known names, for suggestions and member searches.
    """

    def __init__(self, text: str, lookup: _NameResolver, list_names: Callable[[], Collection[str]]) -> None:
        self._text = text
        self._lookup = lookup
        self._list_names = list_names
        self._nodes: dict[tuple[Any, ...], Node] = {}
        self._resolved: dict[str, Node | None] = {}
        self._rebuilt_count = 0

    def compile(self) -> Node:
        """Return the root node, in which Iteration$ and Length$ may still be unbound."""
        start = TextPosition(self._text, 0)
        if node := self._find_name(self._text, start) or self._find_name(self._text.strip(), start):
            return node  # The entire text is a name, which may contain special characters.
        stack: list[_Operand] = []
        for token in parse_expression(self._text):
            first = len(stack) - token.operand_count
            stack[first:] = [self._apply_token(token, stack[first:])]
        return self._resolve_operand(stack[0])

    def compile_formula(self) -> Node:
        """Return the root node, with any unbound Iteration$ or Length$ bound to the rows of objects."""
        root = self.compile()
        if not root.is_unbound:
            return root
        return self._bind_loop_variables([root], self._intern_node("rows", (), root.location))[0]

    def _apply_token(self, token: Token, operands: list[_Operand]) -> _Operand:
        word, location = token.text, TextPosition(self._text, token.position)
        match token.kind:
            case "number":
                return self._make_constant(_parse_number(word, location), location)
            case "string":
                return self._make_constant(word[1:-1].encode(errors="replace"), location)
            case "name":
                return _Path(word.strip("@"), location, outermost="@" in word)
            case "quoted":
                return _Path(word[1:-1], location)
            case "member":
                return self._apply_member(operands[0], word, location)
            case "subscript":
                return self._apply_subscript(operands, location)
            case "method":
                return self._apply_method(operands, word, location)
        values = [self._resolve_operand(operand) for operand in operands]
        if token.kind == "group":
            return values[0]
        if token.kind == "call":
            return self._apply_call(_OPTIONAL_PREFIX.sub("", word), values, location)
        if token.kind == "cast":
            # TTreeFormula ignores every cast, which agrees with C only for floating-point types.
            if not re.search("float|double", word, re.IGNORECASE):
                raise location.make_error(f"ROOT ignores the cast {word}. Remove it, or write int(x) or bool(x).")
            return self._apply_call("double", values, location)
        if token.kind == "conditional":
            values[1:] = map(self._convert_to_condition, values[1:])
        return self._intern_node(f"{word}x" if token.kind == "prefix" else word, values, location)

    def _intern_node(
        self, operation: str, operands: Sequence[Node], location: TextPosition, detail: Any = None
    ) -> Node:
        key = (operation, *operands, type(detail), detail)
        if key not in self._nodes:
            counts = [operand.collection_count for operand in operands] or [1]
            collection_count = sum(counts) if operation in ("concat", "Concatenate") else max(counts)
            if collection_count > MAX_ARGUMENTS:
                raise location.make_error(f"More than {MAX_ARGUMENTS} collections are joined here.")
            is_unbound = operation == "unbound" or any(operand.is_unbound for operand in operands)
            self._nodes[key] = Node(operation, tuple(operands), detail, location, is_unbound, collection_count)
        return self._nodes[key]

    def _make_constant(self, value: float | bytes, location: TextPosition) -> Node:
        return self._intern_node("constant", (), location, value)

    def _convert_to_condition(self, node: Node) -> Node:
        """Convert a literal 0 or 1 to a boolean, so that x[Alt$(y > 5, 1)] selects instead of indexing."""
        is_bit = node.operation == "constant" and node.detail in (0, 1)
        return self._make_constant(bool(node.detail), node.location) if is_bit else node

    def _find_name(self, name: str, location: TextPosition) -> Node | None:
        if name not in self._resolved:
            self._resolved[name] = self._lookup(name, location)
        return self._resolved[name]

    def _resolve_operand(self, operand: _Operand) -> Node:
        if isinstance(operand, Node):
            return operand
        if operand.is_spatial:
            raise operand.location.make_error(
                "Vect() gives a vector, not a number. Add a method, as in p4.Vect().Mag()."
            )
        base = self._resolve_name(operand.base, operand.location) if isinstance(operand.base, str) else operand.base
        if not operand.indices:
            return base
        has_index = tuple(index is not None for index in operand.indices)
        return self._intern_node("subscript", [base, *filter(None, operand.indices)], operand.location, has_index)

    def _resolve_name(self, name: str, location: TextPosition) -> Node:
        if node := self._find_name(name, location):
            return node
        if name in CONSTANTS:
            return self._make_constant(CONSTANTS[name], location)
        if name in _COUNTERS:
            return self._intern_node(_COUNTERS[name], (), location)
        if name in _LOOP_VARIABLES:
            return self._intern_node("unbound", (), location, _LOOP_VARIABLES[name])
        raise self._make_unknown_name_error(name, location)

    def _make_unknown_name_error(self, name: str, location: TextPosition) -> InputError:
        names = self._list_names()
        longer_names = [
            candidate
            for candidate in names
            if len(candidate) > len(name) and location.text.startswith(candidate, location.position)
        ]
        if longer_names:
            advice = f"Inside an expression, write the branch in backticks: `{max(longer_names, key=len)}`."
        elif member := self._find_first_member(name):
            advice = f"It is an object: use one of its members, such as {member}."
        else:
            advice = suggest_name(name, [*_COUNTERS, *_LOOP_VARIABLES] if name.endswith("$") else names)
        return location.make_error(f"Unknown name '{name[:200]}'. {advice}")

    def _find_first_member(self, name: str) -> str | None:
        return next((candidate for candidate in self._list_names() if candidate.startswith(f"{name}.")), None)

    def _apply_member(self, owner: _Operand, name: str, location: TextPosition) -> _Path:
        if isinstance(owner, Node) or isinstance(owner.base, Node):
            raise location.make_error(f"Only a branch can have a member such as '{name}'.")
        return replace(owner, base=f"{owner.base}.{name.strip('@')}", outermost=owner.outermost or "@" in name)

    def _apply_subscript(self, operands: list[_Operand], location: TextPosition) -> _Path:
        path = operands[0] if isinstance(operands[0], _Path) else _Path(operands[0], location)
        index = self._resolve_operand(operands[1]) if len(operands) > 1 else None
        if index and index.operation == "-x" and index.operands[0].operation == "constant":
            raise index.location.make_error("An index cannot be negative. The last element of x is x[Length$(x)-1].")
        if len(path.indices) == MAX_ARGUMENTS:
            raise location.make_error(f"There are more than {MAX_ARGUMENTS} consecutive indices.")
        return replace(path, indices=(*path.indices, index))

    def _apply_method(self, operands: list[_Operand], name: str, location: TextPosition) -> _Operand:
        if name == "at" and len(operands) == 2:
            return self._apply_subscript(operands, location)
        if len(operands) > 1:
            raise location.make_error("Methods with arguments are not supported. For angles, use deltaPhi or deltaR.")
        path = operands[0] if isinstance(operands[0], _Path) else _Path(operands[0], location)
        if name == "size":
            if isinstance(path.base, str) and not self._find_name(path.base, path.location):
                path = replace(path, base=self._find_first_member(path.base) or path.base, outermost=True)
            return self._intern_node("@x.size" if path.outermost else "x.size", [self._resolve_operand(path)], location)
        if name == "Vect":
            return replace(path, is_spatial=True)
        return self._apply_vector_method(path, name, location)

    def _apply_vector_method(self, path: _Path, name: str, location: TextPosition) -> Node:
        methods = vectors.find_methods(
            lambda member: isinstance(path.base, str) and bool(self._find_name(f"{path.base}.{member}", location))
        )
        spellings = vectors.SPATIAL_METHODS if path.is_spatial else {key: key for key in methods}
        spellings = {key: target for key, target in spellings.items() if target in methods}
        spelling = next((target for key, target in spellings.items() if key.lower() == name.lower()), None)
        path = replace(path, is_spatial=False)
        if not methods:
            raise location.make_error(f"{name}() needs a vector branch, such as a TLorentzVector.")
        if spelling is None:
            raise location.make_error(f"Unknown method '{name}'. {suggest_name(name, spellings)}")

        @functools.cache
        def compile_method(method_name: str) -> Node:
            if vectors.is_member(methods[method_name]):
                return self._resolve_operand(self._apply_member(path, methods[method_name], location))
            return Compiler(methods[method_name], resolve_method, self._list_names).compile()

        def resolve_method(method_name: str, _: TextPosition) -> Node | None:
            return compile_method(method_name) if method_name in methods else None

        return compile_method(spelling)

    def _apply_call(self, name: str, arguments: list[Node], location: TextPosition) -> Node:
        if name not in NAMED_FUNCTIONS and name not in CONSTANT_CALLS:
            advice = "Write ! for 'not'." if name == "not" else suggest_name(name, [*NAMED_FUNCTIONS, *CONSTANT_CALLS])
            raise location.make_error(f"Unknown function '{name[:200]}'. {advice}")
        arity = NAMED_FUNCTIONS[name].arity if name in NAMED_FUNCTIONS else range(1)
        if len(arguments) not in arity:
            raise location.make_error(f"{name}() takes {_describe_arity(arity)}, not {len(arguments)}.")
        if name in CONSTANT_CALLS:
            return self._make_constant(CONSTANT_CALLS[name], location)
        if name == "Alt$":
            arguments[1] = self._convert_to_condition(arguments[1])
        if FUNCTIONS[name].is_reduction:
            arguments = self._bind_loop_variables(arguments)
        return self._intern_node(name, arguments, location)

    def _bind_loop_variables(self, results: list[Node], *fallbacks: Node) -> list[Node]:
        """Give each unbound Iteration$ and Length$ in `results` the operands that may be its list."""
        # Only the data shows which operands are lists. In x[Iteration$]*y, the loop is over y if y is a list.
        unbound_nodes = [node for node in sort_topologically(results, lambda node: node.is_unbound) if node.is_unbound]
        self._rebuilt_count += len(unbound_nodes)
        if self._rebuilt_count > MAX_OPERATIONS:
            raise results[0].location.make_error(f"The expression grows beyond {MAX_OPERATIONS:,} operations.")
        paired = [operand for node in unbound_nodes for operand in node.operands[node.operation == "subscript" :]]
        indexed = [node.operands[0] for node in unbound_nodes if node.operation == "subscript"]
        neighbours = dict.fromkeys([*results, *paired, *indexed, *fallbacks])
        candidates = [node for node in neighbours if not node.is_unbound]
        bound: dict[Node, Node] = {}
        for node in unbound_nodes:
            if node.operation == "unbound":
                bound[node] = self._intern_node(node.detail, candidates, node.location)
            else:
                operands = [bound.get(operand, operand) for operand in node.operands]
                bound[node] = self._intern_node(node.operation, operands, node.location, node.detail)
        return [bound.get(result, result) for result in results]


def _parse_number(word: str, location: TextPosition) -> float:
    """Return the value of a C literal. As in ROOT, a leading zero does not make it octal."""
    if len(word) > 400:
        raise location.make_error("This number has too many digits.")
    word = word.lower().rstrip("ul")
    if word.startswith(("0x", "0b")) or word.isdigit():
        integer = int(word, 10 if word.isdigit() else 0)
        if integer < 2**64:
            return integer
        word = str(integer)
    with np.errstate(over="ignore"):
        value = float(np.float32(word[:-1])) if word.endswith("f") else float(word)
    if not np.isfinite(value):
        raise location.make_error("This number is too large.")
    return value


def _describe_arity(counts: range) -> str:
    if len(counts) == 1:
        return f"{counts[0]} argument{'' if counts[0] == 1 else 's'}"
    if counts.step > 1:
        return f"{counts[0]}, {counts[1]}, {counts[2]}... arguments"
    return f"{counts[0]} to {counts[-1]} arguments"
