"""Parsing of text into tokens in postfix order, so that no later step recurses over an expression's depth."""

import functools
import re
from typing import TYPE_CHECKING, Any, NamedTuple

from hepmva.utils.errors import InputError

if TYPE_CHECKING:
    import lark

_MAX_LENGTH = 100_000
_MAX_NESTING = 1_000
_CONTEXT_CHARACTERS = 50

# The levels are TTreeFormula's, not C's: % and the shifts bind more loosely than * and more tightly
# than +, and group to the right, while ^ is a power and groups to the left.
_GRAMMAR = r"""
?start: either | either QUESTION start ":" start -> conditional
?either: both | either OR both -> infix
?both: bit_or | both AND bit_or -> infix
?bit_or: bit_and | bit_or BIT_OR bit_and -> infix
?bit_and: comparison | bit_and BIT_AND comparison -> infix
?comparison: sum | sum COMPARE sum -> infix
?sum: remainder | sum SIGN remainder -> infix
?remainder: right_shift | right_shift PERCENT remainder -> infix
?right_shift: left_shift | left_shift RIGHT right_shift -> infix
?left_shift: product | product LEFT left_shift -> infix
?product: signed | product TIMES signed -> infix
?signed: power | SIGN signed -> prefix
?power: negation | power POWER tightly_signed -> infix
?tightly_signed: negation | SIGN tightly_signed -> prefix
?negation: path | NOT tightly_signed -> prefix | CAST tightly_signed -> cast
?path: atom
    | path BRACKET start "]" -> subscript
    | path BRACKET "]" -> subscript
    | path _DOT NAME -> member
    | path _DOT NAME "(" arguments ")" -> method
?atom: NUMBER -> number
    | STRING -> string
    | NAME -> name
    | QUOTED -> quoted
    | NAME "(" arguments ")" -> call
    | "(" start ")" -> group
arguments: (start ("," start)*)?

QUESTION: "?"
OR: "||"
AND: "&&"
BIT_OR: /\|(?!\|)/
BIT_AND: /&(?!&)/
COMPARE: /[<>=!]=|<(?!<)|>(?!>)/
SIGN: /\+|-(?!>)/
PERCENT: "%"
RIGHT: ">>"
LEFT: "<<"
TIMES: /\*(?!\*)|\//
POWER: /\^|\*\*/
NOT: /!(?!=)|~/
BRACKET: "["
_DOT: "." | "->"
CAST.2: /\(\s*(float|double|int|long|bool|(Float|Double|Int|Long|Long64|Bool)_t)\s*\)(?=\s*[\w.(@`])/
NUMBER.2: /0x[0-9a-f]+u?l{0,2}|0b[01]+|[0-9]+(ul{0,2}|ll?u?)|([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?f?/i
STRING: /"[^"]*"|'[^']*'/
QUOTED: /`[^`]+`/
NAME: /@?[^\W\d]\w*(::\w+)*[$@]?/
%ignore /\s+/
"""

_ADVICE = {
    "and": "Write && for 'and'.",
    "or": "Write || for 'or'.",
    "not": "Write ! for 'not'.",
    "xor": "Write (a) != (b) for 'xor'.",
    "if": "Write a conditional as condition ? a : b.",
    "=": "Write == to compare, and <=, >= or != without a space.",
    ":": "':' belongs in condition ? a : b. Slices and lists of the form x:y are not supported.",
}


class TextPosition(NamedTuple):
    """A position in the text of an expression."""

    text: str
    position: int

    def make_error(self, message: str) -> InputError:
        """Return an error with `message`, the surrounding text, and a caret under this position."""
        start, stop = max(self.position - _CONTEXT_CHARACTERS, 0), self.position + _CONTEXT_CHARACTERS
        before = ("..." if start else "") + self.text[start : self.position]
        after = self.text[self.position : stop] + ("..." if stop < len(self.text) else "")
        line = "".join(character if character.isprintable() else " " for character in before + after)
        return InputError(f"{message}\n    {line}\n    {' ' * len(before)}^")


class Token(NamedTuple):
    """One step of the postfix form. `kind` is a rule of the grammar, and `operands` is its operand count."""

    kind: str
    text: str
    operand_count: int
    position: int


