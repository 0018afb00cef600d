"""Toy samples of scored events, whose true efficiencies, AUC and significance are known."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from hepmva.evaluation.inputs import SampleSummary, ScoredEvents
from hepmva.evaluation.performance.significance import compute_asimov_significance
from hepmva.evaluation.statistics.weights import summarise_weights

NOISE_WIDTH = 0.7
"""The second score is the first plus Gaussian noise of this width."""


@dataclass(frozen=True)
class Toy:
    """One sample's rows. By default they have weight 1, are all test rows and are events of their own."""

    sample_class: str
    columns: dict
    weight: np.ndarray | float = 1.0
    event: np.ndarray | None = None
    is_test: np.ndarray | bool = True


def build_scored_events(toys, variables=(), spectators=(), folds=0):
    """Join named toys as a run would. Columns that are neither variables nor spectators are scores."""
    parts, summaries, start = defaultdict(list), {}, 0
    for name, toy in toys.items():
        count = len(next(iter(toy.columns.values())))
        weight = np.broadcast_to(np.asarray(toy.weight, float), count)
        is_test = np.broadcast_to(toy.is_test, count) | bool(folds)
        event = start + np.arange(count) if toy.event is None else toy.event
        start += count
        is_train = np.full(count, toy.sample_class != "data") if folds else ~is_test
        scale = weight.sum() / weight[is_test].sum() if weight[is_test].sum() else 1.0
        arrays = {"weight": weight, "eval_weight": weight * is_test * scale, "event": event}
        for key, values in (arrays | {"is_test": is_test, "is_train": is_train} | toy.columns).items():
            parts[key].append(np.asarray(values))
        total = summarise_weights(weight, event)
        summaries[name] = SampleSummary(
            sample_class=toy.sample_class,
            files=(),
            entries=count,
            selected=count,
            train_events=is_train.sum(),
            test_events=is_test.sum(),
            sum_weights=total.sum_weights,
            sum_weights_error=total.error,
            effective_events=total.effective_events,
            negative_share=np.sum(weight < 0) / max(count, 1),
            missing={},
            cut_flow=(),
        )
    joined = {key: np.concatenate(values) for key, values in parts.items()}
    fixed = {key: joined.pop(key) for key in ("weight", "eval_weight", "event", "is_test", "is_train")}
    return ScoredEvents(
        samples=summaries,
        **fixed,
        fold=fixed["event"] % max(folds, 1),
        visible=np.ones(start, bool),
        variables={name: joined.pop(name).astype(np.float32) for name in variables},
        spectators={name: joined.pop(name) for name in spectators},
        scores={name: values.astype(float) for name, values in joined.items()},
    )


@dataclass(frozen=True)
class Source:
    """A sample whose weighted scores follow a Gaussian of width 1."""

    sample_class: str
    mean: float
    expected_yield: float
    size: float = 1.0
    """Its events, relative to the scenario's."""


@dataclass(frozen=True)
class Scenario:
    sources: tuple[Source, ...] = (Source("signal", 1.5, 100), Source("background", 0, 2000))
    weight_spread: float = 0.0
    """The width of the logarithm of the weights."""
    tilt: float = 0.0
    """Scores are drawn this much too high and weighted back, so that weights depend on the score."""
    negative_fraction: float = 0.0
    max_objects: int = 1
    """Rows of one event share most of their score, even between samples."""
    folds: int = 0

    def draw(self, rng, events):
        """Event numbers start at 0 in each sample. Without objects, they repeat by chance alone."""
        shared = rng.normal(size=int(2 * events * max(source.size for source in self.sources)) + 100)
        toys = {}
        for index, source in enumerate(self.sources):
            count = rng.poisson(events * source.size)
            numbers = rng.permutation(len(shared))[:count]
            event = np.repeat(numbers, rng.integers(1, self.max_objects + 1, count))
            noise = rng.normal(size=len(event))
            if self.max_objects > 1:
                noise = 0.8 * shared[event] + 0.6 * noise
            noise += self.tilt
            weight = rng.lognormal(-(self.weight_spread**2) / 2, self.weight_spread, len(shared))
            weight *= np.where(rng.random(len(shared)) < self.negative_fraction, -1, 1) / (
                1 - 2 * self.negative_fraction
            )
            weight = weight[event] * np.exp(self.tilt**2 / 2 - self.tilt * noise)
            weight *= source.expected_yield / (events * source.size * (1 + self.max_objects) / 2)
            score = source.mean + noise
            columns = {"sharp": score, "blurred": score + NOISE_WIDTH * rng.normal(size=len(event))}
            toys[f"sample{index}"] = Toy(source.sample_class, columns, weight, event, event // 7 % 2 == 0)
        return build_scored_events(toys, folds=self.folds)

    def get_sources(self, sample_class):
        return [source for source in self.sources if source.sample_class == sample_class]

    def compute_yield(self, sample_class, cut=-np.inf):
        return sum(
            source.expected_yield * NormalDist().cdf(source.mean - cut) for source in self.get_sources(sample_class)
        )

    def compute_efficiency(self, sample_class, cut):
        return self.compute_yield(sample_class, cut) / self.compute_yield(sample_class)

    def compute_cut(self, sample_class, efficiency):
        low, high = -10.0, 10.0
        while high - low > 1e-7:
            middle = (low + high) / 2
            low, high = (middle, high) if self.compute_efficiency(sample_class, middle) > efficiency else (low, middle)
        return low

    def compute_auc(self, blur=0.0):
        difference = NormalDist(0, np.sqrt(2 * (1 + blur**2)))
        pairs = sum(
            s.expected_yield * b.expected_yield * difference.cdf(s.mean - b.mean)
            for s in self.get_sources("signal")
            for b in self.get_sources("background")
        )
        return pairs / self.compute_yield("signal") / self.compute_yield("background")

    def compute_significance(self, cut):
        return float(
            compute_asimov_significance(
                np.array(self.compute_yield("signal", cut)), np.array(self.compute_yield("background", cut))
            )
        )


SCENARIOS = {
    "unweighted": Scenario(),
    "uneven": Scenario(weight_spread=0.6, tilt=0.6),
    "negative": Scenario(weight_spread=0.3, negative_fraction=0.2),
    "objects": Scenario(weight_spread=0.3, max_objects=5),
    "samples": Scenario(
        (Source("signal", 1.5, 100), Source("background", -2, 1500, 0.1), Source("background", 0.5, 500))
    ),
    "folds": Scenario(weight_spread=0.5, negative_fraction=0.1, folds=3),
}
