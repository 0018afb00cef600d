"""The step of a training run that fits each method's templates."""

from collections.abc import Mapping, Sequence
from typing import Any

from hepmva.config.schema import Config
from hepmva.evaluation.findings import sort_findings
from hepmva.evaluation.inputs import ScoredEvents
from hepmva.evaluation.records import AnyResults, RegressionResults, Results, ScoreBins
from hepmva.evaluation.sensitivity.ranking import SensitivityFit, check_sensitivities, rank_by_sensitivity
from hepmva.evaluation.sensitivity.workspace import list_sources
from hepmva.report.workers import map_batches, start_workers
from hepmva.runtime import threads
from hepmva.utils.progress import Monitor

_FIT_SIZE_PER_WORKER = 600
"""The number of bins times sources whose fits take about as long as starting a worker process."""


def _fit_batch(items: Sequence[ScoreBins]) -> list[SensitivityFit]:
    # Only a run that fits pays for the import of pyhf.
    from hepmva.evaluation.sensitivity.fit import compute_sensitivity

    with threads.limit_threads(1):
        return [compute_sensitivity(bins) for bins in items]


def _fit_distinct(items: Sequence[ScoreBins]) -> dict[str, SensitivityFit]:
    """Return the fits by the JSON of their bins. They run in processes, since pyhf holds the GIL."""
    distinct = {bins.model_dump_json(): bins for bins in items}
    size = sum(
        channel.bin_count * (1 + len(list_sources([channel])))
        for bins in distinct.values()
        for channel in bins.get_channels()
    )
    process_count = min(threads.get_thread_count(), len(distinct), 1 + size // _FIT_SIZE_PER_WORKER)
    with threads.limit_threads(process_count), start_workers() as workers:
        return dict(zip(distinct, map_batches(_fit_batch, list(distinct.values()), workers), strict=True))


def add_sensitivity(results: AnyResults, events: ScoredEvents, config: Config, monitor: Monitor) -> AnyResults:
    """Fit the templates of each method and hypothesis, if `config` has systematics or asks for a binning.

    Args:
        results: The results of the run, with the templates' variations filled.
        events: The scored events of the run.
        config: The run's config. With `systematics`, the methods are ranked by their expected significance.
        monitor: The receiver of progress updates.

    Returns:
        `results` with each method's `sensitivity`.
    """
    if isinstance(results, RegressionResults) or not (config.systematics or config.templates.requests_fit):
        return results
    bins = {name: method.score_bins for name, method in results.methods.items() if method.score_bins}
    if not bins:
        return results
    hypotheses = results.hypotheses if isinstance(results, Results) else ()
    with monitor.track_step("Fitting the templates"):
        fits = _fit_distinct(
            [*bins.values(), *(item.score_bins for entry in hypotheses for item in entry.methods.values())]
        )

    def attach_fits(methods: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: method.model_copy(update={"sensitivity": fits[method.score_bins.model_dump_json()].record})
            for name, method in methods.items()
        }

    update: dict[str, Any] = {"methods": attach_fits(results.methods)}
    if hypotheses:
        update["hypotheses"] = tuple(
            entry.model_copy(update={"methods": attach_fits(entry.methods)}) for entry in hypotheses
        )
    results = results.model_copy(update=update)
    if config.systematics:
        results = rank_by_sensitivity(results, events, {name: fits[bins[name].model_dump_json()] for name in bins})
    return results.model_copy(update={"findings": sort_findings([*results.findings, *check_sensitivities(results)])})
