"""The option `monotone`: its syntax, and its resolution to a direction for each input column."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator

from hepmva.utils.errors import InputError, suggest_name
from hepmva.utils.names import make_identifier

_DIRECTIONS = {"increasing": 1, "decreasing": -1}
_SPELLINGS = {"1": "increasing", "-1": "decreasing"}


def _normalise_constraints(value: object) -> object:
    """Convert the keys to text, as JSON would, and accept 1 and -1 as directions."""
    if not isinstance(value, Mapping):
        raise ValueError("expected a direction for each constrained variable, as in {ip_chi2: increasing}.")
    return {str(key): _SPELLINGS.get(str(item), str(item).strip().lower()) for key, item in value.items()}


type Constraints = Annotated[dict[str, Literal["increasing", "decreasing"]], BeforeValidator(_normalise_constraints)]


def resolve_directions(constraints: Mapping[str, str], names: Sequence[str]) -> tuple[int, ...]:
    """Return each variable's direction: 1 for increasing, -1 for decreasing and 0 for unconstrained.

    Args:
        constraints: The directions by variable name or column index. A name takes precedence.
        names: The names of the variables.

    Returns:
        One direction for each of `names`.
    """
    names = [name.removesuffix(" (transformed)") for name in names]
    indices = {str(index): index for index in range(len(names))} | {name: index for index, name in enumerate(names)}
    directions = [0] * len(names)
    for key, direction in constraints.items():
        index = indices.get(key, indices.get(make_identifier(key)))
        if index is None:
            raise InputError(
                f"monotone: '{key}' is not the name of an input variable, or an index from 0 to {len(names) - 1}. "
                + suggest_name(key, names)
            )
        if directions[index]:
            raise InputError(f"monotone: the variable '{names[index]}' is constrained twice. Keep one entry.")
        directions[index] = _DIRECTIONS[direction]
    return tuple(directions)
