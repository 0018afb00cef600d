"""A k-d tree whose leaves fill a vector, searched for a packet of nearby queries at a time.

One vector operation compares a node's box with all the queries of a packet, and another compares
one query with all the points of a leaf. Where many variables leave nothing to prune, this becomes a
cache-blocked exhaustive search. No query's result depends on the others in its packet.

Node 1 is the root, node n has the children 2n and 2n + 1, and the leaves come last. All distances
are squared.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepmva.runtime import simd, threads
from hepmva.runtime.jit import kernel
from hepmva.runtime.simd import PARTIAL_SUM_COUNT, SIMD_WIDTH
from hepmva.utils.arrays import Array, Floats, Ints, Matrix

Singles = NDArray[np.float32]

_MAX_DISTANCE = float(np.finfo(np.float32).max)
_INDEX_MASK = (1 << 32) - 1
# A Gaussian sum may omit points whose kernel value is below 2^-14 of the nearest point's.
KERNEL_CUTOFF_EXPONENT = 14.0
_TASK_QUERIES = 16 * SIMD_WIDTH


class KDTree(NamedTuple):
    """A complete binary tree over points, with a bounding box for each node."""

    points: Singles
    """Shape (leaves, variables, SIMD_WIDTH). Unused lanes are at infinity."""
    rows: Ints
    """Shape (leaves, SIMD_WIDTH): each point's row in the matrix that the tree was built from."""
    low: Singles
    """Shape (nodes, variables): the lower corner of each node's bounding box."""
    high: Singles
    axis: Ints
    """For each inner node, the variable that it splits."""
    cut: Singles


def _copy_aligned(array: Singles) -> Singles:
    """Return a copy that starts on a cache line, so that no vector load spans two lines."""
    buffer = np.empty(array.size + 16, np.float32)
    start = -buffer.ctypes.data % 64 // 4
    copy = buffer[start : start + array.size].reshape(array.shape)
    copy[...] = array
    return copy


def _tile_by_leaf(columns: Array, leaves: int, fill: float) -> Singles:
    """Lay (columns, points) out as (leaves, columns, SIMD_WIDTH)."""
    padded = np.full((len(columns), leaves * SIMD_WIDTH), fill, np.float32)
    padded[:, : columns.shape[1]] = columns
    return _copy_aligned(padded.reshape(len(columns), leaves, SIMD_WIDTH).transpose(1, 0, 2))


