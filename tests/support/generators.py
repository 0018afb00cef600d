"""Seeded toy data sets for the tests of the methods. Class labels alternate between rows."""

import numpy as np


def generate_gaussians(event_count, shift=(1.0, 0.5), seed=0, dtype=np.float64):
    """Return `x` and `y` of two unit Gaussians: background at the origin, signal at `shift`."""
    y = np.arange(event_count) % 2
    x = np.random.default_rng(seed).normal(size=(event_count, len(shift))) + np.outer(y, shift)
    return x.astype(dtype), y


def generate_centered_gaussians(event_count, seed=0, variable_count=4, class_count=2):
    """Return float32 `x` and `y` of unit Gaussians. For two classes, the log likelihood ratio is x0 + x1."""
    y = np.arange(event_count) % class_count
    x = np.random.default_rng(seed).normal(size=(event_count, variable_count))
    x[:, :2] += y[:, None] - 0.5
    return x.astype(np.float32), y


def generate_correlated_gaussians(event_count, class_count=2, seed=0):
    """Correlated normal classes of equal size that differ in mean and width, in float32."""
    rng = np.random.default_rng(seed)
    y = np.arange(event_count) % class_count
    x = rng.normal(size=(event_count, 5))
    x[:, 0] += y
    x[:, 1] += 0.7 * (y == 1) + 0.5 * x[:, 0]
    x[:, 2] *= 1 + 0.5 * y
    return (x * [1, 10, 0.01, 1, 300] + [0, 5, 0, -40, 0]).astype(np.float32), y


def generate_sine_regression(event_count, seed=0):
    """Return `x`, the target with Gaussian noise of width 0.3, and the noise-free target x0 + sin(2 x1)."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(event_count, 3))
    truth = x[:, 0] + np.sin(2 * x[:, 1])
    return x, truth + 0.3 * rng.normal(size=event_count), truth
