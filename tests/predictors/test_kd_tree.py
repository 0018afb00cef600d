"""The tree's kernels against exhaustive searches in NumPy."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from hepmva.predictors import kd_tree

SHAPES = [(1, 2), (5, 1), (64, 3), (65, 3), (700, 2), (3000, 8), (500, 70)]


def _make_problem(count, variables, discrete=False):
    rng = np.random.default_rng(count)
    points, queries = (rng.normal(size=(n, variables)).astype(np.float32) for n in (count, 150))
    if discrete:
        points, queries = np.unique(np.round(2 * points), axis=0), np.round(2 * queries)
    queries = np.vstack((queries, points[:20], 30 * queries[:5]))
    return points, queries, cdist(queries, points, "sqeuclidean")


def _run_search(points, queries, search):
    tree = kd_tree.build_kd_tree(points)
    return kd_tree.map_query_packets(
        tree, queries, lambda group, query_leaves: np.column_stack(search(tree, group, query_leaves))
    )


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("k", [1, 2, 21, 100])
@pytest.mark.parametrize(("count", "variables"), SHAPES)
def test_nearest_points_are_exact_and_ties_go_to_the_lower_index(count, variables, k, discrete):
    points, queries, distances = _make_problem(count, variables, discrete)
    k = min(k, len(points))
    actual = _run_search(
        points, queries, lambda tree, group, query_leaves: kd_tree.find_nearest(tree, group, query_leaves, k)
    )
    indices = actual[:, k:].astype(int)
    np.testing.assert_allclose(actual[:, :k], np.sort(distances, axis=1)[:, :k], rtol=1e-5)
    np.testing.assert_allclose(actual[:, :k], np.take_along_axis(distances, indices, axis=1), rtol=1e-5)
    if discrete:
        np.testing.assert_array_equal(indices, np.argsort(distances, axis=1, kind="stable")[:, :k])


@pytest.mark.parametrize("bandwidth", [0.1, 0.5, 3.0])
@pytest.mark.parametrize(("count", "variables"), SHAPES[1:])
def test_gaussian_sums_exclude_the_coincident_point(count, variables, bandwidth):
    points, queries, distances = _make_problem(count, variables)
    values = np.random.default_rng(1).uniform(0.5, 1, (count, 3))
    actual = _run_search(
        points,
        queries,
        lambda tree, group, query_leaves: kd_tree.sum_gaussians(
            tree, group, query_leaves, kd_tree.arrange_by_leaf(tree, values), bandwidth
        ),
    )
    coincident = np.where(distances.min(axis=1) == 0, distances.argmin(axis=1), -1)
    distances[distances == 0] = np.inf
    min_distance = distances.min(axis=1)
    sums = np.exp(-0.5 * (distances - min_distance[:, None]) / bandwidth**2) @ values
    np.testing.assert_allclose(actual[:, :3], sums, rtol=2e-3)
    np.testing.assert_allclose(actual[:, 3], min_distance, rtol=1e-5)
    np.testing.assert_array_equal(actual[:, 4], coincident)
