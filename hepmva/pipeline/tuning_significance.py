"""The metric `significance` of `tune`: the expected significance with systematics, without any test event."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from hepmva.config.extra_inputs import collect_extra_inputs, list_extra_inputs
from hepmva.config.hypotheses import is_parameterised, list_trained_hypotheses
from hepmva.config.loader import LoadedConfig
from hepmva.config.reweighting import is_training_only
from hepmva.config.schema import Config
from hepmva.config.systematic_options import DIRECTIONS
from hepmva.config.systematics import Variation, list_affected_samples
from hepmva.data.candidates import find_best_candidates
from hepmva.data.event_table import stack_columns
from hepmva.data.features import Features, select_structure_rows
from hepmva.data.variables import Variable
from hepmva.evaluation.sensitivity.approximation import approximate_significance
from hepmva.evaluation.statistics.weighted_histogram import fill_histogram
from hepmva.evaluation.statistics.weighted_sample import ClassRows, ProcessRows, WeightedSample
from hepmva.evaluation.statistics.weights import index_events
from hepmva.evaluation.templates.channel_binning import choose_channels
from hepmva.evaluation.templates.channels import assign_flat_bins, get_bin_slices
from hepmva.loading.chunks import SampleInputs
from hepmva.loading.variation_checks import check_variations
from hepmva.loading.variation_inputs import list_data_samples, list_input_variations
from hepmva.loading.variation_reader import WEIGHT, get_observables
from hepmva.loading.variations import VariedChunk, VariedEvents
from hepmva.pipeline.training.existing_models import load_existing_models
from hepmva.pipeline.training.fit_tasks import RunEvents
from hepmva.pipeline.training.signal_region import extrapolate_sidebands
from hepmva.predictors.base import Predictor
from hepmva.predictors.links import LINK_OF_TASK, LINKS
from hepmva.utils import hashing
from hepmva.utils.arrays import Array, Bools, Floats, Ints, Keys
from hepmva.utils.fingerprints import compute_fingerprint
from hepmva.utils.hypotheses import get_input_name
from hepmva.utils.names import CANDIDATE_RANK, REGION_FACTOR

type _Columns = dict[str, Array]
"""The sample index, event key, position, fold and weight of each row, and its rank and observable if configured."""

_MAX_OBJECTS = 1 << 20


@dataclass(frozen=True, eq=False)
class _VariedRows:
    """Rows with the inputs of all methods, in the order of `_list_inputs`."""

    columns: _Columns
    features: Features


def _list_inputs(config: Config) -> list[Variable]:
    return [*config.variables, *collect_extra_inputs(config).values()]


def _select_rows(columns: _Columns, mask: Bools) -> _Columns:
    return {name: column[mask] for name, column in columns.items()}


def _assign_fit_classes(config: Config) -> dict[str, str]:
    """Return "signal" or "background" for each sample in the fit, which is that of the headline hypothesis."""
    classes, hypotheses = config.class_names, (None, *list_trained_hypotheses(config)[:1])
    signal = config.templates.signal or ("signal" if "signal" in classes else classes[0])
    return {
        name: "signal" if sample.sample_class == signal else "background"
        for name, sample in config.samples.items()
        if sample.sample_class != "data" and sample.hypothesis in hypotheses
    }


def check_significance_metric(loaded: LoadedConfig) -> None:
    """Raise an InputError if the training events of `loaded` do not define a significance."""
    config, path = loaded.config, ("tune", "metric")
    if config.target:
        loaded.problems.add(path, "a regression has no significance. Remove this key.")
    elif names := [name for name in _assign_fit_classes(config) if not config.samples[name].train]:
        loaded.problems.add(
            path,
            f"the significance needs the yield of '{names[0]}', but with 'train: false' it has only test events, "
            "which tuning does not use. Train on that sample, or remove this key.",
        )
    loaded.problems.raise_if_any()


@dataclass(frozen=True, eq=False)
class SignificanceMetric:
    """The nominal and varied rows that are not test rows. With folds, `compute_value` omits those of one fold."""

    config: Config
    event_keys: Keys
    """The event key of each row of the event table."""
    yields: Floats
    """The total weight of each sample, before the signal region."""
    nominal: _VariedRows
    """Its column "weight" is 0 outside the signal region, and "unrestricted_weight" is not."""
    norm_changes: list[Floats]
    """For each normalisation source, the relative changes, of shape (directions, samples)."""
    varied_weights: dict[Variation, Floats] = field(default_factory=dict)
    """The weights of the nominal rows in each weight-only variation."""
    varied_rows: dict[Variation, list[_VariedRows]] = field(default_factory=dict)
    """The rows of the affected samples in each other variation."""

    @classmethod
    def read(cls, loaded: LoadedConfig, inputs: SampleInputs, events: RunEvents) -> Self:
        """Read the variations of `loaded` from `inputs` in one pass, and match them to the nominal `events`."""
        config, table, split = loaded.config, events.table, events.split
        names, region_columns, extrapolations = list(config.samples), *extrapolate_sidebands(loaded, inputs, table)
        check_variations(loaded, inputs, load_existing_models(loaded))
        reweighters = {item.name: item.model for item in events.reweighted if not is_training_only(config, item.name)}
        varied = VariedEvents(loaded, inputs, table, split, reweighters)

        sample = np.repeat(np.arange(len(names)), [item.rows.stop - item.rows.start for item in table.samples.values()])
        is_used = np.isin(sample, [names.index(name) for name in _assign_fit_classes(config)])
        rows = np.flatnonzero(is_used & (split.has_folds | ~split.is_test))
        region_factors = region_columns.get(REGION_FACTOR, np.ones(len(table)))[rows]
        object_index = 0 if table.object_index is None else table.object_index[rows]
        columns = {
            "sample": sample[rows],
            "event": varied.event_keys[rows],
            "position": table.entry[rows].astype(np.int64) * _MAX_OBJECTS + object_index,
            "fold": split.fold[rows],
            "weight": table.weight[rows] * region_factors,
            "unrestricted_weight": table.weight[rows],
        }
        columns |= {"rank": table.auxiliary[CANDIDATE_RANK][rows]} if CANDIDATE_RANK in table.auxiliary else {}
        for name, item in get_observables(config).items():
            columns[f"observable {name}"] = (table.variables | table.spectators)[item.branch][rows]
        x = stack_columns([*table.variables.values(), *table.extra_inputs.values()], len(table), rows)
        nominal = _VariedRows(columns, Features(x, select_structure_rows(table.structures, rows)))

        norm_changes = [
            np.outer(np.expm1(np.array([1, -1]) * fit.factor_error / fit.factor), np.equal(names, name))
            for name, fit in extrapolations.items()
        ]
        for name, source in config.systematics.items():
            if source.norm:
                changes = _stack_directions(
                    {key: getattr(source.norm, key) for key in source.directions}, source.symmetrise
                )
                affected = list_affected_samples(config, name, list_data_samples(inputs))
                norm_changes.append(np.outer(changes, np.isin(names, affected)))
        yields = np.bincount(sample[is_used], table.weight[is_used], len(names))
        metric = cls(config, varied.event_keys, yields, nominal, norm_changes)
        metric._read_variations(varied, rows, region_factors)
        return metric

    def _read_variations(self, varied: VariedEvents, rows: Ints, region_factors: Floats) -> None:
        """Fill `varied_weights` and `varied_rows`. `rows` are the nominal rows' indices in the event table."""
        # Only the background enters the test of mu = 0, but signal rows may compete for the best candidate.
        classes = _assign_fit_classes(self.config)
        used = {name for name in classes if classes[name] == "background" or self.config.best_candidate}
        variations = [
            replace(item, samples=tuple(name for name in item.samples if name in used))
            for item in list_input_variations(varied.loaded, varied.inputs)
        ]
        for item in variations:
            if item.is_weight_only:
                self.varied_weights[item] = self.nominal.columns["weight"].copy()
            else:
                self.varied_rows[item] = []
        for chunk in varied.read_chunks(variations):
            mask = varied.split.has_folds | ~chunk.is_test
            is_nominal = mask & (chunk.nominal_row >= 0)
            indices = np.searchsorted(rows, chunk.nominal_row[is_nominal])
            for item in chunk.file.variations:
                with chunk.reader.report_errors(item):
                    if item.is_weight_only:
                        weight = chunk.evaluate_weights(item, is_nominal, np.flatnonzero(is_nominal))
                        self.varied_weights[item][indices] = weight * region_factors[indices]
                    else:
                        self.varied_rows[item].append(self._evaluate_rows(chunk, item, mask))

    def _evaluate_rows(self, chunk: VariedChunk, variation: Variation, mask: Bools) -> _VariedRows:
        config, rows = self.config, chunk.select_rows(variation, mask)
        weight = chunk.normalise_weights(np.asarray(rows.get_values(WEIGHT)), rows.indices)
        is_in_region = rows.get_values(REGION_FACTOR)
        columns = {
            "sample": np.full(len(weight), list(config.samples).index(chunk.file.sample)),
            "event": chunk.event[rows.indices],
            "position": (chunk.rows.get_entry_numbers() * _MAX_OBJECTS + chunk.object_index)[rows.indices],
            "fold": chunk.fold[rows.indices],
            "weight": weight if is_in_region is None else weight * is_in_region,
        }
        columns |= {} if (rank := rows.get_values(CANDIDATE_RANK)) is None else {"rank": rank}
        for name in get_observables(config):
            columns[f"observable {name}"] = np.asarray(rows.get_values(("observable", name)))
        return _VariedRows(
            columns, rows.get_features(_list_inputs(config), [*config.structures], np.arange(len(weight)))
        )

    def compute_fingerprint(self) -> str:
        """Return a fingerprint of everything that `compute_value` depends on, apart from its arguments."""
        config = self.config
        return compute_fingerprint(
            [config.templates, [item.symmetrise for item in config.systematics.values()]],
            [config.best_candidate, _assign_fit_classes(config), self.yields, self.norm_changes, self.nominal.columns],
            [(item.source, item.direction, weight) for item, weight in self.varied_weights.items()],
            [(item.source, item.direction, item.samples, parts) for item, parts in self.varied_rows.items()],
        )

    def compute_value(
        self, method: str, outer_fold: int, predictors: Sequence[Predictor], training_rows: Bools, inner_fold: Ints
    ) -> float:
        """Compute the significance of pooled out-of-fold scores, in the bins that the config's `templates` asks for.

        Args:
            method: The method's name.
            outer_fold: The index of the config's fold, whose rows are omitted, or 0 without folds.
            predictors: The predictor of each inner fold, which was trained without that fold.
            training_rows: The mask of the training set in the event table.
            inner_fold: The inner fold of each row of the training set.

        Returns:
            The result of `approximate_significance`, with each sample's rows scaled to its yield.
        """
        config = self.config
        trained_events, first_rows = np.unique(self.event_keys[training_rows], return_index=True)

        def select_fold(columns: _Columns) -> Bools:
            return np.asarray((columns["fold"] != outer_fold) | (not config.split.folds))

        def score_rows(rows: _VariedRows) -> _Columns:
            columns = _select_rows(rows.columns, mask := select_fold(rows.columns))
            index = hashing.find_indices(columns["event"], trained_events)
            # No predictor has trained on an event outside the training set, so any of them may score it.
            fold = np.where(index < 0, (columns["event"] % len(predictors)).astype(int), inner_fold[first_rows][index])
            return columns | {"score": _predict_scores(config, method, predictors, rows.features[mask], fold)}

        nominal = score_rows(self.nominal)
        totals = np.bincount(nominal["sample"], nominal.pop("unrestricted_weight"), len(self.yields))
        # If signed weights cancel, the median factor of the other samples is used.
        is_scalable = totals * self.yields > 0
        scales = np.divide(self.yields, totals, where=is_scalable, out=np.ones(len(totals)))
        scales[~is_scalable] = np.median(scales[is_scalable]) if is_scalable.any() else 1.0
        templates = _TemplateFiller(config, nominal, scales)
        if not templates.channels:
            return 0.0

        def iter_varied_columns() -> Iterator[tuple[Variation, _Columns]]:
            for item, weight in self.varied_weights.items():
                yield item, nominal | {"weight": weight[select_fold(self.nominal.columns)]}
            for item, rows in self.varied_rows.items():
                is_replaced = np.isin(list(config.samples), item.samples)[nominal["sample"]]
                parts = [_select_rows(nominal, ~is_replaced), *map(score_rows, rows)]
                yield item, {name: np.concatenate([part[name] for part in parts]) for name in nominal}

        by_sample, by_source = templates.fill_yields(nominal, "background"), dict[str, dict[str, Floats]]()
        background = by_sample.sum(axis=0)
        for item, columns in iter_varied_columns():
            shift = templates.fill_yields(columns, "background").sum(axis=0) - background
            by_source.setdefault(item.source, {})[item.direction] = shift
        shifts = [changes @ by_sample for changes in self.norm_changes]
        shifts += [
            _stack_directions(by_direction, config.systematics[name].symmetrise)
            for name, by_direction in by_source.items()
        ]
        varied = background + np.reshape(shifts, (-1, len(DIRECTIONS), len(background)))
        signal = templates.fill_yields(nominal, "signal").sum(axis=0)
        return approximate_significance(signal, background, templates.compute_background_variances(), varied)


