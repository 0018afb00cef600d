import json

import numpy as np
import pyhf
import pytest

from hepmva.evaluation.records import ScoreBins, Template
from hepmva.evaluation.requests import TemplateRequest
from hepmva.evaluation.sensitivity.workspace import build_pyhf_workspace
from hepmva.evaluation.statistics.weighted_sample import select_test_sample
from hepmva.evaluation.templates.builder import build_score_bins
from tests.evaluation.runs import make_gaussian_events, make_two_class_events


def make_score_bins(events, method="score", **request):
    return build_score_bins(events, select_test_sample(events), method, TemplateRequest(**request))


def fit_workspace(bins):
    workspace = pyhf.Workspace(json.loads(json.dumps(build_pyhf_workspace(bins), allow_nan=False)))
    model = workspace.model()
    start = model.config.suggested_init()
    start[model.config.poi_index] = 3.0
    data = workspace.data(model)
    return pyhf.infer.mle.fit(data, model, start)[model.config.poi_index], data, model


def test_bins_without_positive_background_are_merged():
    background = np.repeat([0.1, 0.3, 0.6], [500, 50, 3])
    events = make_two_class_events([0.1, 0.3, 0.6, 0.9], background, 1, np.where(background > 0.5, -0.1, 0.1))
    bins = make_score_bins(events, bins=4)
    assert bins.edges == (0, 0.3, 1)
    assert bins.samples["background"].sum_weights == pytest.approx((50, 4.7))
    assert bins.samples["signal"].sum_weights == (1, 3)


def test_templates_are_histograms_with_enough_background():
    events = make_gaussian_events()
    bins = make_score_bins(events, "ideal", bins=20, min_background_events=25, min_background_yield=30)
    parts = np.split(np.arange(len(events.weight)), [4000, 8000])
    for template, rows in zip(bins.samples.values(), parts, strict=True):
        for power, actual in ((1, template.sum_weights), (2, template.sum_squared_weights)):
            weights = events.eval_weight[rows] ** power
            assert actual == pytest.approx(np.histogram(events.scores["ideal"][rows], bins.edges, weights=weights)[0])
    sums = np.add(bins.samples["zz"].sum_weights, bins.samples["top"].sum_weights)
    squares = np.add(bins.samples["zz"].sum_squared_weights, bins.samples["top"].sum_squared_weights)
    assert len(sums) > 5
    assert sums.min() >= 30
    assert (sums**2 / squares).min() >= 25


def test_insufficient_background_gives_one_flagged_bin():
    bins = make_score_bins(make_two_class_events([0.2, 1.0], [0.0, 0.4]))
    assert (len(bins.edges), bins.enough_background, bins.significance) == (2, False, None)
    assert bins.edges[-1] > 1


def test_pyhf_fits_the_workspace():
    bins = make_score_bins(make_gaussian_events(40_000), "ideal")
    mu, data, model = fit_workspace(bins)
    assert mu == pytest.approx(1, abs=0.01)
    settings = model.config.suggested_init(), model.config.suggested_bounds(), model.config.suggested_fixed()
    significance = np.sqrt(pyhf.infer.test_statistics.q0(0, data, model, *settings))
    # The templates' statistical errors cost some significance.
    assert 0.6 * bins.significance.value < significance < bins.significance.value


def test_pyhf_fits_samples_with_negative_and_empty_bins():
    def template(sample_class, *sums):
        return Template(sample_class=sample_class, sum_weights=sums, sum_squared_weights=np.abs(sums) / 10)

    samples = {
        "signal": template("signal", -0.2, 0, 6, 9),
        "main": template("background", 50, 20, 0, 4),
        "minor": template("background", 3, 0, 8, -0.3),
    }
    bins = ScoreBins(edges=np.linspace(0, 1, 5), samples=samples, significance=None, enough_background=True)
    mu, data, _ = fit_workspace(bins)
    assert mu == pytest.approx(1, abs=0.01)
    assert data[:4] == pytest.approx([53, 20, 14, 12.7])
