"""Stacking: a weighted sum of methods, fitted to their out-of-fold scores (Wolpert, 1992)."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, Literal, Self, override

import numpy as np
from pydantic import Field, model_validator

from hepmva.data.training_set import TrainingSet
from hepmva.methods import fitting
from hepmva.methods.base import FitResult, Learner
from hepmva.methods.blending import Blend, compute_prior_penalty, fit_blend
from hepmva.methods.ensemble import base as ensemble
from hepmva.methods.parsing import NamedLearners, parse_learner
from hepmva.methods.regression import HUBER_DELTA, RegressingLearner
from hepmva.predictors.base import Predictor
from hepmva.predictors.combination import Combination
from hepmva.predictors.diagnostics import Diagnostics
from hepmva.utils.arrays import Floats
from hepmva.utils.errors import prefix_errors
from hepmva.utils.progress import Progress, scale_progress

_DEFAULT_METHODS: dict[str, dict[str, object]] = {
    # The folds already average several fits.
    "bdt": {"type": "bdt", "fits": 1},
    "mlp": {"type": "mlp"},
    # The transform keeps an outlier from dominating the sum.
    "linear": {"type": "linear", "transform": "gaussianise"},
}
# The width of the prior on each method's weight, which is centred on equal weights.
_WEIGHT_PRIOR_WIDTH = 0.3
# A method is dropped if its weight is below this fraction of the largest.
_MIN_RELATIVE_WEIGHT = 0.05
# By default each method is fitted to about this many events in all, or else twice.
_EVENT_BUDGET = 1_000_000
_HUBER_ROUNDS = 10
_MIN_RELATIVE_RESIDUAL = 1e-6


class StackLearner(ensemble.Ensemble, RegressingLearner):
    """Several methods, each fitted on folds, and summed with weights fitted to their out-of-fold scores."""

    tuning_ranges: ClassVar = {"folds": [5, 10, 20]}

    type: Literal["stack"] = "stack"
    methods: NamedLearners | None = Field(
        None, description="The methods to combine: a list, or names with options. Default: bdt, mlp and linear."
    )
    folds: int = Field(10, ge=2, le=100, description="Each fit leaves out one of this many parts of the events.")
    fits: int | None = Field(
        None,
        ge=1,
        le=100,
        description="How many of the folds are fitted. Default: all, falling to 2 for large samples.",
    )

    @model_validator(mode="after")
    def _check_fit_count(self) -> Self:
        if self.fits and self.fits > self.folds:
            raise ValueError(f"fits is {self.fits}, but there are {self.folds} folds. Raise folds.")
        return self

    @override
    def get_members(self) -> Mapping[str, Learner]:
        loss = {"loss": self.loss} if self.loss == "huber" else {}
        return self.methods or {name: parse_learner(options | loss) for name, options in _DEFAULT_METHODS.items()}

    @override
    def get_max_fits_per_member(self) -> int:
        return self.fits or self.folds

    @override
    def fit(self, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
        fits = self.fits or min(max(_EVENT_BUDGET // len(data.x), 2), self.folds)
        uniform = ensemble.draw_uniform(
            data,
            f"stack {seed}",
            lambda uniform: [
                uniform * self.folds < fits,
                *(uniform * self.folds // 1 != fold_index for fold_index in range(fits)),
            ],
            "Use one method alone.",
        )
        fold = (uniform * self.folds).astype(int)
        members, validation = self.get_members(), fitting.balance_classes(data.select_rows(fold < fits))
        scores = np.empty((len(members), len(validation.x), data.output_count))
        member_predictors: list[list[Predictor]] = [[] for _ in members]
        for index, (name, member) in enumerate(members.items()):
            for fold_index in range(fits):
                fit_progress = scale_progress(progress, index * fits + fold_index, len(members) * fits)
                with prefix_errors(f"in stack, {name}"):
                    predictor, _ = ensemble.fit_member(
                        member, data, fold != fold_index, f"stack {seed} {name} {fold_index}", fit_progress
                    )
                scores[index, fold[fold < fits] == fold_index] = predictor.predict_raw_features(
                    data.features[fold == fold_index]
                )
                member_predictors[index].append(predictor)
        blend = self._fit_pruned_blend(scores, validation)
        kept = np.flatnonzero(blend.weights)
        predictors = tuple(predictor for index in kept for predictor in member_predictors[index])
        combination = Combination(predictors, np.repeat(blend.weights[kept] / fits, fits), blend.offset)
        return FitResult(combination, self._build_diagnostics(blend, fits))

    def _fit_pruned_blend(self, scores: Floats, data: TrainingSet) -> Blend:
        """Blend again without the methods whose weights are not worth their scoring time."""
        blend = self._fit_blend(scores, data)
        is_kept = blend.weights > _MIN_RELATIVE_WEIGHT * blend.weights.max()
        if is_kept.all():
            return blend
        blend, weights = self._fit_blend(scores[is_kept], data), np.zeros(len(scores))
        weights[is_kept] = blend.weights
        return Blend(weights, blend.offset)

    def _fit_blend(self, scores: Floats, data: TrainingSet) -> Blend:
        penalty = compute_prior_penalty(data.weight, _WEIGHT_PRIOR_WIDTH)
        if data.classes:
            return fit_blend(scores, data, penalty)
        # In units of the best method's residuals, the loss is a log likelihood, as for classes.
        centre = self.estimate_centre(data.target, data.weight)
        residuals = scores[:, :, 0] - data.target
        spreads = [self.estimate_spread(residual, data.weight) for residual in residuals]
        unit = (
            max(min(spreads), _MIN_RELATIVE_RESIDUAL * self.estimate_spread(data.target - centre, data.weight)) or 1.0
        )
        scores, target = (scores - centre) / unit, (data.target - centre) / unit
        weight, residual = data.weight, residuals[np.argmin(spreads)] / unit
        for _ in range(_HUBER_ROUNDS if self.loss == "huber" else 1):
            if self.loss == "huber":
                weight = data.weight / np.maximum(np.abs(residual) / HUBER_DELTA, 1.0)
            blend = fit_blend(scores, replace(data, target=target, weight=weight), penalty)
            residual = np.einsum("m,me->e", blend.weights, scores[:, :, 0]) + blend.offset - target
        return Blend(blend.weights, blend.offset * unit + centre * (1 - blend.weights.sum()))

    def _build_diagnostics(self, blend: Blend, fits: int) -> Diagnostics:
        weights = dict(zip(self.get_members(), blend.weights, strict=True))
        notes = [
            f"Each method is the mean of {fits} fits, each without one of {self.folds} folds.",
            f"Weights: {', '.join(f'{name} {weight:.3g}' for name, weight in weights.items() if weight)}.",
        ]
        if dropped := [name for name, weight in weights.items() if not weight]:
            notes.append(f"Left out for adding nothing: {', '.join(dropped)}.")
        advice = "Train the methods of the stack alone, and follow the advice given for each."
        return Diagnostics(notes=tuple(notes), against_overtraining=advice)
