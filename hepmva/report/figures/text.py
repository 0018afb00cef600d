"""Text in figures. Only a variable's `label` is parsed as mathtext; all other text is literal."""

import re
from collections.abc import Iterable

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from hepmva.evaluation.inputs import VariableInfo

_MAX_FORMULA_LENGTH = 200


class MathText(str):
    """A label with valid mathtext, which `escape_text` leaves unchanged."""


def escape_text(text: str, max_length: int = 60) -> str:
    r"""Make matplotlib render `text` literally, unless it is `MathText`.

    Args:
        text: Any text.
        max_length: Longer text has its middle replaced by an ellipsis.

    Returns:
        The string to pass to matplotlib.

    >>> print(escape_text("Sum$(a) / Sum$(b)"), escape_text("abcdefghij", 5))
    Sum\$(a) / Sum\$(b) ab…ij
    """
    if isinstance(text, MathText):
        return text
    if len(text) > max_length:
        text = f"{text[: max_length // 2]}…{text[-(max_length // 2) :]}"
    text = "".join(character if character.isprintable() else " " for character in text)
    # Legends omit labels that start with an underscore.
    return " " * text.startswith("_") + text.replace("$", r"\$")


def get_variable_label(name: str, info: VariableInfo | None) -> str:
    r"""Return the axis label of a variable: `MathText` if `info.label` is a valid formula, else plain text.

    >>> labels = r"$\eta$", r"$\oops$", "Sum$(a)/Length$(b)"
    >>> [type(get_variable_label("x", VariableInfo(expression="x", label=text))).__name__ for text in labels]
    ['MathText', 'str', 'str']
    """
    if not (info and info.label):
        return name
    label = info.label
    delimiter_count = label.count("$") - label.count(r"\$")
    is_expression = label in (name, info.expression) or re.match(r"[^$]*[A-Za-z]\$\(", label)
    if is_expression or not delimiter_count or delimiter_count % 2 or len(label) > _MAX_FORMULA_LENGTH:
        return label
    try:
        return MathText(label) if label.isprintable() and measure_width([MathText(label)], 10) else label
    except ValueError, RecursionError:
        return label


def measure_width(texts: Iterable[str], font_size: float) -> float:
    """Return the width in points of the widest of `texts`, which `escape_text` has already processed."""
    font = FontProperties(size=font_size)
    sizes = (text_to_path.get_text_width_height_descent(text, font, isinstance(text, MathText)) for text in texts)
    return max((width for width, _, _ in sizes), default=0)
