"""Models that were trained elsewhere, scored on a run's events so that the report can compare them."""

import time
from dataclasses import replace
from itertools import compress

import numpy as np

from hepmva.config.loader import LoadedConfig
from hepmva.config.methods import ExistingModel, ExistingScore
from hepmva.config.schema import Config
from hepmva.data.event_table import EventTable
from hepmva.data.variables import Variable
from hepmva.evaluation.inputs import TrainedMethod
from hepmva.external.reading import assign_task, build_expression_model, describe_unnamed_features
from hepmva.io import Source
from hepmva.loading.chunks import SampleInputs
from hepmva.models.input_problems import InputProblems
from hepmva.models.input_spec import ModelInputReader
from hepmva.models.model import Model
from hepmva.models.overlap import OverlapCounter
from hepmva.pipeline.model_loading import load
from hepmva.pipeline.training.assembly import ScoredModel
from hepmva.pipeline.training.signal_region import build_candidate_rule
from hepmva.predictors.diagnostics import Diagnostics
from hepmva.predictors.responses import Guarded
from hepmva.runtime import threads
from hepmva.utils.arrays import Bools, Floats
from hepmva.utils.errors import InputError, warn
from hepmva.utils.options import validate_options
from hepmva.utils.progress import Monitor
from hepmva.utils.tasks import TASK_DESCRIPTIONS

_METHOD_TYPE = "existing"


def _adapt_model(model: Model, name: str, config: Config) -> Model:
    """Verify that `model` is compatible with `config`, and return it as the method `name`."""
    if description := describe_unnamed_features(model):
        raise InputError(f"{description} List their branches or expressions, in order, under 'inputs'.")
    model = assign_task(model, config.task, config.classes, config.per_object)
    if model.input_spec.parameters:
        raise InputError(
            "that model is parameterised. Save a copy for one hypothesis with "
            "hepmva.load(path).fix_hypothesis({...}).save(new_path), and name that file."
        )
    if model.task != config.task:
        raise InputError(
            f"that model is for {TASK_DESCRIPTIONS[model.task]}, and this config for {TASK_DESCRIPTIONS[config.task]}."
        )
    if list(map(str.lower, model.classes)) != list(map(str.lower, config.classes)):
        raise InputError(
            f"that model's outputs are {', '.join(model.classes)}. List just those under 'classes', in order."
        )
    if model.input_spec.per_object != config.per_object:
        raise InputError(f"that model has 'per_object: {model.input_spec.per_object}'. Give this config the same.")
    # The run's own cut selects the events.
    spec = model.input_spec.override_definitions(config.define).model_copy(
        update={"cut": None, "best_candidate": build_candidate_rule(config)}
    )
    return replace(
        model, name=name, classes=config.classes, input_spec=spec, options={"type": _METHOD_TYPE, "of": model.options}
    )


def load_existing_models(loaded: LoadedConfig) -> dict[str, Model]:
    """Return the existing models of `loaded` by method name, and record unusable ones in its problems."""
    models, paths = {}, loaded.get_existing_model_paths()
    for name, method in loaded.config.methods.items():
        if isinstance(method, ExistingModel):
            with loaded.problems.collect_at(("methods", name, "model")):
                models[name] = _adapt_model(load(paths[name], method.inputs), name, loaded.config)
        elif isinstance(method, ExistingScore):
            with loaded.problems.collect_at(("methods", name, "score")):
                if loaded.config.classes:
                    raise InputError("'score' is one value, and multiclass needs one for each class. Remove it.")
                model = build_expression_model(validate_options(Variable, method.score, "score"))
                models[name] = _adapt_model(model, name, loaded.config)
    return models


def find_missing_scores(model: Model, scores: Floats) -> Bools:
    """Return the mask of the `scores` of `model` that are NaN, or TMVA's -999 for a missing input."""
    guard = model.predictors[0]
    return np.isnan(scores) | (isinstance(guard, Guarded) and scores == guard.missing)


def _score_file(
    model: Model,
    source: Source,
    table: EventTable,
    rows: slice,
    scores: Floats,
    problems: InputProblems,
    overlap: OverlapCounter,
    is_ranked: Bools,
) -> None:
    reader, entry = ModelInputReader(model.input_spec, source), table.entry[rows]
    overlap.request_columns(reader.reader)
    for inputs in threads.parallel_imap(reader.read_inputs, reader.reader.get_chunk_ranges()):
        entries = inputs.rows.entries
        selected = slice(*(rows.start + np.searchsorted(entry, (entries.start, entries.stop))))
        indices = np.searchsorted(inputs.rows.get_entry_numbers(), table.entry[selected])
        if table.object_index is not None:
            indices += table.object_index[selected]
        scores[selected] = chunk_scores = model.score_features(inputs.features[indices], inputs.fold[indices])
        overlap.add_rows(inputs, indices[is_ranked[selected]])
        problems.add_rows(model, inputs.x[indices], chunk_scores)
        is_missing = find_missing_scores(model, chunk_scores)
        if is_missing.any():
            row = np.nonzero(is_missing)[0][0]
            missing_variables = ", ".join(compress(model.variables, np.isnan(inputs.x[indices[row]])))
            raise InputError(
                f"it has no score for entry {table.entry[selected][row]}, which lacks {missing_variables}. "
                "Remove such events with a cut, so that all methods are compared on the same events."
            )


def score_existing_models(
    loaded: LoadedConfig,
    models: dict[str, Model],
    inputs: SampleInputs,
    table: EventTable,
    is_ranked: Bools,
    monitor: Monitor,
) -> dict[str, ScoredModel]:
    """Score all rows with each existing model.

    Args:
        loaded: The config.
        models: The existing models, by method name.
        inputs: Each sample's files.
        table: The selected rows.
        is_ranked: The rows that the methods are compared on.
        monitor: Receives the progress.

    Returns:
        Each model with its scores.

    Raises:
        InputError: A model trained on some of the ranked rows.
    """
    scored = {}
    for name, model in models.items():
        scores, start = model.allocate_scores(len(table)), time.perf_counter()
        problems, overlap = InputProblems(), OverlapCounter(model.trained_on, model.training_digests)
        with monitor.track_step(f"Scoring {name}") as progress:
            items = ((sample, item) for sample in inputs for item in inputs[sample])
            for (sample, item), file in zip(items, table.files, strict=True):
                with loaded.problems.collect_at(("methods", name), str(item)), item.open() as source:
                    # A count that included the data sample would reveal how many of its events are blinded.
                    is_data = loaded.config.samples[sample].sample_class == "data"
                    _score_file(
                        model,
                        source,
                        table,
                        file.rows,
                        scores,
                        InputProblems() if is_data else problems,
                        overlap,
                        is_ranked,
                    )
                loaded.problems.raise_if_any()
                progress(file.rows.stop / len(table))
        if overlap.is_significant:
            # Dropping those rows would bias the test set wherever the two runs' cuts or files differ.
            split = f" ({model.training_digests.split})" if model.training_digests else ""
            loaded.problems.add(
                ("methods", name, "model"),
                "this model was trained on some of this run's test events, so its metrics would be too good. "
                f"Use the files, 'seed' and 'split' of the run that trained it{split}, or samples that it "
                "has not seen.",
            )
            raise loaded.problems.build_error()
        diagnostics = Diagnostics(notes=tuple(problems.format_messages()))
        for message in diagnostics.notes:
            warn(f"{name}: {message}")
        trained = TrainedMethod(
            _METHOD_TYPE, 0.0, time.perf_counter() - start, diagnostics, None, scores, pretrained=True
        )
        scored[name] = ScoredModel(model, scores, trained)
    return scored
