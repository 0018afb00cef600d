"""Measure the CPU time of one method's fits, on toy templates with 5 samples, 20 sources and 30 bins."""

import time

import numpy as np

from hepmva.evaluation.records import ScoreBins, Template, TemplateVariation
from hepmva.evaluation.sensitivity.fit import compute_sensitivity
from hepmva.runtime.threads import limit_threads

SCORES = np.linspace(0, 1, 30)
# The factor on the signal, the factor on all yields, and the number of one-sided sources.
CASES = {"typical": (1, 1, 0), "two one-sided sources": (3, 1, 2), "1,000 times the events": (1, 1e3, 0)}


def make_template(random, sample_class, yields, weight, one_sided_count):
    """Return a template with 5 normalisations and 15 shapes, which have 1% of noise in each bin."""
    variations = {}
    for index in range(20):
        if is_norm := index >= 15:
            change = random.uniform(0.01, 0.15)
        else:
            change = random.normal(0, 0.03) + random.normal(0, 0.04) * SCORES + random.normal(0, 0.01, len(SCORES))
        down = 1 + change if index < one_sided_count else 1 - change
        variations[f"source_{index}"] = TemplateVariation(
            kind="norm" if is_norm else "shape", up=yields * (1 + change), down=yields * down
        )
    return Template(
        sample_class=sample_class, sum_weights=yields, sum_squared_weights=weight * yields, variations=variations
    )


def make_bins(signal_scale, scale, one_sided_count):
    """Return the templates of one of `CASES`."""
    random, samples = np.random.default_rng(0), {}
    for index in range(5):
        if index < 2:
            sample = "signal", signal_scale * scale * 0.3 * np.exp((1 + index) * SCORES), 0.002 * signal_scale * scale
        else:
            sample = "background", scale * 300 * np.exp(-(2 + index) * SCORES), 0.05 * scale
        samples[f"sample_{index}"] = make_template(random, *sample, one_sided_count)
    edges = np.linspace(0, 1, len(SCORES) + 1)
    return ScoreBins(edges=edges, samples=samples, significance=None, enough_background=True)


if __name__ == "__main__":
    for name, arguments in CASES.items():
        start = time.process_time()
        with limit_threads(1):
            record = compute_sensitivity(make_bins(*arguments)).record
        print(f"{name}: {time.process_time() - start:.1f} s, Z = {record.significance:.2f}", *record.failures)
