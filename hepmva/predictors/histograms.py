"""Predictors that look each class's density up in histograms."""

import math
from dataclasses import dataclass
from typing import override

import numpy as np

from hepmva.predictors.base import Form, Predictor, require
from hepmva.predictors.transforms import require_finite
from hepmva.runtime import threads
from hepmva.utils.arrays import Array, Floats, Ints, Matrix

_BLOCK_SIZE = 1 << 14
# Beyond the outer edges a density falls by a factor e in this fraction of the outer bin's width.
_TAIL_FRACTION = 1e-3


@dataclass(frozen=True, eq=False)
class BinAxis(Form):
    """The bins of one variable. Each includes its lower edge, and the outer two include under- and overflow."""

    form = "axis"
    column: int
    edges: Floats
    missing: int
    """The bin of missing values: an ordinary one, or one more after the last."""

    def __post_init__(self) -> None:
        require_finite(self.edges, 1, "a table's edges")
        require(len(self.edges) > 1 and (np.diff(self.edges) > 0).all(), "a table's edges must be increasing")
        require(isinstance(self.column, int) and self.column >= 0, "a table's axis names no column")
        valid = isinstance(self.missing, int) and 0 <= self.missing < len(self.edges)
        require(valid, "a table has no bin for missing values")

    @property
    @override
    def input_count(self) -> int:
        return self.column + 1

    @property
    def size(self) -> int:
        return max(len(self.edges) - 1, self.missing + 1)

    def find_bins(self, x: Matrix) -> Ints:
        """Return the bin index of each row of `x`."""
        values = x[:, self.column].astype(np.float64)
        bins = self.edges[1:-1].searchsorted(values, "right")
        bins[np.isnan(values)] = self.missing
        return bins

    def compute_log_widths(self, x: Matrix) -> Floats:
        """Return the log of the divisor that turns a bin's probability into a density at `x`, or 0 if missing."""
        values = x[:, self.column]
        widths = np.append(np.diff(self.edges), 1.0)[self.find_bins(x)]
        overshoot = np.abs(values - np.clip(values, self.edges[0], self.edges[-1]))
        return np.where(np.isnan(values), 0.0, np.log(widths) + overshoot / (_TAIL_FRACTION * widths))


@dataclass(frozen=True, eq=False)
class HistogramTable(Form):
    """A histogram of each class in some of the variables."""

    form = "table"
    axes: tuple[BinAxis, ...]
    log_probability: Floats
    """Shape (cells, classes). The last axis's bin changes fastest."""

    def __post_init__(self) -> None:
        require(self.axes and all(isinstance(axis, BinAxis) for axis in self.axes), "a table needs axes")
        require_finite(self.log_probability, 2, "a table's contents")
        require(len(self.log_probability) == count_cells(self.axes), "a table does not match its axes")

    @property
    @override
    def input_count(self) -> int:
        return max(axis.input_count for axis in self.axes)


def count_cells(axes: tuple[BinAxis, ...]) -> int:
    """Return the number of cells of a table with these `axes`."""
    return math.prod(axis.size for axis in axes)


def find_cells(axes: tuple[BinAxis, ...], x: Matrix) -> Ints:
    """Return the cell index of each row of `x` in a table with these `axes`."""
    cell = axes[0].find_bins(x)
    for axis in axes[1:]:
        cell = cell * axis.size + axis.find_bins(x)
    return cell


@dataclass(frozen=True, eq=False)
class HistogramProduct(Predictor):
    """The product of histograms, each of its own variables."""

    form = "tables"
    tables: tuple[HistogramTable, ...]

    def __post_init__(self) -> None:
        require(self.tables and all(isinstance(table, HistogramTable) for table in self.tables), "there are no tables")
        columns = sorted(axis.column for table in self.tables for axis in table.axes)
        require(columns == list(range(len(columns))), "each variable must be in exactly one table")
        classes = {table.log_probability.shape[1] for table in self.tables}
        require(len(classes) == 1 and min(classes) > 1, "the tables need the same two or more classes")

    @property
    @override
    def input_count(self) -> int:
        return max(table.input_count for table in self.tables)

    def _sum_log_probabilities(self, x: Matrix) -> Floats:
        total: Array = np.zeros((len(x), self.tables[0].log_probability.shape[1]))

        def add_block(block: slice) -> None:
            for table in self.tables:
                total[block] += table.log_probability.take(find_cells(table.axes, x[block]), axis=0)

        threads.parallel_map(add_block, threads.split_into_blocks(len(x), _BLOCK_SIZE))
        return total

    @override
    def predict_raw(self, x: Matrix) -> Floats:
        total = self._sum_log_probabilities(x)
        return np.diff(total, axis=1) if total.shape[1] == 2 else total

    @override
    def log_density(self, x: Matrix) -> Floats:
        log_volume = np.sum([axis.compute_log_widths(x) for table in self.tables for axis in table.axes], axis=0)
        return np.asarray(self._sum_log_probabilities(x) - log_volume[:, None])
