"""Predictors that store training events as reference points, and score a query from the points near it.

A query that coincides with a point omits one of that point's events, so training events are always scored leave-
one-out. Events with equal values are merged into one point, from which an average event is omitted.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, override

import numpy as np

from hepmva.predictors import cell_sums, kd_tree
from hepmva.predictors.base import Form, Predictor, require
from hepmva.predictors.transforms import Lookup, require_finite
from hepmva.runtime.jit import kernel
from hepmva.utils.arrays import Array, Bools, Floats, Ints, Matrix

MAX_NEIGHBOURS = 10_000
BANDWIDTH_RANGE = (1e-6, 1e3)
# Keeps squared distances far inside float32's range.
_MAX_COORDINATE = 1e6


@dataclass(frozen=True, eq=False)
class MetricSpace(Form):
    """The coordinates in which distances are measured: an increasing function of each variable, times a scale."""

    form = "space"
    warp: Lookup
    missing: Floats
    """The value that replaces the output of `warp` where a variable is missing."""
    scale: Floats

    def __post_init__(self) -> None:
        require(isinstance(self.warp, Lookup), "a space needs a lookup")
        for array in (self.missing, self.scale):
            require_finite(array, 1, "a space's scales and coordinates for missing values")
            require(
                len(array) == self.input_count, "a space needs a scale and a missing-value coordinate for each variable"
            )
        extent = np.maximum(np.abs(self.warp.values).max(axis=1), np.abs(self.missing))
        require((self.scale > 0).all(), "a space's scales must be above 0")
        require((extent < _MAX_COORDINATE / self.scale).all(), "a space's coordinates are too large")

    @property
    @override
    def input_count(self) -> int:
        return self.warp.input_count

    def compute_coordinates(self, x: Matrix) -> Matrix:
        """Return the coordinates of the rows of `x`."""
        warped = self.warp.apply(x)
        np.copyto(warped, self.missing, where=np.isnan(warped))
        warped *= self.scale.astype(np.float32)
        return warped

    def compute_log_jacobian(self, x: Matrix) -> Floats:
        """Return the log Jacobian of the coordinates at `x`, over the variables that are not missing."""
        total = np.zeros(len(x))
        for column, knots, values, scale in zip(x.T, self.warp.knots, self.warp.values, self.scale, strict=True):
            dx = np.diff(knots)
            derivative = scale * np.diff(values) / np.where(dx > 0, dx, np.inf)
            derivative = np.pad(derivative, 1).clip(min=np.finfo(np.float64).tiny)
            total += np.where(np.isnan(column), 0.0, np.log(derivative)[np.searchsorted(knots, column, "right")])
        return total


@dataclass(frozen=True, eq=False)
class References(Form):
    """Distinct points, and the training events at each."""

    form = "references"
    space: MetricSpace
    points: Matrix
    """In the variables' own units, with NaN where missing."""
    counts: Ints
    tallies: Floats
    """Each point's weight sums, as in `cell_sums`. The mean weight is 1, and all classes have the same sum."""

    def __post_init__(self) -> None:
        require(isinstance(self.space, MetricSpace), "reference points need a space")
        require_finite(self.tallies, 2, "the reference points' weights")
        size = len(self.tallies)
        for array, dtype, shape in (
            (self.points, np.float32, (size, self.input_count)),
            (self.counts, np.int64, (size,)),
        ):
            valid = isinstance(array, np.ndarray) and array.dtype == dtype and array.shape == shape
            require(valid, "the reference points' arrays do not match")
        require(self.tallies.shape[1] > 2, "the reference points' weight sums are incomplete")
        require((self.counts > 0).all(), "a reference point has no events")
        require((np.abs(self.tallies) < 1e30).all(), "a reference point's weight is out of range")

    @property
    @override
    def input_count(self) -> int:
        return self.space.input_count

    @cached_property
    def tree(self) -> kd_tree.KDTree:
        return kd_tree.build_kd_tree(self.space.compute_coordinates(self.points))

    @cached_property
    def leaf_sums(self) -> kd_tree.Singles:
        return kd_tree.arrange_by_leaf(self.tree, self.tallies)

    @cached_property
    def density_references(self) -> Self:
        """A copy with missing values at the edge of the space, where they do not bias the density of the others."""
        space = self.space
        return replace(self, space=replace(space, missing=space.warp.values[:, 0]))


