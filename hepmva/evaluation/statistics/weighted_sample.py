"""Weighted rows that represent complete samples, and the statistical uncertainty of any metric computed from them.

Each sample's rows are scaled to its yield, so a metric fluctuates for two reasons: the rows are a finite
draw from their sample, and the yield is itself a sum of weights. With f the derivative of the metric with
respect to a row's weight w, and m the weighted mean of f in a sample, the delta method gives

    variance = sum over events (sum over its rows w (f - m))^2
             + sum over samples (m^2 var(yield) + 2 m cov(sum w (f - m), yield)).

Samples that share events, such as the two sWeighted components of one file, have correlated yields. The second sum
then has the same terms for each pair of samples.
"""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hepmva.evaluation.inputs import ScoredEvents
from hepmva.evaluation.records import Difference, Estimate, WeightSummary
from hepmva.evaluation.statistics.weights import index_events, make_weight_summary, sum_by_event, sum_products
from hepmva.utils import hashing
from hepmva.utils.arrays import Array, Bools, Floats, Ints
from hepmva.utils.errors import InputError

_MIN_SUBSAMPLE_ROWS = 50
_SIGNAL_AND_BACKGROUND = ("signal", "background")
_REGRESSION_CLASS = "all"
"""The one class of a regression."""


@dataclass(frozen=True, eq=False)
class ProcessRows:
    """The selected rows of one sample, with weights scaled to the sample's yield."""

    name: str
    rows: Ints
    """The row indices in the arrays of `ScoredEvents`."""
    weight: Floats
    event: Ints | None
    """The event index of each row, as returned by `index_events`."""
    coverage: float
    """The fraction of the sample's yield that the rows had before they were scaled to it."""
    yield_variance: float

    @cached_property
    def total(self) -> float:
        return float(self.weight.sum())

    @cached_property
    def inverse_total(self) -> float:
        """1 / `total`, or 0 if the weights cancel, so that means stay finite."""
        return 1 / self.total if abs(self.total) > 1e-6 * np.abs(self.weight).sum() else 0.0

    @cached_property
    def event_weight(self) -> Floats:
        """For each row, the total weight of its event."""
        return self.weight if self.event is None else sum_by_event(self.weight, self.event)[self.event]

    @cached_property
    def squares(self) -> float:
        """The sum of the squared weights of events."""
        return sum_products(self.weight, self.event_weight)

    def select_rows(self, mask: Bools) -> ProcessRows:
        """Return the rows in `mask`, scaled to the same yield, or by row count if their sum has the opposite sign."""
        weight = self.weight[mask]
        fraction = float(weight.sum()) * self.inverse_total
        if fraction < 1e-6:
            fraction = len(weight) / len(mask)
        event = None if self.event is None else index_events(self.event[mask])
        return ProcessRows(
            self.name, self.rows[mask], weight / fraction, event, self.coverage * fraction, self.yield_variance
        )


def _concat(arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays or [np.empty(0)])


@dataclass(frozen=True, eq=False)
class ClassRows:
    """The rows of one class, concatenated sample by sample. No sample is empty."""

    samples: tuple[ProcessRows, ...]

    def __len__(self) -> int:
        return sum(len(sample.rows) for sample in self.samples)

    @property
    def indices(self) -> Ints:
        return _concat([sample.rows for sample in self.samples])

    @property
    def weight(self) -> Floats:
        return _concat([sample.weight for sample in self.samples])

    @property
    def total(self) -> float:
        return sum(sample.total for sample in self.samples)

    @property
    def effective_events(self) -> float:
        return make_weight_summary(self.total, sum(sample.squares for sample in self.samples)).effective_events

    def summarise_weights(self) -> WeightSummary:
        """Return the yield of the class and its uncertainty."""
        return make_weight_summary(self.total, sum(sample.yield_variance for sample in self.samples))

    def take(self, values: Array) -> Array:
        """Return the entries for these rows from `values`, which has one for each row of `ScoredEvents`."""
        return _concat([values[sample.rows] for sample in self.samples])

    def split(self, values: Array) -> Iterator[tuple[ProcessRows, Array]]:
        """Yield each sample with its slice of `values`, which has one entry for each of these rows."""
        start = 0
        for sample in self.samples:
            yield sample, values[start : start + len(sample.rows)]
            start += len(sample.rows)

    def select_rows(self, get_mask: Callable[[ProcessRows], Bools]) -> ClassRows:
        """Return the rows in the mask that `get_mask` returns for each sample, scaled to the same yields."""
        return ClassRows(tuple(sample.select_rows(mask) for sample in self.samples if (mask := get_mask(sample)).any()))

    def with_fixed_yields(self) -> ClassRows:
        """Return the same rows with the samples' yields treated as exact."""
        return ClassRows(tuple(replace(sample, coverage=0.0, yield_variance=0.0) for sample in self.samples))


