"""The steps of a run for the methods that have `train_on_systematics`."""

from dataclasses import replace

from hepmva.config.baselines import find_baseline_method
from hepmva.config.loader import LoadedConfig
from hepmva.config.schema import Config
from hepmva.config.varied_training import OPTION, list_training_sources
from hepmva.evaluation.records import AnyResults
from hepmva.evaluation.records.varied_training import VariedTraining
from hepmva.loading.chunks import SampleInputs
from hepmva.loading.varied_training import VariedTrainingLoader, replace_training_weights
from hepmva.pipeline.training.fit_tasks import RunEvents
from hepmva.utils.progress import Monitor


def _collect_sources(config: Config) -> dict[str, tuple[str, ...]]:
    return {name: sources for name in config.learners if (sources := list_training_sources(config, name))}


def add_varied_events(events: RunEvents, loaded: LoadedConfig, inputs: SampleInputs, monitor: Monitor) -> RunEvents:
    """Read the varied training events, once for each distinct set of sources.

    Args:
        events: The nominal events.
        loaded: The config.
        inputs: Each sample's files.
        monitor: Receives the progress.

    Returns:
        `events` with its field `varied` filled.
    """
    if not (sources := _collect_sources(loaded.config)):
        return events
    with monitor.track_step("Reading varied training events"):
        reweighters = {item.name: item.model for item in events.reweighted}
        loader = VariedTrainingLoader(loaded, inputs, events.table, events.split, reweighters)
        config = replace_training_weights(events.config)
        by_sources = {names: RunEvents(config, *loader.load_events(names)) for names in set(sources.values())}
    return replace(events, varied={method: by_sources[names] for method, names in sources.items()})


def add_varied_training_records(results: AnyResults, config: Config) -> AnyResults:
    """Return `results` with the sources and the reference of each method of `config` that trains on varied events."""
    updated = {
        name: results.methods[name].model_copy(
            update={"varied_training": VariedTraining(sources=sources, reference=reference)}
        )
        for name, sources in _collect_sources(config).items()
        if (reference := find_baseline_method(config, name, OPTION))
    }
    return results.model_copy(update={"methods": {**results.methods, **updated}})
