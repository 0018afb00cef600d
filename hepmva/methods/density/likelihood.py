"""The projective likelihood: a product of smoothed one-dimensional histogram ratios."""

import hashlib
from typing import ClassVar, Literal, override

import numpy as np
from pydantic import Field

from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import FitResult, Learner
from hepmva.methods.preprocessing import ranks
from hepmva.predictors import cell_sums
from hepmva.predictors.diagnostics import Diagnostics, Marginal
from hepmva.predictors.histograms import BinAxis, HistogramProduct, HistogramTable
from hepmva.runtime import threads
from hepmva.utils.arrays import Bools, Floats
from hepmva.utils.progress import Progress
from hepmva.utils.statistics import count_effective_events

_WIDTHS = 2.0 ** np.arange(-6.0, 2.1, 0.5)
# Bins hold the smallest fraction of events in the tails. The outermost begin at this normal score.
_TAIL_SCORE = 3.5


class LikelihoodLearner(Learner):
    """The product of each variable's smoothed histogram, per class."""

    tasks = ("binary", "multiclass")
    tuning_ranges: ClassVar = {
        "bins": {"low": 8, "high": 200, "log": True},
        "transform": [[], ["decorrelate"], ["gaussianise", "decorrelate"]],
    }

    type: Literal["likelihood"] = "likelihood"
    bins: int | None = Field(
        None,
        ge=2,
        le=500,
        description="Bins for each variable, besides those of spikes and missing values. "
        "By default 16 to 200, growing with the number of events.",
    )
    smoothing: float | None = Field(
        None,
        ge=0,
        le=10,
        description="The width of the smoothing kernel, in standard deviations of the variable once it is "
        "mapped to a Gaussian; 0 for none. By default chosen for each variable from the training events.",
    )

    @override
    def fit(self, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
        bins = self.bins or int(np.clip(np.sqrt(count_effective_events(data.weight)), 16, 200))
        widths = _WIDTHS if self.smoothing is None else np.array([self.smoothing])
        tables, factors, seen_digests = [], [], set[bytes]()
        variables = enumerate(ranks.compute_ranks(data))
        for table, special_bins in threads.parallel_imap(
            lambda variable: _fit_table(data, *variable, bins, widths), variables
        ):
            tables.append(table)
            factors.append(
                _condition_table(
                    table, [bin_index for digest, bin_index in special_bins.items() if digest in seen_digests]
                )
            )
            seen_digests |= special_bins.keys()
            progress(len(tables) / data.x.shape[1])
        diagnostics = Diagnostics(
            marginals=tuple(map(_create_marginal, tables)) if data.task == "binary" else (),
            against_overtraining="Raise smoothing, or use fewer bins.",
        )
        return FitResult(HistogramProduct(tuple(factors)), diagnostics)


def _condition_table(table: HistogramTable, known_bins: list[int]) -> HistogramTable:
    """Condition on `known_bins`, so that variables that are missing together (a jet's) count only once."""
    if not known_bins:
        return table
    others = np.delete(table.log_probability, known_bins, axis=0)
    conditional = table.log_probability - np.logaddexp.reduce(others, axis=0, initial=-700.0)
    conditional[known_bins] = 0.0
    return HistogramTable(table.axes, conditional)


def _fit_table(
    data: TrainingSet, column: int, variable: ranks.Ranks, bins: int, widths: Floats
) -> tuple[HistogramTable, dict[bytes, int]]:
    """Return a variable's smoothed histogram, and its missing-value and spike bins by a digest of their rows."""
    spikes = variable.is_spike
    # Half the edges are evenly spaced in quantile, and half in normal score, which resolves the tails.
    scores = np.linspace(-_TAIL_SCORE, _TAIL_SCORE, 2001)
    levels = ranks.compute_normal_cdf(scores)
    levels = np.interp(np.arange(1, bins) / bins, (levels + np.linspace(0, 1, len(levels))) / 2, levels)
    # A spike's neighbours get their own bins, which cover the gap between a sentinel and the real values.
    around_spikes = np.flatnonzero(spikes)[:, None] + np.arange(-1, 3)
    cuts = np.concatenate(([0, len(spikes)], variable.find_quantile_indices(levels) + 1, around_spikes.ravel()))
    cuts = np.unique(cuts.clip(0, len(spikes)))
    axis = BinAxis(column, variable.compute_edges(cuts), len(cuts) - 1)

    class_count = len(data.classes)
    bin_index = axis.find_bins(data.x)
    cell = class_count * bin_index + data.target
    sums = np.bincount(cell, data.weight, class_count * axis.size).reshape(-1, class_count)
    squares = np.bincount(cell, data.weight**2, class_count * axis.size).reshape(-1, class_count).astype(np.float64)
    bin_sums = np.column_stack((sums, squares.sum(axis=1)))
    smoothed = bin_sums.copy()
    positions = variable.compute_normal_scores(cuts[:-1], cuts[1:])
    smoothed[:-1] = _smooth_bins(bin_sums[:-1], squares[:-1], positions, spikes[cuts[:-1]], widths)
    special_bins = np.flatnonzero(np.append(spikes[cuts[:-1]], True) & (bin_sums[:, -1] > 0))
    digests = {
        hashlib.sha256(np.packbits(bin_index == special_bin).data).digest(): int(special_bin)
        for special_bin in special_bins
    }
    return HistogramTable((axis,), cell_sums.compute_log_probabilities(bin_sums, smoothed)), digests


def _smooth_bins(bin_sums: Floats, squares: Floats, positions: Floats, spikes: Bools, widths: Floats) -> Floats:
    """Smooth the bins' sums with the Gaussian kernel of lowest estimated test loss.

    Each width is tried with and without the spikes, because a sentinel is unrelated to its neighbours
    but the values of a count are not. The criterion is the log loss plus its expected optimism,
    Takeuchi's criterion, which is leave-one-out validation to first order.
    """
    gaps = np.subtract.outer(positions, positions) / widths.clip(min=1e-12)[:, None, None]
    kernels = np.exp(-0.5 * np.minimum(gaps**2, 200.0))
    if spikes.any():
        is_coupled = np.outer(~spikes, ~spikes) | np.eye(len(spikes), dtype=bool)
        kernels = np.concatenate((kernels, kernels * is_coupled))
    candidates = np.einsum("kij,cj->kic", kernels, np.ascontiguousarray(bin_sums.T))
    sums = cell_sums.add_prior(candidates)
    fractions = sums / sums.sum(axis=2, keepdims=True)
    optimism = squares * (1 - fractions) / sums
    losses = (optimism - bin_sums[:, :-1] * np.log(fractions)).sum(axis=(1, 2))
    return np.asarray(candidates[losses.argmin()])


def _create_marginal(table: HistogramTable) -> Marginal:
    edges = table.axes[0].edges
    background, signal = (np.exp(table.log_probability[:-1].T) / np.diff(edges)).tolist()
    return Marginal(edges=edges.tolist(), background=background, signal=signal)
