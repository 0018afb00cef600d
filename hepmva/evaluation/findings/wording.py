"""Construction of findings and of the name lists in their messages."""

from collections.abc import Iterable, Iterator, Sequence

from hepmva.evaluation.records import Finding, Severity

_MAX_LISTED_NAMES = 20


def format_names(names: Iterable[str]) -> str:
    """Return `names` quoted and joined as an English list, truncated to 20 items.

    >>> format_names(["a", "b", "c"])
    "'a', 'b' and 'c'"
    """
    quoted = [f"'{name}'" for name in names]
    *others, last = (
        quoted
        if len(quoted) <= _MAX_LISTED_NAMES
        else [*quoted[: _MAX_LISTED_NAMES - 1], f"{len(quoted) - _MAX_LISTED_NAMES + 1} more"]
    )
    return f"{', '.join(others)} and {last}" if others else last


def make_findings(severity: Severity, topic: str, subjects: Sequence[str], message: str) -> Iterator[Finding]:
    """Yield one finding, or none if `subjects` is empty.

    Args:
        severity: The severity of the finding.
        topic: Its fixed identifier.
        subjects: The names of the variables, methods or samples concerned.
        message: Its text, in which the list of subjects replaces the first `{}`.
    """
    if subjects:
        text = message.replace("{}", format_names(subjects), 1)
        yield Finding(severity=severity, topic=topic, subjects=tuple(subjects), message=text)