@dataclass(frozen=True, eq=False)
class _ReferencePredictor(Predictor):
    references: References
    gain: float = field(default=1.0, kw_only=True)
    """A factor on the log ratio, which compensates for its reduction by smoothing."""

    def __post_init__(self) -> None:
        require(isinstance(self.references, References), "the reference points are absent")
        require(isinstance(self.gain, float) and 0 < self.gain <= 100, "the gain is out of range")

    @property
    @override
    def input_count(self) -> int:
        return self.references.input_count

    @abstractmethod
    def sum_neighbourhood(self, queries: Matrix) -> Floats:
        """Return the weight sums of the events near each of `queries`, which are in the space's coordinates."""

    @override
    def predict_raw(self, x: Matrix) -> Floats:
        return self.gain * cell_sums.compute_logits(
            self.sum_neighbourhood(self.references.space.compute_coordinates(x))
        )

    @abstractmethod
    def _sum_with_log_volume(self, queries: Matrix, present: Bools) -> tuple[Floats, Floats]:
        """Return the weight sums, and the log of their volumes in the coordinates that are `present`."""

    @override
    def log_density(self, x: Matrix) -> Floats:
        references = self.references.density_references
        space = references.space
        weight_sums, log_volume = replace(self, references=references)._sum_with_log_volume(
            space.compute_coordinates(x), ~np.isnan(x)
        )
        sums = cell_sums.add_prior(weight_sums, cell_sums.MIN_EVENTS)
        fractions = sums * (sums.shape[1] / references.counts.sum())
        return np.asarray(np.log(fractions) + (space.compute_log_jacobian(x) - log_volume)[:, None])


@kernel
def _sum_neighbours(
    distances: Array, indices: Ints, counts: Ints, point_sums: Floats, k: int, falloff: float, out: Floats
) -> None:
    """Fill rows of (weight sums..., squared radius) from the nearest points that together hold k events."""
    for row in range(len(out)):
        used, events, radius = 0, 0, 0.0
        while events < k and used < distances.shape[1]:
            radius = distances[row, used]
            events += counts[indices[row, used]] - (radius == 0)
            used += 1
        for neighbour in range(used):
            point, distance = indices[row, neighbour], distances[row, neighbour]
            factor = math.exp(-falloff * distance / radius) if distance > 0 else 1 - 1 / counts[point]
            for column in range(point_sums.shape[1]):
                out[row, column] += factor * point_sums[point, column]
        out[row, -1] = radius


@dataclass(frozen=True, eq=False)
class Neighbours(_ReferencePredictor):
    """The k nearest events, each weighted by exp(-falloff d^2 / r^2), where r is the largest distance d."""

    form = "neighbours"
    k: int
    falloff: float

    def __post_init__(self) -> None:
        super().__post_init__()
        require(isinstance(self.k, int) and 1 <= self.k <= MAX_NEIGHBOURS, "k is out of range")
        require(isinstance(self.falloff, float) and 0 <= self.falloff <= 10, "the falloff is out of range")

    def sum_neighbourhoods(self, queries: Matrix, sizes: tuple[int, ...], falloff: float) -> Floats:
        """Sum the weights of the nearest events for several neighbourhood sizes in one search.

        Args:
            queries: Points in the space's coordinates.
            sizes: The numbers of neighbours.
            falloff: The decay of a neighbour's weight with distance.

        Returns:
            Shape (queries, sizes, columns): the weight sums, followed by the squared radius.
        """
        references = self.references
        tree, counts, point_sums = references.tree, references.counts, references.tallies

        def search(group: Matrix, query_leaves: Ints) -> Floats:
            distances, indices = kd_tree.find_nearest(tree, group, query_leaves, min(max(sizes) + 1, len(counts)))
            out = np.zeros((len(sizes), len(group), point_sums.shape[1] + 1))
            for size, rows in zip(sizes, out, strict=True):
                _sum_neighbours(distances, indices, counts, point_sums, size, falloff, rows)
            return out.transpose(1, 0, 2)

        return kd_tree.map_query_packets(tree, queries, search)

    @override
    def sum_neighbourhood(self, queries: Matrix) -> Floats:
        return self.sum_neighbourhoods(queries, (self.k,), self.falloff)[:, 0, :-1]

    @override
    def _sum_with_log_volume(self, queries: Matrix, present: Bools) -> tuple[Floats, Floats]:
        """Use the ball that contains the neighbours, without distance weighting."""
        ball = self.sum_neighbourhoods(queries, (self.k,), 0.0)[:, 0]
        dimensions = present.sum(axis=1)
        log_gamma = np.array([math.lgamma(n / 2 + 1) for n in range(self.input_count + 1)])
        # Where k events coincide with the query, the radius is 0 and the density diverges.
        log_area = np.log(math.pi * ball[:, -1].clip(min=1e-12))
        return ball[:, :-1], dimensions / 2 * log_area - log_gamma[dimensions]


