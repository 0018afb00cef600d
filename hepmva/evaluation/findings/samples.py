"""Findings about the samples: their size, weights and cuts, and their agreement with data."""

from collections.abc import Iterator

from hepmva.evaluation.findings.wording import make_findings
from hepmva.evaluation.inputs import UNEVALUATED_CLASSES
from hepmva.evaluation.records import AnyResults, Finding, Results
from hepmva.evaluation.statistics.weighted_sample import WeightedSample
from hepmva.utils.tasks import BINARY_CLASSES

_MAX_UNDECIDED_FRACTION = 0.01
_MAX_NEGATIVE_FRACTION = 0.2
_MIN_CLASS_EVENTS = 100
_MIN_SAMPLE_EVENTS = 10
_MIN_DATA_MC_P_VALUE = 0.001


def check_samples(results: AnyResults, test: WeightedSample) -> Iterator[Finding]:
    """Yield the findings on the samples of `results`, whose test rows are `test`."""
    yield from _check_effective_counts(results, test)
    if results.task == "binary":
        yield from _check_data_agreement(results)
    yield from make_findings(
        "warning",
        "repeated events",
        [name for name, sample in results.samples.items() if sample.has_repeats],
        "Some events of {} occur more than once, and the yields count every occurrence. All occurrences of an "
        "event are in the same set of the train/test split, and have the same event_key in scores.root. Check "
        "whether a file was merged twice.",
    )
    yield from _check_undecided_cuts(results)
    yield from _check_weights(results)


def _check_effective_counts(results: AnyResults, test: WeightedSample) -> Iterator[Finding]:
    for name, rows in test.by_name.items():
        description = "test rows" if results.task == "regression" else f"{name} test rows"
        if rows.effective_events < _MIN_CLASS_EVENTS:
            yield from make_findings(
                "problem" if rows.effective_events < _MIN_SAMPLE_EVENTS else "warning",
                "few effective events",
                [name],
                f"The {len(rows)} {description} correspond to only {rows.effective_events:.3g} effective "
                "events, (sum w)^2 / sum w^2, so all metrics and their uncertainties are unreliable.",
            )
            continue
        dominant = [
            sample.name
            for sample in rows.samples
            if sample.total**2 < _MIN_SAMPLE_EVENTS * sample.squares
            and sample.squares > 0.1 * rows.total**2 / rows.effective_events
        ]
        yield from make_findings(
            "warning",
            "few effective events",
            dominant,
            f"A few high-weight events of {{}} contribute a large part of the statistical uncertainty of the "
            f"{description}. If none of them passes a selection, both its yield and the uncertainty are "
            "underestimated.",
        )
    test_scores = {sample.name for sample in test.rows.samples}
    untested = [
        name
        for name, sample in results.samples.items()
        if sample.sample_class not in UNEVALUATED_CLASSES and sample.sum_weights != 0 and name not in test_scores
    ]
    yield from make_findings(
        "problem", "no test events", untested, "All metrics exclude {}: the test set contains none of their events."
    )


def _check_data_agreement(results: Results) -> Iterator[Finding]:
    comparisons = {
        name: summary.data for group in (results.methods, results.variables) for name, summary in group.items()
    }
    mismodelled = [
        name
        for name, data in comparisons.items()
        if data and data.p_value is not None and data.p_value < _MIN_DATA_MC_P_VALUE
    ]
    yield from make_findings(
        "warning",
        "data against simulation",
        mismodelled,
        f"Data and the predicted background differ in the shape of {{}} (chi-square test, p < "
        f"{_MIN_DATA_MC_P_VALUE}, statistical uncertainties only).",
    )


def _check_undecided_cuts(results: AnyResults) -> Iterator[Finding]:
    undecided = [
        name
        for name, sample in results.samples.items()
        if sum(stage.undecided for stage in sample.cut_flow) > _MAX_UNDECIDED_FRACTION * sample.entries
    ]
    yield from make_findings(
        "warning",
        "undecided cut",
        undecided,
        f"More than {_MAX_UNDECIDED_FRACTION:.0%} of the entries of {{}} failed a cut only because its value is "
        "undefined, as pt[1] > 20 is for an event with one jet. If they should pass, provide a default value "
        "with Alt$.",
    )


def _check_weights(results: AnyResults) -> Iterator[Finding]:
    if not results.run.normalised and results.task != "regression":
        classes = results.run.classes or BINARY_CLASSES
        yield from make_findings(
            "warning",
            "not normalised",
            [name for name in classes if name not in results.run.normalised_classes],
            "The yields of {} include raw event counts, from a sample with no weight, scale or cross section. "
            "Significances, purities and optimal cuts are not meaningful until that sample is normalised. If "
            "its event count is the expected yield, set 'weight: 1'. Otherwise set 'yield'.",
        )
    cancelling = [
        name
        for name, sample in results.samples.items()
        if 0 < sample.negative_share < 1
        and sample.effective_events < _MIN_SAMPLE_EVENTS < sample.test_events < sample.selected
    ]
    yield from make_findings(
        "warning",
        "cancelling weights",
        cancelling,
        "The positive and negative weights of {} nearly cancel, so the factor that scales the test events to "
        "the total yield is dominated by statistical fluctuations. Use 'folds' or 'train: false', which need "
        "no such factor.",
    )
    negative = [name for name, sample in results.samples.items() if sample.negative_share > _MAX_NEGATIVE_FRACTION]
    yield from make_findings(
        "note",
        "negative weights",
        negative,
        f"More than {_MAX_NEGATIVE_FRACTION:.0%} of the event weights of {{}} are negative. They enter all sums "
        "with their sign, so efficiency and ROC curves may be non-monotonic.",
    )
