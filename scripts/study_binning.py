"""Measure the bias of the binned significance on toys, and the gain of optimal bins on the public problems."""

import math
import os

import numpy as np
from benchmarks.problems import REAL_PROBLEMS, load_real_problem
from scipy.special import ndtr
from sklearn.ensemble import HistGradientBoostingClassifier

from hepmva.evaluation.performance.significance import compute_asimov_significance
from hepmva.evaluation.requests import TemplateRequest
from hepmva.evaluation.statistics.weighted_sample import ClassRows, ProcessRows, WeightedSample
from hepmva.evaluation.templates.channel_binning import choose_channels

REQUESTS = {"equal_signal": TemplateRequest(), "optimal": TemplateRequest(binning="optimal")}
SIGNAL_YIELD, BACKGROUND_YIELD = 50.0, 2000.0
TOY_COUNT = 200
SPLIT_COUNT = 20
# The distance between the Gaussians, the number of events of each class, and the background's weights.
TOYS = (
    (0.0, 2000, "equal"),
    (1.0, 2000, "equal"),
    (2.0, 2000, "equal"),
    (2.0, 2000, "lognormal"),
    (2.0, 2000, "signed"),
    (1.5, 10000, "outliers"),
    (1.5, 20000, "equal"),
)

type Scored = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The score, label and weight of each event."""


def normalise_yields(scores: np.ndarray, labels: np.ndarray, weight: np.ndarray) -> Scored:
    """Return the events with `weight` scaled to the yield of each class in `labels`."""
    return scores, labels, weight * (np.array([BACKGROUND_YIELD, SIGNAL_YIELD]) / np.bincount(labels, weight))[labels]


def choose_cuts(events: Scored, request: TemplateRequest) -> np.ndarray:
    """Return the inner edges that `request` gives for `events`."""
    scores, labels, weight = events
    rows = (np.flatnonzero(labels == label) for label in (1, 0))
    classes = tuple(ClassRows((ProcessRows("", indices, weight[indices], None, 1.0, 0.0),)) for indices in rows)
    [channel] = choose_channels(WeightedSample(classes, np.arange(len(scores))), scores, {}, request)
    return np.array(channel.edges[1:-1])


def compute_significance(events: Scored, cuts: np.ndarray) -> float:
    """Return the binned significance of `events` between `cuts`, or NaN if a bin has no background."""
    scores, labels, weight = events
    bins = np.searchsorted(cuts, scores, side="right")
    signal, background = (np.bincount(bins, weight * (labels == label), len(cuts) + 1) for label in (1, 0))
    return float(np.linalg.norm(compute_asimov_significance(signal, background))) if background.min() > 0 else math.nan


def compute_true_significance(distance: float, cuts: np.ndarray) -> float:
    """Return the exact significance between `cuts` of unit Gaussians at `distance` and at 0."""
    signal, background = (np.diff(ndtr(cuts - mean), prepend=0, append=1) for mean in (distance, 0))
    return float(np.linalg.norm(compute_asimov_significance(SIGNAL_YIELD * signal, BACKGROUND_YIELD * background)))


def generate_toy(rng: np.random.Generator, distance: float, count: int, weights: str) -> Scored:
    """Return `count` events of each class, from unit Gaussians at `distance` and at 0, with the kind of `weights`."""
    labels = np.repeat([1, 0], count)
    choices = {
        "equal": 1.0,
        "lognormal": rng.lognormal(0, 1, count),
        "signed": rng.choice([1, -1], count, p=[0.8, 0.2]),
        "outliers": rng.choice([1, 50], count, p=[0.98, 0.02]),
    }
    weight = np.append(np.ones(count), np.ones(count) * choices[weights])
    return normalise_yields(rng.normal(distance * labels), labels, weight)


def format_mean(values: np.ndarray) -> str:
    """Return the mean of `values` and its standard error, in percent."""
    return f"{100 * values.mean():+.1f} ± {100 * values.std() / math.sqrt(len(values)):.1f}%"


def print_toy_biases() -> None:
    """Print the mean quoted and true significance of each binning, and the bias."""
    for distance, count, weights in TOYS:
        rng = np.random.default_rng(0)
        toys = [generate_toy(rng, distance, count, weights) for _ in range(TOY_COUNT)]
        print(distance, count, weights, f"limit {compute_true_significance(distance, np.linspace(-5, 7, 1000)):.3f}")
        for name, request in REQUESTS.items():
            cuts = [choose_cuts(toy, request) for toy in toys]
            quoted = np.array(list(map(compute_significance, toys, cuts, strict=True)))
            true = np.array([compute_true_significance(distance, item) for item in cuts])
            # Another toy's events have no selection bias, which leaves that of finite templates in any bins.
            independent = np.array(list(map(compute_significance, toys[1:] + toys[:1], cuts, strict=True))) / true - 1
            print(f"  {name} on independent events: {format_mean(independent[np.isfinite(independent)])}")
            print(f"  {name}: quoted {quoted.mean():.3f}, true {true.mean():.3f}, {format_mean(quoted / true - 1)}")


def print_problem_gains() -> None:
    """Print the quoted significances, and the gain on events that did not choose the edges."""
    for problem in REAL_PROBLEMS:
        events, rng = load_real_problem(problem), np.random.default_rng(0)
        train, test = events[::2].balance_classes(), events[1::2]
        model = HistGradientBoostingClassifier(max_iter=40, max_depth=4, random_state=0)
        scores = model.fit(train.x, train.y, np.maximum(train.weight, 0)).predict_proba(test.x)[:, 1]
        scored = normalise_yields(scores, test.y, test.weight)
        quoted = [compute_significance(scored, choose_cuts(scored, request)) for request in REQUESTS.values()]
        gains = []
        for _ in range(SPLIT_COUNT):
            is_first = rng.random(len(scores)) < 0.5
            first, second = (normalise_yields(*(column[mask] for column in scored)) for mask in (is_first, ~is_first))
            equal, optimal = (compute_significance(second, choose_cuts(first, item)) for item in REQUESTS.values())
            gains.append(optimal / equal - 1)
        print(f"{problem}: quoted {quoted[0]:.3f} and {quoted[1]:.3f}, held-out gain {np.nanmedian(gains):+.1%}")


if __name__ == "__main__":
    if "HEPMVA_TEST_DATA" in os.environ:
        print_problem_gains()
    print_toy_biases()