@dataclass(frozen=True, eq=False)
class NeighbourMean(Predictor):
    """A regression: `centre` plus `factor` times the mean target of the neighbours."""

    form = "neighbour_mean"
    neighbours: Neighbours
    centre: float
    factor: float

    def __post_init__(self) -> None:
        valid = isinstance(self.neighbours, Neighbours) and self.neighbours.references.tallies.shape[1] == 3
        require(valid, "a mean of neighbours needs their targets")
        require_finite(np.array([self.centre, self.factor]), 1, "the target's centre and scale")

    @property
    @override
    def input_count(self) -> int:
        return self.neighbours.input_count

    @override
    def predict_raw(self, x: Matrix) -> Floats:
        weight_sums = self.neighbours.sum_neighbourhood(self.neighbours.references.space.compute_coordinates(x))
        return self.centre + self.factor * cell_sums.compute_mean_target(weight_sums)[:, None]


@dataclass(frozen=True, eq=False)
class KernelDensity(_ReferencePredictor):
    """A Gaussian of width `bandwidth` on every event."""

    form = "kernels"
    bandwidth: float

    def __post_init__(self) -> None:
        super().__post_init__()
        valid = isinstance(self.bandwidth, float) and BANDWIDTH_RANGE[0] <= self.bandwidth <= BANDWIDTH_RANGE[1]
        require(valid, "the bandwidth is out of range")

    def _sum_kernels(self, queries: Matrix) -> Floats:
        """Return rows of (weight sums..., log height), with the sums relative to the nearest kernel's height."""
        references = self.references
        tree, arranged = references.tree, references.leaf_sums

        def search(group: Matrix, query_leaves: Ints) -> Floats:
            sums, min_distance, coincident = kd_tree.sum_gaussians(tree, group, query_leaves, arranged, self.bandwidth)
            log_height = -0.5 * min_distance / self.bandwidth**2
            repeated = np.flatnonzero((coincident >= 0) & (references.counts[coincident] > 1))
            if len(repeated):
                others = references.tallies[coincident[repeated]] * (
                    1 - 1 / references.counts[coincident[repeated], None]
                )
                sums[repeated] = sums[repeated] * np.exp(log_height[repeated, None]) + others
                log_height[repeated] = 0.0
            return np.column_stack((sums, log_height))

        return kd_tree.map_query_packets(tree, queries, search)

    @override
    def sum_neighbourhood(self, queries: Matrix) -> Floats:
        return self._sum_kernels(queries)[:, :-1]

    @override
    def _sum_with_log_volume(self, queries: Matrix, present: Bools) -> tuple[Floats, Floats]:
        """Use the kernel estimate, contracted about the median to remove the variance that the kernels add.

        A variable that does not separate the classes has wide kernels, which would otherwise flatten it.
        """
        stretch = np.where(present, np.hypot(1.0, self.bandwidth / self.references.space.scale), 1.0)
        sums = self._sum_kernels((queries * stretch).astype(np.float32))
        log_widths = np.log(math.sqrt(2 * math.pi) * self.bandwidth / stretch)
        return sums[:, :-1], (log_widths * present).sum(axis=1) - sums[:, -1]
