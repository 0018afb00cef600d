"""Boosted decision trees."""

import math
from collections.abc import Sequence
from typing import ClassVar, Literal, Self, override

from pydantic import Field, model_validator

from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import FitResult
from hepmva.methods.losses import ExponentialLoss, HuberLoss, Loss, get_default_loss
from hepmva.methods.penalty.learner import PenalisableLearner
from hepmva.methods.regression import HUBER_DELTA
from hepmva.methods.trees.boosting.params import MAX_THRESHOLDS, BoostingParams, get_validation_fraction
from hepmva.methods.trees.boosting.training import fit_boosted_trees
from hepmva.methods.trees.monotone import Constraints, resolve_directions
from hepmva.methods.trees.preparation import prepare_data
from hepmva.utils.errors import InputError
from hepmva.utils.options import UnitFraction
from hepmva.utils.progress import Progress
from hepmva.utils.tasks import TASK_DESCRIPTIONS, Task


def _resolve_default[Value](value: Value | None, default: Value) -> Value:
    return default if value is None else value


class BDTLearner(PenalisableLearner):
    """Gradient boosting or AdaBoost of trees that are grown on histograms.

    Unless `trees` is set or early stopping is off, the fit is automatic: it finds the number of trees,
    and takes the other defaults from the size of the sample.
    """

    tuning_ranges: ClassVar = {
        "max_depth": {"low": 2, "high": 9},
        "learning_rate": {"low": 0.01, "high": 0.3, "log": True},
        "subsample": {"low": 0.3, "high": 1.0},
        "min_leaf_events": {"low": 1.0, "high": 200.0, "log": True},
    }

    type: Literal["bdt"] = Field("bdt", description="The kind of method.")
    boost: Literal["gradient", "ada"] = Field(
        "gradient", description="Gradient boosting or, for signal against background, AdaBoost."
    )
    trees: int | None = Field(
        None,
        ge=1,
        le=100_000,
        description="The number of trees in each fit (per class for multiclass), or the maximum if "
        "`early_stopping` is true. By default early stopping finds it, and without that it is 400.",
    )
    max_depth: int | None = Field(
        None,
        ge=1,
        le=1000,
        description="The maximum depth of a tree. By default 6, or 3 for AdaBoost; an "
        "automatic fit adds 1 for large samples. It takes 1 less for multiclass, and 3 to 7 for "
        "regression.",
    )
    learning_rate: float | None = Field(
        None,
        gt=0,
        le=2,
        description="The factor on each tree's step: TMVA's Shrinkage or AdaBoostBeta. By default 0.1, or "
        "0.5 for AdaBoost; in an automatic fit it grows with the sample.",
    )
    subsample: UnitFraction | None = Field(
        None,
        gt=0,
        le=1,
        description="The fraction of events drawn for each tree. By default 0.7, or 0.5 from 50,000 effective events.",
    )
    early_stopping: bool | None = Field(
        None,
        description="Keep the number of trees with the lowest loss on a validation set. By default it is "
        "on unless `trees` is set.",
    )
    fits: int | None = Field(
        None,
        ge=1,
        le=20,
        description="The number of fits that are averaged, each with its own validation set. By default 1; up "
        "to 4 in an automatic fit.",
    )
    min_leaf_events: float | None = Field(
        None,
        ge=0,
        le=1e9,
        description="The minimum size of a leaf, in events sampled for the tree. Each counts by its hessian, relative "
        "to the mean in the node that is cut. By default 5; in an automatic fit 20 for two classes "
        "and 1 to 5 for regression; and less for tiny samples.",
    )
    l2: float | None = Field(
        None,
        ge=0,
        le=1e9,
        description="The penalty on squared leaf values, in effective events. By default 3, or 10 in an "
        "automatic fit of two classes, and less for tiny samples.",
    )
    variable_share: UnitFraction = Field(
        1.0, gt=0, le=1, description="The fraction of variables drawn for each node, but at least 4 of them."
    )
    cuts_per_variable: int | None = Field(
        None,
        ge=1,
        le=MAX_THRESHOLDS,
        description="Each node tries at least this many of a variable's bin edges, evenly spaced from a "
        "random start. By default all; an automatic fit takes as few as 4, which smooths the score.",
    )
    bins: int | None = Field(
        None,
        ge=4,
        le=255,
        description="The maximum number of bins for each variable. By default 128, or 255 for regression.",
    )
    monotone: Constraints | None = Field(
        None,
        description="The variables, by name or column index, in which the score is `increasing` or `decreasing` "
        "while the others are fixed, as in `{ip_chi2: increasing}`.",
    )

    @model_validator(mode="after")
    def _check_monotone_transforms(self) -> Self:
        for transform in self.transform if self.monotone else ():
            if transform.type not in ("standardise", "gaussianise"):
                raise ValueError(
                    f"'monotone' cannot be combined with the transform {transform.type}, which mixes the variables. "
                    "Remove one of them."
                )
        return self

    @override
    def check_variables(self, names: Sequence[str], expressions: Sequence[str]) -> None:
        super().check_variables(names, expressions)
        resolve_directions(self.monotone or {}, names)

    @override
    def check_task(self, task: Task) -> None:
        super().check_task(task)
        if self.boost == "ada" and task != "binary":
            raise InputError(f"bdt cannot do {TASK_DESCRIPTIONS[task]} with boost: ada. Use boost: gradient.")
        if self.boost == "ada" and self.uniformity == "penalty":
            raise InputError("uniformity: penalty needs boost: gradient. Use that, or uniformity: quantile.")
        if self.monotone and task == "multiclass":
            raise InputError("'monotone' needs a single score, and multiclass has one for each class. Remove it.")

    @override
    def needs_tie_breaker(self, has_ties: bool) -> bool:
        # The added discriminant could violate the constraints.
        return has_ties and not self.monotone

    def create_loss(self, data: TrainingSet) -> Loss:
        """Return the loss to minimise on `data`, whose weights are positive."""
        if self.boost == "ada":
            return ExponentialLoss()
        return HuberLoss(HUBER_DELTA) if self.loss == "huber" else get_default_loss(data)

    @override
    def _fit_model(self, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
        max_bins = _resolve_default(self.bins, 255 if data.task == "regression" else 128)
        prepared = prepare_data(self, data, max_bins, seed)
        params = self._resolve_params(data, seed, prepared.event_weight)
        loss = self._create_flatness_loss(params.learning_rate) or self.create_loss(prepared.data)
        return fit_boosted_trees(prepared, params, loss, progress)

    def _resolve_params(self, data: TrainingSet, seed: int, event_weight: float) -> BoostingParams:
        """Resolve the defaults. `event_weight` is the weight of one effective event, at a mean weight of 1."""
        event_count = len(data.x)
        is_ada, effective_count = self.boost == "ada", event_count / event_weight
        early_stopping = _resolve_default(self.early_stopping, self.trees is None)
        depth, rate = (3, 0.5) if is_ada else (6, 0.1)
        trees, fits, leaf_size, l2, cuts = 400, 1, 5.0, 3, MAX_THRESHOLDS
        if early_stopping and self.trees is None:
            # Small samples need a low learning rate. Large ones support deeper trees, and cost more per tree.
            relative_size = max(effective_count / 10_000, 1)
            depth += relative_size > 5
            rate *= min(0.2 * relative_size**0.4, 2)
            trees = 3000 if event_count < 1_000_000 else 1500
            fits = 4 if event_count < 60_000 else 2 if event_count < 300_000 else 1
            leaf_size, l2, cuts = 20, 10, min(round(4 * relative_size), MAX_THRESHOLDS)
            if data.task == "multiclass":
                # Each tree separates one class from the rest, so it has fewer informative events.
                depth, rate, leaf_size, l2 = depth - 1, max(rate, 0.03), 5, 3
            elif data.task == "regression":
                # A target is often almost free of noise, which small leaves of shallow trees follow best.
                depth = min(max(round(math.log(effective_count, 4) - 2), 3), 7)
                rate, leaf_size, l2 = max(rate, 0.06), min(relative_size, 5), 3
        if self.uniformity == "penalty":
            # Small leaves memorise events, which makes the efficiency uniform in the training set only.
            depth, leaf_size, fits = depth - 2, 200, 1
            # The penalty's hessian shortens the steps as its strength grows.
            rate = min(max(self.uniformity_strength or 0, 1) / 10, 0.3)
        return BoostingParams(
            trees=_resolve_default(self.trees, trees),
            validation_fraction=get_validation_fraction(effective_count) if early_stopping else 0,
            fits=_resolve_default(self.fits, fits),
            learning_rate=_resolve_default(self.learning_rate, rate),
            subsample=_resolve_default(self.subsample, 0.7 if effective_count < 50_000 else 0.5),
            max_depth=_resolve_default(self.max_depth, depth),
            variable_share=self.variable_share,
            cuts_per_variable=_resolve_default(self.cuts_per_variable, cuts),
            min_leaf_events=_resolve_default(self.min_leaf_events, min(leaf_size, effective_count / 50)),
            l2=event_weight * _resolve_default(self.l2, min(l2, effective_count / 50)),
            seed=seed,
            directions=resolve_directions(self.monotone or {}, data.names),
        )
