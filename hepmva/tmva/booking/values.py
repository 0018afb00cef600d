"""Parsers of TMVA's option values. Each converts text to a value or raises an InputError."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hepmva.utils.errors import InputError, suggest_name

type ValueParser = Callable[[str], Any]

_LEADING_NUMBER = re.compile(r"(?:(?P<integer>[+-]?\d+)(?:\.\d*)?|[+-]?\.\d+)(?P<exponent>[eE][+-]?\d+)?")


def parse_flag(text: str) -> bool:
    """Return the boolean that `text` denotes in any of TMVA's spellings."""
    if text.lower() in ("1", "t", "true", "ktrue"):
        return True
    if text.lower() in ("0", "f", "false", "kfalse"):
        return False
    raise InputError("expected True or False.")


@dataclass(frozen=True)
class Number:
    """A parser of finite numbers from `minimum` to `maximum`."""

    minimum: float = -math.inf
    maximum: float = math.inf
    is_integer: bool = False
    unit: str = ""
    """An optional suffix of the number, such as "%"."""

    def split_suffix(self, text: str) -> tuple[str, str]:
        """Split off the text after the number, which TMVA ignores because it reads with a C++ stream.

        >>> INTEGER.split_suffix("3.000000!H"), INTEGER.split_suffix("8.5"), NUMBER.split_suffix("1e-2f")
        (('3', '!H'), ('8', '.5'), ('1e-2', 'f'))

        Args:
            text: An option's value.

        Returns:
            The number and the ignored text.
        """
        match = _LEADING_NUMBER.match(text)
        # TMVA reads MinNodeSize, the only number with a unit, as a string that must hold only a number.
        if self.unit or not match or (self.is_integer and not match["integer"]):
            return text, ""
        if not self.is_integer or float(match[0]) == float(match["integer"]):
            return match["integer" if self.is_integer else 0], text[match.end() :]
        if match["exponent"]:
            raise InputError(f"TMVA reads it as {match['integer'][:20]}. Write the number without an exponent.")
        return match["integer"], text[match.end("integer") :]

    def __call__(self, text: str) -> float:
        try:
            value = float(text.removesuffix(self.unit).replace(",", ".") if self.unit else text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or (self.is_integer and not value.is_integer()):
            raise InputError(f"expected {'an integer' if self.is_integer else 'a number, such as 2.5'}.")
        if value < self.minimum:
            raise InputError(f"expected at least {self.minimum:g}{self.unit}.")
        if value > self.maximum:
            raise InputError(f"expected at most {self.maximum:g}{self.unit}.")
        return int(value) if self.is_integer else value


NUMBER = Number()
INTEGER = Number(is_integer=True)
COUNT = Number(0, is_integer=True)


class Choice:
    """A case-insensitive parser that accepts one of the space-separated `words`."""

    def __init__(self, words: str) -> None:
        self.words = {word.lower(): word for word in words.split()}

    def __call__(self, text: str) -> str:
        if text.lower() not in self.words:
            raise InputError(f"'{text[:80]}' is not known. {suggest_name(text, self.words.values())}")
        return self.words[text.lower()]
