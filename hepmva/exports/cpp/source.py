"""The rendering of the C++ templates."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from numpy.typing import ArrayLike

from hepmva.exports.cpp.trees import build_split_tables
from hepmva.predictors.base import Form
from hepmva.predictors.links import LINEAR_TAIL_LOGIT
from hepmva.runtime.simd import SIMD_WIDTH

_TEMPLATE_DIRECTORY = Path(__file__).parent
_VALUES_PER_LINE = 12


def _escape_text(text: str) -> str:
    r"""Escape quotes, backslashes, trigraphs and non-printable bytes, for a string literal or a comment.

    >>> print(_escape_text('a ? "é" : b??/\\'))
    a ? \042\303\251\042 : b\077?/\134
    """
    encoded = text.encode(errors="replace")
    return re.sub(rb'[^ -~]|["\\]|\?(?=\?)', lambda match: b"\\%03o" % match[0][0], encoded).decode()


def _format_literals(values: ArrayLike) -> tuple[str, list[str]]:
    """Return the C++ type of `values`, and the shortest literal that represents each exactly."""
    flat = np.ravel(values)
    if flat.dtype.kind != "f":
        return "std::int32_t", list(map(str, flat.astype(np.int64).tolist()))
    is_float32 = flat.dtype == np.float32
    texts = [f"{value!s}f" for value in flat] if is_float32 else list(map(repr, flat.tolist()))
    for index in np.flatnonzero(~np.isfinite(flat)):
        texts[index] = "missing" if np.isnan(flat[index]) else "infinity" if flat[index] > 0 else "-infinity"
    return "float" if is_float32 else "double", texts


def _format_number(value: ArrayLike | None) -> str:
    return _format_literals(np.nan if value is None else value)[1][0]


class SourceBuilder:
    """A collection of C++ definitions in dependency order."""

    def __init__(self) -> None:
        self.definitions: list[str] = []
        self._form_count = 0
        self._templates = Environment(
            loader=FileSystemLoader([_TEMPLATE_DIRECTORY, *_TEMPLATE_DIRECTORY.glob("forms/*/")]),
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            # Jinja's default delimiters conflict with C++ braces.
            variable_start_string="${",
            variable_end_string="}",
        )
        self._templates.filters |= {
            "data": self._define_array,
            "define": self.define_form,
            "escaped": _escape_text,
            "number": _format_number,
        }
        self._templates.globals |= {
            "leaf_size": SIMD_WIDTH,
            "linear_logits": LINEAR_TAIL_LOGIT,
            "build_split_tables": build_split_tables,
        }

    def render_template(self, template: str, /, **values: Any) -> str:
        """Return the text of `template` with the variables `values`."""
        return self._templates.get_template(template).render(values)

    def _define_array(self, values: ArrayLike) -> str:
        """Define a flat array, and return its name."""
        cpp_type, texts = _format_literals(values)
        name = f"data_{len(self.definitions)}"
        lines = ",\n".join(
            ",".join(texts[start : start + _VALUES_PER_LINE]) for start in range(0, len(texts), _VALUES_PER_LINE)
        )
        # C++ has no empty arrays.
        self.definitions.append(f"inline constexpr {cpp_type} {name}[] = {{\n{lines or 0}}};\n")
        return name

    def define_form(self, form: Form) -> str:
        """Add the function or struct that evaluates `form`, and return its name."""
        self._form_count += 1
        name = f"{form.form}_{self._form_count}"
        text = self.render_template(f"{form.form}.hpp", name=name, form=form)
        self.definitions.append(text)
        return name
