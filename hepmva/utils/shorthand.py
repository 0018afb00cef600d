"""Validators for shorthand forms of option values."""

import os
from collections.abc import Mapping
from typing import Any

from pydantic import BeforeValidator

from hepmva.utils.options import as_list, normalise_key


def convert_path_to_text(path: object) -> object:
    """Return `path` as a string if it is path-like, and otherwise unchanged."""
    return os.fspath(path) if isinstance(path, os.PathLike) else path


def keep_value(value: object) -> object:
    """Return `value` unchanged, for a validator that only declares a shorthand in the JSON schema."""
    return value


def accept_single_item(item_type: Any) -> BeforeValidator:
    """Return a validator that accepts a single value of `item_type` as a list of one."""
    return BeforeValidator(as_list, json_schema_input_type=list[item_type] | item_type | None)


def has_key(options: Mapping[Any, Any], key: str) -> bool:
    """Return whether `options` contains the normalised key `key` in any spelling."""
    return key in map(normalise_key, options)