def _stack_directions(changes: Mapping[str, Floats], symmetrise: bool) -> Floats:
    """Stack the up and down `changes`. A missing one mirrors the other if `symmetrise` is true, and is 0 otherwise."""
    mirrored = next(iter(changes.values())) * (-1 if symmetrise else 0)
    return np.array([changes.get(direction, mirrored) for direction in DIRECTIONS])


def _predict_scores(
    config: Config, method: str, predictors: Sequence[Predictor], features: Features, fold: Ints
) -> Floats:
    """Score each row with the predictor of its `fold`, and a parameterised method at the headline hypothesis."""
    inputs, all_inputs = [*config.variables, *list_extra_inputs(config, method)], _list_inputs(config)
    x = np.ascontiguousarray(features.x[:, [all_inputs.index(item) for item in inputs]])
    for name, value in list_trained_hypotheses(config)[0].items() if is_parameterised(config, method) else ():
        x[:, [item.name for item in inputs].index(get_input_name(name))] = value
    features, raw = replace(features, x=x), np.empty((len(x), len(config.classes) or 1))
    for index in np.unique(fold):
        raw[fold == index] = predictors[index].predict_raw_features(features[fold == index])
    scores = LINKS[LINK_OF_TASK[config.task]](raw)
    return scores if config.classes else scores[:, 0]


