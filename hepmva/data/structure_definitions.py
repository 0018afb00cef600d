"""The definitions of object lists and images, as stored in configs and model files."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self, override

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from hepmva.data.variables import OptionalText, Variable
from hepmva.utils.options import KeyPath, Options, normalise_key
from hepmva.utils.shorthand import accept_single_item, has_key

MAX_STRUCTURES = 16
MAX_LENGTH = 4096
MAX_FEATURES = 256
MAX_IMAGE_SIDE = 1024
MAX_CHANNELS = 64

type Quantities = dict[KeyPath, Variable]
"""Expressions by their keys within the definition of a list or an image."""

_PARENT_DESCRIPTION = "With `per_object`: the index of the row that each object belongs to, such as `Track_jetIdx`."


def _make_columns_validator(description: str, max_count: int) -> AfterValidator:
    def check_value(columns: tuple[Variable, ...]) -> tuple[Variable, ...]:
        if len(columns) > max_count:
            raise ValueError(f"there are {len(columns):,} {description}, and the limit is {max_count}. Give fewer.")
        for name, count in Counter(column.branch for column in columns).items():
            if count > 1:
                raise ValueError(
                    f"{count} {description} are called '{name}'. "
                    "Remove one, or rename it as in 'other_name := expression'."
                )
        return columns

    return AfterValidator(check_value)


def _index_quantities(key: str, columns: Sequence[Variable]) -> Quantities:
    return {(key, index): column for index, column in enumerate(columns)}


def _wrap_expressions(**texts: str | None) -> Quantities:
    return {(key,): Variable.model_construct(expr=text) for key, text in texts.items() if text}


def _make_pair_validator(example: str) -> BeforeValidator:
    def check_value(value: Any) -> Any:
        if value is not None and not (isinstance(value, list | tuple) and len(value) == 2):
            raise ValueError(f"expected two numbers, as in {example}.")
        return value

    return BeforeValidator(check_value)


_PixelCount = Annotated[int, Field(ge=1, le=MAX_IMAGE_SIDE)]
_Channels = Annotated[
    tuple[Variable, ...], accept_single_item(Variable | str), _make_columns_validator("channels", MAX_CHANNELS)
]


class ListDefinition(Options):
    """A variable-length list of objects per row, and their features."""

    features: Annotated[
        tuple[Variable, ...], accept_single_item(Variable | str), _make_columns_validator("features", MAX_FEATURES)
    ] = Field(
        description="The features of each object, with the syntax of `variables`. Per-event values are broadcast."
    )
    cut: OptionalText = Field(None, description="The cut that each object must pass.")
    sort_by: OptionalText = Field(
        None, description="Objects with the highest values come first. By default, the stored order is kept."
    )
    ascending: bool = Field(False, description="`true` puts the lowest values of `sort_by` first.")
    max_length: int = Field(
        128, ge=1, le=MAX_LENGTH, description="The maximum number of objects kept, after the cut and the sorting."
    )
    parent: OptionalText = Field(None, description=_PARENT_DESCRIPTION)

    @classmethod
    @override
    def _expand(cls, value: Any) -> Any:
        return {"features": value} if isinstance(value, str | list | tuple) else value

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        if not self.features:
            raise ValueError("'features' is empty. Give at least one.")
        if self.ascending and not self.sort_by:
            raise ValueError("'ascending' needs something to sort by. Add 'sort_by'.")
        return self

    @property
    def columns(self) -> tuple[Variable, ...]:
        """The features."""
        return self.features

    @property
    def quantities(self) -> Quantities:
        """All expressions of the definition, by key."""
        selectors = _wrap_expressions(cut=self.cut, sort_by=self.sort_by, parent=self.parent)
        return _index_quantities("features", self.features) | selectors


class ImageAxis(Variable):
    """A coordinate of an image, and its uniform binning."""

    bins: _PixelCount = Field(description="The number of pixels along the axis.")
    range: Annotated[tuple[float, float], _make_pair_validator("[-0.8, 0.8]")] = Field(
        description="The lower and upper edge of the axis. Objects outside them are dropped."
    )

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        low, high = self.range
        if not 0 < high - low < math.inf:
            raise ValueError(f"the range from {low:g} to {high:g} cannot be binned. Give the lower edge first.")
        return self


class ImageDefinition(Options):
    """An image per row: either objects binned in `x` and `y`, or the pixel arrays in `branch`."""

    x: ImageAxis | None = Field(None, description="The first coordinate in which objects are binned.")
    y: ImageAxis | None = Field(None, description="The second coordinate.")
    weight: _Channels = Field(
        (), description="What each object adds to its pixel: one expression for each channel. By default 1."
    )
    cut: OptionalText = Field(None, description="The cut that each object, or each stored pixel, must pass.")
    branch: _Channels = Field(
        (), description="Instead of `x` and `y`: an array of pixels for each channel, or an expression of one."
    )
    shape: Annotated[tuple[_PixelCount, _PixelCount] | None, _make_pair_validator("[16, 16]")] = Field(
        None, description="The rows and columns of `branch`. Inferred for a two-dimensional array."
    )
    parent: OptionalText = Field(None, description=_PARENT_DESCRIPTION)

    @classmethod
    @override
    def _expand(cls, value: Any) -> Any:
        return {"branch": value} if isinstance(value, str | list | tuple) else value

    @model_validator(mode="after")
    def _check_single_kind(self) -> Self:
        if self.branch:
            if others := [key for key in ("x", "y", "weight", "parent") if getattr(self, key)]:
                raise ValueError(f"'branch' holds stored pixels, and '{others[0]}' is for binning objects. Keep one.")
        elif not (self.x and self.y):
            raise ValueError(
                "an image needs 'branch', an array of pixels, or else both 'x' and 'y', as in "
                "'x: {expr: Part_eta, bins: 24, range: [-0.8, 0.8]}'."
            )
        elif self.shape:
            raise ValueError("the bins of 'x' and 'y' are this image's shape. Remove 'shape'.")
        return self

    @property
    def columns(self) -> tuple[Variable, ...]:
        """The expression of each channel."""
        return self.branch or self.weight or (Variable.model_validate("count := 1"),)

    @property
    def quantities(self) -> Quantities:
        """All expressions of the definition, by key."""
        axes: Quantities = {("x",): self.x, ("y",): self.y} if self.x and self.y else {}
        channels = _index_quantities("branch" if self.branch else "weight", self.columns)
        return axes | channels | _wrap_expressions(cut=self.cut, parent=self.parent)

    @property
    def known_shape(self) -> tuple[int, int] | None:
        """The shape that the definition specifies, or None if it is inferred from the data."""
        return (self.x.bins, self.y.bins) if self.x and self.y else self.shape

    def with_shape(self, shape: tuple[int, int]) -> Self:
        """Return a copy with `shape`, unless the definition already specifies one."""
        return self if self.known_shape else self.model_copy(update={"shape": shape})


type StructureDefinition = ListDefinition | ImageDefinition


def get_config_path(name: str, definition: StructureDefinition) -> KeyPath:
    """Return the key path in the config of the `definition` called `name`."""
    return ("objects" if isinstance(definition, ListDefinition) else "images", name)


def _is_unnamed_definition(values: Mapping[Any, Any], keys: tuple[str, ...]) -> bool:
    """Return whether `values` has one of a definition's `keys`, other than as the name of a definition."""
    return any(
        normalise_key(name) in keys and not (isinstance(item, Mapping) and any(has_key(item, key) for key in keys))
        for name, item in values.items()
    )


