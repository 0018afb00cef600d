"""The record of a method that trains on varied events."""

from hepmva.evaluation.records.performance import Difference
from hepmva.predictors.diagnostics import Record


class VariedTraining(Record):
    """The effect of `train_on_systematics` on one method."""

    sources: tuple[str, ...]
    """The sources whose varied events it trained on."""
    reference: str
    """The name of the method with the same options that trained on the nominal events only."""
    significance_gain: Difference | None = None
    """Its expected significance minus that of `reference`, paired on the same events. None if a fit failed."""
