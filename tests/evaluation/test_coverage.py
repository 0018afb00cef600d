"""Small versions of the studies in tests.support.toy_studies, with bounds that allow for few toys."""

import numpy as np
import pytest

from tests.support.toy_scores import SCENARIOS
from tests.support.toy_studies import (
    measure_coverage,
    measure_detection_rate,
    measure_false_alarms,
    measure_false_gains,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["uneven", "negative", "objects", "samples"])
def test_intervals_have_nominal_coverage(name):
    coverage = measure_coverage(SCENARIOS[name], toys=200, events=3000)
    assert 0.63 < np.mean(list(coverage.values())) < 0.73
    assert {metric: fraction for metric, fraction in coverage.items() if not 0.57 < fraction < 0.8} == {}


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_fixed_classifier_raises_few_false_alarms(name):
    rates = measure_false_alarms(SCENARIOS[name], toys=300, events=1500)
    assert rates["false alarms"] <= 0.07
    assert name == "folds" or 0.025 < rates["KS p < 0.05"] < 0.075


@pytest.mark.parametrize("name", ["unweighted", "negative"])
def test_overtrained_bdt_is_detected(name):
    assert measure_detection_rate(SCENARIOS[name], toys=20, events=2000)["detected"] >= 0.95


@pytest.mark.parametrize("name", ["unweighted", "uneven"])
def test_identical_distributions_give_no_gain(name):
    assert measure_false_gains(SCENARIOS[name], toys=100, events=1500)["gain claimed"] <= 0.02
