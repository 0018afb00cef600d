"""The columns that restrict a run's yields to the signal region and to the best candidates."""

from collections.abc import Mapping
from itertools import combinations
from typing import cast

import numpy as np

from hepmva.config.loader import LoadedConfig
from hepmva.config.samples import ExtrapolationOptions, SampleOptions
from hepmva.config.schema import Config
from hepmva.config.signal_region import list_used_sweights
from hepmva.data.candidates import find_best_candidates
from hepmva.data.event_table import EventTable
from hepmva.evaluation.inputs import Extrapolation
from hepmva.evaluation.splot.options import SWEIGHT_NAMES
from hepmva.evaluation.splot.records import MassFit
from hepmva.evaluation.statistics.sideband_fit import SidebandFit, SidebandModel, is_in_intervals
from hepmva.expressions.projection import Projection, find_intervals, project_cut
from hepmva.loading.chunks import SampleInputs
from hepmva.loading.splits import compute_event_keys
from hepmva.models.input_spec import CandidateRule
from hepmva.utils.arrays import Array, Bools, Floats
from hepmva.utils.errors import InputError
from hepmva.utils.names import (
    BEST_CANDIDATE,
    BY_SCORE,
    CANDIDATE_RANK,
    REGION_FACTOR,
    SIDEBAND_VARIABLE,
    get_best_candidate_branch,
)
from hepmva.utils.statistics import count_effective_events

_MIN_SIDEBAND_EVENTS = 10
_MAX_EVENTS_IN_GAP = 12
"""A gap without events in which more than this many are expected is outside the range of the files."""
_SEARCH_MARGIN = 10
"""The distance from the sideband, in units of its width, up to which the edges of cuts are searched."""
_MAX_BINS = 40
_EVENTS_PER_BIN = 25


def _format_intervals(intervals: Floats) -> str:
    return " and ".join(f"{low:.6g} to {high:.6g}" for low, high in intervals)


def _have_overlap(first: Floats, second: Floats) -> bool:
    return bool(np.any(np.maximum(first[:, :1], second[:, 0]) < np.minimum(first[:, 1:], second[:, 1])))


def _find_ranges(
    config: Config, sample: SampleOptions, variable: str, x: Floats, is_data: bool
) -> tuple[Floats, Floats]:
    """Return the intervals of `variable` that the sideband's cuts accept, and those of the signal window."""

    def intersect_cuts(*cuts: Projection) -> Floats:
        conditions = [cut.condition for cut in cuts if cut.uses_variable and cut.condition]
        margin = _SEARCH_MARGIN * float(np.ptp(x))
        return find_intervals(conditions, x.min() - margin, x.max() + margin)

    texts = (sample.cut, f"!({config.blind})" if is_data and config.blind else None, config.cut, config.signal_region)
    own, unblinded, common, region = (project_cut(text or "1", variable, config.define) for text in texts)
    window = intersect_cuts(region, common)
    if not np.array_equal(window, intersect_cuts(region, *(term for term in common.terms if term.is_exact))):
        raise InputError(
            f"'cut' removes part of the signal window in '{variable}' for some events only, depending on other "
            "branches, which the sidebands cannot predict. Remove that range for all events, or for none."
        )
    return intersect_cuts(own, unblinded, common), window


def _clip_to_events(sidebands: Floats, x: Floats) -> Floats:
    """Move each edge that no cut sets, or that is far beyond the files' range, to just beyond the last event."""
    clipped = []
    for low, high in sidebands:
        values = np.sort(x[(low <= x) & (x <= high)])
        if len(values) > 1:
            # The spacing of the outermost events estimates the density at each edge.
            count = min(len(values) - 1, 20)
            low_step, high_step = (values[count] - values[0]) / count, (values[-1] - values[-1 - count]) / count
            clipped.append(
                [
                    values[0] - low_step if values[0] - low > _MAX_EVENTS_IN_GAP * low_step else low,
                    values[-1] + high_step if high - values[-1] > _MAX_EVENTS_IN_GAP * high_step else high,
                ]
            )
        elif (high - low) * len(x) < _MAX_EVENTS_IN_GAP * np.ptp(x):
            clipped.append([low, high])
    return np.reshape(clipped, (-1, 2))


