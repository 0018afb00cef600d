"""The fit results in a run's record: the ranking of methods by expected significance, and the findings."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepmva.evaluation.findings import sort_findings
from hepmva.evaluation.findings.methods import check_ranking_significance
from hepmva.evaluation.findings.wording import make_findings
from hepmva.evaluation.inputs import ScoredEvents
from hepmva.evaluation.performance.metrics import get_metric
from hepmva.evaluation.performance.roc import RocCurve
from hepmva.evaluation.records import ClassResult, Estimate, Finding, MulticlassResults, Results
from hepmva.evaluation.records.sensitivity import RANKED_BY_SENSITIVITY, Sensitivity
from hepmva.evaluation.signal_region import has_candidates_by_score, restrict_events, transfer_measurement
from hepmva.evaluation.statistics.weighted_sample import Measurement, WeightedSample, select_test_sample
from hepmva.evaluation.templates.channels import assign_flat_bins
from hepmva.utils.arrays import Floats
from hepmva.utils.hypotheses import format_hypothesis

type ClassifierResults = Results | MulticlassResults


@dataclass(frozen=True, eq=False)
class SensitivityFit:
    """The sensitivity of one method, with what a paired comparison of methods needs."""

    record: Sensitivity
    gradients: Floats | None = None
    """The derivatives of the significance by the signal (row 0) and background (row 1) yields in each flat bin."""
    variation_variance: float = 0.0
    """The variance of the significance that is due to the statistical noise of the variations."""


def _measure_significance(
    results: ClassifierResults, events: ScoredEvents, test: WeightedSample, name: str, fit: SensitivityFit
) -> Measurement | None:
    bins = results.methods[name].score_bins
    if bins is None or fit.gradients is None or fit.record.significance is None:
        return None
    channels = bins.get_channels()
    columns = {**events.variables, **events.spectators}
    flat_bins = assign_flat_bins(channels, events.scores[name], columns, results.run.classes)
    signal, background = np.pad(fit.gradients, ((0, 0), (0, 1)))
    gradients = [
        (signal if channels[0].samples[sample.name].sample_class == "signal" else background)[flat_bins[sample.rows]]
        for sample in test.rows.samples
    ]
    return Measurement(fit.record.significance, np.concatenate(gradients), fit.variation_variance)


def _compare_classes(
    results: MulticlassResults, events: ScoredEvents, test: WeightedSample, name: str, best: str
) -> Iterator[tuple[str, ClassResult]]:
    """Yield each class's result for the method `name`, with its AUC difference from the method `best`."""
    for index, (key, pair) in enumerate(zip(test.names, test.one_vs_rest, strict=True)):
        aucs = (RocCurve.from_scores(pair, events.scores[method][:, index]).compute_auc() for method in (name, best))
        difference = None if name == best else pair.compute_difference(*aucs)
        yield key, results.methods[name].classes[key].model_copy(update={"auc_difference": difference})


def rank_by_sensitivity(
    results: ClassifierResults, events: ScoredEvents, fits: Mapping[str, SensitivityFit]
) -> ClassifierResults:
    """Rank the methods by their expected significance, with paired differences. Failed fits come last.

    Args:
        results: The results of the run, in their nominal ranking.
        events: The scored events of the run.
        fits: The fit of each method, by name.

    Returns:
        `results` with a new ranking, and with every field that refers to the best method updated.
    """
    common = select_test_sample(restrict_events(events), results.run.classes)
    metric, significances, aucs = get_metric(events), {}, {}
    for name, fit in fits.items():
        test = select_test_sample(restrict_events(events, name)) if has_candidates_by_score(events) else common
        if significance := _measure_significance(results, events, test, name, fit):
            significances[name] = transfer_measurement(significance, test, common)
        if auc := metric.evaluate(test, events.scores[name]):
            aucs[name] = transfer_measurement(auc, test, common)
    if not significances:
        return results
    ranking = sorted(
        results.ranking, key=lambda name: -significances[name].value if name in significances else math.inf
    )
    best, methods = ranking[0], {}
    for name, method in results.methods.items():
        update: dict[str, Any] = {"ranking_value": None}
        if name in significances:
            error = fits[name].record.significance_error or 0.0
            update["ranking_value"] = Estimate(value=significances[name].value, error=error)
        for field, values in (("ranking_difference", significances), ("auc_difference", aucs)):
            is_paired = name != best and {name, best} <= values.keys()
            update[field] = common.compute_difference(values[name], values[best]) if is_paired else None
        if (training := method.varied_training) and {name, training.reference} <= significances.keys():
            gain = common.compute_difference(significances[name], significances[training.reference])
            update["varied_training"] = training.model_copy(update={"significance_gain": gain})
        if isinstance(results, MulticlassResults) and best != results.ranking[0]:
            update["classes"] = dict(_compare_classes(results, events, common, name, best))
        methods[name] = method.model_copy(update=update)
    fields: dict[str, Any] = {"methods": methods, "ranking": tuple(ranking), "ranked_by": RANKED_BY_SENSITIVITY}
    if isinstance(results, Results) and (region := results.methods[best].region):
        fields |= {"signal": region.signal, "background": region.background}
    results = results.model_copy(update=fields)
    findings = [finding for finding in results.findings if finding.topic != "no clear winner"]
    return results.model_copy(update={"findings": sort_findings([*findings, *check_ranking_significance(results)])})


def check_sensitivities(results: ClassifierResults) -> Iterator[Finding]:
    """Yield a problem for each distinct failure of the fits in `results`, and a warning for each other remark."""
    records = {name: results.methods[name].sensitivity for name in results.ranking}
    for entry in results.hypotheses if isinstance(results, Results) else ():
        suffix = format_hypothesis(entry.hypothesis)
        records |= {f"{name} at {suffix}": method.sensitivity for name, method in entry.methods.items()}
    failures, warnings = defaultdict(list), defaultdict(list)
    for name, record in records.items():
        for sentence in record.failures if record else ():
            failures[sentence].append(name)
        for sentence in record.warnings if record else ():
            warnings[sentence].append(name)
    for sentence, names in failures.items():
        yield from make_findings("problem", "failed fit", names, f"{{}}: {sentence}")
    for sentence, names in warnings.items():
        yield from make_findings("warning", "fit templates", names, f"{{}}: {sentence}")
