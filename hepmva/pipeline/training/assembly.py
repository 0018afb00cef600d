"""Combining each method's fold results into a model with its scores."""

from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from hepmva.config.extra_inputs import list_extra_inputs, resolve_extra_inputs
from hepmva.config.hypotheses import get_parameter_ranges, is_parameterised
from hepmva.config.schema import Config
from hepmva.data.event_table import EventTable
from hepmva.data.features import Features, Image, Structures
from hepmva.data.folds import SplitAssignment
from hepmva.data.variables import Variable
from hepmva.evaluation.inputs import InputCategory, InputStructure, TrainedMethod
from hepmva.methods.base import FitResult
from hepmva.models import overlap
from hepmva.models.input_spec import InputSpec
from hepmva.models.model import Model
from hepmva.models.saved_tables import get_table_kind
from hepmva.models.synthetic_inputs import estimate_range
from hepmva.models.verification import attach_test_vectors
from hepmva.pipeline.training.signal_region import build_candidate_rule
from hepmva.pipeline.training.uniformity import describe_uniformity
from hepmva.predictors.diagnostics import Diagnostics
from hepmva.predictors.links import LINK_OF_TASK
from hepmva.utils.arrays import Bools, Floats, Ints

_TEST_VECTOR_SOURCE_ROWS = 2000


@dataclass(eq=False)
class MethodFits:
    """The fits and scores of one method. The fields after `scores` are documented in `TrainedMethod`."""

    fits: list[FitResult]
    """The fit of each fold."""
    scores: Floats
    train_scores: Floats
    fit_seconds: float
    score_seconds: float
    learning_curve: tuple[tuple[float, Floats], ...]
    without: dict[str, Floats]
    baseline_scores: dict[str, Floats]


@dataclass(frozen=True, eq=False)
class ScoredModel:
    """A model, its scores for the rows of the event table, and its inputs to the evaluation."""

    model: Model
    scores: Floats
    trained: TrainedMethod
    hypothesis_scores: dict[str, Floats] = field(default_factory=dict)
    """As in `ScoredEvents`."""

    def select_rows(self, selection: Bools | slice) -> ScoredModel:
        """Return a copy with only the rows in `selection`."""
        trained = replace(
            self.trained,
            train_scores=self.trained.train_scores[selection],
            learning_curve=tuple((rows, scores[selection]) for rows, scores in self.trained.learning_curve),
            without={name: scores[selection] for name, scores in self.trained.without.items()},
            baseline_scores={name: scores[selection] for name, scores in self.trained.baseline_scores.items()},
            extra_inputs={name: column[selection] for name, column in self.trained.extra_inputs.items()},
            hypothesis_train_scores={
                name: scores[selection] for name, scores in self.trained.hypothesis_train_scores.items()
            },
            structures={
                name: replace(structure, rows=selection) for name, structure in self.trained.structures.items()
            },
        )
        hypothesis_scores = {name: scores[selection] for name, scores in self.hypothesis_scores.items()}
        return ScoredModel(self.model, self.scores[selection], trained, hypothesis_scores)


def _build_input_spec(config: Config, method: str, table: EventTable, structures: Structures) -> InputSpec:
    """Build the input spec with only `structures`. A stored image keeps the shape that was read."""
    images = {
        name: config.images[name].with_shape(image.shape)
        for name, image in structures.items()
        if isinstance(image, Image)
    }
    return InputSpec(
        variables=(*config.variables, *list_extra_inputs(config, method)),
        define=config.define,
        cut=config.cut,
        per_object=config.per_object,
        event_id=config.split.event_id,
        folds=config.split.folds or 0,
        objects={name: config.objects[name] for name in structures if name not in images},
        images=images,
        parameters=get_parameter_ranges(config) if is_parameterised(config, method) else {},
        cuts_compare_nan=True,
        best_candidate=build_candidate_rule(config),
        table_kind=get_table_kind(table.branch_names),
    )


def _select_fingerprinted_rows(config: Config, table: EventTable, split: SplitAssignment) -> Ints:
    """Select the training rows to fingerprint: none with folds, which score each event id out of sample."""
    rows = np.empty(0, np.intp) if config.split.folds else np.flatnonzero(split.is_train)
    return rows[overlap.select_fingerprint_rows(table.ids[rows])]


