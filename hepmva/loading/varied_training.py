"""The training events of `train_on_systematics`: each event in one randomly drawn variation, or nominal.

An event is never duplicated. So it cannot be on both sides of a validation split, every learner sees the nominal
effective event count, and time and memory do not grow with the number of variations.
"""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hepmva.config.auxiliary_columns import list_required_columns
from hepmva.config.loader import LoadedConfig
from hepmva.config.schema import Config
from hepmva.config.systematics import Variation, list_variations
from hepmva.data.event_table import EventTable, SampleRows
from hepmva.data.features import Structures, select_structure_rows
from hepmva.data.folds import SplitAssignment
from hepmva.data.structure_reader import StructureBuffer
from hepmva.loading.chunks import SampleInputs
from hepmva.loading.splits import compute_split_keys, compute_training_scale, get_training_weights
from hepmva.loading.variation_inputs import list_input_variations
from hepmva.loading.variation_reader import WEIGHT
from hepmva.loading.variations import VariedChunk, VariedEvents
from hepmva.models.model import Model
from hepmva.utils import hashing
from hepmva.utils.arrays import Array, Bools, Ints, Keys

_NOMINAL = -1


@dataclass(frozen=True, eq=False)
class _Rows:
    """Training rows: their weight, key and fold by those names, and their inputs by `Variable`."""

    columns: dict[Hashable, Array]
    structures: Structures


def draw_variations(keys: Keys, variations: Sequence[Variation]) -> Ints:
    """Return the index into `variations`, or -1 for the nominal, that each of the events `keys` is trained in.

    The nominal inputs are as probable as those of each variation that changes the inputs. Weight variations share the
    nominal inputs' probability, so that many of them do not dilute the others.
    """
    weighted = np.array([_NOMINAL, *(index for index, item in enumerate(variations) if item.is_weight_only)])
    shifted = np.array([_NOMINAL, *(index for index, item in enumerate(variations) if not item.is_weight_only)])
    by_inputs, by_weight = (
        indices[(hashing.hash_to_uniform(keys, purpose) * len(indices)).astype(np.intp)]
        for indices, purpose in ((shifted, "input variation"), (weighted, "weight variation"))
    )
    return np.where(by_inputs == _NOMINAL, by_weight, by_inputs)


def replace_training_weights(config: Config) -> Config:
    """Return `config` with each sample's `train_weight` as its `weight`, and without its `reweight`."""
    samples = {
        name: sample.model_copy(
            update={"weight": sample.train_weight or sample.weight, "train_weight": None, "reweight": None}
        )
        for name, sample in config.samples.items()
    }
    return config.model_copy(update={"samples": samples})


def _accepts_new_events(config: Config, table: EventTable) -> bool:
    """Return whether an event that only a variation selects can train, with no risk that its model scores it."""
    split = config.split
    if split.max_train or len(table.repeat_rows):
        return False
    # An evaluation-only sample tests on every event that the nominal training set lacks.
    has_evaluation_sample = any(not item.train and item.sample_class != "data" for item in config.samples.values())
    has_varied_test_cut = split.test and any(item.is_alternative for item in list_variations(config))
    return bool(split.folds) or not (split.max_test or has_evaluation_sample or has_varied_test_cut)


