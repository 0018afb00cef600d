"""The changes of templates and working points under systematic variations."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from hepmva.evaluation.hypotheses import get_headline_hypothesis
from hepmva.evaluation.inputs import SampleClass
from hepmva.evaluation.records import (
    AnyResults,
    Channel,
    MulticlassResults,
    Results,
    Template,
    TemplateVariation,
    WorkingPoint,
)
from hepmva.evaluation.records.cuts import SYSTEMATIC_QUANTITIES, Shift, SourceShifts
from hepmva.evaluation.templates.channels import assign_flat_bins, get_bin_slices
from hepmva.utils.arrays import Array, Floats, Ints, Keys
from hepmva.utils.hypotheses import Hypothesis
from hepmva.utils.tasks import BINARY_CLASSES


@dataclass(frozen=True, eq=False)
class Histogramming:
    """The bins in which one score is counted: those of its channels, and the intervals between its cuts."""

    method: str
    hypothesis: Hypothesis | None
    """None for the top-level results."""
    classes: Sequence[str]
    score_class: str | None
    """In a multiclass run, the class whose score the working points cut on."""
    channels: Sequence[Channel]
    working_points: Sequence[WorkingPoint]
    samples: Mapping[str, SampleClass]
    """Whether each sample that it counts is signal or background. The records omit those without a nominal yield."""

    @cached_property
    def cuts(self) -> Floats:
        return np.unique([point.cut for point in self.working_points if point.cut is not None])

    @cached_property
    def bin_count(self) -> int:
        """The number of flat bins, including the last one for the rows in no channel."""
        return 1 + sum(channel.bin_count for channel in self.channels)

    def assign_bins(self, scores: Floats, observables: Mapping[str, Array]) -> tuple[Ints, Ints]:
        """Return the flat bin and the number of cuts passed, for each row of `scores` and `observables`."""
        bins: Ints = np.zeros(len(scores), np.int64)
        if self.channels:
            bins = assign_flat_bins(self.channels, scores, observables, self.classes)
        if scores.ndim == 2:
            scores = scores[:, self.classes.index(self.score_class) if self.score_class else 0]
        return bins, np.searchsorted(self.cuts, scores, side="right")


def map_histogrammings(results: AnyResults, update: Callable[[Histogramming], Histogramming]) -> AnyResults:
    """Return `results` with the channels and working points that `update` returns for each score, in a fixed order."""
    classes = results.run.classes

    def update_entry(entry: Any, method: str, hypothesis: Hypothesis | None = None, name: str | None = None) -> Any:
        bins, points = getattr(entry, "score_bins", None), getattr(entry, "working_points", ())
        channels = bins.get_channels() if bins else ()
        samples = {key: item.sample_class for part in (*channels, *points) for key, item in part.samples.items()}
        for key, sample in results.samples.items() if isinstance(results, Results) else ():
            is_counted = sample.hypothesis in (None, hypothesis or get_headline_hypothesis(results.samples))
            if is_counted and sample.sample_class in BINARY_CLASSES:
                samples[key] = sample.sample_class
        updated = update(Histogramming(method, hypothesis, classes, name, channels, points, samples))
        changes = {"score_bins": bins.replace_channels(updated.channels)} if bins else {}
        return entry.model_copy(update=changes | ({"working_points": updated.working_points} if points else {}))

    methods = {name: update_entry(entry, name) for name, entry in results.methods.items()}
    if isinstance(results, MulticlassResults):
        for method, entry in methods.items():
            by_class = {name: update_entry(item, method, None, name) for name, item in entry.classes.items()}
            methods[method] = entry.model_copy(update={"classes": by_class})
    changes: dict[str, Any] = {"methods": methods}
    if isinstance(results, Results):
        changes["hypotheses"] = tuple(
            item.model_copy(
                update={
                    "methods": {
                        name: update_entry(entry, name, item.hypothesis) for name, entry in item.methods.items()
                    }
                }
            )
            for item in results.hypotheses
        )
    return results.model_copy(update=changes)


@dataclass(frozen=True, eq=False)
class YieldChange:
    """Varied minus nominal yields of one sample, in the bins of a `Histogramming`."""

    sums: Floats
    """The change in each flat bin."""
    squares: Floats
    """Its variance: the sum over events of the squared change of the event's weight in the bin."""
    intervals: Floats
    """The change in the rows that pass exactly 0, 1, ... cuts."""

    def __add__(self, other: Self) -> YieldChange:
        return YieldChange(self.sums + other.sums, self.squares + other.squares, self.intervals + other.intervals)

    def scale_by(self, factor: float) -> YieldChange:
        """Return the change of weights that are multiplied by `factor`."""
        return YieldChange(factor * self.sums, factor**2 * self.squares, factor * self.intervals)


@dataclass(frozen=True, eq=False)
class BinnedRows:
    """Rows with their bins from `Histogramming.assign_bins`."""

    histogramming: Histogramming
    bins: Ints
    intervals: Ints
    event: Keys
    has_multiple_rows: bool = True
    """Whether an event may have several rows."""

    @cached_property
    def _groups(self) -> tuple[Ints, Ints]:
        """The index of each row's pair of event and bin, and the bin of each pair."""
        event_index = np.unique(self.event, return_inverse=True)[1]
        pairs, group = np.unique(event_index * self.histogramming.bin_count + self.bins, return_inverse=True)
        return group, pairs % self.histogramming.bin_count

    def fill(self, weight: Floats) -> YieldChange:
        """Return the histograms of `weight`, in which the rows of one event and bin are fully correlated."""
        intervals = np.bincount(self.intervals, weight, len(self.histogramming.cuts) + 1)
        bins, bin_count = self.bins, self.histogramming.bin_count
        if self.has_multiple_rows:
            weight, bins = np.bincount(self._groups[0], weight), self._groups[1]
        return YieldChange(np.bincount(bins, weight, bin_count), np.bincount(bins, weight**2, bin_count), intervals)


