"""Auxiliary columns stay aligned with their rows, and reach the learners that declare them."""

from dataclasses import replace

import numpy as np
import pytest

from hepmva.data.training_set import TrainingSet
from hepmva.methods import fitting
from hepmva.methods.linear.logistic import LogisticLearner
from hepmva.methods.parsing import parse_learner
from hepmva.utils import hashing
from hepmva.utils.errors import InputError
from hepmva.utils.fingerprints import compute_fingerprint


class AlignmentChecker(LogisticLearner):
    def get_auxiliary_names(self):
        return ("mass",)

    def fit(self, data, seed, progress):
        assert list(data.auxiliary) == ["mass"]
        np.testing.assert_array_equal(data.auxiliary["mass"], 2 * data.x[:, 0])
        return super().fit(data, seed, progress)


@pytest.fixture
def data():
    rows = np.arange(400)
    x = np.random.default_rng(0).normal(rows[:, None] % 2, size=(400, 2)).astype(np.float32)
    auxiliary = {"mass": 2 * x[:, 0], "unused": rows}
    return TrainingSet(x, np.int8(rows % 2), 1.0 * (rows % 7), hashing.hash_integers(rows, 1), auxiliary=auxiliary)


def test_wrappers_declare_and_forward_the_columns_of_their_members(data):
    bagging = parse_learner({"type": "bagging", "method": AlignmentChecker(), "models": 2})
    stack = parse_learner({"type": "stack", "methods": {"a": bagging, "b": {"tmva": "Fisher"}}, "folds": 2})
    assert stack.get_auxiliary_names() == ("mass",)
    assert fitting.fit_learner(stack, data, 0).predictor.predict_raw_features(data.features).shape == (400, 1)


def test_missing_column_is_named(data):
    with pytest.raises(InputError, match=r"needs the auxiliary columns \['mass'\]"):
        fitting.fit_learner(AlignmentChecker(), replace(data, auxiliary={}), 0)


def test_fingerprint_depends_on_the_columns(data):
    changed = replace(data, auxiliary={**data.auxiliary, "mass": data.x[:, 0]})
    assert compute_fingerprint(changed) != compute_fingerprint(data)