class VariedTrainingLoader:
    """Reads the varied training events of a run.

    Args:
        loaded: The config.
        inputs: Each sample's files.
        table: The nominal rows, after any reweighting.
        split: Their split assignment.
        reweighters: The reweighter of each sample that has one.
    """

    def __init__(
        self,
        loaded: LoadedConfig,
        inputs: SampleInputs,
        table: EventTable,
        split: SplitAssignment,
        reweighters: Mapping[str, Model],
    ) -> None:
        self._config = config = loaded.config
        self._table, self._split, self._keys = table, split, compute_split_keys(table, config.seed)
        self._variations = list_input_variations(loaded, inputs)
        self._accepts_new_events = _accepts_new_events(config, table)
        required = {name for method in config.learners for name in list_required_columns(config, method)}
        self._spectators = tuple(item for item in config.spectators if {item.name, item.branch} & required)
        self._inputs = (
            {item: table.variables[item.branch] for item in config.variables}
            | {item: table.spectators[item.branch] for item in self._spectators}
            | table.extra_inputs
        )
        reading = replace_training_weights(config).model_copy(update={"variables": tuple(self._inputs)})
        self._events = VariedEvents(replace(loaded, config=reading), inputs, table, split, reweighters)
        is_used = np.zeros(len(table), np.bool_)
        for name, sample in config.samples.items():
            is_used[table.samples[name].rows] = sample.is_used_in_training
        self._event_keys, first_rows = np.unique(self._events.event_keys[is_used], return_index=True)
        self._event_rows = np.flatnonzero(is_used)[first_rows]

    def _list_variations(self, name: str, sources: Collection[str]) -> list[Variation]:
        """Return the variations of the sample `name`. None of them replaces a `train_weight`."""
        sample = self._config.samples[name]
        return [
            replace(item, samples=(name,), weight=None if sample.train_weight else item.weight)
            for item in sorted(self._variations, key=lambda item: item.source)
            if item.source in sources
            and name in item.samples
            and sample.is_used_in_training
            and not (sample.train_weight and item.is_weight_only)
        ]

    def _match_events(self, chunk: VariedChunk) -> tuple[Bools, Keys]:
        """Return whether each row of `chunk` is a training row, and its split key."""
        index = hashing.find_indices(chunk.event, self._event_keys)
        row = np.where(chunk.nominal_row < 0, self._event_rows[index], chunk.nominal_row)
        is_new = (index < 0) & (chunk.nominal_row < 0)
        is_train = np.where(is_new, self._accepts_new_events, self._split.is_train[row])
        keys = np.where(is_new, hashing.hash_integers(chunk.event, self._config.seed), self._keys[row])
        return is_train & (self._split.has_folds | ~chunk.is_test), keys

    def _read_sample(self, name: str, variations: Sequence[Variation]) -> Iterator[_Rows]:
        table, sample_rows = self._table, self._table.samples[name].rows
        weight, is_train = get_training_weights(self._config, table, name), self._split.is_train[sample_rows]
        scale = compute_training_scale(weight, is_train) if is_train.any() else 1.0
        is_nominal = is_train & (draw_variations(self._keys[sample_rows], variations) == _NOMINAL)
        nominal_rows = sample_rows.start + np.flatnonzero(is_nominal)
        yield _Rows(
            {
                WEIGHT: scale * weight[is_nominal],
                "key": self._keys[nominal_rows],
                "fold": self._split.fold[nominal_rows],
            }
            | {item: column[nominal_rows] for item, column in self._inputs.items()},
            select_structure_rows(table.structures, nominal_rows),
        )
        for chunk in self._events.read_chunks(variations):
            is_train, keys = self._match_events(chunk)
            drawn = draw_variations(keys, variations)
            for variation in chunk.file.variations:
                with chunk.reader.report_errors(variation):
                    rows = chunk.select_rows(variation, is_train & (drawn == variations.index(variation)))
                    weight = chunk.normalise_weights(np.asarray(rows.get_values(WEIGHT)), rows.indices)
                    features = rows.get_features([*self._inputs], [*table.structures], np.arange(len(weight)))
                yield _Rows(
                    {WEIGHT: scale * weight, "key": keys[rows.indices], "fold": chunk.fold[rows.indices]}
                    | dict(zip(self._inputs, features.x.T, strict=True)),
                    features.structures,
                )

    def load_events(self, sources: Collection[str]) -> tuple[EventTable, SplitAssignment]:
        """Read the training events of all folds, each in its drawn variation.

        Args:
            sources: The names of the sources to draw from.

        Returns:
            A table with only what `build_training_set` needs, for the config from `replace_training_weights`, and
            its split assignment.
        """
        config, parts, samples, row_count = self._config, list[_Rows](), {}, 0
        for name, sample in self._table.samples.items():
            sample_parts = list(self._read_sample(name, self._list_variations(name, sources)))
            rows = slice(row_count, row_count := row_count + sum(len(part.columns[WEIGHT]) for part in sample_parts))
            samples[name] = SampleRows(rows, [], sample.entry_count, sample.cut_flow)
            parts += sample_parts
        columns = {key: np.concatenate([part.columns[key] for part in parts]) for key in parts[0].columns}
        buffers = {name: StructureBuffer(definition) for name, definition in config.structures.items()}
        for name, buffer in buffers.items():
            for part in parts:
                buffer.append(part.structures[name])
        table = EventTable(
            samples,
            entry=np.arange(row_count),
            weight=columns[WEIGHT],
            variables={item.branch: columns[item] for item in config.variables},
            spectators={item.branch: columns[item] for item in self._spectators},
            digest=np.empty(0, np.uint64),
            digest_bits=np.empty(0, np.int64),
            digest_columns=(),
            branch_names=self._table.branch_names,
            structures={name: buffer.structure for name, buffer in buffers.items()},
            extra_inputs={item: columns[item] for item in self._table.extra_inputs},
            split_keys=columns["key"],
        )
        is_train = np.ones(row_count, np.bool_)
        return table, SplitAssignment(is_train, ~is_train, columns["fold"], self._split.has_folds)
