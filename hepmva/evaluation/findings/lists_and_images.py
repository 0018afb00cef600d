"""Findings about the object lists and images."""

from collections.abc import Iterator, Mapping

from hepmva.evaluation.findings.wording import make_findings
from hepmva.evaluation.records import AnyResults, Finding, ImageSummary, ListSummary

_MAX_EMPTY_FRACTION = 0.5
_MAX_DROPPED_FRACTION = 0.2


def _find_names_above(summaries: Mapping[str, ListSummary | ImageSummary], field_name: str, limit: float) -> list[str]:
    return [
        name
        for name, summary in summaries.items()
        if any((getattr(filling, field_name) or 0) > limit for filling in summary.filling.values())
    ]


def check_structures(results: AnyResults) -> Iterator[Finding]:
    """Yield the findings on empty or truncated object lists and images in `results`."""
    yield from make_findings(
        "warning",
        "empty input",
        _find_names_above({**results.objects, **results.images}, "empty", _MAX_EMPTY_FRACTION),
        "The input {} is empty for more than 50% of the weight of at least one class. Check its 'cut' and any "
        "axis ranges.",
    )
    yield from make_findings(
        "note",
        "shortened lists",
        _find_names_above(results.objects, "left_out", _MAX_DROPPED_FRACTION),
        f"The object list {{}} is truncated to 'max_length' for more than {_MAX_DROPPED_FRACTION:.0%} of the "
        "weight of at least one class.",
    )
    yield from make_findings(
        "warning",
        "outside the image",
        _find_names_above(results.images, "left_out", _MAX_DROPPED_FRACTION),
        f"More than {_MAX_DROPPED_FRACTION:.0%} of the pixel weight of at least one class falls outside the "
        f"image {{}}. Check the ranges of 'x' and 'y'.",
    )
