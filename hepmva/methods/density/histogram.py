"""The ratio of the classes' multidimensional histograms."""

import math
from typing import ClassVar, Literal, override

import numpy as np
from pydantic import Field

from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import FitResult, Learner
from hepmva.methods.preprocessing import ranks
from hepmva.predictors import cell_sums
from hepmva.predictors.diagnostics import Diagnostics
from hepmva.predictors.histograms import BinAxis, HistogramProduct, HistogramTable, count_cells, find_cells
from hepmva.utils.errors import InputError
from hepmva.utils.progress import Progress
from hepmva.utils.statistics import count_effective_events

_MAX_BINS = 1000


class HistogramLearner(Learner):
    """One histogram per class over all variables, with bins of equal weight along each axis."""

    tasks = ("binary", "multiclass")
    tuning_ranges: ClassVar = {"bins": {"low": 2, "high": 20, "log": True}}

    type: Literal["histogram"] = "histogram"
    bins: int | None = Field(
        None,
        ge=2,
        le=_MAX_BINS,
        description="The number of equal-weight bins per variable, besides one for missing values. "
        "By default as many as the number of training events supports.",
    )

    @override
    def fit(self, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
        variables = list(ranks.compute_ranks(data))
        has_missing = [bool(np.isnan(column).any()) for column in data.x.T]

        def create_axes(bins: int) -> tuple[BinAxis, ...]:
            return tuple(_create_axis(i, variable, bins, has_missing[i]) for i, variable in enumerate(variables))

        bins = self.bins or 2
        if self.bins is None:
            # With n events in d variables, bias and noise balance at about n^(d / (d + 2)) cells.
            varying_count = sum(len(variable.values) > 1 for variable in variables)
            effective_count = count_effective_events(data.weight)
            max_cell_count = min(effective_count ** (varying_count / (varying_count + 2)), effective_count / 8)
            while bins < _MAX_BINS and count_cells(create_axes(bins + 1)) <= max_cell_count:
                bins += 1
                if all(len(variable.values) <= bins for variable in variables):
                    break
        axes = create_axes(bins)
        cell_count = count_cells(axes)
        if cell_count > len(data.x):
            reducible = "variables or bins" if bins > 2 else "variables"
            raise InputError(
                f"a histogram of {len(axes)} variables with {bins} bins each has {_format_count(cell_count)} cells, "
                f"more than the {len(data.x):,} training events. Use fewer {reducible}, reduce the variables "
                "with the pca transform, or use knn or kde."
            )
        sums = cell_sums.sum_by_cell(find_cells(axes, data.x), cell_count, data.target, data.weight, len(data.classes))
        note = (
            f"The histogram has {' x '.join(str(axis.size) for axis in axes)} bins. "
            f"{np.mean(sums[:, -1] == 0):.0%} of its cells hold no training event."
        )
        diagnostics = Diagnostics(notes=(note,), against_overtraining="Use fewer bins or variables.")
        return FitResult(
            HistogramProduct((HistogramTable(axes, cell_sums.compute_log_probabilities(sums, sums)),)), diagnostics
        )


def _format_count(count: int) -> str:
    return f"{count:,}" if count < 10**12 else f"about 10^{math.log10(count):.0f}"


def _create_axis(column: int, variable: ranks.Ranks, bins: int, has_missing: bool) -> BinAxis:
    """Return bins of equal weight, or one bin per value if there are at most `bins` distinct values."""
    distinct_count = len(variable.values)
    if distinct_count <= bins:
        cuts = np.arange(distinct_count + 1)
    else:
        levels = np.arange(1, bins) / bins
        # An edge that falls inside a spike moves to its nearer side.
        indices = variable.find_quantile_indices(levels)
        below = np.where(indices > 0, variable.fractions[indices - 1], 0.0)
        after = levels > (below + variable.fractions[indices]) / 2 - 1e-9
        cuts = np.unique([0, *(indices + after).clip(1, distinct_count - 1), distinct_count])
    median_bin = int(np.searchsorted(cuts, variable.find_quantile_indices(np.array([0.5]))[0], "right")) - 1
    return BinAxis(column, variable.compute_edges(cuts), len(cuts) - 1 if has_missing else median_bin)
