"""Scoring a run's events at each signal hypothesis."""

from dataclasses import replace

import numpy as np

from hepmva.config.extra_inputs import list_extra_inputs
from hepmva.config.hypotheses import list_hypotheses
from hepmva.config.schema import Config
from hepmva.data.event_table import EventTable
from hepmva.data.folds import SplitAssignment
from hepmva.pipeline.training.assembly import ScoredModel
from hepmva.runtime import threads
from hepmva.utils.hypotheses import append_hypothesis, get_input_name

_ROWS_PER_BLOCK = 1 << 18


def score_hypotheses(config: Config, table: EventTable, split: SplitAssignment, scored: ScoredModel) -> ScoredModel:
    """Score all rows with a parameterised model, at each hypothesis.

    Args:
        config: The run's config.
        table: The selected rows.
        split: Their split assignment.
        scored: The model. One that is not parameterised is returned unchanged.

    Returns:
        A copy of `scored` with `hypothesis_scores`, and with the corresponding training scores.
    """
    model, fold_count = scored.model, config.split.folds
    if not model.input_spec.parameters:
        return scored
    table = table.with_inputs(list_extra_inputs(config, model.name))
    hypotheses = {append_hypothesis(model.name, hypothesis): hypothesis for hypothesis in list_hypotheses(config)}
    scores = {branch: np.empty(len(table)) for branch in hypotheses}
    train_scores = {branch: np.empty(len(table)) for branch in hypotheses} if fold_count else scores
    for rows in threads.split_into_blocks(len(table), _ROWS_PER_BLOCK):
        features, fold = table.get_features(rows), split.fold[rows]
        for branch, hypothesis in hypotheses.items():
            for name, value in hypothesis.items():
                features.x[:, model.variables.index(get_input_name(name))] = value
            scores[branch][rows] = model.score_features(features, fold)
            if fold_count:
                train_scores[branch][rows] = model.score_features(features, (fold + 1) % fold_count)
    trained = replace(scored.trained, hypothesis_train_scores=train_scores)
    return replace(scored, trained=trained, hypothesis_scores=scores)
