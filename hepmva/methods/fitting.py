"""The steps common to every fit: checks, weight handling, class balancing and transforms."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import FitFunction, FitResult, Learner
from hepmva.methods.preprocessing.transforms import fit_transforms
from hepmva.methods.wrappers.categories import fit_categories
from hepmva.methods.wrappers.parameterised import fit_parameterised
from hepmva.methods.wrappers.uniform import fit_uniform
from hepmva.predictors.base import Chain, Predictor, select_inputs
from hepmva.predictors.responses import Mapped
from hepmva.runtime.blas import limit_blas_threads
from hepmva.utils.errors import InputError
from hepmva.utils.progress import Progress

type _Wrapper = Callable[[Learner, TrainingSet, int, Progress, FitFunction], FitResult]

# By the option that enables each, outermost first: categories, parameterised, uniform_in.
_WRAPPERS: dict[str, _Wrapper] = {
    "categories": fit_categories,
    "parameterised": fit_parameterised,
    "uniform_in": fit_uniform,
}


def balance_classes(data: TrainingSet) -> TrainingSet:
    """Return `data` without rows of weight 0, and with weights of mean 1 and an equal sum in each class."""
    if not data.weight.all():
        data = data.select_rows(data.weight != 0)
    group = data.target if data.classes else np.zeros(len(data.weight), np.int8)
    totals = np.bincount(group, data.weight, len(data.classes) or 1)
    for name, total in zip(data.classes or ("selected",), totals, strict=True):
        if not total > 0:
            raise InputError(
                f"the weights of the {name} training events sum to {total:g}, and must sum to more than 0. "
                "Check their weights and cuts."
            )
    return replace(data, weight=data.weight * (len(data.weight) / len(totals) / totals)[group])


def _generate_names(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{index}" for index in range(count))


def add_default_names(data: TrainingSet) -> TrainingSet:
    """Return `data` with the column names x0, x1 and so on, if it has none."""
    names = _generate_names("x", data.x.shape[1])
    return data if data.names else replace(data, names=names, expressions=names)


def fit_learner(
    learner: Learner, data: TrainingSet, seed: int, progress: Progress = lambda fraction: None
) -> FitResult:
    """Apply `negative_weights`, balance the classes, and fit the learner inside its wrappers and transforms.

    Args:
        learner: The method and its options.
        data: The training events.
        seed: The random seed.
        progress: Called with the completed fraction.

    Returns:
        A predictor of the untransformed variables, and its diagnostics.
    """
    learner.check_task(data.task)
    if learner.train_on_systematics and not data.has_varied_events:
        raise InputError("train_on_systematics needs a config with 'systematics'. Use hepmva.train, or remove it.")
    required = learner.get_auxiliary_names()
    if missing_names := [name for name in required if name not in data.auxiliary]:
        raise InputError(
            f"{learner.type} needs the auxiliary columns {missing_names} with these options, and the training "
            f"set has {list(data.auxiliary)}. Provide them, or remove the options that use them."
        )
    # A fit's fingerprint covers only the declared columns, so the learner must not see any other.
    data = replace(data, auxiliary={name: data.auxiliary[name] for name in required})
    data = add_default_names(data)
    wrappers = [wrapper for option, wrapper in _WRAPPERS.items() if getattr(learner, option)]
    # BLAS rounds differently on several threads, so fits divide their work themselves.
    with limit_blas_threads():
        return _fit_wrapped(wrappers, learner, data, seed, progress)


def _fit_wrapped(
    wrappers: Sequence[_Wrapper], learner: Learner, data: TrainingSet, seed: int, progress: Progress
) -> FitResult:
    if learner.negative_weights == "abs":
        data = replace(data, weight=np.abs(data.weight))
    elif learner.negative_weights == "drop":
        data = replace(data, weight=np.maximum(data.weight, 0.0))
    data = balance_classes(data)
    if wrappers:
        return wrappers[0](learner, data, seed, progress, partial(_fit_wrapped, wrappers[1:]))
    member_columns = {column for request in learner.get_member_inputs() for column in data.find_columns(request)}
    input_count = data.x.shape[1]
    columns = [
        column for column, name in enumerate(data.names) if name not in data.reserved_names or column in member_columns
    ]
    if len(columns) < input_count:
        data = data.select_columns(columns)
    if learner.needs_variables() and not columns:
        raise InputError(f"{learner.type} needs ordinary variables with these options, and there are none. Give some.")
    result = _transform_and_fit(learner, data, seed, progress)
    translation_notes = learner.describe_translation(len(data.x), len(data.names), data.task).splitlines()
    notes = (*translation_notes, *result.diagnostics.notes)
    predictor = select_inputs(_expand_binary_output(result.predictor, data), input_count, columns)
    return FitResult(predictor, result.diagnostics.model_copy(update={"notes": notes}))


def _expand_binary_output(predictor: Predictor, data: TrainingSet) -> Predictor:
    """Expand the single log ratio of a two-class density method to one output per class, for a multiclass task."""
    if data.output_count == 2 and predictor.predict_raw_features(data.features[:1]).shape[1] == 1:
        return Mapped(predictor, "linear", np.array([[0.0, 1.0]]), np.zeros(2))
    return predictor


def _transform_and_fit(learner: Learner, data: TrainingSet, seed: int, progress: Progress) -> FitResult:
    if not learner.transform:
        return learner.fit(data, seed, progress)

    steps, x = fit_transforms(learner.transform, data.x, data.weight)
    if all(transform.type in ("standardise", "gaussianise") for transform in learner.transform):
        names = tuple(f"{name} (transformed)" for name in data.names)
    else:
        names = _generate_names(f"{learner.transform[-1].type} output ", x.shape[1])
    result = learner.fit(replace(data, x=x, names=names, expressions=()), seed, progress)
    # The fitted densities are of the transformed variables, which the report does not draw.
    return FitResult(Chain(steps, result.predictor), result.diagnostics.model_copy(update={"marginals": ()}))