def _build_record(model: SidebandModel, fit: SidebandFit, variable: str, x: Floats, weight: Floats) -> Extrapolation:
    """Record a fit, with a histogram of its events and a chi-square test."""
    from scipy.special import chdtrc  # Slow to import, and only runs with a sideband need it.

    effective_count = count_effective_events(weight)
    bin_width = np.diff(model.sidebands).sum() / np.clip(effective_count / _EVENTS_PER_BIN, 4, _MAX_BINS)

    def split_intervals(intervals: Floats) -> Floats:
        edges = [np.linspace(low, high, 1 + max(round((high - low) / bin_width), 1)) for low, high in intervals]
        return np.concatenate([np.column_stack([part[:-1], part[1:]]) for part in edges])

    bins = split_intervals(model.sidebands)
    index = np.searchsorted(bins[:, 0], x, "right") - 1
    observed, squares = (np.bincount(index, values, len(bins)) for values in (weight, weight**2))
    norm = weight.sum() / model.integrate(model.sidebands, fit.slope).sum()
    expected = norm * model.integrate(bins, fit.slope)
    is_tested = expected * effective_count / weight.sum() >= 5
    variance = np.maximum(expected * squares.sum() / weight.sum(), squares * (np.ptp(weight) > 0))
    chi2 = float(np.sum((observed - expected)[is_tested] ** 2 / variance[is_tested]))
    degrees = int(is_tested.sum()) - (1 if model.shape == "flat" else 2)
    curve_edges = np.linspace(min(bins.min(), model.window.min()), max(bins.max(), model.window.max()), 101)
    curve_bins = np.column_stack([curve_edges[:-1], curve_edges[1:]])
    widths = np.diff(bins).ravel()
    return Extrapolation(
        variable=variable,
        shape=model.shape,
        sidebands=model.sidebands.tolist(),
        window=model.window.tolist(),
        factor=fit.factor,
        factor_error=fit.factor_error,
        p_value=float(chdtrc(degrees, chi2)) if degrees > 0 else None,
        points=np.column_stack([bins.mean(axis=1), observed / widths, np.sqrt(squares) / widths]).tolist(),
        curve=np.column_stack(
            [curve_bins.mean(axis=1), norm * model.integrate(curve_bins, fit.slope) / np.diff(curve_edges)]
        ).tolist(),
    )


def _fit_sideband(
    config: Config, name: str, options: ExtrapolationOptions, table: EventTable, factors: Floats, is_data: bool
) -> Extrapolation:
    """Fit the sample `name`, and replace its `factors`, which are 0 or 1, with the transfer factor."""
    rows, variable = table.samples[name].rows, options.variable
    x, weight = table.auxiliary[SIDEBAND_VARIABLE][rows], table.weight[rows]
    is_used = (factors != 0) & (weight != 0)
    if count_effective_events(weight[is_used]) < _MIN_SIDEBAND_EVENTS or not np.ptp(x[is_used]):
        raise InputError(
            f"the fit needs {_MIN_SIDEBAND_EVENTS} effective events with different values of '{variable}', and the "
            f"sideband has {count_effective_events(weight[is_used]):.3g}. Widen it."
        )
    sidebands, window = _find_ranges(config, config.samples[name], variable, x[is_used], is_data)
    if not (len(window) and np.isfinite(window).all()):
        raise InputError(
            f"'signal_region' must give '{variable}' a lower and an upper limit that pass 'cut', at most "
            f"{_SEARCH_MARGIN} sideband widths from the sideband. Check its limits and their unit."
        )
    sidebands = _clip_to_events(sidebands, x[is_used])
    if not len(sidebands) or _have_overlap(sidebands, window):
        raise InputError(
            f"the sideband's range of '{variable}' ({_format_intervals(sidebands) or 'empty'}) must lie outside the "
            f"signal region ({_format_intervals(window)}). Exclude that with the sample's 'cut', in terms of "
            f"'{variable}', also if the files have no events there."
        )
    is_used &= is_in_intervals(x, sidebands)
    model = SidebandModel(options.shape, sidebands, window)
    event = compute_event_keys(table)[rows][is_used]
    fit = model.fit(x[is_used], weight[is_used], event)
    if fit is None:
        raise InputError(
            f"no {options.shape} density that is positive in the signal region fits '{variable}' from "
            f"{_format_intervals(sidebands)}. Choose another 'shape', or change the sideband."
        )
    factors[:] = fit.factor * is_used
    record = _build_record(model, fit, variable, x[is_used], weight[is_used])
    if config.best_candidate or (is_data and config.blind):
        counts = np.unique(event, return_counts=True)[1]
        return record.model_copy(update={"shared_fraction": float(counts[counts > 1].sum() / len(event))})
    return record


def _compute_window_fraction(config: Config, fit: MassFit, sweight_name: str) -> float:
    """Return the fraction of a fitted component in the signal window. sWeights are valid only over the whole range."""
    terms = project_cut(str(config.signal_region), fit.variable, config.define).terms
    low, high = fit.edges[0], fit.edges[-1]
    window = find_intervals([str(term.condition) for term in terms if term.is_exact], low, high)
    cumulative = np.cumsum([0, *(fit.signal_density, fit.background_density)[SWEIGHT_NAMES.index(sweight_name)]])
    return float(np.diff(np.interp(window, np.linspace(low, high, len(cumulative)), cumulative / cumulative[-1])).sum())


