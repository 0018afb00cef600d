"""The templates of a binned fit."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from hepmva.evaluation.inputs import SampleClass, ScoredEvents
from hepmva.evaluation.performance.significance import compute_asimov_significance, compute_derivatives
from hepmva.evaluation.records import Channel, Estimate, ScoreBins, Template
from hepmva.evaluation.requests import TemplateRequest
from hepmva.evaluation.statistics.class_covariance import compute_class_covariance
from hepmva.evaluation.statistics.weighted_histogram import (
    WeightedHistogram,
    fill_sample_histograms,
    has_enough_events,
    sum_histograms,
)
from hepmva.evaluation.statistics.weighted_sample import WeightedSample, get_sample_names, select_class_rows
from hepmva.evaluation.templates.channel_binning import choose_channels, get_score_range
from hepmva.evaluation.templates.channels import assign_flat_bins, get_bin_slices
from hepmva.utils.arrays import Floats, Ints
from hepmva.utils.errors import InputError

type _Histograms = dict[SampleClass, dict[str, WeightedHistogram]]


def _compute_significance(
    signal: WeightedHistogram, background: WeightedHistogram, shifts: Sequence[Floats], class_covariance: Floats
) -> Estimate:
    """Each of `shifts` is a part of the background's errors that is fully correlated between the bins."""

    def compute_squared(s: Floats, b: Floats) -> Floats:
        return compute_asimov_significance(s, b) ** 2

    value = math.sqrt(compute_squared(signal.sums, background.sums).sum())
    by_signal, by_background = compute_derivatives(compute_squared, [signal.sums, background.sums])
    error = np.linalg.norm([by_signal * signal.errors, by_background * background.errors])
    covariance = sum(np.sum(by_background * shift) ** 2 - np.sum((by_background * shift) ** 2) for shift in shifts)
    covariance += 2 * np.einsum("i,ij,j", by_signal, class_covariance, by_background)
    return Estimate(value=value, error=math.sqrt(max(error**2 + covariance, 0)) / (2 * value) if value else 0.0)


def _fill_histograms(sample: WeightedSample, bins: Ints, bin_count: int) -> _Histograms:
    return {name: fill_sample_histograms(rows, rows.take(bins), bin_count) for name, rows in sample.by_name.items()}


def _make_templates(
    histograms: _Histograms, extrapolation_errors: Mapping[str, float], bins: slice = slice(None)
) -> dict[str, Template]:
    return {
        name: Template(
            sample_class=sample_class,
            sum_weights=tuple(histogram.sums[bins].tolist()),
            sum_squared_weights=tuple(histogram.squares[bins].tolist()),
            extrapolation_error=extrapolation_errors.get(name, 0.0),
        )
        for sample_class, samples in histograms.items()
        for name, histogram in samples.items()
    }


def _count_observed(events: ScoredEvents, bins: Ints, bin_count: int) -> Floats | None:
    # sWeighted data is a single component, which the sum of the templates does not predict.
    names = [name for name in get_sample_names(events, "data") if not events.samples[name].splot]
    if not names:
        return None
    rows = select_class_rows(events, names, bins < bin_count, events.weight)
    return np.bincount(rows.take(bins).astype(np.intp), rows.weight, bin_count).astype(np.float64)


def _get_channel_edges(channels: Sequence[Channel], request: TemplateRequest, scores: Floats) -> tuple[float, ...]:
    """Return the edges of a histogram that has one bin for each of `channels`."""
    if scores.ndim == 2:
        return tuple(map(float, range(len(channels) + 1)))
    bottom, *_, top = request.edges or get_score_range(scores)
    return (bottom, *(low for channel in channels[1:] if (low := channel.score_range[0]) is not None), top)


def build_score_bins(
    events: ScoredEvents, test: WeightedSample, method: str, request: TemplateRequest, is_unblinded: bool = False
) -> ScoreBins:
    """Choose the channels and bins of one method, and fill their nominal templates.

    Args:
        events: The scored events, with the weights of the signal region.
        test: Their simulated test rows.
        method: The name of the method.
        request: The binning options.
        is_unblinded: Whether `events` has all data events, so that the channels may hold the observed counts.

    Returns:
        The templates, without systematic variations.

    Raises:
        InputError: The requested bins contain no signal or no background.
    """
    scores, columns = events.scores[method], {**events.variables, **events.spectators}
    classes = test.names if scores.ndim == 2 else ()
    if classes:
        signal_class = request.signal or ("signal" if "signal" in classes else classes[0])
        test = test.one_vs_rest[classes.index(signal_class)]
    channels = choose_channels(test, scores, columns, request, classes)
    slices, bins = get_bin_slices(channels), assign_flat_bins(channels, scores, columns, classes)
    bin_count = slices[-1].stop
    histograms = _fill_histograms(test, bins, bin_count)
    signal, background = (sum_histograms(samples.values()) for samples in histograms.values())
    if (request.edges or request.observable) and min(signal.total, background.total) <= 0:
        raise InputError(
            f"the method '{method}' has no {'signal' if signal.total <= 0 else 'background'} yield within the bin "
            "edges of 'templates'. Check their range and unit."
        )
    has_enough_background = all(
        has_enough_events(total, squares, request.min_background_events, request.min_background_yield)
        for total, squares in zip(background.sums, background.squares, strict=True)
    )
    errors = {
        name: fit.factor_error / fit.factor for name, item in events.samples.items() if (fit := item.extrapolation)
    }
    shifts = [errors[name] * histogram.sums for name, histogram in histograms["background"].items() if name in errors]
    covariance = compute_class_covariance(test, test.signal.take(bins), test.background.take(bins), bin_count)
    observed = _count_observed(events, bins, bin_count) if is_unblinded else None
    channels = [
        channel.model_copy(
            update={
                "samples": _make_templates(histograms, errors, part),
                "observed": None if observed is None else tuple(observed[part].tolist()),
            }
        )
        for channel, part in zip(channels, slices, strict=True)
    ]
    edges, samples = channels[0].edges, channels[0].samples
    if classes or request.observable:
        edges = _get_channel_edges(channels, request, test.rows.take(scores))
        channel_indices = np.searchsorted([part.stop for part in slices], bins, side="right")
        samples = _make_templates(_fill_histograms(test, channel_indices, len(channels)), errors)
    return ScoreBins(
        edges=edges,
        samples=samples,
        significance=_compute_significance(signal, background, shifts, covariance) if has_enough_background else None,
        enough_background=has_enough_background,
        channels=tuple(channels) if classes or request.requests_fit or observed is not None else (),
    )
