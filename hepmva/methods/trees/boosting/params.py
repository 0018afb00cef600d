"""The resolved options of tree fits, and the sample statistics that their defaults depend on."""

from dataclasses import dataclass

import numpy as np

from hepmva.data.training_set import TrainingSet
from hepmva.utils.arrays import Floats, Ints

MAX_THRESHOLDS = 255
_SUFFICIENT_VALIDATION_COUNT = 50_000
_SAMPLE_SIZE = 60_000


@dataclass(frozen=True)
class BoostingParams:
    """The options of boosting, with every default resolved."""

    trees: int
    """The maximum number of trees for each output."""
    validation_fraction: float
    """The fraction of events in each fit's validation set, or 0 without early stopping."""
    fits: int
    learning_rate: float
    subsample: float
    max_depth: int
    variable_share: float
    cuts_per_variable: int
    min_leaf_events: float
    l2: float
    """In the units of the training weights."""
    seed: int
    baseline: float = 0.0
    """The initial prediction of every output."""
    directions: tuple[int, ...] = ()
    """For each input column, 1 or -1 if the prediction is monotone in it, otherwise 0. Empty without constraints."""

    @property
    def early_stopping(self) -> bool:
        """Whether the number of trees is selected on a validation set."""
        return self.validation_fraction > 0


@dataclass(frozen=True)
class TreeParams:
    """The options of a single tree, or of each tree in a forest."""

    max_depth: int
    min_leaf_events: int
    variables_per_node: int
    entropy: bool
    random_cuts: bool


def get_validation_fraction(effective_count: float) -> float:
    """Return 0.2 for a small `effective_count` of events, falling to 0.05 where that suffices to measure a loss."""
    return min(max(_SUFFICIENT_VALIDATION_COUNT / effective_count, 0.05), 0.2)


def sample_rows_by_class(data: TrainingSet) -> list[Ints]:
    """Return enough rows of each class of `data` to estimate its quantiles. A regression counts as one class."""
    groups = [np.flatnonzero(data.target == label) for label in range(len(data.classes))]
    max_count = _SAMPLE_SIZE // max(len(groups), 1)
    samples: list[Ints] = []
    for rows in groups or [np.arange(len(data.x))]:
        if len(rows) > max_count:
            keys = data.key[rows]
            rows = rows[keys <= np.partition(keys, max_count)[max_count]]
        samples.append(rows)
    return samples


def estimate_event_weight(weight: Floats, samples: list[Ints]) -> float:
    """Return the weight of one effective event: sum(w^2) / sum(w) of `weight`, averaged over the `samples`.

    Weights are capped at their 99th percentile, so that one outlier cannot make a large sample count as small.
    """
    capped = [np.minimum(weight[rows], np.quantile(weight[rows], 0.99)) for rows in samples]
    return float(np.mean([np.square(values).sum() / values.sum() for values in capped]))