class _TemplateFiller:
    """Chooses the channels on the scored `nominal` rows, and fills histograms with each sample's factor in `scales`."""

    def __init__(self, config: Config, nominal: _Columns, scales: Floats) -> None:
        self._config, self._nominal, self._scales = config, nominal, scales
        self._classes, weight = _assign_fit_classes(config), self._compute_weights(nominal)
        processes: dict[str, list[ProcessRows]] = {"signal": [], "background": []}
        for index, name in enumerate(config.samples):
            if len(rows := np.flatnonzero((nominal["sample"] == index) & (weight != 0))):
                event = index_events(nominal["event"][rows])
                processes[self._classes[name]].append(ProcessRows(name, rows, weight[rows], event, 1.0, 0.0))
        self._sample = WeightedSample(tuple(ClassRows(tuple(items)) for items in processes.values()), nominal["event"])
        self.channels = []
        if self._sample.has_positive_totals:
            observables = self._get_observables(nominal)
            self.channels = choose_channels(
                self._sample, nominal["score"], observables, config.templates, config.classes
            )

    def _get_observables(self, columns: _Columns) -> _Columns:
        return {name: columns[f"observable {name}"] for name in get_observables(self._config)}

    def _compute_weights(self, columns: _Columns) -> Floats:
        weight: Floats = columns["weight"] * self._scales[columns["sample"]]
        if not self._config.best_candidate:
            return weight
        return weight * find_best_candidates(
            columns["event"], columns.get("rank", columns["score"]), columns["position"]
        )

    def _assign_bins(self, columns: _Columns) -> tuple[Ints, int]:
        bins = assign_flat_bins(self.channels, columns["score"], self._get_observables(columns), self._config.classes)
        return bins, get_bin_slices(self.channels)[-1].stop

    def fill_yields(self, columns: _Columns, fit_class: str) -> Floats:
        """Return the yields of the scored `columns`, of shape (samples, bins), with 0 outside `fit_class`."""
        (bins, bin_count), sample_count = self._assign_bins(columns), len(self._scales)
        cells = columns["sample"] * (bin_count + 1) + bins
        yields = np.bincount(cells, self._compute_weights(columns), sample_count * (bin_count + 1))
        is_member = [[self._classes.get(name) == fit_class] for name in self._config.samples]
        return np.where(is_member, yields.reshape(sample_count, -1)[:, :-1], 0.0)

    def compute_background_variances(self) -> Floats:
        """Return the statistical variance of the nominal background in each bin."""
        (bins, bin_count), background = self._assign_bins(self._nominal), self._sample.background
        return fill_histogram(background, background.take(bins), bin_count + 1).squares[:-1]
