import numpy as np


def generate_balanced_weights(y, seed=0):
    """Unequal weights with a mean of 1 in each class."""
    weight = np.random.default_rng(seed).uniform(0.2, 2, len(y))
    return weight / (np.bincount(y, weight) / np.bincount(y))[y]


def standardise_columns(x, weight):
    deviation = x - np.average(x.astype(float), axis=0, weights=weight)
    return deviation / np.sqrt(np.average(deviation**2, axis=0, weights=weight))


def compute_correlation(a, b):
    return np.corrcoef(np.ravel(a), np.ravel(b))[0, 1]
