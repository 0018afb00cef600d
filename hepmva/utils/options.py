"""The base class of all options, in YAML or as keywords, and their validation errors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from types import UnionType
from typing import Annotated, Any, Literal, TypeAliasType, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from hepmva.utils.errors import InputError, suggest_name
from hepmva.utils.foreign_options import suggest_option

type KeyPath = tuple[str | int, ...]
"""The keys and list indices that lead to a value."""


def _parse_percentage(value: object) -> object:
    if isinstance(value, str) and value.strip().endswith("%"):
        try:
            return float(Decimal(value.strip()[:-1]) / 100)
        except InvalidOperation:
            return value
    return value


def normalise_key(key: object) -> str:
    """Return `key` in lower case, with underscores for hyphens.

    >>> normalise_key("Max-Depth")
    'max_depth'
    """
    return str(key).strip().lower().replace("-", "_")


def as_list(value: object) -> Sequence[Any]:
    """Return `value` as a sequence: a single item becomes a list of one, and None an empty list."""
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


UnitFraction = Annotated[float, BeforeValidator(_parse_percentage, json_schema_input_type=float | str)]
"""A number that may be written as a percentage: 0.8 or 80%."""


@dataclass(frozen=True)
class _UnknownKey:
    """Replaces the value of an unknown key, to pass the known keys into pydantic's error."""

    known_keys: tuple[str, ...]


def get_union_members(annotation: Any) -> list[Any]:
    """Return the types that `annotation` allows, with `type` aliases and unions expanded."""
    if isinstance(annotation, TypeAliasType):
        return get_union_members(annotation.__value__)
    if get_origin(annotation) is Annotated:
        return get_union_members(get_args(annotation)[0])
    if isinstance(annotation, UnionType):
        return [member for item in get_args(annotation) for member in get_union_members(item)]
    return [annotation]


class Options(BaseModel):
    """An immutable set of validated options. Unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="wrap")
    @classmethod
    def _match_keys(cls, value: Any, validate: Any) -> Any:
        """Match keys case-insensitively, and treat a key without a value as absent."""
        value = cls._expand(value)
        if not isinstance(value, Mapping):
            return validate(value)
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        matched = {}
        for key, item in value.items():
            normalised_key = normalise_key(key)
            if normalised_key not in fields:
                matched[str(key)] = _UnknownKey(tuple(fields))
            elif normalised_key in matched:
                raise ValueError(f"'{normalised_key}' is given twice. Keep one.")
            elif item is not None or type(None) in get_union_members(fields[normalised_key].annotation):
                matched[normalised_key] = item
        return validate(matched)

    @classmethod
    def _expand(cls, value: Any) -> Any:
        """Convert a shorthand for these options to a mapping. Subclasses override this."""
        return value

    @field_validator("*", mode="before")
    @classmethod
    def _normalise_value(cls, value: Any, info: ValidationInfo) -> Any:
        """Match literal choices case-insensitively, and reject booleans for numeric fields."""
        allowed_types = get_union_members(cls.model_fields[str(info.field_name)].annotation)
        if isinstance(value, bool) and bool not in allowed_types and (int in allowed_types or float in allowed_types):
            raise ValueError(f"expected a number, not {str(value).lower()}.")
        choices = [
            choice
            for allowed_type in allowed_types
            if get_origin(allowed_type) is Literal
            for choice in get_args(allowed_type)
        ]
        if isinstance(value, str):
            for choice in choices:
                if str(choice).lower() == value.strip().lower():
                    return choice
            if choices and len(allowed_types) == 1:
                raise ValueError(f"'{value}' is not known. {suggest_name(value, map(str, choices))}")
        return value


_EXPECTATIONS = {
    "dict_type": "expected keys with values",
    "model_type": "expected keys with values",
    "tuple_type": "expected a list",
    "string_type": "expected text",
    "int_parsing": "expected an integer",
    "int_from_float": "expected an integer",
    "int_type": "expected an integer",
    "float_parsing": "expected a number, with a point as its decimal mark",
    "float_type": "expected a number",
    "bool_parsing": "expected true or false",
    "bool_type": "expected true or false",
}


def describe_validation_errors(error: ValidationError) -> list[tuple[KeyPath, str]]:
    """Return the key path and a user-facing message for each failure in `error`."""
    problems = []
    for item in error.errors():
        path, provided = item["loc"], item["input"]
        if isinstance(provided, _UnknownKey):
            message = f"unknown key '{path[-1]}'. {suggest_option(str(path[-1]), provided.known_keys)}"
        elif item["type"] == "missing":
            message = "this key is required. Add it."
        elif item["type"] == "value_error":
            message = item["msg"].removeprefix("Value error, ")
        else:
            expected = _EXPECTATIONS.get(item["type"], item["msg"].replace("Input should", "it should"))
            message = f"{expected}, but got {'nothing' if provided is None else repr(provided)[:80]}."
        problems.append((path, message))
    return problems


def validate_options[Model: BaseModel](model: type[Model], values: object, prefix: str) -> Model:
    """Validate options, and raise an InputError that lists every invalid one.

    Args:
        model: The options class.
        values: The options by name, or a shorthand.
        prefix: The start of each line of the error.

    Returns:
        The validated options.
    """
    try:
        return model.model_validate(values)
    except ValidationError as error:
        lines = (": ".join((prefix, *map(str, path), message)) for path, message in describe_validation_errors(error))
        raise InputError("\n".join(lines)) from None