def subtract_rows(
    varied: BinnedRows, varied_weight: Floats, nominal: BinnedRows, nominal_weight: Floats, partner: Ints
) -> YieldChange:
    """Compute the difference of two sets of rows, in which an event that keeps its bin and weight cancels.

    Args:
        varied: The varied rows.
        varied_weight: Their weights.
        nominal: The nominal rows.
        nominal_weight: Their weights.
        partner: The index of each varied row in `nominal`, or -1 if it has none or that is unknown.

    Returns:
        The varied minus the nominal yields.
    """
    is_changed, is_removed = partner < 0, np.ones(len(nominal_weight), np.bool_)
    if len(nominal_weight):
        is_changed |= (varied.bins != nominal.bins[partner]) | (varied.intervals != nominal.intervals[partner])
        is_changed |= varied_weight != nominal_weight[partner]
    is_removed[partner[~is_changed]] = False
    added, removed = np.flatnonzero(is_changed), np.flatnonzero(is_removed)
    bins, intervals, event = (
        np.append(getattr(varied, name)[added], getattr(nominal, name)[removed])
        for name in ("bins", "intervals", "event")
    )
    weight = np.append(varied_weight[added], -nominal_weight[removed])
    return BinnedRows(varied.histogramming, bins, intervals, event).fill(weight)


@dataclass(frozen=True, eq=False)
class SourceChange:
    """The effect of one source on one sample."""

    up: YieldChange
    down: YieldChange
    is_norm: bool
    is_symmetrised: bool


type SourceChanges = Mapping[str, Mapping[str, SourceChange]]
"""The changes by source name and then by sample name."""


def _add_template_variations(item: Histogramming, channel: Channel, bins: slice, changes: SourceChanges) -> Channel:
    samples, zeros = {}, (0.0,) * channel.bin_count
    for name, sample_class in item.samples.items():
        effects = [by_sample[name] for by_sample in changes.values() if name in by_sample]
        if name not in channel.samples and not any(
            effect.up.sums.any() or effect.down.sums.any() for effect in effects
        ):
            continue
        empty = Template(sample_class=sample_class, sum_weights=zeros, sum_squared_weights=zeros)
        template = channel.samples.get(name, empty)
        variations = {}
        for source, change in ((source, by_sample[name]) for source, by_sample in changes.items() if name in by_sample):
            fields: dict[str, Any] = {}
            for direction, side in ("up", change.up), ("down", change.down):
                fields[direction] = tuple((template.sum_weights + side.sums[bins]).tolist())
                fields[f"{direction}_errors"] = () if change.is_norm else tuple(np.sqrt(side.squares[bins]).tolist())
            fields["kind"] = "norm" if change.is_norm else "shape"
            variations[source] = TemplateVariation(symmetrised=change.is_symmetrised, **fields)
        samples[name] = template.model_copy(update={"variations": variations})
    return channel.model_copy(update={"samples": samples})


def _compute_source_shifts(
    item: Histogramming, cut_index: int, nominal: Mapping[str, YieldChange], changes: Mapping[str, SourceChange]
) -> SourceShifts:
    fields: dict[str, dict[str, float | None]] = {quantity: {} for quantity in SYSTEMATIC_QUANTITIES}
    for sample_class in ("signal", "background"):
        names = [name for name in item.samples if item.samples[name] == sample_class]
        intervals = np.sum([nominal[name].intervals for name in names], axis=0)
        passing, total = intervals[cut_index + 1 :].sum(), intervals.sum()
        for direction in ("up", "down"):
            parts = (getattr(changes[name], direction).intervals for name in names if name in changes)
            change = sum(parts, np.zeros(len(intervals)))
            varied = intervals + change
            fields[f"{sample_class}_yield"][direction] = float(change[cut_index + 1 :].sum())
            # Without any yield, the variation has no efficiency, and the whole nominal one is its shift.
            efficiency = varied[cut_index + 1 :].sum() / varied.sum() if varied.sum() > 0 else 0.0
            shift = float(efficiency - passing / total)
            fields[f"{sample_class}_efficiency"][direction] = shift if abs(shift) > 1e-13 else 0.0
    return SourceShifts(**{quantity: Shift.model_validate(sides) for quantity, sides in fields.items()})


def _add_point_systematics(
    item: Histogramming, point: WorkingPoint, nominal: Mapping[str, YieldChange], changes: SourceChanges
) -> WorkingPoint:
    if point.cut is None:
        return point
    index = int(np.searchsorted(item.cuts, point.cut))
    shifts = {source: _compute_source_shifts(item, index, nominal, by_sample) for source, by_sample in changes.items()}
    totals = {
        f"{quantity}_systematic": math.hypot(*(getattr(shift, quantity).size for shift in shifts.values()))
        for quantity in SYSTEMATIC_QUANTITIES
    }
    return point.model_copy(update={"systematics": shifts, **totals})


def apply_changes(item: Histogramming, nominal: Mapping[str, YieldChange], changes: SourceChanges) -> Histogramming:
    """Store the effects of all sources in the records of one score.

    Args:
        item: The nominal channels and working points.
        nominal: The nominal histograms of each sample.
        changes: The effects of the sources.

    Returns:
        A copy of `item` with template variations, and with the working points' systematic uncertainties.
    """
    pairs = zip(item.channels, get_bin_slices(item.channels), strict=True)
    channels = [_add_template_variations(item, channel, bins, changes) for channel, bins in pairs]
    points = tuple(_add_point_systematics(item, point, nominal, changes) for point in item.working_points)
    return replace(item, channels=channels, working_points=points)