def split_name(text: str) -> tuple[str | None, str]:
    """Split `text` of TMVA's form `name := expression`, and return the name (or None) and the expression.

    TMVA removes whitespace first, so it also accepts `name : = expression`.

    >>> split_name("ht := Sum$(Jet_pt)"), split_name("MET_pt")
    (('ht', 'Sum$(Jet_pt)'), (None, 'MET_pt'))
    """
    match = re.match(r"([^\"'`]*?):\s*=", text)
    if match is None:
        return None, text.strip()
    name, expression = match[1].strip(), text[match.end() :].strip()
    if not name or not expression:
        raise TextPosition(text, match.end(1)).make_error("':=' needs a name before it and an expression after it.")
    return name, expression


@functools.lru_cache(maxsize=4096)
def parse_expression(text: str) -> tuple[Token, ...]:
    """Return the tokens of `text` in postfix order.

    >>> [token.text for token in parse_expression("a + 2*b")]
    ['a', '2', 'b', '*', '+']
    """
    if not text.strip():
        raise InputError("The expression is empty.")
    if len(text) > _MAX_LENGTH:
        raise InputError(f"The expression has {len(text):,} characters, and the limit is {_MAX_LENGTH:,}.")
    _check_brackets(text)

    import lark

    try:
        return _convert_to_postfix(_build_parser().parse(text))
    except lark.UnexpectedCharacters as error:
        raise _make_unexpected_token_error(TextPosition(text, error.pos_in_stream or 0), error.char) from None
    except lark.UnexpectedToken as error:
        if error.token.type == "$END":
            raise TextPosition(text, len(text.rstrip())).make_error("The expression ends too early.") from None
        raise _make_unexpected_token_error(
            TextPosition(text, error.token.start_pos or 0), str(error.token), error.expected
        ) from None


@functools.cache
def _build_parser() -> lark.Lark:
    import lark

    return lark.Lark(_GRAMMAR, parser="lalr", lexer="basic")


def _convert_to_postfix(root: lark.Tree[Any]) -> tuple[Token, ...]:
    tokens, pending = [], [root]
    while pending:
        tree = pending.pop()
        # lark's own tokens are strings, and each rule but `group` and `arguments` keeps exactly one.
        word = next((child for child in tree.children if isinstance(child, str)), None)
        operands = [child for child in tree.children if not isinstance(child, str)]
        if operands and operands[-1].data == "arguments":
            operands[-1:] = operands[-1].children
        position = getattr(word, "start_pos", 0)
        tokens.append(Token(str(tree.data), str(word or ""), len(operands), position))
        pending.extend(operands)
    return tuple(reversed(tokens))


def _check_brackets(text: str) -> None:
    """Report an unmatched bracket at its own position. The parser would report the end of the text."""
    open_positions: list[int] = []
    for match in re.finditer(r"\"[^\"]*\"|'[^']*'|`[^`]*`|[()\[\]\"'`]", text):
        symbol, location = match[0], TextPosition(text, match.start())
        if symbol in ('"', "'", "`"):
            raise location.make_error(f"This {symbol} is never closed.")
        if symbol in ("(", "["):
            open_positions.append(location.position)
            if len(open_positions) > _MAX_NESTING:
                raise location.make_error(f"Brackets are nested more than {_MAX_NESTING:,} deep.")
        elif symbol in (")", "]") and (not open_positions or text[open_positions.pop()] + symbol not in ("()", "[]")):
            raise location.make_error(f"This '{symbol}' has no opening bracket to match.")
    if open_positions:
        raise TextPosition(text, open_positions[-1]).make_error(f"This '{text[open_positions[-1]]}' is never closed.")


def _make_unexpected_token_error(location: TextPosition, word: str, expected: set[str] | tuple[()] = ()) -> InputError:
    after_value = "AND" in expected
    word_before = "".join(re.findall(r"\w+", location.text[: location.position])[-1:]).lower()
    if after_value and word in ("<", ">", "<=", ">=", "==", "!="):
        advice = "Comparisons cannot be chained: join them with &&, as in a < x && x < b, or add parentheses."
    elif word.lower() in _ADVICE:
        advice = _ADVICE[word.lower()]
    elif word_before == "not":
        advice = _ADVICE["not"]
    elif not expected:
        advice = "Put a branch name with special characters in `backticks`."
    elif after_value:
        advice = "An operator is missing before it, or the name of a branch needs `backticks`."
    else:
        advice = "A value is missing before it."
    return location.make_error(f"Unexpected {word[:40]!r}. {advice}")
