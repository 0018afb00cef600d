"""Findings about the signal region and the extrapolation of sidebands."""

from collections.abc import Iterator

from hepmva.evaluation.findings.wording import make_findings
from hepmva.evaluation.inputs import UNEVALUATED_CLASSES, ScoredEvents
from hepmva.evaluation.records import AnyResults, Finding, Results
from hepmva.evaluation.signal_region import restrict_events
from hepmva.evaluation.statistics.weighted_sample import select_test_sample

_MIN_FIT_P_VALUE = 0.001
_MAX_SHARED_FRACTION = 0.01
_MIN_CLASS_EVENTS = 100


def check_signal_region(results: AnyResults, events: ScoredEvents) -> Iterator[Finding]:
    """Yield the findings on the signal region and the sidebands of `results`, whose selected rows are `events`."""
    if results.task == "binary" and results.run.signal_region:
        yield from _check_test_events(restrict_events(events))
        yield from _check_sidebands(results)


def _check_test_events(events: ScoredEvents) -> Iterator[Finding]:
    test = select_test_sample(events)
    tested = {sample.name for sample in test.rows.samples}
    yield from make_findings(
        "problem",
        "no test events",
        [
            name
            for name, sample in events.samples.items()
            if sample.sample_class not in UNEVALUATED_CLASSES and sample.sum_weights and name not in tested
        ],
        "All metrics exclude {}: none of their events in the signal region is a test event. Use 'folds'.",
    )
    yield from make_findings(
        "warning",
        "few effective events",
        [name for name, rows in test.by_name.items() if rows.effective_events < _MIN_CLASS_EVENTS],
        f"Fewer than {_MIN_CLASS_EVENTS} effective test events of {{}} count in the signal region, so the metrics "
        "and their uncertainties are unreliable.",
    )


def _check_sidebands(results: Results) -> Iterator[Finding]:
    for name, sample in results.samples.items():
        if not (fit := sample.extrapolation):
            continue
        if fit.p_value is not None and fit.p_value < _MIN_FIT_P_VALUE:
            yield from make_findings(
                "warning",
                "sideband fit",
                [name],
                f"The {fit.shape} shape does not describe '{fit.variable}' in {{}} (chi-square test, p = "
                f"{fit.p_value:.1g}), so the background yield in the signal region may be biased. Choose another "
                "shape, or exclude peaks and thresholds with the sample's 'cut'.",
            )
        if fit.shared_fraction > _MAX_SHARED_FRACTION:
            yield from make_findings(
                "warning",
                "sideband candidates",
                [name],
                f"{fit.shared_fraction:.1%} of the rows of the sideband {{}} share their event with another. Such "
                "events can also have a candidate outside the sideband, which blinds the whole event or may be its "
                "best candidate. The background yield has a systematic uncertainty of about that relative size.",
            )
        ratios = {
            method_name: max(biased_ratios, key=lambda ratio: abs(ratio.value - 1))
            for method_name, method in results.methods.items()
            if method.region
            and (
                biased_ratios := [
                    check.yield_ratio
                    for check in method.region.slope_checks
                    if check.sample == name and check.biased and check.yield_ratio
                ]
            )
        }
        for method_name, ratio in ratios.items():
            yield from make_findings(
                "warning",
                "sideband slope",
                [method_name],
                f"A cut on {{}} changes the slope of '{fit.variable}' in the sideband '{name}', which biases the "
                "extrapolation. With the slope after the cut, the background yield in the signal region would be "
                f"{ratio.value:.2f} ± {ratio.error:.2f} times the quoted one. Remove the inputs that are correlated "
                f"with '{fit.variable}', or train a method with 'uniform_in'.",
            )
