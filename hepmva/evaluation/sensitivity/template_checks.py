"""Checks of the templates for bins and variations that a fit cannot use as they are."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import chdtrc

from hepmva.evaluation.findings.wording import format_names
from hepmva.evaluation.performance.significance import compute_asimov_significance
from hepmva.evaluation.records import Channel
from hepmva.evaluation.sensitivity.workspace import list_sources, sum_class, sum_shifts
from hepmva.utils.arrays import Bools, Floats

_NOISE_P_VALUE = 0.01
_MIN_RELEVANT_CHI2 = 0.1
"""A shift whose chi-squared against the data's Poisson errors is below this cannot affect the fit."""
_MIN_ASYMPTOTIC_BACKGROUND = 1.0


def _sum_total_shifts(channels: Sequence[Channel], source: str) -> Floats:
    """Return the shifts and variances of signal plus background, relative to its Poisson error and variance."""
    counts = sum_class(channels, "signal") + sum_class(channels, "background")
    shifts, variances = np.add(sum_shifts(channels, "signal", source), sum_shifts(channels, "background", source))
    return np.array([shifts / np.sqrt(counts), variances / counts])


def list_one_sided_sources(channels: Sequence[Channel]) -> list[str]:
    """Return the sources whose up and down shifts in the regularised `channels` are far from opposite."""
    return [
        source
        for source in list_sources(channels)
        for up, down in [_sum_total_shifts(channels, source)[0]]
        if np.linalg.norm(up + down) > 0.75 * np.linalg.norm(up - down)
    ]


def _is_noisy(channels: Sequence[Channel], source: str) -> bool:
    shifts, variances = _sum_total_shifts(channels, source)
    has_error = variances > 0
    if variances.sum() / 2 < _MIN_RELEVANT_CHI2:
        return False
    return bool(chdtrc(has_error.sum(), np.sum(shifts[has_error] ** 2 / variances[has_error])) > _NOISE_P_VALUE)


def _format_bins(channels: Sequence[Channel], mask: Bools) -> str:
    labels = [f"{channel.name}[{index}]" for channel in channels for index in range(channel.bin_count)]
    return format_names(np.array(labels)[mask].tolist())


def check_templates(original: Sequence[Channel], regularised: Sequence[Channel]) -> Iterator[str]:
    """Yield a sentence on each difference of `regularised` from `original`, and on each doubtful bin or source."""
    signal, background = sum_class(original, "signal"), sum_class(original, "background")
    if (is_masked := (background <= 0) & (signal > 0)).any():
        yield (
            f"The bins {_format_bins(original, is_masked)} have no positive background and are masked, with "
            f"{signal[is_masked].sum():.3g} signal events. Use wider bins or more simulated events."
        )
    if (is_negative := signal < 0).any():
        yield f"The negative signal in the bins {_format_bins(original, is_negative)} is set to 0."
    if limited := [
        source
        for source in list_sources(original)
        if ((background + sum_shifts(original, "background", source)[0] <= 0) & (background > 0)).any()
    ]:
        yield f"Under {format_names(limited)}, a bin has no positive background, so 1% of the nominal yield is kept."
    if one_sided := list_one_sided_sources(regularised):
        yield (
            f"The up and down variations of {format_names(one_sided)} are one-sided. They are fitted as they are, and "
            "the error on mu from the Hessian omits their common part. To symmetrise a source, give only one side."
        )
    if noisy := [source for source in list_sources(regularised) if _is_noisy(regularised, source)]:
        yield (
            f"The variations of {format_names(noisy)} are compatible with the statistical noise of the simulation. "
            "They are not smoothed, so the fit may overconstrain them. Use wider bins or more simulated events."
        )
    signal, background = sum_class(regularised, "signal"), sum_class(regularised, "background")
    squares = compute_asimov_significance(signal, background) ** 2
    if squares[background < _MIN_ASYMPTOTIC_BACKGROUND].sum() > squares.sum() / 2:
        yield (
            "Most of the sensitivity is from bins with less than one background event, where the asymptotic formulae "
            "are approximate. Set `templates.min_background_yield`, or check the result with toys."
        )
