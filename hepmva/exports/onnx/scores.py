"""The graph's output: rounded to its type so that each working point still selects the same events."""

import numpy as np

from hepmva.exports.base import CUT_MARGIN, FLOAT32_CUT_MARGIN, compute_response_cut
from hepmva.exports.onnx.graph import Tensor, where
from hepmva.models.model import Model
from hepmva.predictors.links import logit_to_score


def _get_bounds(cut: float, dtype: type[np.floating]) -> tuple[float, float]:
    """Return the max failing and min passing score, whether or not the caller rounds `cut` to `dtype`."""
    nearest, infinity = dtype(cut), dtype(np.inf)
    floor = nearest if float(nearest) <= cut else np.nextafter(nearest, -infinity)
    ceiling = nearest if float(nearest) >= cut else np.nextafter(nearest, infinity)
    return float(np.nextafter(floor, -infinity)), float(ceiling)


def _get_threshold(model: Model, cut: float) -> float:
    """Lower `cut` slightly, because it is the score of real events that the runtime may round down."""
    margin = FLOAT32_CUT_MARGIN if model.input_spec.structures else CUT_MARGIN
    if model.link != "logistic" or not 0 < cut < 1:
        return cut
    return min(cut, float(logit_to_score(np.array([compute_response_cut(cut, margin)]))[0]))


def round_scores(
    model: Model, scores: Tensor, dtype: type[np.floating]
) -> tuple[Tensor, tuple[tuple[str, float], ...]]:
    """Cast scores, keeping each on the same side of every working point's cut as in hepmva.

    Args:
        model: The model, with its working points.
        scores: Its float64 scores.
        dtype: The type of the output.

    Returns:
        The output and its working points. A cut changes only if `dtype` cannot separate it from the next.
    """
    rounded, max_failing, exported_cuts = scores.cast(dtype), np.inf, {}
    for cut in sorted({cut for _, cut in model.working_points}, reverse=True):
        exported_cuts[cut] = min(cut, max_failing)
        max_failing, min_passing = _get_bounds(exported_cuts[cut], dtype)
        threshold = _get_threshold(model, cut)
        rounded = where((scores >= threshold) & (rounded < min_passing), min_passing, rounded)
        rounded = where((scores < threshold) & (rounded > max_failing), max_failing, rounded)
    return rounded, tuple((label, exported_cuts[cut]) for label, cut in model.working_points)
