"""Basic records from which the others are composed."""

from typing import Any, Literal

from hepmva.predictors.diagnostics import Record

type Numbers = tuple[float, ...]
type OptionalNumbers = tuple[float | None, ...]

type Severity = Literal["problem", "warning", "note"]
"""A problem invalidates the metrics, a warning limits their use, and a note needs no action."""


class Estimate(Record):
    """A value with its statistical uncertainty, `error`."""

    value: float
    error: float


class WeightSummary(Record):
    """The yield of a set of events and its statistical precision."""

    sum_weights: float
    """The signed sum of the event weights."""
    error: float
    """The uncertainty of `sum_weights`."""
    effective_events: float
    """(sum_weights / error)^2: the number of unweighted events with the same relative uncertainty."""


class Binning(Record):
    """Bins that include their lower edge. The first and last bins include the underflow and overflow."""

    edges: Numbers
    """The bin edges, in increasing order."""
    values: Numbers = ()
    """For a discrete variable, the single value in each bin. These need not be evenly spaced."""
    underflow: bool = False
    """Whether the first bin holds entries below its lower edge."""
    overflow: bool = False
    """Whether the last bin holds entries above its upper edge."""


class HistogramRecord(Record):
    """The contents of a histogram, not divided by the bin widths."""

    values: Numbers
    """The signed content of each bin."""
    errors: Numbers
    """The uncertainty of each bin's content."""


class Finding(Record):
    """A problem, warning or note from the diagnostic checks."""

    severity: Severity
    """How much the finding affects the results."""
    topic: str
    """A fixed identifier of the check, such as "leaked label" or "overtraining"."""
    subjects: tuple[str, ...]
    """The names of the variables, methods or samples concerned."""
    message: str
    """Complete sentences that name the subjects and the remedy."""


def flatten_estimate(name: str, estimate: Estimate | None) -> dict[str, Any]:
    """Return the value and the uncertainty of `estimate` as the record fields `name` and `<name>_error`."""
    return {name: estimate and estimate.value, f"{name}_error": estimate and estimate.error}