@dataclass(frozen=True, eq=False)
class Measurement:
    """The value of a metric, with the gradient from which its uncertainty is propagated."""

    value: float
    gradient: Array
    """The derivative of the value with respect to the weight of each row of a `WeightedSample`."""
    extra_variance: float = 0.0
    """The variance that the gradient misses if the metric is not a smooth function of the weights."""

    def __sub__(self, other: Measurement) -> Measurement:
        extra_variance = self.extra_variance + other.extra_variance
        return Measurement(self.value - other.value, self.gradient - other.gradient, extra_variance)

    def to_float32(self) -> Measurement:
        """Return a copy with a float32 gradient, which halves its memory."""
        return replace(self, gradient=self.gradient.astype(np.float32))


@dataclass(frozen=True, eq=False)
class WeightedSample:
    """The weighted rows of all classes. Per-row arrays are concatenated class by class."""

    classes: tuple[ClassRows, ...]
    event_numbers: Ints
    """`ScoredEvents.event`."""
    names: tuple[str, ...] = _SIGNAL_AND_BACKGROUND

    @property
    def signal(self) -> ClassRows:
        return self.classes[0]

    @property
    def background(self) -> ClassRows:
        return self.classes[1]

    @property
    def by_name(self) -> dict[str, ClassRows]:
        return dict(zip(self.names, self.classes, strict=True))

    @property
    def rows(self) -> ClassRows:
        return ClassRows(tuple(sample for rows in self.classes for sample in rows.samples))

    @property
    def has_positive_totals(self) -> bool:
        return all(rows.total > 0 for rows in self.classes)

    def split(self, values: Array) -> Iterator[tuple[ClassRows, Array]]:
        """Yield each class with its slice of the per-row array `values`."""
        starts = np.cumsum([len(rows) for rows in self.classes[:-1]], dtype=np.intp)
        return zip(self.classes, np.split(values, starts), strict=True)

    @cached_property
    def one_vs_rest(self) -> tuple[WeightedSample, ...]:
        """For each class, the binary sample with that class as the signal and all others as the background."""
        samples = sorted(self.rows.samples, key=lambda sample: sample.rows[0])
        return tuple(
            WeightedSample(
                (class_rows, ClassRows(tuple(other for other in samples if other not in class_rows.samples))),
                self.event_numbers,
            )
            for class_rows in self.classes
        )

    def reorder(self, values: Array, source: WeightedSample) -> Array:
        """Reorder `values` from the row order of `source`, which has the same samples, to the order of these rows."""
        parts = {sample.name: part for sample, part in source.rows.split(values)}
        return _concat([parts[sample.name] for sample in self.rows.samples])

    @cached_property
    def _event_indices(self) -> Ints | None:
        return index_events(self.rows.take(self.event_numbers))

    def compute_error(self, gradient: Array) -> float:
        """Return the standard deviation of a metric with this `gradient`, by the formula in the module docstring."""
        events = self._event_indices
        influence = gradient.astype(np.float64)
        variance, means = 0.0, []
        for sample, part in self.rows.split(influence):
            mean = sum_products(sample.weight, part) * sample.inverse_total
            means.append(mean)
            part -= mean
            part *= sample.weight
            variance += mean**2 * sample.yield_variance
            variance += 2 * mean * sample.coverage * sum_products(part, sample.event_weight)
        if events is not None and self.has_shared_events:
            variance += self._compute_cross_terms(events, influence, means)
        influence = sum_by_event(influence, events)
        return math.sqrt(max(variance + sum_products(influence, influence), 0.0))

    @cached_property
    def has_shared_events(self) -> bool:
        """Whether any event has rows in several samples."""
        if self._event_indices is None:
            return False
        events = [np.unique(self.event_numbers[sample.rows]) for sample in self.rows.samples]
        return index_events(np.concatenate(events)) is not None

    def _compute_cross_terms(self, events: Ints, influence: Floats, means: Sequence[float]) -> float:
        """Return the covariance of each sample's two terms with the yields of the other samples."""
        samples = self.rows.samples
        yield_influence = np.concatenate([mean * sample.weight for mean, sample in zip(means, samples, strict=True)])
        others = sum_by_event(yield_influence, events)[events]
        for mean, (sample, part) in zip(means, self.rows.split(others), strict=True):
            part -= mean * sample.event_weight
            part *= sample.coverage
        return sum_products(yield_influence + 2 * influence, others)

    def estimate(self, measurement: Measurement) -> Estimate:
        """Return the value of `measurement` with its uncertainty."""
        error = math.sqrt(self.compute_error(measurement.gradient) ** 2 + measurement.extra_variance)
        return Estimate(value=measurement.value, error=error)

    def compute_difference(self, first: Measurement, second: Measurement) -> Difference:
        """Return `first` minus `second`, with the uncertainty of the paired difference."""
        difference = self.estimate(first - second)
        return Difference(
            value=difference.value, error=difference.error, significant=abs(difference.value) > 2 * difference.error
        )

    def select_rows(self, get_mask: Callable[[ProcessRows], Bools]) -> WeightedSample:
        """Return the rows in the mask that `get_mask` returns for each sample, scaled to the same yields."""
        return replace(self, classes=tuple(rows.select_rows(get_mask) for rows in self.classes))

    def _draw_uniform(self, rows: ClassRows, purpose: str) -> Floats:
        return hashing.hash_to_uniform(rows.take(self.event_numbers).astype(np.uint64), purpose)

    def is_in_first_half(self, rows: ClassRows) -> Bools:
        """Return whether the event of each of `rows` is in the first of two pseudorandom halves."""
        return self._draw_uniform(rows, "halves") < 0.5

    def select_half(self, first: bool) -> WeightedSample:
        """Return the `first` or the second half of the events, scaled to the same yields."""
        return self.select_rows(lambda sample: self.is_in_first_half(ClassRows((sample,))) == first)

    def draw_subsample(self, size: int) -> WeightedSample:
        """Return about `size` rows or fewer per class, drawn by event, and most densely from high-weight samples."""
        fractions = {
            name: fraction
            for rows in self.classes
            for name, fraction in _allocate_sampling_fractions(rows, size).items()
        }
        if min(fractions.values()) >= 1:
            return self
        subsample = self.select_rows(
            lambda sample: self._draw_uniform(ClassRows((sample,)), "thinning") < fractions[sample.name]
        )
        return subsample if subsample.has_positive_totals else self

    def with_fixed_yields(self) -> WeightedSample:
        """Return the same rows with the samples' yields treated as exact."""
        return replace(self, classes=tuple(rows.with_fixed_yields() for rows in self.classes))


