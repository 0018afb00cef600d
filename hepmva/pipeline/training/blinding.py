"""Excluding blinded data events from the outputs of a run."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from hepmva.config.hypotheses import list_hypotheses
from hepmva.config.schema import Config
from hepmva.data.event_table import EventTable
from hepmva.evaluation.performance.roc import find_blinding_cut
from hepmva.models.blinding import BlindingRules
from hepmva.pipeline.training.assembly import ScoredModel
from hepmva.utils import hashing
from hepmva.utils.arrays import Array, Bools, Floats, Keys
from hepmva.utils.hypotheses import Hypothesis


def get_class_mask(config: Config, table: EventTable, sample_class: str, hypothesis: Hypothesis | None = None) -> Bools:
    """Return the mask of the rows in `table` whose sample in `config` has `sample_class`, and `hypothesis` if given."""
    rows = np.zeros(len(table), np.bool_)
    for name, sample in config.samples.items():
        rows[table.samples[name].rows] = sample.sample_class == sample_class and hypothesis in (None, sample.hypothesis)
    return rows


def get_search_data_mask(config: Config, table: EventTable) -> Bools:
    """Return the mask of the rows in `table` that the score may blind under `config`."""
    row_counts = [sample.rows.stop - sample.rows.start for sample in table.samples.values()]
    return np.repeat([config.samples[name].is_search_data for name in table.samples], row_counts)


def attach_rules(config: Config, table: EventTable, eval_weight: Floats, scored: ScoredModel) -> ScoredModel:
    """Store the blinding window and the score threshold in a model.

    Args:
        config: The run's config.
        table: The selected rows.
        eval_weight: The evaluation weight of each row.
        scored: The model with its scores.

    Returns:
        A copy of `scored` whose model has the rules.
    """
    min_score = None
    if config.has_search_data and not config.unblind:
        signals = (get_class_mask(config, table, "signal", item or None) for item in list_hypotheses(config) or [{}])
        min_score = min(find_blinding_cut(scored.scores[signal], eval_weight[signal]) for signal in signals)
    rules = BlindingRules(window=config.blind, min_score=min_score)
    return replace(scored, model=replace(scored.model, blinding=rules))


def find_visible_rows(table: EventTable, event_key: Keys, models: Iterable[ScoredModel]) -> Bools:
    """Find the events that have no row in the blinded region. Simulation is masked too, to match the data.

    Args:
        table: The selected rows.
        event_key: The event key of each row.
        models: The scored models, with their blinding rules.

    Returns:
        The mask of the rows of those events.
    """
    visible: Bools = ~table.auxiliary.get("passes_blind", np.zeros(len(table), np.bool_))
    for scored in models:
        if (min_score := scored.model.blinding.min_score) is not None:
            for scores in (scored.scores, *scored.hypothesis_scores.values()):
                visible &= scores < min_score
    return visible if visible.all() else ~np.isin(event_key, event_key[~visible])


def renumber_data_events(config: Config, event_key: Keys, is_data: Bools) -> Keys:
    """Number the saved data events in order of appearance.

    A key may be a hash of the entry number or of the file, both of which depend on the blinded events.

    Args:
        config: The run's config.
        event_key: The event key of each saved row.
        is_data: The mask of the data rows.

    Returns:
        The keys, with those of data events replaced unless the run is unblinded.
    """
    if config.unblind or not is_data.any():
        return event_key
    _, first_rows, event_index = np.unique(event_key[is_data], return_index=True, return_inverse=True)
    renumbered = event_key.copy()
    renumbered[is_data] = hashing.hash_integers(first_rows[event_index], "blinded data")
    return renumbered


def mask_positions(branches: Mapping[str, Array], is_blinded: Bools) -> dict[str, Array]:
    """Return `branches` with -1 for the entry, event id and fold of the rows in the mask `is_blinded`.

    Gaps in entry numbers, or in consecutive event ids and their folds, would reveal the number of blinded events.
    """
    return {
        name: np.where(is_blinded, np.array(-1).astype(column.dtype), column)
        if name in ("entry", "event_id", "fold") and is_blinded.any()
        else column
        for name, column in branches.items()
    }


def describe_rules(config: Config) -> str:
    """Return the report's description of the blinding rules of `config`."""
    if not config.has_search_data:
        return f"Data events are left out if they pass {config.blind}." if config.blind else ""
    rules = [f"they pass {config.blind}"] if config.blind else []
    if not config.unblind:
        suffix = " of any hypothesis" if list_hypotheses(config) else ""
        rules.append(f"they are of class data and pass any method's cut for 50% signal efficiency{suffix}")
    return f"Data events are left out if {', or if '.join(rules)}." if rules else "Data is not blinded."
