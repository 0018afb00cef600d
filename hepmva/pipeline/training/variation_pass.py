"""One streaming pass that scores the varied test rows and fills their histograms."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace

import numpy as np

from hepmva.config.systematics import Variation
from hepmva.data.candidates import find_best_candidates
from hepmva.evaluation.hypotheses import get_headline_hypothesis, select_hypothesis
from hepmva.evaluation.inputs import ScoredEvents
from hepmva.evaluation.signal_region import compute_region_factors, restrict_events
from hepmva.evaluation.templates.variations import BinnedRows, Histogramming, YieldChange, subtract_rows
from hepmva.loading.variation_reader import WEIGHT, VariationReader, get_observables
from hepmva.loading.variations import VariedChunk, VariedEvents, VariedFile, VariedRows
from hepmva.models.model import Model
from hepmva.pipeline.outputs.scores_file import iter_sample_slices
from hepmva.pipeline.training.existing_models import find_missing_scores
from hepmva.runtime import threads
from hepmva.utils.arrays import Array, Floats, Ints, Keys, count_true
from hepmva.utils.errors import InputError
from hepmva.utils.hypotheses import Hypothesis, append_hypothesis, get_input_name
from hepmva.utils.names import BY_SCORE, CANDIDATE_RANK, REGION_FACTOR
from hepmva.utils.progress import Progress

_MAX_OBJECTS = 1 << 20


@dataclass(frozen=True, eq=False)
class _Scorer:
    """A model at one hypothesis, and its nominal results in the rows of the event table."""

    model: Model
    hypothesis: Hypothesis
    """Empty unless the model is parameterised."""
    scores: Floats
    factors: Floats | None
    """As from `compute_region_factors`."""
    scales: Mapping[str, float]
    """The factor that scales each sample's test rows to its yield."""
    histogrammings: list[Histogramming] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class _ScoredRows:
    """The test rows of one sample in one variation, without their inputs."""

    columns: dict[str, Array]
    """The event, position, nominal row, weight (0 outside the signal region) and, if it is configured, rank."""
    observables: dict[str, Array]
    scores: dict[_Scorer, Floats]


def _concatenate_columns[Key](parts: Sequence[Mapping[Key, Array]]) -> dict[Key, Array]:
    return {key: np.concatenate([part[key] for part in parts]) if parts[1:] else parts[0][key] for key in parts[0]}


def _concatenate_rows(parts: Sequence[_ScoredRows]) -> _ScoredRows:
    return _ScoredRows(*(_concatenate_columns([getattr(part, name) for part in parts]) for name in vars(parts[0])))


def _find_partners(rows: Ints, nominal_rows: Ints) -> Ints:
    """Return the index of each of `rows` in the sorted `nominal_rows`, which contain all of them except -1."""
    if not len(nominal_rows):
        return rows
    indices = np.full(nominal_rows[-1] - nominal_rows[0] + 2, -1)
    indices[nominal_rows - nominal_rows[0]] = np.arange(len(nominal_rows))
    return np.asarray(indices[np.maximum(rows - nominal_rows[0], -1)])


@dataclass(eq=False)
class _Totals:
    """The sums over some chunks, and the pairs of a variation and a sample in which any row has changed."""

    changes: dict[tuple[Variation, str, Histogramming], YieldChange] = field(default_factory=dict)
    changed: set[tuple[Variation, str]] = field(default_factory=set)

    def add_change(self, key: tuple[Variation, str, Histogramming], change: YieldChange) -> None:
        self.changes[key] = self.changes[key] + change if key in self.changes else change


