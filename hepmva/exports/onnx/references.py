"""Nearest neighbours and kernel sums, by brute force because ONNX cannot traverse a k-d tree."""

import math
from collections.abc import Iterable

import numpy as np

from hepmva.exports.onnx.forms import FLOAT32_MAX, to_finite_float32
from hepmva.exports.onnx.graph import Tensor, concat, where, write_form
from hepmva.predictors import cell_sums, kd_tree
from hepmva.predictors.references import KernelDensity, MetricSpace, NeighbourMean, Neighbours
from hepmva.runtime import simd
from hepmva.utils.arrays import Ints


@write_form.register
def _write_metric_space(form: MetricSpace, x: Tensor) -> Tensor:
    warped = write_form(form.warp, x)
    return where(warped.is_nan(), form.missing.astype(np.float32), warped) * form.scale.astype(np.float32)


def _sum_squares(differences: Iterable[Tensor]) -> Tensor:
    """Round to float32 after each term, as hepmva does, so that the same points tie."""
    first, *others = (difference.to_float64() for difference in differences)
    total = (first * first).cast(np.float32)
    for difference in others:
        total = (total.to_float64() + difference * difference).cast(np.float32)
    return total


def _compute_logits(totals: Tensor, classes: int) -> Tensor:
    sums = totals.take(np.arange(classes), axis=1).apply("Max", 0.0)
    squares = totals.take(np.array([classes]), axis=1).apply("Max", cell_sums.TINY)
    sums += squares / sums.sum(1).apply("Max", squares.apply("Sqrt")) / classes
    return sums.apply("Log") @ np.array([[-1.0], [1.0]]) if classes == 2 else (sums / sums.sum(1)).apply("Log")


def _sum_neighbours(form: Neighbours, x: Tensor) -> Tensor:
    references = form.references
    columns = references.space.compute_coordinates(references.points).T

    def sum_query(query: Tensor) -> Tensor:
        all_distances = _sum_squares(query.take(index) - column for index, column in enumerate(columns))
        nearest, rows = all_distances.find_smallest(min(form.k + 1, len(references.counts)))
        distance, counts = nearest.to_float64(), rows.index_into(references.counts).to_float64()
        events = where(distance > 0, counts, counts - 1)
        is_used = events.apply("CumSum", np.array(0), exclusive=1) < form.k
        radius = where(is_used, distance, 0.0).max(0)
        weight = where(distance > 0, (distance * -form.falloff / radius).apply("Exp"), events / counts)
        return (where(is_used, weight, 0.0).expand_dims(1) * rows.index_into(references.tallies)).sum(0, False)

    return write_form(references.space, x).map_rows(sum_query)


@write_form.register
def _write_neighbours(form: Neighbours, x: Tensor) -> Tensor:
    return _compute_logits(_sum_neighbours(form, x), form.references.tallies.shape[1] - 1) * form.gain


@write_form.register
def _write_neighbour_mean(form: NeighbourMean, x: Tensor) -> Tensor:
    totals = _sum_neighbours(form.neighbours, x)
    total, weight, squares = (totals.take(np.array([column]), axis=1) for column in range(3))
    error = squares.apply("Max", cell_sums.TINY).apply("Sqrt")
    return total / weight.apply("Max", error / 2) * form.factor + form.centre


def _get_visiting_order(tree: kd_tree.KDTree) -> Ints:
    """Return the leaves in the order in which the kernel sums of `kd_tree` visit them."""
    nodes = np.ones(1, np.int64)
    while nodes[0] < len(tree.axis):
        first = 2 * nodes + (tree.low[1, tree.axis[nodes]] >= tree.cut[nodes])
        nodes = np.column_stack((first, first ^ 1)).ravel()
    return nodes - len(tree.axis)


def _find_leaf(tree: kd_tree.KDTree, query: Tensor) -> Tensor:
    node = query.graph.constant(np.ones(1, np.int64))
    axis, cut = query.graph.constant(tree.axis.astype(np.int64)), query.graph.constant(tree.cut)
    for _ in range(len(tree.axis).bit_length() - 1):
        node = node * 2 + (query.take(axis.take(node)) >= cut.take(node)).cast(np.int64)
    return node - len(tree.axis)


def _accumulate_min(values: Tensor, count: int) -> Tensor:
    for level in range(count.bit_length()):
        values = values.apply("Min", values.take(np.maximum(np.arange(count) - 2**level, 0)))
    return values


def _exp2(exponent: Tensor) -> Tensor:
    power = exponent.to_float64().apply("Max", -simd.MAX_NEGATIVE_EXPONENT)
    integer_part = power.cast(np.float32).apply("Floor").to_float64()
    remainder, polynomial = power - integer_part, power.graph.constant(simd.EXP2_POLYNOMIAL[0])
    for coefficient in simd.EXP2_POLYNOMIAL[1:]:
        polynomial = polynomial * remainder + coefficient
    return polynomial * (integer_part * math.log(2)).apply("Exp")


def _sum_kernels(form: KernelDensity, query: Tensor) -> Tensor:
    """Sum the kernels over the same leaves as hepmva, since skipped leaves affect scores by 1e-5."""
    references, tree = form.references, form.references.tree
    leaves, rate = len(tree.axis), -0.5 / math.log(2) / form.bandwidth**2
    values = [query.take(variable) for variable in range(form.input_count)]
    query_leaf = _find_leaf(tree, query)
    order = concat([query_leaf, query.graph.constant(_get_visiting_order(tree))], axis=0)
    gaps = _sum_squares(
        (low - value).apply("Max", value - high, 0.0)
        for value, low, high in zip(
            values, map(query.graph.constant, tree.low[leaves:].T), tree.high[leaves:].T, strict=True
        )
    )
    points = tree.points.transpose(1, 0, 2)
    distance = _sum_squares(value - coordinates for value, coordinates in zip(values, points, strict=True)).take(order)
    rows = order.index_into(tree.rows.astype(np.int64))
    is_identical = distance.compare("Equal", 0.0)
    distance = where(is_identical, np.inf, distance)
    min_distance = _accumulate_min(distance.apply("ReduceMin", axes=[1]).apply("Min", FLOAT32_MAX), leaves + 1)
    max_distance = to_finite_float32(
        min_distance.take(np.maximum(np.arange(leaves + 1) - 1, 0)).to_float64() - kd_tree.KERNEL_CUTOFF_EXPONENT / rate
    )
    is_first = query.graph.constant(np.arange(leaves + 1) == 0)
    is_new = (is_first | order.compare("Equal", query_leaf).apply("Not")).expand_dims(1)
    is_summed = is_new & (gaps.take(order).expand_dims(1) <= max_distance) & (distance < np.inf)
    # Kernels are relative to the nearest point, which is at distance 0 if several events equal the query.
    counts = rows.index_into(references.counts).to_float64()
    identical_weights = where(is_identical & is_new, 1 - 1 / counts, 0.0)
    nearest = where(identical_weights.any(1).any(0), 0.0, min_distance.take(np.array([leaves])).to_float64())
    kernel_values = _exp2((distance - min_distance) * rate) * (
        (min_distance.to_float64() - nearest) * (rate * math.log(2))
    ).apply("Exp")
    weights = (where(is_summed, kernel_values, 0.0) + identical_weights).expand_dims(2)
    return (weights * rows.index_into(references.tallies)).sum(0, False).sum(0, False)


@write_form.register
def _write_kernel_density(form: KernelDensity, x: Tensor) -> Tensor:
    totals = write_form(form.references.space, x).map_rows(lambda query: _sum_kernels(form, query))
    return _compute_logits(totals, form.references.tallies.shape[1] - 1) * form.gain
