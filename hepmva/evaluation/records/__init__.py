"""Everything that an evaluation finds. `Results.model_dump_json()` is results.json.

Errors are one standard deviation from the finite number of events. None stands where there is no number.
"""

from hepmva.evaluation.records.common import Binning, Estimate, Finding, Histogram, Severity, WeightSummary
from hepmva.evaluation.records.cuts import CutScan, SampleYield, ScoreBins, Status, Template, WorkingPoint
from hepmva.evaluation.records.distributions import (
    Calibration,
    Correlations,
    DataComparison,
    RankedVariable,
    ScoreDistributions,
    Sculpting,
    Spectator,
    Variable,
)
from hepmva.evaluation.records.performance import (
    Benchmark,
    Difference,
    FoldSpread,
    Limit,
    Overtraining,
    Roc,
    Verdict,
)
from hepmva.evaluation.records.results import ComparedMethod, Comparison, MethodResult, Results

__all__ = [
    "Benchmark",
    "Binning",
    "Calibration",
    "ComparedMethod",
    "Comparison",
    "Correlations",
    "CutScan",
    "DataComparison",
    "Difference",
    "Estimate",
    "Finding",
    "FoldSpread",
    "Histogram",
    "Limit",
    "MethodResult",
    "Overtraining",
    "RankedVariable",
    "Results",
    "Roc",
    "SampleYield",
    "ScoreBins",
    "ScoreDistributions",
    "Sculpting",
    "Severity",
    "Spectator",
    "Status",
    "Template",
    "Variable",
    "Verdict",
    "WeightSummary",
    "WorkingPoint",
]
