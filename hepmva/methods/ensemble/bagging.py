"""Bagging: the mean of many fits to random subsamples of the events (Breiman, Machine Learning 24 (1996) 123)."""

from collections.abc import Mapping
from typing import ClassVar, Literal, override

import numpy as np
from pydantic import Field

from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import FitResult, Learner
from hepmva.methods.blending import fit_calibration
from hepmva.methods.ensemble import base as ensemble
from hepmva.methods.parsing import AnyLearner
from hepmva.predictors.combination import Combination
from hepmva.predictors.diagnostics import Diagnostics
from hepmva.utils import hashing
from hepmva.utils.options import UnitFraction
from hepmva.utils.progress import Progress, scale_progress

_CALIBRATION_ROWS = 1 << 15
# The width of the prior on the calibration slope, which is centred on 1.
_SLOPE_PRIOR_WIDTH = 0.5


class BaggingLearner(ensemble.Ensemble):
    """The mean of many fits of one method, each to its own random subsample of the events."""

    tuning_ranges: ClassVar = {"subsample": {"low": 0.2, "high": 1.0}}

    type: Literal["bagging"] = "bagging"
    method: AnyLearner = Field(
        "tree", validate_default=True, description="The method to fit: its type, or its type and options."
    )
    models: int = Field(20, ge=2, le=1000, description="The number of fits that are averaged.")
    subsample: UnitFraction = Field(0.63, gt=0, le=1, description="The fraction of events drawn for each fit.")

    @override
    def get_members(self) -> Mapping[str, Learner]:
        return {self.method.type: self.method}

    @override
    def get_max_fits_per_member(self) -> int:
        return self.models

    @override
    def fit(self, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
        fraction = _CALIBRATION_ROWS / len(data.x) if data.classes else 0.0
        is_calibration_row = hashing.hash_to_uniform(data.key, "bagging calibration") < fraction
        sums, counts = np.zeros((len(data.x), data.output_count)), np.zeros(len(data.x))
        predictors = []
        for index in range(self.models):
            purpose = f"bagging {seed} {index}"
            uniform = ensemble.draw_uniform(
                data, purpose, lambda uniform: [uniform < self.subsample], "Raise subsample."
            )
            is_in_bag = uniform < self.subsample
            predictor, advice = ensemble.fit_member(
                self.method, data, is_in_bag, purpose, scale_progress(progress, index, self.models)
            )
            predictors.append(predictor)
            is_out_of_bag = is_calibration_row & ~is_in_bag
            sums[is_out_of_bag] += predictor.predict_raw_features(data.features[is_out_of_bag])
            counts[is_out_of_bag] += 1
        # Calibrate on each event's mean out-of-bag prediction.
        sample, means = data.select_rows(counts > 0), sums[counts > 0] / counts[counts > 0, None]
        slope, offset = fit_calibration(means, sample, _SLOPE_PRIOR_WIDTH)
        member_type = self.method.type
        note = f"The mean of {self.models} fits of {member_type}, each to {self.subsample:.0%} of the events."
        diagnostics = Diagnostics(
            notes=(note,),
            against_overtraining=f"Lower subsample, or change the options of {member_type}. {advice}".strip(),
        )
        weights = np.full(self.models, slope / self.models)
        return FitResult(Combination(tuple(predictors), weights, offset), diagnostics)
