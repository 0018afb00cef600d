"""`Reweighter` against hep_ml's `GBReweighter`, on toys with a known density ratio.

The error is the mean absolute difference from the true weights on new events, with both normalised to a mean of 1.
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import stats
from scipy.special import expit

from benchmarks.measures import print_row

type Sampler = Callable[[np.random.Generator, int], np.ndarray]
type Toy = tuple[Sampler, Callable[[np.ndarray], np.ndarray]]
"""Draws original events, and returns the ratio of the target's density to theirs."""

_CANDIDATES_PER_EVENT = 40


def _make_normal(dimensions: int, correlation: float = 0.0) -> Sampler:
    covariance = correlation + (1 - correlation) * np.eye(dimensions)
    return lambda rng, count: rng.multivariate_normal(np.zeros(dimensions), covariance, count)


def _make_shifted_normal(dimensions: int) -> Toy:
    original = stats.multivariate_normal(np.zeros(dimensions), 0.3 + 0.7 * np.eye(dimensions))
    target = stats.multivariate_normal(np.linspace(0.3, -0.2, dimensions), 0.35 + 0.55 * np.eye(dimensions))
    return _make_normal(dimensions, 0.3), lambda x: target.pdf(x) / original.pdf(x)


def _draw_kinematics(rng: np.random.Generator, count: int) -> np.ndarray:
    z = _make_normal(3, 0.4)(rng, count)
    return np.column_stack((5 * np.exp(0.7 * z[:, 0]), z[:, 1], rng.poisson(30 * np.exp(0.4 * z[:, 2]))))


_DEVELOPMENT_TOYS: dict[str, Toy] = {
    "1D exponential": (lambda rng, count: rng.exponential(size=(count, 1)), lambda x: np.exp(0.25 * x[:, 0])),
    "1D peak": (_make_normal(1), lambda x: 1 + 1.5 * np.exp(-8 * (x[:, 0] - 0.7) ** 2)),
    "2D normal": _make_shifted_normal(2),
    "2D wave": (_make_normal(2, 0.5), lambda x: 1 + 0.6 * np.sin(1.5 * x[:, 0] + x[:, 1])),
    "3D kinematics": (_draw_kinematics, lambda x: x[:, 0] ** -0.3 * x[:, 2] ** 0.6 * np.exp(-0.05 * x[:, 1] ** 2)),
    "4D normal": _make_shifted_normal(4),
    "5D interaction": (_make_normal(5, 0.3), lambda x: np.exp(0.6 * np.tanh(x[:, 0] * x[:, 1]) + 0.2 * x[:, 2])),
    "8D normal": _make_shifted_normal(8),
}
# No constant of the reweighter was chosen on these.
_VALIDATION_TOYS: dict[str, Toy] = {
    "1D normal": _make_shifted_normal(1),
    "1D power law": (lambda rng, count: 1 + rng.pareto(4, (count, 1)), lambda x: x[:, 0] ** 0.8),
    "2D turn-on": (
        lambda rng, count: rng.gamma(2.0, size=(count, 2)),
        lambda x: 0.2 + expit(2 * (x[:, 0] + 0.5 * x[:, 1] - 2.5)),
    ),
    "3D ring": (_make_normal(3), lambda x: 1 + 2 * np.exp(-2 * (np.hypot(x[:, 0], x[:, 1]) - 1.5) ** 2)),
    "4D Student": (
        lambda rng, count: _make_normal(4, 0.5)(rng, count) / np.sqrt(rng.chisquare(4, (count, 1)) / 4),
        lambda x: (1 + np.square(x).sum(axis=1) / 4) ** -0.4 * (1.5 + np.tanh(x[:, 0])),
    ),
    "6D log-normal": (
        lambda rng, count: np.exp(_make_normal(6, 0.4)(rng, count)),
        lambda x: (x[:, 0] / x[:, 1]) ** 0.3 * (x[:, 2] * x[:, 3]) ** 0.15,
    ),
    "8D mixture": (_make_normal(8, 0.2), lambda x: 1 + np.exp(0.35 * x[:, :4].sum(axis=1) - 0.3 * x[:, 7] - 0.5)),
}


def _compare_reweighters(toys: dict[str, Toy], event_count: int) -> None:
    from hep_ml.reweight import GBReweighter

    from hepmva.methods import Reweighter

    rng, totals = np.random.default_rng(1), np.zeros((2, 2))
    draw, _ = _DEVELOPMENT_TOYS["2D wave"]
    Reweighter().fit(draw(rng, 2000), draw(rng, 2000) ** 3)  # Loads the compiled kernels.
    print_row("toy", "error", "hep_ml", "ratio", "CPU s", "hep_ml", "speed-up")

    def print_results(name: str, results: np.ndarray) -> None:
        (error, seconds), (peer_error, peer_seconds) = results
        errors = (f"{value:.3f}" for value in (error, peer_error, error / peer_error))
        print_row(name, *errors, *(f"{value:.2f}" for value in (seconds, peer_seconds, peer_seconds / seconds)))

    for name, (draw, compute_ratio) in toys.items():
        original, test = draw(rng, event_count), draw(rng, event_count)
        candidates = draw(rng, _CANDIDATES_PER_EVENT * event_count)
        probability = compute_ratio(candidates)
        target = candidates[rng.choice(len(candidates), event_count, p=probability / probability.sum())]
        expected, results = compute_ratio(test), np.zeros((2, 2))
        for index, reweighter in enumerate((Reweighter(), GBReweighter())):
            start = time.process_time()
            weight = reweighter.fit(original, target).predict_weights(test)
            seconds = time.process_time() - start
            results[index] = np.abs(weight / weight.mean() - expected / expected.mean()).mean(), seconds
        print_results(name, results)
        totals += results / len(toys)
    print_results("mean", totals)


def get_cases() -> dict[str, Callable[[], None]]:
    return {
        f"reweight/{name}-{thousands}k": partial(_compare_reweighters, toys, 1000 * thousands)
        for name, toys in (("development", _DEVELOPMENT_TOYS), ("validation", _VALIDATION_TOYS))
        for thousands in (20, 100)
    }
