"""Parsing of an option string, given the options that a method declares."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from hepmva.tmva.booking.values import Choice, Number, ValueParser, parse_flag
from hepmva.utils.errors import InputError, prefix_errors, suggest_name

# A string pasted from a C++ macro may consist of several literals, with comments and line continuations.
_COMMENT_OR_CONTINUATION = re.compile(r"//[^\n]*|\\\n")
_LITERAL_BOUNDARY = re.compile(r'"[\s+]*"')
# TMVA puts a tilde before the options that it has read. It does not negate.
_TOKEN = re.compile(r"~?(?P<negated>!?)(?P<name>\w+)(?:\[(?P<index>\d+)\])?(?:=(?P<value>.*))?")


class OptionDeclaration(NamedTuple):
    """How one TMVA option is parsed."""

    parse_value: ValueParser
    unused_reason: str
    """The explanation that is reported if the translation does not consume the option."""
    per_variable: bool


type OptionDeclarations = Mapping[str, OptionDeclaration]


def declare_options(
    unused_reason: str, *, per_variable: bool = False, **parsers: ValueParser
) -> dict[str, OptionDeclaration]:
    """Declare a group of options.

    Args:
        unused_reason: The explanation that is reported if one of them has no effect.
        per_variable: Whether they accept a variable index, as in `NSmooth[0]`.
        **parsers: The value parser for each option name.

    Returns:
        The declarations by name.
    """
    return {name: OptionDeclaration(parse_value, unused_reason, per_variable) for name, parse_value in parsers.items()}


class ParsedOption(NamedTuple):
    """One option of an option string."""

    name: str
    """The name in TMVA's spelling."""
    value: Any
    text: str
    """The token as the user wrote it."""
    ignored: str = ""
    """The text after a number, which TMVA does not read."""
    overridden: tuple[str, ...] = ()
    """Earlier tokens that set a different value. As in TMVA, the last one applies."""


def _split_tokens(text: str) -> list[str]:
    r"""Split `text` at colons, after removing whitespace and C++ syntax.

    >>> _split_tokens('"!H::NTrees = 8"  // few\n  ":nCuts=20" );')
    ['!H', 'NTrees=8', 'nCuts=20']
    """
    compact = "".join(_LITERAL_BOUNDARY.sub("", _COMMENT_OR_CONTINUATION.sub("", text)).split())
    compact = re.sub(r'^"|"[);,]*$', "", compact)
    return [token for token in compact.split(":") if token]


def parse_options(text: str, declared: OptionDeclarations) -> dict[str, ParsedOption]:
    """Return the `declared` options that `text` sets, keyed by name and any index, as in "NSmooth[0]"."""
    provided: dict[str, ParsedOption] = {}
    for token in _split_tokens(text):
        with prefix_errors(f"in '{token[:80]}'"):
            key, option = _parse_token(token, declared)
        previous = provided.get(key)
        overridden = (*previous.overridden, previous.text) if previous and previous.value != option.value else ()
        provided[key] = option._replace(overridden=overridden)
    return provided


def _parse_token(token: str, declared: OptionDeclarations) -> tuple[str, ParsedOption]:
    match = _TOKEN.fullmatch(token)
    if not match:
        raise InputError("expected Name=value, Name or !Name, with a colon between options.")
    negated, spelling, index, value = match.groups()
    name = next((name for name in declared if name.lower() == spelling.lower()), None)
    if name is None and token.lstrip("~") == spelling:
        name, value = _find_choice_option(spelling, declared), spelling
    if name is None:
        raise InputError(f"TMVA has no option '{spelling[:80]}' for this method. {suggest_name(spelling, declared)}")

    option = declared[name]
    if index and not option.per_variable:
        raise InputError(f"{name} is not set for each variable. Remove the index.")
    if negated and (value is not None or option.parse_value is not parse_flag):
        raise InputError(f"! only switches a flag off, and takes no value. Write {name}=value.")
    if value is None and option.parse_value is not parse_flag:
        raise InputError(f"{name} needs a value. Write {name}=value.")
    ignored = ""
    if isinstance(option.parse_value, Number):
        value, ignored = option.parse_value.split_suffix(value)
    if value and "=" in value:
        raise InputError("expected a colon between options.")
    key = f"{name}[{index}]" if index else name
    return key, ParsedOption(name, not negated if value is None else option.parse_value(value), token, ignored)


def _find_choice_option(word: str, declared: OptionDeclarations) -> str | None:
    """Return the option that has `word` as a choice. TMVA reads "EffSel" as "EffMethod=EffSel"."""
    for name, option in declared.items():
        if isinstance(option.parse_value, Choice) and word.lower() in option.parse_value.words:
            return name
    return None
