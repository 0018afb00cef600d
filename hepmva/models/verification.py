"""Synthetic inputs with their scores, which a model file stores so that its exports can be verified."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from hepmva.data.features import Features, Structures, as_features
from hepmva.data.structure_definitions import StructureDefinition
from hepmva.data.structure_reader import make_empty_structure
from hepmva.models.synthetic_inputs import (
    MAX_MAGNITUDE,
    estimate_range,
    matches_definition,
    synthesise_column,
    synthesise_structure,
)
from hepmva.predictors.base import Chain, Form, Predictor, require
from hepmva.predictors.tabulated import Cumulative, CurveProduct
from hepmva.predictors.transforms import Scale
from hepmva.predictors.trees import TreeEnsemble
from hepmva.utils.arrays import Array, Bools, Floats, Matrix

if TYPE_CHECKING:
    from hepmva.models.model import Model

_BASE_ROW_COUNT = 24
_EVENTS_PER_MEAN = 8
_INCOMPLETE_ROW_COUNT = 8
_THRESHOLD_COUNT = 12
_SAMPLE_SIZE = 2000
_MISMATCH = "its test vectors do not match its inputs and outputs"


@dataclass(frozen=True, eq=False)
class TestVectors:
    """Synthetic inputs and each predictor's scores for them. Model files store it as "probes"."""

    x: Matrix
    scores: Floats
    """Shape (predictors, rows, outputs)."""
    seen_missing: Bools
    """For each variable, whether any training value was missing."""
    structures: Structures = field(default_factory=dict)
    ranges: tuple[tuple[float, float], ...] = ()
    """For each variable, round bounds on its training values. Empty in older files."""

    @property
    def features(self) -> Features:
        return Features(self.x, self.structures)

    def require_structures(self, definitions: Mapping[str, StructureDefinition]) -> None:
        """Raise an InputError unless the lists and images match `definitions`."""
        require(self.structures.keys() == definitions.keys(), _MISMATCH)
        for name, structure in self.structures.items():
            require(matches_definition(structure, definitions[name], len(self.x)), _MISMATCH)

    def require_shape(self, variable_count: int, predictor_count: int, output_count: int) -> None:
        """Raise an InputError unless the arrays match `variable_count`, `predictor_count` and `output_count`."""
        has_ranges = np.array(self.ranges, np.float64).shape == (variable_count, 2)
        require(has_ranges or not self.ranges, "its ranges do not fit its variables")
        for array, dtype, shape in (
            (self.x, np.float32, (len(self.x), variable_count)),
            (self.scores, np.float64, (predictor_count, len(self.x), output_count)),
            (self.seen_missing, np.bool_, (variable_count,)),
        ):
            require(array.dtype == dtype and array.shape == shape, _MISMATCH)


def _iter_input_forms(form: Form) -> Iterator[Form]:
    """Yield the forms within `form` that receive its inputs untransformed."""
    yield form
    if isinstance(form, Chain):
        yield form.steps[0]
        return
    for value in vars(form).values():
        for part in value if isinstance(value, tuple) else (value,):
            if isinstance(part, Predictor):
                yield from _iter_input_forms(part)


def list_input_forms(model: Model) -> list[Form]:
    """Return the forms of `model` that receive its inputs untransformed."""
    return [form for predictor in model.predictors for form in _iter_input_forms(predictor)]


def _get_typical_values(form: Form, column: int) -> Array:
    """Return values within the training range of the variable `column`, as far as `form` records any."""
    if isinstance(form, TreeEnsemble):
        return np.asarray(form.threshold[(form.left > 0) & (form.variable == column)])
    if isinstance(form, Scale) and form.factor[column]:
        return np.asarray(form.centre[column] + np.array([-1, 1]) / form.factor[column])
    if isinstance(form, Cumulative | CurveProduct):
        return np.ravel([(curve.low, curve.high) for curve in form.curves if curve.column == column])
    return np.empty(0)


def _average_random_events(x: Matrix, rng: np.random.Generator) -> Matrix:
    """Average random events. This preserves linear constraints, outside which a score may saturate."""
    events = x[rng.integers(len(x), size=(_BASE_ROW_COUNT, _EVENTS_PER_MEAN))]
    weights = rng.uniform(0.5, 1, (*events.shape[:2], 1)) * ~np.isnan(events)
    with np.errstate(invalid="ignore"):
        means = (np.nansum(weights * events, axis=1) / weights.sum(axis=1)).astype(np.float32)
    is_event = [((x == mean) | (np.isnan(x) & np.isnan(mean))).all(axis=1).any() for mean in means]
    return np.asarray(means[np.logical_not(is_event)], np.float32)


