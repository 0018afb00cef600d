"""The projection of a cut onto one variable: the intervals of that variable which the cut accepts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hepmva.expressions.evaluator import EventBatch
from hepmva.expressions.namespace import Namespace
from hepmva.expressions.syntax import Token, parse_expression
from hepmva.utils.arrays import Bools, Floats
from hepmva.utils.errors import InputError

_GRID_SIZE = 200_000
_BISECTION_STEPS = 60
_TEMPLATES = {
    "infix": "({0} {word} {1})",
    "prefix": "({word}{0})",
    "cast": "({word} {0})",
    "conditional": "({0} ? {1} : {2})",
    "subscript": "{0}[{rest}]",
    "member": "{0}.{word}",
    "method": "{0}.{word}({rest})",
    "call": "{word}({arguments})",
}
_NON_SCALAR_KINDS = ("name", "quoted", "subscript", "member", "method")


@dataclass(frozen=True)
class Projection:
    """An expression, analysed for its dependence on one variable."""

    text: str
    """The expression, fully parenthesised."""
    expanded: str
    """`text` with its definitions expanded, by which the variable is recognised."""
    uses_variable: bool = False
    is_exact: bool = False
    """Whether it depends on nothing but the variable."""
    condition: str | None = None
    """The expression in terms of `x`, without the operands of && and || that depend on other branches."""
    conjuncts: tuple[Projection, ...] = ()
    """The operands of its outermost && operators, if it has any."""

    @property
    def terms(self) -> tuple[Projection, ...]:
        """The conditions that must all be true."""
        return self.conjuncts or (self,)


def _format_token(token: Token, operands: Sequence[str | None]) -> str:
    texts = list(map(str, operands))
    template = _TEMPLATES.get(token.kind, "{word}")
    return template.format(*texts, word=token.text, rest=", ".join(texts[1:]), arguments=", ".join(texts))


def _combine_operands(token: Token, operands: Sequence[Projection]) -> Projection:
    is_exact = token.kind not in _NON_SCALAR_KINDS and all(operand.is_exact for operand in operands)
    conditions = [operand.condition for operand in operands if operand.condition]
    condition = None
    if is_exact or (token.text in ("&&", "||", "!") and len(conditions) == len(operands) > 0):
        condition = _format_token(token, conditions)
    elif token.text in ("&&", "||"):
        condition = next((operand.condition for operand in operands if operand.uses_variable), None)
    expanded = _format_token(token, [operand.expanded for operand in operands])
    return Projection(
        _format_token(token, [operand.text for operand in operands]),
        expanded.strip("`") if token.kind == "quoted" else expanded,
        any(operand.uses_variable for operand in operands),
        is_exact,
        condition,
        tuple(term for operand in operands for term in operand.terms) if token.text == "&&" else (),
    )


def _analyse_expression(text: str, variable: str | None, definitions: Mapping[str, str]) -> Projection:
    def mark_variable(node: Projection) -> Projection:
        return Projection(node.text, node.expanded, True, True, "x") if node.expanded == variable else node

    try:
        tokens = parse_expression(text)
    except InputError:
        # A branch name with special characters, or a syntax error that compiling the expression reports.
        return mark_variable(Projection(text, text))
    stack: list[Projection] = []
    for token in tokens:
        if token.kind == "group":
            continue
        operands = [stack.pop() for _ in range(token.operand_count)][::-1]
        if token.kind == "name" and token.text in definitions:
            others = {name: body for name, body in definitions.items() if name != token.text}
            stack.append(replace(_analyse_expression(definitions[token.text], variable, others), text=token.text))
        else:
            stack.append(mark_variable(_combine_operands(token, operands)))
    return stack[0]


def project_cut(cut: str, variable: str, definitions: Mapping[str, str]) -> Projection:
    """Analyse how a cut depends on a variable.

    Args:
        cut: The cut.
        variable: The variable's expression.
        definitions: The named expressions that both may use.

    Returns:
        The projection.

    >>> project_cut("pt > 2 && abs(mass - 5) < 1", "m / 1000", {"mass": "m/1000"}).condition
    '(abs((x - 5)) < 1)'
    """
    return _analyse_expression(cut, _analyse_expression(variable, None, definitions).expanded, definitions)


def find_intervals(conditions: Sequence[str], low: float, high: float) -> Floats:
    """Find the intervals in which all conditions are true.

    Args:
        conditions: Expressions of `x`.
        low: The start of the search range.
        high: The end of the search range.

    Returns:
        The edges, of shape (intervals, 2). An edge at an end of the search range is infinite.

    >>> find_intervals(["abs(x - 5) > 1", "x < 8"], 0, 10).tolist()
    [[-inf, 4.0], [6.0, 8.0]]
    """
    formula = Namespace(["x"]).compile(" && ".join(["x == x", *conditions]), is_cut=True)

    def evaluate_conditions(x: Floats) -> Bools:
        return EventBatch({"x": x}, 0, len(x), len(x)).evaluate_per_event(formula).to_cut_masks()[0]

    grid = np.linspace(low, high, _GRID_SIZE)
    passes = evaluate_conditions(grid)
    steps = np.flatnonzero(passes[1:] != passes[:-1])
    below, above = grid[steps], grid[steps + 1]
    for _ in range(_BISECTION_STEPS if len(steps) else 0):
        middle = (below + above) / 2
        is_below = evaluate_conditions(middle) == passes[steps]
        below, above = np.where(is_below, middle, below), np.where(is_below, above, middle)
    edges = [float(f"{edge:.13g}") for edge in above]
    return np.reshape([-np.inf] * int(passes[0]) + edges + [np.inf] * int(passes[-1]), (-1, 2))
