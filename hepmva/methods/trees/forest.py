"""Random forests and extremely randomised trees."""

import math
from typing import ClassVar, Literal, override

from pydantic import Field

from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import FitResult
from hepmva.methods.trees.averaging import fit_forest
from hepmva.methods.trees.decision_tree import DeepTreeLearner
from hepmva.predictors.diagnostics import Diagnostics
from hepmva.utils.options import UnitFraction
from hepmva.utils.progress import Progress

_MAX_LEAF_COUNT = 8000
"""By default, a tree's leaves over all its outputs cannot exceed this, which bounds the model's size."""


class _AveragingLearner(DeepTreeLearner):
    tuning_ranges: ClassVar = {
        "min_leaf_events": {"low": 1.0, "high": 200.0, "log": True},
        "variable_share": {"low": 0.1, "high": 1.0},
    }
    random_cuts: ClassVar[bool]

    trees: int = Field(200, ge=1, le=10_000, description="The number of trees.")
    variable_share: UnitFraction | None = Field(
        None,
        gt=0,
        le=1,
        description="The fraction of variables drawn for each node. By default the square root of their "
        "number is drawn, or half of them for regression.",
    )
    subsample: UnitFraction = Field(0.5, gt=0, le=1, description="The fraction of events drawn for each tree.")

    @override
    def fit(self, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
        prepared, in_bag_count = self._prepare_data(data, seed), self.subsample * len(data.x)
        variable_count = len(prepared.binned.variables)
        fraction = self.variable_share or (1 / math.sqrt(variable_count) if data.classes else 0.5)
        leaf_size = max(min(3, in_bag_count / 50), in_bag_count * data.output_count / _MAX_LEAF_COUNT)
        params = self._resolve_params(leaf_size, max(round(fraction * variable_count), 1), self.random_cuts)
        note = (
            f"The mean of {self.trees} trees, with min_leaf_events {params.min_leaf_events}, that try "
            f"{params.variables_per_node} of the variables at each node."
        )
        diagnostics = Diagnostics(
            notes=(note, *prepared.notes),
            against_overtraining="Raise min_leaf_events, or lower max_depth or subsample.",
        )
        return FitResult(fit_forest(prepared, params, self.trees, self.subsample, seed, progress), diagnostics)


class ForestLearner(_AveragingLearner):
    """Each node takes the best cut on a few random variables (Breiman, Machine Learning 45 (2001) 5)."""

    random_cuts = False

    type: Literal["forest"] = Field("forest", description="The kind of method.")


class ExtraTreesLearner(_AveragingLearner):
    """Each node tries one random cut on each variable (Geurts et al., Machine Learning 63 (2006) 3)."""

    random_cuts = True

    type: Literal["extra_trees"] = Field("extra_trees", description="The kind of method.")
