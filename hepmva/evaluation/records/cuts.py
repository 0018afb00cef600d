"""Records of the efficiencies and yields after cuts on a score. An event passes if `score >= cut`."""

from typing import Literal

from pydantic import Field

from hepmva.evaluation.inputs import SampleClass
from hepmva.evaluation.records.common import Estimate, Numbers, OptionalNumbers
from hepmva.predictors.diagnostics import Record

type Status = Literal["ok", "too few background events", "unreachable"]


class SampleYield(Record):
    """The yield of one sample after a cut."""

    sample_class: SampleClass
    """"signal" or "background"."""
    passing: Estimate
    """The yield that passes the cut."""
    efficiency: Estimate | None
    """The weighted fraction that passes. None if the sample's weights sum to 0."""
    rows: int
    """The unweighted number of test rows that pass."""


class Shift(Record):
    """The signed change of a value in each direction of a source of systematic uncertainty."""

    up: float
    """The value in the up variation minus the nominal value."""
    down: float
    """The same for the down variation."""

    @property
    def size(self) -> float:
        """The larger absolute change."""
        return max(abs(self.up), abs(self.down))


class SourceShifts(Record):
    """The absolute changes that one source causes at a fixed cut. The fields are those of `WorkingPoint`."""

    signal_efficiency: Shift
    background_efficiency: Shift
    signal_yield: Shift
    background_yield: Shift


SYSTEMATIC_QUANTITIES = tuple(SourceShifts.model_fields)


class WorkingPoint(Record):
    """A cut with its efficiencies, yields and significance. Unless `status` is "ok", these are None.

    Each `<name>_error` is the uncertainty of `<name>`.
    """

    kind: str
    """The requested quantity: signal_efficiency, background_efficiency, background_rejection, rejection_factor,
    best or cut.
    """
    target: float | str
    """The requested value or, for `best`, the name of the figure of merit."""
    label: str
    """The request as text, such as "80% signal efficiency"."""
    status: Status
    """"ok", or the reason that there is no cut."""
    note: str = ""
    """Why there is no cut, or a caveat on this one."""
    cut: float | None = None
    """The threshold on the score."""
    short_cut: float | None = None
    """The shortest decimal that selects the same test events as `cut`."""
    cut_string: str | None = None
    """For a rectangular-cuts method, the equivalent selection on the input variables."""
    signal_efficiency: float | None = None
    """The weighted fraction of the signal that passes."""
    signal_efficiency_error: float | None = None
    background_efficiency: float | None = None
    """The weighted fraction of the background that passes."""
    background_efficiency_error: float | None = None
    signal_yield: float | None = None
    """The expected number of signal events that pass."""
    signal_yield_error: float | None = None
    background_yield: float | None = None
    """The expected number of background events that pass."""
    background_yield_error: float | None = None
    background_effective_events: float | None = None
    """The effective number of background test events that pass."""
    significance: float | None = None
    """The expected significance.

    For `best` it is cross-fitted, so it differs slightly from the formula applied to the yields.
    """
    significance_error: float | None = None
    significance_formula: str = "asimov"
    """"asimov", unless the request is the best s_over_sqrt_b or s_over_sqrt_s_plus_b."""
    significance_without_cut: float | None = None
    """The same formula applied to the total yields."""
    background_systematic: float = 0.0
    """The relative systematic uncertainty of the background yield in the significances."""
    figure_of_merit: Estimate | None = None
    """For `best`: the cross-fitted value of the figure of merit that `target` names."""
    gains: bool | None = None
    """For `best`: whether a cut significantly improves the figure of merit. If not, `cut` accepts every test event."""
    at_target: Estimate | None = None
    """The efficiency of the class that is not targeted, with an uncertainty that includes that of the cut's
    position.

    None for `best` and `cut`.
    """
    confusion: dict[str, Estimate] = Field(default_factory=dict)
    """The yields true_positive, false_negative, false_positive and true_negative."""
    accuracy: Estimate | None = None
    """(TP + TN) / total, from the yields in `confusion`."""
    precision: Estimate | None = None
    """The signal purity after the cut, TP / (TP + FP)."""
    f1: Estimate | None = None
    """The F1 score, 2 TP / (2 TP + FP + FN)."""
    samples: dict[str, SampleYield] = Field(default_factory=dict)
    """The yield after the cut, by sample name."""
    systematics: dict[str, SourceShifts] = Field(default_factory=dict)
    """The effect of each source of systematic uncertainty, by name."""
    signal_efficiency_systematic: float | None = None
    """The quadrature sum over `systematics` of the larger absolute change. None without sources."""
    background_efficiency_systematic: float | None = None
    """The same for the background efficiency."""
    signal_yield_systematic: float | None = None
    """The same for the signal yield."""
    background_yield_systematic: float | None = None
    """The same for the background yield."""


class CutScan(Record):
    """Metrics as a function of the cut, from loose to tight. None where too few background events pass.

    Each `<name>_error` is the uncertainty of `<name>`.
    """

    cut: Numbers
    """The thresholds on the score, in increasing order."""
    signal_efficiency: Numbers
    """The weighted fraction of the signal that passes each cut."""
    signal_efficiency_error: Numbers
    background_efficiency: Numbers
    """The weighted fraction of the background that passes each cut."""
    background_efficiency_error: Numbers
    purity: OptionalNumbers
    """S / (S + B) after each cut."""
    purity_error: OptionalNumbers
    significance: OptionalNumbers
    """The Asimov significance, including `background_systematic`."""
    significance_error: OptionalNumbers
    background_systematic: float
    """The relative systematic uncertainty of the background yield."""
