"""The option `categories`: one fit for each category, joined into a predictor with comparable scores."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hepmva.data.extra_inputs import assign_categories
from hepmva.data.training_set import TrainingSet
from hepmva.methods.base import FitFunction, FitResult, Learner
from hepmva.methods.blending import fit_calibration
from hepmva.methods.wrappers.category_options import Category
from hepmva.predictors.combination import Combination
from hepmva.predictors.diagnostics import Diagnostics, LossHistory
from hepmva.predictors.responses import Router
from hepmva.utils.arrays import Floats, Ints
from hepmva.utils.errors import InputError, prefix_errors
from hepmva.utils.progress import Progress, scale_progress

# Its score, about 3e-37, is below any model's and is still a normal float32.
_REJECTED_LOGIT = -1e30
_MIN_VARIANCE = 1e-12


def fit_categories(
    learner: Learner, data: TrainingSet, seed: int, progress: Progress, fit_inner: FitFunction
) -> FitResult:
    """Fit the method in each category.

    Each fit balances its own classes, so it estimates the likelihood p(x | class, category). Adding
    log P(category | class) gives the likelihood in the whole sample, which is comparable between categories.

    Args:
        learner: The method, with `categories`.
        data: The balanced training events.
        seed: The random seed.
        progress: Called with the completed fraction.
        fit_inner: Fits the method in one category.

    Returns:
        The predictor that selects each event's model, and the merged diagnostics.
    """
    categories = learner.categories or {}
    flags = [data.find_columns(category.get_flag_input(name))[0] for name, category in categories.items()]
    assigned = assign_categories(data.x[:, flags] > 0.5)
    predictors, diagnostics = [], {}
    for index, (name, category) in enumerate(categories.items()):
        with prefix_errors(f"in the category '{name}' ({category.cut})"):
            if not (assigned == index).any():
                raise InputError("there are no training events that are not in an earlier category. Check its cut.")
            subset = _reserve_unused_columns(data.select_rows(assigned == index), category, flags)
            category_learner = learner.get_category_learner(category)
            category_learner.check_task(data.task)
            fit = fit_inner(category_learner, subset, seed, scale_progress(progress, index, len(categories)))
        # The mixture of categories may depend on the spectator, so uniformity needs one efficiency in all of them.
        offset = np.zeros(1) if learner.uniform_in else _compute_offset(subset)
        predictors.append(Combination((fit.predictor,), np.ones(1), offset))
        diagnostics[name] = _shift_coefficients(fit.diagnostics, name, offset)
    if learner.uniformity == "penalty":
        predictors = _equalise_efficiencies(predictors, data, assigned, learner.protected_class_index)
    router = Router(tuple(predictors), _get_default_output(data), tuple(categories), np.array(flags, np.int64))
    return FitResult(router, _merge_diagnostics(diagnostics))


def _reserve_unused_columns(data: TrainingSet, category: Category, flags: list[int]) -> TrainingSet:
    selected = {data.names[column] for request in category.variable_inputs for column in data.find_columns(request)}
    reserved = set(data.names) - selected if selected else {*data.reserved_names, *(data.names[flag] for flag in flags)}
    return replace(data, reserved_names=tuple(name for name in data.names if name in reserved))


def _compute_offset(data: TrainingSet) -> Floats:
    """Return the log of each class's weight in a category, as raw outputs. The classes have equal total weights."""
    if data.task == "regression":
        return np.zeros(1)
    log_weights = np.log(np.bincount(data.target, data.weight))
    return np.diff(log_weights) if data.task == "binary" else np.asarray(log_weights - log_weights.mean())


def _equalise_efficiencies(
    predictors: list[Combination], data: TrainingSet, assigned: Ints, protected_class_index: int
) -> list[Combination]:
    """Give the protected class's logit the same mean and width in all categories, and calibrate them jointly."""
    standardised, moments = np.zeros((len(assigned), 1)), []
    for index, predictor in enumerate(predictors):
        subset = data.select_rows(assigned == index)
        raw = predictor.predict_raw_features(subset.features)[:, 0]
        weight = subset.weight * (subset.target == protected_class_index)
        mean = np.average(raw, weights=weight)
        variance = np.average((raw - mean) ** 2, weights=weight)
        # The variance is only rounding for a constant score, and may be negative with signed weights.
        width = np.sqrt(variance) if variance > _MIN_VARIANCE else 1.0
        standardised[assigned == index, 0] = (raw - mean) / width
        moments.append((mean, width))
    rows = np.isin(assigned, range(len(predictors)))
    slope, offset = fit_calibration(standardised[rows], data.select_rows(rows), pseudo_count=1.0)
    return [
        replace(predictor, weights=np.array([slope / width]), offset=offset - slope * mean / width)
        for predictor, (mean, width) in zip(predictors, moments, strict=True)
    ]


def _get_default_output(data: TrainingSet) -> float:
    """Return the raw output for an event in no category."""
    if data.task == "regression":
        return float(np.average(data.target, weights=data.weight))
    return _REJECTED_LOGIT if data.task == "binary" else 0.0


def _shift_coefficients(diagnostics: Diagnostics, name: str, offset: Floats) -> Diagnostics:
    coefficients = tuple(
        item.model_copy(update={"output": f"{name} {item.output}".strip(), "intercept": item.intercept + float(shift)})
        for item, shift in zip(diagnostics.coefficients, offset, strict=False)
    )
    return diagnostics.model_copy(update={"coefficients": coefficients})


def _compute_loss_rise(history: LossHistory | None) -> float:
    if not (history and history.validation and history.kept in history.steps):
        return -np.inf
    return history.validation[history.steps.index(history.kept)] - min(history.validation)


def _merge_diagnostics(by_name: Mapping[str, Diagnostics]) -> Diagnostics:
    """Merge the notes and coefficients. The loss curve is that of the most overtrained category."""
    worst = max(by_name, key=lambda name: _compute_loss_rise(by_name[name].history))
    notes = [f"Category {name}: {note}" for name, item in by_name.items() for note in item.notes]
    if by_name[worst].history:
        notes.append(f"The loss curves are those of the category {worst}.")
    return Diagnostics(
        history=by_name[worst].history,
        notes=tuple(notes),
        against_overtraining=by_name[worst].against_overtraining,
        coefficients=tuple(entry for item in by_name.values() for entry in item.coefficients),
    )