def _make_name_validator(example: str, keys: tuple[str, ...], schema_type: Any) -> BeforeValidator:
    """Return a validator that rejects an unnamed definition, whose keys would be read as names."""

    def check_value(value: Any) -> Any:
        if isinstance(value, str | list | tuple) or (
            isinstance(value, Mapping) and _is_unnamed_definition(value, keys)
        ):
            raise ValueError(f"each needs a name above its keys, as in '{example}'.")
        return value

    return BeforeValidator(check_value, schema_type)


def _check_definition_count(definitions: Mapping[str, StructureDefinition]) -> Mapping[str, StructureDefinition]:
    if len(definitions) > MAX_STRUCTURES:
        raise ValueError(f"there are {len(definitions):,}, and the limit is {MAX_STRUCTURES}. Give fewer.")
    return definitions


Lists = Annotated[
    dict[str, ListDefinition],
    _make_name_validator(
        "tracks: {features: [Track_pt]}", ("features",), dict[str, ListDefinition | list[Variable | str]]
    ),
    AfterValidator(_check_definition_count),
]
Images = Annotated[
    dict[str, ImageDefinition],
    _make_name_validator("calo: {branch: pixels}", ("branch", "x"), dict[str, ImageDefinition | str | list[str]]),
    AfterValidator(_check_definition_count),
]
