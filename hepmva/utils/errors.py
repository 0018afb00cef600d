"""The errors and warnings that users see."""

import difflib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_MAX_LISTED_NAMES = 12


class InputError(ValueError):
    """The user's input is invalid. The message names the location, the cause and the remedy."""


class HepmvaWarning(UserWarning):
    """A condition that may affect the validity of a result."""


_collected_warnings: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


def warn(message: str) -> None:
    """Issue `message` as a `HepmvaWarning`, or append it to the list of an enclosing `collect_warnings`."""
    if (messages := _collected_warnings.get()) is None:
        warnings.warn(message, HepmvaWarning, stacklevel=3)
    else:
        messages.append(message)


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Yield a list that receives this context's warnings, so that another process can issue them."""
    messages: list[str] = []
    token = _collected_warnings.set(messages)
    try:
        yield messages
    finally:
        _collected_warnings.reset(token)


@contextmanager
def prefix_errors(prefix: str) -> Iterator[None]:
    """Prepend `prefix` to the message of any InputError raised in the block."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(prefix):
            raise
        raise InputError(f"{prefix}: {error}") from error


def suggest_name(name: str, candidates: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `candidates` to `name`, or else lists the first few.

    >>> suggest_name("met_PT", ["MET_pt", "nJet"])
    "Did you mean 'MET_pt'?"
    >>> suggest_name("x", ["MET_pt", "nJet"])
    'Choose from: MET_pt, nJet.'
    """
    by_lower_case = {candidate.lower(): candidate for candidate in candidates}
    if not by_lower_case:
        return "There are none to choose from."
    nearest = difflib.get_close_matches(name[:200].lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    names = list(by_lower_case.values())
    more = f" and {len(names) - _MAX_LISTED_NAMES} more" if len(names) > _MAX_LISTED_NAMES else ""
    return f"Choose from: {', '.join(names[:_MAX_LISTED_NAMES])}{more}."


def make_missing_file_error(description: str, path: Path) -> InputError:
    """Return the error for the missing file `path` of the kind `description`, with the closest existing name."""
    neighbours = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    nearest = difflib.get_close_matches(path.name, set(neighbours) - {path.name}, n=1)
    remedy = f"Did you mean '{path.parent / nearest[0]}'?" if nearest else "Check the path."
    return InputError(f"there is no {description} '{path}'. {remedy}")
