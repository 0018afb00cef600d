"""Records of the channels and templates of a binned fit."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import Field

from hepmva.evaluation.inputs import SampleClass
from hepmva.evaluation.records.common import Estimate, Numbers
from hepmva.predictors.diagnostics import Record


class TemplateVariation(Record):
    """A template under one source of systematic uncertainty."""

    kind: Literal["norm", "shape"]
    """"norm" if the source scales all bins by one factor, and "shape" otherwise."""
    up: Numbers
    """The yield in each bin under the up variation."""
    down: Numbers
    """The yield in each bin under the down variation."""
    up_errors: Numbers = ()
    """The statistical uncertainty of `up` minus the nominal yield, in each bin. Empty for a normalisation."""
    down_errors: Numbers = ()
    """The same for `down`."""
    symmetrised: bool = False
    """Whether one side is the reflection of the other about the nominal yields."""


class Template(Record):
    """The histogram of one sample, for a template fit."""

    sample_class: SampleClass
    """"signal" or "background"."""
    sum_weights: Numbers
    """The yield in each bin."""
    sum_squared_weights: Numbers
    """The sum over events of the squared total weight of the event's rows in each bin."""
    extrapolation_error: float = 0.0
    """The relative uncertainty of a sideband's transfer factor, which is common to all bins."""
    variations: dict[str, TemplateVariation] = Field(default_factory=dict)
    """The varied yields, by the name of each source that affects this sample."""


class Channel(Record):
    """A selection of events, and their templates in bins of the score or of an observable.

    The channels of a method are disjoint. A bin includes its lower edge and excludes its upper edge.
    """

    name: str
    """An identifier that is unique among the channels of a method."""
    score_class: str | None = None
    """In a multiclass run, the class whose score is highest in this channel's events, and is "the score" here."""
    score_range: tuple[float | None, float | None] = (None, None)
    """The channel's events have `low <= score < high`. None is no bound."""
    observable: str | None = None
    """The name of the binned spectator or variable. None if the score is binned."""
    edges: Numbers
    """The increasing bin edges. Beyond them, an observable's values are excluded and scores count in the outer bins."""
    samples: dict[str, Template]
    """The template of each signal and background sample, by name."""
    observed: Numbers | None = None
    """The data in each bin. None if there is no data, or if it is blinded."""
    merged_edges: Numbers = ()
    """The requested edges of the observable that were removed, because a bin had too little background."""

    @property
    def bin_count(self) -> int:
        return len(self.edges) - 1


class ScoreBins(Record):
    """Score bins with sufficient background in each, and the templates in these bins."""

    edges: Numbers
    """The bin edges, in increasing order. With an observable or several classes, each bin is one channel."""
    samples: dict[str, Template]
    """The template of each signal and background sample, by name."""
    significance: Estimate | None
    """The quadrature sum of the Asimov significances of all channels' bins, without systematic uncertainties."""
    enough_background: bool
    """False if a bin has less than the requested minimum background."""
    channels: tuple[Channel, ...] = ()
    """The channels, unless `edges` and `samples` describe them completely. Use `get_channels`."""

    def get_channels(self) -> tuple[Channel, ...]:
        """Return the channels of the fit."""
        return self.channels or (Channel(name="score", edges=self.edges, samples=self.samples),)

    def replace_channels(self, channels: Iterable[Channel]) -> Self:
        """Return a copy with `channels`, which must have the same bins as those of `get_channels`."""
        return self.model_copy(update={"channels": tuple(channels)})
