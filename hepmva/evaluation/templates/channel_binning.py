"""The choice of the channels of a fit, and of their bin edges."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from hepmva.evaluation.performance.roc import EfficiencyCurve
from hepmva.evaluation.records import Channel
from hepmva.evaluation.requests import TemplateRequest
from hepmva.evaluation.statistics.weighted_histogram import fill_histogram, merge_sparse_bins
from hepmva.evaluation.statistics.weighted_sample import ClassRows, WeightedSample
from hepmva.evaluation.statistics.weights import index_events
from hepmva.evaluation.templates.channels import select_score_range
from hepmva.evaluation.templates.optimal_bins import find_optimal_cuts
from hepmva.utils.arrays import Array, Bools, Floats, Ints
from hepmva.utils.names import make_identifier


def _filter_rows(sample: WeightedSample, mask: Bools) -> WeightedSample:
    """Return the rows in `mask`, which has an entry for each row of `ScoredEvents`, without rescaling them."""

    def filter_class(rows: ClassRows) -> ClassRows:
        return ClassRows(
            tuple(
                replace(
                    process,
                    rows=process.rows[selected],
                    weight=process.weight[selected],
                    event=None if process.event is None else index_events(process.event[selected]),
                )
                for process in rows.samples
                if (selected := mask[process.rows]).any()
            )
        )

    return replace(sample, classes=tuple(map(filter_class, sample.classes)))


def _remove_sparse_cuts(background: ClassRows, column: Array, cuts: Floats, request: TemplateRequest) -> Floats:
    """Merge the bins between `cuts` on `column`, from the highest down, until each has the minimum background."""
    if not background.samples:
        return cuts[:0]
    values = background.take(column)
    while True:
        histogram = fill_histogram(background, np.searchsorted(cuts, values, side="right"), len(cuts) + 1)
        group_starts = merge_sparse_bins(
            histogram.sums, histogram.squares, request.min_background_events, request.min_background_yield
        )
        if len(group_starts) > len(cuts):
            return cuts
        # Merged bins are counted again, since an event's rows may have been in several of them.
        cuts = cuts[np.array(group_starts[1:], np.intp) - 1]


def get_score_range(scores: Floats) -> tuple[float, float]:
    """Return (0, 1) for probabilities, or else the range of `scores`. The upper end is above every score."""
    low, high = float(scores.min()), float(scores.max())
    if low >= 0 and high <= 1:
        return 0.0, 1.0 if high < 1 else 1.000001
    return low, high + 1e-6 * (abs(high) or 1)


def _choose_score_cuts(
    sample: WeightedSample, scores: Floats, request: TemplateRequest, observable_bins: Ints | None
) -> tuple[float, ...]:
    if request.edges:
        return request.edges[1:-1]
    if not sample.has_positive_totals:
        return ()
    if request.binning == "optimal":
        cuts = find_optimal_cuts(sample, scores, request, observable_bins)
    else:
        signal, count = EfficiencyCurve(sample.signal.take(scores), sample.signal.weight), request.max_score_bins
        cuts = np.unique(signal.find_cuts_reaching(np.arange(1, count) / count))
    return tuple(_remove_sparse_cuts(sample.background, scores, cuts, request).tolist())


def _split_by_score(
    sample: WeightedSample, scores: Floats, columns: Mapping[str, Array], request: TemplateRequest
) -> Iterator[Channel]:
    """Yield one channel that bins the score, or a channel for each score range that bins the observable."""
    # The last fixed edge is inclusive, so that a probability of exactly 1 is counted.
    low, high = (request.edges[0], math.nextafter(request.edges[-1], math.inf)) if request.edges else (None, None)
    if not request.observable:
        bottom, *_, top = request.edges or get_score_range(sample.rows.take(scores))
        edges = (bottom, *_choose_score_cuts(sample, scores, request, None), top)
        yield Channel(name="score", score_range=(low, high), edges=edges, samples={})
        return
    [(observable, edges)] = request.observable.items()
    values, inner_edges = np.asarray(columns[observable], np.float64), np.array(edges[1:-1])
    sample = _filter_rows(sample, (values >= edges[0]) & (values < edges[-1]))
    cuts = _choose_score_cuts(sample, scores, request, np.searchsorted(inner_edges, values, side="right"))
    for number, bounds in enumerate(pairwise((low, *cuts, high)), 1):
        background = _filter_rows(sample, select_score_range(scores, bounds)).background
        remaining_edges = (edges[0], *_remove_sparse_cuts(background, values, inner_edges, request).tolist(), edges[-1])
        yield Channel(
            name=f"score_{number}",
            score_range=bounds,
            observable=observable,
            edges=remaining_edges,
            merged_edges=tuple(edge for edge in edges if edge not in remaining_edges),
            samples={},
        )


def choose_channels(
    sample: WeightedSample,
    scores: Floats,
    columns: Mapping[str, Array],
    request: TemplateRequest,
    classes: tuple[str, ...] = (),
) -> list[Channel]:
    """Choose the channels of one method and their edges.

    Args:
        sample: The signal and background test rows.
        scores: The score of each row of `ScoredEvents`, with one column for each class in a multiclass run.
        columns: The spectators and variables by name.
        request: The binning options.
        classes: The class names of a multiclass run. A class that is never predicted gets no channel.

    Returns:
        The channels, without templates.
    """
    if not classes:
        return list(_split_by_score(sample, scores, columns, request))
    predicted = scores.argmax(axis=1)
    return [
        channel.model_copy(update={"name": make_identifier(name), "score_class": name})
        for index, name in enumerate(classes)
        if len((selected := _filter_rows(sample, predicted == index)).rows)
        for channel in _split_by_score(selected, scores[:, index], columns, request)
    ]
