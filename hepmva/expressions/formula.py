"""A compiled expression: a graph of operations in which common subexpressions are shared."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from hepmva.expressions.syntax import TextPosition

MAX_OPERATIONS = 50_000


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Node:
    """One operation, compared by identity.

    Attributes:
        operation: A key of `FUNCTIONS`, or an operation that `EventBatch` implements itself.
        operands: The nodes whose values it takes.
        detail: A constant's value, a name, or for a subscript which of its brackets contain an index.
        location: The position in the expression, for error messages.
        is_unbound: Whether it contains an Iteration$ or Length$ that is not yet bound to a list.
        collection_count: The number of collections concatenated into its lists, which limits their growth.
    """

    operation: str
    operands: tuple[Node, ...]
    detail: Any
    location: TextPosition
    is_unbound: bool = False
    collection_count: int = 1


@dataclass(frozen=True, eq=False)
class Formula:
    """An expression whose names are resolved. The sets of names include indirect dependencies.

    Attributes:
        text: The source text.
        columns: The columns that it reads.
        definitions: The definitions that it uses.
        aliases: The tree aliases that it uses.
        variations: The varied names that it uses.
        uses_entry: Whether it depends on Entry$.
        steps: The nodes in evaluation order.
        is_cut: Whether a stored NaN compares as in C, instead of making the comparison missing.
    """

    text: str
    columns: frozenset[str]
    definitions: frozenset[str]
    aliases: frozenset[str]
    variations: frozenset[str]
    uses_entry: bool
    steps: tuple[Node, ...] = field(repr=False)
    is_cut: bool = False

    @classmethod
    def from_root(cls, text: str, root: Node, is_cut: bool = False) -> Formula:
        """Return the formula of `text` whose graph ends in `root`, with the given `is_cut`."""
        steps = sort_topologically([root])

        def collect_names(operation: str) -> frozenset[str]:
            return frozenset(step.detail for step in steps if step.operation == operation)

        return cls(
            text,
            columns=collect_names("column"),
            definitions=collect_names("definition"),
            aliases=collect_names("alias"),
            variations=collect_names("variation"),
            uses_entry=bool(collect_names("Entry$")),
            steps=tuple(steps),
            is_cut=is_cut,
        )

    @property
    def depends_on_rows(self) -> bool:
        """Whether it contains an Iteration$ or Length$ that may refer to the objects being evaluated."""
        return any(step.operation == "rows" for step in self.steps)


def sort_topologically(
    results: Iterable[Node], should_expand: Callable[[Node], bool] = lambda node: True
) -> list[Node]:
    """Return the graph of `results` with each node after its operands.

    The operands of a node are visited only if `should_expand` is true for it.
    """
    ordered: dict[Node, None] = {}
    pending = [(node, False) for node in results]
    while pending:
        node, expanded = pending.pop()
        if node in ordered:
            continue
        if expanded or not should_expand(node):
            ordered[node] = None
            if len(ordered) > MAX_OPERATIONS:
                raise node.location.make_error(f"The expression grows beyond {MAX_OPERATIONS:,} operations.")
        else:
            pending.append((node, True))
            pending.extend((operand, False) for operand in reversed(node.operands))
    return list(ordered)
