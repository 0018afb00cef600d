"""Expressions and variables, as stored in configs and model files."""

from typing import Annotated, Any, override

from pydantic import BeforeValidator, Field

from hepmva.expressions import split_name
from hepmva.utils.names import make_identifier
from hepmva.utils.options import Options, as_list, normalise_key


def _as_text(value: object) -> object:
    if isinstance(value, bool | int | float):
        return str(value).lower()
    return value.strip() if isinstance(value, str) else value


def _as_optional_text(value: object) -> object:
    # TMVA users write an empty string for no cut.
    text = _as_text(value)
    return None if isinstance(text, str) and not text else text


Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]
"""Text that YAML may have taken for a number, as in `weight: 2`."""
OptionalText = Annotated[
    str | None, BeforeValidator(_as_optional_text, json_schema_input_type=str | float | bool | None)
]


class Variable(Options):
    """An expression with its name, its axis label and the values that mean missing."""

    expr: Text = Field("", description="The expression. By default, the name.")
    name: Text = Field("", description="Its name in outputs. By default, the expression.")
    label: OptionalText = Field(None, description="Axis text, which may hold `$...$` maths.")
    missing: Annotated[tuple[float, ...], BeforeValidator(as_list, json_schema_input_type=float | list[float])] = Field(
        (), description="Values that mean missing, in the branches that it reads and in its result."
    )

    @classmethod
    @override
    def _expand(cls, value: Any) -> Any:
        if isinstance(value, str | int | float):
            value = {"expr": value}
        if isinstance(value, list):
            raise ValueError("expected one expression, not a list.")
        if not isinstance(value, dict):
            return value
        value = {normalise_key(key): item for key, item in value.items()}
        text = _as_text(value.get("expr", value.get("name")))
        if not isinstance(text, str) or not text:
            raise ValueError(
                "a variable is an expression, 'name := expression' or {name: ..., expr: ...}. "
                "Put an expression that holds ': ' in quotes."
            )
        name, expr = split_name(text)
        explicit_name = value.get("name") if "expr" in value else None
        return value | {"expr": expr, "name": explicit_name or name or expr}

    @property
    def branch(self) -> str:
        """Its name in scores.root and results.json."""
        return make_identifier(self.name)
