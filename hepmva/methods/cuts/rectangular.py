"""Rectangular cuts: a nested family of boxes, one for each signal efficiency."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal, override

import numpy as np

from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import FitResult, Learner
from hepmva.methods.cuts import prim
from hepmva.methods.cuts.cut_strings import CutRange, get_float32_below, round_threshold
from hepmva.methods.negative_weight_fitting import fit_with_positive_weights
from hepmva.methods.trees.binning import bin_events
from hepmva.methods.trees.boosting.params import sample_rows_by_class
from hepmva.predictors import cell_sums
from hepmva.predictors.diagnostics import CutString, Diagnostics
from hepmva.predictors.links import logit_to_score
from hepmva.predictors.trees import TreeEnsemble
from hepmva.utils.arrays import Floats, Matrix
from hepmva.utils.progress import Progress

_MAX_BINS = 255
# The minimum logit difference between consecutive boxes, so that each has a distinct score.
_MIN_LOGIT_STEP = 1e-4
_FLOAT32_MAX = np.finfo(np.float32).max


class CutsLearner(Learner):
    """An event's score identifies the tightest box that it lies in, so a cut on the score is one box."""

    tuning_ranges: ClassVar = {"transform": [[], ["decorrelate"]]}

    type: Literal["cuts"] = "cuts"

    @override
    def fit(self, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
        return fit_with_positive_weights(lambda data: self._fit_events(data, progress), data, seed)

    def _fit_events(self, data: TrainingSet, progress: Progress) -> FitResult:
        steps = _build_steps(
            list(prim.generate_peels(data, bin_events(data.x, sample_rows_by_class(data), _MAX_BINS))), data.x
        )
        progress(0.7)
        variable_count, box_count = data.x.shape[1], len(steps) + 1
        depth = (
            _build_decision_list(steps, np.arange(float(box_count)), variable_count)
            .predict_raw(data.x)[:, 0]
            .astype(np.intp)
        )
        logits = _fit_isotonic_logits(cell_sums.sum_by_cell(depth, box_count, data.target, data.weight, 2))
        diagnostics = _build_diagnostics(steps, logit_to_score(logits), data)
        return FitResult(_build_decision_list(steps, logits, variable_count), diagnostics)


@dataclass(frozen=True)
class _Step:
    """From one box to the next: a tree's node, and the range of its variable in the smaller box."""

    variable: int
    threshold: np.float32
    keeps_right: bool
    range: CutRange


def _build_steps(peels: list[prim.Peel], x: Matrix) -> list[_Step]:
    ranges: dict[int, CutRange] = {}
    steps = {}
    for variable in sorted({peel.variable for peel in peels}):
        values = np.sort(x[:, variable])
        # If training had no missing value, missing values fail the variable's first cut.
        ranges[variable] = CutRange(missing=bool(np.isnan(values[-1])))
        values = values[: np.searchsorted(values, np.float32(np.nan))]
        for index, peel in enumerate(peels):
            if peel.variable == variable:
                steps[index] = _build_step(peel, ranges[variable], values)
                ranges[variable] = steps[index].range
    return [steps[index] for index in range(len(peels))]


def _build_step(peel: prim.Peel, previous_range: CutRange, values: Matrix) -> _Step:
    if peel.face == "missing":
        return _Step(peel.variable, _FLOAT32_MAX, False, replace(previous_range, missing=False))
    if peel.face == "present":
        return _Step(peel.variable, _FLOAT32_MAX, True, replace(previous_range, present=False))
    threshold = round_threshold(values, peel.edge)
    next_range = (
        previous_range.intersect(lower=threshold) if peel.face == "below" else previous_range.intersect(upper=threshold)
    )
    return _Step(peel.variable, get_float32_below(threshold), peel.face == "below", next_range)


def _build_decision_list(steps: list[_Step], values: Floats, variable_count: int) -> TreeEnsemble:
    """Build one tree in which each cut has a leaf for the events that fail it. The last value is for the rest."""
    node_count = 2 * len(steps) + 1
    left, variable = np.zeros((2, node_count), np.int32)
    threshold, missing_right, value = (
        np.zeros(node_count, np.float32),
        np.zeros(node_count, np.bool_),
        np.zeros(node_count),
    )
    node = 0
    for depth, step in enumerate(steps):
        left[node], variable[node], threshold[node] = 2 * depth + 1, step.variable, step.threshold
        missing_right[node] = step.range.missing == step.keeps_right
        value[left[node] + (not step.keeps_right)] = values[depth]
        node = left[node] + step.keeps_right
    value[node] = values[-1]
    sizes, output = np.array([node_count]), np.zeros(1, np.int64)
    return TreeEnsemble(variable_count, np.zeros(1), sizes, output, left, variable, threshold, missing_right, value)


def _fit_isotonic_logits(slices: Floats) -> Floats:
    """Return each slice's log likelihood ratio, made increasing by pooling adjacent violators."""
    pools: list[Floats] = []
    sizes: list[int] = []
    for sums in slices:
        size = 1
        while pools and pools[-1][1] * sums[0] >= sums[1] * pools[-1][0]:
            sums, size = sums + pools.pop(), size + sizes.pop()
        pools.append(sums)
        sizes.append(size)
    logits = np.repeat(np.maximum.accumulate(cell_sums.compute_logits(np.array(pools))[:, 0]), sizes)
    return np.asarray(logits + _MIN_LOGIT_STEP * (np.arange(len(logits)) - (len(logits) - 1) / 2))


def _build_diagnostics(steps: list[_Step], scores: Floats, data: TrainingSet) -> Diagnostics:
    diagnostics = Diagnostics(against_overtraining="Use fewer variables.")
    if not data.expressions:
        note = "There are no cut strings, since the cuts are on transformed variables."
        return diagnostics.model_copy(update={"notes": (note,)})
    terms = [""] * data.x.shape[1]
    strings = [CutString(score_cut=scores[0], text="1")]
    for step, score in zip(steps, scores[1:], strict=True):
        sentinel_test = data.sentinel_tests[step.variable] if data.sentinel_tests else ""
        if sentinel_test is None:
            note = (
                f"There are no cut strings, since none can tell where 'missing' applies to "
                f"{data.names[step.variable]}. Test for those values in its expression instead."
            )
            return diagnostics.model_copy(update={"notes": (note,)})
        terms[step.variable] = step.range.format_condition(data.expressions[step.variable], sentinel_test)
        strings.append(CutString(score_cut=score, text=" && ".join(filter(None, terms))))
    return diagnostics.model_copy(update={"cut_strings": tuple(strings)})
