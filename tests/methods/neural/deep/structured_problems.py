"""Problems that only one kind of network can solve. Each generator returns X and y."""

import awkward as ak
import numpy as np


def generate_bars(rows, seed):
    """Return noisy images with three adjacent pixels, in a row for background and a column for signal."""
    rng = np.random.default_rng(seed)
    y, corner = np.arange(rows) % 2, rng.integers(12, size=(2, rows))
    images = (rng.random((rows, 12, 12)) < 0.02).astype(float)
    for step in range(3):
        images[np.arange(rows), (corner[0] + step * y) % 12, (corner[1] + step * (1 - y)) % 12] = 1
    return images * rng.lognormal(3, 1, images.shape), y


def generate_ordered_lists(rows, seed):
    """Each list has one object of charge 1 and one of -1. In signal the positive one comes first."""
    rng = np.random.default_rng(seed)
    y, counts = np.arange(rows) % 2, rng.integers(2, 10, rows)
    charge = np.zeros(counts.sum())
    for label, start, count in zip(y, np.cumsum(counts) - counts, counts, strict=True):
        charge[start + np.sort(rng.choice(count, 2, replace=False))] = (1, -1) if label else (-1, 1)
    return ak.unflatten(ak.zip({"charge": charge, "pt": rng.lognormal(size=len(charge))}), counts), y


def generate_pairs(rows, seed):
    """Six directions in four dimensions, in any order. In signal two of them are back to back."""
    rng = np.random.default_rng(seed)
    y, directions = np.arange(rows) % 2, rng.normal(size=(rows, 6, 4))
    directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    directions[y == 1, 1] = -directions[y == 1, 0]
    return np.take_along_axis(directions, rng.random((rows, 6, 1)).argsort(axis=1), axis=1), y