def _allocate_sampling_fractions(rows: ClassRows, size: int) -> dict[str, float]:
    """Return each sample's sampling fraction, proportional to its RMS weight (Neyman allocation)."""
    if len(rows) <= size:
        return {sample.name: 1.0 for sample in rows.samples}
    rms_weights = {sample: math.sqrt(np.mean(sample.weight**2)) for sample in rows.samples}
    budget = size / sum(weight * len(sample.rows) for sample, weight in rms_weights.items())
    return {
        sample.name: max(budget * weight, _MIN_SUBSAMPLE_ROWS / len(sample.rows))
        for sample, weight in rms_weights.items()
    }


def get_sample_names(events: ScoredEvents, sample_class: str) -> list[str]:
    """Return the names of the samples of `events` that belong to `sample_class`."""
    return [name for name, sample in events.samples.items() if sample.sample_class == sample_class]


def select_class_rows(events: ScoredEvents, names: Container[str], mask: Bools, weight: Floats) -> ClassRows:
    """Select rows of some samples, excluding rows of weight 0.

    Args:
        events: The scored events of the run.
        names: The names of the samples.
        mask: Whether to select each row of `events`.
        weight: The weight to use for each row of `events`.

    Returns:
        The selected rows, as one class.
    """
    samples, stop = [], 0
    for name, summary in events.samples.items():
        start, stop = stop, stop + summary.selected
        if name not in names:
            continue
        rows = start + np.flatnonzero(mask[start:stop] & (weight[start:stop] != 0))
        if len(rows):
            coverage = float(events.weight[rows[0]] / weight[rows[0]])
            event = index_events(events.event[rows])
            samples.append(ProcessRows(name, rows, weight[rows], event, coverage, summary.sum_weights_error**2))
    return ClassRows(tuple(samples))


def select_test_sample(events: ScoredEvents, classes: Sequence[str] = ()) -> WeightedSample:
    """Select the simulated test rows, from which all metrics are quoted.

    Args:
        events: The scored events of the run.
        classes: The class names of a multiclass run, or empty for other tasks.

    Returns:
        The test rows of each class, scaled to the samples' yields.

    Raises:
        InputError: If the test weights of a class do not have a positive sum.
    """
    if events.target is None:
        members = {name: get_sample_names(events, name) for name in classes or _SIGNAL_AND_BACKGROUND}
    else:
        members = {_REGRESSION_CLASS: list(events.samples)}
    class_rows = tuple(
        select_class_rows(events, names, events.is_test, events.eval_weight) for names in members.values()
    )
    for name, rows in zip(members, class_rows, strict=True):
        if not rows.total > 0:
            description = "test events" if events.target is not None else f"{name} test events"
            raise InputError(
                f"The weights of the {len(rows)} {description} sum to {rows.total:g}, but metrics need a positive "
                "sum. Add events, or enlarge the test set with `split`."
            )
    return WeightedSample(class_rows, events.event, tuple(members))
