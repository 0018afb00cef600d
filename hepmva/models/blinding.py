"""The blinding rules of a model's config, which let `apply` warn when it scores blinded events."""

from hepmva.data.rows import RowChunk, RowReader
from hepmva.expressions import Formula
from hepmva.predictors.diagnostics import Record
from hepmva.utils.arrays import Bools, Floats


class BlindingRules(Record):
    """The regions in which the training run blinded data."""

    window: str | None = None
    """The config's `blind` expression."""
    min_score: float | None = None
    """Data events with at least this score were blinded."""


class BlindingDetector:
    """Finds which rules the scored rows of one source meet. It keeps no count, which would unblind."""

    def __init__(self, rules: BlindingRules, reader: RowReader) -> None:
        """Add the window's columns to `reader`, if the source has them."""
        self._rules, self._window = rules, None
        self.messages: set[str] = set()
        if rules.window and reader.try_compile(rules.window):
            self._window = reader.compile(rules.window)
        elif rules.window:
            self.messages.add(
                f"the model's config blinds data that passes {rules.window}, which cannot be evaluated on "
                "this input. apply does not blind: if this input is data, the output may unblind it."
            )

    def add_rows(self, rows: RowChunk, scores: Floats) -> None:
        """Add to `messages` for each rule that any of `rows`, with its `scores`, meets."""
        regions = []
        if self._window and is_in_window(rows, self._window).any():
            regions.append(self._rules.window)
        if self._rules.min_score is not None and (scores >= self._rules.min_score).any():
            regions.append("a score above the cut for 50% signal efficiency")
        self.messages.update(
            f"some scored events are in a region where the model's config blinds data ({region}). apply does "
            "not blind: if this input is data, the output unblinds it."
            for region in regions
        )


def is_in_window(rows: RowChunk, blind: Formula) -> Bools:
    """Return whether each of `rows` passes the `blind` expression. A missing value counts as passing."""
    in_window: Bools = rows.evaluate(blind).to_floats() != 0
    return in_window