def build_kd_tree(points: Matrix) -> KDTree:
    """Build the tree of `points` level by level, splitting on the variable of largest variance."""
    count, variables = points.shape
    depth = ((count - 1) // SIMD_WIDTH).bit_length()
    leaves = 1 << depth
    axis, cut = np.zeros(leaves, np.intp), np.full(leaves, np.inf, np.float32)
    order = np.arange(count)
    for level in range(depth):
        span = SIMD_WIDTH * (leaves >> level)
        nodes = -(-count // span)
        # SIMD_WIDTH of a node's points suffice to estimate its variances.
        sample = order[np.arange(0, nodes * span, span // SIMD_WIDTH).clip(max=count - 1)]
        widest = points[sample].reshape(nodes, SIMD_WIDTH, variables).var(axis=1).argmax(axis=1)
        values = points.ravel()[order * variables + widest.repeat(span)[:count]]
        keys = np.full(nodes * span, np.iinfo(np.int64).max)
        keys[:count] = (values - values.min()).view(np.int32).astype(np.int64) << 32 | order
        keys.reshape(nodes, span).sort(axis=1)
        order = keys[:count] & _INDEX_MASK
        middles, first = order[span // 2 :: span], 1 << level
        axis[first : first + nodes] = widest
        cut[first : first + len(middles)] = points[middles, widest[: len(middles)]]

    tiles = _tile_by_leaf(points[order].T, leaves, np.inf)
    low, high = np.zeros((2, 2 * leaves, variables), np.float32)
    low[leaves:], high[leaves:] = tiles.min(axis=2), np.where(tiles < np.inf, tiles, -np.inf).max(axis=2)
    for first in (1 << level for level in reversed(range(depth))):
        low[first : 2 * first] = low[2 * first : 4 * first].reshape(first, 2, variables).min(axis=1)
        high[first : 2 * first] = high[2 * first : 4 * first].reshape(first, 2, variables).max(axis=1)
    rows = np.pad(order, (0, leaves * SIMD_WIDTH - count)).reshape(leaves, SIMD_WIDTH)
    return KDTree(tiles, rows, low, high, axis, cut)


def arrange_by_leaf(tree: KDTree, values: Floats) -> Singles:
    """Arrange `values` of shape (points, columns) in the leaf layout of `tree`, for `sum_gaussians`."""
    return _tile_by_leaf(values[tree.rows.ravel()[: len(values)]].T, len(tree.rows), 0.0)


@kernel
def _find_query_leaves(queries: Matrix, axis: Ints, cut: Singles, query_leaves: Ints) -> None:
    for row in range(len(queries)):
        node = 1
        while node < len(axis):
            node = 2 * node + (queries[row, axis[node]] >= cut[node])
        query_leaves[row] = node


@kernel
def _find_next_leaf(tree: KDTree, packet: Singles, radius: Singles, reference: Singles, node: int) -> tuple[int, int]:
    """Return the next leaf after `node` within `radius` of any query, and their bit mask, or 0 at the end."""
    # Node 0 starts the traversal. Of two children, the one on the side of `reference` is visited first.
    descending = node == 0
    node += descending
    while True:
        if not descending:
            while node > 1 and node & 1 != (reference[tree.axis[node >> 1]] >= tree.cut[node >> 1]):
                node >>= 1
            if node == 1:
                return 0, 0
            node ^= 1
        distance = zero = simd.broadcast_scalar(0.0)
        for variable in range(len(packet)):
            values = simd.load(packet, variable)
            below = simd.subtract(simd.broadcast_scalar(tree.low[node, variable]), values)
            above = simd.subtract(values, simd.broadcast_scalar(tree.high[node, variable]))
            distance = simd.add_square(distance, simd.maximum(simd.maximum(below, above), zero))
        active_mask = simd.compare_less_equal(distance, simd.load(radius, 0))
        descending = active_mask != 0
        if descending:
            if node >= len(tree.axis):
                return node, active_mask
            node = 2 * node + (reference[tree.axis[node]] >= tree.cut[node])


@kernel
def _compute_distances(points: Singles, leaf: int, packet: Singles, query: int) -> Any:
    distance = simd.broadcast_scalar(0.0)
    for variable in range(len(packet)):
        values = simd.load(points, leaf * len(packet) + variable)
        distance = simd.add_square(distance, simd.subtract(values, simd.broadcast_scalar(packet[variable, query])))
    return distance


@kernel
def _partition_keys(keys: Ints, row: int, size: int, k: int) -> None:
    """Move the smallest k of a row's first `size` keys to the front, with the greatest of them last."""
    low: Any = 0
    high: Any = size - 1
    while low < high:
        # Using the k-th key as the pivot shortens the search where the keys are partly in order.
        pivot = keys[row, k - 1]
        keys[row, k - 1] = keys[row, high]
        split = np.uint64(low)
        # Always swapping is quicker than a branch that cannot be predicted.
        for index in range(np.uint64(low), np.uint64(high)):
            key = keys[row, index]
            keys[row, index] = keys[row, split]
            keys[row, split] = key
            split += np.uint64(key < pivot)
        keys[row, high] = keys[row, split]
        keys[row, split] = pivot
        if split >= k - 1:
            high = np.int64(split) - 1
        if split <= k - 1:
            low = np.int64(split) + 1


@kernel
def _search_nearest(
    tree: KDTree,
    queries: Matrix,
    packets: Singles,
    query_leaves: Ints,
    scratch: Singles,
    candidate_counts: Ints,
    keys: Ints,
    out: Ints,
) -> None:
    """Find each query's k smallest keys. A key packs a distance and then an index, so there are no ties."""
    radius, k = scratch[1], out.shape[1]
    for start in range(0, len(query_leaves), SIMD_WIDTH):
        packet, size = packets[start // SIMD_WIDTH], min(SIMD_WIDTH, len(query_leaves) - start)
        reference = queries[start + size // 2]
        for query in range(SIMD_WIDTH):
            radius[query], candidate_counts[query] = _MAX_DISTANCE if query < size else -1.0, 0
        # Each query begins in its own leaf, which immediately gives it a small radius.
        node: Any = np.int64(0)
        active_mask = simd.compare_less_equal(simd.broadcast_scalar(0.0), simd.load(radius, 0))
        while active_mask:
            while active_mask:
                query = simd.find_first_lane(active_mask)
                active_mask &= active_mask - 1
                if node == query_leaves[start + query]:
                    continue
                leaf = (node if node else query_leaves[start + query]) - len(tree.axis)
                distance = _compute_distances(tree.points, leaf, packet, query)
                closer = simd.compare_less_equal(distance, simd.broadcast_scalar(radius[query]))
                if closer:
                    simd.store(scratch, 0, distance)
                    count = candidate_counts[query]
                    while closer:
                        lane = simd.find_first_lane(closer)
                        closer &= closer - 1
                        keys[query, count] = simd.to_bits(scratch[0, lane]) | tree.rows[leaf, lane]
                        count += 1
                    # Candidates accumulate in `keys`, and are reduced to k whenever there are twice as many.
                    if count >= 2 * k:
                        _partition_keys(keys, query, count, k)
                        radius[query], count = simd.from_bits(keys[query, k - 1]), k
                    candidate_counts[query] = count
            node, active_mask = _find_next_leaf(tree, packet, radius, reference, node)
        for query in range(size):
            _partition_keys(keys, query, candidate_counts[query], k)
            for index in range(k):
                out[start + query, index] = keys[query, index]


@kernel
def _accumulate_gaussians(
    tree: KDTree,
    values: Singles,
    rate: float,
    packets: Singles,
    query_leaves: Ints,
    scratch: Singles,
    min_distance: Singles,
    coincident: Ints,
    sums: Singles,
) -> None:
    """Sum values * 2^(rate * (distance - min_distance)), rescaling whenever a nearer point is found."""
    radius, columns = scratch[1], values.shape[1]
    # With a fixed reference point, every packet sums the leaves in the same order.
    reference = tree.low[1]
    for start in range(0, len(query_leaves), SIMD_WIDTH):
        packet = packets[start // SIMD_WIDTH]
        for query in range(SIMD_WIDTH):
            radius[query] = _MAX_DISTANCE if start + query < len(query_leaves) else -1.0
        node: Any = np.int64(0)
        active_mask = simd.compare_less_equal(simd.broadcast_scalar(0.0), simd.load(radius, 0))
        while active_mask:
            while active_mask:
                query = simd.find_first_lane(active_mask)
                active_mask &= active_mask - 1
                row = start + query
                if node == query_leaves[row]:
                    continue
                leaf = (node if node else query_leaves[row]) - len(tree.axis)
                distance = _compute_distances(tree.points, leaf, packet, query)
                closer = simd.compare_less_equal(distance, simd.broadcast_scalar(min_distance[row]))
                if closer:
                    simd.store(scratch, 0, distance)
                    previous_min = min_distance[row]
                    while closer:
                        lane = simd.find_first_lane(closer)
                        closer &= closer - 1
                        if scratch[0, lane] == 0:
                            coincident[row], scratch[0, lane] = tree.rows[leaf, lane], np.inf
                        elif scratch[0, lane] < min_distance[row]:
                            min_distance[row] = scratch[0, lane]
                    shrink = math.exp(math.log(2.0) * rate * (previous_min - min_distance[row]))
                    for index in range(columns * PARTIAL_SUM_COUNT):
                        sums[row, index] *= shrink
                    distance, radius[query] = simd.load(scratch, 0), min_distance[row] - KERNEL_CUTOFF_EXPONENT / rate
                heights = simd.compute_exp2(
                    simd.subtract(distance, simd.broadcast_scalar(min_distance[row])), simd.broadcast_scalar(rate)
                )
                for column in range(columns):
                    weights = simd.load(values, leaf * columns + column)
                    simd.add_products(sums, row * columns + column, heights, weights)
            node, active_mask = _find_next_leaf(tree, packet, radius, reference, node)


def map_query_packets(tree: KDTree, queries: Matrix, search: Callable[[Matrix, Ints], Array]) -> Array:
    """Run a search in parallel over groups of nearby queries.

    Args:
        tree: The tree to search.
        queries: The query points.
        search: Maps a group's queries and their leaf nodes to one row for each query.

    Returns:
        The rows of all groups, in the order of `queries`.
    """
    query_leaves = np.empty(len(queries), np.intp)
    _find_query_leaves(queries, tree.axis, tree.cut, query_leaves)
    if len(queries) <= SIMD_WIDTH:
        return search(queries, query_leaves)
    order = np.argsort(query_leaves)
    size = min(_TASK_QUERIES, SIMD_WIDTH * -(-len(order) // (SIMD_WIDTH * threads.get_thread_count())))
    tasks = [order[block] for block in threads.split_into_blocks(len(order), size)]
    sorted_rows = np.concatenate(threads.parallel_map(lambda rows: search(queries[rows], query_leaves[rows]), tasks))
    result = np.empty_like(sorted_rows)
    result[order] = sorted_rows
    return result


def _pack_queries(queries: Matrix) -> Singles:
    return _tile_by_leaf(queries.T, -(-len(queries) // SIMD_WIDTH), 0.0)


def find_nearest(tree: KDTree, queries: Matrix, query_leaves: Ints, k: int) -> tuple[Singles, Ints]:
    """Find each query's nearest points. Ties go to the lower index.

    Args:
        tree: A tree of at least `k` points.
        queries: The query points.
        query_leaves: The leaf node of each query.
        k: The number of neighbours.

    Returns:
        The squared distances in increasing order, and the indices, each of shape (queries, k).
    """
    keys = np.empty((len(queries), k), np.int64)
    scratch, candidate_counts = np.empty((2, SIMD_WIDTH), np.float32), np.empty(SIMD_WIDTH, np.intp)
    candidates = np.empty((SIMD_WIDTH, 2 * k + SIMD_WIDTH), np.int64)
    _search_nearest(tree, queries, _pack_queries(queries), query_leaves, scratch, candidate_counts, candidates, keys)
    keys.sort(axis=1)
    return (keys >> 32).astype(np.int32).view(np.float32), keys & _INDEX_MASK


def sum_gaussians(
    tree: KDTree, queries: Matrix, query_leaves: Ints, values: Singles, bandwidth: float
) -> tuple[Floats, Floats, Ints]:
    """Sum values * exp(-(distance - min_distance) / (2 bandwidth^2)) over the points at a distance above 0.

    Args:
        tree: The tree to search.
        queries: The query points.
        query_leaves: The leaf node of each query.
        values: The points' values, from `arrange_by_leaf`.
        bandwidth: The standard deviation of the kernel.

    Returns:
        For each query: the sums, min_distance, and the index of the coincident point or -1.
    """
    count, columns = len(queries), values.shape[1]
    min_distance, coincident = np.full(count, _MAX_DISTANCE, np.float32), np.full(count, -1)
    scratch, sums = (
        np.empty((2, SIMD_WIDTH), np.float32),
        _copy_aligned(np.zeros((count, columns * PARTIAL_SUM_COUNT), np.float32)),
    )
    rate = -0.5 / math.log(2.0) / bandwidth**2
    _accumulate_gaussians(
        tree, values, rate, _pack_queries(queries), query_leaves, scratch, min_distance, coincident, sums
    )
    return (
        sums.reshape(count, columns, PARTIAL_SUM_COUNT).sum(axis=2, dtype=np.float64),
        min_distance.astype(np.float64),
        coincident,
    )