def _merge_diagnostics(fits: list[FitResult]) -> Diagnostics:
    """Return the first fold's diagnostics, without cut strings if other folds have different ones."""
    if len(fits) == 1:
        return fits[0].diagnostics
    notes = (f"Notes, loss curves and fitted values are those of the first of {len(fits)} folds.",)
    return fits[0].diagnostics.model_copy(update={"cut_strings": (), "notes": notes + fits[0].diagnostics.notes})


def _sample_test_vector_source(table: EventTable, split: SplitAssignment) -> Features:
    """Subsample the training rows, including a row with a missing value for each variable that has one."""
    rows = np.flatnonzero(split.is_train)
    missing_value_rows = [np.argmax(np.isnan(column) & split.is_train) for column in table.variables.values()]
    indices = np.append(
        rows[:: 1 + len(rows) // _TEST_VECTOR_SOURCE_ROWS], [row for row in missing_value_rows if split.is_train[row]]
    )
    return table.get_features(indices.astype(np.intp))


def _describe_categories(config: Config, method: str) -> dict[str, InputCategory]:
    column_names = resolve_extra_inputs(config, method).column_names
    return {
        name: InputCategory(category.cut, *column_names[category.get_flag_input(name)])
        for name, category in (config.get_learner(method, 0).categories or {}).items()
    }


def assemble_models(
    config: Config, table: EventTable, split: SplitAssignment, methods: dict[str, MethodFits]
) -> dict[str, ScoredModel]:
    """Build each method's model from its fits.

    Args:
        config: The run's config.
        table: The selected rows.
        split: The split assignment of the rows.
        methods: The fits and scores, by method name.

    Returns:
        The models with their scores, by method name.
    """
    rows = _select_fingerprinted_rows(config, table, split)
    ids, link, scored = table.ids[rows], LINK_OF_TASK[config.task], {}
    split_text = f"seed: {config.seed}, split: {config.split.model_dump_json(exclude_none=True)}"
    digests = overlap.TrainingDigests.from_table(table, split, split_text)

    @cache
    def summarise_inputs(inputs: tuple[Variable, ...]) -> tuple[Features, Features, list[tuple[float, float]]]:
        view = table.with_inputs(inputs)
        ranges = [estimate_range(column[split.is_train]) for column in view.variables.values()]
        return view.get_features(rows), _sample_test_vector_source(view, split), ranges

    for name, method_fits in methods.items():
        extra_inputs = list_extra_inputs(config, name)
        training_features, sample, ranges = summarise_inputs(extra_inputs)
        learner = config.learners[name]
        options = learner.model_dump(mode="json") | {"type": learner.get_fitted_type(config.task)}
        if name in config.fold_options:
            options["fold_options"] = config.fold_options[name]
        predictors = tuple(fit.predictor for fit in method_fits.fits)
        used_structures = {
            key: structure
            for key, structure in table.structures.items()
            if any(key in predictor.structures for predictor in predictors)
        }
        spec = _build_input_spec(config, name, table, used_structures)
        trained_on = overlap.select_unique_fingerprints(
            overlap.fingerprint_events(ids, training_features.select_structures(spec.structures))
        )
        model = Model(
            name, options, spec, predictors, trained_on, config.task, config.classes, link, training_digests=digests
        )
        trained = TrainedMethod(
            options["type"],
            method_fits.fit_seconds,
            method_fits.score_seconds,
            _merge_diagnostics(method_fits.fits),
            model.score_features,
            method_fits.train_scores,
            method_fits.learning_curve,
            method_fits.without,
            structures={
                key: InputStructure(structure, used_structures[key]) for key, structure in spec.structures.items()
            },
            **describe_uniformity(config, name),
            baseline_scores=method_fits.baseline_scores,
            extra_inputs={variable.branch: table.extra_inputs[variable] for variable in extra_inputs},
            categories=_describe_categories(config, name),
        )
        scored[name] = ScoredModel(attach_test_vectors(model, sample, ranges), method_fits.scores, trained)
    return scored
