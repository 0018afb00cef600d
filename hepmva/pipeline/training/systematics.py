"""The key `systematics`: adding the effect of each source to the records of a run."""

from collections.abc import Mapping

from hepmva.config.reweighting import is_training_only
from hepmva.config.systematic_options import DIRECTIONS
from hepmva.config.systematics import list_affected_samples
from hepmva.evaluation.inputs import ScoredEvents
from hepmva.evaluation.records import AnyResults
from hepmva.evaluation.templates.variations import (
    Histogramming,
    SourceChange,
    YieldChange,
    apply_changes,
    map_histogrammings,
)
from hepmva.loading.variation_checks import report_unchanged_variations
from hepmva.loading.variation_inputs import list_data_samples, list_input_variations
from hepmva.loading.variations import VariedEvents
from hepmva.models.model import Model
from hepmva.pipeline.training.fit_tasks import RunEvents
from hepmva.pipeline.training.run import Run
from hepmva.pipeline.training.variation_pass import VariationPass
from hepmva.utils.progress import Monitor


def add_systematics(
    record: AnyResults,
    run: Run,
    nominal: RunEvents,
    events: ScoredEvents,
    models: Mapping[str, Model],
    monitor: Monitor,
) -> AnyResults:
    """Evaluate the sources of systematic uncertainty with the nominal models, cuts and bins.

    Args:
        record: The nominal results, with those of all hypotheses.
        run: The run.
        nominal: Its event table and split.
        events: Its scored events.
        models: The models, by method name.
        monitor: Receives the progress.

    Returns:
        `record` with the template variations, and with the systematic uncertainties of the working points.

    Raises:
        InputError: A variation changes nothing, or cannot be evaluated.
    """
    config = run.loaded.config
    if not config.systematics:
        return record
    variations, data_samples = list_input_variations(run.loaded, run.inputs), list_data_samples(run.inputs)
    reweighters = {item.name: item.model for item in nominal.reweighted if not is_training_only(config, item.name)}
    varied = VariedEvents(run.loaded, run.inputs, nominal.table, nominal.split, reweighters, run.existing)
    variation_pass = VariationPass(varied, events, models)
    map_histogrammings(record, variation_pass.register_histogramming)
    with monitor.track_step("Evaluating systematic variations") as progress:
        totals = variation_pass.sum_variations(variations, progress)
    report_unchanged_variations(run.loaded, variations, totals.changed)
    by_direction = {(variation.source, variation.direction): variation for variation in variations}

    def build_source_change(name: str, sample: str, item: Histogramming, yields: YieldChange) -> SourceChange:
        source, scale = config.systematics[name], variation_pass.get_scorer(item).scales[sample]
        sides = {
            direction: yields.scale_by(getattr(source.norm, direction))
            if source.norm
            else totals.changes[by_direction[name, direction], sample, item].scale_by(scale)
            for direction in source.directions
        }
        mirrored = sides[source.directions[0]].scale_by(-1 if source.symmetrise else 0)
        up, down = (sides.get(direction, mirrored) for direction in DIRECTIONS)
        return SourceChange(up, down, bool(source.norm), len(sides) == 1 and source.symmetrise)

    def update_records(item: Histogramming) -> Histogramming:
        scales = variation_pass.get_scorer(item).scales
        yields = {name: variation_pass.fill_nominal(item, name).scale_by(scales[name]) for name in item.samples}
        changes = {
            name: {
                sample: build_source_change(name, sample, item, yields[sample])
                for sample in list_affected_samples(config, name, data_samples)
                if sample in yields
            }
            for name in config.systematics
        }
        return apply_changes(item, yields, changes)

    updated = map(update_records, variation_pass.histogrammings)
    return map_histogrammings(record, lambda _: next(updated))