def _check_region_yields(loaded: LoadedConfig, inputs: SampleInputs, table: EventTable, factors: Floats) -> None:
    config = loaded.config
    # Only simulation has rows in the blinded window.
    is_blinded = bool(config.blind) and np.any(table.auxiliary.get("passes_blind", False) & (factors != 0))
    totals = dict.fromkeys(config.class_names, 0.0)
    for name, sample in config.samples.items():
        if sample.sample_class == "data":
            continue
        rows = table.samples[name].rows
        totals[sample.sample_class] += float(np.sum(table.weight[rows] * factors[rows]))
        if inputs[name][0].is_data and not sample.extrapolate and (is_blinded or not factors[rows].any()):
            cause = "is blinded in" if is_blinded else "has no event in"
            loaded.problems.add(
                ("samples", name),
                f"this data sample {cause} the signal region, so its yield there is unknown. If it is a "
                "sideband, add 'extrapolate: {variable: MASS, shape: exponential}'.",
            )
    loaded.problems.raise_if_any()
    for class_name, total in totals.items():
        if not total > 0:
            hint = ", or add 'extrapolate' to a sideband" if class_name == "background" else ""
            loaded.problems.add(
                ("signal_region",),
                f"the {class_name} yield in this region is {total:g}, and must be positive. Check the region{hint}.",
            )


def extrapolate_sidebands(
    loaded: LoadedConfig, inputs: SampleInputs, table: EventTable
) -> tuple[dict[str, Array], dict[str, Extrapolation]]:
    """Fit each sideband, and check that the signal region has a known, positive yield of each class.

    Args:
        loaded: The config.
        inputs: Each sample's files.
        table: The selected rows, which exclude the blinded window.

    Returns:
        The column `REGION_FACTOR` by name, and the fits by sample name. Both are empty without `signal_region`.
    """
    config, fits = loaded.config, dict[str, Extrapolation]()
    if not config.signal_region:
        return {}, fits
    factors = table.auxiliary[REGION_FACTOR].astype(np.float64)
    for name, sample in config.samples.items():
        if len(sweights := list_used_sweights(config, sample)) == 1:
            mass_fit = cast(MassFit, table.samples[name].mass_fit)
            factors[table.samples[name].rows] *= _compute_window_fraction(config, mass_fit, sweights[0])
        if sample.extrapolate:
            with loaded.problems.collect_at(("samples", name, "extrapolate")):
                sample_factors, is_data = factors[table.samples[name].rows], inputs[name][0].is_data
                fits[name] = _fit_sideband(config, name, sample.extrapolate, table, sample_factors, is_data)
    for (first, first_fit), (second, second_fit) in combinations(fits.items(), 2):
        have_overlap = _have_overlap(np.array(first_fit.sidebands), np.array(second_fit.sidebands))
        if first_fit.variable == second_fit.variable and not have_overlap:
            loaded.problems.add(
                ("samples", second, "extrapolate"),
                f"'{first}' and '{second}' are different sidebands of '{first_fit.variable}', and each predicts the "
                "whole background, so their sum would count it twice. Make them one sample, joining the cuts with ||.",
            )
    loaded.problems.raise_if_any()
    _check_region_yields(loaded, inputs, table, factors)
    loaded.problems.raise_if_any()
    return {REGION_FACTOR: factors}, fits


def build_candidate_rule(config: Config) -> CandidateRule | None:
    """Return the rule that the models of `config` store for `apply`, or None without `best_candidate`."""
    return CandidateRule(rank=config.best_candidate, event_id=config.split.event_id) if config.best_candidate else None


def flag_best_candidates(
    config: Config, columns: Mapping[str, Array], scores: Mapping[str, Floats], is_data: Bools
) -> dict[str, Array]:
    """Flag the best candidate of each event. The samples of class data do not compete with the other samples.

    Args:
        config: The run's config.
        columns: The bookkeeping branches and auxiliary columns of the saved rows.
        scores: Their scores, by method name.
        is_data: The mask of the rows of class data.

    Returns:
        The flags by branch name: one for each method for `best_candidate: score`, and none without that key.
    """
    if not config.best_candidate:
        return {}
    if config.best_candidate == BY_SCORE:
        ranks = {get_best_candidate_branch(name): column for name, column in scores.items()}
    else:
        ranks = {BEST_CANDIDATE: columns[CANDIDATE_RANK]}
    object_index = columns.get("object_index", np.zeros(1, np.int64))
    position = columns["entry"].astype(np.int64) * (int(object_index.max()) + 1) + object_index
    flags = {name: np.empty(len(position), np.bool_) for name in ranks}
    for name, rank in ranks.items():
        for rows in (is_data, ~is_data):
            flags[name][rows] = find_best_candidates(columns["event_key"][rows], rank[rows], position[rows])
    return flags
