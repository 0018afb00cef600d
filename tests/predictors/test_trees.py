from dataclasses import replace

import numpy as np
import pytest

from hepmva.predictors.trees import TreeEnsemble
from hepmva.runtime import threads
from hepmva.utils.errors import InputError


def make_random_ensemble(rng, trees, depth, variables=3, outputs=1):
    lefts = []
    for _ in range(trees):
        left, depths = [], [0]
        while len(left) < len(depths):
            level = depths[len(left)]
            splits = level < depth and rng.random() < 0.85
            left.append(len(depths) if splits else 0)
            depths += [level + 1] * (2 * splits)
        lefts.append(left)
    nodes = sum(map(len, lefts))
    return TreeEnsemble(
        variables=variables,
        baseline=rng.normal(size=outputs),
        sizes=np.array([len(left) for left in lefts]),
        output=rng.integers(0, outputs, trees),
        left=np.concatenate(lefts),
        variable=rng.integers(0, variables, nodes),
        threshold=rng.normal(size=nodes).astype(np.float32),
        missing_right=rng.random(nodes) < 0.5,
        value=rng.normal(size=nodes),
    )


def predict_reference(model, x):
    scores = np.tile(model.baseline, (len(x), 1))
    for root, output in zip(np.cumsum(model.sizes) - model.sizes, model.output, strict=True):
        node = np.full(len(x), root)
        while model.left[node].any():
            values = x[np.arange(len(x)), model.variable[node]]
            right = np.where(np.isnan(values), model.missing_right[node], values > model.threshold[node])
            node = np.where(model.left[node] > 0, root + model.left[node] + right, node)
        scores[:, output] += model.value[node]
    return scores


@pytest.mark.parametrize(("trees", "depth", "outputs"), [(3, 0, 1), (20, 3, 1), (60, 6, 3), (5, 14, 1)])
def test_scores_match_reference_traversal_at_and_around_thresholds(trees, depth, outputs):
    rng = np.random.default_rng(depth)
    model = make_random_ensemble(rng, trees, depth, outputs=outputs)
    x = rng.choice(model.threshold, (20_000, 3))
    x = np.nextafter(x, x + rng.integers(-1, 2, x.shape).astype(np.float32))
    x[rng.random(x.shape) < 0.1] = np.nan
    expected = predict_reference(model, x)
    with threads.limit_threads(3):
        assert (model.predict_raw(x) == expected).all()
    for events in (0, 1, 70):
        assert np.array_equal(model.predict_raw(x[:events]), expected[:events])


def replace_element(array, index, value):
    array = array.copy()
    array[index] = value
    return array


CORRUPTIONS = {
    "child beyond its tree": lambda m: {"left": replace_element(m.left, 0, m.sizes[0] - 1)},
    "child before its parent": lambda m: {"left": replace_element(m.left, m.sizes[0] - 1, 1)},
    "negative child": lambda m: {"left": replace_element(m.left, 0, -1)},
    "shared child": lambda m: {"left": replace_element(m.left, 0, 2)},
    "unknown variable": lambda m: {"variable": replace_element(m.variable, 0, 3)},
    "negative variable": lambda m: {"variable": replace_element(m.variable, 0, -1)},
    "unknown output": lambda m: {"output": replace_element(m.output, 0, 1)},
    "sizes": lambda m: {"sizes": m.sizes + 1},
    "short array": lambda m: {"value": m.value[1:]},
    "table": lambda m: {"left": m.left[:, None]},
    "no array": lambda m: {"sizes": 3},
    "float children": lambda m: {"left": m.left * 1.0},
    "double thresholds": lambda m: {"threshold": m.threshold.astype(float)},
    "missing threshold": lambda m: {"threshold": replace_element(m.threshold, 0, np.nan)},
    "overflowing values": lambda m: {"value": np.full_like(m.value, 1e308)},
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_ensemble_is_rejected(corruption):
    model = make_random_ensemble(np.random.default_rng(0), 4, 3)
    with pytest.raises(InputError, match="inconsistent"):
        replace(model, **CORRUPTIONS[corruption](model))


def test_excessive_depth_is_rejected():
    left = np.zeros(200_001, int)
    left[:-1:2] = np.arange(1, len(left), 2)
    zeros = np.zeros(len(left))
    nodes = left, zeros.astype(int), zeros.astype(np.float32), zeros > 0, zeros
    with pytest.raises(InputError, match="1000 cuts deep"):
        TreeEnsemble(1, np.zeros(1), np.array([len(left)]), np.zeros(1, int), *nodes)


def test_too_few_columns_are_rejected():
    with pytest.raises(InputError, match="3 variables"):
        make_random_ensemble(np.random.default_rng(0), 4, 3).predict_raw(np.zeros((5, 2), np.float32))