def _make_incomplete_rows(base_rows: Matrix, columns: Bools, rng: np.random.Generator) -> Matrix:
    rows = base_rows[rng.integers(len(base_rows), size=_INCOMPLETE_ROW_COUNT)]
    rows[columns & (rng.random(rows.shape) < 0.4)] = np.nan
    rows[0, columns] = np.nan
    return rows


def _iter_threshold_rows(base_rows: Matrix, forms: list[Form], rng: np.random.Generator) -> Iterator[Matrix]:
    """Yield rows at the root thresholds of some trees, and one float32 step to either side."""
    cuts = {
        (form.variable[root], form.threshold[root])
        for form in forms
        if isinstance(form, TreeEnsemble)
        for root in np.cumsum(form.sizes) - form.sizes
        if form.left[root] and abs(form.threshold[root]) < MAX_MAGNITUDE
    }
    ordered = sorted(cuts)
    for choice in rng.permutation(len(ordered))[:_THRESHOLD_COUNT]:
        column, threshold = ordered[choice]
        rows = np.tile(base_rows[rng.integers(len(base_rows))], (3, 1))
        rows[:, column] = np.nextafter(threshold, np.array([-np.inf, threshold, np.inf], np.float32))
        yield rows


def _build_test_vectors(
    model: Model, columns: list[Array], seen_missing: Bools, templates: Structures, *extra_rows: Matrix
) -> TestVectors:
    rng = np.random.default_rng(0)
    base_rows = np.empty((_BASE_ROW_COUNT, len(columns)), np.float32)
    for index, column in enumerate(columns):
        base_rows[:, index] = synthesise_column(column, _BASE_ROW_COUNT, rng)
    expected = seen_missing | np.array([len(sentinels) > 0 for sentinels in model.sentinels], np.bool_)
    x = np.vstack(
        (
            base_rows,
            *extra_rows,
            _make_incomplete_rows(base_rows, expected, rng),
            _make_incomplete_rows(base_rows, np.ones_like(expected), rng),
            *_iter_threshold_rows(base_rows, list_input_forms(model), rng),
        )
    )
    for column, sentinels in zip(x.T, model.sentinels, strict=True):
        column[np.isin(column, sentinels)] = np.nan
    structures = {name: synthesise_structure(templates[name], len(x), rng) for name in model.input_spec.structures}
    features = Features(x, structures)
    scores = [model.score_features(features, np.full(len(x), fold)) for fold in range(len(model.predictors))]
    return TestVectors(x, np.reshape(scores, (len(scores), len(x), -1)), seen_missing, structures)


def attach_test_vectors(model: Model, rows: Features | Matrix, ranges: Sequence[tuple[float, float]] = ()) -> Model:
    """Generate a model's test vectors from training data.

    Args:
        model: The trained model.
        rows: A sample of training rows, with a NaN in each variable that was ever missing in training.
        ranges: The bounds on each variable's training values.

    Returns:
        A copy of `model` with the test vectors.
    """
    features = as_features(rows)
    sample = features.x[:: 1 + len(features) // _SAMPLE_SIZE]
    means = _average_random_events(sample, np.random.default_rng(1))
    test_vectors = _build_test_vectors(
        model, list(sample.T), np.isnan(features.x.min(axis=0)), features.structures, means
    )
    return dataclasses.replace(model, test_vectors=dataclasses.replace(test_vectors, ranges=tuple(ranges)))


def get_test_vectors(model: Model) -> TestVectors:
    """Return the test vectors of `model`, or generate them from its forms, with any variable possibly missing."""
    if model.test_vectors:
        return model.test_vectors
    forms, count = list_input_forms(model), len(model.variables)
    columns = [np.concatenate([_get_typical_values(form, column) for form in forms]) for column in range(count)]
    templates = {name: make_empty_structure(definition) for name, definition in model.input_spec.structures.items()}
    return _build_test_vectors(model, columns, np.ones(count, np.bool_), templates)


def get_variable_ranges(model: Model) -> Sequence[tuple[float, float]]:
    """Return each variable's stored range or, for an older `model`, one that covers test vectors and cuts."""
    test_vectors, forms = get_test_vectors(model), list_input_forms(model)
    return test_vectors.ranges or [
        estimate_range(np.concatenate([values, *(_get_typical_values(form, column) for form in forms)]))
        for column, values in enumerate(test_vectors.x.T)
    ]
