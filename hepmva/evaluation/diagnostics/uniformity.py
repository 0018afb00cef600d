"""The dependence of each method's efficiency on the spectators, in runs that use `uniform_in`."""

from collections.abc import Mapping

import numpy as np

from hepmva.evaluation.inputs import TrainedMethod
from hepmva.evaluation.records.uniformity import EfficiencyProfile, SpectatorDependence, Uniformity
from hepmva.evaluation.statistics.weighted_sample import Measurement, WeightedSample
from hepmva.evaluation.statistics.weights import index_events, sum_by_event
from hepmva.evaluation.study import EvaluationContext, map_in_parallel
from hepmva.utils import nonuniformity
from hepmva.utils.arrays import Array, Floats, Ints


def _compute_profiles(
    scores: Floats, values: Array, weight: Floats, event: Ints
) -> tuple[list[float], list[EfficiencyProfile]]:
    """Return the median of `values` in each quantile bin, and the efficiencies of each cut."""
    bins = nonuniformity.assign_quantile_bins(values, weight)
    masks = [bins == index for index in np.flatnonzero(np.bincount(bins, weight) > 0)]
    event_indices, profiles = [index_events(event[mask]) for mask in masks], []
    for target in nonuniformity.EFFICIENCIES:
        passes = nonuniformity.select_at_efficiency(scores, weight, target)
        efficiencies = [np.average(passes[mask], weights=weight[mask]) for mask in masks]
        errors = [
            np.linalg.norm(sum_by_event(weight[mask] * (passes[mask] - efficiency), indices)) / weight[mask].sum()
            for mask, efficiency, indices in zip(masks, efficiencies, event_indices, strict=True)
        ]
        profiles.append(
            EfficiencyProfile(
                overall=np.average(passes, weights=weight), efficiency=tuple(efficiencies), error=tuple(errors)
            )
        )
    return [float(np.median(values[mask])) for mask in masks], profiles


def _measure_dependence(
    context: EvaluationContext, scores: Floats, columns: Mapping[str, Array], class_name: str
) -> SpectatorDependence | None:
    rows = context.test.signal if class_name == "signal" else context.test.background
    values = np.column_stack([rows.take(column) for column in columns.values()]).astype(np.float64)
    is_finite = np.isfinite(values).all(axis=1)
    scores, values, weight = rows.take(scores)[is_finite], values[is_finite], rows.weight[is_finite]
    event = rows.take(context.events.event)[is_finite]
    if not (measured := nonuniformity.measure_nonuniformity(scores, values, weight, index_events(event))):
        return None
    centres, profiles = _compute_profiles(scores, values[:, 0], weight, event) if len(columns) == 1 else ([], [])
    return SpectatorDependence(
        spectators=tuple(columns),
        class_name=class_name,
        nonuniformity=measured.value,
        floor=measured.floor,
        centres=tuple(centres),
        profiles=tuple(profiles),
    )


def evaluate_uniformity(
    context: EvaluationContext,
    methods: Mapping[str, TrainedMethod],
    aucs: Mapping[str, Measurement],
    auc_sample: WeightedSample,
) -> dict[str, Uniformity]:
    """Measure how each method's efficiency depends on the spectators.

    Args:
        context: The run's shared evaluation state.
        methods: The trained methods, by name.
        aucs: Their test AUCs.
        auc_sample: The events on which `aucs` were measured, which may be those of the signal region.

    Returns:
        The record of each method, or none if no method has `uniform_in`. A method with `uniform_in` and its reference
        are measured against every spectator, and the others only against those that are protected.
    """
    columns: dict[str, Array] = {}
    events, references = context.events, {method.baseline_method for method in methods.values()}
    for method in methods.values():
        available = {**events.variables, **method.extra_inputs, **events.spectators}
        columns |= {name: available[name] for name in method.uniform_in if name in available}
    if not columns:
        return {}
    pairs = [tuple(method.uniform_in) for method in methods.values() if len(method.uniform_in.keys() & columns) == 2]
    protected, columns = [*((name,) for name in columns), *pairs], columns | dict(events.spectators)

    def evaluate_method(name: str, method: TrainedMethod) -> Uniformity:
        others = [(spectator,) for spectator in events.spectators if method.uniform_in or name in references]
        dependences = (
            _measure_dependence(context, events.scores[name], {key: columns[key] for key in group}, class_name)
            for group in dict.fromkeys(protected + others)
            for class_name in ("background", "signal")
        )
        reference = method.baseline_method if method.baseline_method in aucs else None
        change = auc_sample.compute_difference(aucs[name], aucs[reference]) if reference else None
        if (baseline_scores := method.baseline_scores.get("uniform_in")) is not None:
            auc, baseline_auc = (
                context.metric.evaluate(auc_sample, scores) for scores in (events.scores[name], baseline_scores)
            )
            change = auc_sample.compute_difference(auc, baseline_auc) if auc and baseline_auc else None
        return Uniformity(
            uniform_in=dict(method.uniform_in),
            dependences=tuple(filter(None, dependences)),
            reference=reference,
            auc_change=change,
        )

    return map_in_parallel(methods, evaluate_method)
