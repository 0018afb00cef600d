import numpy as np


def generate_shifted_normals(events, variables=3, seed=0):
    """Two unit normals, one apart in the first variable. That variable is their log likelihood ratio."""
    rng = np.random.default_rng(seed)
    y = np.arange(events) % 2
    x = rng.normal(size=(events, variables))
    x[:, 0] += y - 0.5
    return x, y


def generate_xor_problem(events, seed=0):
    """A problem that no linear function can solve, and its true log likelihood ratio."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(events, 3))
    logit = 3 * x[:, 0] * x[:, 1]
    return x, (rng.logistic(size=events) < logit).astype(int), logit


def generate_three_classes(events, seed=0):
    """Three unit normals at the corners of a triangle, and each class's log likelihood."""
    means = np.array([[1.5, 0, 0], [0, 1.5, 0], [-1, -1, 0]])
    y = np.arange(events) % 3
    x = np.random.default_rng(seed).normal(size=(events, 3)) + means[y]
    return x, y, -0.5 * ((x[:, None] - means) ** 2).sum(axis=2)


def generate_nonlinear_regression(events, seed=0):
    """Variables, a target with normal noise of 0.1, and the target without it."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(events, 3))
    truth = np.sin(2 * x[:, 0]) + 0.5 * x[:, 0] * x[:, 1]
    return x, truth + 0.1 * rng.normal(size=events), truth
