"""One decision tree, and the options that it shares with forests."""

import math
from typing import ClassVar, Literal, override

import numpy as np
from pydantic import Field

from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import FitResult
from hepmva.methods.regression import RegressingLearner
from hepmva.methods.trees.assembly import assemble_ensemble
from hepmva.methods.trees.boosting.params import TreeParams, get_validation_fraction
from hepmva.methods.trees.diagram import build_diagram
from hepmva.methods.trees.impurity_trees import TreeBuilder, replace_node_values
from hepmva.methods.trees.outliers import clip_outliers
from hepmva.methods.trees.preparation import PreparedData, prepare_data
from hepmva.methods.trees.pruning import prune_tree
from hepmva.predictors.diagnostics import Diagnostics
from hepmva.utils import hashing
from hepmva.utils.errors import InputError
from hepmva.utils.progress import Progress
from hepmva.utils.tasks import Task

_MIN_PRUNING_EVENT_COUNT = 50


class DeepTreeLearner(RegressingLearner):
    """A method whose trees each predict the class or the target on their own."""

    criterion: Literal["gini", "entropy"] = Field("gini", description="The class impurity that each cut minimises.")
    max_depth: int = Field(30, ge=1, le=1000, description="The maximum depth of a tree.")
    min_leaf_events: float | None = Field(
        None,
        ge=1,
        le=1e9,
        description="The minimum number of a tree's training events in a leaf. By default it rises "
        "with the size of the sample.",
    )
    bins: int = Field(255, ge=4, le=255, description="The maximum number of bins for each variable.")

    @override
    def check_task(self, task: Task) -> None:
        super().check_task(task)
        if self.criterion == "entropy" and task == "regression":
            raise InputError(
                f"{self.type} takes criterion: entropy only for classes. Remove it, as `loss` sets what a "
                "regression minimises."
            )

    def _prepare_data(self, data: TrainingSet, seed: int) -> PreparedData:
        prepared = prepare_data(self, data, self.bins, seed)
        return clip_outliers(prepared, seed) if self.loss == "huber" else prepared

    def _resolve_params(
        self, default_leaf_size: float, variables_per_node: int, random_cuts: bool = False
    ) -> TreeParams:
        leaf_size = math.ceil(self.min_leaf_events or default_leaf_size)
        return TreeParams(self.max_depth, leaf_size, variables_per_node, self.criterion == "entropy", random_cuts)


class TreeLearner(DeepTreeLearner):
    """A classification or regression tree, grown on histograms and then pruned."""

    tuning_ranges: ClassVar = {
        "max_depth": {"low": 2, "high": 16},
        "min_leaf_events": {"low": 1.0, "high": 200.0, "log": True},
    }

    type: Literal["tree"] = Field("tree", description="The kind of method.")
    prune: bool = Field(True, description="Prune the tree to the size with the lowest loss on a validation set.")

    @override
    def fit(self, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
        prepared, event_count = self._prepare_data(data, seed), len(data.x)
        default_leaf_size = math.sqrt(event_count) / (2 if data.classes else 10)
        params = self._resolve_params(default_leaf_size, len(prepared.binned.variables))
        builder = TreeBuilder(prepared, params, smoothing=1, seed=seed)
        can_prune = self.prune and event_count >= _MIN_PRUNING_EVENT_COUNT
        fraction = get_validation_fraction(event_count / prepared.event_weight) if can_prune else 0
        is_validation = hashing.hash_to_uniform(data.key, "tree validation") < fraction
        tree = unpruned = builder.grow(np.flatnonzero(~is_validation), 0)
        if is_validation.any():
            tree = prune_tree(builder, unpruned, np.flatnonzero(is_validation))
        copies = [replace_node_values(tree.nodes, values) for values in builder.predict_nodes(tree).T]
        ensemble = assemble_ensemble(copies, prepared.binned, 1, np.zeros(data.output_count))
        progress(1.0)
        note = f"The tree has {tree.leaf_count} leaves, with min_leaf_events {params.min_leaf_events}."
        if is_validation.any():
            note += f" It had {unpruned.leaf_count} before pruning."
        elif self.prune:
            note += " There were too few events for a validation set, so it was not pruned."
        diagnostics = Diagnostics(
            notes=(note, *prepared.notes),
            against_overtraining=("Lower" if self.prune else "Set prune: true, lower")
            + " max_depth or raise min_leaf_events.",
            tree=build_diagram(ensemble, tree.sums, data, prepared.centre, prepared.spread),
        )
        return FitResult(prepared.to_target_units(ensemble), diagnostics)
