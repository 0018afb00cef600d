"""Cut strings that both hepmva and ROOT's TTreeFormula read, and thresholds that they state exactly."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hepmva.expressions.syntax import parse_expression
from hepmva.utils.arrays import Array, Floats
from hepmva.utils.errors import InputError

# Rounding may move a threshold past this fraction of the events.
_MAX_SHIFT_FRACTION = 5e-4
# The maximum fraction of a threshold's allowed range in which float32 rounding may change a decision.
_MAX_AMBIGUOUS_FRACTION = 1e-5
_CANDIDATE_COUNT = 2048
_MAX_DIGITS = 8
_LOW_PRECEDENCE_OPERATORS = ("<", "<=", ">", ">=", "==", "!=", "&", "|", "&&", "||", "?")
_BRANCH_PATTERN = re.compile(r"(?<![\w.:])(?:`[^`]+`|[^\W\d]\w*+(?:\[\d+\])*+)(?!\s*[(:])")


def round_threshold(values: Array, edge: float) -> float:
    """Return a number of few digits that splits the sorted float32 `values` almost where `edge` does.

    Models see values rounded to float32, while a cut string sees them in double precision. The two agree if the
    threshold lies on the rounding boundary between two float32 values.
    """
    index, max_shift = int(np.searchsorted(values, edge, "right")), int(_MAX_SHIFT_FRACTION * len(values))
    low, high = float(values[max(index - 1 - max_shift, 0)]), float(values[min(index + max_shift, len(values) - 1)])
    is_integer = low.is_integer() and high.is_integer() and max(-low, high) < 2**23
    max_exponent = math.floor(math.log10(high - low)) + 1
    for exponent in range(max_exponent, max_exponent - _MAX_DIGITS, -1):
        mantissas = round(edge / 10.0**exponent) + np.arange(-_CANDIDATE_COUNT, _CANDIDATE_COUNT)
        numbers = mantissas * 10.0**exponent
        with np.errstate(over="ignore", invalid="ignore"):
            rounded = numbers.astype(np.float32)
            is_unambiguous = is_integer | (
                _compute_rounding_distance(numbers, rounded) <= _MAX_AMBIGUOUS_FRACTION * (high - low)
            )
        if len(valid := np.flatnonzero(is_unambiguous & (rounded > low) & (rounded < high))):
            return float(f"{mantissas[valid[np.abs(numbers[valid] - edge).argmin()]]}e{exponent}")
    return (float(values[index - 1]) + float(np.nextafter(values[index - 1], values[index]))) / 2


def _compute_rounding_distance(numbers: Array, rounded: Array) -> Floats:
    neighbour = np.nextafter(rounded, np.where(numbers < rounded, -np.inf, np.inf).astype(np.float32))
    return np.abs((rounded.astype(np.float64) + neighbour) / 2 - numbers)


def get_float32_below(threshold: float) -> np.float32:
    """Return the greatest float32 on the lower side of `threshold`, which itself counts as its rounded value."""
    rounded = np.float32(threshold)
    return np.nextafter(rounded, np.float32(-np.inf)) if _is_rounded_up(threshold) else rounded


def _is_rounded_up(threshold: float) -> bool:
    return float(np.float32(threshold)) >= threshold


@dataclass(frozen=True)
class CutRange:
    """The values of one variable that pass a box, and whether missing and present values pass at all."""

    lower: float = -math.inf
    upper: float = math.inf
    missing: bool = True
    present: bool = True

    def intersect(self, lower: float = -math.inf, upper: float = math.inf) -> Self:
        """Return the intersection with the interval from `lower` to `upper`."""
        return replace(self, lower=max(self.lower, lower), upper=min(self.upper, upper))

    def format_condition(self, expression: str, sentinel_test: str = "") -> str:
        """Return the cut on `expression`, or "" if all pass. Where `sentinel_test` holds, it counts as missing."""
        value = _format_operand(expression)
        if not self.present:
            # Without Alt$, ROOT would drop the events that lack an element.
            term = f"Alt$(!TMath::Finite({value}), 1)"
        elif bounds := self._format_bounds(value):
            term = f"Alt$({bounds}, 1)" if self.missing else bounds
        else:
            term = "" if self.missing else f"TMath::Finite({value})"
        if not (term and sentinel_test):
            return term
        return f"(Alt$({sentinel_test}, 1) || {term})" if self.missing else f"!({sentinel_test}) && {term}"

    def _format_bounds(self, value: str) -> str:
        bounds = []
        if self.lower > -math.inf:
            bounds.append(f"{value} {'>=' if _is_rounded_up(self.lower) else '>'} {_format_number(self.lower)}")
        if self.upper < math.inf:
            bounds.append(f"{value} {'<' if _is_rounded_up(self.upper) else '<='} {_format_number(self.upper)}")
        return " && ".join(bounds)


def _format_number(value: float) -> str:
    return repr(value).removesuffix(".0")


def _format_operand(expression: str) -> str:
    """Return the expression in a form that is valid on the left of a comparison."""
    try:
        root_operation = parse_expression(expression)[-1]
    except InputError:
        return f"`{expression}`"
    return (
        f"({expression})"
        if root_operation.text in _LOW_PRECEDENCE_OPERATORS and root_operation.operand_count > 1
        else expression
    )


def build_sentinel_condition(expression: str, sentinels: Sequence[float], defined: Collection[str]) -> str | None:
    """Return a condition that is true where `sentinels` make `expression` missing, or "" if there are none.

    Sentinels apply to each branch that it reads, and to its result. The result is None if the expression
    reads branches through `defined` names, or can have a value although a branch is missing.

    >>> build_sentinel_condition("abs(eta[1])", [-999], ())
    'eta[1] == -999 || abs(eta[1]) == -999'
    """
    if not sentinels:
        return ""
    value = _format_operand(expression)
    branches = _BRANCH_PATTERN.findall(value)
    uses_definition = any(branch.partition("[")[0].strip("`") in defined for branch in branches)
    if uses_definition or re.search(
        r"[$?\[@]|&&|\|\||\.[^\W\d]|(?i:finite|isnan|isinf|mass)\s*\(", _BRANCH_PATTERN.sub("x", value)
    ):
        return None
    # A float32 branch holds -999.9 rounded.
    with np.errstate(over="ignore"):
        numbers = [number for sentinel in sentinels for number in (float(sentinel), float(np.float32(sentinel)))]
    tests = (f"{text} == {_format_number(n)}" for text in (*branches, value) for n in numbers if math.isfinite(n))
    return " || ".join(dict.fromkeys(tests))
