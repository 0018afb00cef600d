"""The smoothing of TH1::Smooth: "353QH, twice" (J. Friedman, CERN School of Computing 1974, p. 271)."""

from xml.etree.ElementTree import Element

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hepmva.tmva.weights.document import make_unsupported_error, read_integer, round_to_float32, to_float32
from hepmva.utils.arrays import Floats

_MAX_PASSES = 10_000
_MAX_BIN_PASSES = 50_000_000
"""The limit on the number of bins times the number of passes."""


def _compute_running_median(values: Floats, width: int) -> Floats:
    """Return the running median. Points whose window would cross an end are unchanged."""
    medians, half = values.copy(), width // 2
    if len(values) >= width:
        medians[half:-half] = np.sort(sliding_window_view(values, width))[:, half]
    return medians


def _apply_medians(values: Floats) -> Floats:
    """Apply running medians of 3, 5 and 3 points, with Tukey's rule for the end points."""
    medians_of_3 = _compute_running_median(values, 3)
    for end in (medians_of_3, medians_of_3[::-1]):
        end[0] = sorted((end[0], end[1], 3 * end[1] - 2 * end[2]))[1]
    medians_of_5 = _compute_running_median(medians_of_3, 5)
    medians_of_5[1], medians_of_5[-2] = sorted(medians_of_3[:3])[1], sorted(medians_of_3[-3:])[1]
    return _compute_running_median(medians_of_5, 3)


def _interpolate_plateaus(values: Floats) -> Floats:
    """Replace by a parabola each plateau of three equal points, which the medians leave at an extremum."""
    result, middle = values.copy(), values[2:-2]
    before, after = values[:-4] - middle, values[4:] - middle
    for plateau in np.flatnonzero((values[1:-3] == middle) & (values[3:-1] == middle) & (before * after > 0)):
        index, direction = plateau + 2, -1 if abs(after[plateau]) > abs(before[plateau]) else 1
        steep, gentle = values[index - 2 * direction], values[index + 2 * direction]
        result[index] = -0.5 * steep + values[index] / 0.75 + gentle / 6
        result[index + direction] = 0.5 * (gentle - steep) + values[index]
    return result


def _smooth_353qh(values: Floats) -> Floats:
    result = _interpolate_plateaus(_apply_medians(values))
    result[1:-1] = 0.25 * result[:-2] + 0.5 * result[1:-1] + 0.25 * result[2:]
    return result


def _smooth_values(values: Floats, passes: int) -> Floats:
    """Smooth `values` and add back the smoothed residuals, `passes` times. Counts stay non-negative."""
    for _ in range(passes if len(values) >= 3 else 0):
        trend = _smooth_353qh(values)
        total = trend + _smooth_353qh(values - trend)
        values = total if values.min() < 0 else np.maximum(total, 0.0)
    return values


def _count_extra_passes(contents: Floats, min_passes: int, max_passes: int) -> int:
    """Count the passes that TMVA adds by assigning more of them to bins with a larger relative uncertainty."""
    bin_passes, is_filled = np.full(len(contents), max_passes), contents > 1
    if is_filled.any():
        errors = to_float32(np.sqrt(contents[is_filled]) / contents[is_filled])
        mean, mean_square = (np.cumsum(moment)[-1] / len(errors) for moment in (errors, errors * errors))
        spread = np.sqrt(mean_square - mean * mean)
        low, high = mean - spread, mean + spread
        extra = np.nan_to_num((errors - low) / (high - low) * (max_passes - min_passes), posinf=0)
        bin_passes[is_filled] = min_passes + np.clip(extra, 0, max_passes - min_passes).astype(int)
    # TMVA intends to smooth each run of bins that needs another pass, but smooths all bins once for each run.
    return int(np.maximum(np.minimum(bin_passes[:-2], bin_passes[1:-1]) - bin_passes[2:], 0).sum())


def smooth_histogram(pdf: Element, contents: Floats) -> Floats:
    """Return the bin `contents`, smoothed as MinNSmooth and MaxNSmooth of the element `pdf` specify."""
    min_passes, max_passes = (
        read_integer(pdf, name, range(-1, _MAX_PASSES + 1)) for name in ("MinNSmooth", "MaxNSmooth")
    )
    if max_passes <= 0 or min_passes < 0:
        return contents
    passes = (
        max_passes
        if min_passes == max_passes
        else min_passes + 1 + _count_extra_passes(contents, min_passes, max_passes)
    )
    if min_passes > max_passes or passes > _MAX_PASSES or passes * len(contents) > _MAX_BIN_PASSES:
        raise make_unsupported_error(
            f"a PDF of {len(contents):,} bins with MinNSmooth={min_passes} and MaxNSmooth={max_passes}"
        )
    if min_passes == max_passes:
        return round_to_float32(_smooth_values(contents, passes))
    for _ in range(passes):
        contents = round_to_float32(_smooth_values(contents, 1))
    return contents
