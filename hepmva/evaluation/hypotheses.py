"""The scored events and the results of each signal hypothesis."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from hepmva.evaluation.inputs import OTHER_HYPOTHESIS, SampleSummary, ScoredEvents, TrainedMethod
from hepmva.evaluation.records import AnyResults, Results
from hepmva.evaluation.records.hypotheses import HypothesisMethod, HypothesisResult
from hepmva.utils.errors import InputError, prefix_errors
from hepmva.utils.hypotheses import Hypothesis, append_hypothesis, format_hypothesis, list_distinct_hypotheses
from hepmva.utils.names import get_best_candidate_branch


def list_sample_hypotheses(samples: Mapping[str, SampleSummary]) -> list[Hypothesis]:
    """Return the distinct hypotheses of `samples`, in increasing order of their parameters."""
    hypotheses = list_distinct_hypotheses(sample.hypothesis for sample in samples.values())
    return sorted(hypotheses, key=lambda hypothesis: [hypothesis[name] for name in hypotheses[0]])


def get_headline_hypothesis(samples: Mapping[str, SampleSummary]) -> Hypothesis | None:
    """Return the hypothesis of the top-level results: that of the first training sample in `samples` with one."""
    return next((sample.hypothesis for sample in samples.values() if sample.hypothesis and sample.train_events), None)


def describe_summed_samples(samples: Mapping[str, SampleSummary], hypothesis: Hypothesis | None = None) -> str:
    """Name the `samples` that the yields of a binary run sum, at `hypothesis` or else at the headline hypothesis."""
    hypothesis = hypothesis or get_headline_hypothesis(samples)
    signal, background = (
        " + ".join(name for name, sample in samples.items() if (sample.sample_class, sample.hypothesis) == key)
        for key in (("signal", hypothesis), ("background", None))
    )
    suffix = f" ({format_hypothesis(hypothesis)})" if hypothesis else ""
    return f"Signal: {signal}{suffix}. Background: {background}."


def select_hypothesis(events: ScoredEvents, hypothesis: Hypothesis | None = None) -> ScoredEvents:
    """Return the scored events of one hypothesis.

    Args:
        events: The scored events of a run, or a result of this function.
        hypothesis: One of the samples' hypotheses. The default is the headline hypothesis, if there is one.

    Returns:
        The same rows, in which only the samples of that hypothesis are signal, and in which each parameterised
        method's scores are those at that hypothesis.

    Raises:
        InputError: No sample has that hypothesis.
    """
    hypothesis = hypothesis or get_headline_hypothesis(events.samples)
    if hypothesis is None:
        return events
    if hypothesis not in (available := list_sample_hypotheses(events.samples)):
        raise InputError(
            f"no sample has the hypothesis {format_hypothesis(hypothesis)}. "
            f"The run's hypotheses are: {'; '.join(map(format_hypothesis, available)) or 'none'}."
        )
    samples = {
        name: sample.model_copy(
            update={"sample_class": "signal" if sample.hypothesis == hypothesis else OTHER_HYPOTHESIS}
        )
        for name, sample in events.samples.items()
        if sample.hypothesis
    }
    scores = {
        name: events.hypothesis_scores.get(append_hypothesis(name, hypothesis), column)
        for name, column in events.scores.items()
    }
    flags = {
        get_best_candidate_branch(name): events.auxiliary[branch]
        for name in scores
        if (branch := get_best_candidate_branch(append_hypothesis(name, hypothesis))) in events.auxiliary
    }
    return replace(
        events, samples={**events.samples, **samples}, scores=scores, auxiliary={**events.auxiliary, **flags}
    )


def add_hypothesis_results(
    results: AnyResults,
    events: ScoredEvents,
    methods: Mapping[str, TrainedMethod],
    evaluate: Callable[[ScoredEvents, Mapping[str, TrainedMethod]], AnyResults],
) -> AnyResults:
    """Evaluate each hypothesis against the full background.

    Args:
        results: The results of the headline hypothesis.
        events: The scored events of the run.
        methods: The trained methods, by name.
        evaluate: The function that computed `results` from `events` and `methods`.

    Returns:
        `results` with an entry in `hypotheses` for each, and with all their samples as signal in `samples`.
    """
    if not isinstance(results, Results):
        return results
    observable = results.methods[results.ranking[0]].score_bins.get_channels()[0].observable
    observables = {name: column for name, column in events.variables.items() if name == observable}
    entries, samples = [], dict(results.samples)
    for hypothesis in list_sample_hypotheses(events.samples):
        # The studies of the inputs are made for the headline hypothesis only.
        reduced_methods = {
            name: replace(
                method,
                rescore=None,
                learning_curve=(),
                without={},
                structures={},
                categories={},
                uniform_in={},
                train_scores=method.hypothesis_train_scores.get(
                    append_hypothesis(name, hypothesis), method.train_scores
                ),
            )
            for name, method in methods.items()
        }
        with prefix_errors(f"the hypothesis {format_hypothesis(hypothesis)}"):
            record = evaluate(replace(select_hypothesis(events, hypothesis), variables=observables), reduced_methods)
        assert isinstance(record, Results)
        signal_samples = {name: sample for name, sample in record.samples.items() if sample.sample_class == "signal"}
        samples |= signal_samples
        entries.append(
            HypothesisResult(
                hypothesis=dict(hypothesis),
                samples=tuple(signal_samples),
                is_trained=any(sample.train_events for sample in signal_samples.values()),
                signal=record.signal,
                methods={
                    name: HypothesisMethod(
                        auc=method.auc,
                        auc_error=method.auc_error,
                        working_points=method.working_points,
                        score_bins=method.score_bins,
                        overtraining=method.overtraining.verdict,
                    )
                    for name, method in record.methods.items()
                },
            )
        )
    return results.model_copy(update={"hypotheses": tuple(entries), "samples": samples}) if entries else results
