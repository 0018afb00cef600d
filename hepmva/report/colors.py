"""Colors and line styles, from palettes that are distinguishable with color vision deficiency."""

from collections.abc import Iterable, Sequence
from itertools import cycle, product
from typing import NamedTuple

DASH_PATTERNS = ((), (4, 1.6), (1, 1.4), (4.5, 1.4, 1, 1.4))
"""Solid, dashed, dotted and dash-dotted: on and off lengths, in line widths."""

SIGNAL_COLOR = "#1845fb"
BACKGROUND_COLOR = "#c91f16"
GRAY = "#656364"

# Petroff, arXiv:2107.02270.
SAMPLE_COLORS = ("#3f90da", "#ffa90e", "#94a4a2", "#832db6", "#a96b59", "#e76300", "#b9ac70", "#92dadd")
SIGNAL_OVERLAY_COLOR = "#bd1f01"
CLASS_COLORS = (SIGNAL_COLOR, BACKGROUND_COLOR, "#f89c20", GRAY, "#86c8dd", "#c849a9", "#adad7d", "#578dff")

# Okabe and Ito's palette, with gray replacing yellow, which has low contrast on white.
METHOD_COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000", "#999999")


class LineStyle(NamedTuple):
    """The color and dash pattern that identify a method, class or sample."""

    color: str = "#000000"
    dashes: tuple[float, ...] = ()


REFERENCE_LINE = LineStyle(GRAY, DASH_PATTERNS[1])
LIMIT_LINE = LineStyle(dashes=DASH_PATTERNS[2])


def assign_line_styles(names: Iterable[str], colors: Sequence[str] = METHOD_COLORS) -> dict[str, LineStyle]:
    """Assign a line style to each name, changing the dash pattern each time `colors` is exhausted.

    Args:
        names: The names, in a stable order.
        colors: The palette.

    Returns:
        The line style of each name.
    """
    styles = cycle(LineStyle(color, dashes) for dashes, color in product(DASH_PATTERNS, colors))
    return dict(zip(names, styles, strict=False))
