"""The assignment of rows to the bins of a fit's channels."""

from collections.abc import Mapping, Sequence

import numpy as np

from hepmva.evaluation.records import Channel
from hepmva.utils.arrays import Array, Bools, Ints


def get_bin_slices(channels: Sequence[Channel]) -> list[slice]:
    """Return the flat bin indices of each of `channels`. The bins are numbered channel by channel."""
    stops = np.cumsum([channel.bin_count for channel in channels]).tolist()
    return [slice(stop - channel.bin_count, stop) for channel, stop in zip(channels, stops, strict=True)]


def select_score_range(scores: Array, score_range: tuple[float | None, float | None]) -> Bools:
    """Return whether each of `scores` is in a channel's `score_range`."""
    low, high = score_range
    # float64 bounds keep the comparison exact for float32 scores.
    return (scores >= np.float64(-np.inf if low is None else low)) & (
        scores < np.float64(np.inf if high is None else high)
    )


def assign_flat_bins(
    channels: Sequence[Channel], scores: Array, columns: Mapping[str, Array], classes: Sequence[str] = ()
) -> Ints:
    """Find the flat bin index of each row.

    Args:
        channels: The channels of one method.
        scores: The method's score of each row, with one column for each class in a multiclass run.
        columns: The spectators and variables by name. Only the channels' observable is used.
        classes: The class names of a multiclass run, in the order of the score columns.

    Returns:
        The indices, as in `get_bin_slices`. A row that is in no bin gets the total number of bins.
    """
    slices = get_bin_slices(channels)
    flat_bins = np.full(len(scores), slices[-1].stop, np.int64)
    predicted = scores.argmax(axis=1) if scores.ndim == 2 else None
    for channel, bins in zip(channels, slices, strict=True):
        index = None if channel.score_class is None else classes.index(channel.score_class)
        score = np.asarray(scores if index is None else scores[:, index], np.float64)
        is_selected = select_score_range(score, channel.score_range)
        if index is not None:
            is_selected &= predicted == index
        values = score
        if channel.observable is not None:
            values = np.asarray(columns[channel.observable], np.float64)
            is_selected &= (values >= channel.edges[0]) & (values < channel.edges[-1])
        flat_bins[is_selected] = bins.start + np.searchsorted(channel.edges[1:-1], values[is_selected], side="right")
    return flat_bins
