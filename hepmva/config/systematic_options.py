"""The keys of a source of systematic uncertainty."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, override

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from hepmva.config.samples import parse_files_or_table
from hepmva.data.variables import Text
from hepmva.io import is_table
from hepmva.utils.options import Options, UnitFraction, normalise_key
from hepmva.utils.shorthand import accept_single_item, keep_value

type Direction = Literal["up", "down"]

DIRECTIONS: tuple[Direction, ...] = ("up", "down")
SHAPE_KEYS = ("weight", "vary", "tree", "files")
_RESERVED_PREFIXES = ("staterror_", "extrapolation_")


def _check_source_name(name: str) -> str:
    if not (name.isascii() and name.isidentifier()) or name == "mu" or name.startswith(_RESERVED_PREFIXES):
        raise ValueError(
            "a source's name is a parameter of the fit. It may have only letters, digits and underscores, with no "
            "leading digit, and cannot be 'mu' or start with 'staterror_' or 'extrapolation_'."
        )
    return name


def _parse_alternative_files(value: Any) -> Any:
    if isinstance(value, Mapping) and not all(
        hasattr(item, "__array__") and not is_table(item) for item in value.values()
    ):
        return FilesBySample({str(name): parse_files_or_table(item) for name, item in value.items()})
    return parse_files_or_table(value)


def _serialise_files(value: Any) -> Any:
    if isinstance(value, FilesBySample):
        return {name: _serialise_files(item) for name, item in value.items()}
    return list(value) if isinstance(value, tuple) else [f"<{type(value).__name__} in memory>"]


class FilesBySample(dict[str, Any]):
    """The alternative files or table of each sample, as opposed to one table's columns."""


SourceName = Annotated[str, AfterValidator(_check_source_name)]
_Shifts = Annotated[dict[str, Text], Field(min_length=1)]
_Files = Annotated[
    Any,
    PlainValidator(_parse_alternative_files, str | list[str] | dict[str, str | list[str]]),
    PlainSerializer(_serialise_files),
]


class _Pair(Options):
    up: Any = None
    down: Any = None

    @classmethod
    @override
    def _expand(cls, value: Any) -> Any:
        has_directions = isinstance(value, Mapping) and any(normalise_key(key) in DIRECTIONS for key in value)
        return value if has_directions or isinstance(value, cls) else {"up": value}

    @property
    def directions(self) -> tuple[Direction, ...]:
        """The directions that have a value."""
        return tuple(direction for direction in DIRECTIONS if getattr(self, direction) is not None)

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not self.directions:
            raise ValueError("expected a value for 'up', 'down' or both.")
        return self


class NormPair(_Pair):
    """The relative change of a yield in each direction."""

    up: Annotated[UnitFraction, Field(gt=-1)] | None = Field(None, description="Such as `5%`. Short form: `norm: 5%`.")
    down: Annotated[UnitFraction, Field(gt=-1)] | None = Field(None, description="With its sign, such as `-3%`.")

    @model_validator(mode="after")
    def _check_changes(self) -> Self:
        changes = [getattr(self, direction) for direction in self.directions]
        if not any(changes):
            raise ValueError("a change of 0 has no effect. Give a relative change such as 5%, or remove the source.")
        if len(changes) == 2 and changes[0] * changes[1] > 0:
            raise ValueError("'up' and 'down' are signed changes, and have the same sign. Write {up: 5%, down: -3%}.")
        if len(changes) == 1 and changes[0] >= 1:
            raise ValueError(
                f"a symmetric change of {changes[0]:.0%} leaves no positive yield. Write 5% for a factor of 1.05, "
                "or give both directions, as in {up: 100%, down: -50%}."
            )
        return self


class TextPair(_Pair):
    """An expression or a tree name in each direction."""

    up: Text | None = Field(None, description="The value in the up variation.")
    down: Text | None = Field(None, description="The value in the down variation.")


class ShiftPair(_Pair):
    """The replaced branches and definitions in each direction."""

    up: _Shifts | None = Field(None, description="The expression that replaces each name in the up variation.")
    down: _Shifts | None = Field(None, description="The same for the down variation.")


class FilesPair(_Pair):
    """The alternative files in each direction."""

    up: _Files | None = Field(None, description="The files of the up variation, or these by sample name.")
    down: _Files | None = Field(None, description="The same for the down variation.")


class SystematicOptions(Options):
    """One source of systematic uncertainty. A value without `up` and `down` is the up variation."""

    norm: Annotated[NormPair | None, BeforeValidator(keep_value, NormPair | float | str | None)] = Field(
        None, description="A relative change of the yields, such as `1.7%`."
    )
    weight: Annotated[TextPair | None, BeforeValidator(keep_value, TextPair | str | None)] = Field(
        None, description="The expression that replaces each sample's `weight`."
    )
    vary: Annotated[ShiftPair | None, BeforeValidator(keep_value, ShiftPair | dict[str, str] | None)] = Field(
        None, description="Expressions that replace branches or definitions, in all cuts, weights and inputs."
    )
    tree: Annotated[TextPair | None, BeforeValidator(keep_value, TextPair | str | None)] = Field(
        None, description="The tree that replaces each sample's. It needs `split.event_id`."
    )
    files: Annotated[FilesPair | None, BeforeValidator(keep_value, FilesPair | str | list[str] | None)] = Field(
        None, description="The files that replace a sample's. It needs `split.event_id`."
    )
    samples: Annotated[tuple[Text, ...], accept_single_item(str)] = Field(
        (), description="The samples that it affects. By default, all that are not data."
    )
    symmetrise: bool = Field(
        True, description="A missing direction mirrors the other about the nominal. With `false`, it is the nominal."
    )

    @property
    def directions(self) -> tuple[Direction, ...]:
        """The directions that the config provides."""
        return tuple(next(pair for key in ("norm", *SHAPE_KEYS) if (pair := getattr(self, key))).directions)

    @model_validator(mode="after")
    def _check_kinds(self) -> Self:
        keys = [key for key in SHAPE_KEYS if getattr(self, key)]
        if not keys and not self.norm:
            raise ValueError("a source needs one of 'norm', 'weight', 'vary', 'tree' and 'files'.")
        if keys and self.norm:
            raise ValueError(f"'norm' cannot be combined with '{keys[0]}'. Put the factor in 'weight'.")
        if len({getattr(self, key).directions for key in keys}) > 1:
            raise ValueError(f"{' and '.join(keys)} must have the same directions. Give 'up' and 'down' in each.")
        return self
