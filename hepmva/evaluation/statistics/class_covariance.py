"""The covariance of the signal and background histograms when the classes share events, as sWeighted ones do."""

from itertools import product

import numpy as np

from hepmva.evaluation.statistics.weighted_sample import WeightedSample
from hepmva.utils.arrays import Floats, Ints


def compute_class_covariance(
    sample: WeightedSample, signal_bins: Ints, background_bins: Ints, bin_count: int
) -> Floats:
    """Compute the cross terms of the formula in `weighted_sample` for all pairs of bins.

    Args:
        sample: The rows of both classes.
        signal_bins: The bin index of each signal row. Rows with index `bin_count` are in no bin.
        background_bins: The same for the background rows.
        bin_count: The number of bins.

    Returns:
        The covariance of each signal bin's yield (first axis) with each background bin's (second axis).
    """
    covariance = np.zeros((bin_count + 1, bin_count + 1))
    if not sample.has_shared_events:
        return covariance[:-1, :-1]
    from scipy.sparse import csc_array  # Slow to import, and only shared events need it.

    events, event_index = np.unique(sample.event_numbers, return_inverse=True)
    signal, background = (
        [
            (rows, csc_array((rows.weight, (event_index[rows.rows], part)), shape=(len(events), bin_count + 1)))
            for rows, part in class_rows.split(bins)
        ]
        for class_rows, bins in zip(sample.classes, (signal_bins, background_bins), strict=True)
    )
    for (first, first_weights), (second, second_weights) in product(signal, background):
        products = (first_weights.T @ second_weights).toarray()
        first_means = first_weights.sum(axis=0) * first.inverse_total
        second_means = second_weights.sum(axis=0) * second.inverse_total
        covariance += (
            products
            - (1 - first.coverage) * np.outer(products.sum(axis=1), second_means)
            - (1 - second.coverage) * np.outer(first_means, products.sum(axis=0))
            + (1 - (first.coverage + second.coverage) / 2) * products.sum() * np.outer(first_means, second_means)
        )
    return covariance[:-1, :-1]
