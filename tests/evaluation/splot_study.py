"""The coverage of uncertainties if both classes are sWeighted from one sample.

Run it as `python -m tests.evaluation.splot_study TOYS`.
"""

import sys

import numpy as np
from scipy import stats

from hepmva.evaluation.performance.roc import RocCurve
from hepmva.evaluation.splot.fit import fit_mass
from hepmva.evaluation.splot.options import SplotOptions
from hepmva.evaluation.splot.shapes import MassShape
from hepmva.evaluation.statistics.weighted_sample import ClassRows, Measurement, ProcessRows, WeightedSample
from tests.support.toy_peaks import SPLOT, generate_peak

YIELDS, CUT = (2000, 6000), 0.5


def build_sweighted_sample(events):
    """Fit `events`, and return them as a signal and a background sample."""
    mass, ids = events.mass.to_numpy(), events.id.to_numpy()
    weights = [MassShape(text, {}).evaluate(mass, {}) for text in fit_mass(SplotOptions(**SPLOT), mass).sweights]
    classes = tuple(
        ClassRows((ProcessRows(str(index), ids + index * len(ids), weight, None, 1.0, weight @ weight),))
        for index, weight in enumerate(weights)
    )
    return WeightedSample(classes, np.tile(ids, 2))


def compute_pulls(seed):
    events = generate_peak(seed, *np.random.default_rng([seed, 1]).poisson(YIELDS))
    sample, scores = build_sweighted_sample(events), np.tile(events.x, 2)
    measurements = {"AUC": (RocCurve.from_scores(sample, scores).compute_auc(), stats.norm.cdf(0.5**0.5))}
    for index, name in enumerate(("signal", "background")):
        in_class, efficiency = np.repeat([0, 1], len(events)) == index, stats.norm.sf(CUT, 1 - index)
        passes, total = in_class & (scores > CUT), sample.classes[index].total
        passed = sample.rows.weight @ passes
        gradient = (passes - in_class * passed / total) / total
        measurements[f"{name} efficiency"] = Measurement(passed / total, gradient), efficiency
        measurements[f"{name} yield"] = Measurement(passed, passes), efficiency * YIELDS[index]
    return {name: (item.value - truth) / sample.estimate(item).error for name, (item, truth) in measurements.items()}


if __name__ == "__main__":
    toys = [compute_pulls(seed) for seed in range(int(sys.argv[1]))]
    for metric in toys[0]:
        pulls = np.array([toy[metric] for toy in toys])
        print(f"| {metric} | {100 * np.mean(abs(pulls) < 1):.1f} | {pulls.mean():+.2f} | {pulls.std():.2f} |")
