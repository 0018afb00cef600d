"""Cross sections and luminosities, which always carry a unit."""

import math
import re

_FEMTOBARNS = {"b": 1e15, "mb": 1e12, "ub": 1e9, "µb": 1e9, "μb": 1e9, "nb": 1e6, "pb": 1e3, "fb": 1.0, "ab": 1e-3}
_NUMBER = r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)"
_BARN = f"(?:{'|'.join(_FEMTOBARNS)})"
_AREA = re.compile(rf"{_NUMBER}\s*(?P<unit>{_BARN})")
_INVERSE_AREA = re.compile(rf"{_NUMBER}\s*(?P<unit>(?:/|1/|i|inv)\s*{_BARN}|{_BARN}\s*(?:\^?\{{?-1\}}?|⁻¹))")


def _parse_quantity(text: str, pattern: re.Pattern[str], example: str) -> tuple[float, float]:
    match = pattern.fullmatch(text.strip().lower()) if len(text) < 100 else None
    if not match or not 0 < float(match["number"]) < math.inf:
        raise ValueError(f"expected a positive number with its unit, such as '{example}', but got '{text}'.")
    return float(match["number"]), _FEMTOBARNS[re.findall(_BARN, match["unit"])[0]]


def parse_cross_section(text: str) -> float:
    """Return the cross section `text` in fb. Raise a ValueError if it has no valid unit.

    >>> parse_cross_section("0.2 pb")
    200.0
    """
    number, unit = _parse_quantity(text, _AREA, "0.2 pb")
    return number * unit


def parse_luminosity(text: str) -> float:
    """Return the integrated luminosity `text` in 1/fb. Raise a ValueError if it has no valid unit.

    >>> parse_luminosity("139 /fb"), parse_luminosity("500 pb^-1")
    (139.0, 0.5)
    """
    number, unit = _parse_quantity(text, _INVERSE_AREA, "139 /fb")
    return number / unit
