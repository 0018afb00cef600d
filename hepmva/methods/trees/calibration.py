"""Calibration of a tree ensemble to log likelihoods, by one slope and an offset for each output."""

from dataclasses import replace

import numpy as np

from hepmva.data.training_set import TrainingSet
from hepmva.methods.blending import fit_calibration
from hepmva.predictors.trees import TreeEnsemble
from hepmva.utils import hashing
from hepmva.utils.arrays import Floats, Ints


def sample_calibration_rows(data: TrainingSet, max_count: int) -> Ints:
    """Return about `max_count` rows of `data` at most, in equal numbers from each class."""
    fraction = max_count / len(data.classes) / np.bincount(data.target)
    return np.flatnonzero(hashing.hash_to_uniform(data.key, "tree calibration") < fraction[data.target])


def calibrate_ensemble(ensemble: TreeEnsemble, scores: Floats, sample: TrainingSet) -> TreeEnsemble:
    """Return `ensemble` calibrated on its `scores` for `sample`, or unchanged if `sample` lacks a class."""
    slope, offsets = fit_calibration(scores, sample, pseudo_count=1.0)
    return replace(ensemble, value=slope * ensemble.value, baseline=slope * ensemble.baseline + offsets)
