"""The options of one entry of a method's `categories`."""

from collections.abc import Mapping
from typing import Annotated, Any, override

from pydantic import BeforeValidator, Field, field_validator

from hepmva.data.extra_inputs import ExtraInput
from hepmva.data.variables import Text
from hepmva.utils.options import Options, normalise_key
from hepmva.utils.shorthand import accept_single_item, keep_value

SHARED_OPTIONS = ("uniform_in", "uniformity", "parameterised")
"""The options that determine a model's inputs, which a category cannot override."""


class Category(Options):
    """A region with a model of its own. A string is its cut, and any other key is added to `overrides`."""

    cut: Annotated[Text, Field(min_length=1)] = Field(description="The expression that is true in this category.")
    variables: Annotated[tuple[Text, ...], accept_single_item(str)] = Field(
        (), description="Its input variables, as names or expressions. By default, all of the config's `variables`."
    )
    overrides: dict[str, Any] = Field(
        {}, description="The method's options that differ in this category. They may also be written next to `cut`."
    )

    @classmethod
    @override
    def _expand(cls, value: Any) -> Any:
        if isinstance(value, str | int | float):
            return {"cut": value}
        if not isinstance(value, Mapping):
            return value
        items = {normalise_key(key): item for key, item in value.items()}
        inline = {key: items.pop(key) for key in list(items) if key not in cls.model_fields}
        overrides = items.get("overrides") or {}
        return items | {"overrides": {**overrides, **inline}} if isinstance(overrides, Mapping) else items

    @field_validator("overrides")
    @classmethod
    def _check_overrides(cls, overrides: dict[str, Any]) -> dict[str, Any]:
        overrides = {normalise_key(key): value for key, value in overrides.items()}
        for key in ("type", "categories", "train_on_systematics", *SHARED_OPTIONS):
            if key in overrides:
                raise ValueError(f"'{key}' must be the same in all categories. Set it on the method instead.")
        return overrides

    def get_flag_input(self, name: str) -> ExtraInput:
        """Return the model input that is 1 for the events of this category, which is called `name`."""
        return ExtraInput(self.cut, "cut", f"category_{name}")

    @property
    def variable_inputs(self) -> tuple[ExtraInput, ...]:
        """The request for each of `variables`."""
        return tuple(map(ExtraInput, self.variables))


def _convert_names_to_text(value: object) -> object:
    return {str(name): category for name, category in value.items()} if isinstance(value, Mapping) else value


Categories = Annotated[
    dict[str, Annotated[Category, BeforeValidator(keep_value, Category | str | dict[str, Any])]] | None,
    BeforeValidator(_convert_names_to_text),
]