class VariationPass:
    """Computes the varied minus the nominal histograms of all scores."""

    def __init__(self, varied: VariedEvents, events: ScoredEvents, models: Mapping[str, Model]) -> None:
        self._varied, self._events, self._models = varied, events, models
        self._config, self._table = varied.loaded.config, varied.table
        self._scorers: dict[str, _Scorer] = {}
        self.histogrammings: list[Histogramming] = []
        self._observables = {
            name: (self._table.variables | self._table.spectators)[item.branch]
            for name, item in get_observables(self._config).items()
        }
        self._slices = dict(iter_sample_slices({name: item.selected for name, item in events.samples.items()}))
        self._event_keys = varied.event_keys
        keys = np.sort(self._event_keys)
        self._has_multiple_rows = bool(self._config.per_object) or bool(np.any(keys[1:] == keys[:-1]))

    def _expand_to_table(self, column: Floats) -> Floats:
        """Return a column of `ScoredEvents` with the blinded rows restored, as zeros."""
        if len(column) == len(self._table):
            return column
        expanded = np.zeros((len(self._table), *column.shape[1:]), column.dtype)
        for name, sample in self._table.samples.items():
            if self._config.samples[name].sample_class != "data":
                expanded[sample.rows] = column[self._slices[name]]
        return expanded

    def get_scorer(self, item: Histogramming) -> _Scorer:
        """Return the scorer of `item`. A model that is not parameterised has one for all hypotheses."""
        model = self._models[item.method]
        hypothesis = item.hypothesis or get_headline_hypothesis(self._events.samples) or {}
        hypothesis = hypothesis if model.input_spec.parameters else {}
        if (key := append_hypothesis(item.method, hypothesis)) not in self._scorers:
            events = select_hypothesis(self._events, hypothesis)
            restricted, factors = restrict_events(events, item.method), compute_region_factors(events, item.method)
            scales = {}
            for name, rows in self._slices.items():
                is_test = events.is_test[rows]
                norm = np.abs(restricted.weight[rows][is_test]).sum()
                # If no nominal test row counts, the row counts scale those that enter.
                scales[name] = (
                    np.abs(restricted.eval_weight[rows]).sum() / norm
                    if norm
                    else len(is_test) / max(count_true(is_test), 1)
                )
            scores = self._expand_to_table(events.scores[item.method])
            factors = None if factors is None else self._expand_to_table(factors)
            self._scorers[key] = _Scorer(model, hypothesis, scores, factors, scales)
        return self._scorers[key]

    def register_histogramming(self, item: Histogramming) -> Histogramming:
        """Request the histograms of `item`, and return it."""
        self.get_scorer(item).histogrammings.append(item)
        self.histogrammings.append(item)
        return item

    def _list_histogrammings(self, sample: str) -> list[tuple[_Scorer, Histogramming]]:
        scorers = self._scorers.values()
        return [(scorer, item) for scorer in scorers for item in scorer.histogrammings if sample in item.samples]

    def _get_test_rows(self, sample: str) -> Ints:
        rows = self._table.samples[sample].rows
        return np.arange(rows.start, rows.stop)[self._varied.split.is_test[rows]]

    def _bin_nominal_rows(self, scorer: _Scorer, item: Histogramming, rows: Ints) -> BinnedRows:
        bins = item.assign_bins(scorer.scores[rows], {name: column[rows] for name, column in self._observables.items()})
        return BinnedRows(item, *bins, self._event_keys[rows], self._has_multiple_rows)

    @staticmethod
    def _apply_factors(scorer: _Scorer, weight: Floats, rows: Ints) -> Floats:
        return weight if scorer.factors is None else weight * scorer.factors[rows]

    def fill_nominal(self, item: Histogramming, sample: str) -> YieldChange:
        """Return the nominal histograms of `sample` in the bins of `item`, before the scaling of test rows."""
        scorer, rows = self.get_scorer(item), self._get_test_rows(sample)
        weight = self._apply_factors(scorer, self._table.weight[rows], rows)
        # Only the sums are used, so the rows need no grouping by event.
        return replace(self._bin_nominal_rows(scorer, item, rows), has_multiple_rows=False).fill(weight)

    def _compute_scores(self, scorer: _Scorer, chunk: VariedChunk, rows: VariedRows, nominal_row: Ints) -> Floats:
        """Return the nominal score of each row whose inputs are unchanged, and score the other rows."""
        model, spec = scorer.model, scorer.model.input_spec
        is_existing = model.name in self._varied.existing
        if is_existing:
            is_changed = rows.find_changed_rows([("model", model.name)])
        else:
            is_changed = rows.find_distinguished_rows(model, chunk.fold[rows.indices])
        scores, subset = scorer.scores[nominal_row], np.flatnonzero((nominal_row < 0) | is_changed)
        if not len(subset):
            return scores
        if is_existing:
            features, fold = rows.get_model_inputs(model.name, subset)
        else:
            features, fold = (
                rows.get_features(spec.variables, [*spec.structures], subset),
                chunk.fold[rows.indices[subset]],
            )
            for name, value in scorer.hypothesis.items():
                features.x[:, model.variables.index(get_input_name(name))] = value
        scores[subset] = new_scores = model.score_features(features, fold)
        if is_existing and find_missing_scores(model, new_scores).any():
            raise InputError(f"method '{model.name}' has no score for an event that lacks an input. Add a cut on it.")
        return scores

    def _score_rows(self, chunk: VariedChunk, variation: Variation, totals: _Totals) -> _ScoredRows:
        sample = chunk.file.sample
        with chunk.reader.report_errors(variation):
            rows = chunk.select_rows(variation, chunk.is_test)
            if not variation.is_alternative and rows.differs_from_nominal(chunk.is_test):
                totals.changed.add((variation, sample))
            indices, nominal_row = rows.indices, chunk.nominal_row[rows.indices]
            columns = {
                "event": chunk.event[indices],
                "nominal_row": nominal_row,
                "weight": chunk.normalise_weights(np.asarray(rows.get_values(WEIGHT)), indices),
            }
            if (is_in_region := rows.get_values(REGION_FACTOR)) is not None:
                columns["weight"] *= is_in_region
            if self._config.best_candidate:
                columns["position"] = (chunk.rows.get_entry_numbers() * _MAX_OBJECTS + chunk.object_index)[indices]
            if (rank := rows.get_values(CANDIDATE_RANK)) is not None:
                columns["rank"] = rank
            observables = {name: np.asarray(rows.get_values(("observable", name))) for name in self._observables}
            # A candidate competes at every hypothesis, also where its own sample does not count.
            scorers = self._scorers.values() if self._config.best_candidate else dict(self._list_histogrammings(sample))
            scores = {scorer: self._compute_scores(scorer, chunk, rows, nominal_row) for scorer in scorers}
        return _ScoredRows(columns, observables, scores)

    def _find_unvaried_competitors(self, variation: Variation, event: Keys) -> Ints:
        """Return the rows of the samples that `variation` does not affect, but that have candidates in `event`."""
        samples = self._config.samples.items()
        names = [name for name, item in samples if name not in variation.samples and item.sample_class != "data"]
        rows = np.concatenate([np.empty(0, np.int64), *map(self._get_test_rows, names)])
        return rows[np.isin(self._event_keys[rows], event)]

    def _weight_best_candidates(
        self, variation: Variation, by_sample: Mapping[str, _ScoredRows], scorer: _Scorer
    ) -> dict[str, Floats]:
        """Return each sample's weights, with 0 for the rows that are not the best candidate of their event."""
        if not self._config.best_candidate:
            return {name: rows.columns["weight"] for name, rows in by_sample.items()}
        table, columns = self._table, _concatenate_columns([rows.columns for rows in by_sample.values()])
        others = self._find_unvaried_competitors(variation, columns["event"])
        if self._config.best_candidate == BY_SCORE:
            rank = np.concatenate([*(rows.scores[scorer] for rows in by_sample.values()), scorer.scores[others]])
        else:
            rank = np.append(columns["rank"], table.auxiliary[CANDIDATE_RANK][others])
        object_index = 0 if table.object_index is None else table.object_index[others]
        position = np.append(columns["position"], table.entry[others].astype(np.int64) * _MAX_OBJECTS + object_index)
        is_best = find_best_candidates(np.append(columns["event"], self._event_keys[others]), rank, position)
        slices = iter_sample_slices({name: len(rows.columns["weight"]) for name, rows in by_sample.items()})
        return {name: columns["weight"][rows] * is_best[rows] for name, rows in slices}

    def _add_shifted_rows(
        self,
        variation: Variation,
        parts: Sequence[tuple[str, _ScoredRows]],
        nominal: Mapping[str, tuple[Ints, Mapping[Histogramming, BinnedRows]]],
        totals: _Totals,
    ) -> None:
        by_sample = {
            name: _concatenate_rows([rows for sample, rows in parts if sample == name]) for name in dict(parts)
        }
        for scorer in self._scorers.values():
            for name, weight in self._weight_best_candidates(variation, by_sample, scorer).items():
                rows, (nominal_rows, nominal_bins) = by_sample[name], nominal[name]
                nominal_weight = self._apply_factors(scorer, self._table.weight[nominal_rows], nominal_rows)
                partner = _find_partners(rows.columns["nominal_row"], nominal_rows)
                for item in (item for item in scorer.histogrammings if name in item.samples):
                    binned = BinnedRows(
                        item, *item.assign_bins(rows.scores[scorer], rows.observables), rows.columns["event"]
                    )
                    change = subtract_rows(binned, weight, nominal_bins[item], nominal_weight, partner)
                    totals.add_change((variation, name, item), change)
                    if variation.is_alternative and not (
                        np.allclose(change.sums, 0, atol=1e-12 * np.abs(nominal_weight).sum())
                        and np.allclose(
                            weight @ rows.scores[scorer], nominal_weight @ scorer.scores[nominal_rows], 1e-12, 0
                        )
                    ):
                        totals.changed.add((variation, name))

    def _bin_sample(self, sample: str, rows: Ints) -> tuple[Ints, dict[Histogramming, BinnedRows]]:
        pairs = self._list_histogrammings(sample)
        return rows, {item: self._bin_nominal_rows(scorer, item, rows) for scorer, item in pairs}

    def _add_weight_variations(
        self, chunks: Sequence[VariedChunk], rows: Ints, binned: Mapping[Histogramming, BinnedRows], totals: _Totals
    ) -> None:
        """Add the changes of the weights of the nominal `rows` of one sample's `chunks`, without any scoring."""
        sample, nominal_weight = chunks[0].file.sample, self._table.weight[rows]
        masks = [chunk.is_test & (chunk.nominal_row >= 0) for chunk in chunks]
        indices = list(map(np.flatnonzero, masks))
        for variation in (item for item in chunks[0].file.variations if item.is_weight_only):
            with chunks[0].reader.report_errors(variation):
                weights = [
                    chunk.evaluate_weights(variation, mask, index)
                    for chunk, mask, index in zip(chunks, masks, indices, strict=True)
                ]
            difference = np.concatenate(weights) - nominal_weight
            if difference.any():
                totals.changed.add((variation, sample))
            for scorer, item in self._list_histogrammings(sample):
                totals.add_change(
                    (variation, sample, item), binned[item].fill(self._apply_factors(scorer, difference, rows))
                )

    def _process_chunks(self, tasks: Sequence[tuple[VariedFile, VariationReader, range]]) -> _Totals:
        """Read some chunks of the nominal files once, and add all their variations, one at a time."""
        chunks, totals, nominal = [VariedChunk(self._varied, *task) for task in tasks], _Totals(), {}
        for sample in dict.fromkeys(chunk.file.sample for chunk in chunks):
            own_chunks = [chunk for chunk in chunks if chunk.file.sample == sample]
            rows = np.concatenate([chunk.nominal_rows for chunk in own_chunks])
            nominal[sample] = self._bin_sample(sample, rows[self._varied.split.is_test[rows]])
            self._add_weight_variations(own_chunks, *nominal[sample], totals)
        for variation in dict.fromkeys(item for chunk in chunks for item in chunk.file.variations if item.shifts):
            affected = (chunk for chunk in chunks if variation in chunk.file.variations)
            parts = [(chunk.file.sample, self._score_rows(chunk, variation, totals)) for chunk in affected]
            self._add_shifted_rows(variation, parts, nominal, totals)
        return totals

    def _open_tasks(self, file: VariedFile, stack: ExitStack) -> list[tuple[VariedFile, VariationReader, range]]:
        reader = self._varied.open_reader(file, stack.enter_context(file.item.open()))
        return [(file, reader, entries) for entries in reader.reader.get_chunk_ranges() or [range(0)]]

    def _process_nominal_files(self, files: Sequence[VariedFile]) -> Iterator[_Totals]:
        with ExitStack() as stack:
            tasks = [task for file in files for task in self._open_tasks(file, stack)]
            # The candidates of an event may be anywhere in its file, and in any sample that reads the file.
            groups = [tasks] if self._config.best_candidate else [[task] for task in tasks]
            yield from stack.enter_context(closing(threads.parallel_imap(self._process_chunks, groups)))

    def _process_alternative(self, variation: Variation, files: Sequence[VariedFile]) -> _Totals:
        totals, parts = _Totals(), []

        def score_chunk(task: tuple[VariedFile, VariationReader, range]) -> tuple[str, _ScoredRows]:
            return task[0].sample, self._score_rows(VariedChunk(self._varied, *task), variation, totals)

        for file in files:
            with ExitStack() as stack:
                parts += threads.parallel_map(score_chunk, self._open_tasks(file, stack))
        nominal = {name: self._bin_sample(name, self._get_test_rows(name)) for name in variation.samples}
        self._add_shifted_rows(variation, parts, nominal, totals)
        return totals

    def sum_variations(self, variations: Sequence[Variation], progress: Progress) -> _Totals:
        """Return the totals of `variations` over all files, and report the completed fraction to `progress`."""
        groups: dict[Variation | str, list[VariedFile]] = {}
        for file in self._varied.list_files(variations):
            groups.setdefault(file.variations[0] if file.variations[0].is_alternative else file.key, []).append(file)
        totals = _Totals()
        for index, (key, files) in enumerate(groups.items(), 1):
            for part in (
                self._process_nominal_files(files) if isinstance(key, str) else [self._process_alternative(key, files)]
            ):
                totals.changed |= part.changed
                for change_key, change in part.changes.items():
                    totals.add_change(change_key, change)
            progress(index / len(groups))
        return totals
